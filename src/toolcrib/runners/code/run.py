"""One run of a program and of the workflows that it calls, which are suspended and resumed together."""

import asyncio
import secrets
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any

from toolcrib.errors import CribError, ErrorCode
from toolcrib.json_types import JsonObject
from toolcrib.runners.code.call_history import CallHistory
from toolcrib.toolbox.calls import CallContext, ClientCallbacks, Reply
from toolcrib.trust.approvals import ApprovalRequiredError

# The limit on the interpreter sessions at one nesting depth, both for one run and for all suspended runs together.
MAX_SESSIONS_PER_DEPTH = 8
# Calls that request approval within this interval of each other, as under `asyncio.gather`, share one suspension.
_BATCH_INTERVAL_SECONDS = 0.1
_RUN_ID_BYTES = 8

type RunFunction = Callable[[CodeRun], Coroutine[Any, Any, Reply]]


class CodeRun:
    """Runs `function` in a task that can outlast the call that started it.

    While the run is suspended, it starts no call and its timeouts are paused. Calls in progress continue. A run only
    waits for an approval: after `resume`, each waiting call passes through the whole pipeline again.
    """

    def __init__(self, context: CallContext, function: RunFunction) -> None:
        self.id = secrets.token_hex(_RUN_ID_BYTES)
        # The call that started the run. Its `caller` and `callbacks` are those of the latest call that resumed it.
        self.context = context
        self.history = CallHistory()
        self.session_counts_by_depth: Counter[int] = Counter()
        self._session_slots: dict[int, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(MAX_SESSIONS_PER_DEPTH)
        )
        self._is_active = asyncio.Event()
        self._is_active.set()
        self._has_changed = asyncio.Event()
        self._errors_by_waiter: dict[asyncio.Future[None], ApprovalRequiredError] = {}
        self._input_request_count = 0
        # The remaining seconds of each timeout, or None while it is not paused.
        self._timeouts: dict[asyncio.Timeout, float | None] = {}
        self.task = asyncio.create_task(function(self))
        self.task.add_done_callback(self._on_task_done)

    async def wait_until_stopped(self) -> list[ApprovalRequiredError]:
        """Wait until `task` is done, or suspend the run and return the errors of the calls that need approval."""
        while not self.task.done():
            self._has_changed.clear()
            if not self._errors_by_waiter:
                await self._has_changed.wait()
                continue
            await asyncio.sleep(_BATCH_INTERVAL_SECONDS)
            # The response to an input request can arrive only while the call that sent it is open.
            if self._errors_by_waiter and not self._has_changed.is_set() and not self._input_request_count:
                self._suspend_timeouts()
                return list(self._errors_by_waiter.values())
        return []

    def resume(self, context: CallContext) -> None:
        self.context.caller, self.context.callbacks = context.caller, context.callbacks
        now = asyncio.get_running_loop().time()
        for timeout, remaining_seconds in self._timeouts.items():
            if remaining_seconds is not None:
                timeout.reschedule(now + remaining_seconds)
        self._timeouts = dict.fromkeys(self._timeouts)
        self._is_active.set()
        for waiter in self._errors_by_waiter:
            if not waiter.done():
                waiter.set_result(None)
        self._errors_by_waiter.clear()

    async def cancel(self) -> None:
        """Cancel the run, and wait until its calls have ended."""
        # A second cancellation would interrupt the cleanup.
        if not self.task.cancelling():
            self.task.cancel()
        await asyncio.wait([self.task])

    async def make_call(
        self, tool_id: str, arguments: JsonObject, send: Callable[[ClientCallbacks], Coroutine[Any, Any, Reply]]
    ) -> Reply:
        """Return the reply of `send`, which calls the tool. If it lacks an approval, repeat it after `resume`."""
        while True:
            await self._is_active.wait()
            try:
                with self.history.record_call(tool_id, arguments):
                    return await send(self._build_call_callbacks())
            except ApprovalRequiredError as error:
                await self._wait_for_approval(error)

    @asynccontextmanager
    async def limit_time(self, seconds: float) -> AsyncIterator[None]:
        """Like `asyncio.timeout`, but the time during which the run is suspended does not count."""
        await self._is_active.wait()
        async with asyncio.timeout(seconds) as timeout:
            self._timeouts[timeout] = None
            try:
                yield
            finally:
                del self._timeouts[timeout]

    @asynccontextmanager
    async def reserve_session(self, depth: int) -> AsyncIterator[None]:
        async with self._session_slots[depth]:
            self.session_counts_by_depth[depth] += 1
            try:
                yield
            finally:
                self.session_counts_by_depth[depth] -= 1

    def _suspend_timeouts(self) -> None:
        self._is_active.clear()
        now = asyncio.get_running_loop().time()
        for timeout in self._timeouts:
            if (deadline := timeout.when()) is not None and not timeout.expired():
                self._timeouts[timeout] = deadline - now
                timeout.reschedule(None)

    async def _wait_for_approval(self, error: ApprovalRequiredError) -> None:
        waiter: asyncio.Future[None] = asyncio.Future()
        self._errors_by_waiter[waiter] = error
        self._has_changed.set()
        try:
            await waiter
        finally:
            self._errors_by_waiter.pop(waiter, None)

    def _build_call_callbacks(self) -> ClientCallbacks:
        callbacks = self.context.callbacks
        request_input = self._request_input if callbacks.request_input else None
        # The run reports its own progress, as the number of completed calls.
        return replace(callbacks, report_progress=None, request_input=request_input, code_run_id=self.id)

    async def _request_input(self, requests: JsonObject) -> JsonObject:
        """Send `requests` through the current callbacks, which may have changed since the nested call started."""
        await self._is_active.wait()
        request_input = self.context.callbacks.request_input
        if request_input is None:
            message = "the call that resumed the run cannot answer an input request"
            raise CribError(ErrorCode.UNSUPPORTED, message, "resume a run from the client that started it")
        self._input_request_count += 1
        try:
            return await request_input(requests)
        finally:
            self._input_request_count -= 1

    def _on_task_done(self, task: asyncio.Task[Reply]) -> None:
        self._has_changed.set()
        # A run that fails while it is suspended may never be resumed, and asyncio would log its exception.
        if not task.cancelled():
            task.exception()
