"""The stdio transport: a child process that reads and writes one JSON-RPC message on each line."""

import asyncio
import json
import os
import re
import signal
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from toolcrib.errors import CribError, ErrorCode
from toolcrib.execution.runner import AuthorizedTool
from toolcrib.json_types import JsonObject
from toolcrib.runners.mcp.launch import ServerLaunch, get_server_directory
from toolcrib.runners.mcp.peer import JsonRpcPeer
from toolcrib.runners.mcp.variables import NON_SECRET_VARIABLES
from toolcrib.runners.sandbox import Sandbox, start
from toolcrib.runners.sandbox.process import SandboxProcess, start_unconfined
from toolcrib.runners.sandbox.supervisor.process_tree import list_descendants
from toolcrib.secrets.masking import mask_secrets
from toolcrib.settings import Settings
from toolcrib.toolbox.calls import replace_lone_surrogates

# The variables that describe this machine to a program. A secret reaches a server only through its `env`.
_INHERITED_VARIABLE_PATTERN = re.compile(
    "|".join(NON_SECRET_VARIABLES)
    + r"|TERM|TZ|LANG|LC_\w+|XDG_\w+|(WAYLAND_)?DISPLAY|XAUTHORITY|DBUS_SESSION_BUS_ADDRESS"
    r"|SSH_AUTH_SOCK|DOCKER_(HOST|CONTEXT)|JAVA_HOME|(HTTPS?|ALL|NO)_PROXY|SSL_CERT_(FILE|DIR)|\w+_CA_(BUNDLE|CERTS)"
    r"|(UV|PIP)_(INDEX_URL|DEFAULT_INDEX|CACHE_DIR|NATIVE_TLS)|NPM_CONFIG_(REGISTRY|CACHE|PREFIX)",
    re.IGNORECASE,
)
_READ_SIZE_BYTES = 65_536
_MAX_BUFFERED_DIAGNOSTIC_BYTES = 16_384
_MAX_REPORTED_DIAGNOSTIC_LENGTH = 1500
_EXIT_TIMEOUT_SECONDS = 2


class StdioPeer(JsonRpcPeer):
    def __init__(
        self,
        settings: Settings,
        project: Path,
        server: AuthorizedTool,
        launch: ServerLaunch,
        granted_secrets: dict[str, str],
    ) -> None:
        super().__init__(launch)
        self.secrets |= granted_secrets
        self._settings = settings
        self._project = project
        self._server = server
        self._process: SandboxProcess | None = None
        self._reader_tasks: list[asyncio.Task[None]] = []
        # The end of stderr, mixed with the lines of stdout that are not messages.
        self._diagnostics = b""
        # The ids of the process's descendants at the first listing of its tools, or None before that.
        self._initial_pids: set[int] | None = None

    async def open(self) -> None:
        self._process = await self._start_process()
        stderr_task = asyncio.create_task(self._read_stderr(self._process))
        self._reader_tasks = [stderr_task, asyncio.create_task(self._read_messages(self._process, stderr_task))]

    def send_message(self, message: JsonObject) -> None:
        if self._process and self._process.stdin and not self._process.stdin.is_closing():
            self._process.stdin.write(msgspec.json.encode(message) + b"\n")

    async def aclose(self) -> None:
        self.fail_pending_requests(CribError(ErrorCode.FAILED, f"{self.server_id} was stopped", "make the call again"))
        process = self._process
        if process is None or process.stdin is None:
            return
        try:
            # End of file lets a working server save its state.
            process.stdin.close()
            # Only a server that has listed its tools gets time to exit by itself.
            if self._initial_pids and not await _wait_for_exit(process):
                # Some servers clean up only on SIGTERM, as `docker run` does by passing it to its container.
                for pid in list_descendants(process.pid):
                    with suppress(OSError):
                        os.kill(pid, signal.SIGTERM)
                await _wait_for_exit(process)
        finally:
            process.end()
        await asyncio.wait(self._reader_tasks)

    def on_tools_listed(self, tools: list[JsonObject]) -> None:
        if self._process and self._initial_pids is None:
            self._initial_pids = set(list_descendants(self._process.pid))

    def holds_state(self) -> bool:
        """Return True if a process that the server started for a call, such as a browser, is still running."""
        if self._process is None:
            return False
        return not set(list_descendants(self._process.pid)).issubset(self._initial_pids or ())

    def get_stderr_tail(self) -> str:
        # Masking precedes truncation, which could otherwise leave half of a secret.
        text = mask_secrets(self._diagnostics.decode(errors="replace"), self.secrets, masks_imported_values=True)
        tail = text.strip()[-_MAX_REPORTED_DIAGNOSTIC_LENGTH:]
        return f"; it last wrote:\n{tail}" if tail else ""

    async def _start_process(self) -> SandboxProcess:
        config = self.launch.config
        declared_names = self._server.item.permissions.get("env", [])
        declared_secrets = {name: self.secrets[name] for name in declared_names if name in self.secrets}
        env = {"TOOLCRIB_PROJECT": str(self._project), **declared_secrets, **config.env}
        command = [config.command, *config.args]
        working_directory = self._prepare_working_directory()
        if self.launch.is_sandboxed:
            sandbox = Sandbox(self._settings, self._project, self._server.permissions, env)
            return await start(command, sandbox, cwd=working_directory)
        inherited = {name: value for name, value in os.environ.items() if _INHERITED_VARIABLE_PATTERN.fullmatch(name)}
        env = inherited | env | {"PATH": self.launch.search_path}
        return await start_unconfined(command, cwd=working_directory, env=env)

    def _prepare_working_directory(self) -> Path:
        directory = Path(self.launch.config.cwd)
        if directory == get_server_directory(self._settings, self.server_id):
            directory.mkdir(parents=True, exist_ok=True)
        if not directory.is_dir():
            message = f"{self.server_id} starts in {directory}, which is not a directory"
            raise CribError(ErrorCode.NOT_FOUND, message, "correct `cwd`")
        return directory

    def _append_diagnostics(self, data: bytes) -> None:
        self._diagnostics = (self._diagnostics + data)[-_MAX_BUFFERED_DIAGNOSTIC_BYTES:]

    async def _read_stderr(self, process: SandboxProcess) -> None:
        while process.stderr and (data := await process.stderr.read(_READ_SIZE_BYTES)):
            self._append_diagnostics(data)

    async def _read_messages(self, process: SandboxProcess, stderr_task: asyncio.Task[None]) -> None:
        cause = "closed its output"
        try:
            while process.stdout and (line := await process.stdout.readline()):
                message = _decode_line(line)
                if isinstance(message, dict) and "jsonrpc" in message:
                    self.preserve_number_literals(line)
                    self.handle_message(message)
                else:
                    self._append_diagnostics(line)
            await asyncio.wait([stderr_task], timeout=_EXIT_TIMEOUT_SECONDS)
            if await _wait_for_exit(process):
                cause = f"exited with status {process.returncode}"
        except ValueError:
            # `readline` raises it for a line that exceeds the stream's limit.
            cause = "sent a message of over 64 MB"
        finally:
            process.end()
            hint = "the next call starts it again; an interrupted call may have taken effect, so check first"
            error = CribError(ErrorCode.FAILED, f"{self.server_id} {cause}{self.get_stderr_tail()}", hint)
            self.fail_pending_requests(error)


async def _wait_for_exit(process: SandboxProcess) -> bool:
    """Return True if `process` exits within `_EXIT_TIMEOUT_SECONDS`."""
    with suppress(TimeoutError):
        await asyncio.wait_for(process.wait(), _EXIT_TIMEOUT_SECONDS)
    return process.returncode is not None


def _decode_line(line: bytes) -> Any:
    """Return the JSON value on `line`, or None if it has none, such as a start-up banner."""
    try:
        return msgspec.json.decode(line)
    except ValueError, RecursionError:
        # A banner without a line ending may precede the message, and Python servers write NaN.
        with suppress(ValueError, RecursionError):
            text = replace_lone_surrogates(line[line.index(b'{"') :]).decode(errors="replace")
            return json.loads(text, parse_constant=lambda name: None)
    return None
