"""Implements the tools `shell` and `python`, which run in a sandbox that contains only the workspace."""

import asyncio
import os
import tempfile
from asyncio.subprocess import DEVNULL
from pathlib import Path

from toolcrib.errors import CribError, ErrorCode
from toolcrib.json_types import JsonObject
from toolcrib.runners.sandbox import Sandbox, start
from toolcrib.runners.sandbox.plan import require_program
from toolcrib.runners.sandbox.system import get_base_python
from toolcrib.runners.script.config import RunSettings
from toolcrib.settings import Settings
from toolcrib.swarm.config import get_swarm_settings
from toolcrib.swarm.workspace import Workspace, get_caller_workspace
from toolcrib.toolbox.calls import Caller

_MAX_COMMAND_BYTES = 100_000
# This many bytes are kept from the start of each output stream, and as many from its end.
_KEPT_OUTPUT_BYTES = 4000
_READ_CHUNK_BYTES = 65_536
_PYTHON_ENVIRONMENT = {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONUTF8": "1", "PYTHONUNBUFFERED": "1"}


class WorkspaceCommandRunner:
    def __init__(self, settings: Settings, project: Path) -> None:
        self._settings = settings
        self._project = project

    async def run_shell(self, caller: Caller, command: str, timeout: float) -> JsonObject:
        if "\0" in command or len(command.encode()) > _MAX_COMMAND_BYTES:
            message = f"`command` must be at most {_MAX_COMMAND_BYTES // 1000} kB, and contain no NUL"
            raise CribError(ErrorCode.INVALID, message, "put long text in a file")
        return await self._run_process(get_caller_workspace(caller), ["bash", "-c", command], timeout, DEVNULL)

    async def run_python(self, caller: Caller, code: str, timeout: float) -> JsonObject:
        workspace = get_caller_workspace(caller)
        with tempfile.TemporaryFile() as source_file:
            source_file.write(code.encode())
            source_file.seek(0)
            return await self._run_process(workspace, [get_base_python(), "-"], timeout, source_file.fileno())

    async def _run_process(self, workspace: Workspace, argv: list[str], timeout: float, stdin: int) -> JsonObject:
        run_settings = self._settings.get_section("run", RunSettings)
        timeout = min(timeout, run_settings.max_timeout)
        process = await start(argv, self._build_sandbox(workspace, run_settings), cwd=workspace.root, stdin=stdin)
        assert process.stdout and process.stderr
        loop = asyncio.get_running_loop()
        timer = loop.call_later(timeout, process.end)
        try:
            stdout, stderr, exit_code = await asyncio.gather(
                _read_head_and_tail(process.stdout), _read_head_and_tail(process.stderr), process.wait()
            )
        finally:
            timer.cancel()
            process.end()
        if loop.time() >= timer.when():
            message = f"the command was stopped after {timeout:g} s; its output was:\n{stdout}{stderr}"
            raise CribError(ErrorCode.TIMEOUT, message, "do less in one call, or pass a longer `timeout`")
        return {"exit_code": exit_code, "stdout": stdout, "stderr": stderr}

    def _build_sandbox(self, workspace: Workspace, run_settings: RunSettings) -> Sandbox:
        # A granted directory is opened through its permission, so that its protected files stay protected.
        scratch_paths = [] if workspace.permissions else [workspace.root]
        python = get_base_python()
        return Sandbox(
            self._settings,
            self._project,
            workspace.permissions,
            env=_PYTHON_ENVIRONMENT,
            readable_paths=scratch_paths,
            writable_paths=scratch_paths if workspace.is_writable else (),
            programs=[python, *map(require_program, get_swarm_settings(self._settings).programs)],
            extra_path_directories=[os.path.dirname(python)],
            memory_mb=run_settings.memory_mb,
            file_mb=run_settings.file_mb,
        )


async def _read_head_and_tail(stream: asyncio.StreamReader) -> str:
    """Read `stream` to its end in bounded memory. A marker replaces the middle of long output."""
    output = bytearray()
    omitted_byte_count = 0
    while chunk := await stream.read(_READ_CHUNK_BYTES):
        output += chunk
        omitted_byte_count += max(0, len(output) - 2 * _KEPT_OUTPUT_BYTES)
        # This slice is empty until the output is longer than its kept start and end together.
        del output[_KEPT_OUTPUT_BYTES:-_KEPT_OUTPUT_BYTES]
    if omitted_byte_count:
        output[_KEPT_OUTPUT_BYTES:_KEPT_OUTPUT_BYTES] = f"\n[{omitted_byte_count} bytes omitted]\n".encode()
    return output.decode(errors="replace")
