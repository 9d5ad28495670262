"""Helpers that inspect the processes that a test has started."""

import os
import select

from toolcrib.runners.sandbox.supervisor import kernel, process_tree

# Some builds of Python lack these calls.
PIDFD_OPEN, PIDFD_SEND_SIGNAL = 434, 424

# Starts an orphaned grandchild in its own session, which prints its pid.
START_DAEMON = """
import os, signal
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        os.write(1, b"%d\\n" % os.getpid())
        signal.pause()
    os._exit(0)
"""


def has_exited(pid, timeout=0):
    try:
        pidfd = kernel.call_libc("syscall", PIDFD_OPEN, pid, 0)
    except OSError:
        return not process_tree.read_stat_fields(pid)
    with open(pidfd) as file:
        return bool(select.select([file], [], [], timeout)[0])


def list_processes_in(project):
    """Return the descendants of this process whose working directory is `project`."""
    pids = []
    for pid in process_tree.list_descendants(os.getpid()):
        try:
            if os.path.samefile(f"/proc/{pid}/cwd", project):
                pids.append(pid)
        except OSError:
            continue
    return pids
