"""Normalizes an upstream server's results.

If one field were malformed, the SDK would send Toolcrib's own client an error or an empty result.
"""

from typing import Any

import msgspec

from toolcrib.errors import CribError, ErrorCode
from toolcrib.json_types import JsonObject
from toolcrib.runners.mcp.protocol import REPORT_UPSTREAM_HINT
from toolcrib.runners.mcp.sanitizing import remove_malformed_fields
from toolcrib.toolbox.calls import Reply, stringify_value, to_json

_MAX_COMPLETIONS = 100


def build_tool_reply(result: JsonObject) -> Reply:
    """Convert the result of `tools/call`, whose `structuredContent` is a `msgspec.Raw` if floats would lose digits."""
    content = result.get("content") or []
    if not isinstance(content, list):
        content = [content]
    blocks = [_normalize_block(block) for block in content]
    text = "\n".join([block["text"] for block in blocks if block["type"] == "text"])
    structured_content = result.get("structuredContent")

    reply = Reply(result=text if structured_content is None else structured_content)
    reply.blocks = [block for block in blocks if block["type"] != "text"]
    if structured_content is not None and not blocks:
        # Many clients show a model only the text.
        blocks = [{"type": "text", "text": to_json(structured_content)}]

    reply.upstream = result | {"content": blocks}
    if structured_content is None:
        reply.upstream.pop("structuredContent", None)
    elif isinstance(structured_content, msgspec.Raw):
        reply.set_json_result(bytes(structured_content).decode())
        # An MCP client validates this against the tool's `outputSchema`, so a number must not become a string.
        reply.upstream["structuredContent"] = msgspec.json.decode(structured_content)
    if not isinstance(result.get("_meta", {}), dict):
        del reply.upstream["_meta"]
    if "isError" in result:
        reply.upstream["isError"] = bool(result["isError"])
    if result.get("isError"):
        reply.text = text or reply.to_text()
        reply["ok"] = False
    return reply


def normalize_forwarded_result(server_id: str, method: str, result: JsonObject) -> JsonObject:
    """Return the result of a prompt, resource or completion request without its malformed optional fields."""
    result = remove_malformed_fields(result)
    match method, result:
        case "prompts/get", {"messages": list(messages)} if all(map(_is_prompt_message, messages)):
            messages = [message | {"content": _normalize_block(message["content"])} for message in messages]
            return result | {"messages": messages}
        case "resources/read", {"contents": list(contents)} if all(map(_is_resource_contents, contents)):
            return result | {"contents": [remove_malformed_fields(resource) for resource in contents]}
        case "completion/complete", {"completion": {"values": list(values)} as completion}:
            if len(values) <= _MAX_COMPLETIONS:
                return result
            return result | {"completion": completion | {"values": values[:_MAX_COMPLETIONS], "hasMore": True}}
    message = f"{server_id} answered {method} with a result that breaks the protocol"
    raise CribError(ErrorCode.FAILED, message, REPORT_UPSTREAM_HINT)


def _normalize_block(block: Any) -> JsonObject:
    """Return a valid content block. One that lacks a field that its type requires becomes text."""
    match block:
        case {"type": "text", "text": str()} if len(block) == 2:
            # The usual block has no optional field to validate.
            return dict(block)
        case (
            {"type": "text", "text": str()}
            | {"type": "image" | "audio", "data": str(), "mimeType": str()}
            | {"type": "resource_link", "uri": str(), "name": str()}
        ):
            return remove_malformed_fields(block)
        case {"type": "resource", "resource": resource} if _is_resource_contents(resource):
            return remove_malformed_fields(block) | {"resource": remove_malformed_fields(resource)}
    return {"type": "text", "text": stringify_value(block)}


def _is_prompt_message(message: Any) -> bool:
    return isinstance(message, dict) and message.get("role") in ("user", "assistant") and "content" in message


def _is_resource_contents(contents: Any) -> bool:
    match contents:
        case {"uri": str(), "text": str()} | {"uri": str(), "blob": str()}:
            return True
    return False
