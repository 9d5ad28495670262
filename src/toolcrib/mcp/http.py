"""Serves streamable HTTP. A request passes the Host and Origin checks, the token check, and its client's limits."""

import ipaddress
import socket
from collections.abc import Callable, Sequence
from contextlib import aclosing
from http import HTTPStatus

from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from toolcrib.crib import AsyncCrib
from toolcrib.errors import CribError, ErrorCode
from toolcrib.http.auth import AuthMiddleware, HostPolicy
from toolcrib.http.server import RateLimiter, create_listener, format_url_host, serve_app
from toolcrib.http.status import HttpError, get_error_headers, get_http_status
from toolcrib.http.tokens import TokenStore
from toolcrib.mcp.options import HttpOptions, ServerOptions
from toolcrib.mcp.replies import build_protocol_error
from toolcrib.mcp.request_context import get_http_client_name
from toolcrib.mcp.server import create_server
from toolcrib.mcp.sessions import SessionLimitMiddleware
from toolcrib.mcp.stdio import MAX_MESSAGE_BYTES
from toolcrib.results.quotas import ClientQuota

ENDPOINT_PATH = "/mcp"
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "[::1]")


async def serve_http(
    crib: AsyncCrib, options: ServerOptions, http_options: HttpOptions, on_started: Callable[[str], None]
) -> None:
    """Serve until cancelled. `on_started` receives the URL once connections are accepted."""
    with _open_listener(http_options) as listener:
        host = format_url_host(http_options.host)
        port = listener.getsockname()[1]
        tokens = crib.container.tokens if http_options.requires_token else None
        async with aclosing(create_server(crib, options)) as server:
            session_manager = StreamableHTTPSessionManager(
                server, max_request_body_size=MAX_MESSAGE_BYTES, max_sessions=None
            )
            # The innermost layer comes first.
            app: ASGIApp = SessionLimitMiddleware(session_manager.handle_request)
            app = _ClientLimitMiddleware(app, http_options.requests_per_minute)
            if tokens:
                app = _TokenRevocationMiddleware(app, tokens)
            authenticator = _TokenAuthenticator(tokens, options.agent)
            host_policy = _build_host_policy(host, port, http_options.allowed_hosts)
            app = AuthMiddleware(app, authenticator.authenticate_request, _render_error, host_policy)
            async with session_manager.run():
                on_started(f"http://{host}:{port}{ENDPOINT_PATH}")
                await serve_app(app, listener)


class _TokenAuthenticator:
    """Checks each request's path and bearer token. If `tokens` is None, no token is required.

    No verification is cached, so a revocation applies at once.
    """

    def __init__(self, tokens: TokenStore | None, bound_agent_id: str | None) -> None:
        self._tokens = tokens
        self._bound_agent_id = bound_agent_id

    async def authenticate_request(self, request: Request, token: str | None) -> None:
        if request.scope["path"].rstrip("/") != ENDPOINT_PATH:
            raise CribError(ErrorCode.NOT_FOUND, "this path does not exist", f"the MCP endpoint is {ENDPOINT_PATH}")
        if self._tokens is None:
            return
        record = self._tokens.verify_token(token) if token else None
        if not token or record is None or not self._is_allowed_agent(record.agent):
            message = "the token is missing, revoked, expired or for another project or agent"
            hint = "send `Authorization: Bearer TOKEN`, with one from `toolcrib token create NAME` in its project"
            raise HttpError(HTTPStatus.UNAUTHORIZED, ErrorCode.DENIED, message, hint)
        agent_id = record.agent or self._bound_agent_id
        access_token = AccessToken(token=token, client_id=record.name, subject=agent_id, scopes=[])
        # The SDK binds each session to the user that opened it.
        request.scope["user"] = AuthenticatedUser(access_token)

    def _is_allowed_agent(self, token_agent_id: str | None) -> bool:
        return not self._bound_agent_id or token_agent_id in (None, self._bound_agent_id)


class _TokenRevocationMiddleware:
    """Ends a response stream instead of sending its next message, if its token has been revoked or has expired."""

    def __init__(self, app: ASGIApp, tokens: TokenStore) -> None:
        self._app = app
        self._tokens = tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        token = scope["user"].access_token.token
        is_stream_ended = False

        async def send_while_valid(message: Message) -> None:
            nonlocal is_stream_ended
            if is_stream_ended:
                return
            if message.get("more_body") and self._tokens.verify_token(token) is None:
                is_stream_ended = True
                # An empty body without `more_body` ends the response.
                message = {"type": "http.response.body"}
            await send(message)

        await self._app(scope, receive, send_while_valid)


class _ClientLimitMiddleware:
    """Limits each client's request rate, its open requests, and their total size."""

    def __init__(self, app: ASGIApp, requests_per_minute: int) -> None:
        self._app = app
        self._rate_limiter = RateLimiter(requests_per_minute, "server")
        self._request_quota = ClientQuota()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def receive_within_quota() -> Message:
            message = await receive()
            # The SDK reads the whole body before it starts a response, so an error response is still possible.
            reservation.add_bytes(len(message.get("body", b"")))
            return message

        client_name = get_http_client_name(scope)
        try:
            self._rate_limiter.consume_request(client_name)
            with self._request_quota.add_reservation(client_name) as reservation:
                await self._app(scope, receive_within_quota, send)
        except CribError as error:
            await _render_error(Request(scope), error)(scope, receive, send)


def _render_error(request: Request, error: CribError) -> Response:
    """Return a JSON-RPC error, which is the only response body whose message clients display."""
    body = {"jsonrpc": "2.0", "id": None, "error": build_protocol_error(error).error.model_dump()}
    return JSONResponse(body, get_http_status(error, HTTPStatus.INTERNAL_SERVER_ERROR), get_error_headers(error))


def _build_host_policy(host: str, port: int, extra_hosts: Sequence[str]) -> HostPolicy:
    hosts = [*_LOOPBACK_HOSTS, host, *extra_hosts]
    return HostPolicy(
        # A tunnel may change the port in the Host header.
        allowed_hosts={*hosts, *(f"{name}:*" for name in hosts)},
        # A page on another port of this machine is another origin.
        allowed_origins={*(f"http://{name}:{port}" for name in hosts), *(f"https://{name}" for name in extra_hosts)},
        hint="connect to the URL that the server printed, or start it with `--allow-host NAME`",
    )


def _open_listener(options: HttpOptions) -> socket.socket:
    try:
        family, *_, socket_address = socket.getaddrinfo(options.host, options.port, type=socket.SOCK_STREAM)[0]
        ip_address = ipaddress.ip_address(socket_address[0])
        if not options.requires_token and (options.allowed_hosts or not ip_address.is_loopback):
            message = "only a server on loopback may run without tokens"
            raise CribError(ErrorCode.DENIED, message, "leave out `--no-token`")
        if ip_address.is_unspecified and not options.allowed_hosts:
            hint = "add `--allow-host NAME` for each name or address that clients will use"
            raise CribError(ErrorCode.INVALID, f"clients of {options.host} would all fail the Host check", hint)
        return create_listener(socket_address, family)
    except (OSError, UnicodeError) as error:
        message = f"cannot listen on {options.host}, port {options.port}: {error}"
        raise CribError(ErrorCode.FAILED, message, "choose another `--host` or `--port`") from error
