"""Selects a client's `ReplyFormat` by the name that it reports, and adapts the operations' definitions to it.

A client can report any name, so the name selects only the form of a reply, and never what a caller may do.
"""

from functools import cache

from toolcrib.client_specs.registry import list_client_specs
from toolcrib.client_specs.reply_format import DEFAULT_REPLY_FORMAT, ReplyFormat
from toolcrib.json_types import JsonObject
from toolcrib.mcp.request_context import RequestContext
from toolcrib.toolbox.operations import OPERATIONS


def get_reply_format(context: RequestContext) -> ReplyFormat:
    client_params = context.session.client_params
    if client_params is None:
        return DEFAULT_REPLY_FORMAT
    return _index_formats_by_name().get(client_params.client_info.name, DEFAULT_REPLY_FORMAT)


def adapt_tool_definition(definition: JsonObject, reply_format: ReplyFormat) -> JsonObject:
    """Return an operation's `definition` as the client needs it. Any other tool's is returned unchanged."""
    if definition["name"] not in OPERATIONS:
        return definition
    if reply_format.operation_metadata:
        definition = definition | {"_meta": reply_format.operation_metadata}
    if reply_format.strips_additional_properties:
        schema = definition["inputSchema"]
        properties = {name: _allow_json_text(subschema) for name, subschema in schema["properties"].items()}
        definition = definition | {"inputSchema": schema | {"properties": properties}}
    return definition


def _allow_json_text(schema: JsonObject) -> JsonObject:
    """Offer a string as an alternative to an open object. Argument validation decodes it for every client."""
    if schema.get("additionalProperties") is not True:
        return schema
    return {
        "anyOf": [{"type": "string"}, {"type": "object", "additionalProperties": True}],
        "description": f"An object, or its JSON as a string. {schema['description']}",
    }


@cache
def _index_formats_by_name() -> dict[str, ReplyFormat]:
    return {name: spec.reply_format for spec in list_client_specs() for name in spec.client_info_names}
