"""Identifies the client, the session and the caller of a request."""

import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from mcp.server.context import ServerRequestContext
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from toolcrib.toolbox.calls import Caller

# Its `request` is the HTTP request, or None over stdio.
RequestContext = ServerRequestContext[Any]


def is_modern_client(context: RequestContext) -> bool:
    """Return True for the stateless 2026 protocol, and False for a legacy version, which has a handshake."""
    return context.protocol_version in MODERN_PROTOCOL_VERSIONS


def get_http_client_name(scope: Mapping[str, Any]) -> str:
    """Return the name of an HTTP request's client, for quotas and the run log."""
    user = scope.get("user")
    return f"http:{user.access_token.client_id}" if user else "http"


def get_session_key(context: RequestContext) -> str | None:
    """Return a key for the request's HTTP session, or None over stdio, which has only one client."""
    if context.request is None:
        return None
    # A modern client has no session. The version keeps it from matching a legacy client's session.
    return f"{context.protocol_version} {context.request.headers.get('mcp-session-id')}"


class ConnectionTracker:
    """Gives each open connection an id that is never reused, to which the user can bind a confirmation.

    A connection is the stdio client or a legacy HTTP session. A modern HTTP client has none.
    """

    def __init__(self, on_session_closed: Callable[[str], None]) -> None:
        self._on_session_closed = on_session_closed
        # The stdio connection, whose key is None, closes when this process exits.
        self._ids_by_session: dict[str | None, str] = {None: secrets.token_hex()}

    def get_connection_id(self, context: RequestContext) -> str | None:
        return self._ids_by_session.get(get_session_key(context))

    @contextmanager
    def track_session(self, context: RequestContext) -> Iterator[None]:
        """Treat the HTTP session of `context` as open until the block exits."""
        session_key = get_session_key(context)
        if session_key in self._ids_by_session or is_modern_client(context):
            yield
            return
        self._ids_by_session[session_key] = secrets.token_hex()
        try:
            yield
        finally:
            self._on_session_closed(self._ids_by_session.pop(session_key))


class CallerResolver:
    """Identifies the caller of a request. `bound_agent_id` is the agent of every connection whose token names none."""

    def __init__(
        self, bound_agent_id: str | None, build_agent_caller: Callable[[str], Caller], connections: ConnectionTracker
    ) -> None:
        self._bound_agent_id = bound_agent_id
        self._build_agent_caller = build_agent_caller
        self._connections = connections

    def resolve_caller(self, context: RequestContext) -> Caller:
        """Return the caller of a request. It is not cached, so a narrowed scope applies at once."""
        agent_id = self._bound_agent_id
        interface = "mcp"
        if context.request is not None:
            interface = get_http_client_name(context.request.scope)
            if user := context.request.scope.get("user"):
                agent_id = user.access_token.subject
        connection_id = self._connections.get_connection_id(context)
        if agent_id is None:
            return Caller(interface=interface, connection_id=connection_id)
        return replace(
            self._build_agent_caller(agent_id), is_user=False, interface=interface, connection_id=connection_id
        )
