"""A real PostgreSQL server with pgvector. Use it with `from tests.postgres import postgres_url`."""

import os
import pwd
import socket
import subprocess
import tempfile
import warnings
from contextlib import contextmanager
from pathlib import Path

import pytest

BINARY_DIRECTORY = Path(
    os.environ.get("TOOLCRIB_TEST_POSTGRES") or Path(__file__).parents[1] / ".venv/postgres/bin"
).absolute()
MISSING_MESSAGE = (
    f"no PostgreSQL in {BINARY_DIRECTORY}: "
    "run `micromamba create -p .venv/postgres -c conda-forge postgresql pgvector`, "
    "or set TOOLCRIB_TEST_POSTGRES to the directory that holds `initdb`"
)


def _get_user_options(directory):
    """Return the `subprocess` options for an unprivileged user, because PostgreSQL refuses to run as root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    os.chown(directory, nobody.pw_uid, nobody.pw_gid)
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def _find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def start_postgres():
    """Yield the server's URL. The benchmarks use this outside pytest."""
    with tempfile.TemporaryDirectory(prefix="toolcrib-postgres-", dir="/tmp") as directory:
        options = {"cwd": directory, "env": {"LC_ALL": "C"}, "text": True, **_get_user_options(directory)}
        port, log = _find_free_port(), Path(directory, "log")

        def run_program(program, *arguments):
            process = subprocess.run([BINARY_DIRECTORY / program, *arguments], capture_output=True, **options)
            assert process.returncode == 0, process.stderr + (log.read_text() if log.exists() else "")

        run_program("initdb", "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync")
        flags = f"-h 127.0.0.1 -p {port} -k {directory} -c fsync=off -c max_connections=200"
        run_program("pg_ctl", "start", "-D", "data", "-l", log, "-o", flags, "--wait")
        try:
            server = f"postgresql://postgres@127.0.0.1:{port}"
            for database in ("template1", "postgres"):
                run_program("psql", f"{server}/{database}", "-c", "CREATE EXTENSION vector")
            yield f"{server}/postgres"
        finally:
            run_program("pg_ctl", "stop", "-D", "data", "-m", "immediate", "--wait")


@pytest.fixture(scope="session")
def postgres_url():
    """Yield a superuser's database URL on a loopback port. `vector` is installed there, and in any new database."""
    if not (BINARY_DIRECTORY / "initdb").exists():
        if os.environ.get("CI"):
            pytest.fail(MISSING_MESSAGE)
        warnings.warn(MISSING_MESSAGE, stacklevel=1)
        pytest.skip(MISSING_MESSAGE)
    with start_postgres() as url:
        yield url
