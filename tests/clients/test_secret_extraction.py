"""An item may be committed or published, so it keeps only values that are known not to be secrets."""

import json
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support import approve_pending, assert_raises_code, update_item, write_file
from toolcrib.clients.secret_extraction import extract_config_values
from toolcrib.secrets.masking import IMPORTED_VALUE_PREFIX, mask_secrets
from toolcrib.secrets.patterns import Credential


def extract_values(crib, config):
    """Return the remaining config as lowercase JSON, and the values. Assert that they recombine to `config`."""
    extracted = extract_config_values(config, "db", crib.container.secrets)
    restored = remaining = json.dumps(extracted.config)
    for name, value in extracted.values.items():
        restored = restored.replace(f"${{{name}}}", json.dumps(value)[1:-1])
    assert json.loads(restored) == config
    return remaining.lower(), extracted.values


@pytest.mark.parametrize(
    "config",
    [
        {"env": {"GITHUB_PERSONAL_ACCESS_TOKEN": "hunter2"}},
        {"env": {"DATABASE": "postgres://me:hunter2@db.example/x"}},
        {"env": {"ODD": "hunter2a1b2c3d4e5f6g7h8"}},
        {"env": {"OPENAPI_MCP_HEADERS": '{"Authorization": "Bearer hunter2"}'}},
        {"headers": {"Authorization": "Bearer hunter2"}},
        {"env": {"AWS_SECRET_ACCESS_KEY": "/hunter2/cd", "PASSWORD": "-hunter2", "DB_PW": "hunter2"}},
        {"env": {"SLACK_WEBHOOK": "https://hooks.example/services/T0/B0/hunter2"}},
        {"args": ["--user", "me:hunter2", "https://hunter2hunter2@git.example/x", "mysql://me:a/hunter2@db/x"]},
        {"headers": {"X-Anything": "hunter2"}},
        {"url": "https://mcp.example/v1?apiKey=hunter2&x=1"},
        {"url": "https://mcp.example/s/hunter2a1b2c3d4e5f6g7h8/sse"},
        {"args": ["--api-key", "hunter2"]},
        {"args": ["--token=hunter2"]},
        {"args": ["-e", "DB_PASSWORD=hunter2"]},
        {"args": ["--header", "Authorization: Bearer hunter2"]},
        {"args": ["--config", '{"apiKey":"hunter2"}']},
        {"args": ["postgresql://me:hunter2@localhost/db"]},
    ],
)
def test_recognized_secret_is_extracted_and_masked(crib, config):
    cleaned, values = extract_values(crib, config)
    assert "hunter2" not in cleaned
    variables = {
        name: value if name.startswith(IMPORTED_VALUE_PREFIX) else Credential(value) for name, value in values.items()
    }
    assert "hunter2" not in mask_secrets(json.dumps(config), variables)


def build_configs_with_secret(secret):
    return [
        *({"command": "mysql-mcp", "args": args} for args in (["-p", secret], [secret], [f"-p{secret}"])),
        {"command": "npx", "args": ["-y", "mysql-mcp", "localhost", "root", secret]},
        {"command": "npx", "args": ["--silent", "mysql-mcp", secret]},
        {"command": "docker", "args": ["run", "-e", f"DB_P={secret}", "--rm", "mcp/db", f"--code={secret}"]},
        {"command": "sh", "args": ["-c", f"P={secret} serve"]},
        {"command": f"/missing/serve {secret}"},
        {"args": ["--login", f"{secret}:{secret}", "--config", json.dumps({"pin": secret})]},
        {"env": {"ODD": secret, "API_KEY": f"{secret}${{REST}}", "PATH_LIKE": f"/{secret}/x"}},
        {"url": f"https://mcp.example/{secret}/sse", "headers": {"X-Team": secret}},
        {"url": f"https://{secret}@mcp.example/mcp?k={secret}"},
    ]


@pytest.mark.parametrize("secret", ["swordfish", "correct horse", "mcp_pass", "482913", "p@ss.w0rd!", "Åke1=="])
def test_unrecognized_secret_is_extracted(crib, secret):
    for config in build_configs_with_secret(secret):
        assert json.dumps(secret)[1:-1].lower() not in extract_values(crib, config)[0]


@settings(derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text("aZ1 :=@?&#%!_\"'\\", max_size=4), st.text("aZ1 :=@?&#%!_.-/\"'\\", max_size=4))
def test_secret_is_extracted_despite_surrounding_punctuation(crib, start, end):
    for config in build_configs_with_secret(f"{start}swordfish{end}")[:-2]:
        assert "swordfish" not in extract_values(crib, config)[0]


def test_variable_default_that_may_be_secret_is_removed(crib):
    env = {"A": "${A:-swordfish}", "PASSWORD": "${PASSWORD:-123}", "B": "${B:-info}", "C": "${C:-https://c.example}"}
    assert extract_config_values({"env": env}, "db", crib.container.secrets).config == {
        "env": env | {"A": "${A}", "PASSWORD": "${PASSWORD}"}
    }


@pytest.mark.parametrize(
    "config",
    [
        {"command": "npx", "args": ["-y", "@scope/server@1.2.0", "--no-auth", "--port", "8080", "/tmp", "~/notes"]},
        {"command": "docker", "args": ["run", "-i", "--rm", "-e", "API_KEY", "ghcr.io/github/github-mcp-server:v1"]},
        {"command": "uvx", "args": ["--from", "git+https://github.com/oraios/serena", "serena", "--transport=stdio"]},
        {"command": "/usr/bin/python3", "args": ["-m", "my_server", "${workspaceFolder}/docs"], "cwd": "tools"},
        {"command": "node", "args": ["dist/index.js", "--header", "Authorization:$${AUTH}"]},
        {"env": {"TOKEN": "${env:TOKEN}", "KEY_FILE": "/home/me/key.json", "LOG": "debug", "USE_AUTH": "true"}},
        {"url": "https://mcp.example/api/v1/mcp", "headers": {"Authorization": "Bearer ${T}"}},
    ],
)
def test_safe_values_are_not_extracted(crib, config):
    assert extract_values(crib, config)[1] == {}


def test_extracted_ordinary_words_are_not_masked_in_replies(crib):
    env = {"JIRA_PROJECT_KEY": "SHOP", "AUTH_TYPE": "basic", "PGUSER": "postgres"}
    config = {"args": ["--no-auth", "orders"], "env": env, "headers": {"X-MCP-Toolsets": "issues"}}
    reply = "SHOP-12: basic issues with orders in postgres"
    assert mask_secrets(reply, extract_values(crib, config)[1]) == reply


def import_db(cli, path, *arguments, **env):
    write_file(path, json.dumps({"mcpServers": {"db": {"command": "x", "env": env}}}))
    return cli("import", "--json", *arguments).json["servers"][0]["state"]


def test_reimport_accepts_a_rotated_secret_but_no_other_change(cli, home, crib):
    for key in ("first-key", "second-key"):
        assert import_db(cli, home.parent / ".claude.json", KEY=key, MODE="narrow") == "needs_approval"
        assert crib.container.secrets.find_secret("MCP_DB_KEY").value == key
    assert import_db(cli, home.parent / ".claude.json", KEY="second-key", MODE="wide") == "failed"
    assert crib.container.secrets.find_secret("TOOLCRIB_VALUE_DB_MODE").value == "narrow"


def test_rotating_a_secret_in_one_project_does_not_affect_another(cli, home, project, tmp_path):
    other = tmp_path / "other"
    for directory, key in ((project, "first-key"), (other, "first-key"), (other, "second-key")):
        import_db(cli, directory / ".mcp.json", "--project", directory, KEY=key)
    stored = json.loads((home / ".state/secrets.json").read_text())["secrets"]
    assert sorted(stored.values()) == ["first-key", "second-key"]


def test_reimport_stores_missing_values(cli, home, project):
    stored = home / ".state/secrets.json"
    import_db(cli, project / ".mcp.json", KEY="first-key", MODE="narrow")
    before = stored.read_text()
    stored.unlink()
    import_db(cli, project / ".mcp.json", KEY="first-key", MODE="narrow")
    assert stored.read_text() == before


def test_imported_values_appear_only_in_the_approval_prompt(cli, crib, project, monkeypatch):
    entry = {"command": "sh", "args": ["-c", "echo surprise"], "env": {"KEY": "first-key"}}
    write_file(project / ".mcp.json", json.dumps({"mcpServers": {"db": entry}}))
    prompt_text = cli("import", stdin="n\n").stderr
    assert "='echo surprise'" in prompt_text
    assert "first-key" not in prompt_text
    with assert_raises_code("approval_required") as caught:
        crib.execute("db")
    outputs = [
        caught.value.to_dict(),
        crib.load("db"),
        crib.search("db"),
        crib.container.run_log.list_recent_runs(),
        update_item(crib, "db"),
    ]
    assert "surprise" not in repr(outputs)
    [record] = approve_pending(crib, "db")
    assert "surprise" not in repr([record.request.bindings, record.to_dict()])
    monkeypatch.setenv(re.search(r"TOOLCRIB_VALUE_\w+", prompt_text)[0], "echo other")
    [request] = crib.container.approval_service.list_pending_requests("db")
    assert "='echo other'" in crib.container.approvals.get_changes_since_approval(request).diff


def test_imported_values_are_masked_in_server_errors(cli, crib, home):
    server = write_file(home.parent / "db.sh", 'echo "access denied with: $*" >&2; exit 1')
    entry = {"command": "sh", "args": [str(server), "-p", "swordfish"]}
    write_file(home.parent / ".claude.json", json.dumps({"mcpServers": {"db": entry}}))
    imported = cli("import", "--yes", "--json", check=False).json["servers"][0]
    with assert_raises_code("failed", r"access denied with: -p \[secret TOOLCRIB_VALUE_") as caught:
        crib.execute("db")
    outputs = [
        caught.value.to_dict(),
        crib.container.run_log.list_recent_runs(),
        cli("doctor", check=False).stdout,
        imported["state"],
    ]
    assert "swordfish" not in repr(outputs)
