"""The pool of workers: limits concurrent calls, reuses idle workers, and evicts them."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from functools import cache

from toolcrib.runners.script.config import RunSettings
from toolcrib.runners.script.worker import Worker

# About the cost of starting a worker. A call waits this long for a busy one, so a burst of short calls shares a few.
_BUSY_WORKER_TIMEOUT_SECONDS = 0.05
_START_RETRY_SECONDS = 0.01


@dataclass(eq=False)
class _IdleWorker:
    key: Hashable
    worker: Worker
    idle_since: float


class WorkerPool:
    """A worker's `key` identifies everything that it was started with. Only a call with an equal key reuses it."""

    def __init__(self) -> None:
        # The semaphores are cached by their limit, which can change when the settings are reloaded.
        self._get_shared_semaphore = cache(asyncio.Semaphore)
        self._get_caller_semaphore = cache(lambda caller, limit: asyncio.Semaphore(limit))
        # Oldest first.
        self._idle_workers: list[_IdleWorker] = []
        # One entry for each worker that is starting or serving a call.
        self._busy_keys: list[Hashable] = []
        self._keys_by_worker: dict[Worker, Hashable] = {}
        self._waiters: list[asyncio.Future[None]] = []
        self._eviction_timer: asyncio.TimerHandle | None = None

    def get_caller_semaphore(self, caller: Hashable, limits: RunSettings) -> asyncio.Semaphore:
        """Return the semaphore to hold during a call. It keeps one caller's burst from queueing ahead of the others."""
        return self._get_caller_semaphore(caller, limits.concurrent)

    async def acquire_worker(
        self, key: Hashable, limits: RunSettings, start_worker: Callable[[], Awaitable[Worker]]
    ) -> Worker:
        """Return a worker for one call. Pass it to `release_worker` afterwards."""
        semaphore = self._get_shared_semaphore(limits.concurrent)
        await semaphore.acquire()
        try:
            deadline = time.monotonic() + _BUSY_WORKER_TIMEOUT_SECONDS
            # Wait for a worker to be released, for as long as that is likely to be faster than starting one.
            while not (worker := self._pop_idle_worker(key)) and (timeout := self._get_wait_seconds(key, deadline)) > 0:
                waiter = asyncio.get_running_loop().create_future()
                self._waiters.append(waiter)
                await asyncio.wait([waiter], timeout=timeout)
            self._busy_keys.append(key)
            return worker or await self._add_worker(key, start_worker)
        except BaseException:
            semaphore.release()
            raise

    def _get_wait_seconds(self, key: Hashable, deadline: float) -> float:
        """Return how long to wait for a busy worker instead of starting a new one."""
        busy_count = self._busy_keys.count(key)
        running_count = sum(
            worker_key == key and worker.has_been_called and not worker.is_terminated
            for worker, worker_key in self._keys_by_worker.items()
        )
        # The difference estimates how many are still starting. More starts than cores would only slow each other down,
        # and a worker may become idle sooner.
        if busy_count - running_count >= (os.process_cpu_count() or 1):
            return _START_RETRY_SECONDS
        return deadline - time.monotonic() if busy_count else 0

    def _pop_idle_worker(self, key: Hashable) -> Worker | None:
        for idle in reversed(self._idle_workers):
            if idle.key == key:
                self._idle_workers.remove(idle)
                if idle.worker.is_up_to_date():
                    return idle.worker
                self._discard_worker(idle.worker)
        return None

    async def _add_worker(self, key: Hashable, start_worker: Callable[[], Awaitable[Worker]]) -> Worker:
        try:
            worker = await start_worker()
        except BaseException:
            self._release_key(key)
            raise
        self._keys_by_worker[worker] = key
        return worker

    def release_worker(self, key: Hashable, worker: Worker, limits: RunSettings) -> None:
        self._release_key(key)
        self._get_shared_semaphore(limits.concurrent).release()
        if worker.is_reusable:
            self._idle_workers.append(_IdleWorker(key, worker, time.monotonic()))
        else:
            self._discard_worker(worker)
        if not self._eviction_timer or len(self._idle_workers) > limits.warm:
            self._evict_idle_workers(limits)

    def _release_key(self, key: Hashable) -> None:
        self._busy_keys.remove(key)
        while self._waiters:
            self._waiters.pop(0).set_result(None)

    def _evict_idle_workers(self, limits: RunSettings) -> None:
        """Discard the surplus and the expired workers, and schedule the next eviction."""
        if self._eviction_timer:
            self._eviction_timer.cancel()
            self._eviction_timer = None
        now = time.monotonic()
        while self._idle_workers:
            remaining_seconds = self._idle_workers[0].idle_since + limits.idle_seconds - now
            if remaining_seconds > 0 and len(self._idle_workers) <= limits.warm:
                loop = asyncio.get_running_loop()
                self._eviction_timer = loop.call_later(remaining_seconds, self._evict_idle_workers, limits)
                return
            self._discard_worker(self._idle_workers.pop(0).worker)

    def _discard_worker(self, worker: Worker) -> None:
        worker.terminate_and_wait().add_done_callback(lambda _: self._keys_by_worker.pop(worker, None))

    async def aclose(self) -> None:
        if self._eviction_timer:
            self._eviction_timer.cancel()
            self._eviction_timer = None
        self._idle_workers = []
        await asyncio.gather(*(worker.terminate_and_wait() for worker in self._keys_by_worker))
