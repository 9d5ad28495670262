"""Tests whether the sandbox works on this machine."""

import json
import os
import socket
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from toolcrib.errors import CribError, ErrorCode
from toolcrib.json_types import JsonObject
from toolcrib.runners.sandbox.backend import get_backend_name, save_failed_probes
from toolcrib.runners.sandbox.plan import Sandbox
from toolcrib.runners.sandbox.probe_runtimes import RuntimeStatus, probe_runtimes
from toolcrib.runners.sandbox.process import start_supervisor
from toolcrib.runners.sandbox.system import get_base_python
from toolcrib.settings import Settings

_PROBE_SCRIPT = Path(__file__).with_name("probe_script.py")


@dataclass(frozen=True)
class ProbeReport:
    backend_name: str | None
    is_denied_by_probe: dict[str, bool] = field(default_factory=dict)
    # Why no probe could run.
    error: CribError | None = None

    @property
    def failed_probes(self) -> list[str]:
        """The probes that the sandbox allowed."""
        return [name for name, is_denied in self.is_denied_by_probe.items() if not is_denied]

    @property
    def has_passed(self) -> bool:
        return self.error is None and not self.failed_probes


async def check_sandbox_health(settings: Settings) -> JsonObject:
    """Run the probes and return the `sandbox` section of `toolcrib doctor`."""
    report = await run_probes(settings)
    section: JsonObject = {
        "backend": report.backend_name,
        "ok": report.has_passed,
        "probes": {name: "refused" if denied else "allowed" for name, denied in report.is_denied_by_probe.items()},
    }
    if error := report.error:
        return section | {"error": error.message, "hint": error.hint, "problems": [f"{error.message}; {error.hint}"]}
    problems = [f"a sandboxed process could {name}, so scripts will not be run" for name in report.failed_probes]
    with tempfile.TemporaryDirectory() as directory:
        results = await probe_runtimes(Sandbox(settings, Path(directory)))
    # A runtime that fails is no security risk, so the sandbox stays enabled for the others.
    problems += [
        f"a {name} script does not work in the sandbox: {result.error}"
        for name, result in results.items()
        if result.status == RuntimeStatus.FAILED
    ]
    statuses = {name: result.status.value for name, result in results.items()}
    return section | {"runtimes": statuses, "problems": problems}


async def run_probes(settings: Settings) -> ProbeReport:
    """Run the probes and save the result. A backend that fails one is not used until it passes."""
    backend_name = None
    try:
        backend_name = get_backend_name()
        # The path of a Unix socket must be short.
        with tempfile.TemporaryDirectory(dir="/tmp") as directory:
            sandbox = Sandbox(settings, Path(directory), readable_paths=[_PROBE_SCRIPT])
            report = ProbeReport(backend_name, await run_probe_script(sandbox))
    except CribError as error:
        return ProbeReport(backend_name, error=error)
    save_failed_probes(settings, report.failed_probes)
    return report


async def run_probe_script(sandbox: Sandbox) -> dict[str, bool]:
    """Create a file and sockets for the probes to target, and return whether `sandbox` denied each probe."""
    # Seatbelt must allow listing the working directory, so the file is in a subdirectory.
    private_file = sandbox.project / "directory" / "private"
    private_file.parent.mkdir(exist_ok=True)
    private_file.write_text("private")
    socket_path = str(sandbox.project / "socket")
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp_server,
        socket.socket(type=socket.SOCK_DGRAM) as udp_server,
        socket.create_server(socket_path, family=socket.AF_UNIX),
    ):
        udp_server.bind(("127.0.0.1", 0))
        targets = {
            "file": str(private_file),
            "socket_path": socket_path,
            "tcp_port": tcp_server.getsockname()[1],
            "udp_port": udp_server.getsockname()[1],
            "pid": os.getpid(),
        }
        command = [get_base_python(), "-I", "-S", str(_PROBE_SCRIPT), json.dumps(targets)]
        process = await start_supervisor(sandbox.build_plan(command))
        try:
            stdout, stderr = await process.communicate()
        finally:
            process.end()
    if process.returncode:
        message = f"the sandbox did not start: {stderr.decode(errors='replace').strip()}"
        hint = "if Toolcrib itself runs in a sandbox or container, let it use Landlock and seccomp notifications"
        raise CribError(ErrorCode.NO_SANDBOX, message, hint)
    return dict(json.loads(stdout))
