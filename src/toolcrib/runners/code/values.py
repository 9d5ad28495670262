"""Converts a value from the Monty interpreter to a JSON value of bounded size."""

import base64
import math
from datetime import date, time
from typing import Any

from pydantic_monty import MontyClassProxy

from toolcrib.errors import CribError, ErrorCode

_MAX_DEPTH = 100
# Each value counts for this much besides its text. Nested references to one list are small in Monty, but their JSON
# grows exponentially.
_BYTES_PER_VALUE = 8
_BITS_PER_DECIMAL_DIGIT = 3
# Python refuses to convert a much larger integer to decimal text.
_MAX_DECIMAL_INTEGER_BITS = 10_000
# Monty returns an awaitable as its `repr`.
_AWAITABLE_PREFIXES = ("<coroutine ", "<gather(", "<Task ")


def convert_to_json(value: Any, description: str, max_megabytes: int) -> Any:
    """Return `value` as a JSON value. `description` names it in errors, such as "the result"."""
    return _JsonConverter(description, max_megabytes).convert_value(value)


class _JsonConverter:
    def __init__(self, description: str, max_megabytes: int) -> None:
        self._description = description
        self._max_megabytes = max_megabytes
        self._remaining_bytes = max_megabytes * 2**20

    def convert_value(self, value: Any, depth: int = 0) -> Any:
        self._remaining_bytes -= _BYTES_PER_VALUE
        if isinstance(value, str | bytes):
            self._remaining_bytes -= len(value)
        if self._remaining_bytes < 0 or depth > _MAX_DEPTH:
            message = f"{self._description} is over {self._max_megabytes} MB, or nested more than {_MAX_DEPTH} deep"
            raise CribError(ErrorCode.LIMIT, message, "keep only what is needed")
        if isinstance(value, MontyClassProxy):
            value = value.attributes
        if isinstance(value, dict):
            return {
                str(self.convert_value(key, depth + 1)): self.convert_value(element, depth + 1)
                for key, element in value.items()
            }
        if isinstance(value, list | tuple):
            return [self.convert_value(element, depth + 1) for element in value]
        if isinstance(value, set | frozenset):
            return sorted((self.convert_value(element, depth + 1) for element in value), key=_get_sort_key)
        return self._convert_scalar(value)

    def _convert_scalar(self, value: Any) -> Any:
        if isinstance(value, str) and value.startswith(_AWAITABLE_PREFIXES) and value.endswith(">"):
            message = f"{self._description} contains a call that was never awaited"
            raise CribError(ErrorCode.INVALID, message, "put `await` before it")
        if isinstance(value, int):
            self._remaining_bytes -= value.bit_length() // _BITS_PER_DECIMAL_DIGIT
            return value if value.bit_length() < _MAX_DECIMAL_INTEGER_BITS else hex(value)
        if value is None or isinstance(value, str) or (isinstance(value, float) and math.isfinite(value)):
            return value
        if isinstance(value, bytes):
            return base64.b64encode(value).decode()
        if isinstance(value, date | time):
            return value.isoformat()
        # Any other value becomes its text, which counts towards the size too.
        return self.convert_value(str(value))


def _get_sort_key(value: Any) -> tuple[int, Any]:
    """Sort numbers by value, before all other values, which are sorted by their text."""
    return (0, value) if isinstance(value, int | float) else (1, str(value))
