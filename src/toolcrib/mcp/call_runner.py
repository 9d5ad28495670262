"""Runs a call as a job on behalf of a request, and forwards the job's progress, logs and input requests.

One call can span several requests. A modern client's repeated request resumes the same job, so nothing runs twice and
the job does not depend on the protocol version.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from toolcrib.mcp.approvals import ApprovalPrompter
from toolcrib.mcp.client_input import ClientInput, InputRequired
from toolcrib.mcp.log_forwarding import LogLevels
from toolcrib.mcp.request_context import RequestContext
from toolcrib.results.jobs import JobFunction
from toolcrib.results.result_store import ResultStore, describe_running_job
from toolcrib.toolbox.calls import Caller, to_json

if TYPE_CHECKING:
    from toolcrib.execution.approval_service import ApprovalService


class CallRunner:
    def __init__(
        self, result_store: ResultStore, log_levels: LogLevels, get_approval_service: Callable[[], ApprovalService]
    ) -> None:
        self._result_store = result_store
        self._log_levels = log_levels
        self._get_approval_service = get_approval_service

    async def run_call(
        self,
        context: RequestContext,
        caller: Caller,
        function: JobFunction,
        timeout: float = math.inf,
        *,
        uses_quota: bool = True,
    ) -> Any:
        """Return the result of `function`, an `input_required` result, or after `timeout` seconds a `running` reply."""
        store = self._result_store
        params = context.params or {}
        client_input = ClientInput(context)
        log_forwarder = self._log_levels.create_forwarder(context)
        # A request that answers an `input_required` result carries the handle of its job.
        if handle := params.get("requestState"):
            job = store.pop_job(handle, caller)
        else:
            # Only a stdio connection that is not bound to an agent is known to have the user at its other end.
            if caller.agent is None and context.request is None:
                function = ApprovalPrompter(function, self._get_approval_service).run_with_prompts
            reservation = store.reserve_call(caller, len(to_json(params))) if uses_quota else None
            send_log = log_forwarder.send_log if log_forwarder else None
            job = store.start_job(function, client_input.capabilities, reservation, send_log)
        try:
            is_finished = await job.wait_until_finished(
                timeout, context.session.report_progress, client_input.request_input
            )
        except InputRequired as input_required:
            return input_required.result | {"requestState": store.store_job(job, caller)}
        except BaseException:
            job.task.cancel()
            raise
        finally:
            if log_forwarder:
                log_forwarder.close()
        if is_finished:
            return job.get_result()
        return describe_running_job(store.store_job(job, caller), job).to_reply()
