"""Runs pip and uv, outside the sandbox and outside the project."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from toolcrib.errors import CribError, ErrorCode
from toolcrib.runners.sandbox.process import start_unconfined

_MAX_QUOTED_LENGTH = 2000


async def run_command(
    command: Sequence[str], *, env: Mapping[str, str], error_prefix: str, hint: str, input_lines: Sequence[str] = ()
) -> str:
    """Return the stdout of `command`. If it fails, raise a `CribError` whose message starts with `error_prefix`."""
    # uv reads settings from the working directory and its ancestors.
    process = await start_unconfined(command, cwd=Path("/"), env=env)
    try:
        stdout, stderr = await process.communicate("\n".join(input_lines).encode())
    finally:
        process.end()
    if process.returncode:
        output = (stderr or stdout).decode(errors="replace").strip()
        raise CribError(ErrorCode.FAILED, f"{error_prefix}: {output[-_MAX_QUOTED_LENGTH:]}", hint)
    return stdout.decode(errors="replace")
