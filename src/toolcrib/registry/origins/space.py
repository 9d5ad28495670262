"""Reads an item from the project or the user space, to copy it to the other."""

from toolcrib.catalog.item_store import ItemStore
from toolcrib.catalog.resolver import ItemResolver
from toolcrib.errors import CribError, ErrorCode
from toolcrib.items.models import Item, ItemBundle, validate_id
from toolcrib.items.parsing.parser import parse_item
from toolcrib.registry.origins.base import FetchedItem, ItemOrigin
from toolcrib.registry.packages import parse_signed_item
from toolcrib.registry.versions import LATEST, matches_version_range
from toolcrib.toolbox.calls import Caller


class SpaceOrigin(ItemOrigin):
    def __init__(self, resolver: ItemResolver, item_store: ItemStore, space: str, caller: Caller) -> None:
        self.name = f"the {space} space"
        self._resolver = resolver
        self._item_store = item_store
        self._space = space
        self._caller = caller

    def fetch_item(self, item_id: str, item_type: str | None, version_range: str | None = None) -> FetchedItem:
        resolved_item = self._resolver.resolve_visible_item(validate_id(item_id), item_type, self._space, self._caller)
        assert resolved_item.location is not None
        location, bundle = self._item_store.read_stored_item(resolved_item.location)
        if resolved_item.item_type != "tool" and resolved_item.signature_line is None:
            # A directive or a note works without a signature.
            item = parse_item(bundle)
        else:
            item, _ = parse_signed_item(bundle)
        require_matching_version(item, self._space, version_range)
        return FetchedItem(item, bundle, location.category)

    def has_supplied(self, unsigned_bundle: ItemBundle) -> bool:
        history = self._item_store.list_versions(unsigned_bundle.id, unsigned_bundle.item_type, self._space)
        return any(version.digest == unsigned_bundle.digest for version in history)


def require_matching_version(item: Item, space: str, version_range: str | None) -> None:
    """Raise `not_found` unless `item`, which was read from `space`, is in `version_range`."""
    if version_range not in (None, item.version, LATEST) and not matches_version_range(item.version, version_range):
        message = f"the {space} copy of {item.id} is version {item.version}"
        raise CribError(ErrorCode.NOT_FOUND, message, "other versions come from the source `registry`")
