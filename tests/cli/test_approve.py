"""The choices and the text of the terminal's approval prompt."""

import json

import pytest

from tests.support import ADD, READER, approve_pending, assert_raises_code, create_item, update_item, write_file
from tests.upstream.support import ScriptedServer, build_tool_definition

pytestmark = pytest.mark.slow
DEFINITIONS = [
    build_tool_definition("drop", annotations={"destructiveHint": True}),
    build_tool_definition("purge", annotations={"destructiveHint": True}),
    build_tool_definition("get", annotations={"readOnlyHint": True}),
]


def request_confirmation(crib, tool_id, **arguments):
    """Assert that the call needs approval, and return the id of its request."""
    with assert_raises_code("approval_required") as caught:
        crib.execute(tool_id, arguments)
    return caught.value.requests[0].id


def test_always_takes_a_request_id_or_a_tool_id_and_is_revocable(crib, cli):
    create_item(crib, "wipe", ADD, manifest={"destructive": True})
    cli("approve", request_confirmation(crib, "wipe", a=1), "--always", stdin="y\n")
    assert [crib.execute("wipe", {"a": number})["result"] for number in (1, 2)] == [2, 3]
    assert "wipe (calls " in cli("approve", "--list").stdout
    cli("approve", "wipe", "--revoke")
    request_confirmation(crib, "wipe", a=3)
    cli("approve", "wipe", "--always", "--yes")
    assert crib.execute("wipe", {"a": 4})["result"] == 5


def test_always_for_this_server_skips_the_requests_that_it_covers(crib, cli):
    ScriptedServer(crib, tools=DEFINITIONS)
    for tool_id in ("srv.drop", "srv.purge"):
        request_confirmation(crib, tool_id)
    prompt = cli("approve", stdin="s\n").stderr
    assert prompt.count("Approve? [y] this call, [t] always for this tool, [s] always for this server") == 1
    assert crib.execute("srv.drop", {"table": "a"})["result"]
    assert crib.execute("srv.purge", {"table": "b"})["result"]


def test_a_grant_prompt_adds_to_the_baseline(crib, cli, project):
    for name in ("data", "logs"):
        write_file(project / name / "a.txt", name)
        create_item(crib, f"read_{name}", READER, permissions={"read": [name]})
    assert "[b] add to the project baseline" in cli("approve", stdin="b\nb\n").stderr
    create_item(crib, "reader", READER, permissions={"read": ["data", "logs"]})
    assert crib.execute("reader", {"name": "logs/a.txt"})["result"] == "logs"
    cli("approve", "baseline", "--revoke")
    request_confirmation(crib, "reader", name="logs/a.txt")


@pytest.mark.parametrize(
    "arguments",
    [["--baseline", "{"], ["--baseline", '{"network": ["example.com"]}'], ["x", "--baseline", "{}"], ["--always"]],
)
def test_invalid_options_approve_nothing(crib, cli, arguments):
    assert cli("approve", *arguments, "--yes", "--json", check=False).json["code"] == "invalid"
    assert not crib.container.approval_service.list_records()


def test_a_long_change_is_summarized_and_diff_shows_all_of_it(crib, cli):
    files = {"old.txt": "old", "same.txt": "same"}
    create_item(crib, "reader", READER, files=files, permissions={"read": ["."]})
    approve_pending(crib, "reader")
    comments = "".join(f"# line {number}\n" for number in range(200))
    update_item(crib, "reader", content=READER + comments, files={"old.txt": None, "wide.txt": "x" * 9000})
    prompt = cli("approve", "reader", stdin="n\n", check=False).stderr
    assert len(prompt.splitlines()) <= 24
    for expected in (
        ".py (+200 -0)",
        "wide.txt (new, 1 line)",
        "old.txt (deleted)",
        "`toolcrib approve reader --diff`",
    ):
        assert expected in prompt
    assert "same.txt" not in prompt
    assert "+# line 199" not in prompt
    assert "+# line 199" in cli("approve", "reader", "--diff", "--yes").stdout
    request_confirmation(crib, "reader", name="a.txt")
    assert "+# line 199" in cli("approve", "reader", stdin="d\ny\n").stderr


@pytest.mark.parametrize(
    ("flags", "answers", "expected_asking_ids"),
    [(["--yes"], "", ["db.drop", "db.purge"]), ([], "y\ns\n", []), ([], "y\nt\ny\nn\n", ["db.purge"])],
)
def test_import_names_the_tools_that_ask_and_offers_to_allow_them(
    crib, cli, project, flags, answers, expected_asking_ids
):
    config = ScriptedServer(crib, tools=DEFINITIONS, item={"approved": False}).config
    entry = {"command": config["command"], "args": config["args"]}
    source = write_file(project / ".mcp.json", json.dumps({"mcpServers": {"db": entry}}))
    prompt = cli("import", source, *flags, stdin=answers).stderr
    assert "2 tools of db will ask before each call: drop, purge" in prompt
    crib.container.catalog.invalidate()
    assert crib.container.approval_service.list_tools_that_ask("db") == expected_asking_ids
