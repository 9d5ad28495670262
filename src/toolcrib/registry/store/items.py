"""The operations on published items, with their access rules.

Each change is one transaction that first locks the item's row.
"""

from collections.abc import Sequence

from toolcrib.errors import CribError, ErrorCode
from toolcrib.items.models import PRIMITIVES, Item
from toolcrib.items.parsing.parser import parse_item
from toolcrib.items.spaces import BUILTIN_DIRECTORY, ItemDirectory
from toolcrib.registry.packages import pack_bundle, parse_signed_item, unpack_bundle
from toolcrib.registry.roster import build_blocked_error
from toolcrib.registry.schemas import Listing, Package, Release, ReleaseState
from toolcrib.registry.store.database import RegistryDatabase, Row, SqlSession
from toolcrib.registry.store.identity import Identity
from toolcrib.registry.store.index import replace_item_documents, update_item_section
from toolcrib.registry.store.members import require_active_member
from toolcrib.registry.store.releases import (
    build_release,
    get_version_row,
    insert_version,
    list_version_rows,
    read_bundle,
)
from toolcrib.registry.versions import parse_version, select_latest_version


class ItemTable:
    def __init__(self, database: RegistryDatabase) -> None:
        self._database = database

    def get_listings(self, identity: Identity, item_id: str) -> list[Listing]:
        """Return one listing for each item type that has `item_id`."""
        with self._database.begin_read() as session:
            rows = session.execute_sql("SELECT * FROM items WHERE name = :name ORDER BY item_type DESC", name=item_id)
            return [_build_listing(session, row) for row in rows if row.public or identity.member]

    def download_package(
        self, identity: Identity, item_id: str, item_type: str, version: str, digest: str = ""
    ) -> Package:
        """Return the files of `version`. A withdrawn version requires its `digest`, which a lock file has."""
        with self._database.begin_read() as session:
            statement = "SELECT * FROM items WHERE name = :name AND item_type = :item_type"
            rows = session.execute_sql(statement, name=item_id, item_type=item_type)
            item_row = _get_visible_row(identity, item_id, item_type, rows)
            version_row = get_version_row(session, item_row, version)
            if version_row.state == "blocked":
                raise build_blocked_error(item_id, version, version_row.reason)
            if version_row.state == "withdrawn" and digest != version_row.digest:
                raise CribError(ErrorCode.WITHDRAWN, f"{item_id} {version} was withdrawn", "install another version")
            return pack_bundle(read_bundle(session, item_row, version_row), version_row.category)

    def publish_package(self, identity: Identity, package: Package) -> Release:
        identity.require_write_access()
        bundle = unpack_bundle(package)
        item, signature = parse_signed_item(bundle)
        # This is called only to raise for an invalid version.
        parse_version(item.version)
        _reject_builtin_id(item)
        with self._database.begin_write() as session:
            # A user who opened the database directly has already verified the signer with their own trust settings.
            if identity.token_hash:
                _require_member_key(session, item, signature.signer)
            item_row = _claim_item_row(session, identity, item)
            _reject_existing_version(session, item_row, item)
            version_row = insert_version(
                session, item_row, item.version, bundle, signature, publisher=identity.member, category=package.category
            )
            if select_latest_version(_get_published_rows(session, item_row)) == item.version:
                replace_item_documents(session, item_row, item)
            return build_release(version_row)

    def withdraw_versions(self, identity: Identity, item_id: str, item_type: str, version: str | None) -> list[Release]:
        """Withdraw `version`, or all versions if it is None. A blocked version stays blocked."""
        with self._database.begin_write() as session:
            item_row = _lock_owned_row(session, identity, item_id, item_type)
            rows = [get_version_row(session, item_row, version)] if version else list_version_rows(session, item_row)
            statement = "UPDATE versions SET state = 'withdrawn' WHERE id IN :ids AND state != 'blocked' RETURNING *"
            releases = [build_release(row) for row in session.execute_sql(statement, ids=[row.id for row in rows])]
            _index_latest_version(session, item_row)
        return sorted(releases, key=lambda release: parse_version(release.version), reverse=True)

    def block_version(self, identity: Identity, item_id: str, item_type: str, version: str, reason: str) -> Release:
        return self._set_version_state(identity, item_id, item_type, version, "blocked", reason)

    def unblock_version(self, identity: Identity, item_id: str, item_type: str, version: str) -> Release:
        """Publish a blocked or withdrawn version again."""
        return self._set_version_state(identity, item_id, item_type, version, "published", "")

    def set_visibility(self, identity: Identity, item_id: str, item_type: str, *, is_public: bool) -> Listing:
        with self._database.begin_write() as session:
            row_id = _lock_owned_row(session, identity, item_id, item_type).id
            statement = "UPDATE items SET public = :is_public WHERE id = :id RETURNING *"
            [item_row] = session.execute_sql(statement, is_public=is_public, id=row_id)
            update_item_section(session, item_row)
            return _build_listing(session, item_row)

    def add_owner(
        self, identity: Identity, item_id: str, item_type: str, member: str, *, replace_owners: bool = False
    ) -> Listing:
        if replace_owners:
            identity.require_admin("transfer a name")
        with self._database.begin_write() as session:
            item_row = _lock_owned_row(session, identity, item_id, item_type)
            require_active_member(session, member)
            # Delete all owners to replace them, and otherwise only `member`, so that the insert cannot conflict.
            statement = "DELETE FROM owners WHERE item = :item AND (:replace_owners OR member = :member)"
            session.execute_sql(statement, item=item_row.id, replace_owners=replace_owners, member=member)
            _insert_owner(session, item_row, member)
            return _build_listing(session, item_row)

    def remove_owner(self, identity: Identity, item_id: str, item_type: str, member: str) -> Listing:
        with self._database.begin_write() as session:
            item_row = _lock_owned_row(session, identity, item_id, item_type)
            statement = "DELETE FROM owners WHERE item = :item AND member = :member RETURNING item"
            if not session.execute_sql(statement, item=item_row.id, member=member):
                hint = f"see `toolcrib registry versions {item_id}`"
                raise CribError(ErrorCode.NOT_FOUND, f"{member} does not own {item_id}", hint)
            if not _list_owners(session, item_row):
                raise CribError(ErrorCode.DENIED, f"{member} is the last owner of {item_id}", "add another owner first")
            return _build_listing(session, item_row)

    def _set_version_state(
        self, identity: Identity, item_id: str, item_type: str, version: str, state: ReleaseState, reason: str
    ) -> Release:
        identity.require_admin("block a version")
        with self._database.begin_write() as session:
            item_row = _lock_owned_row(session, identity, item_id, item_type)
            row_id = get_version_row(session, item_row, version).id
            statement = "UPDATE versions SET state = :state, reason = :reason WHERE id = :id RETURNING *"
            [version_row] = session.execute_sql(statement, state=state, reason=reason, id=row_id)
            _index_latest_version(session, item_row)
            return build_release(version_row)


def _reject_builtin_id(item: Item) -> None:
    if item.item_type != "tool":
        return
    path = str(BUILTIN_DIRECTORY / "tools")
    locations = ItemDirectory("builtin", "tool", path, None).walk_items(path, on_directory=lambda directory: None)
    if item.id in PRIMITIVES or any(location.id == item.id for location in locations):
        raise CribError(ErrorCode.INVALID, f"{item.id} is the id of a built-in", "choose another id")


def _require_member_key(session: SqlSession, item: Item, signer: str) -> None:
    if not session.execute_sql("SELECT 1 FROM member_keys WHERE signer = :signer AND active", signer=signer):
        message = f"{item.id} is signed by {signer}, which is no member's key"
        raise CribError(ErrorCode.UNTRUSTED, message, "have its signer run `toolcrib registry login`")


def _get_visible_row(identity: Identity, item_id: str, item_type: str, rows: Sequence[Row]) -> Row:
    """Return the only row. For an anonymous reader, a private item raises the same error as a missing one."""
    if not rows or not (rows[0].public or identity.member):
        message = f"the registry has no {item_type} named {item_id}"
        raise CribError(ErrorCode.NOT_FOUND, message, "search it, or log in if it is private")
    return rows[0]


def _lock_owned_row(session: SqlSession, identity: Identity, item_id: str, item_type: str) -> Row:
    """Lock and return the row of an item. Raise `denied` unless `identity` owns it or is an administrator."""
    identity.require_write_access()
    # An update that changes nothing locks the row in both databases.
    statement = "UPDATE items SET public = public WHERE name = :name AND item_type = :item_type RETURNING *"
    rows = session.execute_sql(statement, name=item_id, item_type=item_type)
    item_row = _get_visible_row(identity, item_id, item_type, rows)
    if not identity.is_admin:
        _require_owner(session, identity, item_row)
    return item_row


def _claim_item_row(session: SqlSession, identity: Identity, item: Item) -> Row:
    """Lock and return the row of `item`, creating it for `identity` if the name is new.

    Even an administrator must be an owner to publish, so the listing shows everyone who can.
    """
    # The update on conflict changes nothing, but locks and returns the existing row.
    statement = (
        "INSERT INTO items (name, item_type, public) VALUES (:name, :item_type, FALSE) "
        "ON CONFLICT (name, item_type) DO UPDATE SET name = :name RETURNING *"
    )
    [item_row] = session.execute_sql(statement, name=item.id, item_type=item.item_type)
    if not _list_owners(session, item_row):
        _insert_owner(session, item_row, identity.member)
    _require_owner(session, identity, item_row)
    return item_row


def _reject_existing_version(session: SqlSession, item_row: Row, item: Item) -> None:
    for row in list_version_rows(session, item_row):
        if parse_version(row.version) == parse_version(item.version):
            message = f"{item.id} {row.version} is already in the registry"
            hint = "a version never changes: publish this with a higher `version` (on the command line, `--version`)"
            raise CribError(ErrorCode.EXISTS, message, hint, digest=row.digest)


def _require_owner(session: SqlSession, identity: Identity, item_row: Row) -> None:
    owners = _list_owners(session, item_row)
    if identity.member not in owners:
        message = f"the name {item_row.name} belongs to {', '.join(owners)}"
        command = f"toolcrib registry owner add {item_row.name} {identity.member}"
        raise CribError(
            ErrorCode.DENIED, message, f"choose another id, or ask an owner to run `{command}`", owners=owners
        )


def _list_owners(session: SqlSession, item_row: Row) -> list[str]:
    return session.fetch_column("SELECT member FROM owners WHERE item = :item ORDER BY member", item=item_row.id)


def _insert_owner(session: SqlSession, item_row: Row, member: str) -> None:
    session.execute_sql("INSERT INTO owners VALUES (:item, :member)", item=item_row.id, member=member)


def _get_published_rows(session: SqlSession, item_row: Row) -> dict[str, Row]:
    return {row.version: row for row in list_version_rows(session, item_row) if row.state == "published"}


def _index_latest_version(session: SqlSession, item_row: Row) -> None:
    rows_by_version = _get_published_rows(session, item_row)
    latest_version = select_latest_version(rows_by_version)
    item = parse_item(read_bundle(session, item_row, rows_by_version[latest_version])) if latest_version else None
    replace_item_documents(session, item_row, item)


def _build_listing(session: SqlSession, item_row: Row) -> Listing:
    releases = [build_release(row) for row in list_version_rows(session, item_row)]
    return Listing(item_row.name, item_row.item_type, bool(item_row.public), _list_owners(session, item_row), releases)
