"""An SDK server on loopback, over each HTTP transport, with an optional OAuth authorization server."""

import base64
import hashlib
import queue
import secrets
import socket
import threading
from contextlib import contextmanager
from typing import Annotated
from urllib.parse import parse_qsl, urlencode

import anyio
import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from pydantic import Field
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response


def create_mcp_server(events):
    server = MCPServer("web", log_level="CRITICAL")

    @server.tool()
    def whoami(
        ctx: Context, region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})] = ""
    ) -> dict[str, str]:
        return {"version": ctx.protocol_version, **ctx.headers}

    @server.tool(structured_output=False)
    def big() -> str:
        return "x" * 2_000_000

    @server.tool()
    async def hang(ctx: Context) -> None:
        try:
            await ctx.report_progress(1, 2)
            await anyio.sleep_forever()
        finally:
            events.put("cancelled")

    @server.tool()
    async def grow(ctx: Context) -> None:
        server.add_tool(lambda: "grown", name="grown")
        await (ctx.notify_tools_changed() if ctx.protocol_version >= "2026" else ctx.session.send_tool_list_changed())

    return server


class HttpMcpServer:
    """`kind` is `modern`, `legacy` or `sse`. `interceptor` may return a response instead of the server."""

    def __init__(self, kind):
        self.kind = kind
        self.events = queue.Queue()
        self.interceptor = None
        server = self.server = create_mcp_server(self.events)
        self.app = server.sse_app() if kind == "sse" else server.streamable_http_app()
        self.socket = socket.create_server(("127.0.0.1", 0))
        self.origin = f"http://127.0.0.1:{self.socket.getsockname()[1]}"
        self.config = {"transport": "http", "url": f"{self.origin}/mcp"}
        if kind == "sse":
            self.config = {"transport": "sse", "url": f"{self.origin}/sse"}

    async def __call__(self, scope, receive, send):
        response = None
        if scope["type"] == "http":
            request = Request(scope, receive)
            response = await self.interceptor(request) if self.interceptor else None
            if self.kind == "legacy" and request.headers.get("mcp-protocol-version", "") >= "2026":
                response = response or Response(status_code=400)
        await (response or self.app)(scope, receive, send)

    @contextmanager
    def serve_in_background(self):
        server = uvicorn.Server(uvicorn.Config(self, log_level="critical", timeout_graceful_shutdown=0.2))
        thread = threading.Thread(target=server.run, args=([self.socket],))
        thread.start()
        try:
            yield self
        finally:
            server.should_exit = True
            thread.join()


class AuthorizationServer:
    """OAuth 2.1 with registration, PKCE and rotating refresh tokens. Its user always consents."""

    def __init__(self, server, *, supports_registration=True):
        self.origin = server.origin
        self.resource = server.config["url"]
        self.supports_registration = supports_registration
        self.codes, self.access, self.refresh, self.grants = {}, {}, {}, []
        self.required_scope = "read"
        server.interceptor = self.handle_request

    async def handle_request(self, request):
        path, form = request.url.path, {}
        if path in ("/token", "/revoke"):
            form = dict(parse_qsl((await request.body()).decode()))
        match path:
            case "/about":
                return JSONResponse({"resource": self.resource, "authorization_servers": [self.origin]})
            case "/.well-known/oauth-authorization-server":
                return JSONResponse(self.build_metadata())
            case "/register":
                return JSONResponse(await request.json() | {"client_id": "registered"}, 201)
            case "/authorize":
                authorization_request, code = dict(request.query_params), secrets.token_hex()
                self.codes[code] = authorization_request
                query = urlencode({"code": code, "state": authorization_request["state"]})
                return RedirectResponse(f"{authorization_request['redirect_uri']}?{query}")
            case "/token":
                return self.issue_token(form)
            case "/revoke":
                self.refresh.pop(form["token"], None)
                return Response()
        return self.check_access_token(request)

    def build_metadata(self):
        endpoint_paths = {"authorization": "authorize", "token": "token", "revocation": "revoke"}
        endpoint_paths |= {"registration": "register"} if self.supports_registration else {}
        endpoints = {f"{name}_endpoint": f"{self.origin}/{path}" for name, path in endpoint_paths.items()}
        return endpoints | {
            "issuer": self.origin,
            "response_types_supported": ["code"],
            "code_challenge_methods_supported": ["S256"],
        }

    def issue_token(self, form):
        self.grants.append((form["grant_type"], form.get("client_id")))
        scope = self.refresh.pop(form.get("refresh_token"), None)
        if authorization_request := self.codes.pop(form.get("code"), None):
            code_challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).rstrip(
                b"="
            )
            scope = (
                authorization_request["scope"]
                if code_challenge.decode() == authorization_request["code_challenge"]
                else None
            )
        if scope is None:
            return JSONResponse({"error": "invalid_grant"}, 400)
        access, refresh = secrets.token_hex(), secrets.token_hex()
        self.access[access] = self.refresh[refresh] = scope
        return JSONResponse(
            {
                "access_token": access,
                "refresh_token": refresh,
                "token_type": "Bearer",
                "expires_in": 3600,
                "scope": scope,
            }
        )

    def check_access_token(self, request):
        scope = self.access.get(request.headers.get("authorization", "").removeprefix("Bearer "))
        challenge = f'Bearer resource_metadata="{self.origin}/about", scope="{self.required_scope}"'
        if scope is None:
            return Response(status_code=401, headers={"WWW-Authenticate": challenge})
        if self.required_scope not in scope.split():
            return Response(status_code=403, headers={"WWW-Authenticate": challenge + ', error="insufficient_scope"'})
        return None
