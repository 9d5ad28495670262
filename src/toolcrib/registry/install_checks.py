"""The checks that an item passes before it is installed. None of them writes anything."""

import itertools
import json
import shlex
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from toolcrib.catalog.catalog import ItemCatalog
from toolcrib.catalog.item_store import ItemStore, StoredItem
from toolcrib.catalog.resolver import ItemResolver
from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import truncate_text
from toolcrib.items.drafts import get_copy_overrides
from toolcrib.items.models import ItemLocation
from toolcrib.items.signature_line import detach_signature
from toolcrib.registry.lock_file import ItemKey, LockEntry
from toolcrib.registry.origins.base import FetchedItem, ItemOrigin
from toolcrib.toolbox.calls import Caller
from toolcrib.trust.signers import SignerTrust

# A hint suggests an id such as `<id>-1` for a copy. This leaves room for the suffix within the longest valid id.
_MAX_COPY_ID_PREFIX_LENGTH = 120


@dataclass(frozen=True)
class InstallTarget:
    """The space that one operation installs into, and the caller that it acts for."""

    space: str
    directory: Path
    # The space's lock file, as it was when the operation began.
    lock_entries: dict[ItemKey, LockEntry]
    caller: Caller


class InstallChecker:
    def __init__(
        self, catalog: ItemCatalog, resolver: ItemResolver, item_store: ItemStore, signers: SignerTrust
    ) -> None:
        self._catalog = catalog
        self._resolver = resolver
        self._item_store = item_store
        self._signers = signers

    def find_existing_item(self, target: InstallTarget, key: ItemKey) -> StoredItem | None:
        location = self._item_store.find_writable_location(*key, target.space)
        return self._item_store.read_stored_item(location) if location else None

    def require_installable(self, target: InstallTarget, origin: ItemOrigin, fetched: FetchedItem) -> None:
        """Raise if `fetched` has a reserved id, is blocked, has no valid path, or would overwrite another item."""
        item = fetched.item
        if item.item_type == "tool" and self._resolver.is_reserved_id(item.id):
            message = f"{item.id} is the id of a built-in"
            raise CribError(ErrorCode.INVALID, message, "have its author choose another id")
        if block_error := self._signers.get_block_error(item):
            raise block_error
        existing = self.find_existing_item(target, fetched.key)
        # This is called only to raise for an invalid category or path.
        self._item_store.build_location(
            fetched.stored_bundle, target.space, fetched.category, existing.location if existing else None
        )
        if existing and not fetched.has_same_content(detach_signature(existing.bundle).bundle):
            self.require_unmodified(target, origin, existing)
            self._require_same_source(target, origin, fetched, existing)

    def require_unmodified(self, target: InstallTarget, origin: ItemOrigin, existing: StoredItem) -> None:
        """Raise `exists` unless the lock file pins `existing` or `origin` has supplied it."""
        location = existing.location
        unsigned_bundle = detach_signature(existing.bundle).bundle
        entry = target.lock_entries.get((location.id, location.item_type))
        if (entry and entry.matches_bundle(unsigned_bundle)) or origin.has_supplied(unsigned_bundle):
            return
        if entry:
            cause = "has local changes"
            # `toolcrib delete` would also remove it from the lock file, and so from every clone.
            removal_step = f"move it out of {target.directory}"
        else:
            cause = f"is already there, and did not come from {origin.name}"
            removal_step = _format_delete_step(location)
        hint = self._format_replacement_hint(existing, removal_step)
        raise CribError(ErrorCode.EXISTS, f"{location.id} {cause} ({location.path})", hint, path=location.path)

    def _require_same_source(
        self, target: InstallTarget, origin: ItemOrigin, fetched: FetchedItem, existing: StoredItem
    ) -> None:
        """Raise `exists` if `fetched` is a different item that only has the same id as `existing`."""
        location = existing.location
        entry = target.lock_entries.get((location.id, location.item_type))
        # If the entry already pins `fetched`, then `sync` is restoring it.
        if entry and entry.matches_bundle(fetched.item.bundle):
            return
        if origin.is_source_of(detach_signature(existing.bundle).bundle, entry):
            return
        old_source = entry.describe_origin() if entry else origin.name
        new_source = origin.describe_source(fetched)
        message = f"{location.id} is installed from {old_source}, and {new_source} has a different item with that id"
        hint = self._format_replacement_hint(existing, _format_delete_step(location))
        raise CribError(ErrorCode.EXISTS, message, hint, path=location.path, sources=[old_source, new_source])

    def _format_replacement_hint(self, existing: StoredItem, removal_step: str) -> str:
        """Return a hint with the commands to copy `existing` to an unused id, and to remove it."""
        location = existing.location
        prefix = truncate_text(location.id, _MAX_COPY_ID_PREFIX_LENGTH)
        candidate_ids = (f"{prefix}-{number}" for number in itertools.count(1))
        copy_id = next(candidate for candidate in candidate_ids if not self._catalog.list_locations(candidate))
        command = ["toolcrib", "create", copy_id, location.path]
        command += ["--type", location.item_type, "--location", location.space]
        with suppress(CribError):
            if overrides := get_copy_overrides(existing.bundle, copy_id):
                command += ["--manifest", json.dumps(overrides)]
        return (
            f"to keep both, first copy the existing one to a new id with `{shlex.join(command)}`; "
            f"then, or to replace it, {removal_step} and try again"
        )


def _format_delete_step(location: ItemLocation) -> str:
    return f"run `toolcrib delete {location.id} --type {location.item_type} --location {location.space} --confirm`"
