"""Resolves the path argument of a system call as the kernel would for the caller, and pins its directory."""

import errno
import os

from .kernel import get_descriptor_path
from .notification import to_signed_int

AT_FDCWD = -100
_STANDARD_STREAMS = ("/dev/stdin", "/dev/stdout", "/dev/stderr")
# Prefixes that depend on the process, and their equivalents under /proc/<pid>.
_PER_PROCESS_PREFIXES = (("/proc/self/", "/"), ("/dev/fd/", "/fd/"))


class PinnedEntry:
    """A `name` in a directory that `directory_descriptor` pins. The creator must close that descriptor.

    `real_path` has the directory's symlinks resolved. `name` keeps a trailing slash, and a path that ends in dots
    becomes the name `.` in the directory that it resolves to. So the kernel rejects what it would have rejected for the
    caller, such as renaming a file to `missing/`.
    """

    def __init__(self, path: str) -> None:
        stripped_path = path.rstrip("/")
        parent, _, name = stripped_path.rpartition("/")
        is_directory = name in ("", ".", "..")
        self.directory_descriptor = os.open(path if is_directory else parent + "/", os.O_PATH | os.O_DIRECTORY)
        try:
            real_directory = get_descriptor_path(self.directory_descriptor)
        except OSError:
            os.close(self.directory_descriptor)
            raise
        if is_directory:
            self.name = "."
            self.real_path = real_directory
        else:
            self.name = name + path[len(stripped_path) :]
            self.real_path = os.path.join(real_directory, name)

    def get_file_mode(self) -> int:
        """Return `st_mode`, without following a symlink."""
        return os.lstat(self.name, dir_fd=self.directory_descriptor).st_mode

    def to_syscall_arguments(self) -> tuple[int, bytes]:
        """Return the two arguments that name this entry in a call such as `unlinkat`."""
        return self.directory_descriptor, os.fsencode(self.name)


def translate_path(pid: int, dirfd: int, path: str | None) -> str:
    """Return a path that resolves for the supervisor as `path`, relative to `dirfd`, resolves for the process `pid`.

    If `path` is None, the result names `dirfd` itself.
    """
    process_directory = f"/proc/{pid}"
    dirfd = to_signed_int(dirfd)
    base_path = f"{process_directory}/cwd" if dirfd == AT_FDCWD else f"{process_directory}/fd/{dirfd}"
    if path is None:
        return base_path
    if not path:
        raise OSError(errno.ENOENT, "the path is empty")
    if not path.startswith("/"):
        return f"{base_path}/{path}"
    for prefix, replacement in _PER_PROCESS_PREFIXES:
        if path.startswith(prefix):
            return process_directory + replacement + path.removeprefix(prefix)
    if path in _STANDARD_STREAMS:
        return f"{process_directory}/fd/{_STANDARD_STREAMS.index(path)}"
    return path


def resolve_last_component(path: str, follow_symlink: bool) -> str:
    """Return a path to the target of `path` in whose last component the kernel follows no symlink."""
    # A trailing slash would make the kernel follow a symlink whose target has not been checked.
    if path.endswith("/"):
        return path + "."
    if not (follow_symlink and os.path.islink(path)):
        return path
    real_path = os.path.realpath(path)
    try:
        target_status = os.stat(path)
    except FileNotFoundError:
        return real_path
    # A symlink in /proc can point to a file that has no name.
    if not os.path.samestat(target_status, os.stat(real_path)):
        raise FileNotFoundError
    return real_path
