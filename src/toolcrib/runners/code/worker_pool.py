"""The worker processes of the Monty interpreter, which start on demand and stop when idle."""

import asyncio
import math
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from pydantic_monty import AsyncMonty, AsyncMontySession, ResourceLimits

from toolcrib.runners.code.config import CodeSettings

_IDLE_TIMEOUT_SECONDS = 60
_REQUEST_TIMEOUT_SECONDS = 3600
# A suspension is a pause in which the program waits for this process, and one tool call causes up to three. The limit
# on them stops a program that catches the call limit's error and keeps calling.
_MAX_SUSPENSIONS_PER_CALL = 4
_MAX_OTHER_SUSPENSIONS = 1000


class WorkerPool:
    def __init__(self, max_processes: int) -> None:
        self._max_processes = max_processes
        self._exit_stack = AsyncExitStack()
        self._monty: AsyncMonty | None = None
        # Held while the workers start or stop.
        self._lifecycle_lock = asyncio.Lock()
        self._session_count = 0
        self._idle_task: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def open_session(self, limits: CodeSettings) -> AsyncIterator[AsyncMontySession]:
        """Yield a session that has no state from any earlier one."""
        resource_limits = ResourceLimits(
            max_feed_duration_secs=limits.compute_seconds,
            max_memory=limits.memory_mb * 2**20,
            max_suspensions=_MAX_SUSPENSIONS_PER_CALL * limits.calls + _MAX_OTHER_SUSPENSIONS,
        )
        self._session_count += 1
        if self._idle_task:
            self._idle_task.cancel()
        try:
            monty = await self._start_workers()
            # By default, Monty silently shortens a sleep to 10 seconds.
            async with monty.checkout(limits=resource_limits, os_policy={"sleep_system_max": math.inf}) as session:
                yield session
        finally:
            self._session_count -= 1
            if self._session_count == 0:
                self._idle_task = asyncio.create_task(self._stop_when_idle())

    async def aclose(self) -> None:
        if self._idle_task:
            self._idle_task.cancel()
        await self._exit_stack.aclose()

    async def _start_workers(self) -> AsyncMonty:
        async with self._lifecycle_lock:
            if self._monty is None:
                monty = AsyncMonty(
                    min_processes=0,
                    max_processes=self._max_processes,
                    # With the CPU clock, a busy machine does not make a program exceed its limit.
                    execution_clock="cpu" if sys.platform == "linux" else "wall",
                    request_timeout=_REQUEST_TIMEOUT_SECONDS,
                )
                self._monty = await self._exit_stack.enter_async_context(monty)
            return self._monty

    async def _stop_when_idle(self) -> None:
        # Monty's pool never shrinks, and a worker keeps the memory of its largest run.
        await asyncio.sleep(_IDLE_TIMEOUT_SECONDS)
        await asyncio.shield(self._stop_workers())

    async def _stop_workers(self) -> None:
        async with self._lifecycle_lock:
            if self._session_count == 0:
                self._monty = None
                await self._exit_stack.aclose()
