"""Builds the lists of tools, prompts and resources, and serves them in pages."""

from enum import StrEnum
from typing import NamedTuple

from toolcrib.catalog.catalog import ItemCatalog
from toolcrib.catalog.resolver import ItemResolver
from toolcrib.client_specs.reply_format import ReplyFormat
from toolcrib.json_types import JsonObject
from toolcrib.mcp.client_formats import adapt_tool_definition
from toolcrib.mcp.providers import ProviderChain
from toolcrib.mcp.replies import downgrade_definition
from toolcrib.mcp.tools import ToolHandlers
from toolcrib.storage.pagination import paginate_sequence, parse_position
from toolcrib.toolbox.calls import Caller
from toolcrib.toolbox.toolbox import Toolbox

# Some clients read only the first page, so it is large.
PAGE_SIZE = 500


class ListKind(StrEnum):
    """Each value is the key of that list in a result."""

    TOOLS = "tools"
    PROMPTS = "prompts"
    RESOURCES = "resources"
    RESOURCE_TEMPLATES = "resourceTemplates"


LIST_KINDS_BY_METHOD = {
    "tools/list": ListKind.TOOLS,
    "prompts/list": ListKind.PROMPTS,
    "resources/list": ListKind.RESOURCES,
    "resources/templates/list": ListKind.RESOURCE_TEMPLATES,
}


class ListVersion(NamedTuple):
    """Everything that the lists depend on. They can differ only if this value differs."""

    catalog_generation: int
    upstream_listing_version: int
    toolbox_generation: int
    caller: Caller


class ListSnapshot(NamedTuple):
    kind: ListKind
    # Read before `entries` is built, so that a concurrent change makes the snapshot outdated.
    version: ListVersion
    entries: list[JsonObject]

    def build_page(self, cursor: str | None, protocol_version: str, reply_format: ReplyFormat) -> JsonObject:
        page = paginate_sequence(self.entries, parse_position(cursor, "cursor"), PAGE_SIZE)
        entries = [downgrade_definition(entry, protocol_version) for entry in page.items]
        if self.kind == ListKind.TOOLS:
            entries = [adapt_tool_definition(entry, reply_format) for entry in entries]
        return {self.kind.value: entries, **build_cursor_field(page.next_position)}


class ListService:
    def __init__(
        self,
        catalog: ItemCatalog,
        resolver: ItemResolver,
        toolbox: Toolbox,
        tools: ToolHandlers,
        providers: ProviderChain,
    ) -> None:
        self._catalog = catalog
        self._resolver = resolver
        self._toolbox = toolbox
        self._list_functions = {
            ListKind.TOOLS: tools.list_definitions,
            ListKind.PROMPTS: providers.list_prompts,
            ListKind.RESOURCES: providers.list_resources,
            ListKind.RESOURCE_TEMPLATES: providers.list_resource_templates,
        }
        self._last_snapshots: dict[ListKind, ListSnapshot] = {}

    def poll_version(self, caller: Caller) -> ListVersion:
        """Return the version that includes every file change so far."""
        self._catalog.begin_operation()
        upstream_listing_version = self._resolver.get_listing_version()
        return ListVersion(self._catalog.generation, upstream_listing_version, self._toolbox.generation, caller)

    async def list_entries(self, kind: ListKind, caller: Caller) -> list[JsonObject]:
        return await self._list_functions[kind](caller)

    async def get_snapshot(self, kind: ListKind, caller: Caller, *, is_first_page: bool) -> ListSnapshot:
        """Return the whole list of `kind`. A first page rebuilds it, and later pages reuse it while it is current."""
        version = self.poll_version(caller)
        snapshot = self._last_snapshots.get(kind)
        if is_first_page or snapshot is None or snapshot.version != version:
            snapshot = ListSnapshot(kind, version, await self.list_entries(kind, caller))
            self._last_snapshots[kind] = snapshot
        return snapshot


def build_cursor_field(next_position: int | None) -> JsonObject:
    return {} if next_position is None else {"nextCursor": str(next_position)}
