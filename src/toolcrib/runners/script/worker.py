"""Toolcrib's end of a warm process. `toolcrib_inside.messages` describes the protocol.

The tool can forge anything that the process sends, so every message is treated as untrusted data.
"""

import asyncio
import contextlib
import fcntl
import marshal
import os
import select
import shutil
import subprocess
import sys
import termios
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from toolcrib.runners.sandbox.plan import Sandbox
from toolcrib.runners.sandbox.process import ControlSocket
from toolcrib.runners.script.config import RunSettings
from toolcrib.runners.script.denial_log import Denial, DenialLog
from toolcrib.runners.script.resource_usage import LimitName, find_exceeded_limit
from toolcrib.runners.script.toolcrib_inside.messages import CallRequest, WorkerSetup

type _PipeName = Literal["stdout", "stderr", "results", "status", "denials"]

_OUTPUT_PIPES: tuple[_PipeName, ...] = ("stdout", "stderr", "results", "denials")
_ALL_PIPES: tuple[_PipeName, ...] = (*_OUTPUT_PIPES, "status")
_READ_CHUNK_BYTES = 1 << 16
_POLL_SECONDS = 0.2
# Every interpreter that a script can use reads this version.
_MARSHAL_VERSION = 4
_LENGTH_PREFIX_BYTES = 8
_MAX_EXIT_CODE_LENGTH = 4


@dataclass
class CallOutcome:
    """How a call ended. If `result_json`, `exit_code` and `exceeded_limit` are all None, the warm process died."""

    result_json: bytes | None = None
    exit_code: int | None = None
    exceeded_limit: LimitName | None = None
    stdout: bytes = b""
    stderr: bytes = b""
    # The paths and programs that the supervisor has reported.
    denials: tuple[Denial, ...] = ()


class Worker:
    """Starts a warm process in its sandbox, sends it calls, and collects their output.

    It serves one call at a time, so every process under its supervisor belongs to that call.
    """

    def __init__(self, build_command: Callable[[list[int]], list[str]], sandbox: Sandbox, limits: RunSettings) -> None:
        """Start the process. `build_command` receives the descriptors of its requests, results and status pipes."""
        self._loop = asyncio.get_running_loop()
        self._sandbox = sandbox
        self._limits = limits
        self._buffers: dict[_PipeName, bytearray] = {name: bytearray() for name in _ALL_PIPES}
        self._denial_log = DenialLog()
        self._read_ends: dict[_PipeName, int] = {}
        self._output_poller = select.poll()
        self._unsent_request = memoryview(b"")
        self._waiter: asyncio.Future[CallOutcome] | None = None
        self._poll_timer: asyncio.TimerHandle | None = None
        self._reaped: asyncio.Future[None] = self._loop.create_future()
        self._is_in_call = False
        self._is_ready = False
        self._has_died = False
        self._on_stderr: Callable[[bytes], None] | None = None
        self.has_been_called = False
        self.is_terminated = False
        self.is_reusable = True
        # True if the process exited because a preloaded library started threads.
        self.has_library_threads = False
        # Closed on termination.
        self.exit_stack = contextlib.ExitStack()
        try:
            self._start_process(build_command)
        except BaseException:
            self.exit_stack.close()
            raise

    def _start_process(self, build_command: Callable[[list[int]], list[str]]) -> None:
        with contextlib.ExitStack() as child_stack:
            write_ends: dict[_PipeName, int] = {}
            for name in _ALL_PIPES:
                read_end, write_ends[name] = os.pipe()
                self._register_pipe(read_end, write_ends[name], child_stack)
                self._read_ends[name] = read_end
                self._loop.add_reader(read_end, self._on_readable, name)
                self.exit_stack.callback(self._loop.remove_reader, read_end)
            for name in _OUTPUT_PIPES:
                self._output_poller.register(self._read_ends[name], select.POLLIN)
            request_read_end, self._request_pipe = os.pipe()
            self._register_pipe(self._request_pipe, request_read_end, child_stack)
            self.exit_stack.callback(self._loop.remove_writer, self._request_pipe)
            descriptors = [request_read_end, write_ends["results"], write_ends["status"]]
            self._plan = self._sandbox.build_plan(build_command(descriptors), descriptors=descriptors)
            self._plan["denial_descriptor"] = write_ends["denials"]
            self._control_socket = ControlSocket(self._plan)
            self.exit_stack.callback(self._control_socket.close)
            self._supervisor = subprocess.Popen(
                self._control_socket.supervisor_command,
                stdin=subprocess.DEVNULL,
                stdout=write_ends["stdout"],
                stderr=write_ends["stderr"],
                **self._control_socket.popen_options,
            )
            self._control_socket.send_plan()
        assert self._plan["scratch_directory"]
        self.scratch_directory: str = self._plan["scratch_directory"]
        self._private_directories = list(filter(None, (self.scratch_directory, self._plan["temporary_directory"])))
        self._initial_inodes = self._read_pinned_inodes()

    def _register_pipe(self, local_end: int, child_end: int, child_stack: contextlib.ExitStack) -> None:
        self.exit_stack.callback(os.close, local_end)
        child_stack.callback(os.close, child_end)
        os.set_blocking(local_end, False)

    def _read_pinned_inodes(self) -> dict[str, int | None]:
        return {path: _get_inode(path) for path in self._sandbox.list_pinned_paths(self._plan)}

    def is_up_to_date(self) -> bool:
        """Return False if a file in the sandbox's rules was replaced: Landlock rules refer to inodes, not to paths."""
        return self.is_reusable and self._read_pinned_inodes() == self._initial_inodes

    def send_message(self, message: WorkerSetup | CallRequest) -> None:
        data = marshal.dumps(dict(message), _MARSHAL_VERSION)
        self._unsent_request = memoryview(len(data).to_bytes(_LENGTH_PREFIX_BYTES, "little") + data)
        self._write_request()
        if self._unsent_request:
            self._loop.add_writer(self._request_pipe, self._on_writable)

    def _on_writable(self) -> None:
        self._write_request()
        if not self._unsent_request:
            self._loop.remove_writer(self._request_pipe)

    def _write_request(self) -> None:
        try:
            written_count = os.write(self._request_pipe, self._unsent_request)
        except BlockingIOError, BrokenPipeError:
            return
        self._unsent_request = self._unsent_request[written_count:]

    async def wait_until_ready(self, timeout: float) -> CallOutcome | None:
        """Wait until no process, output or file of the previous call remains. Return the cause if that fails."""
        outcome = CallOutcome()
        if self.is_reusable and not self._is_ready:
            outcome = await self._wait_for_outcome(timeout)
        if not self.is_reusable:
            return outcome if outcome.stderr or outcome.exceeded_limit else self._collect_output(outcome)
        try:
            for directory in self._private_directories:
                if os.listdir(directory):
                    await asyncio.to_thread(_empty_directory, directory)
        except (OSError, RecursionError) as error:
            self.is_reusable = False
            return CallOutcome(stderr=str(error).encode(errors="replace"))
        # The process may have died while a directory was being emptied.
        return None if self.is_reusable else outcome

    async def run_call(self, request: CallRequest, timeout: float, on_stderr: Callable[[bytes], None]) -> CallOutcome:
        """Run one call. `on_stderr` receives each chunk of its stderr as it arrives."""
        self._on_stderr = on_stderr
        self._is_in_call = True
        self._is_ready = False
        self.has_been_called = True
        self.send_message(request)
        return await self._wait_for_outcome(timeout)

    def has_missed_call(self) -> bool:
        """Return True if the process died before it read the request, so none of the tool's code ran."""
        if self.is_terminated or not self._has_died:
            return False
        unread_byte_count = int.from_bytes(fcntl.ioctl(self._request_pipe, termios.FIONREAD, bytes(4)), sys.byteorder)
        return bool(self._unsent_request) or unread_byte_count > 0

    def _wait_for_outcome(self, timeout: float) -> asyncio.Future[CallOutcome]:
        self._waiter = self._loop.create_future()
        deadline = self._loop.time() + timeout
        self._poll_timer = self._loop.call_later(min(timeout, _POLL_SECONDS), self._check_limits, deadline)
        return self._waiter

    def _check_limits(self, deadline: float) -> None:
        remaining_seconds = deadline - self._loop.time()
        if remaining_seconds <= 0:
            self._abort_call(CallOutcome(exceeded_limit="timeout"))
        elif limit := find_exceeded_limit(self._supervisor.pid, self._limits):
            self._abort_call(CallOutcome(exceeded_limit=limit))
        else:
            delay = min(remaining_seconds, _POLL_SECONDS)
            self._poll_timer = self._loop.call_later(delay, self._check_limits, deadline)

    def _read_pipe(self, name: _PipeName) -> bool:
        """Read one chunk into the pipe's buffer. Return True if another read could be useful."""
        try:
            data = os.read(self._read_ends[name], _READ_CHUNK_BYTES)
        except BlockingIOError:
            return False
        if data and name == "denials":
            # These are not the tool's output, so they do not count against its limit.
            self._denial_log.add_records(data)
            return len(data) == _READ_CHUNK_BYTES
        if data:
            self._buffers[name] += data
            if name == "stderr" and self._on_stderr:
                self._on_stderr(data)
            return not self._exceeds_output_limit()
        self._loop.remove_reader(self._read_ends[name])
        if name == "status":
            # Only the warm process's exit closes this pipe.
            self._has_died = True
            is_quota_exceeded = self._control_socket.is_quota_exceeded()
            self._abort_call(CallOutcome(exceeded_limit="file_mb" if is_quota_exceeded else None))
        return False

    def _exceeds_output_limit(self) -> bool:
        return sum(map(len, self._buffers.values())) > self._limits.output_mb << 20

    def _on_readable(self, name: _PipeName) -> None:
        self._read_pipe(name)
        buffer = self._buffers[name]
        if self._exceeds_output_limit():
            self._abort_call(CallOutcome(exceeded_limit="output_mb"))
            self.terminate()
        elif name == "results" and self._is_in_call and buffer.startswith(b"+") and buffer.endswith(b"\n"):
            # `+` means that the call left no process running, so its result is final.
            self._finish_call(CallOutcome())
        elif name == "status":
            *lines, incomplete_line = buffer.split(b"\n")
            buffer[:] = incomplete_line
            for line in lines:
                self._on_status_line(bytes(line))

    def _on_status_line(self, line: bytes) -> None:
        """Handle an empty line (ready), an exit code with an optional `stray`, or `threaded`. Any other line aborts."""
        exit_code, _, stray_marker = line.partition(b" ")
        if not line:
            self._is_ready = True
            if sys.platform == "linux":
                self._control_socket.reset_quota()
            self._wake_waiter(self._collect_output(CallOutcome()))
        elif not exit_code.removeprefix(b"-").isdigit() or len(exit_code) > _MAX_EXIT_CODE_LENGTH:
            self.has_library_threads = line == b"threaded"
            self._abort_call(CallOutcome())
        elif stray_marker:
            self._abort_call(CallOutcome(exit_code=int(exit_code)))
        elif self._is_in_call:
            self._finish_call(CallOutcome(exit_code=int(exit_code)))

    def _abort_call(self, outcome: CallOutcome) -> None:
        self.is_reusable = False
        self._finish_call(outcome)

    def _finish_call(self, outcome: CallOutcome) -> None:
        self._is_in_call = False
        if self._waiter:
            self._wake_waiter(self._collect_output(outcome))

    def _wake_waiter(self, outcome: CallOutcome) -> None:
        waiter, self._waiter = self._waiter, None
        self._on_stderr = None
        if self._poll_timer:
            self._poll_timer.cancel()
        if waiter and not waiter.done():
            waiter.set_result(outcome)

    def _collect_output(self, outcome: CallOutcome) -> CallOutcome:
        """Drain the output pipes, move their contents into `outcome`, and return it."""
        # The pipes are usually empty, and one poll is cheaper than a failed read of each.
        if not self.is_terminated and self._output_poller.poll(0):
            for name in _OUTPUT_PIPES:
                while self._read_pipe(name):
                    pass
        if self._exceeds_output_limit():
            outcome.exceeded_limit = "output_mb"
            self.is_reusable = False
        outcome.stdout = bytes(self._buffers["stdout"])
        outcome.stderr = bytes(self._buffers["stderr"])
        outcome.denials = self._denial_log.pop_denials()
        result_line = bytes(self._buffers["results"])
        outcome.result_json = result_line[1:] if result_line.endswith(b"\n") else None
        for name in _OUTPUT_PIPES:
            self._buffers[name].clear()
        return outcome

    def terminate(self) -> None:
        """Make the supervisor kill every process. This is idempotent and never blocks."""
        if not self.is_terminated:
            self.is_terminated = True
            self._abort_call(CallOutcome())
            self.exit_stack.close()
            threading.Thread(target=self._reap_supervisor, daemon=True).start()

    def _reap_supervisor(self) -> None:
        self._supervisor.wait()
        # The event loop may be closed by now.
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._reaped.set_result, None)

    def terminate_and_wait(self) -> asyncio.Future[None]:
        """Terminate the worker, and return a future that is done when no process remains."""
        self.terminate()
        return asyncio.shield(self._reaped)


def _get_inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None


def _empty_directory(directory: str) -> None:
    for path in Path(directory).iterdir():
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
