"""Opens files for reading that no grant covers, such as system libraries, in place of the kernel.

Landlock can allow execution in a granted directory only together with reading, credential files included. A caller
can change a path in its memory after the supervisor has checked it. So in a sandbox with a `granted` rule, no read-only
`open` is passed on to the kernel. This module applies the baseline, which is every other rule, to a pinned descriptor.
"""

import _thread
import errno
import os
import stat

from . import kernel, landlock
from .caller_paths import translate_path
from .notification import SeccompNotification, build_access_error
from .path_policy import PathPolicy, is_kernel_path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .plan_types import PathRule


def is_read_only_open(flags: int) -> bool:
    """Return True if a `granted` Landlock rule would let an `open` with `flags` read a file's contents."""
    return flags & (os.O_ACCMODE | os.O_PATH | os.O_DIRECTORY) == os.O_RDONLY


class BaselineReader:
    def __init__(self, rules: list[PathRule], policy: PathPolicy) -> None:
        """Resolve the paths in `rules`, which must happen before the command can replace one with a symlink."""
        self._policy = policy
        self._roots = {_resolve_path(path) for access, path in rules if access != "granted"}

    def open_file(self, notification: SeccompNotification, dirfd: int, caller_path: str, flags: int) -> None:
        """Respond to `notification` with a descriptor for `caller_path`, which is relative to the caller's `dirfd`."""
        path = translate_path(notification.pid, dirfd, caller_path)
        pinned_descriptor, real_path = _pin_path(notification.pid, path, flags)
        try:
            file_type = stat.S_IFMT(os.fstat(pinned_descriptor).st_mode)
            if file_type == stat.S_IFLNK:
                raise OSError(errno.ELOOP, "O_NOFOLLOW was given for a symlink")
            if flags & (os.O_CREAT | os.O_TRUNC) or not self._is_readable(notification.pid, path, real_path, file_type):
                raise build_access_error()
            if file_type in (stat.S_IFREG, stat.S_IFDIR) and not is_kernel_path(real_path):
                _reopen_file(notification, pinned_descriptor, flags)
            else:
                _thread.start_new_thread(
                    _open_special_file, (notification, os.dup(pinned_descriptor), real_path, flags)
                )
        finally:
            os.close(pinned_descriptor)

    def _is_readable(self, caller_pid: int, path: str, real_path: str, file_type: int) -> bool:
        # A pipe or a memfd has no path that a rule could cover. The caller may reopen only its own, as /dev/stdin does.
        if real_path.startswith(("pipe:", "/memfd:")):
            directory, _, descriptor = path.rpartition("/")
            is_descriptor = descriptor.isdigit() and directory == f"/proc/{_parse_pid(path)}/fd"
            return is_descriptor and _is_same_process(_parse_pid(path), caller_pid)
        # Find the nearest ancestor that has a rule. `FileOperation` opens no FIFO, so a granted one is allowed here.
        ancestor = real_path
        while ancestor and ancestor not in self._roots:
            ancestor = ancestor.rpartition("/")[0]
        return bool(ancestor) or (file_type == stat.S_IFIFO and self._policy.can_read(real_path))


def _resolve_path(path: str) -> str | None:
    try:
        descriptor = os.open(path, os.O_PATH)
    except OSError:
        return None
    try:
        return kernel.get_descriptor_path(descriptor)
    finally:
        os.close(descriptor)


def _pin_path(caller_pid: int, path: str, flags: int) -> tuple[int, str]:
    """Return an O_PATH descriptor for `path`, and the path with its symlinks resolved."""
    try:
        pinned_descriptor = os.open(path, os.O_PATH | flags & os.O_NOFOLLOW)
    except FileNotFoundError:
        if flags & os.O_CREAT:
            raise build_access_error() from None
        raise
    try:
        real_path = kernel.get_descriptor_path(pinned_descriptor)
    except OSError:
        os.close(pinned_descriptor)
        raise
    if not _is_same_process(pid := _parse_pid(real_path), os.getpid()):
        return pinned_descriptor, real_path
    # A symlink through /proc/self, such as /proc/mounts, means the caller and not the supervisor.
    os.close(pinned_descriptor)
    return _pin_path(caller_pid, real_path.replace(str(pid), str(caller_pid), 1), flags)


def _parse_pid(path: str) -> int:
    """Return the process id in a path under /proc, or 0."""
    name = path.split("/")[2] if path.startswith("/proc/") else ""
    return int(name) if name.isdecimal() else 0


def _is_same_process(pid: int, thread_id: int) -> bool:
    """Return True if `thread_id` is a thread of the process that `pid` belongs to."""
    return pid > 0 and os.path.exists(f"/proc/{pid}/task/{thread_id}")


def _reopen_file(notification: SeccompNotification, pinned_descriptor: int, flags: int) -> None:
    descriptor = os.open(f"/proc/self/fd/{pinned_descriptor}", flags & ~os.O_NOFOLLOW | os.O_NOCTTY)
    try:
        notification.send_descriptor(descriptor, flags)
    finally:
        os.close(descriptor)


def _open_special_file(notification: SeccompNotification, pinned_descriptor: int, real_path: str, flags: int) -> None:
    """Open a FIFO, device or kernel file, and close `pinned_descriptor`.

    Run it on a new thread: a FIFO can block, and what a kernel file reveals depends on the opener's privileges.
    """
    try:
        kernel.drop_privileges()
        if (pid := _parse_pid(real_path)) and not _is_same_process(pid, notification.pid):
            # Any Landlock domain denies access to the memory and environment of a process outside it.
            landlock.restrict_thread([("read", "/proc")], abi=1)
        _reopen_file(notification, pinned_descriptor, flags)
    except OSError as error:
        notification.send_result(error.errno or errno.EACCES)
    finally:
        os.close(pinned_descriptor)
