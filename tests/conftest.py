"""Every test gets a temporary project, user space and home directory."""

import json
import os
import signal
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from tests.slow_tests import is_slow_path, mark_slow_tests
from toolcrib import Crib

# Taken before HOME moves, so that the model and the packages are downloaded once.
_SHARED_CACHES = {"HF_HOME": Path.home() / ".cache/huggingface", "UV_CACHE_DIR": Path.home() / ".cache/uv"}
# With these set, a test would edit the real settings of whoever runs it.
_CLIENT_RELOCATING_VARIABLES = (
    "XDG_CONFIG_HOME",
    "CLAUDE_CONFIG_DIR",
    "CODEX_HOME",
    "GEMINI_CLI_HOME",
    "OPENCODE_CONFIG",
    "OPENCODE_CONFIG_DIR",
)
# A shell's background job ignores SIGINT, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
TOOLCRIB = str(Path(sys.executable).with_name("toolcrib"))


def pytest_ignore_collect(collection_path, config):
    # Importing the slow modules takes a large part of the fast subset's time. None leaves the decision to pytest.
    return True if config.option.markexpr == "not slow" and is_slow_path(collection_path) else None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    mark_slow_tests(items)


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """The user space. Embeddings are off, unless a test asks for `embeddings`."""
    user_space = tmp_path / "home" / ".ai"
    user_space.mkdir(parents=True)
    (user_space / "config.toml").write_text('[search]\nmodel = ""\n')
    for name, directory in _SHARED_CACHES.items():
        monkeypatch.setenv(name, os.environ.get(name, str(directory)))
    monkeypatch.setenv("HOME", str(user_space.parent))
    monkeypatch.setenv("TOOLCRIB_HOME", str(user_space))
    for name in ("PYTHONDONTWRITEBYTECODE", *_CLIENT_RELOCATING_VARIABLES):
        monkeypatch.delenv(name, raising=False)
    return user_space


@pytest.fixture
def embeddings(home):
    """The default model."""
    (home / "config.toml").write_text("")


@pytest.fixture
def configure(home):
    """A function that appends TOML to the user's settings."""

    def append_settings(text):
        with (home / "config.toml").open("a") as file:
            file.write(text + "\n")

    return append_settings


@pytest.fixture
def project(tmp_path):
    directory = tmp_path / "my project"
    (directory / ".ai").mkdir(parents=True)
    return directory


@pytest.fixture
def crib(project):
    with Crib(project) as instance:
        yield instance


@pytest.fixture
def cli(project):
    """Runs the real command. Returns the process, with `.json` where `--json` was passed."""

    def run_command(*arguments, check=True, stdin="", cwd=project, **env):
        argv = [TOOLCRIB, *map(str, arguments)]
        process = subprocess.run(argv, cwd=cwd, env=os.environ | env, input=stdin, capture_output=True, text=True)
        assert not check or process.returncode == 0, process.stdout + process.stderr
        assert 'Traceback (most recent call last):\n  File "' + TOOLCRIB not in process.stderr, process.stderr
        process.json = json.loads(process.stdout) if "--json" in argv else None
        return process

    return run_command


@pytest.fixture
def connect(project):
    """`async with connect(*flags, **client_options) as client`: a real client of `toolcrib serve` over stdio."""

    @asynccontextmanager
    async def open_client(*flags, env=None, **options):
        args = ["serve", "--project", str(project), *flags]
        server = StdioServerParameters(command=TOOLCRIB, args=args, env=os.environ | (env or {}))
        async with Client(server, **options) as client:
            yield client

    return open_client


@pytest.fixture(params=["auto", "legacy"])
def mode(request):
    """Each protocol generation, as the client's `mode`."""
    return request.param
