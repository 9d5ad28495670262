"""Time each page of the dashboard with 100 items and 100 runs, and with 10,000 items and 1,000,000 runs.

    python -m benchmarks.dashboard [--items N] [--runs N] [--rounds N] [--embeddings]

Both servers run at once, and requests alternate between them. Each time is the median from the request to the complete
response. It excludes the browser, whose time is the same at both sizes and would only lower the ratio. `First` is the
large server's first response. Of every ten items, seven are scripts, and the others are an API tool, a directive and a
memory. All are signed.
"""

import json
import os
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

import httpx2

from benchmarks.common import (
    DEFAULT_SETTINGS,
    KEYWORD_SEARCH_SETTINGS,
    TOOLCRIB,
    create_parser,
    enable_bytecode_cache,
    print_table,
    record_duration,
    write_file,
)
from toolcrib import Crib
from toolcrib.items.models import ItemBundle
from toolcrib.items.signature_line import attach_signature
from toolcrib.trust.signatures import sign_bundle


class ItemTemplate(NamedTuple):
    item_type: str
    directory_name: str
    extension: str
    text: str


BASELINE_SIZE = 100
ITEMS_PER_CATEGORY = 100
VERBS = ("Convert", "Check", "Merge", "Split", "Summarise", "Archive", "Compare")
NOUNS = ("invoices", "images", "logs", "orders", "tickets", "calendars", "reports", "maps", "notes", "prices", "tables")
SCRIPT_TEXT = '"""{description}"""\n\ndef main(path: str, limit: int = 10) -> str:\n    return path\n'
API_TEXT = """\
tool_id: {id}
tool_type: api
description: {description}
config: {{method: GET, url_template: 'https://a.example/'}}
"""
DIRECTIVE_TEXT = "---\nname: {id}\ndescription: {description}\n---\nDo it in order.\n"
MEMORY_TEXT = "---\nzettel_id: {id}\nlayer: global\ndate: '2026-01-01'\n---\n{description}\n"
ITEM_TEMPLATES = [
    *[ItemTemplate("tool", "tools", "py", SCRIPT_TEXT)] * 7,
    ItemTemplate("tool", "tools", "yaml", API_TEXT),
    ItemTemplate("directive", "directives", "md", DIRECTIVE_TEXT),
    ItemTemplate("knowledge", "knowledge", "md", MEMORY_TEXT),
]
PAGE_PATHS = {
    "Catalog": "/",
    "Catalog, a later page": "/?start=60",
    "Search, a name prefix": "/?q=item1",
    "Search, a sentence": "/?q=merge+two+calendars",
    "A tool": "/items/tool/item0",
    "A note": "/items/knowledge/item9",
    "Approvals": "/approvals",
    "Activity": "/activity",
    "Activity, one tool's errors": "/activity?tool=item1&failed=on",
    "Activity, an agent with no runs": "/activity?agent=nobody",
    "Activity, the oldest runs": "/activity?before=60",
    "Swarm": "/swarm",
    "Memory": "/memory",
    "Memory, search": "/memory?q=merge+calendars",
    "Policy": "/policy",
    "An open page's poll for approvals": "/approvals/pending",
}
# The runs span 30 days. Every second run is of the first ten tools, and one in 23 fails.
INSERT_RUNS_SQL = """WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < :runs)
    INSERT INTO runs SELECT NULL, :project, :now - (:runs - i) * 2592000.0 / :runs,
        'item' || (i / 2 % iif(i % 2, 10, :items)), iif(i % 3, NULL, 'agent' || (i % 4)), 'mcp',
        iif(i % 23, 'ok', 'failed'), i % 90, '{"path":"data/' || i || '.csv"}', '{"rows":' || i || '}' FROM n"""


def write_signed_item(crib, index):
    template = ITEM_TEMPLATES[index % len(ITEM_TEMPLATES)]
    item_id = f"item{index}"
    description = f"{VERBS[index % len(VERBS)]} the {NOUNS[index % len(NOUNS)]} of team {index}."
    file_name = f"{item_id}.{template.extension}"
    content = template.text.format(id=item_id, description=description).encode()
    bundle = ItemBundle(item_id, template.item_type, file_name, {file_name: content})
    signed_bundle = attach_signature(bundle, sign_bundle(bundle, crib.container.signers.private_key))
    directory = crib.container.project / ".ai" / template.directory_name / f"group{index // ITEMS_PER_CATEGORY}"
    directory.mkdir(parents=True, exist_ok=True)
    (directory / file_name).write_bytes(signed_bundle.files[file_name])


def insert_runs(crib, item_count, run_count):
    container = crib.container
    # The first query creates the database.
    container.run_log.list_recent_runs()
    parameters = {"runs": run_count, "items": item_count, "project": container.directory_key, "now": time.time()}
    with closing(sqlite3.connect(container.settings.state_directory / "log.db")) as db, db:
        db.execute(INSERT_RUNS_SQL, parameters)
    # Aggregate the totals now. In real use they are updated incrementally.
    container.run_log.get_totals_by_tool(1)
    assert container.run_log.list_recent_runs(), "the inserted runs do not belong to the project"


@contextmanager
def start_dashboard(root, item_count, run_count, use_embeddings):
    """Create a project under `root`, serve its dashboard, and yield an authenticated HTTP client."""
    project = root / "project"
    home = root / "home"
    project.mkdir(parents=True)
    write_file(home / "config.toml", DEFAULT_SETTINGS if use_embeddings else KEYWORD_SEARCH_SETTINGS)
    with Crib(project, home=home) as crib:
        for index in range(item_count):
            write_signed_item(crib, index)
        insert_runs(crib, item_count, run_count)
    options = {"cwd": project, "env": os.environ | {"TOOLCRIB_HOME": str(home)}, "stdout": subprocess.PIPE}
    subprocess.run([TOOLCRIB, "index"], check=use_embeddings, stderr=subprocess.DEVNULL, **options)
    with subprocess.Popen([TOOLCRIB, "ui", "--port", "0", "--no-open", "--json"], **options) as server:
        try:
            origin, _, token = json.loads(server.stdout.readline())["url"].partition("/#token=")
            headers = {"Authorization": f"Bearer {token}"}
            with httpx2.Client(base_url=f"{origin}/ui", headers=headers, trust_env=False, timeout=600) as client:
                yield client
        finally:
            server.terminate()


def fetch_page(client, path):
    return client.get(path).raise_for_status().text


def measure_page(title, small_client, large_client, round_count):
    """Return the table's row for the page `title`."""
    path = PAGE_PATHS[title]
    durations = {small_client: [], large_client: []}
    for _ in range(round_count + 1):
        for client, samples in durations.items():
            html = record_duration(samples, fetch_page, client, path)
            # The first request for Activity starts a background task. Wait until it ends.
            while "reading every schema" in html:
                time.sleep(0.5)
                html = fetch_page(client, path)
    small_ms = median(durations[small_client][1:])
    large_ms = median(durations[large_client][1:])
    return [
        title,
        f"{small_ms:.1f}",
        f"{large_ms:.1f}",
        f"{large_ms / small_ms:.2f}x",
        round(durations[large_client][0]),
    ]


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--items", type=int, default=10_000)
    parser.add_argument("--runs", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--embeddings", action="store_true", help="search with the default model instead of by keyword")
    options = parser.parse_args()
    enable_bytecode_cache()
    with (
        tempfile.TemporaryDirectory() as root,
        start_dashboard(Path(root, "small"), BASELINE_SIZE, BASELINE_SIZE, options.embeddings) as small_client,
        start_dashboard(Path(root, "large"), options.items, options.runs, options.embeddings) as large_client,
    ):
        large_label = f"{options.items:,} items, {options.runs:,} runs (ms)"
        header = ["Page", f"{BASELINE_SIZE} of each (ms)", large_label, "Ratio", "First (ms)"]
        print_table(header, (measure_page(title, small_client, large_client, options.rounds) for title in PAGE_PATHS))


if __name__ == "__main__":
    main()
