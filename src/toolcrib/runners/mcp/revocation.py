"""Detects that a running server is no longer authorized.

Any process can revoke a grant or a signer, store a registry's block or delete an item, so the stored state is polled.
"""

import asyncio
import sqlite3
from collections.abc import Callable
from contextlib import suppress

from toolcrib.errors import CribError, ErrorCode
from toolcrib.execution.runner import AuthorizedTool
from toolcrib.runners.mcp.grants import ServerGrantChecker

_POLL_INTERVAL_SECONDS = 1


class RevocationMonitor:
    """Polls the authorization of one running server.

    It checks the version that the pipeline last authorized, so an edit on disk does not interrupt running calls.
    """

    def __init__(self, grant_checker: ServerGrantChecker, server: AuthorizedTool) -> None:
        self._grant_checker = grant_checker
        self._server = server.item
        self._grant_request = grant_checker.get_grant_request(server.item, server.executors)
        self._poll_task: asyncio.Task[None] | None = None
        # Set once polling has found a revocation.
        self.error: CribError | None = None

    def update_server(self, server: AuthorizedTool) -> None:
        """Check the grant of `server` from now on. A new version with the same launch reuses the connection."""
        if server.item is not self._server:
            self._grant_request = self._grant_checker.get_grant_request(server.item, server.executors)
            self._server = server.item

    def start_polling(self, on_revoked: Callable[[CribError], None]) -> None:
        self._poll_task = asyncio.create_task(self._poll_until_revoked(on_revoked))

    def stop_polling(self) -> None:
        if self._poll_task:
            self._poll_task.cancel()

    def find_revocation(self) -> CribError | None:
        """Return the error for the server's calls, or None if it is still authorized."""
        reason = self._grant_checker.find_revocation_reason(self._server, self._grant_request)
        if reason is None:
            return None
        # This is not an `ApprovalRequiredError`, because an approval prompt would repeat a call that may have run.
        hint = "an interrupted call may have taken effect; `toolcrib doctor` shows the server's state"
        return CribError(ErrorCode.CANCELLED, f"{self._server.id} was stopped because {reason}", hint)

    async def _poll_until_revoked(self, on_revoked: Callable[[CribError], None]) -> None:
        previous_error = None
        while self.error is None:
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
            # State that cannot be read now is read again at the next poll.
            with suppress(CribError, OSError, sqlite3.Error):
                # This runs in a thread because it may fetch a stale list of blocks from the registry.
                error = await asyncio.to_thread(self.find_revocation)
                # Two consecutive polls must agree, because editors and git remove a file briefly to replace it.
                self.error = error if previous_error else None
                previous_error = error
        on_revoked(self.error)
