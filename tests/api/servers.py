"""Loopback APIs for the tests to call."""

import json
import threading
from collections import deque
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

from tests.sandbox.servers import run_web_server
from toolcrib.http.server import create_listener

HANG_UP, STALL = object(), object()


class _ScriptedHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_request(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = SimpleNamespace(method=self.command, path=self.path, headers=self.headers, body=body)
        request.peer = self.client_address
        self.server.seen.append(request)
        echo = {"path": self.path, "headers": dict(self.headers), "body": body.decode(errors="replace")}
        reply = self.server.replies.popleft() if self.server.replies else (200, {}, echo)
        if reply is STALL:
            self.server.ended.wait()
        if reply in (HANG_UP, STALL):
            self.close_connection = True
            return
        status, headers, content = reply
        if not isinstance(content, bytes):
            headers, content = {"Content-Type": "application/json"} | headers, json.dumps(content).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_QUERY = do_COPY = handle_request

    def log_message(self, *_):
        pass


@contextmanager
def run_scripted_server(tls=None):
    """Yield a server that sends its `replies` (status, headers, body) and then echoes. `seen` lists the requests."""
    with run_web_server(tls, _ScriptedHandler) as server:
        server.replies, server.ended, server.url = deque(), threading.Event(), f"http://127.0.0.1:{server.port}"
        try:
            yield server
        finally:
            server.ended.set()


@contextmanager
def serve_asgi_app(app):
    """Yield the URL of an ASGI application. Connections wait in the socket's queue until it is up."""
    import uvicorn

    with create_listener(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_level="critical", log_config=None))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()
