"""What the holder of a lease does with its task: read the briefing, call tools, renew the lease, and finish.

A lease is the exclusive right to run a task, and expires unless it is renewed.
"""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from toolcrib.catalog.catalog import ItemCatalog
from toolcrib.errors import CribError, ErrorCode
from toolcrib.execution.pipeline import ExecutionPipeline
from toolcrib.formatting import truncate_text
from toolcrib.json_types import JsonObject
from toolcrib.swarm.board import TaskBoard
from toolcrib.swarm.constants import COMMON_TOOLS
from toolcrib.swarm.persona_scope import PersonaAuthorizer
from toolcrib.swarm.personas import PersonaCatalog
from toolcrib.swarm.task import EventType, Task, replace_surrogates
from toolcrib.swarm.toolkit import ToolkitEntry, ToolkitService, list_workspace_tools
from toolcrib.swarm.workspace import WorkspaceService
from toolcrib.toolbox.calls import CallContext, Caller, Reply, to_json

# With any other outcome, the call was refused before the tool ran.
_OUTCOMES_AFTER_RUNNING = ("ok", ErrorCode.FAILED, ErrorCode.TIMEOUT)
_MAX_EVENT_TOOL_ID_LENGTH = 300
_MAX_EVENT_TEXT_LENGTH = 2000
_MAX_RECALL_QUERY_LENGTH = 2000
_BRIEFING_MEMORY_COUNT = 3
# This also bounds how long the work on a cancelled task continues.
_MAX_RENEWAL_INTERVAL_SECONDS = 1
_MIN_RENEWALS_PER_LEASE = 3


@dataclass(frozen=True)
class Assignment:
    """A task that a worker or a client has leased."""

    task: Task
    lease_seconds: float
    # The client that claimed the task, whose scope also limits the persona. None for a worker.
    claimer: Caller | None = None
    # The running tool call in which the persona's calls are nested.
    parent: CallContext | None = None


class Briefing(msgspec.Struct, frozen=True):
    """What a persona is told before it starts. It is stored in a workflow step."""

    instructions: str
    memories: list[str]
    tools: list[ToolkitEntry]


class AssignmentService:
    """Acts on a leased task as its persona.

    Once a task is cancelled or leased to another worker, each method that writes to it raises `claim_lost`.
    """

    def __init__(
        self,
        board: TaskBoard,
        personas: PersonaCatalog,
        authorizer: PersonaAuthorizer,
        toolkit: ToolkitService,
        workspaces: WorkspaceService,
        catalog: ItemCatalog,
        pipeline: ExecutionPipeline,
    ) -> None:
        self._board = board
        self._personas = personas
        self._authorizer = authorizer
        self._toolkit = toolkit
        self._workspaces = workspaces
        self._catalog = catalog
        self._pipeline = pipeline

    async def load_briefing(self, assignment: Assignment) -> Briefing:
        # This is a worker's first step, so no request has refreshed the catalog.
        self._catalog.begin_operation()
        task = assignment.task
        caller = self._build_caller(assignment)
        tools = self._toolkit.load_entries(
            caller, [*task.tools_suggested, *list_workspace_tools(caller), *COMMON_TOOLS]
        )
        instructions = self._personas.get_persona(task.persona_id).instructions
        return Briefing(instructions, await self._recall_memories(assignment, caller), tools)

    def load_toolkit_entries(self, assignment: Assignment, tool_ids: list[str]) -> list[ToolkitEntry]:
        return self._toolkit.load_entries(self._build_caller(assignment), tool_ids)

    async def call_tool(
        self, assignment: Assignment, tool_id: str, arguments: JsonObject, timeout: float | None = None
    ) -> Reply | CribError:
        """Call a tool as the persona, and record an event before and after it.

        The tool's own error is returned. An error is raised only if the lease, the persona or the workspace is lost.
        """
        caller = self._build_caller(assignment)
        logged_id = truncate_text(tool_id, _MAX_EVENT_TOOL_ID_LENGTH)
        call_data = {"tool": logged_id, "arguments": _shorten_for_event(to_json(arguments))}
        call_number = await self._record_event(assignment, EventType.TOOL_CALLED, call_data)
        reply = await self._run_pipeline(assignment, caller, tool_id, arguments, timeout)
        return_data = {"call": call_number, "tool": logged_id} | _describe_outcome(reply)
        await self._record_event(assignment, EventType.TOOL_RETURNED, return_data)
        return reply

    async def run_with_lease[Result](self, assignment: Assignment, work: Coroutine[Any, Any, Result]) -> Result:
        """Await `work` while renewing the lease. If a renewal fails, cancel `work` and raise."""
        renewal_interval = min(_MAX_RENEWAL_INTERVAL_SECONDS, assignment.lease_seconds / _MIN_RENEWALS_PER_LEASE)
        work_task = asyncio.create_task(work)
        try:
            while True:
                await asyncio.wait([work_task], timeout=renewal_interval)
                if work_task.done():
                    return work_task.result()
                await asyncio.to_thread(self._board.renew_lease, assignment.task, assignment.lease_seconds)
        finally:
            work_task.cancel()
            await asyncio.gather(work_task, return_exceptions=True)

    async def finish_task(self, assignment: Assignment, success: bool, result_text: str) -> Task:
        task = await asyncio.to_thread(
            self._board.finish_task, assignment.task, success, replace_surrogates(result_text)
        )
        self._workspaces.remove_empty_scratch_directory(task.id)
        return task

    async def release_task(self, assignment: Assignment, reason: str) -> None:
        # If the database is unreachable, the lease expires instead.
        with suppress(CribError):
            await asyncio.to_thread(self._board.release_task, assignment.task, reason)

    def _build_caller(self, assignment: Assignment) -> Caller:
        return self._authorizer.build_task_caller(assignment.task, assignment.claimer)

    async def _record_event(self, assignment: Assignment, event_type: EventType, data: JsonObject) -> int:
        return await asyncio.to_thread(
            self._board.record_event, assignment.task, assignment.lease_seconds, event_type, data
        )

    async def _run_pipeline(
        self, assignment: Assignment, caller: Caller, tool_id: str, arguments: JsonObject, timeout: float | None
    ) -> Reply | CribError:
        try:
            async with asyncio.timeout(timeout):
                return await self._pipeline.call_tool(tool_id, arguments, caller, parent=assignment.parent)
        except TimeoutError:
            return CribError(ErrorCode.TIMEOUT, f"the task timed out during {tool_id}", "post a smaller task")
        except CribError as error:
            return error

    async def _recall_memories(self, assignment: Assignment, caller: Caller) -> list[str]:
        query = truncate_text(assignment.task.text, _MAX_RECALL_QUERY_LENGTH)
        arguments = {"query": query, "limit": _BRIEFING_MEMORY_COUNT}
        try:
            reply = await self._pipeline.call_tool("recall", arguments, caller, parent=assignment.parent)
        except CribError:
            # The task proceeds without memories if its scope or the policy denies `recall`.
            return []
        return [memory["content"] for memory in reply["result"]["items"]]


def _describe_outcome(reply: Reply | CribError) -> JsonObject:
    if isinstance(reply, CribError):
        outcome = str(reply.code)
        text = reply.message
    else:
        outcome = ErrorCode.FAILED.value if reply.is_upstream_error else "ok"
        text = reply.to_text()
    return {"outcome": outcome, "ran": outcome in _OUTCOMES_AFTER_RUNNING, "result": _shorten_for_event(text)}


def _shorten_for_event(text: str) -> str:
    if len(text) > _MAX_EVENT_TEXT_LENGTH:
        text = truncate_text(text, _MAX_EVENT_TEXT_LENGTH) + "…"
    return replace_surrogates(text)
