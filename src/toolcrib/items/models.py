"""The data model of an item, whether it comes from a directory, a call or a registry."""

import hashlib
import io
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import msgspec

from toolcrib.errors import CribError, ErrorCode, ValidationProblem, build_invalid_item_error
from toolcrib.formatting import truncate_text
from toolcrib.items.tool_manifest import ToolManifest, ToolType
from toolcrib.json_types import JsonObject

ITEM_TYPES = ("tool", "directive", "knowledge")
# A memory layer is a group of notes that an agent's scope can include. The notes of these layers are files in a space.
SHARED_LAYERS = ("global", "learned")
# The executors that are not items. Every executor chain ends in one of them.
PRIMITIVES = ("subprocess", "http_client", "code")
ID_PATTERN = re.compile(r"[A-Za-z0-9_-]{1,128}")
DEFAULT_VERSION = "1.0.0"


def validate_id(item_id: str) -> str:
    """Return `item_id`, or raise `invalid` if it does not match `ID_PATTERN`."""
    if not ID_PATTERN.fullmatch(item_id):
        hint = "use up to 128 letters, digits, `_` and `-`; an id is never a path or a pattern"
        raise CribError(ErrorCode.INVALID, f"{truncate_text(item_id)!r} is not an id", hint)
    return item_id


def normalize_line_endings(data: bytes) -> bytes:
    """Convert CRLF to LF. Return `data` unchanged if it is not UTF-8 or, as git decides, contains a NUL byte."""
    if b"\r\n" not in data or b"\0" in data:
        return data
    try:
        return data.decode().replace("\r\n", "\n").encode()
    except UnicodeDecodeError:
        return data


def get_line_ending(data: bytes) -> bytes:
    """Return the line ending of the first line."""
    first_line, _, _ = data.partition(b"\n")
    return b"\r\n" if first_line.endswith(b"\r") else b"\n"


@dataclass(frozen=True, eq=False)
class ItemBundle:
    """The files of an item, by their path relative to the item. A single-file item is `{"<id>.py": ...}`."""

    id: str
    item_type: str
    main_file: str
    files: Mapping[str, bytes]
    is_directory: bool = False
    executable_files: frozenset[str] = frozenset()

    def read_text(self, name: str | None = None) -> str:
        """Return the file `name`, by default the main file, with LF line endings and no byte-order mark."""
        name = name or self.main_file
        try:
            return io.TextIOWrapper(io.BytesIO(self.files[name]), "utf-8-sig").read()
        except UnicodeDecodeError as error:
            line_number = self.files[name].count(b"\n", 0, error.start) + 1
            problem = ValidationProblem(name, line_number, "this is not UTF-8 text; save it as UTF-8")
            raise build_invalid_item_error(self.id, [problem]) from error

    def with_file(self, name: str, data: bytes) -> ItemBundle:
        """Return a copy in which the file `name` contains `data`."""
        return replace(self, files={**self.files, name: data})

    def with_text(self, name: str, text: str) -> ItemBundle:
        """Return a copy in which the file `name` contains `text`, with the line endings that the file had."""
        line_ending = get_line_ending(self.files.get(name, b""))
        return self.with_file(name, text.replace("\r\n", "\n").encode().replace(b"\n", line_ending))

    @property
    def entry_name(self) -> str:
        """The name of the item's file or directory."""
        return self.id if self.is_directory else self.main_file

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the id, the type, and each file's path and content, each prefixed with its length."""
        parts = [self.id.encode(), self.item_type.encode()]
        for name in sorted(self.files):
            parts += [name.encode(), normalize_line_endings(self.files[name])]
        digest = hashlib.sha256()
        for part in parts:
            digest.update(b"%d:" % len(part))
            digest.update(part)
        return digest.hexdigest()


class ItemLocation(NamedTuple):
    """Where an item is stored. `path` is its file or directory, and `space` is `project`, `user` or `builtin`."""

    id: str
    item_type: str
    space: str
    category: str
    path: str
    # True for a skill in a client's own directory, which Toolcrib reads but never writes.
    is_client_skill: bool = False


class ToolListing(msgspec.Struct, frozen=True):
    """How an upstream MCP server lists one of its tools."""

    # The MCP tool definition, including the fields that Toolcrib does not interpret.
    definition: JsonObject
    # True if the definition is new or changed and awaits approval.
    is_pending: bool = False
    # True if only an MCP app may call the tool, and the model must not see it.
    is_app_only: bool = False


@dataclass(frozen=True, eq=False)
class Item:
    """A parsed and validated item."""

    id: str
    item_type: str
    # The signed content: the item's files without the signature line.
    bundle: ItemBundle
    # The normalized manifest or front matter, including unknown keys. Read known keys through the properties.
    metadata: JsonObject
    description: str
    schema: JsonObject = field(default_factory=dict)
    body: str = ""
    # True for a script whose `main` is called with the arguments. Any other script runs as a program.
    calls_main: bool = False
    signature_line: str | None = None
    location: ItemLocation | None = None
    # The skill, API or server that contains this tool. The tool shares its parent's signature.
    parent: Item | None = None
    warnings: tuple[ValidationProblem, ...] = ()
    # Set only for a tool of an upstream server.
    listing: ToolListing | None = None

    @property
    def root(self) -> Item:
        """The stored item: the parent if there is one, else this item."""
        return self.parent or self

    @property
    def space(self) -> str:
        return self.root.location.space if self.root.location else "project"

    @property
    def path(self) -> Path | None:
        return Path(self.root.location.path) if self.root.location else None

    @cached_property
    def manifest(self) -> ToolManifest:
        """The typed manifest of a tool. A directive or a note has the defaults."""
        return ToolManifest.from_metadata(self.metadata) if self.item_type == "tool" else ToolManifest()

    @property
    def tool_type(self) -> ToolType | None:
        return self.manifest.tool_type

    @property
    def layer(self) -> str | None:
        """The memory layer of a note, if it has one."""
        return self.metadata.get("layer")

    @property
    def version(self) -> str:
        return str(self.metadata.get("version", DEFAULT_VERSION))

    @property
    def config(self) -> JsonObject:
        """The settings of the tool's type, which its runner converts to a struct. A script's has `entrypoint`."""
        return self.metadata.get("config") or {}

    @property
    def permissions(self) -> JsonObject:
        """The declared permissions, by `PermissionKind`."""
        return self.metadata.get("permissions") or {}

    @property
    def dependencies(self) -> list[str]:
        return self.metadata.get("dependencies") or []

    @property
    def tags(self) -> list[str]:
        return self.metadata.get("tags") or []
