"""Authenticates the dashboard's requests, and adds its security headers.

Browsers share cookies among a host's ports, so none are used: the page's script sends a token with each request.
The token is valid for one run of the server. Therefore anything that a link, the browser's storage or a request reveals
has expired by the time another program can listen on the port.

A page that has the token also gets the run's reconnect key, and keeps it in memory only. Until the key expires, the
page can derive from it a credential that a later run exchanges for its own token and key. Each response carries a proof
derived from the page's key, so that the page displays nothing from a program that held the port in between.
"""

import hmac
import os
import socket
import sys
from pathlib import Path

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from toolcrib.errors import CribError, ErrorCode
from toolcrib.http.auth import AuthMiddleware, HostPolicy
from toolcrib.http.status import get_http_status
from toolcrib.http.tokens import generate_token, is_same_token
from toolcrib.web.reconnect_keys import ReconnectKeyStore, is_expired

# Not `localhost`, which may also resolve to ::1, where another program can hold the same port.
LOOPBACK_ADDRESS = "127.0.0.1"
# Every route that reveals or changes anything in the project is under this path.
PRIVATE_PATH_PREFIX = "/ui"
SESSION_ROUTE = "/session"
# The key in the ASGI scope under which authentication stores the proof for the response.
_PROOF_SCOPE_KEY = "toolcrib.proof"
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_ROOT_UID = 0


class DashboardSession:
    """The credentials of one run of the server, for one project on one port."""

    def __init__(self, state_directory: Path, project: Path, port: int) -> None:
        self.host = f"{LOOPBACK_ADDRESS}:{port}"
        self.origin = f"http://{self.host}"
        self.run_id = generate_token()
        self.token = generate_token()
        self.reconnect_key = generate_token()
        # A browser never sends a URL's fragment to a server.
        self.url = f"{self.origin}/#token={self.token}"
        self._single_use_token: str | None = None
        self._key_store = ReconnectKeyStore(state_directory, f"{self.host} {project.as_uri()}")
        self._previous_keys = self._key_store.load_keys()
        self._key_store.renew_key(self.reconnect_key)

    def create_single_use_url(self) -> str:
        """Return a URL for a browser's command line, which other users of the machine can read."""
        self._single_use_token = generate_token()
        return f"{self.origin}/#token={self._single_use_token}"

    async def renew_key_until_cancelled(self) -> None:
        await self._key_store.renew_key_until_cancelled(self.reconnect_key)

    async def authenticate_request(self, request: Request, token: str | None) -> None:
        """Raise `unauthorized` if the path is private and `token` is not valid for it."""
        if not request.scope["path"].startswith(PRIVATE_PATH_PREFIX):
            return
        client_key = self._find_client_key(request, token or "")
        if client_key is None:
            message = "the request has no valid token"
            raise CribError(ErrorCode.UNAUTHORIZED, message, "open the link that `toolcrib ui` printed")
        request.scope[_PROOF_SCOPE_KEY] = _derive_secret(client_key, f"proof {self.run_id}")

    def render_auth_error(self, request: Request, error: CribError) -> Response:
        # A page from an earlier run needs the id of this run to derive its credential.
        headers = {"Toolcrib-Run": self.run_id} if error.code == ErrorCode.UNAUTHORIZED else {}
        return PlainTextResponse(f"{error.message}; {error.hint}", get_http_status(error), headers)

    def _find_client_key(self, request: Request, token: str) -> str | None:
        """Return the reconnect key with which the client verifies the response, or None if `token` is invalid."""
        if is_same_token(token, self.token):
            return self.reconnect_key
        # The other credentials can only be exchanged for this run's token.
        if request.scope["path"] != PRIVATE_PATH_PREFIX + SESSION_ROUTE:
            return None
        if self._single_use_token and is_same_token(token, self._single_use_token) and _is_from_same_user(request):
            self._single_use_token = None
            return self.reconnect_key
        for key, renewed_at in self._previous_keys.items():
            if not is_expired(renewed_at) and is_same_token(token, _derive_secret(key, f"token {self.run_id}")):
                return key
        return None


class _SecurityHeadersMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_SECURITY_HEADERS)
                if proof := scope.get(_PROOF_SCOPE_KEY):
                    headers.update({"Cache-Control": "no-store", "Toolcrib-Proof": proof})
                else:
                    headers["Cache-Control"] = "no-cache"
            await send(message)

        await self._app(scope, receive, send_with_headers)


def protect_app(app: ASGIApp, session: DashboardSession) -> ASGIApp:
    """Wrap `app` with the Host, Origin and token checks. Their error responses get the security headers too."""
    host_policy = HostPolicy([session.host], [session.origin], f"open the dashboard at {session.origin}/")
    authenticated_app = AuthMiddleware(app, session.authenticate_request, session.render_auth_error, host_policy)
    return _SecurityHeadersMiddleware(authenticated_app)


def _is_from_same_user(request: Request) -> bool:
    """Return False if the client's socket belongs to another user. Only Linux reports that.

    Root is accepted too, because it can read everything anyway, and relays for a browser outside WSL.
    """
    if sys.platform != "linux":
        return True
    # With this header, the client's address is whatever the client claims.
    if "x-forwarded-for" in request.headers:
        return False
    expected_addresses = [_format_proc_address(*request.scope[end]) for end in ("client", "server")]
    for line in Path("/proc/net/tcp").read_text().splitlines():
        _, local_address, remote_address, _, _, _, _, uid, *_ = line.split()
        if [local_address, remote_address] == expected_addresses and int(uid) in (os.getuid(), _ROOT_UID):
            return True
    return False


def _format_proc_address(host: str, port: int) -> str:
    """Format an IPv4 address and port as /proc/net/tcp does."""
    return f"{int.from_bytes(socket.inet_aton(host), sys.byteorder):08X}:{port:04X}"


def _derive_secret(key: str, purpose: str) -> str:
    """This must match `deriveSecret` in static/api.js."""
    return hmac.digest(key.encode(), purpose.encode(), "sha256").hex()
