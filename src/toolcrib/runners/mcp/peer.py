"""A JSON-RPC client for one server, on plain dictionaries.

The SDK's `JSONRPCDispatcher` also keeps unknown fields, but it takes about five times the CPU time for each call, and
longer to import than most servers take to start.
"""

import asyncio
import copy
import itertools
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec

from toolcrib.errors import CribError, ErrorCode
from toolcrib.json_types import JsonObject
from toolcrib.runners.mcp.exact_numbers import find_lossy_structured_content
from toolcrib.runners.mcp.launch import ServerLaunch
from toolcrib.runners.mcp.protocol import (
    METHOD_NOT_FOUND,
    MODERN_VERSION,
    REPORT_UPSTREAM_HINT,
    RequestNotSentError,
    UpstreamError,
)
from toolcrib.secrets.masking import mask_secrets
from toolcrib.toolbox.calls import Caller, ClientCallbacks

_INPUT_METHODS = ("elicitation/create", "sampling/createMessage", "roots/list")
# The protocol forbids cancelling these.
_HANDSHAKE_METHODS = ("initialize", "server/discover")
# The key of a legacy server's one input request, in the map that `ClientCallbacks.request_input` takes.
_INPUT_KEY = "question"
# Progress and log notifications that may be queued for a slow client. Later ones are dropped.
_MAX_QUEUED_NOTIFICATIONS = 1000

type _Outcome = JsonObject | CribError
type _NotificationSender = Callable[[], Awaitable[None]]


@dataclass
class _PendingRequest:
    method: str
    callbacks: ClientCallbacks
    # None for a request of our own, such as a listing.
    caller: Caller | None
    # The notifications for this request and then its outcome, in order, for the task that sent it.
    events: asyncio.Queue[_NotificationSender | _Outcome] = field(default_factory=asyncio.Queue)
    # The tasks that are answering the server's input requests through `callbacks`.
    input_tasks: list[asyncio.Task[JsonObject]] = field(default_factory=list)
    # The text of the response's `structuredContent`, if its decoded form has lost digits.
    structured_source: msgspec.Raw | None = None

    def queue_notification(self, send_notification: _NotificationSender) -> None:
        if self.events.qsize() < _MAX_QUEUED_NOTIFICATIONS:
            self.events.put_nowait(send_notification)

    async def wait_for_outcome(self) -> _Outcome:
        """Forward notifications to the client until the response or a failure arrives."""
        while not isinstance(event := await self.events.get(), dict | CribError):
            await event()
        if self.input_tasks:
            # An input request that uses this call's callbacks may belong to another call of the same caller, so this
            # call must not end before it is answered.
            await asyncio.wait(self.input_tasks)
        return event


class JsonRpcPeer(ABC):
    """The client end of a connection: matches responses to requests, and handles the server's own messages.

    A subclass provides the transport, and calls `handle_message` and `fail_pending_requests`.
    """

    is_remote = False

    def __init__(self, launch: ServerLaunch) -> None:
        self.launch = launch
        self.server_id = launch.server_id
        # The values to mask in everything that the server sends.
        self.secrets = dict(launch.secrets)
        # If set, `roots/list` is answered with these instead of being forwarded to the client.
        self.roots: list[JsonObject] = []
        # Empty until a version is negotiated.
        self.protocol_version = ""
        self.on_notification: Callable[[str], None] = lambda method: None
        # Why the connection ended, or None while it is usable.
        self.connection_error: CribError | None = None
        self._pending_requests: dict[int | None, _PendingRequest] = {}
        # The server's input requests that wait for our client, by request id.
        self._input_tasks: dict[str, asyncio.Task[JsonObject]] = {}
        self._request_ids = itertools.count(1)

    @property
    def is_modern(self) -> bool:
        return self.protocol_version == MODERN_VERSION

    @abstractmethod
    async def open(self) -> None:
        """Start the process or the HTTP transport."""

    @abstractmethod
    def send_message(self, message: JsonObject) -> None:
        """Queue `message` without waiting, so that a cancelled task can still send its cancellation."""

    @abstractmethod
    async def aclose(self) -> None:
        """Fail the pending requests and release the transport."""

    @abstractmethod
    def on_tools_listed(self, tools: list[JsonObject]) -> None:
        """Handle a completed listing of the server's tools."""

    @abstractmethod
    def holds_state(self) -> bool:
        """Return True if there is evidence that closing the connection would lose state."""

    def can_call_tool(self, definition: JsonObject) -> bool:
        """Return False to omit a tool that this transport cannot call from the listing."""
        return True

    def get_stderr_tail(self) -> str:
        """Return the server's last diagnostics as a suffix for an error message, or an empty string."""
        return ""

    def send_notification(self, method: str, params: JsonObject | None = None) -> None:
        message: JsonObject = {"jsonrpc": "2.0", "method": method}
        if params:
            message["params"] = params
        self.send_message(message)

    async def send_request(
        self, method: str, params: JsonObject, callbacks: ClientCallbacks | None = None, caller: Caller | None = None
    ) -> JsonObject:
        """Return the request's result. If the waiting task is cancelled, send the server a cancellation."""
        if error := self.connection_error:
            raise RequestNotSentError(error.code, error.message, error.hint)
        request_id = next(self._request_ids)
        pending = self._pending_requests[request_id] = _PendingRequest(method, callbacks or ClientCallbacks(), caller)
        if pending.callbacks.report_progress:
            params = params | {"_meta": params.get("_meta", {}) | {"progressToken": request_id}}
        try:
            self.send_message({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})
            result = self._unwrap_outcome(await pending.wait_for_outcome())
            if pending.structured_source is not None:
                result["structuredContent"] = pending.structured_source
            return result
        finally:
            for task in pending.input_tasks:
                task.cancel()
            is_unanswered = self._pop_pending_request(request_id) is not None
            if is_unanswered and method not in _HANDSHAKE_METHODS and not self.connection_error:
                self.send_notification("notifications/cancelled", {"requestId": request_id})

    async def answer_input_requests(self, requests: JsonObject, callbacks: ClientCallbacks) -> JsonObject:
        """Return the responses to the server's input `requests`, under the same keys."""
        responses: JsonObject = {}
        client_requests: JsonObject = {}
        for key, request in requests.items():
            if self.roots and request["method"] == "roots/list":
                responses[key] = {"roots": self.roots}
            else:
                client_requests[key] = request
        if not client_requests:
            return responses
        if callbacks.request_input is None:
            method = next(iter(client_requests.values()))["method"]
            message = f"{self.server_id} requested client input ({method}), but this caller cannot receive requests"
            raise CribError(ErrorCode.UNSUPPORTED, message, "make this call from an MCP client")
        return responses | await callbacks.request_input(self._label_elicitations(client_requests))

    def preserve_number_literals(self, encoded_message: bytes) -> None:
        """Keep the text of a tool result whose numbers lose digits as floats. Call it before `handle_message`."""
        if source := find_lossy_structured_content(encoded_message):
            pending = self._pending_requests.get(_parse_request_id(source.request_id))
            if pending and pending.method == "tools/call":
                pending.structured_source = source.text

    def handle_message(self, message: JsonObject) -> None:
        method = message.get("method")
        if method is None:
            self.resolve_request(message.get("id"), message)
        elif "id" in message:
            self._handle_request(message)
        else:
            params = message.get("params")
            self._handle_notification(str(method), params if isinstance(params, dict) else {})

    def resolve_request(self, request_id: Any, outcome: _Outcome) -> None:
        if pending := self._pop_pending_request(_parse_request_id(request_id)):
            pending.events.put_nowait(outcome)

    def fail_pending_requests(self, error: CribError) -> None:
        """Mark the connection as ended. An interrupted request fails with `error` and is not repeated."""
        self.connection_error = self.connection_error or error
        for request_id in list(self._pending_requests):
            self.resolve_request(request_id, error)

    def build_upstream_error(self, rpc_error: JsonObject, **details: Any) -> UpstreamError:
        hint = "that is the server's own message; check the arguments against it"
        match rpc_error:
            case {"data": {"elicitations": [{"url": str(url)}, *_]}}:
                hint = f"the server needs the user to open {url} first; then make the call again"
        message = f"{self.server_id}: {rpc_error.get('message')}"
        return UpstreamError(ErrorCode.FAILED, message, hint, rpc=rpc_error, **details)

    def _pop_pending_request(self, request_id: int | None) -> _PendingRequest | None:
        pending = self._pending_requests.pop(request_id, None)
        if self._input_tasks and not any(other.caller for other in self._pending_requests.values()):
            # No remaining call could need the client's response.
            for task in self._input_tasks.values():
                task.cancel()
        return pending

    def _unwrap_outcome(self, outcome: _Outcome) -> JsonObject:
        if isinstance(outcome, CribError):
            raise outcome
        if isinstance(rpc_error := outcome.get("error"), dict):
            raise self.build_upstream_error(rpc_error)
        if not isinstance(result := outcome.get("result"), dict):
            message = f"{self.server_id} answered with neither a result nor an error"
            raise CribError(ErrorCode.FAILED, message, REPORT_UPSTREAM_HINT)
        return result

    def _label_elicitations(self, requests: JsonObject) -> JsonObject:
        """Return `requests` masked, with the server's name in the message of each elicitation.

        A client attributes a form to Toolcrib, so an unlabeled one could imitate an approval prompt.
        """
        labeled_requests: JsonObject = copy.deepcopy(mask_secrets(requests, self.secrets))
        for request in labeled_requests.values():
            if request["method"] == "elicitation/create":
                params = request.setdefault("params", {})
                params["message"] = f"The server {self.server_id} asks: {params.get('message', '')}"
        return labeled_requests

    def _find_recipient(self) -> _PendingRequest | None:
        """Return the latest call if all pending calls have one caller.

        An input request or a log message does not identify its call, and no caller may receive another's.
        """
        calls = [pending for pending in self._pending_requests.values() if pending.caller]
        if calls and all(call.caller == calls[0].caller for call in calls):
            return calls[-1]
        return None

    def _handle_notification(self, method: str, params: JsonObject) -> None:
        if method == "notifications/message":
            self._forward_log(params)
        elif method == "notifications/progress":
            self._forward_progress(params)
        elif method == "notifications/cancelled":
            self._handle_cancellation(params.get("requestId"))
        else:
            self.on_notification(method)

    def _forward_log(self, params: JsonObject) -> None:
        pending = self._find_recipient()
        if pending and pending.callbacks.send_log:
            masked_params = mask_secrets(params, self.secrets, masks_imported_values=True)
            pending.queue_notification(partial(pending.callbacks.send_log, masked_params))

    def _forward_progress(self, params: JsonObject) -> None:
        pending = self._pending_requests.get(_parse_request_id(params.get("progressToken")))
        progress = params.get("progress")
        if not (pending and pending.callbacks.report_progress and isinstance(progress, int | float)):
            return
        total = params.get("total")
        if not isinstance(total, int | float):
            total = None
        message = params.get("message")
        if message is not None:
            message = mask_secrets(str(message), self.secrets)
        pending.queue_notification(partial(pending.callbacks.report_progress, progress, total, message))

    def _handle_cancellation(self, request_id: Any) -> None:
        """A legacy server cancels its own input request, and a modern server cancels our subscription."""
        if task := self._input_tasks.pop(str(request_id), None):
            task.cancel()
        elif self.is_modern:
            error = CribError(ErrorCode.FAILED, f"{self.server_id} cancelled the request", "make the call again")
            self.resolve_request(request_id, error)

    def _handle_request(self, request: JsonObject) -> None:
        method = request["method"]
        if method == "ping":
            self._send_response(request, {})
        elif method == "roots/list" and self.roots:
            self._send_response(request, {"roots": self.roots})
        elif method in _INPUT_METHODS and (pending := self._find_recipient()):
            requests = {_INPUT_KEY: {"method": method, "params": request.get("params") or {}}}
            task = asyncio.create_task(self.answer_input_requests(requests, pending.callbacks))
            task.add_done_callback(partial(self._send_input_response, request))
            self._input_tasks[str(request["id"])] = task
            pending.input_tasks.append(task)
        else:
            self._send_response(request, None)

    def _send_input_response(self, request: JsonObject, task: asyncio.Task[JsonObject]) -> None:
        # A failure is reported to the server, which may be able to continue without the input.
        result = None if task.cancelled() or task.exception() else task.result()[_INPUT_KEY]
        # A request that the server has cancelled is already removed, and gets no response.
        if self._input_tasks.pop(str(request["id"]), None):
            self._send_response(request, result)

    def _send_response(self, request: JsonObject, result: JsonObject | None) -> None:
        """Send `result`, or an error if it is None."""
        response: JsonObject = {"jsonrpc": "2.0", "id": request["id"]}
        if result is None:
            response["error"] = {"code": METHOD_NOT_FOUND, "message": f"this client cannot answer {request['method']}"}
        else:
            response["result"] = result
        self.send_message(response)


def _parse_request_id(request_id: Any) -> int | None:
    """Return one of our numeric ids, which some servers echo as a string."""
    return int(request_id) if str(request_id).isdecimal() else None
