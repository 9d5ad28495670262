"""Creates an `mcp_server` item for each server in the clients' settings. It grants no permission."""

from dataclasses import dataclass, field
from enum import StrEnum, auto
from pathlib import Path
from typing import NamedTuple

from toolcrib.catalog.catalog import ItemCatalog
from toolcrib.catalog.item_store import ItemStore, build_exists_error
from toolcrib.clients.discovery import (
    SettingsSource,
    discover_settings_files,
    identify_settings_file,
    read_source_entries,
)
from toolcrib.clients.entries import ServerEntry
from toolcrib.clients.matcher import EntryMatcher
from toolcrib.errors import CribError, ErrorCode
from toolcrib.items.tool_manifest import ToolType
from toolcrib.json_types import JsonObject
from toolcrib.lifecycle.service import LifecycleService
from toolcrib.secrets.store import SecretStore
from toolcrib.toolbox.calls import Caller


class ImportProblemState(StrEnum):
    # The entry is valid, but importing it would be unsafe.
    SKIPPED = auto()
    FAILED = auto()
    # The entry was imported, but a tool of the project has the same id.
    SHADOWED = auto()


class ImportProblem(NamedTuple):
    """A server that is not available after an import, or a settings file that could not be read."""

    # The server's id or, for a file, the client's name.
    id: str
    state: ImportProblemState
    problem: str

    def to_dict(self) -> JsonObject:
        return {"id": self.id, "state": str(self.state), "problem": self.problem}


@dataclass
class ServerImportResult:
    # The space of each server that is now an item, by its id.
    spaces_by_id: dict[str, str] = field(default_factory=dict)
    problems: list[ImportProblem] = field(default_factory=list)

    def add_problem(self, problem_id: str, state: ImportProblemState, reason: str, file: Path) -> None:
        self.problems.append(ImportProblem(problem_id, state, f"{reason} ({file})"))


class ServerImporter:
    def __init__(
        self,
        project: Path,
        catalog: ItemCatalog,
        item_store: ItemStore,
        lifecycle: LifecycleService,
        secrets: SecretStore,
        matcher: EntryMatcher,
    ) -> None:
        self._project = project
        self._catalog = catalog
        self._item_store = item_store
        self._lifecycle = lifecycle
        self._secrets = secrets
        self._matcher = matcher

    async def import_file(self, path: Path, caller: Caller, *, space: str | None = None) -> ServerImportResult:
        """Import the servers in `path`. By default, `space` depends on whether the file is in the project."""
        source = identify_settings_file(path.absolute(), self._project)
        entries = self._read_entries(source, space)
        if not entries:
            hint = "name a client's settings, or an OpenAPI file"
            raise CribError(ErrorCode.INVALID, f"{source.path} lists no MCP servers", hint)
        result = ServerImportResult()
        for entry in entries:
            if not entry.is_toolcrib:
                await self._import_entry(entry, caller, result)
        return result

    async def import_discovered_files(
        self, caller: Caller, *, space: str | None = None, is_unattended: bool
    ) -> ServerImportResult:
        """Import the servers of every client. With `is_unattended`, skip project files, which nobody has reviewed."""
        result = ServerImportResult()
        for source in discover_settings_files(self._project):
            try:
                entries = [entry for entry in self._read_entries(source, space) if not entry.is_toolcrib]
            except CribError as error:
                result.add_problem(source.client.name, ImportProblemState.FAILED, error.message, source.path)
                continue
            for entry in entries:
                if source.subdirectory and is_unattended:
                    reason = "--yes covers a project's file only if you name it"
                    result.add_problem(entry.item_id, ImportProblemState.SKIPPED, reason, source.path)
                else:
                    await self._import_entry(entry, caller, result)
        return result

    def _read_entries(self, source: SettingsSource, space: str | None) -> list[ServerEntry]:
        return read_source_entries(source, self._project, self._item_store.default_space, space)

    async def _import_entry(self, entry: ServerEntry, caller: Caller, result: ServerImportResult) -> None:
        item_id = self._choose_item_id(entry, result)
        if reason := self._matcher.find_skip_reason(entry, item_id):
            result.add_problem(item_id, ImportProblemState.SKIPPED, reason, entry.file)
            return
        try:
            await self._store_entry(entry, item_id, caller)
        except ValueError as error:
            result.add_problem(item_id, ImportProblemState.FAILED, str(error), entry.file)
        except CribError as error:
            if error.code == ErrorCode.EXISTS:
                reason = f"a different {item_id} exists; `toolcrib delete {item_id}` first to take this one"
            else:
                reason = " ".join(error.message.split())
            result.add_problem(item_id, ImportProblemState.FAILED, reason, entry.file)
        else:
            result.spaces_by_id[item_id] = entry.space

    def _choose_item_id(self, entry: ServerEntry, result: ServerImportResult) -> str:
        if item := self._matcher.find_imported_item(entry):
            return item.id
        candidate_ids = self._matcher.list_candidate_ids(entry)
        return next((item_id for item_id in candidate_ids if item_id not in result.spaces_by_id), entry.item_id)

    async def _store_entry(self, entry: ServerEntry, item_id: str, caller: Caller) -> None:
        """Create the item and store its secrets. An equivalent existing item, as in a new clone, gets only secrets."""
        if location := self._item_store.find_writable_location(item_id, "tool", entry.space):
            values = self._matcher.match_item(entry, self._catalog.read_item(location), allow_rotation=True)
            if values is None:
                raise build_exists_error(location)
            self._store_secrets(values)
            return
        config, values = self._matcher.build_new_config(entry, item_id)
        self._store_secrets(values)
        manifest = {"tool_type": str(ToolType.MCP_SERVER), "config": config}
        parameters = {"manifest": manifest, "location": entry.space, "category": "servers"}
        await self._lifecycle.create_item(item_id, "tool", parameters, caller)

    def _store_secrets(self, values: dict[str, str]) -> None:
        for name, value in values.items():
            self._secrets.store_secret(name, value)
