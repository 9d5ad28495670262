"""A grant on a path covers only that path."""

import os
import time
from dataclasses import replace

from tests.sandbox.conftest import newest_landlock_only
from toolcrib.runners.sandbox import start

PROTECTED_PATHS = [
    ".git/config",
    ".git/hooks/pre-commit",
    ".ai/tools/x.py",
    ".mcp.json",
    ".vscode/mcp.json",
    ".opencode/a.json",
]


async def test_read_grant_covers_its_path_and_no_sibling(sandbox):
    sandbox.write_files("data/deep/a", "data-private/a", "one", "two")
    (sandbox.project / "data/out").symlink_to(sandbox.project / "two")
    expected = ["open('data/deep/a')", "os.listdir('data')", "os.listdir('data/')", "open('one')"]
    denied = ["open('data-private/a')", "open('two')", "open('data/out')", "open('data/../two')", "os.listdir('.')"]
    assert await sandbox.filter_allowed([*expected, *denied, "open('data/new', 'w')"], read=["data", "one"]) == expected


async def test_write_grant_allows_common_operations_in_project_root(sandbox):
    sandbox.write_files(".env", "old.txt", *PROTECTED_PATHS)
    code = """
        import tempfile
        os.umask(0o027)
        Path("report.md").write_text("new")
        os.makedirs("a/b")
        shutil.copy2("old.txt", "a/b/copy.txt")
        shutil.copytree("a", "c")
        shutil.rmtree("a")
        with tempfile.NamedTemporaryFile("w", dir=".", delete=False) as temporary_file:
            temporary_file.write("edited")
        os.replace(temporary_file.name, "old.txt")
        subprocess.run(["sed", "-i", "s/edited/twice/", "old.txt"], check=True)
        os.symlink("report.md", "link")
        with open("link", "a") as file:
            file.write("er")
        os.utime("report.md", (5, 5))
        (scratch / "made").write_text("in scratch")
        shutil.move(scratch / "made", "made")
        with tempfile.TemporaryFile(dir=".") as unnamed_file:
            unnamed_file.write(b".")
        print(Path("old.txt").read_text(), Path("link").read_text(), Path("made").read_text())
    """
    assert await sandbox.run_python(code, write=["."]) == "twice newer in scratch"
    status = (sandbox.project / "report.md").stat()
    assert (status.st_mode & 0o777, status.st_mtime) == (0o640, 5)
    assert (sandbox.project / "c/b/copy.txt").read_text() == "private"


async def test_write_grant_allows_creating_its_path(sandbox):
    expected = ["open('new.csv', 'w')", "open('new.csv')", "os.makedirs('out/charts')", "open('out/charts/a', 'w')"]
    assert await sandbox.filter_allowed([*expected, "open('out/b', 'w')"], write=["new.csv", "out/charts"]) == expected


async def test_directory_grant_excludes_credentials_and_executable_configuration(sandbox):
    sandbox.write_files(".env", ".env.local", ".env.example", "mine/mcp.json", *PROTECTED_PATHS)
    expected = ["open('.env.example')", "open('.git/config')", "open('.git/index', 'w')", "os.mkdir('.cursor')"]
    denied = [
        *("open('.env')", "open('.env.local')", "open('./mine/../.env')", "os.link('.env', 'a')"),
        *("os.rename('.env', 'b')", "os.rename('.env', 'mine/b')", "(os.symlink('.env', 'c'), open('c'))"),
        *(
            f"open({path!r}, 'w')"
            for path in (*PROTECTED_PATHS, ".env.production", ".cursor/mcp.json", ".git/commondir")
        ),
        *(f"os.{change}" for path in PROTECTED_PATHS for change in (f"unlink({path!r})", f"chmod({path!r}, 0o777)")),
        *("os.rename('.git', 'd')", "os.link('.git/config', 'e')", "os.rename('mine', '.gemini')"),
        *("os.symlink('mine', '.codex')", "os.mkdir('.ai/more')", "os.rename('mine/mcp.json', '.mcp.json')"),
    ]
    assert await sandbox.filter_allowed([*expected, *denied], write=["."]) == expected


async def test_worktree_git_file_cannot_be_modified(sandbox):
    sandbox.write_files(".git", "other")
    attempts = ["open('.git', 'w')", "os.rename('other', '.git')", "os.link('.git', 'a')", "os.unlink('.git')"]
    assert await sandbox.filter_allowed(attempts, write=["."]) == []


async def test_granted_file_can_be_replaced_but_granted_directory_cannot_be_moved(sandbox):
    sandbox.write_files("report", "out/.env")
    expected = ["(open(scratch / 'new', 'w'), os.replace(scratch / 'new', 'report'))", "os.unlink('report')"]
    assert (
        await sandbox.filter_allowed([*expected, "os.rename('out', scratch / 'out')"], write=["report", "out"])
        == expected
    )


async def test_exact_grant_opens_protected_path(sandbox):
    sandbox.write_files(".env", *PROTECTED_PATHS)
    expected = ["open('.env')", "open('.git/hooks/pre-commit', 'w')"]
    permissions = {"read": [".env"], "write": [".git", ".git/hooks"]}
    assert await sandbox.filter_allowed([*expected, "open('.git/config', 'w')"], **permissions) == expected


async def test_symlinked_or_later_created_credential_file_is_denied(sandbox):
    sandbox.write_files("config/secrets", "config/plain")
    (sandbox.project / ".env").symlink_to("config/secrets")
    assert await sandbox.filter_allowed(["open('config/secrets')", "open('config/plain')"], read=["."]) == [
        "open('config/plain')"
    ]
    code = "print(flush=True); input(); print(succeeds(lambda: open('.env.later')), succeeds(lambda: open('later')))"
    process = await sandbox.start_python(code, read=["."])
    await process.stdout.readline()
    sandbox.write_files(".env.later", "later")
    assert (await process.communicate(b"\n"))[0] == b"False True\n"


async def test_no_grant_opens_the_settings_state_or_cache(sandbox):
    settings = sandbox.base_sandbox.settings
    files = [settings.config_file, settings.state_directory / "key", settings.cache_directory / "index"]
    for file in files:
        file.write_text("")
    attempts = [*(f"open('{file}')" for file in files), f"os.listdir('{settings.state_directory}')"]
    attempts += [f"os.rename('{settings.home}', 'moved')", f"os.mkdir('{settings.home}/tools')"]
    assert await sandbox.filter_allowed(attempts, write=[str(settings.home.parent)], read=[*map(str, files)]) == []


async def test_symlink_swapped_in_after_grant_is_not_followed(sandbox):
    sandbox.write_files("data/sub/a", "private/sub/a")
    granted_sandbox = sandbox.with_permissions(read=["data"])
    (sandbox.project / "data").rename(sandbox.project / "was")
    (sandbox.project / "data").symlink_to("private")
    process = await start(["cat", "data/sub/a"], granted_sandbox)
    assert (await process.communicate())[0] == b""
    assert process.returncode == 1


async def test_symlink_race_never_modifies_file_outside_grant(sandbox):
    sandbox.write_files("out/inside", "outside")
    initial_status = os.stat(sandbox.project / "outside")
    code = """
        import threading
        def swap():
            while True:
                for target in ("inside", "../outside"):
                    os.symlink(target, "out/next")
                    os.replace("out/next", "out/link")
        threading.Thread(target=swap, daemon=True).start()
        for _ in range(300):
            succeeds(lambda: os.chmod("out/link", 0o700))
            succeeds(lambda: open("out/link", "w").close())
    """
    await sandbox.run_python(code, write=["out"])
    assert os.stat(sandbox.project / "outside").st_ctime_ns == initial_status.st_ctime_ns


async def test_git_can_commit(sandbox):
    async def run_git(granted_sandbox, *arguments):
        process = await start(
            ["git", "-c", "user.name=A", "-c", "user.email=a@example.com", *arguments], granted_sandbox
        )
        stdout, stderr = await process.communicate()
        assert process.returncode == 0, stderr
        return stdout

    sandbox.write_files("src/a.py")
    await run_git(sandbox.with_permissions(unsandboxed=True), "init")
    await run_git(sandbox.with_permissions(write=["."]), "add", ".")
    await run_git(sandbox.with_permissions(write=["."]), "commit", "-m", "First")
    assert await run_git(sandbox.with_permissions(read=[".git"]), "log", "--format=%s") == b"First\n"


async def test_writable_path_allows_writing_and_executing(sandbox):
    workspace = sandbox.base_sandbox.settings.state_directory / "workspace"
    workspace.mkdir()
    script = "printf '#!/bin/sh\\necho ran' > run; chmod +x run; ./run; ls .."
    process = await start(
        ["bash", "-c", script], replace(sandbox.base_sandbox, writable_paths=[workspace]), cwd=workspace
    )
    stdout, stderr = await process.communicate()
    assert stdout == b"ran\n"
    assert b"Permission denied" in stderr


@newest_landlock_only
async def test_project_inside_program_installation_still_needs_grant(sandbox):
    sandbox.write_files("bin/tool", "share/data/text", "share/site/.env")
    (sandbox.project / "bin/tool").chmod(0o755)
    installation = sandbox.project
    sandbox.base_sandbox = replace(
        sandbox.base_sandbox, project=installation / "share/site", programs=[str(installation / "bin/tool")]
    )
    attempts = ["open('../data/text')", "open('.env')", "os.listdir()"]
    assert await sandbox.filter_allowed(attempts) == attempts[:1]


@newest_landlock_only
def test_new_executable_file_changes_pinned_paths(sandbox, monkeypatch):
    sandbox.write_files("build")
    granted_sandbox = sandbox.with_permissions(read=["."])
    plan = granted_sandbox.build_plan(["true"])
    assert str(sandbox.project / "build") not in granted_sandbox.list_pinned_paths(plan)
    (sandbox.project / "build").chmod(0o755)
    later = time.monotonic() + 1
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert str(sandbox.project / "build") in granted_sandbox.list_pinned_paths(plan)
