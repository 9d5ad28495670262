"""A board: one project's tasks, with their leases and events. All methods block, so call them in a thread.

A lease is the exclusive right to run a task, and expires unless it is renewed. A claim is an MCP client's lease. A task
in the state `assigned` has a persona, and is waiting for a lease.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import truncate_text
from toolcrib.items.models import ID_PATTERN
from toolcrib.json_types import JsonObject
from toolcrib.swarm.auction import PersonaStats
from toolcrib.swarm.board_store import BoardStore, fetch_tasks, fetch_tools_used
from toolcrib.swarm.database import events, tasks
from toolcrib.swarm.task import CLIENT_WORKER, EventType, Task, TaskEvent, TaskState, get_leased_task_id
from toolcrib.trust.projects import ProjectDirectory

# If this many workers stop responding while they run a task, it probably crashes them, so it is marked as failed.
_MAX_EXPIRED_LEASES = 5


class TaskRequirements(NamedTuple):
    """The fields of a task that decide whether a machine can run it."""

    persona_id: str
    workspace: str
    posted_by: str


_REQUIREMENT_COLUMNS = (tasks.c.persona_id, tasks.c.workspace, tasks.c.posted_by)


class LeaseRequest(NamedTuple):
    worker_id: str
    seconds: float


class TaskBoard:
    """Adds, leases, ends and lists tasks.

    A method that takes `viewer_ids` finds only the tasks that each of those agents posted or is assigned.
    """

    def __init__(self, store: BoardStore, project_directory: ProjectDirectory) -> None:
        self._store = store
        self._database = store.database
        self._project_directory = project_directory
        self._is_on_board = tasks.c.board == store.name

    def add_task(self, task: Task, lease: LeaseRequest | None = None) -> Task:
        """Store a task whose persona is decided. With `lease`, start it in the same transaction."""
        with self._store.lock_board() as transaction:
            task = transaction.insert_task(task)
            return transaction.start_task(task, lease.worker_id, lease.seconds) if lease else task

    def lease_tasks(
        self,
        lease: LeaseRequest,
        accepted_requirements: Collection[TaskRequirements],
        *,
        max_count: int,
        board_concurrency: int,
        only_task_id: str | None = None,
        excluded_ids: Collection[str] = (),
    ) -> list[Task]:
        """Start up to `max_count` of the oldest waiting tasks, so that workers run at most `board_concurrency`."""
        self._project_directory.require_present()
        count_running = sa.select(sa.func.count()).where(
            self._is_on_board, tasks.c.state == TaskState.RUNNING, tasks.c.worker != CLIENT_WORKER
        )
        query = self._store.select_tasks(
            *_build_waiting_conditions(only_task_id),
            sa.tuple_(*_REQUIREMENT_COLUMNS).in_(accepted_requirements),
            tasks.c.id.not_in(excluded_ids),
        ).order_by(tasks.c.number)
        with self._store.lock_board() as transaction:
            free_slot_count = board_concurrency - transaction.connection.execute(count_running).scalar_one()
            limit = max(0, min(max_count, free_slot_count))
            waiting_tasks = fetch_tasks(transaction.connection, query.limit(limit))
            return [transaction.start_task(task, lease.worker_id, lease.seconds) for task in waiting_tasks]

    def claim_task(self, task_id: str, lease_seconds: float, claimed_by: str) -> Task | None:
        """Start a task for a client. Return None if the task is no longer waiting."""
        with self._store.lock_board() as transaction:
            task = self._fetch_task(transaction.connection, task_id)
            if task.state != TaskState.ASSIGNED:
                return None
            return transaction.start_task(task, CLIENT_WORKER, lease_seconds, claimed_by)

    def renew_lease(self, leased_task: Task, lease_seconds: float) -> None:
        """Extend the lease, or raise `claim_lost` if it has ended."""
        # There is no event to number, so the board's lock is not needed.
        with self._database.begin_transaction() as connection:
            self._extend_lease(connection, leased_task, lease_seconds)

    def record_event(self, leased_task: Task, lease_seconds: float, event_type: EventType, data: JsonObject) -> int:
        """Extend the lease as `renew_lease` does, store an event, and return its number."""
        with self._store.lock_board() as transaction:
            self._extend_lease(transaction.connection, leased_task, lease_seconds)
            return transaction.add_event(leased_task, event_type, data)

    def finish_task(self, leased_task: Task, success: bool, result_text: str) -> Task:
        with self._store.lock_board() as transaction:
            task = self._fetch_leased_task(transaction.connection, leased_task.lease_token)
            return transaction.end_task(task, TaskState.COMPLETED if success else TaskState.FAILED, result_text)

    def release_task(self, leased_task: Task, reason: str) -> None:
        """Make the task available to other workers. Do nothing if the lease has already ended."""
        with self._store.lock_board() as transaction:
            task = self._fetch_task(transaction.connection, leased_task.id)
            if task.lease_token == leased_task.lease_token:
                transaction.release_task(task, reason)

    def cancel_task(self, task_id: str, viewer_ids: Sequence[str] = ()) -> Task:
        with self._store.lock_board() as transaction:
            task = self._fetch_task(transaction.connection, task_id, viewer_ids)
            if task.state == TaskState.CANCELLED:
                return task
            if task.has_ended:
                message = f"the task {task.id} has already {task.state}"
                raise CribError(ErrorCode.INVALID, message, "show it to see its result")
            return transaction.end_task(task, TaskState.CANCELLED, "The task was cancelled.")

    def release_expired_leases(self) -> None:
        query = self._store.select_tasks(tasks.c.state == TaskState.RUNNING, tasks.c.expires_at < self._database.now)
        # Usually there are none, so check before taking the lock.
        if not self._database.fetch_rows(query):
            return
        with self._store.lock_board() as transaction:
            for task in fetch_tasks(transaction.connection, query):
                if task.worker == CLIENT_WORKER:
                    transaction.release_task(task, "the claim expired")
                elif task.expired_lease_count + 1 < _MAX_EXPIRED_LEASES:
                    transaction.release_task(task, "its worker stopped responding", is_worker_lost=True)
                else:
                    result_text = f"{_MAX_EXPIRED_LEASES} workers stopped responding while they ran this task."
                    transaction.end_task(task, TaskState.FAILED, result_text)

    def get_task(self, task_id: str, viewer_ids: Sequence[str] = ()) -> Task:
        with self._database.begin_transaction() as connection:
            return self._fetch_task(connection, task_id, viewer_ids)

    def get_leased_task(self, lease_token: str) -> Task:
        """Return the task of `lease_token`, or raise `claim_lost` if that lease has ended."""
        with self._database.begin_transaction() as connection:
            return self._fetch_leased_task(connection, lease_token)

    def list_tasks(
        self,
        viewer_ids: Sequence[str],
        state: TaskState | None,
        *,
        limit: int | None = None,
        before_number: int | None = None,
        oldest_first: bool = False,
    ) -> list[Task]:
        query = self._store.select_tasks(*_build_visibility_conditions(viewer_ids))
        if state:
            query = query.where(tasks.c.state == state)
        if before_number:
            query = query.where(tasks.c.number < before_number)
        query = query.order_by(tasks.c.number if oldest_first else tasks.c.number.desc()).limit(limit)
        with self._database.begin_transaction() as connection:
            return fetch_tasks(connection, query)

    def list_events(
        self, viewer_ids: Sequence[str], *, task_id: str | None, after_number: int = 0, limit: int | None = None
    ) -> list[TaskEvent]:
        """Return the events of one task or, if `task_id` is None, of all tasks, oldest first."""
        query = sa.select(events).where(events.c.board == self._store.name, events.c.number > after_number)
        if task_id:
            query = query.where(events.c.task_id == task_id)
        if viewer_ids:
            visible_ids = sa.select(tasks.c.id).where(self._is_on_board, *_build_visibility_conditions(viewer_ids))
            query = query.where(events.c.task_id.in_(visible_ids))
        rows = self._database.fetch_rows(query.order_by(events.c.number).limit(limit))
        return [TaskEvent(row.number, row.task_id, row.type, row.time, row.data) for row in rows]

    def get_last_event_number(self) -> int:
        return self._store.get_last_event_number()

    def list_tools_used(self, task_id: str) -> list[str]:
        with self._database.begin_transaction() as connection:
            return fetch_tools_used(connection, self._store.name, task_id)

    def list_waiting_requirements(self, only_task_id: str | None = None) -> list[TaskRequirements]:
        """Return the distinct requirements of the tasks that wait for a worker."""
        query = sa.select(*_REQUIREMENT_COLUMNS).where(self._is_on_board, *_build_waiting_conditions(only_task_id))
        return [TaskRequirements(*row) for row in self._database.fetch_rows(query.distinct())]

    def get_persona_stats(self) -> Mapping[str, PersonaStats]:
        """Return the task counts by persona id. Cancelled tasks are not counted."""
        query = (
            sa.select(tasks.c.state, tasks.c.persona_id, sa.func.count())
            .where(self._is_on_board, tasks.c.state != TaskState.CANCELLED)
            .group_by(tasks.c.state, tasks.c.persona_id)
        )
        stats: defaultdict[str, PersonaStats] = defaultdict(PersonaStats)
        for state, persona_id, count in self._database.fetch_rows(query):
            if state == TaskState.COMPLETED:
                stats[persona_id].completed += count
            elif state == TaskState.FAILED:
                stats[persona_id].failed += count
            else:
                stats[persona_id].open += count
        return stats

    def _extend_lease(self, connection: sa.Connection, leased_task: Task, lease_seconds: float) -> None:
        statement = (
            tasks.update()
            .where(self._is_on_board, tasks.c.id == leased_task.id, tasks.c.lease_token == leased_task.lease_token)
            .values(heartbeat_at=self._database.now, expires_at=self._database.now + lease_seconds)
        )
        if connection.execute(statement).rowcount == 0:
            raise _build_claim_lost_error(self._fetch_task(connection, leased_task.id))

    def _fetch_task(self, connection: sa.Connection, task_id: str, viewer_ids: Sequence[str] = ()) -> Task:
        # A malformed id may contain characters that the database rejects.
        if ID_PATTERN.fullmatch(task_id):
            query = self._store.select_tasks(tasks.c.id == task_id, *_build_visibility_conditions(viewer_ids))
            if matching_tasks := fetch_tasks(connection, query):
                return matching_tasks[0]
        hint = "`toolcrib task list`, or the tool `list_tasks`, shows the ids"
        raise CribError(ErrorCode.NOT_FOUND, f"there is no task {truncate_text(task_id)!r}", hint)

    def _fetch_leased_task(self, connection: sa.Connection, lease_token: str) -> Task:
        task = self._fetch_task(connection, get_leased_task_id(lease_token))
        if task.lease_token != lease_token:
            raise _build_claim_lost_error(task)
        return task


def _build_claim_lost_error(task: Task) -> CribError:
    message = f"this claim does not hold the task {task.id}, which is {task.state}"
    hint = "claim it again" if task.state == TaskState.ASSIGNED else "stop working on it"
    return CribError(ErrorCode.CLAIM_LOST, message, hint)


def _build_waiting_conditions(only_task_id: str | None) -> list[sa.ColumnElement[bool]]:
    conditions = [tasks.c.state == TaskState.ASSIGNED]
    if only_task_id:
        conditions.append(tasks.c.id == only_task_id)
    return conditions


def _build_visibility_conditions(viewer_ids: Sequence[str]) -> list[sa.ColumnElement[bool]]:
    # `posted_by` has ids that are separated by spaces. With the padding, every id has a space on each side.
    padded_poster_ids = " " + tasks.c.posted_by + " "
    conditions: list[sa.ColumnElement[bool]] = []
    for agent_id in viewer_ids:
        # This is an exact substring test in both databases. LIKE has wildcards, and ignores case in SQLite.
        is_poster = sa.func.replace(padded_poster_ids, f" {agent_id} ", "") != padded_poster_ids
        conditions.append((tasks.c.agent_id == agent_id) | is_poster)
    return conditions
