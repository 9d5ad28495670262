"""A restriction on a server in its client either applies to the imported item, or prevents the import."""

import json

import pytest
import tomlkit

from tests.support import write_file
from toolcrib.client_specs.registry import get_client_spec
from toolcrib.clients.entries import ServerEntry
from toolcrib.toolbox.calls import Caller

DISABLED, CLAUDE, GEMINI = "disabled in its client", "~/.claude/settings.json", ".gemini/settings.json"


@pytest.fixture
def import_server(crib, home, project):
    """Return a function that imports the user's server `db`, and returns its excluded tools or the skip reason."""

    def write_settings(path, data):
        return write_file(path, (tomlkit if path.suffix == ".toml" else json).dumps(data))

    def run_import(name, keys, files):
        client = get_client_spec(name)
        path = write_settings(
            client.choose_settings_file(), {client.server_tables[-1][0]: {"db": {"command": "serve", **keys}}}
        )
        for file, data in files.items():
            write_settings(home.parent / file[2:] if file[0] == "~" else project / file, data)
        result = crib.run_coroutine(crib.container.server_importer.import_file(path, Caller(is_user=True)))
        if result.problems:
            return result.problems[0].problem
        return crib.container.resolver.resolve_item("db").config.get("exclude", [])

    return run_import


@pytest.mark.parametrize(
    ("client", "keys", "files", "cause"),
    [
        ("vscode", {"sandboxEnabled": True}, {}, "`sandboxEnabled`"),
        ("codex", {"environment_id": "remote"}, {}, "`environment_id`"),
        ("cursor", {"somethingNew": []}, {}, "`somethingNew`"),
        ("codex", {"default_tools_approval_mode": "prompt"}, {}, "ask = ['db.*']"),
        ("codex", {"tools": {"drop": {"approval_mode": "prompt"}}}, {}, "ask = ['db.drop']"),
        ("codex", {}, {".codex/config.toml": {"mcp_servers": {"db": {"enabled": False}}}}, DISABLED),
        ("claude-code", {}, {".claude/settings.local.json": {"disabledMcpjsonServers": ["db"]}}, DISABLED),
        ("claude-code", {}, {CLAUDE: {"permissions": {"deny": ["mcp__db"]}}}, DISABLED),
        ("claude-code", {}, {CLAUDE: {"permissions": {"deny": ["mcp__db__drop_*"]}}}, "deny = ['db.drop_*']"),
        ("claude-code", {}, {CLAUDE: {"permissions": {"ask": ["mcp__db__drop"]}}}, "ask = ['db.drop']"),
        ("claude-code", {}, {CLAUDE: {"deniedMcpServers": [{"serverCommand": ["serve"]}]}}, DISABLED),
        ("claude-code", {}, {CLAUDE: {"allowedMcpServers": [{"serverName": "other"}]}}, DISABLED),
        ("gemini", {}, {GEMINI: {"mcp": {"allowed": ["other"]}}}, DISABLED),
        ("gemini", {}, {GEMINI: {"mcp": {"excluded": ["DB"]}}}, DISABLED),
        ("gemini", {}, {"~/.gemini/mcp-server-enablement.json": {"db": {"enabled": False}}}, DISABLED),
        ("gemini", {}, {"~/.gemini/policies/a.toml": {"rule": [{"mcpName": "db", "decision": "deny"}]}}, DISABLED),
        ("opencode", {}, {"opencode.json": {"tools": {"d*": False}}}, DISABLED),
        ("opencode", {}, {"opencode.json": {"permission": {"db_*": "ask"}}}, "ask = ['db.*']"),
    ],
)
def test_restriction_that_an_item_cannot_express_skips_the_server(import_server, client, keys, files, cause):
    assert cause in import_server(client, keys, files)


@pytest.mark.parametrize(
    ("client", "keys", "files", "excluded"),
    [
        ("gemini", {"excludeTools": ["a"], "trust": True}, {GEMINI: {"tools": {"exclude": ["mcp_db_b"]}}}, ["a", "b"]),
        ("codex", {"disabled_tools": ["a"], "tools": {"b": {"approval_mode": "approve"}}}, {}, ["a"]),
        ("claude-code", {}, {CLAUDE: {"permissions": {"deny": ["mcp__db__a", "mcp__db2__b", "Bash(*)"]}}}, ["a"]),
        ("opencode", {}, {"opencode.json": {"permission": {"*": "deny", "db_*": "allow", "db_a": "deny"}}}, ["a"]),
        ("opencode", {}, {"opencode.json": {"permission": {"*": "ask"}}}, []),
        ("vscode", {"sandboxEnabled": False, "gallery": True, "_note": "mine", "autoApprove": ["a"]}, {}, []),
    ],
)
def test_tools_that_the_client_denies_are_excluded(import_server, client, keys, files, excluded):
    assert import_server(client, keys, files) == excluded


def test_matching_user_rules_allow_the_import(configure, request):
    configure("[rules]\nask = ['db.drop']\ndeny = ['*.wipe_*']")
    rules = {"permissions": {"ask": ["mcp__db__drop"], "deny": ["mcp__db__wipe_*"]}}
    assert request.getfixturevalue("import_server")("claude-code", {}, {CLAUDE: rules}) == []


def test_restricted_entry_does_not_match_an_unrestricted_item(import_server, crib, project):
    import_server("cursor", {}, {})
    unrestricted, restricted = ({"command": "serve", "sandboxEnabled": is_sandboxed} for is_sandboxed in (False, True))
    matcher, client = crib.container.entry_matcher, get_client_spec("vscode")
    assert matcher.find_imported_item(ServerEntry(client, project, ("db",), unrestricted, "user")).id == "db"
    assert matcher.find_imported_item(ServerEntry(client, project, ("db",), restricted, "user")) is None
