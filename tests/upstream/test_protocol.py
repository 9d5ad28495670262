"""The specification's requirements for a client, and for a gateway between the modern and legacy protocols."""

import asyncio
import sys

import pytest
from mcp.shared.exceptions import MCPError
from mcp_types import ElicitResult, PromptReference

from tests.server import complete_server
from tests.server.test_stdio import encode_execute_request, start_raw_server
from tests.support import assert_raises_code
from tests.upstream.support import ScriptedServer, add_server, build_tool_definition, run_action, wait_until
from tests.upstream.test_forwarding import ELICIT_ARGUMENTS, PROMPTS_AND_RESOURCES
from toolcrib.toolbox.calls import Caller, ClientCallbacks

SIGN_IN = {"mode": "url", "url": "https://login.test/a", "message": "Sign in.", "elicitationId": "1"}


async def test_malformed_field_is_removed_and_the_result_is_kept(crib, connect, mode):
    text = {"type": "text", "text": "kept", "annotations": {"priority": 5, "audience": ["user"]}, "_meta": []}
    link = {"type": "resource_link", "uri": "notes://a", "name": "a", "size": "big"}
    embedded = {"type": "resource", "resource": {"uri": "notes://a", "text": "kept", "mimeType": 1}}
    results = {
        "prompts/get": {"description": 1, "messages": [{"role": "user", "content": text}]},
        "resources/read": {"contents": [embedded["resource"]], "ttlMs": -1},
        "completion/complete": {"completion": {"values": ["a"] * 101}},
    }
    server = ScriptedServer(crib, results=results, **PROMPTS_AND_RESOURCES)
    async with connect("--expose", "*", mode=mode) as client:
        result = {"content": [text, link, embedded], "isError": 0, "_meta": [1]}
        first, second, third = (await client.call_tool("act", {"do": "reply", "result": result})).content
        assert (first.text, first.annotations.audience, second.name, third.resource.text) == (
            "kept",
            ["user"],
            "a",
            "kept",
        )
        assert (await client.get_prompt("greet")).messages[0].content.text == "kept"
        assert (await client.read_resource("notes://today")).contents[0].text == "kept"
        completion = (await client.complete(PromptReference(name="greet"), {"name": "who", "value": ""})).completion
        assert (len(completion.values), completion.has_more) == (100, True)
        server.write_plan(results={"resources/read": {"contents": [{"uri": "notes://today"}]}}, **PROMPTS_AND_RESOURCES)
        with pytest.raises(MCPError, match="srv answered resources/read with a result that breaks"):
            await client.read_resource("notes://today")


def test_unknown_result_type_is_an_error(crib):
    ScriptedServer(crib)
    with assert_raises_code("unsupported", "of the type task"):
        run_action(crib, "reply", result={"resultType": "task", "taskId": "1"})


async def test_error_code_is_forwarded_only_if_its_meaning_is_preserved(crib, connect, mode):
    ScriptedServer(crib)
    async with connect("--expose", "*", mode=mode) as client:

        async def call_with_error(code, **fields):
            try:
                reply = await client.call_tool(
                    "act", {"do": "error", "error": {"code": code, "message": "no", **fields}}
                )
            except MCPError as error:
                return error.code
            return reply.content[0].text

        assert [await call_with_error(code) for code in (7, -32002)] == [7, -32002 if mode == "legacy" else -32602]
        assert all([(await call_with_error(code)).startswith("error: srv: no") for code in (-32700, -32020, -32022)])
        url_outcome = await call_with_error(-32042, data={"elicitations": [SIGN_IN]})
        assert url_outcome == -32042 if mode == "legacy" else SIGN_IN["url"] in url_outcome


async def test_url_elicitation_reaches_modern_and_legacy_clients(crib, connect, mode):
    async def accept_elicitation(context, params):
        elicitations.append(params)
        return ElicitResult(action="accept")

    elicitations = []
    add_server(crib, "srv", {"transport": "stdio", "command": sys.executable, "args": [complete_server.__file__]})
    async with connect(mode=mode, elicitation_callback=accept_elicitation) as client:
        assert not (await client.call_tool("execute", {"item_id": "srv.sign_in"})).is_error
    assert (elicitations[0].url, bool(elicitations[0].elicitation_id)) == ("https://login.test/", mode == "legacy")


async def test_malformed_input_request_gets_an_error_response(crib, connect, mode):
    ScriptedServer(crib)
    async with connect(
        mode=mode, elicitation_callback=lambda *elicitations: pytest.fail("the client was prompted")
    ) as client:
        reply = await client.call_tool(
            "execute", {"item_id": "srv.act", "parameters": ELICIT_ARGUMENTS | {"params": {}}}
        )
    assert "cannot answer" in reply.content[0].text


@pytest.mark.parametrize("then", ["cancel", "reply", "exit"])
def test_input_request_is_cancelled_when_the_server_abandons_it(crib, then):
    async def wait_indefinitely(requests):
        try:
            await asyncio.Event().wait()
        finally:
            input_cancelled.set()

    async def call_and_wait_for_cancellation():
        callbacks = ClientCallbacks(request_input=wait_indefinitely)
        call_task = asyncio.create_task(
            crib.container.pipeline.call_tool(
                "srv.act", ELICIT_ARGUMENTS | {"then": then}, Caller(), callbacks, parent=None
            )
        )
        await asyncio.wait_for(input_cancelled.wait(), 20)
        if then == "cancel":
            call_task.cancel()
        return await asyncio.gather(call_task, return_exceptions=True)

    ScriptedServer(crib)
    input_cancelled = asyncio.Event()
    (outcome,) = crib.run_coroutine(call_and_wait_for_cancellation())
    assert {"cancel": "Cancelled", "reply": "went on", "exit": "exited"}[then] in repr(outcome)


@pytest.mark.parametrize("quirk", ["empty_cursor_goes_on", "empty_cursor_ends"])
def test_an_empty_cursor_is_followed(crib, quirk):
    ScriptedServer(crib, tools=[build_tool_definition(f"t{n}") for n in range(14)], quirks=[quirk])
    assert len(crib.load("srv")["tools"]) == 14


def test_failed_listing_is_retried_and_keeps_the_stored_entries(crib):
    server = ScriptedServer(crib, **PROMPTS_AND_RESOURCES)
    crib.execute("srv.act")
    server.write_plan(refuses=["tools/list", "prompts/list"])
    run_action(crib, "announce")
    server.write_plan(tools=[build_tool_definition("act", "Changed.")], refuses=["prompts/list"])
    with assert_raises_code("approval_required"):
        crib.execute("srv.act")
    crib.execute("srv")
    assert [
        prompt["name"] for prompt in crib.run_coroutine(crib.container.upstream_provider.list_prompts(Caller()))
    ] == ["greet"]


async def test_progress_flood_is_normalized_and_throttled(crib, connect):
    async def record_progress(*report):
        reports.append(report)

    reports = []
    ScriptedServer(crib)
    async with connect() as client:
        arguments = {"item_id": "srv.act", "parameters": {"do": "flood"}}
        assert not (await client.call_tool("execute", arguments, progress_callback=record_progress)).is_error
    assert (0, None, "7") in reports
    assert len(reports) < 1000


def test_server_that_ignores_end_of_input_receives_sigterm_before_sigkill(crib):
    server = ScriptedServer(crib)
    server.write_plan(tools=[build_tool_definition("act")], quirks=["outlives_input"])
    crib.execute("srv.act")
    crib.run_coroutine(crib.container.upstream_pool.aclose())
    wait_until(lambda: server.list_events("terminated"))


def test_audio_block_becomes_text_for_a_client_without_audio_support(crib, project):
    ScriptedServer(crib)
    with start_raw_server(project, version="2024-11-05") as server:
        reply = server.request(
            encode_execute_request(1, "srv.act", do="reply", result={"content": [complete_server.AUDIO]})
        )
    assert [(block["type"], "audio" in block["text"]) for block in reply["result"]["content"]] == [("text", True)]
