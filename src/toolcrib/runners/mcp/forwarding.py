"""Authorizes prompt, resource and completion requests, and sends them to upstream servers."""

from contextlib import suppress

from toolcrib.catalog.catalog import ItemCatalog
from toolcrib.catalog.resolver import ItemResolver
from toolcrib.errors import CribError
from toolcrib.execution.authorizer import ToolAuthorizer
from toolcrib.execution.pipeline import ExecutionPipeline
from toolcrib.execution.runner import AuthorizedTool
from toolcrib.items.models import Item
from toolcrib.items.tool_manifest import ToolType
from toolcrib.json_types import JsonObject
from toolcrib.runners.mcp.connector import UpstreamConnection
from toolcrib.runners.mcp.gateway import UpstreamGateway
from toolcrib.runners.mcp.grants import ServerGrantChecker
from toolcrib.runners.mcp.listing_store import ListingStore
from toolcrib.runners.mcp.results import normalize_forwarded_result
from toolcrib.runners.mcp.routing import ListedServer, RoutingTable
from toolcrib.settings import Settings
from toolcrib.toolbox.calls import CallContext, Caller, ClientCallbacks
from toolcrib.trust.approvals import ApprovalRequiredError, ApprovalStore
from toolcrib.trust.decisions import ApprovalKind, RuleSettings


class RequestForwarder:
    def __init__(
        self,
        settings: Settings,
        catalog: ItemCatalog,
        resolver: ItemResolver,
        approvals: ApprovalStore,
        authorizer: ToolAuthorizer,
        pipeline: ExecutionPipeline,
        grant_checker: ServerGrantChecker,
        listing_store: ListingStore,
        gateway: UpstreamGateway,
    ) -> None:
        self._settings = settings
        self._catalog = catalog
        self._resolver = resolver
        self._approvals = approvals
        self._authorizer = authorizer
        self._pipeline = pipeline
        self._grant_checker = grant_checker
        self._listing_store = listing_store
        self._gateway = gateway

    def build_routing_table(self, caller: Caller) -> RoutingTable:
        """Update the catalog, and return the routes to the approved servers whose tools `caller` may all use."""
        self._catalog.begin_operation()
        spaces = self._authorizer.approval_spaces
        servers = {}
        for server_id in self._approvals.list_approved_subjects(spaces, ApprovalKind.GRANT, ToolType.MCP_SERVER):
            with suppress(CribError):
                server = self._resolver.resolve_item(server_id)
                if self._can_use_server(server, caller):
                    servers[server_id] = ListedServer(server, self._listing_store.read_listing(server))
        return RoutingTable(servers, self._is_directive_id, self._gateway.find_linking_server)

    async def forward_request(
        self, server: Item, method: str, params: JsonObject, caller: Caller, callbacks: ClientCallbacks
    ) -> JsonObject:
        """Return the server's masked result. The request is checked and logged like a tool call."""
        context = CallContext(f"{server.id} {method}", params, caller, callbacks)

        async def send_request(connection: UpstreamConnection) -> JsonObject:
            return await connection.session.send_caller_request(method, params, callbacks, caller)

        async def authorize_and_send() -> JsonObject:
            self._pipeline.check_policy(context, _list_rule_targets(server.id))
            result = await self._gateway.run_action(self._authorize_server(server), context, send_request)
            return normalize_forwarded_result(server.id, method, result)

        return await self._pipeline.forward_request(context, authorize_and_send)

    def _can_use_server(self, server: Item, caller: Caller) -> bool:
        rules = self._settings.get_section("rules", RuleSettings)
        return (
            server.tool_type == ToolType.MCP_SERVER
            and caller.can_use_tool(f"{server.id}.*")
            and not rules.find_deny_pattern(_list_rule_targets(server.id))
            and self._grant_checker.is_granted(server)
        )

    def _authorize_server(self, server: Item) -> AuthorizedTool:
        try:
            return self._authorizer.authorize_tool(server)
        except ApprovalRequiredError as error:
            # Only a tool call may prompt the user for an approval.
            raise CribError(error.code, error.message, error.hint, **error.details) from None

    def _is_directive_id(self, name: str) -> bool:
        return bool(self._catalog.list_locations(name, "directive"))


def _list_rule_targets(server_id: str) -> list[str]:
    """Return the ids to check against the user's rules for a server's prompts and resources."""
    return [f"{server_id}.*", server_id]
