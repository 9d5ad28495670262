"""Access to one board's rows: its identity, its lock, and the state transitions that are made under that lock.

A board is one project's task queue.

Every state change is committed together with its event. Therefore a task ends only once, and events are numbered
without gaps, in the order in which they become visible. All methods block, so call them in a thread.
"""

import os
import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import sqlalchemy as sa

from toolcrib.json_types import JsonObject
from toolcrib.settings import Settings
from toolcrib.swarm.config import get_swarm_settings
from toolcrib.swarm.database import SwarmDatabase, boards, events, tasks
from toolcrib.swarm.task import FINAL_STATES, EventType, Task, TaskState
from toolcrib.trust.projects import ProjectDirectory

_LEASE_TOKEN_BYTES = 8
_SELECT_TASKS = sa.select(*(tasks.c[name].label(name) for name in Task.__struct_fields__))
# The values are `board`, `last_event` and `disk`, which is the stored name of `mount_point`.
_UPSERT_BOARD = sa.text(
    "INSERT INTO swarm_boards VALUES (:name, 0, :mount_point) ON CONFLICT (board) DO UPDATE SET disk = :mount_point"
)


class BoardStore:
    def __init__(self, settings: Settings, database: SwarmDatabase, project_directory: ProjectDirectory) -> None:
        """Open the board of `project_directory`, and create it if necessary."""
        self.database = database
        mount_point = ""
        if configured_name := _find_configured_name(settings, project_directory):
            self.name = configured_name
        elif database.is_postgres:
            # Other machines identify an unnamed board by its path.
            self.name = str(project_directory.original_path)
        else:
            self.name = project_directory.key
            # `TaskPruner` uses this to tell a deleted project from one on an unmounted file system.
            mount_point = _find_mount_point(project_directory.path)
        self._is_board_row = boards.c.board == self.name
        # Threads wait for this lock, which is faster than SQLite's sleeping and retrying.
        self._write_lock = threading.Lock()
        with database.begin_transaction() as connection:
            if connection.scalar(sa.select(boards.c.mount_point).where(self._is_board_row)) != mount_point:
                connection.execute(_UPSERT_BOARD, {"name": self.name, "mount_point": mount_point})

    @contextmanager
    def lock_board(self) -> Iterator[BoardTransaction]:
        """Hold the board's lock during the block, then commit the block's changes with their events."""
        # An update that changes nothing takes SQLite's write lock, or PostgreSQL's lock on the row.
        lock_statement = (
            boards.update()
            .where(self._is_board_row)
            .values(last_event=boards.c.last_event)
            .returning(boards.c.last_event, self.database.now)
        )
        with self._write_lock, self.database.begin_transaction() as connection:
            last_event_number, now = connection.execute(lock_statement).one()
            transaction = BoardTransaction(connection, self.name, last_event_number, now)
            yield transaction
            if transaction.new_events:
                connection.execute(events.insert(), transaction.new_events)
                last_event = {"last_event": transaction.last_event_number}
                connection.execute(boards.update().where(self._is_board_row), last_event)

    def select_tasks(self, *conditions: sa.ColumnElement[bool]) -> sa.Select[*tuple[Any, ...]]:
        """Return a query for `fetch_tasks`."""
        return _SELECT_TASKS.where(tasks.c.board == self.name, *conditions)

    def get_last_event_number(self) -> int:
        [row] = self.database.fetch_rows(sa.select(boards.c.last_event).where(self._is_board_row))
        return int(row.last_event)


class BoardTransaction:
    """A transaction that holds the board's lock."""

    def __init__(self, connection: sa.Connection, board_name: str, last_event_number: int, now: float) -> None:
        self.connection = connection
        self.last_event_number = last_event_number
        self.now = now
        self.new_events: list[JsonObject] = []
        self._board_name = board_name

    def add_event(self, task: Task, event_type: EventType, data: JsonObject) -> int:
        """Add an event and return its number."""
        self.last_event_number += 1
        key = {"board": self._board_name, "number": self.last_event_number}
        self.new_events.append(key | {"task_id": task.id, "type": event_type.value, "time": self.now, "data": data})
        return self.last_event_number

    def insert_task(self, task: Task) -> Task:
        """Store `task` as assigned, with the events of its auction."""
        number = self.add_event(task, EventType.TASK_POSTED, {"text": task.text, "state": TaskState.BIDDING.value})
        for bid in task.bids:
            self.add_event(task, EventType.BID_SUBMITTED, msgspec.to_builtins(bid))
        self.add_event(task, EventType.TASK_ASSIGNED, {"assigned_to": task.persona_id, "agent_id": task.agent_id})
        task = msgspec.structs.replace(task, state=TaskState.ASSIGNED, number=number, posted_at=self.now)
        self.connection.execute(tasks.insert(), msgspec.to_builtins(task) | {"board": self._board_name})
        return task

    def start_task(self, task: Task, worker_id: str, lease_seconds: float, claimed_by: str = "") -> Task:
        run_count = task.run_count + 1
        self.add_event(task, EventType.TASK_STARTED, {"worker": worker_id, "run": run_count})
        return self._update_task(
            task,
            state=TaskState.RUNNING,
            worker=worker_id,
            claimed_by=claimed_by,
            run_count=run_count,
            lease_token=f"{task.id}.{secrets.token_hex(_LEASE_TOKEN_BYTES)}",
            heartbeat_at=self.now,
            expires_at=self.now + lease_seconds,
        )

    def release_task(self, task: Task, reason: str, *, is_worker_lost: bool = False) -> None:
        self.add_event(task, EventType.TASK_RELEASED, {"worker": task.worker, "reason": reason})
        expired_lease_count = task.expired_lease_count + 1 if is_worker_lost else task.expired_lease_count
        self._update_task(
            task, state=TaskState.ASSIGNED, lease_token="", claimed_by="", expired_lease_count=expired_lease_count
        )

    def end_task(self, task: Task, final_state: TaskState, result_text: str) -> Task:
        tools_used = fetch_tools_used(self.connection, self._board_name, task.id)
        result = task.build_result(final_state == TaskState.COMPLETED, result_text, tools_used)
        self.add_event(task, FINAL_STATES[final_state], result.to_dict())
        return self._update_task(task, state=final_state, lease_token="", result=result, expires_at=self.now)

    def _update_task(self, task: Task, **changes: Any) -> Task:
        statement = tasks.update().where(tasks.c.board == self._board_name, tasks.c.id == task.id)
        self.connection.execute(statement, msgspec.to_builtins(changes))
        return msgspec.structs.replace(task, **changes)


def fetch_tasks(connection: sa.Connection, query: sa.Select[*tuple[Any, ...]]) -> list[Task]:
    return [msgspec.convert(dict(row), Task) for row in connection.execute(query).mappings()]


def fetch_tools_used(connection: sa.Connection, board_name: str, task_id: str) -> list[str]:
    """Return the ids of the tools that ran for a task, in the order of their first use."""
    query = sa.select(events.c.data).where(
        events.c.board == board_name, events.c.task_id == task_id, events.c.type == EventType.TOOL_RETURNED
    )
    calls = connection.scalars(query.order_by(events.c.number))
    return list(dict.fromkeys(call["tool"] for call in calls if call["ran"]))


def _find_configured_name(settings: Settings, project_directory: ProjectDirectory) -> str | None:
    configured_names = get_swarm_settings(settings).boards
    names_by_path = {Path(path).expanduser().resolve(): name for path, name in configured_names.items()}
    return names_by_path.get(project_directory.path) or names_by_path.get(project_directory.original_path)


def _find_mount_point(path: Path) -> str:
    return str(next(filter(os.path.ismount, (path, *path.parents))))
