"""Reports the file system calls that the sandbox denies, whether or not the command reveals the error.

It decides nothing. Landlock does not tell the supervisor what it denies, so this module evaluates the same rules. Its
paths are not pinned: a command that changes one meanwhile can make a report wrong, but gains no access.

Each record on the pipe is `read`, `write` or `run`, a space, a path and a NUL byte.
"""

import os
import stat

from .caller_paths import AT_FDCWD, translate_path
from .kernel import get_descriptor_path
from .path_policy import PathPolicy, is_kernel_path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .notification import SeccompNotification
    from .plan_types import PathRule, SandboxPlan

# A longer write to a pipe is not atomic.
_MAX_RECORD_BYTES = 4096
_MAX_SHEBANG_BYTES = 256
_MAX_COMMAND_LINE_BYTES = 4096
_WRITE_FLAGS = os.O_ACCMODE | os.O_CREAT | os.O_TRUNC
# Runtimes probe these at start-up, and continue without them.
_KERNEL_PREFIXES = ("/proc/", "/sys/", "/dev/")
# The Landlock rules that allow each kind of access. Under a grant, the policy decides reads and writes.
_RULE_ACCESSES = {"read": ("read", "run", "write"), "write": ("write",), "run": ("run", "granted", "write")}
# By system call, the argument index of each path that it changes. In an `*at` call, a dirfd precedes the path.
_CHANGED_PATH_INDEXES: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(("creat", "mkdir", "rmdir", "unlink", "truncate", "chmod", "chown", "lchown"), (0,)),
    **dict.fromkeys(("mkdirat", "unlinkat", "fchmodat", "fchownat", "utimensat", "symlink"), (1,)),
    **dict.fromkeys(("rename", "link"), (0, 1)),
    **dict.fromkeys(("renameat", "renameat2", "linkat"), (1, 3)),
    "symlinkat": (2,),
}
_DIRFD_SYSCALLS = {
    *("openat", "mkdirat", "unlinkat", "fchmodat", "fchownat", "utimensat"),
    *("renameat", "renameat2", "linkat", "symlinkat"),
}
# These fail with EEXIST, and not with a denial, if the path exists.
_EXCLUSIVE_SYSCALLS = ("mkdir", "mkdirat", "symlink", "symlinkat")


class DenialMonitor:
    def __init__(self, plan: SandboxPlan, rules: list[PathRule], policy: PathPolicy) -> None:
        self._descriptor = plan["denial_descriptor"]
        self._path_directories = plan["env"].get("PATH", "").split(os.pathsep)
        self._policy = policy
        self._paths_by_kind = {
            kind: {path for access, path in rules if access in accesses} for kind, accesses in _RULE_ACCESSES.items()
        }
        self._inodes_by_kind: dict[str, set[tuple[int, int]]] = {}
        if self._descriptor is not None:
            # If the pipe is full, a report is dropped, so that no system call waits for Toolcrib.
            os.set_blocking(self._descriptor, False)

    def inspect_syscall(self, notification: SeccompNotification, syscall: str) -> None:
        """Report what no rule or grant allows in a call that the supervisor has not performed. Never raise."""
        if self._descriptor is None:
            return
        try:
            if syscall == "execve":
                self._inspect_exec(notification.pid, notification.read_string(notification.arguments[0]))
            elif syscall in ("open", "openat"):
                self._inspect_open(notification, syscall)
            else:
                self._inspect_change(notification, syscall)
        except Exception:
            # The usual cause is a missing path, which is no denial. No error here may affect the response.
            return

    def report_denial(self, kind: str, path: str) -> None:
        record = os.fsencode(f"{kind} {path}\0")
        if self._descriptor is None or len(record) > _MAX_RECORD_BYTES:
            return
        try:
            os.write(self._descriptor, record)
        except OSError:
            return

    def _inspect_open(self, notification: SeccompNotification, syscall: str) -> None:
        path_index = int(syscall == "openat")
        flags = notification.arguments[path_index + 1]
        if flags & os.O_PATH:
            return
        kind = "write" if flags & _WRITE_FLAGS else "read"
        caller_path = notification.read_string(notification.arguments[path_index])
        if caller_path.startswith(_KERNEL_PREFIXES) or self._is_named_by_rule(kind, caller_path):
            return
        path = _get_path_argument(notification, syscall, path_index)
        is_new_file = flags & os.O_CREAT and not os.path.exists(path)
        real_path = _resolve_entry(path) if is_new_file else _resolve_path(path, flags & os.O_NOFOLLOW)
        is_granted = self._policy.can_write_file(real_path) if kind == "write" else self._policy.can_read(real_path)
        if is_granted or self._is_allowed_by_rule(kind, real_path):
            return
        if not (flags & os.O_DIRECTORY and _is_import_scan(notification.pid, real_path)):
            self.report_denial(kind, real_path)

    def _inspect_change(self, notification: SeccompNotification, syscall: str) -> None:
        paths = [_get_path_argument(notification, syscall, index) for index in _CHANGED_PATH_INDEXES.get(syscall, ())]
        # The first path must be new or must exist. Otherwise the call would also fail outside the sandbox.
        if not paths or (syscall != "creat" and os.path.lexists(paths[0]) == (syscall in _EXCLUSIVE_SYSCALLS)):
            return
        for real_path in map(_resolve_entry, paths):
            if not (self._policy.can_write_file(real_path) or self._is_allowed_by_rule("write", real_path)):
                self.report_denial("write", real_path)

    def _inspect_exec(self, caller_pid: int, program: str) -> None:
        path = translate_path(caller_pid, AT_FDCWD, program)
        if self._is_executable(path):
            # The kernel also checks a script's interpreter.
            interpreter = _read_interpreter(path)
            if interpreter and os.path.isfile(interpreter) and not self._is_executable(interpreter):
                self.report_denial("run", interpreter)
            return
        directory, name = os.path.split(program)
        if directory in self._path_directories:
            # `execvp` tries each directory in turn. The user may have a program that none of them has.
            if not any(self._is_executable(f"{candidate}/{name}") for candidate in self._path_directories):
                self.report_denial("run", program if os.path.isfile(program) else name)
        elif os.path.isfile(path) and os.access(path, os.X_OK):
            self.report_denial("run", _resolve_entry(path))

    def _is_executable(self, path: str) -> bool:
        return os.path.isfile(path) and self._is_allowed_by_rule("run", _resolve_path(path))

    def _is_named_by_rule(self, kind: str, path: str) -> bool:
        """Return True if `path` is spelled as a rule's path or a descendant of one. This needs no system call."""
        if not path.startswith("/") or "/.." in path:
            return False
        rule_paths = self._paths_by_kind[kind]
        while path and path not in rule_paths:
            path = path.rpartition("/")[0]
        return bool(path)

    def _is_allowed_by_rule(self, kind: str, real_path: str) -> bool:
        # A pipe or a socket has no absolute path.
        if not real_path.startswith("/") or real_path.startswith((*_KERNEL_PREFIXES, "/memfd:")):
            return True
        if self._is_named_by_rule(kind, real_path):
            return True
        # A rule refers to an inode, which a symlink or a hard link can give another path.
        if kind not in self._inodes_by_kind:
            self._inodes_by_kind[kind] = set(filter(None, map(_get_inode, self._paths_by_kind[kind])))
        while real_path and _get_inode(real_path) not in self._inodes_by_kind[kind]:
            real_path = real_path.rpartition("/")[0]
        return bool(real_path)


def _get_path_argument(notification: SeccompNotification, syscall: str, index: int) -> str:
    dirfd = notification.arguments[index - 1] if syscall in _DIRFD_SYSCALLS else AT_FDCWD
    return translate_path(notification.pid, dirfd, notification.read_string(notification.arguments[index]))


def _resolve_path(path: str, flags: int = 0) -> str:
    descriptor = os.open(path, os.O_PATH | flags)
    try:
        return get_descriptor_path(descriptor)
    finally:
        os.close(descriptor)


def _resolve_entry(path: str) -> str:
    """Return `path` with the symlinks in its directory resolved. Its last component need not exist."""
    directory, name = os.path.split(path.rstrip("/"))
    return os.path.normpath(os.path.join(_resolve_path(directory, os.O_DIRECTORY), name))


def _get_inode(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _read_interpreter(program: str) -> str | None:
    """Return the absolute path in the `#!` line of `program`, if it has one."""
    pinned_descriptor = os.open(program, os.O_PATH)
    try:
        # Reading a FIFO, a device or a kernel file with the supervisor's privileges could block or have side effects.
        mode = os.fstat(pinned_descriptor).st_mode
        if not (stat.S_ISREG(mode) and mode & stat.S_IXUSR) or is_kernel_path(get_descriptor_path(pinned_descriptor)):
            return None
        with open(f"/proc/self/fd/{pinned_descriptor}", "rb", buffering=0) as file:
            header = file.read(_MAX_SHEBANG_BYTES)
    finally:
        os.close(pinned_descriptor)
    words = header[2:].partition(b"\n")[0].split() if header.startswith(b"#!") else []
    return os.fsdecode(words[0]) if words and words[0].startswith(b"/") else None


def _is_import_scan(caller_pid: int, directory: str) -> bool:
    """Return True if `directory` is the working directory of `python -c` or `python -m`, which lists it to import."""
    if directory != os.readlink(f"/proc/{caller_pid}/cwd"):
        return False
    with open(f"/proc/{caller_pid}/cmdline", "rb", buffering=0) as file:
        program, *arguments = file.read(_MAX_COMMAND_LINE_BYTES).split(b"\0")
    return os.path.basename(program).startswith(b"python") and any(word in (b"-c", b"-m", b"-") for word in arguments)
