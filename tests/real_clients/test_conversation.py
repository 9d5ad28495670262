"""What reaches the model through each real client. One conversation per client is recorded, and the tests read it."""

import json
import os
import re
import runpy
import sys
from pathlib import Path

import pytest

from tests.real_clients import sample_tools
from tests.real_clients.clients import ACCEPTED_TOOL_ID, REAL_CLIENTS
from tests.real_clients.installation import list_missing_packages
from tests.real_clients.model_apis import ToolCall, iterate_strings
from tests.real_clients.session import ClientSession, NamespaceError
from tests.support import require_program, write_file

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="needs a network namespace")]

TOOLCRIB = Path(sys.executable).with_name("toolcrib")
UPSTREAM_SERVER = Path(__file__).parents[1] / "upstream/scripted_server.py"
PRIVATE_NOTE = "The launch is on Thursday."
PAGE_NOTE_PATTERN = re.compile(r"\[Characters (?P<start>\d+) to (?P<end>\d+) of (?P<total>\d+)\. (?P<next>.*)\]\n")
MAX_PAGE_COUNT = 50
# Allows for the client's own wrapper, such as Codex's line with the call's duration.
MAX_WRAPPER_LENGTH = 100


class Conversation:
    """The model's script, and the results that it received."""

    def __init__(self, session):
        self.session = session
        self.results = {}
        self.pages = []
        self._populate_project()
        session.run_toolcrib("connect", session.client.name, "--yes", "--allow-tools")
        self.first_request = session.run_conversation(self._generate_calls())

    def _populate_project(self):
        project = self.session.project
        plan = {"tools": [{"name": "list_tickets", "description": "List open tickets.", "inputSchema": {}}]}
        plan_file = write_file(project / "plan.json", json.dumps(plan))
        config = {"transport": "stdio", "command": sys.executable, "args": [str(UPSTREAM_SERVER), str(plan_file)]}
        write_file(project / ".ai/tools/helpdesk.yaml", json.dumps({"tool_type": "mcp_server", "config": config}))
        write_file(project / "private/note.txt", PRIVATE_NOTE)
        self.session.run_toolcrib("create", "helpdesk")
        self.session.run_toolcrib("approve", "helpdesk", "--yes")
        self.session.run_toolcrib("run", "remember", "content=Staging listens on port 5432.", "layer=global")

    def _generate_calls(self):
        results = self.results
        results["search"] = yield ToolCall("search", {"query": "list open tickets"})
        results["help"] = yield ToolCall("help", {"topic": "writing-tools"})
        results["create"] = yield build_create_call("count_words", sample_tools.WORD_COUNT_SOURCE)
        results["load"] = yield ToolCall("load", {"item_id": "count_words"})
        results["run"] = yield build_run_call("count_words", text="one two three")
        results["error"] = yield build_run_call("count_words", text="")

        yield build_create_call("parse_json", sample_tools.JSON_PARSER_SOURCE)
        results["list"] = yield build_run_call("parse_json", text="[1, 2]")
        results["number"] = yield build_run_call("parse_json", text="12345678")

        yield build_create_call("draw_chart", sample_tools.IMAGE_SOURCE)
        results["image"] = yield build_run_call("draw_chart")

        yield build_create_call("read_note", sample_tools.PRIVATE_READER_SOURCE)
        results["unapproved"] = yield build_run_call("read_note")
        self.session.run_toolcrib("approve", "read_note", "--yes")
        results["approved"] = yield build_run_call("read_note")
        yield build_create_call(ACCEPTED_TOOL_ID, sample_tools.PRIVATE_READER_SOURCE)
        results["prompted"] = yield build_run_call(ACCEPTED_TOOL_ID)

        yield build_create_call("export_log", sample_tools.LARGE_RESULT_SOURCE)
        self.pages.append((yield build_run_call("export_log")).text)
        # The model knows only what it received, so a lost or escaped note ends the loop early.
        while len(self.pages) < MAX_PAGE_COUNT and (match := re.search(r"read_result with (\{.*?\})", self.pages[-1])):
            self.pages.append((yield build_run_call("read_result", **json.loads(match[1]))).text)


def build_create_call(item_id, source):
    return ToolCall("execute", {"item_id": item_id, "action": "create", "parameters": {"content": source}})


def build_run_call(item_id, **parameters):
    return ToolCall("execute", {"item_id": item_id, "parameters": parameters})


@pytest.fixture(scope="module", params=REAL_CLIENTS)
def conversation(request, tmp_path_factory):
    report_missing = pytest.fail if os.environ.get("CI") else pytest.skip
    require_program("node")
    if missing_packages := list_missing_packages():
        report_missing(f"{', '.join(missing_packages)} not installed: run `python3 tests/real_clients/installation.py`")
    try:
        return Conversation(ClientSession(REAL_CLIENTS[request.param], TOOLCRIB, tmp_path_factory.mktemp("client")))
    except NamespaceError as error:
        report_missing(str(error))


def test_first_request_defines_the_four_tools(conversation):
    definitions = conversation.session.client.api.get_tool_definitions(conversation.first_request)
    assert set(definitions) == {"search", "load", "execute", "help"}
    assert "item_id" in json.dumps(definitions["execute"])


def test_first_request_names_the_servers_search_and_recall(conversation):
    lines = [line for text in iterate_strings(conversation.first_request) for line in text.splitlines()]
    assert any("helpdesk" in line and "search" in line and "recall" in line for line in lines)


def test_search_result_arrives_once(conversation):
    assert conversation.results["search"].text.count("List open tickets.") == 1
    assert "helpdesk.list_tickets" in conversation.results["search"].text


def test_help_arrives_once_and_unescaped(conversation):
    assert conversation.results["help"].text.count("\nfrom PIL import Image\n") == 1


def test_created_source_loads_once_and_unescaped(conversation):
    assert "created" in conversation.results["create"].text
    assert conversation.results["load"].text.count(sample_tools.WORD_COUNT_SOURCE.strip()) == 1


def test_run_result_arrives_once(conversation):
    text = conversation.results["run"].text
    assert '{"word_count":3}' in text
    assert text.count("word_count") == 1


def test_list_and_number_results_arrive(conversation):
    # Without `structuredContent`, Gemini CLI parses the text as JSON, and rejects any value that is not an object.
    assert "[1,2]" in conversation.results["list"].text.splitlines()
    assert "12345678" in conversation.results["number"].text.splitlines()


def test_error_arrives_with_its_hint(conversation):
    text = conversation.results["error"].text
    assert "the text is empty" in text
    assert "hint:" in text


def test_image_arrives_once_as_an_image(conversation):
    result = conversation.results["image"]
    assert result.images == [sample_tools.IMAGE_BASE64]
    assert sample_tools.IMAGE_BASE64 not in result.text
    assert "drawn" in result.text


def test_tool_with_permissions_runs_only_after_approval(conversation):
    assert "toolcrib approve read_note" in conversation.results["unapproved"].text
    assert PRIVATE_NOTE not in conversation.results["unapproved"].text
    assert conversation.results["approved"].text.count(PRIVATE_NOTE) == 1


def test_approval_prompt_grants_only_when_the_user_accepts(conversation):
    # Only Claude Code can answer a prompt without a terminal, through a hook.
    is_accepted = conversation.session.client.name == "claude-code"
    assert (PRIVATE_NOTE in conversation.results["prompted"].text) == is_accepted, conversation.results["prompted"]


def test_large_result_is_read_to_its_end(conversation):
    expected = runpy.run_path(conversation.session.project / ".ai/tools/export_log.py")["main"]()
    assert len(expected.encode()) > 200_000
    contents = []
    for page in conversation.pages:
        note = PAGE_NOTE_PATTERN.search(page)
        assert note and note.start() < MAX_WRAPPER_LENGTH, page[:500]
        content_end = note.end() + int(note["end"]) - int(note["start"])
        assert len(page) - content_end < MAX_WRAPPER_LENGTH
        contents.append(page[note.end() : content_end])
    # Comparing lines keeps pytest's diff fast.
    assert "".join(contents).splitlines(keepends=True) == expected.splitlines(keepends=True)
