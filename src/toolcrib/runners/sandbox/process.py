"""Starts a command under a supervisor, which kills its process tree on request or when Toolcrib exits."""

import asyncio
import contextlib
import marshal
import os
import socket
import sys
from asyncio.subprocess import PIPE, SubprocessStreamProtocol
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from toolcrib.runners.sandbox.plan import build_unconfined_plan
from toolcrib.runners.sandbox.supervisor import QUOTA_EXCEEDED_MESSAGE
from toolcrib.runners.sandbox.supervisor.plan_types import SandboxPlan

# Imports `supervisor` as a top-level package, so that its process imports nothing else of Toolcrib.
_BOOT_CODE = f"import sys; sys.path.append({os.path.dirname(__file__)!r}); from supervisor.main import main; main()"
_MAX_LINE_BYTES = 64 << 20


class ControlSocket:
    """The socket pair that carries a plan to a supervisor. The command runs only while Toolcrib's end is open.

    Start the supervisor with `supervisor_command` and `popen_options`, then call `send_plan`.
    """

    def __init__(self, plan: SandboxPlan) -> None:
        self._plan = plan
        self._supervisor_end, self._local_end = socket.socketpair()
        for end in (self._supervisor_end, self._local_end):
            end.setblocking(True)  # The host program may have set a default timeout.
        descriptor = self._supervisor_end.fileno()
        self.supervisor_command = [sys.executable, "-I", "-S", "-X", "utf8", "-c", _BOOT_CODE, str(descriptor)]
        denial_descriptors = [] if plan["denial_descriptor"] is None else [plan["denial_descriptor"]]
        self.popen_options: dict[str, Any] = {
            "pass_fds": [descriptor, *denial_descriptors, *plan["descriptors"]],
            # The supervisor must survive a signal to Toolcrib's process group for long enough to clean up.
            "start_new_session": True,
            "cwd": "/",
            "env": {name: value for name, value in os.environ.items() if name.endswith("LD_LIBRARY_PATH")},
        }

    def send_plan(self) -> None:
        self._supervisor_end.close()
        self._local_end.sendall(marshal.dumps(dict(self._plan)))

    def reset_quota(self) -> None:
        """Start a new `file_mb` total. Call it between two calls of a warm process, on Linux only."""
        # The supervisor reads lazily. A full buffer means that a reset is already pending.
        with contextlib.suppress(OSError):
            self._local_end.send(b".", socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)

    def is_quota_exceeded(self) -> bool:
        """Return True if the supervisor killed the command for writing more than `file_mb`."""
        try:
            message = self._local_end.recv(len(QUOTA_EXCEEDED_MESSAGE), socket.MSG_DONTWAIT | socket.MSG_PEEK)
        except OSError:
            return False
        return message == QUOTA_EXCEEDED_MESSAGE

    def close(self) -> None:
        """Make the supervisor kill the command's process tree."""
        # Closing is not enough: a child that the host program has forked holds a copy of the local end.
        with contextlib.suppress(OSError):
            self._local_end.shutdown(socket.SHUT_WR)
        self._supervisor_end.close()
        self._local_end.close()


class SandboxProcess(asyncio.subprocess.Process):
    """An asyncio subprocess that represents a command and all its descendants.

    When the command exits, its remaining descendants are killed. If signal N killed it, `returncode` is 128 + N.
    """

    control_socket: ControlSocket
    # A private directory that starts empty and is removed when the command exits.
    scratch_directory: Path | None

    def end(self) -> None:
        """Kill the process tree. This is idempotent and never blocks, so it suits a `finally`; `wait()` confirms it."""
        self.control_socket.close()

    kill = terminate = end


async def start_unconfined(
    command: Sequence[str], *, cwd: Path | None = None, env: Mapping[str, str] | None = None, **stdio: Any
) -> SandboxProcess:
    """Like `start`, but with the user's own permissions. `env` is the whole environment, by default Toolcrib's."""
    return await start_supervisor(build_unconfined_plan(command, cwd, os.environ if env is None else env), **stdio)


async def start_supervisor(plan: SandboxPlan, **stdio: Any) -> SandboxProcess:
    loop = asyncio.get_running_loop()
    control_socket = ControlSocket(plan)
    options: dict[str, Any] = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE} | stdio | control_socket.popen_options
    try:
        transport, protocol = await loop.subprocess_exec(
            lambda: SubprocessStreamProtocol(_MAX_LINE_BYTES, loop), *control_socket.supervisor_command, **options
        )
        control_socket.send_plan()
    except BaseException:
        control_socket.close()
        raise
    # A transport that is closed or garbage-collected kills its process, but the supervisor must live to clean up.
    transport.get_extra_info("subprocess").kill = control_socket.close
    process = SandboxProcess(transport, protocol, loop)
    process.control_socket = control_socket
    process.scratch_directory = Path(plan["scratch_directory"]) if plan["scratch_directory"] else None
    return process
