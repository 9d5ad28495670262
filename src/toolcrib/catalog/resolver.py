"""Resolves an id to its item, the tools inside the item, and its chain of executors."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple, Protocol

from toolcrib.catalog.catalog import ItemCatalog
from toolcrib.errors import CribError, ErrorCode, ValidationProblem, build_invalid_item_error
from toolcrib.formatting import truncate_text
from toolcrib.items.languages import LANGUAGES
from toolcrib.items.models import ITEM_TYPES, PRIMITIVES, Item, validate_id
from toolcrib.items.skills import parse_skill_scripts
from toolcrib.items.tool_manifest import ToolType
from toolcrib.items.tool_types.spec import get_tool_spec
from toolcrib.settings import Settings
from toolcrib.storage.cache import LruCache
from toolcrib.storage.files import write_atomically
from toolcrib.toolbox.calls import OWNER_SCOPE, Caller
from toolcrib.toolbox.toolbox import Toolbox

# Comparing a mistyped id with more ids than this would delay other calls.
_MAX_SUGGESTION_CANDIDATES = 3000
_MIN_SUGGESTION_SIMILARITY = 0.8
_MAX_CACHED_PARENTS = 256


class ExecutorChain(NamedTuple):
    # Nearest first.
    executors: tuple[Item, ...]
    # The id in `PRIMITIVES` that ends the chain. It is implemented by Toolcrib, and is not an item.
    primitive: str


class ChildToolSource(Protocol):
    """The methods of `ToolRunner` that the resolver uses."""

    def list_child_tools(self, item: Item) -> list[Item]: ...

    def get_child_tool(self, item: Item, tool_id: str) -> Item | None: ...

    def inherit_schema(self, item: Item, executors: tuple[Item, ...]) -> Item: ...


class ItemResolver:
    def __init__(
        self, settings: Settings, catalog: ItemCatalog, toolbox: Toolbox, get_runner: Callable[[Item], ChildToolSource]
    ) -> None:
        self._catalog = catalog
        self._toolbox = toolbox
        self._get_runner = get_runner
        # Each value holds the listing version or the catalog generation at which it was computed.
        self._child_tools: LruCache[Item, tuple[int, dict[str, Item]]] = LruCache(_MAX_CACHED_PARENTS)
        self._tools_by_type: dict[ToolType, tuple[int, list[Item]]] = {}
        self._listing_version_file = settings.state_directory / "listings.changed"

    def resolve_item(
        self, item_id: str, item_type: str = "tool", space: str | None = None, caller: Caller | None = None
    ) -> Item:
        """Return an item on disk, or a tool inside one. `caller` only limits the ids that an error suggests."""
        parent_id, dot, _ = item_id.partition(".")
        validate_id(parent_id if parent_id and item_type == "tool" else item_id)
        if not dot:
            if location := self._catalog.locate_item(item_id, item_type, space):
                return self._catalog.read_item(location)
        else:
            for parent_type in ("tool", "directive"):
                location = self._catalog.locate_item(parent_id, parent_type, space)
                if location and (child := self._get_child_tool(self._catalog.read_item(location), item_id)):
                    return child
        raise self.build_not_found_error(item_id, item_type, caller)

    def resolve_tool(self, tool_id: str, caller: Caller) -> Item:
        """Return the registered tool or the item that `caller` runs as `tool_id`. Raise `denied` if out of scope."""
        registered_tool = self._toolbox.find_tool(caller.scopes, tool_id)
        if not caller.can_use_tool(registered_tool.name if registered_tool else tool_id):
            raise caller.build_denied_error(f"use {truncate_text(tool_id)}")
        if registered_tool:
            return registered_tool.item
        if self.is_registered_only(tool_id):
            raise caller.build_denied_error(f"use {tool_id} here")
        return self.inherit_upstream_schema(self.resolve_item(tool_id, caller=caller))

    def resolve_visible_item(self, item_id: str, item_type: str | None, space: str | None, caller: Caller) -> Item:
        """Return the item if `caller` may see it. If `item_type` is None, only one type may have `item_id`."""
        if item_type:
            item_types = [item_type]
        else:
            item_types = [name for name in ITEM_TYPES if self._catalog.list_locations(item_id, name, space)]
            if not item_types and "." in item_id:
                item_types = ["tool"]
        visible_types = [name for name in item_types if caller.can_see_item(name, item_id)]
        if len(visible_types) > 1:
            message = f"{item_id} is both a {' and a '.join(visible_types)}"
            raise CribError(ErrorCode.INVALID, message, "say which with `item_type`")
        if visible_types:
            item = self.resolve_item(item_id, visible_types[0], space, caller)
            if caller.can_see_item(item.item_type, item.id, item.layer):
                return item
        raise self.build_not_found_error(item_id, item_type, caller)

    def find_runnable_item(self, item_id: str, item_type: str | None, caller: Caller) -> Item | None:
        """Return what `caller` would run as `item_id`. Without `item_type`, a tool shadows a directive."""
        if item_type in (None, "tool", "script"):
            with suppress(CribError):
                return self.resolve_tool(item_id, caller)
        if item_type or not self._catalog.list_locations(item_id, "tool"):
            with suppress(CribError):
                return self.resolve_visible_item(item_id, item_type or "directive", None, caller)
        return None

    def infer_item_type(self, item_id: str) -> str:
        """Return the type of the items with `item_id` if they all have the same one, and otherwise `tool`."""
        item_types = {location.item_type for location in self._catalog.list_locations(item_id)}
        return item_types.pop() if len(item_types) == 1 else "tool"

    def build_not_found_error(self, item_id: str, item_type: str | None, caller: Caller | None = None) -> CribError:
        """Return a `not_found` error whose hint suggests a similar id within the scope of `caller`."""
        candidates = self._list_suggestion_candidates(item_id, caller) if caller else []
        other_types = {candidate_type for name, candidate_type in candidates if name == item_id} - {item_type}
        ids_by_lowercase = {
            name.lower(): name
            for name, candidate_type in candidates
            if name != item_id and item_type in (None, candidate_type)
        }
        hint = "use `search` to find its id, or create it"
        if other_types:
            hint = f"it is a {other_types.pop()}: pass that as `item_type`"
        elif similar_id := _find_similar_id(item_id.lower(), ids_by_lowercase):
            hint = f"did you mean {ids_by_lowercase[similar_id]}? If not, {hint}"
        return CribError(ErrorCode.NOT_FOUND, f"there is no {item_type or 'item'} named {truncate_text(item_id)}", hint)

    def is_reserved_id(self, tool_id: str) -> bool:
        """Return True if `tool_id` belongs to a primitive, a built-in tool or a built-in runtime."""
        return bool(
            tool_id in PRIMITIVES
            or self._toolbox.find_tool([OWNER_SCOPE], tool_id)
            or self._catalog.list_locations(tool_id, "tool", "builtin")
        )

    def is_registered_only(self, tool_id: str) -> bool:
        """Return True if some toolbox scope has `tool_id` and no item on disk does."""
        is_registered = self._toolbox.find_tool(self._toolbox.list_scopes(), tool_id) is not None
        return is_registered and not self._catalog.list_locations(tool_id, "tool")

    def resolve_executor_chain(self, item: Item) -> ExecutorChain:
        """Return the executor of `item`, the executor of that, and so on, up to a primitive.

        Raise `invalid` for a missing executor, an executor of the wrong type, or a cycle.
        """
        executors: list[Item] = []
        current = item
        while True:
            executor_id = self.get_executor_id(current)
            executor = None if executor_id in PRIMITIVES else self._resolve_executor(item, current, executor_id)
            executor_type = executor.tool_type if executor else executor_id
            if executor_type not in get_tool_spec(current).allowed_executors:
                cause = f"{executor_id} cannot run {current.id}, which is a tool of type {current.tool_type}"
                raise _build_executor_error(item, cause)
            if executor is None:
                return ExecutorChain(tuple(executors), executor_id)
            visited_ids = [tool.id for tool in (item, *executors)]
            if executor_id in visited_ids:
                cause = f"the executors form a cycle: {' -> '.join([*visited_ids, executor_id])}"
                raise _build_executor_error(item, cause)
            executors.append(executor)
            current = executor

    def get_executor_id(self, item: Item) -> str:
        """Return the `executor` in the manifest of `item`, else the default for its type."""
        if executor_id := item.manifest.executor or get_tool_spec(item).get_default_executor(item):
            return executor_id
        entrypoint = item.config["entrypoint"]
        if runtime_id := self.find_runtime_for_file(entrypoint):
            return runtime_id
        cause = f"no runtime runs {entrypoint}: name an `executor`, or add a `runtime` with its extension"
        raise _build_executor_error(item, cause)

    def find_runtime_for_file(self, file_name: str) -> str | None:
        """Return the id of the runtime that declares the extension of `file_name`."""
        for runtime in self.list_tools_of_type(ToolType.RUNTIME):
            if any(file_name.endswith("." + suffix.lstrip(".")) for suffix in runtime.config.get("extensions", ())):
                return runtime.id
        return None

    def inherit_upstream_schema(self, item: Item) -> Item:
        """Return a renamed upstream tool with the schema that it inherits, and any other item unchanged."""
        if item.parent or item.tool_type is None or not get_tool_spec(item).is_executor_proxy:
            return item
        return self._get_runner(item).inherit_schema(item, self.resolve_executor_chain(item).executors)

    def get_child_tools(self, item: Item) -> dict[str, Item]:
        """Return the scripts of a skill, the operations of an API or the tools of a server, by id."""
        spec = get_tool_spec(item) if item.tool_type else None
        is_skill = item.item_type == "directive" and item.bundle.is_directory
        if not (is_skill or (spec and spec.has_child_tools)):
            return {}
        listing_version = self.get_listing_version() if spec and spec.depends_on_listing else 0
        cached = self._child_tools.get(item)
        if cached and cached[0] == listing_version:
            return cached[1]
        children = parse_skill_scripts(item)[0] if is_skill else self._get_runner(item).list_child_tools(item)
        children_by_id = {child.id: child for child in children}
        self._child_tools.put(item, (listing_version, children_by_id))
        return children_by_id

    def invalidate_listings(self) -> None:
        """Signal to every process that the tool list of some upstream server has changed."""
        write_atomically(self._listing_version_file, b"")

    def get_listing_version(self) -> int:
        """Return a number that changes with each `invalidate_listings`."""
        try:
            file_status = os.stat(self._listing_version_file)
        except FileNotFoundError:
            return 0
        # Each write replaces the file, so the inode differs even if two writes have the same timestamp.
        return file_status.st_ctime_ns + file_status.st_ino

    def list_tools_of_type(self, tool_type: ToolType) -> list[Item]:
        """Return the valid, unshadowed tools of `tool_type`. Reads every manifest once for each catalog change."""
        generation = self._catalog.generation
        cached = self._tools_by_type.get(tool_type)
        if cached is None or cached[0] != generation:
            cached = self._tools_by_type[tool_type] = (generation, list(self._read_tools_of_type(tool_type)))
        return cached[1]

    def _list_suggestion_candidates(self, item_id: str, caller: Caller) -> list[tuple[str, str]]:
        """Return the ids that `caller` may see, each with its item type."""
        locations = self._catalog.list_locations()
        if len(locations) > _MAX_SUGGESTION_CANDIDATES:
            locations = [*self._catalog.list_locations(item_id), *self._catalog.find_case_conflicts(item_id)]
        if caller.read_layers is not None or caller.parent is not None:
            # A note's layer is known only after reading it, so no note is suggested to a restricted caller.
            locations = [location for location in locations if location.item_type != "knowledge"]
        candidates = [(location.id, location.item_type) for location in locations]
        candidates += [(tool.name, "tool") for scope in caller.scopes for tool in self._toolbox.list_tools(scope)]
        return [(name, item_type) for name, item_type in candidates if caller.can_see_item(item_type, name)]

    def _get_child_tool(self, parent: Item, tool_id: str) -> Item | None:
        if parent.tool_type and get_tool_spec(parent).has_child_tools:
            return self._get_runner(parent).get_child_tool(parent, tool_id)
        return self.get_child_tools(parent).get(tool_id)

    def _read_tools_of_type(self, tool_type: ToolType) -> Iterator[Item]:
        script_suffixes = tuple(LANGUAGES.values())
        for location in self._catalog.list_locations(item_type="tool"):
            if location.path.endswith(script_suffixes):
                continue
            with suppress(CribError):
                # The substring test avoids parsing most manifests.
                bundle = self._catalog.read_bundle(location)
                may_match = tool_type.encode() in bundle.files[bundle.main_file]
                if may_match and self._catalog.locate_item(location.id, "tool") == location:
                    item = self._catalog.read_item(location)
                    if item.tool_type == tool_type:
                        yield item

    def _resolve_executor(self, item: Item, current: Item, executor_id: str) -> Item:
        """Return the executor of `current`, which is `item` or a tool in its chain."""
        if current.parent and current.parent.id == executor_id:
            return current.parent
        # A project is untrusted input, so it never supplies the executor of a tool in the user space.
        spaces = ("builtin", "project", "user") if current.space == "project" else ("builtin", "user")
        for space in spaces:
            if location := self._catalog.locate_item(executor_id, "tool", space):
                return self._catalog.read_item(location)
        # `item` may not be on disk yet. Returning it makes the caller report a cycle, not a missing executor.
        if executor_id == item.id:
            return item
        raise _build_executor_error(item, f"the executor {executor_id} of {current.id} does not exist")


def _find_similar_id(item_id: str, candidates: Iterable[str]) -> str | None:
    # Only an error needs this module, so it stays out of start-up.
    from difflib import get_close_matches

    return next(iter(get_close_matches(item_id, candidates, 1, _MIN_SUGGESTION_SIMILARITY)), None)


def _build_executor_error(item: Item, cause: str) -> CribError:
    """Return an `invalid` error at the `executor` line of the item's manifest or comment header."""
    lines = enumerate(item.bundle.read_text().splitlines(), 1)
    line_number = next((number for number, line in lines if line.lstrip("#/ ").startswith("executor")), None)
    return build_invalid_item_error(item.id, [ValidationProblem(item.bundle.main_file, line_number, cause)])
