"""The dashboard's token, Host and Origin checks."""

import os
import signal
import threading
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from tests.support import READER, approve_pending, assert_raises_code, create_item, write_file
from toolcrib.web.app import PAGE_ROUTES


@contextmanager
def run_other_server(port=0, respond=lambda request: (200, {}, "<h1>Other</h1>")):
    """For each request, the server appends to its `request_headers` and releases its `request_received`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.request_headers.append(self.headers)
            status, headers, body = respond(self)
            self.send_response(status)
            for name, value in ({"Content-Type": "text/html"} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body.encode())
            server.request_received.release()

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        server.request_headers = []
        server.request_received = threading.Semaphore(0)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def get_session_status(ui, token):
    return ui.request("POST", "/ui/session", {"Authorization": f"Bearer {token}"}).status_code


def test_every_route_needs_the_token_our_host_and_our_origin(ui, project):
    rejected_headers = [
        (401, {"Authorization": ""}),
        (401, {"Authorization": b"Bearer \xe9"}),
        (401, {"Authorization": "", "Cookie": f"token={ui.token}"}),
        (421, {"Host": f"rebound.example:{ui.port}"}),
        (403, {"Origin": "http://127.0.0.1:1"}),
        (403, {"Origin": "null"}),
    ]
    for method, path in [("POST", "/session"), *((max(route.methods), route.path) for route in PAGE_ROUTES)]:
        for status, headers in rejected_headers:
            rejection = ui.request(method, f"/ui{path}", headers)
            assert (rejection.status_code, rejection.headers.get("Toolcrib-Proof")) == (status, None), path
    shell = ui.request("GET", "/approvals", {"Authorization": ""})
    assert "frame-ancestors 'none'" in shell.headers["Content-Security-Policy"]
    assert project.name not in shell.text


def test_the_token_is_in_no_file_log_or_reply(crib, home, page, ui):
    create_item(crib, "reader", READER, permissions={"read": ["."]})
    with assert_raises_code("approval_required") as error_info:
        crib.execute("reader", {"name": "x"})
    assert "Approvals in `toolcrib ui`" in error_info.value.hint
    assert ui.token not in page.url + str(error_info.value.to_dict())
    files = [ui.log, *(file for file in home.rglob("*") if file.is_file())]
    assert [file for file in files if ui.token.encode() in file.read_bytes()] == []


def test_pages_stay_locked_until_one_opens_the_link(context, ui):
    first, second = context.new_page(), context.new_page()
    for page, address in ((first, f"{ui.origin}/#token=0123"), (second, f"{ui.origin}/approvals")):
        page.goto(address)
        expect(page.get_by_role("heading")).to_have_text("This page needs its link")
    first.goto(ui.link)
    expect(first.get_by_role("heading", level=1)).to_have_text("Catalog")
    expect(second.get_by_role("heading", level=1)).to_have_text("Approvals")


def test_a_site_on_another_port_cannot_read_submit_or_frame(crib, page, context, ui):
    create_item(crib, "reader", READER, permissions={"read": ["."]})
    [request] = crib.container.approval_service.list_pending_requests()
    with run_other_server() as server:
        other = context.new_page()
        other.goto(f"http://127.0.0.1:{server.server_port}/")
        assert other.evaluate("document.cookie + localStorage.length") == "0"
        action = f"{ui.origin}/ui/approvals/approve"
        other.set_content(f"<form method=post action={action}><input name=id value={request.id}><button>Go</button>")
        with other.expect_navigation() as response:
            other.get_by_role("button").click()
        assert response.value.status == 403
        other.go_back()
        other.set_content(f"<iframe src={ui.origin}/approvals></iframe>")
        assert other.frames[1].locator("#menu").count() == 0
    assert not any(headers["Cookie"] or headers["Authorization"] for headers in server.request_headers)
    assert crib.container.approval_service.list_pending_requests() == [request]


def test_a_program_on_the_port_between_runs_gets_no_valid_token(page, context, ui):
    page.goto(f"{ui.origin}/activity")
    expect(page.locator("#summary")).to_be_visible()
    old_token = ui.token
    ui.stop()

    def respond(request):
        if request.headers["Authorization"] == f"Bearer {old_token}":
            return 401, {"Toolcrib-Run": "invented"}, ""
        return 200, {"Toolcrib-Proof": request.headers["Authorization"] or ""}, '<h1 id="summary">Planted</h1>'

    with run_other_server(ui.port, respond) as server:
        page.get_by_role("link", name="Policy").click()
        assert all(server.request_received.acquire(timeout=60) for _ in range(6))
        expect(page.locator("#offline")).to_be_visible()
        expect(page.locator("main")).not_to_contain_text("Planted")
        other_page = context.new_page()
        other_page.goto(ui.origin)
        stored_values = other_page.evaluate("Object.values({...localStorage, ...sessionStorage})")
    sent_tokens = {
        headers["Authorization"].split()[1] for headers in server.request_headers if headers["Authorization"]
    }

    ui.start()
    assert (stored_values, len(sent_tokens)) == ([old_token], 2)
    assert {get_session_status(ui, token) for token in sent_tokens} == {401}
    expect(page.get_by_role("heading", level=1)).to_have_text("Policy")


def test_a_tool_that_may_reach_the_port_has_no_session(crib, ui):
    code = f'''"""Ask the dashboard."""
import http.client

def main():
    connection = http.client.HTTPConnection("127.0.0.1", {ui.port})
    connection.request("POST", "/ui/session")
    return connection.getresponse().status
'''
    create_item(crib, "visitor", code, permissions={"network": [f"127.0.0.1:{ui.port}"]})
    approve_pending(crib)
    assert crib.execute("visitor")["result"] == 401


def test_the_reconnect_key_differs_between_projects(ui, tmp_path):
    def get_reconnect_key():
        return ui.post("/session").json()["key"]

    first = get_reconnect_key()
    ui.stop()
    (other := tmp_path / "other").mkdir()
    ui.start(project=other)
    assert get_reconnect_key() != first


@pytest.fixture
def single_use_token(unstarted_ui, tmp_path, monkeypatch):
    """Return the token that appears on the browser's command line."""
    os.mkfifo(pipe := tmp_path / "opened")
    write_file(tmp_path / "browser", f'#!/bin/sh\necho "$1" > "{pipe}"\n').chmod(0o700)
    monkeypatch.setenv("BROWSER", str(tmp_path / "browser"))
    unstarted_ui.start("--project", ".")
    origin, _, token = pipe.read_text().strip().partition("/#token=")
    assert origin == unstarted_ui.origin
    return token


def test_the_browser_is_launched_with_a_single_use_token(unstarted_ui, single_use_token, context):
    page = context.new_page()
    page.goto(f"{unstarted_ui.origin}/#token={single_use_token}")
    expect(page.get_by_role("heading", level=1)).to_have_text("Catalog")
    assert [
        get_session_status(unstarted_ui, token) for token in (single_use_token, unstarted_ui.token, unstarted_ui.token)
    ] == [401, 200, 200]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can connect as another user")
def test_the_single_use_token_is_rejected_from_another_user(unstarted_ui, single_use_token):
    own_connection, other_user_connection = (HTTPConnection("127.0.0.1", unstarted_ui.port) for _ in range(2))
    own_connection.connect()
    os.seteuid(65534)
    try:
        other_user_connection.connect()
    finally:
        os.seteuid(0)
    forwarded_header = {"X-Forwarded-For": "{}:{}".format(*own_connection.sock.getsockname())}
    for connection, headers, status in (
        (other_user_connection, {}, 401),
        (other_user_connection, forwarded_header, 401),
        (own_connection, {}, 200),
    ):
        connection.request("POST", "/ui/session", headers={"Authorization": f"Bearer {single_use_token}"} | headers)
        response = connection.getresponse()
        assert response.status == status, response.read()
        response.read()
    own_connection.close()
    other_user_connection.close()


def test_a_port_in_use_is_an_error_and_sigint_prints_nothing(ui, cli):
    rejection = cli("ui", "--no-open", "--json", "--port", ui.port, check=False).json
    assert (rejection["code"], "--port 0" in rejection["hint"]) == ("failed", True)
    assert ui.get("/").status_code == 200
    ui.process.send_signal(signal.SIGINT)
    assert ui.process.communicate(timeout=60)[0] == ""
