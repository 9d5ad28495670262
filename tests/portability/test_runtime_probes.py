"""`doctor` checks that ordinary scripts start in the sandbox."""

import os

import pytest

from tests.support import require_program, write_file
from toolcrib.runners.sandbox import Sandbox, start
from toolcrib.runners.sandbox.probe_runtimes import RuntimeStatus, probe_runtime
from toolcrib.runners.sandbox.probes import check_sandbox_health
from toolcrib.settings import Settings

pytestmark = pytest.mark.slow


async def test_ordinary_scripts_start(home):
    require_program("node")
    section = await check_sandbox_health(Settings(home))
    assert section["problems"] == []
    assert section["runtimes"] == {"python": "started", "bash": "started", "node": "started"}


async def test_failing_runtime_is_reported_and_leaves_sandbox_enabled(home, project, tmp_path, monkeypatch):
    node = write_file(tmp_path / "programs/node", "#!/bin/sh\necho 'cannot load libuv' >&2\nexit 3\n")
    node.chmod(0o755)
    monkeypatch.setenv("PATH", str(node.parent), prepend=os.pathsep)
    section = await check_sandbox_health(Settings(home))
    assert section["runtimes"] == {"python": "started", "bash": "started", "node": "failed"}
    (problem,) = section["problems"]
    assert f"{node} exited with code 3\ncannot load libuv" in problem
    process = await start(["true"], Sandbox(Settings(home), project))
    await process.communicate()
    process.end()
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("command", "timeout", "expected_status", "expected_error"),
    [
        (["no-such-runtime"], 30, RuntimeStatus.NOT_INSTALLED, ""),
        (["echo", "/elsewhere"], 30, RuntimeStatus.FAILED, "printed '/elsewhere', expected"),
        (["sleep", "60"], 0.1, RuntimeStatus.FAILED, "did not exit within 0.1 seconds"),
    ],
)
async def test_probe_reports_cause(home, project, command, timeout, expected_status, expected_error):
    result = await probe_runtime(Sandbox(Settings(home), project), command, timeout)
    assert result.status == expected_status
    assert expected_error in result.error
