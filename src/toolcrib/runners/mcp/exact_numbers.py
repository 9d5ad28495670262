"""Detects a `structuredContent` with numbers that lose digits when they are decoded as floats."""

from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from toolcrib.toolbox.json_numbers import decode_json

# A float holds any 15 digits, so a number that loses one has at least 16 digits and a decimal point. With each of those
# characters translated to `0`, a substring search finds it.
_LONG_NUMBER = b"0" * 17
_NUMBER_CHARACTERS_TO_ZERO = bytes.maketrans(b"123456789.", b"0" * 10)


class StructuredSource(NamedTuple):
    """The JSON text of the `structuredContent` in the response to `request_id`."""

    request_id: Any
    text: msgspec.Raw


class _ToolResult(msgspec.Struct):
    structured_content: msgspec.Raw = msgspec.field(name="structuredContent")


class _ToolResponse(msgspec.Struct):
    id: Any
    result: _ToolResult


def find_lossy_structured_content(message: bytes) -> StructuredSource | None:
    """Return the `structuredContent` of the JSON-RPC `message` if floats would change one of its numbers."""
    # These two scans keep the usual message from being decoded again.
    if b'"structuredContent"' not in message or _LONG_NUMBER not in message.translate(_NUMBER_CHARACTERS_TO_ZERO):
        return None
    with suppress(ValueError, RecursionError):
        response = msgspec.json.decode(message, type=_ToolResponse)
        source = response.result.structured_content
        if decode_json(bytes(source).decode()) != msgspec.json.decode(source):
            return StructuredSource(response.id, source)
    return None
