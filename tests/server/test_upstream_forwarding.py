"""An upstream server's content reaches a client of either protocol version without loss."""

import json
import sys

import anyio
import pytest
from mcp import Client, StdioServerParameters
from mcp.shared.exceptions import MCPError
from mcp.shared.subscriptions import PromptsListChanged, ResourceUpdated, ToolsListChanged
from mcp_types import CreateMessageResult, ListRootsResult, PromptReference, TextContent

from tests.server import complete_server
from tests.server.clients import NotificationCollector, ScriptedUser, list_tool_names, read_all_pages, wait_until
from tests.support import call_execute
from tests.upstream.support import ScriptedServer


@pytest.fixture(autouse=True)
def complete_upstream(add_upstream):
    add_upstream()


async def test_results_and_definitions_are_forwarded_unchanged(connect, mode):
    server = StdioServerParameters(command=sys.executable, args=[complete_server.__file__])
    async with Client(server) as direct, connect("--expose", "*", mode=mode) as client:
        listed = {tool.name: tool for tool in (await client.list_tools()).tools}
        for tool in (await direct.list_tools()).tools:
            assert tool.name in ("search", "primes") or listed[tool.name] == tool
        for name in ("everything", "test_error_handling", "test_multiple_content_types"):
            expected = await direct.call_tool(name)
            for result in (
                await client.call_tool(name),
                await client.call_tool("execute", {"item_id": f"complete.{name}"}),
            ):
                assert result.model_dump(exclude={"meta"}) == expected.model_dump(exclude={"meta"})
        assert (await client.call_tool("everything")).meta["x/y"] == 1
        primes = (await client.call_tool("primes")).structured_content
        assert primes == ({"result": [2, 3]} if mode == "legacy" else [2, 3])
        assert (await client.call_tool("complete__search")).content[0].text == "the upstream's own search"
        with pytest.raises(MCPError) as exception_info:
            await client.call_tool("test_missing_capability")
        assert (exception_info.value.code, exception_info.value.data) == (
            -32021,
            {"requiredCapabilities": {"sampling": {}}},
        )


async def test_input_requests_reach_the_client_and_responses_reach_the_upstream(connect, mode):
    async def create_message(context, params):
        return CreateMessageResult(role="assistant", content=TextContent(text="Hello"), model="scripted")

    async def list_roots(context):
        return ListRootsResult(roots=[{"uri": "file:///somewhere"}])

    user = ScriptedUser(name="Ada", color="blue")
    callbacks = {"elicitation_callback": user, "sampling_callback": create_message, "list_roots_callback": list_roots}
    async with connect("--expose", "*", mode=mode, **callbacks) as client:
        text = (await client.call_tool("test_input_required_result_multiple_inputs")).content[0].text
        assert all(word in text for word in ("Ada", "Hello", "somewhere"))
        assert "blue" in (await client.call_tool("test_input_required_result_multi_round")).content[0].text
        assert (await client.get_prompt("test_input_required_result_prompt")).messages[0].content.text == "Thank you."
    expected_messages = [
        f"The server complete asks: {message}" for message in ("What is your name?", "A colour?", "Context?")
    ]
    assert [prompt.message for prompt in user.prompts][1:] == expected_messages


async def test_elicitation_fails_for_a_client_without_that_capability(connect, mode):
    async with connect(mode=mode) as client:
        reply = await call_execute(client, "complete.test_input_required_result_elicitation")
    assert "elicitation" in reply["error"]


async def test_progress_arrives_and_cancellation_reaches_the_upstream(connect, tmp_path, mode):
    reports, marker_file = [], tmp_path / "mark"
    async with connect("--expose", "*", mode=mode) as client:
        with anyio.CancelScope() as scope:

            async def record_progress(*report):
                reports.append(report)
                if report[2] == "hanging":
                    scope.cancel()

            await client.call_tool("test_tool_with_progress", progress_callback=record_progress)
            await client.call_tool("hang", {"mark": str(marker_file)}, progress_callback=record_progress)
        await wait_until(marker_file.exists)
    assert [round(report[0]) for report in reports[-4:]] == [0, 50, 100, 1]


async def test_prompts_resources_and_completions_are_forwarded(connect, mode):
    async with connect(mode=mode) as client:
        assert any(prompt.name.endswith("test_simple_prompt") for prompt in (await client.list_prompts()).prompts)
        prompt = await client.get_prompt("test_prompt_with_arguments", {"arg1": "salt", "arg2": "pepper"})
        assert prompt.messages[0].content.text == "salt and pepper"
        assert "test://static-text" in [resource.uri for resource in (await client.list_resources()).resources]
        assert "template" in [template.name for template in (await client.list_resource_templates()).resource_templates]
        assert (await client.read_resource("test://static-binary")).contents[0].blob == complete_server.PIXEL
        assert json.loads((await client.read_resource("test://template/7/data")).contents[0].text) == {"id": "7"}
        reference = PromptReference(name="test_prompt_with_arguments")
        assert (await client.complete(reference, {"name": "arg1", "value": "par"})).completion.values == [
            "paris",
            "park",
        ]
        with pytest.raises(MCPError) as exception_info:
            await client.read_resource("test://nothing")
        assert (exception_info.value.code, exception_info.value.data["uri"]) == (
            -32002 if mode == "legacy" else -32602,
            "test://nothing",
        )


@pytest.mark.filterwarnings("ignore:resources/subscribe is removed")
async def test_upstream_changes_send_notifications(connect, mode):
    collector, resource_uri = NotificationCollector(), "test://watched-resource"
    subscriptions = {"tools_list_changed": True, "prompts_list_changed": True, "resource_subscriptions": [resource_uri]}
    async with connect("--expose", "*", mode=mode, message_handler=collector) as client:
        initial_names = await list_tool_names(client)
        await client.list_prompts()
        async with collector.subscribe(client, **subscriptions) as next_notification:
            await client.call_tool("test_trigger_tool_change")
            assert {await next_notification(), await next_notification()} == {
                ToolsListChanged(),
                ResourceUpdated(resource_uri),
            }
            assert len(await list_tool_names(client)) == len(initial_names) + 1
            await client.call_tool("test_trigger_prompt_change")
            assert await next_notification() == PromptsListChanged()


async def test_a_large_result_keeps_its_image_and_breaks_no_output_schema(connect, mode):
    async with connect("--expose", "*", mode=mode) as client:
        await client.list_tools()
        first_page = await client.call_tool("execute", {"item_id": "complete.measure", "parameters": {"size": 100_000}})
        assert [block.type for block in first_page.content] == ["text", "image"]
        assert json.loads(await read_all_pages(client, first_page.structured_content)) == {"text": "x" * 100_000}
        direct = await client.call_tool("measure", {"size": 100_000})
        assert direct.structured_content is None
        assert "read_result" in direct.content[0].text


@pytest.mark.filterwarnings("ignore:The logging capability is deprecated")
async def test_log_messages_are_masked_and_filtered_by_the_requested_level(connect, crib, monkeypatch, mode):
    monkeypatch.setenv("KEY", "key-123456")
    ScriptedServer(crib, config={"env": {"KEY": "${KEY}"}})
    logged = []

    async def record_log(params):
        logged.append((params.level, params.data))

    async with connect(mode=mode, logging_callback=record_log, log_level="info") as client:
        await client.call_tool("execute", {"item_id": "complete.test_tool_with_logging"})
        if mode == "legacy":
            await client.set_logging_level("error")
        await client.call_tool("execute", {"item_id": "srv.act", "parameters": {"do": "log"}})
        await wait_until(lambda: logged and logged[-1][0] == "error")
    assert logged[2] == ("info", "Tool execution completed")
    assert logged[3:] == [(level, "[secret KEY]") for level in (["error"] if mode == "legacy" else ["info", "error"])]


async def test_an_invalid_content_block_is_forwarded_as_text(connect, crib, mode):
    ScriptedServer(crib)
    invalid_blocks = [{"type": "text"}, {"text": "a"}, {"type": "video"}, {"type": "resource", "resource": "x"}]
    async with connect(mode=mode) as client:

        async def forward_result(**result):
            arguments = {"item_id": "srv.act", "parameters": {"do": "reply", "result": result}}
            return await client.call_tool("execute", arguments)

        *texts, image = (await forward_result(content=[*invalid_blocks, complete_server.IMAGE])).content
        assert ([json.loads(block.text) for block in texts], image.type) == (invalid_blocks, "image")
        text_result = await forward_result(content="hi", structuredContent=None)
        assert (text_result.content[0].text, text_result.structured_content) == ("hi", None)


async def test_a_large_error_is_paginated(connect, crib):
    ScriptedServer(crib)
    async with connect() as client:
        error = await call_execute(client, "srv.act", {"do": "error", "error": {"code": 1, "message": "x" * 100_000}})
        assert (error["code"], len(json.dumps(error)) < 10_000) == ("failed", True)
        first_page = await call_execute(client, "read_result", error["details"])
        assert json.loads(await read_all_pages(client, first_page))["error"] == "srv: " + "x" * 100_000
