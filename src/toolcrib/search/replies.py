"""The reply of `search`. A field that has its default value is omitted from the JSON."""

import msgspec

from toolcrib.json_types import JsonObject

WEAK_RESULTS_NOTE = "Nothing fits well; these are the nearest."


class ItemSummary(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The fields of a search result that depend only on the item."""

    id: str
    item_type: str
    description: str
    # A space, or `registry`.
    source: str
    # Set for an item in the registry.
    version: str | None = None
    # Set for a tool that cannot be run directly.
    tool_type: str | None = None
    layer: str | None = None
    # A one-line description of each parameter, by name.
    parameters: dict[str, str] | None = None


class SearchReplyItem(ItemSummary, frozen=True, kw_only=True):
    heading: str | None = None
    passage: str | None = None
    score: float
    status: str
    # The space of another item with the same id, which this one hides.
    shadows: str | None = None

    def to_dict(self) -> JsonObject:
        fields: JsonObject = msgspec.to_builtins(self)
        return fields


class SearchReply(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    items: list[SearchReplyItem]
    search_type: str
    note: str | None = None

    def to_dict(self) -> JsonObject:
        fields: JsonObject = msgspec.to_builtins(self)
        return fields
