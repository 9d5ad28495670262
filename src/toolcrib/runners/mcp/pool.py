"""Starts each server when it is first needed, shares it between calls, and stops it when idle, hung or revoked."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from toolcrib.errors import CribError, ErrorCode
from toolcrib.execution.runner import AuthorizedTool
from toolcrib.runners.mcp.connector import ServerConnector, UpstreamConnection
from toolcrib.runners.mcp.grants import ServerGrantChecker
from toolcrib.runners.mcp.health import HealthMonitor
from toolcrib.runners.mcp.launch import ServerKey, ServerLaunch
from toolcrib.runners.mcp.listing_store import ListingStore
from toolcrib.runners.mcp.protocol import RequestNotSentError
from toolcrib.runners.mcp.revocation import RevocationMonitor
from toolcrib.runners.mcp.settings import GatewaySettings
from toolcrib.settings import Settings
from toolcrib.trust.permissions import ResolvedPermission

type ConnectionAction[Result] = Callable[[UpstreamConnection], Awaitable[Result]]


@dataclass(eq=False)
class _PoolEntry:
    launch: ServerLaunch
    permissions: tuple[ResolvedPermission, ...]
    connect_task: asyncio.Task[UpstreamConnection]
    health: HealthMonitor
    revocation: RevocationMonitor
    call_count: int = 0
    idle_timer: asyncio.TimerHandle | None = None

    @property
    def connection(self) -> UpstreamConnection | None:
        """None while the server is starting, or if it failed to start."""
        task = self.connect_task
        if not task.done() or task.cancelled() or task.exception():
            return None
        return task.result()

    @property
    def is_alive(self) -> bool:
        if not self.connect_task.done():
            return True
        connection = self.connection
        return connection is not None and connection.session.peer.connection_error is None


class ConnectionPool:
    """Holds one current connection for each server. Each `AuthorizedTool` here is a server, not one of its tools.

    A retired connection accepts no new calls, and closes when its running calls have finished.
    """

    def __init__(
        self,
        settings: Settings,
        connector: ServerConnector,
        listing_store: ListingStore,
        grant_checker: ServerGrantChecker,
    ) -> None:
        self._settings = settings
        self._connector = connector
        self._listing_store = listing_store
        self._grant_checker = grant_checker
        # The entries that accept new calls.
        self._current_entries: dict[ServerKey, _PoolEntry] = {}
        # The current entries, and the retired ones that still have calls.
        self._open_entries: set[_PoolEntry] = set()
        self._close_tasks: dict[asyncio.Task[None], ServerKey] = {}

    async def run_action[Result](
        self, server: AuthorizedTool, launch: ServerLaunch, action: ConnectionAction[Result]
    ) -> Result:
        """Run `action` on the server's connection, and once more on a new one if its request was not sent."""
        try:
            return await self._run_action_once(server, launch, action)
        except RequestNotSentError:
            return await self._run_action_once(server, launch, action)

    def is_running(self, key: ServerKey) -> bool:
        entry = self._current_entries.get(key)
        return entry is not None and entry.connection is not None and entry.is_alive

    def retire_connection(self, key: ServerKey) -> None:
        """Make the next call start the server again. The connection closes when its running calls have finished."""
        entry = self._current_entries.pop(key, None)
        if entry and not entry.call_count:
            self._close_entry(entry)

    async def aclose(self) -> None:
        for entry in list(self._open_entries):
            self._close_entry(entry)
        await asyncio.gather(*self._close_tasks)

    async def _run_action_once[Result](
        self, server: AuthorizedTool, launch: ServerLaunch, action: ConnectionAction[Result]
    ) -> Result:
        timeout = launch.config.timeout or self._get_gateway_settings().timeout
        entry = self._acquire_entry(server, launch)
        try:
            connection = await self._wait_until_ready(entry, timeout)
            with entry.health.track_call(connection.session):
                async with asyncio.timeout(timeout):
                    return await action(connection)
        except TimeoutError:
            hint = "the call was cancelled; to allow longer, raise `timeout` in the server's `config`"
            raise CribError(ErrorCode.TIMEOUT, f"{launch.server_id} did not answer in {timeout:g} s", hint) from None
        except CribError as error:
            if error.code == ErrorCode.NEEDS_LOGIN and entry.connection:
                # Like a failure to start, this is the server's state until a start succeeds.
                self._listing_store.record_problem(server.item, error)
                self.retire_connection(launch.key)
            raise
        finally:
            self._release_entry(entry)

    async def _wait_until_ready(self, entry: _PoolEntry, timeout: float) -> UpstreamConnection:
        """Wait for the start and for any health check. Close a hung server and raise `RequestNotSentError`."""
        if not entry.connect_task.done():
            # Unlike `await`, this does not cancel a start that other calls are waiting for.
            await asyncio.wait([entry.connect_task])
        if entry.revocation.error:
            raise entry.revocation.error
        connection = entry.connect_task.result()
        if not await entry.health.wait_until_responsive(timeout):
            self._close_entry(entry)
            message = f"{entry.launch.server_id} did not answer a health check"
            raise RequestNotSentError(ErrorCode.FAILED, message, "make the call again")
        return connection

    def _acquire_entry(self, server: AuthorizedTool, launch: ServerLaunch) -> _PoolEntry:
        entry = self._current_entries.get(launch.key)
        if entry and entry.is_alive and (entry.launch, entry.permissions) == (launch, server.permissions):
            entry.revocation.update_server(server)
        else:
            entry = self._create_entry(server, launch)
        entry.call_count += 1
        return entry

    def _release_entry(self, entry: _PoolEntry) -> None:
        entry.call_count -= 1
        if not entry.call_count:
            self._schedule_idle_check(entry)

    def _create_entry(self, server: AuthorizedTool, launch: ServerLaunch) -> _PoolEntry:
        # `launch` is resolved after the grant is checked, and a variable or a program may have changed in between.
        if not set(launch.permissions) <= set(server.permissions):
            message = f"what {launch.server_id} starts has changed since its grant was checked"
            raise CribError(ErrorCode.CONFLICT, message, "try again")
        self.retire_connection(launch.key)
        health = HealthMonitor(self._listing_store, server.item, self._get_gateway_settings().health_timeout)
        revocation = RevocationMonitor(self._grant_checker, server)
        connect_task = asyncio.create_task(self._connect_server(server, launch, revocation))
        entry = _PoolEntry(launch, server.permissions, connect_task, health, revocation)
        self._current_entries[launch.key] = entry
        self._open_entries.add(entry)
        revocation.start_polling(partial(self._abort_entry, entry))
        return entry

    async def _connect_server(
        self, server: AuthorizedTool, launch: ServerLaunch, revocation: RevocationMonitor
    ) -> UpstreamConnection:
        # The previous process may hold a port or a lock file until it exits.
        if close_tasks := [task for task, key in self._close_tasks.items() if key == launch.key]:
            await asyncio.wait(close_tasks)
        # The call may have waited for a long time since the pipeline authorized it.
        if error := revocation.find_revocation():
            raise error
        return await self._connector.connect_server(server, launch)

    def _abort_entry(self, entry: _PoolEntry, error: CribError) -> None:
        """Close `entry` now, and fail its running calls with `error`."""
        if entry.connection:
            entry.connection.session.peer.fail_pending_requests(error)
        self._close_entry(entry)

    def _schedule_idle_check(self, entry: _PoolEntry) -> None:
        """Restart the idle timer of an entry without calls, or close the entry if it is retired."""
        if entry.idle_timer:
            entry.idle_timer.cancel()
        if self._current_entries.get(entry.launch.key) is entry:
            idle_seconds = self._get_gateway_settings().idle_seconds
            entry.idle_timer = asyncio.get_running_loop().call_later(idle_seconds, self._handle_idle_timeout, entry)
        else:
            self._close_entry(entry)

    def _handle_idle_timeout(self, entry: _PoolEntry) -> None:
        if entry.call_count:
            return
        if _should_keep_alive(entry):
            self._schedule_idle_check(entry)
        else:
            self.retire_connection(entry.launch.key)

    def _close_entry(self, entry: _PoolEntry) -> None:
        if entry not in self._open_entries:
            return
        self._open_entries.remove(entry)
        if self._current_entries.get(entry.launch.key) is entry:
            del self._current_entries[entry.launch.key]
        entry.revocation.stop_polling()
        if entry.idle_timer:
            entry.idle_timer.cancel()
        close_task = asyncio.create_task(_close_connection(entry))
        self._close_tasks[close_task] = entry.launch.key
        close_task.add_done_callback(self._close_tasks.pop)

    def _get_gateway_settings(self) -> GatewaySettings:
        return self._settings.get_section("gateway", GatewaySettings)


def _should_keep_alive(entry: _PoolEntry) -> bool:
    connection = entry.connection
    if connection is None or not entry.is_alive or entry.health.is_hung:
        return False
    if entry.launch.config.keep_alive is not None:
        return entry.launch.config.keep_alive
    return connection.session.has_mutating_calls or connection.session.peer.holds_state()


async def _close_connection(entry: _PoolEntry) -> None:
    entry.connect_task.cancel()
    await asyncio.wait([entry.connect_task])
    if entry.connection:
        await entry.connection.session.aclose()
