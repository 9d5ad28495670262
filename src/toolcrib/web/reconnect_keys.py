"""Stores the keys with which an open dashboard page reconnects after a restart.

Each run of the server has its own key, which `web.auth` explains. A key expires unless the running server renews it, so
it needs no cleanup if the process is killed.
"""

import asyncio
import time
from contextlib import closing, suppress
from pathlib import Path
from sqlite3 import Error as DatabaseError

from toolcrib.storage.sqlite import SqliteDatabase

RECONNECT_TIMEOUT_SECONDS = 600
_RENEWAL_INTERVAL_SECONDS = 15
_MIGRATIONS = [
    "CREATE TABLE secret (id INTEGER PRIMARY KEY CHECK (id = 1), value TEXT NOT NULL)",
    """DROP TABLE secret;
    CREATE TABLE reconnect_keys (key TEXT PRIMARY KEY, scope TEXT NOT NULL, renewed_at REAL NOT NULL)""",
]


def is_expired(renewed_at: float) -> bool:
    """Return True if a key has expired. The difference is absolute, in case the clock was set back."""
    return abs(time.time() - renewed_at) > RECONNECT_TIMEOUT_SECONDS


class ReconnectKeyStore:
    """The keys for one `scope`, which identifies the project and the port."""

    def __init__(self, state_directory: Path, scope: str) -> None:
        self._path = state_directory / "dashboard.db"
        self._scope = scope

    def load_keys(self) -> dict[str, float]:
        """Delete the expired keys, and return the time of the last renewal of each remaining key."""
        with closing(SqliteDatabase(self._path, _MIGRATIONS)) as database:
            database.execute_sql(
                "DELETE FROM reconnect_keys WHERE abs(? - renewed_at) > ?", time.time(), RECONNECT_TIMEOUT_SECONDS
            )
            rows = database.execute_sql("SELECT key, renewed_at FROM reconnect_keys WHERE scope = ?", self._scope)
        return {row["key"]: row["renewed_at"] for row in rows}

    def renew_key(self, key: str) -> None:
        with closing(SqliteDatabase(self._path, _MIGRATIONS)) as database:
            database.execute_sql("REPLACE INTO reconnect_keys VALUES (?, ?, ?)", key, self._scope, time.time())

    async def renew_key_until_cancelled(self, key: str) -> None:
        while True:
            await asyncio.sleep(_RENEWAL_INTERVAL_SECONDS)
            # A failed renewal only makes the key expire sooner, so it must not stop the server.
            with suppress(OSError, DatabaseError):
                await asyncio.to_thread(self.renew_key, key)
