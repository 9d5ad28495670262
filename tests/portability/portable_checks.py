"""Tests that pass only under the plugin. `test_portable_run.py` runs them."""

import ctypes
import errno
import os
import subprocess
import sys

import pytest

from tests.support import ADD, call_execute, create_item, update_item

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the simulation runs only on Linux")


@pytest.mark.parametrize(
    ("code", "expected_error"),
    [
        ("import inotify_simple", ModuleNotFoundError),
        ("open('/proc/self/stat')", FileNotFoundError),
        ("import os; os.listdir('/proc')", FileNotFoundError),
        ("import ctypes; ctypes.CDLL(None).renameat2", AttributeError),
    ],
)
def test_interface_is_disabled_in_pytest_and_in_child_processes(code, expected_error):
    with pytest.raises(expected_error):
        exec(code)
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert expected_error.__name__ in process.stderr


def test_directory_tool_is_updated_without_atomic_exchange(crib, project):
    create_item(crib, "add", files={"main.py": ADD, "a.txt": "1"})
    # An earlier, unrelated C call can leave any value here.
    ctypes.set_errno(errno.ENOENT)
    update_item(crib, "add", files={"main.py": ADD.replace("a + b", "a - b"), "a.txt": "2"})
    assert crib.execute("add", {"a": 5})["result"] == 4
    assert os.listdir(project / ".ai/tools") == ["add"]


async def test_server_sees_hand_edit_and_runs_script(connect, project):
    async with connect() as client:
        await call_execute(client, "add", {"content": ADD}, action="create")
        assert [(await call_execute(client, "add", {"a": a}))["result"] for a in (1, 2)] == [2, 3]
        script = project / ".ai/tools/add.py"
        script.write_text(script.read_text().replace("a + b", "a - b"))
        assert (await call_execute(client, "add", {"a": 1}))["code"] == "modified"
