"""Finds and fetches the items that a tool depends on: its executor, and the tools that a workflow calls."""

from contextlib import suppress
from typing import NamedTuple

from toolcrib.catalog.item_store import ItemStore
from toolcrib.catalog.resolver import ItemResolver
from toolcrib.errors import CribError, ErrorCode
from toolcrib.items.models import ID_PATTERN, Item, ItemLocation
from toolcrib.items.signature_line import detach_signature
from toolcrib.items.tool_manifest import PermissionKind
from toolcrib.registry.origins.base import FetchedItem, ItemOrigin

_MAX_ITEMS_PER_INSTALL = 2000


class ItemDependency(NamedTuple):
    id: str
    # In order of preference. The tool `a.b` is inside the tool `a`, or else inside the skill `a`.
    item_types: tuple[str, ...]
    is_executor: bool


class DependencyResolver:
    def __init__(self, resolver: ItemResolver, item_store: ItemStore) -> None:
        self._resolver = resolver
        self._item_store = item_store

    def list_dependencies(self, item: Item) -> list[ItemDependency]:
        """Return the direct dependencies that are not built in.

        In `permissions.tools`, `github.*` is a dependency on `github`, but `resize_*` names no single item.
        """
        if item.item_type != "tool":
            return []
        dependencies = []
        # This fails for a script that names no executor and matches no runtime. Validation reports that later.
        with suppress(CribError):
            dependencies.append(ItemDependency(self._resolver.get_executor_id(item), ("tool",), is_executor=True))
        for pattern in item.permissions.get(PermissionKind.TOOLS, ()):
            parent_id, dot, _ = pattern.partition(".")
            item_types = ("tool", "directive") if dot else ("tool",)
            dependencies.append(ItemDependency(parent_id, item_types, is_executor=False))
        return [
            dependency
            for dependency in dict.fromkeys(dependencies)
            if ID_PATTERN.fullmatch(dependency.id)
            and dependency.id != item.id
            and not self._resolver.is_reserved_id(dependency.id)
        ]

    def fetch_dependencies(
        self, origin: ItemOrigin, requested_items: list[FetchedItem], space: str
    ) -> tuple[list[FetchedItem], list[str]]:
        """Return `requested_items` followed by the transitive dependencies that `space` lacks, and warnings."""
        fetched_items = list(requested_items)
        visited_keys = {fetched.key for fetched in requested_items}
        warnings = []
        # The list grows during the loop, which makes this a breadth-first traversal.
        for dependent in fetched_items:
            for dependency in self.list_dependencies(dependent.item):
                is_visited = any((dependency.id, item_type) in visited_keys for item_type in dependency.item_types)
                if is_visited or self._find_locations(dependency, space):
                    continue
                visited_keys.add((dependency.id, dependency.item_types[0]))
                if self._would_shadow_user_item(origin, dependency):
                    warnings.append(f"{dependent.item.id} will use your own {dependency.id}, from the user space")
                elif fetched := _fetch_dependency(origin, dependency, dependent.item):
                    fetched_items.append(fetched)
                else:
                    warnings.append(f"{dependent.item.id} uses {dependency.id}, which {origin.name} does not have")
            if len(fetched_items) > _MAX_ITEMS_PER_INSTALL:
                message = f"this would install over {_MAX_ITEMS_PER_INSTALL} items"
                raise CribError(ErrorCode.LIMIT, message, "install fewer at a time")
        return fetched_items, warnings

    def _find_locations(self, dependency: ItemDependency, space: str) -> list[ItemLocation]:
        return [
            location
            for item_type in dependency.item_types
            if (location := self._item_store.find_writable_location(dependency.id, item_type, space))
        ]

    def _would_shadow_user_item(self, origin: ItemOrigin, dependency: ItemDependency) -> bool:
        """Return True if the user space has an item with this id that did not come from `origin`."""
        for location in self._find_locations(dependency, "user"):
            stored_bundle = self._item_store.read_stored_item(location).bundle
            if not origin.has_supplied(detach_signature(stored_bundle).bundle):
                return True
        return False


def _fetch_dependency(origin: ItemOrigin, dependency: ItemDependency, dependent: Item) -> FetchedItem | None:
    """Return None if `origin` lacks a called tool. Raise `not_found` if it lacks an executor."""
    for item_type in dependency.item_types:
        try:
            return origin.fetch_item(dependency.id, item_type)
        except CribError as error:
            if error.code != ErrorCode.NOT_FOUND:
                raise
    if dependency.is_executor:
        message = f"{dependent.id} is run by {dependency.id}, which {origin.name} does not have"
        raise CribError(ErrorCode.NOT_FOUND, message, f"have its author publish {dependency.id} too")
    return None
