"""Stores a new memory without creating a duplicate, and supersedes an old one."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from toolcrib.agents.constants import PRIVATE_LAYER
from toolcrib.agents.memory.layers import MemoryLayers, StoredMemory
from toolcrib.agents.memory.notes import INGESTED_ID_PREFIX, MemoryDraft, render_updated_note, require_single_passage
from toolcrib.agents.memory.stores import NoteStore
from toolcrib.catalog.catalog import ItemCatalog
from toolcrib.errors import CribError, ErrorCode
from toolcrib.items.models import Item
from toolcrib.settings import Settings
from toolcrib.storage.files import acquire_file_lock
from toolcrib.toolbox.calls import Caller

_LOCK_POLL_INTERVAL_SECONDS = 0.01


class WriteResult(NamedTuple):
    note_id: str
    # False if an existing memory has the same content.
    is_new: bool


class MemoryWriter:
    """Writes drafts to their layer's store.

    In each method, `similar_ids` are the memories in the draft's layer that may be exact duplicates of the draft.
    """

    def __init__(self, settings: Settings, catalog: ItemCatalog, layers: MemoryLayers) -> None:
        self._catalog = catalog
        self._layers = layers
        # One lock for all projects, because they share the memories in the user space.
        self._supersede_lock_file = settings.state_directory / "memories.supersede.lock"

    async def write_memory(
        self, caller: Caller, draft: MemoryDraft, similar_ids: Sequence[str], replaced_note: Item | None = None
    ) -> WriteResult:
        """Store `draft`. If a current memory duplicates it, add the draft's tags to that one instead."""
        store = self._layers.get_writable_store(caller, draft.layer)
        # A replacement goes to the same space, so that every project that loses the old memory gains the new one.
        space = replaced_note.location.space if replaced_note and replaced_note.location else None
        candidate_ids = draft.iter_candidate_ids()
        note_id = next(candidate_ids)
        while True:
            for note in filter(None, map(store.read_note, [*similar_ids, note_id])):
                is_replaced_note = replaced_note is not None and note.id == replaced_note.id
                if not is_replaced_note and space in (None, note.space) and draft.is_duplicate_of(note):
                    await _add_tags(store, note, draft)
                    return WriteResult(note.id, is_new=False)
            if store.read_note(note_id):
                # The id belongs to a note that is not a duplicate, such as a superseded or an edited one.
                note_id = next(candidate_ids)
                continue
            try:
                await store.write_note(note_id, draft.render_text(note_id), draft.layer, is_new=True, space=space)
                return WriteResult(note_id, is_new=True)
            except CribError as error:
                # If another process has just taken the id, the next iteration checks its note for a duplicate.
                if error.code != ErrorCode.EXISTS or not store.read_note(note_id):
                    raise

    async def supersede_memory(
        self, caller: Caller, memory_id: str, draft: MemoryDraft, similar_ids: Sequence[str], *, all_passages: bool
    ) -> WriteResult:
        """Store `draft` and mark `memory_id` as superseded by it. Repeating the same call changes nothing."""
        async with _hold_file_lock(self._supersede_lock_file):
            # The previous holder of the lock may have superseded the same memory.
            self._catalog.begin_operation()
            old = self._layers.get_writable_memory(caller, memory_id)
            _require_supersedable(old, draft.layer)
            if replacement := self._find_replacement(old):
                if not draft.is_duplicate_of(replacement):
                    message = f"{memory_id} is already superseded by {replacement.id}"
                    hint = f"`recall` {replacement.id}; if it is also outdated, pass that id as `supersedes`"
                    raise CribError(ErrorCode.CONFLICT, message, hint, superseded_by=replacement.id)
                # This repeats an earlier call, so it returns the existing replacement as a duplicate.
                return await self.write_memory(caller, draft, [replacement.id], old.note)
            if not all_passages:
                require_single_passage(old.note, "supersede")
            result = await self.write_memory(caller, draft, similar_ids, old.note)
            try:
                text = render_updated_note(old.note, {"superseded_by": result.note_id})
                await old.store.write_note(memory_id, text, old.layer, is_new=False)
            except CribError:
                # Otherwise both versions would be current.
                if result.is_new:
                    store = self._layers.get_writable_store(caller, draft.layer)
                    await asyncio.to_thread(store.remove_note, result.note_id)
                raise
            return result

    def _find_replacement(self, memory: StoredMemory) -> Item | None:
        """Follow `superseded_by` to the current memory. Return None if there is none, as after it was forgotten."""
        note = memory.note
        visited_ids = {note.id}
        while next_id := str(note.metadata.get("superseded_by") or ""):
            successor = memory.store.read_note(next_id) or self._layers.shared_store.read_note(next_id)
            if successor is None or next_id in visited_ids:
                return None
            visited_ids.add(next_id)
            note = successor
        return note if len(visited_ids) > 1 else None


def _require_supersedable(old: StoredMemory, new_layer: str) -> None:
    memory_id = old.note.id
    if memory_id.startswith(INGESTED_ID_PREFIX):
        message = f"{memory_id} is the whole of {old.note.metadata.get('source')}, which one memory cannot supersede"
        raise CribError(ErrorCode.INVALID, message, "correct that file, and run `ingest_markdown` on it again")
    if new_layer == PRIVATE_LAYER and old.layer != PRIVATE_LAYER:
        message = f"a private memory cannot supersede {memory_id}, which others would then lose"
        raise CribError(ErrorCode.INVALID, message, f"write the new one to the {old.layer} layer")


async def _add_tags(store: NoteStore, note: Item, draft: MemoryDraft) -> None:
    if new_tags := [tag for tag in draft.tags if tag not in note.tags]:
        text = render_updated_note(note, {"tags": [*note.tags, *new_tags]})
        await store.write_note(note.id, text, draft.layer, is_new=False)


@asynccontextmanager
async def _hold_file_lock(path: Path) -> AsyncIterator[None]:
    """Hold a file lock across awaits. Waiters poll, because a blocking wait would stop the holder's event loop."""
    with ExitStack() as stack:
        while True:
            try:
                stack.enter_context(acquire_file_lock(path, wait=False))
                break
            except BlockingIOError:
                await asyncio.sleep(_LOCK_POLL_INTERVAL_SECONDS)
        yield
