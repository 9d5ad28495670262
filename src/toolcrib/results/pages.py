"""Converts a reply that is too large for a client to text, and splits that text into pages."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from toolcrib.client_specs.reply_format import ReplyFormat
from toolcrib.errors import CribError, ErrorCode
from toolcrib.json_types import JsonObject
from toolcrib.results.replies import ResultPage, describe_page_range
from toolcrib.results.text_form import is_repeated_in_text
from toolcrib.toolbox.calls import Reply, to_json

# The part of a client's limits that is left for a page's note, and for what the client adds around a result.
_RESERVED_BYTES = 1000
_RESERVED_LINES = 20
# A client separates text blocks with an empty line.
_EXTRA_LINES_PER_BLOCK = 2


class PageLimits(NamedTuple):
    # The size as JSON, because some clients show a model the escaped text.
    max_bytes: int
    max_lines: int | None = None

    def allows_texts(self, texts: str | list[str]) -> bool:
        if _get_json_size(texts) > self.max_bytes:
            return False
        return self.max_lines is None or _count_lines([texts] if isinstance(texts, str) else texts) <= self.max_lines


class OversizedContent(NamedTuple):
    # All of the reply's text and structured content.
    text: str
    # The MCP content blocks that are not text.
    blocks: Sequence[JsonObject]


def compute_page_limits(page_bytes: int, reply_format: ReplyFormat, *, is_error: bool = False) -> PageLimits:
    """Return the limits that satisfy both the setting `page_bytes` and the client."""
    client_limits = (reply_format.max_bytes, reply_format.max_error_bytes if is_error else None)
    max_bytes = min([page_bytes, *(limit - _RESERVED_BYTES for limit in client_limits if limit)])
    return PageLimits(max_bytes, reply_format.max_lines and reply_format.max_lines - _RESERVED_LINES)


def extract_oversized_content(reply: Reply, limits: PageLimits) -> OversizedContent | None:
    """Return the content of `reply` if its text or its structured form exceeds `limits`, and otherwise None."""
    if reply.upstream is not None:
        return _extract_upstream_content(reply.upstream, limits)
    # Without a line limit, text that derives from the structured form fits if that form does.
    if (reply.text is not None or limits.max_lines) and not limits.allows_texts(text := reply.to_text()):
        return OversizedContent(text, reply.blocks)
    if _get_json_size(reply) <= limits.max_bytes:
        return None
    return OversizedContent(reply.to_text() if reply.text is None else to_json(reply), reply.blocks)


def build_page(text: str, offset: int, limits: PageLimits, handle: str) -> ResultPage:
    """Return as many characters of `text` from `offset` as fit in `limits`."""
    max_bytes, max_lines = limits
    total = len(text)
    if not 0 <= offset <= total:
        message = f"the offset {offset} is not between 0 and {total}"
        raise CribError(ErrorCode.INVALID, message, "pass the previous page's `next_offset`")
    content = text[offset : offset + max_bytes]
    # Escapes and non-ASCII characters take several bytes, so shrink the page in proportion until it fits.
    while (byte_count := _get_json_size(content)) > max_bytes:
        content = content[: len(content) * max_bytes // byte_count]
    if max_lines and content.count("\n") >= max_lines:
        content = content.removesuffix(content.split("\n", max_lines)[-1])
    end = offset + len(content)
    if end == total:
        return ResultPage(status="complete", handle=handle, offset=offset, total=total, content=content)
    next_arguments = to_json({"handle": handle, "offset": end})
    note = f"{describe_page_range(offset, end, total)} For more, execute read_result with {next_arguments}."
    return ResultPage(
        status="partial", note=note, next_offset=end, handle=handle, offset=offset, total=total, content=content
    )


def _extract_upstream_content(result: JsonObject, limits: PageLimits) -> OversizedContent | None:
    blocks = result.get("content", ())
    structured_content = result.get("structuredContent")
    texts = [text for block in blocks if (text := _get_block_text(block)) is not None]
    if limits.allows_texts(texts) and _get_json_size(structured_content) <= limits.max_bytes:
        return None
    if structured_content is not None and not is_repeated_in_text(structured_content, texts):
        texts.append(to_json(structured_content))
    return OversizedContent("\n".join(texts), [block for block in blocks if _get_block_text(block) is None])


def _get_json_size(value: object) -> int:
    return len(msgspec.json.encode(value))


def _get_block_text(block: JsonObject) -> str | None:
    if block["type"] == "text":
        return str(block["text"])
    resource = block.get("resource", {})
    return f"{resource['uri']}:\n{resource['text']}" if "text" in resource else None


def _count_lines(texts: Sequence[str]) -> int:
    return sum(text.count("\n") + _EXTRA_LINES_PER_BLOCK for text in texts)
