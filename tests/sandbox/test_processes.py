"""Common programs work in the sandbox, and no process outlives Toolcrib."""

import os
import subprocess
import sys

import pytest

from tests.sandbox.conftest import newest_landlock_only
from tests.sandbox.processes import START_DAEMON, has_exited
from toolcrib.errors import CribError
from toolcrib.runners.sandbox import start
from toolcrib.runners.sandbox.backend import get_backend_name
from toolcrib.runners.sandbox.process import start_unconfined
from toolcrib.runners.sandbox.supervisor import seatbelt

HOST_PROGRAM = """
import asyncio, sys
from pathlib import Path
from toolcrib.runners.sandbox import Sandbox, start
from toolcrib.runners.sandbox.supervisor.kernel import drop_privileges
from toolcrib.settings import Settings
async def main():
    drop_privileges()
    sandbox = Sandbox(Settings(Path(sys.argv[1])), Path("/"))
    process = await start([sys._base_executable, "-IS", "-c", sys.argv[2]], sandbox, stdout=None)
    await process.wait()
asyncio.run(main())
"""


@pytest.mark.parametrize("permissions", [{}, {"unsandboxed": True}], ids=str)
async def test_end_kills_a_child_that_left_its_session(sandbox, permissions):
    process = await sandbox.start_python(START_DAEMON + "signal.pause()", **permissions)
    daemon_pid = int(await process.stdout.readline())
    process.end()
    assert await process.wait() == 137
    assert has_exited(daemon_pid)


async def test_descendants_are_killed_when_command_exits():
    process = await start_unconfined([sys.executable, "-c", START_DAEMON + "input(); exit(3)"])
    daemon_pid = int(await process.stdout.readline())
    await process.communicate(b"\n")
    assert process.returncode == 3
    assert has_exited(daemon_pid)


def test_no_process_survives_a_killed_host_program(tmp_path):
    command = [sys.executable, "-c", HOST_PROGRAM, tmp_path, START_DAEMON + "signal.pause()"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as host_program:
        daemon_pid = int(host_program.stdout.readline())
        host_program.kill()
    assert has_exited(daemon_pid, timeout=30)


@newest_landlock_only
@pytest.mark.parametrize("target", ["started process", "its group", "parent of the command"])
@pytest.mark.parametrize("permissions", [{}, {"unsandboxed": True}], ids=str)
async def test_no_process_survives_a_killed_supervisor(sandbox, permissions, target):
    code = "print(os.getppid(), flush=True)\n" + START_DAEMON + "signal.pause()"
    process = await sandbox.start_python(code, **permissions)
    parent_pid, daemon_pid = [int(await process.stdout.readline()) for _ in range(2)]
    os.kill({"started process": process.pid, "its group": -process.pid}.get(target, parent_pid), 9)
    if not (is_ended := has_exited(daemon_pid, timeout=10)):
        os.kill(daemon_pid, 9)
    await process.communicate()
    process.end()
    assert is_ended and not process.scratch_directory.exists()


@newest_landlock_only
async def test_end_works_while_forked_child_holds_control_socket(sandbox):
    process = await sandbox.start_python("input()")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[process.control_socket._local_end.fileno()]):
        process.end()
        assert has_exited(process.pid, timeout=10)
    await process.wait()


@newest_landlock_only
async def test_closing_transport_kills_descendants_and_removes_scratch(sandbox):
    process = await sandbox.start_python(START_DAEMON + "signal.alarm(30); signal.pause()")
    daemon_pid = int(await process.stdout.readline())
    process._transport.close()
    await process.wait()
    assert has_exited(daemon_pid)
    assert not process.scratch_directory.exists()


@newest_landlock_only
async def test_abandoned_scratch_directory_is_removed_by_later_supervisor(sandbox):
    code = "(scratch / 'big').touch(); print(os.environ['TMPDIR'], flush=True); input()"
    running_process = await sandbox.start_python(code)
    temporary_directory = (await running_process.stdout.readline()).decode().strip()
    # No process holds the locks of this plan's directories, as after a power loss.
    sandbox.base_sandbox.build_plan(["true"])
    run_directory = running_process.scratch_directory.parent
    for directory in run_directory.iterdir():
        os.utime(directory, (0, 0))
    new_plan = sandbox.base_sandbox.build_plan(["true"])
    await sandbox.run_python("pass")
    assert set(map(str, run_directory.iterdir())) == {
        str(running_process.scratch_directory),
        temporary_directory,
        new_plan["scratch_directory"],
        new_plan["temporary_directory"],
    }
    await running_process.communicate(b"\n")
    running_process.end()


def test_non_dumpable_command_can_open_its_libraries(tmp_path):
    code = "import ctypes; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0); import json; print(json.dumps('imported'))"
    assert subprocess.check_output([sys.executable, "-c", HOST_PROGRAM, tmp_path, code]) == b'"imported"\n'


@pytest.mark.parametrize("release", ["6.16+unreleased-amd64", "6.8.0-45-generic", "5.15.167.4-microsoft-standard-WSL2"])
def test_backend_detection_parses_every_kernel_release_format(monkeypatch, release):
    monkeypatch.setattr(os, "uname", lambda: os.uname_result(("Linux", "name", release, "#1", "x86_64")))
    assert get_backend_name.__wrapped__().startswith("landlock")


async def test_missing_program_is_named_in_error(sandbox):
    with pytest.raises(CribError, match="the program no-such-program is not on PATH"):
        await start(["no-such-program"], sandbox.base_sandbox)


async def test_only_granted_programs_and_shell_utilities_run(sandbox, monkeypatch):
    for name, text in {"bin/greet": "#!/usr/bin/env bash\ncat ${0%/*}/../share/text", "share/text": "hello"}.items():
        file = sandbox.project.parent / "installed" / name
        file.parent.mkdir(parents=True)
        file.write_text(text)
        file.chmod(0o755)
    monkeypatch.setenv("PATH", str(sandbox.project.parent / "installed/bin"), prepend=":")
    attempts = [f"subprocess.check_output({command})" for command in (["date"], ["greet"], ["git", "--version"])]
    assert await sandbox.filter_allowed(attempts) == attempts[:1]
    assert await sandbox.filter_allowed(attempts, run=["greet"]) == attempts[:2]
    assert await sandbox.filter_allowed(attempts, run=["greet", "git"]) == attempts


async def test_common_python_features_work(sandbox):
    code = """
        import asyncio, getpass, mimetypes, multiprocessing, sqlite3, ssl, tarfile, tempfile, uuid, zoneinfo
        from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
        from multiprocessing import shared_memory
        assert list(ThreadPoolExecutor().map(abs, [-1])) == [1]
        assert list(ProcessPoolExecutor(2).map(abs, [-1])) == [1]
        with multiprocessing.get_context("spawn").Pool(1) as pool, multiprocessing.Manager() as manager:
            assert pool.map(abs, manager.list([-1])[:]) == [1]
        shared_memory.SharedMemory(create=True, size=10).unlink()
        async def child():
            process = await asyncio.create_subprocess_exec("sleep", "60", start_new_session=True)
            os.killpg(process.pid, 15)
            return await process.wait()
        assert asyncio.run(child()) == -15
        with tempfile.TemporaryDirectory() as directory:
            shutil.copy(os.__file__, directory)
            os.mkdir(f"{directory}/sub")
            os.rename(shutil.copy2(json.__file__, directory), f"{directory}/sub/moved")
            shutil.unpack_archive(shutil.make_archive(scratch / "all", "gztar", directory), scratch / "out")
            sqlite3.connect(f"{directory}/db").executescript("pragma journal_mode = wal; create table t (a)")
        assert ssl.create_default_context().get_ca_certs()
        assert zoneinfo.ZoneInfo("Asia/Tokyo") and mimetypes.guess_type("a.png")[0] and uuid.uuid4()
        assert os.nice(1) and getpass.getuser() and os.cpu_count()
        assert "python" in "".join(open(f"/proc/self/{name}").read() for name in ("cgroup", "stat", "maps"))
        print("done")
    """
    assert await sandbox.run_python(code) == "done"


async def test_common_shell_features_work(sandbox):
    script = """
        set -euo pipefail
        cd "$(mktemp -d)"
        printf 'b\\na\\nb\\n' > list
        cp -p list copy; touch copy; chmod +x copy; tar czf all.tgz copy; mkdir out; tar xzf all.tgz -C out
        diff <(sort -u list) <(awk '!seen[$0]++' out/copy | sort)
        timeout 0.01 sleep 60 || echo "timed out" > /dev/stderr
        yes | head -1 || true
        mkfifo pipe; echo piped > pipe & cat pipe
        grep -c b <<< "$(cat list)"
    """
    process = await start(["bash", "-c", script], sandbox.base_sandbox)
    assert await process.communicate() == (b"y\npiped\n2\n", b"timed out\n")


def test_seatbelt_profile_escapes_paths(sandbox):
    name = 'a") (allow default) ("'
    profile = seatbelt.build_profile(sandbox.with_permissions(write=[name]).build_plan(["true"])["confinement"], [5432])
    assert 'a\\") (allow default) (\\"' in profile
    assert name not in profile
    assert f'(require-not (subpath "{sandbox.base_sandbox.settings.state_directory}"))' in profile
