"""Text formats that messages, replies and stored records share."""

from datetime import UTC, datetime
from typing import Literal

# Long enough for any valid id, so only malformed input is truncated.
_DEFAULT_MAX_LENGTH = 200


def format_timestamp(
    epoch_seconds: float | None = None, *, timespec: Literal["seconds", "milliseconds"] = "seconds"
) -> str:
    """Return `epoch_seconds`, by default the current time, as ISO 8601 in UTC."""
    utc_time = datetime.now(UTC) if epoch_seconds is None else datetime.fromtimestamp(epoch_seconds, UTC)
    return utc_time.isoformat(timespec=timespec).replace("+00:00", "Z")


def format_count(count: int, noun: str) -> str:
    """Return `count` and `noun` in the matching number, such as `1 tool` or `2 tools`."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def truncate_text(text: str, max_length: int = _DEFAULT_MAX_LENGTH) -> str:
    """Return at most `max_length` characters of `text`. Use it on untrusted input that a message quotes."""
    return text[:max_length]
