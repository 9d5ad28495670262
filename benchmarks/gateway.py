"""Measure the overhead of Toolcrib as a gateway to other MCP servers.

    python -m benchmarks.gateway [--only delay|start] [--calls N] [--starts N]

`delay` calls one upstream tool directly, through FastMCP's proxy and through Toolcrib, all over stdio. `start` compares
a client's first tool listing with 20 approved servers to that of a bare SDK server, and counts the servers that start.
The variants are interleaved, so that they share any background load. FastMCP is installed from your package index.
"""

import asyncio
import json
import sys
import time
from contextlib import AsyncExitStack
from pathlib import Path
from statistics import median

from benchmarks.common import (
    DEFAULT_SETTINGS,
    MINIMAL_SERVER,
    TOOLCRIB,
    build_tool_call,
    create_mcp_client,
    create_parser,
    enter_temporary_project,
    get_elapsed_ms,
    install_peers,
    measure_interleaved,
    print_table,
    run_command,
    write_file,
)

UPSTREAM_SERVER = """
from mcp.server import MCPServer
print("started", file=open("starts", "a"))
server = MCPServer("upstream", log_level="ERROR")
@server.tool()
async def add(a: int, b: int) -> int:
    return a + b
server.run()
"""
# With a client that is already connected, the proxy shares one upstream session, which is its fastest mode.
FASTMCP_PROXY = """
import asyncio, logging, sys
from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy
logging.disable(logging.INFO)
async def main():
    async with Client(StdioTransport(sys.argv[1], ["upstream.py"])) as upstream:
        await create_proxy(upstream).run_async(show_banner=False, log_level="ERROR")
asyncio.run(main())
"""
SERVER_COUNT = 20
BATCH_SIZE = 20


def create_upstream_servers(server_ids):
    config = {"transport": "stdio", "command": sys.executable, "args": ["upstream.py"]}
    manifest = json.dumps({"tool_type": "mcp_server", "config": config})
    for server_id in server_ids:
        run_command(TOOLCRIB, "create", server_id, "--manifest", manifest)
        run_command(TOOLCRIB, "approve", server_id, "--yes")


async def measure_first_listing(command):
    start_time = time.perf_counter()
    async with create_mcp_client(*command) as client:
        assert (await client.list_tools()).tools
        return get_elapsed_ms(start_time)


async def compare_call_latency(options):
    create_upstream_servers(["up"])
    operands = {"a": 2, "b": 3}
    routes = {
        "Direct": ((sys.executable, "upstream.py"), "add", operands),
        "FastMCP's proxy": ((install_peers(), "-c", FASTMCP_PROXY, sys.executable), "add", operands),
        "Toolcrib, `execute`": ((TOOLCRIB, "serve"), "execute", {"item_id": "up.add", "parameters": operands}),
        "Toolcrib, `--expose`": ((TOOLCRIB, "serve", "--expose", "up.*"), "add", operands),
    }
    calls = {}
    async with AsyncExitStack() as stack:
        for name, (command, tool_name, arguments) in routes.items():
            client = await stack.enter_async_context(create_mcp_client(*command))
            calls[name] = build_tool_call(client, tool_name, arguments, expected=5)
        durations = await measure_interleaved(calls, options.calls // BATCH_SIZE, BATCH_SIZE)
    direct_ms = median(durations["Direct"])
    proxy_added_ms = median(durations["FastMCP's proxy"]) - direct_ms
    rows = []
    for name, samples in durations.items():
        added_ms = median(samples) - direct_ms
        rows.append([name, f"{median(samples):.2f}", f"{added_ms:.2f}", f"{added_ms / proxy_added_ms:.2f}x"])
    print_table(["One upstream call", "Median (ms)", "Added delay (ms)", "Ratio to FastMCP"], rows)


async def compare_startup(options):
    create_upstream_servers(f"server{number}" for number in range(SERVER_COUNT))
    # Each upstream server appends a line when it starts.
    start_log = Path("starts")
    start_log.write_text("")
    commands = {
        "A bare SDK server": (sys.executable, "-c", MINIMAL_SERVER),
        f"Toolcrib with {SERVER_COUNT} servers": (TOOLCRIB, "serve"),
    }
    durations = await measure_interleaved(commands, options.starts, measure=measure_first_listing)
    medians = {name: median(samples) for name, samples in durations.items()}
    baseline_ms = medians["A bare SDK server"]
    rows = [[name, f"{median_ms:.0f}", f"{median_ms / baseline_ms:.2f}x"] for name, median_ms in medians.items()]
    print_table(["From launch to the first tool listing", "Median (ms)", "Ratio"], rows)
    print(f"Upstream servers started: {len(start_log.read_text().splitlines())}\n")


def main():
    comparisons = {"delay": compare_call_latency, "start": compare_startup}
    parser = create_parser(__doc__)
    parser.add_argument("--only", choices=comparisons)
    parser.add_argument("--calls", type=int, default=1000)
    parser.add_argument("--starts", type=int, default=15)
    options = parser.parse_args()
    for name, run_comparison in comparisons.items():
        if options.only in (None, name):
            with enter_temporary_project(DEFAULT_SETTINGS):
                write_file("upstream.py", UPSTREAM_SERVER)
                asyncio.run(run_comparison(options))


if __name__ == "__main__":
    main()
