"""Splits a long listing into pages.

A page is requested with an integer position and a limit, and it holds the position of the next page. Each interface
has its own documented name for the position (`offset`, `cursor`, `start`, `before`). There are two kinds:

- An offset counts the entries to skip. It suits a listing whose total is known.
- A key is the id of the last entry of the previous page. It suits a log, whose new entries would shift every offset.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import msgspec

from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import truncate_text
from toolcrib.json_types import JsonObject

DEFAULT_PAGE_SIZE = 50
MAX_PAGE_SIZE = 500
# Every supported database can compare an integer column with a value up to this one.
_MAX_POSITION = 2**31 - 1
# Any number of this many digits fits in a 64-bit integer.
_MAX_POSITION_DIGITS = 15


@dataclass(frozen=True)
class Page[Entry]:
    items: list[Entry]
    # None on the last page.
    next_position: int | None


@dataclass(frozen=True)
class OffsetPage[Entry](Page[Entry]):
    offset: int
    total: int

    def to_dict(self) -> JsonObject:
        items = msgspec.to_builtins(self.items)
        return {"items": items, "total": self.total, "offset": self.offset, "next_offset": self.next_position}


def parse_position(text: str | None, parameter_name: str) -> int:
    """Return the position that a URL parameter or an MCP cursor holds. An empty or missing `text` means 0."""
    if not text:
        return 0
    if not text.isdecimal() or len(text) > _MAX_POSITION_DIGITS:
        message = f"`{parameter_name}` is {truncate_text(text)!r}, which is not a page position"
        raise CribError(ErrorCode.INVALID, message, f"omit `{parameter_name}` to get the first page")
    return int(text)


def validate_page_request(position: int, limit: int) -> None:
    """Raise `invalid` unless a client's `position` and `limit` are in range."""
    if not (0 <= position <= _MAX_POSITION and 1 <= limit <= MAX_PAGE_SIZE):
        hint = f"give an offset from 0, and a limit from 1 to {MAX_PAGE_SIZE}"
        raise CribError(ErrorCode.INVALID, f"there is no page with limit {limit} at position {position}", hint)


def paginate_sequence[Entry](entries: Sequence[Entry], offset: int, limit: int) -> OffsetPage[Entry]:
    """Return one page of a listing that is entirely in memory."""
    return build_offset_page(entries[offset : offset + limit], offset, len(entries))


def build_offset_page[Entry](items: Sequence[Entry], offset: int, total: int) -> OffsetPage[Entry]:
    """Return the page for `items`, which were fetched from `offset` of a listing with `total` entries."""
    end = offset + len(items)
    has_next_page = len(items) > 0 and end < total
    return OffsetPage(list(items), end if has_next_page else None, offset, total)


def build_keyset_page[Entry](rows: Sequence[Entry], limit: int, get_key: Callable[[Entry], int]) -> Page[Entry]:
    """Return the first `limit` of `rows`. Fetch `limit + 1` rows: the extra one shows that a next page exists."""
    items = list(rows[:limit])
    has_next_page = len(rows) > limit
    return Page(items, get_key(items[-1]) if has_next_page else None)
