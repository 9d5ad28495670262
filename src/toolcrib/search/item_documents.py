"""Converts items and registered tools to search documents."""

from datetime import date

import msgspec

from toolcrib.items.models import SHARED_LAYERS, Item, ItemLocation
from toolcrib.items.passages import Passage, split_passages
from toolcrib.items.tool_manifest import ToolType
from toolcrib.items.tool_types.spec import get_tool_spec
from toolcrib.search.document import SearchDocument
from toolcrib.search.payload import ItemPayload, NoteMetadata, NotePassage
from toolcrib.search.replies import ItemSummary
from toolcrib.search.schema_text import describe_schema
from toolcrib.toolbox.schema_summary import describe_parameters, shorten_text
from toolcrib.toolbox.toolbox import RegisteredTool
from toolcrib.trust.signatures import verify_bundle

# The owner and the document key of a registered tool are this prefix plus its name.
REGISTERED_TOOL_PREFIX = "registered:"
# A group is usually an item type. Runtimes have their own, because nobody calls one directly.
RUNTIME_GROUP = "runtime"

_MAX_DESCRIPTION_LENGTH = 200
_MAX_ERROR_LENGTH = 300
_MAX_INDEXED_BODY_LENGTH = 20_000
_ISO_DATE_LENGTH = len("2026-03-14")


def get_layer_group(layer: str) -> str:
    """Return the group of the notes in a shared memory layer."""
    return f"knowledge:{layer}"


GROUPS_BY_ITEM_TYPE = {
    "tool": ("tool",),
    "directive": ("directive",),
    "knowledge": ("knowledge", *map(get_layer_group, SHARED_LAYERS)),
}


def build_item_documents(item: Item, owner: str) -> list[SearchDocument]:
    """Return one document for a tool or a directive, and one for each passage of a note.

    `owner`, usually the item's path, makes the keys unique.
    """
    if item.item_type == "knowledge" and item.metadata.get("superseded_by"):
        return []
    signature_state, signature = verify_bundle(item.root.bundle, item.root.signature_line)
    payload = ItemPayload(_summarize_item(item), owner, signature_state, signature)
    key = f"{owner}#{item.id}"
    if item.item_type == "knowledge":
        return _build_passage_documents(item, key, payload)
    detail = _join_lines(", ".join(item.tags), describe_schema(item.schema), item.body[:_MAX_INDEXED_BODY_LENGTH])
    phrases = tuple(item.manifest.phrases)
    return [SearchDocument(key, item.id, item.description, detail, phrases, _get_group(item), payload=payload)]


def build_invalid_item_document(location: ItemLocation, error: Exception) -> SearchDocument:
    """Return a document for an item that does not load, so that a search for its id reports `error`."""
    description = shorten_text(str(error), _MAX_ERROR_LENGTH)
    summary = ItemSummary(id=location.id, item_type=location.item_type, description=description, source=location.space)
    payload = ItemPayload(summary, location.path, signature_state=None)
    return SearchDocument(f"{location.path}#{location.id}", location.id, "", group=location.item_type, payload=payload)


def build_registered_tool_document(tool: RegisteredTool) -> SearchDocument:
    """Return a document with no payload. Another process may register a different tool under the same name."""
    key = REGISTERED_TOOL_PREFIX + tool.name
    return SearchDocument(key, tool.name, tool.description, describe_schema(tool.schema), group="tool")


def summarize_registered_tool(tool: RegisteredTool) -> ItemSummary:
    return ItemSummary(
        id=tool.name,
        item_type="tool",
        description=shorten_text(tool.description, _MAX_DESCRIPTION_LENGTH),
        source="builtin",
        parameters=describe_parameters(tool.schema),
    )


def _summarize_item(item: Item) -> ItemSummary:
    is_unlisted_tool = item.tool_type is not None and not get_tool_spec(item).is_listable
    has_layer = item.item_type == "knowledge" and isinstance(item.layer, str)
    has_inputs = item.item_type == "directive" and bool(item.schema.get("properties"))
    return ItemSummary(
        id=item.id,
        item_type=item.item_type,
        description=shorten_text(item.description, _MAX_DESCRIPTION_LENGTH),
        source=item.space,
        tool_type=str(item.tool_type) if is_unlisted_tool else None,
        layer=item.layer if has_layer else None,
        parameters=describe_parameters(item.schema) if item.item_type == "tool" or has_inputs else None,
    )


def _get_group(item: Item) -> str:
    if item.tool_type == ToolType.RUNTIME:
        return RUNTIME_GROUP
    if item.item_type == "knowledge" and item.layer in SHARED_LAYERS:
        return get_layer_group(item.layer)
    return item.item_type


def _build_passage_documents(note: Item, note_key: str, note_payload: ItemPayload) -> list[SearchDocument]:
    metadata = _read_note_metadata(note)
    title = note.metadata.get("title", "")
    detail = _join_lines(", ".join(note.tags), note.metadata.get("description"), _spell_out_date(metadata.date))
    # Notes with the same source form one sequence, in chronological order.
    note_position = f"{metadata.date} {note.metadata.get('created', note.id)}"
    passages = split_passages(note.body)
    documents = []
    # A note with no body is still found by its id, title and tags.
    for index, (heading, text) in enumerate(passages or [Passage("", "")]):
        # The title and the heading, as in `Deployment > Rollback`, without repeating the title.
        breadcrumb = heading if heading.startswith(title) else " > ".join(filter(None, [title, heading]))
        passage = NotePassage(text, heading, len(passages), metadata)
        document = SearchDocument(
            key=f"{note_key}#{index}",
            name=note.id,
            text=f"{breadcrumb}\n{text}".strip(),
            detail=detail,
            group=_get_group(note),
            sequence=(str(metadata.source), f"{note_position} {index:06}") if metadata.source else None,
            payload=msgspec.structs.replace(note_payload, passage=passage),
            # A listing shows each note once.
            sort_key="\t".join([*metadata.sort_key, note.id]) if index == 0 else None,
        )
        documents.append(document)
    return documents


def _read_note_metadata(note: Item) -> NoteMetadata:
    return NoteMetadata(
        source=note.metadata.get("source"),
        date=note.metadata.get("date", ""),
        created=note.metadata.get("created", ""),
        tags=note.metadata.get("tags"),
        agent=note.metadata.get("agent"),
        is_ingested="ingested" in note.metadata,
    )


def _spell_out_date(iso_date: object) -> str:
    """Return `iso_date` as a query would write it, such as `14 March 2026`, or an empty string if it is invalid."""
    try:
        parsed_date = date.fromisoformat(str(iso_date)[:_ISO_DATE_LENGTH])
    except ValueError:
        return ""
    return f"{parsed_date.day} {parsed_date:%B %Y}"


def _join_lines(*lines: str | None) -> str:
    return "\n".join(filter(None, lines))
