import os
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.conftest import TOOLCRIB
from tests.support import approve_pending, create_item


@pytest.fixture
def add_upstream(crib):
    """A function that adds and approves the complete server under a name."""

    def add_server(name="complete"):
        script = str(Path(__file__).with_name("complete_server.py"))
        config = {"transport": "stdio", "command": sys.executable, "args": [script], "pinned": False}
        create_item(crib, name, manifest={"tool_type": "mcp_server", "description": "Fixtures.", "config": config})
        approve_pending(crib, name)

    return add_server


@pytest.fixture
def agents(crib):
    return crib.container.agents


@pytest.fixture
def start_http_server(project):
    """A function that starts `toolcrib serve --http` with extra flags, and returns the process with its `url`."""
    servers = []

    def start_server(*flags):
        command = [TOOLCRIB, "serve", "--project", str(project), "--http", "--port", "0", *flags]
        servers.append(server := subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ))
        server.url = server.stderr.readline().split()[-1]
        return server

    yield start_server
    for server in servers:
        server.terminate()
        assert "Traceback" not in server.communicate(timeout=20)[1]


@pytest.fixture
def create_token(crib):
    return lambda *arguments: crib.container.tokens.create_token(*arguments).token


@pytest.fixture
def connect_http():
    """`async with connect_http(url, token, **client_options) as client`."""

    @asynccontextmanager
    async def open_client(url, token, **options):
        http_client = httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=60, trust_env=False)
        async with http_client, Client(streamable_http_client(url, http_client=http_client), **options) as client:
            yield client

    return open_client
