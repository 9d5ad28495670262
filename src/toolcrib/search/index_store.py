"""The SQL of the index.

Rows are only inserted and deleted, and their ids only increase, so a reader can cheaply read what has changed. An
owner is a source of documents, usually an item's path. Its version is a string that the writer chooses.
"""

import json
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from toolcrib.search.cache_database import ChecksumError
from toolcrib.search.document import SearchDocument, SearchHit
from toolcrib.search.payload import ItemPayload
from toolcrib.search.tokenizer import encode_term_weights
from toolcrib.storage.sqlite import begin_transaction

# Increase it after any change to the schema, the payload, `encode_term_weights`, `list_embedding_texts` or the
# documents of an unchanged item.
FORMAT_VERSION = 6
MAX_REMOVAL_RECORDS = 10_000
SCHEMA = f"""
CREATE TABLE owners (owner BLOB PRIMARY KEY, version BLOB NOT NULL) WITHOUT ROWID;
CREATE TABLE documents (
    id INTEGER PRIMARY KEY AUTOINCREMENT, owner BLOB NOT NULL, group_name TEXT NOT NULL, sequence BLOB,
    terms BLOB NOT NULL, hit BLOB NOT NULL, content BLOB NOT NULL, sort_key BLOB
);
CREATE INDEX documents_by_owner ON documents (owner);
CREATE INDEX documents_by_sort_key ON documents (group_name, sort_key);
CREATE TABLE vectors (
    id INTEGER PRIMARY KEY AUTOINCREMENT, model TEXT NOT NULL, document INTEGER NOT NULL UNIQUE,
    count INTEGER NOT NULL, data BLOB NOT NULL
);
CREATE TABLE removals (id INTEGER PRIMARY KEY AUTOINCREMENT, document INTEGER NOT NULL);
CREATE TRIGGER removed AFTER DELETE ON documents BEGIN
    DELETE FROM vectors WHERE document = old.id;
    INSERT INTO removals (document) VALUES (old.id);
    DELETE FROM removals WHERE id <= last_insert_rowid() - {MAX_REMOVAL_RECORDS};
END
"""
# Its parameters are a group and a JSON array of the owners to exclude.
_DOCUMENTS_IN_GROUP = """documents WHERE group_name = ? AND id NOT IN (
    SELECT id FROM documents WHERE owner IN (SELECT CAST(value AS BLOB) FROM json_each(?)))"""
_CHECKSUM_BYTES = 4
# The `hit` column holds a key, a name and a payload.
_HIT_DECODER = msgspec.json.Decoder(tuple[str, str, ItemPayload | None])


class OwnerUpdate(NamedTuple):
    version: str
    # They replace all of the owner's documents.
    documents: Sequence[SearchDocument]


# By owner. None removes the owner.
type OwnerUpdates = Mapping[str, OwnerUpdate | None]
type UpdateRevalidator = Callable[[OwnerUpdates], OwnerUpdates]


class DocumentCounts(NamedTuple):
    with_sort_key: int
    total: int


def read_owner_versions(connection: sqlite3.Connection) -> dict[str, str]:
    rows = connection.execute("SELECT owner, version FROM owners")
    return {_decode_text(owner): _decode_text(_verify_checksum(version)) for owner, version in rows}


def write_updates(
    connection: sqlite3.Connection, updates: OwnerUpdates, revalidate: UpdateRevalidator | None
) -> OwnerUpdates:
    with begin_transaction(connection):
        if revalidate:
            updates = revalidate(updates)
        for owner, update in updates.items():
            _write_owner(connection, _encode_text(owner), update)
    return updates


def write_vectors(connection: sqlite3.Connection, fingerprint: str, rows: Iterable[tuple[int, int, bytes]]) -> None:
    """Store `(document id, vector count, vector bytes)` rows. Skip a document that no longer exists."""
    values = [(fingerprint, count, _add_checksum(data), document_id) for document_id, count, data in rows]
    with begin_transaction(connection):
        connection.executemany("REPLACE INTO vectors SELECT NULL, ?, id, ?, ? FROM documents WHERE id = ?", values)


def iter_entries(
    connection: sqlite3.Connection, after_id: int
) -> Iterator[tuple[int, str, Sequence[str] | None, bytes]]:
    """Yield `(document id, group, sequence, term weights)` for each document after `after_id`."""
    select = "SELECT id, group_name, sequence, terms FROM documents WHERE id > ? ORDER BY id"
    for document_id, group, sequence, terms in connection.execute(select, (after_id,)):
        yield document_id, group, _decode_json(sequence) if sequence else None, _verify_checksum(terms)


def iter_vectors(
    connection: sqlite3.Connection, fingerprint: str, after_id: int
) -> Iterator[tuple[int, int, int, bytes]]:
    """Yield `(row id, document id, vector count, vector bytes)` for each row after `after_id`."""
    select = "SELECT id, document, count, data FROM vectors WHERE id > ? AND model = ? ORDER BY id"
    for row_id, document_id, count, data in connection.execute(select, (after_id, fingerprint)):
        yield row_id, document_id, count, _verify_checksum(data)


def read_last_removal_id(connection: sqlite3.Connection) -> int:
    return int(connection.execute("SELECT coalesce(max(id), 0) FROM removals").fetchone()[0])


def list_removed_documents(connection: sqlite3.Connection, after_removal_id: int) -> list[int]:
    rows = connection.execute("SELECT document FROM removals WHERE id > ?", (after_removal_id,))
    return [document_id for (document_id,) in rows]


def read_documents(connection: sqlite3.Connection, document_ids: Iterable[int]) -> dict[int, SearchDocument]:
    """Return the documents that still exist, with only the fields that embedding needs."""
    select = "SELECT id, content FROM documents WHERE id IN (SELECT value FROM json_each(?))"
    rows = connection.execute(select, (json.dumps(list(document_ids)),))
    # `content` holds the name, text, detail and phrases. Embedding does not need the key.
    return {document_id: SearchDocument("", *_decode_json(content)) for document_id, content in rows}


def read_hit(connection: sqlite3.Connection, document_id: int, score: float) -> SearchHit | None:
    row = connection.execute("SELECT group_name, hit FROM documents WHERE id = ?", (document_id,)).fetchone()
    return _decode_hit(row[0], row[1], score) if row else None


def list_hits(connection: sqlite3.Connection, groups: Iterable[str]) -> list[SearchHit]:
    select = "SELECT group_name, hit FROM documents WHERE group_name IN (SELECT value FROM json_each(?)) ORDER BY id"
    return [_decode_hit(group, data, 0) for group, data in connection.execute(select, (json.dumps(list(groups)),))]


def count_documents(connection: sqlite3.Connection, group: str, excluded_owners: Sequence[str]) -> DocumentCounts:
    select = f"SELECT count(sort_key), count(*) FROM {_DOCUMENTS_IN_GROUP}"
    return DocumentCounts(*connection.execute(select, (group, json.dumps(excluded_owners))).fetchone())


def list_highest_sort_keys(
    connection: sqlite3.Connection, group: str, excluded_owners: Sequence[str], limit: int
) -> list[tuple[bytes, int]]:
    select = f"SELECT sort_key, id FROM {_DOCUMENTS_IN_GROUP} AND sort_key NOT NULL ORDER BY sort_key DESC LIMIT ?"
    return connection.execute(select, (group, json.dumps(excluded_owners), limit)).fetchall()


def count_embedding_progress(connection: sqlite3.Connection, fingerprint_prefix: str) -> tuple[int, int]:
    """Return the number of documents, and of those with vectors from a model that has `fingerprint_prefix`."""
    select = "SELECT (SELECT count(*) FROM documents), (SELECT count(*) FROM vectors WHERE instr(model, ?) = 1)"
    document_count, embedded_count = connection.execute(select, (fingerprint_prefix,)).fetchone()
    return document_count, embedded_count


def _write_owner(connection: sqlite3.Connection, owner: bytes, update: OwnerUpdate | None) -> None:
    if update is None:
        connection.execute("DELETE FROM owners WHERE owner = ?", (owner,))
        new_rows = []
    else:
        connection.execute("REPLACE INTO owners VALUES (?, ?)", (owner, _add_checksum(_encode_text(update.version))))
        new_rows = [(owner, *_encode_document(document)) for document in update.documents]
    stored_rows = connection.execute("SELECT * FROM documents WHERE owner = ? ORDER BY id", (owner,))
    # Every process that shares the index reports the same edit. Unchanged rows keep their ids, and so their vectors.
    if new_rows != [row[1:] for row in stored_rows]:
        connection.execute("DELETE FROM documents WHERE owner = ?", (owner,))
        connection.executemany("INSERT INTO documents VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", new_rows)


def _encode_document(document: SearchDocument) -> tuple[str, bytes | None, bytes, bytes, bytes, bytes | None]:
    """Return the columns of `documents` that follow `owner`."""
    # A payload holds front matter, and YAML has values that JSON lacks.
    payload = msgspec.to_builtins(document.payload, enc_hook=str)
    return (
        document.group,
        _encode_json(document.sequence) if document.sequence else None,
        _add_checksum(encode_term_weights(document)),
        _encode_json([document.key, document.name, payload]),
        _encode_json([document.name, document.text, document.detail, document.phrases]),
        _encode_text(document.sort_key) if document.sort_key else None,
    )


def _decode_hit(group: str, data: bytes, score: float) -> SearchHit:
    try:
        key, name, payload = _HIT_DECODER.decode(_verify_checksum(data))
    except msgspec.DecodeError:
        # Only the slower standard decoder accepts a lone surrogate or NaN.
        key, name, payload = msgspec.convert(_decode_json(data), _HIT_DECODER.type)
    return SearchHit(key, name, group, score, payload)


def _encode_json(value: Any) -> bytes:
    # `msgspec.json` rejects the lone surrogates that a file name may contain.
    return _add_checksum(json.dumps(value).encode())


def _decode_json(data: bytes) -> Any:
    return json.loads(_verify_checksum(data).decode())


def _add_checksum(data: bytes) -> bytes:
    """Prefix a CRC, because a long value spills onto overflow pages, where SQLite does not detect corruption."""
    return zlib.crc32(data).to_bytes(_CHECKSUM_BYTES) + data


def _verify_checksum(stored_value: bytes) -> bytes:
    """Return `stored_value` without its checksum."""
    data = stored_value[_CHECKSUM_BYTES:]
    if _add_checksum(data) != stored_value:
        raise ChecksumError("a value in the search index does not match its checksum")
    return data


def _encode_text(text: str) -> bytes:
    # A file name need not be valid Unicode.
    return text.encode(errors="surrogatepass")


def _decode_text(data: bytes) -> str:
    return data.decode(errors="surrogatepass")
