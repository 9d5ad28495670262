import os
import resource
from pathlib import Path

import pytest

from tests.support import approve_pending, assert_raises_code, create_item, require_program, write_file
from tests.swarm.support import ClaimedTask, call_tool, post_task, register_agent_caller


def claim_with_grant(crib, persona, directory="."):
    with assert_raises_code("approval_required"):
        post_task(crib, assign_to=persona, workspace=directory)
    approve_pending(crib)
    return ClaimedTask(crib, persona, workspace=directory)


def test_the_owner_has_no_workspace_tools_and_may_use_their_names(crib):
    with assert_raises_code("denied"):
        call_tool(crib, "shell", command="true")
    create_item(crib, "read_file", '"""Mine."""\ndef main() -> int:\n    return 1\n')
    assert call_tool(crib, "read_file") == 1


def test_file_tools_are_confined_to_the_workspace(crib, tmp_path):
    forge, secret = ClaimedTask(crib, "forge"), write_file(tmp_path / "outside/secret.txt", "hidden")
    root = Path(forge.post_reply["workspace"])
    forge("write_file", path="a b/é.txt", content="long, then")
    forge("write_file", path="a b/é.txt", content="short")
    (root / "out").symlink_to(secret.parent)
    os.mkfifo(root / "pipe")
    assert forge("read_file", path="a b/é.txt") == {"content": "short"}
    assert forge("list_files", pattern="*.txt") == {"files": ["a b/é.txt"]}
    for path in (str(secret), os.path.relpath(secret, root), "out/secret.txt"):
        for tool, extra_arguments in (("read_file", {}), ("write_file", {"content": "x"}), ("list_files", {})):
            with assert_raises_code("denied", "outside the workspace"):
                forge(tool, path=path, **extra_arguments)
    for path, code in (("pipe", "invalid"), ("a b", "invalid"), ("a\0", "invalid"), ("absent", "not_found")):
        with assert_raises_code(code):
            forge("read_file", path=path)
    assert secret.read_text() == "hidden"


def test_a_write_that_fails_leaves_the_old_file(crib):
    quill = ClaimedTask(crib, "quill")
    file = write_file(Path(quill.post_reply["workspace"], "kept.txt"), "as it was")
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3_000_000, original_limits[1]))
    try:
        for path in ("kept.txt", "new.txt"):
            with assert_raises_code("invalid", "too large"):
                quill("write_file", path=path, content="x" * 4_000_000)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
    assert {path.name: path.read_text() for path in file.parent.iterdir()} == {"kept.txt": "as it was"}


def test_a_write_preserves_mode_and_symlinks_and_leaves_hard_links_unchanged(crib, tmp_path):
    quill, cached = ClaimedTask(crib, "quill"), write_file(tmp_path / "cache/run.sh", "old")
    root = Path(quill.post_reply["workspace"])
    cached.chmod(0o750)
    (root / "run.sh").hardlink_to(cached)
    (root / "link").symlink_to("run.sh")
    quill("write_file", path="link", content="new")
    assert (root / "link").is_symlink() and (root / "run.sh").stat().st_mode & 0o777 == 0o750
    assert ((root / "run.sh").read_text(), cached.read_text()) == ("new", "old")
    with assert_raises_code("invalid", "directory"):
        quill("write_file", path=".", content="x")


@pytest.mark.parametrize("text", ["línea\r\n" * 9000, "€" * 20_000], ids=["lines", "one line"])
def test_pages_of_a_long_file_concatenate_to_its_content(crib, text):
    forge, pages = ClaimedTask(crib, "forge"), [{"content": "", "next_offset": 0}]
    write_file(Path(forge.post_reply["workspace"], "long.txt"), "\ufeff" + text)
    while "next_offset" in pages[-1]:
        pages.append(forge("read_file", path="long.txt", offset=pages[-1]["next_offset"]))
    assert len(pages) > 3 and "".join(page["content"] for page in pages) == text


def test_commands_see_only_their_own_workspace(crib, project, model, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "hidden")
    other, forge = ClaimedTask(crib, "forge"), ClaimedTask(crib, "forge")
    other("write_file", path="theirs", content="hidden")
    output = forge("shell", command=f"env; cat ../{other.id}/theirs '{write_file(project / 'notes', 'hidden')}'")
    assert output["stderr"].count("Permission denied") == 2 and "hidden" not in output["stdout"]
    connect_code = f"import socket; socket.create_connection(('127.0.0.1', {model.server_port}), 5)"
    assert "PermissionError" in forge("python", code=connect_code)["stderr"]


@pytest.mark.parametrize("directory", [None, "."])
def test_the_workspace_is_read_only_without_write_file(crib, directory):
    mace, seer = (
        (claim_with_grant(crib, "mace"), ClaimedTask(crib, "seer", workspace="."))
        if directory
        else (ClaimedTask(crib, "mace"), ClaimedTask(crib, "seer"))
    )
    files = [write_file(Path(task.post_reply["workspace"], "kept"), "as it was") for task in (mace, seer)]
    assert mace("shell", command="cat kept; echo x >kept; echo x >new; chmod 0 kept; rm kept")["stdout"] == "as it was"
    assert "PermissionError" in seer("python", code="open('kept', 'a')")["stderr"]
    with assert_raises_code("denied"):
        mace("write_file", path="kept", content="x")
    for file in files:
        assert file.read_text() == "as it was" and file.stat().st_mode & 0o400 and not file.with_name("new").exists()


def test_commands_are_limited_in_time_and_output(crib):
    forge = ClaimedTask(crib, "forge")
    with assert_raises_code("timeout", "stopped after 0.5 s"):
        forge("shell", command="sleep 600", timeout=0.5)
    output = forge("python", code="print('first', 'x' * 5_000_000, 'last')")["stdout"]
    assert output.startswith("first") and output.endswith("last\n") and "omitted" in output and len(output) < 9000


def test_a_granted_directory_keeps_protected_files_and_can_be_revoked(crib, cli, project):
    write_file(project / ".env", "TOKEN=hidden")
    forge = claim_with_grant(crib, "forge")
    output = forge("shell", command="echo made >made; cat .env; echo x >.ai/x")
    assert (project / "made").read_text() == "made\n" and output["stderr"].count("Permission denied") == 2
    with assert_raises_code("denied", "protected"):
        forge("read_file", path=".env")
    for path in (".ai/agents/evil.yaml", ".git/hooks/pre-commit", ".mcp.json", ".git"):
        with assert_raises_code("denied", "protected"):
            forge("write_file", path=path, content="x")
    cli("approve", "--revoke", cli("approve", "--list", "--json").json["approvals"][0]["subject"])
    with assert_raises_code("approval_required"):
        forge("read_file", path="made")


def test_a_workspace_grant_covers_only_its_access_agent_and_path(crib, project, tmp_path):
    (project / "data").mkdir()
    mace = claim_with_grant(crib, "mace", "data")
    with assert_raises_code("approval_required", "read and change"):
        post_task(crib, assign_to="forge", workspace="data")
    with assert_raises_code("approval_required", "the agent ci"):
        post_task(crib, "Do it", register_agent_caller(crib, "ci"), assign_to="mace", workspace="data")
    (project / "data").rmdir()
    (project / "data").symlink_to(tmp_path)
    with assert_raises_code("approval_required"):
        mace("list_files")
    with assert_raises_code("not_found", "not a directory"):
        post_task(crib, workspace="absent")


def test_web_search_sends_the_query_as_text(crib, model):
    results = ClaimedTask(crib, "echo")("web_search", query="c++ & format=html #é", limit=2)["results"]
    assert [hit["title"] for hit in results] == ["About c++ & format=html #é"] * 2


def test_unconfigured_web_search_names_its_setting(crib):
    with assert_raises_code("not_configured") as error_info:
        ClaimedTask(crib, "echo")("web_search", query="x")
    assert "search_url" in error_info.value.hint


def test_other_programs_run_only_if_the_settings_name_them(crib, configure):
    require_program("git")
    forge = ClaimedTask(crib, "forge")
    assert forge("shell", command="git init -q")["exit_code"] != 0
    configure('[swarm]\nprograms = ["git"]')
    assert forge("shell", command="git init -q && git status --short")["exit_code"] == 0


def test_read_file_rejects_text_that_is_not_utf8(crib):
    quill = ClaimedTask(crib, "quill")
    file = write_file(Path(quill.post_reply["workspace"], "menu.txt"), "été")
    assert quill("read_file", path="menu.txt", offset=1) == {"content": "té"}
    for encoding in ("cp1252", "utf-16"):
        write_file(file, "£5 café".encode(encoding))
        with assert_raises_code("invalid", "not UTF-8"):
            quill("read_file", path="menu.txt")
