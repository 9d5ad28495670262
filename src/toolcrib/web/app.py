"""Builds and serves the dashboard's web application."""

import asyncio
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from starlette.applications import Starlette
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from toolcrib.crib import AsyncCrib
from toolcrib.errors import CribError, ErrorCode
from toolcrib.http.server import create_listener, serve_app
from toolcrib.web import DEFAULT_PORT
from toolcrib.web.auth import LOOPBACK_ADDRESS, PRIVATE_PATH_PREFIX, SESSION_ROUTE, DashboardSession, protect_app
from toolcrib.web.pages import activity, approvals, catalog, item, memory, policy, swarm
from toolcrib.web.rendering import render_template
from toolcrib.web.routing import RequestContext, Router

PAGE_ROUTES = [
    route for page in (catalog, item, approvals, activity, swarm, memory, policy) for route in page.router.routes
]
_MAX_BODY_BYTES = 4 * 2**20
_fallback_router = Router()


@_fallback_router.get("/{path:path}")
async def _raise_not_found(context: RequestContext) -> Response:
    raise CribError(ErrorCode.NOT_FOUND, "there is no such page", "choose one from the menu")


def create_app(crib: AsyncCrib, session: DashboardSession) -> ASGIApp:
    async def show_shell(request: Request) -> Response:
        """Return the empty page whose script loads the content. It needs no token, so it reveals nothing."""
        return render_template("shell.html")

    async def open_session(request: Request) -> Response:
        project_name = crib.container.project.name
        return JSONResponse({"token": session.token, "key": session.reconnect_key, "project": project_name})

    private_routes = [Route(SESSION_ROUTE, open_session, methods=["POST"]), *PAGE_ROUTES, *_fallback_router.routes]
    app = Starlette(
        routes=[
            Mount(PRIVATE_PATH_PREFIX, routes=private_routes),
            Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
            Route("/{path:path}", show_shell),
        ]
    )
    app.state.crib = crib
    return protect_app(RequestBodyLimitMiddleware(app, _MAX_BODY_BYTES), session)


async def serve_dashboard(crib: AsyncCrib, port: int | None, on_listening: Callable[[DashboardSession], None]) -> None:
    """Serve until cancelled. If `port` is None, use the default port if it is free, and otherwise any free one."""
    container = crib.container
    with _open_listener(port) as listener:
        session = DashboardSession(container.settings.state_directory, container.project, listener.getsockname()[1])
        app = create_app(crib, session)
        on_listening(session)
        renewal_task = asyncio.create_task(session.renew_key_until_cancelled())
        try:
            await serve_app(app, listener)
        finally:
            renewal_task.cancel()


def _open_listener(port: int | None) -> socket.socket:
    if port is None:
        with suppress(OSError):
            return create_listener((LOOPBACK_ADDRESS, DEFAULT_PORT))
    try:
        return create_listener((LOOPBACK_ADDRESS, port or 0))
    except OSError as error:
        message = f"cannot listen on port {port}: {os.strerror(error.errno or 0)}"
        raise CribError(ErrorCode.FAILED, message, "choose another `--port`, or `--port 0` for a free one") from error
