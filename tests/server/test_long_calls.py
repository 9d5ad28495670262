"""Calls that outlast a client's timeout, and results that exceed its size limit."""

import json

import anyio
import pytest

from tests.server.clients import SLEEPER_SOURCE, ScriptedUser, read_all_pages, wait_until
from tests.support import ADD, approve_pending, assert_raises_code, call_execute, create_item
from toolcrib.crib import AsyncCrib
from toolcrib.results import jobs, pages
from toolcrib.results.result_store import ReplySettings
from toolcrib.runners.mcp.settings import GatewaySettings
from toolcrib.runners.script.config import RunSettings
from toolcrib.toolbox.calls import Caller, Reply

REPEAT_SOURCE = '''"""Repeat."""

def main(text: str, times: int, as_list: bool = False):
    return [text] * times if as_list else text * times
'''


@pytest.fixture
def release_file(crib, project, configure):
    """The file whose creation ends a call of `sleeper`."""
    configure("[replies]\nwait_seconds = 1")
    (project / "signals").mkdir()
    create_item(crib, "sleeper", SLEEPER_SOURCE, permissions={"write": ["signals"]})
    approve_pending(crib, "sleeper")
    return project / "signals/open"


@pytest.fixture
async def result_store(project):
    async with AsyncCrib(project) as crib:
        yield crib.container.result_store


def list_outcomes(crib):
    return [run.outcome for run in crib.container.run_log.list_recent_runs(tool="sleeper")]


async def wait_for_result(client, reply):
    while reply.get("status") == "running":
        reply = await call_execute(client, "wait_for_call", {"handle": reply["handle"]})
    return reply


async def test_a_long_call_returns_a_handle_and_then_its_full_result(connect, release_file, crib, mode):
    async with connect(mode=mode) as client:
        reply = await call_execute(client, "sleeper", {"release_file": str(release_file), "size": 100_000})
        assert reply["status"] == "running"
        assert all(word in reply["note"] for word in ("wait_for_call", "cancel_call", reply["handle"]))
        assert (await call_execute(client, "wait_for_call", {"handle": reply["handle"]}))["handle"] == reply["handle"]
        release_file.touch()
        first_page = await wait_for_result(client, reply)
        assert await read_all_pages(client, first_page) == "done" * 25_000
        assert await wait_for_result(client, reply) == first_page
        assert (await call_execute(client, "cancel_call", {"handle": reply["handle"]}))["status"] == "finished"
    assert list_outcomes(crib) == ["ok"]


def test_by_default_a_call_of_three_minutes_gets_a_handle_in_time_and_is_not_stopped():
    assert ReplySettings().wait_seconds + jobs.HEARTBEAT_SECONDS < 60
    assert min(RunSettings().timeout, GatewaySettings().timeout) > 180


async def test_cancel_call_stops_a_job_but_cancelling_a_wait_does_not(connect, release_file, crib):
    async with connect() as client:
        handle = {"handle": (await call_execute(client, "sleeper", {"release_file": str(release_file)}))["handle"]}
        with anyio.move_on_after(0.2):
            await call_execute(client, "wait_for_call", handle)
        assert (await call_execute(client, "wait_for_call", handle))["status"] == "running"
        assert (await call_execute(client, "cancel_call", handle))["status"] == "cancelled"
        assert list_outcomes(crib) == ["cancelled"]
        assert (await call_execute(client, "wait_for_call", handle))["code"] == "cancelled"


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_a_cancelled_request_stops_its_tool(
    connect, start_http_server, connect_http, create_token, release_file, home, crib, mode, transport
):
    (home / "config.toml").write_text('[search]\nmodel = ""\n')
    async with (
        connect(mode=mode)
        if transport == "stdio"
        else connect_http(start_http_server().url, create_token("t"), mode=mode) as client
    ):
        async with anyio.create_task_group() as group:
            group.start_soon(call_execute, client, "sleeper", {"release_file": str(release_file)})
            await wait_until(release_file.with_suffix(".started").exists)
            group.cancel_scope.cancel()
        await wait_until(lambda: list_outcomes(crib) == ["cancelled"])


async def test_handles_are_private_and_work_in_the_narrowest_scope(
    start_http_server, connect_http, create_token, agents, release_file
):
    agents.register_agent("narrow", tools=["sleeper"])
    url = start_http_server().url
    async with (
        connect_http(url, create_token("a", "narrow")) as agent_client,
        connect_http(url, create_token("b")) as owner_client,
    ):
        reply = await call_execute(agent_client, "sleeper", {"release_file": str(release_file), "size": 50_000})
        for name in ("wait_for_call", "cancel_call"):
            assert (await call_execute(owner_client, name, {"handle": reply["handle"]}))["code"] == "not_found"
        release_file.touch()
        first_page = await wait_for_result(agent_client, reply)
        assert (await call_execute(owner_client, "read_result", {"handle": first_page["handle"]}))[
            "code"
        ] == "not_found"
        assert len(await read_all_pages(agent_client, first_page)) == 50_000


async def test_an_input_request_after_the_handle_reaches_the_waiting_client(connect, add_upstream, configure, mode):
    add_upstream()
    configure("[replies]\nwait_seconds = 0.05")
    async with connect(mode=mode, elicitation_callback=ScriptedUser(name="Ada")) as client:
        arguments = {"item_id": "complete.test_input_required_result_elicitation"}
        reply = await client.call_tool("execute", arguments)
        assert reply.structured_content["status"] == "running"
        while reply.structured_content:
            arguments = {"item_id": "wait_for_call", "parameters": {"handle": reply.structured_content["handle"]}}
            reply = await client.call_tool("execute", arguments)
    assert "Ada" in reply.content[0].text


async def test_a_five_megabyte_result_is_paginated_without_loss(connect, crib):
    create_item(crib, "repeat", REPEAT_SOURCE)
    line = 'a "quoted" línea 日本語 \t\n' + "x" * 70
    async with connect() as client:
        result = await client.call_tool("execute", {"item_id": "repeat", "parameters": {"text": line, "times": 50_000}})
        assert len(result.content[0].text.encode()) < 41_000
        assert "read_result" in result.content[0].text
        assert "result" not in result.structured_content
        assert await read_all_pages(client, result.structured_content) == line * 50_000
        list_page = await call_execute(client, "repeat", {"text": line, "times": 1000, "as_list": True})
        assert json.loads(await read_all_pages(client, list_page)) == [line] * 1000
        assert await call_execute(client, "repeat", {"text": "x", "times": 39_000}) == {"result": "x" * 39_000}
        for arguments in (
            {"handle": list_page["handle"], "offset": -1},
            {"handle": list_page["handle"], "offset": 10**9},
        ):
            assert (await call_execute(client, "read_result", arguments))["code"] == "invalid"
        assert "read_result" in (await call_execute(client, "wait_for_call", {"handle": list_page["handle"]}))["hint"]


async def test_a_large_load_is_paginated(connect, crib):
    body = "".join(f"Line {number} of the note.\n" for number in range(5000))
    create_item(crib, "long", f"---\ntitle: Long\n---\n{body}", "knowledge")
    async with connect() as client:
        first_page = (await client.call_tool("load", {"item_id": "long"})).structured_content
        assert first_page["status"] == "partial"
        assert body.strip() in await read_all_pages(client, first_page)


async def test_invalid_settings_are_reported_before_the_tool_runs(connect, crib, configure):
    create_item(crib, "add", ADD)
    configure("[replies]\npage_bytes = 3")
    async with connect() as client:
        assert "page_bytes" in (await call_execute(client, "add", {"a": 1}))["error"]
    assert crib.container.run_log.list_recent_runs() == []


async def test_heartbeats_and_reports_have_increasing_progress(result_store, monkeypatch):
    monkeypatch.setattr(jobs, "HEARTBEAT_SECONDS", 0.01)
    reports = []

    async def record_progress(*report):
        reports.append(report)

    async def run_job(callbacks):
        await wait_until(lambda: len(reports) >= 2)
        await callbacks.report_progress(0, 2, "its own")
        await callbacks.report_progress(1, 2, None)

    assert await result_store.start_job(run_job, {}).wait_until_finished(30, record_progress, request_input=None)
    assert reports[0][2].startswith("running for")
    assert reports[-1] == (1, 2, None)
    assert [report[0] for report in reports] == sorted({report[0] for report in reports})


async def test_storage_is_bounded_and_the_largest_owner_is_evicted_first(result_store, configure):
    configure("[replies]\nkept_mb = 1")
    small_caller, large_caller = Caller(agent="modest"), Caller(agent="greedy")
    small_handle = result_store.paginate_reply(Reply(result="s" * 50_000), small_caller)["handle"]
    large_handles = [
        result_store.paginate_reply(Reply(result="g" * 300_000), large_caller)["handle"] for _ in range(10)
    ]
    assert result_store.read_page(small_handle, small_caller, 49_999)["content"] == "s"
    assert [result_store.read_page(handle, large_caller, 0)["total"] for handle in large_handles[-3:]] == [300_000] * 3
    with assert_raises_code("not_found"):
        result_store.read_page(large_handles[-4], large_caller, 0)


@pytest.mark.parametrize(
    ("structured", "copies"),
    [({"content": "y" * 2000}, 1), ({"content": "y" * 2000, "more": 1}, 2), ({"other": "z" * 2000}, 1)],
)
def test_paging_keeps_structured_content_unless_the_text_repeats_it(structured, copies):
    reply = Reply()
    reply.upstream = {"content": [{"type": "text", "text": "y" * 2000}], "structuredContent": structured}
    text, _ = pages.extract_oversized_content(reply, pages.PageLimits(1000))
    assert text.count("y" * 2000) == copies
    assert all(key == "content" or key in text for key in structured)
