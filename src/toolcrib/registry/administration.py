"""The operations behind `toolcrib registry`. The server checks the user's access to each. Every method blocks."""

from contextlib import suppress

from toolcrib.errors import CribError
from toolcrib.items.manifests.fields import normalize_version
from toolcrib.registry.connection import RegistryConnection
from toolcrib.registry.origins.factory import OriginFactory
from toolcrib.registry.schemas import Listing, Member, Release, Token


class RegistryAdministration:
    """Manages a registry's items, members and tokens.

    `item_type` may be None if only one type has `item_id`. Only `get_listing` works on the embedded registry.
    """

    def __init__(self, connection: RegistryConnection, origins: OriginFactory) -> None:
        self._connection = connection
        self._origins = origins

    def get_listing(self, item_id: str, item_type: str | None) -> Listing:
        return self._origins.create_registry_origin().get_listing(item_id, item_type)

    def set_visibility(self, item_id: str, item_type: str | None, *, is_public: bool) -> Listing:
        item_type = self.get_listing(item_id, item_type).item_type
        return self._connection.get_remote_registry().set_visibility(item_id, item_type, is_public=is_public)

    def block_version(self, item_id: str, item_type: str | None, version: str, reason: str) -> Release:
        remote = self._connection.get_remote_registry()
        item_type = self.get_listing(item_id, item_type).item_type
        release = remote.block_version(item_id, item_type, normalize_version(version), reason)
        self._refresh_roster()
        return release

    def unblock_version(self, item_id: str, item_type: str | None, version: str) -> Release:
        remote = self._connection.get_remote_registry()
        item_type = self.get_listing(item_id, item_type).item_type
        release = remote.unblock_version(item_id, item_type, normalize_version(version))
        self._refresh_roster()
        return release

    def add_owner(self, item_id: str, item_type: str | None, member: str, *, replace_owners: bool) -> Listing:
        remote = self._connection.get_remote_registry()
        item_type = self.get_listing(item_id, item_type).item_type
        return remote.add_owner(item_id, item_type, member, replace_owners=replace_owners)

    def remove_owner(self, item_id: str, item_type: str | None, member: str) -> Listing:
        remote = self._connection.get_remote_registry()
        return remote.remove_owner(item_id, self.get_listing(item_id, item_type).item_type, member)

    def list_members(self) -> list[Member]:
        return self._connection.get_remote_registry().list_members()

    def add_member(self, name: str, is_admin: bool | None, access_level: str, token_days: int) -> Token:
        """Add or update a member, and return a new token for them."""
        self._connection.get_remote_registry().add_member(name, is_admin=is_admin)
        return self.create_token(name, access_level, token_days)

    def remove_member(self, name: str) -> None:
        self._connection.get_remote_registry().remove_member(name)
        self._refresh_roster()

    def list_tokens(self) -> list[Token]:
        return self._connection.get_remote_registry().list_tokens()

    def create_token(self, member: str | None, access_level: str, days: int) -> Token:
        """Create a token for `member`, or for the user if it is None."""
        return self._connection.get_remote_registry().create_token(member, access_level, days)

    def revoke_token(self, token_id: str) -> None:
        self._connection.get_remote_registry().revoke_token(token_id)

    def _refresh_roster(self) -> None:
        """Fetch the signed list of members and blocked versions, so that a change applies on this machine at once."""
        # The change may have ended the user's own membership.
        with suppress(CribError):
            self._connection.refresh_roster()
