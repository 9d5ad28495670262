"""Helpers that the benchmarks share: temporary projects, MCP clients, timing, the peers' Python and tables."""

import argparse
import asyncio
import inspect
import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import chdir, contextmanager
from functools import cache
from http.server import ThreadingHTTPServer
from pathlib import Path
from unittest.mock import patch

REPOSITORY_ROOT = Path(__file__).parents[1]
EXAMPLES_DIRECTORY = REPOSITORY_ROOT / "examples"
TOOLCRIB = str(Path(sys.executable).with_name("toolcrib"))
DEFAULT_SETTINGS = ""
KEYWORD_SEARCH_SETTINGS = '[search]\nmodel = ""\n'
ADD_SCRIPT = '"""Add two numbers."""\ndef main(a: int, b: int) -> int:\n    return a + b\n'
MINIMAL_SERVER = """
import anyio
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
NO_CACHE = {"ttlMs": 0, "cacheScope": "private"}
async def list_tools(context, params):
    return {"tools": [{"name": "add", "inputSchema": {"type": "object"}}], "resultType": "complete", **NO_CACHE}
async def main():
    server = Server("bare", on_list_tools=list_tools)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())
anyio.run(main)
"""


def create_parser(description, *, needs_data=False):
    """Return an argument parser. It always accepts `--data`, so that one command line can run every benchmark."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    help_text = "the directory of the public data sets" if needs_data else argparse.SUPPRESS
    parser.add_argument("--data", type=lambda text: Path(text).resolve(), required=needs_data, help=help_text)
    return parser


@contextmanager
def enter_temporary_project(settings=KEYWORD_SEARCH_SETTINGS):
    """Yield a temporary directory. Its `project` becomes the working directory, and its `home` the user space."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory).resolve()
        (root / "project/.ai/tools").mkdir(parents=True)
        write_file(root / "home/config.toml", settings)
        with patch.dict(os.environ, TOOLCRIB_HOME=str(root / "home")), chdir(root / "project"):
            enable_bytecode_cache()
            yield root


def enable_bytecode_cache():
    """Let child processes write compiled bytecode, without which their start-up time doubles."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def write_file(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def run_command(*command, check=True, stdin=""):
    """Run `command` and return its standard output."""
    process = subprocess.run([*map(str, command)], capture_output=True, text=True, input=stdin)
    if check and process.returncode:
        raise RuntimeError(f"{command} failed:\n{process.stdout}{process.stderr}")
    return process.stdout


def create_mcp_client(*command):
    from mcp import Client, StdioServerParameters

    program, *arguments = map(str, command)
    return Client(StdioServerParameters(command=program, args=arguments, env=dict(os.environ)))


def build_tool_call(client, tool_name, arguments, expected):
    """Return an async function that calls the tool and asserts that its result is `expected`."""

    async def call_tool():
        reply = await client.call_tool(tool_name, arguments)
        assert reply.structured_content["result"] == expected, reply

    return call_tool


def build_search_index(crib):
    """Index and embed every item, so that later searches include no indexing."""
    crib.container.search_service.sync_index()
    crib.container.search_service.index.embed_all()


@contextmanager
def serve_http(handler_class):
    """Serve `handler_class` on a loopback port, and yield its URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler_class) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


@cache
def install_peers():
    """Install `fastmcp` and `ratel-ai` in an environment that later runs reuse, and return its interpreter."""
    from uv import find_uv_bin

    uv = find_uv_bin()
    environment = Path.home() / ".cache/toolcrib-benchmarks/peers"
    run_command(uv, "venv", "--allow-existing", "--python", sys.executable, environment)
    run_command(uv, "pip", "install", "--python", environment, "--compile-bytecode", "fastmcp", "ratel-ai")
    return environment / "bin/python"


def get_elapsed_ms(start_time):
    """Return the milliseconds since `start_time`, a value of `time.perf_counter`."""
    return 1000 * (time.perf_counter() - start_time)


def record_duration(durations, function, *arguments):
    """Call `function`, append its duration in milliseconds to `durations`, and return its result."""
    start_time = time.perf_counter()
    result = function(*arguments)
    durations.append(get_elapsed_ms(start_time))
    return result


async def measure_duration(function):
    """Call `function`, which may be async, and return its duration in milliseconds."""
    start_time = time.perf_counter()
    result = function()
    if inspect.isawaitable(result):
        await result
    return get_elapsed_ms(start_time)


async def measure_interleaved(variants, round_count, batch_size=1, *, pause_seconds=0.0, measure=measure_duration):
    """Return the results of `measure(variant)` for each name in `variants`, excluding one warm-up round.

    Each round measures each variant `batch_size` times in a row. Interleaving exposes all of them to the same
    background load.
    """
    samples = {name: [] for name in variants}
    for _ in range(round_count + 1):
        for name, variant in variants.items():
            for _ in range(batch_size):
                await asyncio.sleep(pause_seconds)
                samples[name].append(await measure(variant))
    return {name: values[batch_size:] for name, values in samples.items()}


def print_table(header, rows, *, left_column_count=1):
    """Print a Markdown table, flushing each row. Columns after the first `left_column_count` are right-aligned."""
    print(_format_row(header))
    print("|" + "---|" * left_column_count + "--:|" * (len(header) - left_column_count))
    for row in rows:
        print(_format_row(row), flush=True)
    print()


def _format_row(cells):
    texts = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells)
    return f"| {' | '.join(texts)} |"
