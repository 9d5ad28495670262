"""Writes released_state.txt: everything that Toolcrib stores, as commit 43d23b0 writes it.

From the repository's root, with an interpreter that has that commit installed:

    python -m tests.compatibility.generate

The archive records a release. If a test of it fails, add a migration; never generate it with later code.
"""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from tests.compatibility.archive import pack_archive
from tests.compatibility.environment import (
    ARCHIVE,
    HOME,
    OAUTH_PORT,
    PROJECT,
    REGISTRY_PORT,
    ROOT,
    VARIABLES,
    lock_root,
    run_command,
    serve_oauth_upstream,
    serve_team_registry,
    start_server,
)
from toolcrib import Crib

STATE = HOME / ".ai/.state"
READER = '"""Read a file."""\n\n\ndef main(name: str) -> str:\n    return open(name).read()\n'
LOCKED = '''# /// script
# dependencies = ["iniconfig==2.0.0"]
# ///
"""Report a dependency's version."""

from importlib.metadata import version


def main() -> str:
    return version("iniconfig")
'''
# An MCP server that needs only the standard library. Its tool's description is in a file, so a test can change it.
SERVER = """#!/usr/bin/env python3
import json, os, sys

schema = {"type": "object", "properties": {"b": {"type": "string"}, "a": {"type": "string"}}, "required": ["b", "a"]}
description = open("description.txt").read()
results = {
    "initialize": {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "vault", "version": "1"},
        "instructions": "Call measure.",
    },
    "tools/list": {"tools": [{"name": "measure", "description": description, "inputSchema": schema}]},
    "tools/call": {"content": [{"type": "text", "text": f"{len(os.environ['VAULT_TOKEN'])} characters"}]},
    "ping": {},
}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = results.get(request["method"])
        reply = {"error": {"code": -32601, "message": "Method not found"}} if result is None else {"result": result}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""
OPENAPI = f"""openapi: 3.1.0
info: {{title: Pets, version: "1"}}
servers: [{{url: "http://127.0.0.1:{OAUTH_PORT}"}}]
paths:
  /about:
    get: {{operationId: get_about, summary: Describe the service}}
"""
POLICY = "---\nversion: {version}\n---\n- [F-101] Never call forbidden.\n  - deny: forbidden\n{extra}"
# Runs the command, and is killed as soon as the install journal exists.
KILLED_INSTALL = """
import os, signal, sys
from toolcrib.cli import main

def kill_after_journal(event, arguments):
    if event == "open" and any(name.startswith("installing-") for name in os.listdir(state)):
        os.kill(os.getpid(), signal.SIGKILL)

state = os.environ["TOOLCRIB_HOME"] + "/.state"
sys.addaudithook(kill_after_journal)
main()
"""


def write_file(path, text, mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    return path


def build_script(description, result):
    return f'"""{description}"""\n\n\ndef main() -> str:\n    return "{result}"\n'


def create_tool(name, source, *options, **variables):
    run_command("create", name, "--content", source, *options, **variables)


def store_items_and_grants():
    write_file(PROJECT / "data/a.txt", "first")
    permissions = ("--permissions", '{"read": ["data"]}')
    for name in ("reader", "editable_reader", "waiting_reader"):
        create_tool(name, READER, *permissions)
    create_tool("user_reader", READER, *permissions, "--location", "user")
    run_command("approve", "reader", "user_reader", "--yes")
    run_command("approve", "editable_reader", "--edits", "--yes")
    run_command("run", "reader", "name=data/a.txt")
    run_command("run", "waiting_reader", "name=data/a.txt", check=False)
    create_tool("greet", build_script("Greet.", "one"))
    run_command("update", "greet", "--edit", "one", "two")
    create_tool("deleted", build_script("Be deleted.", "back"), "--location", "user")
    run_command("delete", "deleted", "--confirm", "--yes")
    create_tool("locked", LOCKED)
    run_command("import", write_file(ROOT / "pets.yaml", OPENAPI), "--yes")
    run_command("approve", "pets", "--yes")
    create_tool("colleagues", build_script("Be signed by a colleague.", "trusted"), TOOLCRIB_HOME=str(ROOT / "ben"))
    run_command("trust", "colleagues", "--name", "Ben", "--yes")


def store_agents_and_tasks(crib):
    for version, extra in (("1", ""), ("2", "- [P-001] Prefer small changes.\n")):
        write_file(PROJECT / ".ai/policy/rules.md", POLICY.format(version=version, extra=extra))
        crib.execute("get_policy")
    crib.execute("initialize_development_agent", {"agent_id": "scout"})
    crib.execute("log_policy_violation", {"rule_id": "P-001", "context": "A large change"})
    crib.execute("remember", {"content": "The wombat eats at noon.", "layer": "agent", "agent_id": "scout"})
    crib.execute("remember", {"content": "Staging listens on port 5432.", "layer": "global"})
    write_file(PROJECT / ".ai/agents/triage.yaml", "description: Triage.\ninstructions: Label.\ntools: [read_file]\n")
    run_command("approve", "triage", "--yes")
    completed = crib.execute("post_task", {"text": "Write a report", "assign_to": "quill"})["result"]["id"]
    claim = crib.execute("claim_task", {"task_id": completed})["result"]["claim"]
    crib.execute("complete_task", {"claim": claim, "result": "The report is done."})
    crib.execute("post_task", {"text": "Label the issues", "assign_to": "triage"})
    return {"completed_task": completed, "token": run_command("token", "create", "laptop", "--agent", "scout")["token"]}


def store_learned_search(crib):
    query = "convert the wombat ledger"
    for name in ("first_converter", "second_converter"):
        create_tool(name, build_script("Convert the wombat ledger.", name))
    learned = crib.search(query)["items"][1]["id"]
    crib.execute(learned)
    assert crib.search(query)["items"][0]["id"] == learned
    return {"learned_query": query, "learned_tool": learned}


def store_clients_and_servers():
    write_file(PROJECT / "server.py", SERVER, 0o755)
    write_file(PROJECT / "description.txt", "Measure the token.")
    entry = {"command": "./server.py", "env": {"VAULT_TOKEN": "made-up-2f9c41d7e8b3"}}
    originals = {
        PROJECT / ".mcp.json": json.dumps({"mcpServers": {"vault": entry}}),
        HOME / ".cursor/mcp.json": '{"mcpServers": {},   "theme": "dark"}\n',
    }
    for path, text in originals.items():
        write_file(path, text)
    run_command("import", ".mcp.json", "--yes")
    run_command("run", "vault.measure", "a=1", "b=2")
    # `connect` writes the path of the command that is beside `sys.executable`.
    command = write_file(ROOT / "bin/toolcrib", "")
    code = f"import sys; sys.executable = '{command}'; from toolcrib.cli import main; main()"
    for arguments in (["claude-code", "--scope", "project"], ["cursor"]):
        subprocess.run([sys.executable, "-c", code, "connect", *arguments, "--yes"], cwd=PROJECT, check=True)
    return {"client_files": {str(path): text for path, text in originals.items()}}


def store_oauth_login(authorization_server):
    manifest = {"tool_type": "mcp_server", "config": {"transport": "http", "url": authorization_server.resource}}
    run_command("create", "remote", "--manifest", json.dumps(manifest))
    run_command("approve", "remote", "--yes", check=False)
    code = "import sys, urllib.request as r; r.build_opener(r.ProxyHandler({})).open(sys.argv[1])"
    run_command(
        "login", "remote", BROWSER=str(write_file(ROOT / "bin/browser", f"#!{sys.executable}\n{code}\n", 0o755))
    )
    return {"oauth_refresh": authorization_server.refresh}


def store_embedded_registry():
    (other := ROOT / "other").mkdir()
    for name in ("installed", "interrupted"):
        create_tool(name, build_script("Come from the registry.", name), cwd=other)
        run_command("publish", name, cwd=other)
    run_command("publish", "installed", "--version", "1.1.0", cwd=other)
    run_command("install", "installed@1.0.0", "--yes")
    run_command("sync", "--save-grants", ROOT / "grants.json")


def store_team_registry(admin_token):
    url = f"http://127.0.0.1:{REGISTRY_PORT}"
    run_command("registry", "login", url, "--token", admin_token, "--yes")
    member = {"TOOLCRIB_HOME": str(ROOT / "cleo")}
    member_token = run_command("registry", "member", "add", "cleo")["secret"]
    run_command("registry", "login", url, "--token", member_token, "--yes", **member)
    for name in ("members", "blocked"):
        create_tool(name, build_script("Be signed by a member.", name), **member)
    run_command("publish", "blocked", **member)
    run_command("registry", "block", "blocked", "1.0.0", "--reason", "It is harmful.")


def store_interrupted_install():
    # The install reads from the embedded registry, which is in use only while there is no login.
    login = (STATE / "registry-login.json").rename(ROOT / "login.json")
    process = subprocess.run([sys.executable, "-c", KILLED_INSTALL, "install", "interrupted", "--yes"], cwd=PROJECT)
    assert process.returncode == -signal.SIGKILL
    login.rename(STATE / "registry-login.json")


def list_archived_files():
    files = [ROOT / name for name in ("expected.json", "grants.json", "team.db")]
    for file in (*PROJECT.rglob("*"), *HOME.rglob("*")):
        is_transient = file.name.endswith((".lock", ".guard", "-wal", "-shm")) and file.name != "toolcrib.lock"
        if file.is_file() and not is_transient and ".cache" not in file.parts:
            files.append(file)
    return files


def main():
    os.environ.setdefault("UV_CACHE_DIR", str(Path.home() / ".cache/uv"))
    os.environ.update(VARIABLES)
    with lock_root(), serve_oauth_upstream() as authorization_server:
        write_file(HOME / ".ai/config.toml", '[search]\nmodel = ""\n')
        write_file(ROOT / "cleo/config.toml", '[search]\nmodel = ""\n')
        (PROJECT / ".ai").mkdir(parents=True)
        store_items_and_grants()
        with Crib(PROJECT) as crib:
            expected = store_agents_and_tasks(crib) | store_learned_search(crib)
        expected |= store_clients_and_servers() | store_oauth_login(authorization_server)
        expected["signer"] = run_command("trust")["signer"]
        run_command("doctor", check=False)
        with start_server("ui", "--project", PROJECT, "--port", 0, "--no-open", "--json"):
            store_embedded_registry()
        admin_token = run_command("registry", "init", "--database", ROOT / "team.db", "--admin", "ann")["secret"]
        with serve_team_registry():
            store_team_registry(admin_token)
            expected["approvals"] = run_command("approve", "--list")["approvals"]
            expected["runs"] = run_command("log", "--limit", 1000)["runs"]
            store_interrupted_install()
        write_file(ROOT / "expected.json", json.dumps(expected, indent=1))
        archive = pack_archive(ROOT, list_archived_files()).replace(os.uname().release, "6.1.0")
    for local_path in (sys.prefix, sys.base_prefix, os.getcwd()):
        assert local_path not in archive and local_path.encode().hex().upper() not in archive, local_path
    ARCHIVE.write_text(archive)


if __name__ == "__main__":
    main()
