"""Stores earlier versions of items, so that an overwritten or deleted item can be restored."""

import time
from datetime import timedelta
from typing import NamedTuple

import msgspec

from toolcrib.items.models import ItemBundle, ItemLocation
from toolcrib.items.signature_line import detach_signature
from toolcrib.settings import Settings
from toolcrib.storage.sqlite import SqliteDatabase

RETENTION_DAYS = 30
MAX_VERSIONS_PER_ITEM = 20
MAX_TOTAL_BYTES = 512 * 2**20
# The age and size limits are enforced after this many versions, and after each version that is this large.
_PRUNE_INTERVAL = 50
_LARGE_VERSION_BYTES = 2**20

_MIGRATIONS = [
    """CREATE TABLE versions (
        id INTEGER PRIMARY KEY, space TEXT NOT NULL, item_type TEXT NOT NULL, item_id TEXT NOT NULL,
        category TEXT NOT NULL, digest TEXT NOT NULL, time REAL NOT NULL, bundle BLOB NOT NULL,
        UNIQUE (space, item_type, item_id, digest))"""
]
_ITEM_VERSIONS_SQL = "FROM versions WHERE space = ? AND item_type = ? AND item_id = ? ORDER BY id DESC"


class HistoryEntry(NamedTuple):
    digest: str
    time: float
    category: str
    # The stored form, which includes the signature line.
    bundle: ItemBundle


class VersionHistory:
    """The stored versions of all items.

    In each method, `space` is not the name of a space: it is the key of a project, or the path of the user space.
    """

    def __init__(self, settings: Settings) -> None:
        self._database = SqliteDatabase(settings.state_directory / "history.db", _MIGRATIONS)

    def record_version(self, space: str, location: ItemLocation, stored: ItemBundle) -> None:
        """Add `stored` as the newest version. It replaces an earlier version that has the same digest."""
        item_key = (space, location.item_type, location.id)
        digest = detach_signature(stored).bundle.digest
        encoded_bundle = _encode_bundle(stored)
        with self._database.begin_transaction():
            [(row_id,)] = self._database.execute_sql(
                "INSERT OR REPLACE INTO versions VALUES (NULL,?,?,?,?,?,?,?) RETURNING id",
                *item_key,
                location.category,
                digest,
                time.time(),
                encoded_bundle,
            )
            excess_versions_sql = f"SELECT id {_ITEM_VERSIONS_SQL} LIMIT -1 OFFSET {MAX_VERSIONS_PER_ITEM}"
            self._database.execute_sql(f"DELETE FROM versions WHERE id IN ({excess_versions_sql})", *item_key)
            if row_id % _PRUNE_INTERVAL == 0 or len(encoded_bundle) > _LARGE_VERSION_BYTES:
                self._prune_versions()

    def list_versions(self, space: str, item_type: str, item_id: str) -> list[HistoryEntry]:
        """Return the versions of an item, newest first."""
        rows = self._database.execute_sql(f"SELECT * {_ITEM_VERSIONS_SQL}", space, item_type, item_id)
        return [
            HistoryEntry(row["digest"], row["time"], row["category"], _decode_bundle(row["bundle"], item_id, item_type))
            for row in rows
        ]

    def close(self) -> None:
        self._database.close()

    def _prune_versions(self) -> None:
        """Delete the versions that have expired, and the oldest ones that exceed `MAX_TOTAL_BYTES`."""
        self._database.execute_sql(
            """DELETE FROM versions WHERE id IN (
                SELECT id FROM (SELECT id, time, sum(length(bundle)) OVER (ORDER BY id DESC) AS total FROM versions)
                WHERE time < ? OR total > ?)""",
            time.time() - timedelta(days=RETENTION_DAYS).total_seconds(),
            MAX_TOTAL_BYTES,
        )


def _encode_bundle(bundle: ItemBundle) -> bytes:
    fields = [bundle.main_file, dict(bundle.files), bundle.is_directory, sorted(bundle.executable_files)]
    return msgspec.msgpack.encode(fields)


def _decode_bundle(data: bytes, item_id: str, item_type: str) -> ItemBundle:
    main_file, files, is_directory, executable_files = msgspec.msgpack.decode(data)
    return ItemBundle(item_id, item_type, main_file, files, is_directory, frozenset(executable_files))
