"""Tasks and their events, as they are stored on the board, which is a project's task queue."""

from dataclasses import dataclass
from enum import StrEnum, auto

import msgspec

from toolcrib.errors import CribError
from toolcrib.formatting import format_timestamp
from toolcrib.json_types import JsonObject
from toolcrib.swarm.auction import Bid

# The `worker` of a task that an MCP client has claimed.
CLIENT_WORKER = "client"


class TaskState(StrEnum):
    BIDDING = auto()
    ASSIGNED = auto()
    RUNNING = auto()
    COMPLETED = auto()
    FAILED = auto()
    CANCELLED = auto()


class EventType(StrEnum):
    TASK_POSTED = auto()
    BID_SUBMITTED = auto()
    TASK_ASSIGNED = auto()
    TASK_STARTED = auto()
    TOOL_CALLED = auto()
    TOOL_RETURNED = auto()
    TASK_RELEASED = auto()
    TASK_COMPLETED = auto()
    TASK_FAILED = auto()
    TASK_CANCELLED = auto()


# Each state in which a task has ended, with the event that reports it.
FINAL_STATES = {
    TaskState.COMPLETED: EventType.TASK_COMPLETED,
    TaskState.FAILED: EventType.TASK_FAILED,
    TaskState.CANCELLED: EventType.TASK_CANCELLED,
}


class CallerScope(msgspec.Struct, frozen=True):
    """The part of a `Caller` that limits a persona which works for that caller."""

    agent: str | None
    tool_patterns: tuple[str, ...] = msgspec.field(name="tools")
    denied_tools: tuple[str, ...] = msgspec.field(name="withheld")
    read_layers: tuple[str, ...] | None
    write_layers: tuple[str, ...] | None


class TaskResult(msgspec.Struct, frozen=True):
    success: bool
    text: str = msgspec.field(name="result")
    tools_used: list[str]
    persona_id: str
    agent_id: str

    def to_dict(self) -> JsonObject:
        fields: JsonObject = msgspec.to_builtins(self)
        return fields


class Task(msgspec.Struct, frozen=True, kw_only=True):
    """One row of `database.tasks`. Times are seconds since the epoch, and 0 means never."""

    id: str
    text: str
    persona_id: str
    agent_id: str
    state: TaskState = TaskState.BIDDING
    # The number of its `task_posted` event.
    number: int = 0
    # A granted directory, relative to the project if it is inside it. Empty means a scratch directory.
    workspace: str = ""
    # The ids of the agents that posted and claimed it, separated by spaces if one acted for another.
    # Empty means the owner.
    posted_by: str = ""
    claimed_by: str = ""
    # The scopes of the poster and of those that it acted for. The persona never exceeds any of them.
    poster_scopes: list[CallerScope] = []
    bids: list[Bid] = []
    tools_suggested: list[str] = []
    result: TaskResult | None = None
    # New each time that the task is started. A write is accepted only with the current token.
    lease_token: str = ""
    # The id of the worker that runs it or last ran it, or `CLIENT_WORKER`.
    worker: str = ""
    posted_at: float = 0
    heartbeat_at: float = 0
    # When its lease expires or, once it has ended, when it ended.
    expires_at: float = 0
    run_count: int = 0
    # How often a worker's lease on it has expired.
    expired_lease_count: int = 0

    @property
    def has_ended(self) -> bool:
        return self.state in FINAL_STATES

    def build_result(self, success: bool, text: str, tools_used: list[str]) -> TaskResult:
        return TaskResult(success, text, tools_used, self.persona_id, self.agent_id)


@dataclass(frozen=True)
class TaskEvent:
    """One row of `database.events`. `SwarmService.list_events` documents the `data` of each type."""

    number: int
    task_id: str
    type: str
    time: float
    data: JsonObject

    def to_dict(self) -> JsonObject:
        header = {"number": self.number, "task_id": self.task_id, "type": self.type}
        return header | {"time": format_board_time(self.time)} | self.data


def get_leased_task_id(lease_token: str) -> str:
    """Return the task id with which `lease_token` begins."""
    return lease_token.partition(".")[0]


def replace_surrogates(text: str) -> str:
    """Replace each surrogate with `?`, because it cannot be sent to a terminal or a client."""
    return text.encode(errors="replace").decode()


def format_board_time(epoch_seconds: float) -> str | None:
    """Return a stored time as ISO 8601 with milliseconds, or None if it is 0."""
    return format_timestamp(epoch_seconds, timespec="milliseconds") if epoch_seconds else None


def format_waiting_reason(cause: CribError) -> str:
    """Explain why a task that should have run in this process is still on the board."""
    return f"The task waits, because {cause.message}: {cause.hint}."
