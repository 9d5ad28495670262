"""A process exits at an exact step. The next start, or the next change of any item, removes its temporary files."""

import subprocess
import sys

import pytest

from tests.support import ADD, assert_raises_code, create_item, write_file
from toolcrib import Crib

CRASH_SCRIPT = """
import os, pathlib, shutil, sys, toolcrib.catalog.item_store
from toolcrib import Crib
with Crib(sys.argv[1]) as crib:
    {before}
    step = {step}
    {step} = lambda *args, **kwargs: os._exit(9) if {when} else step(*args, **kwargs)
    {call}
"""
DIRECTORY_ITEM = {"files": {"main.py": ADD, "data.txt": "old"}}


def crash_during(project, step, action, parameters=None, when="True", before=""):
    """Run `action` in a process that exits at the first call of the function `step` for which `when` is true."""
    if parameters:
        call = f"crib.execute('add', {parameters}, action='{action}')"
    else:
        call = f"crib.container.version_service.{action}_item('add')"
    code = CRASH_SCRIPT.format(step=step, call=call, when=when, before=before)
    assert subprocess.run([sys.executable, "-c", code, project], check=False).returncode == 9
    assert list(project.rglob("*.tmp"))


@pytest.mark.parametrize(
    ("step", "parameters"),
    [
        ("os.replace", {"description": "Add."}),
        ("os.fsync", {"files": {"data.txt": "new"}}),
        ("shutil.rmtree", {"files": {"data.txt": "new"}}),
    ],
)
def test_killed_update_leaves_no_second_copy_of_a_secret(crib, project, step, parameters):
    create_item(crib, "add", **DIRECTORY_ITEM)
    secret = write_file(project / ".ai/tools/add/.env", "KEY=1")
    crash_during(project, step, "update", parameters)
    create_item(crib, "other", ADD)
    assert not list(project.rglob("*.tmp"))
    assert list(project.rglob(".env")) == [secret]
    assert crib.execute("add", {"a": 1})["result"] == 2


def test_killed_delete_restores_the_private_files(crib, project):
    create_item(crib, "add", **DIRECTORY_ITEM)
    private_files = [write_file(project / ".ai/tools/add" / name, name) for name in (".env", ".git/HEAD")]
    crash_during(project, "toolcrib.items.disk.remove_temporary_item", "delete", {"confirm": True})
    create_item(crib, "other", ADD)
    assert not list(project.rglob("*.tmp"))
    assert [file.read_text() for file in private_files] == [".env", ".git/HEAD"]


@pytest.fixture
def former_directory_item(crib):
    create_item(crib, "add", **DIRECTORY_ITEM)
    crib.execute("add", {"confirm": True}, action="delete")
    create_item(crib, "add", ADD)


@pytest.mark.parametrize(
    ("step", "remaining_name"), [("os.fsync", "add.py"), ("toolcrib.items.disk.remove_item", "add")]
)
def test_killed_conversion_to_a_directory_leaves_exactly_one_form(former_directory_item, project, step, remaining_name):
    crash_during(project, step, "restore")
    with Crib(project) as restarted_crib:
        assert restarted_crib.execute("add", {"a": 1})["result"] == 2
    assert [path.name for path in (project / ".ai/tools").iterdir()] == [remaining_name]


def test_recovery_keeps_a_file_that_was_edited_after_the_kill(former_directory_item, project):
    crash_during(project, "toolcrib.items.disk.remove_item", "restore")
    edited = write_file(project / ".ai/tools/add.py", ADD + "# Mine.\n")
    with Crib(project) as restarted_crib, assert_raises_code("invalid", "two items are named add"):
        restarted_crib.execute("add", {"a": 1})
    assert edited.read_text().endswith("# Mine.\n")


@pytest.mark.parametrize(("when", "data"), [("args[1].name == 'add'", "old"), ("'.aside' in args[0].name", "new")])
def test_directory_item_is_intact_without_atomic_exchange(crib, project, when, data):
    create_item(crib, "add", **DIRECTORY_ITEM)
    secret = write_file(project / ".ai/tools/add/.env", "KEY=1")
    no_exchange = "toolcrib.items.disk.ctypes = type('', (), {'CDLL': lambda *_, **__: None, 'get_errno': int})"
    crash_during(project, "pathlib.Path.rename", "update", {"files": {"data.txt": "new"}}, when, no_exchange)
    with Crib(project) as restarted_crib:
        assert restarted_crib.execute("add", {"a": 1})["result"] == 2
    assert (secret.with_name("data.txt").read_text(), list(project.rglob(".env"))) == (data, [secret])
    assert not list(project.rglob("*.tmp"))


@pytest.mark.parametrize("initial_item", [{"content": ADD}, DIRECTORY_ITEM], ids=["file", "directory"])
@pytest.mark.parametrize(
    ("step", "category", "is_new"),
    [
        ("pathlib.Path.rename", "", False),
        ("os.fsync", "", False),
        ("toolcrib.items.disk._roll_back_move", "math", True),
    ],
)
def test_update_with_a_category_change_is_atomic(crib, project, initial_item, step, category, is_new):
    create_item(crib, "add", **initial_item)
    edited = ADD + "# New.\n"
    change = {"files": {"main.py": edited, "data.txt": "new"}} if "files" in initial_item else {"content": edited}
    crash_during(project, step, "update", {**change, "category": "math"})
    with Crib(project) as restarted_crib:
        assert restarted_crib.execute("add", {"a": 1})["result"] == 2
    [main] = project.rglob("*.py")
    assert main.is_relative_to(project / ".ai/tools" / category / ("add" if "files" in initial_item else "add.py"))
    assert ("# New." in main.read_text()) == is_new
    assert not list(project.rglob("*.tmp"))


def test_failed_move_changes_nothing(crib, project):
    create_item(crib, "add", **DIRECTORY_ITEM)
    secret = write_file(project / ".ai/tools/math/add/.env", "KEY=1")
    with assert_raises_code("failed", "not empty"):
        crib.execute("add", {"files": {"data.txt": "new"}, "category": "math"}, action="update")
    assert ((project / ".ai/tools/add/data.txt").read_text(), secret.read_text()) == ("old", "KEY=1")


def test_symlinked_item_is_not_moved(crib, project):
    create_item(crib, "add", ADD)
    link = project / ".ai/tools/add.py"
    link.rename(link.with_name(".kept.py"))
    link.symlink_to(".kept.py")
    with assert_raises_code("invalid", "is a link"):
        crib.execute("add", {"category": "math"}, action="update")
    assert crib.execute("add", {"a": 1})["result"] == 2


def test_killed_connect_leaves_no_copy_of_the_clients_settings(project):
    text = '{"mcpServers": {"mine": {"command": "mine", "env": {"KEY": "1"}}}}'
    settings = write_file(project / ".cursor/mcp.json", text)
    code = CRASH_SCRIPT.format(
        before="from toolcrib.cli import main",
        step="os.replace",
        when="'.cursor' in str(args[1])",
        call="sys.argv[1:] = ['--project', sys.argv[1], 'connect', 'cursor', '--scope=project', '-y']; main()",
    )
    assert subprocess.run([sys.executable, "-c", code, project], check=False).returncode == 9
    assert list(project.rglob("*.tmp"))
    Crib(project).close()
    assert (list(settings.parent.iterdir()), settings.read_text()) == ([settings], text)
