"""A system call that the supervisor performs has the same outcome as outside the sandbox."""

import json
import os
import struct

import pytest

from tests.sandbox.conftest import newest_landlock_only
from toolcrib.runners.sandbox import start

pytestmark = newest_landlock_only

EACH_CALL_ON_EACH_PATH = """
    names = ("file", "empty", "new", "to-file", "to-empty", "to-none")
    paths = ["", ".", "dir/..", "loop", "dir//x", *(name + end for name in names for end in ("", "/", "/."))]
    calls = [
        *(f"os.close(os.open(p, {flags}))" for flags in (0, os.O_NOFOLLOW, os.O_EXCL, os.O_CREAT | os.O_TRUNC | 1)),
        *("os.mkdir(p, 0o1777)", "os.rmdir(p)", "os.unlink(p)", "os.rename('other', p)", "os.rename('dir', p)"),
        *("os.rename(p, 'z')", "os.link('other', p)", "os.link(p, 'z')", "os.symlink('z', p)", "os.truncate(p, 1)"),
        "os.chmod(p, 0o2750 if os.path.isdir(p) else 0o750)",
    ]
    def read_state():
        statuses = [(str(path), path.lstat()) for path in Path().rglob("*")]
        return {f"{path} {status.st_mode:o} {status.st_size}" for path, status in statuses}
    os.umask(0o022)
    outcomes, top, before = {}, __import__("tempfile").mkdtemp(dir=os.getcwd()), None
    for call in calls:
        for p in paths:
            if before is None:
                os.makedirs(f"{top}/{len(outcomes)}/dir")
                os.chdir(f"{top}/{len(outcomes)}")
                os.mkdir("empty")
                for name in ("file", "other", "dir/x"):
                    Path(name).write_text(name)
                for name, target in {"to-file": "file", "to-empty": "empty", "to-none": "none", "loop": "loop"}.items():
                    os.symlink(target, name)
                before = read_state()
            has_succeeded = succeeds(lambda: eval(call))
            changes = sorted(before ^ read_state())
            outcomes[f"{call} on {p!r}"], before = (has_succeeded, changes), None if changes else before
    print(json.dumps(outcomes))
"""


async def test_file_syscalls_match_the_kernel_for_every_path_form(sandbox):
    unconfined_outcomes = json.loads(await sandbox.run_python(EACH_CALL_ON_EACH_PATH, unsandboxed=True))
    assert unconfined_outcomes["os.rename('other', p) on 'new/'"] == [False, []]
    assert json.loads(await sandbox.run_python(EACH_CALL_ON_EACH_PATH, write=["."])) == unconfined_outcomes


async def test_trailing_slash_does_not_follow_symlink_out_of_grant(sandbox):
    sandbox.write_files("out/a", "private/a")
    (sandbox.project / "out/link").symlink_to("../private")
    attempts = [f"os.open('out/link{end}', {flags})" for end in ("/", "/.", "/..") for flags in (0, os.O_NOFOLLOW)]
    attempts += ["os.open('out/..', 0)", "os.rename('out/link/', 'out/b')", "os.chmod('out/link/', 0o777)"]
    assert await sandbox.filter_allowed(attempts, write=["out"]) == []


async def test_fifo_open_blocks_until_other_end_opens(sandbox):
    code = """
        import signal, threading
        os.mkfifo(pipe := scratch / "pipe")
        threading.Timer(0.05, lambda: print(pipe.read_text())).start()
        signal.alarm(10)
        pipe.write_text("piped")
    """
    assert await sandbox.run_python(code, read=["."]) == "piped"


async def test_dev_stdout_resolves_to_unlinked_file(sandbox):
    code = """
        with __import__("tempfile").TemporaryFile() as file:
            subprocess.run("echo captured > /dev/stdout", shell=True, stdout=file)
            print(os.pread(file.fileno(), 99, 0), os.listdir(scratch))
    """
    assert await sandbox.run_python(code, read=["."]) == "b'captured\\n' []"


async def test_o_tmpfile_under_grant_fails_with_eopnotsupp(sandbox):
    code = """
        os.open(scratch, os.O_TMPFILE | os.O_RDWR)
        try:
            os.open(".", os.O_TMPFILE | os.O_RDWR)
        except OSError as error:
            print(error.strerror)
    """
    assert await sandbox.run_python(code, write=["."]) == "Operation not supported"


async def test_extracting_archive_leaves_scratch_directory_writable(sandbox):
    script = "cd; mkdir a; touch a/file; chmod 555 a; tar cf - -C a . | tar xpf - && ls && stat -c %a ."
    process = await start(["bash", "-c", script], sandbox.base_sandbox)
    assert await process.communicate() == (b"a\nfile\n755\n", b"")
    process.end()


async def test_shared_memory_allows_files_but_not_directories(sandbox):
    expected = ["open('/dev/shm/toolcrib-test', 'w')", "open('/dev/shm/toolcrib-test')"]
    assert await sandbox.filter_allowed([*expected, "os.mkdir('/dev/shm/toolcrib-directory')"], read=["."]) == expected


async def test_granted_shared_memory_file_is_not_redirected(sandbox):
    file = f"/dev/shm/toolcrib-test-{os.urandom(8).hex()}"
    await sandbox.run_python(f"open({file!r}, 'w')", write=[file])
    assert os.path.exists(file)
    os.unlink(file)


async def test_default_acl_overrides_umask(sandbox):
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", tag, 7, -1) for tag in (1, 4, 32))
    try:
        os.setxattr(sandbox.project, "system.posix_acl_default", acl)
    except OSError:
        pytest.skip("this file system has no ACLs")
    await sandbox.run_python("os.umask(0o077); open('shared', 'w')", write=["."])
    assert (sandbox.project / "shared").stat().st_mode & 0o777 == 0o666
