"""Builds the item that represents an upstream tool."""

import hashlib
import re
from dataclasses import replace

import msgspec

from toolcrib.items.json_schema import get_validator
from toolcrib.items.manifests.schema import build_permissive_schema
from toolcrib.items.models import Item, ToolListing
from toolcrib.items.tool_manifest import ToolType
from toolcrib.json_types import JsonObject
from toolcrib.runners.mcp.config import get_tool_config
from toolcrib.runners.mcp.listing import get_tool_description, is_destructive

_MAX_NAME_LENGTH = 128
_NAME_HASH_LENGTH = 6


def format_child_id(server_id: str, name: str) -> str:
    """Return `<server_id>.<name>`.

    In a `name` with unsafe characters, such as a space or the wildcard `*`, they are replaced and a hash is appended.
    """
    safe_name = re.sub(r"[^A-Za-z0-9_./-]", "_", name)[:_MAX_NAME_LENGTH]
    if name and safe_name == name:
        return f"{server_id}.{name}"
    return f"{server_id}.{safe_name}_{hashlib.sha256(name.encode()).hexdigest()[:_NAME_HASH_LENGTH]}"


def build_child_tool(server: Item, definition: JsonObject, *, is_pending: bool = False) -> Item:
    metadata: JsonObject = {
        "tool_type": str(ToolType.MCP_TOOL),
        "executor": server.id,
        "config": {"mcp_tool_name": definition["name"]},
        "version": server.version,
        "tags": server.tags,
        "destructive": is_destructive(definition),
    }
    schema = _relax_invalid_schema(definition["inputSchema"])
    return Item(
        format_child_id(server.id, definition["name"]),
        "tool",
        server.bundle,
        metadata,
        get_tool_description(definition),
        schema,
        parent=server,
        listing=ToolListing(definition | {"inputSchema": schema}, is_pending=is_pending),
    )


def build_pending_child_tool(server: Item, name: str, approved_description: str) -> Item:
    """Return a placeholder for a tool whose definition is not approved. It contains no text of that definition.

    An agent can find and call it, and the error tells it which approval to ask for.
    """
    description = f"(Waits for `toolcrib approve {server.id}`.) {approved_description}"
    definition = {"name": name, "description": description, "inputSchema": build_permissive_schema()}
    return build_child_tool(server, definition, is_pending=True)


def inherit_from_child_tool(tool: Item, child: Item) -> Item:
    """Return the `mcp_tool` item `tool` with everything that it does not declare taken from the upstream `child`."""
    schema = tool.schema if tool.manifest.declares_schema else child.schema
    schema = _apply_defaults(schema, get_tool_config(tool).defaults)
    description = tool.description or child.description
    child_listing = child.listing or ToolListing({})
    definition = child_listing.definition | {"name": tool.id, "description": description, "inputSchema": schema}
    return replace(
        tool,
        metadata=tool.metadata | {"destructive": tool.manifest.destructive or child.manifest.destructive},
        description=description,
        schema=schema,
        listing=msgspec.structs.replace(child_listing, definition=definition),
    )


def _apply_defaults(schema: JsonObject, defaults: JsonObject) -> JsonObject:
    """Return `schema` with each parameter in `defaults` optional and showing its default."""
    if not defaults:
        return schema
    properties = dict(schema.get("properties", {}))
    for name, value in defaults.items():
        if isinstance(properties.get(name), dict):
            properties[name] = properties[name] | {"default": value}
    required = [name for name in schema.get("required", ()) if name not in defaults]
    return schema | {"properties": properties, "required": required}


def _relax_invalid_schema(schema: JsonObject) -> JsonObject:
    """Return `schema`, or only its descriptions if it does not compile. The server validates its own arguments."""
    try:
        get_validator(schema)
    except ValueError:
        declared_properties = schema.get("properties")
        if not isinstance(declared_properties, dict):
            declared_properties = {}
        properties = {
            name: {"description": str(property_schema.get("description", ""))}
            for name, property_schema in declared_properties.items()
            if isinstance(property_schema, dict)
        }
        return build_permissive_schema() | {"properties": properties}
    return schema
