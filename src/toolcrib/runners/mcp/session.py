"""An MCP session over one peer, in the modern or the legacy protocol."""

import asyncio
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import truncate_text
from toolcrib.json_types import JsonObject
from toolcrib.runners.mcp.peer import JsonRpcPeer
from toolcrib.runners.mcp.protocol import (
    LEGACY_VERSION,
    METHOD_NOT_FOUND,
    MODERN_VERSION,
    REPORT_UPSTREAM_HINT,
    UpstreamError,
)
from toolcrib.toolbox.calls import Caller, ClientCallbacks
from toolcrib.version import VERSION

_META_PREFIX = "io.modelcontextprotocol/"
_CLIENT_INFO = {"name": "toolcrib", "version": VERSION}
_LISTING_KINDS = ("tools", "prompts", "resources")
# A legacy server may ignore `server/discover` instead of rejecting it.
_DISCOVERY_TIMEOUT_SECONDS = 3
_MAX_INPUT_ROUNDS = 100
# The delay before a request is repeated for a server that asked for no input grows by this step in each round.
_POLL_DELAY_STEP_SECONDS = 0.05
_MAX_POLL_DELAY_SECONDS = 1
_MIN_RESUBSCRIBE_DELAY_SECONDS = 1
_MAX_RESUBSCRIBE_DELAY_SECONDS = 60


class UpstreamSession:
    def __init__(self, peer: JsonRpcPeer) -> None:
        self.peer = peer
        self.server_capabilities: JsonObject = {}
        self.instructions = ""
        # Set by a call of a tool that is not marked read-only, after which the server may hold state in memory.
        self.has_mutating_calls = False
        self._background_tasks: set[asyncio.Task[Any]] = set()

    async def open(self, *, try_legacy_first: bool) -> None:
        """Negotiate a protocol version, and subscribe to listing changes."""
        await self.peer.open()
        if try_legacy_first:
            await self._negotiate_legacy_first()
        else:
            await self._negotiate_modern_first()
        if self.peer.is_modern:
            self.create_background_task(self._listen_for_changes())

    async def aclose(self) -> None:
        for task in self._background_tasks:
            task.cancel()
        await self.peer.aclose()

    async def send_internal_request(self, method: str, params: JsonObject) -> JsonObject:
        """Send a request that belongs to no caller, such as a listing."""
        if self.peer.is_modern:
            params = params | {"_meta": self._build_request_meta()}
        return await self.peer.send_request(method, params)

    async def send_caller_request(
        self, method: str, params: JsonObject, callbacks: ClientCallbacks, caller: Caller
    ) -> JsonObject:
        """Return the final result, after answering each round of input requests through `callbacks`."""
        if not self.peer.is_modern:
            return self._require_complete_result(await self.peer.send_request(method, params, callbacks, caller))
        meta = self._build_request_meta(callbacks.capabilities)
        if callbacks.send_log:
            meta[f"{_META_PREFIX}logLevel"] = "debug"
        continuation: JsonObject = {}
        for round_index in range(_MAX_INPUT_ROUNDS):
            result = await self.peer.send_request(method, params | continuation | {"_meta": meta}, callbacks, caller)
            if result.get("resultType") != "input_required":
                return self._require_complete_result(result)
            continuation = {}
            if result.get("requestState") is not None:
                continuation["requestState"] = result["requestState"]
            if input_requests := result.get("inputRequests"):
                continuation["inputResponses"] = await self.peer.answer_input_requests(input_requests, callbacks)
            else:
                await asyncio.sleep(min(_POLL_DELAY_STEP_SECONDS * round_index, _MAX_POLL_DELAY_SECONDS))
        message = f"{self.peer.server_id} still asked for input after {_MAX_INPUT_ROUNDS} rounds"
        raise CribError(ErrorCode.LIMIT, message, REPORT_UPSTREAM_HINT)

    def create_background_task[Result](self, coroutine: Coroutine[Any, Any, Result]) -> asyncio.Task[Result]:
        """Run `coroutine` in a task that is cancelled when the session closes."""
        task = asyncio.create_task(coroutine)
        self._background_tasks.add(task)
        task.add_done_callback(self._discard_background_task)
        return task

    def _discard_background_task(self, task: asyncio.Task[Any]) -> None:
        self._background_tasks.discard(task)
        if not task.cancelled():
            # Retrieving the exception stops asyncio from logging it. The next call meets the same failure.
            task.exception()

    def _require_complete_result(self, result: JsonObject) -> JsonObject:
        result_type = result.pop("resultType", None)
        if result_type not in (None, "complete"):
            type_name = truncate_text(str(result_type))
            message = f"{self.peer.server_id} answered with a result of the type {type_name}, which is not supported"
            hint = "the call may have taken effect, so check before you repeat it"
            raise CribError(ErrorCode.UNSUPPORTED, message, hint)
        return result

    async def _negotiate_modern_first(self) -> None:
        discovery = self.create_background_task(self._try_discover())
        if await _wait_for_discovery(discovery):
            return
        try:
            await self._initialize_session()
        except UpstreamError:
            # A modern server may only have been slow to start. Over HTTP, the two responses arrive in any order.
            if not await _wait_for_discovery(discovery):
                raise
        finally:
            discovery.cancel()

    async def _negotiate_legacy_first(self) -> None:
        try:
            await self._initialize_session()
        except UpstreamError:
            if not await self._try_discover():
                raise

    async def _try_discover(self) -> bool:
        """Return True if the server supports the modern protocol, which is then the session's."""
        with suppress(UpstreamError):
            result = await self.peer.send_request("server/discover", {"_meta": self._build_request_meta()})
            if MODERN_VERSION in (result.get("supportedVersions") or ()):
                self._apply_handshake(MODERN_VERSION, result)
                return True
        return False

    async def _initialize_session(self) -> None:
        capabilities = self._build_client_capabilities()
        params = {"protocolVersion": LEGACY_VERSION, "capabilities": capabilities, "clientInfo": _CLIENT_INFO}
        result = await self.peer.send_request("initialize", params)
        # Versions are ISO dates. `initialize` never negotiates one that is later than `LEGACY_VERSION`.
        self._apply_handshake(min(str(result.get("protocolVersion", LEGACY_VERSION)), LEGACY_VERSION), result)
        self.peer.send_notification("notifications/initialized")

    def _apply_handshake(self, protocol_version: str, result: JsonObject) -> None:
        self.peer.protocol_version = protocol_version
        self.instructions = str(result.get("instructions") or "")
        self.server_capabilities = {
            name: options if isinstance(options, dict) else {}
            for name, options in (result.get("capabilities") or {}).items()
        }

    def _build_client_capabilities(self, caller_capabilities: JsonObject | None = None) -> JsonObject:
        """Return the capabilities to advertise to the server.

        Without `caller_capabilities` they are the same for every client, because a listing may depend on them.
        """
        if caller_capabilities is None:
            capabilities: JsonObject = {"elicitation": {"form": {}, "url": {}}}
            if self.peer.launch.config.sampling:
                capabilities["sampling"] = {}
        else:
            capabilities = dict(caller_capabilities)
        if self.peer.roots:
            capabilities["roots"] = {}
        return capabilities

    def _build_request_meta(self, caller_capabilities: JsonObject | None = None) -> JsonObject:
        return {
            f"{_META_PREFIX}protocolVersion": MODERN_VERSION,
            f"{_META_PREFIX}clientInfo": _CLIENT_INFO,
            f"{_META_PREFIX}clientCapabilities": self._build_client_capabilities(caller_capabilities),
        }

    async def _listen_for_changes(self) -> None:
        """Subscribe again whenever the stream ends, as it does when a proxy times out or the server restarts."""
        kinds = [kind for kind in _LISTING_KINDS if self.server_capabilities.get(kind, {}).get("listChanged")]
        params = {"notifications": {f"{kind}ListChanged": True for kind in kinds}}
        delay = _MIN_RESUBSCRIBE_DELAY_SECONDS
        while kinds and not self.peer.connection_error:
            start_time = time.monotonic()
            try:
                await self.send_internal_request("subscriptions/listen", params)
            except CribError as error:
                if isinstance(error, UpstreamError) and error.rpc_code == METHOD_NOT_FOUND:
                    return
            if time.monotonic() - start_time > _MAX_RESUBSCRIBE_DELAY_SECONDS:
                delay = _MIN_RESUBSCRIBE_DELAY_SECONDS
            await asyncio.sleep(delay)
            delay = min(2 * delay, _MAX_RESUBSCRIBE_DELAY_SECONDS)
            # The server does not repeat the notifications that were missed, so assume that everything changed.
            for kind in kinds:
                self.peer.on_notification(f"notifications/{kind}/list_changed")


async def _wait_for_discovery(discovery: asyncio.Task[bool]) -> bool:
    """Return True if `discovery` succeeds within its timeout. Otherwise it keeps running."""
    await asyncio.wait([discovery], timeout=_DISCOVERY_TIMEOUT_SECONDS)
    return discovery.done() and discovery.result()
