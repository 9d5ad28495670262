"""The replies that carry a handle. Their field names are a released interface."""

from typing import Literal

import msgspec

from toolcrib.toolbox.calls import Reply


class ResultPage(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One page of a large reply. Offsets and `total` count characters."""

    status: Literal["partial", "complete"]
    # The last page has neither of these.
    note: str | None = None
    next_offset: int | None = None
    handle: str
    offset: int
    total: int
    content: str

    def to_reply(self, *, is_note_first: bool) -> Reply:
        """With `is_note_first`, the handle survives a client that truncates the page."""
        note = self.note or f"{describe_page_range(self.offset, self.total, self.total)} This is the end."
        text = f"[{note}]\n{self.content}" if is_note_first else f"{self.content}\n\n[{note}]"
        return Reply(msgspec.to_builtins(self)).with_text(text)


class RunningCall(msgspec.Struct, frozen=True, kw_only=True):
    """A call that did not finish within `[replies] wait_seconds`."""

    status: Literal["running"] = "running"
    handle: str
    seconds: int
    note: str

    def to_reply(self) -> Reply:
        return Reply(msgspec.to_builtins(self)).with_text(self.note)


class CancelledCall(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The reply of `cancel_call`. The status is `finished` if the call ended before it could be cancelled."""

    status: Literal["cancelled", "finished"]
    handle: str
    note: str | None = None

    def to_reply(self) -> Reply:
        return Reply(msgspec.to_builtins(self))


def describe_page_range(start: int, end: int, total: int) -> str:
    return f"Characters {start} to {end} of {total}."
