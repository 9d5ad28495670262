"""A failure names its cause, and if the sandbox denied something, the permission to add."""

import json

import pytest

from tests.sandbox.servers import run_web_server
from tests.support import assert_raises_code, create_item, require_program, write_file

PYTHON, BASH, NODE = "import os, subprocess\ndef main():\n    ", "#!/bin/bash\nset -e\n", "#!/usr/bin/env node\n"


def test_exception_reports_line_in_tool_source(create_tool):
    with assert_raises_code("failed", r"JSONDecodeError: Expecting value.* \(main\.py:5\)") as caught:
        create_tool("import json, sys\ndef main():\n    print('a clue', file=sys.stderr)\n    json.loads('')")()
    assert caught.value.details["source"] == "json.loads('')"
    assert "a clue" in caught.value.details["stderr"]
    assert 'File "main.py", line 5' in caught.value.details["stderr"]
    assert "toolcrib_inside" not in caught.value.details["stderr"]


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (BASH + "echo broken >&2; exit 3", "exit status 3: broken"),
        (BASH + "nothing-here", r"exit status 127: main\.sh: line 3: nothing-here: command not found"),
        (NODE + "null.x", "exit status 1: TypeError: Cannot read"),
        (NODE + "throw 'plain text'", "exit status 1: plain text"),
        (PYTHON + "yield 1; raise TypeError('midway')", "TypeError: midway"),
        (PYTHON + "return map(abs, [1, 'a', 3])", "TypeError: bad operand"),
        (PYTHON + "os.sys.set_int_max_str_digits(0); return 10 ** 5000", "a number that is too long"),
        (PYTHON + "exit('no input')", "exit status 1: no input"),
        (PYTHON + "os.abort()", "killed by signal 6"),
        (PYTHON + "os.kill(os.getppid(), 9); import signal; signal.pause()", "its process ended"),
        (PYTHON + "return b'raw'", "main returned a bytes"),
    ],
)
def test_error_message_names_each_failure_cause(create_tool, script, cause):
    require_program("node")
    call = create_tool(script)
    for _ in range(2):
        with assert_raises_code("failed", cause):
            call()


@pytest.mark.parametrize(
    ("script", "addition"),
    [
        (PYTHON + "open('my notes.txt')", {"read": ["my notes.txt"]}),
        (PYTHON + "open('new.txt', 'w')", {"write": ["new.txt"]}),
        (PYTHON + "open('my notes.txt', 'w')", {"write": ["my notes.txt"]}),
        (PYTHON + "subprocess.run(['git', '--version'])", {"run": ["git"]}),
        (PYTHON + "subprocess.run(['mine'])", {"run": ["mine"]}),
        (BASH + "cat 'my notes.txt'", {"read": ["my notes.txt"]}),
        (BASH + "echo > new.txt", {"write": ["new.txt"]}),
        (BASH + "ls .", {"read": ["."]}),
        (BASH + "git --version", {"run": ["git"]}),
        (BASH + "mine", {"run": ["mine"]}),
        (NODE + "require('fs').readFileSync('my notes.txt')", {"read": ["my notes.txt"]}),
        (NODE + "require('child_process').execFileSync('git')", {"run": ["git"]}),
        (NODE + "fetch('https://api.invalid/')", {"network": ["api.invalid"]}),
        (PYTHON + "import urllib.request as r; r.urlopen('https://api.invalid/')", {"network": ["api.invalid"]}),
    ],
)
def test_denial_suggests_permission_to_add(create_tool, project, tmp_path, monkeypatch, script, addition):
    require_program("node")
    write_file(project / "my notes.txt", "private")
    write_file(tmp_path / "bin/mine", "#!/bin/sh\n").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    with assert_raises_code("denied") as caught:
        create_tool(script)()
    ((kind, names),) = addition.items()
    assert caught.value.details["add"] == addition
    assert f"permissions = {{ {kind} = {json.dumps(names)} }}" in caught.value.hint


def test_denial_shows_current_permissions(create_tool):
    require_program("curl")
    with run_web_server() as server, assert_raises_code("denied", f"localhost:{server.port}") as caught:
        create_tool(BASH + f"curl -sS http://localhost:{server.port}", permissions={"run": ["curl"]})()
    assert 'its permissions are { run = ["curl"] }' in caught.value.hint
    assert f'{{ run = ["curl"], network = ["localhost:{server.port}"] }}' in caught.value.hint


def test_script_that_continues_after_denial_gets_note(create_tool):
    reply = create_tool("#!/bin/bash\ngit log | wc -l")()
    assert reply["result"] == 0
    assert 'run = ["git"]' in reply["note"]
    assert create_tool("#!/bin/bash\necho a warning >&2", "quiet")() == {"result": ""}


@pytest.mark.parametrize(
    ("script", "note"),
    [
        ("#!/bin/bash\ncat absent | wc -l", "cat: absent: No such file"),
        (PYTHON + "import threading; threading.Thread(target=lambda: 1 / 0).start()", "ZeroDivisionError"),
        (BASH + r"printf 'caf\xe9'", "not UTF-8"),
        (NODE + "exports.main = () => 1", "printed nothing"),
    ],
)
def test_possibly_incomplete_result_gets_note(create_tool, script, note):
    require_program("node")
    assert note in create_tool(script)()["note"]


@pytest.mark.parametrize(
    ("entrypoint", "text", "hint"),
    [
        ("main.py", "from . import helper\ndef main(): pass", "`import helper`"),
        ("main.py", "def main(): open('./data.txt')", "from the script's path"),
        ("main.py", "import sqlite3\ndef main(): sqlite3.connect('a.db')", "`write` on its directory"),
        ("main.js", "require('lodash')", 'executor = "project"'),
    ],
)
def test_common_mistakes_get_specific_hints(crib, entrypoint, text, hint):
    require_program("node")
    create_item(crib, "kit", description="A kit.", files={entrypoint: text, "data.txt": "data"})
    with assert_raises_code("failed") as caught:
        crib.execute("kit")
    assert hint in caught.value.hint


def test_missing_variable_suggests_env_permission(create_tool):
    with assert_raises_code("failed", "KeyError") as caught:
        create_tool(PYTHON + "os.environ['API_KEY']")()
    assert 'env = ["API_KEY"]' in caught.value.hint
    with assert_raises_code("failed", "KeyError") as caught:
        create_tool(PYTHON + "os.environ['API_KEY']", "granted", permissions={"env": ["API_KEY"]})()
    assert "granted but not set" in caught.value.hint


def test_truncated_output_contains_no_part_of_secret(create_tool, monkeypatch):
    monkeypatch.setenv("TOKEN", "Z" * 40)
    code = "import os\ndef main(pad: int): raise ValueError('.' * pad + os.environ['TOKEN'] + '.' * pad)"
    with assert_raises_code("failed") as caught:
        create_tool(code, permissions={"env": ["TOKEN"]})(pad=1985)
    assert "ZZ" not in json.dumps(caught.value.to_dict())


@pytest.mark.parametrize("secret", ['{"key": "hunter2"}', "hunter2\n"])
def test_secret_that_parsing_would_change_is_masked(create_tool, monkeypatch, secret):
    monkeypatch.setenv("CREDENTIALS", secret)
    reply = create_tool(BASH + 'printf %s "$CREDENTIALS"', permissions={"env": ["CREDENTIALS"]})()
    assert reply == {"result": "[secret CREDENTIALS]", "note": "secrets were masked in this reply: CREDENTIALS"}
