"""The versioning rule of every database. It imports no driver, so `storage.sqlite` and `storage.sql` both use it.

A schema is a list of migrations that only grows. A database stores the version of the last one applied to it, and
each migration is committed in one transaction with its version.
"""

from collections.abc import Sequence

from toolcrib.errors import CribError, ErrorCode

EMPTY_DATABASE_VERSION = 0


def list_pending_migrations[Migration](
    migrations: Sequence[Migration], stored_version: int, database_name: str, *, first_version: int = 1
) -> list[tuple[int, Migration]]:
    """Return the migrations that a database at `stored_version` lacks, each with the version that it produces.

    `migrations[0]` creates the schema of `first_version` in an empty database. Raise `unsupported` for a
    `stored_version` that no migration produces.
    """
    versioned_migrations = list(enumerate(migrations, first_version))
    if stored_version == EMPTY_DATABASE_VERSION:
        return versioned_migrations
    if stored_version < first_version:
        message = f"{database_name} has the unreleased format {stored_version}"
        raise CribError(ErrorCode.UNSUPPORTED, message, "move it aside to start an empty database")
    if stored_version >= first_version + len(migrations):
        raise CribError(ErrorCode.UNSUPPORTED, f"{database_name} was written by a newer Toolcrib", "upgrade Toolcrib")
    return [(version, migration) for version, migration in versioned_migrations if version > stored_version]
