"""The documents' embeddings. A database holds those of one model: that of the process which started last."""

import heapq
import threading
from contextlib import suppress

import msgspec
import numpy as np

from toolcrib.errors import CribError
from toolcrib.registry.schemas import Match
from toolcrib.registry.store.database import RegistryDatabase, SqlSession
from toolcrib.registry.store.sections import SECTIONS
from toolcrib.search.arrays import compute_dot_products
from toolcrib.search.document import SearchDocument, Vectors
from toolcrib.search.embedder import Embedder, get_embedder
from toolcrib.search.vectors import dequantize_vectors, embed_documents, quantize_vectors
from toolcrib.settings import Settings

_EMBEDDING_BATCH_SIZE = 64
_SCAN_BATCH_SIZE = 4096
# The largest `hnsw.ef_search` that pgvector accepts.
_MAX_HNSW_SEARCH_WIDTH = 1000


class VectorTable:
    """Computes, stores and searches the vectors. Without a model it does nothing, and documents stay unembedded.

    `documents.vectors` holds all of a document's quantized vectors. On PostgreSQL, `documents.embedding` also holds the
    first one for pgvector's HNSW (approximate nearest neighbour) indexes, one for each section. SQLite scans the table
    instead.
    """

    def __init__(self, settings: Settings, database: RegistryDatabase) -> None:
        self._settings = settings
        self._database = database
        # A process switches the database to each model at most once, so two processes never alternate.
        self._activated_fingerprint = ""
        self._background_lock = threading.Lock()

    def embed_in_background(self) -> None:
        """Start a thread for `embed_pending_documents` unless one is running, so a slow model delays no request."""
        if self._background_lock.acquire(blocking=False):
            threading.Thread(target=self._run_background_job, name="toolcrib-registry-embedding", daemon=True).start()

    def embed_pending_documents(self) -> None:
        """Embed every document that has no vectors. Wait for the model, or raise `unavailable`."""
        if embedder := get_embedder(self._settings):
            while self._activate_model(embedder) and self._embed_batch(embedder):
                pass

    def find_nearest_documents(self, query: str, sections: list[int], limit: int) -> list[int]:
        """Return the ids of the documents in `sections` that are most similar to `query`, best first."""
        embedder = get_embedder(self._settings)
        if not (embedder and embedder.ensure_ready() and self._activate_model(embedder)):
            return []
        # The embedded registry starts no background job, so a search embeds some of the pending documents.
        if not self._background_lock.locked():
            self._embed_batch(embedder)
        query_vector = embedder.embed_texts([query])[0]
        with self._database.begin_read() as session:
            if self._database.is_postgres:
                return _search_hnsw_indexes(session, query_vector, sections, limit)
            return _scan_vectors(session, query_vector, sections, limit)

    def _run_background_job(self) -> None:
        try:
            with suppress(CribError):
                self.embed_pending_documents()
        finally:
            self._background_lock.release()

    def _activate_model(self, embedder: Embedder) -> bool:
        """Switch the database to `embedder` on first use. Return False if another process has switched it since."""
        fingerprint = embedder.get_fingerprint()
        with self._database.begin_read() as session:
            is_active = session.get_setting("model") == fingerprint
        if not is_active and fingerprint != self._activated_fingerprint:
            self._reset_vectors(embedder)
            is_active = True
        self._activated_fingerprint = fingerprint
        return is_active

    def _reset_vectors(self, embedder: Embedder) -> None:
        # Any text shows the length of the model's vectors.
        dimension_count = embedder.embed_texts(["size"]).shape[1]
        with self._database.begin_write(exclusive=True) as session:
            if session.get_setting("model") == embedder.get_fingerprint():
                return
            session.set_setting("model", embedder.get_fingerprint())
            if not self._database.is_postgres:
                session.execute_sql("UPDATE documents SET vectors = NULL")
                return
            for section in SECTIONS:
                session.execute_sql(f"DROP INDEX IF EXISTS meanings_{section}")
            session.execute_sql("UPDATE documents SET vectors = NULL, embedding = NULL")
            for statement in build_hnsw_index_statements(dimension_count):
                session.execute_sql(statement)

    def _embed_batch(self, embedder: Embedder) -> bool:
        """Embed the next pending documents. Return False if there were none."""
        with self._database.begin_read() as session:
            rows = session.execute_sql(
                f"SELECT id, body FROM documents WHERE vectors IS NULL ORDER BY id LIMIT {_EMBEDDING_BATCH_SIZE}"
            )
        if not rows:
            return False
        matches = [msgspec.json.decode(row.body, type=Match) for row in rows]
        documents = [SearchDocument("", match.id, match.text, match.detail, tuple(match.phrases)) for match in matches]
        updates = [
            {"id": row.id, "vectors": quantize_vectors(vectors).tobytes(), "embedding": str(vectors[0].tolist())}
            for row, vectors in zip(rows, embed_documents(self._settings, documents), strict=True)
        ]
        assignments = "vectors = :vectors"
        if self._database.is_postgres:
            assignments += ", embedding = CAST(:embedding AS halfvec)"
        with self._database.begin_write(exclusive=True) as session:
            if session.get_setting("model") == embedder.get_fingerprint():
                session.execute_many(f"UPDATE documents SET {assignments} WHERE id = :id", updates)
        return True


def build_hnsw_index_statements(dimension_count: int) -> list[str]:
    """Return one statement for each section. No migration creates these, as `dimension_count` depends on the model."""
    return [
        f"CREATE INDEX meanings_{section} ON documents "
        f"USING hnsw ((embedding::halfvec({dimension_count})) halfvec_ip_ops) WHERE section = {section}"
        for section in SECTIONS
    ]


def _search_hnsw_indexes(session: SqlSession, query_vector: Vectors, sections: list[int], limit: int) -> list[int]:
    # An index scan returns no more rows than this width.
    search_width = min(2 * limit, _MAX_HNSW_SEARCH_WIDTH)
    session.execute_sql("SELECT set_config('hnsw.ef_search', :width, TRUE)", width=str(search_width))
    # pgvector's `<#>` is the negative inner product, so the smallest value is the most similar.
    distances_and_ids = []
    for section in sections:
        statement = (
            f"SELECT embedding::halfvec({len(query_vector)}) <#> CAST(:vector AS halfvec), id FROM documents "
            f"WHERE embedding IS NOT NULL AND section = {section} ORDER BY 1 LIMIT {limit}"
        )
        distances_and_ids += [tuple(row) for row in session.execute_sql(statement, vector=str(query_vector.tolist()))]
    return [document_id for _, document_id in heapq.nsmallest(limit, distances_and_ids)]


def _scan_vectors(session: SqlSession, query_vector: Vectors, sections: list[int], limit: int) -> list[int]:
    # `substr` selects the first vector. The unary plus disables the index on `section`, so SQLite reads in id order
    # and each batch starts where the previous one ended.
    statement = (
        f"SELECT id, substr(vectors, 1, {len(query_vector)}) FROM documents "
        f"WHERE id > :last_id AND vectors NOT NULL AND +section IN :sections ORDER BY id LIMIT {_SCAN_BATCH_SIZE}"
    )
    best_similarities_and_ids: list[tuple[float, int]] = []
    last_id = 0
    while rows := session.execute_sql(statement, last_id=last_id, sections=sections):
        document_ids, blobs = zip(*rows, strict=True)
        vectors = dequantize_vectors(np.frombuffer(b"".join(blobs), np.int8).reshape(len(document_ids), -1))
        similarities = compute_dot_products(query_vector[None], vectors)[0].tolist()
        batch = zip(similarities, document_ids, strict=True)
        best_similarities_and_ids = heapq.nlargest(limit, [*best_similarities_and_ids, *batch])
        last_id = document_ids[-1]
    return [document_id for _, document_id in best_similarities_and_ids]
