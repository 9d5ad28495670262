"""The tool calls that a run has made, which are reported if it is suspended or ends before its last line."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum, auto

import msgspec

from toolcrib.formatting import format_count, truncate_text
from toolcrib.json_types import JsonObject
from toolcrib.toolbox.calls import to_json
from toolcrib.trust.approvals import ApprovalRequiredError

_MAX_ARGUMENTS_LENGTH = 120
_MAX_LISTED_CALLS = 20


class _CallStatus(StrEnum):
    UNFINISHED = auto()
    COMPLETED = auto()
    FAILED = auto()


class _CallRecord(msgspec.Struct, eq=False):
    tool: str
    # JSON, truncated to `_MAX_ARGUMENTS_LENGTH`.
    arguments: str
    status: _CallStatus = _CallStatus.UNFINISHED


class CallHistory:
    def __init__(self) -> None:
        self._records: list[_CallRecord] = []

    @contextmanager
    def record_call(self, tool_id: str, arguments: JsonObject) -> Iterator[None]:
        """Record the call that the block makes, unless it lacks an approval and therefore has no effect."""
        arguments_text = to_json(arguments)
        if len(arguments_text) > _MAX_ARGUMENTS_LENGTH:
            arguments_text = truncate_text(arguments_text, _MAX_ARGUMENTS_LENGTH) + "..."
        record = _CallRecord(truncate_text(tool_id), arguments_text)
        self._records.append(record)
        try:
            yield
        except ApprovalRequiredError:
            self._records.remove(record)
            raise
        except Exception:
            record.status = _CallStatus.FAILED
            raise
        record.status = _CallStatus.COMPLETED

    def count_finished_calls(self) -> int:
        return sum(record.status != _CallStatus.UNFINISHED for record in self._records)

    def list_calls(self) -> list[JsonObject]:
        calls: list[JsonObject] = msgspec.to_builtins(self._records)
        return calls

    def format_calls(self) -> str:
        """Return a sentence with the number of calls and the last `_MAX_LISTED_CALLS` of them."""
        if not self._records:
            return "It made no calls"
        listing = ", ".join(
            f"{record.tool} {record.arguments} ({record.status})" for record in self._records[-_MAX_LISTED_CALLS:]
        )
        scope = f", of which the last {_MAX_LISTED_CALLS} are" if len(self._records) > _MAX_LISTED_CALLS else ""
        return f"It made {format_count(len(self._records), 'call')}{scope}: {listing}"
