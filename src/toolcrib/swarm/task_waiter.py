"""Waits for one task to end, and runs it in this process if no worker is alive."""

import asyncio
from collections.abc import Awaitable, Callable

from toolcrib.swarm.board import TaskBoard
from toolcrib.swarm.constants import CLIENT_POLL_INTERVAL_SECONDS
from toolcrib.swarm.task import TaskState
from toolcrib.swarm.worker_table import WorkerTable


class TaskWaiter:
    def __init__(self, board: TaskBoard, worker_table: WorkerTable) -> None:
        self._board = board
        self._worker_table = worker_table

    async def wait_until_ended(self, task_id: str, run_local_worker: Callable[[], Awaitable[None]]) -> None:
        """Return once the task has ended. Call `run_local_worker` whenever it is waiting and no worker is alive."""
        while True:
            await asyncio.to_thread(self._board.release_expired_leases)
            task = await asyncio.to_thread(self._board.get_task, task_id)
            if task.has_ended:
                return
            if task.state == TaskState.ASSIGNED and not await asyncio.to_thread(self._worker_table.get_live_heartbeats):
                await run_local_worker()
            await asyncio.sleep(CLIENT_POLL_INTERVAL_SECONDS)
