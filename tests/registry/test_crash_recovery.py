"""A publish or an install that is killed at each of its steps is atomic."""

import itertools
import shutil
import signal
import subprocess
import sys

from tests.registry.conftest import RegistryUser
from tests.registry.samples import build_script, build_skill, get_outcome, read_files
from tests.support import create_item, update_item

# Runs the command, and kills it just before its n-th rename, unlink or change to the registry's database.
KILL_AT_STEP_SOURCE = """
import itertools, os, signal, sys
import sqlalchemy
from toolcrib.cli import main

steps, fatal_step = itertools.count(1), int(sys.argv.pop(1))

def count_step(is_write):
    if is_write and next(steps) == fatal_step:
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(lambda event, args: count_step(event in ("os.rename", "os.remove") and os.path.lexists(args[0])))
on_statement = lambda connection, cursor, statement, *args: count_step(statement.startswith("INSERT"))
sqlalchemy.event.listen(sqlalchemy.Engine, "before_cursor_execute", on_statement)
main()
"""


def run_with_kills(user, tmp_path, *arguments):
    """Run the command in a copy of `user` for each step to kill it at, and yield each copy. The last is not killed."""
    for step in itertools.count(1):
        directory = shutil.copytree(user.home.parent, tmp_path / f"killed-{step}")
        command = [
            sys.executable,
            "-c",
            KILL_AT_STEP_SOURCE,
            str(step),
            "--project",
            directory / user.project.name,
            *arguments,
        ]
        process = subprocess.run(command, env={"TOOLCRIB_HOME": str(directory / ".ai")}, capture_output=True)
        assert process.returncode in (0, -signal.SIGKILL), process.stderr
        with RegistryUser(directory) as restarted_user:
            yield restarted_user
        if process.returncode == 0:
            assert step > 5
            return


def read_project_files(user):
    return {name: data for name, data in read_files(user.project).items() if ".tmp" not in name}


def test_killed_publish_is_atomic_and_can_be_retried(create_user, tmp_path):
    user = create_user("me")
    create_item(user, "greet", item_type="directive", files={"SKILL.md": build_skill("greet"), "a.txt": "A"})
    user.registry_connection.get_registry()
    user.close()
    observed_states = set()
    for restarted_user in run_with_kills(user, tmp_path, "publish", "greet", "--version", "2.0.0"):
        is_published = bool(restarted_user.run_coroutine(restarted_user.registry.list_versions("greet")))
        assert is_published == bool(
            restarted_user.registry_connection.get_registry().search_items("greet", None, 5, "")
        )
        assert is_published or read_project_files(restarted_user) == read_project_files(user)
        retry_outcome = get_outcome(lambda: restarted_user.publish("greet", "directive", version="2.0.0"))  # noqa: B023
        assert retry_outcome == ("exists" if is_published else "ok")
        assert restarted_user.load("greet", source="registry", file="a.txt")["content"] == "A"
        assert (
            restarted_user.load("greet")["signature"]["hash"]
            == restarted_user.load("greet", source="registry")["signature"]["hash"]
        )
        observed_states.add(is_published)
    assert observed_states == {False, True}


def test_killed_install_is_atomic(create_user, tmp_path):
    author, user = create_user("me", tmp_path / "authoring"), create_user("me")
    create_item(author, "flow", build_script(1))
    author.publish("flow")
    user.install("flow")
    create_item(author, "greet", item_type="directive", files={"SKILL.md": build_skill("greet"), "a.txt": "A"})
    author.publish("greet", "directive")
    update_item(author, "flow", content=build_script(2, "2.0.0"), permissions={"tools": ["greet.*"]}, executor="code")
    author.publish("flow")
    author.close()
    user.close()
    *states, new = [
        read_project_files(restarted_user) for restarted_user in run_with_kills(user, tmp_path, "install", "flow")
    ]
    old = read_project_files(user)
    assert (len(old), len(new)) == (2, 4)
    assert all(state in (old, new) for state in states)
    assert old in states and new in states
