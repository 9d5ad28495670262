"""Wires importing from MCP clients and connecting to them."""

from typing import TYPE_CHECKING

from toolcrib.container.base import singleton
from toolcrib.container.upstream import UpstreamContainer

if TYPE_CHECKING:
    from toolcrib.clients.connection import ClientConnector
    from toolcrib.clients.duplicates import DuplicateFinder
    from toolcrib.clients.health import ClientHealthChecker
    from toolcrib.clients.import_service import ImportService
    from toolcrib.clients.importer import ServerImporter
    from toolcrib.clients.matcher import EntryMatcher


class ClientContainer(UpstreamContainer):
    @singleton
    def entry_matcher(self) -> EntryMatcher:
        from toolcrib.clients.matcher import EntryMatcher

        return EntryMatcher(self.settings, self.project, self.project_key, self.resolver, self.signers, self.secrets)

    @singleton
    def server_importer(self) -> ServerImporter:
        from toolcrib.clients.importer import ServerImporter

        return ServerImporter(
            self.project, self.catalog, self.item_store, self.lifecycle, self.secrets, self.entry_matcher
        )

    @singleton
    def import_service(self) -> ImportService:
        from toolcrib.clients.import_service import ImportService

        return ImportService(
            self.catalog,
            self.approval_service,
            self.server_importer,
            self.api_importer,
            list_server_statuses=lambda: self.server_status.list_server_statuses(),
            default_space=self.item_store.default_space,
        )

    @singleton
    def client_connector(self) -> ClientConnector:
        from toolcrib.clients.connection import ClientConnector

        return ClientConnector(
            settings=self.settings,
            project=self.project,
            directory_key=self.directory_key,
            default_space=self.item_store.default_space,
            secrets=self.secrets,
            matcher=self.entry_matcher,
            list_server_statuses=lambda: self.server_status.list_server_statuses(),
            list_configured_variables=self._list_configured_variables,
        )

    @singleton
    def duplicate_finder(self) -> DuplicateFinder:
        from toolcrib.clients.duplicates import DuplicateFinder

        return DuplicateFinder(self.project, self.item_store.default_space, self.entry_matcher)

    @singleton
    def client_health_checker(self) -> ClientHealthChecker:
        from toolcrib.clients.health import ClientHealthChecker

        return ClientHealthChecker(
            self.project, self.item_store.default_space, self.client_connector, self.duplicate_finder
        )

    def _list_configured_variables(self) -> list[str]:
        from toolcrib.search.config import get_search_settings
        from toolcrib.swarm.config import get_swarm_settings

        swarm_variables = get_swarm_settings(self.settings).list_model_variables()
        return [get_search_settings(self.settings).api_key_env, *swarm_variables]
