"""Opens the registry's database and runs SQL text in its transactions."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from toolcrib.errors import CribError, ErrorCode
from toolcrib.registry.store.migrations import MIGRATIONS, VERSION_COLUMN
from toolcrib.settings import Settings
from toolcrib.storage.sql import SqlDatabase, parse_database_url

# A result row, whose attributes are its columns.
type Row = Any


class SqlSession:
    """Runs statements with named parameters in one transaction."""

    def __init__(self, connection: sa.Connection) -> None:
        self.connection = connection

    def execute_sql(self, statement: str, /, **parameters: Any) -> Sequence[Row]:
        """Run `statement` and return its rows. A list parameter is expanded for use after `IN`."""
        list_names = [name for name, value in parameters.items() if isinstance(value, list)]
        list_bindings: list[sa.BindParameter[Any]] = [sa.bindparam(name, expanding=True) for name in list_names]
        # SQLAlchemy types an empty list as integers, which PostgreSQL does not compare with text.
        parameters |= {name: [None] for name in list_names if not parameters[name]}
        result = self.connection.execute(sa.text(statement).bindparams(*list_bindings), parameters)
        return result.all() if result.returns_rows else []

    def fetch_column(self, statement: str, /, **parameters: Any) -> list[Any]:
        """Run `statement` and return the first value of each row."""
        return [row[0] for row in self.execute_sql(statement, **parameters)]

    def execute_many(self, statement: str, parameter_sets: Sequence[dict[str, Any]]) -> None:
        if parameter_sets:
            self.connection.execute(sa.text(statement), parameter_sets)

    def get_setting(self, name: str) -> str | None:
        values = self.fetch_column("SELECT value FROM settings WHERE name = :name", name=name)
        return values[0] if values else None

    def set_setting(self, name: str, value: str) -> None:
        statement = "INSERT INTO settings VALUES (:name, :value) ON CONFLICT (name) DO UPDATE SET value = :value"
        self.execute_sql(statement, name=name, value=value)


class RegistryDatabase:
    """The connection to the database, which is migrated when it is opened.

    `location` is a PostgreSQL URL, or the path or URL of a SQLite file. The default is the embedded registry.
    """

    def __init__(self, settings: Settings, location: str | None = None) -> None:
        url = parse_database_url(location or str(settings.state_directory / "registry.db"))
        if url is None:
            message = "the database is not a SQLite file or a PostgreSQL URL"
            raise CribError(ErrorCode.INVALID, message, "give a path, or postgresql://user@host/name")
        self._database = SqlDatabase(
            url,
            "the registry's database",
            "check that it is running, is writable and has free space; PostgreSQL needs pgvector 0.7 or later",
            # The generic plan of a prepared statement ignores how rare a term is and how few rows are requested.
            prepare_statements=False,
        )
        self.is_postgres = self._database.is_postgres
        self._database.apply_migrations(MIGRATIONS, VERSION_COLUMN)

    @contextmanager
    def begin_read(self) -> Iterator[SqlSession]:
        with self._database.begin_transaction() as connection:
            yield SqlSession(connection)

    @contextmanager
    def begin_write(self, *, exclusive: bool = False) -> Iterator[SqlSession]:
        """Commit when the block ends. No two `exclusive` transactions overlap, and on SQLite no two at all."""
        with self._database.begin_write_transaction(exclusive=exclusive) as connection:
            yield SqlSession(connection)

    def close(self) -> None:
        self._database.close()
