"""The members' access tokens. Only the hash of each is stored."""

import secrets
import time
from datetime import timedelta

from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import format_timestamp
from toolcrib.http.tokens import generate_token, hash_token
from toolcrib.registry.schemas import DEFAULT_TOKEN_DAYS, AccessLevel, Token
from toolcrib.registry.store.database import RegistryDatabase
from toolcrib.registry.store.identity import LOGIN_HINT, Identity
from toolcrib.registry.store.members import require_active_member

_SECRET_PREFIX = "tcr_"
_TOKEN_ID_BYTES = 6


class TokenTable:
    def __init__(self, database: RegistryDatabase) -> None:
        self._database = database

    def verify_token(self, secret: str, *, allow_expired: bool = False) -> Identity:
        """Return the identity for `secret`, or raise `unauthorized`."""
        token_hash = hash_token(secret)
        with self._database.begin_read() as session:
            statement = "SELECT * FROM tokens JOIN members ON name = member WHERE hash = :hash AND active"
            rows = session.execute_sql(statement, hash=token_hash)
        if not rows:
            message = "the token is not known to this registry, or was revoked"
            raise CribError(ErrorCode.UNAUTHORIZED, message, LOGIN_HINT)
        row = rows[0]
        if row.expires <= time.time() and not allow_expired:
            raise CribError(ErrorCode.UNAUTHORIZED, f"the token expired at {format_timestamp(row.expires)}", LOGIN_HINT)
        return Identity(row.member, bool(row.admin), row.rights, token_hash, row.expires)

    def list_tokens(self, identity: Identity) -> list[Token]:
        """Return the tokens of `identity`, or those of all members for an administrator."""
        identity.require_member()
        with self._database.begin_read() as session:
            statement = "SELECT * FROM tokens WHERE :is_admin OR member = :member ORDER BY member"
            rows = session.execute_sql(statement, is_admin=identity.is_admin, member=identity.member)
        return [Token(row.id, row.member, row.rights, format_timestamp(row.expires)) for row in rows]

    def create_token(
        self, identity: Identity, member: str, access_level: AccessLevel, days: float = DEFAULT_TOKEN_DAYS
    ) -> Token:
        if member == identity.member:
            identity.require_write_access()
        else:
            identity.require_admin("create a token for another member")
        expiry_time = time.time() + timedelta(days=days).total_seconds()
        if not identity.is_admin:
            # Otherwise a token could renew itself indefinitely.
            expiry_time = min(expiry_time, identity.expiry_time)
        token_id = secrets.token_hex(_TOKEN_ID_BYTES)
        secret = generate_token(_SECRET_PREFIX)
        with self._database.begin_write(exclusive=True) as session:
            require_active_member(session, member)
            session.execute_sql(
                "INSERT INTO tokens VALUES (:id, :hash, :member, :access_level, :expiry_time)",
                id=token_id,
                hash=hash_token(secret),
                member=member,
                access_level=access_level,
                expiry_time=expiry_time,
            )
        return Token(token_id, member, access_level, format_timestamp(expiry_time), secret)

    def revoke_token(self, identity: Identity, token_id: str) -> None:
        identity.require_write_access()
        with self._database.begin_write() as session:
            statement = "DELETE FROM tokens WHERE id = :id AND (:is_admin OR member = :member) RETURNING id"
            if not session.execute_sql(statement, id=token_id, is_admin=identity.is_admin, member=identity.member):
                hint = "see `toolcrib registry token list`"
                raise CribError(ErrorCode.NOT_FOUND, f"you have no token {token_id}", hint)
