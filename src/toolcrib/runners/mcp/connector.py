"""Starts or connects to a server, and waits until it has listed its tools."""

import asyncio
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

from toolcrib.errors import CribError, ErrorCode
from toolcrib.execution.authorizer import ToolAuthorizer
from toolcrib.execution.runner import AuthorizedTool
from toolcrib.items.models import Item
from toolcrib.runners.mcp.config import TransportType
from toolcrib.runners.mcp.launch import ServerLaunch
from toolcrib.runners.mcp.listing import ServerListing
from toolcrib.runners.mcp.listing_store import ListingStore
from toolcrib.runners.mcp.listing_sync import ListingSynchronizer
from toolcrib.runners.mcp.peer import JsonRpcPeer
from toolcrib.runners.mcp.protocol import UpstreamError
from toolcrib.runners.mcp.session import UpstreamSession
from toolcrib.runners.mcp.settings import GatewaySettings
from toolcrib.secrets.masking import mask_secrets
from toolcrib.settings import Settings

# How an SSE endpoint answers the first POST of the streamable HTTP transport.
_SSE_FALLBACK_STATUSES = (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED)


class UpstreamConnection(NamedTuple):
    session: UpstreamSession
    listing_sync: ListingSynchronizer


class ServerConnector:
    def __init__(
        self, settings: Settings, project: Path, authorizer: ToolAuthorizer, listing_store: ListingStore
    ) -> None:
        self._settings = settings
        self._project = project
        self._authorizer = authorizer
        self._listing_store = listing_store

    async def connect_server(self, server: AuthorizedTool, launch: ServerLaunch) -> UpstreamConnection:
        """Return a ready connection. A failure is masked, stored as the server's state and raised."""
        try:
            if launch.start_error:
                raise launch.start_error
            was_legacy = self._listing_store.read_state(server.item).legacy_digest == server.item.bundle.digest
            return await self._connect_with_fallback(server, launch, try_legacy_first=was_legacy)
        except Exception as error:
            masked_error = _mask_start_error(error, launch)
            self._listing_store.record_problem(server.item, masked_error)
            raise masked_error from None

    async def _connect_with_fallback(
        self, server: AuthorizedTool, launch: ServerLaunch, *, try_legacy_first: bool
    ) -> UpstreamConnection:
        transport = launch.config.transport
        peer = self._create_peer(server, launch, transport)
        try:
            return await self._open_connection(
                server.item, peer, try_legacy_first=try_legacy_first or transport == TransportType.SSE
            )
        except CribError as error:
            # Only a failure before a version is negotiated can be due to the wrong protocol or transport.
            if peer.protocol_version or error.code != ErrorCode.FAILED:
                raise
            if transport == TransportType.STDIO and not try_legacy_first and not isinstance(error, UpstreamError):
                # A legacy server may exit when it receives `server/discover`.
                return await self._connect_with_fallback(server, launch, try_legacy_first=True)
            if transport != TransportType.HTTP or error.details.get("status") not in _SSE_FALLBACK_STATUSES:
                raise
            # A client's settings often have only a URL, whichever transport it serves.
            try:
                sse_peer = self._create_peer(server, launch, TransportType.SSE)
                return await self._open_connection(server.item, sse_peer, try_legacy_first=True)
            except CribError:
                # SSE was only a guess, so report the failure of the configured transport.
                raise error from None

    async def _open_connection(self, server: Item, peer: JsonRpcPeer, *, try_legacy_first: bool) -> UpstreamConnection:
        session = UpstreamSession(peer)
        timeout = self._settings.get_section("gateway", GatewaySettings).start_timeout

        def record_listing(listing: ServerListing) -> None:
            self._listing_store.record_listing(server, listing, is_legacy=not peer.is_modern)

        try:
            async with asyncio.timeout(timeout):
                await session.open(try_legacy_first=try_legacy_first)
                stored_listing = self._listing_store.read_listing(server)
                listing_sync = ListingSynchronizer(session, stored_listing, record_listing, timeout)
                listing_sync.start_refresh()
                await listing_sync.wait_for_tools()
        except BaseException as error:
            await session.aclose()
            if isinstance(error, TimeoutError):
                message = f"{server.id} did not start in {timeout:g} s{peer.get_stderr_tail()}"
                hint = "check that it is an MCP server; if it is only slow, raise [gateway] start_timeout"
                raise CribError(ErrorCode.TIMEOUT, message, hint) from None
            raise
        return UpstreamConnection(session, listing_sync)

    def _create_peer(self, server: AuthorizedTool, launch: ServerLaunch, transport: TransportType) -> JsonRpcPeer:
        # One transport imports the sandbox and the other imports the MCP SDK, so only the one in use is loaded.
        peer: JsonRpcPeer
        if transport == TransportType.STDIO:
            from toolcrib.runners.mcp.stdio import StdioPeer

            granted_secrets = self._authorizer.get_granted_secrets(server)
            peer = StdioPeer(self._settings, self._project, server, launch, granted_secrets)
        else:
            from toolcrib.runners.mcp.remote import RemotePeer

            peer = RemotePeer(self._settings, launch, transport, server.permissions)
        if launch.config.roots:
            peer.roots = [{"uri": self._project.as_uri(), "name": self._project.name}]
        return peer


def _mask_start_error(error: Exception, launch: ServerLaunch) -> CribError:
    if not isinstance(error, CribError):
        message = f"{launch.server_id} could not be started: {type(error).__name__}: {error}"
        error = CribError(ErrorCode.FAILED, message, "check that it is an MCP server")
    message, hint, details = mask_secrets(
        [error.message, error.hint, error.details], launch.secrets, masks_imported_values=True
    )
    return CribError(error.code, message, hint, **details)
