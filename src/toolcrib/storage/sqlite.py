"""Versioned SQLite databases that threads and processes share."""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from toolcrib.storage.files import acquire_file_lock
from toolcrib.storage.migrations import list_pending_migrations

BUSY_TIMEOUT_SECONDS = 30


@contextmanager
def begin_transaction(connection: sqlite3.Connection) -> Iterator[None]:
    """Take the write lock immediately, so that nothing read inside the transaction can become stale."""
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        yield


def open_database(path: Path, migrations: Sequence[str]) -> sqlite3.Connection:
    """Open `path` in autocommit mode and apply the `migrations` that it lacks. Its version is its `user_version`."""
    # The busy timeout does not apply while another process switches to WAL, so the lock covers that too.
    with acquire_file_lock(path.with_suffix(".lock")):
        connection = sqlite3.connect(path, timeout=BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False)
        try:
            connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
            (stored_version,) = connection.execute("PRAGMA user_version").fetchone()
            for version, script in list_pending_migrations(migrations, stored_version, str(path)):
                connection.executescript(f"BEGIN IMMEDIATE; {script}; PRAGMA user_version = {version}; COMMIT")
        except BaseException:
            connection.close()
            raise
    connection.row_factory = sqlite3.Row
    return connection


class SqliteDatabase:
    """One connection that threads share. It is opened on first use."""

    def __init__(self, path: Path, migrations: Sequence[str]) -> None:
        self._path = path
        self._migrations = migrations
        self._connection: sqlite3.Connection | None = None
        self._lock = threading.RLock()

    def execute_sql(self, sql: str, *values: Any) -> list[sqlite3.Row]:
        with self._lock:
            try:
                return self._get_connection().execute(sql, values).fetchall()
            except sqlite3.Error as error:
                self._attach_path(error)
                raise

    @contextmanager
    def begin_transaction(self) -> Iterator[None]:
        with self._lock:
            try:
                with begin_transaction(self._get_connection()):
                    yield
            except sqlite3.Error as error:
                self._attach_path(error)
                raise

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
            self._connection = None

    def _get_connection(self) -> sqlite3.Connection:
        if self._connection is None:
            self._connection = open_database(self._path, self._migrations)
        return self._connection

    def _attach_path(self, error: sqlite3.Error) -> None:
        """Record the file for `translate_system_error`, as SQLite's messages do not name it."""
        vars(error).setdefault("database", self._path)
