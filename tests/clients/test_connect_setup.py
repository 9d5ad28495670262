"""`connect` leaves a client with the variables, timeouts and permissions that Toolcrib needs."""

import json
import os
import pty
import subprocess
import tomllib

import pytest

from tests.conftest import TOOLCRIB
from tests.support import write_file
from toolcrib.client_specs.registry import get_client_spec
from toolcrib.clients.secret_extraction import extract_config_values

CLAUDE_RULES = [f"mcp__toolcrib__{name}" for name in ("search", "load", "execute", "help")]


def get_connection(crib, client_name, *, in_project=False):
    return crib.container.client_connector.get_connection(client_name, in_project=in_project)


def read_entry(path):
    if path.suffix == ".toml":
        return tomllib.loads(path.read_text())["mcp_servers"]["toolcrib"]
    return json.loads(path.read_text())["mcpServers"]["toolcrib"]


@pytest.fixture
def variables(monkeypatch, configure):
    configure('api_key_env = "EMBEDDING_KEY"\n[swarm]\nmodel = "anthropic:any"')
    needed_names = ["HF_TOKEN", "UV_INDEX_CORP_PASSWORD", "EMBEDDING_KEY", "ANTHROPIC_API_KEY"]
    for name in (*needed_names, "UNRELATED_TOKEN", "UV_PUBLISH_TOKEN", "HF_ENDPOINT"):
        monkeypatch.setenv(name, "hunter2")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", "https://me:hunter2@index.example/simple")
    monkeypatch.delenv("ALL_PROXY", raising=False)
    return {*needed_names, "PIP_EXTRA_INDEX_URL"}


@pytest.mark.parametrize(("client_name", "key"), [("codex", "env_vars"), ("gemini", "env")])
def test_own_variables_are_forwarded_by_name(variables, crib, client_name, key):
    connection = get_connection(crib, client_name)
    connection.connect([], None)
    forwarded_names = set(read_entry(connection.path)[key])
    assert variables <= forwarded_names
    assert forwarded_names.isdisjoint({"UNRELATED_TOKEN", "UV_PUBLISH_TOKEN"})
    # Gemini passes these itself, and would give an unset one a value.
    assert ({"ALL_PROXY", "HF_ENDPOINT"} <= forwarded_names) == (client_name == "codex")
    assert "hunter2" not in connection.path.read_text()


def test_project_entry_does_not_depend_on_the_user(variables, crib):
    connection = get_connection(crib, "codex", in_project=True)
    connection.connect([], None)
    entry = read_entry(connection.path)
    assert (entry["startup_timeout_sec"], "required" in entry) == (60, False)
    assert "EMBEDDING_KEY" not in entry["env_vars"]
    assert (connection.can_allow_tools(), connection.allow_tools()) == (False, None)


def test_existing_entry_gets_only_the_missing_startup_options(crib):
    connection = get_connection(crib, "codex")
    write_file(connection.path, '[mcp_servers.toolcrib]\ncommand = "toolcrib"\nstartup_timeout_sec = 5\n')
    connection.connect([], None)
    entry = read_entry(connection.path)
    assert (entry["startup_timeout_sec"], entry["required"]) == (5, True)


def test_entry_with_a_url_gets_no_process_options(crib):
    connection = get_connection(crib, "codex")
    write_file(connection.path, '[mcp_servers.toolcrib]\nurl = "https://toolcrib.example/mcp"\n')
    assert connection.connect([], None).status == "unchanged"


@pytest.mark.parametrize(
    ("client_name", "key", "value"), [("codex", "default_tools_approval_mode", "approve"), ("gemini", "trust", True)]
)
def test_allow_rule_in_the_entry_is_added_and_undone(crib, client_name, key, value):
    connection = get_connection(crib, client_name)
    connection.connect([], None)
    assert key not in read_entry(connection.path)
    assert connection.allow_tools() == connection.path
    assert (read_entry(connection.path)[key], connection.can_allow_tools()) == (value, False)
    connection.undo()
    assert not connection.path.exists()


@pytest.mark.parametrize("earlier_rules", [[], ["Read", CLAUDE_RULES[0]]])
def test_undo_keeps_the_users_own_allow_rules(crib, home, earlier_rules):
    settings = {"permissions": {"allow": earlier_rules}} if earlier_rules else {}
    path = write_file(home.parent / ".claude/settings.json", json.dumps(settings))
    connection = get_connection(crib, "claude-code")
    connection.connect([], None)
    connection.allow_tools()
    rules = json.loads(path.read_text())["permissions"]["allow"]
    assert set(rules) == {*earlier_rules, *CLAUDE_RULES}
    write_file(path, json.dumps({"permissions": {"allow": [*rules, "Edit"]}}))
    connection.undo()
    assert json.loads(path.read_text()) == {"permissions": {"allow": [*earlier_rules, "Edit"]}}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "answer", "is_allowed"),
    [([], "y", True), ([], "", False), (["--yes"], "y", False), (["--yes", "--allow-tools"], "", True)],
)
def test_allow_rule_needs_its_own_answer(project, flags, answer, is_allowed):
    controller, terminal = pty.openpty()
    try:
        os.write(controller, f"{answer}\n".encode())
        command = [TOOLCRIB, "connect", "gemini", *flags]
        output = subprocess.run(command, cwd=project, stdin=terminal, capture_output=True, text=True, check=True).stdout
    finally:
        os.close(controller)
        os.close(terminal)
    assert read_entry(get_client_spec("gemini").choose_settings_file()).get("trust", False) is is_allowed
    assert ("`--allow-tools` changes that" in output) is not is_allowed


@pytest.mark.slow
def test_allow_tools_is_refused_for_a_project_file(cli, project):
    process = cli("connect", "gemini", "--scope", "project", "--allow-tools", check=False)
    assert (process.returncode, (project / ".gemini").exists()) == (1, False)
    assert "--scope user" in process.stderr


@pytest.mark.slow
def test_connect_warns_of_imported_servers_that_the_client_still_starts(cli, home, project):
    servers = {"db": {"command": "db-server"}, "off": {"command": "off-server"}}
    path = write_file(project / ".mcp.json", json.dumps({"mcpServers": servers}))
    cli("import")
    write_file(path, json.dumps({"mcpServers": servers | {"new": {"command": "new-server"}}}))
    write_file(project / ".claude/settings.local.json", json.dumps({"disabledMcpjsonServers": ["off"]}))
    [warning] = cli("connect", "claude-code", "--yes", "--json").json["warnings"]
    assert f"{path}: db;" in warning
    assert "`toolcrib connect claude-code --scope project`" in warning


@pytest.mark.parametrize("value", ["Europe/London", "America/Argentina/Buenos_Aires", "en_GB.UTF-8", "eu-west-2"])
def test_ordinary_value_stays_in_the_item(crib, value):
    config = {"command": "uvx", "args": ["server", f"--local={value}", "--default", value], "env": {"SETTING": value}}
    assert extract_config_values(config, "time", crib.container.secrets) == (config, {})


@pytest.mark.parametrize("env", [{"TZ": "Europe/Hunter2"}, {"PASSWORD": "Europe/London"}, {"CODE": "Jamaica"}])
def test_value_that_resembles_a_time_zone_is_extracted(crib, env):
    extracted = extract_config_values({"env": env}, "db", crib.container.secrets)
    assert list(extracted.values.values()) == list(env.values())
