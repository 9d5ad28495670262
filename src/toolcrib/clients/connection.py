"""Adds Toolcrib to a client's settings, removes the servers that it replaces, and undoes both."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from toolcrib.client_specs.json_values import KeyPath, SettingsChange, coerce_object
from toolcrib.client_specs.registry import get_client_spec, list_relocating_variables
from toolcrib.client_specs.restrictions import SERVER_DISABLED
from toolcrib.client_specs.spec import ClientSpec, EntryLocation, ForwardedVariables
from toolcrib.clients.entries import ServerEntry, iter_server_entries
from toolcrib.clients.entry_conversion import convert_entry
from toolcrib.clients.matcher import EntryMatcher
from toolcrib.clients.own_variables import COMMON_VARIABLES, list_own_variables
from toolcrib.clients.rules import ClientRules
from toolcrib.clients.settings_file import SettingsFile
from toolcrib.clients.toolcrib_entry import build_toolcrib_entry, list_entry_updates
from toolcrib.clients.undo import UndoLog
from toolcrib.errors import CribError, ErrorCode
from toolcrib.json_types import JsonObject
from toolcrib.runners.mcp.server_status import ServerStatus
from toolcrib.runners.mcp.variables import VariableExpander
from toolcrib.secrets.masking import IMPORTED_VALUE_PREFIX
from toolcrib.secrets.store import ENVIRONMENT_SOURCE, SecretStore
from toolcrib.settings import Settings
from toolcrib.storage.errors import translate_storage_errors
from toolcrib.storage.files import acquire_file_lock
from toolcrib.toolbox.operations import OPERATIONS


class ConnectionPlan(NamedTuple):
    # True if the client's settings prevent it from starting Toolcrib. Both lists are then empty.
    is_toolcrib_disabled: bool
    # The entries whose items are equivalent, approved and known to work.
    removable_entries: list[ServerEntry]
    # Entries that would be removable, but are in a project's file and had values extracted on import. Those values
    # are not in the committed item, so other users of the project still need the entry to import them.
    shared_entries: list[ServerEntry]


class ConnectResult(msgspec.Struct, frozen=True, omit_defaults=True):
    status: Literal["connected", "unchanged"]
    client: str
    path: str
    # The names of the servers that were removed from the file.
    removed: list[str]
    # None if nothing was changed, and "" if the file is new.
    backup: str | None = None


class DisconnectResult(msgspec.Struct, frozen=True):
    status: Literal["disconnected"]
    client: str
    path: str
    # The names of the servers that are in the file again.
    restored: list[str]


class ClientConnector:
    """Creates the `ClientConnection` for a client and a scope."""

    def __init__(
        self,
        settings: Settings,
        project: Path,
        directory_key: str,
        default_space: str,
        secrets: SecretStore,
        matcher: EntryMatcher,
        list_server_statuses: Callable[[], list[ServerStatus]],
        list_configured_variables: Callable[[], list[str]],
    ) -> None:
        """`list_configured_variables` returns the names of the variables that the user's settings refer to."""
        self._list_configured_variables = list_configured_variables
        self._settings = settings
        self._project = project
        self._directory_key = directory_key
        self._default_space = default_space
        self._secrets = secrets
        self._matcher = matcher
        self._list_server_statuses = list_server_statuses

    def get_connection(self, client_name: str, *, in_project: bool) -> ClientConnection:
        """Return the connection for the client's user file or, with `in_project`, its project file."""
        client = get_client_spec(client_name)
        path = client.choose_settings_file(self._project if in_project else None)
        if path is None:
            raise CribError(ErrorCode.INVALID, f"{client.name} has no settings file for a project", "omit `--scope`")
        if in_project and not path.resolve().is_relative_to(self._project):
            raise CribError(ErrorCode.INVALID, f"{path} is a link out of the project", "remove the link")
        # The directory key identifies the project directory even after a move, so the undo record survives one.
        file_key = str(path).replace(str(self._project), self._directory_key, 1) if in_project else str(path)
        return ClientConnection(
            self._settings,
            self._project,
            self._secrets,
            self._matcher,
            self._list_server_statuses,
            self._list_configured_variables,
            client=client,
            path=path,
            undo_log=UndoLog(self._settings.state_directory, client.name, file_key),
            in_project=in_project,
            space=self._default_space if in_project else "user",
        )


class ClientConnection:
    """Manages Toolcrib's entry in one settings file."""

    def __init__(
        self,
        settings: Settings,
        project: Path,
        secrets: SecretStore,
        matcher: EntryMatcher,
        list_server_statuses: Callable[[], list[ServerStatus]],
        list_configured_variables: Callable[[], list[str]],
        *,
        client: ClientSpec,
        path: Path,
        undo_log: UndoLog,
        in_project: bool,
        space: str,
    ) -> None:
        """`space` is the space of the items that were imported from the file at `path`."""
        self.client = client
        self._settings = settings
        self._project = project
        self._secrets = secrets
        self._matcher = matcher
        self._list_server_statuses = list_server_statuses
        self._list_configured_variables = list_configured_variables
        self.path = path
        self._undo_log = undo_log
        self.in_project = in_project
        self._space = space

    def create_plan(self, *, keep_servers: bool) -> ConnectionPlan:
        """Return the entries that `connect` may remove. With `keep_servers` there are none."""
        settings_file = SettingsFile(self.path)
        plan = ConnectionPlan(self._is_toolcrib_disabled(settings_file), [], [])
        if keep_servers or plan.is_toolcrib_disabled:
            return plan
        usable_ids = {status.id for status in self._list_server_statuses() if status.is_usable}
        for entry in self._iter_entries(settings_file):
            item = self._matcher.find_imported_item(entry)
            if item is None or item.id not in usable_ids:
                continue
            # Each extracted value appears in the config as a variable whose name has this prefix.
            has_extracted_values = IMPORTED_VALUE_PREFIX in str(item.config)
            if self.in_project and has_extracted_values:
                plan.shared_entries.append(entry)
            else:
                plan.removable_entries.append(entry)
        return plan

    def connect(self, entries_to_remove: Sequence[ServerEntry], pinned_project: Path | None) -> ConnectResult:
        """Add or update Toolcrib's entry, and remove `entries_to_remove`.

        `pinned_project` becomes the entry's `--project`. Without that option, Toolcrib serves its working directory.
        """
        with self._lock_settings():
            settings_file = SettingsFile(self.path)
            # The client may have changed an entry while the user was being asked.
            removed_entries = [
                entry for entry in entries_to_remove if settings_file.get_value(entry.key_path) == entry.value
            ]
            changes = self._list_toolcrib_entry_changes(settings_file, removed_entries, pinned_project)
            changes += [SettingsChange(entry.key_path, None) for entry in removed_entries]
            if not changes:
                return ConnectResult("unchanged", self.client.name, str(self.path), [])
            backup = self._undo_log.apply_changes(settings_file, changes)
        removed_names = [entry.name for entry in removed_entries]
        return ConnectResult("connected", self.client.name, str(self.path), removed_names, backup)

    def was_connected(self) -> bool:
        """Return True if `connect` has changed the file, and that has not been undone."""
        return self._undo_log.has_changes()

    def is_entry_outdated(self) -> bool:
        """Return True if the file has Toolcrib's entry, and `connect` would change it."""
        settings_file = SettingsFile(self.path)
        has_entry = bool(settings_file.get_value(self._find_toolcrib_key_path(settings_file)))
        return has_entry and bool(self._list_toolcrib_entry_changes(settings_file, [], None))

    def can_allow_tools(self) -> bool:
        """Return True if `allow_tools` would change a setting."""
        return bool(self._list_allow_changes(SettingsFile(self._get_allow_rule_path())))

    def allow_tools(self) -> Path | None:
        """Let the client call Toolcrib's tools without asking, after `connect`. Return the changed file, or None."""
        path = self._get_allow_rule_path()
        with self._lock_settings():
            settings_file = SettingsFile(path)
            if changes := self._list_allow_changes(settings_file):
                self._get_undo_log(path).apply_changes(settings_file, changes)
        return path if changes else None

    def undo(self) -> DisconnectResult:
        """Undo all changes by `connect` and `allow_tools`. Raise `not_found` if there are none."""
        paths = dict.fromkeys([self._get_allow_rule_path(), self.path])
        restored_names = []
        with self._lock_settings():
            changed_paths = [path for path in paths if self._get_undo_log(path).has_changes()]
            for path in changed_paths or [self.path]:
                restored_names += self._get_undo_log(path).undo_changes(SettingsFile(path))
        return DisconnectResult("disconnected", self.client.name, str(self.path), restored_names)

    @contextmanager
    def _lock_settings(self) -> Iterator[None]:
        with translate_storage_errors(), acquire_file_lock(self._settings.state_directory / "clients.lock"):
            yield

    def _get_undo_log(self, path: Path) -> UndoLog:
        if path == self.path:
            return self._undo_log
        return UndoLog(self._settings.state_directory, self.client.name, str(path))

    def _get_allow_rule_path(self) -> Path:
        rule = self.client.allow_rule
        return rule.get_file(self.client.get_paths()) if rule and rule.get_file and not self.in_project else self.path

    def _list_allow_changes(self, rule_file: SettingsFile) -> list[SettingsChange]:
        # In a project's file, one user's answer would apply to everybody who shares it.
        if self.client.allow_rule is None or self.in_project:
            return []
        entry_path = self._find_toolcrib_key_path(SettingsFile(self.path))
        return list(self.client.allow_rule.list_changes(rule_file.data, entry_path, list(OPERATIONS)))

    def _iter_entries(self, settings_file: SettingsFile) -> Iterator[ServerEntry]:
        return iter_server_entries(settings_file, self.client, self._space, self._project)

    def _is_toolcrib_disabled(self, settings_file: SettingsFile) -> bool:
        key_path = self._find_toolcrib_key_path(settings_file)
        entry = coerce_object(settings_file.get_value(key_path)) or self._build_entry(None)
        rules = ClientRules(self.client, self._project, settings_file)
        return SERVER_DISABLED in rules.list_restrictions(key_path[-1], entry)

    def _find_toolcrib_key_path(self, settings_file: SettingsFile) -> KeyPath:
        """Return the key path of Toolcrib's entry, which may have any name, or the key path for a new one."""
        tables = self.client.server_tables
        table = next((table for table in tables if isinstance(settings_file.get_value(table), dict)), tables[-1])
        for entry in self._iter_entries(settings_file):
            if entry.is_toolcrib and entry.key_path[:-1] == table:
                return entry.key_path
        return (*table, "toolcrib")

    def _build_entry(self, pinned_project: Path | None) -> JsonObject:
        return build_toolcrib_entry(self.client, self._settings.home, pinned_project, in_project=self.in_project)

    def _list_toolcrib_entry_changes(
        self, settings_file: SettingsFile, removed_entries: Sequence[ServerEntry], pinned_project: Path | None
    ) -> list[SettingsChange]:
        if self.in_project:
            # A shared file must not contain a path of this machine.
            pinned_project = None
        key_path = self._find_toolcrib_key_path(settings_file)
        if entry := coerce_object(settings_file.get_value(key_path)):
            changes = list_entry_updates(self.client, entry, pinned_project)
        else:
            entry = self._build_entry(pinned_project)
            changes = [SettingsChange((), entry)]
        # An entry with a URL starts no process, and a client may reject these keys in it.
        if "command" in entry:
            options = self.client.get_startup_options(EntryLocation(key_path, self.in_project))
            changes += [SettingsChange((key,), value) for key, value in options.items() if key not in entry]
            changes += self.client.forward_variables(entry, self._collect_variables(removed_entries))
        return [change.prefix_key_path(key_path) for change in changes]

    def _collect_variables(self, removed_entries: Sequence[ServerEntry]) -> ForwardedVariables:
        expander = VariableExpander(self._secrets, self._project)
        # The expanded configs are not needed. Expanding records the variables that they use in `used_secrets`.
        expander.expand([convert_entry(entry, self._project) for entry in removed_entries])
        return ForwardedVariables(
            [name for name, secret in expander.used_secrets.items() if secret.source == ENVIRONMENT_SOURCE],
            [name for name in list_relocating_variables() if os.environ.get(name)],
            # A shared file must not depend on one user's environment.
            [] if self.in_project else list_own_variables(self._list_configured_variables()),
            COMMON_VARIABLES,
        )
