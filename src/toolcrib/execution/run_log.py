"""The log of every call that reached the pipeline. Secrets are masked before a row is written.

No query slows down as the log grows: each combination of filters has an index, and totals have their own tables.
"""

import logging
import sqlite3
import time
from itertools import product
from typing import Any, Literal

import msgspec

from toolcrib.formatting import format_timestamp, truncate_text
from toolcrib.settings import Settings
from toolcrib.storage.sqlite import SqliteDatabase
from toolcrib.toolbox.calls import CallContext
from toolcrib.toolbox.redaction import find_secret_arguments, format_excerpt

MAX_STORED_RUNS = 1_000_000
_RUNS_PER_TOTALS_UPDATE = 1000
_MAX_TOOL_ID_LENGTH = 300
_MAX_ROW_ID = 2**63 - 1
_SECONDS_PER_HOUR = 3600

TotalsColumn = Literal["calls", "errors", "ms"]


class RunRecord(msgspec.Struct, frozen=True):
    """One row of the log. The field names are those of its columns and of `toolcrib log --json`."""

    id: int
    project: str
    # An ISO 8601 timestamp.
    time: str
    tool: str
    agent: str | None
    # The caller's interface.
    via: str
    # `ok` or an error code.
    outcome: str
    ms: float
    # Masked excerpts of the arguments, and of the result or the error message.
    arguments: str
    detail: str


class ToolTotals(msgspec.Struct, frozen=True):
    tool: str
    calls: int
    errors: int
    ms: float


class HourTotals(msgspec.Struct, frozen=True):
    # The start of the hour, as an ISO 8601 timestamp.
    time: str
    calls: int = 0
    errors: int = 0
    ms: float = 0.0


_TOTALS_COLUMNS = "calls INTEGER NOT NULL, errors INTEGER NOT NULL, ms REAL NOT NULL"
_FAILED_CONDITION = "outcome != 'ok'"
# Each table of totals, and the expression by which it groups the runs.
_GROUPING_BY_TABLE = {"tools": "tool", "hours": f"CAST(time / {_SECONDS_PER_HOUR} AS INTEGER)"}


def _get_index_name(by_tool: bool, by_agent: bool, failed_only: bool) -> str:
    filters = {"tool": by_tool, "agent": by_agent, "failed": failed_only}
    return "_".join(["runs_by_project", *(name for name, is_used in filters.items() if is_used)])


def _build_index_sql(by_tool: bool, by_agent: bool, failed_only: bool) -> str:
    """Return the statement that creates the index for one combination of filters.

    Most indexes are partial, so that a successful call without an agent is written to only two.
    """
    columns = ["project"]
    conditions = []
    if by_tool:
        columns.append("tool")
    if by_agent:
        columns.append("agent")
        conditions.append("agent IS NOT NULL")
    if failed_only:
        conditions.append(_FAILED_CONDITION)
    where_clause = f"WHERE {' AND '.join(conditions)}" if conditions else ""
    index_name = _get_index_name(by_tool, by_agent, failed_only)
    return f"CREATE INDEX {index_name} ON runs ({', '.join(columns)}) {where_clause};"


# `tools` and `hours` hold the totals of the runs up to the id `counted.last_run`. The `spent_` indexes find the totals
# whose runs have all been pruned.
_MIGRATIONS = [
    f"""CREATE TABLE runs (
        id INTEGER PRIMARY KEY, project TEXT NOT NULL, time REAL NOT NULL, tool TEXT NOT NULL, agent TEXT,
        via TEXT NOT NULL, outcome TEXT NOT NULL, ms REAL NOT NULL, arguments TEXT NOT NULL, detail TEXT NOT NULL);
    {" ".join(_build_index_sql(*filters) for filters in product((False, True), repeat=3))}
    CREATE TABLE tools (project TEXT, tool TEXT, {_TOTALS_COLUMNS}, PRIMARY KEY (project, tool)) WITHOUT ROWID;
    CREATE TABLE hours (project TEXT, hour INTEGER, {_TOTALS_COLUMNS}, PRIMARY KEY (project, hour)) WITHOUT ROWID;
    CREATE INDEX tools_by_calls ON tools (project, calls);
    CREATE INDEX tools_by_errors ON tools (project, errors);
    CREATE INDEX tools_by_ms ON tools (project, ms);
    CREATE INDEX spent_tools ON tools (calls) WHERE calls = 0;
    CREATE INDEX spent_hours ON hours (calls) WHERE calls = 0;
    CREATE TABLE counted (last_run INTEGER NOT NULL);
    INSERT INTO counted VALUES (0)"""
]


class RunLog:
    """The runs of one project directory, in a database that all projects share."""

    def __init__(self, settings: Settings, directory_key: str) -> None:
        self._database = SqliteDatabase(settings.state_directory / "log.db", _MIGRATIONS)
        self._directory_key = directory_key

    def record_run(
        self,
        context: CallContext,
        arguments: Any,
        outcome: str,
        detail: Any,
        seconds: float,
        related_arguments: Any = None,
    ) -> None:
        """Add a run. The caller must already have masked `context.secrets` in `arguments` and `detail`.

        Args:
            outcome: `ok` or an error code.
            detail: The result or the error message.
            related_arguments: The arguments of enclosing and nested calls, whose secret values this call may repeat.
        """
        secrets = find_secret_arguments([related_arguments, context.arguments, arguments])
        values = (
            self._directory_key,
            time.time(),
            truncate_text(context.tool_id, _MAX_TOOL_ID_LENGTH),
            context.caller.agent,
            context.caller.interface,
            outcome,
            round(seconds * 1000, 3),
            format_excerpt(arguments, secrets),
            format_excerpt(detail, secrets),
        )
        try:
            sql = "INSERT INTO runs VALUES (NULL,?,?,?,?,?,?,?,?,?) RETURNING id"
            [(run_id,)] = self._database.execute_sql(sql, *values)
            if run_id % _RUNS_PER_TOTALS_UPDATE == 0:
                self._update_totals_and_prune()
        except (sqlite3.Error, OSError, UnicodeError) as error:
            # The tool has run, so its caller must still get the result.
            logging.getLogger("toolcrib").warning("the run of %s was not logged: %s", context.tool_id, error)

    def list_recent_runs(
        self,
        limit: int = 20,
        *,
        tool: str | None = None,
        agent: str | None = None,
        failed: bool = False,
        before: int | None = None,
    ) -> list[RunRecord]:
        """Return the runs, newest first. `before` is the last id of the previous page."""
        return self._select_runs("id < ? ORDER BY id DESC", before or _MAX_ROW_ID, limit, tool, agent, failed)

    def list_runs_after(
        self, after: int, limit: int, *, tool: str | None = None, agent: str | None = None, failed: bool = False
    ) -> list[RunRecord]:
        """Return the runs with an id above `after`, oldest first. Ids are committed in order, so a poll misses none."""
        return self._select_runs("id > ? ORDER BY id", after, limit, tool, agent, failed)

    def get_totals_by_tool(self, limit: int, order_by: TotalsColumn = "calls") -> list[ToolTotals]:
        """Return the totals of the stored runs, for the `limit` tools that are highest in `order_by`."""
        sql = f"SELECT tool, calls, errors, ms FROM tools WHERE project = ? ORDER BY {order_by} DESC LIMIT ?"
        return [ToolTotals(*row) for row in self._select_totals(sql, limit)]

    def get_totals_by_hour(self, hour_count: int) -> list[HourTotals]:
        """Return the totals of each of the last `hour_count` hours, ending with the current one."""
        first_hour = int(time.time() // _SECONDS_PER_HOUR) - hour_count + 1
        sql = "SELECT hour, calls, errors, ms FROM hours WHERE project = ? AND hour >= ?"
        totals_by_hour = {hour: totals for hour, *totals in self._select_totals(sql, first_hour)}
        return [
            HourTotals(format_timestamp(hour * _SECONDS_PER_HOUR), *totals_by_hour.get(hour, []))
            for hour in range(first_hour, first_hour + hour_count)
        ]

    def close(self) -> None:
        self._database.close()

    def _select_runs(
        self, range_clause: str, boundary_id: int, limit: int, tool: str | None, agent: str | None, failed: bool
    ) -> list[RunRecord]:
        filters = {"project": self._directory_key, "tool": tool, "agent": agent}
        values_by_column = {column: value for column, value in filters.items() if value}
        conditions = [f"{column} = ?" for column in values_by_column]
        if failed:
            conditions.append(_FAILED_CONDITION)
        index_name = _get_index_name(bool(tool), bool(agent), failed)
        sql = f"SELECT * FROM runs INDEXED BY {index_name} WHERE {' AND '.join(conditions)} AND {range_clause} LIMIT ?"
        rows = self._database.execute_sql(sql, *values_by_column.values(), boundary_id, limit)
        return [
            RunRecord(run_id, project, format_timestamp(logged_at), *other_columns)
            for run_id, project, logged_at, *other_columns in rows
        ]

    def _select_totals(self, sql: str, parameter: int) -> list[sqlite3.Row]:
        """Bring the totals up to date, and run `sql` with the project and `parameter`."""
        last_counted_id, last_id = self._read_totals_position()
        if last_counted_id < last_id:
            self._update_totals_and_prune()
        return self._database.execute_sql(sql, self._directory_key, parameter)

    def _read_totals_position(self) -> tuple[int, int]:
        """Return the id of the last run that the totals include, and the id of the last run."""
        sql = "SELECT last_run, (SELECT coalesce(max(id), 0) FROM runs) FROM counted"
        [(last_counted_id, last_id)] = self._database.execute_sql(sql)
        return last_counted_id, last_id

    def _update_totals_and_prune(self) -> None:
        """Add the new runs to the totals, and remove those beyond `MAX_STORED_RUNS` from the totals and the log."""
        with self._database.begin_transaction():
            last_counted_id, last_id = self._read_totals_position()
            last_expired_id = last_id - MAX_STORED_RUNS
            self._add_to_totals(last_counted_id, last_id, sign=1)
            self._add_to_totals(0, last_expired_id, sign=-1)
            self._database.execute_sql("DELETE FROM runs WHERE id <= ?", last_expired_id)
            self._database.execute_sql("UPDATE counted SET last_run = ?", last_id)

    def _add_to_totals(self, after_id: int, last_id: int, sign: int) -> None:
        """Add the runs with `after_id < id <= last_id` to the totals, or subtract them if `sign` is -1."""
        for table, grouping in _GROUPING_BY_TABLE.items():
            sql = f"""INSERT INTO {table}
                SELECT project, {grouping}, ?3 * count(*), ?3 * sum({_FAILED_CONDITION}), ?3 * sum(ms)
                FROM runs NOT INDEXED WHERE id > ?1 AND id <= ?2 GROUP BY 1, 2 ON CONFLICT DO UPDATE
                SET calls = calls + excluded.calls, errors = errors + excluded.errors, ms = ms + excluded.ms"""
            self._database.execute_sql(sql, after_id, last_id, sign)
            self._database.execute_sql(f"DELETE FROM {table} WHERE calls = 0")
