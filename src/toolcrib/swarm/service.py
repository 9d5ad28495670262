"""Posts and reports tasks for the built-in tools, the command line and the dashboard."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from toolcrib.formatting import truncate_text
from toolcrib.json_types import JsonObject
from toolcrib.settings import Settings
from toolcrib.storage.pagination import build_keyset_page, validate_page_request
from toolcrib.swarm import replies
from toolcrib.swarm.auction import PersonaStats
from toolcrib.swarm.board import TaskBoard
from toolcrib.swarm.config import get_swarm_settings
from toolcrib.swarm.constants import CLIENT_POLL_INTERVAL_SECONDS
from toolcrib.swarm.persona_scope import list_caller_agent_ids
from toolcrib.swarm.personas import PersonaCatalog
from toolcrib.swarm.posting import TaskPoster
from toolcrib.swarm.task import Task, TaskState, format_board_time
from toolcrib.swarm.worker_table import WorkerTable
from toolcrib.swarm.workspace import WorkspaceService
from toolcrib.toolbox.calls import Caller

_STREAM_PAGE_SIZE = 200
_STREAM_WAIT_SECONDS = 1


class SwarmService:
    """Reads and changes the board, which is the project's task queue. Only PostgreSQL needs an optional dependency.

    The owner sees every task of the project. An agent sees those that it posted or that are assigned to it.
    """

    def __init__(
        self,
        settings: Settings,
        board: TaskBoard,
        worker_table: WorkerTable,
        poster: TaskPoster,
        personas: PersonaCatalog,
        workspaces: WorkspaceService,
    ) -> None:
        self._settings = settings
        self._board = board
        self._worker_table = worker_table
        self._poster = poster
        self._personas = personas
        self._workspaces = workspaces

    async def post_task(self, caller: Caller, text: str, assign_to: str | None, workspace: str | None) -> JsonObject:
        task = await asyncio.to_thread(self._poster.post_task, caller, text, assign_to=assign_to, workspace=workspace)
        reply = replies.build_post_reply(task, self._get_workspace_path(task))
        return reply | await asyncio.to_thread(self._build_waiting_note, task)

    async def list_tasks(self, caller: Caller, *, state: str | None, limit: int, before: int | None) -> JsonObject:
        """Return `{items, next_before}`, newest first. `next_before` is the `before` of the next page."""
        validate_page_request(before or 0, limit)
        viewer_ids = list_caller_agent_ids(caller)
        task_state = TaskState(state) if state else None
        tasks = await self._read_board(
            lambda: self._board.list_tasks(viewer_ids, task_state, limit=limit + 1, before_number=before)
        )
        page = build_keyset_page(tasks, limit, lambda task: task.number)
        items = [replies.summarize_task(task) | {"text": truncate_text(task.text)} for task in page.items]
        return {"items": items, "next_before": page.next_position}

    async def describe_task(self, caller: Caller, task_id: str) -> JsonObject:
        """Return a task with its bids, tool calls and result."""
        task = await self._read_board(lambda: self._board.get_task(task_id, list_caller_agent_ids(caller)))
        events = await asyncio.to_thread(self._board.list_events, (), task_id=task.id)
        reply = replies.build_details_reply(task, self._get_workspace_path(task), events)
        return reply | await asyncio.to_thread(self._build_waiting_note, task)

    async def cancel_task(self, caller: Caller, task_id: str) -> JsonObject:
        """End a task immediately. Its running tool is stopped at the next lease renewal."""
        task = await asyncio.to_thread(self._board.cancel_task, task_id, list_caller_agent_ids(caller))
        return replies.summarize_task(task)

    async def list_events(
        self, caller: Caller, after: int, task_id: str | None = None, *, limit: int = 100, wait_seconds: float = 0
    ) -> JsonObject:
        """Return `{items, last}` with the events whose number exceeds `after`. `last` is the next call's `after`.

        If there are none, wait up to `wait_seconds` for one. Each has `{number, task_id, type, time}` and, by type:

            task_posted     {text, state}
            bid_submitted   the fields of `Bid`
            task_assigned   {assigned_to, agent_id}
            task_started    {worker, run}
            tool_called     {tool, arguments}
            tool_returned   {call, tool, outcome, ran, result}
            task_released   {worker, reason}
            task_completed, task_failed, task_cancelled   the fields of `TaskResult`
        """
        validate_page_request(after, limit)
        viewer_ids = list_caller_agent_ids(caller)
        if task_id:
            # An unknown task must raise `not_found`, and not look like a task without events.
            await asyncio.to_thread(self._board.get_task, task_id, viewer_ids)
        deadline = time.monotonic() + wait_seconds
        while True:
            events = await self._read_board(
                lambda: self._board.list_events(viewer_ids, task_id=task_id, after_number=after, limit=limit)
            )
            if events or time.monotonic() >= deadline:
                return {"items": [event.to_dict() for event in events], "last": events[-1].number if events else after}
            await asyncio.sleep(CLIENT_POLL_INTERVAL_SECONDS)

    async def get_last_event_number(self) -> int:
        return await asyncio.to_thread(self._board.get_last_event_number)

    async def stream_events(self, caller: Caller, after: int, task_id: str | None) -> AsyncIterator[JsonObject]:
        """Yield events as they occur, until the task `task_id` has ended or, if it is None, forever."""
        while True:
            # The state is read before the events, so that they include the final one.
            has_ended = False
            if task_id:
                task = await asyncio.to_thread(self._board.get_task, task_id, list_caller_agent_ids(caller))
                has_ended = task.has_ended
            wait_seconds = 0 if has_ended else _STREAM_WAIT_SECONDS
            page = await self.list_events(caller, after, task_id, limit=_STREAM_PAGE_SIZE, wait_seconds=wait_seconds)
            for event in page["items"]:
                yield event
            if has_ended and len(page["items"]) < _STREAM_PAGE_SIZE:
                return
            after = page["last"]

    async def list_personas(self, caller: Caller) -> JsonObject:
        """Return `{agents, workers, model, problems}`. `problems` describes the persona files that fail to load."""
        viewer_ids = list_caller_agent_ids(caller)
        running_tasks = await self._read_board(
            lambda: self._board.list_tasks(viewer_ids, TaskState.RUNNING, oldest_first=True)
        )
        stats = await asyncio.to_thread(self._board.get_persona_stats)
        heartbeats = await asyncio.to_thread(self._worker_table.get_live_heartbeats)
        last_heartbeat = max(heartbeats.values(), default=0)
        roster = self._personas.load_roster()
        agents = [
            replies.describe_active_persona(
                persona, running_tasks, stats.get(persona.id, PersonaStats()), last_heartbeat
            )
            for persona in roster.active.values()
        ]
        agents += [replies.describe_pending_persona(pending.persona) for pending in roster.pending.values()]
        workers = [
            {"id": worker_id, "heartbeat": format_board_time(heartbeat_at)}
            for worker_id, heartbeat_at in heartbeats.items()
        ]
        model_name = get_swarm_settings(self._settings).model or None
        return {"agents": agents, "workers": workers, "model": model_name, "problems": roster.list_problems()}

    async def _read_board[Result](self, read: Callable[[], Result]) -> Result:
        """Call `read` in a thread. Every reader first releases expired leases, because no worker may be running."""

        def release_and_read() -> Result:
            self._board.release_expired_leases()
            return read()

        return await asyncio.to_thread(release_and_read)

    def _get_workspace_path(self, task: Task) -> Path:
        return self._workspaces.get_workspace_path(task.id, task.workspace)

    def _build_waiting_note(self, task: Task) -> JsonObject:
        """Return `{note}` if `task` is waiting and no worker is alive, and otherwise an empty object."""
        if task.state != TaskState.ASSIGNED or self._worker_table.get_live_heartbeats():
            return {}
        if get_swarm_settings(self._settings).model:
            return {"note": "No worker is running. Start `toolcrib worker`, or take the task with `claim_task`."}
        return {"note": "No model is set under [swarm], so the task waits for a client to take it with `claim_task`."}
