"""Lasting approvals over real connections: their lifetime, and that no tool call creates or widens one."""

import asyncio

import pytest

from tests.support import ADD, READER, call_execute, create_item, write_file
from tests.upstream.support import wait_until
from toolcrib.trust.decisions import ApprovalKind, ConfirmationScope

pytestmark = pytest.mark.slow


async def approve_for_connection(crib, client):
    """Make a call that needs a confirmation, and confirm it for the connection from this process."""
    service = crib.container.approval_service
    reply = await call_execute(client, "add", {"a": 1})
    request = service.get_pending_request("add", reply["details"]["waiting"][0]["id"])
    (record,) = crib.run_coroutine(service.approve_requests([request], scope=ConfirmationScope.CONNECTION))
    assert record.request.kind == ApprovalKind.CALLS


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_connection_confirmation_ends_with_its_connection(
    crib, connect, start_http_server, create_token, connect_http, transport
):
    create_item(crib, "add", ADD, manifest={"destructive": True})
    url, token = (start_http_server().url, create_token("shared")) if transport == "http" else (None, None)

    def open_client():
        return connect_http(url, token, mode="legacy") if url else connect()

    async with open_client() as second:
        async with open_client() as first:
            await approve_for_connection(crib, first)
            assert [(await call_execute(first, "add", {"a": a}))["result"] for a in (1, 2)] == [2, 3]
            assert (await call_execute(second, "add", {"a": 1}))["code"] == "approval_required"
        await asyncio.to_thread(wait_until, lambda: not crib.container.approval_service.list_records(approved=True))
        assert (await call_execute(second, "add", {"a": 1}))["code"] == "approval_required"


async def test_no_tool_call_creates_or_widens_an_approval(crib, connect, project):
    service = crib.container.approval_service
    write_file(project / "private.txt", "private")
    for tool_id in ("add", "other"):
        create_item(crib, tool_id, ADD, manifest={"destructive": True})
    skill_files = {"SKILL.md": "---\npermissions: {env: [KEY]}\n---\nReads.", "scripts/show.py": READER}
    create_item(crib, "pack", item_type="directive", files=skill_files)
    requests = [service.build_baseline_request({"read": ["data"]}), *service.list_pending_requests("pack")]
    crib.run_coroutine(service.approve_requests(requests, edits=True))
    claims = {"always": True, "scope": "server", "baseline": {"read": ["."]}, "approved": True}
    path_reader = "from pathlib import Path\n" + READER.replace("name: str", "name: Path")
    wider_skill = {"SKILL.md": "---\npermissions: {env: [KEY], read: ['.']}\n---\nReads."}

    async with connect() as client:
        await approve_for_connection(crib, client)
        approved_records = service.list_records(approved=True)
        assert len(approved_records) == 3
        assert await call_execute(client, "add", {"a": 1}) == {"result": 2}
        for tool_id, parameters, options in (
            ("baseline", {"content": READER, "permissions": {"read": ["."]}, "manifest": claims}, {"action": "create"}),
            ("show", {"content": path_reader, "description": "Read a file."}, {"action": "create"}),
            ("other", {"manifest": claims}, {"action": "update"}),
            ("pack", {"files": wider_skill}, {"action": "update", "item_type": "directive"}),
        ):
            assert "code" not in await call_execute(client, tool_id, parameters, **options)
        arguments = {"name": "private.txt"}
        calls = [("baseline", arguments), ("show", arguments), ("pack.show", arguments), ("other", {"a": 1})]
        # A repeated call is not an answer.
        for tool_id, parameters in calls * 2:
            assert (await call_execute(client, tool_id, parameters))["code"] == "approval_required", tool_id
        assert (await call_execute(client, "approve", claims))["code"] == "not_found"
        assert service.list_records(approved=True) == approved_records
