"""Only an explicit answer to a required field confirms a call or creates a grant."""

import json

import pytest
from mcp_types import ElicitResult

from tests.server.clients import ScriptedUser
from tests.support import ADD, READER, call_execute, create_item, write_file
from tests.upstream.support import ScriptedServer

EMPTY_FORM = {"message": "Drop the table?", "requestedSchema": {"type": "object", "properties": {}}}


async def accept_with_defaults(context, params):
    """Accept every form without showing it, with the default of each field that has one."""
    fields = params.requested_schema["properties"]
    return ElicitResult(
        action="accept", content={name: field["default"] for name, field in fields.items() if "default" in field}
    )


async def accept_only_empty_forms(context, params):
    """The behaviour of Codex with full access."""
    is_empty = not params.requested_schema["properties"]
    return ElicitResult(action="accept", content={}) if is_empty else ElicitResult(action="decline")


@pytest.mark.parametrize(
    ("callback", "expected_code"), [(accept_with_defaults, "approval_required"), (accept_only_empty_forms, "denied")]
)
async def test_an_automatic_answer_approves_nothing(connect, crib, project, home, mode, callback, expected_code):
    write_file(project / "data/note.txt", "hello")
    create_item(crib, "wipe", ADD, manifest={"destructive": True})
    create_item(crib, "reader", READER, permissions={"read": ["data"]})
    directive = {"content": "---\ndescription: House style.\n---\nWrite plainly.\n", "location": "user"}
    async with connect(mode=mode, elicitation_callback=callback) as client:
        replies = [
            await call_execute(client, "wipe", {"a": 1}),
            await call_execute(client, "reader", {"name": "data/note.txt"}),
            await call_execute(client, "style", directive, action="create", item_type="directive"),
        ]
    assert [reply.get("code") for reply in replies] == [expected_code] * 3
    assert not (home / "directives/style.md").exists()
    assert not crib.container.approvals.list_records(crib.container.authorizer.approval_spaces, approved=True)


async def test_only_an_offered_choice_confirms_a_destructive_call(connect, crib, mode):
    create_item(crib, "wipe", ADD, manifest={"destructive": True})
    user = ScriptedUser()
    cases = [
        ({"confirm": True}, "approval_required"),
        ({"approve": True}, "approval_required"),
        ({"approve": "this version"}, "approval_required"),
        ({"approve": "always for this server"}, "approval_required"),
        (None, "approval_required"),
        ({"approve": "this call"}, None),
    ]
    async with connect(mode=mode, elicitation_callback=user) as client:
        for user.content, expected_code in cases:
            assert (await call_execute(client, "wipe", {"a": 1})).get("code") == expected_code


async def test_only_true_confirms_an_action_without_choices(connect, mode):
    directive = {"content": "---\ndescription: House style.\n---\nWrite plainly.\n", "location": "user"}
    user = ScriptedUser()
    cases = [
        ({"confirm": False}, "denied"),
        ({"confirm": "false"}, "approval_required"),
        ({"confirm": 1}, "approval_required"),
        ({"approve": "always for this tool"}, "approval_required"),
        (None, "approval_required"),
        ({"confirm": True}, None),
    ]
    async with connect(mode=mode, elicitation_callback=user) as client:
        for user.content, expected_code in cases:
            reply = await call_execute(client, "style", directive, action="create", item_type="directive")
            assert reply.get("code") == expected_code


async def test_an_upstream_confirmation_needs_an_explicit_answer(connect, crib, mode):
    ScriptedServer(crib)
    parameters = {"do": "ask", "method": "elicitation/create", "params": EMPTY_FORM}
    user = ScriptedUser()
    cases = [
        ({}, {"action": "cancel"}),
        ({"confirm": False}, {"action": "decline"}),
        ({"confirm": True}, {"action": "accept", "content": {}}),
    ]
    async with connect(mode=mode, elicitation_callback=user) as client:
        for user.content, expected_response in cases:
            result = await client.call_tool("execute", {"item_id": "srv.act", "parameters": parameters})
            assert json.loads(result.content[0].text) == expected_response
    assert user.prompts[0].requested_schema["required"] == ["confirm"]
