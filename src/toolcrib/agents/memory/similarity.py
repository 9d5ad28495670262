"""Decides whether two memories are about the same thing. Similarity orders and reports them, but never discards one."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from toolcrib.agents.memory.hits import MemoryHit
from toolcrib.errors import CribError
from toolcrib.search.embedder import get_embedder
from toolcrib.search.tokenizer import extract_terms
from toolcrib.search.vectors import VectorCache, dequantize_vectors
from toolcrib.settings import Settings

_MIN_SIMILAR_COSINE = 0.8
# Two of three words, as in "staging listens on 5432" and "staging listens on 5433".
_MIN_SIMILAR_OVERLAP = 0.65
# A newer similar memory precedes an older one only if it has this fraction of its score.
_MIN_PROMOTION_SCORE_RATIO = 0.8
# A word with a digit (`ipv6`), or with a capital in mid-sentence (`Redis` in "restart Redis").
_PROPER_NAME = re.compile(r"\b(?:[^\W\d]*\d|(?<=\w )[A-Z])\w*")
_MIN_DUPLICATE_OVERLAP = 0.8
# Shorter passages, such as "See below.", repeat by chance.
_MIN_DUPLICATE_TERMS = 6


class SimilarityChecker:
    """Compares embeddings if the model is ready, and otherwise terms. It may run the model, so call it in a thread."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._vector_cache: VectorCache | None = None

    def find_similar_hits(self, text: str, hits: Sequence[MemoryHit]) -> list[tuple[MemoryHit, float]]:
        """Return the hits that are similar to `text`, newest first, each with its similarity."""
        if not hits:
            return []
        passages = [hit.passage.text for hit in hits]
        similarities = self._compute_cosines(text, passages)
        threshold = _MIN_SIMILAR_COSINE
        if similarities is None:
            similarities = [_compute_overlap(_get_term_set(text), _get_term_set(passage)) for passage in passages]
            threshold = _MIN_SIMILAR_OVERLAP
        matches = [(hit, value) for hit, value in zip(hits, similarities, strict=True) if value >= threshold]
        return sorted(matches, key=lambda match: match[0].recency, reverse=True)

    def promote_newer_hits(self, query: str, hits: Sequence[MemoryHit], limit: int) -> list[MemoryHit]:
        """Return the first `limit` of the ranked `hits`, each preceded by newer similar ones that match as well."""
        remaining = list(hits)
        ordered: list[MemoryHit] = []
        while remaining and len(ordered) < limit:
            best = remaining.pop(0)
            candidates = [hit for hit in remaining if hit.recency > best.recency and _matches_as_well(query, hit, best)]
            promoted = [hit for hit, _ in self.find_similar_hits(best.passage.text, candidates)]
            remaining = [hit for hit in remaining if hit not in promoted]
            ordered += [*promoted, best]
        return ordered[:limit]

    def close(self) -> None:
        if self._vector_cache:
            self._vector_cache.close()

    def _compute_cosines(self, text: str, other_texts: list[str]) -> list[float] | None:
        """Return the cosine of `text` with each of `other_texts`, or None if the model is unavailable."""
        embedder = get_embedder(self._settings)
        if embedder is None or not embedder.ensure_ready():
            return None
        if self._vector_cache is None or self._vector_cache.embedder.identity != embedder.identity:
            self.close()
            self._vector_cache = VectorCache(self._settings, embedder)
        try:
            vectors = dequantize_vectors(np.stack(self._vector_cache.get_text_vectors([text, *other_texts])))
        except CribError:
            return None
        return [min(float(cosine), 1) for cosine in vectors[1:] @ vectors[0]]


class NearDuplicateIndex[Label]:
    """Finds, among many passages, one that has nearly the same terms as a text. It needs no model."""

    def __init__(self) -> None:
        self._passages: list[tuple[frozenset[int], Label]] = []
        self._passage_indices_by_term: defaultdict[int, list[int]] = defaultdict(list)

    def add_passage(self, text: str, label: Label) -> None:
        terms = _get_term_set(text)
        for term in terms:
            self._passage_indices_by_term[term].append(len(self._passages))
        self._passages.append((terms, label))

    def find_duplicate(self, text: str) -> Label | None:
        """Return the label of the first passage that nearly duplicates `text`."""
        terms = _get_term_set(text)
        if len(terms) < _MIN_DUPLICATE_TERMS:
            return None
        # At `_MIN_DUPLICATE_OVERLAP`, a duplicate lacks at most a third of `terms`, so it has a term from any larger
        # subset. The rarest terms yield the fewest candidates.
        posting_lists = sorted((self._passage_indices_by_term[term] for term in terms), key=len)
        for index in sorted(set().union(*posting_lists[: len(terms) // 3 + 1])):
            passage_terms, label = self._passages[index]
            if _compute_overlap(terms, passage_terms) >= _MIN_DUPLICATE_OVERLAP:
                return label
        return None


def _matches_as_well(query: str, candidate: MemoryHit, best: MemoryHit) -> bool:
    """Return True if `candidate` answers `query` about as well as `best` does, and so may precede it.

    It does not if `query` singles out `best`: a newer memory about production must not lead a query about staging.
    """
    if best.note_id in query or query.strip() == best.passage.text:
        return False
    best_terms = _get_term_set(best.passage.text)
    candidate_terms = _get_term_set(candidate.passage.text)
    missing_terms = (_get_term_set(query) & best_terms) - candidate_terms
    if missing_terms & _get_term_set(" ".join(_PROPER_NAME.findall(query))):
        return False
    # In a paraphrase, a missing term means little. In the same sentence with words substituted, it is the subject.
    is_same_sentence = _compute_overlap(best_terms, candidate_terms) >= _MIN_SIMILAR_OVERLAP
    if missing_terms and is_same_sentence and len(candidate_terms) >= len(best_terms):
        return False
    return candidate.score >= _MIN_PROMOTION_SCORE_RATIO * best.score


# The size suffices for the passages that one `recall` compares.
@lru_cache(maxsize=256)
def _get_term_set(text: str) -> frozenset[int]:
    return frozenset(extract_terms(text))


def _compute_overlap(first_terms: frozenset[int], second_terms: frozenset[int]) -> float:
    """Return the Dice coefficient: the fraction of their terms that two texts share."""
    return 2 * len(first_terms & second_terms) / max(len(first_terms) + len(second_terms), 1)
