"""Destructive calls in one `run_code` each happen exactly once, through a real MCP client and the command line."""

import os
import subprocess

import pytest
from mcp_types import ElicitResult

from tests.conftest import TOOLCRIB
from tests.server.clients import ScriptedUser
from tests.support import approve_pending, call_execute, create_item, write_file

pytestmark = pytest.mark.slow

APPEND = '''"""Append a line to the journal."""

def main(line: str) -> str:
    with open("data/journal.txt", "a") as file:
        file.write(line + "\\n")
    return line
'''
LOOP = {"code": "[await call('append', line=line) for line in 'abcd']"}
GATHER = {"code": "await asyncio.gather(*[call('append', line=line) for line in 'abcd'])"}
# More calls than the limit on the prompts of an ordinary call, with identical arguments.
LONG_LOOP = {"code": "len([await call('append', line='x') for _ in range(7)])"}


@pytest.fixture
def read_journal(crib, project):
    """Create the destructive tool `append`, and return a function that reads the lines that it has written."""
    journal = write_file(project / "data/journal.txt", "")
    create_item(crib, "append", APPEND, permissions={"write": ["data"]}, manifest={"destructive": True})
    approve_pending(crib, "append")
    return lambda: "".join(journal.read_text().split())


class ConfirmingUser:
    """An elicitation callback that confirms one call at a time, and declines after `accept_count` prompts."""

    def __init__(self, accept_count):
        self.accept_count, self.prompt_count = accept_count, 0

    async def __call__(self, context, params):
        self.prompt_count += 1
        if self.prompt_count > self.accept_count:
            return ElicitResult(action="decline")
        fields = params.requested_schema["properties"]
        content = {name: field["enum"][0] if "enum" in field else True for name, field in fields.items()}
        return ElicitResult(action="accept", content=content)


async def test_prompts_resume_the_run(connect, read_journal, mode):
    user = ConfirmingUser(accept_count=100)
    async with connect(mode=mode, elicitation_callback=user) as client:
        assert await call_execute(client, "run_code", LOOP) == {"result": list("abcd")}
        assert (read_journal(), user.prompt_count) == ("abcd", 4)
        assert await call_execute(client, "run_code", GATHER) == {"result": list("abcd")}
        assert sorted(read_journal()[4:]) == list("abcd")
        assert await call_execute(client, "run_code", LONG_LOOP) == {"result": 7}
        assert read_journal()[8:] == "x" * 7


async def test_same_call_resumes_the_run_without_a_prompt(connect, crib, read_journal, mode):
    async with connect(mode=mode) as client:
        for expected_journal in ("", "a", "ab", "abc"):
            reply = await call_execute(client, "run_code", LOOP)
            assert (reply["code"], read_journal()) == ("approval_required", expected_journal)
            [request] = reply["details"]["waiting"]
            approve_pending(crib, request["id"])
        assert await call_execute(client, "run_code", LOOP) == {"result": list("abcd")}
    assert read_journal() == "abcd"


async def test_one_lasting_answer_covers_the_remaining_calls(connect, read_journal):
    user = ScriptedUser(approve="this connection")
    async with connect(elicitation_callback=user) as client:
        assert await call_execute(client, "run_code", LOOP) == {"result": list("abcd")}
    assert (read_journal(), len(user.prompts)) == ("abcd", 1)


async def test_declined_prompt_ends_the_run(connect, read_journal):
    user = ConfirmingUser(accept_count=1)
    code = "for line in 'abcd':\n    try: await call('append', line=line)\n    except ToolError: pass"
    async with connect(elicitation_callback=user) as client:
        reply = await call_execute(client, "run_code", {"code": code})
    assert (reply["code"], read_journal(), user.prompt_count) == ("denied", "a", 2)
    assert reply["details"]["calls"] == [{"tool": "append", "arguments": '{"line":"a"}', "status": "completed"}]


def test_command_resumes_after_each_answer_or_lists_its_calls(cli, crib, read_journal):
    assert cli("run", "run_code", f"code={LONG_LOOP['code']}", "--yes").stdout == "7\n"
    assert read_journal() == "x" * 7
    arguments = ("run", "run_code", f"code={LOOP['code']}")
    assert "It made no calls" in cli(*arguments, check=False).stderr
    approve_pending(crib)
    process = cli(*arguments, check=False)
    assert (process.returncode, read_journal()[7:]) == (1, "a")
    assert "ends with its command" in process.stderr
    assert 'append {"line":"a"} (completed)' in process.stderr


def test_terminal_prompts_for_each_call_until_one_is_refused(project, read_journal):
    controller, terminal = os.openpty()
    try:
        os.write(controller, b"y\ny\nn\n")
        command = [TOOLCRIB, "run", "run_code", f"code={LOOP['code']}"]
        process = subprocess.run(command, cwd=project, stdin=terminal, capture_output=True, text=True, timeout=120)
    finally:
        os.close(controller)
        os.close(terminal)
    assert (process.returncode, read_journal()) == (1, "ab")
    assert "It made 2 calls" in process.stderr
