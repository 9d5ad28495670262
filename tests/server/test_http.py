"""`serve --http` and `toolcrib token`."""

import asyncio
import signal
import socket
from urllib.parse import urlsplit

import httpx2
import pytest
from mcp.shared.subscriptions import ToolsListChanged

from tests.server.clients import NotificationCollector, list_tool_names
from tests.support import ADD, call_execute, create_item
from toolcrib import Crib
from toolcrib.http.server import create_listener, serve_app
from toolcrib.mcp.stdio import MAX_MESSAGE_BYTES

INITIALIZE_PARAMS = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "test", "version": "1"},
}


def post_request(url, token=None, method="initialize", **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    headers |= {"accept": "application/json, text/event-stream"} | (
        {"authorization": f"Bearer {token}"} if token else {}
    )
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": INITIALIZE_PARAMS}
    return httpx2.post(url, json=message, headers=headers, trust_env=False, timeout=30)


def test_a_token_is_shown_once_stored_hashed_and_revoked_at_once(start_http_server, cli, home):
    server = start_http_server()
    assert server.url.startswith("http://127.0.0.1:")
    assert "toolcrib token create" in server.stderr.readline()
    token = cli("token", "create", "laptop").stdout.strip()
    assert post_request(server.url, token).status_code == 200
    assert "already has" in cli("token", "create", "laptop", check=False).stderr
    assert "no agent named" in cli("token", "create", "other", "--agent", "nobody", check=False).stderr
    listing = cli("token", "list", "--json")
    assert [record["name"] for record in listing.json["tokens"]] == ["laptop"]
    assert token not in listing.stdout
    assert not any(token.encode() in file.read_bytes() for file in home.rglob("*") if file.is_file())
    cli("token", "revoke", "laptop")
    assert post_request(server.url, token).status_code == 401


def test_revoking_a_token_ends_its_open_stream(start_http_server, create_token, crib):
    server, token = start_http_server("--expose", "*"), create_token("laptop")
    session = post_request(server.url, token).headers["mcp-session-id"]
    headers = {"authorization": f"Bearer {token}", "mcp-session-id": session}
    with httpx2.Client(headers=headers, trust_env=False, timeout=30) as client:
        client.post(server.url, json={"jsonrpc": "2.0", "method": "notifications/initialized"})
        client.post(server.url, json={"jsonrpc": "2.0", "id": 2, "method": "tools/list"})
        with client.stream("GET", server.url) as stream:
            messages = (line for line in stream.iter_lines() if line.startswith("data:"))
            create_item(crib, "add", ADD)
            assert "list_changed" in next(messages)
            crib.container.tokens.revoke_token("laptop")
            create_item(crib, "other", ADD)
            assert next(messages, None) is None
    server.terminate()
    assert "Traceback" not in server.stderr.read()


def test_a_wrong_token_host_origin_path_or_session_is_rejected(start_http_server, create_token, agents, tmp_path):
    agents.register_agent("one")
    agents.register_agent("two")
    url, valid_token = start_http_server("--agent", "one", "--allow-host", "crib.test").url, create_token("good")
    port = urlsplit(url).port
    (tmp_path / "other").mkdir()
    with Crib(tmp_path / "other") as other:
        foreign_token = other.container.tokens.create_token("good").token
    for invalid_token in (None, "guess", create_token("old", None, 1e-9), create_token("two", "two"), foreign_token):
        response = post_request(url, invalid_token)
        assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")
        assert "toolcrib token create" in response.json()["error"]["message"]
    assert post_request(url, valid_token, host="elsewhere.test").status_code == 421
    for origin in ("http://elsewhere.test", "http://localhost:1", "null"):
        assert post_request(url, valid_token, origin=origin).status_code == 403
    assert post_request(url + "/more", valid_token).status_code == 404
    assert post_request(url, valid_token, host="crib.test").status_code == 200
    session = post_request(url, valid_token, origin=f"http://localhost:{port}").headers["mcp-session-id"]
    assert post_request(url, create_token("second"), "ping", mcp_session_id=session).status_code == 404
    assert post_request(url, valid_token, "ping", mcp_session_id=session).status_code == 200


def test_without_tokens_host_origin_and_body_are_still_checked(start_http_server):
    url = start_http_server("--no-token").url
    statuses = [
        post_request(url, **headers).status_code for headers in ({}, {"host": "a.test"}, {"origin": "http://a.test"})
    ]
    assert statuses == [200, 421, 403]
    bodies = (b'{"jsonrpc": "2.0", "id": 1, "met', b" " * (MAX_MESSAGE_BYTES + 1))
    headers = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
    assert [httpx2.post(url, content=body, headers=headers, trust_env=False).status_code for body in bodies] == [
        400,
        413,
    ]
    assert post_request(url).status_code == 200


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--no-token", "--host", "0.0.0.0"], "only a server on loopback"),
        (["--no-token", "--allow-host", "crib.test"], "only a server on loopback"),
        (["--host", "0.0.0.0"], "--allow-host"),
        ([], "cannot listen"),
    ],
)
def test_an_unsafe_or_unavailable_address_is_rejected(cli, flags, cause):
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        assert cause in cli("serve", "--http", "--port", occupied_socket.getsockname()[1], *flags, check=False).stderr


async def test_clients_share_one_server_each_with_its_own_scope(
    start_http_server, connect_http, create_token, agents, crib, mode
):
    create_item(crib, "add", ADD, category="sums")
    create_item(crib, "hidden", ADD, category="secrets")
    agents.register_agent("adder", tools=["add"])
    url = start_http_server("--expose", "*").url
    async with (
        connect_http(url, create_token("boss"), mode=mode) as owner,
        connect_http(url, create_token("help", "adder"), mode=mode) as bound,
    ):
        assert ["secrets" in client.instructions for client in (owner, bound)] == [True, False]
        assert [(await list_tool_names(client))[4:] for client in (owner, bound)] == [["add", "hidden"], ["add"]]
        assert await call_execute(owner, "add", {"a": 1}) == await call_execute(bound, "add", {"a": 1}) == {"result": 2}
        assert (await call_execute(bound, "hidden", {"a": 1}))["code"] == "denied"
        assert (await bound.call_tool("hidden", {"a": 1})).structured_content["code"] == "not_found"
    runs = crib.container.run_log.list_recent_runs(tool="add")
    assert [(run.agent, run.via) for run in runs] == [("adder", "http:help"), (None, "http:boss")]


@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, signal.SIGINT])
async def test_the_server_sends_notifications_and_stops_with_an_open_stream(
    start_http_server, connect_http, create_token, crib, mode, stop_signal
):
    server, collector = start_http_server("--expose", "*"), NotificationCollector()
    async with connect_http(server.url, create_token("t"), mode=mode, message_handler=collector) as client:
        await client.list_tools()
        async with collector.subscribe(client, tools_list_changed=True) as next_notification:
            create_item(crib, "add", ADD)
            assert await next_notification() == ToolsListChanged()
            server.send_signal(stop_signal)
            assert server.wait(10) != 0


async def test_cancelling_the_server_with_an_open_request_prints_nothing(capfd):
    async def handle_request(scope, receive, send):
        request_started.set()
        await asyncio.Event().wait()

    request_started = asyncio.Event()
    with create_listener(("127.0.0.1", 0)) as listener:
        server_task = asyncio.create_task(serve_app(handle_request, listener))
        with socket.create_connection(listener.getsockname()) as client:
            client.sendall(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
            await request_started.wait()
            server_task.cancel()
            await asyncio.wait([server_task])
    assert capfd.readouterr().err == ""
