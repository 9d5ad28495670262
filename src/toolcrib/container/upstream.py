"""Wires upstream MCP servers and HTTP APIs."""

from typing import TYPE_CHECKING

from toolcrib.container.base import singleton
from toolcrib.container.lifecycle import LifecycleContainer
from toolcrib.json_types import JsonObject
from toolcrib.toolbox.providers import PromptResourceProvider

if TYPE_CHECKING:
    from toolcrib.runners.http.importer import ApiImporter
    from toolcrib.runners.mcp.forwarding import RequestForwarder
    from toolcrib.runners.mcp.gateway import UpstreamGateway
    from toolcrib.runners.mcp.grants import ServerGrantChecker
    from toolcrib.runners.mcp.launch import LaunchResolver
    from toolcrib.runners.mcp.listing_store import ListingStore
    from toolcrib.runners.mcp.login import LoginService
    from toolcrib.runners.mcp.pins import DefinitionPins
    from toolcrib.runners.mcp.pool import ConnectionPool
    from toolcrib.runners.mcp.status import ServerStatusService


class UpstreamContainer(LifecycleContainer):
    @singleton
    def definition_pins(self) -> DefinitionPins:
        from toolcrib.runners.mcp.pins import DefinitionPins

        return DefinitionPins(self.approvals, self.authorizer)

    @singleton
    def listing_store(self) -> ListingStore:
        from toolcrib.runners.mcp.listing_store import ListingStore

        return ListingStore(self.settings, self.resolver, self.authorizer, self.definition_pins)

    @singleton
    def launch_resolver(self) -> LaunchResolver:
        from toolcrib.runners.mcp.launch import LaunchResolver

        return LaunchResolver(self.settings, self.project, self.secrets, self.authorizer)

    @singleton
    def server_grant_checker(self) -> ServerGrantChecker:
        from toolcrib.runners.mcp.grants import ServerGrantChecker

        return ServerGrantChecker(self.catalog, self.signers, self.approvals, self.authorizer)

    @singleton
    def upstream_pool(self) -> ConnectionPool:
        from toolcrib.runners.mcp.connector import ServerConnector
        from toolcrib.runners.mcp.pool import ConnectionPool

        connector = ServerConnector(self.settings, self.project, self.authorizer, self.listing_store)
        return ConnectionPool(self.settings, connector, self.listing_store, self.server_grant_checker)

    @singleton
    def upstream_gateway(self) -> UpstreamGateway:
        from toolcrib.runners.mcp.gateway import UpstreamGateway

        return UpstreamGateway(self.launch_resolver, self.upstream_pool)

    @singleton
    def upstream_forwarder(self) -> RequestForwarder:
        from toolcrib.runners.mcp.forwarding import RequestForwarder

        return RequestForwarder(
            self.settings,
            self.catalog,
            self.resolver,
            self.approvals,
            self.authorizer,
            self.pipeline,
            self.server_grant_checker,
            self.listing_store,
            self.upstream_gateway,
        )

    @singleton
    def upstream_provider(self) -> PromptResourceProvider:
        from toolcrib.runners.mcp.provider import UpstreamProvider

        return UpstreamProvider(lambda: self.upstream_forwarder)

    @singleton
    def login_service(self) -> LoginService:
        from toolcrib.runners.mcp.login import LoginService

        return LoginService(
            self.settings, self.resolver, self.authorizer, self.upstream_gateway, self.upstream_pool, self.listing_store
        )

    @singleton
    def server_status(self) -> ServerStatusService:
        from toolcrib.runners.mcp.status import ServerStatusService

        return ServerStatusService(
            self.catalog,
            self.resolver,
            self.server_grant_checker,
            self.launch_resolver,
            self.listing_store,
            self.definition_pins,
            self.upstream_pool,
        )

    @singleton
    def api_importer(self) -> ApiImporter:
        from toolcrib.runners.http.importer import ApiImporter

        return ApiImporter(self.catalog, self.resolver, self.item_store, self.lifecycle, self.secrets)

    def check_servers_health(self) -> JsonObject:
        return self.server_status.build_health_report()
