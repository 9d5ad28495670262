"""Detects a server that stopped responding because of a call that timed out or was cancelled.

A single-threaded server cannot answer while it executes a call, so it counts as hung only when no call is awaited.
New calls are held back during a health check: they can then be sent to a new process without running twice.
"""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

from toolcrib.errors import CribError, ErrorCode
from toolcrib.items.models import Item
from toolcrib.json_types import JsonObject
from toolcrib.runners.mcp.listing_store import ListingStore
from toolcrib.runners.mcp.session import UpstreamSession


class HealthMonitor:
    """The health of one connection. `timeout` is the number of seconds allowed for a health check."""

    def __init__(self, listing_store: ListingStore, server: Item, timeout: float) -> None:
        self._listing_store = listing_store
        self._server = server
        self._timeout = timeout
        self._active_call_count = 0
        self._last_call_end_time = 0.0
        # The request of the latest health check.
        self._probe: asyncio.Task[JsonObject] | None = None

    @property
    def is_hung(self) -> bool:
        return self._get_pending_probe() is not None and self._get_remaining_seconds() <= 0

    @contextmanager
    def track_call(self, session: UpstreamSession) -> Iterator[None]:
        """Count a call as awaited, and start a health check if it ends without a response."""
        self._active_call_count += 1
        try:
            yield
        except TimeoutError, asyncio.CancelledError:
            if not (self._get_pending_probe() or session.peer.connection_error):
                # The modern protocol has no `ping` and some legacy servers ignore it, but each answered `tools/list`.
                self._probe = session.create_background_task(session.send_internal_request("tools/list", {}))
                session.create_background_task(self._record_health(session, self._probe))
            raise
        finally:
            self._active_call_count -= 1
            self._last_call_end_time = time.monotonic()

    async def wait_until_responsive(self, call_timeout: float) -> bool:
        """Return False if the server is hung. Raise `timeout` if other calls keep it busy for `call_timeout`."""
        start_time = time.monotonic()
        while probe := self._get_pending_probe():
            if self.is_hung:
                return False
            if self._active_call_count and time.monotonic() - start_time >= call_timeout:
                message = f"{self._server.id} was busy with another call for {call_timeout:g} s; this call was not sent"
                hint = "wait for the other call or cancel it, then make this call again"
                raise CribError(ErrorCode.TIMEOUT, message, hint)
            await asyncio.wait([probe], timeout=min(self._get_remaining_seconds(), call_timeout))
        return True

    def _get_pending_probe(self) -> asyncio.Task[JsonObject] | None:
        """Return the unanswered health check. Any response completes it, including an error."""
        return self._probe if self._probe and not self._probe.done() else None

    def _get_remaining_seconds(self) -> float:
        """Return the time left for the health check, whose timeout runs from the end of the last awaited call."""
        if self._active_call_count:
            return self._timeout
        return self._last_call_end_time + self._timeout - time.monotonic()

    async def _record_health(self, session: UpstreamSession, probe: asyncio.Task[JsonObject]) -> None:
        """Store an overdue health check as the server's state, which `doctor` reads in another process."""
        await asyncio.wait([probe], timeout=self._timeout)
        if probe.done():
            return
        message = f"it did not answer a health check in {self._timeout:g} s, after a call timed out or was cancelled"
        hint = f"the next call restarts it once no other call is awaited; `toolcrib run {self._server.id}` tests it"
        self._listing_store.record_problem(self._server, CribError(ErrorCode.UNRESPONSIVE, message, hint))
        await asyncio.wait([probe])
        if not session.peer.connection_error:
            self._listing_store.clear_problem(self._server)
