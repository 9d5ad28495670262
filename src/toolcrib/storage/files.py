"""Atomic file writes and inter-process file locks.

A lock file is also a journal of the temporary paths that its holder has created. If the holder is killed, the next
holder reads the journal and cleans those paths up.
"""

import fcntl
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

# The file of the innermost lock that the current thread or task holds.
_current_lock_file: ContextVar[BinaryIO] = ContextVar("current_lock_file")
# A temporary path and the path that it was to replace, each followed by a NUL.
_JOURNAL_ENTRY = re.compile(rb"([^\0]+\.[0-9a-f]{12}(?:\.[a-z]+)?\.tmp)\0([^\0]+)\0")
# It keeps a temporary name within the file system's limit.
_MAX_NAME_PREFIX_LENGTH = 50

# Takes a temporary path that a killed process left, and the path that it was to replace.
TemporaryFileCleanup = Callable[[Path, Path], None]


def create_temporary_path(path: Path, kind: str = "") -> Path:
    """Return an unused, hidden sibling of `path`, and record it in the journal of the current lock, if any.

    `kind` is an optional suffix, such as `.old`, that tells the cleanup function what the path holds.
    """
    temporary_path = path.with_name(f".{path.name[:_MAX_NAME_PREFIX_LENGTH]}.{os.urandom(6).hex()}{kind}.tmp")
    with suppress(LookupError, OSError):
        _current_lock_file.get().write(b"%b\0%b\0" % (bytes(temporary_path.absolute()), bytes(path.absolute())))
    return temporary_path


def write_new_file(path: Path, data: bytes, mode: int = 0o666) -> None:
    """Create `path`, which must not exist, and flush it to disk."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def write_atomically(path: Path, data: bytes, mode: int = 0o666) -> None:
    """Replace `path` so that it has either its old or its new content, even if the process is killed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = create_temporary_path(path)
    try:
        write_new_file(temporary_path, data, mode)
        temporary_path.replace(path)
    except BaseException as error:
        with suppress(OSError):
            temporary_path.unlink()
        if isinstance(error, OSError) and error.errno:
            # The error should name the user's file, not the temporary one.
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise


def remove_temporary_file(temporary_path: Path, target_path: Path) -> None:
    """The default `TemporaryFileCleanup`."""
    temporary_path.unlink()


@contextmanager
def acquire_file_lock(
    path: Path, cleanup: TemporaryFileCleanup = remove_temporary_file, *, wait: bool = True
) -> Iterator[None]:
    """Exclude other processes and threads. Do not await while holding the lock.

    `cleanup` is called for each temporary path that a killed holder left, newest first.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b", buffering=0) as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        lock_file.seek(0)
        token = _current_lock_file.set(lock_file)
        try:
            for temporary_path, target_path in reversed(_JOURNAL_ENTRY.findall(lock_file.read())):
                with suppress(OSError):
                    cleanup(Path(os.fsdecode(temporary_path)), Path(os.fsdecode(target_path)))
            _clear_journal(lock_file)
            yield
            _clear_journal(lock_file)
        finally:
            _current_lock_file.reset(token)


def recover_stale_lock(path: Path, cleanup: TemporaryFileCleanup) -> None:
    """If the last holder of the lock `path` was killed, clean up now instead of at the lock's next use."""
    with suppress(OSError):
        if path.stat().st_size:
            with acquire_file_lock(path, cleanup, wait=False):
                pass


def _clear_journal(lock_file: BinaryIO) -> None:
    if lock_file.tell():
        lock_file.truncate(lock_file.seek(0))
