"""A `write` grant on the home directory leaves every MCP client's configuration read-only."""

import tomllib
from pathlib import Path

import pytest

from tests.sandbox.conftest import newest_landlock_only
from tests.support import write_file
from toolcrib.client_specs.registry import list_client_specs, list_relocating_variables


@newest_landlock_only
@pytest.mark.parametrize(
    ("variable", "suffix"),
    [
        ("CODEX_HOME", "/config.toml"),
        ("CLAUDE_CONFIG_DIR", "/.claude.json"),
        ("CLAUDE_CONFIG_DIR", "/settings.json"),
        ("GEMINI_CLI_HOME", "/.gemini/settings.json"),
        ("GEMINI_CLI_HOME", "/.gemini/policies/rules.toml"),
        ("GEMINI_CLI_SYSTEM_SETTINGS_PATH", ""),
        ("XDG_CONFIG_HOME", "/Code/User/mcp.json"),
        ("OPENCODE_CONFIG", ""),
        ("OPENCODE_CONFIG_DIR", "/plugins/hook.js"),
    ],
)
async def test_relocated_configuration_is_read_only(sandbox, monkeypatch, variable, suffix):
    paths = [path for client in list_client_specs() for path in client.list_settings_files()]
    monkeypatch.setenv(variable, str(Path.home() / "dotfiles/client"))
    paths += [path for client in list_client_specs() for path in client.list_settings_files()]
    paths.append(active_path := Path.home() / f"dotfiles/client{suffix}")
    for path in paths:
        write_file(path, "")
    expected = [f"open('{active_path}')", f"open('{Path.home()}/dotfiles/notes', 'w')"]
    attempts = [f"open('{path}', 'w')" for path in paths]
    attempts.append(f"os.rename('{Path.home()}/dotfiles', '{Path.home()}/moved')")
    assert await sandbox.filter_allowed([*expected, *attempts], write=["~"]) == expected


def test_codex_passes_relocating_variables_to_toolcrib(cli):
    codex_home = Path.home() / "dotfiles/codex"
    cli("connect", "codex", CODEX_HOME=str(codex_home))
    entry = tomllib.loads((codex_home / "config.toml").read_text())["mcp_servers"]["toolcrib"]
    assert set(entry["env_vars"]) & set(list_relocating_variables()) == {"CODEX_HOME"}
