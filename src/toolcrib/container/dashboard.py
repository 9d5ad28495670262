"""Wires the services that only the dashboard uses."""

from typing import TYPE_CHECKING

from toolcrib.container.base import singleton
from toolcrib.container.serving import ServingContainer

if TYPE_CHECKING:
    from toolcrib.inspection.catalog_browser import CatalogBrowser
    from toolcrib.inspection.item_inspector import ItemInspector
    from toolcrib.inspection.listing_size import ListingSizeMeter


class DashboardContainer(ServingContainer):
    @singleton
    def catalog_browser(self) -> CatalogBrowser:
        from toolcrib.inspection.catalog_browser import CatalogBrowser

        return CatalogBrowser(self.catalog, self.toolbox, self.signers)

    @singleton
    def item_inspector(self) -> ItemInspector:
        from toolcrib.inspection.item_inspector import ItemInspector

        return ItemInspector(self.catalog, self.item_store, self.signers, self.authorizer, self.approval_service)

    @singleton
    def full_listing_meter(self) -> ListingSizeMeter:
        """Measures what `toolcrib serve --expose '*'` would add to a client's context."""
        from toolcrib.inspection.listing_size import ListingSizeMeter

        lister = self.create_tool_lister(["*"])
        return ListingSizeMeter(self.settings, self.catalog, self.resolver, self.signers, lister)
