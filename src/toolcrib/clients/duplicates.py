"""Finds the imported servers that a client still starts itself, and that therefore run twice."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from toolcrib.client_specs.json_values import coerce_object
from toolcrib.client_specs.spec import ClientSpec
from toolcrib.clients.discovery import discover_settings_files, read_source_entries
from toolcrib.clients.entries import ServerEntry
from toolcrib.clients.matcher import EntryMatcher
from toolcrib.errors import CribError


class DuplicateServers(NamedTuple):
    """The imported servers that one settings file lists."""

    client: ClientSpec
    path: Path
    names: list[str]
    # The scope in which `connect` edits this file. None if it never does.
    scope: str | None

    def format_warning(self, *, suggest_connect: bool = True) -> str:
        hint = f"remove or disable them in {self.client.name}"
        if self.scope and suggest_connect:
            hint += f", or run `toolcrib connect {self.client.name} --scope {self.scope}`"
        return f"these servers run twice, in Toolcrib and from {self.path}: {', '.join(self.names)}; {hint}"


class DuplicateFinder:
    def __init__(self, project: Path, default_space: str, matcher: EntryMatcher) -> None:
        self._project = project
        self._default_space = default_space
        self._matcher = matcher

    def iter_duplicates(self, client: ClientSpec) -> Iterator[DuplicateServers]:
        """Search every file that `client` reads for the user and for the project."""
        scopes = {client.choose_settings_file(self._project): "project", client.choose_settings_file(): "user"}
        for source in discover_settings_files(self._project):
            if source.client is not client:
                continue
            # A client starts no server from a file that does not parse.
            with suppress(CribError):
                entries = read_source_entries(source, self._project, self._default_space)
                if names := [entry.name for entry in entries if self._is_imported(entry)]:
                    yield DuplicateServers(client, source.path, names, scopes.get(source.path))

    def _is_imported(self, entry: ServerEntry) -> bool:
        if entry.is_toolcrib:
            return False
        # `import --location` or another file may have put the same server in the other space. An `envFile` is
        # confined to the project only for an entry in the project space.
        spaces = [entry.space] if "envFile" in coerce_object(entry.value) else ["user", self._default_space]
        return any(self._matcher.find_imported_item(replace(entry, space=space)) for space in spaces)
