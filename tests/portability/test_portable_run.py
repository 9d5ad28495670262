"""A small run of the portable tests, in a second pytest process."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_portable_tests_pass_without_linux_interfaces():
    test_files = ["tests/portability/portable_checks.py", "tests/catalog/test_discovery.py"]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-p", "tests.portability.plugin"]
    process = subprocess.run([*command, *test_files], cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
