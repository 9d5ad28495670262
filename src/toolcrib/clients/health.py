"""The `clients` section of `toolcrib doctor`."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from toolcrib.client_specs.registry import CLIENT_NAMES
from toolcrib.client_specs.restrictions import SERVER_DISABLED
from toolcrib.client_specs.spec import STARTUP_TIMEOUT_SECONDS
from toolcrib.clients.connection import ClientConnection, ClientConnector
from toolcrib.clients.discovery import discover_settings_files, read_source_entries
from toolcrib.clients.duplicates import DuplicateFinder
from toolcrib.clients.entries import ServerEntry
from toolcrib.clients.launch import LaunchSkippedError, build_entry_launch
from toolcrib.clients.probe import find_launch_problem
from toolcrib.errors import CribError
from toolcrib.json_types import JsonObject

# More servers that start at once could exceed the timeout on a small machine.
_MAX_CONCURRENT_PROBES = 4


@dataclass
class _ClientsReport:
    # The state of each of Toolcrib's entries, by its client, file and key.
    entries: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


class ClientHealthChecker:
    def __init__(
        self, project: Path, default_space: str, connector: ClientConnector, duplicate_finder: DuplicateFinder
    ) -> None:
        self._project = project
        self._default_space = default_space
        self._connector = connector
        self._duplicate_finder = duplicate_finder

    async def build_report(self) -> JsonObject:
        """Check each client whose settings have Toolcrib's entry, or should have it because `connect` wrote it."""
        report = _ClientsReport()
        entries, errors_by_file = self._find_entries()
        for connection in self._iter_connections():
            _check_connection(connection, entries, errors_by_file.get(connection.path), report)
        for client in {entry.client.name: entry.client for entry in entries}.values():
            report.warnings += [servers.format_warning() for servers in self._duplicate_finder.iter_duplicates(client)]
        semaphore = asyncio.Semaphore(_MAX_CONCURRENT_PROBES)
        outcomes = await asyncio.gather(*(self._check_entry(entry, semaphore) for entry in entries))
        for entry, (state, problem) in zip(entries, outcomes, strict=True):
            label = f"{entry.client.name} ({entry.file}, {'.'.join(entry.key_path)})"
            report.entries[label] = state
            if problem:
                hint = f"correct that entry, or remove it and run `toolcrib connect {entry.client.name}`"
                report.problems.append(f"{label}: {problem}\nhint: {hint}")
        return asdict(report)

    def _find_entries(self) -> tuple[list[ServerEntry], dict[Path, CribError]]:
        """Return Toolcrib's entries in the files of every client, and the error of each file that cannot be read."""
        entries: list[ServerEntry] = []
        errors_by_file = {}
        for source in discover_settings_files(self._project):
            try:
                entries += read_source_entries(source, self._project, self._default_space)
            except CribError as error:
                errors_by_file[source.path] = error
        return [entry for entry in entries if entry.is_toolcrib], errors_by_file

    def _iter_connections(self) -> Iterator[ClientConnection]:
        for client_name in CLIENT_NAMES:
            for in_project in (False, True):
                # Not every client has a project file.
                with suppress(CribError):
                    yield self._connector.get_connection(client_name, in_project=in_project)

    async def _check_entry(self, entry: ServerEntry, semaphore: asyncio.Semaphore) -> tuple[str, str | None]:
        """Return the state of `entry`, and its problem if it has one."""
        if SERVER_DISABLED in entry.restrictions:
            return "not started: it is disabled in the client", None
        try:
            launch = build_entry_launch(entry, self._project)
        except LaunchSkippedError as reason:
            return f"not started: {reason}", None
        except ValueError as error:
            return "failed", str(error)
        async with semaphore:
            problem = await find_launch_problem(launch, STARTUP_TIMEOUT_SECONDS)
        return "failed" if problem else "ok", problem


def _check_connection(
    connection: ClientConnection, entries: list[ServerEntry], error: CribError | None, report: _ClientsReport
) -> None:
    """Report a file that has lost the entry that `connect` wrote, or whose entry lacks a key that it writes."""
    name = connection.client.name
    command = f"toolcrib connect {name}" + (" --scope project" if connection.in_project else "")
    if any(entry.file == connection.path for entry in entries):
        # An error in Toolcrib's own settings is reported by the section that they belong to.
        with suppress(CribError):
            if connection.is_entry_outdated():
                report.warnings.append(f"{name}: the entry in {connection.path} is out of date; run `{command}`")
    elif connection.was_connected():
        cause = error.message if error else f"{connection.path} no longer has Toolcrib's entry"
        hint = "correct that file" if error else f"run `{command}`, or add `--undo` to stay disconnected"
        report.problems.append(f"{name}: {cause}\nhint: {hint}")
