"""Reads items from the user's registry, and verifies everything that it sends.

A listing is an item's entry in the registry, with one release for each version. A roster is the registry's signed list
of its members' keys and of the versions that it blocks.
"""

from functools import cached_property

from toolcrib.errors import CribError, ErrorCode
from toolcrib.items.models import Item, ItemBundle, validate_id
from toolcrib.registry.connection import RegistryConnection
from toolcrib.registry.lock_file import LockEntry
from toolcrib.registry.origins.base import FetchedItem, ItemOrigin
from toolcrib.registry.packages import parse_signed_item, unpack_bundle
from toolcrib.registry.roster import CachedRoster, build_blocked_error
from toolcrib.registry.schemas import Listing, Release
from toolcrib.registry.versions import LATEST, matches_version_range, select_latest_version
from toolcrib.trust.decisions import ApprovalRequest
from toolcrib.trust.signatures import ItemSignature, TrustStatus
from toolcrib.trust.signers import SignerTrust

_REJECTED_DOWNLOAD_HINT = "tell its administrator; nothing was written"


class RegistryOrigin(ItemOrigin):
    name = "the registry"

    def __init__(self, connection: RegistryConnection, signers: SignerTrust) -> None:
        self._connection = connection
        self._signers = signers
        self._listings_by_id: dict[str, list[Listing]] = {}

    def fetch_roster(self) -> CachedRoster | None:
        """Return the registry's roster, if it has one. Only the first call fetches it."""
        return self._roster

    def find_listings(self, item_id: str, item_type: str | None) -> list[Listing]:
        """Return the listing for `item_type`, or those for all types if it is None."""
        if item_id not in self._listings_by_id:
            self._listings_by_id[item_id] = self._connection.get_registry().get_listings(validate_id(item_id))
        return [
            listing
            for listing in self._listings_by_id[item_id]
            if listing.id == item_id and item_type in (None, listing.item_type)
        ]

    def get_listing(self, item_id: str, item_type: str | None) -> Listing:
        """Return the only result of `find_listings`, or raise."""
        listings = self.find_listings(item_id, item_type)
        if len(listings) > 1:
            item_types = " and a ".join(listing.item_type for listing in listings)
            message = f"in the registry, {item_id} is both a {item_types}"
            raise CribError(ErrorCode.INVALID, message, "say which with `item_type`")
        if not listings:
            registry_name = self._connection.get_registry().url or "the embedded registry"
            hint = "search with the source `registry`; a private item needs `toolcrib registry login`"
            raise CribError(ErrorCode.NOT_FOUND, f"{registry_name} has no {item_type or 'item'} named {item_id}", hint)
        return listings[0]

    def find_locked_release(self, entry: LockEntry) -> Release | None:
        """Return the release with the version and the digest of `entry`, in any state."""
        for listing in self.find_listings(entry.id, entry.item_type):
            for release in listing.versions:
                if release.version == entry.version and release.digest == entry.digest:
                    return release
        return None

    def get_locked_release(self, entry: LockEntry) -> Release:
        if release := self.find_locked_release(entry):
            return release
        message = f"your registry has no {entry.id} {entry.version} with the locked digest"
        hint = f"it was locked from {entry.origin or 'an embedded registry'}; `toolcrib registry login` joins a team"
        raise CribError(ErrorCode.NOT_FOUND, message, hint)

    def fetch_item(self, item_id: str, item_type: str | None, version_range: str | None = None) -> FetchedItem:
        listing = self.get_listing(item_id, item_type)
        constraint = "" if version_range is None or version_range == LATEST else version_range
        return self._download_release(listing, _select_release(listing, version_range), constraint)

    def fetch_locked_item(self, entry: LockEntry) -> FetchedItem:
        """Return the version that `entry` pins, even if it was withdrawn."""
        release = self.get_locked_release(entry)
        return self._download_release(self.get_listing(entry.id, entry.item_type), release, entry.constraint)

    def has_supplied(self, unsigned_bundle: ItemBundle) -> bool:
        listings = self.find_listings(unsigned_bundle.id, unsigned_bundle.item_type)
        return any(release.digest == unsigned_bundle.digest for listing in listings for release in listing.versions)

    def describe_source(self, fetched: FetchedItem) -> str:
        return fetched.lock_entry.describe_origin() if fetched.lock_entry else self.name

    def build_trust_request(self, item: Item) -> ApprovalRequest:
        return self._roster.trust_request if self._roster else super().build_trust_request(item)

    @cached_property
    def _roster(self) -> CachedRoster | None:
        return self._connection.refresh_roster()

    def _download_release(self, listing: Listing, release: Release, constraint: str) -> FetchedItem:
        registry = self._connection.get_registry()
        package = registry.download_package(listing.id, listing.item_type, release.version, release.digest)
        bundle = unpack_bundle(package)
        item, signature = parse_signed_item(bundle)
        expected = (listing.id, listing.item_type, release.version, release.digest)
        if (item.id, item.item_type, item.version, signature.hash) != expected:
            message = f"the registry sent content that does not match {listing.id} {release.version}"
            raise CribError(ErrorCode.MODIFIED, message, _REJECTED_DOWNLOAD_HINT)
        self._require_known_signer(item, signature)
        entry = LockEntry(
            id=item.id,
            item_type=listing.item_type,
            version=item.version,
            digest=signature.hash,
            source="registry",
            origin=registry.url,
            constraint=constraint,
        )
        return FetchedItem(item, bundle, package.category, entry)

    def _require_known_signer(self, item: Item, signature: ItemSignature) -> None:
        """Raise `untrusted` if there is a roster, and neither it nor the user trusts the signer."""
        if self._roster is None or self._roster.get_signer_verdict(signature) is True:
            return
        if self._signers.get_item_status(item) != TrustStatus.VERIFIED:
            message = f"{item.id} is signed by {signature.signer}, who is not on the registry's list of members"
            raise CribError(ErrorCode.UNTRUSTED, message, _REJECTED_DOWNLOAD_HINT)


def list_published_versions(listing: Listing) -> list[str]:
    return [release.version for release in listing.versions if release.state == "published"]


def find_latest_version(listing: Listing, version_range: str | None = None) -> str | None:
    """Return the published version that a new install with `version_range` would select."""
    versions = list_published_versions(listing)
    if version_range and version_range != LATEST:
        versions = [version for version in versions if matches_version_range(version, version_range)]
    return select_latest_version(versions)


def _select_release(listing: Listing, version_range: str | None) -> Release:
    if version := find_latest_version(listing, version_range):
        return next(release for release in listing.versions if release.version == version)
    # No published version matches. If a blocked or withdrawn one does, report that as the cause.
    hint = f"`toolcrib registry versions {listing.id}` lists them"
    for release in listing.versions:
        if not matches_version_range(release.version, version_range):
            continue
        if release.state == "blocked":
            raise build_blocked_error(listing.id, release.version, release.reason)
        raise CribError(ErrorCode.WITHDRAWN, f"{listing.id} {release.version} was withdrawn from the registry", hint)
    raise CribError(ErrorCode.NOT_FOUND, f"the registry has no version {version_range or ''} of {listing.id}", hint)
