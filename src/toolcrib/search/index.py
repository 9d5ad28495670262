"""The search index. Opening and updating it import neither NumPy nor a model."""

import hashlib
import os
import threading
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from toolcrib.json_types import JsonObject
from toolcrib.search import index_store
from toolcrib.search.cache_database import CacheDatabase
from toolcrib.search.config import get_search_settings
from toolcrib.search.document import ExternalDocument, HitPredicate, SearchHit, SearchResults
from toolcrib.search.index_store import DocumentCounts, OwnerUpdates, UpdateRevalidator
from toolcrib.search.usage_log import UsageLog
from toolcrib.settings import Settings
from toolcrib.version import VERSION

if TYPE_CHECKING:
    from toolcrib.search.engine import SearchEngine

_MAX_IDLE_DAYS = 30
_INDEX_NAME_LENGTH = 16


def get_index_path(settings: Settings, name: str) -> Path:
    """Return the file of the index `name`. Each version of Toolcrib has its own."""
    return settings.cache_directory / "index" / f"{name}-{VERSION}.db"


def get_project_index_path(settings: Settings, directory_key: str) -> Path:
    return get_index_path(settings, hashlib.sha256(os.fsencode(directory_key)).hexdigest()[:_INDEX_NAME_LENGTH])


class SearchIndex:
    """A cache that threads and processes share. If its file is lost it is empty, and the writer must refill it."""

    def __init__(self, settings: Settings, path: Path) -> None:
        self._settings = settings
        self._database = CacheDatabase(path, index_store.SCHEMA, index_store.FORMAT_VERSION, _MAX_IDLE_DAYS)
        # The usage log survives an upgrade, so its name has no version.
        self._usage_log = UsageLog(settings, path.stem.removesuffix(f"-{VERSION}"))
        self._engine_lock = threading.Lock()
        self._engine: SearchEngine | None = None

    def search_documents(
        self,
        query: str,
        limit: int = 5,
        *,
        groups: Collection[str] | None = None,
        accept_hit: HitPredicate | None = None,
        external_documents: Sequence[ExternalDocument] = (),
    ) -> SearchResults:
        """Return the best hits among the documents in `groups` and `external_documents` that `accept_hit` accepts.

        `accept_hit` is called in rank order. If it rejects many hits, it is called again from the top of a deeper
        ranking.
        """
        return self._get_engine().search_documents(query, limit, groups, accept_hit, external_documents)

    def update_documents(self, updates: OwnerUpdates, revalidate: UpdateRevalidator | None = None) -> OwnerUpdates:
        """Apply `updates` in one transaction, and return those that were written.

        `revalidate` may replace them. It is called once no other process can write.
        """
        if not updates:
            return {}
        return self._database.run_with_connection(index_store.write_updates, updates, revalidate)

    def embed_all(self, report_progress: Callable[[int, int], None] | None = None) -> None:
        """Wait for the model and embed every document. `report_progress` takes the finished and the total count."""
        self._get_engine().embed_all(report_progress)

    def record_usage(self, query: str, document_key: str) -> None:
        """Record that a search for `query` was followed by a successful run of the tool with `document_key`."""
        self._usage_log.add_record(query, document_key)

    def get_owner_versions(self) -> dict[str, str]:
        return self._database.run_with_connection(index_store.read_owner_versions)

    def get_generation(self) -> int:
        """Return a number that changes when the file is recreated. It costs two `stat` calls."""
        self._settings.ensure_cache()
        return self._database.run_with_connection(lambda _: self._database.generation)

    def get_hit(self, document_id: int) -> SearchHit | None:
        """Return the document as a hit with a score of 0, or None if it was removed."""
        return self._database.run_with_connection(index_store.read_hit, document_id, 0)

    def list_hits(self, groups: Collection[str]) -> list[SearchHit]:
        """Return every document in `groups` as a hit with a score of 0."""
        return self._database.run_with_connection(index_store.list_hits, groups)

    def list_highest_sort_keys(self, group: str, excluded_owners: Sequence[str], limit: int) -> list[tuple[bytes, int]]:
        """Return up to `limit` pairs of an encoded `sort_key` and a document id, in descending order."""
        return self._database.run_with_connection(index_store.list_highest_sort_keys, group, excluded_owners, limit)

    def count_documents(self, group: str, excluded_owners: Sequence[str]) -> DocumentCounts:
        return self._database.run_with_connection(index_store.count_documents, group, excluded_owners)

    def get_keyword_only_reason(self) -> str | None:
        """Return why a search cannot use embeddings now, or None if it can."""
        from toolcrib.search.embedder import get_embedder

        embedder = get_embedder(self._settings)
        return embedder.get_unavailable_reason() if embedder else "embeddings are turned off in the settings"

    def get_status(self) -> JsonObject:
        """Return the reply of `toolcrib index`, which is also the `search` section of `toolcrib doctor`."""
        config = get_search_settings(self._settings)
        problem = self.get_keyword_only_reason()
        document_count, embedded_count = self._database.run_with_connection(
            index_store.count_embedding_progress, fingerprint_prefix=f"{config.identity} "
        )
        return {
            "model": config.model,
            "ready": problem is None,
            "problem": problem,
            "documents": document_count,
            "embedded": embedded_count,
        }

    def close(self) -> None:
        with self._engine_lock:
            if self._engine:
                self._engine.close()
            self._engine = None
        self._database.close()
        self._usage_log.close()

    def _get_engine(self) -> SearchEngine:
        """Return the engine, replacing it if the settings now name another model."""
        from toolcrib.search.engine import SearchEngine

        with self._engine_lock:
            if self._engine and self._engine.model_identity != get_search_settings(self._settings).identity:
                self._engine.close()
                self._engine = None
            if self._engine is None:
                self._engine = SearchEngine(self._settings, self._database, self._usage_log)
            return self._engine
