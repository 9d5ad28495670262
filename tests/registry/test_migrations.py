"""The shared migration mechanism, on both SQLite and PostgreSQL."""

from contextlib import closing

import pytest
import sqlalchemy as sa

from tests.support import assert_raises_code
from toolcrib.storage.sql import SqlDatabase, parse_database_url

VERSION_COLUMN = sa.Table("schema_version", sa.MetaData(), sa.Column("version", sa.Integer)).c.version


@pytest.fixture
def sql_database(database):
    with closing(SqlDatabase(parse_database_url(database), "the test database", "a hint")) as opened_database:
        yield opened_database


def build_migration(table_name):
    return lambda connection: connection.exec_driver_sql(f"CREATE TABLE {table_name} (id INTEGER)")


def read_schema(sql_database):
    with sql_database.begin_transaction() as connection:
        table_names = set(sa.inspect(connection).get_table_names()) - {VERSION_COLUMN.table.name}
        return table_names, connection.scalars(sa.select(VERSION_COLUMN)).all()


def test_only_pending_migrations_are_applied(sql_database):
    migrations = [build_migration("first"), build_migration("second")]
    sql_database.apply_migrations(migrations[:1], VERSION_COLUMN)
    sql_database.apply_migrations(migrations, VERSION_COLUMN)
    sql_database.apply_migrations(migrations, VERSION_COLUMN)
    assert read_schema(sql_database) == ({"first", "second"}, [2])


def test_failed_migration_changes_neither_schema_nor_version(sql_database):
    sql_database.apply_migrations([build_migration("first")], VERSION_COLUMN)
    with assert_raises_code("unavailable", "the test database"):
        sql_database.apply_migrations([build_migration(name) for name in ("first", "second", "first")], VERSION_COLUMN)
    assert read_schema(sql_database) == ({"first"}, [1])


@pytest.mark.parametrize(("first_version", "message"), [(1, "newer Toolcrib"), (3, "unreleased format 2")])
def test_unknown_stored_version_is_rejected(sql_database, first_version, message):
    migrations = [build_migration("first")]
    sql_database.apply_migrations(migrations, VERSION_COLUMN, first_version=2)
    with assert_raises_code("unsupported", message):
        sql_database.apply_migrations(migrations, VERSION_COLUMN, first_version=first_version)
