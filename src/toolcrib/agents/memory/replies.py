"""The replies of the memory tools. A field that has its default value is omitted from the JSON."""

from typing import Any

from toolcrib.lifecycle.replies import ReplyFields


class MemoryEntry(ReplyFields, kw_only=True):
    id: str
    content: str
    layer: str
    # These four come from front matter, which users edit, so each may have any JSON type.
    date: Any = None
    source: Any = None
    tags: Any = None
    agent: Any = None
    heading: str | None = None
    # The number of passages in the note, if it has several.
    passages: int | None = None
    # Set by `recall`.
    score: float | None = None
    # Set by `remember`, for a similar memory.
    similarity: float | None = None
    # Set if the content is withheld because the note is blocked.
    status: str | None = None


class RememberReply(ReplyFields, kw_only=True):
    id: str
    # `created`, or `duplicate` for an exact repeat.
    status: str
    layer: str
    similar: list[MemoryEntry]
    hint: str | None = None
    superseded: str | None = None
    # Set if the caller named no layer.
    suggested_layer: str | None = None


class RecallReply(ReplyFields):
    items: list[MemoryEntry]
    search_type: str
    note: str | None = None


class ForgetReply(ReplyFields):
    id: str
    status: str
    layer: str


class LayerStatistics(ReplyFields):
    memories: int
    passages: int


class MemoryStatistics(ReplyFields):
    total: int
    layers: dict[str, LayerStatistics]


class PassageReference(ReplyFields):
    id: str
    source: Any = None
    heading: str | None = None


class NearDuplicate(ReplyFields):
    file: str
    heading: str
    like: PassageReference


class IngestionFailure(ReplyFields):
    file: str
    error: str


class IngestionReport(ReplyFields, kw_only=True):
    status: str
    files: int
    added: int
    updated: int
    unchanged: int
    removed: int
    # The number of passages in the added and updated files.
    passages: int
    near_duplicates: list[NearDuplicate]
    failed: list[IngestionFailure]
