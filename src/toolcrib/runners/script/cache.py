"""Cached directories, which are created atomically, locked while in use, and evicted least recently used first.

A section is a subdirectory of the cache, such as `snapshots`. An entry is a directory in a section.
"""

import contextlib
import errno
import fcntl
import hashlib
import os
import shutil
from codecs import BOM_UTF8
from collections.abc import Iterator
from pathlib import Path

from toolcrib.items.models import ItemBundle, normalize_line_endings
from toolcrib.storage.files import create_temporary_path

_ENTRY_NAME_LENGTH = 32


def create_section(cache_directory: Path, name: str) -> Path:
    """Create the subdirectory `name` of the cache if it is missing, and return its real path."""
    cache_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    (cache_directory / name).mkdir(mode=0o700, exist_ok=True)
    return cache_directory.resolve() / name


def build_entry_name(key: tuple[object, ...]) -> str:
    return hashlib.sha256(repr(key).encode()).hexdigest()[:_ENTRY_NAME_LENGTH]


def lock_entry(directory: Path, locks: contextlib.ExitStack) -> bool:
    """Mark `directory` as used, and prevent its eviction until `locks` closes. Return False if it does not exist."""
    try:
        os.utime(_lock_directory(directory, fcntl.LOCK_SH, locks))
    except FileNotFoundError:
        return False
    return True


def _lock_directory(directory: Path, operation: int, locks: contextlib.ExitStack) -> int:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    locks.callback(os.close, descriptor)
    fcntl.flock(descriptor, operation)
    # Before the lock was acquired, another process may have removed the directory, and even rebuilt it.
    if not os.path.samestat(os.fstat(descriptor), directory.stat()):
        raise FileNotFoundError(directory)
    return descriptor


@contextlib.contextmanager
def build_entry(directory: Path) -> Iterator[Path]:
    """Yield a temporary directory that becomes `directory` on success, unless another process creates it first."""
    temporary_directory = create_temporary_path(directory)
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, temporary_directory, ignore_errors=True)
        # Another process may evict the new directory before it is locked.
        while not lock_entry(temporary_directory, stack):
            temporary_directory.mkdir(parents=True)
        yield temporary_directory
        try:
            temporary_directory.rename(directory)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise


def list_entries_newest_first(section: Path) -> list[Path]:
    timestamped_entries = []
    for directory in section.iterdir():
        with contextlib.suppress(FileNotFoundError):
            timestamped_entries.append((directory.stat().st_mtime_ns, directory))
    return [directory for _, directory in sorted(timestamped_entries, reverse=True)]


def evict_entries(directories: list[Path]) -> None:
    """Remove each of `directories` that no process has locked."""
    for directory in directories:
        with contextlib.suppress(OSError), contextlib.ExitStack() as locks:
            _lock_directory(directory, fcntl.LOCK_EX | fcntl.LOCK_NB, locks)
            # Renaming first keeps a half-removed directory from being used as an entry.
            shutil.rmtree(directory.rename(create_temporary_path(directory)))


def write_snapshot(directory: Path, bundle: ItemBundle, entrypoint: str, node_modules: str | None) -> None:
    """Write the verified bytes of `bundle` to `directory/<id>`."""
    with build_entry(directory) as temporary_directory:
        for name, data in bundle.files.items():
            file = temporary_directory / bundle.id / name
            file.parent.mkdir(parents=True, exist_ok=True)
            content = normalize_line_endings(data)
            if name == entrypoint or data.startswith(BOM_UTF8 + b"#!"):
                # The kernel does not recognise a `#!` line after a byte order mark.
                content = content.removeprefix(BOM_UTF8)
            file.write_bytes(content)
            file.chmod(0o555 if name in bundle.executable_files or name == entrypoint else 0o444)
        if node_modules and bundle.id != "node_modules":
            # Node looks for packages in the directories above a script.
            (temporary_directory / "node_modules").symlink_to(node_modules)
