"""Adds, searches, lists and removes memories."""

import asyncio
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from toolcrib.agents.memory.hits import MemoryHit
from toolcrib.agents.memory.layers import MemoryLayers, list_readable_layers, require_writable_layer, resolve_layers
from toolcrib.agents.memory.listing import LayerListing, list_newest_memories
from toolcrib.agents.memory.notes import (
    INGESTED_ID_PREFIX,
    MAX_CONTENT_LENGTH,
    REMEMBERED_ID_PREFIX,
    build_draft,
    normalize_content,
    require_single_passage,
    suggest_layer,
)
from toolcrib.agents.memory.replies import (
    ForgetReply,
    LayerStatistics,
    MemoryEntry,
    MemoryStatistics,
    RecallReply,
    RememberReply,
)
from toolcrib.agents.memory.writer import MemoryWriter
from toolcrib.agents.store import AgentStore
from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import truncate_text
from toolcrib.search.hit_formatter import get_payload_status
from toolcrib.search.replies import WEAK_RESULTS_NOTE
from toolcrib.storage.pagination import DEFAULT_PAGE_SIZE, OffsetPage, build_offset_page, validate_page_request
from toolcrib.toolbox.calls import Caller
from toolcrib.trust.signatures import TrustStatus
from toolcrib.trust.signers import SignerTrust

if TYPE_CHECKING:
    from toolcrib.agents.memory.similarity import SimilarityChecker

_MAX_RECALL_LIMIT = 100
# `recall` retrieves this many hits beyond its limit, among which it looks for newer versions of the best ones.
_RECALL_LOOKAHEAD = 15
_MAX_SIMILAR_MEMORIES = 5
_MAX_SIMILARITY_QUERY_LENGTH = 1000
_SUPERSEDE_HINT = "if this replaces a similar memory, repeat the call with its id as `supersedes`"


class _MergedResults(NamedTuple):
    hits: list[MemoryHit]
    search_type: str
    # True if no hit is a good match for the query.
    is_weak: bool


class MemoryService:
    """Implements `remember`, `recall`, `forget` and the listings, within the layers that the caller's scope allows.

    The owner (the user) passes `agent_id` to act as that agent, which the private layer requires. A bound agent may
    name only itself. `get_similarity_checker` is lazy: it imports NumPy, which listing and removing do not need.
    """

    def __init__(
        self,
        agents: AgentStore,
        layers: MemoryLayers,
        writer: MemoryWriter,
        signers: SignerTrust,
        get_similarity_checker: Callable[[], SimilarityChecker],
    ) -> None:
        self._agents = agents
        self._layers = layers
        self._writer = writer
        self._signers = signers
        self._get_similarity_checker = get_similarity_checker

    async def add_memory(
        self,
        caller: Caller,
        content: str,
        layer: str | None = None,
        *,
        tags: Sequence[str] = (),
        source: str | None = None,
        date: str | None = None,
        supersedes: str | None = None,
        all_passages: bool = False,
        agent_id: str | None = None,
    ) -> RememberReply:
        """Store a memory unless it repeats a current one, and report those that are similar."""
        caller = self._agents.resolve_acting_caller(caller, agent_id)
        content = normalize_content(content)
        target_layer = self._select_layer(caller, content, layer, supersedes)
        draft = build_draft(content, target_layer, tags, source, date, caller.agent)

        matches = await asyncio.to_thread(self._find_similar_memories, caller, content)
        similar_ids = [hit.note_id for hit, _ in matches if hit.layer == target_layer]
        if supersedes:
            result = await self._writer.supersede_memory(
                caller, supersedes, draft, similar_ids, all_passages=all_passages
            )
        else:
            result = await self._writer.write_memory(caller, draft, similar_ids)

        similar_entries = [
            hit.to_entry(hit.excerpt, similarity=round(similarity, 2))
            for hit, similarity in matches
            if hit.note_id not in (result.note_id, supersedes)
        ][:_MAX_SIMILAR_MEMORIES]
        # An ingested note mirrors a file, so `supersedes` refuses it.
        can_supersede = any(not entry.id.startswith(INGESTED_ID_PREFIX) for entry in similar_entries)
        return RememberReply(
            id=result.note_id,
            status="created" if result.is_new else "duplicate",
            layer=target_layer,
            similar=similar_entries,
            hint=_SUPERSEDE_HINT if can_supersede else None,
            superseded=supersedes or None,
            suggested_layer=None if layer else target_layer,
        )

    async def search_memories(
        self,
        caller: Caller,
        query: str,
        layers: Sequence[str] | None = None,
        limit: int = 5,
        *,
        agent_id: str | None = None,
    ) -> RecallReply:
        """Return the best matches for `query` in `layers`, by default in every readable layer."""
        if not query.strip() or len(query) > MAX_CONTENT_LENGTH or not 1 <= limit <= _MAX_RECALL_LIMIT:
            message = f"a query has 1 to {MAX_CONTENT_LENGTH} characters, and a limit is from 1 to {_MAX_RECALL_LIMIT}"
            raise CribError(ErrorCode.INVALID, message, "say in a sentence what you want to know")
        caller = self._agents.resolve_acting_caller(caller, agent_id)
        return await asyncio.to_thread(self._build_recall_reply, caller, query, resolve_layers(caller, layers), limit)

    async def remove_memory(
        self, caller: Caller, memory_id: str, *, all_passages: bool = False, agent_id: str | None = None
    ) -> ForgetReply:
        """Remove one memory. If it has several passages, `all_passages` is required."""
        caller = self._agents.resolve_acting_caller(caller, agent_id)
        memory = self._layers.get_writable_memory(caller, memory_id)
        if not all_passages:
            require_single_passage(memory.note, "forget")
        await asyncio.to_thread(memory.store.remove_note, memory_id)
        return ForgetReply(memory_id, "forgotten", memory.layer)

    async def list_memories(
        self,
        caller: Caller,
        layers: Sequence[str] | None = None,
        offset: int = 0,
        limit: int = DEFAULT_PAGE_SIZE,
        *,
        agent_id: str | None = None,
    ) -> OffsetPage[MemoryEntry]:
        """Return a page of the current memories, newest first, each with an excerpt. It reads only the index."""
        validate_page_request(offset, limit)
        caller = self._agents.resolve_acting_caller(caller, agent_id)
        listing_by_layer = await asyncio.to_thread(self._get_listings, caller, resolve_layers(caller, layers))
        listings = list(listing_by_layer.values())
        hits = await asyncio.to_thread(list_newest_memories, listings, offset, limit)
        total = sum(listing.memory_count for listing in listings)
        return build_offset_page([self._build_listing_entry(hit) for hit in hits], offset, total)

    async def get_statistics(self, caller: Caller, *, agent_id: str | None = None) -> MemoryStatistics:
        """Count the memories and passages in each readable layer."""
        caller = self._agents.resolve_acting_caller(caller, agent_id)
        layers = list_readable_layers(caller)
        listings = await asyncio.to_thread(self._get_listings, caller, layers)
        return MemoryStatistics(
            total=sum(listing.memory_count for listing in listings.values()),
            layers={
                name: LayerStatistics(listings[name].memory_count, listings[name].passage_count) for name in layers
            },
        )

    def erase_private_layer(self, agent_id: str) -> int:
        """Permanently remove an agent's private memories, and return their number."""
        return self._layers.private_stores.get_store(agent_id).remove_all_notes()

    def _select_layer(self, caller: Caller, content: str, requested_layer: str | None, supersedes: str | None) -> str:
        """Return the layer for a new memory. Raise if `caller` may not write to it, or may not change `supersedes`."""
        superseded_layer = self._layers.get_writable_memory(caller, supersedes).layer if supersedes else None
        writable_layers = [layer for layer in list_readable_layers(caller) if caller.can_write_layer(layer)]
        layer = requested_layer or superseded_layer or suggest_layer(content, writable_layers)
        require_writable_layer(caller, layer)
        return layer

    def _find_similar_memories(self, caller: Caller, content: str) -> list[tuple[MemoryHit, float]]:
        query = truncate_text(content, _MAX_SIMILARITY_QUERY_LENGTH)
        results = self._search_layers(caller, query, list_readable_layers(caller), 2 * _MAX_SIMILAR_MEMORIES)
        return self._get_similarity_checker().find_similar_hits(content, results.hits)

    def _build_recall_reply(self, caller: Caller, query: str, layers: list[str], limit: int) -> RecallReply:
        results = self._search_layers(caller, query, layers, limit + _RECALL_LOOKAHEAD)
        hits = self._get_similarity_checker().promote_newer_hits(query, results.hits, limit)
        entries = [hit.to_entry(self._read_content(caller, hit), score=round(hit.score, 3)) for hit in hits]
        note = None
        if results.is_weak:
            note = WEAK_RESULTS_NOTE if entries else "Nothing is remembered about this."
        return RecallReply(entries, results.search_type, note)

    def _search_layers(self, caller: Caller, query: str, layers: list[str], limit: int) -> _MergedResults:
        """Take up to `limit` hits from each store, and merge them by score."""
        store_results = [
            store.search_passages(query, store_layers, limit)
            for store, store_layers in self._layers.iter_stores(caller, layers)
        ]
        hits = [MemoryHit.from_search_hit(hit) for results in store_results for hit in results.hits]
        unique_hits: dict[str, MemoryHit] = {}
        for hit in sorted(hits, key=lambda hit: -hit.score):
            if not self._is_blocked(hit):
                # A memory from `remember` is returned whole, and so only once. Any other note is returned by passage.
                unique_hits.setdefault(hit.note_id if hit.note_id.startswith(REMEMBERED_ID_PREFIX) else hit.key, hit)
        is_hybrid = {results.search_type for results in store_results} == {"vector_hybrid"}
        return _MergedResults(
            hits=list(unique_hits.values()),
            search_type="vector_hybrid" if is_hybrid else "keyword",
            is_weak=all(results.is_weak for results in store_results),
        )

    def _read_content(self, caller: Caller, hit: MemoryHit) -> str:
        """Return the whole text of a memory from `remember`, and only the passage of any other note."""
        is_partial = bool(hit.passage.heading) or hit.passage.passage_count > 1
        if is_partial and hit.note_id.startswith(REMEMBERED_ID_PREFIX):
            note = self._layers.get_readable_store(caller, hit.layer).read_note(hit.note_id)
            if note:
                return note.body.strip()
        return hit.passage.text

    def _get_listings(self, caller: Caller, layers: Sequence[str]) -> dict[str, LayerListing]:
        return {
            layer: store.get_listing(layer)
            for store, store_layers in self._layers.iter_stores(caller, layers)
            for layer in store_layers
        }

    def _build_listing_entry(self, hit: MemoryHit) -> MemoryEntry:
        if self._is_blocked(hit):
            return MemoryEntry(id=hit.note_id, content="", layer=hit.layer, status=str(TrustStatus.BLOCKED))
        return hit.to_entry(hit.excerpt)

    def _is_blocked(self, hit: MemoryHit) -> bool:
        return get_payload_status(hit.payload, self._signers) == TrustStatus.BLOCKED
