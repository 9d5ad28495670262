"""Connects to a server at a URL through the SDK's transports for streamable HTTP and SSE."""

import asyncio
import json
import logging
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from typing import Any

import httpx2
from mcp.client.oauth import OAuthError
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared import inbound
from mcp.shared.exceptions import SessionNotFoundError
from mcp.shared.message import ClientMessageMetadata, SessionMessage
from mcp_types import CONNECTION_CLOSED, INVALID_PARAMS, JSONRPCError, jsonrpc_message_adapter

from toolcrib.errors import CribError, ErrorCode
from toolcrib.json_types import JsonObject
from toolcrib.runners.mcp.config import TransportType
from toolcrib.runners.mcp.http_client import MAX_MESSAGE_BYTES, ObservedClient
from toolcrib.runners.mcp.launch import ServerLaunch
from toolcrib.runners.mcp.oauth import create_user_auth, translate_oauth_error
from toolcrib.runners.mcp.peer import JsonRpcPeer
from toolcrib.runners.mcp.protocol import MODERN_VERSION, RequestNotSentError, UpstreamError
from toolcrib.settings import Settings
from toolcrib.trust.permissions import ResolvedPermission

_CLOSE_TIMEOUT_SECONDS = 2
_SESSION_HEADER = "mcp-session-id"
# The protocol specifies 404 for an unknown session, but many servers answer 400 with a message such as "No valid
# session ID provided" or "Server not initialized".
_UNKNOWN_SESSION_PATTERN = re.compile(r"session|not initialized", re.IGNORECASE)
_AUTH_FAILURE_STATUSES = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)

# Each failure reaches the caller as a `CribError`, and the SDK's own tracebacks could show a URL's secrets.
logging.getLogger("mcp.client").addHandler(logging.NullHandler())


class RemotePeer(JsonRpcPeer):
    """A peer over HTTP or SSE. It is also the `HttpObserver` of its HTTP client."""

    is_remote = True

    def __init__(
        self,
        settings: Settings,
        launch: ServerLaunch,
        transport: TransportType,
        permissions: Sequence[ResolvedPermission],
    ) -> None:
        super().__init__(launch)
        self._permissions = permissions
        self._auth = create_user_auth(settings, launch)
        self._is_sse = transport == TransportType.SSE
        self._has_session = self._is_sse
        self._configured_headers = {name: value.strip() for name, value in launch.config.headers.items()}
        # A None in this queue closes the transport.
        self._outgoing_messages: asyncio.Queue[JsonObject | None] = asyncio.Queue()
        self._transport_task: asyncio.Task[None] | None = None
        self._input_schemas: dict[str, Any] = {}
        # The HTTP client's exception for a request, by request id, until the SDK has ended that request.
        self._request_errors: dict[int | str | None, Exception] = {}

    async def open(self) -> None:
        for name, value in self._configured_headers.items():
            if not (value.isascii() and value.isprintable()):
                message = f"the header {name} of {self.server_id} holds a line break or a character outside ASCII"
                raise CribError(ErrorCode.INVALID, message, "correct the header, or the variable that it uses")
        self._transport_task = asyncio.create_task(self._run_transport())

    def send_message(self, message: JsonObject) -> None:
        self._outgoing_messages.put_nowait(message)

    async def aclose(self) -> None:
        message = f"the connection to {self.server_id} was closed"
        self.fail_pending_requests(CribError(ErrorCode.FAILED, message, "make the call again"))
        if self._transport_task:
            self._outgoing_messages.put_nowait(None)
            await asyncio.wait([self._transport_task], timeout=_CLOSE_TIMEOUT_SECONDS)
            self._transport_task.cancel()
            await asyncio.wait([self._transport_task])

    def on_tools_listed(self, tools: list[JsonObject]) -> None:
        self._input_schemas = {tool["name"]: tool.get("inputSchema") for tool in tools}

    def can_call_tool(self, definition: JsonObject) -> bool:
        """MCP requires a client to omit a tool whose `x-mcp-header` annotations are invalid."""
        if self.is_modern and (problem := inbound.find_invalid_x_mcp_header(definition["inputSchema"])):
            logger = logging.getLogger("toolcrib")
            logger.warning("%s: the tool %r is left out: %s", self.server_id, definition["name"], problem)
            return False
        return True

    def holds_state(self) -> bool:
        """Return True if the server has a session, whose state would be lost. Keeping it costs only a socket."""
        return self._has_session

    def on_response(self, response: httpx2.Response) -> None:
        self._has_session |= _SESSION_HEADER in response.headers
        _, _, token = response.request.headers.get("authorization", "").partition(" ")
        # The SDK obtains and refreshes the OAuth token, so its value for masking is known only here.
        if self._auth and token:
            self.secrets[f"{self.server_id} token"] = token
        if response.is_error and response.request.method == "POST":
            self._handle_rejected_post(response)

    def on_send_error(self, request: httpx2.Request, error: Exception) -> None:
        self.on_read_error(request, error)
        if self._is_sse and isinstance(error, httpx2.RequestError):
            # The SSE transport sends nothing after a failed POST, so every caller would wait indefinitely.
            self.fail_pending_requests(self._translate_transport_error(error))

    def on_read_error(self, request: httpx2.Request, error: Exception) -> None:
        # The request does not fail yet, because the SDK may still resume its stream.
        if (request_id := _get_request_id(request)) is not None:
            self._request_errors[request_id] = error

    async def _run_transport(self) -> None:
        try:
            async with self._open_streams() as (read_stream, write_stream):
                reader_task = asyncio.create_task(self._read_messages(read_stream))
                try:
                    while message := await self._outgoing_messages.get():
                        metadata = ClientMessageMetadata(headers=self._build_protocol_headers(message))
                        await write_stream.send(
                            SessionMessage(jsonrpc_message_adapter.validate_python(message), metadata)
                        )
                finally:
                    reader_task.cancel()
        except Exception as error:
            self.fail_pending_requests(self._translate_transport_error(error))

    @asynccontextmanager
    async def _open_streams(self) -> AsyncIterator[Any]:
        url = self.launch.config.url
        if self._is_sse:
            async with sse_client(
                url, httpx_client_factory=self._create_http_client, max_sse_event_size=MAX_MESSAGE_BYTES
            ) as streams:
                yield streams
        else:
            async with (
                self._create_http_client() as client,
                streamable_http_client(
                    url, http_client=client, max_sse_event_size=MAX_MESSAGE_BYTES, keep_open_on_network_error=True
                ) as streams,
            ):
                yield streams

    def _create_http_client(self, headers: Any = None, timeout: Any = None, auth: Any = None) -> httpx2.AsyncClient:
        """Return the SDK's HTTP client. The arguments are the SDK's defaults, and are ignored."""
        return ObservedClient(self._permissions, self, headers=self._configured_headers, auth=self._auth)

    def _build_protocol_headers(self, message: JsonObject) -> dict[str, str]:
        method, params = message.get("method", ""), message.get("params", {})
        if method == "initialize":
            return {}
        if not self.is_modern and method != "server/discover":
            return {inbound.MCP_PROTOCOL_VERSION_HEADER: self.protocol_version} if self.protocol_version else {}
        headers = {inbound.MCP_PROTOCOL_VERSION_HEADER: MODERN_VERSION, inbound.MCP_METHOD_HEADER: method}
        if name_key := inbound.NAME_BEARING_METHODS.get(method):
            headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(params[name_key])
        if method == "tools/call":
            header_map = inbound.x_mcp_header_map(self._input_schemas.get(params["name"]))
            headers |= inbound.mcp_param_headers(header_map, params["arguments"])
        return headers

    async def _read_messages(self, read_stream: Any) -> None:
        cause: BaseException = ConnectionError("the server closed the stream")
        try:
            async for received in read_stream:
                if isinstance(received, Exception):
                    cause = received
                else:
                    self._handle_session_message(received)
        finally:
            # `_run_transport` cancels this task when the transport fails, and then reports the real cause.
            task = asyncio.current_task()
            if not (task and task.cancelling()):
                self.fail_pending_requests(self._translate_transport_error(cause))

    def _handle_session_message(self, session_message: SessionMessage) -> None:
        message = session_message.message
        # The SDK ends a request that failed in transit with an error of its own. A server may use the same code, but
        # a message from the server has no metadata.
        if (
            isinstance(message, JSONRPCError)
            and message.error.code == CONNECTION_CLOSED
            and session_message.metadata is not None
        ):
            cause = self._request_errors.pop(message.id, None) or ConnectionError(message.error.message)
            if isinstance(_unwrap_exception_group(cause), SessionNotFoundError):
                self.resolve_request(message.id, self._mark_session_expired())
            else:
                self.resolve_request(message.id, self._translate_transport_error(cause))
            return
        fields = message.model_dump(mode="json", exclude_unset=True)
        if "method" not in fields:
            self._request_errors.pop(fields.get("id"), None)
        self.handle_message(fields)

    def _handle_rejected_post(self, response: httpx2.Response) -> None:
        """Fail the request here, because the SDK's transports do not pass on the HTTP status."""
        error = self._build_http_error(response)
        outcome = self._mark_session_expired() if self._is_unknown_session(response, error) else error
        self.resolve_request(_get_request_id(response.request), outcome)
        if self._is_sse:
            # The SSE transport sends nothing after a failed POST, so every caller would wait indefinitely.
            self.fail_pending_requests(error)

    def _is_unknown_session(self, response: httpx2.Response, error: UpstreamError) -> bool:
        is_legacy = self.protocol_version not in ("", MODERN_VERSION)
        if not (is_legacy and (self._is_sse or _SESSION_HEADER in response.request.headers)):
            return False
        if response.status_code == HTTPStatus.BAD_REQUEST:
            # A tool may have an argument named `session`.
            return error.rpc_code != INVALID_PARAMS and _UNKNOWN_SESSION_PATTERN.search(response.text) is not None
        return response.status_code == HTTPStatus.NOT_FOUND

    def _mark_session_expired(self) -> CribError:
        """End the connection without failing the other pending requests, which the server may have accepted."""
        message = f"{self.server_id} no longer recognizes the session"
        self.connection_error = RequestNotSentError(ErrorCode.FAILED, message, "make the call again")
        return self.connection_error

    def _translate_transport_error(self, error: BaseException) -> CribError:
        error = _unwrap_exception_group(error)
        if isinstance(error, CribError):
            return error
        if isinstance(error, OAuthError):
            return translate_oauth_error(self.server_id, error)
        if isinstance(error, httpx2.HTTPStatusError):
            return self._build_http_error(error.response)
        message = f"the connection to {self.server_id} failed: {str(error) or type(error).__name__}"
        hint = "check its `url` and the network; an interrupted call may have taken effect, so check first"
        return CribError(ErrorCode.FAILED, message, hint)

    def _build_http_error(self, response: httpx2.Response) -> UpstreamError:
        status = response.status_code
        is_auth_failure = status in _AUTH_FAILURE_STATUSES
        rpc_error = None
        with suppress(ValueError, TypeError, httpx2.ResponseNotRead):
            rpc_error = JSONRPCError.model_validate({"id": None, **response.json()}).error
        if rpc_error and not is_auth_failure:
            return self.build_upstream_error(rpc_error.model_dump(exclude_unset=True), status=status)
        message = f"{self.server_id} answered with HTTP {status} {httpx2.codes.get_reason_phrase(status)}"
        if rpc_error:
            message += f": {rpc_error.message}"
        hint = "check the credentials in its `headers`" if is_auth_failure else "check its `url`, or try later"
        return UpstreamError(ErrorCode.FAILED, message, hint, status=status)


def _get_request_id(request: httpx2.Request) -> int | None:
    """Return the id of the JSON-RPC request in the body of `request`, or None if the body is something else."""
    with suppress(ValueError):
        match json.loads(request.read()):
            case {"method": _, "id": int(request_id)}:
                return request_id
    return None


def _unwrap_exception_group(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
