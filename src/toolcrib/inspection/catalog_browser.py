"""Lists the catalog's items by id, grouped into tabs. The methods may read many files, so call them in a thread."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile

from toolcrib.catalog.catalog import ItemCatalog
from toolcrib.errors import CribError
from toolcrib.items.models import ITEM_TYPES, ItemLocation
from toolcrib.storage.pagination import OffsetPage, build_offset_page
from toolcrib.toolbox.calls import OWNER_SCOPE
from toolcrib.toolbox.toolbox import Toolbox
from toolcrib.trust.signatures import TrustStatus
from toolcrib.trust.signers import SignerTrust

# Built-in items are only in their own tab. Any other item is in the tab of its type and in `ALL_TAB`.
ALL_TAB = ""
BUILTIN_TAB = "builtin"
CATALOG_TABS = (ALL_TAB, *ITEM_TYPES, BUILTIN_TAB)


@dataclass(frozen=True)
class CatalogEntry:
    id: str
    item_type: str
    # A space, or `registry`.
    source: str
    description: str
    status: str
    tool_type: str | None = None
    # The space of another item with the same id, which this one hides.
    shadows: str | None = None


class CatalogBrowser:
    def __init__(self, catalog: ItemCatalog, toolbox: Toolbox, signers: SignerTrust) -> None:
        self._catalog = catalog
        self._toolbox = toolbox
        self._signers = signers
        self._get_cached_tabs = lru_cache(maxsize=1)(self._build_tabs)

    def count_items_by_tab(self) -> dict[str, int]:
        return {tab: len(locations) for tab, locations in self._get_tabs().items()}

    def list_entries(self, tab: str, offset: int, limit: int) -> OffsetPage[CatalogEntry]:
        locations = self._get_tabs()[tab]
        entries = [self._load_entry(location) for location in locations[offset : offset + limit]]
        return build_offset_page(entries, offset, len(locations))

    def find_by_prefix(self, tab: str, prefix: str, limit: int) -> list[CatalogEntry]:
        """Return the first `limit` entries whose id starts with `prefix`, ignoring case."""
        locations = self._get_tabs()[tab]
        prefix = prefix.casefold()
        first_index = bisect_left(locations, prefix, key=_get_sort_key)
        candidates = locations[first_index : first_index + limit]
        matches = takewhile(lambda location: _get_sort_key(location).startswith(prefix), candidates)
        return [self._load_entry(location) for location in matches]

    def _get_tabs(self) -> dict[str, list[ItemLocation]]:
        return self._get_cached_tabs(self._catalog.generation)

    def _build_tabs(self, catalog_generation: int) -> dict[str, list[ItemLocation]]:
        """Sort every item into its tabs. `catalog_generation` is only the cache key."""
        registered_tools = [
            ItemLocation(tool.name, "tool", "builtin", category="", path="")
            for tool in self._toolbox.list_tools(OWNER_SCOPE)
        ]
        tabs: dict[str, list[ItemLocation]] = {tab: [] for tab in CATALOG_TABS}
        for location in sorted([*self._catalog.list_locations(), *registered_tools], key=_get_sort_key):
            if location.space == "builtin":
                tabs[BUILTIN_TAB].append(location)
            else:
                tabs[ALL_TAB].append(location)
                tabs[location.item_type].append(location)
        return tabs

    def _load_entry(self, location: ItemLocation) -> CatalogEntry:
        identity = (location.id, location.item_type, location.space)
        # A tool that is registered in the toolbox has no files. `_build_tabs` gives it an empty path.
        if not location.path:
            description = self._toolbox.get(OWNER_SCOPE, location.id).description
            return CatalogEntry(*identity, description, TrustStatus.VERIFIED)
        try:
            item = self._catalog.read_item(location)
        except CribError as error:
            return CatalogEntry(*identity, error.message, TrustStatus.INVALID)
        return CatalogEntry(*identity, item.description, self._signers.get_item_status(item), item.tool_type)


def _get_sort_key(location: ItemLocation) -> str:
    return location.id.casefold()
