"""An in-memory index of the items in the project, user and built-in spaces. The files are the source of truth."""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from toolcrib.errors import CribError, ErrorCode
from toolcrib.items.disk import get_stat_fingerprint, read_bundle
from toolcrib.items.layout import MAIN_FILES, is_ignored_name
from toolcrib.items.models import Item, ItemBundle, ItemLocation
from toolcrib.items.parsing.parser import parse_item
from toolcrib.items.spaces import ItemDirectory, list_item_directories
from toolcrib.storage.cache import LruCache

if TYPE_CHECKING:
    from toolcrib.catalog.watcher import DirectoryWatcher

_MAX_CACHED_ITEMS = 512
# Built-in tools cannot be shadowed, so that nobody can replace the `python` runtime of an approved tool.
_TOOL_SPACE_ORDER = ("builtin", "project", "user")
_DOCUMENT_SPACE_ORDER = ("project", "user", "builtin")


class _CachedItem(NamedTuple):
    stat_fingerprint: str
    item: Item


class ItemCatalog:
    """Finds and reads the items that `project` can see. `home` is the directory of the user space.

    Each entry point calls `begin_operation`, and the first lookup after that brings the catalog up to date. With
    `watch`, the cost of that update is proportional to what changed. Without it, every directory is listed.
    """

    def __init__(
        self, project: Path, user_space_directory: Path, *, watch: bool, check_project: Callable[[], None]
    ) -> None:
        # Raises once `project` has moved. Every write begins an operation first, so none recreates the old path.
        self._check_project = check_project
        self.item_directories = list_item_directories(project, user_space_directory)
        self._generation = 0
        self._is_stale = True
        self._should_watch = watch and sys.platform == "linux"
        self._watcher: DirectoryWatcher | None = None
        # The inode of each of `item_directories`. A change reveals that one was created or replaced, for which there is
        # no inotify event.
        self._directory_inodes: list[int] = []
        self._locations_by_path: dict[str, ItemLocation] = {}
        # Each value is sorted by precedence.
        self._locations_by_lowercase_id: dict[str, tuple[ItemLocation, ...]] = {}
        self._items_by_path: LruCache[str, _CachedItem] = LruCache(_MAX_CACHED_ITEMS)
        # None means that any item may have changed.
        self._changed_paths: set[str] | None = None
        self._lock = threading.RLock()

    def begin_operation(self) -> None:
        """Make later lookups see every file change so far. Raise `unavailable` if the project has moved."""
        self._check_project()
        self.invalidate()

    def invalidate(self) -> None:
        """Make later lookups see the files that this process has just written."""
        self._is_stale = True

    @property
    def generation(self) -> int:
        """A number that increases whenever any item may have changed."""
        with self._lock:
            self._refresh_if_stale()
            return self._generation

    @property
    def is_watching(self) -> bool:
        with self._lock:
            self._refresh_if_stale()
            return self._watcher is not None

    def pop_changed_paths(self) -> set[str] | None:
        """Return the paths of the items that were added, changed or removed since the last call. None means any."""
        with self._lock:
            self._refresh_if_stale()
            changed_paths = self._changed_paths
            self._changed_paths = set()
            return changed_paths

    def list_locations(
        self, item_id: str | None = None, item_type: str | None = None, space: str | None = None
    ) -> list[ItemLocation]:
        """Return the locations that match every argument that is not None. Those of one id are in precedence order."""
        with self._lock:
            self._refresh_if_stale()
            if item_id is None:
                candidates = tuple(self._locations_by_path.values())
            else:
                candidates = self._locations_by_lowercase_id.get(item_id.lower(), ())
        return [
            location
            for location in candidates
            if item_id in (None, location.id)
            and item_type in (None, location.item_type)
            and space in (None, location.space)
        ]

    def find_case_conflicts(self, item_id: str) -> list[ItemLocation]:
        """Return the locations whose id differs from `item_id` only in case."""
        with self._lock:
            self._refresh_if_stale()
            candidates = self._locations_by_lowercase_id.get(item_id.lower(), ())
        return [location for location in candidates if location.id != item_id]

    def get_location_by_path(self, path: str) -> ItemLocation | None:
        with self._lock:
            self._refresh_if_stale()
            return self._locations_by_path.get(path)

    def locate_item(self, item_id: str, item_type: str, space: str | None = None) -> ItemLocation | None:
        """Return the location that has precedence for `item_id`. Raise `invalid` if its space has a duplicate."""
        locations = self.list_locations(item_id, item_type, space)
        if not locations:
            return None
        winner = locations[0]
        paths = [other.path for other in locations if other.space == winner.space and not other.is_client_skill]
        if len(paths) > 1:
            message = f"two items are named {item_id}: {' and '.join(paths)}"
            raise CribError(ErrorCode.INVALID, message, "rename or remove one of them", paths=paths)
        return winner

    def read_item(self, location: ItemLocation, *, cache: bool = True) -> Item:
        """Return the item as it is on disk now. While a cached item's files are unchanged, it is the same object."""
        fingerprint = get_stat_fingerprint(location.path)
        cached = self._items_by_path.get(location.path)
        if cached and cached.stat_fingerprint == fingerprint:
            return cached.item
        item = parse_item(self.read_bundle(location), location)
        if cache:
            self._items_by_path.put(location.path, _CachedItem(fingerprint, item))
        return item

    def read_bundle(self, location: ItemLocation) -> ItemBundle:
        """Return the stored files at `location`, whether or not they are a valid item."""
        item_directory = self.get_item_directory(location.path)
        if item_directory is None or not item_directory.contains_path(location.path):
            message = f"{location.path} is a link out of its space"
            raise CribError(ErrorCode.INVALID, message, "put the item itself there")
        return read_bundle(location.path, location.item_type)

    def get_item_directory(self, path: str) -> ItemDirectory | None:
        """Return the item directory that is `path` or contains it. Symlinks are not resolved."""
        for item_directory in self.item_directories:
            if path == item_directory.path or path.startswith(item_directory.path + "/"):
                return item_directory
        return None

    def close(self) -> None:
        """Stop watching. The catalog stays usable, and lists every directory at each refresh."""
        if self._watcher:
            self._watcher.close()
        self._watcher = None
        self._should_watch = False

    def _refresh_if_stale(self) -> None:
        """Update the index if it has been invalidated. The caller must hold `_lock`."""
        if self._is_stale:
            # The flag is cleared first, so that an operation that begins during the refresh causes another refresh.
            self._is_stale = False
            try:
                self._refresh_index()
            except BaseException:
                self._is_stale = True
                raise

    def _refresh_index(self) -> None:
        inodes = [
            0 if directory.space == "builtin" else _get_inode(directory.path) for directory in self.item_directories
        ]
        changed_paths = self._watcher.read_changed_paths() if self._watcher else None
        if changed_paths is None:
            self._rebuild_index()
        else:
            if inodes != self._directory_inodes:
                for directory, old, new in zip(self.item_directories, self._directory_inodes, inodes, strict=True):
                    if old != new:
                        changed_paths.add(directory.path)
            for path in {self._get_rescan_path(path) for path in changed_paths}:
                self._rescan_path(path)
        self._directory_inodes = inodes
        if self._watcher and self._watcher.is_watch_limit_reached:
            self.close()

    def _rebuild_index(self) -> None:
        if self._should_watch and self._watcher is None:
            # inotify exists only on Linux, and a one-off command does not need it.
            from toolcrib.catalog.watcher import DirectoryWatcher

            with suppress(OSError):
                self._watcher = DirectoryWatcher()
        self._locations_by_path = {}
        self._locations_by_lowercase_id = {}
        self._changed_paths = None
        self._generation += 1
        for item_directory in self.item_directories:
            self._index_items(item_directory, item_directory.path)

    def _get_rescan_path(self, changed_path: str) -> str:
        """Return the path to index again after a change of `changed_path`.

        That is the known item that contains it, else the directory of a main file such as `SKILL.md`, else the path
        itself.
        """
        ancestor = os.path.dirname(changed_path)
        while ancestor.strip("/"):
            if ancestor in self._locations_by_path:
                return ancestor
            ancestor = os.path.dirname(ancestor)
        is_main_file = any(os.path.basename(changed_path) in names for names in MAIN_FILES.values())
        return os.path.dirname(changed_path) if is_main_file else changed_path

    def _rescan_path(self, path: str) -> None:
        item_directory = self.get_item_directory(path)
        if item_directory is None or (path != item_directory.path and os.path.basename(path).startswith(".")):
            return
        self._generation += 1
        if path in self._locations_by_path:
            self._remove_location(path)
        elif not os.path.isfile(path):
            # It is or was a category.
            for item_path in [item_path for item_path in self._locations_by_path if item_path.startswith(path + "/")]:
                self._remove_location(item_path)
        self._index_items(item_directory, path)

    def _index_items(self, item_directory: ItemDirectory, path: str) -> None:
        """Add the items at or under `path`, and watch their directories."""
        watcher = self._watcher
        for location in item_directory.walk_items(path, watcher.watch_directory if watcher else lambda directory: None):
            self._add_location(location)
            if not watcher:
                continue
            # The path of a single-file item has an extension after the id.
            is_directory = os.path.basename(location.path) == location.id
            if is_directory and item_directory.contains_path(location.path):
                _watch_tree(watcher, location.path)

    def _add_location(self, location: ItemLocation) -> None:
        if location.path in self._locations_by_path:
            self._remove_location(location.path)
        self._locations_by_path[location.path] = location
        key = location.id.lower()
        if others := self._locations_by_lowercase_id.get(key):
            self._locations_by_lowercase_id[key] = tuple(sorted((*others, location), key=_get_precedence))
        else:
            self._locations_by_lowercase_id[key] = (location,)
        if self._changed_paths is not None:
            self._changed_paths.add(location.path)

    def _remove_location(self, path: str) -> None:
        key = self._locations_by_path.pop(path).id.lower()
        self._items_by_path.pop(path)
        if others := tuple(other for other in self._locations_by_lowercase_id.pop(key) if other.path != path):
            self._locations_by_lowercase_id[key] = others
        if self._changed_paths is not None:
            self._changed_paths.add(path)


def _get_precedence(location: ItemLocation) -> tuple[int, bool, str]:
    """Return a sort key by which a location precedes those that it shadows."""
    space_order = _TOOL_SPACE_ORDER if location.item_type == "tool" else _DOCUMENT_SPACE_ORDER
    return space_order.index(location.space), location.is_client_skill, location.path


def _watch_tree(watcher: DirectoryWatcher, root: str) -> None:
    for directory, subdirectory_names, _ in os.walk(root):
        watcher.watch_directory(directory)
        subdirectory_names[:] = [name for name in subdirectory_names if not is_ignored_name(name)]


def _get_inode(directory: str) -> int:
    """Return the inode number of `directory`, or 0 if it does not exist."""
    return os.stat(directory).st_ino if os.access(directory, os.F_OK) else 0
