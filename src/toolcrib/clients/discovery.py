"""Finds the clients' settings files, and identifies the client of a file that the user names."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from toolcrib.client_specs.registry import list_client_specs
from toolcrib.client_specs.spec import UNKNOWN_CLIENT, ClientSpec
from toolcrib.clients.entries import ServerEntry, iter_server_entries
from toolcrib.clients.settings_file import SettingsFile


class SettingsSource(NamedTuple):
    client: ClientSpec
    path: Path
    # For a file in the project, the directory that it applies to, relative to the project. Otherwise None.
    subdirectory: str | None = None


def discover_settings_files(project: Path) -> Iterator[SettingsSource]:
    """Yield the existing settings files of every client: first those of `project`, then those of the user."""
    clients_by_user_file = {path: client for client in list_client_specs() for path in client.list_settings_files()}
    # A client reads project settings from the directory in which it was started, which may be a subdirectory.
    working_directory = Path.cwd().resolve()
    candidates = {project, working_directory, *working_directory.parents}
    for directory in sorted(candidate for candidate in candidates if candidate.is_relative_to(project)):
        for client in list_client_specs():
            for path in client.list_settings_files(directory):
                if path not in clients_by_user_file and path.exists() and path.resolve().is_relative_to(project):
                    yield SettingsSource(client, path, str(directory.relative_to(project)))
    for path, client in clients_by_user_file.items():
        if path.exists():
            yield SettingsSource(client, path)


def read_source_entries(
    source: SettingsSource, project: Path, default_space: str, space: str | None = None
) -> list[ServerEntry]:
    """Return the entries of `source`. Without `space`, those of a project's file belong to `default_space`."""
    space = space or (default_space if source.subdirectory else "user")
    subdirectory = source.subdirectory or os.curdir
    return list(iter_server_entries(SettingsFile(source.path), source.client, space, project, subdirectory))


def identify_settings_file(path: Path, project: Path) -> SettingsSource:
    """Return the source for the absolute `path`. Its client is `UNKNOWN_CLIENT` if no client uses such a path."""
    is_in_project = path.resolve().is_relative_to(project)
    for client in list_client_specs():
        if path in client.list_settings_files():
            return SettingsSource(client, path)
        # Longest first, so that `.opencode/opencode.json` is not matched as `opencode.json` in a subdirectory.
        for name in sorted(client.get_paths().project_files, key=len, reverse=True):
            if not path.match(name):
                continue
            if not is_in_project:
                return SettingsSource(client, path)
            directory = path.parents[name.count("/")].resolve()
            subdirectory = str(directory.relative_to(project)) if directory.is_relative_to(project) else os.curdir
            return SettingsSource(client, path, subdirectory)
    return SettingsSource(UNKNOWN_CLIENT, path, os.curdir if is_in_project else None)
