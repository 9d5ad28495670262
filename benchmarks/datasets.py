"""Read the public tool-retrieval data sets, and write them out as projects.

Each subdirectory of `--data` contains `corpus.jsonl` (`id`, `name`, `description`, and optionally `server` and
`input_schema`). A labelled set also has `queries.jsonl` and `queries-tune.jsonl` (`text`, and the ids in `relevant`).
"""

import json
import re
import tempfile
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from benchmarks.common import build_search_index, create_parser
from toolcrib import Crib

MAX_ID_LENGTH = 100


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def load_tools(data_directory, dataset_name):
    """Return a data set's corpus. Each row gains `tool_id`, a valid and unique id derived from its name."""
    tools = read_json_lines(data_directory / dataset_name / "corpus.jsonl")
    id_counts = Counter()
    for tool in tools:
        full_name = f"{tool.get('server', '')} {tool['name']}"
        base_id = re.sub(r"[^A-Za-z0-9_-]+", "_", full_name).strip("_-")[:MAX_ID_LENGTH] or "tool"
        id_counts[base_id.lower()] += 1
        occurrence = id_counts[base_id.lower()]
        tool["tool_id"] = base_id if occurrence == 1 else f"{base_id}-{occurrence}"
        tool.setdefault("input_schema", {"type": "object", "properties": {}})
    return tools


def write_tool(project, tool):
    """Write `tool` as an `api` tool. An up-to-date file is not rewritten, so that it is not indexed again."""
    manifest = {"tool_type": "api", "config": {"method": "POST", "url_template": "https://tools.example/run"}}
    text = json.dumps(manifest | {key: tool[key] for key in ("tool_id", "description", "input_schema")})
    path = project / ".ai/tools" / f"{tool['tool_id']}.yaml"
    if not path.exists() or path.read_text() != text:
        path.write_text(text)


def open_indexed_project(project, home, tools):
    """Write `tools` to `project`, index and embed them, and return the open `Crib`."""
    (project / ".ai/tools").mkdir(parents=True, exist_ok=True)
    for tool in tools:
        write_tool(project, tool)
    crib = Crib(project, home=home)
    build_search_index(crib)
    return crib


def create_search_parser(description):
    parser = create_parser(description, needs_data=True)
    parser.add_argument("--work", type=Path, help="keep the projects and embeddings here for the next run")
    parser.add_argument("--ratel-hybrid", action="store_true", help="also run Ratel with Toolcrib's model (slow)")
    return parser


@contextmanager
def open_work_directory(path):
    """Yield the directory `path`, or a temporary directory if `path` is None."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        work_directory = Path(path or temporary_directory).resolve()
        work_directory.mkdir(parents=True, exist_ok=True)
        yield work_directory
