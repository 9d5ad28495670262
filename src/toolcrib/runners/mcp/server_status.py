"""The status of a configured server, as `doctor`, `approve`, `import` and the dashboard show it."""

from enum import StrEnum, auto

import msgspec

from toolcrib.json_types import JsonObject


class ServerState(StrEnum):
    READY = auto()
    RUNNING = auto()
    # A definition or the instructions differ from the pinned ones.
    CHANGED = auto()
    # The server is approved but has never listed its tools.
    UNLISTED = auto()
    NEEDS_APPROVAL = auto()
    NEEDS_LOGIN = auto()
    FAILED = auto()
    INVALID = auto()
    UNRESPONSIVE = auto()
    UNSIGNED = auto()
    MODIFIED = auto()
    UNTRUSTED = auto()


class ServerStatus(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    source: str
    tool_count: int = msgspec.field(name="tools")
    state: ServerState
    problem: str | None = None
    hint: str | None = None

    @property
    def is_usable(self) -> bool:
        return self.state in (ServerState.READY, ServerState.RUNNING)

    @property
    def is_broken(self) -> bool:
        """True if the server needs repair, as opposed to working or waiting for the user's decision."""
        return self.state in (
            ServerState.FAILED,
            ServerState.NEEDS_LOGIN,
            ServerState.UNRESPONSIVE,
            ServerState.INVALID,
        )

    def to_dict(self) -> JsonObject:
        fields: JsonObject = msgspec.to_builtins(self)
        return fields
