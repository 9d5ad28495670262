# /// script
# dependencies = ["psycopg[binary]"]
# [tool.toolcrib]
# permissions = { network = ["localhost:5432"], env = ["DATABASE_URL"] }
# ///
"""Run one SQL query on the local PostgreSQL database, in a read-only transaction, and return its rows."""

import os

import psycopg
from psycopg.rows import dict_row


def main(sql: str, limit: int = 100) -> list[dict]:
    with psycopg.connect(os.environ["DATABASE_URL"], row_factory=dict_row) as database:
        database.read_only = True
        # A prepared query is a single statement, so it cannot end the transaction and go on.
        return database.execute(sql, prepare=True).fetchmany(limit)
