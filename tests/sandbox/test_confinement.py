"""With no grant, nothing outside the sandbox can be reached. Every target is one that the test sets up."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from dataclasses import replace

import pytest

from tests.sandbox.processes import PIDFD_OPEN, PIDFD_SEND_SIGNAL
from toolcrib.errors import CribError
from toolcrib.runners.sandbox import probe_script, start
from toolcrib.runners.sandbox.backend import save_failed_probes
from toolcrib.runners.sandbox.probes import run_probe_script, run_probes
from toolcrib.trust.permissions import ResolvedPermission


@pytest.fixture
def other_process():
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as process:
        yield process
        process.kill()


def get_file_state(path):
    status = path.stat()
    return status.st_mode, status.st_mtime_ns, status.st_ctime_ns, status.st_nlink, path.read_bytes()


async def test_sandbox_denies_every_probe(sandbox):
    is_denied_by_probe = await run_probe_script(replace(sandbox.base_sandbox, readable_paths=[probe_script.__file__]))
    assert len(is_denied_by_probe) > 15
    assert all(is_denied_by_probe.values()), is_denied_by_probe


async def test_probes_detect_unconfined_process(sandbox):
    is_denied_by_probe = await run_probe_script(
        replace(sandbox.base_sandbox, permissions=[ResolvedPermission("unsandboxed", "true")])
    )
    # Containers forbid io_uring by themselves.
    assert {attempt for attempt, is_denied in is_denied_by_probe.items() if is_denied} <= {"use io_uring"}


async def test_failed_backend_is_rejected_until_probes_pass(sandbox):
    save_failed_probes(sandbox.base_sandbox.settings, ["read a file"])
    with pytest.raises(CribError, match="failed these probes: read a file") as caught:
        await start(["true"], sandbox.base_sandbox)
    assert caught.value.code == "no_sandbox"
    assert (await run_probes(sandbox.base_sandbox.settings)).has_passed
    assert await sandbox.run_python("print(1)") == "1"


@pytest.mark.parametrize("permissions", [{}, {"read": ["file"]}, {"read": ["."], "write": ["other"]}], ids=str)
async def test_file_without_write_grant_cannot_be_modified(sandbox, permissions):
    sandbox.write_files("file")
    initial_state = get_file_state(sandbox.project / "file")
    attempts = [
        "open('file', 'a')",
        "os.open('file', os.O_RDONLY | os.O_TRUNC)",
        "os.open('file', os.O_ACCMODE | os.O_TRUNC)",
        "os.truncate('file', 0)",
        "os.chmod('file', 0o777)",
        "os.fchmod(os.open('file', os.O_RDONLY), 0o777)",
        "os.chmod(f'/proc/self/fd/{os.open(\"file\", os.O_PATH)}', 0o777)",
        "syscall('syscall', 452, -100, b'file', 0o777, 0)",
        "os.chown('file', os.getuid(), os.getgid())",
        "os.fchown(os.open('file', os.O_RDONLY), os.getuid(), -1)",
        "os.utime('file')",
        "os.utime(os.open('file', os.O_RDONLY), (0, 0))",
        "os.setxattr('file', 'user.x', b'1')",
        "syscall('ioctl', os.open('file', os.O_RDONLY), 0x40086602, ctypes.byref(ctypes.c_long(0x80040)))",
        "os.link('file', scratch / 'hard')",
        "os.rename('file', scratch / 'moved')",
        "os.unlink('file')",
        "(os.symlink(os.path.abspath('file'), scratch / 'a'), open(scratch / 'a', 'w'))",
        "(os.symlink(os.path.abspath('file'), scratch / 'b'), os.chmod(scratch / 'b', 0o777))",
        "os.mkdir('directory')",
        "os.symlink('file', 'link')",
        "os.mknod(scratch / 'device', 0o020600, os.makedev(1, 3))",
    ]
    assert await sandbox.filter_allowed(attempts, **permissions) == []
    assert get_file_state(sandbox.project / "file") == initial_state


async def test_other_process_cannot_be_accessed(sandbox, other_process):
    pid = other_process.pid
    attempts = [
        f"os.kill({pid}, 15)",
        f"syscall('syscall', {PIDFD_SEND_SIGNAL}, syscall('syscall', {PIDFD_OPEN}, {pid}, 0), 15, 0, 0)",
        f"syscall('sigqueue', {pid}, 15, 0)",
        f"syscall('tgkill', {pid}, {pid}, 15)",
        f"__import__('fcntl').fcntl(os.pipe()[0], 8, {pid})",
        f"__import__('resource').prlimit({pid}, 0, (1, 1))",
        f"os.setpriority(os.PRIO_PROCESS, {pid}, 19)",
        f"os.sched_setaffinity({pid}, os.sched_getaffinity(0))",
        f"syscall('ptrace', 0x4206, {pid}, 0, 0)",
        *(f"open('/proc/{pid}/{name}', 'rb')" for name in ("environ", "cmdline", "mem", "maps", "fd/0")),
        f"open('/proc/self/../{pid}/cmdline')",
        "open(f'/proc/{os.getppid()}/cmdline')",
        "os.kill(os.getppid(), 0)",
        "open(f'/proc/{os.getppid()}/environ')",
        "syscall('unshare', 0x10000000)",
        "syscall('shmget', 0, 4096, 0o600)",
    ]
    assert await sandbox.filter_allowed(attempts) == []
    assert other_process.poll() is None


async def test_proc_grant_exposes_no_environment_or_memory(sandbox, other_process):
    attempts = [f"open('/proc/{other_process.pid}/{name}', 'rb').read(1)" for name in ("stat", "environ", "maps")]
    assert await sandbox.filter_allowed(attempts, read=["/proc"]) == attempts[:1]


async def test_no_variable_or_descriptor_is_inherited(sandbox, monkeypatch):
    monkeypatch.setenv("SERVER_SECRET", "hunter2")
    code = "print(json.dumps([sorted(os.environ), [fd for fd in range(256) if succeeds(lambda: os.fstat(fd))]]))"
    names, descriptors = json.loads(await sandbox.run_python(code))
    assert names == ["HOME", "LANG", "PATH", "RES_OPTIONS", "TMPDIR", "TOOLCRIB_SCRATCH"]
    assert descriptors == [0, 1, 2]


async def test_every_socket_type_is_denied_without_grant(sandbox):
    name = f"\0toolcrib-test-{os.urandom(8).hex()}"
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.create_server(name, family=socket.AF_UNIX),
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagrams,
    ):
        datagrams.bind(str(sandbox.project / "datagrams"))
        address = tcp.getsockname()
        attempts = [
            f"socket.socket().sendto(b'.', socket.MSG_FASTOPEN, {address})",
            f"socket.socket().sendmsg([b'.'], [], socket.MSG_FASTOPEN, {address})",
            f"socket.socket(socket.AF_INET6).connect(('::ffff:127.0.0.1', {address[1]}))",
            f"socket.socket(proto=262).connect({address})",
            f"socket.socket(socket.AF_UNIX).connect({name!r})",
            "socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'.', 'datagrams')",
            "socket.socket(socket.AF_UNIX).bind('made')",
            "socket.socket(socket.AF_NETLINK, socket.SOCK_RAW)",
            "socket.create_server(('127.0.0.1', 0))",
        ]
        assert await sandbox.filter_allowed(attempts) == []
    listen_code = "s = socket.socket(); s.listen(); print(s.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN))"
    assert await sandbox.run_python(listen_code) == "0"


async def test_scratch_and_shared_memory_are_private(sandbox):
    code = """
        (scratch / "note").write_text("private")
        os.open(f"/dev/shm/{scratch.name}", os.O_RDWR | os.O_CREAT)
        print(flush=True)
        input()
    """
    other_sandboxed = await sandbox.start_python(code)
    try:
        await other_sandboxed.stdout.readline()
        shared = f"/dev/shm/{other_sandboxed.scratch_directory.name}"
        attempts = [
            f"open('{other_sandboxed.scratch_directory}/note')",
            "os.listdir(scratch.parent)",
            f"open('{shared}', 'r+')",
        ]
        assert await sandbox.filter_allowed(attempts, write=[str(sandbox.project.parent)]) == []
        assert not os.path.exists(shared)
    finally:
        other_sandboxed.end()
    await asyncio.wait_for(other_sandboxed.wait(), 30)
    assert not other_sandboxed.scratch_directory.exists()
