"""Applies changes to a client's settings file so that they can be undone later."""

import hashlib
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from toolcrib.client_specs.json_values import SettingsChange, coerce_list
from toolcrib.clients.settings_file import SettingsFile
from toolcrib.errors import CribError, ErrorCode
from toolcrib.storage.files import write_atomically

_MAX_BACKUPS = 10
_KEY_DIGEST_LENGTH = 12
# Settings may contain secrets.
_PRIVATE_FILE_MODE = 0o600


class _UndoRecord(msgspec.Struct):
    # A copy of the file from before the first change. Empty if the file did not exist.
    backup_path: str = msgspec.field(default="", name="backup")
    # The digest of the file after the last change. Empty if another program changed it between two changes.
    saved_digest: str = msgspec.field(default="", name="left")
    # The key path and the previous value of each change, oldest first.
    previous_values: list[tuple[list[str], Any]] = msgspec.field(default_factory=list, name="before")
    # The elements that a change appended to a list, by its index in `previous_values`.
    appended_elements: dict[int, tuple[str, ...]] = msgspec.field(default_factory=dict, name="appended")
    format: int = 1

    def read_backup(self) -> bytes | None:
        return Path(self.backup_path).read_bytes() if self.backup_path else None


class UndoLog:
    """The undo record and the backups of one settings file, in `state_directory`. The caller holds the lock."""

    def __init__(self, state_directory: Path, client_name: str, file_key: str) -> None:
        """`file_key` identifies the settings file."""
        key_digest = _hash_content(os.fsencode(file_key))[:_KEY_DIGEST_LENGTH]
        self._record_file = state_directory / "clients" / f"{client_name}-{key_digest}.json"

    def has_changes(self) -> bool:
        return self._record_file.exists()

    def apply_changes(self, settings_file: SettingsFile, changes: Sequence[SettingsChange]) -> str:
        """Save `settings_file` with `changes`. Return the path of its backup, or "" if it did not exist."""
        original_digest = _hash_content(settings_file.original_content)
        record = self._read_record()
        # A file that equals its backup has no change left to undo, so a new record starts.
        if record is None or settings_file.original_content == record.read_backup():
            record = _UndoRecord(self._write_backup(settings_file.original_content), original_digest)
        has_only_own_changes = record.saved_digest == original_digest
        for key_path, value, appended in changes:
            if appended:
                record.appended_elements[len(record.previous_values)] = appended
            record.previous_values.append((list(key_path), settings_file.get_value(key_path)))
            settings_file.set_value(key_path, value)
        record.saved_digest = _hash_content(settings_file.encode_content()) if has_only_own_changes else ""
        # The record is written first, so that a crash never leaves a change that cannot be undone.
        write_atomically(self._record_file, msgspec.json.encode(record), _PRIVATE_FILE_MODE)
        settings_file.save()
        return record.backup_path

    def undo_changes(self, settings_file: SettingsFile) -> list[str]:
        """Restore the backup or, if another program has changed the file, revert only the recorded changes.

        Return the names of the servers that those changes had removed.
        """
        record = self._read_record()
        if record is None:
            message = f"`toolcrib connect` has not changed {settings_file.path}"
            raise CribError(ErrorCode.NOT_FOUND, message, "check the client and `--scope`")
        if record.saved_digest != _hash_content(settings_file.original_content):
            _revert_changes(settings_file, record)
        elif record.backup_path:
            settings_file.save(record.read_backup())
        else:
            settings_file.path.unlink()
        self._record_file.unlink()
        return [key_path[-1] for key_path, value in record.previous_values if isinstance(value, dict)]

    def _write_backup(self, content: bytes | None) -> str:
        if content is None:
            return ""
        prefix = self._record_file.stem
        backup_file = self._record_file.with_name(f"{prefix}-{time.strftime('%Y%m%d-%H%M%S')}.backup")
        write_atomically(backup_file, content, _PRIVATE_FILE_MODE)
        for old_backup in sorted(backup_file.parent.glob(f"{prefix}-*.backup"))[:-_MAX_BACKUPS]:
            old_backup.unlink()
        return str(backup_file)

    def _read_record(self) -> _UndoRecord | None:
        if not self._record_file.exists():
            return None
        record = msgspec.json.decode(self._record_file.read_bytes(), type=_UndoRecord)
        if record.backup_path and not os.path.exists(record.backup_path):
            # The user may delete a backup because it contains secrets. Each change can still be reverted.
            return msgspec.structs.replace(record, backup_path="", saved_digest="")
        return record


def _revert_changes(settings_file: SettingsFile, record: _UndoRecord) -> None:
    for index, (key_path, previous_value) in reversed(list(enumerate(record.previous_values))):
        if appended := record.appended_elements.get(index):
            _remove_elements(settings_file, key_path, appended, keep_empty_list=previous_value is not None)
            continue
        exists = settings_file.get_value(key_path) is not None
        if previous_value is None:
            # A key that `connect` added is removed.
            should_revert = True
        elif isinstance(previous_value, dict):
            # A removed server is restored unless the user has added it again.
            should_revert = not exists
        else:
            # A key of Toolcrib's entry is restored unless the user has removed it.
            should_revert = exists
        if should_revert:
            settings_file.set_value(key_path, previous_value)
    settings_file.save()


def _remove_elements(
    settings_file: SettingsFile, key_path: Sequence[str], elements: Sequence[str], *, keep_empty_list: bool
) -> None:
    if (current := settings_file.get_value(key_path)) is not None:
        remaining = [element for element in coerce_list(current) if element not in elements]
        settings_file.set_value(key_path, remaining if remaining or keep_empty_list else None)


def _hash_content(content: bytes | None) -> str:
    return hashlib.sha256(content or b"").hexdigest()
