"""Measure how often `search` returns the relevant tools among five hits, compared with FastMCP and Ratel.

    python -m benchmarks.search_quality --data DIR [--only recall|miss|small|learning] [--tune] [--ratel-hybrid]

Each data set becomes a project of tool files, which compete with the built-in tools and guides as a user's tools would.
`miss` counts how often the reply says that nothing fits well, with and without the relevant tools. `small` does so
in projects of 5 and 50 tools, also for the short requests of `search_requests.yaml`. `learning` replays the tuning
queries of half the tools as searches followed by runs, and then evaluates the other queries.
"""

import random
import shutil
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from ruamel.yaml import YAML

from benchmarks.common import KEYWORD_SEARCH_SETTINGS, print_table, write_file
from benchmarks.datasets import (
    create_search_parser,
    load_tools,
    open_indexed_project,
    open_work_directory,
    read_json_lines,
    write_tool,
)
from benchmarks.peers import start_peer
from toolcrib import Crib
from toolcrib.toolbox.calls import Caller

DATASET_NAMES = ("metatool", "bfcl-live", "seal-tools")
SMALL_PROJECT_SIZES = (5, 50)
HIT_COUNT = 5


class Query(NamedTuple):
    text: str
    relevant_ids: set[str]


class Dataset(NamedTuple):
    name: str
    tools: list[dict]
    queries: list[Query]
    # Replayed as usage history. They are disjoint from `queries`.
    history_queries: list[Query]


def load_dataset(data_directory, name, is_tuning):
    tools = load_tools(data_directory, name)
    tool_ids = {tool["id"]: tool["tool_id"] for tool in tools}

    def load_queries(file_name):
        rows = read_json_lines(data_directory / name / file_name)
        return [Query(row["text"], {tool_ids[corpus_id] for corpus_id in row["relevant"]}) for row in rows]

    tuning_queries = load_queries("queries-tune.jsonl")
    if is_tuning:
        return Dataset(name, tools, tuning_queries[::2], tuning_queries[1::2])
    return Dataset(name, tools, load_queries("queries.jsonl"), tuning_queries)


def load_everyday_dataset(is_tuning):
    """Load `search_requests.yaml`, in which the first tool of every two has the tuning queries."""
    entries = YAML(typ="safe").load(Path(__file__).with_name("search_requests.yaml"))
    tools = []
    queries = []
    for index, (tool_id, (description, parameter_names, *requests)) in enumerate(entries.items()):
        schema = {"properties": {name: {} for name in parameter_names.split()}}
        tools.append({"tool_id": tool_id, "description": description, "input_schema": schema})
        is_tuning_tool = index % 2 == 0
        if is_tuning_tool == is_tuning:
            queries += [Query(text, {tool_id}) for text in requests]
    return Dataset("everyday", tools, queries, [])


def open_without_history(work_directory, dataset):
    """Delete the usage history, and return a `Crib` on the data set's project."""
    shutil.rmtree(work_directory / "home/.state/searches", ignore_errors=True)
    return open_indexed_project(work_directory / dataset.name, work_directory / "home", dataset.tools)


def search_ids(crib, text):
    return {item["id"] for item in crib.search(text)["items"]}


def compute_recall(search_function, queries):
    return mean(len(relevant_ids & set(search_function(text))) / len(relevant_ids) for text, relevant_ids in queries)


def compute_toolcrib_recall(crib, queries):
    return compute_recall(lambda text: search_ids(crib, text), queries)


def compute_peer_recall(work_directory, dataset, peer_name):
    with start_peer(work_directory, peer_name, dataset.tools) as peer:
        return compute_recall(lambda text: peer.search_tools(text).tool_ids, dataset.queries)


def measure_recall(work_directory, dataset, peer_names):
    keyword_home = work_directory / "keyword-home"
    write_file(keyword_home / "config.toml", KEYWORD_SEARCH_SETTINGS)
    with (
        open_without_history(work_directory, dataset) as hybrid_crib,
        Crib(work_directory / dataset.name, home=keyword_home) as keyword_crib,
    ):
        toolcrib_scores = [compute_toolcrib_recall(crib, dataset.queries) for crib in (keyword_crib, hybrid_crib)]
    peer_scores = [compute_peer_recall(work_directory, dataset, peer_name) for peer_name in peer_names]
    return [dataset.name, *peer_scores, *toolcrib_scores]


def is_weak_result(crib, text, excluded_ids=()):
    """Return True if a tool search without `excluded_ids` reports that nothing fits well."""
    results = crib.container.search_service.retrieve_hits(
        text, Caller(), ["tool"], HIT_COUNT, accept_hit=lambda hit: hit.name not in excluded_ids
    )
    return results.is_weak


def measure_miss_detection(work_directory, dataset):
    with open_without_history(work_directory, dataset) as crib:
        weak_if_removed = [is_weak_result(crib, text, relevant_ids) for text, relevant_ids in dataset.queries]
        weak_if_present = [is_weak_result(crib, query.text) for query in dataset.queries]
        weak_if_retrieved = [
            is_weak
            for query, is_weak in zip(dataset.queries, weak_if_present, strict=True)
            if query.relevant_ids & search_ids(crib, query.text)
        ]
    return [dataset.name, *(f"{mean(flags):.0%}" for flags in (weak_if_removed, weak_if_present, weak_if_retrieved))]


def replace_tools(project, tools):
    for path in (project / ".ai/tools").iterdir():
        path.unlink()
    for tool in tools:
        write_tool(project, tool)


def measure_small_project(work_directory, dataset, size):
    """Rotate the tools through a project, `size` at a time. Run the queries for them, and as many for other tools."""
    rng = random.Random(0)
    project = work_directory / "small"
    shuffled_tools = rng.sample(dataset.tools, len(dataset.tools))
    weak_if_absent = []
    weak_if_present = []
    with open_indexed_project(project, work_directory / "home", []) as crib:
        for start in range(0, len(shuffled_tools), size):
            # The last batch wraps around to the first tools.
            tools = (shuffled_tools * 2)[start : start + size]
            replace_tools(project, tools)
            tool_ids = {tool["tool_id"] for tool in tools}
            answerable = [text for text, relevant_ids in dataset.queries if relevant_ids <= tool_ids]
            unanswerable = [text for text, relevant_ids in dataset.queries if relevant_ids.isdisjoint(tool_ids)]
            weak_if_present += ["note" in crib.search(text) for text in answerable]
            weak_if_absent += ["note" in crib.search(text) for text in rng.choices(unanswerable, k=len(answerable))]
    cells = [f"{mean(flags):.0%} of {len(flags)}" for flags in (weak_if_absent, weak_if_present)]
    return [f"{dataset.name}, {size} tools", *cells]


def replay_history(crib, dataset):
    """Search for each history query, and record a run of each relevant hit that is among every second tool.

    Return the ids of the tools that were run.
    """
    runnable_ids = {tool["tool_id"] for tool in dataset.tools[::2]}
    used_ids = set()
    for text, relevant_ids in dataset.history_queries:
        candidate_ids = relevant_ids & runnable_ids
        if not candidate_ids:
            continue
        for tool_id in candidate_ids & search_ids(crib, text):
            crib.container.search_service.record_successful_run(tool_id, Caller())
            used_ids.add(tool_id)
    return used_ids


def measure_learning(work_directory, dataset):
    with open_without_history(work_directory, dataset) as crib:
        used_ids = replay_history(crib, dataset)
        used_tool_queries = [Query(text, ids & used_ids) for text, ids in dataset.queries if ids & used_ids]
        unused_tool_queries = [Query(text, ids - used_ids) for text, ids in dataset.queries if ids - used_ids]
        query_groups = (used_tool_queries, unused_tool_queries)
        scores_after = [compute_toolcrib_recall(crib, queries) for queries in query_groups]
    with open_without_history(work_directory, dataset) as crib:
        scores_before = [compute_toolcrib_recall(crib, queries) for queries in query_groups]
    cells = [
        f"{before:.3f} to {after:.3f} ({len(queries)})"
        for before, after, queries in zip(scores_before, scores_after, query_groups, strict=True)
    ]
    return [dataset.name, *cells]


def main():
    parser = create_search_parser(__doc__)
    parser.add_argument("--only", choices=["recall", "miss", "small", "learning"])
    parser.add_argument("--sets", nargs="+", default=DATASET_NAMES)
    parser.add_argument("--tune", action="store_true", help="use only the tuning queries")
    options = parser.parse_args()
    peer_labels = {"fastmcp": "FastMCP", "ratel": "Ratel"}
    if options.ratel_hybrid:
        peer_labels["ratel-hybrid"] = "Ratel, hybrid"
    datasets = [load_dataset(options.data, name, options.tune) for name in options.sets]
    with open_work_directory(options.work) as work_directory:
        if options.only in (None, "recall"):
            header = ["Recall@5", *peer_labels.values(), "Toolcrib, keywords", "Toolcrib"]
            print_table(header, (measure_recall(work_directory, dataset, peer_labels) for dataset in datasets))
        if options.only in (None, "miss"):
            header = ['Says "nothing fits well"', "Relevant tools removed", "Present", "Among the hits"]
            print_table(header, (measure_miss_detection(work_directory, dataset) for dataset in datasets))
        if options.only in (None, "learning"):
            header = ["Recall@5 before and after use (queries)", "Tools that were run", "Never run"]
            print_table(header, (measure_learning(work_directory, dataset) for dataset in datasets))
        if options.only in (None, "small"):
            # Most queries of Seal-Tools need several tools, which a small project would rarely have together.
            small_datasets = [load_everyday_dataset(options.tune)]
            small_datasets += [dataset for dataset in datasets if dataset.name != "seal-tools"]
            rows = (
                measure_small_project(work_directory, dataset, size)
                for dataset in small_datasets
                for size in SMALL_PROJECT_SIZES
            )
            print_table(['Says "nothing fits well" in a small project', "No relevant tool", "Present"], rows)


if __name__ == "__main__":
    main()
