"""Changes several items and the lock file atomically, with a write-ahead journal.

If a process dies while it applies the changes, the next one to open the project applies the rest. An item is replaced
only if it still has the journal's `before` state, so a late recovery overwrites no later edit.
"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from toolcrib.catalog.catalog import ItemCatalog
from toolcrib.catalog.item_store import ItemStore
from toolcrib.errors import CribError, ErrorCode
from toolcrib.registry.lock_file import LockEntry, LockFiles
from toolcrib.registry.packages import unpack_bundle
from toolcrib.registry.schemas import Package
from toolcrib.storage.files import acquire_file_lock, write_atomically


class ItemState(msgspec.Struct, frozen=True):
    """An item on disk and in the lock file. It may be absent from either."""

    package: Package | None
    entry: LockEntry | None


class ItemChange(msgspec.Struct, frozen=True):
    id: str
    item_type: str
    before: ItemState
    after: ItemState


class _JournalRecord(msgspec.Struct):
    space: str
    changes: list[ItemChange]
    format: Literal[1] = 1


class InstallJournal:
    def __init__(self, path: Path, catalog: ItemCatalog, item_store: ItemStore, lock_files: LockFiles) -> None:
        self._path = path
        # All projects share this mutex, because they share the user space.
        self._mutex_path = path.with_name("installing.lock")
        self._catalog = catalog
        self._item_store = item_store
        self._lock_files = lock_files

    def apply_changes(self, space: str, changes: Sequence[ItemChange]) -> None:
        """Apply all of `changes` in order, or raise and leave the space as it was."""
        with acquire_file_lock(self._mutex_path):
            self._replay_record()
            try:
                self._write_record(space, changes)
                for change in changes:
                    self._write_item(space, change)
                self._write_lock_entries(space, changes)
            except CribError:
                self._apply_best_effort(space, _invert_changes(changes))
                raise
            except OSError as error:
                self._apply_best_effort(space, _invert_changes(changes))
                message = f"cannot write {error.filename or space}: {error.strerror}"
                hint = "free some space or fix its permissions; nothing was changed"
                raise CribError(ErrorCode.FAILED, message, hint) from error
            self._path.unlink()

    def revert_changes(self, space: str, changes: Sequence[ItemChange]) -> None:
        """Undo an earlier `apply_changes`, except for items that were edited since."""
        with acquire_file_lock(self._mutex_path):
            self._apply_best_effort(space, _invert_changes(changes))

    def finish_interrupted_changes(self) -> None:
        with acquire_file_lock(self._mutex_path):
            self._replay_record()

    def _replay_record(self) -> None:
        with suppress(FileNotFoundError, msgspec.DecodeError):
            record = msgspec.json.decode(self._path.read_bytes(), type=_JournalRecord)
            self._apply_best_effort(record.space, record.changes)

    def _apply_best_effort(self, space: str, changes: Sequence[ItemChange]) -> None:
        """Apply each change that is still possible, and skip the others."""
        with suppress(OSError):
            self._write_record(space, changes)
        applied_changes = []
        for change in changes:
            with suppress(CribError):
                self._write_item(space, change)
                applied_changes.append(change)
        with suppress(CribError, OSError):
            self._write_lock_entries(space, applied_changes)
        self._path.unlink(missing_ok=True)

    def _write_record(self, space: str, changes: Sequence[ItemChange]) -> None:
        write_atomically(self._path, msgspec.json.encode(_JournalRecord(space, list(changes))), 0o600)

    def _write_item(self, space: str, change: ItemChange) -> None:
        # The files may have changed while this process waited for the lock, or in a write that failed.
        self._catalog.begin_operation()
        location = self._item_store.find_writable_location(change.id, change.item_type, space)
        existing = self._item_store.read_stored_item(location) if location else None
        current_files = existing.bundle.files if existing else None
        old_package, new_package = change.before.package, change.after.package
        new_bundle = unpack_bundle(new_package) if new_package else None
        # The change is already applied, for example by the process whose journal is being replayed.
        if current_files == (new_bundle.files if new_bundle else None):
            return
        if current_files != (unpack_bundle(old_package).files if old_package else None):
            raise CribError(ErrorCode.CONFLICT, f"{change.id} was changed by someone else meanwhile", "try again")
        if new_bundle and new_package:
            new_location = self._item_store.build_location(new_bundle, space, new_package.category, location)
            self._item_store.write_item(new_bundle, new_location, existing)
        elif location:
            self._item_store.remove_item(location)

    def _write_lock_entries(self, space: str, changes: Sequence[ItemChange]) -> None:
        changed_entries = {
            (change.id, change.item_type): change.after.entry
            for change in changes
            if change.after.entry != change.before.entry
        }
        if changed_entries:
            self._lock_files[space].update_entries(changed_entries)


def _invert_changes(changes: Sequence[ItemChange]) -> list[ItemChange]:
    return [ItemChange(change.id, change.item_type, change.after, change.before) for change in reversed(changes)]
