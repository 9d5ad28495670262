"""Receives seccomp notifications and passes each one to the handler for its system call."""

import _signal  # type: ignore[import-not-found]
import _thread
import errno
import os

from . import landlock, process_tree
from .baseline import BaselineReader
from .denial_monitor import DenialMonitor
from .file_operations import FILE_SYSCALLS, FileOperation, UnhandledSyscall
from .notification import SeccompNotification, build_access_error, enable_sync_wakeup, to_signed_int
from .path_policy import PathPolicy
from .quota import WriteQuota
from .seccomp import list_landlock_syscalls
from .syscalls import SYSCALL_NUMBERS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .plan_types import Confinement, SandboxPlan

    type SyscallHandler = Callable[[SeccompNotification, str], None]

_SYSCALL_NAMES = {number: name for name, number in SYSCALL_NUMBERS.items()}


class SyscallDispatcher:
    def __init__(self, plan: SandboxPlan, confinement: Confinement, quota: WriteQuota | None) -> None:
        self._confinement = confinement
        self._quota = quota
        self._policy = PathPolicy(
            confinement["grants"], confinement["owned_directories"], confinement["credential_globs"]
        )
        self._baseline: BaselineReader | None = None
        if any(access == "granted" for access, _ in confinement["rules"]):
            self._baseline = BaselineReader(confinement["rules"], self._policy)
        self._socket_handler: SyscallHandler | None = None
        self._monitor = DenialMonitor(plan, confinement["rules"], self._policy)
        abi = min(landlock.get_abi_version(), confinement["max_landlock_abi"])
        self._landlock_syscalls = set(list_landlock_syscalls(abi, has_grants=bool(confinement["grants"])))

    def serve_forever(self, listener: int) -> None:
        # A signal during the transfer of a descriptor would make the caller's `open` return 0.
        _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
        enable_sync_wakeup(listener)
        while True:
            try:
                notification = SeccompNotification(listener)
            except FileNotFoundError, InterruptedError:
                # The caller died, or its call was interrupted, before the notification was received.
                continue
            syscall = _SYSCALL_NAMES[notification.syscall_number]
            if syscall in self._landlock_syscalls:
                _run_handler(self._defer_to_landlock, notification, syscall)
            elif syscall in FILE_SYSCALLS:
                _run_handler(self._handle_file_syscall, notification, syscall)
            elif syscall in ("connect", "bind"):
                _run_handler(self._handle_socket_syscall, notification, syscall)
            else:
                _run_handler(_handle_process_syscall, notification, syscall)

    def _handle_file_syscall(self, notification: SeccompNotification, syscall: str) -> None:
        try:
            FileOperation(notification, self._policy, self._baseline, self._quota).handle_syscall(syscall)
        except UnhandledSyscall:
            self._defer_to_landlock(notification, syscall)
        except PermissionError:
            self._monitor.inspect_syscall(notification, syscall)
            raise

    def _defer_to_landlock(self, notification: SeccompNotification, syscall: str) -> None:
        # The report precedes the response, so Toolcrib has it before the command can finish.
        self._monitor.inspect_syscall(notification, syscall)
        notification.continue_syscall()

    def _handle_socket_syscall(self, notification: SeccompNotification, syscall: str) -> None:
        if self._socket_handler is None:
            # These are slow to import, and most commands use no socket.
            from .relay import NetworkRelay
            from .sockets import SocketHandler

            relay = NetworkRelay(self._confinement["hosts"], self._confinement["proxies"])
            self._socket_handler = SocketHandler(self._policy, relay, self._monitor).handle_syscall
        # Name resolution and `connect` block, so each call gets a thread.
        _thread.start_new_thread(_run_handler, (self._socket_handler, notification, syscall))


def _run_handler(handler: SyscallHandler, notification: SeccompNotification, syscall: str) -> None:
    """Call `handler` and turn its exception into an error number, so that every notification gets a response."""
    try:
        handler(notification, syscall)
    except TimeoutError:
        notification.send_result(errno.ETIMEDOUT)
    except Exception as error:
        # The error number of a `socket.gaierror` is negative.
        error_number = getattr(error, "errno", None) or 0
        notification.send_result(error_number if error_number > 0 else errno.EINVAL)


def _handle_process_syscall(notification: SeccompNotification, syscall: str) -> None:
    """Allow a signal, a resource limit or a priority only for a process inside the sandbox."""
    pid_index = 1 if syscall in ("setpriority", "ioprio_set") else 0
    pid = to_signed_int(notification.arguments[pid_index])
    # For `kill`, a negative value names a process group, and -1 names every process. 0 is the caller or its group.
    if pid < 0:
        is_in_sandbox = syscall == "kill" and _has_descendant_in_group(-pid)
    else:
        is_in_sandbox = pid == 0 or process_tree.is_descendant(pid)
    if is_in_sandbox:
        notification.continue_syscall()
    elif pid == -1 or process_tree.read_stat_fields(abs(pid)):
        raise build_access_error()
    else:
        raise OSError(errno.ESRCH, "no such process")


def _has_descendant_in_group(group_id: int) -> bool:
    all_fields = map(process_tree.read_stat_fields, process_tree.list_descendants(os.getpid()))
    return any(int(fields[process_tree.GROUP_FIELD]) == group_id for fields in all_fields if fields)
