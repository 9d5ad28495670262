"""Runs a call as a task that can outlast the request that started it."""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple

from toolcrib.errors import CribError, ErrorCode
from toolcrib.json_types import JsonObject
from toolcrib.toolbox.calls import ClientCallbacks, InputRequestCallback, LogCallback, ProgressCallback

JobFunction = Callable[[ClientCallbacks], Coroutine[Any, Any, Any]]

HEARTBEAT_SECONDS = 5
# Progress reports beyond this burst and rate are dropped. The next heartbeat sends the latest one.
_MAX_REPORT_BURST = 100
_MAX_REPORTS_PER_SECOND = 20
# Added to a progress value that has not increased.
_MIN_PROGRESS_STEP = 1e-6


class JobProgress(NamedTuple):
    completed: float = 0
    total: float | None = None
    message: str | None = None


class _InputRequest(NamedTuple):
    # MCP requests to the client, by key.
    requests: JsonObject
    responses: asyncio.Future[JsonObject]


class Job:
    """A running call. Its progress and input requests go to the requests that wait for it.

    An input request stays pending while no request is waiting.
    """

    def __init__(self, function: JobFunction, capabilities: JsonObject, send_log: LogCallback | None = None) -> None:
        self.progress = JobProgress()
        self._started_at = time.monotonic()
        self._reporters: list[_ProgressReporter] = []
        # This future has a result while an input request is pending. A new future replaces it after the response.
        self._input_request: asyncio.Future[_InputRequest] = asyncio.Future()
        self._input_lock = asyncio.Lock()
        callbacks = ClientCallbacks(self._report_progress, self._request_input, capabilities, send_log)
        self.task = asyncio.create_task(function(callbacks))

    @property
    def elapsed_seconds(self) -> int:
        return round(time.monotonic() - self._started_at)

    @property
    def is_waiting_for_input(self) -> bool:
        return self._input_request.done()

    async def wait_until_finished(
        self, timeout: float, report_progress: ProgressCallback | None, request_input: InputRequestCallback
    ) -> bool:
        """Return True if the job finished within `timeout` seconds.

        A `CribError` from `request_input` is raised in the job. Any other exception propagates to the caller, and
        leaves the input request pending.
        """
        reporter = _ProgressReporter(report_progress)
        self._reporters.append(reporter)
        deadline = time.monotonic() + timeout
        try:
            while not self.task.done() and (remaining_seconds := deadline - time.monotonic()) > 0:
                completed_futures, _ = await asyncio.wait(
                    (self.task, self._input_request),
                    timeout=min(remaining_seconds, HEARTBEAT_SECONDS),
                    return_when=asyncio.FIRST_COMPLETED,
                )
                if self.is_waiting_for_input:
                    await self._forward_input_request(request_input)
                    # The time that the user took to answer must not turn a quick call into a handle.
                    deadline = max(deadline, time.monotonic() + min(timeout, HEARTBEAT_SECONDS))
                elif not completed_futures:
                    message = self.progress.message or f"running for {self.elapsed_seconds} s"
                    await reporter.send_progress(self.progress._replace(message=message))
        finally:
            self._reporters.remove(reporter)
        return self.task.done()

    def get_result(self) -> Any:
        """Return the result of the finished job, or raise its exception."""
        if self.task.cancelled():
            raise CribError(ErrorCode.CANCELLED, "the call was cancelled", "make it again if you still need it")
        return self.task.result()

    async def _report_progress(self, completed: float, total: float | None, message: str | None) -> None:
        progress = JobProgress(completed, total, message)
        self.progress = progress
        for reporter in list(self._reporters):
            await reporter.send_progress(progress)

    async def _request_input(self, requests: JsonObject) -> JsonObject:
        async with self._input_lock:
            responses: asyncio.Future[JsonObject] = asyncio.Future()
            input_request = self._input_request
            input_request.set_result(_InputRequest(requests, responses))
            try:
                return await responses
            finally:
                self._clear_input_request(input_request)

    async def _forward_input_request(self, request_input: InputRequestCallback) -> None:
        input_request = self._input_request
        requests, responses = input_request.result()
        client_task = asyncio.ensure_future(request_input(requests))
        try:
            # The job can cancel `responses` first, for example when it times out.
            await asyncio.wait((client_task, responses), return_when=asyncio.FIRST_COMPLETED)
            if not responses.done():
                responses.set_result(client_task.result())
        except CribError as error:
            responses.set_exception(error)
        finally:
            client_task.cancel()
        self._clear_input_request(input_request)

    def _clear_input_request(self, input_request: asyncio.Future[_InputRequest]) -> None:
        """Mark `input_request` as no longer pending, unless a later one has already replaced it."""
        if self._input_request is input_request:
            self._input_request = asyncio.Future()


class _ProgressReporter:
    """Sends progress to one request. MCP requires each value to exceed the last, also for a heartbeat."""

    def __init__(self, report_progress: ProgressCallback | None) -> None:
        self._report_progress = report_progress
        self._last_value = -math.inf
        self._started_at = time.monotonic()
        self._sent_count = 0

    async def send_progress(self, progress: JobProgress) -> None:
        allowed_count = _MAX_REPORT_BURST + _MAX_REPORTS_PER_SECOND * (time.monotonic() - self._started_at)
        if self._report_progress is None or self._sent_count >= allowed_count:
            return
        self._sent_count += 1
        if progress.completed > self._last_value:
            self._last_value = progress.completed
        else:
            # `nextafter` ensures an increase when the value is so large that the step is lost to rounding.
            self._last_value = math.nextafter(self._last_value + _MIN_PROGRESS_STEP, math.inf)
        await self._report_progress(self._last_value, progress.total, progress.message)
