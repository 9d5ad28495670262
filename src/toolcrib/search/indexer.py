"""Keeps a project's search index synchronized with its items and its registered tools.

Processes share the index, and a process that watches the files reads an item again only when it is edited. An outdated
entry would therefore never be corrected, so each update is checked again inside the transaction that writes it.
"""

import hashlib
import os
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from toolcrib.catalog.catalog import ItemCatalog
from toolcrib.catalog.resolver import ItemResolver
from toolcrib.errors import CribError, ErrorCode
from toolcrib.items.disk import get_stat_fingerprint
from toolcrib.items.links import list_links
from toolcrib.items.models import ID_PATTERN, Item, ItemLocation, validate_id
from toolcrib.items.tool_types.spec import get_tool_spec
from toolcrib.search.document import SearchDocument
from toolcrib.search.index import SearchIndex
from toolcrib.search.index_store import OwnerUpdate, OwnerUpdates
from toolcrib.search.item_documents import (
    REGISTERED_TOOL_PREFIX,
    build_invalid_item_document,
    build_item_documents,
    build_registered_tool_document,
)
from toolcrib.toolbox.calls import OWNER_SCOPE
from toolcrib.toolbox.toolbox import Toolbox
from toolcrib.trust.projects import ProjectDirectory

# Takes the finished and the total number of items.
type ProgressCallback = Callable[[int, int], None]

_ITEMS_PER_TRANSACTION = 1000


class _IndexedFileState(NamedTuple):
    """What the index stores as the owner version of an item."""

    stat_fingerprint: str
    # Set for a tool whose documents also depend on an upstream server's listing, which is its list of tools.
    listing_version: str = ""
    # A note's links, each as ` type:target `, so that finding backlinks reads no file.
    links: str = ""

    def to_version(self) -> str:
        return "\t".join(self)

    @classmethod
    def from_version(cls, version: str) -> _IndexedFileState:
        return cls(*version.rsplit("\t", 2))


class _SourceVersions(NamedTuple):
    """Everything that can outdate an entry, apart from a change to the item's files."""

    index_generation: int
    listing_version: int
    toolbox_generation: int


class ItemIndexer:
    def __init__(
        self,
        index: SearchIndex,
        catalog: ItemCatalog,
        resolver: ItemResolver,
        toolbox: Toolbox,
        project: Path,
        project_directory: ProjectDirectory,
    ) -> None:
        self._index = index
        self._catalog = catalog
        self._resolver = resolver
        self._toolbox = toolbox
        self._project = project
        self._project_directory = project_directory
        # A copy of `index.get_owner_versions()`.
        self._owner_versions: dict[str, str] = {}
        # None unless the last sync completed.
        self._synced_versions: _SourceVersions | None = None
        # The index generation at the last completed sync.
        self._populated_generation: int | None = None
        self._is_closed = False
        self._lock = threading.Lock()

    def sync_index(self, report_progress: ProgressCallback | None = None) -> None:
        """Index what has changed. If files are watched, the cost after the first call is proportional to the change."""
        with self._lock:
            # Files may have changed while this thread waited for the lock, so the catalog must look again.
            self._catalog.begin_operation()
            current = _SourceVersions(
                self._index.get_generation(), self._resolver.get_listing_version(), self._toolbox.generation
            )
            previous = self._synced_versions
            self._synced_versions = None
            paths = self._catalog.pop_changed_paths()
            # `paths` is None if the catalog cannot tell what changed. A full sync then compares every item.
            if paths is None or previous is None or previous.index_generation != current.index_generation:
                self._owner_versions = self._index.get_owner_versions()
                paths = self._find_outdated_paths()
                self._index_registered_tools()
            else:
                if previous.listing_version != current.listing_version:
                    paths |= self._find_listing_dependent_paths()
                if previous.toolbox_generation != current.toolbox_generation:
                    self._index_registered_tools()
            self._index_items(paths, report_progress)
            self._synced_versions = current
            self._populated_generation = current.index_generation

    def was_index_recreated(self) -> bool:
        """Return True if the index was found missing or corrupt since the last sync, and so is empty."""
        return self._index.get_generation() != self._populated_generation

    def list_backlinks(self, item_id: str) -> list[tuple[str, ItemLocation]]:
        """Return the link type and the note for each link to `item_id`, as of the last sync."""
        with self._lock:
            versions = {path: version for path, version in self._owner_versions.items() if f":{item_id} " in version}
        backlinks = []
        for path, version in versions.items():
            location = self._catalog.get_location_by_path(path)
            for link in _IndexedFileState.from_version(version).links.split():
                link_type, target_id = link.split(":")
                if location and target_id == item_id:
                    backlinks.append((link_type, location))
        return backlinks

    def close(self) -> None:
        self._is_closed = True

    def _find_outdated_paths(self) -> set[str]:
        """Return the paths of the items that were added, changed or removed since they were indexed."""
        existing_paths = {location.path for location in self._catalog.list_locations()}
        indexed_paths = {owner for owner in self._owner_versions if not owner.startswith(REGISTERED_TOOL_PREFIX)}
        listing_version = self._resolver.get_listing_version()
        changed_paths = {
            path
            for path in existing_paths & indexed_paths
            if not _is_version_current(path, self._owner_versions[path], listing_version)
        }
        return changed_paths | (existing_paths ^ indexed_paths)

    def _find_listing_dependent_paths(self) -> set[str]:
        return {
            path
            for path, version in self._owner_versions.items()
            if _IndexedFileState.from_version(version).listing_version
        }

    def _index_registered_tools(self) -> None:
        # Other processes register other tools in the same index, so none is removed. `VisibilityFilter` hides them.
        updates = {}
        for tool in self._toolbox.list_tools(OWNER_SCOPE):
            owner = REGISTERED_TOOL_PREFIX + tool.name
            version = hashlib.sha256(tool.description.encode()).hexdigest()
            if self._owner_versions.get(owner) != version:
                updates[owner] = OwnerUpdate(version, [build_registered_tool_document(tool)])
        self._record_versions(self._index.update_documents(updates))

    def _index_items(self, paths: Collection[str], report_progress: ProgressCallback | None) -> None:
        # Insertion order breaks ties in a ranking, so it must be deterministic.
        sorted_paths = sorted(paths)
        for start in range(0, len(sorted_paths), _ITEMS_PER_TRANSACTION):
            batch = sorted_paths[start : start + _ITEMS_PER_TRANSACTION]
            self._record_versions(self._index.update_documents(self._read_updates(batch), self._revalidate_updates))
            if report_progress:
                report_progress(start + len(batch), len(sorted_paths))

    def _record_versions(self, updates: OwnerUpdates) -> None:
        for owner, update in updates.items():
            if update:
                self._owner_versions[owner] = update.version
            else:
                self._owner_versions.pop(owner, None)

    def _revalidate_updates(self, updates: OwnerUpdates) -> OwnerUpdates:
        """Read again each item that changed after `updates` were read. No other process can write meanwhile."""
        listing_version = self._resolver.get_listing_version()
        stale_paths = [path for path, update in updates.items() if _is_update_stale(path, update, listing_version)]
        if stale_paths:
            self._catalog.invalidate()
        return {**updates, **self._read_updates(stale_paths)}

    def _read_updates(self, paths: list[str]) -> OwnerUpdates:
        updates: dict[str, OwnerUpdate | None] = {}
        for path in paths:
            location = self._catalog.get_location_by_path(path)
            updates[path] = self._read_update(location) if location else None
        return updates

    def _read_update(self, location: ItemLocation) -> OwnerUpdate:
        if self._is_closed:
            # A first sync can take seconds, and the process must not wait for it.
            raise CribError(ErrorCode.CANCELLED, "Toolcrib is closing", "search again")
        # Taken before the read, so that an edit during the read leaves the entry outdated.
        state = _IndexedFileState(get_stat_fingerprint(location.path))
        try:
            return self._read_valid_item(location, state)
        except Exception as error:
            # One invalid item must not keep the others out of the index. An I/O error may go away without an edit,
            # so it gets a version that is never current.
            is_io_error = isinstance(error.__cause__ or error, OSError)
            version = "" if is_io_error else state.to_version()
            return OwnerUpdate(version, [build_invalid_item_document(location, error)])

    def _read_valid_item(self, location: ItemLocation, state: _IndexedFileState) -> OwnerUpdate:
        listing_version = self._resolver.get_listing_version()
        validate_id(location.id)
        item = self._catalog.read_item(location, cache=False)
        # A skill in a client's directory is only read. Its scripts become tools once it is created or installed.
        child_tools = [] if location.is_client_skill else list(self._resolver.get_child_tools(item).values())
        # If the upstream schema is unavailable, the tool is indexed with its own.
        with suppress(CribError):
            item = self._resolver.inherit_upstream_schema(item)
        if item.tool_type and get_tool_spec(item).depends_on_listing:
            state = state._replace(listing_version=str(listing_version))
        elif item.item_type == "knowledge":
            state = state._replace(links=_encode_links(item))
        # A server or an API is found through its tools, once they are known.
        searchable_items = child_tools if child_tools and item.item_type == "tool" else [item, *child_tools]
        documents = [
            self._apply_stable_key(document, location)
            for searchable_item in searchable_items
            if not (searchable_item.listing and searchable_item.listing.is_app_only)
            for document in build_item_documents(searchable_item, location.path)
        ]
        return OwnerUpdate(state.to_version(), documents)

    def _apply_stable_key(self, document: SearchDocument, location: ItemLocation) -> SearchDocument:
        """Keep the project's original path in the key after a move, because the usage log refers to keys."""
        original_path = self._project_directory.original_path
        if location.space != "project" or self._project == original_path:
            return document
        return replace(document, key=f"{original_path}{document.key.removeprefix(str(self._project))}")


def _encode_links(note: Item) -> str:
    return "".join(
        f" {link_type}:{target_id} " for link_type, target_id in list_links(note) if ID_PATTERN.fullmatch(target_id)
    )


def _is_update_stale(path: str, update: OwnerUpdate | None, listing_version: int) -> bool:
    if update is None:
        return os.path.lexists(path)
    return not _is_version_current(path, update.version, listing_version)


def _is_version_current(path: str, version: str, listing_version: int) -> bool:
    state = _IndexedFileState.from_version(version)
    return state.stat_fingerprint == get_stat_fingerprint(path) and state.listing_version in ("", str(listing_version))
