"""The loop that leases tasks from the board and runs them as workflows. Needs the `swarm` extra.

The board is the project's task queue, and a lease is the exclusive right to run a task until it expires.
`WorkflowRunner` stores each task's steps with the DBOS library, in which each worker has a queue of its own.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

import sqlalchemy as sa

from toolcrib.errors import CribError, ErrorCode
from toolcrib.settings import Settings
from toolcrib.swarm.assignment import Assignment, AssignmentService
from toolcrib.swarm.board import LeaseRequest, TaskBoard, TaskRequirements
from toolcrib.swarm.config import get_swarm_settings
from toolcrib.swarm.database import SwarmDatabase
from toolcrib.swarm.model_loop import ModelLoop
from toolcrib.swarm.model_provider import open_model
from toolcrib.swarm.persona_scope import PersonaAuthorizer
from toolcrib.swarm.pruning import filter_obsolete_tasks
from toolcrib.swarm.steps import StepRunner
from toolcrib.swarm.task import Task
from toolcrib.swarm.worker_id import generate_worker_id
from toolcrib.swarm.worker_table import WorkerTable
from toolcrib.swarm.workflows import WorkflowRunner

_POLL_INTERVAL_SECONDS = 0.05
_POLL_INTERVAL_AFTER_ERROR_SECONDS = 1
_MAX_HEARTBEAT_INTERVAL_SECONDS = 2
_MIN_HEARTBEATS_PER_LEASE = 3
_MIN_BACKOFF_SECONDS = 1
_MAX_BACKOFF_SECONDS = 60
# How long a stopping worker waits for running steps to finish.
_SHUTDOWN_GRACE_SECONDS = 5

_logger = logging.getLogger("toolcrib")


class SwarmWorker:
    def __init__(
        self,
        settings: Settings,
        database: SwarmDatabase,
        board: TaskBoard,
        worker_table: WorkerTable,
        authorizer: PersonaAuthorizer,
        assignments: AssignmentService,
        *,
        report_status: Callable[[str], None],
        concurrency: int,
        only_task_id: str | None,
    ) -> None:
        """With `only_task_id`, the worker runs only that task, and raises any error that it would otherwise retry."""
        self._settings = settings
        self._config = get_swarm_settings(settings)
        self._database = database
        self._board = board
        self._worker_table = worker_table
        self._authorizer = authorizer
        self._assignments = assignments
        self._report_status = report_status
        self._concurrency = concurrency
        self._only_task_id = only_task_id
        self.id = generate_worker_id()
        self._model = open_model(settings)
        self._workflows = WorkflowRunner(database, self.id)
        self._running_by_task_id: dict[str, asyncio.Task[None]] = {}
        self._slot_freed = asyncio.Event()
        self._reported_messages: set[str] = set()
        self._last_error: CribError | None = None
        self._backoff_seconds = 0.0
        # Values of `time.monotonic`.
        self._backoff_end_time = 0.0
        self._next_heartbeat_time = 0.0
        # The board's last event number at the previous poll. None makes the next poll look for tasks.
        self._last_event_number: int | None = None

    async def run_until_stopped(self) -> None:
        """Run until cancelled, or until the only task has ended. Unfinished tasks are then released."""
        try:
            # A worker for one task sends no heartbeat, so until it has a lease, other workers would delete its queue as
            # that of a dead worker. `WorkflowRunner` creates its queue when it resumes a task.
            if not self._only_task_id:
                await self._run_maintenance()
                await self._workflows.register_queue()
            while not await self._poll_board():
                with suppress(TimeoutError):
                    async with asyncio.timeout(_POLL_INTERVAL_SECONDS):
                        await self._slot_freed.wait()
        finally:
            await self._shut_down()

    async def _poll_board(self) -> bool:
        """Lease tasks if anything has changed. Return True if the worker has no more work."""
        if self._only_task_id and self._last_error:
            raise self._last_error
        try:
            if time.monotonic() >= self._next_heartbeat_time:
                await self._run_maintenance()
            last_event_number = await asyncio.to_thread(self._board.get_last_event_number)
            has_changed = self._slot_freed.is_set() or last_event_number != self._last_event_number
            self._last_event_number = last_event_number
            self._slot_freed.clear()
            has_free_slot = len(self._running_by_task_id) < self._concurrency
            if has_changed and has_free_slot and time.monotonic() >= self._backoff_end_time:
                await self._lease_tasks()
            if self._only_task_id and not self._running_by_task_id:
                return self._board.get_task(self._only_task_id).has_ended
        except (CribError, sa.exc.DBAPIError) as error:
            self._start_backoff(_translate_error(error))
            await asyncio.sleep(_POLL_INTERVAL_AFTER_ERROR_SECONDS)
        return False

    async def _run_maintenance(self) -> None:
        """Send a heartbeat, release expired leases, and delete the DBOS state that no worker needs."""
        lease_seconds = self._config.lease_seconds
        interval = min(lease_seconds / _MIN_HEARTBEATS_PER_LEASE, _MAX_HEARTBEAT_INTERVAL_SECONDS)
        self._next_heartbeat_time = time.monotonic() + interval
        # An approval or the end of a backoff can make a task runnable without any event.
        self._last_event_number = None
        if not self._only_task_id:
            await asyncio.to_thread(self._worker_table.record_heartbeat, self.id, lease_seconds)
        await asyncio.to_thread(self._board.release_expired_leases)
        # A task can end without its worker, by cancellation or through a client, which leaves its steps stored. They
        # are obsolete `lease_seconds` later, when no worker can still be running it.
        if stored_task_ids := await self._workflows.list_stored_task_ids():
            self._workflows.mark_obsolete(
                await asyncio.to_thread(filter_obsolete_tasks, self._database, stored_task_ids, lease_seconds)
            )
        dead_worker_ids = []
        if queue_owner_ids := await self._workflows.list_other_queue_owners():
            dead_worker_ids = await asyncio.to_thread(self._worker_table.filter_dead_workers, queue_owner_ids)
        await self._workflows.delete_obsolete_state(dead_worker_ids)

    async def _lease_tasks(self) -> None:
        waiting_requirements = await asyncio.to_thread(self._board.list_waiting_requirements, self._only_task_id)
        accepted_requirements = list(filter(self._can_meet_requirements, waiting_requirements))
        if not accepted_requirements:
            return
        tasks = await asyncio.to_thread(
            self._board.lease_tasks,
            LeaseRequest(self.id, self._config.lease_seconds),
            accepted_requirements,
            max_count=self._concurrency - len(self._running_by_task_id),
            board_concurrency=self._config.concurrency,
            only_task_id=self._only_task_id,
            excluded_ids=list(self._running_by_task_id),
        )
        for task in tasks:
            self._running_by_task_id[task.id] = asyncio.create_task(self._run_task(task))

    def _can_meet_requirements(self, requirements: TaskRequirements) -> bool:
        persona_id, workspace, posted_by = requirements
        try:
            self._authorizer.authorize_task(persona_id, workspace, posted_by.split())
        except CribError as error:
            if self._only_task_id:
                raise
            if error.message not in self._reported_messages:
                self._reported_messages.add(error.message)
                self._report_status(f"Skipping a task of {persona_id}: {error.message}\nhint: {error.hint}")
            return False
        return True

    async def _run_task(self, task: Task) -> None:
        assignment = Assignment(task, self._config.lease_seconds)

        async def run_model_loop(run_step: StepRunner) -> Task:
            return await ModelLoop(self._settings, self._assignments, assignment, self._model, run_step).run_task()

        # This reason remains if the coroutine is cancelled.
        release_reason: str | None = "its worker was stopped"
        try:
            workflow = self._workflows.run_workflow(task, run_model_loop)
            ended_task = await self._assignments.run_with_lease(assignment, workflow)
            release_reason = None
            self._backoff_seconds = 0
            if not self._only_task_id:
                self._report_status(f"{ended_task.id} {ended_task.state} ({ended_task.persona_id})")
        except (CribError, sa.exc.DBAPIError, TimeoutError) as error:
            translated_error = _translate_error(error)
            release_reason = translated_error.message
            if translated_error.code not in (ErrorCode.CLAIM_LOST, ErrorCode.STOPPED):
                self._start_backoff(translated_error)
        except Exception as error:
            _logger.exception("the task %s raised", task.id)
            with suppress(CribError):
                result_text = f"The worker failed: {type(error).__name__}: {error}"
                await self._assignments.finish_task(assignment, False, result_text)
        finally:
            if release_reason:
                await self._assignments.release_task(assignment, release_reason)
            del self._running_by_task_id[task.id]
            self._slot_freed.set()

    def _start_backoff(self, error: CribError) -> None:
        """Lease no task for a period that doubles with each consecutive failure."""
        self._last_error = error
        if self._only_task_id or time.monotonic() < self._backoff_end_time:
            return
        self._backoff_seconds = min(max(_MIN_BACKOFF_SECONDS, 2 * self._backoff_seconds), _MAX_BACKOFF_SECONDS)
        self._backoff_end_time = time.monotonic() + self._backoff_seconds
        self._report_status(f"Pausing for {self._backoff_seconds:g} s: {error.message}\nhint: {error.hint}")

    async def _shut_down(self) -> None:
        self._workflows.start_draining()
        if running := list(self._running_by_task_id.values()):
            self._report_status(f"Stopping within {_SHUTDOWN_GRACE_SECONDS} s; a worker can resume what is unfinished")
            _, unfinished = await asyncio.wait(running, timeout=_SHUTDOWN_GRACE_SECONDS)
            for asyncio_task in unfinished:
                asyncio_task.cancel()
            await asyncio.wait(running)
        with suppress(CribError):
            await asyncio.to_thread(self._worker_table.remove_worker, self.id)
        await self._workflows.aclose()


def _translate_error(error: Exception) -> CribError:
    """Return a `CribError` unchanged. Any other `error` comes from DBOS's use of the database."""
    if isinstance(error, CribError):
        return error
    cause = getattr(error, "orig", None) or type(error).__name__
    return CribError(ErrorCode.UNAVAILABLE, f"the steps cannot be stored: {cause}", "check the database")
