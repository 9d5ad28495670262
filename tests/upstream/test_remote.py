import asyncio
import json
import socket
from typing import Annotated

import pytest
from pydantic import Field
from starlette.responses import JSONResponse, RedirectResponse, Response

from tests.api.test_transport import resolve_test_hosts_to_loopback  # noqa: F401
from tests.support import approve_pending, assert_raises_code, update_item
from tests.upstream.http_servers import HttpMcpServer
from tests.upstream.support import add_server, build_tool_definition, get_server_status, wait_until
from toolcrib.runners.mcp import http_client, listing_sync
from toolcrib.toolbox.calls import Caller, ClientCallbacks


@pytest.fixture(params=["modern", "legacy", "sse"])
def http_server(request):
    with HttpMcpServer(request.param).serve_in_background() as server:
        yield server


def build_constant_interceptor(response):
    async def intercept(request):
        return response

    return intercept


def test_configured_headers_are_sent_and_a_large_result_is_received(crib, http_server, monkeypatch):
    monkeypatch.setenv("TOKEN", "tok-123456\n")
    add_server(crib, "srv", http_server.config | {"headers": {"X-Key": "${TOKEN}", "X-Size": 3}})
    assert (
        crib.container.authorizer.get_grant_request("srv").descriptions[0]
        == f"connect to {http_server.origin.removeprefix('http://')}"
    )
    request_info = crib.execute("srv.whoami", {"region": "eu"})["result"]
    assert (request_info["x-key"], request_info["x-size"]) == ("[secret TOKEN]", "3")
    assert (request_info["version"], request_info.get("mcp-param-region")) == (
        ("2026-07-28", "eu") if http_server.kind == "modern" else ("2025-11-25", None)
    )
    assert len(crib.execute("srv.big")["result"]) == 2_000_000


def test_progress_and_cancellation_are_forwarded(crib, http_server):
    add_server(crib, "srv", http_server.config)

    async def start_and_cancel_call():
        reports = asyncio.Queue()
        call = asyncio.create_task(
            crib.container.pipeline.call_tool(
                "srv.hang", {}, Caller(), ClientCallbacks(lambda *report: reports.put(report)), parent=None
            )
        )
        assert await reports.get() == (1, 2, None)
        call.cancel()

    crib.run_coroutine(start_and_cancel_call())
    assert http_server.events.get(timeout=30) == "cancelled"


def test_list_changed_notification_refreshes_the_tools(crib, http_server):
    add_server(crib, "srv", http_server.config | {"pinned": False})
    crib.execute("srv.whoami")
    crib.execute("srv.grow")
    wait_until(lambda: "srv.grown" in crib.load("srv")["tools"])


def test_http_transport_falls_back_to_sse(crib):
    with HttpMcpServer("sse").serve_in_background() as http_server:
        add_server(crib, "srv", http_server.config | {"transport": "http"})
        assert crib.execute("srv.whoami")["result"]["version"] == "2025-11-25"


def build_error_response(message, code=-32000):
    return {"jsonrpc": "2.0", "id": None, "error": {"code": code, "message": message}}


@pytest.mark.parametrize("kind", ["legacy", "sse"])
@pytest.mark.parametrize(
    ("rejection", "headers"),
    [
        (Response(status_code=404), {}),
        (Response(status_code=404), {"Authorization": "Bearer key"}),
        (JSONResponse(build_error_response("Bad Request: No valid session ID provided"), 400), {}),
    ],
)
def test_expired_session_is_replaced(crib, kind, rejection, headers):
    def get_session_id(request):
        return request.headers.get("mcp-session-id") or request.query_params.get("session_id")

    async def record_session(request):
        session_ids.add(get_session_id(request))

    async def reject_recorded_session(request):
        return rejection if get_session_id(request) in session_ids - {None} else None

    with HttpMcpServer(kind).serve_in_background() as http_server:
        session_ids, http_server.interceptor = set(), record_session
        add_server(crib, "srv", http_server.config | {"headers": headers})
        crib.execute("srv.whoami")
        http_server.interceptor = reject_recorded_session
        assert crib.execute("srv.whoami")["result"]


def test_invalid_params_error_keeps_the_session(crib):
    with HttpMcpServer("legacy").serve_in_background() as http_server:
        add_server(crib, "srv", http_server.config)
        session = crib.execute("srv.whoami")["result"]["mcp-session-id"]
        http_server.interceptor = build_constant_interceptor(
            JSONResponse(build_error_response("session is required", -32602), 400)
        )
        with assert_raises_code("failed", "session is required"):
            crib.execute("srv.whoami")
        http_server.interceptor = None
        assert crib.execute("srv.whoami")["result"]["mcp-session-id"] == session


def test_server_error_with_the_connection_closed_code_is_not_a_transport_failure(crib, modern_server):
    async def respond(request):
        return JSONResponse(build_error_response("quota exceeded") | {"id": (await request.json())["id"]})

    intercept_method(modern_server, "tools/call", respond)
    with assert_raises_code("failed", "^srv: quota exceeded") as caught:
        crib.execute("srv.whoami")
    assert caught.value.details["rpc"]["code"] == -32000


def test_outage_is_reported_and_the_next_call_succeeds(crib, http_server):
    add_server(crib, "srv", http_server.config)
    crib.execute("srv.whoami")
    http_server.interceptor = build_constant_interceptor(Response(status_code=503))
    with assert_raises_code("failed", "HTTP 503"):
        crib.execute("srv.whoami")
    http_server.interceptor = None
    assert crib.execute("srv.whoami")["result"]


def test_rejected_key_is_reported_in_the_status(crib, http_server):
    http_server.interceptor = build_constant_interceptor(Response(status_code=401))
    add_server(crib, "srv", http_server.config | {"headers": {"Authorization": "Bearer old"}})
    assert "HTTP 401" in get_server_status(crib)["problem"]
    assert "`headers`" in get_server_status(crib)["hint"]


def test_a_redirect_cannot_leave_the_granted_host(crib, http_server):
    received_urls = []

    async def record_request(request):
        received_urls.append(request.url)

    with HttpMcpServer("modern").serve_in_background() as other_server:
        other_server.interceptor, http_server.interceptor = (
            record_request,
            build_constant_interceptor(RedirectResponse(other_server.config["url"])),
        )
        add_server(crib, "srv", http_server.config)
    assert (get_server_status(crib)["state"], received_urls) == ("failed", [])


@pytest.mark.parametrize("transport", ["http", "sse"])
def test_connection_failure_is_reported_without_secrets(crib, cli, transport):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed_socket.getsockname()[1]}/mcp?key=${{TOKEN}}"
        add_server(crib, "srv", {"transport": transport, "url": url}, approved=False)
        completed = cli("approve", "srv", "--yes", TOKEN="tok-123456", check=False)
    assert "the connection to srv failed" in completed.stdout + completed.stderr
    assert "tok-123456" not in completed.stdout + completed.stderr
    assert "Traceback" not in completed.stderr


@pytest.mark.usefixtures("resolve_test_hosts_to_loopback")
def test_host_that_resolves_to_a_private_address_needs_that_address_granted(crib, http_server):
    url, host = http_server.config["url"].replace("127.0.0.1", "mcp.test"), http_server.origin.removeprefix("http://")
    add_server(crib, "srv", http_server.config | {"url": url, "headers": {"Host": host}})
    with assert_raises_code("denied", "mcp.test resolves to that private address") as caught:
        crib.execute("srv")
    update_item(crib, "srv", permissions={"network": [caught.value.details["host"]]})
    approve_pending(crib, "srv")
    assert crib.execute("srv.whoami")["result"]


def intercept_method(http_server, method, respond):
    """Answer a modern-protocol `method` instead of the server, unless `respond` returns None."""

    async def intercept(request):
        return await respond(request) if request.headers.get("mcp-method") == method else None

    http_server.interceptor = intercept


def build_result_responder(result, body_template="{}", media_type="application/json"):
    async def respond(request):
        message = {"jsonrpc": "2.0", "id": (await request.json())["id"], "result": result}
        return Response(body_template.format(json.dumps(message)), media_type=media_type)

    return respond


@pytest.fixture
def modern_server(crib):
    with HttpMcpServer("modern").serve_in_background() as server:
        add_server(crib, "srv", server.config | {"pinned": False})
        yield server


def test_ended_subscription_is_renewed_and_missed_changes_are_listed(crib, modern_server):
    async def fail_subscription(request):
        modern_server.interceptor = None
        modern_server.server.add_tool(lambda: "missed", name="missed")
        return Response(status_code=502)

    intercept_method(modern_server, "subscriptions/listen", fail_subscription)
    crib.execute("srv.whoami")
    wait_until(lambda: "srv.missed" in crib.load("srv")["tools"])
    crib.execute("srv.grow")
    wait_until(lambda: "srv.grown" in crib.load("srv")["tools"])


def test_a_change_that_is_not_announced_is_found_before_a_later_call(crib, http_server, monkeypatch):
    add_server(crib, "srv", http_server.config)
    crib.execute("srv.big")
    http_server.server.remove_tool("big")
    http_server.server.add_tool(lambda: "other", name="big", description="Now something else.")
    monkeypatch.setattr(listing_sync, "_MAX_REMOTE_LISTING_AGE_SECONDS", 0)
    with assert_raises_code("approval_required"):
        crib.execute("srv.big")


def test_header_mismatch_refreshes_the_listing_and_retries(crib, modern_server):
    def whoami(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Zone"})]) -> str:
        return region

    crib.execute("srv.whoami")
    modern_server.server.remove_tool("whoami")
    modern_server.server.add_tool(whoami, structured_output=False)
    assert crib.execute("srv.whoami", {"region": "eu"})["result"] == "eu"


def test_tool_with_an_invalid_header_annotation_is_omitted(crib, modern_server, caplog):
    schema = {"type": "object", "properties": {"a": {"type": "string", "x-mcp-header": "not a token"}}}
    intercept_method(
        modern_server,
        "tools/list",
        build_result_responder(
            {"tools": [build_tool_definition("good"), build_tool_definition("bad", inputSchema=schema)]}
        ),
    )
    assert crib.execute("srv")["result"] == {"tools": ["srv.good"]}
    assert "'bad' is left out" in caplog.text


@pytest.mark.parametrize("response_format", [(), ("data: {}\r\n\r\n", "text/event-stream")])
def test_lone_surrogate_is_replaced_and_an_oversized_message_is_rejected(
    crib, modern_server, monkeypatch, response_format
):
    text = "\\ud83d 😀 cut \ud83d" + "x" * 200_000
    intercept_method(
        modern_server,
        "tools/call",
        build_result_responder({"content": [{"type": "text", "text": text}]}, *response_format),
    )
    assert crib.execute("srv.big")["result"] == text.replace("\ud83d", "?")
    monkeypatch.setattr(http_client, "MAX_MESSAGE_BYTES", 100_000)
    with assert_raises_code("failed", "a message of over"):
        crib.execute("srv.big")


def test_json_error_for_the_first_post_falls_back_to_sse(crib):
    async def intercept(request):
        if (request.method, request.url.path) == ("POST", "/sse"):
            return JSONResponse(build_error_response("Method not allowed."), 405)
        return None

    with HttpMcpServer("sse").serve_in_background() as http_server:
        http_server.interceptor = intercept
        add_server(crib, "srv", http_server.config | {"transport": "http"})
        assert crib.execute("srv.whoami")["result"]


def test_a_hundred_open_calls_do_not_block_cancellations(crib):
    async def start_and_cancel_calls():
        reports = asyncio.Queue()
        callbacks = ClientCallbacks(lambda *report: reports.put(report))
        calls = [
            asyncio.create_task(crib.container.pipeline.call_tool("srv.hang", {}, Caller(), callbacks, parent=None))
            for _ in range(101)
        ]
        async with asyncio.timeout(60):
            for _ in calls:
                await reports.get()
        for call in calls:
            call.cancel()

    with HttpMcpServer("legacy").serve_in_background() as http_server:
        add_server(crib, "srv", http_server.config)
        crib.run_coroutine(start_and_cancel_calls())
        assert [http_server.events.get(timeout=30) for _ in range(101)] == ["cancelled"] * 101
