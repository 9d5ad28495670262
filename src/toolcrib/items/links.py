"""The typed links of a note: those in its front matter, and the `[[wikilinks]]` in its body."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from toolcrib.items.manifests.fields import normalize_list
from toolcrib.items.models import Item
from toolcrib.items.passages import BlockKind, split_blocks
from toolcrib.json_types import JsonObject

LINK_TYPES = ("references", "extends", "supersedes", "contradicts", "depends_on", "related")
LINKS_SCHEMA: JsonObject = {
    "type": "array",
    "items": {
        "type": "object",
        "required": ["type", "target"],
        "properties": {"type": {"enum": list(LINK_TYPES)}, "target": {"type": "string", "minLength": 1}},
    },
}
_DEFAULT_LINK_TYPE = "references"
_TARGET_KEYS = ("target", "to", "id", "zettel_id")
# Matches `[[target]]`, `[[target|label]]` and `[[target#heading]]`, and captures the target.
_WIKILINK = re.compile(r"\[\[([^\]\[|#\n]+)(?:[|#][^\]\n]*)?\]\]")
_INLINE_CODE = re.compile(r"`+[^`]*`+")


class NoteLink(NamedTuple):
    type: str
    target: str


def normalize_links(value: Any) -> Any:
    """Convert `{type: ids}`, `[{type: id}]` or plain ids to `[{type, target}]`. The default type is `references`."""
    entries = [value] if isinstance(value, dict) else normalize_list(value)
    if not isinstance(entries, list):
        return value
    return [
        {"type": link_type, "target": target}
        for entry in entries
        for link_type, targets in _get_targets_by_type(entry)
        for target in _flatten_targets(targets)
    ]


def list_links(item: Item) -> list[NoteLink]:
    """Return the links in the front matter of `item`, then its wikilinks to any other targets."""
    links = [NoteLink(link["type"], link["target"]) for link in item.metadata.get("links", ())]
    declared_targets = {link.target for link in links}
    for target in _find_wikilink_targets(item.body):
        if target not in declared_targets:
            links.append(NoteLink(_DEFAULT_LINK_TYPE, target))
    return list(dict.fromkeys(links))


def _find_wikilink_targets(body: str) -> Iterator[str]:
    if "[[" not in body:
        return
    for block in split_blocks(body):
        if block.kind != BlockKind.CODE:
            yield from map(_normalize_target, _WIKILINK.findall(_INLINE_CODE.sub("", block.text)))


def _get_targets_by_type(entry: Any) -> list[tuple[Any, Any]]:
    if not isinstance(entry, dict):
        return [(_DEFAULT_LINK_TYPE, entry)]
    if targets := next((entry[key] for key in _TARGET_KEYS if key in entry), None):
        return [(entry.get("type", entry.get("relationship", _DEFAULT_LINK_TYPE)), targets)]
    return list(entry.items())


def _flatten_targets(value: Any) -> list[Any]:
    # YAML parses an unquoted [[id]] as a nested list.
    if isinstance(value, list):
        return [target for element in value for target in _flatten_targets(element)]
    if isinstance(value, str | int):
        return [_normalize_target(name) for name in normalize_list(str(value))]
    return [value]


def _normalize_target(name: str) -> str:
    """Reduce a wikilink or a path to the note's id."""
    return name.strip("[] ").rpartition("/")[2].removesuffix(".md")
