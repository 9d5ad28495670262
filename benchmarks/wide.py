"""Time every feature through MCP, the command line and the library, on a small input and on ten times a typical one.

    python -m benchmarks.wide [--only FEATURE ...] [--rounds N]

The settings are the defaults. Each interface has its own project, and the interfaces are interleaved. Each time is the
median after one warm-up round, so the server and the library are warm, and each command is a new process. Over MCP, a
long result is timed to its first page. A dash means that the interface does not offer the feature.
"""

import asyncio
import json
import shutil
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial
from statistics import median
from typing import NamedTuple

from benchmarks.common import (
    DEFAULT_SETTINGS,
    TOOLCRIB,
    create_mcp_client,
    create_parser,
    enter_temporary_project,
    measure_duration,
    measure_interleaved,
    print_table,
    run_command,
)
from benchmarks.wide_cases import CASES, ProjectFixture
from toolcrib import Crib

INTERFACE_NAMES = ("MCP", "Command line", "Library")


class Interface(NamedTuple):
    fixture: ProjectFixture
    send_request: Callable


async def send_over_mcp(client, request):
    reply = await client.call_tool(*request.operation)
    assert not reply.is_error, reply.content


def send_as_command(default_project, request):
    project = request.project or default_project
    json.loads(run_command(TOOLCRIB, *request.command_arguments, "--project", project, "--json", stdin=request.stdin))


def send_to_library(crib, request):
    crib.run_coroutine(crib.aio.call_operation(*request.operation))


async def open_interfaces(stack, root):
    """Return each `Interface` by its name."""

    def create_fixture(directory_name):
        project = shutil.copytree(root / "project", root / directory_name)
        return ProjectFixture(stack.enter_context(Crib(project)), stack)

    mcp_fixture = create_fixture("mcp")
    command_fixture = create_fixture("command")
    library_fixture = create_fixture("library")
    run_command(TOOLCRIB, "index")
    client = await stack.enter_async_context(create_mcp_client(TOOLCRIB, "serve", "--project", mcp_fixture.project))
    return {
        "MCP": Interface(mcp_fixture, partial(send_over_mcp, client)),
        "Command line": Interface(command_fixture, partial(send_as_command, command_fixture.project)),
        "Library": Interface(library_fixture, partial(send_to_library, library_fixture.crib)),
    }


async def measure_next_request(variant):
    requests, send_request = variant
    # Generating the request is not timed.
    request = next(requests)
    return await measure_duration(partial(send_request, request))


async def measure_case(case, interfaces, round_count):
    """Return the table's row for `case`."""
    if case.is_command_only:
        interfaces = {"Command line": interfaces["Command line"]}
    cells = []
    for size in case.sizes:
        variants = {
            name: (case.generate_requests(interface.fixture, size), interface.send_request)
            for name, interface in interfaces.items()
        }
        durations = await measure_interleaved(variants, round_count, measure=measure_next_request)
        cells += [f"{median(durations[name]):,.1f}" if name in durations else "-" for name in INTERFACE_NAMES]
    small_size, large_size = case.sizes
    return [case.title, f"{small_size:,} and {large_size:,} {case.unit}", *cells]


async def measure_cases(root, case_names, round_count):
    async with AsyncExitStack() as stack:
        interfaces = await open_interfaces(stack, root)
        return [await measure_case(CASES[name], interfaces, round_count) for name in case_names]


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with enter_temporary_project(DEFAULT_SETTINGS) as root:
        rows = asyncio.run(measure_cases(root, options.only, options.rounds))
    columns = [f"{name}, {size}" for size in ("small", "large") for name in INTERFACE_NAMES]
    print_table(["Feature (ms)", "Inputs", *columns], rows, left_column_count=2)


if __name__ == "__main__":
    main()
