import textwrap

import pytest

from tests.support import approve_pending, create_item


@pytest.fixture
def create_tool(crib):
    """Return a function that creates and approves a script and returns its caller. Keywords go to the manifest."""

    def create_and_approve(code, name="tool", **manifest):
        code = textwrap.dedent(code).lstrip("\n")
        content = code if code.startswith("#!") else '"""A test."""\n' + code
        create_item(crib, name, content, manifest={"description": "A test.", **manifest})
        approve_pending(crib)
        return lambda **arguments: crib.execute(name, arguments)

    return create_and_approve
