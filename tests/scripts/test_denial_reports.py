"""Every denial is reported, even if the tool hides the error, and one update resolves all of them."""

import sys

import pytest

from tests.sandbox.servers import run_web_server
from tests.support import approve_pending, assert_raises_code, require_program, update_item, write_file

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only the Linux supervisor sees file system calls")

# Returns the number of attempts that failed. Each runs in a subprocess whose output is discarded.
RUN_ATTEMPTS = """
    import subprocess
    def main(attempts: list[str], exit_code: int = 0):
        processes = [subprocess.run(["bash", "-c", line], capture_output=True) for line in attempts]
        return exit(exit_code) if exit_code else sum(process.returncode > 0 for process in processes)
"""


def test_one_update_covers_all_swallowed_denials(crib, create_tool, project):
    require_program("git")
    write_file(project / "data/input.txt", "private")
    call = create_tool(RUN_ATTEMPTS)
    with run_web_server() as server:
        attempts = ["cat data/input.txt", "mkdir -p out", "git --version", f": </dev/tcp/127.0.0.1/{server.port}"]
        expected = {
            "read": ["data/input.txt"],
            "write": ["out"],
            "run": ["git"],
            "network": [f"localhost:{server.port}"],
        }
        reply = call(attempts=attempts)
        assert reply["result"] == len(attempts)
        assert reply["denied"] == reply["add"] == expected
        assert "read data/input.txt; write out; run git; connect to localhost" in reply["note"]
        assert reply["note"].count("permissions = {") == 1
        # The warm process reports nothing of an earlier call, and reports a repeated denial again.
        assert call(attempts=["true"]) == {"result": 0}
        with assert_raises_code("failed", "exit status 3.*run git") as caught:
            call(attempts=["git --version"], exit_code=3)
        assert caught.value.details["add"] == {"run": ["git"]}
        assert 'permissions = { run = ["git"] }' in caught.value.hint
        update_item(crib, "tool", permissions=reply["add"])
        approve_pending(crib)
        assert call(attempts=attempts) == {"result": 0}


def test_denial_that_fails_call_includes_earlier_denials(create_tool, project):
    require_program("git")
    write_file(project / "input.txt", "private")
    with assert_raises_code("denied") as caught:
        create_tool("#!/bin/bash\ngit --version 2>/dev/null\ncat input.txt")()
    assert caught.value.details["add"] == {"read": ["input.txt"], "run": ["git"]}
    assert 'permissions = { read = ["input.txt"], run = ["git"] }' in caught.value.hint


def test_harmless_probes_are_not_reported(create_tool, project):
    write_file(project.parent / ".gitignore", "*.log")
    write_file(project / "src/module.py", "")
    attempts = [
        "cat absent.txt",
        "rm absent.txt",
        "mkdir src",
        "touch absent/file",
        "env no-such-program",
        "cat ../.gitignore",
        "cat /proc/version",
        "mkdir src/__pycache__",
        "mkdir .pytest_cache",
    ]
    assert create_tool(RUN_ATTEMPTS, permissions={"read": ["."]})(attempts=attempts) == {"result": len(attempts)}


def test_update_covers_protected_and_numerous_paths(create_tool, project, home):
    write_file(project / ".env", "KEY=1")
    write_file(project / "out/existing.txt", "")
    write_file(home / ".state/marker", "")
    attempts = [*(f": >out/{index}.txt" for index in range(12)), "cat .env", f"cat {home}/.state/marker"]
    reply = create_tool(RUN_ATTEMPTS, permissions={"read": ["."]})(attempts=attempts)
    assert reply["result"] == len(attempts)
    assert reply["add"] == {"write": ["out"], "read": [".env"]}
    assert reply["denied"]["read"][-1].endswith(".state/marker")
    assert "out/9.txt and 2 more" in reply["note"]
    assert reply["note"].endswith("Omit the credential files unless it needs them: .env")


def test_program_outside_sandbox_path_and_interpreter_are_reported(create_tool, project, tmp_path, monkeypatch):
    require_program("perl")
    write_file(tmp_path / "bin/mine", "#!/bin/sh\n").chmod(0o755)
    write_file(project / "scripts/report", "#!/usr/bin/perl\n").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    reply = create_tool(RUN_ATTEMPTS, permissions={"read": ["scripts"]})(attempts=["env mine", "scripts/report"])
    assert reply["add"] == {"run": ["mine", "perl"]}
