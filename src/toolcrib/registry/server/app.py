"""The registry's web application, and the server that runs it."""

import socket
import ssl
from collections.abc import Callable
from contextlib import closing

from fastapi import FastAPI
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from toolcrib.errors import CribError, ErrorCode
from toolcrib.http.auth import AuthMiddleware
from toolcrib.http.server import RateLimiter, create_listener, format_url_host, serve_app
from toolcrib.registry.config import get_registry_settings
from toolcrib.registry.server.errors import HANDLED_EXCEPTIONS, handle_exception, render_error
from toolcrib.registry.server.limits import BodyLimitMiddleware, SizeLimits
from toolcrib.registry.server.routes import HEALTH_PATH, ROSTER_PATH, router
from toolcrib.registry.store.identity import Identity
from toolcrib.registry.store.store import RegistryStore
from toolcrib.settings import Settings
from toolcrib.version import VERSION


def create_app(settings: Settings, store: RegistryStore) -> FastAPI:
    registry_settings = get_registry_settings(settings)
    size_limits = SizeLimits(registry_settings.max_package_mb)
    authenticator = _RequestAuthenticator(store, RateLimiter(registry_settings.requests_per_minute, "registry"))
    app = FastAPI(
        title="Toolcrib registry",
        description="A team's signed tools, directives and knowledge.",
        version=VERSION,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        separate_input_output_schemas=False,
        exception_handlers=dict.fromkeys(HANDLED_EXCEPTIONS, handle_exception),
    )
    app.state.store = store
    app.state.size_limits = size_limits
    app.include_router(router)
    # The middleware that is added last runs first. Both run before any of the body is read.
    app.add_middleware(BodyLimitMiddleware, limits=size_limits, render_error=render_error)
    app.add_middleware(AuthMiddleware, authenticate=authenticator.authenticate_request, render_error=render_error)
    return app


async def serve_registry(
    settings: Settings,
    database_location: str | None,
    host: str,
    port: int,
    tls_files: tuple[str, str] | None,
    on_started: Callable[[str, bool], None],
) -> None:
    """Serve until cancelled.

    Args:
        tls_files: The paths of a PEM certificate and its key.
        on_started: Takes the URL, and whether any member has a token.
    """
    with (
        closing(RegistryStore(settings, database_location)) as store,
        _open_listener(host, port, tls_files) as listener,
    ):
        store.index.vectors.embed_in_background()
        scheme = "https" if tls_files else "http"
        on_started(f"{scheme}://{format_url_host(host)}:{listener.getsockname()[1]}", store.has_tokens())
        await serve_app(create_app(settings, store), listener, tls_files)


def _open_listener(host: str, port: int, tls_files: tuple[str, str] | None) -> socket.socket:
    try:
        if tls_files:
            # The files are loaded here only to report a problem before the server starts.
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(*tls_files)
        return create_listener((host, port), socket.AF_INET6 if ":" in host else socket.AF_INET)
    except ssl.SSLError as error:
        hint = "give a PEM certificate and its key"
        raise CribError(ErrorCode.INVALID, f"the TLS files cannot be used: {error}", hint) from error
    except OSError as error:
        hint = "choose another `--host` or `--port`"
        raise CribError(ErrorCode.FAILED, f"cannot listen on {host}: {error}", hint) from error


class _RequestAuthenticator:
    def __init__(self, store: RegistryStore, rate_limiter: RateLimiter) -> None:
        self._store = store
        self._rate_limiter = rate_limiter

    async def authenticate_request(self, request: Request, token: str | None) -> None:
        """Set `request.state.identity` and apply the rate limit. A request without a token is anonymous."""
        path = request.scope["path"]
        if path == HEALTH_PATH:
            return
        identity = Identity()
        try:
            if token is not None:
                # Installed tools keep running after a token expires, so its holder must still get the roster,
                # which lists the blocked versions.
                allow_expired = path == ROSTER_PATH
                identity = await run_in_threadpool(self._store.tokens.verify_token, token, allow_expired=allow_expired)
        finally:
            # A request with a wrong token counts against its address.
            address = request.client.host if request.client else ""
            self._rate_limiter.consume_request(identity.member or f"address {address}")
        if request.method in ("POST", "PUT", "DELETE"):
            identity.require_write_access()
        request.state.identity = identity
