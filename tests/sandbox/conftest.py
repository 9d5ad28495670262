import json
import textwrap
from dataclasses import replace

import pytest

from toolcrib.runners.sandbox import Sandbox, start
from toolcrib.runners.sandbox.system import get_base_python
from toolcrib.secrets.store import SecretStore
from toolcrib.settings import Settings
from toolcrib.trust.permissions import resolve_permissions

PRELUDE = """
import ctypes, json, os, shutil, socket, subprocess, sys
from pathlib import Path
scratch = Path(os.environ["TOOLCRIB_SCRATCH"])
def succeeds(attempt):
    try:
        attempt()
    except OSError:
        return False
    return True
def syscall(name, *arguments):
    libc = ctypes.CDLL(None, use_errno=True)
    if (result := getattr(libc, name)(*(ctypes.c_long(a) if type(a) is int else a for a in arguments))) < 0:
        raise OSError(ctypes.get_errno(), name)
    return result
"""

# For a test that does not depend on the Landlock ABI version.
newest_landlock_only = pytest.mark.parametrize("sandbox", [99], indirect=True, ids=["newest"])


class SandboxHarness:
    """Runs Python in a sandbox, with the permissions given as keywords."""

    def __init__(self, base_sandbox):
        self.base_sandbox = base_sandbox
        self.project = base_sandbox.project

    def with_permissions(self, **permissions):
        resolved_permissions = resolve_permissions(
            permissions, self.project, SecretStore(self.base_sandbox.settings, self.project)
        )
        return replace(self.base_sandbox, permissions=list(resolved_permissions))

    def write_files(self, *names):
        for name in names:
            (self.project / name).parent.mkdir(parents=True, exist_ok=True)
            (self.project / name).write_text("private")

    async def start_python(self, code, **permissions):
        return await start(
            [get_base_python(), "-IS", "-c", PRELUDE + textwrap.dedent(code)], self.with_permissions(**permissions)
        )

    async def run_python(self, code, **permissions):
        process = await self.start_python(code, **permissions)
        try:
            stdout, stderr = await process.communicate()
        finally:
            process.end()
        self.stderr = stderr.decode()
        assert process.returncode == 0, self.stderr
        return stdout.decode().strip()

    async def filter_allowed(self, attempts, **permissions):
        """Return the expressions in `attempts` that raise no OSError in the sandbox."""
        code = f"print(json.dumps([text for text in {list(attempts)!r} if succeeds(lambda: eval(text))]))"
        return json.loads(await self.run_python(code, **permissions))


# Linux 5.14 has Landlock ABI 1, 6.1 has ABI 2 and 6.8 has ABI 4. Seccomp compensates for what each lacks.
@pytest.fixture(params=[1, 2, 4, 99], ids=["landlock-1", "landlock-2", "landlock-4", "newest"])
def sandbox(request, tmp_path_factory):
    # The path of a Unix socket must be short.
    directory = tmp_path_factory.mktemp("b")
    (directory / "project").mkdir()
    return SandboxHarness(Sandbox(Settings(directory / "home"), directory / "project", max_landlock_abi=request.param))
