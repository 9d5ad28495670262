"""Turns a ranking into filtered hits, and ranks documents that are in no index."""

from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Protocol

import numpy as np

from toolcrib.errors import CribError
from toolcrib.search.document import ExternalDocument, HitPredicate, SearchDocument, SearchHit, SearchResults, Vectors
from toolcrib.search.embedder import get_embedder
from toolcrib.search.query import ParsedQuery
from toolcrib.search.scoring import DocumentPool, RankedDocument, rank_pools
from toolcrib.search.table import DocumentTable, TableEntry
from toolcrib.search.tokenizer import encode_term_weights
from toolcrib.search.vectors import QuantizedVectors, VectorCache, quantize_vectors
from toolcrib.settings import Settings

_MIN_RANKING_DEPTH = 40
_DEPTH_GROWTH_FACTOR = 8


class HitRetriever(Protocol):
    """Ranks a set of documents for one query."""

    def compute_ranking(self, depth: int) -> list[RankedDocument]: ...

    def fetch_hit(self, ranked: RankedDocument) -> SearchHit | None:
        """Return the hit for an entry of the latest ranking, or None if its document has since been removed."""


class ExternalRetriever:
    """Holds documents that are in no index in a temporary table."""

    def __init__(
        self, query: ParsedQuery, documents: Sequence[ExternalDocument], vector_cache: VectorCache | None
    ) -> None:
        self._query = query
        self._documents = [external.document for external in documents]
        table = DocumentTable()
        table.add_entries(
            [
                TableEntry(document.group, document.sequence, encode_term_weights(document))
                for document in self._documents
            ]
        )
        if vector_cache and documents and query.vectors is not None:
            matrices = _get_document_vectors(documents, query.vectors, vector_cache)
            vector_counts = [len(matrix) for matrix in matrices]
            table.vectors.add_vectors(np.arange(len(matrices)), vector_counts, np.concatenate(matrices))
        self.pool = DocumentPool(table, table.get_group_mask(None))

    def compute_ranking(self, depth: int) -> list[RankedDocument]:
        return rank_pools(self._query, [self.pool], depth)

    def fetch_hit(self, ranked: RankedDocument) -> SearchHit:
        document = self._documents[ranked.slot]
        return SearchHit(document.key, document.name, document.group, ranked.score, document.payload)


def rank_documents(
    settings: Settings, query: str, documents: Sequence[SearchDocument], limit: int = 5
) -> SearchResults:
    """Rank a few documents that are in no index. Use only keywords if the model is not ready."""
    embedder = get_embedder(settings)
    if embedder and embedder.ensure_ready():
        with suppress(CribError), closing(VectorCache(settings, embedder)) as vector_cache:
            return _rank_with_cache(ParsedQuery(query, embedder), documents, limit, vector_cache)
    return _rank_with_cache(ParsedQuery(query, None), documents, limit, None)


def collect_hits(
    query: ParsedQuery, retriever: HitRetriever, limit: int, accept_hit: HitPredicate | None = None
) -> SearchResults:
    """Return the best `limit` hits that `accept_hit` accepts. If it rejects too many, rank again more deeply."""
    hits: list[SearchHit] = []
    good_match_keys: set[str] = set()
    depth = max(_MIN_RANKING_DEPTH, 2 * limit)
    previous_length = -1
    while query.text and len(hits) < limit:
        ranking = retriever.compute_ranking(depth)
        # If a greater depth added no document, every candidate has been seen.
        if len(ranking) <= previous_length:
            break
        hits.clear()
        good_match_keys.clear()
        for ranked in ranking:
            hit = retriever.fetch_hit(ranked)
            if hit is None or (accept_hit and not accept_hit(hit)):
                continue
            hits.append(hit)
            if ranked.is_good_match:
                good_match_keys.add(hit.key)
            if len(hits) == limit:
                break
        previous_length = len(ranking)
        depth *= _DEPTH_GROWTH_FACTOR
    return SearchResults(hits, "keyword" if query.vectors is None else "vector_hybrid", frozenset(good_match_keys))


def _rank_with_cache(
    query: ParsedQuery, documents: Sequence[SearchDocument], limit: int, vector_cache: VectorCache | None
) -> SearchResults:
    retriever = ExternalRetriever(query, [ExternalDocument(document) for document in documents], vector_cache)
    return collect_hits(query, retriever, limit)


def _get_document_vectors(
    documents: Sequence[ExternalDocument], query_vectors: Vectors, vector_cache: VectorCache
) -> list[QuantizedVectors]:
    """Return the vectors of each document. Embed one that has none with the dimensions of `query_vectors`."""
    vectors_by_index = {
        index: quantize_vectors(vectors)
        for index, (_, vectors) in enumerate(documents)
        if vectors is not None and vectors.size and vectors.shape[1:] == query_vectors.shape[1:]
    }
    missing_indices = [index for index in range(len(documents)) if index not in vectors_by_index]
    new_vectors = vector_cache.get_document_vectors([documents[index].document for index in missing_indices])
    vectors_by_index.update(zip(missing_indices, new_vectors, strict=True))
    return [vectors_by_index[index] for index in range(len(documents))]
