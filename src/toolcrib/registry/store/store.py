"""The registry's tables as one object, and the embedded registry, which is that store with a single user."""

from contextlib import closing
from typing import NamedTuple

from toolcrib.registry.schemas import Listing, Match, Package, Release, Token
from toolcrib.registry.store.database import RegistryDatabase
from toolcrib.registry.store.identity import LOCAL_ADMIN
from toolcrib.registry.store.index import RegistryIndex
from toolcrib.registry.store.items import ItemTable
from toolcrib.registry.store.members import MemberTable
from toolcrib.registry.store.tokens import TokenTable
from toolcrib.settings import Settings


class RegistryStore:
    def __init__(self, settings: Settings, database_location: str | None = None) -> None:
        self.database = RegistryDatabase(settings, database_location)
        self.members = MemberTable(self.database)
        self.tokens = TokenTable(self.database)
        self.items = ItemTable(self.database)
        self.index = RegistryIndex(settings, self.database)

    def has_tokens(self) -> bool:
        return bool(self.tokens.list_tokens(LOCAL_ADMIN))

    def check_connection(self) -> None:
        """Raise `unavailable` unless the tables can be read."""
        with self.database.begin_read() as session:
            session.execute_sql("SELECT 1 FROM members LIMIT 1")

    def close(self) -> None:
        self.database.close()


class EmbeddedRegistry:
    """Implements `Registry` as the member `admin`, so the user still owns their items if the file is later served."""

    url = ""

    def __init__(self, settings: Settings) -> None:
        self._store = RegistryStore(settings)

    def describe_audience(self) -> str:
        return "your registry, which is served to others" if self._store.has_tokens() else ""

    def search_items(self, query: str, item_type: str | None, limit: int, model: str) -> list[Match]:
        return self._store.index.search_items(query, item_type, limit, model, include_private=True)

    def get_listings(self, item_id: str) -> list[Listing]:
        return self._store.items.get_listings(LOCAL_ADMIN, item_id)

    def download_package(self, item_id: str, item_type: str, version: str, digest: str) -> Package:
        return self._store.items.download_package(LOCAL_ADMIN, item_id, item_type, version, digest)

    def publish_package(self, package: Package) -> Release:
        return self._store.items.publish_package(LOCAL_ADMIN, package)

    def withdraw_versions(self, item_id: str, item_type: str, version: str | None) -> list[Release]:
        return self._store.items.withdraw_versions(LOCAL_ADMIN, item_id, item_type, version)

    def close(self) -> None:
        self._store.close()


class InitializedRegistry(NamedTuple):
    # The fingerprint of the registry's own key, which signs its list of members and blocked versions.
    roster_signer: str
    admin_token: Token


def initialize_registry(
    settings: Settings, database_location: str | None, admin_name: str, token_days: int
) -> InitializedRegistry:
    """Create the database if it is new, make `admin_name` an administrator, and create a token for them."""
    with closing(RegistryStore(settings, database_location)) as store:
        store.members.add_member(LOCAL_ADMIN, admin_name, is_admin=True)
        roster_signer = store.members.get_roster_signer()
        token = store.tokens.create_token(LOCAL_ADMIN, admin_name, "publish", token_days)
    return InitializedRegistry(roster_signer, token)
