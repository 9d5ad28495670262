"""Lists and kills the descendants of a process."""

import os
import sys

# A shell reports death by signal N as this value plus N.
SIGNAL_EXIT_CODE_BASE = 128
# Indexes into the result of `read_stat_fields`.
PARENT_FIELD = 1
GROUP_FIELD = 2
RESIDENT_PAGES_FIELD = 21

_SIGKILL = 9
_MAX_STAT_BYTES = 1024


def read_stat_fields(pid: int) -> list[bytes]:
    """Return the fields of /proc/`pid`/stat that follow the process name, or an empty list if the process is gone."""
    try:
        descriptor = os.open(f"/proc/{pid}/stat", os.O_RDONLY)
        try:
            return os.read(descriptor, _MAX_STAT_BYTES).rpartition(b")")[2].split()
        finally:
            os.close(descriptor)
    except OSError:
        return []


def _read_parent_pids() -> dict[int, int]:
    if sys.platform == "linux":
        pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
        return {pid: int(fields[PARENT_FIELD]) for pid in pids if (fields := read_stat_fields(pid))}
    with os.popen("exec /bin/ps -axo pid=,ppid=") as listing:
        return {int(pid): int(parent_pid) for pid, parent_pid in map(str.split, listing)}


def list_descendants(root_pid: int) -> list[int]:
    """Return the pids of all descendants of `root_pid`, in breadth-first order."""
    children_by_parent: dict[int, list[int]] = {}
    for pid, parent_pid in _read_parent_pids().items():
        children_by_parent.setdefault(parent_pid, []).append(pid)
    descendants = children_by_parent.pop(root_pid, [])
    # The loop also visits the pids that it appends.
    for pid in descendants:
        descendants += children_by_parent.pop(pid, [])
    return descendants


def is_descendant(pid: int) -> bool:
    """Return True if `pid` descends from the current process."""
    while pid > 1 and (fields := read_stat_fields(pid)):
        pid = int(fields[PARENT_FIELD])
        if pid == os.getpid():
            return True
    return False


def kill_process(pid: int) -> None:
    """Kill the process `pid`, or the process group `-pid`, if it still exists."""
    try:
        os.kill(pid, _SIGKILL)
    except ProcessLookupError, PermissionError:
        return


def kill_descendants() -> None:
    """Kill and reap every descendant. A subreaper adopts all orphans, so it is done when it has no child."""
    try:
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            for pid in list_descendants(os.getpid()):
                # Killing the group also catches a process that forks and exits faster than /proc can be scanned.
                fields = read_stat_fields(pid)
                if fields and (group_id := int(fields[GROUP_FIELD])) != os.getpgrp():
                    kill_process(-group_id)
                else:
                    kill_process(pid)
            os.waitpid(-1, 0)
    except ChildProcessError:
        return


def to_shell_exit_code(wait_status: int) -> int:
    exit_code = os.waitstatus_to_exitcode(wait_status)
    return exit_code if exit_code >= 0 else SIGNAL_EXIT_CODE_BASE - exit_code
