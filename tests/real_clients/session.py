"""Runs one conversation of a real client, in a temporary home and with no network except the mock model."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.real_clients import network_namespace
from tests.real_clients.installation import BINARY_DIRECTORY
from tests.real_clients.model_server import ModelServer

_TIMEOUT_SECONDS = 240


class NamespaceError(Exception):
    """The client could not be started in a network namespace."""


class ClientSession:
    """A home and a project under `directory`, for `client` and the Toolcrib command `toolcrib`."""

    def __init__(self, client, toolcrib, directory):
        self.client = client
        self.home = directory / "home"
        self.project = directory / "project"
        self._toolcrib = toolcrib
        self._log_file = directory / "client.log"
        (directory / "tmp").mkdir(parents=True)
        (self.project / ".ai").mkdir(parents=True)
        node_directory = Path(shutil.which("node")).parent
        # Nothing is inherited, so neither a credential nor a setting of this machine reaches the client.
        self._environment = {
            "HOME": str(self.home),
            "TMPDIR": str(directory / "tmp"),
            "PATH": os.pathsep.join(map(str, [BINARY_DIRECTORY, node_directory, os.defpath])),
            "LANG": "C.UTF-8",
        }
        # Keyword search needs no download.
        settings_files = {".ai/config.toml": '[search]\nmodel = ""\n', **client.build_settings(self.project)}
        for name, text in settings_files.items():
            (self.home / name).parent.mkdir(parents=True, exist_ok=True)
            (self.home / name).write_text(text)
        self._run_command("git", "init", "--quiet")

    def run_toolcrib(self, *arguments):
        """Run the `toolcrib` command as the user, and return its standard output."""
        return self._run_command(self._toolcrib, *arguments)

    def run_conversation(self, script):
        """Run the client until the model has finished `script`, and return the client's first request with tools."""
        with self._start_client() as (process, listener), ModelServer(listener, self.client.api, script) as server:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_TIMEOUT_SECONDS)
            exit_code = process.returncode
        output = f"{self.client.name} (exit code {exit_code}) printed:\n{self._log_file.read_text()[-4000:]}"
        if server.script_error:
            server.script_error.add_note(output)
            raise server.script_error
        assert server.is_script_finished and exit_code == 0, output
        return server.first_request

    @contextmanager
    def _start_client(self):
        """Yield the client's process, and the socket on which it expects the model."""
        channel, child_channel = socket.socketpair()
        launcher = [sys.executable, "-I", network_namespace.__file__, str(child_channel.fileno())]
        with child_channel, self._log_file.open("w") as log:
            process = subprocess.Popen(
                [*launcher, *self.client.command],
                cwd=self.project,
                env=self._environment | self.client.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[child_channel.fileno()],
                start_new_session=True,
            )
        try:
            with channel:
                _, descriptors, _, _ = socket.recv_fds(channel, 1, 1)
            if not descriptors:
                process.wait()
                raise NamespaceError(f"cannot create a network namespace:\n{self._log_file.read_text()}")
            yield process, socket.socket(fileno=descriptors[0])
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()

    def _run_command(self, *command):
        options = {"cwd": self.project, "env": self._environment, "stdin": subprocess.DEVNULL}
        process = subprocess.run(command, capture_output=True, text=True, **options)
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout
