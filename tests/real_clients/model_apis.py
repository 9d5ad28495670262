"""The wire formats of the model APIs that the clients use: how to call a tool, and where its result arrives."""

import json
from typing import NamedTuple


class ToolCall(NamedTuple):
    # The name of one of Toolcrib's MCP tools, without the client's prefix.
    name: str
    arguments: dict


class ToolResult(NamedTuple):
    """What the model receives for one call."""

    text: str
    # The base64 data of each image that arrives as an image.
    images: list[str]


def iterate_strings(value):
    """Yield every string in the JSON `value`."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from iterate_strings(child)


class ModelApi:
    """A subclass adds `parse_result`, `build_call_events` and `build_text_events`."""

    path_suffix: str
    tool_prefix: str

    def has_tools(self, request):
        return bool(request.get("tools"))

    def get_tool_definitions(self, request):
        """Return, by unprefixed name, the definitions of Toolcrib's tools that the model can read in `request`."""
        return {
            tool["name"].removeprefix(self.tool_prefix): tool
            for tool in self._list_tools(request)
            if tool.get("name", "").startswith(self.tool_prefix) and not tool.get("defer_loading")
        }

    def _list_tools(self, request):
        return request["tools"]


class AnthropicMessagesApi(ModelApi):
    path_suffix = "/messages"
    tool_prefix = "mcp__toolcrib__"

    def parse_result(self, request, call_id):
        blocks = [block for message in request["messages"] for block in _get_parts(message["content"])]
        parts = _get_parts(next(block for block in blocks if block.get("tool_use_id") == call_id)["content"])
        return ToolResult(_join_text(parts), [part["source"]["data"] for part in parts if part["type"] == "image"])

    def build_call_events(self, request, call, call_id):
        block = {"type": "tool_use", "id": call_id, "name": self.tool_prefix + call.name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call.arguments)}
        return self._build_events(f"message_{call_id}", block, delta, "tool_use")

    def build_text_events(self, text):
        block = {"type": "text", "text": ""}
        return self._build_events("message_text", block, {"type": "text_delta", "text": text}, "end_turn")

    def _build_events(self, message_id, block, delta, stop_reason):
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": message_id, "type": "message", "role": "assistant", "model": "scripted", "content": []}
        return [
            {"type": "message_start", "message": message | {"usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage},
            {"type": "message_stop"},
        ]


class OpenAiResponsesApi(ModelApi):
    path_suffix = "/responses"
    tool_prefix = "mcp__toolcrib__"
    _NAMESPACE = "mcp__toolcrib"

    def has_tools(self, request):
        return bool(self._list_top_level_tools(request))

    def parse_result(self, request, call_id):
        outputs = [item["output"] for item in request["input"] if item.get("call_id") == call_id and "output" in item]
        parts = _get_parts(outputs[0])
        images = [_get_base64_data(part["image_url"]) for part in parts if part["type"] == "input_image"]
        return ToolResult(_join_text(parts), images)

    def build_call_events(self, request, call, call_id):
        if self._uses_code_mode(request):
            # The script prints the whole result, and forwards each image block.
            source = (
                f"const result = await tools.{self.tool_prefix}{call.name}({json.dumps(call.arguments)});\n"
                "text(result);\n"
                'for (const block of result.content ?? []) if (block.type === "image") image(block);'
            )
            return self._build_events({"type": "custom_tool_call", "call_id": call_id, "name": "exec", "input": source})
        item = {"type": "function_call", "call_id": call_id, "namespace": self._NAMESPACE, "name": call.name}
        return self._build_events(item | {"arguments": json.dumps(call.arguments)})

    def build_text_events(self, text):
        return self._build_events(
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
        )

    def _uses_code_mode(self, request):
        """Return True if the model can reach Toolcrib's tools only from JavaScript, through the tool `exec`."""
        tools = [child for tool in self._list_top_level_tools(request) for child in tool.get("tools", [tool])]
        return not self.get_tool_definitions(request) and any(tool.get("name") == "exec" for tool in tools)

    def _list_top_level_tools(self, request):
        return [tool for holder in (request, *request["input"]) for tool in holder.get("tools") or ()]

    def _list_tools(self, request):
        namespaces = [tool for tool in self._list_top_level_tools(request) if tool.get("name") == self._NAMESPACE]
        return [tool | {"name": self.tool_prefix + tool["name"]} for space in namespaces for tool in space["tools"]]

    def _build_events(self, item):
        return [
            {"type": "response.created", "response": {"id": "response"}},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": "response"}},
        ]


class GeminiApi(ModelApi):
    path_suffix = ":streamGenerateContent"
    tool_prefix = "mcp_toolcrib_"

    def has_tools(self, request):
        return bool(self._list_tools(request))

    def parse_result(self, request, call_id):
        parts = request["contents"][-1]["parts"]
        response = next(part["functionResponse"] for part in parts if "functionResponse" in part)
        parts = parts + response.get("parts", [])
        texts = [*iterate_strings(response["response"]), *(part["text"] for part in parts if "text" in part)]
        return ToolResult("\n".join(texts), [part["inlineData"]["data"] for part in parts if "inlineData" in part])

    def build_call_events(self, request, call, call_id):
        function_call = {"id": call_id, "name": self.tool_prefix + call.name, "args": call.arguments}
        return self._build_events({"functionCall": function_call})

    def build_text_events(self, text):
        return self._build_events({"text": text})

    def _list_tools(self, request):
        return [tool for group in request.get("tools", ()) for tool in group.get("functionDeclarations", ())]

    def _build_events(self, part):
        return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]


class ChatCompletionsApi(ModelApi):
    path_suffix = "/chat/completions"
    tool_prefix = "toolcrib_"

    def parse_result(self, request, call_id):
        messages = request["messages"]
        index = next(index for index, message in enumerate(messages) if message.get("tool_call_id") == call_id)
        # A tool message cannot contain an image, so the client sends it in a user message that follows.
        parts = [part for message in messages[index:] for part in _get_parts(message["content"])]
        images = [_get_base64_data(part["image_url"]["url"]) for part in parts if part["type"] == "image_url"]
        return ToolResult(_join_text(parts), images)

    def build_call_events(self, request, call, call_id):
        function = {"name": self.tool_prefix + call.name, "arguments": json.dumps(call.arguments)}
        tool_call = {"index": 0, "id": call_id, "type": "function", "function": function}
        return self._build_events({"tool_calls": [tool_call]}, "tool_calls")

    def build_text_events(self, text):
        return self._build_events({"content": text}, "stop")

    def _list_tools(self, request):
        return [tool["function"] for tool in request["tools"]]

    def _build_events(self, delta, finish_reason):
        return [{"choices": [{"index": 0, "delta": {"role": "assistant", **delta}, "finish_reason": finish_reason}]}]


def _get_parts(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _join_text(parts):
    return "\n".join(part["text"] for part in parts if "text" in part)


def _get_base64_data(data_url):
    return data_url.partition(",")[2]
