"""Stores memories: the shared layers as items, and each private layer in the user's state directory."""

import asyncio
import threading
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Protocol

from cachetools import LRUCache

from toolcrib.agents.memory.listing import LayerListing
from toolcrib.agents.memory.notes import compute_digest
from toolcrib.catalog.catalog import ItemCatalog
from toolcrib.errors import CribError, ErrorCode
from toolcrib.items.models import Item, ItemBundle
from toolcrib.items.parsing.parser import parse_item
from toolcrib.search.document import SearchHit, SearchResults
from toolcrib.search.index import SearchIndex, get_index_path
from toolcrib.search.index_store import OwnerUpdate
from toolcrib.search.item_documents import build_item_documents, get_layer_group
from toolcrib.search.service import SearchService
from toolcrib.settings import Settings
from toolcrib.storage.files import acquire_file_lock
from toolcrib.storage.sqlite import SqliteDatabase
from toolcrib.toolbox.calls import Caller

if TYPE_CHECKING:
    from toolcrib.catalog.item_store import ItemStore
    from toolcrib.lifecycle.memory_secrets import MemorySecretChecker
    from toolcrib.lifecycle.service import LifecycleService

# `holder` is a digest of the project and the agent. Each write gives its row a higher `change`, and a removed note
# leaves a row with no text, so that an index can read what changed.
_PRIVATE_MIGRATIONS = [
    """CREATE TABLE notes (
        change INTEGER PRIMARY KEY AUTOINCREMENT, holder TEXT NOT NULL, id TEXT NOT NULL, text TEXT,
        UNIQUE (holder, id));
    CREATE INDEX notes_by_holder ON notes (holder)"""
]
_HOLDER_KEY_LENGTH = 32
_PRIVATE_GROUP = "knowledge"
# Each open store holds file descriptors, and every session may register a new agent.
_MAX_OPEN_PRIVATE_STORES = 32


class NoteStore(Protocol):
    """Reads, writes and searches the notes of one or more layers. `MemoryLayers` checks access, and a store does not.

    Every method except `read_note` and `write_note` may block, so call it in a thread.
    """

    def read_note(self, note_id: str) -> Item | None: ...

    async def write_note(self, note_id: str, text: str, layer: str, *, is_new: bool, space: str | None = None) -> None:
        """Raise `exists` if `is_new` and the id is taken. A new shared note goes to `space`, by default the project."""

    def check_text(self, note_id: str, text: str) -> None:
        """Raise the error that `write_note` would raise for the content of `text`, without writing."""

    def remove_note(self, note_id: str) -> None: ...

    def search_passages(self, query: str, layers: Collection[str], limit: int) -> SearchResults:
        """Return the best passages, several of which may belong to one note."""

    def list_passages(self, layers: Collection[str]) -> list[SearchHit]: ...

    def get_listing(self, layer: str) -> LayerListing: ...


class SharedNoteStore:
    """The `global` and `learned` layers, whose notes are ordinary items in the project or user space.

    It changes them as `Caller()`, which has the owner's scope. The `get_*` dependencies are lazy because they are slow
    to import, and `recall` does not need them.
    """

    def __init__(
        self,
        catalog: ItemCatalog,
        search_service: SearchService,
        get_item_store: Callable[[], ItemStore],
        get_lifecycle: Callable[[], LifecycleService],
        get_secret_checker: Callable[[], MemorySecretChecker],
    ) -> None:
        self._catalog = catalog
        self._search_service = search_service
        self._get_item_store = get_item_store
        self._get_lifecycle = get_lifecycle
        self._get_secret_checker = get_secret_checker
        # Each value holds the generations of the catalog and the index at which it was computed.
        self._listing_by_layer: dict[str, tuple[tuple[int, int], LayerListing]] = {}

    def read_note(self, note_id: str) -> Item | None:
        location = self._get_item_store().find_writable_location(note_id, "knowledge")
        return self._catalog.read_item(location) if location else None

    async def write_note(self, note_id: str, text: str, layer: str, *, is_new: bool, space: str | None = None) -> None:
        parameters = {"content": text}
        if is_new:
            parameters |= {"category": layer, "location": space or self._get_item_store().default_space}
            await self._get_lifecycle().create_item(note_id, "knowledge", parameters, Caller())
            return
        previous = self.read_note(note_id)
        if previous and previous.layer != layer:
            parameters["category"] = layer
        await self._get_lifecycle().update_item(note_id, "knowledge", parameters, Caller())

    def check_text(self, note_id: str, text: str) -> None:
        self._get_secret_checker().check_item(_parse_note(note_id, text), self._get_item_store().default_space)

    def remove_note(self, note_id: str) -> None:
        self._get_lifecycle().delete_item(note_id, "knowledge", {"confirm": True}, Caller())

    def search_passages(self, query: str, layers: Collection[str], limit: int) -> SearchResults:
        self._search_service.sync_index()
        groups = [get_layer_group(layer) for layer in layers]
        return self._search_service.retrieve_hits(query, Caller(), groups, limit, one_hit_per_item=False)

    def list_passages(self, layers: Collection[str]) -> list[SearchHit]:
        self._search_service.sync_index()
        return self._search_service.index.list_hits([get_layer_group(layer) for layer in layers])

    def get_listing(self, layer: str) -> LayerListing:
        index = self._search_service.index
        # Read before counting, so that a change during the count leaves the cached listing outdated.
        generations = (self._catalog.generation, index.get_generation())
        cached = self._listing_by_layer.get(layer)
        if cached and cached[0] == generations:
            return cached[1]
        self._search_service.sync_index()
        listing = LayerListing.from_index(index, get_layer_group(layer), self._list_shadowed_paths())
        self._listing_by_layer[layer] = (generations, listing)
        return listing

    def _list_shadowed_paths(self) -> list[str]:
        """Return the paths of the user space's notes whose id the project also has."""
        return [
            location.path
            for location in self._catalog.list_locations(None, "knowledge", "user")
            if self._catalog.list_locations(location.id, "knowledge", "project")
        ]


class PrivateNoteStore:
    """The notes of one agent. They have their own index, so no other caller's search can reach them."""

    def __init__(self, settings: Settings, database: SqliteDatabase, project_key: str, agent_id: str) -> None:
        self._database = database
        self._holder_key = compute_digest(project_key, agent_id)[:_HOLDER_KEY_LENGTH]
        self._index = SearchIndex(settings, get_index_path(settings, f"private-{self._holder_key}"))
        self._sync_lock_file = settings.state_directory / "memories.sync.lock"
        # The index's generation at the last sync, and the highest `change` that it is known to contain.
        self._synced_generation: int | None = None
        self._synced_change = 0

    def read_note(self, note_id: str) -> Item | None:
        select = "SELECT text FROM notes WHERE holder = ? AND id = ? AND text NOT NULL"
        rows = self._database.execute_sql(select, self._holder_key, note_id)
        return _parse_note(note_id, rows[0][0]) if rows else None

    async def write_note(self, note_id: str, text: str, layer: str, *, is_new: bool, space: str | None = None) -> None:
        await asyncio.to_thread(self._write_checked_text, note_id, text, is_new)

    def check_text(self, note_id: str, text: str) -> None:
        _parse_note(note_id, text)

    def remove_note(self, note_id: str) -> None:
        self._replace_row(note_id, None)
        self._sync_index()

    def remove_all_notes(self) -> int:
        """Remove every note, and return their number."""
        removed_rows = self._database.execute_sql(
            "REPLACE INTO notes SELECT NULL, holder, id, NULL FROM notes WHERE holder = ? AND text NOT NULL"
            " RETURNING id",
            self._holder_key,
        )
        self._sync_index()
        return len(removed_rows)

    def search_passages(self, query: str, layers: Collection[str], limit: int) -> SearchResults:
        self._sync_index()
        return self._index.search_documents(query, limit)

    def list_passages(self, layers: Collection[str]) -> list[SearchHit]:
        self._sync_index()
        return self._index.list_hits([_PRIVATE_GROUP])

    def get_listing(self, layer: str) -> LayerListing:
        self._sync_index()
        return LayerListing.from_index(self._index, _PRIVATE_GROUP)

    def close(self) -> None:
        self._index.close()

    def _write_checked_text(self, note_id: str, text: str, is_new: bool) -> None:
        # A text that does not parse would make every later sync fail.
        self.check_text(note_id, text)
        with self._database.begin_transaction():
            if is_new and self.read_note(note_id):
                raise CribError(ErrorCode.EXISTS, f"the memory {note_id} already exists", "try again")
            self._replace_row(note_id, text)

    def _replace_row(self, note_id: str, text: str | None) -> None:
        self._database.execute_sql("REPLACE INTO notes VALUES (NULL, ?, ?, ?)", self._holder_key, note_id, text)

    def _sync_index(self) -> None:
        # The lock prevents a process from indexing a row that another has since replaced.
        with acquire_file_lock(self._sync_lock_file):
            generation = self._index.get_generation()
            last_change = self._synced_change if generation == self._synced_generation else 0
            # A full sync compares every row with the index, and removes what has no row.
            indexed_versions = self._index.get_owner_versions() if last_change == 0 else {}
            select = "SELECT change, id, text FROM notes WHERE holder = ? AND change > ? ORDER BY change"
            updates: dict[str, OwnerUpdate | None] = {}
            for change, note_id, text in self._database.execute_sql(select, self._holder_key, last_change):
                if indexed_versions.pop(note_id, None) != str(change):
                    updates[note_id] = _build_index_update(note_id, text, str(change))
                last_change = change
            # What remains in `indexed_versions` has no row, and an update of None removes it.
            self._index.update_documents(updates | dict.fromkeys(indexed_versions))
            self._synced_generation = generation
            self._synced_change = last_change


class PrivateStorePool:
    """Opens the private store of each agent of a project, and closes the least recently used."""

    def __init__(self, settings: Settings, project_key: str) -> None:
        self._settings = settings
        self._project_key = project_key
        self._database = SqliteDatabase(settings.state_directory / "memories.db", _PRIVATE_MIGRATIONS)
        self._store_by_agent: LRUCache[str, PrivateNoteStore] = LRUCache(_MAX_OPEN_PRIVATE_STORES)
        self._lock = threading.Lock()

    def get_store(self, agent_id: str) -> PrivateNoteStore:
        with self._lock:
            store = self._store_by_agent.get(agent_id)
            if store is None:
                if len(self._store_by_agent) == self._store_by_agent.maxsize:
                    _, evicted_store = self._store_by_agent.popitem()
                    evicted_store.close()
                store = PrivateNoteStore(self._settings, self._database, self._project_key, agent_id)
                self._store_by_agent[agent_id] = store
            return store

    def close(self) -> None:
        with self._lock:
            for store in list(self._store_by_agent.values()):
                store.close()
        self._database.close()


def _parse_note(note_id: str, text: str) -> Item:
    file_name = f"{note_id}.md"
    return parse_item(ItemBundle(note_id, "knowledge", file_name, {file_name: text.encode()}))


def _build_index_update(note_id: str, text: str | None, version: str) -> OwnerUpdate | None:
    if text is None:
        return None
    return OwnerUpdate(version, build_item_documents(_parse_note(note_id, text), owner=note_id))
