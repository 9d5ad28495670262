"""A legacy MCP server on raw JSON-RPC, so that it can violate the protocol in ways that no SDK allows.

Its argument is a JSON file, read again for each request: `tools`, `prompts`, `resources`, `templates`,
`instructions`, `quirks`, `results` by method, and the methods that it `refuses`.
It appends each event to a `.log` file next to that one.
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

PLAN_FILE = Path(sys.argv[1])
call_ids_by_input_request = {}


def read_plan(key):
    return json.loads(PLAN_FILE.read_text()).get(key, [])


def record_event(event):
    if "unwritable" not in read_plan("quirks"):
        with PLAN_FILE.with_suffix(".log").open("a") as file:
            print(event, file=file)


def send_message(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def build_text_result(value):
    return {"content": [{"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}]}


def abandon_input_request(action):
    """Stop waiting for the response to the input request that was just sent."""
    time.sleep(0.2)
    if action == "exit":
        sys.exit()
    if action == "reply":
        return build_text_result("went on")
    return send_message(method="notifications/cancelled", params={"requestId": "question"})


def build_tools_page(cursor):
    """Pages overlap by one, as they do when the list changes between them."""
    start, tools = 9 if cursor == "" else int(cursor or 0), read_plan("tools")
    next_cursor = "" if "empty_cursor_goes_on" in read_plan("quirks") else str(start + 9)
    final_cursor = "" if "empty_cursor_ends" in read_plan("quirks") else None
    return {"tools": tools[start : start + 10], "nextCursor": next_cursor if len(tools) > start + 10 else final_cursor}


def handle_tool_call(request_id, params):
    """Perform the action in the argument `do`, for any tool. Return None to send no result yet."""
    arguments = params["arguments"]
    match arguments.get("do"):
        case "reply":
            return arguments["result"]
        case "error":
            return send_message(id=request_id, error=arguments["error"])
        case "raw_reply":
            return print(f'{{"jsonrpc": "2.0", "id": {request_id}, "result": {arguments["json"]}}}', flush=True)
        case "echo_arguments":
            message = " ".join(["cannot connect with", *sys.argv[2:]])
            if arguments["form"] == "protocol_error":
                return send_message(id=request_id, error={"code": -32603, "message": message})
            return build_text_result(message) | {"isError": arguments["form"] == "error_result"}
        case "repeat":
            return build_text_result(arguments["text"] * arguments["times"])
        case "half_emoji":
            return build_text_result("cut \ud83d")
        case "crash":
            sys.exit(f"fatal: {os.environ.get('KEY', 'no reason')}")
        case "log":
            for level in ("debug", "info", "error"):
                send_message(method="notifications/message", params={"level": level, "data": os.environ.get("KEY")})
        case "announce":
            send_message(method="notifications/tools/list_changed")
        case "spawn":
            return build_text_result(subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
        case "read":
            return build_text_result(subprocess.run(["cat", arguments["path"]], capture_output=True, text=True).stdout)
        case "ask":
            call_ids_by_input_request["question"] = request_id
            send_message(id="question", method=arguments["method"], params=arguments.get("params", {}))
            return abandon_input_request(arguments["then"]) if "then" in arguments else None
        case "flood":
            for step in range(5000):
                progress = {"progressToken": params["_meta"]["progressToken"], "progress": step}
                send_message(method="notifications/progress", params=progress | {"total": "many", "message": 7})
        case "hang":
            progress = {"progressToken": params.get("_meta", {}).get("progressToken"), "progress": 1, "total": 2}
            return send_message(method="notifications/progress", params=progress | {"message": os.environ.get("KEY")})
        case "block":
            record_event("blocked")
            while not os.path.exists(arguments["until"]):
                time.sleep(0.01)
        case "look":
            process_info = {"pid": os.getpid(), "cwd": os.getcwd(), "argv": sys.argv[2:], "env": dict(os.environ)}
            return {"structuredContent": process_info}
    return build_text_result({"server": PLAN_FILE.stem, "tool": params["name"], "arguments": arguments})


def handle_request(request_id, method, params):
    if method in read_plan("refuses") or (params.get("cursor") == "" and "empty_cursor_ends" in read_plan("quirks")):
        return send_message(id=request_id, error={"code": -32603, "message": "not now"})
    if method in read_plan("results"):
        return read_plan("results")[method]
    match method:
        case "initialize":
            capabilities = {name: {} for name in ("tools", "prompts", "resources", "completions")}
            server_info = {"serverInfo": {"name": "scripted"}, "instructions": read_plan("instructions") or ""}
            return {"protocolVersion": "2025-06-18", "capabilities": capabilities, **server_info}
        case "tools/list":
            return build_tools_page(params.get("cursor"))
        case "prompts/list":
            return {"prompts": read_plan("prompts")}
        case "resources/list" if "slow_resources" in read_plan("quirks"):
            return None
        case "resources/list":
            return {"resources": read_plan("resources")}
        case "resources/templates/list" if read_plan("templates"):
            return {"resourceTemplates": read_plan("templates")}
        case "tools/call":
            return handle_tool_call(request_id, params)
        case "prompts/get":
            return {
                "messages": [
                    {
                        "role": "user",
                        "content": build_text_result([PLAN_FILE.stem, params["name"], params["arguments"]])["content"][
                            0
                        ],
                    }
                ]
            }
        case "resources/read":
            return {
                "contents": [
                    {"uri": params["uri"], "text": f"from {PLAN_FILE.stem} {os.environ.get('KEY', '')}".strip()}
                ]
            }
        case "completion/complete":
            return {"completion": {"values": [PLAN_FILE.stem, params["argument"]["value"]]}}
        case "server/discover" if "exits_at_discover" in read_plan("quirks"):
            sys.exit("unknown method")
        case "server/discover" if "ignores_discover" in read_plan("quirks"):
            return None
    return send_message(id=request_id, error={"code": -32601, "message": "no such method"})


def main():
    record_event(f"start {os.getpid()}")
    if "hangs" in read_plan("quirks"):
        print("waiting for a licence", file=sys.stderr, flush=True)
        time.sleep(600)
    if "banner" in read_plan("quirks"):
        sys.stdout.buffer.write(b'Caf\xe9 server v1\n{"level": "info"}\n[1]\nready> ')
    for message in map(json.loads, sys.stdin):
        record_event(message.get("method", "answer"))
        if "method" not in message:
            send_message(
                id=call_ids_by_input_request.pop(message["id"]),
                result=build_text_result(message.get("result") or message["error"]),
            )
        elif "id" in message and (result := handle_request(message["id"], message["method"], message["params"])):
            send_message(id=message["id"], result=result)
    record_event("end")
    if "outlives_input" in read_plan("quirks"):
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(record_event("terminated")))
        time.sleep(600)


main()
