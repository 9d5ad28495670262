"""The vectors of a document, and the cache that prevents a text from being embedded twice."""

import hashlib
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import truncate_text
from toolcrib.search.cache_database import CacheDatabase
from toolcrib.search.document import SearchDocument, Vectors
from toolcrib.search.embedder import Embedder, get_embedder, normalize_rows
from toolcrib.search.tokenizer import split_identifier
from toolcrib.settings import Settings
from toolcrib.storage.sqlite import begin_transaction

type QuantizedVectors = NDArray[np.int8]

_SCHEMA = "CREATE TABLE vectors (digest BLOB NOT NULL UNIQUE, vector BLOB NOT NULL)"
_MAX_CACHED_VECTORS = 500_000
_MAX_EMBEDDED_LENGTH = 600
_MAX_EMBEDDED_PHRASES = 16
_INT8_MAX = 127


def list_embedding_texts(document: SearchDocument) -> list[str]:
    """Return the texts that represent `document`: the start of its content, then each of its phrases."""
    content = f"{split_identifier(document.searchable_name)}: {document.text}\n{document.detail}".strip(": \n")
    texts = (content, *document.phrases[:_MAX_EMBEDDED_PHRASES])
    return list(dict.fromkeys(truncate_text(text, _MAX_EMBEDDED_LENGTH) for text in texts))


def embed_documents(settings: Settings, documents: Sequence[SearchDocument]) -> list[Vectors]:
    """Return a matrix for each document, with a row for each of `list_embedding_texts`. This waits for the model."""
    embedder = get_embedder(settings)
    if embedder is None:
        hint = "set `model` in the [search] table of config.toml"
        raise CribError(ErrorCode.UNAVAILABLE, "embeddings are turned off", hint)
    with closing(VectorCache(settings, embedder)) as vector_cache:
        return [dequantize_vectors(vectors) for vectors in vector_cache.get_document_vectors(documents)]


def quantize_vectors(vectors: Vectors) -> QuantizedVectors:
    """Scale each row to the range of `int8`, which keeps its direction in a quarter of the size."""
    largest_components = np.maximum(np.abs(vectors).max(axis=1, keepdims=True), 1e-12)
    return np.asarray(np.rint(vectors * (_INT8_MAX / largest_components)), np.int8)


def dequantize_vectors(vectors: QuantizedVectors) -> Vectors:
    """Reverse `quantize_vectors`, up to rounding."""
    return normalize_rows(vectors)


class VectorCache:
    """Quantized vectors by model and text, shared by all of a user's projects. A cache miss runs the model."""

    def __init__(self, settings: Settings, embedder: Embedder) -> None:
        self.embedder = embedder
        self._database = CacheDatabase(settings.cache_directory / "vectors.db", _SCHEMA, format_version=1)

    def get_document_vectors(self, documents: Sequence[SearchDocument]) -> list[QuantizedVectors]:
        """Return a matrix for each document, with a row for each of `list_embedding_texts`."""
        texts_by_document = [list_embedding_texts(document) for document in documents]
        vectors = iter(self.get_text_vectors([text for texts in texts_by_document for text in texts]))
        return [np.stack(list(islice(vectors, len(texts)))) for texts in texts_by_document]

    def get_text_vectors(self, texts: Sequence[str]) -> list[QuantizedVectors]:
        fingerprint = self.embedder.get_fingerprint()
        vector_by_text = self._database.run_with_connection(_read_vectors, fingerprint, texts)
        if missing_texts := [text for text, vector in vector_by_text.items() if not vector]:
            matrix = quantize_vectors(self.embedder.embed_texts(missing_texts))
            new_vectors = {text: row.tobytes() for text, row in zip(missing_texts, matrix, strict=True)}
            self._database.run_with_connection(_write_vectors, fingerprint, new_vectors)
            vector_by_text |= new_vectors
        return [np.frombuffer(vector_by_text[text], np.int8) for text in texts]

    def count_uncached_characters(self, documents: Sequence[SearchDocument]) -> int:
        """Return the number of characters that the model would process for `get_document_vectors`."""
        texts = [text for document in documents for text in list_embedding_texts(document)]
        vector_by_text = self._database.run_with_connection(_read_vectors, self.embedder.get_fingerprint(), texts)
        return sum(len(text) for text, vector in vector_by_text.items() if not vector)

    def close(self) -> None:
        self._database.close()


def _read_vectors(connection: sqlite3.Connection, fingerprint: str, texts: Sequence[str]) -> dict[str, bytes]:
    """Return the vector of each text, or empty bytes if it is not cached."""
    select = "SELECT coalesce((SELECT vector FROM vectors WHERE digest = ?), x'')"
    return {text: connection.execute(select, (_compute_digest(fingerprint, text),)).fetchone()[0] for text in texts}


def _write_vectors(connection: sqlite3.Connection, fingerprint: str, vector_by_text: dict[str, bytes]) -> None:
    rows = [(_compute_digest(fingerprint, text), vector) for text, vector in vector_by_text.items()]
    with begin_transaction(connection):
        connection.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", rows)
        delete_oldest = "DELETE FROM vectors WHERE rowid <= (SELECT max(rowid) FROM vectors) - ?"
        connection.execute(delete_oldest, (_MAX_CACHED_VECTORS,))


def _compute_digest(fingerprint: str, text: str) -> bytes:
    return hashlib.blake2b(f"{fingerprint}\n{text}".encode(errors="replace"), digest_size=16).digest()
