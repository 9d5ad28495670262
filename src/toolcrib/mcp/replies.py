"""Converts replies and errors to MCP's wire form, for each protocol version."""

import base64
from contextlib import suppress

from mcp.shared.exceptions import MCPError
from mcp_types import (
    HEADER_MISMATCH,
    INTERNAL_ERROR,
    INVALID_PARAMS,
    INVALID_REQUEST,
    PARSE_ERROR,
    SERVER_INFO_META_KEY,
    UNSUPPORTED_PROTOCOL_VERSION,
    ErrorData,
)
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from toolcrib.client_specs.reply_format import ReplyFormat
from toolcrib.errors import CribError, ErrorCode, format_error
from toolcrib.items.json_schema import check_nesting_depth
from toolcrib.json_types import JsonObject
from toolcrib.mcp.request_context import RequestContext, is_modern_client
from toolcrib.results.text_form import format_error_with_code
from toolcrib.toolbox.calls import Reply, to_json

LEGACY_RESOURCE_NOT_FOUND = -32002
# MCP requires an application's own codes to be outside the range that JSON-RPC reserves.
_LIMIT_EXCEEDED = 429
_RPC_CODE_BY_ERROR_CODE = {
    ErrorCode.INVALID: INVALID_PARAMS,
    ErrorCode.NOT_FOUND: INVALID_PARAMS,
    ErrorCode.DENIED: INVALID_PARAMS,
    ErrorCode.APPROVAL_REQUIRED: INVALID_PARAMS,
    ErrorCode.LIMIT: _LIMIT_EXCEEDED,
}
# From an upstream server, these codes describe Toolcrib's message to it, and not the client's request.
_MALFORMED_MESSAGE_CODES = (PARSE_ERROR, INVALID_REQUEST, HEADER_MISMATCH, UNSUPPORTED_PROTOCOL_VERSION)
# The modern protocol reserves these codes without defining them. One is the legacy code for URL elicitation.
_LEGACY_ONLY_CODES = range(-32099, -32022)
_FIRST_VERSION_BY_BLOCK_TYPE = {"audio": "2025-03-26", "resource_link": "2025-06-18"}
_CACHEABLE_METHOD_SUFFIXES = ("/list", "/read", "skills/get")


def build_tool_result(reply: Reply, protocol_version: str) -> JsonObject:
    if reply.upstream is None:
        text_block = {"type": "text", "text": reply.to_text()}
        result: JsonObject = {"content": [text_block, *reply.blocks], "structuredContent": dict(reply)}
    else:
        result = strip_server_info(reply.upstream)
    try:
        check_nesting_depth(result.get("structuredContent"))
    except ValueError:
        # Neither the SDK nor clients can handle this depth. The text of Toolcrib's own reply already has the value.
        json_block = {"type": "text", "text": to_json(result.pop("structuredContent"))}
        if reply.upstream and json_block not in result["content"]:
            result["content"] = [*result["content"], json_block]
    if protocol_version in MODERN_PROTOCOL_VERSIONS:
        return result
    # Legacy versions allow only an object as structured content.
    structured_content = result.get("structuredContent", {})
    if not isinstance(structured_content, dict):
        result["structuredContent"] = {"result": structured_content}
    result["content"] = [downgrade_block(block, protocol_version) for block in result["content"]]
    return result


def build_error_result(error: CribError, reply_format: ReplyFormat) -> JsonObject:
    if reply_format.is_text_only:
        return {"content": [{"type": "text", "text": format_error_with_code(error)}], "isError": True}
    return {
        "content": [{"type": "text", "text": format_error(error)}],
        "structuredContent": error.to_dict(),
        "isError": True,
    }


def build_resource_result(uri: str, data: bytes, mime_type: str | None) -> JsonObject:
    """Return `data` as text if it is UTF-8 without NUL bytes, and otherwise as base64."""
    with suppress(UnicodeDecodeError):
        if b"\0" not in data:
            return {"contents": [{"uri": uri, "mimeType": mime_type, "text": data.decode()}]}
    return {"contents": [{"uri": uri, "mimeType": mime_type, "blob": base64.b64encode(data).decode()}]}


def add_modern_fields(result: JsonObject, context: RequestContext) -> JsonObject:
    """Return `result` with the fields that the modern protocol requires, if the client uses it."""
    if not is_modern_client(context):
        return result
    result = {"resultType": "complete", **result}
    if result["resultType"] == "complete" and context.method.endswith(_CACHEABLE_METHOD_SUFFIXES):
        # Every result can change at any time, and depends on the caller.
        return {"ttlMs": 0, **result, "cacheScope": "private"}
    return result


def strip_server_info(result: JsonObject) -> JsonObject:
    """Return an upstream server's `result` without that server's name, so that the SDK adds Toolcrib's."""
    stripped_result = dict(result)
    metadata = dict(stripped_result.pop("_meta", None) or {})
    metadata.pop(SERVER_INFO_META_KEY, None)
    if metadata:
        stripped_result["_meta"] = metadata
    return stripped_result


def downgrade_block(block: JsonObject, protocol_version: str) -> JsonObject:
    """Return `block`, or a text block if its type is newer than `protocol_version`."""
    # Versions are ISO dates, so they compare as strings.
    if protocol_version >= _FIRST_VERSION_BY_BLOCK_TYPE.get(block["type"], ""):
        return block
    if block["type"] == "resource_link":
        return {"type": "text", "text": f"{block['name']}: {block['uri']}"}
    return {"type": "text", "text": "[audio, which needs a newer client]"}


def downgrade_definition(definition: JsonObject, protocol_version: str) -> JsonObject:
    """Return `definition` without an output schema that a legacy version rejects because it is not an object."""
    if protocol_version in MODERN_PROTOCOL_VERSIONS or definition.get("outputSchema", {}).get("type") == "object":
        return definition
    return {key: value for key, value in definition.items() if key != "outputSchema"}


def build_protocol_error(error: CribError) -> MCPError:
    """Return `error` as a JSON-RPC error, for a request whose result cannot report a failure."""
    rpc_code = _RPC_CODE_BY_ERROR_CODE.get(error.code, INTERNAL_ERROR)
    return MCPError(rpc_code, f"{error.message}; {error.hint}", error.details | error.to_dict())


def extract_upstream_error(error: CribError, protocol_version: str) -> MCPError | None:
    """Return the upstream server's JSON-RPC error in `error`, to forward to the client.

    Return None if there is none, or if its code would be misleading or undefined in the client's `protocol_version`.
    """
    try:
        rpc_error = ErrorData.model_validate(error.details.get("rpc"))
    except ValidationError:
        return None
    is_modern = protocol_version in MODERN_PROTOCOL_VERSIONS
    if rpc_error.code in _MALFORMED_MESSAGE_CODES or (is_modern and rpc_error.code in _LEGACY_ONLY_CODES):
        return None
    rpc_code = INVALID_PARAMS if is_modern and rpc_error.code == LEGACY_RESOURCE_NOT_FOUND else rpc_error.code
    return MCPError(rpc_code, rpc_error.message, rpc_error.data)
