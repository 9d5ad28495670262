"""The fixed directory and ports that the archived state refers to.

Approval ids, file names and signed manifests hold hashes of paths and URLs, so a placeholder cannot stand for them.
"""

import fcntl
import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.upstream.http_servers import AuthorizationServer, HttpMcpServer

ARCHIVE = Path(__file__).with_name("released_state.txt")
ROOT = Path("/tmp/toolcrib-compatibility")
PROJECT = ROOT / "shop"
HOME = ROOT / "home"
# Below the range of ephemeral ports.
REGISTRY_PORT, OAUTH_PORT = 18750, 18751
TOOLCRIB = str(Path(sys.executable).with_name("toolcrib"))
VARIABLES = {
    "HOME": str(HOME),
    "TOOLCRIB_HOME": str(HOME / ".ai"),
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
}


@contextmanager
def lock_root():
    """Give this process an empty `ROOT` and the ports, and exclude parallel test runs."""
    descriptor = os.open(ROOT.with_suffix(".lock"), os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o644)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        shutil.rmtree(ROOT, ignore_errors=True)
        ROOT.mkdir(mode=0o700)
        try:
            yield
        finally:
            shutil.rmtree(ROOT, ignore_errors=True)
    finally:
        os.close(descriptor)


def run_command(*arguments, cwd=PROJECT, check=True, **variables):
    """Run `toolcrib ARGUMENTS --json` and return its reply."""
    command = [TOOLCRIB, *map(str, arguments), "--json"]
    process = subprocess.run(command, cwd=cwd, env=os.environ | variables, input="", capture_output=True, text=True)
    assert not check or process.returncode == 0, process.stdout + process.stderr
    return json.loads(process.stdout)


@contextmanager
def start_server(*arguments):
    """Run a command that serves, and yield the first line that it prints."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([TOOLCRIB, *map(str, arguments)], cwd=ROOT, **options) as process:
        try:
            line = process.stdout.readline()
            assert "http://127.0.0.1:" in line, line
            yield line
        finally:
            process.terminate()


def serve_team_registry():
    return start_server("registry", "serve", "--database", ROOT / "team.db", "--port", REGISTRY_PORT)


@contextmanager
def serve_oauth_upstream():
    """Serve MCP behind OAuth on `OAUTH_PORT`, and yield the authorization server."""
    server = HttpMcpServer("modern")
    server.socket.close()
    server.socket = socket.create_server(("127.0.0.1", OAUTH_PORT))
    server.origin = f"http://127.0.0.1:{OAUTH_PORT}"
    server.config["url"] = f"{server.origin}/mcp"
    with server.serve_in_background():
        yield AuthorizationServer(server)
