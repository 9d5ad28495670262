"""A new client needs only its spec module and its name in `CLIENT_NAMES`."""

import json
import subprocess
import sys

import pytest

from tests.support import write_file
from toolcrib.client_specs.registry import CLIENT_NAMES, get_client_spec

ACME_SPEC = """
from toolcrib.client_specs.paths import ClientPaths
from toolcrib.client_specs.restrictions import RuleDecision, ToolRestriction
from toolcrib.client_specs.spec import ClientSpec, EntryKeys


def resolve_paths(resolver):
    directory = resolver.resolve_variable("ACME_HOME", resolver.home / ".acme")
    return ClientPaths(user_files=(directory / "settings.json",), project_files=(".acme/servers.json",))


def find_restrictions(settings, server):
    return [ToolRestriction(RuleDecision.DENY, name) for name in settings.get("blocked", {}).get(server.name, ())]


SPEC = ClientSpec(
    name="acme-editor",
    resolve_paths=resolve_paths,
    relocating_variables=("ACME_HOME",),
    server_tables=(("context_servers",),),
    entry_keys=EntryKeys(environment=("variables",), ignored=("color",)),
    find_restrictions=find_restrictions,
    entry_defaults={"source": "custom"},
)
"""
# Equivalent to adding the module to the package and the name to `CLIENT_NAMES`.
REGISTER_ACME = """
import sys
import toolcrib.client_specs.registry

toolcrib.client_specs.__path__.append(sys.argv.pop(1))
toolcrib.client_specs.registry.CLIENT_NAMES += ("acme-editor",)
"""
RUN_CLI = """
import runpy

runpy.run_module("toolcrib", run_name="__main__")
"""
PRINT_PROTECTED_PATHS = """
import json

print(json.dumps([path for paths in toolcrib.client_specs.registry.list_protected_paths() for path in paths]))
"""


@pytest.fixture
def run_with_acme(home, project, tmp_path, monkeypatch):
    """Return a function that runs Python code in a process that has the new client, and parses its JSON output."""
    spec_file = write_file(tmp_path / "specs/acme_editor.py", ACME_SPEC)
    monkeypatch.setenv("ACME_HOME", str(tmp_path / "acme"))

    def run_code(code, *arguments):
        command = [sys.executable, "-c", REGISTER_ACME + code, spec_file.parent, *arguments]
        return json.loads(subprocess.run(command, cwd=project, input="", stdout=subprocess.PIPE, check=True).stdout)

    return run_code


def test_new_client_is_imported_from(run_with_acme, crib, tmp_path):
    entry = {"command": "serve", "variables": {"LOG": "debug"}, "color": "red"}
    settings = {"context_servers": {"db": entry}, "blocked": {"db": ["drop"]}}
    write_file(tmp_path / "acme/settings.json", json.dumps(settings))
    [server] = run_with_acme(RUN_CLI, "import", "--json")["servers"]
    assert (server["id"], server["state"]) == ("db", "needs_approval")
    crib.container.catalog.invalidate()
    expected_config = {"transport": "stdio", "command": "serve", "env": {"LOG": "debug"}, "exclude": ["drop"]}
    assert crib.container.resolver.resolve_item("db").config == expected_config


def test_new_client_is_connected(run_with_acme, project):
    assert run_with_acme(RUN_CLI, "connect", "acme-editor", "--scope", "project", "--json")["status"] == "connected"
    expected_entry = {"source": "custom", "command": "toolcrib", "args": ["serve"]}
    assert json.loads((project / ".acme/servers.json").read_text()) == {"context_servers": {"toolcrib": expected_entry}}


def test_new_client_paths_are_protected(run_with_acme, home, tmp_path):
    relocated_file, default_file = tmp_path / "acme/settings.json", home.parent / ".acme/settings.json"
    assert {".acme/servers.json", str(relocated_file), str(default_file)} <= set(run_with_acme(PRINT_PROTECTED_PATHS))


@pytest.mark.parametrize("name", CLIENT_NAMES)
def test_spec_has_its_registered_name(name):
    assert get_client_spec(name).name == name
