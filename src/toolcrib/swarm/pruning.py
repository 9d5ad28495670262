"""Deletes old tasks, and the boards (task queues) of deleted projects. All methods block, so call them in a thread."""

import os
from collections.abc import Sequence

import sqlalchemy as sa

from toolcrib.settings import Settings
from toolcrib.swarm.board_store import BoardStore
from toolcrib.swarm.config import get_swarm_settings
from toolcrib.swarm.database import IS_ON_ANY_BOARD, SwarmDatabase, boards, events, tasks, workers
from toolcrib.swarm.task import FINAL_STATES
from toolcrib.swarm.workspace import WorkspaceService
from toolcrib.trust.projects import ProjectTable

_SECONDS_PER_DAY = 86_400.0
_MAX_DELETIONS_PER_CALL = 200
_HAS_ENDED = tasks.c.state.in_(list(FINAL_STATES))


class TaskPruner:
    def __init__(
        self, settings: Settings, store: BoardStore, workspaces: WorkspaceService, project_table: ProjectTable
    ) -> None:
        self._settings = settings
        self._store = store
        self._database = store.database
        self._workspaces = workspaces
        self._project_table = project_table

    def prune_tasks(self) -> None:
        """Apply `keep_days` and `keep_tasks`, and remove the deleted tasks' scratch directories if they are empty."""
        config = get_swarm_settings(self._settings)
        max_age_seconds = config.keep_days * _SECONDS_PER_DAY
        deleted_ids = self._delete_old_tasks(max_age_seconds, config.keep_tasks)
        deleted_ids += self._clear_orphaned_boards(max_age_seconds)
        for task_id in deleted_ids:
            self._workspaces.remove_empty_scratch_directory(task_id)

    def _delete_old_tasks(self, max_age_seconds: float, max_count: int) -> list[str]:
        is_on_board = tasks.c.board == self._store.name
        ended_ids = sa.select(tasks.c.id).where(is_on_board, _HAS_ENDED)
        # For an ended task, `expires_at` is the time at which it ended.
        newest_ids = ended_ids.order_by(tasks.c.expires_at.desc(), tasks.c.number.desc()).limit(max_count)
        is_too_old = tasks.c.expires_at < self._database.now - max_age_seconds
        # `correlate(None)` makes the subquery read `tasks` itself, and not the outer query's row.
        query = ended_ids.where(is_too_old | tasks.c.id.not_in(newest_ids.correlate(None)))
        task_ids = [row.id for row in self._database.fetch_rows(query.limit(_MAX_DELETIONS_PER_CALL))]
        if task_ids:
            with self._store.lock_board() as transaction:
                transaction.connection.execute(
                    events.delete().where(events.c.board == self._store.name, events.c.task_id.in_(task_ids))
                )
                transaction.connection.execute(tasks.delete().where(is_on_board, tasks.c.id.in_(task_ids)))
        return task_ids

    def _clear_orphaned_boards(self, min_idle_seconds: float) -> list[str]:
        """Empty the idle boards of deleted projects, which never prune themselves. Return the deleted tasks' ids."""
        last_event_time = sa.select(events.c.time).where(
            events.c.board == boards.c.board, events.c.number == boards.c.last_event
        )
        is_idle = last_event_time.scalar_subquery() < self._database.now - min_idle_seconds
        # A board without a mount point may be shared, so its project may exist on another machine.
        query = sa.select(boards.c.board, boards.c.mount_point).where(boards.c.mount_point != "", is_idle)
        deleted_ids: list[str] = []
        with self._database.begin_transaction() as connection:
            for board_name, mount_point in connection.execute(query).all():
                project = self._project_table.find_by_key(board_name)
                if not _is_directory_deleted(str(project.path) if project else board_name, mount_point):
                    continue
                deleted_ids += connection.scalars(
                    tasks.delete().where(tasks.c.board == board_name).returning(tasks.c.id)
                )
                # The row in `boards` stays, because a process may still have the board open.
                for table in (events, workers):
                    connection.execute(table.delete().where(table.c.board == board_name))
        return deleted_ids


def filter_obsolete_tasks(database: SwarmDatabase, task_ids: Sequence[str], min_age_seconds: float) -> list[str]:
    """Return those of `task_ids`, on any board, that were deleted or ended more than `min_age_seconds` ago."""
    is_recent = ~_HAS_ENDED | (tasks.c.expires_at > database.now - min_age_seconds)
    query = sa.select(tasks.c.id).where(IS_ON_ANY_BOARD, tasks.c.id.in_(task_ids), is_recent)
    return sorted(set(task_ids) - {row.id for row in database.fetch_rows(query)})


def _is_directory_deleted(path: str, mount_point: str) -> bool:
    """Return True if `path` is known to be gone. If it is inaccessible or unmounted, it may still exist."""
    try:
        os.lstat(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError) and os.path.ismount(mount_point)
    return False
