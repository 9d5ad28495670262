"""Embeds the backlog: the indexed documents that have no vectors from the current model."""

import os
import sqlite3
import threading
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from toolcrib.errors import CribError
from toolcrib.search import index_store
from toolcrib.search.cache_database import CacheDatabase
from toolcrib.search.document import SearchDocument
from toolcrib.search.replica import ReplicaCache
from toolcrib.search.vectors import VectorCache

_BATCH_SIZE = 64
_MAX_THREADS = 4
# A search embeds the backlog itself if that takes about a second. Texts in the vector cache do not count.
_MAX_INLINE_CHARACTERS = 60_000
_MAX_INLINE_DOCUMENTS = 10_000
# `close` waits for this much background work, or commands that search once would never finish a backlog.
_MIN_PROGRESS_BATCHES = 4
_MIN_PROGRESS_TIMEOUT_SECONDS = 3


class BacklogEmbedder:
    """Embeds the backlog during a search or in the background. The database is not locked while the model runs."""

    def __init__(self, database: CacheDatabase, replicas: ReplicaCache, vector_cache: VectorCache) -> None:
        self._database = database
        self._replicas = replicas
        self._vector_cache = vector_cache
        self._embedder = vector_cache.embedder
        # Held while the background thread runs.
        self._worker_lock = threading.Lock()
        # Unset only while the background thread has yet to finish `_MIN_PROGRESS_BATCHES`.
        self._has_min_progress = threading.Event()
        self._has_min_progress.set()
        self._is_closed = False

    def embed_if_quick(self, groups: Collection[str] | None) -> bool:
        """Embed the backlog of `groups` and return True, unless the model is not ready or that would take long."""
        if not self._embedder.ensure_ready():
            return False
        document_ids = self._list_backlog(groups)
        # While the background thread runs, a search would only repeat its work, so it takes at most one batch.
        max_documents = _BATCH_SIZE if self._worker_lock.locked() else _MAX_INLINE_DOCUMENTS
        if len(document_ids) > max_documents:
            return False
        batches = _split_batches(document_ids)
        character_count = 0
        for batch in batches:
            documents = self._database.run_with_connection(index_store.read_documents, batch)
            character_count += self._vector_cache.count_uncached_characters(list(documents.values()))
            if character_count > _MAX_INLINE_CHARACTERS:
                return False
        for batch in batches:
            self._embed_batch(batch)
        return True

    def start_worker(self) -> None:
        """Embed the backlog in a background thread, unless one is running."""
        if self._worker_lock.acquire(blocking=False):
            # `close` must not wait for a download.
            if self._embedder.ensure_ready():
                self._has_min_progress.clear()
            threading.Thread(target=self._run_worker, name="toolcrib-index", daemon=True).start()

    def embed_all(self, report_progress: Callable[[int, int], None] | None) -> None:
        with ThreadPoolExecutor(min(_MAX_THREADS, os.process_cpu_count() or 1)) as executor:
            document_ids = self._list_backlog(None)
            embedded_count = 0
            for batch_size in executor.map(self._embed_batch, _split_batches(document_ids)):
                embedded_count += batch_size
                if report_progress:
                    report_progress(embedded_count, len(document_ids))

    def close(self) -> None:
        self._has_min_progress.wait(_MIN_PROGRESS_TIMEOUT_SECONDS)
        self._is_closed = True

    def _run_worker(self) -> None:
        try:
            # This thread has no caller to report to, and the next search meets the same error.
            with suppress(CribError, OSError, sqlite3.Error):
                while not self._is_closed and self._embedder.ensure_ready(wait=True):
                    batches = _split_batches(self._list_backlog(None))
                    if not batches:
                        break
                    for batch_count, batch in enumerate(batches, 1):
                        self._embed_batch(batch)
                        if batch_count == _MIN_PROGRESS_BATCHES:
                            self._has_min_progress.set()
        finally:
            self._has_min_progress.set()
            self._worker_lock.release()

    def _list_backlog(self, groups: Collection[str] | None) -> list[int]:
        return self._database.run_with_connection(self._read_backlog, self._embedder.get_fingerprint(), groups)

    def _read_backlog(
        self, connection: sqlite3.Connection, fingerprint: str, groups: Collection[str] | None
    ) -> list[int]:
        return self._replicas.get_replica(connection, fingerprint).list_unembedded_ids(groups)

    def _embed_batch(self, document_ids: list[int]) -> int:
        """Compute and store the vectors of `document_ids`, and return the number of ids."""
        if not self._is_closed:
            fingerprint = self._embedder.get_fingerprint()
            source_connection, documents = self._database.run_with_connection(_read_batch, document_ids)
            matrices = self._vector_cache.get_document_vectors(list(documents.values()))
            rows = [
                (document_id, len(matrix), matrix.tobytes())
                for document_id, matrix in zip(documents, matrices, strict=True)
            ]
            if not self._is_closed:
                self._database.run_with_connection(_write_batch, source_connection, fingerprint, rows)
        return len(document_ids)


def _split_batches(document_ids: list[int]) -> list[list[int]]:
    return [document_ids[start : start + _BATCH_SIZE] for start in range(0, len(document_ids), _BATCH_SIZE)]


def _read_batch(
    connection: sqlite3.Connection, document_ids: list[int]
) -> tuple[sqlite3.Connection, dict[int, SearchDocument]]:
    return connection, index_store.read_documents(connection, document_ids)


def _write_batch(
    connection: sqlite3.Connection,
    source_connection: sqlite3.Connection,
    fingerprint: str,
    rows: list[tuple[int, int, bytes]],
) -> None:
    # If the database was recreated after the read, the same ids now belong to other documents.
    if connection is source_connection:
        index_store.write_vectors(connection, fingerprint, rows)
