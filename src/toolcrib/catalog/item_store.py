"""Writes items to a space and removes them, recording each version in the history."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from toolcrib.catalog.catalog import ItemCatalog
from toolcrib.catalog.history import HistoryEntry, VersionHistory
from toolcrib.errors import CribError, ErrorCode
from toolcrib.items.disk import move_item, recover_interrupted_write, remove_item, replace_item, write_bundle
from toolcrib.items.layout import is_ignored_name, validate_bundle, validate_category
from toolcrib.items.models import ItemBundle, ItemLocation
from toolcrib.items.spaces import ItemDirectory, find_main_file, is_discoverable
from toolcrib.settings import Settings
from toolcrib.storage.files import acquire_file_lock
from toolcrib.trust.projects import ProjectDirectory


class StoredItem(NamedTuple):
    """An item as it was read from disk. `bundle` includes the signature line."""

    location: ItemLocation
    bundle: ItemBundle


class ItemStore:
    """Writes and removes items under a lock. It does not check the caller's scope.

    Every bundle here includes its signature line.
    """

    def __init__(
        self,
        settings: Settings,
        project_directory: ProjectDirectory,
        catalog: ItemCatalog,
        history: VersionHistory,
        lock_file: Path,
    ) -> None:
        self._settings = settings
        self._project_directory = project_directory
        self._catalog = catalog
        self._history = history
        self._lock_file = lock_file
        # If the project is the home directory, its `.ai` is the user space.
        self.default_space = "user" if (project_directory.path / ".ai").resolve() == settings.home else "project"

    def build_location(
        self, bundle: ItemBundle, space: str, category: str = "", current: ItemLocation | None = None
    ) -> ItemLocation:
        """Return where to write `bundle`. An item that exists at `current` stays under the same item directory."""
        if current:
            item_directory = self._catalog.get_item_directory(current.path)
        else:
            item_directory = self._get_item_directory(space, bundle.item_type)
        assert item_directory is not None
        if current is None or category != current.category:
            category = validate_category(category.removesuffix("/"))
        path = os.path.join(item_directory.path, category, bundle.entry_name)
        if not item_directory.contains_path(path):
            raise CribError(ErrorCode.INVALID, f"{path} is behind a link out of its space", "remove the link")
        if not is_discoverable(category, bundle):
            hint = "choose another id or category"
            raise CribError(ErrorCode.INVALID, f"{path} would not be read as this item", hint)
        # For the category `a/b`, these are `a/b` and `a`.
        for subdirectory in Path(category, bundle.entry_name).parents[:-1]:
            subdirectory_path = Path(item_directory.path, subdirectory)
            if find_main_file(str(subdirectory_path), bundle.item_type) or subdirectory_path.is_symlink():
                message = f"{subdirectory} is an item or a link, not a category"
                raise CribError(ErrorCode.INVALID, message, "choose another category")
        return ItemLocation(bundle.id, bundle.item_type, item_directory.space, category, path)

    def find_writable_location(self, item_id: str, item_type: str, space: str | None = None) -> ItemLocation | None:
        """Return the item's location, unless it is built in or is a skill in a client's own directory."""
        for space_name in [space] if space else ["project", "user"]:
            location = self._catalog.locate_item(item_id, item_type, space_name)
            if location and not location.is_client_skill:
                return location
        return None

    def read_stored_item(self, location: ItemLocation) -> StoredItem:
        return StoredItem(location, self._catalog.read_bundle(location))

    def write_item(self, bundle: ItemBundle, location: ItemLocation, previous: StoredItem | None = None) -> None:
        """Write `bundle`, replacing `previous`. Raise `exists` or `conflict` unless the disk still has `previous`."""
        validate_bundle(bundle)
        with self._lock_items(location):
            current_location = self.find_writable_location(location.id, location.item_type, location.space)
            if current_location and not previous:
                raise build_exists_error(current_location)
            if previous and (
                current_location != previous.location
                or self._catalog.read_bundle(previous.location).files != previous.bundle.files
            ):
                raise CribError(ErrorCode.CONFLICT, f"{location.id} was changed by someone else meanwhile", "try again")
            if not previous or previous.location.path != location.path:
                self._check_path_available(location)
            history_key = self._get_history_key(location.space)
            if previous:
                self._history.record_version(history_key, previous.location, previous.bundle)
            self._history.record_version(history_key, location, bundle)
            _write_files(bundle, Path(location.path), previous)

    def remove_item(self, location: ItemLocation) -> None:
        with self._lock_items(location):
            try:
                bundle = self._catalog.read_bundle(location)
                self._history.record_version(self._get_history_key(location.space), location, bundle)
            except CribError:
                # A link out of the space cannot be read as an item, but removing it loses nothing.
                if not os.path.islink(location.path):
                    raise
            remove_item(Path(location.path))

    def list_versions(self, item_id: str, item_type: str, space: str) -> list[HistoryEntry]:
        """Return the item's versions in the history, newest first."""
        return self._history.list_versions(self._get_history_key(space), item_type, item_id)

    @contextmanager
    def _lock_items(self, location: ItemLocation) -> Iterator[None]:
        try:
            with acquire_file_lock(self._lock_file, recover_interrupted_write):
                # Another process may have written before this one got the lock.
                self._catalog.begin_operation()
                yield
                self._catalog.invalidate()
        except OSError as error:
            message = f"cannot write {location.path}: {error.strerror}"
            hint = "free some space or fix its permissions; nothing was changed"
            raise CribError(ErrorCode.FAILED, message, hint) from error

    def _check_path_available(self, location: ItemLocation) -> None:
        path = Path(location.path)
        # The ignored files of a deleted item, such as its `.env`, may remain in its directory.
        has_only_ignored_files = path.is_dir() and all(is_ignored_name(entry.name) for entry in path.iterdir())
        if os.path.lexists(path) and not has_only_ignored_files:
            raise CribError(ErrorCode.EXISTS, f"{path} is taken by something else", "choose another id or category")
        for other in self._catalog.find_case_conflicts(location.id):
            if other.path.lower() == location.path.lower():
                message = f"{other.path} differs only in case, and a checkout on macOS or Windows would lose one"
                raise CribError(ErrorCode.EXISTS, message, f"update {other.id}, or choose another id", path=other.path)

    def _get_item_directory(self, space: str, item_type: str) -> ItemDirectory:
        for directory in self._catalog.item_directories:
            if directory.space == space and directory.item_type == item_type and not directory.is_client_directory:
                return directory
        hint = "start Toolcrib in a project or with `--project DIR`, or pass the location `user`"
        raise CribError(ErrorCode.INVALID, f"{self._project_directory.path} has no project space of its own", hint)

    def _get_history_key(self, space: str) -> str:
        return self._project_directory.key if space == "project" else str(self._settings.home)


def build_exists_error(location: ItemLocation) -> CribError:
    message = f"the {location.item_type} {location.id} already exists ({location.path})"
    hint = "use the action `update` to change it, or choose another id"
    return CribError(ErrorCode.EXISTS, message, hint, path=location.path)


def _write_files(bundle: ItemBundle, path: Path, previous: StoredItem | None) -> None:
    if previous is None:
        write_bundle(path, bundle, None)
        return
    previous_path = Path(previous.location.path)
    if previous.bundle.entry_name != bundle.entry_name:
        replace_item(previous_path, path, bundle)
    elif previous_path == path:
        write_bundle(path, bundle, previous.bundle)
    else:
        move_item(previous_path, path, bundle, previous.bundle)
