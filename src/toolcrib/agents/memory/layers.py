"""Checks a caller's access to memory layers, and maps each layer to its store.

Every `caller` here is a result of `AgentStore.resolve_acting_caller`.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from toolcrib.agents.constants import MEMORY_LAYERS, PRIVATE_LAYER
from toolcrib.agents.memory.stores import NoteStore, PrivateStorePool, SharedNoteStore
from toolcrib.agents.store import validate_choices
from toolcrib.errors import CribError, ErrorCode
from toolcrib.items.models import SHARED_LAYERS, Item, validate_id
from toolcrib.toolbox.calls import Caller


class StoredMemory(NamedTuple):
    store: NoteStore
    note: Item
    layer: str


class MemoryLayers:
    def __init__(self, shared_store: SharedNoteStore, private_stores: PrivateStorePool) -> None:
        self.shared_store = shared_store
        self.private_stores = private_stores

    def iter_stores(self, caller: Caller, layers: Sequence[str]) -> Iterator[tuple[NoteStore, list[str]]]:
        """Yield each store that holds any of `layers`, with those layers. This does not check access."""
        if caller.agent and PRIVATE_LAYER in layers:
            yield self.private_stores.get_store(caller.agent), [PRIVATE_LAYER]
        if shared_layers := [layer for layer in SHARED_LAYERS if layer in layers]:
            yield self.shared_store, shared_layers

    def get_readable_store(self, caller: Caller, layer: str) -> NoteStore:
        """Return the store that holds `layer`. Raise if `caller` may not read that layer."""
        [(store, _)] = self.iter_stores(caller, resolve_layers(caller, [layer]))
        return store

    def get_writable_store(self, caller: Caller, layer: str) -> NoteStore:
        require_writable_layer(caller, layer)
        return self.get_readable_store(caller, layer)

    def get_writable_memory(self, caller: Caller, memory_id: str) -> StoredMemory:
        """Return the memory. Raise `not_found` if `caller` may not read it, and `denied` if it may only read it."""
        validate_id(memory_id)
        for store, layers in self.iter_stores(caller, list_readable_layers(caller)):
            note = store.read_note(memory_id)
            if note and note.layer in layers:
                return StoredMemory(self.get_writable_store(caller, note.layer), note, note.layer)
        hint = "`recall` returns ids"
        if not caller.agent:
            hint += "; for a private memory, pass `agent_id`"
        raise CribError(ErrorCode.NOT_FOUND, f"there is no memory named {memory_id}", hint)


def list_readable_layers(caller: Caller) -> list[str]:
    layers = MEMORY_LAYERS if caller.agent else SHARED_LAYERS
    return [layer for layer in layers if caller.can_see_item("knowledge", "", layer)]


def resolve_layers(caller: Caller, requested_layers: Sequence[str] | None) -> list[str]:
    """Return `requested_layers`, by default all that `caller` may read. Raise if it may not read one of them."""
    readable_layers = list_readable_layers(caller)
    for layer in requested_layers or ():
        validate_choices([layer], MEMORY_LAYERS, "memory layer")
        if layer == PRIVATE_LAYER and not caller.agent:
            hint = "pass `agent_id`; `initialize_new_agent` registers an agent, with `agent` among its `memory_layers`"
            raise CribError(ErrorCode.INVALID, "the private layer belongs to an agent, and none is named", hint)
        if layer not in readable_layers:
            raise caller.build_denied_error(f"use the {layer} layer")
    return list(requested_layers or readable_layers)


def require_writable_layer(caller: Caller, layer: str) -> None:
    """Raise unless `caller` may both read and write `layer`."""
    resolve_layers(caller, [layer])
    if not caller.can_write_layer(layer):
        raise caller.build_denied_error(f"write to the {layer} layer")
