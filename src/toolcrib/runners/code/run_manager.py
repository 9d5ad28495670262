"""Starts runs, holds those that are suspended, and resumes one when its call is repeated."""

import asyncio
import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import msgspec

from toolcrib.errors import CribError, ErrorCode
from toolcrib.execution.suspension import CallSuspendedError
from toolcrib.runners.code.run import MAX_SESSIONS_PER_DEPTH, CodeRun, RunFunction
from toolcrib.toolbox.calls import CallContext, Reply
from toolcrib.trust.approvals import ApprovalRequiredError, format_approve_command

# Includes the runs that have ended while suspended, which are kept until a repeated call reports that.
_MAX_SUSPENSIONS = 200
_RESTART_HINT = "the same call now starts from the first line, so leave out the work that is done"


class _RunOwner(NamedTuple):
    agent: str | None
    interface: str
    is_user: bool


class _CallKey(NamedTuple):
    owner: _RunOwner
    tool_id: str
    arguments_digest: bytes


@dataclass(eq=False)
class _Suspension:
    key: _CallKey
    run: CodeRun
    version: str
    finished_call_count: int
    expiry_timer: asyncio.TimerHandle | None = None
    # Why the run was cancelled, if it was.
    end_cause: CribError | None = None

    def end_run(self, cause: CribError) -> None:
        if self.end_cause is None:
            self.end_cause = cause
            self.run.task.cancel()


class RunManager:
    """Runs are held in memory, so they end with the process."""

    def __init__(self) -> None:
        self._runs_by_id: dict[str, CodeRun] = {}
        # The oldest come first. Identical concurrent calls have the same key.
        self._suspensions: list[_Suspension] = []

    def is_suspended(self, context: CallContext) -> bool:
        """Return True if `execute_run` would start no new run for `context`, because it has a suspended one."""
        return context.callbacks.code_run_id is None and self._find_suspension(context) is not None

    async def execute_run(
        self, context: CallContext, version: str, function: RunFunction, suspend_seconds: float
    ) -> Reply:
        """Resume the suspended run of this call, or else run `function`. Raise `CallSuspendedError` if it suspends.

        Args:
            version: Identifies the program, unless it is one of the call's arguments.
            suspend_seconds: How long the run may stay suspended.
        """
        if enclosing_run_id := context.callbacks.code_run_id:
            return await function(self._runs_by_id[enclosing_run_id])
        previous = self._find_suspension(context)
        run = await self._resume_run(previous, context, version) if previous else self._start_run(context, function)
        try:
            errors = await run.wait_until_stopped()
        except asyncio.CancelledError:
            await run.cancel()
            raise
        finally:
            _copy_secrets(run.context, context)
        if not errors:
            return run.task.result()
        suspension = _Suspension(_build_call_key(context), run, version, run.history.count_finished_calls())
        self._add_suspension(suspension, suspend_seconds)
        error = _build_suspended_error(run, errors, suspend_seconds)
        error.has_progressed = previous is None or suspension.finished_call_count > previous.finished_call_count
        error.cancel_call = partial(self._cancel_suspension, suspension)
        raise error

    async def aclose(self) -> None:
        for suspension in list(self._suspensions):
            self._remove_suspension(suspension)
        await asyncio.gather(*(run.cancel() for run in self._runs_by_id.values()))

    def _start_run(self, context: CallContext, function: RunFunction) -> CodeRun:
        run = CodeRun(context, function)
        self._runs_by_id[run.id] = run
        run.task.add_done_callback(lambda _: self._runs_by_id.pop(run.id))
        return run

    async def _resume_run(self, suspension: _Suspension, context: CallContext, version: str) -> CodeRun:
        run = suspension.run
        self._remove_suspension(suspension)
        # The run has the scope and the source with which it started, and must not outlive either.
        if context.caller != run.context.caller or version != suspension.version:
            message = f"{context.tool_id} or its caller's scope changed while its run was suspended"
            suspension.end_run(CribError(ErrorCode.CONFLICT, message, _RESTART_HINT))
        if suspension.end_cause:
            _copy_secrets(run.context, context)
            raise await _cancel_run(run, suspension.end_cause)
        run.resume(context)
        return run

    async def _cancel_suspension(self, suspension: _Suspension, cause: CribError) -> CribError:
        # If an identical concurrent call has resumed this run, that call's own run is the one left to cancel.
        candidates = [other for other in self._suspensions if other.key == suspension.key]
        if not candidates:
            return cause
        target = suspension if suspension in candidates else candidates[0]
        self._remove_suspension(target)
        return await _cancel_run(target.run, cause)

    def _find_suspension(self, context: CallContext) -> _Suspension | None:
        if not self._suspensions:
            return None
        key = _build_call_key(context)
        return next((suspension for suspension in self._suspensions if suspension.key == key), None)

    def _add_suspension(self, suspension: _Suspension, suspend_seconds: float) -> None:
        message = f"the suspended run of {suspension.key.tool_id} expired after {suspend_seconds:g} s"
        expiry_error = CribError(ErrorCode.TIMEOUT, message, _RESTART_HINT)
        loop = asyncio.get_running_loop()
        suspension.expiry_timer = loop.call_later(suspend_seconds, suspension.end_run, expiry_error)
        for depth, session_count in suspension.run.session_counts_by_depth.items():
            self._evict_runs(depth, MAX_SESSIONS_PER_DEPTH - session_count)
        self._suspensions.append(suspension)
        if len(self._suspensions) > _MAX_SUSPENSIONS:
            self._remove_suspension(next(old for old in self._suspensions if old.end_cause or old.run.task.done()))

    def _evict_runs(self, depth: int, max_session_count: int) -> None:
        """End suspended runs until they hold at most `max_session_count` sessions at `depth`.

        The oldest run of the caller that has the most goes first, so that one caller cannot displace all others.
        """
        holders = [old for old in self._suspensions if not old.end_cause and old.run.session_counts_by_depth[depth]]
        while sum(holder.run.session_counts_by_depth[depth] for holder in holders) > max_session_count:
            owners = [holder.key.owner for holder in holders]
            [(largest_owner, _)] = Counter(owners).most_common(1)
            evicted = holders.pop(owners.index(largest_owner))
            message = (
                f"the suspended run of {evicted.key.tool_id} expired, "
                f"because more than {MAX_SESSIONS_PER_DEPTH} programs were suspended"
            )
            evicted.end_run(CribError(ErrorCode.LIMIT, message, _RESTART_HINT))

    def _remove_suspension(self, suspension: _Suspension) -> None:
        self._suspensions.remove(suspension)
        if suspension.expiry_timer:
            suspension.expiry_timer.cancel()


def _build_call_key(context: CallContext) -> _CallKey:
    caller = context.caller
    arguments_digest = hashlib.sha256(msgspec.json.encode(context.arguments, order="sorted")).digest()
    return _CallKey(_RunOwner(caller.agent, caller.interface, caller.is_user), context.tool_id, arguments_digest)


def _copy_secrets(source: CallContext, destination: CallContext) -> None:
    """Make `destination` mask what the run's calls have added to `source`, the call that started it."""
    destination.secrets.update(source.secrets)
    destination.secret_arguments.update(source.secret_arguments)


async def _cancel_run(run: CodeRun, cause: CribError) -> CribError:
    """Cancel `run`, and return `cause` with the calls that were made."""
    await run.cancel()
    # The calls are in the hint, because the run log stores the message and cannot mask a truncated argument.
    hint = f"{cause.hint}. The run has ended, and nothing was undone. {run.history.format_calls()}"
    return CribError(cause.code, cause.message, hint, **cause.details | {"calls": run.history.list_calls()})


def _build_suspended_error(
    run: CodeRun, errors: Sequence[ApprovalRequiredError], suspend_seconds: float
) -> CallSuspendedError:
    requests = list({request.id: request for error in errors for request in error.requests}.values())
    summaries = list({summary["id"]: summary for error in errors for summary in error.details["waiting"]}.values())
    command = format_approve_command(requests)
    message = "; ".join(dict.fromkeys(error.message for error in errors))
    always_note = " (`--always` stops asking for this tool)" if any(request.target for request in requests) else ""
    hint = (
        f"ask the user to run `{command}`{always_note} or to open Approvals in `toolcrib ui`, then make exactly the "
        f"same {run.context.tool_id} call within {suspend_seconds:g} s: it resumes the suspended run and repeats "
        f"nothing. {run.history.format_calls()}"
    )
    suspended_error = CallSuspendedError(ErrorCode.APPROVAL_REQUIRED, message, hint, command=command, waiting=summaries)
    suspended_error.requests = requests
    return suspended_error
