"""Offset and keyset pagination."""

import pytest

from tests.support import assert_raises_code
from toolcrib.storage.pagination import (
    MAX_PAGE_SIZE,
    Page,
    build_keyset_page,
    paginate_sequence,
    parse_position,
    validate_page_request,
)


@pytest.mark.parametrize(
    ("offset", "items", "next_offset"), [(0, ["a", "b"], 2), (2, ["c", "d"], None), (3, ["d"], None), (9, [], None)]
)
def test_offset_page_has_a_next_offset_only_if_entries_follow(offset, items, next_offset):
    page = paginate_sequence(["a", "b", "c", "d"], offset, 2)
    assert page.to_dict() == {"items": items, "total": 4, "offset": offset, "next_offset": next_offset}


@pytest.mark.parametrize(
    ("rows", "expected"), [([9, 7, 4], Page([9, 7], 7)), ([9, 7], Page([9, 7], None)), ([], Page([], None))]
)
def test_keyset_page_has_a_next_key_only_if_an_extra_row_was_fetched(rows, expected):
    assert build_keyset_page(rows, 2, get_key=int) == expected


def test_position_is_a_decimal_number_that_defaults_to_zero():
    assert [parse_position(text, "cursor") for text in (None, "", "25")] == [0, 0, 25]
    for text in ("-1", "x", "1.5", "9" * 16):
        with assert_raises_code("invalid", "`cursor`"):
            parse_position(text, "cursor")


def test_page_request_must_be_in_range():
    validate_page_request(0, 1)
    validate_page_request(2**31 - 1, MAX_PAGE_SIZE)
    for position, limit in [(-1, 1), (2**31, 1), (0, 0), (0, MAX_PAGE_SIZE + 1)]:
        with assert_raises_code("invalid"):
            validate_page_request(position, limit)
