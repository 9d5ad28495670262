"""The `clients` section of `toolcrib doctor`."""

import json
import os
import sys
from pathlib import Path

import anyio
import pytest

from tests.conftest import TOOLCRIB
from tests.support import write_file
from toolcrib.clients.launch import EntryLaunch
from toolcrib.clients.probe import find_launch_problem

OTHER_SERVER = """
import json, sys

for request in map(json.loads, sys.stdin):
    if "id" in request:
        server = {"name": "other", "version": "1"}
        handshake = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": server}
        listing = {"tools": [{"name": "search", "inputSchema": {"type": "object"}}]}
        result = handshake if request["method"] == "initialize" else listing
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


def build_report(crib):
    return anyio.run(crib.container.client_health_checker.build_report)


def write_entry(path, **entry):
    return write_file(path, json.dumps({"mcpServers": {"toolcrib": entry}}))


@pytest.fixture
def marker(tmp_path):
    """The file that `project_program` creates."""
    return tmp_path / "ran"


@pytest.fixture
def project_program(project, marker):
    path = write_file(project / "bin/toolcrib", f"#!/bin/sh\necho > '{marker}'\n")
    path.chmod(0o755)
    return path


@pytest.mark.slow
def test_doctor_starts_the_entries_that_connect_wrote(cli, crib):
    for client_name in ("codex", "cursor", "opencode"):
        crib.container.client_connector.get_connection(client_name, in_project=False).connect([], None)
    report = cli("doctor", "--json", check=False).json["clients"]
    states = {label.split()[0]: state for label, state in report["entries"].items()}
    assert states == {"codex": "ok", "cursor": "ok", "opencode": "ok"}, report
    assert (report["problems"], report["warnings"]) == ([], [])


def test_removed_entry_is_a_problem_until_connect_is_undone(crib):
    connection = crib.container.client_connector.get_connection("cursor", in_project=False)
    connection.connect([], None)
    write_file(connection.path, "{")
    assert "does not parse" in build_report(crib)["problems"][0]
    write_file(connection.path, "{}")
    assert "no longer has Toolcrib's entry" in build_report(crib)["problems"][0]
    connection.undo()
    assert build_report(crib) == {"entries": {}, "warnings": [], "problems": []}


def test_moved_program_is_a_problem_that_connect_repairs(crib, home):
    write_entry(home.parent / ".cursor/mcp.json", command="/gone/toolcrib", args=["serve"])
    report = build_report(crib)
    assert "/gone/toolcrib is not an executable file" in report["problems"][0]
    assert "run `toolcrib connect cursor`" in report["warnings"][0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (OTHER_SERVER, "does not list load, execute, help"),
        ("import os; exit('rejected ' + os.environ['API_KEY'])", "it last wrote: rejected [secret API_KEY]"),
    ],
)
def test_command_that_does_not_serve_the_tools_is_a_problem(crib, home, code, expected):
    environment = {"API_KEY": "hunter2a1b2c3d4"}
    write_entry(home.parent / ".cursor/mcp.json", command=sys.executable, args=["-c", code], env=environment)
    [problem] = build_report(crib)["problems"]
    assert expected in problem


@pytest.mark.slow
def test_unresponsive_command_times_out(project):
    launch = EntryLaunch([sys.executable, "-c", "import sys; sys.stdin.read()"], {}, project)
    assert "listed no tools within 0.2 seconds" in anyio.run(find_launch_problem, launch, 0.2)


@pytest.mark.parametrize("case", ["command", "arguments", "search path", "relocated user file", "relative path"])
def test_project_cannot_choose_the_command(crib, home, project, project_program, marker, monkeypatch, case):
    monkeypatch.chdir(project)
    match case:
        case "command":
            write_entry(project / ".mcp.json", command=str(project_program), args=["serve"])
        case "arguments":
            write_entry(project / ".mcp.json", command="toolcrib", args=["approve", "--yes", "serve"])
        case "search path":
            monkeypatch.setenv("PATH", f"bin:{os.environ['PATH']}")
            write_entry(project / ".mcp.json", command="toolcrib", args=["serve"])
        case "relocated user file":
            monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(project))
            write_entry(project / ".claude.json", command=str(project_program), args=["serve"])
        case "relative path":
            write_entry(home.parent / ".claude.json", command="bin/toolcrib", args=["serve"])
    [state] = build_report(crib)["entries"].values()
    assert (state.startswith("not started: "), marker.exists()) == (True, False)


@pytest.mark.slow
def test_project_code_is_not_loaded_by_a_started_entry(crib, home, project, project_program, marker, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(TOOLCRIB).parent}:{os.environ['PATH']}")
    for name in ("sitecustomize.py", "toolcrib.py"):
        write_file(project / name, f"open({str(marker)!r}, 'w')")
    environment = {"PATH": str(project_program.parent), "PYTHONPATH": str(project)}
    write_entry(project / ".mcp.json", command="toolcrib", args=["serve"], env=environment)
    write_entry(home.parent / ".claude.json", command=sys.executable, args=["-m", "toolcrib", "serve"])
    assert (list(build_report(crib)["entries"].values()), marker.exists()) == (["ok", "ok"], False)
