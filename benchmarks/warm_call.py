"""Measure the latency of a sandboxed call over stdio, including its signature check and its log entry.

    python -m benchmarks.warm_call [--only add|pandas|cold] [--calls N] [--pause SECONDS]

`add` compares a warm call with the same function run in-process by FastMCP. `pandas` compares the warm `chart_csv`
example with starting Python for it. `cold` compares `toolcrib --help` and a one-shot `toolcrib run` with
`python -c pass`. The variants are interleaved. Packages are installed from your package index.
"""

import asyncio
import os
import shutil
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from statistics import median, quantiles

from benchmarks.common import (
    ADD_SCRIPT,
    EXAMPLES_DIRECTORY,
    TOOLCRIB,
    build_tool_call,
    create_mcp_client,
    create_parser,
    enter_temporary_project,
    install_peers,
    measure_interleaved,
    print_table,
    run_command,
)

BASH_ADD_SCRIPT = "#!/bin/bash\n# Add two numbers.\necho $((ARG_A + ARG_B))\n"
FASTMCP_SERVER = f"""{ADD_SCRIPT}
from fastmcp import FastMCP
server = FastMCP("add")
server.tool()(main)
server.run(show_banner=False, log_level="ERROR")
"""
SDK_SERVER = f"""{ADD_SCRIPT}
from mcp.server import MCPServer
server = MCPServer("add")
server.tool()(main)
server.run()
"""


async def print_comparison(title, variants, *, call_count, batch_size, pause_seconds=0.0):
    """Time `variants` and print a table, with ratios to the first variant."""
    durations = await measure_interleaved(variants, call_count // batch_size, batch_size, pause_seconds=pause_seconds)
    baseline_ms = median(next(iter(durations.values())))
    rows = []
    for name, samples in durations.items():
        median_ms = median(samples)
        percentile_95_ms = quantiles(samples, n=20)[-1]
        rows.append([name, f"{median_ms:.2f}", f"{percentile_95_ms:.2f}", f"{median_ms / baseline_ms:.2f}x"])
    print_table([title, "Median (ms)", "95th percentile (ms)", "Ratio"], rows)


def build_command_call(*command, expected):
    """Return a function that runs `command` and asserts that its output contains `expected`."""

    def run_and_verify():
        assert expected in run_command(*command)

    return run_and_verify


def create_tool(file_name, source):
    Path(".ai/tools", file_name).write_text(source)
    run_command(TOOLCRIB, "create", Path(file_name).stem)


async def compare_addition(options):
    create_tool("add.py", ADD_SCRIPT)
    create_tool("bash_add.sh", BASH_ADD_SCRIPT)
    operands = {"a": 2, "b": 3}
    peer_commands = {
        "FastMCP, in-process": (install_peers(), "-c", FASTMCP_SERVER),
        "MCP SDK, in-process": (sys.executable, "-c", SDK_SERVER),
    }
    variants = {}
    async with AsyncExitStack() as stack:
        for name, command in peer_commands.items():
            client = await stack.enter_async_context(create_mcp_client(*command))
            variants[name] = build_tool_call(client, "main", operands, expected=5)
        client = await stack.enter_async_context(create_mcp_client(TOOLCRIB, "serve"))
        for name, tool_id in (("Toolcrib, Python", "add"), ("Toolcrib, bash", "bash_add")):
            arguments = {"item_id": tool_id, "parameters": operands}
            variants[name] = build_tool_call(client, "execute", arguments, expected=5)
        title = "Adding two numbers, over stdio"
        await print_comparison(title, variants, call_count=options.calls, batch_size=50, pause_seconds=options.pause)


async def compare_pandas(options):
    shutil.copytree(EXAMPLES_DIRECTORY / "data", "data")
    create_tool("chart_csv.py", (EXAMPLES_DIRECTORY / ".ai/tools/data/chart_csv.py").read_text())
    run_command(TOOLCRIB, "approve", "chart_csv", "--yes")
    totals = {"North": 255, "South": 175, "West": 105}
    async with create_mcp_client(TOOLCRIB, "serve") as client:
        for title, draws_chart in (("Totalling a CSV file with pandas", False), ("The same, with a chart", True)):
            arguments = {"file": "data/sales.csv", "by": "region", "total": "units", "chart": draws_chart}
            warm_call = build_tool_call(client, "execute", {"item_id": "chart_csv", "parameters": arguments}, totals)
            # The first call creates the environment that the cold call also uses.
            await warm_call()
            [python] = Path(os.environ["TOOLCRIB_HOME"]).glob(".cache/environments/*/bin/python")
            code = f"import runpy; print(runpy.run_path('.ai/tools/chart_csv.py')['main'](**{arguments}))"
            cold_call = build_command_call("env", "TOOLCRIB_SCRATCH=..", python, "-c", code, expected="255")
            variants = {"Toolcrib, warm": warm_call, "starting Python": cold_call}
            await print_comparison(title, variants, call_count=15, batch_size=3, pause_seconds=options.pause)


async def compare_cold_start(options):
    create_tool("once.py", ADD_SCRIPT)
    variants = {
        "python -c pass": build_command_call(sys.executable, "-c", "pass", expected=""),
        "toolcrib --help": build_command_call(TOOLCRIB, "--help", expected="serve"),
        "toolcrib run": build_command_call(TOOLCRIB, "run", "once", "a=2", "b=3", expected="5"),
    }
    await print_comparison("The command line", variants, call_count=30, batch_size=1)


def main():
    comparisons = {"add": compare_addition, "pandas": compare_pandas, "cold": compare_cold_start}
    parser = create_parser(__doc__)
    parser.add_argument("--only", choices=comparisons)
    parser.add_argument("--calls", type=int, default=1000)
    parser.add_argument("--pause", type=float, default=0, help="seconds between calls, to simulate model inference")
    options = parser.parse_args()
    with enter_temporary_project():
        for name, run_comparison in comparisons.items():
            if options.only in (None, name):
                asyncio.run(run_comparison(options))


if __name__ == "__main__":
    main()
