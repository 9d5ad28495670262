"""The steps of a task's workflow, and their stored results.

A step loads the persona's briefing, makes one model request or makes one tool call. Its result is stored, so that
another worker can resume the task without repeating it.

A task that one version of Toolcrib began must resume in the next. If the names, order or fields of the steps change
incompatibly, increase `STEP_FORMAT_VERSION`, which makes such a task start again.
"""

from collections.abc import Awaitable, Callable
from enum import StrEnum, auto

import msgspec

from toolcrib.json_types import JsonObject
from toolcrib.swarm.assignment import Briefing
from toolcrib.swarm.toolkit import ToolkitEntry

STEP_FORMAT_VERSION = "1"

type StepFunction = Callable[[], Awaitable[JsonObject]]
# Takes a step's name and function. Returns the result that an earlier run stored, or else calls the function.
type StepRunner = Callable[[str, StepFunction], Awaitable[JsonObject]]


class StepName(StrEnum):
    BRIEF = auto()
    MODEL = auto()
    TOOL = auto()


class TaskLimits(msgspec.Struct, frozen=True):
    """The `[swarm]` settings of the same names, as they were when the task first started."""

    max_steps: int
    max_tokens: int
    max_seconds: float


class BriefStepResult(Briefing, frozen=True):
    limits: TaskLimits


class TimedStepResult(msgspec.Struct, kw_only=True):
    duration_seconds: float = msgspec.field(default=0, name="seconds")


class ModelStepResult(TimedStepResult, kw_only=True):
    """Exactly one of the two fields is set."""

    # A pydantic-ai `ModelResponse`.
    response_json: str | msgspec.UnsetType = msgspec.field(default=msgspec.UNSET, name="response")
    # None means that the request timed out.
    error: str | msgspec.UnsetType | None = msgspec.UNSET


class ToolStepResult(TimedStepResult, kw_only=True):
    # What the model is told.
    text: str
    # The tools that `search_toolkit` found, which the model can call from now on.
    discovered_tools: list[ToolkitEntry] = msgspec.field(default_factory=list, name="tools")
    has_failed: bool = msgspec.field(default=False, name="failed")


class TaskFinished(Exception):
    """Ends the model loop with a final result."""

    def __init__(self, success: bool, result_text: str) -> None:
        super().__init__(result_text)
        self.success = success
        self.result_text = result_text


async def run_step_without_storing(name: str, step_function: StepFunction) -> JsonObject:
    """A `StepRunner` for a task that cannot be resumed."""
    return await step_function()
