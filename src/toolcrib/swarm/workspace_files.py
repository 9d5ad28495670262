"""Implements the tools `read_file`, `write_file` and `list_files`.

They run in our own process and not in the sandbox, so they check each path themselves.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import truncate_text
from toolcrib.json_types import JsonObject
from toolcrib.runners.sandbox.grants import build_path_policy
from toolcrib.settings import Settings
from toolcrib.storage.files import acquire_file_lock, create_temporary_path
from toolcrib.swarm.workspace import Workspace

_PAGE_BYTES = 16_000
_UTF8_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
_MAX_LISTED_FILES = 300
_SKIPPED_DIRECTORIES = {".git", ".venv", "node_modules", "__pycache__"}


class _ResolvedEntry(NamedTuple):
    """A checked path, with a descriptor of its parent directory."""

    parent_fd: int
    name: str
    real_path: Path


class WorkspaceFiles:
    def __init__(self, settings: Settings, project: Path, workspace: Workspace) -> None:
        self._workspace = workspace
        self._lock_file = settings.state_directory / "workspaces.lock"
        # A scratch directory has no protected files, and so no policy.
        self._path_policy = None
        if workspace.permissions:
            self._path_policy = build_path_policy(workspace.permissions, settings, project)

    def read_file(self, path: str, offset: int) -> JsonObject:
        """Return one page of a text file, starting at the byte `offset`."""
        offset = max(offset, 0)
        with self._open_for_reading(path) as fd:
            size = _stat_regular_file(fd, path).st_size
            page = os.pread(fd, _PAGE_BYTES, min(offset, size))
        if offset + len(page) >= size:
            return {"content": _decode_page(page, path, offset)}
        page = _trim_page(page)
        return {"content": _decode_page(page, path, offset), "size": size, "next_offset": offset + len(page)}

    def write_file(self, path: str, content: str) -> JsonObject:
        """Replace a file atomically. A killed writer's temporary file is removed at the next start or write."""
        with self._open_parent(path, for_writing=True) as entry, acquire_file_lock(self._lock_file):
            old_status = _stat_replaceable_file(entry, path)
            data = content.encode()
            temporary_name = create_temporary_path(entry.real_path).name
            try:
                with _open_without_following(
                    temporary_name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, entry.parent_fd
                ) as fd:
                    _write_replacement(fd, data, old_status)
                os.replace(temporary_name, entry.name, src_dir_fd=entry.parent_fd, dst_dir_fd=entry.parent_fd)
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(temporary_name, dir_fd=entry.parent_fd)
        return {"path": path, "bytes": len(data)}

    def list_files(self, path: str, pattern: str) -> JsonObject:
        with self._open_for_reading(path, os.O_DIRECTORY) as fd:
            all_paths = self._walk_files(self._resolve_path(path, for_writing=False), fd)
            matching_paths = (file_path for file_path in all_paths if _matches_pattern(file_path, pattern))
            # A file name need not be UTF-8.
            file_paths = [
                os.fsencode(file_path).decode(errors="replace")
                for file_path in islice(matching_paths, _MAX_LISTED_FILES + 1)
            ]
        reply: JsonObject = {"files": file_paths[:_MAX_LISTED_FILES]}
        if len(file_paths) > _MAX_LISTED_FILES:
            reply["note"] = "there are more; give a `path` or a `pattern`"
        return reply

    def _walk_files(self, top_directory: Path, top_fd: int) -> Iterator[str]:
        """Yield the path of each file under `top_directory`, relative to the workspace."""
        for relative_directory, subdirectory_names, file_names, _ in os.fwalk(dir_fd=top_fd):
            directory = top_directory / relative_directory
            subdirectory_names[:] = sorted(
                name
                for name in subdirectory_names
                if name not in _SKIPPED_DIRECTORIES and self._is_allowed(directory / name, for_writing=False)
            )
            for name in sorted(file_names):
                yield str((directory / name).relative_to(self._workspace.root))

    def _is_allowed(self, real_path: Path, *, for_writing: bool) -> bool:
        if not real_path.is_relative_to(self._workspace.root):
            return False
        if for_writing and not self._workspace.is_writable:
            return False
        if self._path_policy is None:
            return True
        if for_writing:
            return self._path_policy.can_write_file(str(real_path))
        return self._path_policy.can_read(str(real_path))

    def _resolve_path(self, path: str, *, for_writing: bool) -> Path:
        """Return `path` with its links resolved, or raise `denied`."""
        root = self._workspace.root
        real_path = Path(os.path.realpath(root / path))
        policy = self._path_policy
        is_credential_link = policy is not None and policy.is_credential_link(str(root / path), str(real_path))
        if is_credential_link or not self._is_allowed(real_path, for_writing=for_writing):
            cause = "is protected" if real_path.is_relative_to(root) else "is outside the workspace"
            hint = "use a path that `list_files` shows, or a new one beside it"
            raise CribError(ErrorCode.DENIED, f"{path} {cause}", hint)
        return real_path

    @contextmanager
    def _open_for_reading(self, path: str, flags: int = 0) -> Iterator[int]:
        with (
            self._open_parent(path, for_writing=False) as entry,
            _open_without_following(entry.name, os.O_RDONLY | flags, entry.parent_fd) as fd,
        ):
            yield fd

    @contextmanager
    def _open_parent(self, path: str, *, for_writing: bool) -> Iterator[_ResolvedEntry]:
        """Check `path` and open its parent directories one by one. System errors in the block become `CribError`."""
        try:
            real_path = self._resolve_path(path, for_writing=for_writing)
            *directory_names, entry_name = real_path.relative_to(self._workspace.root).parts or (".",)
            with ExitStack() as stack:
                parent_fd = stack.enter_context(_open_without_following(self._workspace.root, os.O_DIRECTORY, None))
                for name in directory_names:
                    if for_writing:
                        with suppress(FileExistsError):
                            os.mkdir(name, dir_fd=parent_fd)
                    parent_fd = stack.enter_context(_open_without_following(name, os.O_DIRECTORY, parent_fd))
                yield _ResolvedEntry(parent_fd, entry_name, real_path)
        except (OSError, ValueError) as error:
            code = ErrorCode.NOT_FOUND if isinstance(error, FileNotFoundError) else ErrorCode.INVALID
            cause = getattr(error, "strerror", None) or error
            hint = "`list_files` shows what the workspace contains"
            raise CribError(code, f"{truncate_text(path)!r}: {cause}", hint) from error


@contextmanager
def _open_without_following(name: str | Path, flags: int, parent_fd: int | None) -> Iterator[int]:
    """Open `name` unless it is a link, because a command may substitute one after the path has been checked."""
    fd = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666, dir_fd=parent_fd)
    try:
        yield fd
    finally:
        os.close(fd)


def _stat_regular_file(fd: int, path: str) -> os.stat_result:
    status = os.fstat(fd)
    if not stat.S_ISREG(status.st_mode):
        hint = "`list_files` shows what a directory contains"
        raise CribError(ErrorCode.INVALID, f"{path} is not a regular file", hint)
    return status


def _stat_replaceable_file(entry: _ResolvedEntry, path: str) -> os.stat_result | None:
    """Return the status of the existing file, or None if there is none. Raise unless it is writable in place."""
    try:
        with _open_without_following(entry.name, os.O_WRONLY, entry.parent_fd) as fd:
            return _stat_regular_file(fd, path)
    except FileNotFoundError:
        return None


def _write_replacement(fd: int, data: bytes, old_status: os.stat_result | None) -> None:
    """Write `data` durably, with the owner and mode of the file that it replaces."""
    if old_status:
        with suppress(PermissionError):
            os.fchown(fd, old_status.st_uid, old_status.st_gid)
        os.fchmod(fd, old_status.st_mode & 0o777)
    with open(fd, "wb", closefd=False) as file:
        file.write(data)
    os.fsync(fd)


def _trim_page(page: bytes) -> bytes:
    """End `page` after its last line break or, if it has none, before its last character, which may be incomplete."""
    if b"\n" in page:
        return page[: page.rindex(b"\n") + 1]
    last_character_index = len(page.rstrip(_UTF8_CONTINUATION_BYTES)) - 1
    return page[:last_character_index] if last_character_index > 0 else page


def _decode_page(page: bytes, path: str, offset: int) -> str:
    """Return `page` as text, or raise `invalid`. No byte is replaced, because a persona may write the text back."""
    if offset > 0:
        # The offset may be in the middle of a character.
        page = page.lstrip(_UTF8_CONTINUATION_BYTES)
    if b"\0" not in page:
        with suppress(UnicodeDecodeError):
            return page.decode("utf-8-sig")
    hint = "inspect it with `shell` or `python`, or have it converted"
    raise CribError(ErrorCode.INVALID, f"{path} is not UTF-8 text", hint)


def _matches_pattern(path: str, pattern: str) -> bool:
    return fnmatchcase(path, pattern) or fnmatchcase(os.path.basename(path), pattern.removeprefix("**/"))
