"""Boosts a document for queries that resemble those which led to it before."""

import threading
from collections.abc import Sequence

import numpy as np

from toolcrib.search.arrays import compute_dot_products, ensure_capacity
from toolcrib.search.document import Vectors
from toolcrib.search.embedder import normalize_rows
from toolcrib.search.query import ParsedQuery
from toolcrib.search.tokenizer import extract_terms
from toolcrib.search.usage_log import MAX_USAGE_RECORDS, UsageCursor, UsageLog, UsageRecord
from toolcrib.search.vectors import VectorCache

_MIN_COSINE = 0.6
_TERM_HASH_BUCKETS = 509
# Reading is incremental and misses deletions, so the log is read again in full once memory holds this many records.
_MAX_LOADED_RECORDS = MAX_USAGE_RECORDS * 1.25


class UsageBooster:
    """Compares a query with the past queries in the usage log.

    It holds those as vectors: embeddings, or hashed term counts if there is no `vector_cache`.
    """

    def __init__(self, usage_log: UsageLog, vector_cache: VectorCache | None) -> None:
        self._usage_log = usage_log
        self._vector_cache = vector_cache
        self._lock = threading.Lock()
        self._model_fingerprint = ""
        self._clear_records()

    def compute_boosts(self, query: ParsedQuery) -> dict[int, float]:
        """Return a boost for each document that the most similar past query led to, by its `get_key_term`.

        The boost rises linearly from 0 at a cosine of `_MIN_COSINE` to 1 for the same query. Only the most similar
        query counts, so that frequently used tools cannot displace one that was never used.
        """
        with self._lock:
            self._load_new_records()
            key_terms = self._key_terms
            past_vectors = self._query_vectors[: len(key_terms)]
        if len(past_vectors) == 0:
            return {}
        query_vector = _build_term_count_vectors([query.text]) if query.vectors is None else query.vectors[:1]
        boosts = (compute_dot_products(query_vector, past_vectors)[0] - _MIN_COSINE) / (1 - _MIN_COSINE)
        best_boost = float(boosts.max())
        if best_boost <= 0:
            return {}
        return {key_terms[index]: best_boost for index in np.flatnonzero(boosts == best_boost)}

    def _clear_records(self) -> None:
        self._cursor = UsageCursor()
        self._loaded_records: set[UsageRecord] = set()
        # `_key_terms[i]` belongs to row `i` of `_query_vectors`.
        self._key_terms: list[int] = []
        self._query_vectors: Vectors = np.zeros((0, 0), np.float32)

    def _load_new_records(self) -> None:
        fingerprint = self._vector_cache.embedder.get_fingerprint() if self._vector_cache else ""
        if fingerprint != self._model_fingerprint or len(self._key_terms) > _MAX_LOADED_RECORDS:
            self._model_fingerprint = fingerprint
            self._clear_records()
        cursor, records = self._usage_log.read_new_records(self._cursor)
        if cursor.database_generation != self._cursor.database_generation:
            self._clear_records()
        if new_records := [record for record in records if record not in self._loaded_records]:
            self._append_records(new_records)
        self._cursor = cursor

    def _append_records(self, records: list[UsageRecord]) -> None:
        queries = [record.query for record in records]
        if self._vector_cache:
            vectors = normalize_rows(np.stack(self._vector_cache.get_text_vectors(queries)))
        else:
            vectors = _build_term_count_vectors(queries)
        start = len(self._key_terms)
        end = start + len(vectors)
        if start == 0:
            self._query_vectors = vectors
        else:
            self._query_vectors = ensure_capacity(self._query_vectors, end)
            self._query_vectors[start:end] = vectors
        self._key_terms += [record.key_term for record in records]
        self._loaded_records.update(records)


def _build_term_count_vectors(texts: Sequence[str]) -> Vectors:
    buckets_by_text = [[term % _TERM_HASH_BUCKETS for term in extract_terms(text)] for text in texts]
    return normalize_rows(np.stack([np.bincount(buckets, minlength=_TERM_HASH_BUCKETS) for buckets in buckets_by_text]))
