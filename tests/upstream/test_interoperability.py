"""Interoperability faults that other gateways have had with upstream servers."""

import asyncio
import json
import os
import re
import signal
import subprocess

import pytest

from tests.conftest import TOOLCRIB
from tests.support import approve_pending, assert_raises_code, write_file
from tests.upstream.support import (
    ScriptedServer,
    build_tool_definition,
    get_server_status,
    is_process_alive,
    run_action,
    wait_until,
)

IMAGE = {"type": "image", "data": "aGVsbG8=", "mimeType": "image/png"}


def test_overlapping_pages_list_each_tool_once(crib):
    ScriptedServer(crib, tools=[build_tool_definition(f"t{n}") for n in range(14)])
    assert crib.load("srv")["tools"] == [f"srv.t{n}" for n in range(14)]


@pytest.mark.parametrize("definitions_key", ["definitions", "$defs"])
def test_schema_with_references_is_preserved_and_validated(crib, definitions_key):
    point = {"type": "object", "properties": {"x": {"type": "integer"}}, "required": ["x"]}
    fields = {"at": {"$ref": f"#/{definitions_key}/Point"}, "note": {"anyOf": [{"type": "string"}, {"type": "null"}]}}
    schema = {"type": "object", "properties": fields, "required": ["at"], definitions_key: {"Point": point}}
    server = ScriptedServer(crib, tools=[build_tool_definition("plot", inputSchema=schema)])
    assert crib.load("srv.plot")["input_schema"] == schema
    with assert_raises_code("invalid", "at.x"):
        crib.execute("srv.plot", {"at": {"x": "left"}})
    assert not server.list_events("tools/call")
    for arguments in ({"at": {"x": 1}}, {"at": {"x": 1}, "note": None}):
        assert json.loads(crib.execute("srv.plot", arguments)["result"])["arguments"] == arguments


@pytest.mark.parametrize("field", [{"type": "string", "pattern": "(["}, {"$ref": "#/gone"}, {"type": "text"}])
def test_invalid_schema_leaves_validation_to_the_server(crib, field):
    ScriptedServer(
        crib, tools=[build_tool_definition("act", inputSchema={"type": "object", "properties": {"q": field}})]
    )
    assert json.loads(crib.execute("srv.act", {"q": "x"})["result"])["arguments"] == {"q": "x"}


async def test_an_image_stays_an_image_and_structured_content_gains_text(crib, connect, mode):
    ScriptedServer(crib)
    async with connect(mode=mode) as client:
        image, data = [
            await client.call_tool("execute", {"item_id": "srv.act", "parameters": {"do": "reply", "result": result}})
            for result in ({"content": [IMAGE]}, {"structuredContent": {"n": 1}})
        ]
    assert [block.model_dump(by_alias=True, exclude_none=True) for block in image.content] == [IMAGE]
    assert data.structured_content == json.loads(data.content[0].text) == {"n": 1}


async def test_error_result_is_forwarded_despite_an_output_schema(crib, connect, mode):
    ScriptedServer(crib, tools=[build_tool_definition("act", outputSchema={"type": "object", "required": ["n"]})])
    failure = {"content": [{"type": "text", "text": "quota exceeded"}], "isError": True}
    async with connect("--expose", "*", mode=mode) as client:
        reply = await client.call_tool("act", {"do": "reply", "result": failure})
    assert reply.is_error
    assert [block.text for block in reply.content] == ["quota exceeded"]
    assert run_action(crib, "reply", result=failure) == {"result": "quota exceeded", "ok": False}


def test_startup_banner_and_multi_megabyte_line_are_accepted(crib):
    ScriptedServer(crib, quirks=["banner"])
    assert run_action(crib, "repeat", text="é", times=2_000_000)["result"] == "é" * 2_000_000


def test_lone_surrogate_in_a_result_is_replaced(crib):
    ScriptedServer(crib)
    assert run_action(crib, "half_emoji")["result"] == "cut ?"


async def test_duplicate_and_overlong_tool_names_get_stable_valid_names(crib, connect):
    names = ["docs", "a_server_with_a_name_that_goes_on_" * 2]
    for name in names:
        ScriptedServer(crib, name, tools=[build_tool_definition("search"), build_tool_definition("get *thing?")])
        assert json.loads(crib.execute(f"{name}.search")["result"])["server"] == name
    listings = []
    for _ in range(2):
        async with connect("--expose", "docs.*", "--expose", "a_server*") as client:
            listings.append([tool.name for tool in (await client.list_tools()).tools[4:]])
            replies = [json.loads((await client.call_tool(name, {})).content[0].text) for name in listings[-1]]
    assert listings[0] == listings[1]
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in listings[0])
    assert {(reply["server"], reply["tool"]) for reply in replies} == {
        (server_id, tool_name) for server_id in names for tool_name in ("search", "get *thing?")
    }


def test_hung_or_invalid_server_does_not_block_other_servers(crib, cli, project, configure):
    ScriptedServer(crib)
    hung_server = ScriptedServer(crib, "stuck")
    hung_server.write_plan(quirks=["hangs"])
    write_file(project / ".ai/tools/broken.yaml", "tool_type: mcp_server\nconfig: {transport: stdio}\n")
    configure("[gateway]\nstart_timeout = 4")

    async def call_both_servers():
        hung_call = asyncio.ensure_future(crib.aio.execute("stuck.act"))
        await crib.aio.execute("srv.act")
        assert not hung_call.done()
        await hung_call

    with assert_raises_code("timeout", "stuck did not start in 4 s; it last wrote:\nwaiting for a licence"):
        crib.run_coroutine(call_both_servers())
    assert not is_process_alive(int(hung_server.list_events("start")[-1].split()[1]))
    assert [get_server_status(crib, name)["state"] for name in ("broken", "srv", "stuck")] == [
        "invalid",
        "running",
        "failed",
    ]
    report = cli("doctor", "--json", check=False).json
    assert [problem.partition(":")[0] for problem in report["servers"]["problems"]] == ["broken", "stuck"]
    assert not report["ok"]


@pytest.mark.parametrize("quirk", ["exits_at_discover", "ignores_discover"])
def test_legacy_server_falls_back_to_initialize_and_is_probed_once(crib, quirk):
    server = ScriptedServer(crib, quirks=[quirk])
    assert json.loads(crib.execute("srv.act")["result"])["tool"] == "act"
    assert len(server.list_events("server/discover")) == 1
    assert len(server.list_events("start")) == (3 if quirk == "exits_at_discover" else 2)


def test_upstream_processes_exit_when_toolcrib_is_killed(crib, project):
    server = ScriptedServer(crib)
    initialize_params = {
        "protocolVersion": "2025-11-25",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    }
    call = {"name": "execute", "arguments": {"item_id": "srv.act", "parameters": {"do": "spawn"}}}
    with subprocess.Popen([TOOLCRIB, "serve"], cwd=project, stdin=-1, stdout=-1, text=True) as process:
        for request_id, (method, params) in enumerate([("initialize", initialize_params), ("tools/call", call)]):
            print(
                json.dumps({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}), file=process.stdin
            )
            process.stdin.flush()
            reply = json.loads(process.stdout.readline())
        pids = [int(reply["result"]["content"][0]["text"]), int(server.list_events("start")[-1].split()[1])]
        assert all(map(is_process_alive, pids))
        os.kill(process.pid, signal.SIGKILL)
    wait_until(lambda: not any(map(is_process_alive, pids)))


@pytest.mark.parametrize("pinned", [True, False])
def test_catalog_follows_a_list_changed_notification(crib, pinned):
    server = ScriptedServer(
        crib,
        config={"pinned": pinned},
        tools=[build_tool_definition("act"), build_tool_definition("old", "Feeds the walrus.")],
    )
    crib.execute("srv.act")
    assert crib.search("walrus")["items"][0]["id"] == "srv.old"
    server.write_plan(tools=[build_tool_definition("act"), build_tool_definition("new", "Waters the orchid.")])
    run_action(crib, "announce")
    assert len(approve_pending(crib)) == pinned
    assert crib.search("orchid")["items"][0]["id"] == "srv.new"
    assert "srv.old" not in [hit["id"] for hit in crib.search("walrus")["items"]]
    assert json.loads(crib.execute("srv.new")["result"])["tool"] == "new"
