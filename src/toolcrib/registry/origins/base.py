"""The interface through which the installer reads any origin."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from toolcrib.items.models import Item, ItemBundle
from toolcrib.registry.lock_file import ItemKey, LockEntry
from toolcrib.trust.decisions import ApprovalRequest
from toolcrib.trust.signers import build_signer_request, resolve_signer_fingerprint


@dataclass(frozen=True)
class FetchedItem:
    """A valid item that is about to be installed. If it has a signature, that matches its content."""

    item: Item
    # The files as they will be written, including any signature line.
    stored_bundle: ItemBundle
    category: str
    # None for a copy from the other space, which the lock file does not record.
    lock_entry: LockEntry | None = None
    # Relative to the directory or the repository that it was read from.
    source_path: str = "."

    @property
    def key(self) -> ItemKey:
        return self.item.id, self.item.item_type

    @property
    def needs_adoption(self) -> bool:
        """True if the origin's copy is unsigned, so the installing user must sign it with their own key."""
        return self.lock_entry is not None and self.lock_entry.is_adopted

    def has_same_content(self, unsigned_bundle: ItemBundle) -> bool:
        if self.lock_entry:
            return self.lock_entry.matches_bundle(unsigned_bundle)
        return self.item.bundle.digest == unsigned_bundle.digest


class ItemOrigin(ABC):
    """A source of items to install.

    An instance serves one operation, because it caches what it has read. Every method may block.
    """

    # What messages call this origin.
    name: str

    @abstractmethod
    def fetch_item(self, item_id: str, item_type: str | None, version_range: str | None = None) -> FetchedItem:
        """Return the latest version in `version_range`, or raise `not_found`."""

    @abstractmethod
    def has_supplied(self, unsigned_bundle: ItemBundle) -> bool:
        """Return True if exactly this content came from this origin, so that replacing it loses no local work."""

    def is_source_of(self, installed_bundle: ItemBundle, entry: LockEntry | None) -> bool:
        """Return True if this origin's item is a version of `installed_bundle`, and not another item with its id."""
        return self.has_supplied(installed_bundle)

    def describe_source(self, fetched: FetchedItem) -> str:
        return self.name

    def record_supplied_items(self, items: list[Item]) -> None:
        """Record that `items` came from here. Only an origin whose `has_supplied` needs that overrides this."""
        return

    def build_trust_request(self, item: Item) -> ApprovalRequest:
        """Return the request whose approval makes the signer of `item` trusted."""
        return build_signer_request(resolve_signer_fingerprint(item), f"the signer of {item.id}")

    def build_adoption_request(self, items: list[Item]) -> ApprovalRequest:
        """Return the request to sign `items` with the user's key. Only an origin of unsigned items implements it."""
        raise NotImplementedError
