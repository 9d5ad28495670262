"""Runs each task as a DBOS workflow, so that the next worker resumes it after its last finished step.

`TaskBoard` decides which worker has a task. DBOS, a durable execution library, stores the steps, and stops a worker
that has been replaced from storing more. Needs the `swarm` extra.
"""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pickle import UnpicklingError

import sqlalchemy as sa
from dbos import DBOS, DBOSPortableJSONSerializer, SetWorkflowID

from toolcrib.errors import CribError, ErrorCode
from toolcrib.json_types import JsonObject
from toolcrib.swarm.database import SwarmDatabase
from toolcrib.swarm.steps import STEP_FORMAT_VERSION, StepFunction, StepRunner, TaskFinished
from toolcrib.swarm.task import Task

# DBOS stores these two names, so they must not change.
_APPLICATION_NAME = "toolcrib"
_WORKFLOW_NAME = "task"
_FINAL_WORKFLOW_STATUSES = ("SUCCESS", "ERROR")
_DISPATCH_TIMEOUT_SECONDS = 30

type WorkflowBody = Callable[[StepRunner], Awaitable[Task]]


@dataclass
class _WorkflowRun:
    body: WorkflowBody
    # Resolves to the asyncio task in which DBOS runs the workflow, once it has started.
    dbos_task: asyncio.Future[asyncio.Task[object]] = field(default_factory=asyncio.Future)
    # Resolves to what `body` returned or raised.
    outcome: asyncio.Future[Task | BaseException] = field(default_factory=asyncio.Future)


class _WorkflowInterrupted(asyncio.CancelledError):
    """Carries an error through DBOS, which would store any other exception as the permanent result."""


@cache
def _disable_unpickling() -> None:
    """Make every pickle that refers to a class or a function fail in this process, so that none can run code.

    DBOS unpickles a database row that is marked as a pickle, whatever serializer is configured.
    """

    def reject_pickle_globals(event: str, arguments: tuple[object, ...]) -> None:
        if event == "pickle.find_class":
            raise UnpicklingError("a worker does not load pickles")

    sys.addaudithook(reject_pickle_globals)


class WorkflowRunner:
    """Starts, resumes and deletes the workflows of one worker.

    DBOS is global, so a process can have only one runner. Create it on the event loop that will run the tasks.
    """

    def __init__(self, database: SwarmDatabase, worker_id: str) -> None:
        self._worker_id = worker_id
        self._runs_by_task_id: dict[str, _WorkflowRun] = {}
        self._obsolete_task_ids: list[str] = []
        self._is_draining = False
        DBOS(
            config={
                "name": _APPLICATION_NAME,
                "system_database_url": database.engine.url.render_as_string(),
                "system_database_engine": database.engine,
                "application_version": STEP_FORMAT_VERSION,
                "executor_id": worker_id,
                "serializer": DBOSPortableJSONSerializer(),
                "use_listen_notify": False,
                "log_level": "CRITICAL",
            }
        )

        @DBOS.workflow(name=_WORKFLOW_NAME)
        async def task_workflow(task_id: str) -> None:
            await self._run_body(task_id)

        self._task_workflow = task_workflow
        DBOS.listen_queues([worker_id])
        _disable_unpickling()
        try:
            DBOS.launch()
        except Exception as error:
            DBOS.destroy(destroy_registry=True)
            if isinstance(error, CribError):
                raise
            raise database.build_unavailable_error(error) from None

    async def register_queue(self) -> None:
        """Create the queue that only this worker reads. DBOS can resume a workflow only through a queue."""
        await DBOS.register_queue_async(self._worker_id)

    async def run_workflow(self, task: Task, body: WorkflowBody) -> Task:
        """Return or raise as `body` does. If it raises, its finished steps are kept for the next run."""
        run = _WorkflowRun(body)
        self._runs_by_task_id[task.id] = run
        try:
            await self._start_or_resume(task)
            await asyncio.wait_for(asyncio.shield(run.dbos_task), _DISPATCH_TIMEOUT_SECONDS)
            outcome = await asyncio.shield(run.outcome)
            if isinstance(outcome, Exception):
                raise outcome
            if isinstance(outcome, BaseException):
                # This is how DBOS tells a worker that it has been replaced.
                raise CribError(ErrorCode.CLAIM_LOST, "another worker has the task", "wait for its result")
            self.mark_obsolete([task.id])
            return outcome
        finally:
            del self._runs_by_task_id[task.id]
            if run.dbos_task.done() and not run.outcome.done():
                run.dbos_task.result().cancel()
                await run.outcome

    def start_draining(self) -> None:
        """Make each running task stop before its next step."""
        self._is_draining = True

    def mark_obsolete(self, task_ids: Iterable[str]) -> None:
        """Mark the stored steps of ended tasks for `delete_obsolete_state`."""
        self._obsolete_task_ids += task_ids

    async def list_stored_task_ids(self) -> list[str]:
        """Return the ids of the tasks, on any board, that have a stored workflow."""
        statuses = await DBOS.list_workflows_async(
            name=_WORKFLOW_NAME, application_name=_APPLICATION_NAME, load_input=False, load_output=False
        )
        return [status.workflow_id for status in statuses]

    async def list_other_queue_owners(self) -> list[str]:
        """Return the ids of the other workers, on any board, that have a queue."""
        queues = await DBOS.list_queues_async(application_name=_APPLICATION_NAME)
        return [queue.name for queue in queues if queue.name != self._worker_id]

    async def delete_obsolete_state(self, dead_worker_ids: list[str]) -> None:
        """Delete the workflows that are marked as obsolete, and the queues of `dead_worker_ids`."""
        task_ids = self._obsolete_task_ids
        self._obsolete_task_ids = []
        if task_ids:
            await DBOS.delete_workflows_async(task_ids)
        for worker_id in dead_worker_ids:
            await DBOS.delete_queue_async(worker_id)

    async def aclose(self) -> None:
        with suppress(CribError, sa.exc.SQLAlchemyError):
            await self.delete_obsolete_state([self._worker_id])
        # DBOS made its thread pool the loop's default executor, and cancels the jobs that are queued there when it is
        # destroyed. So queue one last job, switch executors, and wait until that job has run.
        loop = asyncio.get_running_loop()
        last_job = loop.run_in_executor(None, lambda: None)
        loop.set_default_executor(ThreadPoolExecutor())
        try:
            await last_job
        finally:
            DBOS.destroy(destroy_registry=True)
            # A workflow that was just ending may have reinstalled DBOS's pool.
            loop.set_default_executor(ThreadPoolExecutor())

    async def _start_or_resume(self, task: Task) -> None:
        status = await DBOS.get_workflow_status_async(task.id) if task.run_count > 1 else None
        if status and status.app_version == STEP_FORMAT_VERSION and status.status not in _FINAL_WORKFLOW_STATUSES:
            # Another worker may have deleted the queue while this process was suspended.
            await self.register_queue()
            await DBOS.resume_workflow_async(task.id, queue_name=self._worker_id)
            DBOS.wake_queue(self._worker_id)
            return
        if status:
            await DBOS.delete_workflow_async(task.id)
        with SetWorkflowID(task.id):
            await DBOS.start_workflow_async(self._task_workflow, task.id)

    async def _run_body(self, task_id: str) -> None:
        run = self._runs_by_task_id.get(task_id)
        current_task = asyncio.current_task()
        # Only a workflow that `run_workflow` is waiting for may run, and only once.
        if run is None or current_task is None or run.dbos_task.done():
            raise _WorkflowInterrupted
        run.dbos_task.set_result(current_task)
        try:
            run.outcome.set_result(await run.body(self._run_step))
        except BaseException as error:
            run.outcome.set_result(error.args[0] if isinstance(error, _WorkflowInterrupted) else error)
            raise _WorkflowInterrupted from None

    async def _run_step(self, name: str, step_function: StepFunction) -> JsonObject:
        async def run_without_storing_errors() -> JsonObject:
            try:
                return await step_function()
            except Exception as error:
                raise _WorkflowInterrupted(error) from None

        if self._is_draining:
            raise CribError(ErrorCode.STOPPED, "its worker was stopped", "start a worker")
        try:
            return await DBOS.run_step_async({"name": name}, run_without_storing_errors)
        except UnpicklingError:
            result_text = "The database holds a pickle for this task, which Toolcrib never writes."
            raise TaskFinished(False, result_text) from None
