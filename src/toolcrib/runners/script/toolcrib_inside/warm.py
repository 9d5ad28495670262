"""The warm process: it imports a tool's libraries, then forks one child for each call, before the call arrives.

It serves one call at a time and never runs the tool's own code. `messages` describes its protocol.
"""

from __future__ import annotations

import gc
import marshal
import os
import sys
import time

from .system import PR_SET_CHILD_SUBREAPER, PR_SET_DUMPABLE, PR_SET_PDEATHSIG, has_children, prctl

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

    from .messages import CallRequest, WorkerSetup
    from .python_call import PythonCall

_SIGKILL = 9
_LENGTH_PREFIX_BYTES = 8
_POLL_COUNT = 50
_POLL_SECONDS = 0.002


def serve_calls(request_pipe: int, result_pipe: int, status_pipe: int) -> NoReturn:
    setup: WorkerSetup = _receive_message(request_pipe)
    for descriptor in (request_pipe, result_pipe, status_pipe):
        os.set_inheritable(descriptor, False)
    prctl(PR_SET_CHILD_SUBREAPER, 1)
    python_call = None
    run_request: Callable[[CallRequest], None]
    if setup["command"] is None:
        from .python_call import PythonCall

        python_call = PythonCall(setup, result_pipe)
        run_request = python_call.run_request
    else:
        run_request = _prepare_exec(setup["command"])
    parent_pid = os.getpid()
    exit_line = b""
    while True:
        if python_call and python_call.preloader.has_pending_imports():
            # The previous call must not wait for the imports.
            os.write(status_pipe, exit_line)
            exit_line = b""
            _preload_libraries(python_call, status_pipe)
        # This keeps a child from opening this process's descriptors through /proc.
        prctl(PR_SET_DUMPABLE, 0)
        # Report the previous child's exit, if that is still due, and then the empty line that means ready.
        os.write(status_pipe, exit_line + b"\n")
        if (child_pid := os.fork()) == 0:
            os.close(status_pipe)
            _run_child(parent_pid, request_pipe, python_call, run_request)
        exit_line = _wait_for_child(child_pid)


def _receive_message(request_pipe: int) -> Any:
    """Return the next message, or exit at the end of the pipe. Nothing is buffered: another process reads next."""
    remaining_bytes = int.from_bytes(os.read(request_pipe, _LENGTH_PREFIX_BYTES), "little")
    chunks = []
    while remaining_bytes and (chunk := os.read(request_pipe, remaining_bytes)):
        chunks.append(chunk)
        remaining_bytes -= len(chunk)
    if not chunks:
        os._exit(0)
    return marshal.loads(b"".join(chunks))


def _preload_libraries(python_call: PythonCall, status_pipe: int) -> None:
    prctl(PR_SET_DUMPABLE, 1)
    python_call.preloader.import_pending()
    if not _can_fork():
        os.write(status_pipe, b"threaded\n")
        os._exit(0)
    gc.freeze()


def _can_fork() -> bool:
    """Return False if a library has threads, which a child would lack. Some libraries stop theirs at a fork."""
    if sys.platform != "linux" or _is_single_threaded():
        return True
    # A trial fork runs the libraries' at-fork handlers.
    if (child_pid := os.fork()) == 0:
        os._exit(0)
    os.waitpid(child_pid, 0)
    return _wait_until(_is_single_threaded)


def _is_single_threaded() -> bool:
    # The directory has two links, plus one for each thread.
    return os.stat("/proc/self/task").st_nlink <= 3


def _wait_until(condition: Callable[[], bool]) -> bool:
    for _ in range(_POLL_COUNT):
        if condition():
            return True
        time.sleep(_POLL_SECONDS)
    return False


def _wait_for_child(child_pid: int) -> bytes:
    """Return the status line for the exit of `child_pid`."""
    exited_pid, wait_status = os.wait()
    while exited_pid != child_pid:
        exited_pid, wait_status = os.wait()
    # A process that the script left behind, such as that of a shell's `>(...)`, gets a short time to finish.
    is_clean = _wait_until(lambda: not has_children())
    return b"%d%s\n" % (os.waitstatus_to_exitcode(wait_status), b"" if is_clean else b" stray")


def _run_child(
    parent_pid: int, request_pipe: int, python_call: PythonCall | None, run_request: Callable[[CallRequest], None]
) -> NoReturn:
    exit_code = 1
    try:
        prctl(PR_SET_PDEATHSIG, _SIGKILL)
        # The parent may have died before PR_SET_PDEATHSIG took effect.
        if os.getppid() != parent_pid:
            os._exit(exit_code)
        prctl(PR_SET_DUMPABLE, 1)
        if sys.platform == "linux":
            os.setpgid(0, 0)
        for stream in (1, 2):
            # The previous call's program shared these pipes, and may have changed their mode.
            os.set_blocking(stream, True)
        if python_call:
            prctl(PR_SET_CHILD_SUBREAPER, 1)
            python_call.prepare_child()
        request = _receive_message(request_pipe)
        os.close(request_pipe)
        run_request(request)
        exit_code = 0
    except BaseException as error:
        os.write(2, f"{type(error).__name__}: {error}\n".encode(errors="replace"))
    finally:
        os._exit(exit_code)


def _prepare_exec(command: list[str]) -> Callable[[CallRequest], None]:
    """Restore the signals that Python ignores, and return a function that executes `command` for a request."""
    import _signal  # type: ignore[import-not-found]

    for signal_number in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(signal_number, _signal.SIG_DFL)
    # Without SHELL, bash looks up the user at each start, through sockets that the supervisor must handle.
    env = {"SHELL": "/bin/sh", **os.environ}
    return lambda request: os.execve(command[0], command + request["argv"], {**env, **request["env"]})
