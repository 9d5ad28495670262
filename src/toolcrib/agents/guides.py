"""Renders a guide, which is a built-in directive, for its tool and its prompt."""

import re
from typing import NamedTuple

from toolcrib.catalog.catalog import ItemCatalog
from toolcrib.catalog.resolver import ItemResolver
from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import truncate_text
from toolcrib.items.passages import BlockKind, MarkdownBlock, split_blocks
from toolcrib.json_types import JsonObject
from toolcrib.toolbox.calls import Caller
from toolcrib.trust.signers import SignerTrust

_MAX_SECTION_HEADING_LEVEL = 2
_CODE_SPAN_OR_BOLD = re.compile(r"`([^`]*)`|\*\*(.+?)\*\*")


class _GuideSection(NamedTuple):
    # Empty for the text before the first heading.
    heading: str
    # If there is a heading, the first block is that heading.
    blocks: list[MarkdownBlock]

    def to_dict(self) -> JsonObject:
        content_blocks = self.blocks[1:] if self.heading else self.blocks
        return {"heading": self.heading, "content": _render_markdown(content_blocks)}


class GuideService:
    def __init__(self, catalog: ItemCatalog, resolver: ItemResolver, signers: SignerTrust) -> None:
        self._catalog = catalog
        self._resolver = resolver
        self._signers = signers

    def render_guide(
        self, guide_id: str, caller: Caller, heading: str = "", output_format: str = "markdown"
    ) -> str | JsonObject:
        """Return the guide, or only the sections that match `heading`, as `markdown`, `text` or `json`."""
        body = self._read_guide(guide_id, caller)
        sections = _split_sections(body)
        is_whole_guide = _normalize_heading(heading) in ("", "all")
        if not is_whole_guide:
            sections = _select_sections(sections, heading, guide_id)
        if output_format == "json":
            return {"name": guide_id, "sections": [section.to_dict() for section in sections]}
        blocks = [block for section in sections for block in section.blocks]
        if output_format == "text":
            return "\n\n".join(map(_render_plain_text, blocks))
        return body if is_whole_guide else _render_markdown(blocks)

    def _read_guide(self, guide_id: str, caller: Caller) -> str:
        # Agents obey a guide, so the user's directive of the same id overrides it, but a project's never does.
        space = "user" if self._catalog.list_locations(guide_id, "directive", "user") else "builtin"
        item = self._resolver.resolve_visible_item(guide_id, "directive", space, caller)
        self._signers.require_unblocked(item)
        return item.body.strip()


def _split_sections(body: str) -> list[_GuideSection]:
    sections: list[_GuideSection] = []
    for block in split_blocks(body):
        if block.kind == BlockKind.HEADING and block.level <= _MAX_SECTION_HEADING_LEVEL:
            sections.append(_GuideSection(block.text, []))
        elif not sections:
            sections.append(_GuideSection("", []))
        sections[-1].blocks.append(block)
    return sections


def _select_sections(sections: list[_GuideSection], heading: str, guide_id: str) -> list[_GuideSection]:
    """Return the sections whose heading equals `heading`, or else those whose heading contains it."""
    requested = _normalize_heading(heading)
    if exact_matches := [section for section in sections if requested == _normalize_heading(section.heading)]:
        return exact_matches
    if partial_matches := [section for section in sections if requested in _normalize_heading(section.heading)]:
        return partial_matches
    hint = f"its sections are: {', '.join(section.heading for section in sections if section.heading)}"
    raise CribError(ErrorCode.NOT_FOUND, f"{guide_id} has no section {truncate_text(heading)!r}", hint)


def _normalize_heading(heading: str) -> str:
    """Return only the lower-case words: `Step 1: Read-only` becomes `step 1 read only`."""
    return " ".join(re.findall(r"[^\W_]+", heading.casefold()))


def _render_markdown(blocks: list[MarkdownBlock]) -> str:
    return "\n\n".join(f"{'#' * block.level} {block.text}" if block.level else block.text for block in blocks)


def _render_plain_text(block: MarkdownBlock) -> str:
    if block.kind == BlockKind.CODE:
        lines_between_fences = block.text.splitlines()[1:-1]
        return "\n".join(f"    {line}" for line in lines_between_fences)
    return _CODE_SPAN_OR_BOLD.sub(r"\1\2", block.text)
