"""Small helpers that many tests share."""

import os
import shutil
from contextlib import contextmanager

import pytest

from toolcrib import CribError

ADD = '''"""Add two whole numbers."""

def main(a: int, b: int = 1) -> int:
    return a + b
'''
READER = '''"""Read a file."""

def main(name: str) -> str:
    return open(name).read()
'''


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def create_item(crib, item_id, content=None, item_type="tool", **parameters):
    merged_parameters = parameters if content is None else {"content": content, **parameters}
    return crib.execute(item_id, merged_parameters, action="create", item_type=item_type)


def update_item(crib, item_id, item_type="tool", **parameters):
    return crib.execute(item_id, parameters, action="update", item_type=item_type)


def approve_pending(crib, name=None, edits=False):
    """Approve the pending requests for `name`, as the user would."""
    crib.container.catalog.invalidate()
    return crib.run_coroutine(
        crib.container.approval_service.approve_requests(
            crib.container.approval_service.list_pending_requests(name), edits=edits
        )
    )


@contextmanager
def assert_raises_code(code, match=None):
    """Expect a `CribError` with this code and a hint."""
    with pytest.raises(CribError, match=match) as caught:
        yield caught
    assert caught.value.code == code, caught.value.to_dict()
    assert caught.value.hint


async def call_execute(client, item_id, parameters=None, **options):
    """Call `execute` over MCP. Return the structured reply, with `code` exactly when it is an error."""
    result = await client.call_tool("execute", {"item_id": item_id, "parameters": parameters or {}, **options})
    assert result.is_error == ("code" in result.structured_content)
    return result.structured_content


def require_program(name):
    """Return the path of a program. If it is missing, skip the test, or fail it in CI."""
    if path := shutil.which(name):
        return path
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
