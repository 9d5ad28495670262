"""A loopback server that mocks a model (OpenAI-compatible API) and a search engine (SearXNG API).

The task's text carries the model's script. For `build_scripted_task("Do it", ("write_file", {...}), ...)`, the model
calls those tools in order, and then reports the last one's reply. Only the choice of calls is mocked.
"""

import json
import threading
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

_SCRIPT_SEPARATOR = "\nSCRIPT "
_SHUTDOWN_POLL_SECONDS = 0.02
_SEARCH_RESULT_COUNT = 9


def build_scripted_task(text, *calls):
    """Return `text` followed by `calls`, each a tool name and its arguments. The name None makes a text reply."""
    return text + _SCRIPT_SEPARATOR + json.dumps(calls)


class ScriptedModelServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.settings = f'[swarm]\nmodel = "scripted"\nbase_url = "{self.url}/v1"\nsearch_url = "{self.url}"\n'
        # Each request has the keys `task`, `turn`, `time`, `key`, `messages` and `tools`.
        self.requests = []
        # Called with each request before it is answered. It may block, or return an HTTP error status to send.
        self.on_request = lambda request: None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(_SHUTDOWN_POLL_SECONDS,), daemon=True).start()
        return self

    def __exit__(self, *exception_info):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """Ignore the error, because a killed worker drops its connections."""


class _RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        query = parse_qs(url.query)
        if url.path != "/search" or query.get("format") != ["json"]:
            self._send_json(HTTPStatus.FORBIDDEN, {})
            return
        results = [
            {"title": f"About {query['q'][0]}", "url": f"https://docs.example/{index}", "content": "…"}
            for index in range(_SEARCH_RESULT_COUNT)
        ]
        self._send_json(HTTPStatus.OK, {"results": results})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        messages = body["messages"]
        task_message = next(filter(_is_task_message, reversed(messages)))
        task, _, script = task_message["content"].partition(_SCRIPT_SEPARATOR)
        turn = sum(message["role"] == "assistant" for message in messages)
        request = {
            "task": task,
            "turn": turn,
            "time": time.perf_counter(),
            "key": self.headers["Authorization"],
            "messages": messages,
            "tools": [tool["function"]["name"] for tool in body["tools"]],
        }
        self.server.requests.append(request)
        if error_status := self.server.on_request(request):
            self._send_json(error_status, {"error": {"message": f"refused {request['key']}"}})
            return
        calls = json.loads(script)
        if turn < len(calls):
            tool_name, arguments = calls[turn]
        else:
            tool_name, arguments = "submit_report", {"result": messages[-1]["content"]}
        self._send_json(HTTPStatus.OK, _build_completion(turn, tool_name, arguments))

    def _send_json(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


def _is_task_message(message):
    return message["role"] == "user" and _SCRIPT_SEPARATOR in message["content"]


def _build_completion(turn, tool_name, arguments):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    if tool_name:
        call = {"id": f"call{turn}", "type": "function", "function": {"name": tool_name, "arguments": text}}
        choice = {"index": 0, "finish_reason": "tool_calls", "message": {"role": "assistant", "tool_calls": [call]}}
    else:
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}
    return {
        "id": "x",
        "object": "chat.completion",
        "created": 1,
        "model": "scripted",
        "choices": [choice],
        "usage": {"prompt_tokens": 90, "completion_tokens": 10, "total_tokens": 100},
    }
