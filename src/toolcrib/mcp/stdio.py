"""Serves standard input and output on the event loop. The SDK's own transport costs three thread switches a call."""

import asyncio
import json
import os
import re
import stat
import threading
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, BinaryIO, Self

import anyio
import mcp_types as types
from mcp.shared.message import ServerMessageMetadata, SessionMessage
from pydantic import ValidationError

from toolcrib.crib import AsyncCrib
from toolcrib.errors import CribError
from toolcrib.mcp.options import ServerOptions
from toolcrib.mcp.replies import build_protocol_error
from toolcrib.mcp.server import create_server
from toolcrib.results.quotas import ClientQuota, QuotaReservation

MAX_MESSAGE_BYTES = 64 << 20
# After the end of input, pending requests get this long to finish.
_DRAIN_TIMEOUT_SECONDS = 1
_READ_CHUNK_BYTES = 1 << 16
_STDIN, _STDOUT, _STDERR = 0, 1, 2

# These recover the id of a message that cannot be parsed. The id must precede every nested object, as in `{"id": 7,
# "params": {...`, or be the last member, as in `...}, "id": "a1"}`.
_ID_MEMBER = rb'"id"\s*:\s*(0|-?[1-9]\d{0,17}|"[\w.:-]{1,200}")\s*'
_LEADING_ID_PATTERN = re.compile(rb"[^{]*\{[^{]*" + _ID_MEMBER + rb"[,}]")
_TRAILING_ID_PATTERN = re.compile(_ID_MEMBER + rb"\}\s*$")
# The number of bytes at each end of such a message in which the id is searched for.
_ID_SEARCH_BYTES = 300


async def serve_stdio(crib: AsyncCrib, options: ServerOptions) -> None:
    transport = await _open_transport()
    async with aclosing(create_server(crib, options)) as server:
        await server.run(transport, transport, server.create_initialization_options())


class StdioTransport:
    """The read stream and the write stream of the SDK's server. A malformed message does not end the connection."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter | BinaryIO) -> None:
        self._reader = reader
        self._writer = writer
        self._request_quota = ClientQuota()
        # By request id, which a faulty client may reuse. A request is pending until the client has read its response.
        self._pending_requests: dict[object, list[QuotaReservation]] = {}
        # The ids of `subscriptions/listen` requests, which stay open, so the end of input does not wait for them.
        self._subscription_ids: set[object] = set()
        self._request_finished = asyncio.Event()

    async def receive(self) -> SessionMessage:
        while line := await self._read_line():
            message = await self._parse_message(line)
            if message is None:
                continue
            if not isinstance(message, types.JSONRPCRequest):
                return SessionMessage(message)
            try:
                return self._add_pending_request(message, len(line))
            except CribError as error:
                await self._write_error(message.id, build_protocol_error(error).error)
        with anyio.move_on_after(_DRAIN_TIMEOUT_SECONDS):
            while self._pending_requests.keys() - self._subscription_ids:
                self._request_finished.clear()
                await self._request_finished.wait()
        raise anyio.ClosedResourceError

    async def send(self, session_message: SessionMessage, /) -> None:
        message = session_message.message
        try:
            await self._write_message(message)
        finally:
            if isinstance(message, types.JSONRPCResponse | types.JSONRPCError):
                await self._finish_request(message.id)

    async def aclose(self) -> None:
        """Do nothing: the file descriptors close with the process."""

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> SessionMessage:
        return await self.receive()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception_info: object) -> None:
        pass

    async def _parse_message(self, line: bytes) -> types.JSONRPCMessage | None:
        """Return the message, or reject `line` and return None."""
        try:
            return types.jsonrpc_message_adapter.validate_json(line.decode("utf-8-sig", "replace"), by_name=False)
        except ValidationError as error:
            is_invalid_json = error.errors()[0]["type"] == "json_invalid"
            rpc_code = types.PARSE_ERROR if is_invalid_json else types.INVALID_REQUEST
            await self._reject_line(line, rpc_code, "this is not a JSON-RPC message on one line")
            return None

    def _add_pending_request(self, request: types.JSONRPCRequest, byte_count: int) -> SessionMessage:
        reservation = self._request_quota.add_reservation(None, byte_count)
        self._pending_requests.setdefault(request.id, []).append(reservation)
        if request.method == "subscriptions/listen":
            self._subscription_ids.add(request.id)
        metadata = ServerMessageMetadata(on_request_unanswered=partial(self._finish_request, request.id))
        return SessionMessage(request, metadata)

    async def _finish_request(self, request_id: object) -> None:
        """Release the quota of a request that was answered or cancelled."""
        reservations = self._pending_requests.get(request_id)
        if reservations:
            reservations.pop().release()
        if not reservations:
            self._pending_requests.pop(request_id, None)
            self._subscription_ids.discard(request_id)
            self._request_finished.set()

    async def _write_message(self, message: types.JSONRPCMessage) -> None:
        try:
            self._writer.write(message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
            if isinstance(self._writer, asyncio.StreamWriter):
                await self._writer.drain()
            else:
                self._writer.flush()
        except OSError:
            # The client has closed its end, so the read loop must stop too.
            self._reader.set_exception(anyio.ClosedResourceError())

    async def _write_error(self, request_id: types.RequestId, error: types.ErrorData) -> None:
        await self._write_message(types.JSONRPCError(jsonrpc="2.0", id=request_id, error=error))

    async def _read_line(self) -> bytes:
        """Return the next line, or b"" at the end of input. An oversized line is rejected without being buffered."""
        skipped_data = b""
        while True:
            try:
                line = await self._reader.readuntil()
            except asyncio.LimitOverrunError as error:
                chunk = await self._reader.readexactly(error.consumed)
                skipped_data = _remove_middle(skipped_data + _remove_middle(chunk))
                continue
            except asyncio.IncompleteReadError as error:
                return error.partial
            except OSError:
                return b""
            if not skipped_data:
                return line
            error_message = f"the message exceeds the limit of {MAX_MESSAGE_BYTES >> 20} MiB"
            await self._reject_line(skipped_data + line, types.INVALID_REQUEST, error_message)
            skipped_data = b""

    async def _reject_line(self, line: bytes, rpc_code: int, error_message: str) -> None:
        """Send an error if `line` is a request whose id can be recovered. Otherwise its client would wait forever."""
        id_match = _LEADING_ID_PATTERN.match(line[:_ID_SEARCH_BYTES])
        if id_match is None:
            id_match = _TRAILING_ID_PATTERN.search(line[-_ID_SEARCH_BYTES:])
        if id_match is None or b'"method"' not in line:
            return
        request_id = json.loads(id_match[1])
        # The client would take an error with the id of a pending request for the response to that request.
        if request_id not in self._pending_requests:
            await self._write_error(request_id, types.ErrorData(code=rpc_code, message=error_message))


def _remove_middle(data: bytes) -> bytes:
    """Return only the two ends of `data`, where a request id can be."""
    if len(data) <= 2 * _ID_SEARCH_BYTES:
        return data
    return data[:_ID_SEARCH_BYTES] + data[-_ID_SEARCH_BYTES:]


async def _open_transport() -> StdioTransport:
    """Take over the standard streams. Afterwards, a stray print goes to stderr and a stray read gets end of file."""
    is_pollable = (
        _is_pipe_or_socket(_STDIN) and _is_pipe_or_socket(_STDOUT) and not os.path.sameopenfile(_STDIN, _STDOUT)
    )
    input_descriptor = os.dup(_STDIN)
    output_file = os.fdopen(os.dup(_STDOUT), "wb")
    with open(os.devnull) as null_file:
        os.dup2(null_file.fileno(), _STDIN)
    os.dup2(_STDERR, _STDOUT)
    loop = asyncio.get_running_loop()
    reader = asyncio.StreamReader(MAX_MESSAGE_BYTES)
    if not is_pollable:
        threading.Thread(target=_feed_reader, args=(input_descriptor, reader, loop), daemon=True).start()
        return StdioTransport(reader, output_file)
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(input_descriptor, "rb", 0))
    # `StreamWriter.drain` needs the flow control of this protocol. Its reader is unused.
    write_protocol: Any = asyncio.StreamReaderProtocol(asyncio.StreamReader())
    write_transport, _ = await loop.connect_write_pipe(lambda: write_protocol, output_file)
    # Without a buffer, `drain` returns only when the whole message is in the pipe.
    write_transport.set_write_buffer_limits(0)
    return StdioTransport(reader, asyncio.StreamWriter(write_transport, write_protocol, None, loop))


def _is_pipe_or_socket(descriptor: int) -> bool:
    file_mode = os.fstat(descriptor).st_mode
    return stat.S_ISFIFO(file_mode) or stat.S_ISSOCK(file_mode)


def _feed_reader(descriptor: int, reader: asyncio.StreamReader, loop: asyncio.AbstractEventLoop) -> None:
    """Read a file or a terminal in a thread, because the event loop cannot poll it."""
    with suppress(OSError):
        while data := os.read(descriptor, _READ_CHUNK_BYTES):
            loop.call_soon_threadsafe(reader.feed_data, data)
    loop.call_soon_threadsafe(reader.feed_eof)
