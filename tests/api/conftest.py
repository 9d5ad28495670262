import itertools

import pytest

from tests.api.servers import run_scripted_server
from tests.support import approve_pending, create_item
from toolcrib.toolbox.calls import Caller


@pytest.fixture
def server():
    with run_scripted_server() as api_server:
        yield api_server


@pytest.fixture
def create_api_tool(crib, server):
    """Return a factory of approved `api` tools. Each is returned as a function from arguments to its result."""
    tool_numbers = itertools.count()

    def create_tool(path, parameters=(), method="GET", permissions=None, **config):
        tool_id, url = f"api_{next(tool_numbers)}", path if "://" in path else server.url + path
        config |= {"method": method, "url_template": url}
        manifest = {"tool_type": "api", "description": "An API.", "config": config, "parameters": list(parameters)}
        create_item(crib, tool_id, manifest=manifest | {"permissions": permissions or {}})
        approve_pending(crib, tool_id)
        return lambda **arguments: crib.execute(tool_id, arguments)["result"]

    return create_tool


@pytest.fixture
def import_api(crib):
    """Return a function that imports a description and approves it."""

    def import_and_approve(source, **options):
        importer = crib.container.api_importer
        reply = crib.run_coroutine(importer.import_openapi(str(source), Caller(is_user=True), **options)).to_reply()
        approve_pending(crib, reply["id"])
        return reply

    return import_and_approve
