"""Forwards the log messages of upstream servers, at the level that each client requested."""

from contextlib import suppress
from typing import get_args

from mcp_types import LOG_LEVEL_META_KEY, LoggingLevel, LoggingMessageNotification, SetLevelRequestParams
from pydantic import ValidationError

from toolcrib.json_types import JsonObject
from toolcrib.mcp.request_context import RequestContext, get_session_key, is_modern_client

# In order of increasing severity.
_LEVELS: tuple[str, ...] = get_args(LoggingLevel)
_DEFAULT_LEGACY_LEVEL = "info"


class LogLevels:
    """Tracks the minimum log level of each client.

    A legacy client sets a level for its session. A modern client gets messages only if its request names a level.
    """

    def __init__(self) -> None:
        self._levels_by_session: dict[str | None, str] = {}

    async def set_level(self, context: RequestContext, params: SetLevelRequestParams) -> JsonObject:
        self._levels_by_session[get_session_key(context)] = params.level
        return {}

    def remove_session(self, context: RequestContext) -> None:
        self._levels_by_session.pop(get_session_key(context), None)

    def create_forwarder(self, context: RequestContext) -> LogForwarder | None:
        """Return None if the request's client does not accept log messages."""
        if not is_modern_client(context):
            return LogForwarder(context, self._levels_by_session.get(get_session_key(context), _DEFAULT_LEGACY_LEVEL))
        metadata = (context.params or {}).get("_meta") or {}
        level = metadata.get(LOG_LEVEL_META_KEY)
        return LogForwarder(context, level) if level in _LEVELS else None


class LogForwarder:
    """Sends the log messages of one request."""

    def __init__(self, context: RequestContext, min_level: str) -> None:
        self._context = context
        self._enabled_levels = _LEVELS[_LEVELS.index(min_level) :]

    async def send_log(self, params: JsonObject) -> None:
        if params.get("level") in self._enabled_levels:
            with suppress(ValidationError):
                notification = LoggingMessageNotification.model_validate({"params": params})
                await self._context.session.send_notification(notification, self._context.request_id)

    def close(self) -> None:
        """Drop all later messages. A call can outlast its request, and nothing may follow the response."""
        self._enabled_levels = ()
