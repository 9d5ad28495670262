"""A project's state follows its directory, and no other directory inherits it."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.support import ADD, READER, assert_raises_code, call_execute, create_item, update_item, write_file
from toolcrib import Crib

SERVER = """from mcp.server import MCPServer

server = MCPServer("echo")
server.tool(name="echo", description="Repeat a text.")(lambda text: text)
server.run()
"""


def run_git(directory, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    command = ["git", *identity, *map(str, arguments)]
    return subprocess.run(command, cwd=directory, check=True, capture_output=True, text=True).stdout


def commit_all(directory):
    for arguments in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Add items"]):
        run_git(directory, *arguments)


def read_data(directory):
    with Crib(directory) as crib:
        return crib.execute("reader", {"name": "data/a.txt"})["result"]


def list_agents(directory):
    with Crib(directory) as crib:
        return [agent["id"] for agent in crib.execute("list_agents")["result"]]


def assert_no_state(directory):
    with assert_raises_code("approval_required"):
        read_data(directory)
    assert list_agents(directory) == []


def assert_has_state(directory):
    assert read_data(directory) == "first"
    assert "scout" in list_agents(directory)


@pytest.fixture
def approved_project(project, cli):
    """Return a project that has a grant and an agent, and that no process has open."""
    write_file(project / "data/a.txt", "first")
    with Crib(project) as crib:
        create_item(crib, "reader", READER, manifest={"permissions": {"read": ["data"]}})
        crib.execute("initialize_development_agent", {"agent_id": "scout"})
    cli("approve", "reader", "--yes")
    return project


def test_state_follows_a_renamed_project(approved_project, cli, tmp_path):
    with Crib(approved_project) as crib:
        create_item(crib, "add", ADD)
        update_item(crib, "add", content=ADD.replace("a + b", "a - b"))
        crib.execute("add", {"a": 1})
        crib.execute("remember", {"content": "The wombat eats at noon", "layer": "agent", "agent_id": "scout"})
    cli("token", "create", "laptop")

    task_id = cli("task", "post", "Write a report", "--to", "quill", "--json").json["id"]

    moved = approved_project.rename(tmp_path / "renamed")

    assert_has_state(moved)
    assert [run["tool"] for run in cli("log", "add", "--json", cwd=moved).json["runs"]] == ["add"]
    assert "laptop" in cli("token", "list", cwd=moved).stdout
    assert task_id in cli("task", "list", cwd=moved).stdout
    cli("restore", "add", cwd=moved)
    with Crib(moved) as crib:
        assert crib.execute("add", {"a": 1})["result"] == 2
        assert "eats at noon" in str(crib.execute("recall", {"query": "wombat", "agent_id": "scout"}))
    assert not approved_project.exists()


def test_client_backups_and_imported_servers_follow_a_renamed_project(project, cli, tmp_path):
    write_file(project / "server.py", SERVER)
    entry = {"command": sys.executable, "args": ["server.py"], "env": {"API_TOKEN": "made-up-2f9c41d7e8b3"}}
    original = json.dumps({"mcpServers": {"echo": entry}})
    write_file(project / ".mcp.json", original)
    cli("import", ".mcp.json", "--yes")
    cli("connect", "claude-code", "--scope", "project", "--yes")

    moved = project.rename(tmp_path / "renamed")

    assert "hello" in cli("run", "echo.echo", "text=hello", cwd=moved).stdout
    cli("connect", "claude-code", "--scope", "project", "--undo", cwd=moved)
    assert (moved / ".mcp.json").read_text() == original


def test_learned_searches_follow_a_renamed_project(project, tmp_path):
    def get_first_hit(crib):
        return crib.search("convert the wombat ledger")["items"][0]["id"]

    with Crib(project) as crib:
        for name in ("first", "second"):
            create_item(crib, name, ADD.replace("Add two whole numbers", "Convert the wombat ledger"))
        [learned] = {"first", "second"} - {get_first_hit(crib)}
        crib.execute(learned, {"a": 1})
        assert get_first_hit(crib) == learned
    with Crib(project.rename(tmp_path / "renamed")) as crib:
        assert get_first_hit(crib) == learned


def test_approvals_show_the_current_path(approved_project, cli, tmp_path):
    directory = approved_project
    for name in ("renamed", "renamed again"):
        previous, directory = directory, directory.rename(tmp_path / name)
        [record] = cli("approve", "--list", "--json", cwd=directory).json["approvals"]
        assert (record["space"], record["allows"]) == (str(directory), [f"read {directory}/data"])
        with Crib(directory) as crib:
            update_item(crib, "reader", content=f"{READER}# {name}\n")
        prompt = cli("approve", "reader", "--yes", cwd=directory).stderr
        assert f"in {directory}, to:" in prompt
        assert "(new)" not in prompt
        cli("approve", record["id"], "--revoke", cwd=directory)
    shutil.copytree(directory, approved_project)
    assert f"in {approved_project}, to:" in cli("approve", "reader", "--yes").stderr
    assert not previous.exists()


def test_a_copy_inherits_nothing(approved_project, tmp_path):
    subprocess.run(["cp", "-a", approved_project, tmp_path / "copy"], check=True)
    assert_no_state(tmp_path / "copy")
    assert_has_state(approved_project)


@pytest.mark.parametrize("clone_is_opened_first", [True, False])
def test_a_clone_at_the_old_path_inherits_nothing(approved_project, tmp_path, clone_is_opened_first):
    commit_all(approved_project)
    moved = approved_project.rename(tmp_path / "renamed")
    run_git(tmp_path, "clone", "-q", moved, approved_project)
    if clone_is_opened_first:
        assert_no_state(approved_project)
    assert_has_state(moved)
    assert_no_state(approved_project)


def test_a_new_directory_inherits_nothing_from_a_deleted_one(approved_project, tmp_path):
    # ext4 gives the new directory the inode number that has just been freed.
    shutil.copytree(approved_project, tmp_path / "backup")
    shutil.rmtree(approved_project)
    shutil.copytree(tmp_path / "backup", approved_project)
    assert_no_state(approved_project)


def test_projects_that_exchange_paths_keep_their_own_state(approved_project, tmp_path):
    other = shutil.copytree(approved_project, tmp_path / "other")
    assert_no_state(other)
    approved_project.rename(tmp_path / "temporary")
    other.rename(approved_project)
    (tmp_path / "temporary").rename(other)
    assert_no_state(approved_project)
    assert_has_state(other)


def test_a_user_tools_access_to_a_projects_secret_follows_the_directory(project, cli, tmp_path):
    write_file(project / ".env", "SHOP_TOKEN=made-up-7d1e03b9\n")
    source = '"""Measure the token."""\nimport os\n\ndef main() -> int:\n    return len(os.environ["SHOP_TOKEN"])\n'
    with Crib(project) as crib:
        create_item(crib, "measure", source, location="user", manifest={"permissions": {"env": ["SHOP_TOKEN"]}})
    cli("approve", "measure", "--yes")
    moved = project.rename(tmp_path / "renamed")
    shutil.copytree(moved, project)
    with Crib(project) as crib, assert_raises_code("approval_required"):
        crib.execute("measure")
    with Crib(moved) as crib:
        assert crib.execute("measure")["result"] == 16


def test_worktrees_share_the_approvals_of_a_renamed_checkout(approved_project, tmp_path):
    commit_all(approved_project)
    run_git(approved_project, "worktree", "add", "-q", tmp_path / "before")
    moved = approved_project.rename(tmp_path / "renamed")
    run_git(moved, "worktree", "repair")
    run_git(moved, "worktree", "add", "-q", tmp_path / "after")
    assert_has_state(tmp_path / "before")
    assert_has_state(tmp_path / "after")


def test_a_project_that_starts_in_a_worktree_keeps_its_state_when_it_is_merged(project, tmp_path):
    write_file(project / "README", "text")
    commit_all(project)
    run_git(project, "worktree", "add", "-q", tmp_path / "branch")
    nested = write_file(tmp_path / "branch/apps/shop/.ai/keep", "").parents[1]
    with Crib(nested) as crib:
        crib.execute("initialize_development_agent", {"agent_id": "scout"})
    commit_all(tmp_path / "branch")
    run_git(project, "merge", "-q", "branch")
    assert list_agents(nested) == list_agents(project / "apps/shop") == ["scout"]


@pytest.mark.anyio
async def test_a_running_server_refuses_after_a_move_and_does_not_recreate_the_path(project, connect, tmp_path):
    async with connect() as client:
        await call_execute(client, "add", {"content": ADD}, action="create")
        moved = project.rename(tmp_path / "renamed")
        replies = [
            await call_execute(client, "other", {"content": ADD}, action="create"),
            await call_execute(client, "remember", {"content": "The wombat eats at noon"}),
        ]
        assert not project.exists()
        project.mkdir()
        replies.append(await call_execute(client, "other", {"content": ADD}, action="create"))
        assert [(reply["code"], "moved" in reply["error"]) for reply in replies] == [("unavailable", True)] * 3
        assert not list(project.iterdir())
        moved.replace(project)
        assert (await call_execute(client, "add", {"a": 1}))["result"] == 2


def test_project_path_does_not_carry_grants_to_a_replacement(approved_project, tmp_path):
    (tmp_path / "main").mkdir()
    with Crib(tmp_path / "main") as crib:
        assert crib.execute("reader", {"name": "data/a.txt"}, project_path=approved_project)["result"] == "first"
        shutil.copytree(approved_project.rename(tmp_path / "renamed"), approved_project)
        with assert_raises_code("approval_required"):
            crib.execute("reader", {"name": "data/a.txt"}, project_path=approved_project)


@pytest.mark.parametrize("restored_name", ["my project", "other disk"])
def test_the_user_can_attach_the_state_to_a_restored_project(approved_project, cli, tmp_path, restored_name):
    backup = shutil.copytree(approved_project, tmp_path / "backup")
    shutil.rmtree(approved_project)
    restored = shutil.copytree(backup, tmp_path / restored_name)
    assert_no_state(restored)
    assert [record["path"] for record in cli("project", "list", "--json", cwd=restored).json["projects"]] == [
        str(approved_project)
    ]
    assert ("toolcrib project attach" in cli("doctor", cwd=restored, check=False).stdout) == (
        restored == approved_project
    )
    assert (
        cli("project", "attach", approved_project, "--json", cwd=restored, check=False).json["code"]
        == "approval_required"
    )
    assert_no_state(restored)

    reply = cli("project", "attach", approved_project, "--yes", "--json", cwd=restored).json
    assert_has_state(restored)
    assert "toolcrib project attach" not in cli("doctor", cwd=restored, check=False).stdout

    cli("project", "attach", reply["detached"], "--yes", cwd=restored)
    assert_no_state(restored)


def test_the_state_of_a_project_that_still_exists_cannot_be_attached(approved_project, cli, tmp_path):
    copy = shutil.copytree(approved_project, tmp_path / "copy")
    for source in (approved_project, "1", "missing"):
        assert cli("project", "attach", source, "--yes", "--json", cwd=copy, check=False).json["code"] == "not_found"
    assert_has_state(approved_project)


@pytest.mark.parametrize("is_replaced", [True, False])
def test_state_that_predates_the_project_table_can_be_attached(approved_project, cli, home, tmp_path, is_replaced):
    (home / ".state/projects.db").unlink()
    moved = approved_project.rename(tmp_path / "renamed")
    assert_no_state(moved)
    if is_replaced:
        assert_no_state(shutil.copytree(moved, approved_project))
    cli("project", "attach", approved_project, "--yes", cwd=moved)
    assert_has_state(moved)


def test_a_project_table_of_a_later_version_is_refused(approved_project, home):
    with closing(sqlite3.connect(home / ".state/projects.db")) as db:
        db.execute("PRAGMA user_version = 99")
    with assert_raises_code("unsupported", "projects.db"):
        Crib(approved_project)


@pytest.mark.parametrize("already_exists", [False, True])
def test_git_add_in_the_user_space_stages_no_state_or_cache(home, cli, already_exists):
    run_git(home.parent, "init", "-q")
    if already_exists:
        for name in (".state/secrets.json", ".cache/index/private.db"):
            write_file(home / name, "{}")
    else:
        cli("search", "anything")
    cli("trust")
    run_git(home.parent, "add", "-A")
    assert (home / ".state/signing_key").exists()
    assert run_git(home, "ls-files").split() == ["config.toml"]


def test_a_cache_that_is_recreated_under_a_running_process_is_ignored(crib, home):
    create_item(crib, "add", ADD)
    crib.search("add")
    shutil.rmtree(home / ".cache")
    crib.search("add")
    run_git(home, "init", "-q")
    run_git(home, "add", "-A")
    assert list((home / ".cache/index").iterdir())
    assert run_git(home, "ls-files").split() == ["config.toml"]
