"""Selects and names the tools that a client sees directly, beside the four operations."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from toolcrib.catalog.catalog import ItemCatalog
from toolcrib.catalog.resolver import ItemResolver
from toolcrib.errors import CribError
from toolcrib.items.disk import get_stat_fingerprint
from toolcrib.items.models import Item, ItemLocation
from toolcrib.items.tool_types.spec import get_tool_spec, list_tool_aliases
from toolcrib.json_types import JsonObject
from toolcrib.settings import Settings
from toolcrib.toolbox.calls import Caller, matches_any_pattern
from toolcrib.toolbox.toolbox import RegisteredTool, Toolbox, get_listed_name
from toolcrib.trust.decisions import RuleSettings
from toolcrib.trust.signatures import TrustStatus, Verification, verify_bundle
from toolcrib.trust.signers import SignerTrust

# The definition of a single-file script never depends on an upstream server's tool list.
_SCRIPT_SUFFIXES = (".py", ".sh", ".js")


class ListedTool(NamedTuple):
    id: str
    # In MCP's wire form.
    definition: JsonObject
    # The ids of the upstream tool that it renames.
    aliases: Sequence[str] = ()


class _CachedItem(NamedTuple):
    """The tools of one item, which are valid while `fingerprint` is unchanged."""

    fingerprint: object
    verification: Verification
    tools: Sequence[ListedTool] = ()


class _NameCandidates(NamedTuple):
    """The names under which a tool can be listed, in order of preference."""

    short: str
    qualified: str
    hashed: str


class ToolLister:
    """Lists the tools that match `patterns`, those in an item that a pattern names, and those registered in `scope`.

    No tool is listed under one of `reserved_names`.
    """

    def __init__(
        self,
        settings: Settings,
        catalog: ItemCatalog,
        resolver: ItemResolver,
        signers: SignerTrust,
        toolbox: Toolbox,
        patterns: Sequence[str],
        scope: str | None,
        reserved_names: Collection[str],
    ) -> None:
        self._settings = settings
        self._catalog = catalog
        self._resolver = resolver
        self._signers = signers
        self._toolbox = toolbox
        self._patterns = patterns
        # The text before the first wildcard: `git.` for `git.*`.
        self._literal_prefixes = [re.split(r"[*?[]", pattern)[0] for pattern in patterns]
        self._scope = scope
        self._reserved_names = reserved_names
        self._items_by_path: dict[str, _CachedItem] = {}

    def list_tools(self, caller: Caller) -> dict[str, ListedTool]:
        """Return the tools by listed name. The first call reads every item that may match, so run it in a thread."""
        rules = self._settings.get_section("rules", RuleSettings)
        tools_by_id = {tool.id: tool for tool in (*self._list_item_tools(), *self._list_registered_tools(caller))}
        allowed_tools = [
            tool
            for tool_id, tool in sorted(tools_by_id.items())
            if caller.can_use_tool(tool_id) and not rules.find_deny_pattern([tool_id, *tool.aliases])
        ]
        return {
            name: tool._replace(definition=tool.definition | {"name": name})
            for name, tool in zip(self._choose_names(allowed_tools), allowed_tools, strict=True)
        }

    def _choose_names(self, tools: list[ListedTool]) -> Iterator[str]:
        """Yield the first name of each tool that is unique: its short name, its full id, or its id with a hash."""
        all_candidates = [
            # A name with a colon is not valid for clients, so `get_listed_name` appends a hash to it.
            _NameCandidates(*map(get_listed_name, (tool.definition["name"], tool.id, f"{tool.id}:")))
            for tool in tools
        ]
        name_counts = Counter(list(self._reserved_names))
        qualified_name_counts = name_counts.copy()
        for candidates in all_candidates:
            name_counts.update(set(candidates))
            qualified_name_counts[candidates.qualified] += 1
        for candidates in all_candidates:
            if name_counts[candidates.short] == 1:
                yield candidates.short
            elif qualified_name_counts[candidates.qualified] == 1:
                yield candidates.qualified
            else:
                yield candidates.hashed

    def _list_registered_tools(self, caller: Caller) -> Iterator[ListedTool]:
        # A bare `*` means the user's own tools, without dozens of built-in ones.
        patterns = [pattern for pattern in self._patterns if pattern != "*"]
        # The first scope has priority, so its tools come last and replace the others.
        for scope in reversed(caller.scopes):
            for tool in self._toolbox.list_tools(scope):
                is_in_listed_scope = self._scope and self._toolbox.find_tool([self._scope], tool.name)
                if is_in_listed_scope or matches_any_pattern(tool.name, patterns):
                    yield ListedTool(tool.name, tool.get_definition())

    def _list_item_tools(self) -> list[ListedTool]:
        if not self._patterns:
            return []
        items_by_path = {
            location.path: item
            for location in self._catalog.list_locations()
            if self._may_match(location) and not self._is_shadowed(location) and (item := self._load_item(location))
        }
        self._items_by_path = items_by_path
        # A signer can lose the user's trust while the files stay the same.
        return [
            tool
            for item in items_by_path.values()
            if self._signers.get_trust_status(*item.verification) == TrustStatus.VERIFIED
            for tool in item.tools
        ]

    def _may_match(self, location: ItemLocation) -> bool:
        """Return True if a pattern could match the item or one of its child tools. The item is not read."""
        if location.item_type == "knowledge" or location.space == "builtin":
            return False
        child_prefix = f"{location.id}."
        return any(
            child_prefix.startswith(prefix) or prefix.startswith(child_prefix) for prefix in self._literal_prefixes
        )

    def _is_shadowed(self, location: ItemLocation) -> bool:
        return self._catalog.list_locations(location.id, location.item_type)[:1] != [location]

    def _load_item(self, location: ItemLocation) -> _CachedItem | None:
        """Return the item's matching tools, or None if it is invalid, untrusted or blocked.

        None is not cached, because the item can become listable while its files stay the same.
        """
        listing_version = 0 if location.path.endswith(_SCRIPT_SUFFIXES) else self._resolver.get_listing_version()
        fingerprint = (get_stat_fingerprint(location.path), listing_version)
        cached_item = self._items_by_path.get(location.path)
        if cached_item and cached_item.fingerprint == fingerprint:
            return cached_item
        try:
            item = self._catalog.read_item(location, cache=False)
            # A description enters every conversation, so only those of trusted signers are listed.
            verification = verify_bundle(item.bundle, item.signature_line)
            match self._signers.get_trust_status(*verification):
                case TrustStatus.UNSIGNED | TrustStatus.MODIFIED:
                    return _CachedItem(fingerprint, verification)
                case TrustStatus.VERIFIED:
                    return _CachedItem(fingerprint, verification, self._select_matching_tools(item))
                case _:
                    return None
        except CribError:
            return None

    def _select_matching_tools(self, item: Item) -> list[ListedTool]:
        tools = list(self._resolver.get_child_tools(item).values()) or [self._resolver.inherit_upstream_schema(item)]
        return [
            _build_listed_tool(tool)
            for tool in tools
            if (item.id in self._patterns or matches_any_pattern(tool.id, self._patterns)) and _is_listable(tool)
        ]


def _is_listable(item: Item) -> bool:
    if item.listing and (item.listing.is_pending or item.listing.is_app_only):
        return False
    return item.tool_type is not None and get_tool_spec(item).is_listable


def _build_listed_tool(tool: Item) -> ListedTool:
    short_name = tool.id.partition(".")[2] or tool.id
    own_definition = RegisteredTool(
        short_name, tool.description, tool.schema, handler=None, destructive=tool.manifest.destructive
    ).get_definition()
    upstream_definition = tool.listing.definition if tool.listing else {}
    # A server's own tool is listed as the server defines it. The manifest of an `mcp_tool` overrides that definition.
    definition = (own_definition | upstream_definition) if tool.parent else (upstream_definition | own_definition)
    return ListedTool(tool.id, definition, list_tool_aliases(tool))
