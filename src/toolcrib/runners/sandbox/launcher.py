"""Starts a command in the sandbox, after checking that this machine's backend works."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from toolcrib.runners.sandbox.backend import SEATBELT, build_no_sandbox_error, get_backend_name, load_failed_probes
from toolcrib.runners.sandbox.plan import Sandbox
from toolcrib.runners.sandbox.process import SandboxProcess, start_supervisor
from toolcrib.settings import Settings


async def start(command: Sequence[str], sandbox: Sandbox, *, cwd: Path | None = None, **stdio: Any) -> SandboxProcess:
    """Start `command` in `sandbox`, by default in the project directory.

    `command[0]` is an absolute path or a name on the user's `PATH`, and needs no `run` permission. The standard streams
    default to pipes. Keep the returned process, and call its `end()` when done. Raise `CribError` if the
    program is missing or this machine has no sandbox. Each denied host is reported by a line on stderr.
    """
    if sandbox.is_confined:
        await require_backend(sandbox.settings)
    return await start_supervisor(sandbox.build_plan(command, cwd), **stdio)


async def require_backend(settings: Settings) -> None:
    """Raise if there is no backend, or if it failed its last probes. Seatbelt is probed before its first use."""
    failed_probes = load_failed_probes(settings)
    if failed_probes is None and get_backend_name() == SEATBELT:
        # This import is slow, and Linux never needs it.
        from toolcrib.runners.sandbox.probes import run_probes

        await run_probes(settings)
        failed_probes = load_failed_probes(settings)
    if failed_probes:
        cause = f"{get_backend_name()} failed these probes: {', '.join(failed_probes)}"
        raise build_no_sandbox_error(cause, "run `toolcrib doctor` to try again")
