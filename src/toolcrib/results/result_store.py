"""Stores running calls and oversized replies under handles that only their caller can use."""

import asyncio
import secrets
import sys
from collections import Counter
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import msgspec

from toolcrib.client_specs.reply_format import DEFAULT_REPLY_FORMAT, ReplyFormat
from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import truncate_text
from toolcrib.json_types import JsonObject
from toolcrib.results.jobs import Job, JobFunction
from toolcrib.results.pages import PageLimits, build_page, compute_page_limits, extract_oversized_content
from toolcrib.results.quotas import MAX_CALLS, ClientQuota, QuotaReservation
from toolcrib.results.replies import CancelledCall, RunningCall
from toolcrib.results.text_form import format_error_with_code
from toolcrib.settings import Settings, SettingsSection
from toolcrib.toolbox.calls import Caller, ClientCallbacks, LogCallback, Reply, to_json
from toolcrib.trust.approvals import ApprovalRequiredError

# A finished entry counts as at least this size, so the storage limit also bounds the number of entries. Running jobs
# are bounded by the call quota.
_MIN_ENTRY_BYTES = 64 << 10
_MIN_PAGE_BYTES = 1000
_HANDLE_BYTES = 8
# The message and the hint of an oversized error are each truncated to this fraction of a page.
_ERROR_EXCERPTS_PER_PAGE = 10


class ReplySettings(SettingsSection, frozen=True):
    # Clients wait about 60 s and accept about 25,000 tokens. Dense data has under two bytes per token.
    wait_seconds: Annotated[float, msgspec.Meta(gt=0)] = 45
    page_bytes: Annotated[int, msgspec.Meta(ge=_MIN_PAGE_BYTES)] = 40_000
    stored_megabytes: Annotated[int, msgspec.Meta(ge=1)] = msgspec.field(default=64, name="kept_mb")


class _HandleOwner(NamedTuple):
    agent: str | None
    interface: str


class _PagedText(NamedTuple):
    """The text of an oversized reply, and the format of the client that reads its pages."""

    text: str
    reply_format: ReplyFormat

    def build_page_reply(self, offset: int, limits: PageLimits, handle: str) -> Reply:
        return build_page(self.text, offset, limits, handle).to_reply(is_note_first=self.reply_format.is_text_only)


@dataclass
class _StoredResult:
    owner: _HandleOwner
    value: Job | _PagedText
    byte_count: int = 0

    @property
    def is_running(self) -> bool:
        return isinstance(self.value, Job) and not self.value.task.done()


class ResultStore:
    """Holds jobs and oversized replies by handle, in memory only, so that no other caller can read them from disk."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # The least recently used come first.
        self._results_by_handle: dict[str, _StoredResult] = {}
        self._call_quota = ClientQuota(MAX_CALLS, "unfinished calls, counting those that answered `running`")
        self._reservations_by_task: dict[asyncio.Task[object], QuotaReservation | None] = {}

    @property
    def reply_settings(self) -> ReplySettings:
        return self._settings.get_section("replies", ReplySettings)

    def reserve_call(self, caller: Caller, byte_count: int) -> QuotaReservation:
        """Reserve quota for one call. If `caller` is at `MAX_CALLS`, first cancel a job that is blocked on input."""
        owner = _get_owner(caller)
        if self._call_quota.is_full(owner) and (blocked_job := self._find_blocked_job(owner)):
            blocked_job.task.cancel()
            self._release_reservation(blocked_job.task)
        return self._call_quota.add_reservation(owner, byte_count)

    def start_job(
        self,
        function: JobFunction,
        capabilities: JsonObject,
        reservation: QuotaReservation | None = None,
        send_log: LogCallback | None = None,
    ) -> Job:
        """Run `function` in a task, and release `reservation` when it finishes."""
        job = Job(function, capabilities, send_log)
        self._reservations_by_task[job.task] = reservation
        job.task.add_done_callback(self._on_task_done)
        return job

    def store_job(self, job: Job, caller: Caller) -> str:
        """Return a new handle for `job`."""
        byte_count = _measure_task_result(job.task) if job.task.done() else 0
        return self._add_result(_StoredResult(_get_owner(caller), job, byte_count))

    def pop_job(self, handle: str, caller: Caller) -> Job:
        """Return the job for `handle`, which is then no longer valid."""
        job = self._get_job(handle, caller)
        del self._results_by_handle[handle]
        return job

    async def wait_for_job(self, handle: str, caller: Caller, callbacks: ClientCallbacks) -> Reply:
        """Return the job's reply, or `running` again after `wait_seconds`."""
        job = self._get_job(handle, caller)
        request_input = callbacks.request_input or _reject_input_request
        if not await job.wait_until_finished(
            self.reply_settings.wait_seconds, callbacks.report_progress, request_input
        ):
            return describe_running_job(handle, job).to_reply()
        try:
            reply: Reply = job.get_result()
        except ApprovalRequiredError as error:
            # After an approval prompt, the server would repeat `wait_for_call` instead of the original call.
            raise CribError(error.code, error.message, error.hint, **error.details) from None
        return reply

    async def cancel_job(self, handle: str, caller: Caller) -> CancelledCall:
        task = self._get_job(handle, caller).task
        task.cancel()
        await asyncio.wait([task], timeout=self.reply_settings.wait_seconds)
        if task.done() and not task.cancelled():
            note = "The call had already finished. wait_for_call returns its result."
            return CancelledCall(status="finished", handle=handle, note=note)
        return CancelledCall(status="cancelled", handle=handle)

    def paginate_reply(
        self,
        reply: Reply,
        caller: Caller,
        reply_format: ReplyFormat = DEFAULT_REPLY_FORMAT,
        *,
        has_output_schema: bool = False,
    ) -> Reply:
        """Return `reply`, or its first page if it exceeds `page_bytes` or the client's limits."""
        is_error = reply.is_upstream_error
        content = extract_oversized_content(reply, self._get_page_limits(reply_format, is_error=is_error))
        if content is None:
            return reply
        paged_text = _PagedText(content.text, reply_format)
        # A page does not match an output schema, so it is sent as an error.
        limits = self._get_page_limits(reply_format, is_error=is_error or has_output_schema)
        first_page = paged_text.build_page_reply(0, limits, self._store_text(paged_text, caller))
        first_page.blocks = content.blocks
        # The client must still see an upstream error as an error.
        if is_error:
            text_block = {"type": "text", "text": first_page.text}
            first_page.upstream = {"content": [text_block, *content.blocks], "isError": True}
        return first_page

    def truncate_error(self, error: CribError, caller: Caller, reply_format: ReplyFormat) -> CribError:
        """Return `error`, or its beginning and a handle to all of it if it exceeds a page."""
        text = format_error_with_code(error) if reply_format.is_text_only else to_json(error.to_dict())
        # An error that fits any page does not read the settings, because it may be about invalid settings.
        if len(text) < _MIN_PAGE_BYTES:
            return error
        limits = self._get_page_limits(reply_format, is_error=True)
        if limits.allows_texts(text) if reply_format.is_text_only else len(text.encode()) <= limits.max_bytes:
            return error
        handle = self._store_text(_PagedText(text, reply_format), caller)
        max_length = limits.max_bytes // _ERROR_EXCERPTS_PER_PAGE
        if limits.max_lines:
            # The message and the hint must fit even if every character is a newline.
            max_length = min(max_length, limits.max_lines // 2)
        hint = (
            f"{truncate_text(error.hint, max_length)}; "
            f"for the whole error, execute read_result with {to_json({'handle': handle})}"
        )
        return CribError(error.code, truncate_text(error.message, max_length), hint, handle=handle)

    def read_page(self, handle: str, caller: Caller, offset: int) -> Reply:
        paged_text = self._get_value(handle, caller)
        if isinstance(paged_text, Job):
            raise CribError(ErrorCode.INVALID, f"{handle} is the handle of a call", "pass it to wait_for_call")
        return paged_text.build_page_reply(offset, self._get_page_limits(paged_text.reply_format), handle)

    async def aclose(self) -> None:
        for task in self._reservations_by_task:
            task.cancel()
        await asyncio.gather(*self._reservations_by_task, return_exceptions=True)

    def _get_page_limits(self, reply_format: ReplyFormat, *, is_error: bool = False) -> PageLimits:
        return compute_page_limits(self.reply_settings.page_bytes, reply_format, is_error=is_error)

    def _find_blocked_job(self, owner: _HandleOwner) -> Job | None:
        for result in self._results_by_handle.values():
            job = result.value
            is_own_running_job = result.owner == owner and result.is_running
            if is_own_running_job and isinstance(job, Job) and job.is_waiting_for_input and not job.task.cancelling():
                return job
        return None

    def _get_job(self, handle: str, caller: Caller) -> Job:
        job = self._get_value(handle, caller)
        if not isinstance(job, Job):
            raise CribError(ErrorCode.INVALID, f"{handle} is the handle of a result", "pass it to read_result")
        return job

    def _get_value(self, handle: str, caller: Caller) -> Job | _PagedText:
        result = self._results_by_handle.get(handle)
        if result is None or result.owner != _get_owner(caller):
            hint = "make the call again: handles expire when the server stops or its result storage is full"
            raise CribError(ErrorCode.NOT_FOUND, f"you have no handle {truncate_text(handle)}", hint)
        # Reinsertion marks it as the most recently used.
        self._results_by_handle[handle] = self._results_by_handle.pop(handle)
        return result.value

    def _store_text(self, paged_text: _PagedText, caller: Caller) -> str:
        byte_count = max(sys.getsizeof(paged_text.text), _MIN_ENTRY_BYTES)
        return self._add_result(_StoredResult(_get_owner(caller), paged_text, byte_count))

    def _add_result(self, result: _StoredResult) -> str:
        handle = secrets.token_hex(_HANDLE_BYTES)
        self._results_by_handle[handle] = result
        self._evict_results(result)
        return handle

    def _on_task_done(self, task: asyncio.Task[object]) -> None:
        self._release_reservation(task)
        del self._reservations_by_task[task]
        if not task.cancelled():
            # Retrieving the exception stops asyncio from logging a failure that no request collects.
            task.exception()
        for result in list(self._results_by_handle.values()):
            if isinstance(result.value, Job) and result.value.task is task:
                result.byte_count = _measure_task_result(task)
                self._evict_results(result)

    def _release_reservation(self, task: asyncio.Task[object]) -> None:
        if reservation := self._reservations_by_task[task]:
            reservation.release()

    def _evict_results(self, newest_result: _StoredResult) -> None:
        """While over the limit, remove the oldest result of the owner who stores the most bytes."""
        max_bytes = self.reply_settings.stored_megabytes << 20
        while sum(result.byte_count for result in self._results_by_handle.values()) > max_bytes:
            bytes_by_owner: Counter[_HandleOwner] = Counter()
            for result in self._results_by_handle.values():
                bytes_by_owner[result.owner] += result.byte_count
            owner_bytes_by_handle = {
                handle: bytes_by_owner[result.owner]
                for handle, result in self._results_by_handle.items()
                if result is not newest_result and not result.is_running
            }
            if not owner_bytes_by_handle:
                return
            # `max` returns the first of equal values, which is the least recently used.
            del self._results_by_handle[max(owner_bytes_by_handle, key=owner_bytes_by_handle.__getitem__)]


def describe_running_job(handle: str, job: Job) -> RunningCall:
    progress_parts = []
    if job.progress.total:
        progress_parts.append(f"{job.progress.completed:g} of {job.progress.total:g}")
    if job.progress.message:
        progress_parts.append(job.progress.message)
    progress_text = f" ({', '.join(progress_parts)})" if progress_parts else ""
    note = (
        f"Still running after {job.elapsed_seconds} s{progress_text}. Do not repeat the call: "
        f"execute wait_for_call with {to_json({'handle': handle})} for its result, or cancel_call to stop it."
    )
    return RunningCall(handle=handle, seconds=job.elapsed_seconds, note=note)


def _get_owner(caller: Caller) -> _HandleOwner:
    return _HandleOwner(caller.agent, caller.interface)


def _measure_task_result(finished_task: asyncio.Task[object]) -> int:
    if finished_task.cancelled() or finished_task.exception():
        return _MIN_ENTRY_BYTES
    result = finished_task.result()
    if isinstance(result, Reply):
        result = [result, result.blocks, result.upstream]
    return max(len(to_json(result)), _MIN_ENTRY_BYTES)


async def _reject_input_request(requests: JsonObject) -> JsonObject:
    methods = ", ".join(request["method"] for request in requests.values())
    message = f"the running call requested client input (`{methods}`), but this connection cannot receive requests"
    raise CribError(ErrorCode.UNSUPPORTED, message, "call it from an MCP client")
