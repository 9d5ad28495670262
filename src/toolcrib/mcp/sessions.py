"""Limits the HTTP sessions of each client. The SDK has one limit for all clients, which one could exhaust."""

from collections import Counter
from http import HTTPStatus

from mcp.server.streamable_http import MCP_SESSION_ID_HEADER
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from toolcrib.mcp.request_context import get_http_client_name
from toolcrib.results.quotas import MAX_REQUESTS

# With at least as many sessions as open requests, a client over this limit always has an idle session to evict.
MAX_SESSIONS = MAX_REQUESTS


class SessionLimitMiddleware:
    """Evicts a client's least recently used idle session when it has more than `MAX_SESSIONS`.

    Many clients never end a session. MCP requires the client of an evicted session to start another.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        # For each client, the number of open requests by session id. The least recently used come first.
        self._request_counts_by_client: dict[str, Counter[str]] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request_counts = self._request_counts_by_client.setdefault(get_http_client_name(scope), Counter())
        session_id = Headers(scope=scope).get(MCP_SESSION_ID_HEADER, "")

        async def send_and_track_sessions(message: Message) -> None:
            if message.get("status") == HTTPStatus.OK:
                if scope["method"] == "DELETE":
                    del request_counts[session_id]
                elif not session_id and (new_session_id := Headers(scope=message).get(MCP_SESSION_ID_HEADER)):
                    await self._add_session(request_counts, new_session_id, scope)
            await send(message)

        if session_id in request_counts:
            request_counts[session_id] += 1
        try:
            await self._app(scope, receive, send_and_track_sessions)
        finally:
            if session_id in request_counts:
                # Reinsertion marks it as the most recently used.
                request_counts[session_id] = request_counts.pop(session_id) - 1

    async def _add_session(self, request_counts: Counter[str], session_id: str, scope: Scope) -> None:
        request_counts[session_id] = 0
        if len(request_counts) > MAX_SESSIONS:
            idle_session_id = min(request_counts, key=request_counts.__getitem__)
            del request_counts[idle_session_id]
            await self._delete_session(idle_session_id, scope)

    async def _delete_session(self, session_id: str, scope: Scope) -> None:
        """Send the SDK the DELETE request that ends a session. `scope` is another request of the same client."""
        delete_scope = {**scope, "method": "DELETE"}
        MutableHeaders(scope=delete_scope)[MCP_SESSION_ID_HEADER] = session_id
        await self._app(delete_scope, _receive_empty_body, _discard_response)


async def _receive_empty_body() -> Message:
    return {"type": "http.request"}


async def _discard_response(message: Message) -> None:
    pass
