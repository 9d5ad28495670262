"""Maps each project directory to the key under which the user's state stores its grants, agents, history and logs.

- A key belongs to a directory's file-system identity, so it follows a rename. Nothing inside the directory is read.
- A key is never reused or deleted. A project whose directory is gone is detached: its state stays until the user
  attaches it to another directory.
- The first directory at a path takes that path as its key. State that predates this table is keyed the same way.
"""

import os
import re
import sqlite3
import time
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

import msgspec

from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import truncate_text
from toolcrib.settings import Settings
from toolcrib.storage.sqlite import BUSY_TIMEOUT_SECONDS, SqliteDatabase
from toolcrib.trust.directory_identity import DirectoryIdentity, force_copy_up, read_identity

# Paths and keys are BLOBs, because a path need not be valid UTF-8. `migration` holds the Unix time at which the table
# was created.
_MIGRATIONS = [
    """CREATE TABLE projects (
        id INTEGER PRIMARY KEY, key BLOB NOT NULL UNIQUE, original_path BLOB NOT NULL, path BLOB NOT NULL,
        identity BLOB NOT NULL, created REAL NOT NULL);
    CREATE INDEX projects_by_identity ON projects (identity);
    CREATE TABLE migration (time REAL NOT NULL);
    INSERT INTO migration VALUES ((julianday('now') - 2440587.5) * 86400)"""
]
# By database file, a query for approvals, tokens or agents that were keyed by path before this table existed.
_LEGACY_QUERIES = {
    "approvals.db": "SELECT 1 FROM approvals WHERE space = CAST(? AS TEXT) LIMIT 1",
    "tokens.db": "SELECT 1 FROM tokens WHERE project = CAST(? AS TEXT) LIMIT 1",
    "agents.db": "SELECT 1 FROM agents WHERE project = CAST(? AS TEXT) LIMIT 1",
}


class ProjectDirectory(msgspec.Struct, frozen=True):
    """A row of the table. Show the user `path`, never `key`."""

    id: int
    key: str
    # Where the directory was when it was first opened, and when it was last opened.
    original_path: Path
    path: Path
    # From `_encode_identity`. It is empty for state that belongs to no directory.
    identity: bytes
    # A Unix time.
    created: float

    def is_present(self) -> bool:
        """Return True if the directory at `path` is still the one that owns this key."""
        return _encode_identity(self.path) == self.identity

    def require_present(self) -> None:
        if not self.is_present():
            message = f"the project {self.path} was moved, replaced or deleted after this process opened it"
            hint = "restart Toolcrib in the project's current directory; its grants, memories and history follow it"
            raise CribError(ErrorCode.UNAVAILABLE, message, hint)


class ProjectTable:
    def __init__(self, settings: Settings) -> None:
        self._state_directory = settings.state_directory
        self._database = SqliteDatabase(settings.state_directory / "projects.db", _MIGRATIONS)

    def resolve_directory(self, directory: Path) -> ProjectDirectory:
        """Return the project of `directory`, and record it if it is new or has moved."""
        if project := self._find_unmoved(directory):
            return project
        # Read before the copy-up, which resets the birth time that `_register_directory` compares.
        original_identity = read_identity(directory)
        force_copy_up(directory)
        with self._database.begin_transaction():
            # Another process may have recorded it since the first check.
            if project := self._find_unmoved(directory):
                return project
            if project := self._find_moved(directory) or self._find_placeholder(directory):
                return self._bind_directory(project, directory)
            return self._register_directory(directory, original_identity)

    def find_by_key(self, key: str) -> ProjectDirectory | None:
        return next(iter(self._select_projects("key = ?", os.fsencode(key))), None)

    def list_detached(self) -> list[ProjectDirectory]:
        """Return the projects whose directory is not where it was last opened, newest first."""
        return [project for project in self._select_projects("TRUE") if not project.is_present()]

    def build_report(self, project: ProjectDirectory) -> dict[str, str]:
        """Return the section of `toolcrib doctor`, which names the state of an earlier directory at this path."""
        report = {"path": str(project.path)}
        earlier = (
            candidate
            for candidate in self._select_projects("path = ?", bytes(project.path))
            if candidate.id < project.id
        )
        if previous := next(earlier, None):
            report["note"] = (
                "an earlier directory at this path had its own grants and memories; "
                f"if this one is its restored copy, run `toolcrib project attach {previous.id}`"
            )
        return report

    def attach_state(self, source: str, target: ProjectDirectory) -> ProjectDirectory:
        """Give the directory of `target` the state of a detached project, and detach the state of `target`.

        `source` is an id or a path. Only an adapter that has the user's confirmation may call this.
        """
        with self._database.begin_transaction():
            project = self.find_detached(source)
            # State that predates the table has no row yet.
            if not project.id:
                project = self._insert_project(project.key, project.path, b"")
            self._database.execute_sql("UPDATE projects SET identity = x'' WHERE id = ?", target.id)
            return self._bind_directory(project, target.path)

    def find_detached(self, source: str) -> ProjectDirectory:
        """Return the detached project with the id or last path `source`. Its id is 0 if it predates the table."""
        path = Path(os.path.realpath(os.path.expanduser(source)))
        matches = [
            candidate for candidate in self.list_detached() if source == str(candidate.id) or path == candidate.path
        ]
        if len(matches) > 1:
            ids = ", ".join(str(match.id) for match in matches)
            hint = f"name one by its id: {ids}; see `toolcrib project list`"
            raise CribError(ErrorCode.CONFLICT, f"{len(matches)} detached projects were at {path}", hint)
        if matches:
            return matches[0]
        if not self.find_by_key(str(path)) and not path.exists() and self._has_legacy_state(path):
            return ProjectDirectory(0, str(path), path, path, b"", time.time())
        hint = "`toolcrib project list` shows them; a project that is still at its path keeps its state"
        raise CribError(ErrorCode.NOT_FOUND, f"no detached project has the id or path {truncate_text(source)}", hint)

    def close(self) -> None:
        self._database.close()

    def _find_unmoved(self, directory: Path) -> ProjectDirectory | None:
        return next(
            iter(self._select_projects("identity = ? AND path = ?", _encode_identity(directory), bytes(directory))),
            None,
        )

    def _find_moved(self, directory: Path) -> ProjectDirectory | None:
        # Without a birth time, a reused inode number would pass for a move.
        if (identity := read_identity(_find_existing_ancestor(directory))) is None or not identity.birth_time_ns:
            return None
        candidates = self._select_projects("identity = ?", _encode_identity(directory))
        # A snapshot or a bind mount has the identity of its source, which is then still at its own path.
        return None if any(candidate.is_present() for candidate in candidates) else next(iter(candidates), None)

    def _find_placeholder(self, directory: Path) -> ProjectDirectory | None:
        """Return the project that was recorded for `directory` before it was created."""
        identities = (_encode_identity(directory, ancestor) for ancestor in directory.parents)
        return next(
            (project for identity in identities for project in self._select_projects("identity = ?", identity)), None
        )

    def _register_directory(self, directory: Path, identity: DirectoryIdentity | None) -> ProjectDirectory:
        key = str(directory)
        [(migration_time,)] = self._database.execute_sql("SELECT time FROM migration")
        is_recent = identity is not None and identity.birth_time_ns / 1e9 > migration_time
        if is_recent and not self.find_by_key(key) and self._has_legacy_state(directory):
            # That state belongs to an earlier directory at this path.
            self._insert_project(key, directory, b"")
        if self.find_by_key(key):
            key = f"{directory}#{os.urandom(8).hex()}"
        return self._insert_project(key, directory, _encode_identity(directory))

    def _has_legacy_state(self, directory: Path) -> bool:
        for name, sql in _LEGACY_QUERIES.items():
            if (file := self._state_directory / name).exists():
                with closing(sqlite3.connect(file, timeout=BUSY_TIMEOUT_SECONDS)) as connection:
                    try:
                        if connection.execute(sql, (bytes(directory),)).fetchone():
                            return True
                    except sqlite3.Error:
                        # The database is new or damaged. Its own store reports damage.
                        continue
        return False

    def _insert_project(self, key: str, directory: Path, identity: bytes) -> ProjectDirectory:
        values = (os.fsencode(key), bytes(directory), bytes(directory), identity, time.time())
        return _decode_row(
            self._database.execute_sql("INSERT INTO projects VALUES (NULL,?,?,?,?,?) RETURNING *", *values)[0]
        )

    def _bind_directory(self, project: ProjectDirectory, directory: Path) -> ProjectDirectory:
        sql = "UPDATE projects SET path = ?, identity = ? WHERE id = ? RETURNING *"
        return _decode_row(
            self._database.execute_sql(sql, bytes(directory), _encode_identity(directory), project.id)[0]
        )

    def _select_projects(self, condition: str, *values: bytes) -> list[ProjectDirectory]:
        rows = self._database.execute_sql(f"SELECT * FROM projects WHERE {condition} ORDER BY id DESC", *values)
        return [_decode_row(row) for row in rows]


def replace_paths(text: str, replacements: Mapping[str, str]) -> str:
    """Replace whole paths, and directory prefixes of longer paths, in a description or a binding of a permission.

    For the key `/a`, it matches in `read /a/b` and `(/a)`, but not in `/ab` or `/x/a`.
    """
    alternatives = "|".join(map(re.escape, sorted(replacements, key=len, reverse=True)))
    return re.sub(rf"(?<![^ (])(?:{alternatives})(?![^/,)])", lambda match: replacements[match[0]], text)


def _find_existing_ancestor(directory: Path) -> Path:
    return next(path for path in (directory, *directory.parents) if os.path.exists(path))


def _encode_identity(directory: Path, ancestor: Path | None = None) -> bytes:
    """Return the stored identity: `<inode>:<birth time>`, followed by a relative path if it is that of an ancestor.

    An ancestor is used if one is passed or `directory` does not exist, as when a worktree's project is missing from the
    main checkout.
    """
    if ancestor is None and (identity := read_identity(directory)):
        return str(identity).encode()
    ancestor = ancestor or _find_existing_ancestor(directory)
    return os.fsencode(f"{read_identity(ancestor)}/{directory.relative_to(ancestor)}")


def _decode_row(row: sqlite3.Row) -> ProjectDirectory:
    key, original_path, path = (os.fsdecode(row[column]) for column in ("key", "original_path", "path"))
    return ProjectDirectory(row["id"], key, Path(original_path), Path(path), row["identity"], row["created"])
