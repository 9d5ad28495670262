"""Reads and writes the `versions` and `files` tables. A version's files are never changed or removed."""

import time

from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import format_timestamp
from toolcrib.items.models import ItemBundle
from toolcrib.registry.schemas import Release
from toolcrib.registry.store.database import Row, SqlSession
from toolcrib.registry.versions import parse_version
from toolcrib.trust.signatures import ItemSignature


def insert_version(
    session: SqlSession,
    item_row: Row,
    version: str,
    bundle: ItemBundle,
    signature: ItemSignature,
    *,
    publisher: str,
    category: str,
) -> Row:
    columns = {
        "item": item_row.id,
        "version": version,
        "digest": signature.hash,
        "signer": signature.signer,
        "publisher": publisher,
        "category": category,
        "main": bundle.main_file,
        "folder": bundle.is_directory,
        "state": "published",
        "reason": "",
        "time": time.time(),
    }
    placeholders = ", ".join(f":{name}" for name in columns)
    statement = f"INSERT INTO versions ({', '.join(columns)}) VALUES ({placeholders}) RETURNING *"
    [version_row] = session.execute_sql(statement, **columns)
    files = [
        {"version": version_row.id, "path": path, "executable": path in bundle.executable_files, "data": content}
        for path, content in bundle.files.items()
    ]
    session.execute_many("INSERT INTO files VALUES (:version, :path, :executable, :data)", files)
    return version_row


def list_version_rows(session: SqlSession, item_row: Row) -> list[Row]:
    """Return the item's versions in every state, newest first."""
    rows = session.execute_sql("SELECT * FROM versions WHERE item = :item", item=item_row.id)
    return sorted(rows, key=lambda row: parse_version(row.version), reverse=True)


def get_version_row(session: SqlSession, item_row: Row, version: str) -> Row:
    statement = "SELECT * FROM versions WHERE item = :item AND version = :version"
    rows = session.execute_sql(statement, item=item_row.id, version=version)
    if not rows:
        hint = f"`toolcrib registry versions {item_row.name}` lists them"
        raise CribError(ErrorCode.NOT_FOUND, f"the registry has no version {version} of {item_row.name}", hint)
    return rows[0]


def read_bundle(session: SqlSession, item_row: Row, version_row: Row) -> ItemBundle:
    rows = session.execute_sql("SELECT * FROM files WHERE version = :version ORDER BY path", version=version_row.id)
    files = {row.path: bytes(row.data) for row in rows}
    executable_files = frozenset(row.path for row in rows if row.executable)
    is_directory = bool(version_row.folder)
    return ItemBundle(item_row.name, item_row.item_type, version_row.main, files, is_directory, executable_files)


def build_release(row: Row) -> Release:
    publish_time = format_timestamp(row.time)
    return Release(row.version, row.digest, row.signer, row.publisher, publish_time, row.state, row.reason)
