"""Notifies one client when a list that it has read, or a resource that it subscribed to, changes."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from mcp.shared.subscriptions import (
    PromptsListChanged,
    ResourcesListChanged,
    ResourceUpdated,
    ServerEvent,
    ToolsListChanged,
)

from toolcrib.errors import CribError, ErrorCode
from toolcrib.json_types import JsonObject
from toolcrib.mcp.lists import ListKind, ListService, ListSnapshot, ListVersion
from toolcrib.mcp.providers import ProviderChain
from toolcrib.toolbox.calls import Caller, ClientCallbacks, to_json

MAX_SUBSCRIBED_RESOURCES = 100
_EVENTS_BY_LIST_KIND: dict[ListKind, ServerEvent] = {
    ListKind.TOOLS: ToolsListChanged(),
    ListKind.PROMPTS: PromptsListChanged(),
    ListKind.RESOURCES: ResourcesListChanged(),
    ListKind.RESOURCE_TEMPLATES: ResourcesListChanged(),
}
_MIN_POLL_INTERVAL_SECONDS = 0.5
# The interval is at least this multiple of a poll's CPU time, so a catalog without a file watcher costs little.
_POLL_INTERVAL_FACTOR = 50
_RESOURCE_POLL_INTERVAL_SECONDS = 3
_RESOURCE_READ_TIMEOUT_SECONDS = 10
_UNREADABLE_RESOURCE_HASH = 0


class ChangeNotifier:
    """Detects changes to one client's lists and resources by polling, because other processes change files too."""

    def __init__(self, lists: ListService, providers: ProviderChain, resolve_caller: Callable[[], Caller]) -> None:
        self._lists = lists
        self._providers = providers
        self._resolve_caller = resolve_caller
        # The hashes of what the client is known to have.
        self._list_hashes: dict[ListKind, int] = {}
        self._resource_hashes: dict[str, int] = {}
        # The version at which all of `_list_hashes` were computed. None makes the next poll compare every list.
        self._version: ListVersion | None = None
        self._resources_polled_at = 0.0

    def track_list(self, snapshot: ListSnapshot) -> None:
        """Record that the client has `snapshot`. A list that is already tracked keeps its earlier hash."""
        if not self._list_hashes:
            self._version = snapshot.version
        elif self._version != snapshot.version:
            self._version = None
        self._list_hashes.setdefault(snapshot.kind, _hash_entries(snapshot.entries))

    async def track_resource(self, uri: str) -> None:
        content_hash = await self._hash_resource(uri, self._resolve_caller())
        if uri not in self._resource_hashes and len(self._resource_hashes) >= MAX_SUBSCRIBED_RESOURCES:
            message = f"a client can subscribe to at most {MAX_SUBSCRIBED_RESOURCES} resources"
            raise CribError(ErrorCode.LIMIT, message, "unsubscribe from some")
        self._resource_hashes[uri] = content_hash

    def untrack_resource(self, uri: str) -> None:
        self._resource_hashes.pop(uri, None)

    async def poll_until_cancelled(self, send_event: Callable[[ServerEvent], Awaitable[None]]) -> None:
        interval = _MIN_POLL_INTERVAL_SECONDS
        while True:
            await asyncio.sleep(interval)
            if not self._list_hashes and not self._resource_hashes:
                continue
            try:
                start_time = time.thread_time()
                version = self._lists.poll_version(self._resolve_caller())
                interval = max(_MIN_POLL_INTERVAL_SECONDS, _POLL_INTERVAL_FACTOR * (time.thread_time() - start_time))
                events = await self._detect_changes(version)
            except CribError:
                # The client's next request reports a removed agent or invalid settings.
                continue
            for event in dict.fromkeys(events):
                await send_event(event)

    async def _detect_changes(self, version: ListVersion) -> list[ServerEvent]:
        is_new_version = version != self._version
        self._version = version
        events: list[ServerEvent] = []
        if is_new_version:
            list_hashes = {
                kind: _hash_entries(await self._lists.list_entries(kind, version.caller))
                for kind in list(self._list_hashes)
            }
            events.extend(_EVENTS_BY_LIST_KIND[kind] for kind in _update_hashes(self._list_hashes, list_hashes))
        if is_new_version or time.monotonic() - self._resources_polled_at > _RESOURCE_POLL_INTERVAL_SECONDS:
            hashes = {uri: await self._hash_resource(uri, version.caller) for uri in list(self._resource_hashes)}
            events.extend(ResourceUpdated(uri) for uri in _update_hashes(self._resource_hashes, hashes))
            self._resources_polled_at = time.monotonic()
        return events

    async def _hash_resource(self, uri: str, caller: Caller) -> int:
        try:
            # An upstream server that hangs must not delay every other notification.
            async with asyncio.timeout(_RESOURCE_READ_TIMEOUT_SECONDS):
                result = await self._providers.read_resource(uri, caller, ClientCallbacks())
        except TimeoutError:
            # The previous hash reports a slow resource as unchanged.
            return self._resource_hashes.get(uri, _UNREADABLE_RESOURCE_HASH)
        except CribError as error:
            if error.code == ErrorCode.DENIED:
                # Each further read would be logged as another policy violation.
                self.untrack_resource(uri)
            return _UNREADABLE_RESOURCE_HASH
        return _hash_entries(result["contents"])


def _update_hashes[Key](known_hashes: dict[Key, int], current_hashes: dict[Key, int]) -> list[Key]:
    """Update `known_hashes`, and return the keys that changed. A key that has since been removed is ignored."""
    changed_hashes = {
        key: current_hash
        for key, current_hash in current_hashes.items()
        if key in known_hashes and known_hashes[key] != current_hash
    }
    known_hashes.update(changed_hashes)
    return list(changed_hashes)


def _hash_entries(entries: list[JsonObject]) -> int:
    return hash(to_json(entries))
