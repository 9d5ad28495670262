"""The `mcp_server` tool type: an upstream MCP server, whose tools have the id `<server>.<tool>`."""

from collections.abc import Iterator
from typing import Any

from toolcrib.formatting import truncate_text
from toolcrib.items.json_schema import STRING_LIST_SCHEMA, FieldProblem
from toolcrib.items.tool_types.mcp_config import VARIABLE_PATTERN, get_expandable_config, get_url_host, parse_variable
from toolcrib.items.tool_types.spec import ToolTypeSpec
from toolcrib.json_types import JsonObject

_STDIO_KEYS = ("command", "args", "env", "cwd")
_HTTP_KEYS = ("url", "headers", "oauth")

_TEXT: JsonObject = {"type": "string", "minLength": 1}
_SCALAR: JsonObject = {"type": ["string", "number", "boolean"]}
_CONFIG_SCHEMA: JsonObject = {
    "required": ["transport"],
    "properties": {
        "transport": {"enum": ["stdio", "http", "sse"]},
        "command": _TEXT,
        "args": {"type": "array", "items": _SCALAR},
        "env": {"type": "object", "additionalProperties": _SCALAR, "propertyNames": {"pattern": r"^[^=\s]+$"}},
        "cwd": _TEXT,
        "url": _TEXT,
        # A header name is visible ASCII without a colon.
        "headers": {"type": "object", "additionalProperties": _SCALAR, "propertyNames": {"pattern": r"^[!-9;-~]+$"}},
        "oauth": {
            "type": "object",
            "description": "For an authorization server without dynamic client registration",
            "properties": {
                "issuer": _TEXT,
                "client_id": _TEXT,
                "client_secret": _TEXT,
                "redirect_uri": _TEXT,
                "scopes": STRING_LIST_SCHEMA,
            },
            "dependentRequired": {"client_id": ["issuer"], "client_secret": ["client_id"]},
            "additionalProperties": False,
        },
        "timeout": {"type": "number", "exclusiveMinimum": 0, "description": "Seconds for one call"},
        "include": STRING_LIST_SCHEMA | {"description": "The only tools to expose"},
        "exclude": STRING_LIST_SCHEMA | {"description": "Tools to hide"},
        "sampling": {"type": "boolean", "description": "Tells an older server that it may ask the client's model"},
        "pinned": {"type": "boolean", "description": "False lets its tools change without a new approval"},
        "keep_alive": {"type": "boolean", "description": "Whether it keeps running when idle"},
        "roots": {"type": "boolean", "description": "Offers the project as the client's one root"},
    },
}


def _validate_manifest(manifest: JsonObject, argument_schema: JsonObject) -> Iterator[FieldProblem]:
    config = manifest["config"]
    if "transport" in config:
        yield from _find_transport_problems(config)
    url = config.get("url")
    if isinstance(url, str) and not VARIABLE_PATTERN.search(url) and not get_url_host(url):
        message = "the URL must start with http:// or https:// and a host, with any port as a number"
        yield FieldProblem(("config", "url"), message)
    for key, value in get_expandable_config(config).items():
        for cause in _find_expansion_errors(value):
            yield FieldProblem(("config", key), f"config.{key}: {cause}")


def _find_transport_problems(config: JsonObject) -> Iterator[FieldProblem]:
    transport = config["transport"]
    required_key = "command" if transport == "stdio" else "url"
    if required_key not in config:
        yield FieldProblem(("config",), f"the {transport} transport needs `{required_key}`")
    for key in _HTTP_KEYS if transport == "stdio" else _STDIO_KEYS:
        if config.get(key):
            yield FieldProblem(("config", key), f"the {transport} transport has no `{key}`")


def _find_expansion_errors(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _find_expansion_errors(child)
    elif isinstance(value, str):
        if "\0" in value:
            yield "a NUL character cannot be passed to a server"
        for variable in VARIABLE_PATTERN.findall(value):
            if variable != "$${" and not parse_variable(variable):
                yield f"{truncate_text(variable, 100)} cannot be expanded; write ${{NAME}}, or $${{ for a plain ${{"


SPEC = ToolTypeSpec(
    config_schema=_CONFIG_SCHEMA,
    validate_manifest=_validate_manifest,
    allowed_executors=("subprocess", "http_client"),
    get_default_executor=lambda item: "subprocess" if item.config["transport"] == "stdio" else "http_client",
    runner="toolcrib.runners.mcp.runner:UpstreamRunner",
    is_listable=False,
    has_child_tools=True,
    depends_on_listing=True,
)
