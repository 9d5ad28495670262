"""The SQLAlchemy engine, transactions and migrations of a database that is either SQLite or PostgreSQL.

SQLAlchemy is slow to import, so local state that needs only SQLite uses `storage.sqlite`.
"""

import sqlite3
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from toolcrib.errors import CribError, ErrorCode, require_extra
from toolcrib.storage.files import acquire_file_lock
from toolcrib.storage.migrations import EMPTY_DATABASE_VERSION, list_pending_migrations

type SqlMigration = Callable[[sa.Connection], object]

# Processes of different Toolcrib versions may share a database, so this value must not change.
_ADVISORY_LOCK_KEY = 0x746F6F6C
_POSTGRES_CONNECT_TIMEOUT_SECONDS = 10
_SQLITE_BUSY_TIMEOUT_SECONDS = 30


def build_sqlite_url(path: Path) -> sa.URL:
    return sa.URL.create("sqlite", database=str(path))


def parse_database_url(location: str) -> sa.URL | None:
    """Parse a PostgreSQL URL, or the path or URL of a SQLite file. Return None for anything else.

    The parser's own exception is dropped, because its text would show the password.
    """
    try:
        url = sa.make_url(location) if "://" in location else sa.URL.create("sqlite", database=location)
    except sa.exc.ArgumentError, ValueError:
        return None
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() != "sqlite" or not url.database or url.database == ":memory:":
        return None
    return url.set(database=str(Path(url.database).expanduser()))


def is_postgres_url(url: sa.URL) -> bool:
    return url.get_backend_name() == "postgresql"


class SqlDatabase:
    """A connection pool that reports failures as `unavailable`. Call `apply_migrations` before any other method."""

    def __init__(
        self,
        url: sa.URL,
        description: str,
        error_hint: str,
        *,
        sqlite_pragmas: Sequence[str] = (),
        postgres_parameters: Mapping[str, str] | None = None,
        postgres_pool_size: int = 5,
        prepare_statements: bool = True,
    ) -> None:
        """Create the engine without connecting.

        Args:
            description: What errors call the database, such as "the registry's database".
            sqlite_pragmas: Set on each SQLite connection, such as "foreign_keys = ON".
            postgres_parameters: Default libpq parameters, which the query string of `url` overrides.
            prepare_statements: If False, PostgreSQL plans each statement with its actual values.
        """
        self.is_postgres = is_postgres_url(url)
        self._error_hint = error_hint
        if self.is_postgres:
            self.engine = _create_postgres_engine(
                url, postgres_parameters or {}, postgres_pool_size, prepare_statements
            )
            # The query string may contain a password too.
            self._name = f"{description} {url.set(query={}).render_as_string(hide_password=True)}"
        else:
            self.engine = _create_sqlite_engine(url, sqlite_pragmas)
            self._name = f"{description} {url.database}"

    @contextmanager
    def begin_transaction(self) -> Iterator[sa.Connection]:
        """Commit when the block ends. On SQLite, the transaction starts only at the first write."""
        try:
            with self.engine.begin() as connection:
                yield connection
        except (sa.exc.DBAPIError, sa.exc.TimeoutError) as error:
            raise self.build_unavailable_error(error) from error

    @contextmanager
    def begin_write_transaction(self, *, exclusive: bool = False) -> Iterator[sa.Connection]:
        """Commit when the block ends. No two `exclusive` transactions overlap, and on SQLite no two at all."""
        with self.begin_transaction() as connection:
            if not self.is_postgres:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            elif exclusive:
                connection.execute(sa.text("SELECT pg_advisory_xact_lock(:key)"), {"key": _ADVISORY_LOCK_KEY})
            yield connection

    def apply_migrations(
        self, migrations: Sequence[SqlMigration], version_column: sa.Column[Any], *, first_version: int = 1
    ) -> None:
        """Bring the schema up to date. `version_column` is in a one-row table, which is created if it is missing."""

        def list_pending(connection: sa.Connection) -> list[tuple[int, SqlMigration]]:
            stored_version = _read_version(connection, version_column)
            return list_pending_migrations(migrations, stored_version, self._name, first_version=first_version)

        # SQLite ignores its busy timeout while it switches to WAL.
        with nullcontext() if self.is_postgres else acquire_file_lock(Path(f"{self.engine.url.database}.lock")):
            with self.begin_transaction() as connection:
                if not self.is_postgres:
                    connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                if not list_pending(connection):
                    return
            with self.begin_write_transaction(exclusive=True) as connection:
                # Another process may have migrated the database before this one got the lock.
                for version, migrate in list_pending(connection):
                    migrate(connection)
                    _write_version(connection, version_column, version)

    def build_unavailable_error(self, error: BaseException) -> CribError:
        """Return an error with the first line of the driver's message, which has no statement or parameters."""
        cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
        return CribError(ErrorCode.UNAVAILABLE, f"{self._name} failed: {cause}", self._error_hint)

    def close(self) -> None:
        self.engine.dispose()


def _create_postgres_engine(
    url: sa.URL, parameters: Mapping[str, str], pool_size: int, prepare_statements: bool
) -> sa.Engine:
    query = {"connect_timeout": str(_POSTGRES_CONNECT_TIMEOUT_SECONDS), **parameters, **url.query}
    with require_extra("postgres"):
        return sa.create_engine(
            url.set(query=query),
            pool_size=pool_size,
            pool_pre_ping=True,
            hide_parameters=True,
            connect_args={} if prepare_statements else {"prepare_threshold": None},
        )


def _create_sqlite_engine(url: sa.URL, pragmas: Sequence[str]) -> sa.Engine:
    path = Path(str(url.database))
    if not path.exists():
        # SQLite would create it readable by everyone, and it may hold keys and private items.
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)
    # With `IMMEDIATE`, the driver begins a transaction at the first write, and never for a read.
    connect_args = {"isolation_level": "IMMEDIATE", "timeout": _SQLITE_BUSY_TIMEOUT_SECONDS}
    engine = sa.create_engine(url, max_overflow=-1, hide_parameters=True, connect_args=connect_args)

    def set_pragmas(connection: sqlite3.Connection, pool_entry: object) -> None:
        for pragma in pragmas:
            connection.execute(f"PRAGMA {pragma}")

    sa.event.listen(engine, "connect", set_pragmas)
    return engine


def _read_version(connection: sa.Connection, version_column: sa.Column[Any]) -> int:
    if not sa.inspect(connection).has_table(version_column.table.name):
        return EMPTY_DATABASE_VERSION
    version = str(connection.scalar(sa.select(sa.func.max(version_column))) or EMPTY_DATABASE_VERSION)
    # An unknown form of version is refused like a newer one.
    return int(version) if version.isdecimal() else sys.maxsize


def _write_version(connection: sa.Connection, version_column: sa.Column[Any], version: int) -> None:
    table = version_column.table
    # Released versions compare a text column as strings, so it needs the leading zeros.
    value = version if isinstance(version_column.type, sa.Integer) else f"{version:04d}"
    table.create(connection, checkfirst=True)
    connection.execute(table.delete())
    connection.execute(table.insert().values({version_column: value}))
