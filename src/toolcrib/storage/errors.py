"""Translates operating system and SQLite errors into `CribError`."""

import errno
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from toolcrib.errors import CribError, ErrorCode

# An extended SQLite result code has its primary code in the low byte.
_PRIMARY_CODE_MASK = 0xFF


@contextmanager
def translate_storage_errors() -> Iterator[None]:
    """Raise a full disk, a read-only directory or a corrupt database as `CribError`."""
    try:
        yield
    except BrokenPipeError:
        raise
    except (OSError, sqlite3.Error) as error:
        message = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
        hint = "check that the path exists, is writable and has room"
        raise translate_system_error(error) or CribError(ErrorCode.FAILED, message, hint) from error


def translate_system_error(error: Exception) -> CribError | None:
    """Return a specific error if `error` comes from one of Toolcrib's databases or from the open file limit."""
    if isinstance(error, OSError) and error.errno == errno.EMFILE:
        hint = "raise the limit (`ulimit -n`), or lower `concurrent` and `warm` under [run] in config.toml"
        return CribError(ErrorCode.FAILED, "this process has too many open files", hint)
    # `SqliteDatabase` sets this attribute.
    path = getattr(error, "database", None)
    if not path:
        return None
    if is_database_corrupt(error):
        hint = "put back a backup, or move it aside with its -wal and -shm files to start an empty one"
        return CribError(ErrorCode.FAILED, f"{path} is damaged: {error}", hint)
    hint = "check that its disk has room and is writable"
    return CribError(ErrorCode.FAILED, f"the database {path} failed: {error}", hint)


def is_database_corrupt(error: Exception) -> bool:
    primary_code = getattr(error, "sqlite_errorcode", 0) & _PRIMARY_CODE_MASK
    return primary_code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
