"""Reports the status of each configured server without starting any."""

import re
from typing import NamedTuple

from toolcrib.catalog.catalog import ItemCatalog
from toolcrib.catalog.resolver import ItemResolver
from toolcrib.errors import CribError, ErrorCode
from toolcrib.items.models import Item, ItemLocation
from toolcrib.items.tool_manifest import ToolType
from toolcrib.json_types import JsonObject
from toolcrib.runners.mcp.grants import ServerGrantChecker
from toolcrib.runners.mcp.launch import LaunchResolver
from toolcrib.runners.mcp.listing_store import ListingStore
from toolcrib.runners.mcp.pins import DefinitionPins
from toolcrib.runners.mcp.pool import ConnectionPool
from toolcrib.runners.mcp.server_status import ServerState, ServerStatus

# Finds `tool_type: mcp_server`, with or without quotes, in a manifest that may not parse.
_SERVER_MANIFEST_PATTERN = re.compile(rb"tool_type\W+mcp_server")
_STATES_BY_SIGNATURE_ERROR = {
    ErrorCode.UNSIGNED: ServerState.UNSIGNED,
    ErrorCode.MODIFIED: ServerState.MODIFIED,
    ErrorCode.UNTRUSTED: ServerState.UNTRUSTED,
}
_STATES_BY_PROBLEM_CODE: dict[str, ServerState] = {
    ErrorCode.NEEDS_LOGIN: ServerState.NEEDS_LOGIN,
    ErrorCode.UNRESPONSIVE: ServerState.UNRESPONSIVE,
}


class _ServerDiagnosis(NamedTuple):
    state: ServerState
    problem: str | None = None
    hint: str | None = None


class ServerStatusService:
    def __init__(
        self,
        catalog: ItemCatalog,
        resolver: ItemResolver,
        grant_checker: ServerGrantChecker,
        launch_resolver: LaunchResolver,
        listing_store: ListingStore,
        pins: DefinitionPins,
        pool: ConnectionPool,
    ) -> None:
        self._catalog = catalog
        self._resolver = resolver
        self._grant_checker = grant_checker
        self._launch_resolver = launch_resolver
        self._listing_store = listing_store
        self._pins = pins
        self._pool = pool
        # A catalog generation, and the servers whose manifests did not load in it.
        self._invalid_servers: tuple[int, list[ServerStatus]] | None = None

    def list_server_statuses(self) -> list[ServerStatus]:
        """Return the status of every server, sorted by id."""
        statuses = [self._get_status(server) for server in self._resolver.list_tools_of_type(ToolType.MCP_SERVER)]
        return sorted([*statuses, *self._list_invalid_servers()], key=lambda status: status.id)

    def build_health_report(self) -> JsonObject:
        """Return the `servers` section of `toolcrib doctor`."""
        statuses = self.list_server_statuses()
        return {
            "count": len(statuses),
            "states": {status.id: f"{status.state}, {status.tool_count} tools" for status in statuses},
            "problems": [
                f"{status.id}: {status.problem}\nhint: {status.hint}" for status in statuses if status.is_broken
            ],
        }

    def _get_status(self, server: Item) -> ServerStatus:
        tool_count = 0
        try:
            tool_count = len(self._resolver.get_child_tools(server))
            diagnosis = self._diagnose_server(server)
        except CribError as error:
            state = _STATES_BY_SIGNATURE_ERROR.get(error.code, ServerState.INVALID)
            diagnosis = _ServerDiagnosis(state, error.message, error.hint)
        return ServerStatus(id=server.id, source=server.space, tool_count=tool_count, **diagnosis._asdict())

    def _diagnose_server(self, server: Item) -> _ServerDiagnosis:
        approve_hint = f"run `toolcrib approve {server.id}`"
        if not self._grant_checker.is_granted(server):
            return _ServerDiagnosis(ServerState.NEEDS_APPROVAL, "it is not approved as it is now", approve_hint)
        cached_state = self._listing_store.read_state(server)
        launch = self._launch_resolver.resolve_launch(server)
        if problem := launch.start_error or cached_state.problem:
            state = _STATES_BY_PROBLEM_CODE.get(problem.code, ServerState.FAILED)
            return _ServerDiagnosis(state, problem.message, problem.hint)
        listing = cached_state.listing
        if listing is None:
            return _ServerDiagnosis(
                ServerState.UNLISTED, "its tools have not been listed", f"run `toolcrib run {server.id}`"
            )
        if pending_count := len(listing.model_tools) - len(self._pins.get_approved_tool_names(server, listing)):
            return _ServerDiagnosis(
                ServerState.CHANGED, f"{pending_count} of its tools are new or changed", approve_hint
            )
        if self._pins.has_pending_instructions(server, listing):
            return _ServerDiagnosis(ServerState.CHANGED, "its instructions are new or changed", approve_hint)
        return _ServerDiagnosis(ServerState.RUNNING if self._pool.is_running(launch.key) else ServerState.READY)

    def _list_invalid_servers(self) -> list[ServerStatus]:
        """Return the manifests that declare a server but do not load. They are read once for each catalog change."""
        generation = self._catalog.generation
        if self._invalid_servers is None or self._invalid_servers[0] != generation:
            statuses = [
                status
                for location in self._catalog.list_locations(item_type="tool")
                if location.path.endswith((".yaml", ".yml")) and (status := self._check_manifest(location))
            ]
            self._invalid_servers = (generation, statuses)
        return self._invalid_servers[1]

    def _check_manifest(self, location: ItemLocation) -> ServerStatus | None:
        """Return an `invalid` status if the manifest at `location` declares a server and does not load."""
        try:
            bundle = self._catalog.read_bundle(location)
        except CribError:
            return None
        if not _SERVER_MANIFEST_PATTERN.search(bundle.files[bundle.main_file]):
            return None
        try:
            self._catalog.read_item(location)
        except CribError as error:
            return ServerStatus(
                id=location.id,
                source=location.space,
                tool_count=0,
                state=ServerState.INVALID,
                problem=error.message,
                hint=error.hint,
            )
        return None
