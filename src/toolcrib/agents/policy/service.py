"""The project's rulebook, its earlier versions and the log of violations."""

import os
from collections.abc import Sequence
from pathlib import Path

import msgspec

from toolcrib.agents.constants import POLICY_DIRECTORY
from toolcrib.agents.policy.parser import build_invalid_policy_error, parse_rulebook
from toolcrib.agents.policy.rules import Rule, Rulebook, RuleDescription
from toolcrib.agents.store import get_bound_agent_id
from toolcrib.errors import CribError, ErrorCode, ValidationProblem
from toolcrib.formatting import format_timestamp, truncate_text
from toolcrib.items.disk import get_stat_fingerprint, read_files
from toolcrib.json_types import JsonObject
from toolcrib.lifecycle.replies import ReplyFields
from toolcrib.settings import Settings
from toolcrib.storage.pagination import DEFAULT_PAGE_SIZE, OffsetPage, build_offset_page, validate_page_request
from toolcrib.storage.sqlite import SqliteDatabase
from toolcrib.toolbox.calls import CallContext, Caller
from toolcrib.toolbox.schema_summary import shorten_text

LATEST_VERSION = "latest"
_MAX_STORED_VIOLATIONS = 100_000
_MAX_LISTED_VERSIONS = 20
_MAX_VIOLATION_CONTEXT_LENGTH = 2000

_MIGRATIONS = [
    """CREATE TABLE rulebooks (
        id INTEGER PRIMARY KEY, project TEXT NOT NULL, version TEXT NOT NULL, hash TEXT NOT NULL, time TEXT NOT NULL,
        rulebook BLOB NOT NULL, UNIQUE (project, version, hash));
    CREATE TABLE violations (
        id INTEGER PRIMARY KEY, project TEXT NOT NULL, time TEXT NOT NULL, rule_id TEXT NOT NULL,
        severity TEXT NOT NULL, policy_version TEXT NOT NULL, agent TEXT, tool TEXT, context TEXT NOT NULL);
    CREATE INDEX violations_by_project ON violations (project)"""
]


class PolicyVersion(ReplyFields):
    version: str
    hash: str
    # When this machine first read it.
    time: str


class PolicyDescription(ReplyFields):
    version: str
    hash: str
    rules: list[RuleDescription]
    versions: list[PolicyVersion]
    warnings: list[str] = msgspec.field(default_factory=list)


class PolicyViolation(ReplyFields):
    id: int
    time: str
    rule_id: str
    severity: str
    policy_version: str
    agent: str | None
    # The tool whose call was denied, or None if the caller reported the violation itself.
    tool: str | None
    context: str


class ViolationReply(ReplyFields):
    status: str
    id: int
    rule_id: str
    severity: str


class PolicyService:
    """Reads the policy files and never writes them."""

    def __init__(self, settings: Settings, project: Path, project_key: str) -> None:
        self._project = project
        self._project_key = project_key
        self._policy_directory = str(project / POLICY_DIRECTORY)
        self._database = SqliteDatabase(settings.state_directory / "policy.db", _MIGRATIONS)
        # The stat fingerprint of the policy directory, and the rulebook that was read from it.
        self._cached_rulebook: tuple[str, Rulebook] | None = None

    def get_rulebook(self, version: str = LATEST_VERSION) -> Rulebook:
        """Return the rulebook on disk, or an earlier one by its version or hash. Invalid files raise `invalid`."""
        current = self._load_current_rulebook()
        if version in (LATEST_VERSION, current.version) or current.matches_hash(version):
            return current
        select = "SELECT rulebook FROM rulebooks WHERE project = ? ORDER BY id DESC"
        for (data,) in self._database.execute_sql(select, self._project_key):
            rulebook = msgspec.json.decode(data, type=Rulebook)
            if rulebook.version == version or rulebook.matches_hash(version):
                return rulebook
        known_versions = dict.fromkeys([LATEST_VERSION, *(entry.version for entry in self._list_recent_versions())])
        hint = f"this machine has seen: {', '.join(known_versions)}"
        raise CribError(ErrorCode.NOT_FOUND, f"the policy has no version {truncate_text(version)}", hint)

    def describe_policy(self, version: str = LATEST_VERSION) -> PolicyDescription:
        rulebook = self.get_rulebook(version)
        warnings = list(rulebook.warnings)
        if not rulebook.rules:
            warnings.insert(0, f"there are no rules in {POLICY_DIRECTORY}/")
        rules = [rule.to_description() for rule in rulebook.rules]
        return PolicyDescription(rulebook.version, rulebook.hash, rules, self._list_recent_versions(), warnings)

    def check_health(self) -> JsonObject:
        """Return the `policy` section of `toolcrib doctor`."""
        try:
            rulebook = self.get_rulebook()
        except CribError as error:
            return {"problems": [error.message]}
        return {"version": rulebook.version, "rules": len(rulebook.rules), "warnings": list(rulebook.warnings)}

    def enforce_rules(self, context: CallContext, tool_ids: Sequence[str]) -> None:
        """Log a violation and raise `denied` if a rule denies the call under any of `tool_ids`."""
        # The rulebook on disk decides, so an agent gains nothing by starting with an older one.
        rulebook = self._load_current_rulebook()
        match = rulebook.find_denial(tool_ids, context.defaults | context.arguments)
        if match is None:
            return
        rule, denial = match
        # The arguments may contain secrets, so the record has only the pattern that they matched.
        self._insert_violation(rulebook, rule, context.caller, context.tool_id, f"refused by deny: {denial}")
        message = f"{context.tool_id} is denied by the policy: [{rule.id}] {rule.text}"
        hint = "do not try another route to the same effect; `get_violation_recovery_guide` says what to do"
        raise CribError(ErrorCode.DENIED, message, hint, rule_id=rule.id, severity=rule.severity)

    def log_violation(self, caller: Caller, rule_id: str, description: str) -> ViolationReply:
        """Record a violation that `caller` reports itself."""
        rulebook = self._load_current_rulebook()
        normalized_id = rule_id.strip("[] ").upper()
        rule = next((rule for rule in rulebook.rules if rule.id == normalized_id), None)
        if rule is None:
            message = f"the policy has no rule {truncate_text(rule_id)}"
            raise CribError(ErrorCode.NOT_FOUND, message, "`get_policy` lists the rules")
        description = shorten_text(description, _MAX_VIOLATION_CONTEXT_LENGTH)
        violation_id = self._insert_violation(rulebook, rule, caller, None, description)
        return ViolationReply("logged", violation_id, rule.id, rule.severity)

    def list_violations(
        self, caller: Caller, offset: int = 0, limit: int = DEFAULT_PAGE_SIZE
    ) -> OffsetPage[PolicyViolation]:
        """Return a page of violations, newest first. An agent sees only its own."""
        validate_page_request(offset, limit)
        from_clause = "FROM violations WHERE project = ? AND (?2 IS NULL OR agent = ?2)"
        parameters = (self._project_key, get_bound_agent_id(caller))
        [(total,)] = self._database.execute_sql(f"SELECT count(*) {from_clause}", *parameters)
        columns = "id, time, rule_id, severity, policy_version, agent, tool, context"
        select = f"SELECT {columns} {from_clause} ORDER BY id DESC LIMIT ? OFFSET ?"
        rows = self._database.execute_sql(select, *parameters, limit, offset)
        return build_offset_page([PolicyViolation(*row) for row in rows], offset, total)

    def close(self) -> None:
        self._database.close()

    def _list_recent_versions(self) -> list[PolicyVersion]:
        select = "SELECT version, hash, time FROM rulebooks WHERE project = ? ORDER BY id DESC LIMIT ?"
        rows = self._database.execute_sql(select, self._project_key, _MAX_LISTED_VERSIONS)
        return [PolicyVersion(*row) for row in rows]

    def _load_current_rulebook(self) -> Rulebook:
        fingerprint = get_stat_fingerprint(self._policy_directory)
        cached = self._cached_rulebook
        if cached and cached[0] == fingerprint:
            return cached[1]
        rulebook = parse_rulebook(self._read_policy_files())
        if rulebook.rules:
            data = msgspec.json.encode(rulebook)
            row = (self._project_key, rulebook.version, rulebook.hash, format_timestamp(), data)
            self._database.execute_sql("INSERT OR IGNORE INTO rulebooks VALUES (NULL, ?, ?, ?, ?, ?)", *row)
        self._cached_rulebook = (fingerprint, rulebook)
        return rulebook

    def _read_policy_files(self) -> dict[str, bytes]:
        """Return the content of each file that is not hidden, by its path from the project's root."""
        directory = self._policy_directory
        if not os.path.lexists(directory):
            return {}
        if not (os.path.isdir(directory) and Path(directory).resolve().is_relative_to(self._project)):
            problem = ValidationProblem(POLICY_DIRECTORY, None, "this must be a directory inside the project")
            raise build_invalid_policy_error([problem])
        try:
            files = read_files(directory).files
        except CribError as error:
            raise build_invalid_policy_error([ValidationProblem(POLICY_DIRECTORY, None, error.message)]) from error
        return {
            f"{POLICY_DIRECTORY}/{name}": data
            for name, data in files.items()
            if not os.path.basename(name).startswith(".")
        }

    def _insert_violation(
        self, rulebook: Rulebook, rule: Rule, caller: Caller, tool_id: str | None, description: str
    ) -> int:
        [(violation_id,)] = self._database.execute_sql(
            "INSERT INTO violations VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING id",
            self._project_key,
            format_timestamp(),
            rule.id,
            rule.severity,
            rulebook.version,
            get_bound_agent_id(caller),
            tool_id,
            description,
        )
        self._database.execute_sql("DELETE FROM violations WHERE id <= ?", violation_id - _MAX_STORED_VIOLATIONS)
        return int(violation_id)
