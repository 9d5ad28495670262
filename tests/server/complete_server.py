"""An MCP server over stdio with every fixture that the conformance suite asks for, and a few for our own tests."""

import json
from pathlib import Path

import anyio
import mcp_types as types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, PromptsListChanged, ToolsListChanged
from mcp.shared.exceptions import MCPError

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
IMAGE = {"type": "image", "data": PIXEL, "mimeType": "image/png"}
AUDIO = {
    "type": "audio",
    "data": "UklGRiQAAABXQVZFZm10IBAAAAABAAEAQB8AAIA+AAACABAAZGF0YQAAAAA=",
    "mimeType": "audio/wav",
}
LINK = {"type": "resource_link", "name": "static text", "uri": "test://static-text"}
ROOTS_REQUEST = {"method": "roots/list", "params": {}}
COMPLETE_FIELDS = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
OUTPUT_SCHEMAS = {
    "measure": {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]},
    "primes": {"type": "array", "items": {"type": "integer"}},
}
bus = InMemorySubscriptionBus()


def build_text(text):
    return {"type": "text", "text": text}


def build_embedded_resource(uri, text):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": text}}


def build_form(message, **fields):
    properties = {
        name: {"type": field_schema} if isinstance(field_schema, str) else field_schema
        for name, field_schema in fields.items()
    }
    schema = {"type": "object", "properties": properties}
    return {"method": "elicitation/create", "params": {"message": message, "requestedSchema": schema}}


def build_sampling_request(text):
    messages = [{"role": "user", "content": build_text(text)}]
    return {"method": "sampling/createMessage", "params": {"messages": messages, "maxTokens": 100}}


def build_result(*content, **fields):
    return {"resultType": "complete", "content": list(content), **fields}


def create_static_tool(*content, **fields):
    async def handle_call(context):
        return build_result(*content, **fields)

    return handle_call


def create_input_tool(*rounds, stateful=True):
    """Return a tool that requests each round's input in turn, and then returns the last responses as text."""

    async def handle_call(context):
        round_index, responses = (
            int(context.params.get("requestState") or 0),
            context.params.get("inputResponses") or {},
        )
        if rounds[round_index].keys() <= responses.keys():
            round_index += 1
        if round_index == len(rounds):
            return build_result(build_text(f"state-ok {json.dumps(responses)}"))
        state = {"requestState": str(round_index)} if stateful else {}
        return {"resultType": "input_required", "inputRequests": rounds[round_index], **state}

    return handle_call


async def request_by_capability(context):
    capabilities = context.session.client_capabilities
    requests = {"sampling": build_sampling_request("Say hello"), "elicitation": build_form("Your name?", name="string")}
    return await create_input_tool(
        {name: request for name, request in requests.items() if getattr(capabilities, name)}
    )(context)


async def require_sampling(context):
    if context.session.client_capabilities.sampling is None:
        error_data = {"requiredCapabilities": {"sampling": {}}}
        raise MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, "this tool needs sampling", error_data)
    return build_result(build_text("it has sampling"))


async def report_progress(context):
    for completed in (0, 50, 100):
        await context.session.report_progress(completed, 100)
        await anyio.sleep(0.05)
    return build_result(build_text("finished"))


async def send_logs(context):
    if types.LOG_LEVEL_META_KEY in context.params["_meta"]:
        for text in ("Tool execution started", "Tool processing data", "Tool execution completed"):
            params = types.LoggingMessageNotificationParams(level="info", data=text)
            await context.session.send_notification(types.LoggingMessageNotification(params=params), context.request_id)
            await anyio.sleep(0.05)
    return build_result(build_text("finished"))


async def add_tool(context):
    TOOLS[f"added_{len(TOOLS)}"] = create_static_tool(build_text("added"))
    await bus.publish(ToolsListChanged())
    await anyio.sleep(0.05)
    return build_result(build_text("added a tool"))


async def add_prompt(context):
    PROMPTS[f"added_{len(PROMPTS)}"] = ([], lambda arguments: [build_text("added")])
    await bus.publish(PromptsListChanged())
    await anyio.sleep(0.05)
    return build_result(build_text("added a prompt"))


async def wait_until_cancelled(context):
    try:
        await context.session.report_progress(1, 2, "hanging")
        await anyio.sleep_forever()
    finally:
        Path(context.params["arguments"]["mark"]).write_text("cancelled")


async def return_large_result(context):
    structured = {"text": "x" * context.params["arguments"]["size"]}
    return build_result(build_text(json.dumps(structured)), IMAGE, structuredContent=structured)


def build_choices(*names):
    return [{"const": name, "title": name.title()} for name in names]


NAME_REQUEST = {"user_name": build_form("What is your name?", name="string")}
SIGN_IN = {"mode": "url", "url": "https://login.test/", "message": "Sign in."}
CONFIRM_REQUEST = {"confirm": build_form("Go on?", ok="boolean")}
DEFAULTS = build_form(
    "Check these",
    name={"type": "string", "default": "John Doe"},
    age={"type": "integer", "default": 30},
    score={"type": "number", "default": 95.5},
    status={"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
    verified={"type": "boolean", "default": True},
)
OPTIONS = {"type": "string", "enum": ["option1", "option2", "option3"]}
ENUMS = build_form(
    "Choose",
    untitledSingle=OPTIONS,
    titledSingle={"type": "string", "oneOf": build_choices("value1", "value2")},
    legacyEnum={"type": "string", "enum": ["opt1", "opt2"], "enumNames": ["One", "Two"]},
    untitledMulti={"type": "array", "items": OPTIONS},
    titledMulti={"type": "array", "items": {"anyOf": build_choices("value1", "value2")}},
)
TOOLS = {
    "test_simple_text": create_static_tool(build_text("This is a simple text response for testing.")),
    "test_image_content": create_static_tool(IMAGE),
    "test_audio_content": create_static_tool(AUDIO),
    "test_embedded_resource": create_static_tool(build_embedded_resource("test://embedded-resource", "Embedded text.")),
    "test_multiple_content_types": create_static_tool(
        build_text("Several kinds:"), IMAGE, build_embedded_resource("test://mixed", "Mixed.")
    ),
    "test_error_handling": create_static_tool(build_text("This tool always fails."), isError=True),
    "test_tool_with_progress": report_progress,
    "test_logging_tool": send_logs,
    "test_tool_with_logging": send_logs,
    "test_missing_capability": require_sampling,
    "test_trigger_tool_change": add_tool,
    "test_trigger_prompt_change": add_prompt,
    "sign_in": create_input_tool({"url": {"method": "elicitation/create", "params": SIGN_IN}}),
    "test_streaming_elicitation": create_input_tool(NAME_REQUEST),
    "test_sampling": create_input_tool({"reply": build_sampling_request("Say hello")}),
    "test_elicitation": create_input_tool({"user": build_form("Who are you?", username="string", email="string")}),
    "test_elicitation_sep1034_defaults": create_input_tool({"defaults": DEFAULTS}),
    "test_elicitation_sep1330_enums": create_input_tool({"enums": ENUMS}),
    "test_input_required_result_elicitation": create_input_tool(NAME_REQUEST, stateful=False),
    "test_input_required_result_sampling": create_input_tool(
        {"capital_question": build_sampling_request("The capital of France?")}
    ),
    "test_input_required_result_list_roots": create_input_tool({"client_roots": ROOTS_REQUEST}),
    "test_input_required_result_request_state": create_input_tool(CONFIRM_REQUEST),
    "test_input_required_result_tampered_state": create_input_tool(CONFIRM_REQUEST),
    "test_input_required_result_multiple_inputs": create_input_tool(
        NAME_REQUEST | {"greeting": build_sampling_request("Hi"), "client_roots": ROOTS_REQUEST}
    ),
    "test_input_required_result_multi_round": create_input_tool(
        NAME_REQUEST, {"step2": build_form("A colour?", color="string")}
    ),
    "test_input_required_result_capabilities": request_by_capability,
    "everything": create_static_tool(
        build_text("all"), IMAGE, AUDIO, LINK, structuredContent={"n": 1, "no": None}, _meta={"x/y": 1}
    ),
    "primes": create_static_tool(build_text("[2, 3]"), structuredContent=[2, 3]),
    "search": create_static_tool(build_text("the upstream's own search")),
    "hang": wait_until_cancelled,
    "measure": return_large_result,
}
PROMPTS = {
    "test_simple_prompt": ([], lambda arguments: [build_text("A simple prompt.")]),
    "test_prompt_with_arguments": (
        ["arg1", "arg2"],
        lambda arguments: [build_text("{arg1} and {arg2}".format(**arguments))],
    ),
    "test_prompt_with_embedded_resource": (
        ["resourceUri"],
        lambda arguments: [build_embedded_resource(arguments["resourceUri"], "Inside.")],
    ),
    "test_prompt_with_image": ([], lambda arguments: [IMAGE, build_text("Describe it.")]),
    "test_input_required_result_prompt": ([], lambda arguments: [build_text("Thank you.")]),
}
RESOURCES = {
    "test://static-text": lambda: {"mimeType": "text/plain", "text": "Static text."},
    "test://static-binary": lambda: {"mimeType": "image/png", "blob": PIXEL},
    "test://watched-resource": lambda: {"mimeType": "text/plain", "text": f"There are {len(TOOLS)} tools."},
}


async def list_tools(context, params):
    tools = [{"name": name, "description": f"The fixture {name}.", "inputSchema": {"type": "object"}} for name in TOOLS]
    return COMPLETE_FIELDS | {
        "tools": [
            tool | ({"outputSchema": OUTPUT_SCHEMAS[tool["name"]]} if tool["name"] in OUTPUT_SCHEMAS else {})
            for tool in tools
        ]
    }


async def call_tool(context, params):
    return await TOOLS[params.name](context)


async def list_prompts(context, params):
    prompts = [
        {
            "name": name,
            "description": f"The fixture {name}.",
            "arguments": [{"name": argument_name, "required": True} for argument_name in args],
        }
        for name, (args, _) in PROMPTS.items()
    ]
    return COMPLETE_FIELDS | {"prompts": prompts}


async def get_prompt(context, params):
    if "input_required" in params.name and not params.input_responses:
        return {
            "resultType": "input_required",
            "inputRequests": {"user_context": build_form("Context?", context="string")},
        }
    return COMPLETE_FIELDS | {
        "messages": [{"role": "user", "content": block} for block in PROMPTS[params.name][1](params.arguments)]
    }


async def list_resources(context, params):
    return COMPLETE_FIELDS | {
        "resources": [{"uri": uri, "name": uri[7:], "description": "A fixture."} for uri in RESOURCES]
    }


async def list_templates(context, params):
    return COMPLETE_FIELDS | {"resourceTemplates": [{"uriTemplate": "test://template/{id}/data", "name": "template"}]}


async def read_resource(context, params):
    template_content = {"mimeType": "application/json", "text": json.dumps({"id": params.uri.split("/")[-2]})}
    return COMPLETE_FIELDS | {"contents": [{"uri": params.uri} | RESOURCES.get(params.uri, lambda: template_content)()]}


async def complete_argument(context, params):
    return COMPLETE_FIELDS | {
        "completion": {"values": [word for word in ("paris", "park", "rome") if word.startswith(params.argument.value)]}
    }


async def main():
    server = Server(
        "complete",
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        on_list_prompts=list_prompts,
        on_get_prompt=get_prompt,
        on_list_resources=list_resources,
        on_list_resource_templates=list_templates,
        on_read_resource=read_resource,
        on_completion=complete_argument,
        on_subscriptions_listen=ListenHandler(bus),
    )
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    anyio.run(main)
