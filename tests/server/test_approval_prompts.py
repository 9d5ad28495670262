"""Approving at the client's elicitation prompt."""

import pytest
from mcp.shared.exceptions import MCPError
from mcp_types import ElicitResult, ErrorData

from tests.server.clients import ScriptedUser
from tests.support import ADD, READER, call_execute, create_item, update_item, write_file

READ_ARGUMENTS = {"name": "data/note.txt"}
GRANT_CHOICES = ["this version", "later edits too"]


@pytest.fixture
def reader(crib, project):
    write_file(project / "data/note.txt", "hello")
    create_item(crib, "reader", READER, permissions={"read": ["data"]})


async def update_reader(client, **parameters):
    assert (await call_execute(client, "reader", parameters, action="update"))["status"] == "updated"


async def test_five_edits_prompt_once_and_widening_prompts_again(connect, project, mode):
    write_file(project / "data/note.txt", "hello")
    user = ScriptedUser(approve="later edits too")
    async with connect(mode=mode, elicitation_callback=user) as client:
        await call_execute(client, "reader", {"content": READER, "permissions": {"read": ["data"]}}, action="create")
        assert await call_execute(client, "reader", READ_ARGUMENTS) == {"result": "hello"}
        for count in range(1, 6):
            await update_reader(client, edits=[{"old": ".read()", "new": ".read() + '!'"}])
            assert await call_execute(client, "reader", READ_ARGUMENTS) == {"result": "hello" + "!" * count}
        assert len(user.prompts) == 1
        await update_reader(client, permissions={"read": ["data"], "network": ["localhost:1"]})
        assert "result" in await call_execute(client, "reader", READ_ARGUMENTS)
    first, second = user.prompts
    assert f"read {project}/data" in first.message
    assert first.requested_schema["properties"]["approve"]["enum"] == [*GRANT_CHOICES, "add to the project baseline"]
    assert second.requested_schema["properties"]["approve"]["enum"] == GRANT_CHOICES
    assert "connect to localhost:1 (new)" in second.message


async def test_this_version_asks_again_after_an_edit_and_shows_it(connect, reader, mode):
    user = ScriptedUser(approve="this version")
    async with connect(mode=mode, elicitation_callback=user) as client:
        assert (
            await call_execute(client, "reader", READ_ARGUMENTS)
            == await call_execute(client, "reader", READ_ARGUMENTS)
            == {"result": "hello"}
        )
        await update_reader(client, edits=[{"old": ".read()", "new": ".read().upper()"}])
        assert await call_execute(client, "reader", READ_ARGUMENTS) == {"result": "HELLO"}
    assert len(user.prompts) == 2
    assert "+    return open(name).read().upper()" in user.prompts[1].message


async def test_only_an_explicit_choice_approves(connect, reader, crib, mode):
    user = ScriptedUser()
    answers = [("decline", {}, "denied"), ("cancel", {}, "approval_required")]
    async with connect(mode=mode, elicitation_callback=user) as client:
        for user.action, user.content, code in [*answers, ("accept", {"approve": "no"}, "approval_required")]:
            reply = await call_execute(client, "reader", READ_ARGUMENTS)
            assert reply["code"] == code
            assert "toolcrib approve reader" in reply["hint"]
    assert len(user.prompts) == 3
    assert not crib.container.approvals.list_records(crib.container.authorizer.approval_spaces, approved=True)


async def test_a_client_without_elicitation_gets_the_command(connect, reader, cli, mode):
    async with connect(mode=mode) as client:
        reply = await call_execute(client, "reader", READ_ARGUMENTS)
        assert (reply["code"], reply["details"]["command"]) == ("approval_required", "toolcrib approve reader")
        cli("approve", "reader", "--yes")
        assert await call_execute(client, "reader", READ_ARGUMENTS) == {"result": "hello"}


async def test_a_client_that_fails_to_prompt_gets_the_command(connect, reader):
    async def fail_prompt(context, params):
        return ErrorData(code=-32603, message="no window")

    async with connect(mode="legacy", elicitation_callback=fail_prompt) as client:
        assert (await call_execute(client, "reader", READ_ARGUMENTS))["code"] == "approval_required"


async def test_an_edit_during_the_prompt_is_not_approved_by_it(connect, reader, crib, mode):
    messages = []

    async def answer_prompt(context, params):
        messages.append(params.message)
        if len(messages) == 1:
            update_item(crib, "reader", edits=[{"old": ".read()", "new": ".read() * 2"}])
        return ElicitResult(action="accept" if len(messages) == 1 else "decline", content={"approve": "this version"})

    async with connect(mode=mode, elicitation_callback=answer_prompt) as client:
        assert (await call_execute(client, "reader", READ_ARGUMENTS))["code"] == "denied"
    assert ["* 2" in message for message in messages] == [False, True]


async def test_nothing_outside_the_sandbox_is_prompted_for(connect, crib, mode):
    create_item(crib, "free", ADD, permissions={"unsandboxed": True})
    server = {"tool_type": "mcp_server", "description": "Any.", "config": {"transport": "stdio", "command": "true"}}
    create_item(crib, "server", manifest=server)
    user = ScriptedUser()
    async with connect(mode=mode, elicitation_callback=user) as client:
        for name in ("free", "server.tool"):
            assert (await call_execute(client, name, {"a": 1}))["code"] == "approval_required"
    assert user.prompts == []


async def test_bound_and_http_connections_are_never_prompted(
    connect, reader, agents, start_http_server, connect_http, create_token, mode
):
    agents.register_agent("helper")
    user = ScriptedUser()
    options = {"mode": mode, "elicitation_callback": user}
    for connection in (
        connect("--agent", "helper", **options),
        connect_http(start_http_server().url, create_token("owner"), **options),
    ):
        async with connection as client:
            assert (await call_execute(client, "reader", READ_ARGUMENTS))["code"] == "approval_required"
    assert user.prompts == []


async def test_an_ask_rule_or_a_destructive_tool_is_confirmed_for_each_call(connect, crib, configure, mode):
    configure('[rules]\nask = ["add"]')
    create_item(crib, "add", ADD)
    create_item(crib, "wipe", ADD, manifest={"destructive": True})
    user = ScriptedUser(approve="this call")
    async with connect(mode=mode, elicitation_callback=user) as client:
        for name in ("add", "add", "wipe", "wipe"):
            assert await call_execute(client, name, {"a": 41}) == {"result": 42}
        user.action = "decline"
        assert (await call_execute(client, "wipe", {"a": 41}))["code"] == "denied"
    assert len(user.prompts) == 5
    assert all(
        '"a": 41' in prompt.message and prompt.requested_schema["required"] == ["approve"] for prompt in user.prompts
    )


async def test_a_lasting_choice_covers_the_connection_or_the_tool(connect, crib, mode):
    create_item(crib, "wipe", ADD, manifest={"destructive": True})
    user = ScriptedUser()
    for choice, expected_prompt_count in (("this connection", 1), ("always for this tool", 2)):
        user.content = {"approve": choice}
        async with connect(mode=mode, elicitation_callback=user) as client:
            for number in range(3):
                assert await call_execute(client, "wipe", {"a": number}) == {"result": number + 1}
        assert len(user.prompts) == expected_prompt_count
    assert crib.execute("wipe", {"a": 41})["result"] == 42
    field = user.prompts[0].requested_schema["properties"]["approve"]
    assert field["enum"] == ["this call", "this connection", "always for this tool"]


async def test_the_terminal_confirms_for_the_connection_of_a_client_without_elicitation(connect, crib, cli):
    create_item(crib, "wipe", ADD, manifest={"destructive": True})
    async with connect() as client:
        assert (await call_execute(client, "wipe", {"a": 1}))["code"] == "approval_required"
        assert "[c] this connection" in cli("approve", "wipe", stdin="c\n").stderr
        assert await call_execute(client, "wipe", {"a": 2}) == {"result": 3}
        assert cli("run", "wipe", "a=2", "--json", check=False).json["code"] == "approval_required"


async def test_the_baseline_choice_covers_other_tools(connect, reader, crib, project):
    create_item(crib, "second_reader", READER, permissions={"read": ["data/note.txt"]})
    user = ScriptedUser(approve="add to the project baseline")
    async with connect(elicitation_callback=user) as client:
        for tool_id in ("reader", "second_reader"):
            assert await call_execute(client, tool_id, READ_ARGUMENTS) == {"result": "hello"}
    [prompt] = user.prompts
    assert f"write in this project may read {project}/data" in prompt.message


async def test_a_directive_for_the_user_space_is_confirmed(connect, home, mode):
    parameters = {"content": "---\ndescription: House style.\n---\nWrite plainly.\n", "location": "user"}
    user = ScriptedUser("decline", confirm=True)
    async with connect(mode=mode, elicitation_callback=user) as client:
        assert (await call_execute(client, "style", parameters, action="create", item_type="directive"))[
            "code"
        ] == "denied"
        assert not (home / "directives/style.md").exists()
        user.action = "accept"
        assert (await call_execute(client, "style", parameters, action="create", item_type="directive"))[
            "status"
        ] == "created"
    assert "Write plainly." in user.prompts[1].message


async def test_a_response_counts_only_with_the_request_state_of_its_prompt(connect, reader):
    arguments = {"item_id": "reader", "parameters": READ_ARGUMENTS}
    async with connect(elicitation_callback=ScriptedUser()) as client:

        def call_reader(arguments=arguments, **options):
            return client.session.call_tool("execute", arguments, allow_input_required=True, **options)

        input_required = await call_reader()
        approvals = {
            key: ElicitResult(action="accept", content={"approve": "this version"})
            for key in input_required.input_requests
        }
        assert (await call_reader(input_responses=approvals)).result_type == "input_required"
        with pytest.raises(MCPError, match="requestState"):
            await call_reader(
                arguments | {"item_id": "other"}, input_responses=approvals, request_state=input_required.request_state
            )
        result = await call_reader(input_responses=approvals, request_state=input_required.request_state)
        assert result.structured_content == {"result": "hello"}
        assert (await call_reader(input_responses=approvals, request_state=input_required.request_state)).is_error
