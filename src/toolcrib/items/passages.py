"""Splits Markdown into passages that fit the context window of an embedding model."""

import re
from collections.abc import Iterator
from enum import StrEnum, auto
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

# About 200 tokens of English. With its heading, that fits a small model's window of 256 tokens.
MAX_PASSAGE_LENGTH = 900
_MIN_CHUNK_LENGTH = MAX_PASSAGE_LENGTH // 3
# In order of preference.
_CHUNK_SEPARATORS = ("\n", ". ", "。", " ")
_POSSIBLE_HEADING_REGEX = r"(?m)^ {0,3}(#|==|--)"


class Passage(NamedTuple):
    # The enclosing headings, outermost first, joined by " > ".
    heading: str
    text: str


class BlockKind(StrEnum):
    HEADING = auto()
    CODE = auto()
    PROSE = auto()


class MarkdownBlock(NamedTuple):
    kind: BlockKind
    text: str
    # 1 to 6 for a heading.
    level: int = 0


def split_passages(text: str) -> list[Passage]:
    """Split `text` at headings, then between paragraphs. A code block is never split, whatever its length."""
    if len(text) <= MAX_PASSAGE_LENGTH and not re.search(_POSSIBLE_HEADING_REGEX, text):
        return [Passage("", text.strip())] if text.strip() else []
    passages: list[Passage] = []
    headings: list[MarkdownBlock] = []
    can_extend_last = False
    for block in split_blocks(text):
        if block.kind == BlockKind.HEADING:
            headings = [*(heading for heading in headings if heading.level < block.level), block]
            can_extend_last = False
            continue
        chunks = [block.text] if block.kind == BlockKind.CODE else _split_long_paragraph(block.text)
        for chunk in chunks:
            if can_extend_last and len(passages[-1].text) + len(chunk) < MAX_PASSAGE_LENGTH:
                passages[-1] = Passage(passages[-1].heading, f"{passages[-1].text}\n\n{chunk}")
            else:
                passages.append(Passage(" > ".join(heading.text for heading in headings), chunk))
            can_extend_last = True
    return passages or [Passage("", text.strip())]


def split_blocks(text: str) -> Iterator[MarkdownBlock]:
    """Yield the top-level headings, the fenced code and the paragraphs between them. No text is omitted."""
    lines = re.split(r"\r\n?|\n", text)
    tokens = _get_markdown_parser().parse(text)
    next_line = 0
    for index, token in enumerate(tokens):
        is_heading = token.type == "heading_open" and token.level == 0
        if token.map is None or not (is_heading or token.type == "fence"):
            continue
        start, end = token.map
        yield from _split_paragraphs(lines[next_line:start])
        if is_heading:
            yield MarkdownBlock(BlockKind.HEADING, tokens[index + 1].content, int(token.tag.removeprefix("h")))
        else:
            yield MarkdownBlock(BlockKind.CODE, "\n".join(lines[start:end]))
        next_line = end
    yield from _split_paragraphs(lines[next_line:])


@cache
def _get_markdown_parser() -> MarkdownIt:
    from markdown_it import MarkdownIt

    return MarkdownIt("commonmark").disable("inline")


def _split_paragraphs(lines: list[str]) -> Iterator[MarkdownBlock]:
    for paragraph in re.split(r"\n\s*\n", "\n".join(lines)):
        if paragraph.strip():
            yield MarkdownBlock(BlockKind.PROSE, paragraph.strip("\n"))


def _split_long_paragraph(paragraph: str) -> list[str]:
    if len(paragraph) <= MAX_PASSAGE_LENGTH:
        return [paragraph]
    chunks = []
    start = 0
    while len(paragraph) - start > MAX_PASSAGE_LENGTH:
        end = _find_chunk_end(paragraph, start)
        chunks.append(paragraph[start:end].strip())
        start = end
    return [*chunks, paragraph[start:].strip()]


def _find_chunk_end(paragraph: str, start: int) -> int:
    """Return the index after the last line break, else sentence end, else space that fits in one passage."""
    for separator in _CHUNK_SEPARATORS:
        index = paragraph.rfind(separator, start + _MIN_CHUNK_LENGTH, start + MAX_PASSAGE_LENGTH)
        if index != -1:
            return index + 1
    return start + MAX_PASSAGE_LENGTH
