"""Measure search latency, compared with FastMCP and Ratel, and how it grows with the catalog's size.

    python -m benchmarks.search_scale --data DIR [--only mcp|size] [--items N] [--ratel-hybrid]

The tools are those of `mcp-tools`. A short query is a few words of a description, a long one is a request from
`metatool`, and none is repeated. The compared systems are interleaved. `size` generates a large catalog by pairing
halves of descriptions, with approximate vectors (see `approximate_vectors`). Memory is read from /proc.
"""

import asyncio
import random
import tempfile
import time
from collections import defaultdict
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.approximate_vectors import use_approximate_vectors
from benchmarks.common import (
    TOOLCRIB,
    build_search_index,
    create_mcp_client,
    enable_bytecode_cache,
    get_elapsed_ms,
    print_table,
)
from benchmarks.datasets import (
    create_search_parser,
    load_tools,
    open_indexed_project,
    open_work_directory,
    read_json_lines,
    write_tool,
)
from benchmarks.peers import build_peer_command, start_peer

QUERY_COUNT = 200
SHORT_QUERY_WORDS = 5
EDIT_COUNT = 50
RATEL_TOOL_COUNT = 200


class SearchServer(NamedTuple):
    command: list[str]
    search_tool: str


def sample_queries(data_directory, tools):
    """Return the query texts of the kinds `short` and `long`."""
    prefixes = {" ".join(tool["description"].split()[:SHORT_QUERY_WORDS]).lower() for tool in tools}
    requests = [row["text"] for row in read_json_lines(data_directory / "metatool/queries-tune.jsonl")]
    return {
        "short": random.Random(0).sample(sorted(prefixes - {""}), QUERY_COUNT),
        "long": random.Random(0).sample(requests, QUERY_COUNT),
    }


def measure_seconds(function, *arguments):
    start_time = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start_time


def measure_medians(timers, texts):
    """Call `timers` alternately with each text. Each returns seconds. Return their medians in milliseconds."""
    rounds = [[timer(text) for timer in timers] for text in texts]
    return [1000 * median(samples) for samples in zip(*rounds, strict=True)]


def format_comparison(label, first, second, unit="ms"):
    return [label, f"{first:,.1f} {unit}", f"{second:,.1f} {unit}", f"{second / first:.2f}x"]


def describe_toolcrib_server(work_directory, project):
    command = ["env", f"TOOLCRIB_HOME={work_directory / 'home'}", TOOLCRIB, "serve", "--project", str(project)]
    return SearchServer(command, "search")


def get_peak_memory_mb(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


async def compare_over_mcp(servers, queries):
    """Return table rows that compare two `servers`."""
    durations = {kind: defaultdict(list) for kind in queries}
    reply_lengths = defaultdict(list)
    async with AsyncExitStack() as stack:
        pid_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        pid_files = [pid_directory / str(index) for index in range(len(servers))]
        clients = []
        for server, pid_file in zip(servers, pid_files, strict=True):
            # The client does not expose the server's process id, so a shell records it before `exec`.
            client = create_mcp_client("sh", "-c", 'echo $$ > "$0"; exec "$@"', pid_file, *server.command)
            clients.append(await stack.enter_async_context(client))
        for kind, texts in queries.items():
            for text in texts:
                for index, server in enumerate(servers):
                    start_time = time.perf_counter()
                    reply = await clients[index].call_tool(server.search_tool, {"query": text})
                    durations[kind][index].append(get_elapsed_ms(start_time))
                    if server.search_tool == "search":
                        assert reply.structured_content["search_type"] == "vector_hybrid", reply
                    reply_lengths[index].append(sum(len(block.text) for block in reply.content))
        peak_memory = [get_peak_memory_mb(pid_file.read_text().strip()) for pid_file in pid_files]
    rows = [format_comparison(f"A {kind} query over MCP", *map(median, durations[kind].values())) for kind in queries]
    rows.append(format_comparison("Reply size", *map(median, reply_lengths.values()), "characters"))
    rows.append(format_comparison("The server's peak memory", *peak_memory, "MB"))
    return rows


def compare_with_fastmcp(work_directory, tools, queries):
    project = work_directory / "mcp-tools"
    open_indexed_project(project, work_directory / "home", tools).close()
    servers = [
        describe_toolcrib_server(work_directory, project),
        SearchServer(build_peer_command(work_directory, "fastmcp-server", tools), "search_tools"),
    ]
    rows = asyncio.run(compare_over_mcp(servers, queries))
    print_table([f"{len(tools):,} tools", "Toolcrib", "FastMCP", "Ratio"], rows)


def measure_indexing_seconds(tools):
    with tempfile.TemporaryDirectory() as root:
        project = Path(root, "new")
        with open_indexed_project(project, Path(root, "home"), []) as crib:
            for tool in tools:
                write_tool(project, tool)
            return measure_seconds(build_search_index, crib)


def compare_with_ratel(work_directory, tools, queries):
    """Give Ratel only a sample, because it embeds slowly. Toolcrib's queries still search the whole catalog."""
    sample = random.Random(0).sample(tools, RATEL_TOOL_COUNT)
    toolcrib_ms_per_tool = 1000 * measure_indexing_seconds(sample) / len(sample)
    with (
        start_peer(work_directory, "ratel-hybrid", sample) as ratel,
        open_indexed_project(work_directory / "mcp-tools", work_directory / "home", tools) as crib,
    ):
        # Ratel's time excludes its first tool.
        ratel_ms_per_tool = 1000 * ratel.indexing_seconds / (len(sample) - 1)
        rows = [format_comparison("Indexing a tool", toolcrib_ms_per_tool, ratel_ms_per_tool)]
        timers = [partial(measure_seconds, crib.search), lambda text: ratel.search_tools(text).seconds]
        for kind, texts in queries.items():
            rows.append(format_comparison(f"A {kind} hybrid query", *measure_medians(timers, texts)))
    print_table(["In the library", "Toolcrib", "Ratel", "Ratio"], rows)


def generate_tools(source_tools, tool_count):
    rng = random.Random(0)
    for index in range(tool_count):
        first, second = rng.sample(source_tools, 2)
        first_words = first["description"].split()
        second_words = second["description"].split()
        words = first_words[: len(first_words) // 2 + 1] + second_words[len(second_words) // 2 :]
        yield first | {"tool_id": f"{first['tool_id']}-{index}", "description": " ".join(words)}


def measure_edit_and_search(crib, tool, text):
    """Return the seconds from editing `tool` until a search finds its new description."""
    marker = f"marker{random.getrandbits(48)}"
    start_time = time.perf_counter()
    write_tool(crib.container.project, tool | {"description": f"{text} {marker}"})
    reply = crib.search(marker)
    assert (reply["items"][0]["id"], reply["search_type"]) == (tool["tool_id"], "vector_hybrid"), reply
    return time.perf_counter() - start_time


def compare_catalog_sizes(work_directory, tools, queries, tool_count):
    small_project = work_directory / "mcp-tools"
    large_project = work_directory / f"tools-{tool_count}"
    generated_tools = list(generate_tools(tools, tool_count))
    small_crib = open_indexed_project(small_project, work_directory / "home", tools)
    with use_approximate_vectors():
        large_crib = open_indexed_project(large_project, work_directory / "home", generated_tools)
    rows = []
    with small_crib, large_crib:
        search_timers = [partial(measure_seconds, crib.search) for crib in (small_crib, large_crib)]
        for kind, texts in queries.items():
            rows.append(format_comparison(f"A {kind} query in the library", *measure_medians(search_timers, texts)))
        edit_timers = [
            partial(measure_edit_and_search, small_crib, tools[0]),
            partial(measure_edit_and_search, large_crib, generated_tools[0]),
        ]
        edit_medians = measure_medians(edit_timers, queries["short"][:EDIT_COUNT])
        rows.append(format_comparison("Editing a file and finding it", *edit_medians))
    servers = [describe_toolcrib_server(work_directory, project) for project in (small_project, large_project)]
    rows += asyncio.run(compare_over_mcp(servers, queries))
    print_table(["Toolcrib", f"{len(tools):,} tools", f"{tool_count:,} tools", "Ratio"], rows)


def main():
    parser = create_search_parser(__doc__)
    parser.add_argument("--only", choices=["mcp", "size"])
    parser.add_argument("--items", type=int, default=100_000)
    options = parser.parse_args()
    enable_bytecode_cache()
    tools = load_tools(options.data, "mcp-tools")
    queries = sample_queries(options.data, tools)
    with open_work_directory(options.work) as work_directory:
        if options.only in (None, "mcp"):
            compare_with_fastmcp(work_directory, tools, queries)
        if options.ratel_hybrid:
            compare_with_ratel(work_directory, tools, queries)
        if options.only in (None, "size"):
            compare_catalog_sizes(work_directory, tools, queries, options.items)


if __name__ == "__main__":
    main()
