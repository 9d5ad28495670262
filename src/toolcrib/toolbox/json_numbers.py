"""Decodes JSON numbers without changing their digits."""

import math
import sys
from typing import Any

import msgspec


def parse_number(literal: str) -> float | str:
    """Return a float if one represents the value of `literal`, else `literal` itself.

    A float represents the value if it prints as that value, in its shortest form or at the precision of `literal`:
    `0.10000000000000001` is how `%.17g` prints the float 0.1.
    """
    number = float(literal)
    has_exponent = "e" in literal.lower()
    if (len(literal) <= sys.float_info.dig and not has_exponent) or repr(number) == literal:
        return number
    digits = _get_significant_digits(literal)
    # The literal is zero.
    if not digits:
        return number
    if not math.isfinite(number):
        return literal
    candidates = (repr(number), f"{number:.{len(digits) - 1}e}")
    is_exact = any(_get_significant_digits(text) == digits for text in candidates)
    return number if is_exact else literal


def _get_significant_digits(literal: str) -> str:
    mantissa = literal.lower().partition("e")[0]
    return mantissa.lstrip("-").replace(".", "").strip("0")


_VALUE_DECODER = msgspec.json.Decoder(float_hook=parse_number)
_LITERAL_DECODER = msgspec.json.Decoder(float_hook=msgspec.Raw)


def decode_json(text: str) -> Any:
    """Decode `text`, or raise `DecodeError` or `RecursionError`. A number that no float represents stays text."""
    return _VALUE_DECODER.decode(text)


def decode_json_literals(text: str) -> Any:
    """Decode `text`, with each non-integer as a `msgspec.Raw`, which is encoded again exactly as it was written."""
    return _LITERAL_DECODER.decode(text)
