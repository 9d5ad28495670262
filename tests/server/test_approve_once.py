"""A working session in a sample repository takes at most three answers from the user."""

import json
import subprocess

import pytest

from tests.server.clients import ScriptedUser
from tests.support import call_execute, require_program, write_file
from tests.upstream.support import ScriptedServer, build_tool_definition

BASELINE = {"read": ["."], "run": ["git", "rg"]}
REPOSITORY_FILES = {
    "greet.py": 'import os\n\nprint("hello")  # TODO: translate\n',
    "test_greet.py": """import subprocess
import sys


def test_greeting():
    assert subprocess.check_output([sys.executable, "greet.py"], text=True) == "hello\\n"
""",
    "data/sales.csv": "region,units\nNorth,3\nSouth,4\nNorth,5\n",
}
COMMAND_TOOL_TEMPLATE = '''"""Run {name} in the project."""
import subprocess

def main() -> str:
    process = subprocess.run({command!r}, capture_output=True, text=True)
    return process.stdout + process.stderr
'''
SUMMARY_SOURCE = '''"""Sum the units of a CSV file by region."""
import pandas

def main(file: str = "data/sales.csv") -> str:
    return pandas.read_csv(file).groupby("region").units.sum().to_json()
'''


def build_command_tool(command, permissions, dependencies=()):
    content = COMMAND_TOOL_TEMPLATE.format(name=command[0], command=command)
    return {"content": content, "permissions": permissions, "manifest": {"dependencies": list(dependencies)}}


TOOLS = {
    "run_tests": build_command_tool(["pytest", "-q", "-p", "no:cacheprovider"], {"read": ["."]}, ["pytest"]),
    "lint": build_command_tool(["ruff", "check", "--no-cache", "--select", "F401"], {"read": ["."]}, ["ruff"]),
    "find_text": build_command_tool(["rg", "--line-number", "TODO", "."], {"read": ["."], "run": ["rg"]}),
    "list_commits": build_command_tool(["git", "log", "--format=%s"], {"read": ["."], "run": ["git"]}),
    "summarize": {
        "content": SUMMARY_SOURCE,
        "permissions": {"read": ["data"]},
        "manifest": {"dependencies": ["pandas"]},
    },
}
EXPECTED_OUTPUTS = {
    "run_tests": "1 passed",
    "lint": "`os` imported but unused",
    "find_text": "greet.py:3:",
    "list_commits": "Add the greeting",
    "summarize": '{"North":8,"South":4}',
}


@pytest.fixture
def repository(project):
    require_program("rg")
    for name, content in REPOSITORY_FILES.items():
        write_file(project / name, content)
    git = [require_program("git"), "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-q", "-m", "Add the greeting"]):
        subprocess.run([*git, *arguments], cwd=project, check=True)


async def call_until_finished(client, item_id, parameters=None, **options):
    reply = await call_execute(client, item_id, parameters, **options)
    while reply.get("status") == "running":
        reply = await call_execute(client, "wait_for_call", {"handle": reply["handle"]})
    assert "code" not in reply, reply
    return reply


@pytest.mark.slow
async def test_five_tools_five_edits_and_ten_destructive_calls_take_three_answers(repository, connect, crib, cli):
    definitions = [build_tool_definition(name, annotations={"destructiveHint": True}) for name in ("drop", "purge")]
    server = ScriptedServer(crib, tools=definitions, item={"approved": False})
    terminal_output = cli("approve", "--baseline", json.dumps(BASELINE), stdin="y\n").stderr
    terminal_output += cli("approve", "srv", stdin="y\n").stderr

    user = ScriptedUser(approve="always for this server")
    async with connect(elicitation_callback=user) as client:
        for tool_id, parameters in TOOLS.items():
            await call_until_finished(client, tool_id, parameters, action="create")
            assert EXPECTED_OUTPUTS[tool_id] in (await call_until_finished(client, tool_id))["result"]
        for tool_id in TOOLS:
            edit = {"old": "    return ", "new": '    return "edited: " + '}
            await call_until_finished(client, tool_id, {"edits": [edit]}, action="update")
            output = (await call_until_finished(client, tool_id))["result"]
            assert output.startswith("edited: ")
            assert EXPECTED_OUTPUTS[tool_id] in output
        assert user.prompts == []
        for index in range(10):
            tool_id = f"srv.{definitions[index % 2]['name']}"
            result = await client.call_tool("execute", {"item_id": tool_id, "parameters": {"index": index}})
            assert json.loads(result.content[0].text)["arguments"] == {"index": index}

    assert len(server.list_events("tools/call")) == 10
    assert (terminal_output.count("Approve?"), len(user.prompts)) == (2, 1)
