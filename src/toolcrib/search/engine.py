"""Runs a query against the index. This is the part of `SearchIndex` that needs NumPy."""

import sqlite3
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

from toolcrib.errors import CribError
from toolcrib.search.backlog import BacklogEmbedder
from toolcrib.search.cache_database import CacheDatabase
from toolcrib.search.document import ExternalDocument, HitPredicate, SearchHit, SearchResults
from toolcrib.search.embedder import get_embedder
from toolcrib.search.query import ParsedQuery
from toolcrib.search.ranking import ExternalRetriever, collect_hits
from toolcrib.search.replica import IndexReplica, ReplicaCache
from toolcrib.search.scoring import DocumentPool, RankedDocument, rank_pools
from toolcrib.search.usage_boost import UsageBooster
from toolcrib.search.usage_log import UsageLog
from toolcrib.search.vectors import VectorCache
from toolcrib.settings import Settings

_MAX_ATTEMPTS = 4
# The `pool_index` of the indexed documents. External documents are in the next pool.
_INDEX_POOL = 0


class IndexRetriever:
    """Ranks the indexed documents in `groups`, together with any external ones, for one query."""

    def __init__(
        self,
        database: CacheDatabase,
        replicas: ReplicaCache,
        query: ParsedQuery,
        groups: Collection[str] | None,
        external_retriever: ExternalRetriever | None,
    ) -> None:
        self.query = query
        # True if a concurrent write replaced a document, which is therefore missing from the results.
        self.has_missed_documents = False
        self._database = database
        self._replicas = replicas
        self._groups = groups
        self._external_retriever = external_retriever
        # The replica whose slots the latest ranking refers to.
        self._replica: IndexReplica | None = None

    def compute_ranking(self, depth: int) -> list[RankedDocument]:
        return self._database.run_with_connection(self._rank_replica, depth)

    def fetch_hit(self, ranked: RankedDocument) -> SearchHit | None:
        if self._external_retriever and ranked.pool_index != _INDEX_POOL:
            return self._external_retriever.fetch_hit(ranked)
        assert self._replica is not None
        hit = self._database.run_with_connection(self._replica.read_hit, ranked.slot, ranked.score)
        if hit is None:
            self.has_missed_documents = True
        return hit

    def _rank_replica(self, connection: sqlite3.Connection, depth: int) -> list[RankedDocument]:
        self._replica = self._replicas.get_replica(connection)
        table = self._replica.table
        allowed = table.get_group_mask(self._groups)
        if self.query.vectors is not None:
            is_embedded = table.get_embedded_mask()
            if (allowed & ~is_embedded).any():
                self.has_missed_documents = True
            allowed &= is_embedded
        pools = [DocumentPool(table, allowed)]
        if self._external_retriever:
            pools.append(self._external_retriever.pool)
        return rank_pools(self.query, pools, depth)


class SearchEngine:
    """Runs a query with vectors and keywords, or with keywords only if vectors are not ready.

    It holds the database's lock only to read, rank or write, never while it embeds or calls `accept_hit`.
    """

    def __init__(self, settings: Settings, database: CacheDatabase, usage_log: UsageLog) -> None:
        embedder = get_embedder(settings)
        self.model_identity = embedder.identity if embedder else ""
        self._database = database
        self._replicas = ReplicaCache()
        self._vector_cache = VectorCache(settings, embedder) if embedder else None
        self._backlog = BacklogEmbedder(database, self._replicas, self._vector_cache) if self._vector_cache else None
        self._keyword_booster = UsageBooster(usage_log, None)
        self._hybrid_booster = UsageBooster(usage_log, self._vector_cache)

    def search_documents(
        self,
        text: str,
        limit: int,
        groups: Collection[str] | None,
        accept_hit: HitPredicate | None,
        external_documents: Sequence[ExternalDocument],
    ) -> SearchResults:
        for _ in range(_MAX_ATTEMPTS):
            retriever = self._create_best_retriever(text, groups, external_documents)
            results = collect_hits(retriever.query, retriever, limit, accept_hit)
            if not retriever.has_missed_documents:
                break
        return results

    def embed_all(self, report_progress: Callable[[int, int], None] | None) -> None:
        if self._backlog:
            self._backlog.embed_all(report_progress)

    def close(self) -> None:
        if self._backlog:
            self._backlog.close()
        if self._vector_cache:
            self._vector_cache.close()

    def _create_best_retriever(
        self, text: str, groups: Collection[str] | None, external_documents: Sequence[ExternalDocument]
    ) -> IndexRetriever:
        """Use vectors if every document can have them without a long wait. Otherwise use only keywords."""
        if self._backlog:
            with suppress(CribError):
                if self._backlog.embed_if_quick(groups):
                    return self._create_retriever(text, groups, external_documents, self._vector_cache)
            self._backlog.start_worker()
        return self._create_retriever(text, groups, external_documents, vector_cache=None)

    def _create_retriever(
        self,
        text: str,
        groups: Collection[str] | None,
        external_documents: Sequence[ExternalDocument],
        vector_cache: VectorCache | None,
    ) -> IndexRetriever:
        query = ParsedQuery(text, vector_cache.embedder if vector_cache else None)
        booster = self._hybrid_booster if vector_cache else self._keyword_booster
        query.usage_boosts = booster.compute_boosts(query)
        external_retriever = ExternalRetriever(query, external_documents, vector_cache) if external_documents else None
        return IndexRetriever(self._database, self._replicas, query, groups, external_retriever)
