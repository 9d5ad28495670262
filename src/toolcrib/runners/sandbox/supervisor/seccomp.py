"""The seccomp filter. It denies what Landlock cannot, and sends calls that need a check to the supervisor."""

import ctypes
import errno
import os
import struct

from . import landlock
from .kernel import call_libc
from .syscalls import AUDIT_ARCHITECTURE, FIRST_UNREVIEWED_SYSCALL, SYSCALL_NUMBERS

# Classic BPF instructions: the opcode, how many to skip if true, how many to skip if false, and the operand.
BpfProgram = list[tuple[int, int, int, int]]

_BPF_LOAD = 0x20
_BPF_AND = 0x54
_BPF_JUMP_IF_EQUAL = 0x15
_BPF_JUMP_IF_AT_LEAST = 0x35
_BPF_RETURN = 0x06

# Offsets in `struct seccomp_data`.
_NUMBER_OFFSET = 0
_ARCHITECTURE_OFFSET = 4
_ARGUMENTS_OFFSET = 16

_SET_MODE_FILTER = 1
_FLAG_NEW_LISTENER = 1 << 3
_FLAG_WAIT_KILLABLE = 1 << 5
_RET_ERRNO = 0x00050000
_RET_USER_NOTIF = 0x7FC00000
_RET_ALLOW = 0x7FFF0000

# Argument values, named as in the kernel's headers.
_AF_UNIX = 1
_AF_INET = 2
_AF_INET6 = 10
_SOCK_STREAM = 1
_SOCK_SEQPACKET = 5
_SOCK_TYPE_MASK = 0xF
_IPPROTO_TCP = 6
_MSG_FASTOPEN = 0x20000000
_CLONE_NAMESPACE_FLAGS = 0x7E020000
_IOCTL_TYPE_MASK = 0xFF00
_IOCTL_TYPE_TERMINAL = 0x5400
_TIOCSTI = 0x5412
_TIOCLINUX = 0x541C
_FICLONE = 0x40049409
_F_SETOWN = 8
_F_SETOWN_EX = 15
_F_SETLEASE = 1024
_PRIO_PROCESS = 0
_IOPRIO_WHO_PROCESS = 1


def _return_errno(code: int) -> BpfProgram:
    return [(_BPF_RETURN, 0, 0, _RET_ERRNO | code)]


_ALLOW: BpfProgram = [(_BPF_RETURN, 0, 0, _RET_ALLOW)]
_NOTIFY: BpfProgram = [(_BPF_RETURN, 0, 0, _RET_USER_NOTIF)]
_DENY = _return_errno(errno.EACCES)
_NOT_IMPLEMENTED = _return_errno(errno.ENOSYS)

_DIRECTORY_SYSCALLS = ("mkdir", "mkdirat", "rmdir", "symlink", "symlinkat")
_RENAME_SYSCALLS = ("rename", "renameat", "renameat2")

# In each table of rules, a key lists system calls, separated by spaces.
_UNCONDITIONAL_RULES = {
    # These act on other processes, or on kernel objects that have no path for Landlock to check.
    "ptrace process_vm_readv process_vm_writev process_madvise process_mrelease kcmp pidfd_getfd": _DENY,
    "shmget shmat shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl mq_open mq_unlink": _DENY,
    "keyctl add_key request_key bpf perf_event_open userfaultfd unshare setns syslog quotactl quotactl_fd": _DENY,
    "inotify_add_watch fanotify_init name_to_handle_at open_by_handle_at utime utimes futimesat": _DENY,
    # These keep their arguments in memory, which a filter cannot read.
    "io_uring_setup io_uring_enter io_uring_register clone3 openat2": _NOT_IMPLEMENTED,
    # Programs that copy files expect this error from some file systems, and continue.
    "setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr": _return_errno(errno.ENOTSUP),
    "getxattr lgetxattr listxattr llistxattr": _return_errno(errno.ENOTSUP),
    "chmod fchmod fchmodat chown lchown fchown fchownat utimensat truncate link linkat unlink unlinkat": _NOTIFY,
    "connect bind": _NOTIFY,
    # A no-op that succeeds. After `bind`, the supervisor's socket already listens, and no other socket may.
    "listen": _return_errno(0),
}


def _branch_on_argument(
    index: int, values: tuple[int, ...], if_match: BpfProgram, otherwise: BpfProgram, mask: int = 0xFFFFFFFF
) -> BpfProgram:
    """Return a program that runs `if_match` if the argument at `index`, under `mask`, is one of `values`.

    Only the low 32 bits are compared. The kernel reads no more of the arguments that this module tests.
    """
    # A match jumps over the remaining comparisons and over `otherwise`. Both branches end in a return.
    comparisons = [
        (_BPF_JUMP_IF_EQUAL, len(values) - 1 - position + len(otherwise), 0, value)
        for position, value in enumerate(values)
    ]
    load_argument = [(_BPF_LOAD, 0, 0, _ARGUMENTS_OFFSET + 8 * index), (_BPF_AND, 0, 0, mask)]
    return [*load_argument, *comparisons, *otherwise, *if_match]


def _deny_flags(index: int, flags: int) -> BpfProgram:
    """Return a program that denies a call whose argument at `index` has any of `flags`."""
    return _branch_on_argument(index, (0,), _ALLOW, _DENY, mask=flags)


def _build_socket_rules() -> dict[str, BpfProgram]:
    """Allow only stream sockets. They reach nothing without `connect`, except by TCP Fast Open."""
    check_protocol = _branch_on_argument(2, (0, _IPPROTO_TCP), _ALLOW, _DENY)
    check_type = _branch_on_argument(1, (_SOCK_STREAM,), check_protocol, _DENY, mask=_SOCK_TYPE_MASK)
    check_pair_type = _branch_on_argument(1, (_SOCK_STREAM, _SOCK_SEQPACKET), _ALLOW, _DENY, mask=_SOCK_TYPE_MASK)
    return {
        "socket": _branch_on_argument(0, (_AF_UNIX, _AF_INET, _AF_INET6), check_type, _DENY),
        "socketpair": _branch_on_argument(0, (_AF_UNIX,), check_pair_type, _DENY),
        "sendto sendmmsg": _deny_flags(3, _MSG_FASTOPEN),
        "sendmsg": _deny_flags(2, _MSG_FASTOPEN),
    }


def _build_open_rule(flags_index: int, abi: int) -> BpfProgram:
    if abi >= landlock.TRUNCATE_ABI:
        return _NOTIFY
    # An older Landlock would allow O_TRUNC in an `open` that requests no write access.
    mask = os.O_TRUNC | os.O_ACCMODE
    return _branch_on_argument(flags_index, (os.O_TRUNC, os.O_TRUNC | os.O_ACCMODE), _DENY, _NOTIFY, mask=mask)


def list_landlock_syscalls(abi: int, *, has_grants: bool) -> list[str]:
    """Return the file system calls that Landlock alone decides. The supervisor can only observe them."""
    syscalls = ["execve"]
    if not has_grants:
        # ABI 1 denies every rename between directories, so the supervisor must perform those.
        syscalls += _DIRECTORY_SYSCALLS if abi == 1 else _DIRECTORY_SYSCALLS + _RENAME_SYSCALLS
    return syscalls


def _build_file_rules(abi: int) -> dict[str, BpfProgram]:
    # A file system's own `ioctl` requests can change a file that is open read-only, so almost all of them fail.
    terminal_request = _branch_on_argument(1, (_TIOCSTI, _TIOCLINUX), _DENY, _ALLOW)
    other_request = _branch_on_argument(1, (_FICLONE,), _ALLOW, _return_errno(errno.ENOTTY))
    return {
        "open": _build_open_rule(1, abi),
        "openat": _build_open_rule(2, abi),
        "creat": _NOTIFY,
        " ".join(_DIRECTORY_SYSCALLS + _RENAME_SYSCALLS): _NOTIFY,
        "ioctl": _branch_on_argument(
            1, (_IOCTL_TYPE_TERMINAL,), terminal_request, other_request, mask=_IOCTL_TYPE_MASK
        ),
    }


def _build_process_rules(abi: int) -> dict[str, BpfProgram]:
    # The pid 0 means the caller.
    check_pid = _branch_on_argument(0, (0,), _ALLOW, _NOTIFY)
    rules = {
        "clone": _deny_flags(0, _CLONE_NAMESPACE_FLAGS),
        "prlimit64 sched_setaffinity sched_setscheduler sched_setparam sched_setattr": check_pid,
        "migrate_pages move_pages": check_pid,
        "setpriority": _branch_on_argument(0, (_PRIO_PROCESS,), _NOTIFY, _DENY),
        "ioprio_set": _branch_on_argument(0, (_IOPRIO_WHO_PROCESS,), _NOTIFY, _DENY),
        "fcntl": _branch_on_argument(1, (_F_SETOWN, _F_SETOWN_EX, _F_SETLEASE), _DENY, _ALLOW),
    }
    if abi < landlock.SIGNAL_SCOPE_ABI:
        rules["kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo"] = _NOTIFY
        rules["pidfd_send_signal"] = _NOT_IMPLEMENTED
    return rules


def _build_filter(abi: int, has_grants: bool, reports_denials: bool) -> BpfProgram:
    """Return the whole filter. It rejects other architectures and unreviewed calls, and allows a call with no rule."""
    program = [
        (_BPF_LOAD, 0, 0, _ARCHITECTURE_OFFSET),
        (_BPF_JUMP_IF_EQUAL, 1, 0, AUDIT_ARCHITECTURE),
        *_NOT_IMPLEMENTED,
        (_BPF_LOAD, 0, 0, _NUMBER_OFFSET),
        (_BPF_JUMP_IF_AT_LEAST, 0, 1, FIRST_UNREVIEWED_SYSCALL),
        *_NOT_IMPLEMENTED,
    ]
    rules = _UNCONDITIONAL_RULES | _build_socket_rules() | _build_file_rules(abi)
    rules |= _build_process_rules(abi)
    actions = {name: action for syscall_names, action in rules.items() for name in syscall_names.split()}
    actions |= dict.fromkeys(list_landlock_syscalls(abi, has_grants=has_grants), _NOTIFY if reports_denials else _ALLOW)
    for name, action in actions.items():
        if name in SYSCALL_NUMBERS:
            program += [(_BPF_JUMP_IF_EQUAL, 0, len(action), SYSCALL_NUMBERS[name]), *action]
    return program + _ALLOW


def install_filter(abi: int, *, has_grants: bool, reports_denials: bool) -> int:
    """Filter this process and everything that it starts. Return the descriptor that receives their notifications."""
    program = _build_filter(abi, has_grants, reports_denials)
    instructions = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *instruction) for instruction in program))
    header = struct.pack("HP", len(program), ctypes.addressof(instructions))
    syscall_number = SYSCALL_NUMBERS["seccomp"]
    try:
        # From Linux 5.19, a signal does not have to interrupt a call that the supervisor is handling.
        return call_libc("syscall", syscall_number, _SET_MODE_FILTER, _FLAG_NEW_LISTENER | _FLAG_WAIT_KILLABLE, header)
    except OSError:
        # An older kernel rejects `_FLAG_WAIT_KILLABLE`.
        return call_libc("syscall", syscall_number, _SET_MODE_FILTER, _FLAG_NEW_LISTENER, header)
