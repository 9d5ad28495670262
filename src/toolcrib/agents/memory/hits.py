"""A search hit that is a passage of a memory."""

from dataclasses import dataclass

from toolcrib.agents.memory.replies import MemoryEntry
from toolcrib.search.document import SearchHit
from toolcrib.search.payload import ItemPayload, NotePassage
from toolcrib.toolbox.schema_summary import shorten_text

_MAX_EXCERPT_LENGTH = 300


@dataclass(frozen=True, slots=True)
class MemoryHit:
    """A `SearchHit` from a memory layer, where the fields that other hits may lack are always present."""

    # Identifies the passage.
    key: str
    note_id: str
    layer: str
    score: float
    passage: NotePassage
    payload: ItemPayload

    @classmethod
    def from_search_hit(cls, hit: SearchHit) -> MemoryHit:
        payload = hit.payload
        assert payload and payload.passage and payload.summary.layer
        return cls(hit.key, hit.name, payload.summary.layer, hit.score, payload.passage, payload)

    @property
    def recency(self) -> tuple[str, str]:
        """Greater for a newer memory."""
        return self.passage.metadata.sort_key

    @property
    def excerpt(self) -> str:
        return shorten_text(self.passage.text, _MAX_EXCERPT_LENGTH)

    def to_entry(self, content: str, *, score: float | None = None, similarity: float | None = None) -> MemoryEntry:
        metadata = self.passage.metadata
        return MemoryEntry(
            id=self.note_id,
            content=content,
            layer=self.layer,
            date=metadata.date or None,
            source=metadata.source or None,
            tags=metadata.tags or None,
            agent=metadata.agent or None,
            heading=self.passage.heading or None,
            passages=self.passage.passage_count if self.passage.passage_count > 1 else None,
            score=score,
            similarity=similarity,
        )
