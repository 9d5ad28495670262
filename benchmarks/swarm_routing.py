"""Measure how often the auction assigns a task to the expected persona, with the default model and with keywords only.

    python -m benchmarks.swarm_routing [--misses]

The tasks, in swarm_routing.yaml, are model-labelled. Each is posted but never run, so the personas' load grows during
the benchmark.
"""

import random
from collections import Counter
from pathlib import Path

from ruamel.yaml import YAML

from benchmarks.common import (
    DEFAULT_SETTINGS,
    KEYWORD_SEARCH_SETTINGS,
    create_parser,
    enter_temporary_project,
    print_table,
)
from toolcrib import Crib

SETTINGS_BY_METHOD = {"Embeddings and keywords": DEFAULT_SETTINGS, "Keywords alone": KEYWORD_SEARCH_SETTINGS}


def post_tasks(settings: str, texts: list[str]) -> list[str]:
    """Post `texts` in a new project, and return the persona to which each was assigned."""
    with enter_temporary_project(settings), Crib() as crib:
        return [crib.execute("post_task", {"text": text})["result"]["assigned_to"] for text in texts]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--misses", action="store_true", help="list the tasks that were assigned to another persona")
    options = parser.parse_args()
    texts_by_persona = YAML(typ="safe").load(Path(__file__).with_suffix(".yaml"))
    cases = [(text, persona) for persona, texts in texts_by_persona.items() for text in texts]
    random.Random(0).shuffle(cases)
    rows = []
    misses = []
    for method, settings in SETTINGS_BY_METHOD.items():
        assignees = post_tasks(settings, [text for text, _ in cases])
        correct_counts: Counter[str] = Counter()
        for (text, expected), actual in zip(cases, assignees, strict=True):
            if actual == expected:
                correct_counts[expected] += 1
            else:
                misses.append(f"{method}: {actual}, not {expected}: {text}")
        total = correct_counts.total()
        persona_cells = [f"{correct_counts[persona]} of {len(texts)}" for persona, texts in texts_by_persona.items()]
        rows.append([method, f"{total} of {len(cases)} ({total / len(cases):.1%})", *persona_cells])
    print_table(["Routing by", "Correct", *texts_by_persona], rows)
    if options.misses:
        print(*misses, sep="\n")


if __name__ == "__main__":
    main()
