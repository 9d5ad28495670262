"""The definition of an MCP client: its paths, its format for server entries, and its rules."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from toolcrib.client_specs.json_values import KeyPath, SettingsChange, get_nested_value
from toolcrib.client_specs.paths import ClientPaths, PathResolver
from toolcrib.client_specs.reply_format import DEFAULT_REPLY_FORMAT, ReplyFormat
from toolcrib.client_specs.restrictions import RuleSubject, ToolRestriction
from toolcrib.json_types import JsonObject

# How long a client waits for Toolcrib to start. The first start after an installation compiles its modules.
STARTUP_TIMEOUT_SECONDS = 60


class EntryKeys(NamedTuple):
    """A client's own keys in a server entry. Users copy entries between clients, so all are accepted in any file."""

    # Synonyms of `url`, `headers` and `env`, preferred key first.
    url: tuple[str, ...] = ()
    headers: tuple[str, ...] = ()
    environment: tuple[str, ...] = ()
    # Keys that list the only enabled tools, and keys that list disabled tools.
    included_tools: tuple[str, ...] = ()
    excluded_tools: tuple[str, ...] = ()
    # Regular expressions for keys that an import drops, because dropping them removes no restriction.
    ignored: tuple[str, ...] = ()


class ForwardedVariables(NamedTuple):
    """The environment variables that Toolcrib must receive from the client that starts it."""

    # The variables of the servers that `connect` removes from the client, and that Toolcrib starts instead.
    server_variables: Sequence[str]
    # The variables that are set and relocate any client's configuration, which the sandbox must keep read-only.
    relocating_variables: Sequence[str]
    # The variables that are set and that Toolcrib or its package installers read.
    own_variables: Sequence[str]
    # The usual variables of that kind, whether or not they are set. A proxy, for example, depends on the network.
    optional_variables: Sequence[str]


class EntryLocation(NamedTuple):
    """Where Toolcrib's entry is."""

    key_path: KeyPath
    # True for a project's file, which users without Toolcrib may share.
    in_project: bool


class AllowRule(NamedTuple):
    """The setting that lets a client call Toolcrib's tools without asking the user."""

    # Takes the parsed file, the key path of Toolcrib's entry and the tools' names. Yields nothing if they are allowed.
    list_changes: Callable[[JsonObject, KeyPath, Sequence[str]], Iterable[SettingsChange]]
    # Returns the user's file that contains the setting. None means the file that contains the entry.
    get_file: Callable[[ClientPaths], Path] | None = None


def build_entry_allow_rule(key: str, value: object) -> AllowRule:
    """Return the rule of a client that allows the tools of a server whose entry has `value` at `key`."""

    def list_changes(settings: JsonObject, entry_path: KeyPath, tool_names: Sequence[str]) -> list[SettingsChange]:
        key_path = (*entry_path, key)
        return [] if get_nested_value(settings, key_path) == value else [SettingsChange(key_path, value)]

    return AllowRule(list_changes)


@dataclass(frozen=True, kw_only=True)
class ClientSpec:
    name: str

    # Paths.
    resolve_paths: Callable[[PathResolver], ClientPaths]
    # Every environment variable that `resolve_paths` reads.
    relocating_variables: tuple[str, ...] = ()

    # The layout of a settings file.
    # The tables that list servers. `connect` writes to the first that exists, else to the last.
    server_tables: tuple[KeyPath, ...] = (("mcpServers",),)
    # Tables that contain options in this client's files, although another client lists servers there.
    option_tables: tuple[KeyPath, ...] = ()
    # Takes a project directory, and returns the tables of the user's file that list that project's servers.
    list_project_tables: Callable[[Path], list[KeyPath]] = lambda project: []

    # How `import` reads a server's entry.
    entry_keys: EntryKeys = field(default_factory=EntryKeys)
    # True if `timeout` is the limit for a tool call in milliseconds. Otherwise that key is ignored.
    has_millisecond_timeout: bool = False
    # These translate the client's own expansion rules to Toolcrib's `${NAME}` syntax.
    convert_argument: Callable[[str], str] = lambda argument: argument
    convert_environment: Callable[[dict[str, str]], dict[str, str]] = lambda environment: environment
    convert_string: Callable[[str], str] = lambda text: text

    # The rules outside a server's entry that restrict its tools.
    # Takes the client's paths and the project directory, and returns the files that may contain rules.
    list_rule_files: Callable[[ClientPaths, Path], list[Path]] = lambda paths, project: []
    # Takes the parsed content of one such file and a server, and returns the restrictions on that server.
    find_restrictions: Callable[[JsonObject, RuleSubject], Iterable[ToolRestriction]] = lambda settings, server: ()
    # True if the keys of its rules mean nothing else to any client, so that they are honored in every file.
    has_unambiguous_rules: bool = False
    # A top-level table in which one file can add keys, such as `enabled`, to a server that another file defines.
    partial_entry_table: str | None = None

    # How `connect` writes Toolcrib's entry.
    # The keys that the entry needs besides the command.
    entry_defaults: JsonObject = field(default_factory=dict)
    # Returns the keys that make the tools available from the first turn. An entry that has one keeps its value.
    get_startup_options: Callable[[EntryLocation], JsonObject] = lambda location: {}
    environment_key: str = "env"
    # True if `command` is the whole argument list, and there is no `args`.
    has_command_list: bool = False
    # True if the client is started from the desktop, with no project and without the shell's PATH.
    is_desktop_app: bool = False
    # A variable that the client expands to the project directory, if it does not start servers there.
    project_placeholder: str | None = None
    # Takes Toolcrib's entry, and yields the changes to it that make the client pass on the variables.
    forward_variables: Callable[[JsonObject, ForwardedVariables], Iterable[SettingsChange]] = lambda entry, names: ()
    # The only variables that the client passes to a server without being told to. None means all.
    inherited_variables: tuple[str, ...] | None = None
    # None if the client does not ask before a call, or if `connect` cannot change that.
    allow_rule: AllowRule | None = None
    # Printed after connecting in the user scope without `--project`.
    user_scope_warning: str | None = None

    # How `serve` replies to it.
    # The values of `clientInfo.name` that identify the client.
    client_info_names: tuple[str, ...] = ()
    reply_format: ReplyFormat = DEFAULT_REPLY_FORMAT

    def get_paths(self, environment: Mapping[str, str] = os.environ) -> ClientPaths:
        """Return the client's paths, as the variables in `environment` relocate them."""
        return self.resolve_paths(PathResolver(self.relocating_variables, environment))

    def list_settings_files(self, project: Path | None = None) -> list[Path]:
        """Return the files that list the servers of `project` or, if it is None, those of the user."""
        paths = self.get_paths()
        return list(paths.user_files) if project is None else [project / name for name in paths.project_files]

    def choose_settings_file(self, project: Path | None = None) -> Path | None:
        """Return the file that `connect` edits: the first, unless only the second (its JSONC variant) exists."""
        files = self.list_settings_files(project)
        return next((path for path in files[:2] if path.exists()), files[0] if files else None)


# Applies to an imported file that is at no known client's path.
UNKNOWN_CLIENT = ClientSpec(name="file", resolve_paths=lambda resolver: ClientPaths(()), has_millisecond_timeout=True)
