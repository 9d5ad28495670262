"""Generates, hashes and compares bearer tokens, and stores those of `serve --http`."""

import hashlib
import hmac
import secrets
import sqlite3
import time

import msgspec

from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import format_timestamp, truncate_text
from toolcrib.items.models import validate_id
from toolcrib.settings import Settings
from toolcrib.storage.sqlite import SqliteDatabase

_TOKEN_BYTES = 32
_SERVER_TOKEN_PREFIX = "tcs_"
_SECONDS_PER_DAY = 86_400
_MIGRATIONS = [
    """CREATE TABLE tokens (
        hash TEXT PRIMARY KEY, project TEXT NOT NULL, name TEXT NOT NULL, agent TEXT, created REAL NOT NULL,
        expires REAL, UNIQUE (project, name))"""
]


def generate_token(prefix: str = "") -> str:
    """Return `prefix` followed by 256 random bits in URL-safe base64."""
    return prefix + secrets.token_urlsafe(_TOKEN_BYTES)


def hash_token(token: str) -> str:
    """Return the form in which `token` is stored. It has 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(token.encode()).hexdigest()


def is_same_token(token: str, expected_token: str) -> bool:
    """Compare two tokens in constant time."""
    return hmac.compare_digest(token.encode(), expected_token.encode())


class TokenRecord(msgspec.Struct, frozen=True):
    name: str
    # The agent that the token's client is bound to, or None for the owner's scope.
    agent: str | None
    # ISO 8601 timestamps. `expires` is None for a token that never expires.
    created: str
    expires: str | None


class NewToken(TokenRecord, frozen=True):
    token: str


class TokenStore:
    """The tokens that are valid in one project. Only their hashes are stored."""

    def __init__(self, settings: Settings, project_key: str) -> None:
        self._database = SqliteDatabase(settings.state_directory / "tokens.db", _MIGRATIONS)
        self._project_key = project_key

    def create_token(self, name: str, agent: str | None = None, days: float | None = None) -> NewToken:
        """Store a token that expires after `days`. The result is the only copy of the token itself."""
        token = generate_token(_SERVER_TOKEN_PREFIX)
        created_at = time.time()
        expires_at = None if days is None else created_at + days * _SECONDS_PER_DAY
        values = (hash_token(token), self._project_key, validate_id(name), agent, created_at, expires_at)
        rows = self._database.execute_sql("INSERT OR IGNORE INTO tokens VALUES (?,?,?,?,?,?) RETURNING *", *values)
        if not rows:
            hint = f"choose another name, or first run `toolcrib token revoke {name}`"
            raise CribError(ErrorCode.EXISTS, f"this project already has a token named {name}", hint)
        return NewToken(**msgspec.structs.asdict(_build_record(rows[0])), token=token)

    def verify_token(self, token: str) -> TokenRecord | None:
        """Return the record of `token`, or None if it is unknown, expired or for another project."""
        sql = "SELECT * FROM tokens WHERE hash = ? AND project = ? AND (expires IS NULL OR expires > ?)"
        rows = self._database.execute_sql(sql, hash_token(token), self._project_key, time.time())
        return _build_record(rows[0]) if rows else None

    def list_tokens(self) -> list[TokenRecord]:
        rows = self._database.execute_sql("SELECT * FROM tokens WHERE project = ? ORDER BY name", self._project_key)
        return [_build_record(row) for row in rows]

    def revoke_token(self, name: str) -> None:
        sql = "DELETE FROM tokens WHERE project = ? AND name = ? RETURNING 1"
        if not self._database.execute_sql(sql, self._project_key, name):
            message = f"this project has no token named {truncate_text(name)}"
            raise CribError(ErrorCode.NOT_FOUND, message, "see `toolcrib token list`")

    def revoke_agent_tokens(self, agent_id: str) -> None:
        self._database.execute_sql("DELETE FROM tokens WHERE project = ? AND agent = ?", self._project_key, agent_id)

    def close(self) -> None:
        self._database.close()


def _build_record(row: sqlite3.Row) -> TokenRecord:
    expires = None if row["expires"] is None else format_timestamp(row["expires"])
    return TokenRecord(row["name"], row["agent"], format_timestamp(row["created"]), expires)
