"""Finds the server entries in a client's settings file."""

import os
import re
import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toolcrib.client_specs.json_values import KeyPath, coerce_list, coerce_object
from toolcrib.client_specs.registry import list_client_specs
from toolcrib.client_specs.restrictions import ToolRestriction
from toolcrib.client_specs.spec import ClientSpec
from toolcrib.clients.rules import ClientRules
from toolcrib.clients.settings_file import SettingsFile
from toolcrib.formatting import truncate_text

# Below the limit for an id, so that the client's name can be appended.
_MAX_ID_LENGTH = 100


@dataclass(frozen=True)
class ServerEntry:
    client: ClientSpec
    file: Path
    key_path: KeyPath
    # The entry as the file has it. It is not validated, and may contain literal secrets.
    value: Any
    # The space in which the item imported from this entry is stored.
    space: str
    restrictions: Sequence[ToolRestriction] = ()
    # The directory that the settings file applies to, relative to the project.
    subdirectory: str = os.curdir

    @property
    def name(self) -> str:
        return self.key_path[-1]

    @property
    def item_id(self) -> str:
        """The name, converted to a valid id."""
        decomposed_name = unicodedata.normalize("NFKD", self.name)
        base_name = "".join(character for character in decomposed_name if not unicodedata.combining(character))
        slug = re.sub(r"[^A-Za-z0-9_-]+", "-", base_name).strip("-")
        # A name with no ASCII letter or digit has an empty slug.
        return truncate_text(slug, _MAX_ID_LENGTH) or f"server-{zlib.crc32(base_name.encode()):08x}"

    @property
    def is_toolcrib(self) -> bool:
        """True if it is the entry that starts Toolcrib itself."""
        words = [os.path.basename(word) for argument in get_command_line(self.value) for word in argument.split()]
        return self.name.lower() == "toolcrib" or ("toolcrib" in words and "serve" in words)


def get_command_line(entry: Any) -> list[str]:
    """Return the `command` and the `args` of `entry` as one list."""
    return [str(argument) for key in ("command", "args") for argument in coerce_list(coerce_object(entry).get(key))]


def iter_server_entries(
    settings_file: SettingsFile, client: ClientSpec, space: str, project: Path, subdirectory: str = os.curdir
) -> Iterator[ServerEntry]:
    """Yield the entries in the tables of every client, so that a file can be read without knowing its client."""
    rules = ClientRules(client, project, settings_file)
    spaces_by_table = {table: "project" for spec in list_client_specs() for table in spec.list_project_tables(project)}
    spaces_by_table |= dict.fromkeys(_list_server_tables(settings_file, client), space)
    for table, entry_space in spaces_by_table.items():
        for name, value in coerce_object(settings_file.get_value(table)).items():
            restrictions = rules.list_restrictions(name, coerce_object(value))
            yield ServerEntry(
                client, settings_file.path, (*table, name), value, entry_space, restrictions, subdirectory
            )


def _list_server_tables(settings_file: SettingsFile, client: ClientSpec) -> list[KeyPath]:
    """Return the server tables of all clients, except those that have another meaning in `settings_file`."""
    tables = [table for spec in list_client_specs() for table in spec.server_tables]
    # The members of a server table's parent are not servers: `mcp` is excluded if `mcp.servers` has entries.
    excluded_tables = {table[:-1] for table in tables if settings_file.get_value(table)}
    for spec in list_client_specs():
        if spec is client or any(settings_file.get_value(table) is not None for table in spec.server_tables):
            excluded_tables.update(spec.option_tables)
    return [table for table in tables if table not in excluded_tables]
