"""How a client presents tools and their results to its model."""

from dataclasses import dataclass, field

from toolcrib.json_types import JsonObject


@dataclass(frozen=True, kw_only=True)
class ReplyFormat:
    """The defaults apply to an unknown client, which may be a program and so receives every form of a result."""

    # True to send a result once, as text, without `structuredContent`.
    is_text_only: bool = False
    # True if the client parses the text of a result without `structuredContent`, and fails unless it is a JSON object.
    requires_structured_content: bool = False
    # The sizes above which the client truncates a result, or replaces it with a file. None means no known limit.
    max_bytes: int | None = None
    max_error_bytes: int | None = None
    max_lines: int | None = None
    # The `_meta` of the four operations' definitions.
    operation_metadata: JsonObject = field(default_factory=dict)
    # True if the client may remove `additionalProperties` from a schema, which leaves an open object with no valid key.
    strips_additional_properties: bool = False


DEFAULT_REPLY_FORMAT = ReplyFormat()
