"""The type of JSON that Toolcrib passes through without interpreting: arguments, results, schemas and MCP messages."""

from typing import Any

JsonObject = dict[str, Any]
