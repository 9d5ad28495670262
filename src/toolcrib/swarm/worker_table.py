"""The heartbeats of the workers on a board (a project's task queue). All methods block, so call them in a thread."""

from collections.abc import Sequence

import sqlalchemy as sa

from toolcrib.swarm.board_store import BoardStore, BoardTransaction
from toolcrib.swarm.database import IS_ON_ANY_BOARD, tasks, workers
from toolcrib.swarm.task import TaskState


class WorkerTable:
    def __init__(self, store: BoardStore) -> None:
        self._store = store
        self._database = store.database
        self._is_on_board = workers.c.board == store.name

    def record_heartbeat(self, worker_id: str, lease_seconds: float) -> None:
        """Mark the worker as alive for `lease_seconds`."""
        with self._store.lock_board() as transaction:
            self._delete_own_and_expired_rows(transaction, worker_id)
            times = {"heartbeat_at": transaction.now, "expires_at": transaction.now + lease_seconds}
            transaction.connection.execute(workers.insert(), {"board": self._store.name, "id": worker_id} | times)

    def remove_worker(self, worker_id: str) -> None:
        with self._store.lock_board() as transaction:
            self._delete_own_and_expired_rows(transaction, worker_id)

    def get_live_heartbeats(self) -> dict[str, float]:
        """Return the time of the last heartbeat of each live worker, by worker id."""
        query = (
            sa.select(workers.c.id, workers.c.heartbeat_at)
            .where(self._is_on_board, workers.c.expires_at > self._database.now)
            .order_by(workers.c.id)
        )
        return dict(self._database.fetch_rows(query))

    def filter_dead_workers(self, worker_ids: Sequence[str]) -> list[str]:
        """Return those of `worker_ids` that have neither a current heartbeat nor a lease, on any board."""
        now = self._database.now
        with_heartbeat = sa.select(workers.c.id).where(workers.c.expires_at > now)
        with_lease = sa.select(tasks.c.worker).where(
            IS_ON_ANY_BOARD, tasks.c.state == TaskState.RUNNING, tasks.c.expires_at > now
        )
        live_ids = {worker_id for (worker_id,) in self._database.fetch_rows(sa.union(with_heartbeat, with_lease))}
        return sorted(set(worker_ids) - live_ids)

    def _delete_own_and_expired_rows(self, transaction: BoardTransaction, worker_id: str) -> None:
        is_obsolete = (workers.c.id == worker_id) | (workers.c.expires_at < transaction.now)
        transaction.connection.execute(workers.delete().where(self._is_on_board, is_obsolete))
