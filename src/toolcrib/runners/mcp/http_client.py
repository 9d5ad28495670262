"""The HTTP client that the SDK's transports use for a remote server."""

from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing
from typing import Any, Protocol

import httpx2

from toolcrib.errors import CribError, ErrorCode
from toolcrib.items.tool_manifest import PermissionKind
from toolcrib.runners.http.transport import AllowlistTransport
from toolcrib.toolbox.calls import replace_lone_surrogates
from toolcrib.trust.permissions import ResolvedPermission

MAX_MESSAGE_BYTES = 64 << 20
_EVENT_DATA_PREFIX = b"data:"
# `_MessageStream` yields a decompressed and modified body, which these headers no longer describe.
_DROPPED_HEADERS = (b"content-encoding", b"content-length")


class HttpObserver(Protocol):
    """Receives what the SDK's transports do not pass on."""

    def on_response(self, response: httpx2.Response) -> None:
        """Handle the final response, after any token refresh. The body of a rejected POST has been read."""

    def on_send_error(self, request: httpx2.Request, error: Exception) -> None:
        """Handle a failure to authenticate or send `request`."""

    def on_read_error(self, request: httpx2.Request, error: Exception) -> None:
        """Handle a failure in the body of the response to `request`."""

    def preserve_number_literals(self, encoded_message: bytes) -> None:
        """Inspect a JSON-RPC message before the SDK decodes it."""


class ObservedClient(httpx2.AsyncClient):
    def __init__(self, permissions: Sequence[ResolvedPermission], observer: HttpObserver, **options: Any) -> None:
        # There is no timeout, because a stream may be silent for as long as a call takes.
        super().__init__(transport=_GrantedHostTransport(permissions, observer), timeout=None, **options)
        self._observer = observer

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        try:
            response = await super().send(request, **options)
            if response.is_error and request.method == "POST":
                async with aclosing(response):
                    await response.aread()
        except Exception as error:
            self._observer.on_send_error(request, error)
            raise
        self._observer.on_response(response)
        return response


class _GrantedHostTransport(httpx2.AsyncBaseTransport):
    """Connects to a private address only if that address is granted, whichever host name resolves to it."""

    def __init__(self, permissions: Sequence[ResolvedPermission], observer: HttpObserver) -> None:
        self._permissions = permissions
        self._observer = observer
        self._transport = AllowlistTransport()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        # Any host name is allowed: the SDK contacts only the server's origin and a validated authorization server.
        host_permission = ResolvedPermission(PermissionKind.NETWORK, request.url.netloc.decode())
        try:
            response = await self._transport.open_stream(request, [*self._permissions, host_permission])
        except CribError as error:
            if error.code == ErrorCode.DENIED:
                raise
            raise httpx2.ConnectError(error.message, request=request) from error
        headers = [(name, value) for name, value in response.headers.raw if name.lower() not in _DROPPED_HEADERS]
        stream = _MessageStream(request, response, self._observer)
        return httpx2.Response(response.status_code, headers=headers, stream=stream)

    async def aclose(self) -> None:
        await self._transport.aclose()


class _MessageStream(httpx2.AsyncByteStream):
    """A response body for the SDK, which would read JSON of any size and drop a message with a lone surrogate."""

    def __init__(self, request: httpx2.Request, response: httpx2.Response, observer: HttpObserver) -> None:
        self._request = request
        self._response = response
        self._observer = observer
        self._is_event_stream = "text/event-stream" in response.headers.get("content-type", "").lower()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        """Yield the complete lines of an event stream as they arrive, and any other body whole."""
        buffer = bytearray()
        try:
            async for chunk in self._response.aiter_bytes():
                buffer += chunk
                if len(buffer) > MAX_MESSAGE_BYTES:
                    raise httpx2.ReadError(f"it sent a message of over {MAX_MESSAGE_BYTES >> 20} MB")
                if self._is_event_stream and (b"\n" in chunk or b"\r" in chunk):
                    end = max(buffer.rfind(b"\n"), buffer.rfind(b"\r")) + 1
                    yield self._prepare_data(bytes(buffer[:end]))
                    del buffer[:end]
        except httpx2.RequestError as error:
            self._observer.on_read_error(self._request, error)
            raise
        yield self._prepare_data(bytes(buffer))

    async def aclose(self) -> None:
        await self._response.aclose()

    def _prepare_data(self, data: bytes) -> bytes:
        data = replace_lone_surrogates(data)
        if self._is_event_stream:
            for line in data.splitlines():
                if line.startswith(_EVENT_DATA_PREFIX):
                    self._observer.preserve_number_literals(line.removeprefix(_EVENT_DATA_PREFIX))
        else:
            self._observer.preserve_number_literals(data)
        return data
