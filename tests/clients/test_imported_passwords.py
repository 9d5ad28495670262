"""Passwords that `toolcrib import` finds in a server's arguments stay out of results, logs and the grants file."""

import hashlib
import json
import re
import shutil
import sys

import pytest

from tests.support import approve_pending, write_file
from tests.support import create_item as create

SERVER = """
import json, sys

for request in map(json.loads, sys.stdin):
    if "id" not in request:
        continue
    message = f"login failed for {' '.join(sys.argv[1:])}"
    if request["method"] == "initialize":
        reply = {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}}
        reply["result"]["serverInfo"] = {"name": "db", "version": "1"}
    elif request["method"] == "tools/list":
        reply = {"result": {"tools": [{"name": "query", "inputSchema": {"type": "object"}}]}}
    elif request["method"] == "tools/call" and (kind := request["params"]["arguments"]["kind"]) != "protocol_error":
        reply = {"result": {"content": [{"type": "text", "text": message}], "isError": kind == "tool_error"}}
    else:
        reply = {"error": {"code": -32601, "message": message}}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""
DATABASE_URL = "postgresql://app:p@ss1word@host/db"
CASES = [(["-p", "Summer2026"], "Summer2026"), (["scott/tiger99@host"], "tiger99"), ([DATABASE_URL], "ss1word")]


@pytest.fixture
def server_path(tmp_path):
    return str(write_file(tmp_path / "server.py", SERVER))


def write_client_config(path, server_path, arguments):
    entry = {"command": sys.executable, "args": [server_path, *arguments]}
    return write_file(path, json.dumps({"mcpServers": {"db": entry}}))


def import_server(cli, path, **options):
    return cli("import", path, "--yes", "--json", check=False, **options).json["servers"][0]["state"]


def assert_masked_in_replies_and_log(cli, crib, password):
    for kind in ("tool_error", "protocol_error", "result"):
        process = cli("run", "db.query", f"kind={kind}", "--json", check=False)
        assert "login failed for" in process.stdout
        assert password not in process.stdout + process.stderr
    log = repr(crib.container.run_log.list_recent_runs())
    assert "login failed for" in log
    assert password not in log


@pytest.mark.parametrize(("arguments", "password"), CASES)
def test_echoed_password_is_masked(cli, crib, project, server_path, arguments, password):
    assert import_server(cli, write_client_config(project / ".mcp.json", server_path, arguments)) == "ready"
    assert password not in (project / ".ai/tools/servers/db.yaml").read_text()
    assert_masked_in_replies_and_log(cli, crib, password)


@pytest.mark.parametrize(("arguments", "password"), CASES)
def test_grants_file_does_not_depend_on_a_password(cli, project, server_path, tmp_path, arguments, password):
    import_server(cli, write_client_config(project / ".mcp.json", server_path, arguments))
    cli("sync", "--save-grants", tmp_path / "grants.json")
    text = (tmp_path / "grants.json").read_text()
    [grant] = [approval for approval in json.loads(text)["approvals"] if approval["kind"] == "grant"]
    assert password not in text
    assert not re.search(r"[0-9a-f]{32}", str([grant["rights"], grant["allows"]]))


class TestGrantsFileInCi:
    @pytest.fixture(autouse=True)
    def export_grants(self, cli, project, server_path, tmp_path):
        import_server(cli, write_client_config(project / ".mcp.json", server_path, ["-p", "Summer2026"]))
        self.grants_path, self.checkout, self.ci_home = (tmp_path / name for name in ("grants.json", "checkout", "ci"))
        cli("sync", "--save-grants", self.grants_path)
        shutil.copytree(project, self.checkout)
        write_file(self.ci_home / "config.toml", '[search]\nmodel = ""\n')
        self.variable = re.search(r"TOOLCRIB_VALUE_\w+", self.grants_path.read_text())[0]
        self.cli = cli

    def run_in_ci(self, *arguments, **variables):
        return self.cli(*arguments, check=False, cwd=self.checkout, TOOLCRIB_HOME=str(self.ci_home), **variables)

    def sync_and_run(self, **variables):
        """Return the output of `sync`, and whether the tool of the server then runs."""
        output = self.run_in_ci("sync", "--grants", self.grants_path, **variables).stdout
        return output, self.run_in_ci("run", "db.query", "kind=result", **variables).returncode == 0

    def test_value_from_the_environment_is_granted(self):
        assert self.sync_and_run(**{self.variable: "Summer2026"})[1]

    def test_value_from_the_user_space_is_granted(self):
        write_file(self.ci_home / ".env", f"{self.variable}=Summer2026")
        assert self.sync_and_run()[1]

    def test_value_from_the_checkout_is_refused(self):
        write_file(self.checkout / ".env", f"{self.variable}=other")
        output, is_granted = self.sync_and_run()
        assert f"db was not granted: set {self.variable} in the environment" in output
        assert not is_granted

    def test_value_imported_from_the_checkout_is_refused(self, server_path):
        self.sync_and_run()
        self.run_in_ci("import", write_client_config(self.checkout / ".mcp.json", server_path, ["-p", "other"]))
        assert "other" in (self.ci_home / ".state/secrets.json").read_text()
        assert not self.sync_and_run()[1]

    def test_format_1_is_accepted_and_its_digest_is_checked(self):
        binding = f"value {self.variable}"
        document = json.loads(self.grants_path.read_text()) | {"format": 1}
        digest = hashlib.sha256(b"Summer2026").hexdigest()
        self.grants_path.write_text(json.dumps(document).replace(f'"{binding}"', f'"{binding} {digest}"'))
        assert not self.sync_and_run(**{self.variable: "other"})[1]
        write_file(self.checkout / ".env", f"{self.variable}=Summer2026")
        assert self.sync_and_run()[1]


class TestItemWithOtherVariables:
    """The item splits the URL at the first `@`, as items that are already stored do."""

    @pytest.fixture(autouse=True)
    def create_item(self, crib, home, server_path):
        url = "postgresql://app:${MCP_DB_PASSWORD}${TOOLCRIB_VALUE_DB_ARGUMENT}"
        config = {"transport": "stdio", "command": sys.executable, "args": [server_path, url]}
        self.values = {"MCP_DB_PASSWORD": "p", "TOOLCRIB_VALUE_DB_ARGUMENT": "@ss1word@host/db"}
        for name, value in self.values.items():
            crib.container.secrets.store_secret(name, value)
        create(crib, "db", manifest={"tool_type": "mcp_server", "config": config}, location="user")
        approve_pending(crib, "db")
        self.config_path = write_client_config(home.parent / ".claude.json", server_path, [DATABASE_URL])

    def test_password_is_masked(self, cli, crib):
        assert_masked_in_replies_and_log(cli, crib, "ss1word")

    def test_import_and_connect_recognise_the_item(self, cli):
        assert import_server(cli, self.config_path) == "ready"
        assert cli("connect", "claude-code", "--yes", "--json").json["removed"] == ["db"]

    def test_import_restores_missing_values(self, cli, home):
        (home / ".state/secrets.json").unlink()
        assert import_server(cli, self.config_path) == "ready"
        stored = json.loads((home / ".state/secrets.json").read_text())["secrets"]
        assert "".join(stored[name] for name in self.values) == "p@ss1word@host/db"

    def test_import_refuses_another_host(self, cli, server_path):
        write_client_config(self.config_path, server_path, [DATABASE_URL.replace("@host", "@other")])
        assert import_server(cli, self.config_path) == "failed"
