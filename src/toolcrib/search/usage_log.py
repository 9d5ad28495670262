"""Records which queries led to which documents. It cannot be rebuilt, so it is in the state directory."""

import sqlite3
from typing import NamedTuple

from toolcrib.formatting import truncate_text
from toolcrib.search.cache_database import CacheDatabase
from toolcrib.search.tokenizer import get_key_term
from toolcrib.settings import Settings
from toolcrib.storage.sqlite import begin_transaction

MAX_USAGE_RECORDS = 2000
_MAX_IDLE_DAYS = 365
_MAX_QUERY_LENGTH = 600
_SCHEMA = """
CREATE TABLE uses (id INTEGER PRIMARY KEY AUTOINCREMENT, query TEXT NOT NULL, key INTEGER NOT NULL, UNIQUE (query, key))
"""


class UsageRecord(NamedTuple):
    query: str
    key_term: int


class UsageCursor(NamedTuple):
    """A reader's position in the log. The default is the start."""

    database_generation: int = 0
    last_row_id: int = 0


class UsageLog:
    """The latest `MAX_USAGE_RECORDS` records of one index."""

    def __init__(self, settings: Settings, name: str) -> None:
        path = settings.state_directory / "searches" / f"{name}.db"
        self._database = CacheDatabase(path, _SCHEMA, format_version=1, max_idle_days=_MAX_IDLE_DAYS)

    def add_record(self, query: str, document_key: str) -> None:
        stored_query = truncate_text(query, _MAX_QUERY_LENGTH).encode(errors="replace").decode()
        self._database.run_with_connection(_insert_record, UsageRecord(stored_query, get_key_term(document_key)))

    def read_new_records(self, cursor: UsageCursor) -> tuple[UsageCursor, list[UsageRecord]]:
        """Return the next cursor and the records after `cursor`, or all records if the database was recreated."""
        if not self._database.path.exists():
            return UsageCursor(), []
        return self._database.run_with_connection(self._select_records, cursor)

    def close(self) -> None:
        self._database.close()

    def _select_records(
        self, connection: sqlite3.Connection, cursor: UsageCursor
    ) -> tuple[UsageCursor, list[UsageRecord]]:
        generation = self._database.generation
        last_row_id = cursor.last_row_id if cursor.database_generation == generation else 0
        rows = connection.execute("SELECT id, query, key FROM uses WHERE id > ? ORDER BY id", (last_row_id,)).fetchall()
        if rows:
            last_row_id = rows[-1][0]
        return UsageCursor(generation, last_row_id), [UsageRecord(query, key_term) for _, query, key_term in rows]


def _insert_record(connection: sqlite3.Connection, record: UsageRecord) -> None:
    with begin_transaction(connection):
        connection.execute("REPLACE INTO uses VALUES (NULL, ?, ?)", record)
        delete_oldest = "DELETE FROM uses WHERE id <= (SELECT id FROM uses ORDER BY id DESC LIMIT 1 OFFSET ?)"
        connection.execute(delete_oldest, (MAX_USAGE_RECORDS,))
