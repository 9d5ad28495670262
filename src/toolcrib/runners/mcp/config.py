"""The typed forms of the validated `config` of an `mcp_server` and of an `mcp_tool`."""

from enum import StrEnum, auto
from functools import lru_cache

import msgspec

from toolcrib.items.models import Item
from toolcrib.json_types import JsonObject
from toolcrib.toolbox.calls import stringify_value

_MAX_CACHED_CONFIGS = 256


class TransportType(StrEnum):
    STDIO = auto()
    HTTP = auto()
    SSE = auto()


class OAuthConfig(msgspec.Struct, frozen=True):
    """A pre-registered OAuth client, for an authorization server without dynamic registration."""

    issuer: str | None = None
    client_id: str | None = None
    client_secret: str | None = None
    redirect_uri: str | None = None
    scopes: list[str] | None = None


class ServerConfig(msgspec.Struct, frozen=True):
    transport: TransportType
    command: str = ""
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = {}
    oauth: OAuthConfig = OAuthConfig()
    timeout: float | None = None
    # None includes every tool.
    include: list[str] | None = None
    exclude: list[str] = []
    # True to advertise the `sampling` capability outside a call, as in the legacy handshake.
    sampling: bool = False
    # False if the server may change its tool definitions without approval.
    pinned: bool = True
    # None keeps an idle server running only if it may hold state.
    keep_alive: bool | None = None
    # True to answer `roots/list` with the project directory.
    roots: bool = False

    def includes_tool(self, name: str) -> bool:
        return (self.include is None or name in self.include) and name not in self.exclude


class UpstreamToolConfig(msgspec.Struct, frozen=True):
    upstream_name: str = msgspec.field(name="mcp_tool_name")
    defaults: JsonObject = {}


@lru_cache(maxsize=_MAX_CACHED_CONFIGS)
def get_server_config(server: Item) -> ServerConfig:
    """Return the `config` of `server` as written, with its variables unexpanded."""
    config = dict(server.config)
    config["args"] = [stringify_value(argument) for argument in config.get("args", ())]
    for key in ("env", "headers"):
        config[key] = {name: stringify_value(value) for name, value in config.get(key, {}).items()}
    return msgspec.convert(config, ServerConfig)


def get_tool_config(tool: Item) -> UpstreamToolConfig:
    return msgspec.convert(tool.config, UpstreamToolConfig)
