"""Detects this machine's sandbox backend, and stores the result of its last probes.

A backend is Landlock with seccomp on Linux, or Seatbelt on macOS. A probe is an operation that it must deny.
"""

import json
import os
import re
import sys
from functools import cache

from toolcrib.errors import CribError, ErrorCode
from toolcrib.settings import Settings
from toolcrib.storage.files import write_atomically

SEATBELT = "seatbelt"
_MIN_LINUX_VERSION = (5, 14)
_LINUX_HINT = (
    "use Linux {}.{} or later on x86-64 or 64-bit Arm, with `landlock` in the kernel's `lsm=` list; "
    "in a container, use Docker 23 or later, whose default profile allows Landlock"
).format(*_MIN_LINUX_VERSION)
_RECORD_FILE_NAME = "sandbox.json"
_RECORD_FORMAT = 1


@cache
def get_backend_name() -> str:
    """Return the backend's name. Raise `CribError` if this machine has none."""
    if sys.platform == "linux":
        # These load ctypes, which only a sandboxed call needs.
        from toolcrib.runners.sandbox.supervisor.landlock import get_abi_version
        from toolcrib.runners.sandbox.supervisor.syscalls import AUDIT_ARCHITECTURE

        system = os.uname()
        linux_version = tuple(map(int, re.findall(r"\d+", system.release)[:2]))
        is_64_bit = sys.maxsize > 2**32
        if linux_version >= _MIN_LINUX_VERSION and AUDIT_ARCHITECTURE and is_64_bit and (abi := get_abi_version()):
            return f"landlock {abi} with seccomp"
        raise build_no_sandbox_error(f"Linux {system.release} on {system.machine} has no usable Landlock", _LINUX_HINT)
    if os.path.exists("/usr/bin/sandbox-exec"):
        return SEATBELT
    hint = "use Linux or macOS; on Windows, run Toolcrib inside WSL 2"
    raise build_no_sandbox_error(f"there is none for {sys.platform}", hint)


def build_no_sandbox_error(cause: str, hint: str) -> CribError:
    return CribError(ErrorCode.NO_SANDBOX, f"scripts run only in a sandbox, and {cause}", hint)


def save_failed_probes(settings: Settings, probe_names: list[str]) -> None:
    record = {"format": _RECORD_FORMAT, "system": _describe_system(), "failed": probe_names}
    write_atomically(settings.state_directory / _RECORD_FILE_NAME, json.dumps(record).encode())


def load_failed_probes(settings: Settings) -> list[str] | None:
    """Return the probes that failed last time, or None if this backend and kernel have not been probed."""
    system = _describe_system()
    record_file = settings.state_directory / _RECORD_FILE_NAME
    record = json.loads(record_file.read_bytes()) if record_file.exists() else {}
    if record.get("format") != _RECORD_FORMAT or record.get("system") != system:
        return None
    probe_names: list[str] = record["failed"]
    return probe_names


def _describe_system() -> str:
    return f"{get_backend_name()} on {os.uname().release}"
