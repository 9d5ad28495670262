"""A grant on a directory excludes credential files at any depth."""

import os
import re

import pytest

from tests.sandbox.conftest import newest_landlock_only
from tests.support import READER, approve_pending, assert_raises_code, create_item, write_file
from tests.swarm.support import ClaimedTask, post_task
from toolcrib.runners.sandbox import start
from toolcrib.runners.sandbox.supervisor import seatbelt

CREDENTIAL_FILES = ["apps/api/.env", ".envrc", ".npmrc", "deploy/id_rsa", "a/b/c/.env.local", "ops/.aws/credentials"]
ORDINARY_FILES = ["apps/api/.env.example", "deploy/id_rsa.pub", "docs/credentials", ".env/lib/module.py"]


@pytest.mark.parametrize("name", CREDENTIAL_FILES)
def test_script_cannot_read_credential_file_under_project_grant(crib, project, name):
    write_file(project / name, "private")
    write_file(project / "apps/api/main.py", "public")
    create_item(crib, "reader", READER, permissions={"read": ["."]})
    approve_pending(crib)
    assert crib.execute("reader", {"name": "apps/api/main.py"}) == {"result": "public"}
    with assert_raises_code("denied") as caught:
        crib.execute("reader", {"name": name})
    assert caught.value.details["add"] == {"read": [name]}


@pytest.mark.parametrize("kind", ["read", "write"])
async def test_only_ordinary_and_named_files_are_readable(sandbox, kind):
    sandbox.write_files(*CREDENTIAL_FILES, *ORDINARY_FILES, "named/.env")
    expected = [f"open({name!r})" for name in (*ORDINARY_FILES, "named/.env")]
    flags = (os.O_RDONLY, os.O_RDONLY | os.O_CREAT, os.O_RDWR, os.O_WRONLY | os.O_APPEND)
    attempts = [f"os.open({name!r}, {flag})" for name in CREDENTIAL_FILES for flag in flags]
    attempts.append("open(f'/proc/self/fd/{os.open(\"deploy/id_rsa\", os.O_PATH)}')")
    assert await sandbox.filter_allowed([*expected, *attempts], **{kind: [".", "named/.env"]}) == expected


async def test_credential_file_created_after_start_is_denied(sandbox):
    sandbox.write_files("apps/api/main.py")
    code = "print(flush=True); input(); print([succeeds(lambda: open(f'apps/api/{n}')) for n in ('.env', 'new.py')])"
    process = await sandbox.start_python(code, read=["."])
    await process.stdout.readline()
    sandbox.write_files("apps/api/.env", "apps/api/new.py")
    assert (await process.communicate(b"\n"))[0] == b"[False, True]\n"


async def test_write_grant_cannot_move_link_or_create_credential_file(sandbox):
    sandbox.write_files(*CREDENTIAL_FILES, "plain/credentials")
    attempts = [
        *("os.rename('apps/api/.env', 'apps/api/a')", "os.link('apps/api/.env', 'b')", "os.unlink('deploy/id_rsa')"),
        *("os.rename('apps', scratch / 'apps')", "os.rename('ops/.aws', 'ops/aws')", "os.rename('plain', '.aws')"),
        *("(os.symlink('deploy/id_rsa', 'c'), open('c'))", "open('plain/.envrc', 'w')"),
        "(os.mkdir(scratch / 'd'), syscall('renameat2', -100, bytes(scratch / 'd'), -100, b'deploy', 2))",
    ]
    expected = ["os.rename('plain', 'renamed')", "os.mkdir('renamed/.env')", "open(scratch / '.env', 'w')"]
    assert await sandbox.filter_allowed([*attempts, *expected], write=["."]) == expected


@newest_landlock_only
async def test_symlinked_credential_file_is_denied(sandbox):
    sandbox.write_files("dotfiles/npmrc", "dotfiles/aws/credentials", "dotfiles/aws/config", "shared/api")
    for link, target in {".npmrc": "dotfiles/npmrc", ".aws": "dotfiles/aws", "shared/.env": "api"}.items():
        (sandbox.project / link).symlink_to(target)
    attempts = [f"open({name!r})" for name in (".aws/config", ".aws/credentials", "dotfiles/npmrc", "shared/.env")]
    assert await sandbox.filter_allowed(attempts, read=["."]) == attempts[:1]
    assert await sandbox.filter_allowed(attempts[-1:], read=[".", "shared/.env"]) == attempts[-1:]


@newest_landlock_only
async def test_installed_package_may_contain_credential_file_names(sandbox):
    sandbox.write_files("node_modules/server/test/key.pem")
    attempts = ["open('node_modules/server/.env', 'w')", "shutil.rmtree('node_modules')"]
    assert await sandbox.filter_allowed(attempts, write=["."]) == attempts


@newest_landlock_only
async def test_changing_the_path_during_open_never_reads_credential_file(sandbox):
    sandbox.write_files("apps/.env")
    code = """
        import threading
        path, libc = ctypes.create_string_buffer(16), ctypes.CDLL(None)
        def alternate_path():
            while True:
                for value in (b"/etc/passwd\\0", b"apps/.env\\0"):
                    ctypes.memmove(path, value, len(value))
        threading.Thread(target=alternate_path, daemon=True).start()
        contents = set()
        for _ in range(1000):
            if (descriptor := libc.open(path, os.O_RDONLY)) >= 0:
                contents.add(os.read(descriptor, 7))
                os.close(descriptor)
        print(b"private" in contents)
    """
    assert await sandbox.run_python(code, read=["."]) == "False"


async def test_shell_features_and_project_programs_work_under_a_grant(sandbox):
    sandbox.write_files("build/.env")
    script = """
        set -eu
        printf '#!/bin/sh\\necho built' > build/run; chmod +x build/run; build/run
        diff <(echo a) <(echo a); echo piped | cat /dev/stdin; cat /dev/null
        head -c 3 /dev/urandom | wc -c; grep -c MemTotal /proc/meminfo
        mkfifo ~/fifo; echo named > ~/fifo & cat ~/fifo
    """
    process = await start(["bash", "-c", script], sandbox.with_permissions(write=["."]))
    assert await process.communicate() == (b"built\npiped\n3\n1\nnamed\n", b"")


@newest_landlock_only
async def test_supervisor_opens_nothing_of_another_process(sandbox):
    sandbox.write_files("src/main.py")
    read_end, write_end = os.pipe()
    expected = ["open('/proc/mounts')", "open('/proc/self/environ')"]
    attempts = [f"open('/proc/{os.getpid()}/{name}')" for name in ("environ", f"fd/{read_end}")]
    with open(read_end), open(write_end, "w"):
        assert await sandbox.filter_allowed([*expected, *attempts], read=[".", "/proc"]) == expected


def test_swarm_tools_cannot_read_nested_credential_file(crib, project):
    write_file(project / "apps/api/.env", "TOKEN=private")
    write_file(project / "apps/api/main.py", "TOKEN=public")
    with assert_raises_code("approval_required"):
        post_task(crib, assign_to="forge", workspace=".")
    approve_pending(crib)
    forge = ClaimedTask(crib, "forge", workspace=".")
    assert forge("shell", command="grep -rh TOKEN apps")["stdout"] == "TOKEN=public\n"
    for tool, arguments in (("read_file", {}), ("write_file", {"content": ""})):
        with assert_raises_code("denied", "protected"):
            forge(tool, path="apps/api/.env", **arguments)


@newest_landlock_only
def test_supervisor_and_seatbelt_profile_agree_with_classifier(sandbox):
    from toolcrib.runners.sandbox.grants import build_path_policy
    from toolcrib.secrets.classifier import CREDENTIAL_FILE_EXCEPTIONS, CREDENTIAL_FILE_PATTERNS, is_credential_file

    granted_sandbox = sandbox.with_permissions(read=["."])
    policy = build_path_policy(granted_sandbox.permissions, granted_sandbox.settings, sandbox.project)
    profile = seatbelt.build_profile(granted_sandbox.build_plan(["true"])["confinement"], [])
    filters = profile.partition("(require-any")[2].partition("(require-not (require-any")[::2]
    included, excluded = ("|".join(re.findall(r'\(regex "(.*?)"\)', text)) for text in filters)
    globs = (*CREDENTIAL_FILE_PATTERNS, *CREDENTIAL_FILE_EXCEPTIONS)
    names = [glob.replace("*", filler) for glob in globs for filler in ("", "x", ".env", "a/b")]
    for name in (variant for base in names for variant in (base, base.upper(), f"x{base}", f"{base}.example")):
        path = f"{sandbox.project}/nested/{name}"
        assert policy.can_read(path) != is_credential_file(path), name
        assert bool(re.search(included, path) and not re.search(excluded, path)) == is_credential_file(path), name
