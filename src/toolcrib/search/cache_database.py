"""A SQLite database that may be discarded and rebuilt."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Concatenate

from toolcrib.errors import CribError, ErrorCode
from toolcrib.storage.errors import is_database_corrupt
from toolcrib.storage.files import acquire_file_lock
from toolcrib.storage.sqlite import open_database

_SECONDS_PER_DAY = 86_400
_BUSY_TIMEOUT_SECONDS = 30


class ChecksumError(sqlite3.DatabaseError):
    """A stored value differs from what was written. SQLite checks only the structure around a value."""

    sqlite_errorcode = sqlite3.SQLITE_CORRUPT


class CacheDatabase:
    """Shared by threads and processes. It is recreated empty if it is deleted, corrupt or in another format.

    With `max_idle_days`, creating it deletes the databases in its directory that were not opened for that long.
    """

    def __init__(self, path: Path, schema: str, format_version: int, max_idle_days: int | None = None) -> None:
        self.path = path
        # Counts the connections opened so far, so it changes whenever the file is recreated.
        self.generation = 0
        # Locked while a process opens or deletes the database.
        self._guard_file = path.with_suffix(".guard")
        self._schema = schema
        self._format_version = format_version
        self._max_idle_days = max_idle_days
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._connected_inode: int | None = None

    def run_with_connection[**Arguments, Result](
        self,
        function: Callable[Concatenate[sqlite3.Connection, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """Call `function` with the connection, under a lock. After corruption, call it again on an empty database."""
        with self._lock:
            try:
                return function(self._get_connection(), *args, **kwargs)
            except sqlite3.DatabaseError as error:
                if not is_database_corrupt(error):
                    raise
                self._discard_file()
                return function(self._get_connection(), *args, **kwargs)

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
            self._connection = None

    def _get_connection(self) -> sqlite3.Connection:
        if self._connection and self._connected_inode == self._read_inode():
            return self._connection
        self.close()
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with acquire_file_lock(self._guard_file):
            # Its modification time records when the database was last opened.
            self._guard_file.touch()
            self._connection = self._open_connection()
        self.generation += 1
        return self._connection

    def _open_connection(self) -> sqlite3.Connection:
        if self._read_format_version() != self._format_version:
            _delete_database(self.path)
            if self._max_idle_days:
                _delete_idle_databases(self.path.parent, time.time() - self._max_idle_days * _SECONDS_PER_DAY)
        # The format version is the number of migrations. Older formats are deleted, so their steps do nothing.
        empty_migrations = ["SELECT 1"] * (self._format_version - 1)
        connection = open_database(self.path, [*empty_migrations, self._schema])
        connection.row_factory = None
        self._connected_inode = self._read_inode()
        return connection

    def _read_format_version(self) -> int | None:
        if not self.path.exists():
            return None
        connection = sqlite3.connect(self.path, timeout=_BUSY_TIMEOUT_SECONDS)
        try:
            return int(connection.execute("PRAGMA user_version").fetchone()[0])
        except sqlite3.DatabaseError as error:
            if is_database_corrupt(error):
                return None
            hint = "delete it: it is only a cache"
            raise CribError(ErrorCode.FAILED, f"cannot open {self.path}: {error}", hint) from error
        finally:
            connection.close()

    def _discard_file(self) -> None:
        self.close()
        with acquire_file_lock(self._guard_file):
            # Another process may have replaced it already.
            if self._connected_inode == self._read_inode():
                _delete_database(self.path)

    def _read_inode(self) -> int | None:
        try:
            return os.stat(self.path).st_ino
        except FileNotFoundError:
            return None


def _delete_database(path: Path) -> None:
    for suffix in ("", "-wal", "-shm"):
        Path(f"{path}{suffix}").unlink(missing_ok=True)


def _delete_idle_databases(directory: Path, cutoff_time: float) -> None:
    for guard_file in directory.glob("*.guard"):
        # A process that has had a database open since before `cutoff_time` has written to its write-ahead log.
        files = [guard_file.with_suffix(suffix) for suffix in (".db", ".db-wal", ".db-shm", ".lock", ".guard")]
        with suppress(OSError):
            if all(file.stat().st_mtime < cutoff_time for file in files if file.exists()):
                for file in files:
                    file.unlink(missing_ok=True)
