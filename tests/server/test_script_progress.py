"""A script's stderr reaches an MCP client as progress messages, and in a `running` reply."""

import pytest

from tests.support import approve_pending, call_execute, create_item

SOURCE = """#!/bin/bash
echo starting >&2
echo "using $TOKEN" >&2
sleep 60
"""


@pytest.mark.slow
async def test_stderr_lines_become_masked_progress(connect, crib, configure, project):
    configure("[replies]\nwait_seconds = 1")
    (project / ".env").write_text(f"TOKEN=ghp_{'a1B2' * 9}\n")
    create_item(crib, "talker", SOURCE, manifest={"description": "Report progress."}, permissions={"env": ["TOKEN"]})
    approve_pending(crib, "talker")
    messages = []

    async def record_progress(completed, total, message):
        messages.append(message)

    async with connect() as client:
        arguments = {"item_id": "talker"}
        for _ in range(30):
            reply = (await client.call_tool("execute", arguments, progress_callback=record_progress)).structured_content
            arguments = {"item_id": "wait_for_call", "parameters": {"handle": reply["handle"]}}
            if "using [secret TOKEN]" in messages:
                break
        assert "(using [secret TOKEN])" in reply["note"]
        assert messages.index("starting") < messages.index("using [secret TOKEN]")
        await call_execute(client, "cancel_call", {"handle": reply["handle"]})
