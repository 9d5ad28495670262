"""The ranking arithmetic. It does no I/O. The constants were fitted to public tool-retrieval data sets.

A query has parts: part 0 is its whole text, and the others are its clauses. Two-dimensional arrays here have a row
for each part and a column for each candidate document. `rank_pools` runs these steps:

1. Weigh each query term by its rarity (`_compute_term_weights`). The keyword score of a document is the sum of
   `query weight * document weight` over the terms that both have; `tokenizer` computes the document weights.
2. Select candidates: the documents with the highest keyword scores or the nearest vectors (`_select_candidates`).
3. Compute the relevance of each candidate to each part (`_compute_relevance`). With embeddings, it is

       keyword score + 0.65 * cosine(part, document) + 0.65 * max(cosine(token of the part, document))

   A passage has a variant of this formula. Without embeddings, it is the keyword score, rescaled. A document that
   was run after a similar query gets a bonus.
4. Raise the passages that are adjacent to the best ones (`_boost_neighbours`).
5. Reduce the parts to one relevance, so that each clause gets a hit near the top (`_combine_parts`).
6. Sort by relevance, after any documents that the query names. The reported score is `tanh(relevance)`.

Apart from term rarity, relevance depends only on the document and the query. So documents from the index and from a
registry are comparable, and a fixed threshold can tell that nothing matches (`_find_good_matches`).
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from toolcrib.search.arrays import (
    ScoreArray,
    SlotArray,
    SlotMask,
    find_smallest_indices,
    get_start_offsets,
    merge_slots,
)
from toolcrib.search.query import ParsedQuery
from toolcrib.search.table import DocumentTable, PostingList
from toolcrib.search.tokenizer import FULL_NAME_WEIGHT

type Postings = dict[int, PostingList]
type TermWeights = dict[int, float]

# Step 1.
_UNIGRAM_WEIGHT = 0.35
_BIGRAM_WEIGHT = 0.15
# To an English model, all texts in another script are similar, so keywords count for more there.
_NON_LATIN_KEYWORD_GAIN = 4
# Added to the document count, so that the terms of a tiny catalog are not all common.
_PRIOR_DOCUMENT_COUNT = 20
# With 1, the weights of a part would have a constant sum. With 0, the sum would grow linearly with its length.
_QUERY_LENGTH_EXPONENT = 0.3

# Step 2. Sign bits rank only roughly, so vector search selects more candidates, and more still in a large table.
_VECTOR_OVERSAMPLING = 2
_SLOTS_PER_EXTRA_CANDIDATE = 1000

# Step 3.
_COSINE_WEIGHT = 0.65
_BEST_TOKEN_WEIGHT = 0.65
# A lookup is a query of one or two words.
_LOOKUP_WEIGHT = 1.5
_USAGE_WEIGHT = 0.8
# A passage's formula omits the best token, which is usually a name that its whole source shares. The gain makes up for
# that missing summand, so that passages and tools remain comparable.
_PASSAGE_GAIN = 1.4
# A passage with fewer terms, such as "Thanks, Ann!", is similar to many questions and answers none.
_SHORT_PASSAGE_TERM_COUNT = 30
_SHORT_PASSAGE_PENALTY = 0.2

# Step 4. An anchor is one of the best candidates. A passage at one of these offsets from an anchor gains this fraction
# of the gap between its own relevance and the anchor's.
_ANCHOR_COUNT = 12
_GAP_FRACTION_BY_OFFSET = {-2: 0.4, -1: 0.4, 1: 0.5, 2: 0.4}
_MAX_NEIGHBOUR_DISTANCE = max(_GAP_FRACTION_BY_OFFSET)

# Step 5.
_CLAUSE_WEIGHT = 0.8
_WHOLE_QUERY_WEIGHT = 0.75
_CLAUSE_PENALTY = 0.03
_SOFT_MAXIMUM_SHARPNESS = 15

# Step 6. The bonus exceeds any relevance. A name that is also an ordinary word, such as `add`, gets a fraction of it.
_NAME_MATCH_BONUS = 100
_ORDINARY_WORD_NAME_WEIGHT = 0.4
_MIN_FULL_NAME_WEIGHT = 0.9 * FULL_NAME_WEIGHT

# Good matches. The threshold falls with the length of a query, because a long one also contains argument values.
_GOOD_MATCH_THRESHOLD = 0.52
_THRESHOLD_LENGTH_DISCOUNT = 0.1
_MAX_DISCOUNTED_TERM_COUNT = 20
_KEYWORD_EVIDENCE_GAIN = 2
_MAX_KEYWORD_LEAD_OVER_COSINE = 0.15
_SHARED_KEYWORD_DISCOUNT = 0.4
_GOOD_MATCH_USAGE_BOOST = 0.5


class DocumentPool(NamedTuple):
    """The documents of a table that a search may return."""

    table: DocumentTable
    allowed: SlotMask


class RankedDocument(NamedTuple):
    pool_index: int
    slot: int
    score: float
    is_good_match: bool


class _SlotScores(NamedTuple):
    """Sums over posting lists, with an entry for every slot of a table."""

    keyword_by_part: list[ScoreArray]
    usage: ScoreArray
    name: ScoreArray


class _ScoredCandidates(NamedTuple):
    """The last axis of each array is the candidate."""

    slots: SlotArray
    relevance_by_part: ScoreArray
    # From 0 to 1: how certain it is that the query names the document.
    name_scores: ScoreArray
    is_good_match: SlotMask


class _NeighbourBoost(NamedTuple):
    slot: int
    gap_fraction: float
    anchor_relevance: float


def rank_pools(query: ParsedQuery, pools: Sequence[DocumentPool], depth: int) -> list[RankedDocument]:
    """Return the best `depth` documents of all `pools`, best first."""
    terms = {*query.name_terms, *query.usage_boosts}.union(*query.terms_by_part, *query.bigrams_by_part)
    postings_by_pool = [pool.table.inverted_index.find_postings(terms, pool.allowed) for pool in pools]
    document_count = sum(int(np.count_nonzero(pool.allowed)) for pool in pools)
    weights_by_part = _compute_term_weights(query, postings_by_pool, document_count)
    name_weights = _compute_name_weights(query, postings_by_pool)

    candidates_by_pool = [
        _score_pool(query, pool, postings, weights_by_part, name_weights, depth)
        for pool, postings in zip(pools, postings_by_pool, strict=True)
    ]
    # Concatenate the pools' candidates, field by field.
    columns = zip(*candidates_by_pool, strict=True)
    candidates = _ScoredCandidates._make(np.concatenate(column, axis=-1) for column in columns)
    if len(candidates.slots) == 0:
        return []
    pool_indices = np.arange(len(pools)).repeat([len(scored.slots) for scored in candidates_by_pool])

    relevance = _combine_parts(candidates.relevance_by_part)
    scores = np.where(candidates.name_scores > 0, 1, np.tanh(relevance.clip(0)))
    # Beyond `depth`, a candidate may be worse than a document that was not selected.
    order = np.argsort(-(relevance + _NAME_MATCH_BONUS * candidates.name_scores), kind="stable")[:depth]
    fields = [column[order].tolist() for column in (pool_indices, candidates.slots, scores, candidates.is_good_match)]
    return list(map(RankedDocument, *fields, strict=True))


def _compute_term_weights(
    query: ParsedQuery, postings_by_pool: Sequence[Postings], document_count: int
) -> list[TermWeights]:
    """Return the weights of the unigrams and bigrams of each part."""
    document_frequencies: Counter[int] = Counter()
    for postings in postings_by_pool:
        document_frequencies.update({term: len(posting_list.slots) for term, posting_list in postings.items()})
    gain = 1 + _NON_LATIN_KEYWORD_GAIN * query.non_latin_fraction
    return [
        _weigh_by_rarity(unigrams, gain * _UNIGRAM_WEIGHT, document_frequencies, document_count)
        | _weigh_by_rarity(bigrams, gain * _BIGRAM_WEIGHT, document_frequencies, document_count)
        for unigrams, bigrams in zip(query.terms_by_part, query.bigrams_by_part, strict=True)
    ]


def _weigh_by_rarity(
    terms: list[int], base_weight: float, document_frequencies: Counter[int], document_count: int
) -> TermWeights:
    """Return a weight for each term, which is higher if it is rare and lower if it is one of many."""
    total = document_count + _PRIOR_DOCUMENT_COUNT
    # Inverse document frequency, scaled so that a term that no document has gets 1.
    max_idf = math.log(1 + 2 * total)
    idf_by_term = {term: math.log(1 + total / (document_frequencies[term] + 0.5)) / max_idf for term in terms}
    scale = base_weight / max(sum(idf_by_term.values()), 1) ** _QUERY_LENGTH_EXPONENT
    return {term: idf * scale for term, idf in idf_by_term.items()}


def _compute_name_weights(query: ParsedQuery, postings_by_pool: Sequence[Postings]) -> TermWeights:
    """Return the name terms whose documents rank first. An ordinary word counts only in a query mostly of names."""
    full_name_terms = {
        term
        for postings in postings_by_pool
        for term in query.name_terms & postings.keys()
        if postings[term].weights.max() > _MIN_FULL_NAME_WEIGHT
    }
    weights: TermWeights = {}
    if 2 * len(full_name_terms) > len(query.name_terms):
        weights = dict.fromkeys(full_name_terms, _ORDINARY_WORD_NAME_WEIGHT)
    return weights | dict.fromkeys(query.identifier_terms, 1)


def _score_pool(
    query: ParsedQuery,
    pool: DocumentPool,
    postings: Postings,
    weights_by_part: list[TermWeights],
    name_weights: TermWeights,
    depth: int,
) -> _ScoredCandidates:
    slot_count = pool.table.slot_count
    slot_scores = _SlotScores(
        keyword_by_part=[_sum_postings(postings, weights, slot_count) for weights in weights_by_part],
        usage=_sum_postings(postings, query.usage_boosts, slot_count),
        name=_sum_postings(postings, name_weights, slot_count),
    )
    slots = _select_candidates(query, pool, slot_scores, depth)
    candidates = _score_candidates(query, pool.table, slots, slot_scores, weights_by_part)
    if boosts := _list_neighbour_boosts(pool, candidates):
        # A neighbour need not have been a candidate.
        slots = merge_slots(slots, [boost.slot for boost in boosts])
        candidates = _score_candidates(query, pool.table, slots, slot_scores, weights_by_part)
        _boost_neighbours(candidates, boosts)
    return candidates


def _sum_postings(postings: Postings, query_weights: TermWeights, slot_count: int) -> ScoreArray:
    """Return for each slot the sum of `query weight * document weight` over the terms that both have."""
    scores = np.zeros(slot_count, np.float32)
    for term in query_weights.keys() & postings.keys():
        slots, document_weights = postings[term]
        np.add.at(scores, slots, document_weights * query_weights[term])
    return scores


def _select_candidates(query: ParsedQuery, pool: DocumentPool, slot_scores: _SlotScores, depth: int) -> SlotArray:
    """Return the sorted union of the best `depth` slots by each score, and the nearest slots to each part."""
    selections = []
    for scores in (*slot_scores.keyword_by_part, slot_scores.usage, slot_scores.name):
        matching_slots = np.flatnonzero(scores > 0)
        selections.append(matching_slots[find_smallest_indices(-scores[matching_slots], depth)])
    if query.vectors is not None and pool.allowed.any():
        count = _VECTOR_OVERSAMPLING * depth + pool.table.slot_count // _SLOTS_PER_EXTRA_CANDIDATE
        selections += pool.table.vectors.find_nearest_slots(query.vectors, pool.allowed, count)
    return merge_slots(*selections)


def _score_candidates(
    query: ParsedQuery,
    table: DocumentTable,
    slots: SlotArray,
    slot_scores: _SlotScores,
    weights_by_part: list[TermWeights],
) -> _ScoredCandidates:
    keyword_scores = np.stack([scores[slots] for scores in slot_scores.keyword_by_part])
    usage_scores = slot_scores.usage[slots]
    name_scores = slot_scores.name[slots]

    # Coverage is the keyword score relative to that of a document that has every word of the part at full weight.
    full_scores = [
        [sum(weights[term] for term in set(terms)) or 1]
        for terms, weights in zip(query.terms_by_part, weights_by_part, strict=True)
    ]
    coverage = keyword_scores / full_scores
    # A query of one or two words, such as an error code, is a lookup: containing them beats resembling them. The
    # cube makes this bonus negligible for a longer query.
    lookup_bonus = _LOOKUP_WEIGHT * coverage**2 / query.term_counts**3

    relevance, cosines = _compute_relevance(query, table, slots, keyword_scores + lookup_bonus)
    relevance[0] += _USAGE_WEIGHT * usage_scores
    is_good_match = _find_good_matches(query, keyword_scores, coverage, cosines)
    is_good_match |= (name_scores > 0) | (usage_scores > _GOOD_MATCH_USAGE_BOOST)
    return _ScoredCandidates(slots, relevance, name_scores.clip(max=1), is_good_match)


def _compute_relevance(
    query: ParsedQuery, table: DocumentTable, slots: SlotArray, keyword_scores: ScoreArray
) -> tuple[ScoreArray, ScoreArray]:
    """Return the relevance and the cosine of each slot to each part."""
    if query.vectors is None or len(slots) == 0:
        return keyword_scores / _UNIGRAM_WEIGHT, np.zeros_like(keyword_scores)
    cosines = table.vectors.compute_cosines(np.concatenate([query.vectors, *query.token_vectors_by_part]), slots)
    part_cosines, token_cosines = np.split(cosines, [len(query.parts)])
    base_relevance = keyword_scores + _COSINE_WEIGHT * part_cosines

    # The best token counts as much as the whole part, because a verbose query dilutes the one word that matters.
    token_offsets = get_start_offsets([len(tokens) for tokens in query.token_vectors_by_part])
    item_relevance = base_relevance + _BEST_TOKEN_WEIGHT * np.maximum.reduceat(token_cosines, token_offsets)

    term_counts = table.passage_term_counts[slots]
    shortness = np.log(_SHORT_PASSAGE_TERM_COUNT / term_counts.clip(1, _SHORT_PASSAGE_TERM_COUNT))
    passage_relevance = _PASSAGE_GAIN * base_relevance - _SHORT_PASSAGE_PENALTY * shortness

    is_passage = term_counts > 0
    return np.where(is_passage, passage_relevance, item_relevance), part_cosines


def _find_good_matches(
    query: ParsedQuery, keyword_scores: ScoreArray, coverage: ScoreArray, cosines: ScoreArray
) -> SlotMask:
    """Select the candidates whose keyword or semantic evidence reaches the threshold for some part."""
    length_discount = _THRESHOLD_LENGTH_DISCOUNT * np.log1p(query.term_counts.clip(max=_MAX_DISCOUNTED_TERM_COUNT))
    thresholds = _GOOD_MATCH_THRESHOLD - length_discount
    keyword_evidence = np.maximum(_KEYWORD_EVIDENCE_GAIN * keyword_scores, coverage)
    if query.vectors is not None:
        # A long body contains most common words somewhere, so the cosine must roughly agree, except for a lookup.
        capped_evidence = np.minimum(keyword_evidence, cosines + _MAX_KEYWORD_LEAD_OVER_COSINE)
        keyword_evidence = np.where(query.term_counts > 1, capped_evidence, keyword_evidence)
    # One shared word raises a cosine, as "send" does for an email and a message, so that share is subtracted.
    semantic_evidence = cosines - _SHARED_KEYWORD_DISCOUNT * keyword_scores
    return np.asarray((np.maximum(semantic_evidence, keyword_evidence) >= thresholds).any(axis=0))


def _list_neighbour_boosts(pool: DocumentPool, candidates: _ScoredCandidates) -> list[_NeighbourBoost]:
    relevance = candidates.relevance_by_part[0]
    return [
        _NeighbourBoost(slot, _GAP_FRACTION_BY_OFFSET[offset], float(relevance[anchor]))
        for anchor in find_smallest_indices(-relevance, _ANCHOR_COUNT)
        for slot, offset in pool.table.sequences.list_neighbours(int(candidates.slots[anchor]), _MAX_NEIGHBOUR_DISTANCE)
        if pool.allowed[slot]
    ]


def _boost_neighbours(candidates: _ScoredCandidates, boosts: list[_NeighbourBoost]) -> None:
    """Raise each neighbour towards its best anchor, in place. An answer often follows the passage that matches."""
    slots, gap_fractions, anchor_relevance = map(np.array, zip(*boosts, strict=True))
    indices = candidates.slots.searchsorted(slots)
    relevance = candidates.relevance_by_part[0]
    np.maximum.at(relevance, indices, relevance[indices] + gap_fractions * (anchor_relevance - relevance[indices]))


def _combine_parts(relevance_by_part: ScoreArray) -> ScoreArray:
    """Return one relevance for each candidate. The clear winner of a clause gets nearly that of the overall best."""
    whole_query = relevance_by_part[0]
    if len(relevance_by_part) == 1:
        return np.asarray(whole_query)
    by_clause = _CLAUSE_WEIGHT * relevance_by_part[1:] + _WHOLE_QUERY_WEIGHT * whole_query
    # Shift each row so that its soft maximum is just below that of the whole query. A soft maximum exceeds the true
    # one by more where many candidates tie, so a vague clause promotes none of them.
    shifted = by_clause - _compute_soft_maximum(by_clause) + _compute_soft_maximum(whole_query) - _CLAUSE_PENALTY
    return np.asarray(np.maximum(whole_query, shifted.max(axis=0)))


def _compute_soft_maximum(values: ScoreArray) -> ScoreArray:
    """Return the log-sum-exp of each row of `values`."""
    maximum = values.max(axis=-1, keepdims=True)
    exponentials = np.exp(_SOFT_MAXIMUM_SHARPNESS * (values - maximum))
    return np.asarray(maximum + np.log(exponentials.sum(axis=-1, keepdims=True)) / _SOFT_MAXIMUM_SHARPNESS)
