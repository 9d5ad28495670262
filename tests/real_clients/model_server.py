"""A mock model. A script chooses its tool calls, and receives each result as the client sent it to the model."""

import json
import threading
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class ModelServer(ThreadingHTTPServer):
    """Serves `api` on `listener`. `script` is a generator that yields a `ToolCall` and receives its `ToolResult`."""

    def __init__(self, listener, api, script):
        super().__init__(listener.getsockname(), _RequestHandler, bind_and_activate=False)
        self.socket.close()
        self.socket = listener
        self.api = api
        self.first_request = None
        self.is_script_finished = False
        self.script_error = None
        self._script = script
        self._call_count = 0
        self._lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception_info):
        self.shutdown()
        self.server_close()

    def build_events(self, request):
        """Return the server-sent events that answer `request`."""
        # A request without tools is the client's own, such as for a title.
        if self.api.has_tools(request):
            with self._lock:
                if not self.is_script_finished and (events := self._advance_script(request)):
                    return events
        return self.api.build_text_events("Done.")

    def _advance_script(self, request):
        try:
            if self.first_request is None:
                self.first_request = request
                call = next(self._script)
            else:
                call = self._script.send(self.api.parse_result(request, f"call_{self._call_count}"))
            self._call_count += 1
            return self.api.build_call_events(request, call, f"call_{self._call_count}")
        except StopIteration:
            pass
        except Exception as error:
            # An HTTP error would make the client retry, so end the conversation and let the session raise it.
            self.script_error = error
        self.is_script_finished = True
        return None


class _RequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if not self.path.partition("?")[0].endswith(self.server.api.path_suffix):
            self.send_error(HTTPStatus.NOT_FOUND)
            return
        events = self.server.build_events(json.loads(body))
        stream = "".join(map(_format_event, events)).encode()
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Content-Length", str(len(stream)))
        self.end_headers()
        # A client may exit without reading the response to one of its own requests.
        with suppress(ConnectionError):
            self.wfile.write(stream)

    def do_GET(self):
        self.send_error(HTTPStatus.NOT_FOUND)

    def log_message(self, *arguments):
        """Log nothing."""


def _format_event(event):
    name_line = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name_line}data: {json.dumps(event)}\n\n"
