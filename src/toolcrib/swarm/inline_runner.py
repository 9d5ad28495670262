"""Posts a task and runs it immediately in this process, for `ToolExecutor`.

Unlike a worker, it stores no steps for resuming the task. DBOS, the workflow library that would store them, allows one
instance in a process, which the calling program may need for itself.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from toolcrib.errors import CribError, require_extra
from toolcrib.json_types import JsonObject
from toolcrib.settings import Settings
from toolcrib.swarm.assignment import Assignment, AssignmentService
from toolcrib.swarm.board import LeaseRequest, TaskBoard
from toolcrib.swarm.config import build_no_model_error, get_swarm_settings
from toolcrib.swarm.posting import TaskPoster
from toolcrib.swarm.steps import run_step_without_storing
from toolcrib.swarm.task import Task, format_waiting_reason
from toolcrib.swarm.worker_id import generate_worker_id
from toolcrib.toolbox.calls import CallContext, Caller

if TYPE_CHECKING:
    from pydantic_ai.models import Model


@dataclass(frozen=True)
class InlineTaskRequest:
    caller: Caller
    text: str
    persona_id: str
    agent_id: str
    workspace: str
    # The running call of the program's own tool handler, if the task is started from one.
    parent: CallContext | None


class InlineTaskRunner:
    def __init__(
        self, settings: Settings, board: TaskBoard, poster: TaskPoster, assignments: AssignmentService
    ) -> None:
        self._settings = settings
        self._board = board
        self._poster = poster
        self._assignments = assignments

    def open_model(self, override: Model | str | None) -> Model:
        """Return `override` as a model, or else the configured model."""
        if not override and not get_swarm_settings(self._settings).model:
            raise build_no_model_error(self._settings)
        with require_extra("swarm"):
            from toolcrib.swarm.model_provider import open_model
        return open_model(self._settings, override)

    async def run_task(self, request: InlineTaskRequest, model: Model) -> JsonObject:
        """Return the task's result. If it cannot continue, leave it on the board and return the reason."""
        lease_seconds = get_swarm_settings(self._settings).lease_seconds
        task = await self._post_task(request, LeaseRequest(generate_worker_id(), lease_seconds))
        # This closes the model's connections, which belong to the current event loop.
        async with model:
            return await self._run_assignment(Assignment(task, lease_seconds, parent=request.parent), model)

    async def defer_task(self, request: InlineTaskRequest, cause: CribError) -> JsonObject:
        """Leave the task on the board for a worker or a client, and return a result that reports `cause`."""
        return _build_waiting_reply(await self._post_task(request, None), cause, [])

    async def _post_task(self, request: InlineTaskRequest, lease: LeaseRequest | None) -> Task:
        return await asyncio.to_thread(
            self._poster.post_task,
            request.caller,
            request.text,
            assign_to=request.persona_id,
            workspace=request.workspace,
            agent_id=request.agent_id,
            lease=lease,
        )

    async def _run_assignment(self, assignment: Assignment, model: Model) -> JsonObject:
        # This needs the `swarm` extra, which `defer_task` must work without.
        from toolcrib.swarm.model_loop import ModelLoop

        task_id = assignment.task.id
        model_loop = ModelLoop(self._settings, self._assignments, assignment, model, run_step_without_storing)
        try:
            task = await self._assignments.run_with_lease(assignment, model_loop.run_task())
        except CribError as error:
            await self._assignments.release_task(assignment, error.message)
            task = self._board.get_task(task_id)
            if task.result is None:
                return _build_waiting_reply(task, error, self._board.list_tools_used(task_id))
        except BaseException:
            # A caller who interrupts the call does not want a worker to start the task again.
            with suppress(CribError):
                self._board.cancel_task(task_id)
            raise
        assert task.result is not None
        return task.result.to_dict()


def _build_waiting_reply(task: Task, cause: CribError, tools_used: list[str]) -> JsonObject:
    result = task.build_result(False, format_waiting_reason(cause), tools_used)
    return result.to_dict() | {"tools_suggested": task.tools_suggested, "task_id": task.id}
