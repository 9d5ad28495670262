"""The swarm's tables, and its connection to SQLite or PostgreSQL."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from toolcrib.errors import CribError, ErrorCode
from toolcrib.settings import Settings
from toolcrib.storage.sql import SqlDatabase, build_sqlite_url, is_postgres_url, parse_database_url
from toolcrib.swarm.config import get_swarm_settings

# Version 1 was never released.
_FIRST_FORMAT_VERSION = 2
_POSTGRES_POOL_SIZE = 10
# The current time in seconds since the epoch, which is the Julian day 2440587.5.
_POSTGRES_NOW = "extract(epoch from clock_timestamp())::float"
_SQLITE_NOW = "((julianday('now') - 2440587.5) * 86400)"

_metadata = sa.MetaData()


def _build_column(name: str, column_type: Any, **options: Any) -> sa.Column[Any]:
    """`name` is the stored name. The option `key` gives the column another name in Python."""
    return sa.Column(name, column_type, nullable=False, **options)


_format_versions = sa.Table("swarm_format", _metadata, _build_column("version", sa.Integer))
boards = sa.Table(
    "swarm_boards",
    _metadata,
    _build_column("board", sa.Text, primary_key=True),
    _build_column("last_event", sa.BigInteger),
    # The mount point of the project's file system. Empty for a board that other machines may share.
    _build_column("disk", sa.Text, key="mount_point"),
)
# Text from users and models is stored as JSON, because PostgreSQL's text type cannot hold every character.
tasks = sa.Table(
    "swarm_tasks",
    _metadata,
    _build_column("board", sa.Text, primary_key=True),
    _build_column("id", sa.Text, primary_key=True),
    _build_column("number", sa.BigInteger),
    _build_column("state", sa.Text),
    _build_column("persona_id", sa.Text),
    _build_column("agent_id", sa.Text),
    _build_column("posted_by", sa.Text),
    _build_column("workspace", sa.Text),
    _build_column("holder", sa.Text, key="lease_token"),
    _build_column("worker", sa.Text),
    _build_column("claimed_by", sa.Text),
    _build_column("text", sa.JSON),
    _build_column("ceiling", sa.JSON, key="poster_scopes"),
    _build_column("bids", sa.JSON),
    _build_column("tools_suggested", sa.JSON),
    _build_column("result", sa.JSON),
    _build_column("posted", sa.Double, key="posted_at"),
    _build_column("heartbeat", sa.Double, key="heartbeat_at"),
    _build_column("expires", sa.Double, key="expires_at"),
    _build_column("runs", sa.Integer, key="run_count"),
    _build_column("lapses", sa.Integer, key="expired_lease_count"),
    sa.Index("swarm_tasks_in_order", "board", "number"),
    sa.Index("swarm_tasks_by_state", "board", "state", "number", "persona_id"),
)
events = sa.Table(
    "swarm_events",
    _metadata,
    _build_column("board", sa.Text, primary_key=True),
    _build_column("number", sa.BigInteger, primary_key=True),
    _build_column("task_id", sa.Text),
    _build_column("type", sa.Text),
    _build_column("time", sa.Double),
    _build_column("data", sa.JSON),
    sa.Index("swarm_events_by_task", "board", "task_id", "number"),
)
workers = sa.Table(
    "swarm_workers",
    _metadata,
    _build_column("board", sa.Text, primary_key=True),
    _build_column("id", sa.Text, primary_key=True),
    _build_column("heartbeat", sa.Double, key="heartbeat_at"),
    _build_column("expires", sa.Double, key="expires_at"),
)

# Adding this condition to a query across all boards lets it use the indexes, which begin with `board`.
IS_ON_ANY_BOARD = tasks.c.board.in_(sa.select(boards.c.board))


class SwarmDatabase(SqlDatabase):
    """Contains each project's board, which is its task queue, and the workflows of the DBOS library."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(
            _get_database_url(settings),
            "the swarm's database",
            f"check it, and `database_url` in {settings.config_file}",
            # DBOS relies on foreign keys to delete a workflow's steps with it.
            sqlite_pragmas=("synchronous = NORMAL", "foreign_keys = ON"),
            # A machine that disappears in the middle of a write must not keep the board locked.
            postgres_parameters={"options": "-c idle_in_transaction_session_timeout=10s"},
            postgres_pool_size=_POSTGRES_POOL_SIZE,
        )
        sa.event.listen(self.engine, "handle_error", self._translate_connection_error)
        # Leases use the database's clock, so the machines' clocks need not agree.
        self.now = sa.literal_column(_POSTGRES_NOW if self.is_postgres else _SQLITE_NOW, sa.Double)
        self.apply_migrations([_metadata.create_all], _format_versions.c.version, first_version=_FIRST_FORMAT_VERSION)

    def fetch_rows(self, query: sa.Executable) -> Sequence[Any]:
        with self.begin_transaction() as connection:
            return connection.execute(query).all()

    def _translate_connection_error(self, context: sa.engine.ExceptionContext) -> None:
        # This is a failure to connect. If DBOS saw the driver's exception, it would reconnect forever, in a thread that
        # cannot be stopped.
        if context.connection is None and not context.is_pre_ping:
            raise self.build_unavailable_error(context.original_exception)


def _get_database_url(settings: Settings) -> sa.URL:
    configured_url = get_swarm_settings(settings).database_url
    if not configured_url:
        return build_sqlite_url(settings.state_directory / "swarm.db")
    url = parse_database_url(configured_url)
    if url is None or not is_postgres_url(url):
        message = f"[swarm] database_url in {settings.config_file} is not a PostgreSQL URL"
        hint = "write it as postgresql://user:password@host/database, or omit it to use SQLite"
        raise CribError(ErrorCode.INVALID, message, hint)
    return url
