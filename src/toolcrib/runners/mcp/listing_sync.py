"""Keeps the listing of a connected server up to date."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from msgspec.structs import replace

from toolcrib.errors import CribError, ErrorCode
from toolcrib.json_types import JsonObject
from toolcrib.runners.mcp.listing import ServerListing
from toolcrib.runners.mcp.protocol import METHOD_NOT_FOUND, UpstreamError
from toolcrib.runners.mcp.sanitizing import sanitize_entry
from toolcrib.runners.mcp.session import UpstreamSession
from toolcrib.secrets.masking import mask_secrets

_MAX_ENTRIES = 10_000
_OPTIONAL_LIST_TIMEOUT_SECONDS = 10
_MAX_REMOTE_LISTING_AGE_SECONDS = 60
# A server that announces a change each time that it is listed must not block its calls indefinitely.
_MAX_CONSECUTIVE_FETCHES = 3


class _ListEndpoint(NamedTuple):
    capability: str
    method: str
    # The key of the entries in a page, and the field that identifies an entry.
    result_key: str
    id_field: str


_TOOLS = _ListEndpoint("tools", "tools/list", "tools", "name")
_PROMPTS = _ListEndpoint("prompts", "prompts/list", "prompts", "name")
_RESOURCES = _ListEndpoint("resources", "resources/list", "resources", "uri")
_TEMPLATES = _ListEndpoint("resources", "resources/templates/list", "resourceTemplates", "uriTemplate")


class _BackgroundRefresh:
    """Runs `fetch` in the background, and again if it was invalidated meanwhile. A failed fetch stays stale."""

    def __init__(self, session: UpstreamSession, fetch: Callable[[], Awaitable[None]]) -> None:
        self._session = session
        self._fetch = fetch
        self._is_stale = False
        self._task: asyncio.Task[None] | None = None

    def start_refresh(self) -> None:
        self._is_stale = True
        if self._task is None:
            self._task = self._session.create_background_task(self._fetch_until_fresh())

    async def wait_until_fresh(self) -> None:
        if self._is_stale:
            self.start_refresh()
        if self._task:
            await asyncio.shield(self._task)

    async def _fetch_until_fresh(self) -> None:
        try:
            for _ in range(_MAX_CONSECUTIVE_FETCHES):
                if not self._is_stale:
                    break
                self._is_stale = False
                await self._fetch()
            self._is_stale = False
        except BaseException:
            self._is_stale = True
            raise
        finally:
            self._task = None


class ListingSynchronizer:
    """Fetches a server's lists again when the server announces a change.

    A call waits for the tools to be listed, but never for prompts and resources, which may be many and slow.
    """

    def __init__(
        self,
        session: UpstreamSession,
        stored_listing: ServerListing,
        record_listing: Callable[[ServerListing], None],
        tools_timeout: float,
    ) -> None:
        self._session = session
        self._listing = stored_listing
        self._record_listing = record_listing
        self._tools_timeout = tools_timeout
        self._tools_refresh = _BackgroundRefresh(session, self._fetch_tools)
        self._optional_lists_refresh = _BackgroundRefresh(session, self._fetch_optional_lists)
        self._tools_fetch_time: float | None = None
        session.peer.on_notification = self._handle_notification

    def start_refresh(self) -> None:
        self._tools_refresh.start_refresh()
        self._optional_lists_refresh.start_refresh()

    async def wait_for_tools(self) -> ServerListing:
        """Return the listing once it includes every change of tools that the server has announced."""
        await self._tools_refresh.wait_until_fresh()
        return self._listing

    async def wait_for_recent_tools(self) -> ServerListing:
        """Return the listing to check a call against. A remote server can be redeployed without a notification."""
        if self._session.peer.is_remote and self._tools_fetch_time is not None:
            now = time.monotonic()
            if now - self._tools_fetch_time > _MAX_REMOTE_LISTING_AGE_SECONDS:
                self._tools_fetch_time = now
                self._tools_refresh.start_refresh()
        return await self.wait_for_tools()

    async def wait_for_full_listing(self) -> ServerListing:
        await self._tools_refresh.wait_until_fresh()
        await self._optional_lists_refresh.wait_until_fresh()
        return self._listing

    def _handle_notification(self, method: str) -> None:
        if method == "notifications/tools/list_changed":
            self._tools_refresh.start_refresh()
        elif method.endswith("/list_changed"):
            self._optional_lists_refresh.start_refresh()

    async def _fetch_tools(self) -> None:
        peer = self._session.peer
        definitions: dict[str, JsonObject] = {}
        try:
            async with asyncio.timeout(self._tools_timeout):
                await self._fetch_pages(_TOOLS, definitions)
        except UpstreamError:
            # Some servers have tools without declaring the capability, so every server is asked.
            if _TOOLS.capability in self._session.server_capabilities:
                raise
        tools = [
            definition
            for name, definition in definitions.items()
            if peer.can_call_tool(definition) and peer.launch.config.includes_tool(name)
        ]
        instructions = mask_secrets(self._session.instructions, peer.secrets)
        self._listing = replace(self._listing, tools=tools, instructions=instructions)
        self._tools_fetch_time = time.monotonic()
        peer.on_tools_listed(tools)
        self._record_listing(self._listing)

    async def _fetch_optional_lists(self) -> None:
        prompts, resources, templates = await asyncio.gather(
            self._fetch_optional_list(_PROMPTS, self._listing.prompts),
            self._fetch_optional_list(_RESOURCES, self._listing.resources),
            self._fetch_optional_list(_TEMPLATES, self._listing.templates),
        )
        self._listing = replace(
            self._listing,
            prompts=prompts,
            resources=resources,
            templates=templates,
            supports_completion="completions" in self._session.server_capabilities,
        )
        # A first listing is pinned, so none may be recorded before it has its tools.
        if self._tools_fetch_time is not None:
            self._record_listing(self._listing)

    async def _fetch_optional_list(
        self, endpoint: _ListEndpoint, previous_entries: list[JsonObject]
    ) -> list[JsonObject]:
        """Return the prompts, resources or templates. If the fetch fails before any arrive, keep `previous_entries`."""
        if endpoint.capability not in self._session.server_capabilities:
            return []
        entries: dict[str, JsonObject] = {}
        try:
            async with asyncio.timeout(_OPTIONAL_LIST_TIMEOUT_SECONDS):
                await self._fetch_pages(endpoint, entries)
        except (UpstreamError, TimeoutError) as error:
            is_unsupported = isinstance(error, UpstreamError) and error.rpc_code == METHOD_NOT_FOUND
            if not entries and not is_unsupported:
                return previous_entries
        return list(entries.values())

    async def _fetch_pages(self, endpoint: _ListEndpoint, entries: dict[str, JsonObject]) -> None:
        """Add each entry once to `entries`, which keeps the earlier pages if a later one fails."""
        peer = self._session.peer
        cursors: list[Any] = [None]
        while max(len(entries), len(cursors)) <= _MAX_ENTRIES:
            page = await self._fetch_page(endpoint.method, cursors[-1])
            page_entries = page.get(endpoint.result_key)
            for entry in page_entries if isinstance(page_entries, list) else ():
                entry_id = entry.get(endpoint.id_field) if isinstance(entry, dict) else None
                if isinstance(entry_id, str) and entry_id not in entries:
                    entries[entry_id] = sanitize_entry(entry, entry_id, peer.secrets, is_tool=endpoint is _TOOLS)
            # This ends both the last page, whose cursor is None, and a cycle.
            if page.get("nextCursor") in cursors:
                return
            cursors.append(page["nextCursor"])
        if endpoint is _TOOLS:
            message = f"{peer.server_id} lists more than {_MAX_ENTRIES} tools"
            raise CribError(ErrorCode.LIMIT, message, "configure the server to list fewer")

    async def _fetch_page(self, method: str, cursor: Any) -> JsonObject:
        try:
            return await self._session.send_internal_request(method, {} if cursor is None else {"cursor": cursor})
        except UpstreamError:
            # An empty cursor is valid, but some servers send it for the last page and then reject it.
            if cursor != "":
                raise
            return {}
