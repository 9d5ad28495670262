"""Measures the bytes that reach the model for one ten-call task in each real client, against another installation.

    python3 tests/real_clients/installation.py
    python -m benchmarks.client_bytes --baseline PATH/TO/toolcrib [--calls] [CLIENT ...]

Each installation is connected by its own `toolcrib connect`, and a scripted model makes the same calls through the
client. The figure is the UTF-8 size of the ten results' text in the client's requests to the model, each counted once.
"""

import os
import sys
import tempfile
from pathlib import Path

from benchmarks.common import TOOLCRIB, create_parser, print_table
from tests.real_clients import sample_tools
from tests.real_clients.clients import REAL_CLIENTS
from tests.real_clients.installation import list_missing_packages
from tests.real_clients.model_apis import ToolCall
from tests.real_clients.session import ClientSession

# The baseline's `connect` may be unable to allow the tools, so both installations get these client arguments.
ALLOW_TOOLS_ARGUMENTS = {
    "claude-code": ["--allowedTools", "mcp__toolcrib"],
    "codex": [
        *("--config", 'mcp_servers.toolcrib.default_tools_approval_mode="approve"'),
        *("--config", "mcp_servers.toolcrib.required=true"),
    ],
    "gemini": ["--approval-mode", "yolo"],
    "opencode": [],
}
PROJECT_TOOLS = {
    "list_orders": '''"""List a customer's orders.

Args:
    customer: The customer's name.
    limit: The maximum number of orders.
"""

def main(customer: str, limit: int = 10) -> list[dict]:
    return [
        {"id": 1000 + number, "customer": customer, "status": "shipped", "total": 19.5 + number}
        for number in range(limit)
    ]
''',
    "read_order_log": '''"""Read the last lines of the order service's log."""

def main(line_count: int) -> str:
    return "\\n".join(f'12:00:{number:02} INFO "GET /orders/{1000 + number}" 200' for number in range(line_count))
''',
    "draw_chart": sample_tools.IMAGE_SOURCE,
}
# Each call has a label, and a text that its result must contain.
TASK = [
    ("Search", "list_orders", ToolCall("search", {"query": "list the orders of a customer"})),
    ("Load a tool", "def main", ToolCall("load", {"item_id": "list_orders"})),
    (
        "Run: 30 records",
        "1029",
        ToolCall("execute", {"item_id": "list_orders", "parameters": {"customer": "Ada", "limit": 30}}),
    ),
    ("Run: 50 log lines", "1049", ToolCall("execute", {"item_id": "read_order_log", "parameters": {"line_count": 50}})),
    ("Help", "from PIL", ToolCall("help", {"topic": "writing-tools"})),
    (
        "Create a tool",
        "created",
        ToolCall(
            "execute",
            {"item_id": "count_words", "action": "create", "parameters": {"content": sample_tools.WORD_COUNT_SOURCE}},
        ),
    ),
    ("Run: an error", "is empty", ToolCall("execute", {"item_id": "count_words", "parameters": {"text": ""}})),
    ("Run: one value", "word_count", ToolCall("execute", {"item_id": "count_words", "parameters": {"text": "a b"}})),
    ("Run: an image", "drawn", ToolCall("execute", {"item_id": "draw_chart"})),
    (
        "Remember",
        "created",
        ToolCall(
            "execute", {"item_id": "remember", "parameters": {"content": "Ada has 30 orders.", "layer": "global"}}
        ),
    ),
]


def measure_task(client, toolcrib):
    """Return the byte count of each call's result in `client`, with the Toolcrib command `toolcrib`."""
    byte_counts = []
    client = client._replace(command=[*client.command, *ALLOW_TOOLS_ARGUMENTS[client.name]])

    def generate_calls():
        for label, expected_text, call in TASK:
            result = yield call
            assert expected_text in result.text, f"{label}: {result.text}"
            byte_counts.append(len(result.text.encode()))

    with tempfile.TemporaryDirectory() as directory:
        session = ClientSession(client, toolcrib, Path(directory).resolve())
        for item_id, source in PROJECT_TOOLS.items():
            session.run_toolcrib("create", item_id, "--content", source)
        session.run_toolcrib("connect", client.name, "--yes")
        session.run_conversation(generate_calls())
    return byte_counts


def build_rows(name, baseline, *, shows_calls):
    columns = [measure_task(REAL_CLIENTS[name], toolcrib) for toolcrib in (baseline, TOOLCRIB)]
    rows = [(name, *map(sum, columns))]
    if shows_calls:
        rows += zip((f"- {label}" for label, _, _ in TASK), *columns, strict=True)
    return [[label, f"{before:,}", f"{after:,}", f"{after / before:.2f}x"] for label, before, after in rows]


def main():
    parser = create_parser(__doc__)
    parser.add_argument("clients", nargs="*", metavar="CLIENT", choices=REAL_CLIENTS, help=", ".join(REAL_CLIENTS))
    parser.add_argument("--baseline", required=True, type=os.path.abspath, help="the other `toolcrib` command")
    parser.add_argument("--calls", action="store_true", help="also print a row for each call")
    options = parser.parse_args()
    if missing_packages := list_missing_packages():
        sys.exit(f"error: {', '.join(missing_packages)} not installed\nhint: run tests/real_clients/installation.py")
    names = options.clients or REAL_CLIENTS
    rows = (row for name in names for row in build_rows(name, options.baseline, shows_calls=options.calls))
    print_table(["Client", "Baseline (bytes)", "This installation (bytes)", "Ratio"], rows)


if __name__ == "__main__":
    main()
