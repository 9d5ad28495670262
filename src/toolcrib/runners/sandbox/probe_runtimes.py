"""Tests that the sandbox lets an ordinary script of each built-in runtime start and do its work."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from enum import StrEnum
from typing import NamedTuple

from toolcrib.items.permission_types.run import find_program
from toolcrib.runners.sandbox.plan import Sandbox
from toolcrib.runners.sandbox.process import start_supervisor
from toolcrib.runners.sandbox.system import get_base_python

_TIMEOUT_SECONDS = 30
_MAX_STDERR_LINES = 5
# Each script writes a temporary file, reads it through a child process, and prints its working directory.
_PYTHON_SCRIPT = """
import os, platform, subprocess, tempfile
platform.uname().release, os.cpu_count(), os.urandom(1)
with tempfile.NamedTemporaryFile("w", buffering=1) as file:
    print(os.getcwd(), file=file)
    subprocess.run(["cat", file.name], stderr=subprocess.DEVNULL, check=True)
"""
_BASH_SCRIPT = """
set -euo pipefail
file=$(mktemp)
cat > "$file" <<< "$(pwd -P)"
cat <(cat "$file") | sed -n 1p
"""
_NODE_SCRIPT = """
const os = require("node:os"), file = os.tmpdir() + "/probe";
os.release(), os.availableParallelism(), require("node:crypto").randomUUID();
require("node:fs").writeFileSync(file, process.cwd());
process.stdout.write(require("node:child_process").execFileSync("cat", [file]));
"""


class RuntimeStatus(StrEnum):
    STARTED = "started"
    FAILED = "failed"
    NOT_INSTALLED = "not installed"


class RuntimeResult(NamedTuple):
    status: RuntimeStatus
    # The cause, if `status` is `FAILED`.
    error: str = ""


async def probe_runtimes(sandbox: Sandbox) -> dict[str, RuntimeResult]:
    """Run a script of each built-in runtime in `sandbox`, and return the results by runtime id."""
    commands = {
        "python": [get_base_python(), "-I", "-S", "-c", _PYTHON_SCRIPT],
        "bash": ["bash", "-c", _BASH_SCRIPT],
        "node": ["node", "-e", _NODE_SCRIPT],
    }
    results = await asyncio.gather(*(probe_runtime(sandbox, command) for command in commands.values()))
    return dict(zip(commands, results, strict=True))


async def probe_runtime(sandbox: Sandbox, command: Sequence[str], timeout: float = _TIMEOUT_SECONDS) -> RuntimeResult:
    """Run `command`, which must print its working directory and exit with 0 within `timeout` seconds."""
    if not (program := find_program(command[0])):
        return RuntimeResult(RuntimeStatus.NOT_INSTALLED)
    process = await start_supervisor(replace(sandbox, programs=[program]).build_plan(command))
    try:
        stdout, stderr = await asyncio.wait_for(process.communicate(b""), timeout)
    except TimeoutError:
        return RuntimeResult(RuntimeStatus.FAILED, f"{program} did not exit within {timeout:g} seconds")
    finally:
        process.end()
        await process.wait()
    output, expected_output = stdout.decode(errors="replace").strip(), str(sandbox.project.resolve())
    if process.returncode:
        stderr_lines = stderr.decode(errors="replace").strip().splitlines()[-_MAX_STDERR_LINES:]
        error = "\n".join([f"{program} exited with code {process.returncode}", *stderr_lines])
        return RuntimeResult(RuntimeStatus.FAILED, error)
    if output != expected_output:
        return RuntimeResult(RuntimeStatus.FAILED, f"{program} printed {output!r}, expected {expected_output!r}")
    return RuntimeResult(RuntimeStatus.STARTED)
