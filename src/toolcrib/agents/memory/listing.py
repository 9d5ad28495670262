"""Lists the current memories, newest first. The index keeps them sorted, so a page decodes only its own entries."""

import heapq
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from toolcrib.agents.memory.hits import MemoryHit
from toolcrib.search.index import SearchIndex


class LayerListing(NamedTuple):
    """The memories of one layer. Creating it counts them, so reuse it until they change."""

    search_index: SearchIndex
    # The index group that holds the layer's notes.
    group: str
    # The paths of the user space's notes that a project note with the same id shadows. They are not listed.
    shadowed_paths: Sequence[str]
    memory_count: int
    passage_count: int

    @classmethod
    def from_index(cls, search_index: SearchIndex, group: str, shadowed_paths: Sequence[str] = ()) -> LayerListing:
        # Only the first passage of a note has a sort key.
        counts = search_index.count_documents(group, shadowed_paths)
        return cls(search_index, group, shadowed_paths, counts.with_sort_key, counts.total)


class _ListingRow(NamedTuple):
    sort_key: bytes
    document_id: int
    search_index: SearchIndex


def list_newest_memories(listings: Sequence[LayerListing], offset: int, limit: int) -> list[MemoryHit]:
    """Return the first passage of each memory on a page of the merged `listings`. Call it in a thread."""
    end = offset + limit
    rows_by_layer = [_read_newest_rows(listing, end) for listing in listings]
    merged_rows = heapq.merge(*rows_by_layer, key=lambda row: row.sort_key, reverse=True)
    hits = (row.search_index.get_hit(row.document_id) for row in islice(merged_rows, offset, end))
    return [MemoryHit.from_search_hit(hit) for hit in hits if hit]


def _read_newest_rows(listing: LayerListing, limit: int) -> list[_ListingRow]:
    rows = listing.search_index.list_highest_sort_keys(listing.group, listing.shadowed_paths, limit)
    return [_ListingRow(sort_key, document_id, listing.search_index) for sort_key, document_id in rows]
