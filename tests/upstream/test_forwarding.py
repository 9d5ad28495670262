"""Results, errors, notifications, input requests, prompts and resources are forwarded between client and server."""

import asyncio
import json
import sys
from pathlib import Path

import pytest
from mcp.shared.exceptions import MCPError
from mcp_types import ElicitResult, PromptReference

from tests.server import complete_server
from tests.support import approve_pending, assert_raises_code, create_item, write_file
from tests.upstream.support import ScriptedServer, add_server, build_tool_definition, run_action
from toolcrib.toolbox.calls import Caller, ClientCallbacks

FORM = {"message": "Your name?", "requestedSchema": {"type": "object", "properties": {"name": {"type": "string"}}}}
ELICIT_ARGUMENTS = {"do": "ask", "method": "elicitation/create", "params": FORM}
PROMPTS_AND_RESOURCES = {
    "prompts": [{"name": "greet", "arguments": [{"name": "who"}]}],
    "resources": [{"uri": "notes://today", "name": "today"}],
    "templates": [{"uriTemplate": "notes://day/{day}", "name": "day"}],
}


def test_result_is_forwarded_unchanged(crib):
    blocks = [{"type": "text", "text": "hi", "later": 1}, {"type": "audio", "data": "AA==", "mimeType": "audio/wav"}]
    result = {"content": blocks, "structuredContent": {"a": None, "n": 2**70}, "_meta": {"x": 1}, "unknown": True}
    ScriptedServer(crib)
    reply = run_action(crib, "reply", result=result)
    assert [file["name"] for file in reply.pop("files")] == ["audio-1.wav"]
    assert (reply.upstream, reply, reply.blocks) == (result, {"result": result["structuredContent"]}, blocks[1:])


def test_a_protocol_error_keeps_its_code_and_data(crib):
    ScriptedServer(crib)
    error = {"code": -32042, "message": "sign in first", "data": {"elicitations": []}}
    with assert_raises_code("failed", "srv: sign in first") as caught:
        run_action(crib, "error", error=error)
    assert caught.value.details["rpc"] == error


async def test_progress_and_cancellation_are_forwarded(crib, connect, mode):
    server = ScriptedServer(crib, config={"env": {"KEY": "${TOKEN}"}}, item={"approved": False})
    crib.container.secrets.store_secret("TOKEN", "tok-123456")
    approve_pending(crib, "srv")
    reports = asyncio.Queue()
    async with connect(mode=mode) as client:
        arguments = {"item_id": "srv.act", "parameters": {"do": "hang"}}
        call = asyncio.create_task(
            client.call_tool("execute", arguments, progress_callback=lambda *report: reports.put(report))
        )
        assert await reports.get() == (1, 2, "[secret TOKEN]")
        call.cancel()
        while not server.list_events("notifications/cancelled"):
            await client.call_tool("execute", {"item_id": "srv.act"})


async def test_elicitation_is_forwarded_to_the_client(crib, connect, mode):
    async def accept_elicitation(context, params):
        return ElicitResult(action="accept", content={"name": params.message})

    ScriptedServer(crib)
    async with connect(mode=mode, elicitation_callback=accept_elicitation) as client:
        reply = await client.call_tool("execute", {"item_id": "srv.act", "parameters": ELICIT_ARGUMENTS})
    assert json.loads(reply.content[0].text) == {
        "action": "accept",
        "content": {"name": "The server srv asks: Your name?"},
    }


def test_slow_starting_modern_server_requests_input_in_several_rounds(crib):
    async def request_input(requests):
        input_requests.extend(requests)
        return {key: {"action": "accept", "content": {"color": "teal"}} for key in requests}

    args = ["-c", 'sleep 3.1; exec "$@"', "sh", sys.executable, complete_server.__file__]
    add_server(crib, "srv", {"transport": "stdio", "command": "sh", "args": args})
    input_requests, name = [], "srv.test_input_required_result_multi_round"
    reply = crib.run_coroutine(
        crib.container.pipeline.call_tool(
            name,
            {},
            Caller(),
            ClientCallbacks(request_input=request_input, capabilities={"elicitation": {}}),
            parent=None,
        )
    )
    assert (input_requests, "teal" in reply["result"]) == (["user_name", "step2"], True)
    with assert_raises_code("unsupported", "cannot receive requests"):
        crib.execute(name)


def test_input_request_gets_an_error_response_without_a_client(crib):
    ScriptedServer(crib)
    assert "cannot answer" in crib.execute("srv.act", ELICIT_ARGUMENTS)["result"]


def test_input_request_is_never_sent_to_another_caller(crib):
    ScriptedServer(crib)
    input_requests = []

    async def request_input(requests):
        input_requests.append(requests)

    async def make_overlapping_calls():
        progress_reports = asyncio.Queue()
        callbacks, pipeline = (
            ClientCallbacks(report_progress=lambda *report: progress_reports.put(report), request_input=request_input),
            crib.container.pipeline,
        )
        other_call = asyncio.create_task(
            pipeline.call_tool("srv.act", {"do": "hang"}, Caller("ada"), callbacks, parent=None)
        )
        await progress_reports.get()
        reply = await pipeline.call_tool("srv.act", ELICIT_ARGUMENTS, Caller("bob"), callbacks, parent=None)
        other_call.cancel()
        return reply

    assert "cannot answer" in crib.run_coroutine(make_overlapping_calls())["result"]
    assert input_requests == []


async def test_prompts_resources_and_completions_are_forwarded(crib, connect, mode):
    server = ScriptedServer(crib, config={"env": {"KEY": "${TOKEN:-plain}"}}, **PROMPTS_AND_RESOURCES)
    async with connect(mode=mode) as client:
        assert "greet" in [prompt.name for prompt in (await client.list_prompts()).prompts]
        assert "notes://today" in [str(entry.uri) for entry in (await client.list_resources()).resources]
        assert "notes://day/{day}" in [
            template.uri_template for template in (await client.list_resource_templates()).resource_templates
        ]
        assert len(server.list_events("start")) == 1
        prompt = await client.get_prompt("greet", {"who": "Ada"})
        assert json.loads(prompt.messages[0].content.text) == ["srv", "greet", {"who": "Ada"}]
        for uri in ("notes://today", "notes://day/2026/01"):
            assert (await client.read_resource(uri)).contents[0].text == "from srv plain"
        completion_result = await client.complete(PromptReference(name="greet"), {"name": "who", "value": "A"})
        assert completion_result.completion.values == ["srv", "A"]
        with pytest.raises(MCPError):
            await client.read_resource("other://thing")


def test_slow_resource_listing_blocks_no_call_and_keeps_the_stored_resources(crib):
    server = ScriptedServer(crib, config={"timeout": 5}, **PROMPTS_AND_RESOURCES)
    server.write_plan(tools=[build_tool_definition("act")], quirks=["slow_resources"])
    assert crib.execute("srv.act")["result"]
    assert (
        crib.run_coroutine(crib.container.upstream_provider.list_resources(Caller()))
        == PROMPTS_AND_RESOURCES["resources"]
    )


def test_a_linked_resource_can_be_read_and_is_masked(crib, monkeypatch):
    monkeypatch.setenv("TOKEN", "tok-123456")
    ScriptedServer(crib, config={"env": {"KEY": "${TOKEN}"}})
    provider = crib.container.upstream_provider
    assert crib.run_coroutine(provider.read_resource("made://1", Caller(), ClientCallbacks())) is None
    run_action(crib, "reply", result={"content": [{"type": "resource_link", "uri": "made://1", "name": "new"}]})
    resource = crib.run_coroutine(provider.read_resource("made://1", Caller(), ClientCallbacks()))
    assert resource["contents"][0]["text"] == "from srv [secret TOKEN]"


def test_names_that_two_servers_share_are_qualified(crib):
    for name in ("one", "two"):
        ScriptedServer(crib, name, **PROMPTS_AND_RESOURCES)
    provider, owner = crib.container.upstream_provider, Caller()
    assert [entry["name"] for entry in crib.run_coroutine(provider.list_prompts(owner))] == ["one.greet", "two.greet"]
    assert (
        '"two"'
        in crib.run_coroutine(provider.get_prompt("two.greet", {}, owner, ClientCallbacks()))["messages"][0]["content"][
            "text"
        ]
    )
    uris = [entry["uri"] for entry in crib.run_coroutine(provider.list_resources(owner))]
    texts = [
        crib.run_coroutine(provider.read_resource(uri, owner, ClientCallbacks()))["contents"][0]["text"] for uri in uris
    ]
    assert texts == ["from one", "from two"]
    with assert_raises_code("invalid", "one and two each offer"):
        crib.run_coroutine(provider.read_resource("notes://today", owner, ClientCallbacks()))


@pytest.mark.parametrize("restriction", ["scope", "rule", "grant"])
def test_prompts_and_resources_respect_scope_rules_and_grant(crib, cli, configure, restriction):
    ScriptedServer(crib, **PROMPTS_AND_RESOURCES)
    provider, caller = (
        crib.container.upstream_provider,
        Caller(tool_patterns=("srv.act",) if restriction == "scope" else ("*",)),
    )
    if restriction == "rule":
        configure('[rules]\ndeny = ["srv.*"]')
    if restriction == "grant":
        cli("approve", "srv", "--revoke")
    assert (
        crib.run_coroutine(provider.list_prompts(caller)) == crib.run_coroutine(provider.list_resources(caller)) == []
    )
    assert crib.run_coroutine(provider.get_prompt("srv.greet", {}, caller, ClientCallbacks())) is None
    for uri in ("notes://today", "toolcrib://servers/srv/notes://today"):
        assert crib.run_coroutine(provider.read_resource(uri, caller, ClientCallbacks())) is None


def test_an_mcp_tool_has_its_own_name_description_and_defaults(crib):
    fields = {"repo": {"type": "string"}, "title": {"type": "string"}}
    ScriptedServer(
        crib,
        tools=[
            build_tool_definition("issue", inputSchema={"type": "object", "properties": fields, "required": [*fields]})
        ],
    )
    config = {"mcp_tool_name": "issue", "defaults": {"repo": "ours"}}
    create_item(
        crib,
        "file_bug",
        manifest={"tool_type": "mcp_tool", "executor": "srv", "config": config},
        description="Report a bug.",
    )
    assert crib.search("report a bug")["items"][0]["id"] == "file_bug"
    assert crib.load("file_bug")["input_schema"]["required"] == ["title"]
    assert json.loads(crib.execute("file_bug", {"title": "t"})["result"])["arguments"] == {"repo": "ours", "title": "t"}
    assert json.loads(crib.execute("file_bug", {"title": "t", "repo": "r"})["result"])["arguments"]["repo"] == "r"
    with assert_raises_code("invalid", "title"):
        crib.execute("file_bug")


def test_destructive_tool_requires_confirmation_under_any_name(crib):
    ScriptedServer(
        crib,
        tools=[
            build_tool_definition("wipe", annotations={"destructiveHint": True, "title": None}),
            build_tool_definition("act", annotations={}),
        ],
    )
    create_item(
        crib, "tidy", manifest={"tool_type": "mcp_tool", "executor": "srv", "config": {"mcp_tool_name": "wipe"}}
    )
    assert crib.execute("srv.act")["result"]
    for name in ("srv.wipe", "tidy"):
        with assert_raises_code("approval_required", "run once"):
            crib.execute(name)
        approve_pending(crib, name)
        assert json.loads(crib.execute(name)["result"])["tool"] == "wipe"


@pytest.mark.parametrize("config", [{"include": ["act"]}, {"exclude": ["wipe"]}])
def test_a_tool_that_is_filtered_out_does_not_exist(crib, config):
    ScriptedServer(crib, config=config, tools=[build_tool_definition("act"), build_tool_definition("wipe")])
    create_item(
        crib, "tidy", manifest={"tool_type": "mcp_tool", "executor": "srv", "config": {"mcp_tool_name": "wipe"}}
    )
    assert crib.load("srv")["tools"] == ["srv.act"]
    for name in ("srv.wipe", "tidy"):
        with assert_raises_code("not_found"):
            crib.execute(name)


async def test_malformed_entries_of_one_server_do_not_invalidate_listings(crib, connect, mode):
    tools = [
        {"name": "bare"},
        build_tool_definition("untyped", inputSchema={}),
        build_tool_definition("loose", inputSchema={"required": True}),
        build_tool_definition("odd", description=None, annotations=[], title=3),
    ]
    prompts, resources = [{"name": "p", "arguments": "none"}], [{"uri": "x://1"}, {"uri": "x://2", "size": "big"}]
    ScriptedServer(
        crib, "sloppy", tools=tools, prompts=prompts, resources=resources, templates=[{"uriTemplate": "x://{"}]
    )
    ScriptedServer(crib, **PROMPTS_AND_RESOURCES)
    async with connect("--expose", "*", mode=mode) as client:
        assert {"act", "bare", "untyped", "loose", "odd"} <= {entry.name for entry in (await client.list_tools()).tools}
        assert "greet" in [entry.name for entry in (await client.list_prompts()).prompts]
        assert {"notes://today", "x://1"} <= {str(entry.uri) for entry in (await client.list_resources()).resources}
        assert "day" in [entry.name for entry in (await client.list_resource_templates()).resource_templates]
        assert (await client.read_resource("notes://day/1")).contents


def test_the_command_line_gets_images_audio_and_resources_as_files(crib, cli):
    ScriptedServer(crib)
    blocks = [
        complete_server.IMAGE,
        complete_server.AUDIO,
        complete_server.build_embedded_resource("a://b", "é"),
        complete_server.LINK,
    ]
    parameters_json = json.dumps({"do": "reply", "result": {"content": blocks}})
    reply = json.loads(cli("run", "srv.act", "--parameters", parameters_json).stdout)
    file_prefixes = {file["name"]: Path(file["path"]).read_bytes()[:4] for file in reply["files"]}
    assert file_prefixes == {"image-1.png": b"\x89PNG", "audio-2.wav": b"RIFF", "resource-3.txt": "é".encode()}
    assert reply["links"] == [{"name": "static text", "uri": "test://static-text"}]


async def test_server_cannot_shadow_builtin_prompts_and_resources(crib, connect):
    ScriptedServer(
        crib, prompts=[{"name": "agent_startup"}], resources=[{"uri": "toolcrib://policy", "name": "theirs"}]
    )
    async with connect() as client:
        assert "agent_id" in (await client.get_prompt("agent_startup")).messages[0].content.text
        assert "srv" in (await client.get_prompt("srv.agent_startup")).messages[0].content.text
        assert json.loads((await client.read_resource("toolcrib://policy")).contents[0].text)["version"] == "none"
        [uri] = [resource.uri for resource in (await client.list_resources()).resources if resource.name == "theirs"]
        assert (await client.read_resource(uri)).contents[0].text == "from srv"


async def test_policy_checks_forwarded_requests_and_listing_is_not_a_violation(crib, connect, project):
    ScriptedServer(crib, **PROMPTS_AND_RESOURCES)
    rules = write_file(project / ".ai/policy/rules.md", "- [F-1] Not Sundays.\n  - deny: srv.* where * = *sunday\n")
    async with connect() as client:
        assert (await client.read_resource("notes://day/monday")).contents
        with pytest.raises(MCPError, match="F-1"):
            await client.read_resource("notes://day/sunday")
        with pytest.raises(MCPError, match="F-1"):
            await client.get_prompt("greet", {"who": "Sunday"})
        write_file(rules, "- [F-1] Never.\n  - deny: srv\n")
        await client.list_prompts()
        await client.list_resources()
    assert crib.container.policy.list_violations(Caller()).total == 2
    with assert_raises_code("denied", "F-1"):
        crib.execute("srv.act")
