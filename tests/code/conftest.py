import pytest

from tests.support import approve_pending, create_item


@pytest.fixture
def run_code(crib):
    return lambda code: crib.execute("run_code", {"code": code})["result"]


@pytest.fixture
def echo_calls(crib):
    """Register the tool `echo`, and return the list that collects the arguments of its calls."""
    calls = []

    async def echo(**arguments):
        calls.append(arguments)
        return arguments

    crib.toolbox.register_tool("echo", "Give the arguments back.", {}, "owner", echo)
    return calls


@pytest.fixture
def save_workflow(crib):
    """Return a function that creates and approves a workflow."""

    def create_workflow(tool_id, code, tools=(), **overrides):
        defaults = {"executor": "code", "description": "A workflow.", "permissions": {"tools": list(tools)}}
        create_item(crib, tool_id, code, **defaults | overrides)
        approve_pending(crib, tool_id)

    return create_workflow
