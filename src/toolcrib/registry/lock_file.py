"""`toolcrib.lock`, which records the origin and the digest of each installed item of a space.

A project's lock file is untrusted input. It is unrelated to a script's dependency lock, which pins Python packages.
"""

import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from toolcrib.errors import CribError, ErrorCode
from toolcrib.items.dependency_lock import read_dependency_lock, replace_dependency_lock
from toolcrib.items.models import ID_PATTERN, ItemBundle
from toolcrib.items.parsing.conflicts import find_marker_lines
from toolcrib.storage.files import acquire_file_lock, write_atomically

_FORMAT_VERSION = 1
_MAX_FILE_MEBIBYTES = 8
_HEADER = "# Written by `toolcrib install`. Commit it: `toolcrib sync` installs exactly this.\n"
_SingleLine = Annotated[str, Meta(pattern=r"\A[^\x00-\x1f\x7f]*\Z", max_length=2000)]

# An item's id and its type.
type ItemKey = tuple[str, str]
# The lock file of each space, by the space's name.
type LockFiles = Mapping[str, LockFile]


class LockEntry(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    id: Annotated[str, Meta(pattern=rf"\A{ID_PATTERN.pattern}\Z")]
    item_type: Literal["tool", "directive", "knowledge"] = msgspec.field(name="type")
    version: _SingleLine
    digest: Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
    source: Literal["registry", "git", "folder"]
    # A URL or a directory. A registry's URL is only displayed: requests always go to the user's own registry.
    origin: _SingleLine = ""
    # The version range or the git ref that an upgrade stays within.
    constraint: _SingleLine = msgspec.field(default="", name="wanted")
    commit: Annotated[str, Meta(pattern=r"\A([0-9a-f]{40}|[0-9a-f]{64}|)\Z")] = ""
    # True if the origin's copy is unsigned. Each user who installs it then locks its dependencies and signs it, so
    # `digest` excludes the dependency lock.
    is_adopted: bool = msgspec.field(default=False, name="adopted")

    @property
    def key(self) -> ItemKey:
        return self.id, self.item_type

    def describe_origin(self) -> str:
        if self.source == "registry":
            return f"the registry at {self.origin}" if self.origin else "the embedded registry"
        if self.source == "git" or self.origin.startswith((".", "/")):
            return self.origin
        return f"./{self.origin}"

    def matches_bundle(self, unsigned_bundle: ItemBundle) -> bool:
        """Return True if `unsigned_bundle` has the content that this entry pins."""
        if not self.is_adopted:
            return self.digest == unsigned_bundle.digest
        content = replace_dependency_lock(unsigned_bundle, None)
        if self.digest == content.digest:
            return True
        # In a single script, the dependency lock is a final comment block after two blank lines. Removing it removes
        # both, although the first may have been the script's own last line, so also try with that line restored.
        has_lock_block = not unsigned_bundle.is_directory and read_dependency_lock(unsigned_bundle) is not None
        return has_lock_block and self.digest == content.with_text(content.main_file, content.read_text() + "\n").digest


class _LockDocument(msgspec.Struct, forbid_unknown_fields=True):
    format: int
    entries: list[LockEntry] = msgspec.field(default_factory=list, name="item")


def compute_content_digest(unsigned_bundle: ItemBundle) -> str:
    """Return the digest of `unsigned_bundle` without its dependency lock."""
    return replace_dependency_lock(unsigned_bundle, None).digest


class LockFile:
    def __init__(self, space_directory: Path, state_directory: Path) -> None:
        self.path = space_directory / "toolcrib.lock"
        self._mutex_path = state_directory / "lock-file.lock"

    def read_entries(self) -> dict[ItemKey, LockEntry]:
        if self.path.resolve() != self.path:
            raise self._build_invalid_error("its path contains a symbolic link")
        if not self.path.exists():
            return {}
        if not self.path.is_file() or self.path.stat().st_size > _MAX_FILE_MEBIBYTES * 2**20:
            raise self._build_invalid_error(f"it is not a regular file of at most {_MAX_FILE_MEBIBYTES} MiB")
        try:
            entries = self._parse_entries(self.path.read_text("utf-8-sig"))
        except (ValueError, RecursionError) as error:
            raise self._build_invalid_error(str(error)) from error
        entries_by_key = {entry.key: entry for entry in entries}
        for entry in entries:
            if entries_by_key[entry.key] != entry:
                raise self._build_invalid_error(f"{entry.id} is in it twice")
        return entries_by_key

    def update_entries(self, changes: Mapping[ItemKey, LockEntry | None]) -> None:
        """Set each entry in `changes`, or remove it if it is None. A lock file without entries is deleted."""
        with acquire_file_lock(self._mutex_path):
            old_entries = self.read_entries()
            new_entries = {key: entry for key, entry in sorted({**old_entries, **changes}.items()) if entry}
            if new_entries == old_entries:
                return
            if new_entries:
                write_atomically(self.path, _format_lock_file(new_entries.values()).encode())
            else:
                self.path.unlink()

    def remove_deleted_item(self, item_id: str, item_type: str) -> None:
        """Remove the entry of an item that is already deleted. An unreadable file is left for `sync` to report."""
        with suppress(CribError):
            self.update_entries({(item_id, item_type): None})

    def _parse_entries(self, text: str) -> list[LockEntry]:
        if marker_lines := find_marker_lines(text.encode()):
            hint = "keep one line for each item and delete the marker lines, then run `toolcrib sync`"
            raise CribError(ErrorCode.INVALID, f"{self.path}:{marker_lines[0]}: unresolved merge conflict", hint)
        document = tomllib.loads(text)
        format_version = document.get("format")
        if isinstance(format_version, int) and format_version > _FORMAT_VERSION:
            raise CribError(ErrorCode.UNSUPPORTED, f"{self.path} was written by a newer Toolcrib", "upgrade Toolcrib")
        return msgspec.convert(document, _LockDocument).entries

    def _build_invalid_error(self, cause: str) -> CribError:
        hint = (
            "after a merge, keep one entry for each item and run `toolcrib sync`; else restore it from version control"
        )
        return CribError(ErrorCode.INVALID, f"{self.path} is not a lock file: {cause}", hint)


def _format_lock_file(entries: Iterable[LockEntry]) -> str:
    """Put each entry on one line, so that no merge splits it. Blank lines keep adjacent changes from conflicting."""
    # This library is slow to import, and reading does not need it.
    import tomlkit

    lines = []
    for entry in entries:
        table = tomlkit.inline_table()
        table.update(msgspec.to_builtins(entry))
        lines.append(f"  {table.as_string()},\n\n")
    return f"{_HEADER}format = {_FORMAT_VERSION}\nitem = [\n\n{''.join(lines)}]\n"
