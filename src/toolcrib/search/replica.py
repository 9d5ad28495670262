"""Keeps an in-memory `DocumentTable` synchronized with the index on disk."""

import sqlite3
from collections.abc import Collection
from itertools import batched

import numpy as np

from toolcrib.search import index_store
from toolcrib.search.arrays import SlotArray, ensure_capacity
from toolcrib.search.document import SearchHit
from toolcrib.search.table import DocumentTable, TableEntry

# Rows are read in batches, so that a large index is never in memory twice.
_READ_BATCH_SIZE = 8192
# A table is rebuilt once its removed slots exceed half of its size by this many.
_REMOVED_SLOT_ALLOWANCE = 100


class IndexReplica:
    """The documents that one connection sees, with the vectors of one model."""

    def __init__(self, connection: sqlite3.Connection, model_fingerprint: str) -> None:
        self.connection = connection
        self.model_fingerprint = model_fingerprint
        self.table = DocumentTable()
        # The document id of each slot. The ids ascend, so `searchsorted` finds the slot of an id.
        self._document_ids: SlotArray = np.zeros(0, np.intp)
        self._last_document_id = 0
        self._last_vector_id = 0
        self._last_removal_id = 0

    def list_unembedded_ids(self, groups: Collection[str] | None) -> list[int]:
        """Return the ids of the documents in `groups` that have no vectors yet."""
        slots = np.flatnonzero(self.table.get_group_mask(groups) & ~self.table.get_embedded_mask())
        return list(self._document_ids[slots].tolist())

    def read_hit(self, connection: sqlite3.Connection, slot: int, score: float) -> SearchHit | None:
        """Return the hit for `slot`, or None if its document was removed or the database was recreated."""
        if connection is not self.connection:
            return None
        return index_store.read_hit(connection, int(self._document_ids[slot]), score)

    def load_changes(self) -> IndexReplica:
        """Return this replica with the latest changes, or a new one if an incremental update does not suffice."""
        # One read transaction, so that removals, documents and vectors come from the same state.
        self.connection.execute("BEGIN")
        with self.connection:
            last_removal_id = index_store.read_last_removal_id(self.connection)
            removal_count = last_removal_id - self._last_removal_id
            replica = self
            if self._needs_rebuild(removal_count):
                replica = IndexReplica(self.connection, self.model_fingerprint)
            elif removal_count and self.table.slot_count:
                self._load_removals()
            replica._last_removal_id = last_removal_id
            replica._load_documents()
            if self.model_fingerprint:
                replica._load_vectors()
        return replica

    def _needs_rebuild(self, removal_count: int) -> bool:
        has_missed_removals = removal_count >= index_store.MAX_REMOVAL_RECORDS
        removed_slot_count = self.table.removed_count + removal_count
        return has_missed_removals or removed_slot_count > _REMOVED_SLOT_ALLOWANCE + self.table.slot_count // 2

    def _load_removals(self) -> None:
        for document_id in index_store.list_removed_documents(self.connection, self._last_removal_id):
            if document_id <= self._last_document_id:
                self.table.remove_slot(int(self._document_ids[: self.table.slot_count].searchsorted(document_id)))

    def _load_documents(self) -> None:
        rows = index_store.iter_entries(self.connection, self._last_document_id)
        for batch in batched(rows, _READ_BATCH_SIZE, strict=False):
            document_ids, groups, sequences, term_weights = zip(*batch, strict=True)
            first_slot = self.table.slot_count
            self.table.add_entries(list(map(TableEntry, groups, sequences, term_weights, strict=True)))
            self._document_ids = ensure_capacity(self._document_ids, self.table.slot_count)
            self._document_ids[first_slot : self.table.slot_count] = document_ids
            self._last_document_id = document_ids[-1]

    def _load_vectors(self) -> None:
        rows = index_store.iter_vectors(self.connection, self.model_fingerprint, self._last_vector_id)
        for batch in batched(rows, _READ_BATCH_SIZE, strict=False):
            row_ids, document_ids, vector_counts, vector_bytes = zip(*batch, strict=True)
            slots = self._document_ids[: self.table.slot_count].searchsorted(document_ids)
            vectors = np.frombuffer(b"".join(vector_bytes), np.int8).reshape(sum(vector_counts), -1)
            self.table.vectors.add_vectors(slots, vector_counts, vectors)
            self._last_vector_id = row_ids[-1]


class ReplicaCache:
    """Holds the current replica. Use it only inside `CacheDatabase.run_with_connection`, whose lock protects it."""

    def __init__(self) -> None:
        # Empty until the model has loaded.
        self._model_fingerprint = ""
        self._replica: IndexReplica | None = None

    def get_replica(self, connection: sqlite3.Connection, model_fingerprint: str | None = None) -> IndexReplica:
        """Return an up-to-date replica with the vectors of `model_fingerprint`, by default the last one passed."""
        if model_fingerprint is not None:
            self._model_fingerprint = model_fingerprint
        # If `load_changes` is interrupted, the half-updated replica must not be used again.
        replica, self._replica = self._replica, None
        if not (replica and replica.connection is connection and replica.model_fingerprint == self._model_fingerprint):
            replica = IndexReplica(connection, self._model_fingerprint)
        self._replica = replica.load_changes()
        return self._replica
