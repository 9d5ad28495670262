"""Stores the user's approvals and the requests that are pending.

A confirmation is an approval of kind `once`: it allows one call, which consumes it. A request can also be covered by an
approval of another subject: a confirmation by a lasting one, and a grant by its skill's grant or by the baseline.
"""

import os
import shlex
import sqlite3
import time
from collections.abc import Collection, Sequence
from pathlib import Path

import msgspec

from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import format_timestamp
from toolcrib.items.rendering import render_diff
from toolcrib.json_types import JsonObject
from toolcrib.settings import Settings
from toolcrib.storage.sqlite import SqliteDatabase
from toolcrib.trust.baseline import BASELINE_SUBJECT
from toolcrib.trust.confirmations import build_lasting_confirmation, list_lasting_scopes
from toolcrib.trust.decisions import (
    USER_WIDE,
    ApprovalKind,
    ApprovalRequest,
    ConfirmationTarget,
    PathComparator,
    approval_covers,
    bindings_cover,
)
from toolcrib.trust.projects import ProjectDirectory, replace_paths
from toolcrib.trust.skill_grants import convert_to_skill_request

# `space` is a project's key or `USER_WIDE`, `rights` holds the request's bindings, and `request` is the whole request
# as JSON.
_MIGRATIONS = [
    """CREATE TABLE approvals (
        id TEXT PRIMARY KEY, kind TEXT NOT NULL, subject TEXT NOT NULL, space TEXT NOT NULL, version TEXT NOT NULL,
        rights TEXT NOT NULL, approved INTEGER NOT NULL, edits INTEGER NOT NULL, time REAL NOT NULL,
        request TEXT NOT NULL);
    CREATE INDEX approvals_by_subject ON approvals (subject, kind, space)""",
    # `connections` has the open connections that have requested a confirmation, with their server's process id.
    # `authored_versions` has the digest of each version of an item that was written in the project `space`.
    """CREATE TABLE connections (id TEXT PRIMARY KEY, pid INTEGER NOT NULL);
    CREATE TABLE authored_versions (space TEXT, digest TEXT, PRIMARY KEY (space, digest)) WITHOUT ROWID""",
]
# The parameters of this condition come from `_get_subject_key`.
_SAME_SUBJECT = "subject = ? AND kind = ? AND space = ?"
CONFIRMATION_LIFETIME_SECONDS = 3600
# Branches and worktrees can have several versions of a tool at once.
_MAX_VERSIONS_PER_SUBJECT = 10
_MAX_PENDING_REQUESTS = 5000


class ApprovalRequiredError(CribError):
    """The call has had no effect, so it may be repeated once `requests` are approved."""

    requests: Sequence[ApprovalRequest] = ()


class ApprovalRecord(msgspec.Struct, frozen=True):
    request: ApprovalRequest
    # False while the request is pending.
    approved: bool
    # True if it also covers later versions.
    edits: bool
    time: float
    project_path: Path

    def to_dict(self) -> JsonObject:
        state = {"approved": self.approved, "edits": self.edits, "time": format_timestamp(self.time)}
        return summarize_request(self.request, self.project_path) | state


class ApprovalChanges(msgspec.Struct, frozen=True):
    """How a request differs from the last approval of its subject."""

    # The project's current path.
    project: str
    # True if the subject has no earlier approval.
    is_first: bool
    # The descriptions that the last approval lacked.
    added: list[str]
    diff: str = ""
    # The `text` of the last approval.
    previous_text: str = ""


def summarize_request(request: ApprovalRequest, project_path: Path) -> JsonObject:
    """Return the fields of `request` that an agent may see."""
    return {
        "id": request.id,
        "kind": str(request.kind),
        "subject": request.subject,
        "space": USER_WIDE if request.space == USER_WIDE else str(project_path),
        "version": request.version,
        "label": request.label,
        "allows": list(request.descriptions),
    }


def format_approve_command(requests: Sequence[ApprovalRequest]) -> str:
    """Return the command that approves `requests`.

    Several calls of one tool may be pending at once, so a confirmation is named by its id instead of its subject.
    """
    names = (request.id if request.kind == ApprovalKind.ONCE else request.subject for request in requests)
    return shlex.join(["toolcrib", "approve", *dict.fromkeys(names)])


class ApprovalStore:
    def __init__(self, settings: Settings, project: ProjectDirectory, is_narrower_path: PathComparator) -> None:
        self._project = project
        self.is_narrower_path = is_narrower_path
        self._database = SqliteDatabase(settings.state_directory / "approvals.db", _MIGRATIONS)

    def is_approved(self, request: ApprovalRequest) -> bool:
        return (
            self._has_own_approval(request)
            or (request.skill_id is not None and self._has_own_approval(convert_to_skill_request(request)))
            or self.is_covered_by_baseline(request)
            or self.has_lasting_confirmation(request.target)
        )

    def is_covered_by_baseline(self, request: ApprovalRequest) -> bool:
        if not request.baseline_bindings:
            return False
        sql = f"""SELECT rights FROM approvals WHERE {_SAME_SUBJECT} AND approved
            AND EXISTS (SELECT 1 FROM authored_versions WHERE space = approvals.space AND digest = ?)"""
        rows = self._database.execute_sql(sql, BASELINE_SUBJECT, ApprovalKind.BASELINE, request.space, request.version)
        return any(
            bindings_cover(msgspec.json.decode(row["rights"]), request.baseline_bindings, self.is_narrower_path)
            for row in rows
        )

    def record_authored_version(self, digest: str) -> None:
        """Record that the item version `digest` was written in this project. By itself, that permits nothing."""
        self._database.execute_sql("INSERT OR IGNORE INTO authored_versions VALUES (?, ?)", self._project.key, digest)

    def is_authored_version(self, digest: str) -> bool:
        sql = "SELECT 1 FROM authored_versions WHERE space = ? AND digest = ?"
        return bool(self._database.execute_sql(sql, self._project.key, digest))

    def has_lasting_confirmation(self, target: ConfirmationTarget | None) -> bool:
        return target is not None and any(
            self._has_own_approval(build_lasting_confirmation(target, scope)) for scope in list_lasting_scopes(target)
        )

    def is_connection_open(self, connection_id: str) -> bool:
        rows = self._database.execute_sql("SELECT pid FROM connections WHERE id = ?", connection_id)
        return any(_is_process_running(row["pid"]) for row in rows)

    def close_orphaned_connections(self) -> None:
        """Close the connections whose server was killed. No id is reused, so their confirmations were already void."""
        for row in self._database.execute_sql("SELECT id, pid FROM connections"):
            if not _is_process_running(row["pid"]):
                self.close_connection(row["id"])

    def close_connection(self, connection_id: str) -> None:
        """Remove the confirmations that were given for `connection_id`."""
        # Most connections request no confirmation, and need no write.
        if not self._database.execute_sql("SELECT 1 FROM connections WHERE id = ?", connection_id):
            return
        with self._database.begin_transaction():
            self._database.execute_sql("DELETE FROM connections WHERE id = ?", connection_id)
            sql = (
                "DELETE FROM approvals WHERE kind = ? AND version != '' AND version NOT IN (SELECT id FROM connections)"
            )
            self._database.execute_sql(sql, ApprovalKind.CALLS)

    def require_approval(self, *requests: ApprovalRequest) -> None:
        """If all `requests` are approved, consume the confirmations. Otherwise make the rest pending, and raise."""
        missing = [request for request in requests if not self.is_approved(request)]
        if not missing:
            # Another process may have consumed a confirmation since it was checked.
            missing = [
                request
                for request in requests
                if request.kind == ApprovalKind.ONCE
                and not (self.has_lasting_confirmation(request.target) or self._consume_confirmation(request))
            ]
        if missing:
            for request in missing:
                self.add_pending_request(request)
            raise self._build_approval_error(missing)

    def add_pending_request(self, request: ApprovalRequest) -> None:
        """Store `request` for the user to answer. It replaces pending requests for other versions of its subject."""
        with self._database.begin_transaction():
            if request.kind != ApprovalKind.ONCE:
                sql = f"DELETE FROM approvals WHERE {_SAME_SUBJECT} AND NOT approved AND version != ?"
                self._database.execute_sql(sql, *_get_subject_key(request), request.version)
            expiry_time = time.time() - CONFIRMATION_LIFETIME_SECONDS
            self._database.execute_sql(
                "DELETE FROM approvals WHERE kind = ? AND time < ?", ApprovalKind.ONCE, expiry_time
            )
            if request.connection_id:
                sql = "INSERT OR IGNORE INTO connections VALUES (?, ?)"
                self._database.execute_sql(sql, request.connection_id, os.getpid())
            self._insert_row("IGNORE", request, approved=False, edits=False)
            self._delete_oldest_rows("NOT approved", (), _MAX_PENDING_REQUESTS)

    def approve_request(self, request: ApprovalRequest, *, edits: bool = False) -> ApprovalRecord:
        """Store an approval. Call it only with the user's answer, and with exactly the request that they saw."""
        # A confirmation has no later versions: its version identifies a call or a connection.
        is_confirmation = request.kind in (ApprovalKind.ONCE, ApprovalKind.CALLS)
        edits = edits and not is_confirmation and request.kind != ApprovalKind.BASELINE
        with self._database.begin_transaction():
            if request.kind == ApprovalKind.BASELINE:
                self._database.execute_sql(f"DELETE FROM approvals WHERE {_SAME_SUBJECT}", *_get_subject_key(request))
            self._insert_row("REPLACE", request, approved=True, edits=edits)
            if not is_confirmation:
                condition = f"{_SAME_SUBJECT} AND NOT edits"
                self._delete_oldest_rows(condition, _get_subject_key(request), _MAX_VERSIONS_PER_SUBJECT)
        return ApprovalRecord(request, True, edits, time.time(), self._project.path)

    def remove_records(self, records: Sequence[ApprovalRecord]) -> None:
        """Revoke the approved `records`, and refuse the pending ones."""
        with self._database.begin_transaction():
            for record in records:
                self._database.execute_sql("DELETE FROM approvals WHERE id = ?", record.request.id)

    def list_records(
        self,
        spaces: Collection[str],
        name: str | None = None,
        *,
        approved: bool | None = None,
        kind: ApprovalKind | None = None,
        offset: int = 0,
        limit: int = -1,
    ) -> list[ApprovalRecord]:
        """Return records, newest first. `name` is a subject or a request id.

        A skill or a server also matches the grants and lasting confirmations of its tools, and a script matches the
        grant of its skill.
        """
        sql = """SELECT * FROM approvals WHERE space IN (SELECT value FROM json_each(?1))
            AND (?2 IS NULL OR ?2 IN (subject, id) OR (kind IN ('grant', 'calls') AND instr(subject, ?2 || '.') = 1)
                OR (kind = 'grant' AND instr(?2, subject || '.') = 1 AND json_extract(request, '$.label') = 'skill'))
            AND (?3 IS NULL OR approved = ?3) AND (?4 IS NULL OR kind = ?4) ORDER BY time DESC LIMIT ?5 OFFSET ?6"""
        spaces_json = msgspec.json.encode(list(spaces)).decode()
        rows = self._database.execute_sql(sql, spaces_json, name, approved, kind, limit, offset)
        return [self._decode_row(row) for row in rows]

    def list_approved_subjects(self, spaces: Collection[str], kind: ApprovalKind, label: str) -> list[str]:
        sql = """SELECT subject, space FROM approvals
            WHERE approved AND kind = ? AND json_extract(request, '$.label') = ?"""
        rows = self._database.execute_sql(sql, kind, label)
        return sorted({row["subject"] for row in rows if row["space"] in spaces})

    def get_changes_since_approval(self, request: ApprovalRequest) -> ApprovalChanges:
        sql = f"SELECT * FROM approvals WHERE {_SAME_SUBJECT} AND approved ORDER BY time DESC LIMIT 1"
        rows = [] if request.kind == ApprovalKind.ONCE else self._database.execute_sql(sql, *_get_subject_key(request))
        project = str(self._project.path)
        if not rows:
            return ApprovalChanges(project, is_first=True, added=list(request.descriptions))
        previous = self._decode_row(rows[0]).request
        added = [description for description in request.descriptions if description not in previous.descriptions]
        diff = render_diff(previous.text, request.text)
        return ApprovalChanges(project, is_first=False, added=added, diff=diff, previous_text=previous.text)

    def close(self) -> None:
        self._database.close()

    def _has_own_approval(self, request: ApprovalRequest) -> bool:
        """Return True if an approval with the kind, subject and space of `request` covers it."""
        sql = f"SELECT version, rights, edits, time FROM approvals WHERE {_SAME_SUBJECT} AND approved"
        rows = self._database.execute_sql(sql, *_get_subject_key(request))
        if request.kind == ApprovalKind.ONCE:
            rows = [row for row in rows if row["time"] > time.time() - CONFIRMATION_LIFETIME_SECONDS]
        return any(
            approval_covers(
                row["version"], msgspec.json.decode(row["rights"]), row["edits"], request, self.is_narrower_path
            )
            for row in rows
        )

    def _build_approval_error(self, requests: Sequence[ApprovalRequest]) -> ApprovalRequiredError:
        command = format_approve_command(requests)
        message = "; ".join(
            f"{request.subject} needs approval to {', '.join(request.descriptions)}" for request in requests
        )
        hint = f"ask the user to run `{command}` or to open Approvals in `toolcrib ui`, then make the same call again"
        if any(request.target for request in requests):
            hint += " (`--always` stops asking for this tool)"
        summaries = [summarize_request(request, self._project.path) for request in requests]
        error = ApprovalRequiredError(ErrorCode.APPROVAL_REQUIRED, message, hint, command=command, waiting=summaries)
        error.requests = requests
        return error

    def _consume_confirmation(self, request: ApprovalRequest) -> bool:
        # The id would not match a call that is repeated on another connection.
        sql = f"DELETE FROM approvals WHERE {_SAME_SUBJECT} AND version = ? AND approved RETURNING id"
        return bool(self._database.execute_sql(sql, *_get_subject_key(request), request.version))

    def _insert_row(self, on_conflict: str, request: ApprovalRequest, *, approved: bool, edits: bool) -> None:
        self._database.execute_sql(
            f"INSERT OR {on_conflict} INTO approvals VALUES (?,?,?,?,?,?,?,?,?,?)",
            request.id,
            request.kind,
            request.subject,
            request.space,
            request.version,
            msgspec.json.encode(request.bindings).decode(),
            approved,
            edits,
            time.time(),
            msgspec.json.encode(self._swap_project_paths(request)).decode(),
        )

    def _decode_row(self, row: sqlite3.Row) -> ApprovalRecord:
        request = self._swap_project_paths(msgspec.json.decode(row["request"], type=ApprovalRequest))
        return ApprovalRecord(request, bool(row["approved"]), bool(row["edits"]), row["time"], self._project.path)

    def _swap_project_paths(self, request: ApprovalRequest) -> ApprovalRequest:
        """Exchange the project's original and current paths in `descriptions`, which differ if the project has moved.

        The stored form has the original path and the displayed form has the current one, so this converts both ways.
        """
        project_key = self._project.key
        current_path, original_path = str(self._project.path), str(self._project.original_path)
        is_bound_to_project = request.space == project_key or any(project_key in text for text in request.bindings)
        if current_path == original_path or not is_bound_to_project:
            return request
        # A permission that names an absolute path does not move with the project.
        absolute_paths = tuple(
            binding.partition(" ")[2] for binding in request.bindings if binding.startswith(("read /", "write /"))
        )
        replacements = {current_path: original_path, original_path: current_path}
        descriptions = tuple(
            text if text.endswith(absolute_paths) else replace_paths(text, replacements)
            for text in request.descriptions
        )
        return msgspec.structs.replace(request, descriptions=descriptions)

    def _delete_oldest_rows(self, condition: str, values: tuple[str, ...], keep_count: int) -> None:
        oldest_ids = f"SELECT id FROM approvals WHERE {condition} ORDER BY time DESC LIMIT -1 OFFSET {keep_count}"
        self._database.execute_sql(f"DELETE FROM approvals WHERE id IN ({oldest_ids})", *values)


def _is_process_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError, PermissionError:
        # A process of another user has reused the id.
        return False
    return True


def _get_subject_key(request: ApprovalRequest) -> tuple[str, str, str]:
    return request.subject, request.kind, request.space
