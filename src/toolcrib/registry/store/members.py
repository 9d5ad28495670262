"""The registry's members and their signing keys, and the signed roster that clients trust."""

import re
import secrets
import time
from functools import cached_property

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import truncate_text
from toolcrib.registry.schemas import MEMBER_KEY_NAMESPACE, ROSTER_NAMESPACE, Member, Roster, SignedRoster
from toolcrib.registry.store.database import RegistryDatabase, SqlSession
from toolcrib.registry.store.identity import MEMBER_LIST_HINT, Identity
from toolcrib.trust import sshsig

MEMBER_NAME_REGEX = r"^[A-Za-z0-9][A-Za-z0-9._@-]{0,63}$"
MEMBER_NAME_HINT = "use up to 64 letters, digits and ._@-"
_ED25519_SEED_BYTES = 32


class MemberTable:
    """Manages members. A removed member's rows are only deactivated, because published versions refer to them."""

    def __init__(self, database: RegistryDatabase) -> None:
        self._database = database

    def list_members(self, identity: Identity) -> list[Member]:
        identity.require_member()
        with self._database.begin_read() as session:
            rows = session.execute_sql("SELECT * FROM members WHERE active ORDER BY name")
            members_by_name = {row.name: Member(row.name, bool(row.admin), []) for row in rows}
            statement = "SELECT * FROM member_keys WHERE active AND member IN :names"
            for key_row in session.execute_sql(statement, names=list(members_by_name)):
                members_by_name[key_row.member].keys.append(key_row.signer)
        return list(members_by_name.values())

    def add_member(self, identity: Identity, name: str, *, is_admin: bool | None = None) -> None:
        """Add, reactivate or update a member. If `is_admin` is None, an active member keeps their role."""
        identity.require_admin("add members")
        if not re.fullmatch(MEMBER_NAME_REGEX, name):
            raise CribError(ErrorCode.INVALID, f"{truncate_text(name)!r} is not a member's name", MEMBER_NAME_HINT)
        with self._database.begin_write(exclusive=True) as session:
            if is_admin is None:
                statement = "SELECT 1 FROM members WHERE name = :name AND admin AND active"
                is_admin = bool(session.execute_sql(statement, name=name))
            statement = (
                "INSERT INTO members VALUES (:name, :is_admin, TRUE) "
                "ON CONFLICT (name) DO UPDATE SET admin = :is_admin, active = TRUE"
            )
            session.execute_sql(statement, name=name, is_admin=is_admin)
            _require_remaining_admin(session, identity)

    def remove_member(self, identity: Identity, name: str) -> None:
        identity.require_admin("remove members")
        with self._database.begin_write(exclusive=True) as session:
            require_active_member(session, name)
            session.execute_sql("UPDATE members SET active = FALSE WHERE name = :name", name=name)
            session.execute_sql("UPDATE member_keys SET active = FALSE WHERE member = :name", name=name)
            session.execute_sql("DELETE FROM tokens WHERE member = :name", name=name)
            _require_remaining_admin(session, identity)

    def add_key(self, identity: Identity, proof: str) -> str:
        """Add the key that signed `proof` and return its fingerprint.

        `proof` must be a signature of the token's hash, so nobody can claim a key that they do not hold.
        """
        identity.require_write_access()
        public_key = sshsig.verify_message(proof, MEMBER_KEY_NAMESPACE, identity.token_hash.encode())
        if public_key is None:
            message = "the proof is not a signature of this token"
            raise CribError(ErrorCode.INVALID, message, "run `toolcrib registry login`")
        fingerprint = sshsig.compute_fingerprint(public_key)
        with self._database.begin_write(exclusive=True) as session:
            require_active_member(session, identity.member)
            statement = (
                "INSERT INTO member_keys VALUES (:member, :signer, TRUE) "
                "ON CONFLICT (member, signer) DO UPDATE SET active = TRUE"
            )
            session.execute_sql(statement, member=identity.member, signer=fingerprint)
        return fingerprint

    def sign_roster(self, identity: Identity) -> SignedRoster:
        """Return the roster: a signed list of the members' keys, the former members' digests and the blocks."""
        issue_time = time.time()
        names_by_key = {key: member.name for member in self.list_members(identity) for key in member.keys}
        with self._database.begin_read() as session:
            inactive_keys = set(session.fetch_column("SELECT signer FROM member_keys WHERE NOT active"))
            digests_by_former_key = {
                key: session.fetch_column("SELECT digest FROM versions WHERE signer = :key", key=key)
                for key in inactive_keys - names_by_key.keys()
            }
            rows = session.execute_sql("SELECT * FROM versions JOIN items ON items.id = item WHERE state = 'blocked'")
        blocks_by_digest = {row.digest: (row.name, row.version, row.reason) for row in rows}
        roster_json = msgspec.json.encode(Roster(issue_time, names_by_key, digests_by_former_key, blocks_by_digest))
        signature = sshsig.sign_message(self._private_key, ROSTER_NAMESPACE, roster_json)
        return SignedRoster(roster_json.decode(), signature)

    def get_roster_signer(self) -> str:
        """Return the fingerprint of the registry's own key."""
        return sshsig.compute_fingerprint(sshsig.format_public_key(self._private_key.public_key().public_bytes_raw()))

    @cached_property
    def _private_key(self) -> Ed25519PrivateKey:
        # It is stored in the database, so that every server process signs with the same key.
        with self._database.begin_write(exclusive=True) as session:
            seed = session.get_setting("key") or secrets.token_hex(_ED25519_SEED_BYTES)
            session.set_setting("key", seed)
        return Ed25519PrivateKey.from_private_bytes(bytes.fromhex(seed))


def require_active_member(session: SqlSession, name: str) -> None:
    if not session.execute_sql("SELECT 1 FROM members WHERE name = :name AND active", name=name):
        raise CribError(ErrorCode.NOT_FOUND, f"{name} is not a member", MEMBER_LIST_HINT)


def _require_remaining_admin(session: SqlSession, identity: Identity) -> None:
    """Raise `denied` if the transaction leaves no administrator.

    Over HTTP, only one with a valid token counts, because the initial member `admin` may belong to nobody.
    """
    statement = (
        "SELECT 1 FROM members WHERE admin AND active "
        "AND (:is_local OR name IN (SELECT member FROM tokens WHERE rights = 'publish' AND expires > :now))"
    )
    if not session.execute_sql(statement, is_local=not identity.token_hash, now=time.time()):
        message = "the registry would have no administrator"
        raise CribError(ErrorCode.DENIED, message, "first add another with `--admin`")
