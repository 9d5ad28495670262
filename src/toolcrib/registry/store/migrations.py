"""The registry's schema. To change it, append a function to `MIGRATIONS`, and never edit a released one."""

from typing import Any

import sqlalchemy as sa

from toolcrib.storage.sql import SqlMigration

# Existing databases store their version in this table, which has Alembic's name and layout.
VERSION_COLUMN = sa.Table(
    "alembic_version",
    sa.MetaData(),
    sa.Column("version_num", sa.String(32), nullable=False),
    sa.PrimaryKeyConstraint("version_num", name="alembic_version_pkc"),
).c.version_num


def _create_initial_schema(connection: sa.Connection) -> None:
    metadata = sa.MetaData()
    sa.Table("settings", metadata, _define_key("name"), _define_column("value"))
    _define_member_tables(metadata)
    _define_item_tables(metadata)
    _define_index_tables(metadata)
    metadata.create_all(connection, checkfirst=False)
    connection.exec_driver_sql("INSERT INTO members VALUES ('admin', TRUE, TRUE)")
    connection.exec_driver_sql("CREATE INDEX documents_to_embed ON documents (id) WHERE vectors IS NULL")
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("CREATE EXTENSION IF NOT EXISTS vector")
        connection.exec_driver_sql("ALTER TABLE documents ADD COLUMN embedding halfvec")


MIGRATIONS: list[SqlMigration] = [_create_initial_schema]


def _define_member_tables(metadata: sa.MetaData) -> None:
    sa.Table(
        "members",
        metadata,
        _define_key("name"),
        _define_column("admin", sa.Boolean),
        _define_column("active", sa.Boolean),
    )
    sa.Table(
        "member_keys",
        metadata,
        _define_key("member", sa.Text, sa.ForeignKey("members.name")),
        _define_key("signer"),
        _define_column("active", sa.Boolean),
    )
    sa.Table(
        "tokens",
        metadata,
        _define_key("id"),
        _define_column("hash", unique=True),
        _define_column("member", sa.Text, sa.ForeignKey("members.name")),
        _define_column("rights"),
        _define_column("expires", sa.Double),
    )


def _define_item_tables(metadata: sa.MetaData) -> None:
    sa.Table(
        "items",
        metadata,
        _define_key("id", sa.Integer),
        _define_column("name"),
        _define_column("item_type"),
        _define_column("public", sa.Boolean),
        sa.UniqueConstraint("name", "item_type"),
    )
    sa.Table(
        "owners",
        metadata,
        _define_key("item", sa.Integer, sa.ForeignKey("items.id")),
        _define_key("member", sa.Text, sa.ForeignKey("members.name")),
    )
    sa.Table(
        "versions",
        metadata,
        _define_key("id", sa.Integer),
        _define_column("item", sa.Integer, sa.ForeignKey("items.id")),
        *(_define_column(name) for name in ("version", "digest", "publisher", "reason", "category", "main")),
        _define_column("signer", index=True),
        _define_column("state", index=True),
        _define_column("folder", sa.Boolean),
        _define_column("time", sa.Double),
        sa.UniqueConstraint("item", "version"),
    )
    sa.Table(
        "files",
        metadata,
        _define_key("version", sa.Integer, sa.ForeignKey("versions.id")),
        _define_key("path"),
        _define_column("executable", sa.Boolean),
        _define_column("data", sa.LargeBinary),
    )


def _define_index_tables(metadata: sa.MetaData) -> None:
    sa.Table(
        "documents",
        metadata,
        _define_key("id", sa.Integer),
        _define_column("item", sa.Integer, sa.ForeignKey("items.id"), index=True),
        _define_column("section", sa.Integer, index=True),
        _define_column("body"),
        sa.Column("vectors", sa.LargeBinary),
        # An id must not be reused, or a vector that is still being computed would be stored for another document.
        sqlite_autoincrement=True,
    )
    sa.Table(
        "terms",
        metadata,
        _define_key("term", sa.BigInteger),
        _define_key("section", sa.Integer),
        _define_key("weight", sa.Integer),
        _define_column("document", sa.Integer, primary_key=True, index=True),
        sqlite_with_rowid=False,
    )


def _define_column(name: str, column_type: Any = sa.Text, *constraints: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, column_type, *constraints, nullable=False, **options)


def _define_key(name: str, column_type: Any = sa.Text, *constraints: Any) -> sa.Column[Any]:
    return _define_column(name, column_type, *constraints, primary_key=True)
