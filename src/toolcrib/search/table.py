"""The terms, vectors and order of a set of documents, as arrays in memory. A document's index here is its slot."""

import math
from bisect import bisect_left
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from toolcrib.search.arrays import (
    ScoreArray,
    SlotArray,
    SlotMask,
    compute_dot_products,
    ensure_capacity,
    find_smallest_indices,
    get_start_offsets,
)
from toolcrib.search.document import Vectors
from toolcrib.search.tokenizer import BYTES_PER_TERM, WEIGHT_SCALE
from toolcrib.search.vectors import QuantizedVectors

# A new segment absorbs the previous one unless that is this many times as large.
_SEGMENT_MERGE_FACTOR = 4
_COSINE_BATCH_SIZE = 256
# Greater than any Hamming distance, and small enough that their sum fits in `uint16`.
_EXCLUDED_DISTANCE = 30_000
_BITS_PER_WORD = 64
_REMOVED_GROUP_CODE = 0


class TableEntry(NamedTuple):
    group: str
    # A source and a position in it.
    sequence: Sequence[str] | None
    # The result of `encode_term_weights`.
    term_weights: bytes


class PostingList(NamedTuple):
    """The slots that contain one term, and its weight in each, from 0 to 1."""

    slots: SlotArray
    weights: ScoreArray


class _PostingSegment(NamedTuple):
    """Three parallel arrays."""

    terms: NDArray[np.uint32]
    slots: NDArray[np.int32]
    scaled_weights: NDArray[np.uint16]


class InvertedIndex:
    """Maps terms to slots.

    Each batch of new documents forms a segment, sorted by term. Only segments of similar size are merged, so adding one
    document does not sort the whole index again.
    """

    def __init__(self) -> None:
        self._segments: list[_PostingSegment] = []

    def add_documents(self, first_slot: int, term_weights: Sequence[bytes]) -> None:
        pairs = np.frombuffer(b"".join(term_weights), np.uint32).reshape(-1, 2)
        slots = np.arange(first_slot, first_slot + len(term_weights), dtype=np.int32)
        term_counts = [len(encoded) // BYTES_PER_TERM for encoded in term_weights]
        segment = _PostingSegment(pairs[:, 0], slots.repeat(term_counts), pairs[:, 1].astype(np.uint16))
        while self._segments and len(self._segments[-1].terms) < _SEGMENT_MERGE_FACTOR * len(segment.terms):
            column_pairs: Iterable[tuple[Any, Any]] = zip(self._segments.pop(), segment, strict=True)
            segment = _PostingSegment._make(np.concatenate(columns) for columns in column_pairs)
        order = np.argsort(segment.terms)
        self._segments.append(_PostingSegment._make(column[order] for column in segment))

    def find_postings(self, terms: Collection[int], allowed: SlotMask) -> dict[int, PostingList]:
        """Return the postings of `terms` in `allowed` slots. A term that has none is omitted."""
        term_array = np.fromiter(terms, np.uint32)
        slices_by_term: dict[int, list[tuple[NDArray[Any], NDArray[Any]]]] = {}
        for segment in self._segments:
            starts = segment.terms.searchsorted(term_array, "left").tolist()
            ends = segment.terms.searchsorted(term_array, "right").tolist()
            for term, start, end in zip(terms, starts, ends, strict=True):
                if start < end:
                    segment_slice = (segment.slots[start:end], segment.scaled_weights[start:end])
                    slices_by_term.setdefault(term, []).append(segment_slice)
        postings = {}
        for term, slices in slices_by_term.items():
            slots, scaled_weights = slices[0]
            if len(slices) > 1:
                slots, scaled_weights = (np.concatenate(column) for column in zip(*slices, strict=True))
            is_allowed = allowed.take(slots)
            if is_allowed.any():
                weights = scaled_weights[is_allowed] * np.float32(1 / WEIGHT_SCALE)
                postings[term] = PostingList(slots[is_allowed].astype(np.intp), weights)
        return postings


class VectorTable:
    """The quantized vectors of each slot. A slot has any number of them, in consecutive rows."""

    def __init__(self) -> None:
        # By slot.
        self.vector_counts: NDArray[np.int32] = np.zeros(0, np.int32)
        self._first_rows: SlotArray = np.zeros(0, np.intp)
        # By row.
        self._row_count = 0
        self._vectors: QuantizedVectors = np.zeros((0, 0), np.int8)
        self._inverse_norms: NDArray[np.float32] = np.zeros(0, np.float32)
        self._sign_bits: NDArray[np.uint64] = np.zeros((0, 0), np.uint64)
        self._slots: SlotArray = np.zeros(0, np.intp)

    def reserve_slots(self, slot_count: int) -> None:
        self.vector_counts = ensure_capacity(self.vector_counts, slot_count)
        self._first_rows = ensure_capacity(self._first_rows, slot_count)

    def add_vectors(self, slots: SlotArray, vector_counts: Sequence[int], vectors: QuantizedVectors) -> None:
        """Assign the rows of `vectors` to `slots` in order, `vector_counts[i]` of them to `slots[i]`."""
        sign_bits = _pack_sign_bits(vectors)
        if self._row_count == 0:
            # The first vectors determine the number of columns.
            self._vectors = vectors[:0]
            # Column-major, as `find_nearest_slots` reads it. With fewer than two rows, NumPy would lose that order.
            self._sign_bits = np.zeros((2, sign_bits.shape[1]), np.uint64, order="F")
        start = self._row_count
        end = start + len(vectors)
        self._vectors = ensure_capacity(self._vectors, end)
        self._vectors[start:end] = vectors
        self._inverse_norms = ensure_capacity(self._inverse_norms, end)
        self._inverse_norms[start:end] = 1 / np.maximum(np.linalg.norm(vectors.astype(np.float32), axis=1), 1)
        self._sign_bits = ensure_capacity(self._sign_bits, end)
        self._sign_bits[start:end] = sign_bits
        self._slots = ensure_capacity(self._slots, end)
        self._slots[start:end] = slots.repeat(vector_counts)
        self._first_rows[slots] = start + get_start_offsets(vector_counts)
        self.vector_counts[slots] = vector_counts
        self._row_count = end

    def find_nearest_slots(self, queries: Vectors, allowed: SlotMask, count: int) -> list[SlotArray]:
        """Return for each query the slots of its `count` nearest rows.

        Distance is the Hamming distance between the signs of the components: a rough but very fast proxy for cosine.
        """
        slots = self._slots[: self._row_count]
        penalties = ~allowed.take(slots) * np.uint16(_EXCLUDED_DISTANCE)
        slots_by_query = []
        for query_sign_bits in _pack_sign_bits(queries):
            distances = penalties.copy()
            for column, word in enumerate(query_sign_bits):
                distances += np.bitwise_count(self._sign_bits[: self._row_count, column] ^ word)
            rows = find_smallest_indices(distances.astype(np.int32), count)
            slots_by_query.append(slots[rows[penalties[rows] == 0]])
        return slots_by_query

    def compute_cosines(self, queries: Vectors, slots: SlotArray) -> ScoreArray:
        """Return a matrix of `queries` by `slots`, with the highest cosine among the vectors of each slot."""
        batches = [slots[start : start + _COSINE_BATCH_SIZE] for start in range(0, len(slots), _COSINE_BATCH_SIZE)]
        return np.hstack([self._compute_batch_cosines(queries, batch) for batch in batches])

    def _compute_batch_cosines(self, queries: Vectors, slots: SlotArray) -> ScoreArray:
        vector_counts = self.vector_counts[slots]
        offsets = get_start_offsets(vector_counts)
        # The rows of the first slot, then those of the second, and so on.
        rows = (self._first_rows[slots] - offsets).repeat(vector_counts) + np.arange(vector_counts.sum())
        cosines = compute_dot_products(queries, self._vectors[rows].astype(np.float32)) * self._inverse_norms[rows]
        if len(rows) == len(slots):
            return cosines
        return np.maximum.reduceat(cosines, offsets, axis=1)


def _pack_sign_bits(vectors: NDArray[Any]) -> NDArray[np.uint64]:
    """Return one bit for each component, set if it is positive, with each row padded to whole words."""
    row_count, dimensions = vectors.shape
    bits = np.zeros((row_count, math.ceil(dimensions / _BITS_PER_WORD) * _BITS_PER_WORD), np.bool_)
    bits[:, :dimensions] = vectors > 0
    return np.packbits(bits, axis=1).view(np.uint64)


class SequenceIndex:
    """The order of the slots within each source, such as the passages of a file or the turns of a conversation."""

    def __init__(self) -> None:
        # Each list holds `(position, slot)` and is sorted.
        self._entries_by_source: dict[str, list[tuple[str, int]]] = {}
        # The list that contains the slot, and its position.
        self._membership_by_slot: dict[int, tuple[list[tuple[str, int]], str]] = {}

    def add_slot(self, slot: int, source: str, position: str) -> None:
        entries = self._entries_by_source.setdefault(source, [])
        entries.insert(bisect_left(entries, (position, slot)), (position, slot))
        self._membership_by_slot[slot] = (entries, position)

    def remove_slot(self, slot: int) -> None:
        if slot in self._membership_by_slot:
            entries, position = self._membership_by_slot.pop(slot)
            del entries[bisect_left(entries, (position, slot))]

    def list_neighbours(self, slot: int, max_distance: int) -> list[tuple[int, int]]:
        """Return the slots within `max_distance` of `slot`, each with its offset, which is negative if it precedes."""
        if slot not in self._membership_by_slot:
            return []
        entries, position = self._membership_by_slot[slot]
        center = bisect_left(entries, (position, slot))
        indices = range(max(center - max_distance, 0), min(center + max_distance + 1, len(entries)))
        return [(entries[index][1], index - center) for index in indices if index != center]


class DocumentTable:
    """Slots are only appended. A removed document keeps its slot, which no mask selects."""

    def __init__(self) -> None:
        self.slot_count = 0
        self.removed_count = 0
        self.inverted_index = InvertedIndex()
        self.vectors = VectorTable()
        self.sequences = SequenceIndex()
        # By slot: the number of terms of a document that has a `sequence`, and 0 for any other.
        self.passage_term_counts: NDArray[np.int32] = np.zeros(0, np.int32)
        # Each group has an integer code from 1 up, and `_group_codes` has the code of each slot.
        self._code_by_group: dict[str, int] = {}
        self._group_codes: NDArray[np.int32] = np.zeros(0, np.int32)

    def add_entries(self, entries: Sequence[TableEntry]) -> None:
        start = self.slot_count
        end = self.slot_count = start + len(entries)
        self._group_codes = ensure_capacity(self._group_codes, end)
        self._group_codes[start:end] = [
            self._code_by_group.setdefault(entry.group, len(self._code_by_group) + 1) for entry in entries
        ]
        self.passage_term_counts = ensure_capacity(self.passage_term_counts, end)
        self.passage_term_counts[start:end] = [
            len(entry.term_weights) // BYTES_PER_TERM if entry.sequence else 0 for entry in entries
        ]
        self.inverted_index.add_documents(start, [entry.term_weights for entry in entries])
        self.vectors.reserve_slots(end)
        for slot, entry in enumerate(entries, start):
            if entry.sequence:
                self.sequences.add_slot(slot, *entry.sequence)

    def remove_slot(self, slot: int) -> None:
        self._group_codes[slot] = _REMOVED_GROUP_CODE
        self.sequences.remove_slot(slot)
        self.removed_count += 1

    def get_group_mask(self, groups: Collection[str] | None) -> SlotMask:
        """Select the documents in `groups`, or in any group if it is None."""
        group_codes = self._group_codes[: self.slot_count]
        if groups is None:
            return group_codes > _REMOVED_GROUP_CODE
        is_code_selected = np.zeros(len(self._code_by_group) + 1, np.bool_)
        is_code_selected[[self._code_by_group[group] for group in groups if group in self._code_by_group]] = True
        return is_code_selected.take(group_codes)

    def get_embedded_mask(self) -> SlotMask:
        """Select the documents that have vectors."""
        return self.vectors.vector_counts[: self.slot_count] > 0
