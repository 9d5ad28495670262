import json
import sys

import pytest
import tomlkit
from mcp import Client, StdioServerParameters

from tests.support import call_execute, write_file
from toolcrib.client_specs.registry import get_client_spec, list_client_specs
from toolcrib.clients.entries import ServerEntry
from toolcrib.clients.entry_conversion import convert_entry

SERVER = """
import os, sys
from mcp.server.mcpserver import MCPServer

server = MCPServer("probe")

@server.tool()
def get_arguments() -> list[str]:
    return sys.argv[1:]

@server.tool()
def key_length() -> int:
    return len(os.environ.get("API_KEY", ""))

@server.tool()
def wipe() -> str:
    return "wiped"

server.run()
"""
KEY = "k3y9x7-literal"


@pytest.fixture
def probe_entry(tmp_path):
    return {
        "command": sys.executable,
        "args": [str(write_file(tmp_path / "probe.py", SERVER))],
        "env": {"API_KEY": KEY},
    }


def get_states(process):
    return {row["id"]: row["state"] for row in process.json["servers"]}


async def test_import_and_connect_move_servers_behind_toolcrib(cli, home, project, probe_entry):
    servers = {
        "probe": probe_entry | {"disabledTools": ["wipe"]},
        "gone": {"command": "no-such-program"},
        "bad": {"args": 1},
    }
    path = write_file(home.parent / ".claude.json", json.dumps({"mcpServers": servers, "theme": "dark"}, indent=2))
    before = path.read_bytes()
    assert get_states(cli("import", "--yes", "--json")) == {"probe": "ready", "gone": "failed", "bad": "failed"}
    assert not any(KEY in file.read_text() for file in (home / "tools").rglob("*.yaml"))
    assert cli("connect", "claude-code", "--yes", "--json").json["removed"] == ["probe"]
    after = json.loads(path.read_text())["mcpServers"]
    assert list(after) == ["toolcrib", "gone", "bad"]
    launch_parameters = {key: after["toolcrib"][key] for key in ("command", "args", "env")}
    async with Client(StdioServerParameters(**launch_parameters, cwd=project)) as client:
        assert "probe" in client.instructions
        assert await call_execute(client, "probe.key_length") == {"result": len(KEY)}
        assert (await call_execute(client, "probe.wipe"))["code"] == "not_found"
    assert "toolcrib" not in get_states(cli("import", "--yes", "--json"))
    cli("connect", "claude-code", "--undo")
    assert path.read_bytes() == before
    assert get_states(cli("import", "--yes", "--json"))["probe"] == "ready"


def test_import_discovers_the_files_of_every_client(cli, project, crib):
    for client in list_client_specs():
        for scope, path in (("user", client.choose_settings_file()), ("project", client.choose_settings_file(project))):
            if path:
                data = {client.server_tables[-1][0]: {f"{client.name}-{scope}": {"command": "serve"}}}
                if path.name == ".claude.json":
                    data["projects"] = {
                        str(directory): {"mcpServers": {directory.name: {"command": "serve"}}}
                        for directory in (project, project / "other")
                    }
                write_file(path, tomlkit.dumps(data) if path.suffix == ".toml" else json.dumps(data))
    states = get_states(cli("import", "--json"))
    assert (len(states), set(states.values())) == (8 + 6 + 1, {"needs_approval"})
    assert [crib.load(name)["source"] for name in ("codex-user", "codex-project", "my-project")] == [
        "user",
        "project",
        "project",
    ]


def test_yes_skips_a_project_file_unless_it_is_named(cli, project, probe_entry):
    path = write_file(project / ".mcp.json", json.dumps({"mcpServers": {"probe": probe_entry}}))
    assert get_states(cli("import", "--yes", "--json")) == {"probe": "skipped"}
    assert not list(project.rglob("probe.yaml"))
    assert get_states(cli("import", path, "--yes", "--json")) == {"probe": "ready"}


def test_yes_does_not_approve_a_shadowing_project_item(cli, home, crib, probe_entry):
    manifest = {"tool_type": "mcp_server", "config": {"transport": "stdio", "command": "false"}}
    crib.execute("probe", {"manifest": manifest}, action="create")
    write_file(home.parent / ".cursor/mcp.json", json.dumps({"mcpServers": {"probe": probe_entry}}))
    assert get_states(cli("import", "--yes", "--json")) == {"probe": "shadowed"}
    assert not any(record["approved"] for record in cli("approve", "--list", "--json").json["approvals"])


def test_different_servers_with_one_name_get_distinct_ids(cli, home):
    for file, command in ((".claude.json", "one"), (".cursor/mcp.json", "two"), (".gemini/settings.json", "one")):
        write_file(
            home.parent / file, json.dumps({"mcpServers": {"db": {"command": command}, "off": {"disabled": True}}})
        )
    for _ in range(2):
        assert get_states(cli("import", "--json")) == {
            "db": "needs_approval",
            "db-cursor": "needs_approval",
            "off": "skipped",
        }


def test_variables_are_expanded_at_call_time_or_reported(cli, project, probe_entry):
    variable_forms = ["${A}", "${GONE:-x}", "${env:A}", "{env:A}", "${input:a}", "${workspaceFolder}", "-p", "shop"]
    extra_arguments = {
        "probe": variable_forms,
        "unset": ["${env:GONE}"],
        "odd": ["${command:pick}"],
        "file": ["{file:key}"],
    }
    servers = {
        name: probe_entry | {"args": probe_entry["args"] + arguments} for name, arguments in extra_arguments.items()
    }
    path = write_file(project / ".vscode/mcp.json", json.dumps({"servers": servers}))
    rows = {row["id"]: row["problem"] for row in cli("import", path, "--yes", "--json", A="1").json["servers"]}
    assert ("GONE" in rows["unset"], "${command:pick}" in rows["odd"], "{file:" in rows["file"]) == (True, True, True)
    arguments = cli("run", "probe.get_arguments", "--json", A="2").json["result"]["result"]
    assert arguments == ["2", "x", "2", "2", "2", str(project), "-p", "shop"]
    assert "shop" not in (project / ".ai/tools/servers/probe.yaml").read_text()


@pytest.mark.parametrize(
    ("name", "platform", "variables", "file"),
    [
        ("claude-code", "linux", {}, ".claude.json"),
        ("claude-code", "linux", {"CLAUDE_CONFIG_DIR": "moved"}, "moved/.claude.json"),
        ("claude-desktop", "linux", {}, ".config/Claude/claude_desktop_config.json"),
        ("claude-desktop", "darwin", {}, "Library/Application Support/Claude/claude_desktop_config.json"),
        ("cursor", "linux", {}, ".cursor/mcp.json"),
        ("vscode", "linux", {"XDG_CONFIG_HOME": "moved"}, "moved/Code/User/mcp.json"),
        ("vscode", "darwin", {}, "Library/Application Support/Code/User/mcp.json"),
        ("codex", "linux", {}, ".codex/config.toml"),
        ("codex", "linux", {"CODEX_HOME": "moved"}, "moved/config.toml"),
        ("gemini", "linux", {}, ".gemini/settings.json"),
        ("gemini", "linux", {"GEMINI_CLI_HOME": "moved"}, "moved/.gemini/settings.json"),
        ("windsurf", "linux", {}, ".codeium/windsurf/mcp_config.json"),
        ("opencode", "darwin", {}, ".config/opencode/opencode.json"),
        ("opencode", "linux", {"OPENCODE_CONFIG": "moved.json"}, "moved.json"),
        ("opencode", "linux", {"OPENCODE_CONFIG_DIR": "moved"}, "moved/opencode.jsonc"),
    ],
)
def test_user_file_path_follows_platform_and_variables(home, monkeypatch, name, platform, variables, file):
    monkeypatch.setattr(sys, "platform", platform)
    for variable, value in variables.items():
        monkeypatch.setenv(variable, str(home.parent / value))
    assert home.parent / file in get_client_spec(name).list_settings_files()


def test_project_files_are_read_and_written_under_the_clients_table(cli, project):
    files = {
        "claude-code": (".mcp.json", "mcpServers"),
        "cursor": (".cursor/mcp.json", "mcpServers"),
        "vscode": (".vscode/mcp.json", "servers"),
        "codex": (".codex/config.toml", "mcp_servers"),
        "gemini": (".gemini/settings.json", "mcpServers"),
        "opencode": ("opencode.json", "mcp"),
    }
    for name, (file, key) in files.items():
        serializer = tomlkit if name == "codex" else json
        path = write_file(project / file, serializer.dumps({key: {name: {"command": "serve"}}}))
        cli("connect", name, "--scope", "project", "--project", project)
        assert set(serializer.loads(path.read_text())[key]) == {name, "toolcrib"}
        assert str(project) not in path.read_text()
    write_file(project / ".opencode/opencode.jsonc", json.dumps({"mcp": {"more": {"command": ["serve"]}}}))
    assert set(get_states(cli("import", "--json"))) == {*files, "more"}


def test_server_from_a_subdirectory_starts_in_that_directory(cli, project, probe_entry):
    write_file(project / "web/server.py", SERVER)
    entry = probe_entry | {"args": ["server.py", "${workspaceFolder}"]}
    path = write_file(project / "web/.cursor/mcp.json", json.dumps({"mcpServers": {"probe": entry}}))
    assert get_states(cli("import", "--json", cwd=project / "web")) == {"probe": "needs_approval"}
    assert get_states(cli("import", path, "--yes", "--json")) == {"probe": "ready"}
    assert cli("run", "probe.get_arguments", "--json").json["result"]["result"] == [str(project / "web")]


@pytest.mark.parametrize(
    ("name", "key", "forwarded"),
    [("codex", "env_vars", ["MY_KEY"]), ("gemini", "env", {"MY_KEY": "$MY_KEY"})],
)
def test_connect_forwards_the_variables_of_a_removed_server(cli, probe_entry, monkeypatch, name, key, forwarded):
    monkeypatch.setenv("MY_KEY", KEY)
    client = get_client_spec(name)
    [(table,)] = client.server_tables
    serializer = tomlkit if name == "codex" else json
    servers = {
        "toolcrib": {"command": "toolcrib", "args": ["serve"], "env": {}},
        "probe": probe_entry | {key: forwarded},
    }
    path = write_file(client.choose_settings_file(), serializer.dumps({table: servers}))
    cli("import", "--yes")
    cli("connect", name, "--yes")
    [(entry_name, entry)] = serializer.loads(path.read_text())[table].items()
    assert (entry_name, entry["command"], entry["args"]) == ("toolcrib", "toolcrib", ["serve"])
    assert "MY_KEY" in entry[key]
    assert entry["env"].get("MY_KEY") == ("$MY_KEY" if name == "gemini" else None)
    assert KEY not in path.read_text()
    write_file(path, path.read_text() + "\n")
    cli("connect", name, "--undo")
    assert serializer.loads(path.read_text())[table] == servers


def test_connect_keeps_a_project_entry_whose_values_the_item_lacks(cli, project, probe_entry):
    servers = {"plain": probe_entry | {"env": {}}, "valued": probe_entry | {"env": {"DATABASE": "shop"}}}
    cli("import", write_file(project / ".mcp.json", json.dumps({"mcpServers": servers})), "--yes")
    assert cli("connect", "claude-code", "--scope", "project", "--yes", "--json").json["removed"] == ["plain"]
    assert "Left valued there" in cli("connect", "claude-code", "--scope", "project", "--yes").stdout


def test_connect_removes_no_server_if_the_client_disables_toolcrib(cli, home, probe_entry):
    settings = {"mcpServers": {"probe": probe_entry}, "mcp": {"allowed": ["probe"]}}
    write_file(home.parent / ".gemini/settings.json", json.dumps(settings))
    assert get_states(cli("import", "--yes", "--json")) == {"probe": "ready"}
    reply = cli("connect", "gemini", "--yes", "--json").json
    assert (reply["removed"], reply["switched_off"]) == ([], True)


def test_malformed_entries_do_not_stop_the_import(cli, home):
    invalid_entries = [
        {"command": "a", "cwd": "a\0b"},
        {"url": "unix:///a.sock"},
        {"url": "${GONE}"},
        {"command": "'"},
        1,
    ]
    servers = {f"bad{number}": entry for number, entry in enumerate(invalid_entries)} | {"good": {"command": "a"}}
    write_file(home.parent / ".cursor/mcp.json", json.dumps({"mcpServers": servers}))
    states = get_states(cli("import", "--json"))
    assert states.pop("good") == "needs_approval"
    assert (len(states), set(states.values()) <= {"failed", "invalid"}) == (len(invalid_entries), True)


URL = "https://mcp.example/v1"


@pytest.mark.parametrize(
    ("client", "entry", "config"),
    [
        ("vscode", {"type": "http", "url": URL}, {"transport": "http", "url": URL}),
        ("claude-code", {"type": "sse", "url": URL}, {"transport": "sse", "url": URL}),
        (
            "gemini",
            {"httpUrl": URL, "headers": {"X": "$A"}},
            {"transport": "http", "url": URL, "headers": {"X": "${A}"}},
        ),
        ("windsurf", {"serverUrl": URL}, {"transport": "http", "url": URL}),
        (
            "codex",
            {"url": URL, "bearer_token_env_var": "T"},
            {"transport": "http", "url": URL, "headers": {"Authorization": "Bearer ${T}"}},
        ),
        (
            "opencode",
            {"command": ["a", "."], "environment": {"N": 1}},
            {"transport": "stdio", "command": "a", "args": ["${workspaceFolder}"], "env": {"N": "1"}},
        ),
        (
            "cursor",
            {"url": URL, "auth": {"CLIENT_ID": "a", "scopes": ["read"]}, "timeout": 3600},
            {"transport": "http", "url": URL, "oauth": {"scopes": ["read"]}},
        ),
        (
            "claude-code",
            {"url": URL, "oauth": {"scopes": "a b"}, "timeout": 90_000},
            {"transport": "http", "url": URL, "oauth": {"scopes": ["a", "b"]}, "timeout": 90},
        ),
        (
            "codex",
            {"command": "a", "env_vars": ["A", {"name": "B"}], "tool_timeout_sec": 5, "enabled_tools": []},
            {"transport": "stdio", "command": "a", "env": {"A": "${A:-}", "B": "${B:-}"}, "timeout": 5, "include": []},
        ),
        (
            "gemini",
            {"command": "a", "args": ["pa$word", "./data.db"], "includeTools": ["get(a)"]},
            {"transport": "stdio", "command": "a", "args": ["pa$word", "${workspaceFolder}/data.db"]}
            | {"include": ["get"]},
        ),
        (
            "claude-desktop",
            {"command": "a", "args": ["X:${A}", "${B}"], "env": {"A": "a", "B": "${B}"}},
            {"transport": "stdio", "command": "a", "args": ["X:$${A}", "${B}"], "env": {"A": "a", "B": "${B}"}},
        ),
        (
            "vscode",
            {"command": "a", "args": ["~/b"], "env": {"PATH": "/c"}},
            {"transport": "stdio", "command": "a", "args": ["${HOME}/b"], "env": {"PATH": "${PATH}:/c"}},
        ),
        ("cursor", {"command": "~/My Tools/a"}, {"transport": "stdio", "command": "~/My Tools/a"}),
        ("cursor", {"command": "npx -y thing"}, {"transport": "stdio", "command": "npx", "args": ["-y", "thing"]}),
    ],
)
def test_each_entry_format_converts_to_config(project, client, entry, config):
    server_entry = ServerEntry(get_client_spec(client), project, ("name",), entry, "user")
    assert convert_entry(server_entry, project) == config
