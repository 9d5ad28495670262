"""Use of a `Crib` from forked processes and from tool handlers."""

import subprocess
import sys

from tests.support import ADD, assert_raises_code, create_item

FORK_SCRIPT = """
import os, sys
from toolcrib import Crib, CribError
crib = Crib(sys.argv[1])
crib.execute("add", {"a": 1})
if os.fork() == 0:
    try:
        crib.execute("add", {"a": 1})
    except CribError as error:
        print(error.hint)
    sys.exit()
os.wait()
print(crib.execute("add", {"a": 2})["result"])
"""


def test_forked_child_gets_an_error_and_the_parent_keeps_working(crib, project):
    create_item(crib, "add", ADD)
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", FORK_SCRIPT, project]
    process = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    assert (process.stdout, process.stderr) == ("make one in each process\n3\n", "")


def test_handler_can_call_other_tools_unless_it_blocks_the_event_loop(crib):
    create_item(crib, "add", ADD)

    @crib.toolbox.tool()
    def sync_handler() -> int:
        """Add."""
        return crib.execute("add", {"a": 1})["result"]

    @crib.toolbox.tool()
    async def awaiting_handler() -> int:
        """Add."""
        return (await crib.aio.execute("add", {"a": 2}))["result"]

    @crib.toolbox.tool()
    async def blocking_handler() -> int:
        """Add."""
        return crib.execute("add", {"a": 3})["result"]

    assert [crib.execute(name)["result"] for name in ("sync_handler", "awaiting_handler")] == [2, 3]
    with assert_raises_code("invalid", "async handler"):
        crib.execute("blocking_handler")
