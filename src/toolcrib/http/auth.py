"""The middleware that checks each request's Host, Origin and bearer token before any of its body is read."""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from http import HTTPStatus

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from toolcrib.errors import CribError, ErrorCode
from toolcrib.http.status import HttpError, get_error_headers

# Takes a request and its bearer token. It stores the caller's identity in the request's scope, or raises `CribError`.
Authenticator = Callable[[Request, str | None], Awaitable[None]]
# Builds the response for an error in one server's format, with the status from `get_http_status`.
ErrorRenderer = Callable[[Request, CribError], Response]


@dataclass(frozen=True)
class HostPolicy:
    """The Host and Origin values that a server accepts. They stop DNS rebinding and cross-site requests."""

    # Exact values of the Host header. `NAME:*` matches NAME with any port.
    allowed_hosts: Collection[str]
    # Exact values of the Origin header. A request without one is accepted.
    allowed_origins: Collection[str]
    # Tells a rejected client how to reach the server.
    hint: str

    def check_headers(self, headers: Headers) -> None:
        """Raise `HttpError`, with the status 421 for a wrong Host and 403 for a wrong Origin."""
        host = headers.get("host", "")
        host_name = host.rpartition(":")[0]
        if host not in self.allowed_hosts and f"{host_name}:*" not in self.allowed_hosts:
            message = "the Host header does not name this server"
            raise HttpError(HTTPStatus.MISDIRECTED_REQUEST, ErrorCode.DENIED, message, self.hint)
        origin = headers.get("origin")
        if origin is not None and origin not in self.allowed_origins:
            message = "the Origin header names another site"
            raise HttpError(HTTPStatus.FORBIDDEN, ErrorCode.DENIED, message, self.hint)


class AuthMiddleware:
    """Passes a request to `app` only if `host_policy` and then `authenticate` accept it.

    `authenticate` is called for every path, so it decides which paths are public.
    """

    def __init__(
        self,
        app: ASGIApp,
        authenticate: Authenticator,
        render_error: ErrorRenderer,
        host_policy: HostPolicy | None = None,
    ) -> None:
        self._app = app
        self._authenticate = authenticate
        self._render_error = render_error
        self._host_policy = host_policy

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        request = Request(scope)
        try:
            if self._host_policy:
                self._host_policy.check_headers(request.headers)
            await self._authenticate(request, get_bearer_token(request.headers))
        except CribError as error:
            response = self._render_error(request, error)
            response.headers.update(get_error_headers(error))
            await response(scope, receive, send)
        else:
            await self._app(scope, receive, send)


def get_bearer_token(headers: Headers) -> str | None:
    """Return the token, None if there is no Authorization header, or an empty string if it has another scheme."""
    authorization = headers.get("authorization")
    if not authorization:
        return None
    scheme, _, token = authorization.partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""
