"""On Windows, every entry point prints the WSL message. The platform is simulated in a new interpreter."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import TOOLCRIB

DEV_SCRIPT = str(Path(__file__).parents[2] / "dev.py")
EXPECTED_STDERR = "error: Toolcrib does not run on Windows\nhint: run it inside WSL 2, which `wsl --install` sets up\n"
# dev.py's standard modules are imported first, because on win32 they would need `_winapi`.
SIMULATE_WINDOWS = """
import os, pathlib, pkgutil, runpy, shutil, subprocess, sys
sys.platform = "win32"
sys.modules.update(dict.fromkeys(("fcntl", "grp", "pty", "pwd", "resource", "syslog", "termios", "tty")))
del os.fork, os.getuid, os.killpg, os.setsid, os.uname
"""


def run_on_windows(code, *arguments):
    return subprocess.run([sys.executable, "-c", SIMULATE_WINDOWS + code, *arguments], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("code", "arguments"),
    [
        pytest.param(f"runpy.run_path({TOOLCRIB!r}, run_name='__main__')", ["doctor"], id="command"),
        pytest.param(f"runpy.run_path({TOOLCRIB!r}, run_name='__main__')", ["serve"], id="serve"),
        pytest.param("runpy._run_module_as_main('toolcrib')", ["search", "x"], id="python -m toolcrib"),
        pytest.param(f"runpy.run_path({DEV_SCRIPT!r}, run_name='__main__')", ["demo"], id="dev.py"),
        *((f"from toolcrib import {name}", []) for name in ("Crib", "AsyncCrib", "Toolbox", "ToolExecutor")),
        ("from toolcrib.runners.sandbox import Sandbox, start", []),
        ("from toolcrib.settings import Settings", []),
    ],
)
def test_entry_point_prints_wsl_message(code, arguments):
    process = run_on_windows(code, *arguments)
    assert (process.returncode, process.stdout, process.stderr) == (1, "", EXPECTED_STDERR)


def test_host_program_can_catch_import_error_and_keeps_its_own_tracebacks():
    process = run_on_windows("try:\n import toolcrib\nexcept ImportError as error:\n print(error)\n1 / 0")
    assert "WSL 2" in process.stdout
    assert process.stderr.startswith("Traceback")
    assert "ZeroDivisionError" in process.stderr
