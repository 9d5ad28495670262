"""The limits on one client's unfinished work and request rate."""

import asyncio
import json
from collections import Counter

import httpx2
import pytest

from tests.server.clients import wait_until
from tests.server.test_http import post_request
from tests.server.test_stdio import encode_execute_request, encode_request, start_raw_server
from tests.support import ADD, assert_raises_code, call_execute, create_item
from tests.upstream.support import ScriptedServer
from toolcrib.crib import AsyncCrib
from toolcrib.mcp import sessions
from toolcrib.mcp.http import serve_http
from toolcrib.mcp.options import HttpOptions, ServerOptions
from toolcrib.results import quotas
from toolcrib.results.quotas import MAX_CALLS, MAX_REQUESTS
from toolcrib.toolbox.calls import Caller

PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}


@pytest.fixture
async def http_client(project):
    """A client of a server in this process, whose limits a test can lower."""
    url = asyncio.get_running_loop().create_future()
    async with AsyncCrib(project) as crib:
        http_options = HttpOptions("127.0.0.1", 0, 10**6, requires_token=False)
        server_task = asyncio.create_task(serve_http(crib, ServerOptions(), http_options, url.set_result))
        async with httpx2.AsyncClient(headers={"accept": "application/json, text/event-stream"}) as client:
            client.url = await url
            yield client
        server_task.cancel()
        await asyncio.wait([server_task])


async def open_session(http_client):
    params = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    reply = await http_client.post(http_client.url, json=PING | {"method": "initialize", "params": params})
    return {"mcp-session-id": reply.headers["mcp-session-id"]}


async def get_ping_status(http_client, session):
    return (await http_client.post(http_client.url, json=PING, headers=session)).status_code


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_a_hundred_concurrent_calls_all_succeed(
    connect, start_http_server, connect_http, create_token, crib, mode, transport
):
    create_item(crib, "add", ADD)
    async with (
        connect(mode=mode)
        if transport == "stdio"
        else connect_http(start_http_server().url, create_token("t"), mode=mode) as client
    ):
        replies = await asyncio.gather(*(call_execute(client, "add", {"a": n}) for n in range(100)))
    assert replies == [{"result": n + 1} for n in range(100)]


async def test_a_call_over_the_limit_is_not_run_and_other_tokens_are_unaffected(
    start_http_server, connect_http, create_token, crib, configure
):
    server = ScriptedServer(crib)
    create_item(crib, "add", ADD)
    configure("[replies]\nwait_seconds = 0.01")
    url = start_http_server().url
    async with (
        connect_http(url, create_token("runaway")) as saturated_client,
        connect_http(url, create_token("other")) as other_client,
    ):
        replies = [await call_execute(saturated_client, "srv.act", {"do": "hang"}) for _ in range(MAX_CALLS + 1)]
        assert Counter(reply.get("status") or reply["code"] for reply in replies) == {"running": MAX_CALLS, "limit": 1}
        assert str(MAX_CALLS) in replies[-1]["error"]
        assert "code" not in await call_execute(other_client, "add", {"a": 1})
        assert (await call_execute(saturated_client, "cancel_call", {"handle": replies[0]["handle"]}))[
            "status"
        ] == "cancelled"
        assert "code" not in await call_execute(saturated_client, "add", {"a": 1})
        await wait_until(lambda: server.list_events("notifications/cancelled"))
        assert len(server.list_events("tools/call")) == MAX_CALLS


async def test_unread_responses_count_toward_the_quota_even_with_one_id(project, crib):
    upstream, listing = ScriptedServer(crib), encode_request(1, "tools/list")
    with start_raw_server(project) as server:
        server.send(listing * (MAX_REQUESTS - 1) + encode_execute_request(1, "srv.act") + listing * 100)
        await wait_until(lambda: upstream.list_events("tools/call"))
        replies = [json.loads(server.stdout.readline()) for _ in range(MAX_REQUESTS + 100)]
        assert "result" in server.request(encode_request(2, "ping"))
    assert {reply["error"]["code"] for reply in replies if "error" in reply} == {429}


def test_cancelled_requests_release_their_quota(project, crib):
    ScriptedServer(crib)
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": "7"}}
    with start_raw_server(project) as server:
        for _ in range(MAX_REQUESTS + 1):
            server.send(encode_execute_request(7, "srv.act", do="hang") + json.dumps(cancel).encode() + b"\n")
            assert server.request(encode_request(1, "ping")) == {"jsonrpc": "2.0", "id": 1, "result": {}}


def test_the_rate_is_limited_for_each_token(start_http_server, create_token):
    url, token = start_http_server("--rate", "3").url, create_token("fast")
    replies = [post_request(url, token) for _ in range(4)]
    assert [reply.status_code for reply in replies] == [200, 200, 200, 429]
    assert "3 requests a minute" in replies[-1].json()["error"]["message"]
    assert 0 < int(replies[-1].headers["retry-after"]) <= 20
    assert post_request(url, create_token("other")).status_code == 200


async def test_a_streamed_body_is_rejected_when_it_exceeds_the_quota(http_client, monkeypatch):
    async def generate_chunks():
        yield json.dumps(PING).encode()
        yield b" " * 2**20

    session = await open_session(http_client) | {"content-type": "application/json"}
    assert (await http_client.post(http_client.url, content=generate_chunks(), headers=session)).status_code == 200
    monkeypatch.setattr(quotas, "MAX_BYTES", 2**20)
    response = await http_client.post(http_client.url, content=generate_chunks(), headers=session)
    assert (response.status_code, "1 MiB" in response.json()["error"]["message"]) == (429, True)
    assert await get_ping_status(http_client, session) == 200


async def test_the_longest_idle_session_is_evicted(http_client, monkeypatch):
    monkeypatch.setattr(sessions, "MAX_SESSIONS", 3)
    listening, used = await open_session(http_client), await open_session(http_client)
    async with http_client.stream("GET", http_client.url, headers=listening):
        for _ in range(3):
            await http_client.delete(http_client.url, headers=await open_session(http_client))
        idle = await open_session(http_client)
        assert await get_ping_status(http_client, used) == 200
        newest = await open_session(http_client)
        assert [await get_ping_status(http_client, session) for session in (listening, used, idle, newest)] == [
            200,
            200,
            404,
            200,
        ]


async def test_a_job_blocked_on_input_is_evicted_and_large_calls_fill_the_quota(project):
    async with AsyncCrib(project) as crib:
        result_store, caller = crib.container.result_store, Caller()

        def start_job(function=lambda callbacks: asyncio.Event().wait(), size=1):
            return result_store.start_job(function, {}, result_store.reserve_call(caller, size))

        start_job(size=quotas.MAX_BYTES)
        with assert_raises_code("limit", "MiB"):
            start_job(size=2**20)
        result_store.store_job(blocked_job := start_job(lambda callbacks: callbacks.request_input({})), caller)
        await wait_until(lambda: blocked_job.is_waiting_for_input)
        running_jobs = [start_job() for _ in range(MAX_CALLS - 1)]
        with assert_raises_code("limit", "unfinished calls"):
            start_job()
        await wait_until(blocked_job.task.cancelled)
        assert not any(job.task.done() for job in running_jobs)
