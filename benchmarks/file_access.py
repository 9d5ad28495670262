"""Measure what the sandbox costs a file-heavy tool: a recursive `grep` under a `read` grant.

    python -m benchmarks.file_access [--files N] [--lines N] [--rounds N]

The same script runs over stdio as an `unsandboxed` tool and as a sandboxed one, in interleaved warm calls. CPU time
is the total of this process and all its descendants, including the supervisor. It needs Linux.
"""

import asyncio
import os
from pathlib import Path
from statistics import mean, median

from benchmarks.common import (
    TOOLCRIB,
    build_tool_call,
    create_mcp_client,
    create_parser,
    enter_temporary_project,
    measure_duration,
    measure_interleaved,
    print_table,
    run_command,
    write_file,
)
from toolcrib import Crib
from toolcrib.runners.sandbox.supervisor.process_tree import list_descendants

GREP_SCRIPT = "#!/bin/bash\n# Count the files with a TODO.\ngrep -rl TODO src | wc -l\n"
PERMISSIONS_BY_TOOL = {"unsandboxed": {"unsandboxed": True}, "sandboxed": {"read": ["."]}}
FILES_PER_DIRECTORY = 50
MATCH_INTERVAL = 100
# `utime`, `stime`, `cutime` and `cstime`, among the fields of /proc/<pid>/stat that follow the command's name.
CPU_TIME_FIELDS = slice(11, 15)


def create_source_files(file_count, line_count):
    """Write the files to search, and return how many of them match."""
    text = "".join(f"result_{index} = compute_value(index={index})\n" for index in range(line_count))
    for index in range(file_count):
        suffix = "" if index % MATCH_INTERVAL else "# TODO\n"
        write_file(f"src/package_{index // FILES_PER_DIRECTORY}/module_{index}.py", text + suffix)
    return len(range(0, file_count, MATCH_INTERVAL))


def create_tools():
    with Crib() as crib:
        for tool_id, permissions in PERMISSIONS_BY_TOOL.items():
            crib.execute(tool_id, {"content": GREP_SCRIPT, "permissions": permissions}, action="create")
            run_command(TOOLCRIB, "approve", tool_id, "--yes")


def read_tree_cpu_ms():
    tick_count = 0
    for pid in (os.getpid(), *list_descendants(os.getpid())):
        try:
            fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        except OSError:
            continue
        tick_count += sum(map(int, fields[CPU_TIME_FIELDS]))
    return 1000 * tick_count / os.sysconf("SC_CLK_TCK")


async def measure_call(call_tool):
    """Return the elapsed time and the CPU time of one call, in milliseconds."""
    initial_cpu_ms = read_tree_cpu_ms()
    elapsed_ms = await measure_duration(call_tool)
    return elapsed_ms, read_tree_cpu_ms() - initial_cpu_ms


async def compare_tools(options, match_count):
    async with create_mcp_client(TOOLCRIB, "serve") as client:
        variants = {
            tool_id: build_tool_call(client, "execute", {"item_id": tool_id}, expected=match_count)
            for tool_id in PERMISSIONS_BY_TOOL
        }
        samples = await measure_interleaved(variants, options.rounds, measure=measure_call)
    # CPU time is counted in ticks of 10 ms, so only its mean is precise.
    timings = {
        tool_id: (median(elapsed for elapsed, _ in pairs), mean(cpu for _, cpu in pairs))
        for tool_id, pairs in samples.items()
    }
    baseline_ms, baseline_cpu_ms = timings["unsandboxed"]
    rows = []
    for tool_id, (elapsed_ms, cpu_ms) in timings.items():
        ratios = [f"{elapsed_ms / baseline_ms:.2f}x", f"{cpu_ms / baseline_cpu_ms:.2f}x"]
        added_microseconds = 1000 * (cpu_ms - baseline_cpu_ms) / options.files
        rows.append([tool_id, f"{elapsed_ms:.0f}", f"{cpu_ms:.0f}", *ratios, f"{added_microseconds:.0f}"])
    title = f"grep, {options.files:,} files of {options.lines:,} lines"
    print_table([title, "Median (ms)", "Mean CPU (ms)", "Ratio", "CPU ratio", "Added CPU per file (µs)"], rows)


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--files", type=int, default=5000)
    parser.add_argument("--lines", type=int, default=200, help="in each file")
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    with enter_temporary_project():
        match_count = create_source_files(options.files, options.lines)
        create_tools()
        asyncio.run(compare_tools(options, match_count))


if __name__ == "__main__":
    main()
