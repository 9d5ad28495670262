"""Reads and writes the files of an item. After a crash, an item is either wholly old or wholly new.

A change that takes two steps first creates a temporary file whose suffix tells `recover_interrupted_write` how to
finish or undo it.
"""

import ctypes
import errno
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from toolcrib.errors import CribError, ErrorCode
from toolcrib.items.layout import PRIVATE_FILE_PATTERN, is_ignored_name, validate_item_size
from toolcrib.items.models import ItemBundle
from toolcrib.items.spaces import find_main_file
from toolcrib.storage.files import create_temporary_path, write_atomically, write_new_file

# The old version of an item, renamed while the new version takes its path.
_BACKUP_SUFFIX = ".aside"
# A journal that says to remove an item if its replacement exists.
_REPLACE_JOURNAL_SUFFIX = ".order"
# A journal that says to move an item back unless its new version was written.
_MOVE_JOURNAL_SUFFIX = ".back"

# The directory descriptor that stands for the working directory.
_AT_FDCWD = -100
# `RENAME_EXCHANGE` on Linux and `RENAME_SWAP` on macOS.
_RENAME_EXCHANGE = 2
_EXCHANGE_UNSUPPORTED_ERRORS = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP)
_READ_WRITE_BITS = 0o666
_READ_BITS = 0o444


class ItemFiles(NamedTuple):
    files: dict[str, bytes]
    executable_files: frozenset[str]


def get_stat_fingerprint(path: str) -> str:
    """Return a string that changes whenever any file of the item at `path` changes."""
    try:
        status = os.stat(path)
        if not stat.S_ISDIR(status.st_mode):
            return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
        file_statuses = [file_status for _, file_status in _walk_files(path)]
    except (OSError, CribError) as error:
        return str(error)
    total_size = sum(file.st_size for file in file_statuses)
    checksum = sum(file.st_ctime_ns + file.st_mtime_ns + file.st_ino for file in file_statuses)
    return f"{status.st_ino}:{len(file_statuses)}:{total_size}:{checksum}:{status.st_mtime_ns}"


def read_bundle(path: str, item_type: str) -> ItemBundle:
    """Return the item at `path` as it is stored, including its signature line."""
    name = os.path.basename(path)
    is_directory = os.path.isdir(path)
    main_file = find_main_file(path, item_type) if is_directory else name
    if main_file is None:
        message = f"{path} is a link, or a directory that cannot be read"
        raise CribError(ErrorCode.INVALID, message, "put the item itself there")
    item_id = name if is_directory else os.path.splitext(name)[0]
    files, executable_files = read_files(path)
    return ItemBundle(item_id, item_type, main_file, files, is_directory, executable_files)


def read_files(path: str) -> ItemFiles:
    """Read the file or the directory at `path`. A symlink that points outside the directory raises `invalid`."""
    root, item_name = os.path.split(path)
    try:
        if os.path.isdir(path):
            root = path
            statuses = dict(_walk_files(path))
        else:
            statuses = {item_name: _require_regular_file(path, os.stat(path))}
        validate_item_size(item_name, len(statuses), sum(status.st_size for status in statuses.values()))
        files = {name: Path(root, name).read_bytes() for name in sorted(statuses)}
    except OSError as error:
        message = f"cannot read {error.filename}: {error.strerror}"
        raise CribError(ErrorCode.INVALID, message, "fix or remove it") from error
    return ItemFiles(files, frozenset(name for name, status in statuses.items() if status.st_mode & stat.S_IXUSR))


def write_bundle(path: Path, new: ItemBundle, old: ItemBundle | None) -> None:
    """Atomically replace `old`, which is stored at `path`, with `new`. Files that are not part of the item are kept."""
    changed_names = [name for name in new.files if old is None or _has_file_changed(old, new, name)]
    removed_names = [name for name in old.files if name not in new.files] if old else []
    changes_only_main_file = old is not None and changed_names == [new.main_file] and not removed_names
    if not new.is_directory or changes_only_main_file:
        target = _get_main_path(path, new).resolve()
        write_atomically(target, new.files[new.main_file], _get_file_mode(new, new.main_file, target))
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    staging_directory = create_temporary_path(path)
    try:
        if path.exists():
            shutil.copytree(path, staging_directory, symlinks=True)
        for name in (*removed_names, *changed_names):
            (staging_directory / name).unlink(missing_ok=True)
        for name in changed_names:
            (staging_directory / name).parent.mkdir(parents=True, exist_ok=True)
            write_new_file(staging_directory / name, new.files[name], _get_file_mode(new, name, path / name))
        if path.exists():
            _exchange_directories(staging_directory, path.resolve())
        else:
            staging_directory.rename(path)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def replace_item(old_path: Path, path: Path, new: ItemBundle) -> None:
    """Write `new` to `path` and remove the item at `old_path`, as when a single file becomes a directory."""
    journal = create_temporary_path(old_path, _REPLACE_JOURNAL_SUFFIX)
    journal.write_bytes(os.fsencode(f"{_get_main_path(path, new)}\0{get_stat_fingerprint(str(old_path))}"))
    try:
        write_bundle(path, new, None)
    finally:
        _finish_replacement(journal, old_path)


def move_item(source: Path, path: Path, new: ItemBundle, old: ItemBundle) -> None:
    """Move `old` from `source` to `path`, which is in another category, and replace it with `new`."""
    if source.is_symlink():
        message = f"{source} is a link, which a move could break"
        raise CribError(ErrorCode.INVALID, message, "link it from the new category")
    path.parent.mkdir(parents=True, exist_ok=True)
    main_file = old.main_file if old.is_directory else ""
    journal = create_temporary_path(source, _MOVE_JOURNAL_SUFFIX)
    journal.write_bytes(os.fsencode(f"{path}\0{main_file}\0{_get_file_identity(source / main_file)}"))
    try:
        source.rename(path)
        write_bundle(path, new, old)
    finally:
        _roll_back_move(journal, source)


def remove_item(path: Path) -> None:
    """Atomically remove the item at `path`. The private files of a directory, such as `.env` and `.git`, are kept."""
    remove_temporary_item(path.rename(create_temporary_path(path)), path)


def remove_temporary_item(temporary_path: Path, path: Path) -> None:
    """Remove the item at `temporary_path`, after moving to `path` each private file that is missing there."""
    if temporary_path.is_symlink() or not temporary_path.is_dir():
        temporary_path.unlink()
        return
    for directory, directory_names, file_names in os.walk(temporary_path):
        for name in filter(PRIVATE_FILE_PATTERN.fullmatch, (*directory_names, *file_names)):
            destination = path / Path(directory, name).relative_to(temporary_path)
            if not os.path.lexists(destination):
                destination.parent.mkdir(parents=True, exist_ok=True)
                Path(directory, name).rename(destination)
    shutil.rmtree(temporary_path)


def recover_interrupted_write(temporary_path: Path, path: Path) -> None:
    """Finish or undo the change to `path` during which a killed process left `temporary_path` behind."""
    if temporary_path.name.endswith(f"{_REPLACE_JOURNAL_SUFFIX}.tmp"):
        _finish_replacement(temporary_path, path)
    elif temporary_path.name.endswith(f"{_MOVE_JOURNAL_SUFFIX}.tmp"):
        _roll_back_move(temporary_path, path)
    elif temporary_path.name.endswith(f"{_BACKUP_SUFFIX}.tmp") and not path.exists():
        temporary_path.rename(path)
    else:
        remove_temporary_item(temporary_path, path)


def _finish_replacement(journal: Path, old_path: Path) -> None:
    replacement_path, _, expected_fingerprint = os.fsdecode(journal.read_bytes()).partition("\0")
    # The old item is kept if it was edited after the journal was written.
    if os.path.exists(replacement_path) and get_stat_fingerprint(str(old_path)) == expected_fingerprint:
        remove_item(old_path)
    journal.unlink()


def _roll_back_move(journal: Path, source: Path) -> None:
    """Move the item back to `source` if its main file is still the old version."""
    # If the journal is incomplete or the item is not at its new path, the move never started.
    with suppress(ValueError, FileNotFoundError):
        path, main_file, old_identity = os.fsdecode(journal.read_bytes()).split("\0")
        if _get_file_identity(Path(path, main_file)) == old_identity and not os.path.lexists(source):
            os.rename(path, source)
    journal.unlink()


def _get_file_identity(file: Path) -> str:
    """Return a string that a write changes but, unlike `get_stat_fingerprint`, a rename does not."""
    status = file.stat()
    return f"{status.st_ino}:{status.st_mtime_ns}"


def _walk_files(root: str) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the relative path and the status of each file of the item directory `root`."""
    pending_prefixes = [""]
    file_count = 0
    while pending_prefixes:
        prefix = pending_prefixes.pop()
        with os.scandir(f"{root}/{prefix}") as listing:
            entries = [entry for entry in listing if not is_ignored_name(entry.name)]
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                pending_prefixes.append(f"{prefix}{entry.name}/")
                continue
            if entry.is_symlink() and not _points_inside_item(entry.path, root):
                message = f"{entry.path} is a link out of its item"
                raise CribError(ErrorCode.INVALID, message, "put the file itself there")
            file_count += 1
            # Only the file count is checked here, so that the walk of a huge directory stops early.
            validate_item_size(os.path.basename(root), file_count, 0)
            yield prefix + entry.name, _require_regular_file(entry.path, entry.stat())


def _points_inside_item(symlink: str, root: str) -> bool:
    target = Path(os.path.realpath(symlink))
    real_root = Path(os.path.realpath(root))
    return target.is_relative_to(real_root) and not any(map(is_ignored_name, target.relative_to(real_root).parts))


def _require_regular_file(path: str, status: os.stat_result) -> os.stat_result:
    if not stat.S_ISREG(status.st_mode):
        raise CribError(ErrorCode.INVALID, f"{path} is not a regular file", "put a regular file there, or remove it")
    return status


def _get_main_path(item_path: Path, bundle: ItemBundle) -> Path:
    return item_path / bundle.main_file if bundle.is_directory else item_path


def _has_file_changed(old: ItemBundle, new: ItemBundle, name: str) -> bool:
    has_mode_changed = (name in old.executable_files) != (name in new.executable_files)
    return has_mode_changed or old.files.get(name) != new.files[name]


def _get_file_mode(bundle: ItemBundle, name: str, existing_file: Path) -> int:
    """Return the mode for the file `name`: that of `existing_file`, with execute bits only if `bundle` sets them."""
    mode = existing_file.stat().st_mode & _READ_WRITE_BITS if existing_file.is_file() else _READ_WRITE_BITS
    if name in bundle.executable_files:
        # Each read bit gives an execute bit: 0o640 becomes 0o750.
        mode |= (mode & _READ_BITS) >> 2
    return mode


def _exchange_directories(first: Path, second: Path) -> None:
    """Swap two directories, atomically where the file system can. The `os` module has no call for this."""
    libc = ctypes.CDLL(None, use_errno=True)
    first_name, second_name = os.fsencode(first), os.fsencode(second)
    status: int | None = None
    if sys.platform == "darwin":
        status = libc.renamex_np(first_name, second_name, _RENAME_EXCHANGE)
    elif hasattr(libc, "renameat2"):
        status = libc.renameat2(_AT_FDCWD, first_name, _AT_FDCWD, second_name, _RENAME_EXCHANGE)
    if status == 0:
        return
    error_number = errno.ENOSYS if status is None else ctypes.get_errno()
    if error_number not in _EXCHANGE_UNSUPPORTED_ERRORS:
        raise OSError(error_number, os.strerror(error_number), str(second))
    # Network file systems have no atomic exchange.
    backup = second.rename(create_temporary_path(second, _BACKUP_SUFFIX))
    first.rename(second)
    backup.rename(first)
