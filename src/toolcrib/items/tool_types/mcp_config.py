"""The variables and the URL in the `config` of an `mcp_server`. Both validation and the MCP runner read them."""

import re
from typing import NamedTuple
from urllib.parse import urlsplit

from toolcrib.json_types import JsonObject

# Matches every variable syntax that clients use, and `$${`, which is the escape for a literal `${`.
VARIABLE_PATTERN = re.compile(r"\$\$\{|\$\{[^}]*\}|\{(?:env|file):[^}]*\}")

# Matches `${NAME}`, `${env:NAME}`, `{env:NAME}`, `${NAME:-default}`, and `${/}` for the path separator.
_NAMED_VARIABLE = re.compile(r"(?:\$\{(?:env:)?|\{env:)([A-Za-z_]\w*|/)(?::-(.*))?\}", re.ASCII | re.DOTALL)
# Matches VS Code's `${input:api-key}`, which is read from the variable `API_KEY`.
_INPUT_VARIABLE = re.compile(r"\$\{input:(.+)\}")
_EXPANDABLE_KEYS = ("command", "args", "env", "cwd", "url", "headers", "oauth")
_HTTP_PORT = 80


class VariableReference(NamedTuple):
    name: str
    default: str | None = None


def parse_variable(text: str) -> VariableReference | None:
    """Parse a match of `VARIABLE_PATTERN`. Return None for a syntax that Toolcrib cannot expand."""
    if match := _INPUT_VARIABLE.fullmatch(text):
        return VariableReference(re.sub(r"[^A-Za-z0-9]", "_", match[1]).upper())
    if match := _NAMED_VARIABLE.fullmatch(text):
        name, default = match.groups()
        if default is None or "${" not in default:
            return VariableReference(name, default)
    return None


def get_expandable_config(config: JsonObject) -> JsonObject:
    """Return the part of `config` whose values may contain variables."""
    return {key: config[key] for key in _EXPANDABLE_KEYS if key in config}


def get_url_host(url: str) -> str | None:
    """Return the host of `url` in the form of a `network` permission, or None if `url` is not an HTTP URL.

    Only the default port of HTTPS is omitted, so that the user can tell plain HTTP from it.
    """
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        return None
    host = parts.hostname or ""
    if parts.scheme not in ("http", "https") or not re.fullmatch(r"[\w.:-]+", host, re.ASCII):
        return None
    if not port and parts.scheme == "http":
        port = _HTTP_PORT
    if ":" in host:
        host = f"[{host}]"
    return f"{host}:{port}" if port else host
