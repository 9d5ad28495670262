"""Converts a reply to text that has all of its content once, for a client that gets no structured content."""

from contextlib import suppress

import msgspec

from toolcrib.errors import CribError, format_error
from toolcrib.json_types import JsonObject
from toolcrib.toolbox.calls import Reply, stringify_value, to_json


def convert_to_text_reply(reply: Reply) -> Reply:
    """Return a reply whose text and blocks have everything in `reply`. Converting it again changes nothing."""
    if reply.upstream is not None:
        text_reply = Reply(reply)
        text_reply.upstream = _merge_structured_content(reply.upstream)
        return text_reply
    # A client would show an empty text block as a missing result.
    text = _format_reply(reply) or '""'
    text_reply = Reply(result=text)
    # The text lists the output files, and some clients would attach a linked image a second time.
    text_reply.blocks = [
        block for block in reply.blocks if block["type"] != "resource_link" or block["uri"] not in text
    ]
    return text_reply


def format_error_with_code(error: CribError) -> str:
    return f"{format_error(error)}\ncode: {error.code}"


def is_repeated_in_text(structured_content: object, texts: list[str]) -> bool:
    """Return True if `texts` already hold `structured_content`, as JSON or as the value of its only field."""
    forms = _list_forms(structured_content)
    try:
        return texts in forms or any(text in forms or msgspec.json.decode(text) in forms for text in texts)
    except msgspec.DecodeError:
        return False


def _format_reply(reply: Reply) -> str:
    """Return the reply's text, followed by each field of a run that this text omits."""
    if "result" not in reply or (reply.text is None and not isinstance(reply["result"], str)):
        return reply.to_text()
    lines = [reply["result"] if reply.text is None else reply.text]
    for key, value in reply.items():
        if key != "result":
            value_text = stringify_value(value)
            if reply.text is None or value_text not in reply.text:
                lines.append(f"[{key}: {value_text}]")
    return "\n".join(lines)


def _merge_structured_content(result: JsonObject) -> JsonObject:
    """Return an upstream `result` without `structuredContent`, which becomes a text block unless one repeats it."""
    if "structuredContent" not in result:
        return result
    result = dict(result)
    structured_content = result.pop("structuredContent")
    forms = _list_forms(structured_content)
    blocks: list[JsonObject] = result["content"]
    texts = [block["text"] for block in blocks if block["type"] == "text"]
    if texts in forms or any(text in forms for text in texts):
        return result
    values = [_decode_or_keep(text) for text in texts]
    # The Python SDK sends each element of a list as its own text block.
    is_split_list = values in forms
    if not is_split_list and not any(value in forms for value in values):
        return result | {"content": [*blocks, {"type": "text", "text": to_json(structured_content)}]}
    compact_texts = {
        # Formatting, unlike decoding and encoding, keeps number literals such as `1.10`.
        text: msgspec.json.format(text, indent=-1)
        for text, value in zip(texts, values, strict=True)
        if isinstance(value, dict | list) and (is_split_list or value in forms)
    }
    result["content"] = [
        block | {"text": compact_texts.get(block["text"], block["text"])} if block["type"] == "text" else block
        for block in blocks
    ]
    return result


def _list_forms(structured_content: object) -> list[object]:
    """Return `structured_content` and, because SDKs wrap a value in an object, the value of its only field."""
    if isinstance(structured_content, dict) and len(structured_content) == 1:
        return [structured_content, *structured_content.values()]
    return [structured_content]


def _decode_or_keep(text: str) -> object:
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(text)
    return text
