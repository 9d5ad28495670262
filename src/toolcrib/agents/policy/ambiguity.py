"""Detects denials that a Markdown formatter may have changed, and that would then deny less than was intended."""

import re
from collections.abc import Iterator

from toolcrib.agents.policy.syntax import DENY_KEYWORD, RULE_START, SEVERITY_FIELD

# The start of a list item (`- `, `1. `), a heading (`## `), a table row (`|`) or a thematic break (`---`).
_BLOCK_START = re.compile(r"[\s>]*(?:[-*+] |\d+[.)] |#+ |\||[-=]{3,}\s*$)")
# Text whose underscores no formatter produced: escapes, code spans, and patterns such as `__init__` or `*_key_*`.
_LITERAL_TEXT = re.compile(r"\\.|`[^`]*`|(?<!\w)__[^\W_]+(?:_[^\W_]+)*__(?!\w)|(?<!\*)\*_[\w ,.-]+_\*(?!\*)")
# `_drop_`, which a formatter may have made from `*drop*`.
# More permissive than CommonMark, because some Prettier versions also rewrite `* drop *`.
_UNDERSCORE_EMPHASIS = re.compile(r"(?<!\w)_.+?_(?!\w)|(?<!\w)_{4}", re.DOTALL)

_EMPHASIS_ERROR = (
    "this denial is ambiguous, because Markdown formatters rewrite `*text*` as `_text_`; restore each `*` that was "
    "rewritten, and put each pattern in backticks"
)
_TABLE_CELL_ERROR = "a denial is the last cell of its row; write a `|` in its pattern as `\\|`"
_WRAPPED_LINE_ERROR = "write each denial on one line, as a list item of its own with its patterns in backticks"


def find_ambiguous_denials(lines: list[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """Yield the line number and the error for each ambiguous denial in `lines`, which are numbered and not blank."""
    for paragraph in _split_paragraphs(lines):
        yield from _check_paragraph(paragraph)


def _split_paragraphs(lines: list[tuple[int, str]]) -> list[dict[int, str]]:
    """Group the lines that a Markdown formatter treats as one run of text. Each group is keyed by line number."""
    paragraphs: list[dict[int, str]] = []
    for number, line in lines:
        if not paragraphs or number - 1 not in paragraphs[-1] or _BLOCK_START.match(line):
            paragraphs.append({})
        paragraphs[-1][number] = line.strip()
    return paragraphs


def _check_paragraph(paragraph: dict[int, str]) -> Iterator[tuple[int, str]]:
    # Literal text is replaced by as many `%`, so offsets stay valid.
    text = _LITERAL_TEXT.sub(lambda match: "%" * len(match[0]), "\n".join(paragraph.values()))
    # The offsets of the first and the last underscore of each emphasis.
    delimiters = [index for match in _UNDERSCORE_EMPHASIS.finditer(text) for index in (match.start(), match.end() - 1)]
    line_start = 0
    for number, line in paragraph.items():
        if keyword := DENY_KEYWORD.search(line):
            start, end = line_start + keyword.end(), line_start + len(line)
            clause = text[start:end].rstrip(" |")
            is_wrapped = not keyword["parenthesis"] and _may_continue(clause, paragraph.get(number + 1, ""))
            if any(start <= index < end for index in delimiters):
                yield number, _EMPHASIS_ERROR
            elif line.startswith("|") and "|" in SEVERITY_FIELD.sub("", clause).strip(" |"):
                yield number, _TABLE_CELL_ERROR
            elif is_wrapped or DENY_KEYWORD.search(clause):
                yield number, _WRAPPED_LINE_ERROR
        line_start += len(line) + 1


def _may_continue(clause: str, next_line: str) -> bool:
    """Return True if `next_line` may be the rest of `clause`, whose code spans are replaced by `%`."""
    if not next_line or any(pattern.match(next_line) for pattern in (RULE_START, SEVERITY_FIELD, DENY_KEYWORD)):
        return False
    # A pattern is complete if it ends in a code span (at least three `%`) or in a closing quote.
    has_open_pattern = "=" in clause and not clause.endswith(("%%%", "%%%.", '"', "'", "”"))
    return has_open_pattern or clause.endswith(",") or bool(re.match(r"(?i)(?:where|and)\b", next_line))
