"""The options of `toolcrib serve`. This module does not import the SDK."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

ServerMode = Literal["full", "tools-only", "prompts-only"]

_EXCLUDED_METHOD_PREFIXES: dict[ServerMode, tuple[str, ...]] = {
    "full": (),
    "tools-only": ("prompts/",),
    "prompts-only": ("resources/", "skills/"),
}


@dataclass(frozen=True)
class ServerOptions:
    mode: ServerMode = "full"
    # The id patterns of the tools to list directly.
    expose_patterns: tuple[str, ...] = ()
    # The agent that every connection is bound to.
    agent: str | None = None

    def serves_method(self, method: str) -> bool:
        return not method.startswith(_EXCLUDED_METHOD_PREFIXES[self.mode])

    @property
    def listed_scope(self) -> str | None:
        """The toolbox scope whose tools are listed directly, because they replace the prompts."""
        return self.mode if self.mode == "tools-only" else None

    @property
    def lists_tools_directly(self) -> bool:
        """False if the tool list is just the four operations, and so never changes."""
        return bool(self.expose_patterns or self.listed_scope)


@dataclass(frozen=True)
class HttpOptions:
    host: str
    port: int
    # The limit for each token.
    requests_per_minute: int
    # Other host names by which clients reach the server, such as that of a proxy.
    allowed_hosts: Sequence[str] = ()
    requires_token: bool = True
