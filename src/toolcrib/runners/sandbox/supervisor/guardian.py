"""Splits the supervisor into two processes on Linux, so that either one kills the command's tree if the other dies.

The guardian is the process that Toolcrib started. It only waits for its child, the supervisor, which runs the command.
"""

import _signal  # type: ignore[import-not-found]
import os

from . import kernel, process_tree, scratch

_AWAITED_SIGNALS = (_signal.SIGCHLD, _signal.SIGTERM, _signal.SIGINT, _signal.SIGHUP)


def fork_supervisor(descriptors: list[int], private_directories: list[str]) -> None:
    """Fork, and return only in the supervisor. The guardian closes `descriptors` and exits with the same status."""
    kernel.prctl(kernel.PR_SET_CHILD_SUBREAPER, 1)
    guardian_pid = os.getpid()
    signal_mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _AWAITED_SIGNALS)
    if (supervisor_pid := os.fork()) == 0:
        # A separate session keeps one signal to a process group from killing both.
        os.setsid()
        kernel.prctl(kernel.PR_SET_PDEATHSIG, _signal.SIGHUP)
        # The guardian may have died before PR_SET_PDEATHSIG took effect.
        if os.getppid() != guardian_pid:
            os._exit(process_tree.SIGNAL_EXIT_CODE_BASE + _signal.SIGKILL)
        _signal.pthread_sigmask(_signal.SIG_SETMASK, signal_mask)
        return
    for descriptor in descriptors:
        os.close(descriptor)
    wait_status = _wait_for_supervisor(supervisor_pid)
    process_tree.kill_descendants()
    # A supervisor that exits normally has removed the directories itself.
    if os.WIFSIGNALED(wait_status) and private_directories:
        scratch.remove_directories(private_directories)
    os._exit(process_tree.to_shell_exit_code(wait_status))


def _wait_for_supervisor(pid: int) -> int:
    """Return the wait status of `pid`. Each termination signal is forwarded to it as SIGHUP."""
    while True:
        if _signal.sigwait(_AWAITED_SIGNALS) != _signal.SIGCHLD:
            os.kill(pid, _signal.SIGHUP)
            continue
        exited_pid, wait_status = os.waitpid(pid, os.WNOHANG)
        if exited_pid:
            return wait_status
