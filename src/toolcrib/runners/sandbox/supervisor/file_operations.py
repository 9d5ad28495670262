"""Performs the file operations that a grant allows and Landlock cannot express.

Landlock cannot exclude a path from a directory, grant a path that does not exist yet, or restrict metadata changes.
Each operation here pins a directory or file by descriptor, checks its real path, and acts on the descriptor, so a
symlink that is swapped in meanwhile has no effect.
"""

import errno
import fcntl
import os
import stat

from .baseline import BaselineReader, is_read_only_open
from .caller_paths import AT_FDCWD, PinnedEntry, resolve_last_component, translate_path
from .disk import walk_tree
from .kernel import call_libc, get_descriptor_path
from .notification import SeccompNotification, build_access_error, to_signed_int
from .path_policy import PathPolicy, is_kernel_path
from .process_tree import is_descendant
from .quota import WriteQuota

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_AT_SYMLINK_NOFOLLOW = 0x100
_AT_REMOVEDIR = 0x200
_AT_SYMLINK_FOLLOW = 0x400
_AT_EMPTY_PATH = 0x1000
_RENAME_NOREPLACE = 1
_RENAME_EXCHANGE = 2
_MFD_CLOEXEC = 1
_TIMESPEC_PAIR_BYTES = 32
_WRITE_FLAGS = os.O_ACCMODE | os.O_CREAT | os.O_TRUNC
_EXCLUSIVE_CREATE_FLAGS = os.O_CREAT | os.O_EXCL
_CREAT_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
_PERMISSION_BITS = 0o777

_SHARED_MEMORY_DIRECTORY = "/dev/shm"
_RESOLVER_CONFIG_PATH = "/etc/resolv.conf"
# DNS queries go over TCP, which the supervisor intercepts, and get no search domain.
_RESOLVER_CONFIG = b"nameserver 127.0.0.1\nsearch .\noptions use-vc\n"
# The entries of /proc/<pid> that may be read if the process is in the sandbox.
_PROCESS_FILES = ("auxv", "cgroup", "cmdline", "comm", "fd", "limits", "maps", "stat", "statm", "status", "task")


class UnhandledSyscall(Exception):
    """No grant covers the operation, so Landlock decides."""


class FileOperation:
    """Handles one file system call.

    The public methods take the call's register values: a `dirfd` is one of the caller's descriptors, and an `address`
    points to a path in the caller's memory.
    """

    def __init__(
        self,
        notification: SeccompNotification,
        policy: PathPolicy,
        baseline: BaselineReader | None,
        quota: WriteQuota | None,
    ) -> None:
        self._notification = notification
        self._policy = policy
        self._baseline = baseline
        self._quota = quota
        # /dev/shm/NAME is stored as `.shm-NAME` in the temporary directory, which is the first owned directory.
        self._shared_memory_prefix = f"{policy.owned_directories[0]}/.shm-"
        self._open_descriptors: list[int] = []

    def handle_syscall(self, syscall: str) -> None:
        """Respond to the notification, or raise `UnhandledSyscall` or `OSError` for the dispatcher to respond."""
        try:
            FILE_SYSCALLS[syscall](self, self._notification.arguments)
        finally:
            for descriptor in self._open_descriptors:
                os.close(descriptor)

    def open_file(self, dirfd: int, address: int, flags: int, mode: int) -> None:
        flags = to_signed_int(flags)
        if flags & os.O_PATH:
            raise UnhandledSyscall
        if self._quota and flags & _WRITE_FLAGS:
            self._quota.check_usage()
        if not (self._baseline and is_read_only_open(flags)):
            self._open_granted_file(dirfd, self._read_file_path(address), flags, mode)
            return
        # This call must never continue in the kernel (see baseline.py), so it fails if the path cannot be read.
        path = self._notification.read_string(address)
        try:
            self._open_granted_file(dirfd, self._redirect_shared_memory(path), flags, mode)
        except UnhandledSyscall:
            self._baseline.open_file(self._notification, dirfd, path, flags)

    def _open_granted_file(self, dirfd: int, path: str, flags: int, mode: int) -> None:
        """Open `path` for the caller if a grant covers it, and otherwise raise `UnhandledSyscall`.

        The supervisor also provides /etc/resolv.conf, `_PROCESS_FILES` and shared memory, which need no grant.
        """
        is_write = bool(flags & _WRITE_FLAGS)
        quota = self._quota if is_write else None
        if path == _RESOLVER_CONFIG_PATH and not is_write and not self._policy.can_read(os.path.realpath(path)):
            descriptor = self._close_later(call_libc("memfd_create", b"resolv.conf", _MFD_CLOEXEC))
            os.pwrite(descriptor, _RESOLVER_CONFIG, 0)
        elif self._policy.grants or path.startswith(("/proc/", self._shared_memory_prefix)):
            is_allowed = self._can_open_for_writing if is_write else self._can_open_for_reading
            is_exclusive = flags & _EXCLUSIVE_CREATE_FLAGS == _EXCLUSIVE_CREATE_FLAGS
            follow_symlink = not flags & os.O_NOFOLLOW and not is_exclusive
            entry = self._pin_entry(dirfd, path, is_allowed, follow_symlink)
            if quota:
                quota.track_file(entry.real_path)
            descriptor = self._open_entry(entry, flags, mode)
        else:
            if quota:
                self._track_owned_file(quota, dirfd, path)
            raise UnhandledSyscall
        self._notification.send_descriptor(descriptor, flags)

    def _track_owned_file(self, quota: WriteQuota, dirfd: int, path: str) -> None:
        # The path only feeds the quota's estimate, so it is not pinned, which would double the cost of an `open`.
        if not path.startswith("/"):
            try:
                path = f"{os.readlink(translate_path(self._notification.pid, dirfd, None))}/{path}"
            except OSError:
                return
        if self._policy.is_owned(path):
            quota.track_file(path)

    def _open_entry(self, entry: PinnedEntry, flags: int, mode: int) -> int:
        # Even opening a FIFO would wake the process at its other end.
        if _is_special_file(entry):
            raise UnhandledSyscall
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            if self._policy.is_owned(entry.real_path):
                raise UnhandledSyscall
            # The file could never be linked to a name. Programs expect this error, and create a named file instead.
            raise OSError(errno.EOPNOTSUPP, "O_TMPFILE is not supported under a grant")
        if flags & os.O_CREAT:
            self._apply_caller_umask()
        # Without O_NONBLOCK, a FIFO that is swapped in meanwhile would block every other notification.
        open_flags = flags | os.O_NOFOLLOW | os.O_NONBLOCK
        descriptor = os.open(entry.name, open_flags, mode & _PERMISSION_BITS, dir_fd=entry.directory_descriptor)
        self._close_later(descriptor)
        if stat.S_IFMT(os.fstat(descriptor).st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
            raise UnhandledSyscall
        # Restore the caller's flags, without the added O_NONBLOCK.
        fcntl.fcntl(descriptor, fcntl.F_SETFL, flags)
        return descriptor

    def create_directory(self, dirfd: int, address: int, mode: int) -> None:
        entry = self._pin_entry(dirfd, self._read_path(address), self._policy.can_create_directory)
        self._apply_caller_umask()
        self._perform_call("mkdirat", *entry.to_syscall_arguments(), mode & (_PERMISSION_BITS | stat.S_ISVTX))

    def remove_entry(self, dirfd: int, address: int, flags: int) -> None:
        entry = self._pin_entry(dirfd, self._read_file_path(address), self._policy.can_write_file)
        self._perform_call("unlinkat", *entry.to_syscall_arguments(), flags & _AT_REMOVEDIR)

    def rename_entry(self, old_dirfd: int, old_address: int, new_dirfd: int, new_address: int, flags: int) -> None:
        policy = self._policy
        source = self._pin_entry(old_dirfd, self._read_file_path(old_address), policy.can_write_file)
        destination = self._pin_entry(new_dirfd, self._read_file_path(new_address), policy.can_write_file)
        # A granted path can itself be moved or replaced only as a regular file, which has no protected path beneath it.
        is_file_move = not flags & _RENAME_EXCHANGE and stat.S_ISREG(source.get_file_mode())
        if not (is_file_move or (policy.can_replace(source.real_path) and policy.can_replace(destination.real_path))):
            raise UnhandledSyscall
        moves = self._list_moves(source, destination)
        if flags & _RENAME_EXCHANGE:
            moves += self._list_moves(destination, source)
        # Renaming a directory must neither take a credential file to a readable path nor create one.
        if not is_file_move and any(policy.is_credential_file(path) for move in moves for path in move):
            raise build_access_error()
        # RENAME_WHITEOUT would create a device node.
        flags &= _RENAME_NOREPLACE | _RENAME_EXCHANGE
        self._perform_move("renameat2", source, destination, flags, moves)

    def _list_moves(self, source: PinnedEntry, destination: PinnedEntry) -> list[tuple[str, str]]:
        """Return the old and new path of each file that the rename moves into or out of a grant."""
        old_root, new_root = source.real_path, destination.real_path
        if self._policy.is_owned(old_root) and self._policy.is_owned(new_root):
            return []
        if not stat.S_ISDIR(source.get_file_mode()):
            return [(old_root, new_root)]
        file_paths = (path for path in walk_tree(old_root, strict=True) if not os.path.isdir(path))
        return [(path, new_root + path.removeprefix(old_root)) for path in file_paths]

    def _perform_move(
        self,
        function_name: str,
        source: PinnedEntry,
        destination: PinnedEntry,
        flags: int,
        moves: list[tuple[str, str]],
    ) -> None:
        if self._quota:
            self._quota.check_usage()
        call_libc(function_name, *source.to_syscall_arguments(), *destination.to_syscall_arguments(), flags)
        if self._quota:
            for old_path, new_path in moves:
                self._quota.track_move(old_path, new_path)
        self._notification.send_result()

    def create_hard_link(self, old_dirfd: int, old_address: int, new_dirfd: int, new_address: int, flags: int) -> None:
        follow_symlink = bool(flags & _AT_SYMLINK_FOLLOW)
        old_path = self._read_file_path(old_address)
        source = self._pin_entry(old_dirfd, old_path, self._policy.can_write_file, follow_symlink)
        destination = self._pin_entry(new_dirfd, self._read_file_path(new_address), self._policy.can_replace)
        self._perform_move("linkat", source, destination, 0, [(source.real_path, destination.real_path)])

    def create_symlink(self, target_address: int, dirfd: int, address: int) -> None:
        entry = self._pin_entry(dirfd, self._read_path(address), self._policy.can_replace)
        target = os.fsencode(self._notification.read_string(target_address))
        self._perform_call("symlinkat", target, *entry.to_syscall_arguments())

    def truncate_file(self, address: int, length: int) -> None:
        self._perform_call("truncate", self._pin_writable_file(AT_FDCWD, address, 0), length)

    def change_mode(self, dirfd: int, address: int, mode: int) -> None:
        pinned_path = self._pin_writable_file(dirfd, address, 0)
        allowed_bits = _PERMISSION_BITS | stat.S_ISVTX
        if os.path.isdir(pinned_path):
            # On a directory, this bit only makes new entries inherit the group.
            allowed_bits |= stat.S_ISGID
        mode &= allowed_bits
        if os.fsdecode(os.readlink(pinned_path)) in self._policy.owned_directories:
            # The next call uses the same directory.
            mode |= stat.S_IRWXU
        self._perform_call("chmod", pinned_path, mode)

    def change_owner(self, dirfd: int, address: int, user_id: int, group_id: int, flags: int) -> None:
        self._perform_call("chown", self._pin_writable_file(dirfd, address, flags), user_id, group_id)

    def set_timestamps(self, dirfd: int, address: int, times_address: int, flags: int) -> None:
        pinned_path = self._pin_writable_file(dirfd, address, flags)
        times = None
        if times_address:
            times = self._notification.read_memory(times_address, _TIMESPEC_PAIR_BYTES).ljust(_TIMESPEC_PAIR_BYTES)
        self._perform_call("utimensat", AT_FDCWD, pinned_path, times, 0)

    def _can_open_for_reading(self, path: str) -> bool:
        if is_kernel_path(path):
            return _is_sandboxed_process_file(path)
        return self._policy.can_read(path) or path.startswith(self._shared_memory_prefix)

    def _can_open_for_writing(self, path: str) -> bool:
        return not is_kernel_path(path) and self._policy.can_write_file(path)

    def _perform_call(self, function_name: str, *arguments: object) -> None:
        """Call the C function on the caller's behalf, and report success. A failure raises `OSError`."""
        call_libc(function_name, *arguments)
        self._notification.send_result()

    def _apply_caller_umask(self) -> None:
        # The kernel must apply the umask, because a directory's default ACL overrides it.
        os.umask(self._notification.read_octal_field("status", "Umask"))

    def _close_later(self, descriptor: int) -> int:
        self._open_descriptors.append(descriptor)
        return descriptor

    def _pin_writable_file(self, dirfd: int, address: int, flags: int) -> bytes:
        """Pin a file whose metadata the caller may change, and return its path under /proc/self/fd.

        Any other file raises an error here, because Landlock would allow the change.
        """
        path = self._notification.read_string(address) if address else None
        if not path and flags & _AT_EMPTY_PATH:
            path = None
        open_flags = os.O_PATH
        if path and flags & _AT_SYMLINK_NOFOLLOW:
            open_flags |= os.O_NOFOLLOW
        descriptor = self._close_later(os.open(translate_path(self._notification.pid, dirfd, path), open_flags))
        real_path = get_descriptor_path(descriptor)
        if not (self._policy.can_write(real_path) or real_path in self._policy.owned_directories):
            raise build_access_error()
        return b"/proc/self/fd/%d" % descriptor

    def _read_path(self, address: int) -> str:
        try:
            return self._notification.read_string(address)
        except OSError as error:
            # A process can make its memory unreadable, and some kernels do so for every process.
            raise UnhandledSyscall from error

    def _read_file_path(self, address: int) -> str:
        return self._redirect_shared_memory(self._read_path(address))

    def _redirect_shared_memory(self, path: str) -> str:
        """Map a file in /dev/shm, which all programs share, into the temporary directory, unless a grant names it."""
        directory, _, name = path.rpartition("/")
        if directory != _SHARED_MEMORY_DIRECTORY or self._policy.granted_roots & {directory, path}:
            return path
        return self._shared_memory_prefix + name

    def _pin_entry(
        self, dirfd: int, path: str, is_allowed: Callable[[str], bool], follow_symlink: bool | None = None
    ) -> PinnedEntry:
        """Pin the directory of `path`, and raise `UnhandledSyscall` unless `is_allowed` accepts the real path.

        `follow_symlink` is None for a call that acts on the directory entry itself, and not on its target.
        """
        try:
            target_path = translated_path = translate_path(self._notification.pid, dirfd, path)
            if follow_symlink is not None:
                target_path = resolve_last_component(translated_path, follow_symlink)
            entry = PinnedEntry(target_path)
        except OSError as error:
            raise UnhandledSyscall from error
        self._close_later(entry.directory_descriptor)
        if not is_allowed(entry.real_path):
            raise UnhandledSyscall
        if target_path != translated_path and self._policy.is_credential_link(translated_path, entry.real_path):
            raise UnhandledSyscall
        return entry


def _is_special_file(entry: PinnedEntry) -> bool:
    try:
        file_type = stat.S_IFMT(entry.get_file_mode())
    except FileNotFoundError:
        return False
    return file_type not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)


def _is_sandboxed_process_file(path: str) -> bool:
    """Return True for a /proc file that describes a sandboxed process.

    Runtimes read these files to size themselves. Landlock could allow them only for all processes at once.
    """
    pid, _, name = path.removeprefix("/proc/").partition("/")
    return pid.isdigit() and name in _PROCESS_FILES and is_descendant(int(pid))


# Maps each system call's six argument registers to the general form of its operation.
# A path address of 0 means that the target is the descriptor itself, as in `fchmod`.
FILE_SYSCALLS: dict[str, Callable[[FileOperation, tuple[int, ...]], None]] = {
    "open": lambda operation, args: operation.open_file(AT_FDCWD, *args[:3]),
    "openat": lambda operation, args: operation.open_file(*args[:4]),
    "creat": lambda operation, args: operation.open_file(AT_FDCWD, args[0], _CREAT_FLAGS, args[1]),
    "mkdir": lambda operation, args: operation.create_directory(AT_FDCWD, *args[:2]),
    "mkdirat": lambda operation, args: operation.create_directory(*args[:3]),
    "rmdir": lambda operation, args: operation.remove_entry(AT_FDCWD, args[0], _AT_REMOVEDIR),
    "unlink": lambda operation, args: operation.remove_entry(AT_FDCWD, args[0], 0),
    "unlinkat": lambda operation, args: operation.remove_entry(*args[:3]),
    "rename": lambda operation, args: operation.rename_entry(AT_FDCWD, args[0], AT_FDCWD, args[1], 0),
    "renameat": lambda operation, args: operation.rename_entry(args[0], args[1], args[2], args[3], 0),
    "renameat2": lambda operation, args: operation.rename_entry(*args[:5]),
    "link": lambda operation, args: operation.create_hard_link(AT_FDCWD, args[0], AT_FDCWD, args[1], 0),
    "linkat": lambda operation, args: operation.create_hard_link(*args[:5]),
    "symlink": lambda operation, args: operation.create_symlink(args[0], AT_FDCWD, args[1]),
    "symlinkat": lambda operation, args: operation.create_symlink(*args[:3]),
    "truncate": lambda operation, args: operation.truncate_file(*args[:2]),
    "chmod": lambda operation, args: operation.change_mode(AT_FDCWD, *args[:2]),
    "fchmod": lambda operation, args: operation.change_mode(args[0], 0, args[1]),
    "fchmodat": lambda operation, args: operation.change_mode(*args[:3]),
    "chown": lambda operation, args: operation.change_owner(AT_FDCWD, args[0], args[1], args[2], 0),
    "lchown": lambda operation, args: operation.change_owner(AT_FDCWD, args[0], args[1], args[2], _AT_SYMLINK_NOFOLLOW),
    "fchown": lambda operation, args: operation.change_owner(args[0], 0, args[1], args[2], 0),
    "fchownat": lambda operation, args: operation.change_owner(*args[:5]),
    "utimensat": lambda operation, args: operation.set_timestamps(*args[:4]),
}
