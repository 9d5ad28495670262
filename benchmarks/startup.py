"""Time a server from launch to its first tool listing, its first search, and from the client's disconnect to its exit.

    python -m benchmarks.startup [--items N] [--starts N]

The listing is compared with that of a bare SDK server, and the two are interleaved. Search is by keyword, so that the
times reflect reading the items and not the model.
"""

import asyncio
import json
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import median

from benchmarks.common import (
    MINIMAL_SERVER,
    TOOLCRIB,
    create_parser,
    enter_temporary_project,
    get_elapsed_ms,
    measure_interleaved,
    print_table,
    record_duration,
    write_file,
)

INITIALIZE_PARAMS = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "benchmark", "version": "1"},
}
TOOL_TEMPLATE = '"""Convert report {0} to a table."""\ndef main(path: str) -> str:\n    return path\n'
BASELINE = "A bare SDK server"


@dataclass
class ServerRun:
    process: subprocess.Popen
    listing_bytes: int
    listing_ms: float
    # Set when the process has exited.
    exit_ms: float = 0.0


def send_message(process, message):
    process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}) + "\n")
    process.stdin.flush()


def send_request(process, method, params):
    """Return the response as an unparsed line."""
    send_message(process, {"method": method, "params": params, "id": 1})
    response = process.stdout.readline()
    assert "result" in json.loads(response), response
    return response


@contextmanager
def start_server(*command):
    """Start a server, list its tools, and yield its `ServerRun`."""
    start_time = time.perf_counter()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        send_request(process, "initialize", INITIALIZE_PARAMS)
        send_message(process, {"method": "notifications/initialized", "params": {}})
        listing = send_request(process, "tools/list", {})
        run = ServerRun(process, len(listing.encode()), get_elapsed_ms(start_time))
        yield run
        disconnect_time = time.perf_counter()
    run.exit_ms = get_elapsed_ms(disconnect_time)


async def list_and_disconnect(command):
    with start_server(*command) as run:
        return run


def measure_first_listing(start_count, item_count):
    commands = {
        BASELINE: (sys.executable, "-c", MINIMAL_SERVER),
        f"Toolcrib, {item_count:,} items": (TOOLCRIB, "serve"),
    }
    runs_by_server = asyncio.run(measure_interleaved(commands, start_count, measure=list_and_disconnect))
    for name, runs in runs_by_server.items():
        pairs = zip(runs, runs_by_server[BASELINE], strict=True)
        ratio = median(run.listing_ms / baseline.listing_ms for run, baseline in pairs)
        listing_ms = median(run.listing_ms for run in runs)
        exit_ms = median(run.exit_ms for run in runs)
        yield [name, f"{listing_ms:.0f}", f"{ratio:.2f}x", runs[0].listing_bytes, f"{exit_ms:.0f}"]


def measure_first_search(home, *, delay_seconds, keep_index=False, should_search=True):
    if not keep_index:
        shutil.rmtree(home / ".cache", ignore_errors=True)
    search_cell = "(no search)"
    with start_server(TOOLCRIB, "serve") as run:
        time.sleep(delay_seconds)
        if should_search:
            durations = []
            params = {"name": "search", "arguments": {"query": "report7"}}
            assert "report7" in record_duration(durations, send_request, run.process, "tools/call", params)
            search_cell = f"{durations[0]:.0f}"
    return ["existing" if keep_index else "none", delay_seconds, search_cell, f"{run.exit_ms:.0f}"]


def measure_search_cases(home):
    yield measure_first_search(home, delay_seconds=1, should_search=False)
    yield measure_first_search(home, delay_seconds=0)
    yield measure_first_search(home, delay_seconds=20)
    yield measure_first_search(home, delay_seconds=3, keep_index=True)


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--items", type=int, default=10_000)
    parser.add_argument("--starts", type=int, default=15)
    options = parser.parse_args()
    with enter_temporary_project() as root:
        for number in range(options.items):
            write_file(f".ai/tools/group{number % 100}/report{number}.py", TOOL_TEMPLATE.format(number))
        header = ["Server", "To the first listing (ms)", "Ratio", "Listing (bytes)", "To exit (ms)"]
        print_table(header, measure_first_listing(options.starts, options.items))
        print_table(["Index", "Delay (s)", "First search (ms)", "To exit (ms)"], measure_search_cases(root / "home"))


if __name__ == "__main__":
    main()
