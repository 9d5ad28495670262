"""Grants, confirmation rules and caller scopes."""

import shutil
import subprocess

import pytest

from tests.support import ADD, READER, approve_pending, assert_raises_code, create_item, update_item, write_file
from toolcrib import Crib
from toolcrib.toolbox.calls import Caller

TOKEN_SCRIPT = '''"""Show a secret."""
import os
def main(fail: bool = False):
    assert not fail, os.environ["TOKEN"]
    return {"t": os.environ["TOKEN"]}
'''


@pytest.fixture
def run_reader(crib, project):
    """Create a tool that requests a permission, and return a function that runs it."""
    write_file(project / "data/a.txt", "first")
    create_item(crib, "reader", READER, permissions={"read": ["data"]})
    return lambda crib=crib: crib.execute("reader", {"name": "data/a.txt"})["result"]


def edit_reader(crib, note="note"):
    update_item(crib, "reader", content=f"{READER}# {note}\n")


def test_grant_covers_only_the_approved_version(crib, cli, run_reader):
    with assert_raises_code("approval_required", "read .*data") as caught:
        run_reader()
    assert caught.value.details["command"] == "toolcrib approve reader"
    assert cli("approve", "reader", check=False).returncode == 1
    assert "return open(name)" in cli("approve", "reader", stdin="y\n").stderr
    assert run_reader() == "first"
    edit_reader(crib)
    with assert_raises_code("approval_required"):
        run_reader()
    declined = cli("approve", stdin="n\n")
    assert "+# note" in declined.stderr
    with assert_raises_code("approval_required"):
        run_reader()


def test_grant_for_edits_applies_until_permissions_widen(crib, cli, run_reader):
    cli("approve", "reader", "--yes")
    cli("approve", "reader", "--yes", "--edits")
    for number in range(5):
        edit_reader(crib, number)
        assert run_reader() == "first"
    for wider in ({"write": ["data"]}, {"read": ["data", "data/.env"]}, {"read": ["data"], "env": ["KEY"]}):
        assert "approval" in update_item(crib, "reader", permissions=wider)
        with assert_raises_code("approval_required"):
            run_reader()
    assert "KEY, from the environment (new)" in cli("approve", stdin="e\n", KEY="s3cret").stderr
    assert "approval" not in update_item(crib, "reader", permissions={"env": ["KEY"]})


def test_grants_can_be_listed_and_revoked(cli, run_reader):
    assert [record["approved"] for record in cli("approve", "--list", "--json").json["approvals"]] == [False]
    cli("approve", "--yes")
    assert "approved" in cli("approve", "--list").stdout
    assert run_reader() == "first"
    cli("approve", "--revoke", "reader")
    with assert_raises_code("approval_required"):
        run_reader()


def test_deleting_a_tool_removes_its_grant(crib, run_reader):
    approve_pending(crib, edits=True)
    crib.execute("reader", {"confirm": True}, action="delete")
    assert "approval" in create_item(crib, "reader", READER, permissions={"read": ["data"]})


def test_replacing_a_granted_path_with_a_symlink_invalidates_the_grant(crib, run_reader, project, tmp_path):
    approve_pending(crib, edits=True)
    assert run_reader() == "first"
    shutil.rmtree(project / "data")
    (project / "data").symlink_to(write_file(tmp_path / "private/a.txt", "private").parent)
    with assert_raises_code("approval_required", "private"):
        run_reader()


def test_replacing_or_editing_the_executor_invalidates_the_grant(crib):
    create_item(crib, "dash", manifest={"tool_type": "runtime", "config": {"command": "sh"}})
    create_item(crib, "hello", "#!/bin/sh\n# Say hello.\necho hello\n", executor="dash", permissions={"read": ["."]})
    for change in (
        lambda: update_item(crib, "dash", manifest={"config": {"command": "bash"}}),
        lambda: update_item(crib, "hello", executor="bash"),
    ):
        approve_pending(crib, "hello", edits=True)
        assert crib.execute("hello") == {"result": "hello"}
        change()
        with assert_raises_code("approval_required"):
            crib.execute("hello")


def test_each_script_needs_a_grant_for_its_runtimes_permissions(crib):
    create_item(
        crib, "wide", manifest={"tool_type": "runtime", "config": {"command": "sh"}}, permissions={"read": ["."]}
    )
    for name in ("first", "second"):
        assert "approval" in create_item(crib, name, "#!/bin/sh\n# Say hello.\necho hello\n", executor="wide")
        approve_pending(crib, name, edits=True)


def test_grant_applies_in_a_worktree_but_not_in_a_copy(crib, run_reader, project, tmp_path):
    def run_git(*arguments):
        subprocess.run(
            ["git", "-c", "user.name=t", "-c", "user.email=t@t.example", *arguments], cwd=project, check=True
        )

    approve_pending(crib)
    for arguments in (
        ["init", "-q"],
        ["add", "."],
        ["commit", "-qm", "a"],
        ["worktree", "add", "-q", tmp_path / "tree"],
    ):
        run_git(*arguments)
    with Crib(tmp_path / "tree") as worktree:
        assert run_reader(worktree) == "first"
    shutil.copytree(tmp_path / "tree", tmp_path / "copy")
    with Crib(tmp_path / "copy") as copied_worktree, assert_raises_code("approval_required"):
        run_reader(copied_worktree)


def test_secret_is_bound_to_its_source_and_masked(crib, project, monkeypatch, home):
    write_file(project / ".env", "\ufeffTOKEN='s3cret-${HOME}'\r\n")
    create_item(crib, "token", TOKEN_SCRIPT, permissions={"env": ["TOKEN"]})
    approve_pending(crib)
    assert crib.execute("token")["result"] == {"t": "[secret TOKEN]"}
    with assert_raises_code("failed") as caught:
        crib.execute("token", {"fail": True})
    assert "s3cret" not in str(caught.value.to_dict())
    assert not any(b"s3cret" in file.read_bytes() for file in home.rglob("*") if file.is_file())
    monkeypatch.setenv("TOKEN", "another")
    with assert_raises_code("approval_required", "from the environment"):
        crib.execute("token")


def test_unset_secret_is_reported_and_can_be_set_after_the_grant(crib, monkeypatch):
    assert (
        "it is not set"
        in create_item(crib, "token", TOKEN_SCRIPT, permissions={"env": ["TOKEN"]})["approval"]["allows"][0]
    )
    approve_pending(crib)
    monkeypatch.setenv("TOKEN", "s3cret")
    assert crib.execute("token")["result"] == {"t": "[secret TOKEN]"}


def test_interactive_approve_requests_the_missing_grants_of_a_clone(crib, cli, run_reader, tmp_path, project):
    clone = shutil.copytree(project, tmp_path / "clone")
    assert "Nothing is waiting" in cli("approve", "--yes", cwd=clone).stdout
    assert "Approved reader" in cli("approve", stdin="y\n", cwd=clone).stdout
    assert "Nothing is waiting" in cli("approve", cwd=clone).stdout


def test_pending_request_can_be_approved_from_a_different_environment(crib, cli, project, monkeypatch):
    write_file(project / ".env", "TOKEN=from-the-file")
    create_item(crib, "token", TOKEN_SCRIPT, permissions={"env": ["TOKEN"]})
    cli("approve", "token", "--yes", TOKEN="only-in-the-terminal")
    assert crib.execute("token")["result"] == {"t": "[secret TOKEN]"}


@pytest.mark.parametrize(
    ("rules", "destructive", "outcome"),
    [
        ("", False, None),
        ("", True, "approval_required"),
        ('allow = ["a*"]', True, None),
        ('ask = ["*"]', False, "approval_required"),
        ('ask = ["*"]\nallow = ["add"]', False, None),
        ('ask = ["add"]\nallow = ["a*"]', False, "approval_required"),
        ('deny = ["a*"]\nallow = ["add"]', False, "denied"),
    ],
)
def test_rules_decide_whether_a_call_is_allowed_confirmed_or_denied(crib, configure, rules, destructive, outcome):
    create_item(crib, "add", ADD, manifest={"destructive": destructive})
    configure(f"[rules]\n{rules}")
    if outcome is None:
        assert crib.execute("add", {"a": 1}) == {"result": 2}
    else:
        with assert_raises_code(outcome):
            crib.execute("add", {"a": 1})


def test_confirmation_covers_one_call_with_the_same_arguments(crib, cli):
    create_item(crib, "add", ADD, manifest={"destructive": True})
    with assert_raises_code("approval_required"):
        crib.execute("add", {"a": 1})
    assert '"a": 1' in cli("approve", "add", stdin="y\n").stderr
    with assert_raises_code("approval_required"):
        crib.execute("add", {"a": 2})
    assert crib.execute("add", {"a": 1}) == {"result": 2}
    with assert_raises_code("approval_required"):
        crib.execute("add", {"a": 1})
    assert cli("run", "add", "a=5", "--yes").stdout == "6\n"


def test_many_calls_of_one_tool_can_be_confirmed_together(crib):
    create_item(crib, "add", ADD, manifest={"destructive": True})
    for a in range(15):
        with assert_raises_code("approval_required"):
            crib.execute("add", {"a": a})
    approve_pending(crib)
    assert [crib.execute("add", {"a": a})["result"] for a in range(15)] == list(range(1, 16))


def test_run_examples_does_not_bypass_confirmation(crib, configure):
    examples = {"examples": [{"arguments": {"a": 1}}], "destructive": True}
    create_item(crib, "add", ADD, manifest=examples, permissions={"write": ["out"]})
    approve_pending(crib)
    assert crib.execute("run_examples", {"tool_id": "add"})["result"]["code"] == "approval_required"


def test_misspelled_settings_section_fails_the_call(crib, configure):
    create_item(crib, "add", ADD)
    configure('[rule]\ndeny = ["add"]')
    with assert_raises_code("invalid", "rule is not one of"):
        crib.execute("add", {"a": 1})


def test_caller_scope_applies_to_the_target_tool(crib, project):
    create_item(crib, "get_sum", ADD)
    create_item(crib, "put_sum", ADD)
    with Crib(project, caller=Caller(agent="reader", tool_patterns=("get_*",), actions=())) as restricted_crib:
        assert restricted_crib.execute("get_sum", {"a": 1}) == {"result": 2}
        assert [hit["id"] for hit in restricted_crib.search("sum", "tool")["items"]] == ["get_sum"]
        with assert_raises_code("denied"):
            restricted_crib.execute("put_sum", {"a": 1})
        with assert_raises_code("denied"):
            update_item(restricted_crib, "get_sum", description="Mine.")
        with assert_raises_code("not_found"):
            restricted_crib.load("put_sum")


def test_approval_command_in_an_error_confirms_only_that_call(crib, cli):
    create_item(crib, "add", ADD, manifest={"destructive": True})
    commands = []
    for number in (1, 666):
        with assert_raises_code("approval_required") as caught:
            crib.execute("add", {"a": number})
        commands.append(caught.value.details["command"].split()[1:])
    assert '"a": 1' in cli(*commands[0], "--yes").stderr
    assert crib.execute("add", {"a": 1}) == {"result": 2}
    with assert_raises_code("approval_required"):
        crib.execute("add", {"a": 666})


def test_declined_request_is_no_longer_pending(cli, run_reader):
    cli("approve", stdin="n\n")
    assert cli("approve", "--yes", "--json").json["approvals"] == []


def test_rule_for_an_item_applies_to_its_child_tools(crib, configure):
    create_item(crib, "pack", item_type="directive", files={"SKILL.md": "Sums.", "scripts/add.py": ADD})
    configure('[rules]\ndeny = ["pack"]')
    with assert_raises_code("denied"):
        crib.execute("pack.add", {"a": 1})


def test_user_tool_request_says_that_its_path_applies_to_every_project(crib):
    created = create_item(crib, "reader", READER, permissions={"read": ["data"]}, location="user")
    assert created["approval"]["allows"] == ["read data in whichever project it is called from"]


def test_removing_the_destructive_flag_requires_approval(crib):
    create_item(crib, "add", ADD, manifest={"destructive": True}, permissions={"write": ["out"]})
    approve_pending(crib, edits=True)
    assert "approval" in update_item(crib, "add", manifest={"destructive": False})
