"""The `toolcrib` command, run as a process."""

import subprocess
import sys

import pytest

from tests.support import ADD, write_file
from toolcrib.cli import COMMANDS

ECHO = '''"""Echo."""
def main(count: int = 0, word: str = "", on: bool = False, names: list[str] = [], sizes: list[int] = [], free=None):
    return [count, word, on, names, sizes, free]
'''


def test_demo_runs_the_lifecycle_outside_the_project(cli, home, project):
    replies = [step["reply"] for step in cli("demo", "--json").json["steps"]]
    assert replies[1]["items"][0]["id"] == "word_tally"
    assert replies[2] == {"result": {"to": 2, "be": 2}}
    assert replies[4]["code"] == "modified"
    assert "notes.txt" in replies[6]["error"]
    assert replies[-1] == {"result": "The launch is on Friday."}
    assert not list(project.rglob("*.py"))


def test_demo_uses_keyword_search_when_offline(cli, tmp_path):
    search_reply = cli("demo", "--json", HF_HUB_CACHE=str(tmp_path / "hub"), HF_HUB_OFFLINE="1").json["steps"][1][
        "reply"
    ]
    assert (search_reply["items"][0]["id"], search_reply["search_type"], search_reply.get("note")) == (
        "word_tally",
        "keyword",
        None,
    )


@pytest.mark.parametrize(
    ("pairs", "expected"),
    [
        (["count=3", "word=007", "on=true", "free=1"], [3, "007", True, [], [], 1]),
        (["names=a", "sizes=1", "sizes=2", "free=007"], [0, "", False, ["a"], [1, 2], "007"]),
        (
            ['names=["a", "b"]', "word=a=b $HOME", "--parameters", '{"count": 2}'],
            [2, "a=b $HOME", False, ["a", "b"], [], None],
        ),
    ],
)
def test_run_converts_values_by_the_schema(cli, pairs, expected):
    cli("create", "echo", "-", stdin=ECHO)
    assert cli("run", "echo", *pairs, "--json").json == {"result": expected}


def test_json_output_equals_the_library_reply_and_errors_go_to_stderr(cli, crib, tmp_path, project):
    cli("--project", project, "create", "add", write_file(tmp_path / "source.py", ADD), cwd=tmp_path)
    assert cli("--json", "show", "add").json == crib.load("add")
    failed = cli("run", "add", "a=x", check=False)
    assert (failed.returncode, failed.stdout) == (1, "")
    assert failed.stderr.endswith("hint: call it as add(a: integer, b?: integer)\n")
    assert cli("run", "absent", "--json", check=False).json["code"] == "not_found"


def test_project_is_the_nearest_parent_with_items_or_the_working_directory(cli, project, home):
    (subdirectory := project / "a/b").mkdir(parents=True)
    assert cli("create", "add", "--content", ADD, "--json", cwd=subdirectory).json["path"] == str(
        project / ".ai/tools/add.py"
    )
    (standalone := home.parent / "loose").mkdir()
    assert cli("create", "add", "--content", ADD, "--json", cwd=standalone).json["path"] == str(
        standalone / ".ai/tools/add.py"
    )


def test_directory_item_can_be_created_edited_checked_and_deleted(cli, tmp_path):
    write_file(tmp_path / "pack/tool.yaml", "examples:\n  - {arguments: {a: 1}, result: 2}\n")
    write_file(tmp_path / "pack/main.py", ADD)
    assert "1 passed" in cli("create", "add", tmp_path / "pack").stdout
    assert cli("check").stdout == "Checked 1 item and 1 example: 0 failed\n"
    cli("update", "add", "--edit", "a + b", "b + a")
    assert "b + a" in cli("show", "add", "--file", "main.py").stdout
    write_file(tmp_path / "my project/.ai/tools/add/extra.txt", "")
    assert "modified" in cli("check", check=False).stdout
    assert cli("delete", "add", check=False).returncode == 1
    assert cli("delete", "add", "--confirm").stdout.startswith("deleted add")


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(cli, name):
    assert COMMANDS[name][1] in " ".join(cli(name, "--help").stdout.split())


def test_run_imports_no_heavy_library(cli, project):
    cli("create", "add", "--content", ADD)
    argv = [sys.executable, "-X", "importtime", "-m", "toolcrib", "run", "add", "a=1"]
    imported = {
        line.split("|")[-1].strip()
        for line in subprocess.run(argv, cwd=project, capture_output=True, text=True).stderr.splitlines()
    }
    assert "toolcrib.execution.pipeline" in imported
    assert not imported & {"mcp", "numpy", "pydantic", "rich", "sqlalchemy", "httpx2", "dbos"}


def test_declared_executor_overrides_the_file_extension(cli, tmp_path):
    header = '# /// script\n# [tool.toolcrib]\n# executor = "code"\n# ///\n'
    cli("create", "flow", write_file(tmp_path / "flow.py", header + ADD))
    assert cli("show", "flow", "--json").json["executors"] == ["code"]
