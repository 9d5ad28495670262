"""Serves an ASGI application from a command that a signal cancels, and limits the request rate of its clients."""

import asyncio
import math
import socket
import time
from contextlib import nullcontext, suppress
from typing import Any, NamedTuple

import uvicorn
from cachetools import LRUCache
from starlette.types import ASGIApp, Receive, Scope, Send

from toolcrib.errors import CribError, ErrorCode

_MAX_TRACKED_CLIENTS = 10_000
# At shutdown, a request that is about to finish gets this long before it is cancelled.
_REQUEST_GRACE_SECONDS = 0.5
_SHUTDOWN_TIMEOUT_SECONDS = 5


class _TokenBucket(NamedTuple):
    available_requests: float
    updated_at: float


class RateLimiter:
    """A token bucket for each client, which holds one minute of requests. It is not thread-safe."""

    def __init__(self, requests_per_minute: int, server_name: str) -> None:
        self._requests_per_minute = requests_per_minute
        self._server_name = server_name
        self._buckets: LRUCache[str, _TokenBucket] = LRUCache(_MAX_TRACKED_CLIENTS)

    def consume_request(self, client: str) -> None:
        """Count one request of `client`. Raise `limit`, with `retry_after` in seconds, if its bucket is empty."""
        now = time.monotonic()
        requests_per_second = self._requests_per_minute / 60
        available_requests: float = self._requests_per_minute
        if bucket := self._buckets.get(client):
            refill = (now - bucket.updated_at) * requests_per_second
            available_requests = min(available_requests, bucket.available_requests + refill)
        if available_requests < 1:
            retry_after = math.ceil((1 - available_requests) / requests_per_second)
            message = f"this is over the {self._server_name}'s limit of {self._requests_per_minute} requests a minute"
            raise CribError(ErrorCode.LIMIT, message, f"try again in {retry_after} s", retry_after=retry_after)
        self._buckets[client] = _TokenBucket(available_requests - 1, now)


def format_url_host(host: str) -> str:
    """Return `host` as it appears in a URL, where an IPv6 address has brackets."""
    return f"[{host}]" if ":" in host else host


def create_listener(address: tuple[Any, ...], family: socket.AddressFamily = socket.AF_INET) -> socket.socket:
    listener = socket.create_server(address, family=family)
    # Accepted connections inherit this option. asyncio sets it only on sockets that it created.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


async def serve_app(app: ASGIApp, listener: socket.socket, tls: tuple[str, str] | None = None) -> None:
    """Serve `app` until cancelled, without an access log. `tls` holds the paths of a certificate and its key."""
    certificate_file, key_file = tls or (None, None)

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        # Uvicorn would print a traceback for each request that the shutdown cancels.
        with suppress(asyncio.CancelledError):
            await app(scope, receive, send)

    config = uvicorn.Config(
        handle_request,
        lifespan="off",
        ws="none",
        log_level="warning",
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        ssl_certfile=certificate_file,
        ssl_keyfile=key_file,
    )
    await _CancellableServer(config).serve([listener])


class _CancellableServer(uvicorn.Server):
    """Shuts down when its task is cancelled, which is how a signal ends every command."""

    def capture_signals(self) -> Any:
        """Install none of Uvicorn's signal handlers, which would replace those of the command."""
        return nullcontext()

    async def main_loop(self) -> None:
        try:
            await super().main_loop()
        except asyncio.CancelledError:
            # A notification stream never ends by itself.
            for connection in list(self.server_state.connections):
                connection.transport.abort()
            if request_tasks := set(self.server_state.tasks):
                _, pending_tasks = await asyncio.wait(request_tasks, timeout=_REQUEST_GRACE_SECONDS)
                for task in pending_tasks:
                    task.cancel()
            await self.shutdown()
            raise
