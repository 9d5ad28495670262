"""A tool's lifecycle and each error code, through a real MCP client."""

import asyncio
import json
from pathlib import Path

import pytest

from tests.support import ADD, READER, call_execute, write_file


async def create_tool(client, item_id, content=ADD, **parameters):
    return await call_execute(client, item_id, {"content": content, **parameters}, action="create")


async def call_search(client, query, **options):
    return (await client.call_tool("search", {"query": query, **options})).structured_content


async def test_tool_can_be_created_searched_run_updated_renamed_and_deleted(connect, project, mode):
    async with connect(mode=mode) as client:
        created = await create_tool(client, "add", category="math")
        assert created["path"] == str(project / ".ai/tools/math/add.py")
        assert (created["status"], created["location"], created["category"]) == ("created", "project", "math")
        assert set(created["signature"]) == {"hash", "timestamp", "signer"}

        result = await client.call_tool("search", {"query": "whole numbers"})
        hit = result.structured_content["items"][0]
        assert (hit["id"], hit["item_type"], hit["source"], hit["status"]) == ("add", "tool", "project", "verified")
        assert "a: integer, required" in result.content[0].text
        assert await call_execute(client, "add", {"a": 2, "b": 3}) == {"result": 5}

        updated = await call_execute(
            client, "add", {"edits": [{"old": "a + b", "new": "a + b + 100"}]}, action="update"
        )
        assert updated["status"] == "updated"
        assert updated["signature"]["hash"] != created["signature"]["hash"]
        assert await call_execute(client, "add", {"a": 2}) == {"result": 103}

        rename = await call_execute(client, "add", {"manifest": {"tool_id": "plus"}}, action="update")
        assert rename["code"] == "rename_detected"
        assert [step.split()[:2] for step in rename["details"]["steps"]] == [["create", "plus"], ["delete", "add"]]
        source = (await client.call_tool("load", {"item_id": "add"})).structured_content["content"]
        await create_tool(client, "plus", source)
        assert (await call_execute(client, "add", action="delete"))["code"] == "invalid"
        assert (await call_execute(client, "add", {"confirm": True}, action="delete"))["status"] == "deleted"

        assert (await call_execute(client, "add", {"a": 1}))["code"] == "not_found"
        assert await call_execute(client, "plus", {"a": 1}) == {"result": 102}
        assert "add" not in [hit["id"] for hit in (await call_search(client, "whole numbers"))["items"]]


async def test_semantic_search_finds_a_new_tool_immediately(connect, cli, embeddings):
    cli("index")
    async with connect() as client:
        await create_tool(client, "t1", ADD.replace("Add two whole numbers", "Shrink a photograph"))
        await create_tool(client, "t2", ADD.replace("Add two whole numbers", "Forecast rain for a city"))
        reply = await call_search(client, "make my image smaller")
        assert (reply["search_type"], reply["items"][0]["id"]) == ("vector_hybrid", "t1")
        assert "writing-tools" in (await call_search(client, "send an email"))["note"]


async def test_each_failure_returns_its_error_code_and_a_hint(connect, project, cli, tmp_path):
    async with connect() as client:

        async def get_error_code(item_id, parameters=None, **options):
            reply = await call_execute(client, item_id, parameters, **options)
            assert set(reply) == {"error", "code", "hint", "details"}
            assert reply["hint"]
            return reply["code"]

        path = Path((await create_tool(client, "add"))["path"])
        signed = path.read_bytes()
        assert await get_error_code("absent") == "not_found"
        assert await get_error_code("add", {"a": "many"}) == "invalid"
        assert await get_error_code("add", {"content": READER}, action="create") == "exists"
        assert path.read_bytes() == signed

        write_file(path, signed.replace(b"a + b", b"a - b"))
        assert await get_error_code("add", {"a": 1}) == "modified"
        assert await get_error_code("add", {"description": "Subtract."}, action="update") == "modified"
        write_file(path, ADD)
        assert await get_error_code("add", {"a": 1}) == "unsigned"
        cli("update", "add", TOOLCRIB_HOME=str(tmp_path / "stranger"))
        assert await get_error_code("add", {"a": 1}) == "untrusted"

        assert "approval" in await create_tool(client, "reader", READER, permissions={"read": ["."]})
        assert await get_error_code("reader", {"name": "x"}) == "approval_required"
        assert await get_error_code("add", project_path=str(tmp_path)) == "denied"
        await create_tool(client, "slow", '"""Wait."""\ndef main():\n    while True: pass\n', manifest={"timeout": 0.2})
        assert await get_error_code("slow") == "timeout"
        await create_tool(client, "broken", '"""Fail."""\ndef main():\n    return 1 / 0\n')
        assert await get_error_code("broken") == "failed"
    outcomes = {run["outcome"] for run in cli("log", "--json").json["runs"]}
    assert outcomes >= {"not_found", "invalid", "modified", "unsigned", "untrusted", "approval_required", "timeout"}


async def test_tool_listing_has_four_tools_with_small_flat_schemas(connect):
    async with connect() as client:
        tools = [tool.model_dump(by_alias=True, exclude_none=True) for tool in (await client.list_tools()).tools]
        assert "search" in client.instructions
        assert len(client.instructions.encode()) < 2000
    assert [tool["name"] for tool in tools] == ["search", "load", "execute", "help"]
    assert len(json.dumps(tools, separators=(",", ":"))) <= 2500
    assert [tool["name"] for tool in tools if tool.get("annotations", {}).get("readOnlyHint")] == ["search", "help"]
    assert all("type" in field for tool in tools for field in tool["inputSchema"]["properties"].values())
    assert tools[2]["inputSchema"]["properties"]["parameters"]["additionalProperties"] is True


async def test_arguments_sent_as_json_strings_are_decoded(connect):
    echo = '"""Echo."""\ndef main(n: int, names: list[str], word: str, to: str = "-"): return [n, names, word, to]'
    async with connect() as client:
        await create_tool(client, "echo", echo)
        encoded_arguments = json.dumps({"n": "8", "names": '["a"]', "word": "8", "to": None})
        assert await call_execute(client, "echo", encoded_arguments, item_type="script") == {
            "result": [8, ["a"], "8", "-"]
        }
        assert (await call_search(client, "echo", limit="1", project_path=""))["items"][0]["id"] == "echo"


async def test_script_cannot_access_the_servers_stdio(connect):
    noisy = '"""Noisy."""\nimport sys\nprint("loading")\ndef main():\n    return sys.stdin.read()\n'
    async with connect() as client:
        await create_tool(client, "noisy", noisy)
        assert [await call_execute(client, "noisy") for _ in range(2)] == [{"result": ""}] * 2


async def test_two_clients_share_items_and_concurrent_edits_are_not_lost(connect):
    lines = "".join(f"# slot {index}: empty\n" for index in range(8))
    async with connect() as first, connect() as second:
        await call_search(second, "numbers")
        await create_tool(first, "add", ADD + lines)
        assert (await call_search(second, "whole numbers"))["items"][0]["id"] == "add"
        edits = [{"edits": [{"old": f"slot {index}: empty", "new": f"slot {index}: full"}]} for index in range(8)]
        calls = [
            call_execute((first, second)[index % 2], "add", edit, action="update") for index, edit in enumerate(edits)
        ]
        assert {reply["status"] for reply in await asyncio.gather(*calls)} == {"updated"}
        assert "empty" not in (await first.call_tool("load", {"item_id": "add"})).structured_content["content"]


@pytest.mark.parametrize("is_listed", [True, False])
async def test_project_path_must_be_under_a_configured_root(connect, configure, tmp_path, is_listed):
    (other := tmp_path / "work" / "other").mkdir(parents=True)
    configure(f'[projects]\nroots = ["{tmp_path / ("work" if is_listed else "play")}"]')
    async with connect() as client:
        await call_execute(client, "add", {"content": ADD}, action="create", project_path=str(other))
    assert (other / ".ai/tools/add.py").exists() == is_listed
