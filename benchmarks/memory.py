"""Measure the quality and speed of memory retrieval, end to end through the tools `remember` and `recall`.

    python -m benchmarks.memory --data DIR [--only quality|scale] [--sizes 1000 100000] [--keywords]

`DIR/locomo` contains `corpus.jsonl` and `queries.jsonl`, from LoCoMo (snap-research/LoCoMo, CC BY-NC 4.0). `quality`
stores each conversation in its own project, one memory per turn, and asks its questions. `scale` writes a project of
each size, in which each memory joins parts of two turns, and times the same questions on each project alternately.
Those memories have approximate vectors (see `approximate_vectors`), but every timed operation uses the model.
"""

import random
from collections import defaultdict
from contextlib import ExitStack
from statistics import mean, median

from benchmarks.approximate_vectors import use_approximate_vectors
from benchmarks.common import (
    DEFAULT_SETTINGS,
    KEYWORD_SEARCH_SETTINGS,
    build_search_index,
    create_parser,
    enter_temporary_project,
    print_table,
    record_duration,
)
from benchmarks.datasets import read_json_lines
from toolcrib import Crib
from toolcrib.toolbox.calls import Caller

MEMORY_TEMPLATE = "---\nlayer: learned\nsource: talk {source}\ndate: '{date}'\n---\n{text}\n"
MEMORY_DIRECTORY = ".ai/knowledge/learned"
MEMORIES_PER_SOURCE = 500
QUESTION_COUNT = 200
QUESTIONS_PER_WRITE = 20
LISTING_STEPS = ("Listing after a change", "Repeated listing")


def open_project(root, name):
    (root / name / MEMORY_DIRECTORY).mkdir(parents=True, exist_ok=True)
    crib = Crib(root / name, home=root / "home")
    build_search_index(crib)
    return crib


def score_conversation(root, conversation_id, turns, questions, durations):
    """Return, for each question, the fraction of its relevant turns that are among the first five memories."""
    scores = []
    turn_ids_by_memory = defaultdict(set)
    with open_project(root, conversation_id) as crib:
        for turn in turns:
            arguments = {
                "content": f"{turn['speaker']}: {turn['text']}",
                "source": conversation_id,
                "date": turn["date"],
                "layer": "learned",
            }
            reply = record_duration(durations["remember"], crib.execute, "remember", arguments)
            turn_ids_by_memory[reply["result"]["id"]].add(turn["id"])
        build_search_index(crib)
        for question in questions:
            reply = record_duration(durations["recall"], crib.execute, "recall", {"query": question["text"]})
            memories = reply["result"]["items"]
            retrieved_ids = {turn_id for memory in memories for turn_id in turn_ids_by_memory[memory["id"]]}
            relevant_ids = set(question["relevant"])
            scores.append(len(retrieved_ids & relevant_ids) / len(relevant_ids))
    return scores


def measure_quality(root, all_turns, all_questions):
    durations = defaultdict(list)
    all_scores = []
    rows = []
    for conversation_id in sorted({turn["group"] for turn in all_turns}):
        turns = [turn for turn in all_turns if turn["group"] == conversation_id]
        questions = [question for question in all_questions if question["group"] == conversation_id]
        scores = score_conversation(root, conversation_id, turns, questions, durations)
        all_scores += scores
        rows.append([conversation_id, len(scores), mean(scores)])
    rows.append(["all", len(all_scores), mean(all_scores)])
    print_table(["Conversation", "Questions", "Recall@5"], rows)
    print(", ".join(f"median {name} {median(samples):.1f} ms" for name, samples in durations.items()) + "\n")


def write_memories(project, turns, memory_count):
    rng = random.Random(0)
    directory = project / MEMORY_DIRECTORY
    directory.mkdir(parents=True)
    for index in range(memory_count):
        first, second = rng.sample(turns, 2)
        text = " ".join([f"{first['speaker']}:", *first["text"].split()[:8], *second["text"].split()[-8:]])
        note = MEMORY_TEMPLATE.format(source=index // MEMORIES_PER_SOURCE, date=first["date"], text=text)
        (directory / f"mem-{index:012x}.md").write_text(note)


def list_first_page(crib):
    """Return the first page of `toolcrib://memory`."""

    async def handle_request():
        crib.container.catalog.begin_operation()
        return await crib.container.memory.list_memories(Caller())

    return crib.run_coroutine(handle_request())


def measure_scaling(root, turns, questions, sizes):
    durations = defaultdict(list)
    with ExitStack() as stack:
        for size in sizes:
            write_memories(root / str(size), turns, size)
        with use_approximate_vectors():
            cribs = {size: stack.enter_context(open_project(root, str(size))) for size in sizes}
        for index, question in enumerate(random.Random(0).sample(questions, QUESTION_COUNT)):
            for size, crib in cribs.items():
                record_duration(durations[size, "recall"], crib.execute, "recall", {"query": question["text"]})
                if index % QUESTIONS_PER_WRITE == 0:
                    arguments = {"content": question["text"][::-1]}
                    record_duration(durations[size, "remember"], crib.execute, "remember", arguments)
                    for step in LISTING_STEPS:
                        record_duration(durations[size, step], list_first_page, crib)
    steps = ("recall", "remember", *LISTING_STEPS)
    rows = []
    for size in sizes:
        ratio = median(durations[size, "recall"]) / median(durations[sizes[0], "recall"])
        rows.append([f"{size:,}", f"{ratio:.2f}", *(f"{median(durations[size, step]):.1f} ms" for step in steps)])
    print_table(["Memories", "Ratio of recall", *steps], rows)


def main():
    parser = create_parser(__doc__, needs_data=True)
    parser.add_argument("--only", choices=["quality", "scale"])
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 100_000])
    parser.add_argument("--keywords", action="store_true", help="disable embeddings")
    options = parser.parse_args()
    turns = read_json_lines(options.data / "locomo/corpus.jsonl")
    questions = read_json_lines(options.data / "locomo/queries.jsonl")
    with enter_temporary_project(KEYWORD_SEARCH_SETTINGS if options.keywords else DEFAULT_SETTINGS) as root:
        if options.only in (None, "quality"):
            measure_quality(root, turns, questions)
        if options.only in (None, "scale"):
            measure_scaling(root, turns, questions, options.sizes)


if __name__ == "__main__":
    main()
