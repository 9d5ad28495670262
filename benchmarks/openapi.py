"""Measure how the cost of importing an OpenAPI description, and of calling one operation, grows with its size.

    python -m benchmarks.openapi [--sizes 250 500 1000 2000] [--yaml]

Every schema refers to itself and, transitively, to all others. Each step is a new process, whose CPU time and peak
memory are reported. The one-shot call is compared with a call of a single `api` tool.
"""

import json
import os
import subprocess
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from statistics import median
from typing import NamedTuple

from benchmarks.common import TOOLCRIB, create_parser, enter_temporary_project, print_table, serve_http, write_file

CALL_COUNT = 7


class ResourceUsage(NamedTuple):
    cpu_seconds: float
    peak_memory_mb: float

    def __str__(self):
        return f"{self.cpu_seconds:.2f} s, {self.peak_memory_mb:.0f} MB"


def build_openapi_document(operation_count, url):
    def build_reference(index):
        return {"$ref": f"#/components/schemas/Thing{index % operation_count}"}

    def build_schema(index):
        properties = {"name": {"type": "string"}}
        for number in range(5):
            properties[f"field_{number}"] = {"type": "string", "description": f"Detail {number} of the thing."}
        properties["next"] = build_reference(index + 1)
        properties["other"] = build_reference(7 * index + 3)
        properties["children"] = {"type": "array", "items": build_reference(index)}
        return {"type": "object", "required": ["name"], "properties": properties}

    def build_operation(index):
        return {
            "operationId": f"put_thing_{index}",
            "summary": f"Store a thing of the kind {index}",
            "parameters": [{"name": "id", "in": "path", "required": True, "schema": {"type": "integer"}}],
            "requestBody": {"required": True, "content": {"application/json": {"schema": build_reference(index)}}},
            "responses": {"200": {"description": "Stored"}},
        }

    return {
        "openapi": "3.1.0",
        "info": {"title": "Things", "version": "1"},
        "servers": [{"url": url}],
        "paths": {f"/things{index}/{{id}}": {"put": build_operation(index)} for index in range(operation_count)},
        "components": {"schemas": {f"Thing{index}": build_schema(index) for index in range(operation_count)}},
    }


class NoContentHandler(BaseHTTPRequestHandler):
    def do_PUT(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(HTTPStatus.NO_CONTENT)
        self.end_headers()

    def log_message(self, *_):
        pass


def measure_command(root, *arguments):
    """Run `toolcrib` with `arguments`, and return its `ResourceUsage`."""
    log_path = root / "output.log"
    with log_path.open("w") as log_file:
        process = subprocess.Popen([TOOLCRIB, *arguments], stdout=log_file, stderr=log_file)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0, log_path.read_text()
    return ResourceUsage(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def write_document(path, document, use_yaml):
    with path.open("w") as file:
        if use_yaml:
            from ruamel.yaml import YAML

            YAML(typ="safe").dump(document, file)
        else:
            json.dump(document, file)


def create_baseline_tool(root, url):
    config = {"method": "PUT", "url_template": url + "/things/{id}"}
    manifest = {"tool_type": "api", "description": "Store.", "config": config, "parameters": ["id", "name"]}
    write_file(".ai/tools/single.yaml", json.dumps(manifest))
    measure_command(root, "create", "single")
    measure_command(root, "approve", "single", "--yes")


def measure_import(operation_count, url, use_yaml):
    """Return the table's row for a description with `operation_count` operations."""
    with enter_temporary_project() as root:
        write_document(root / "things", build_openapi_document(operation_count, url), use_yaml)
        create_baseline_tool(root, url)
        import_usage = measure_command(root, "import", str(root / "things"), "--yes")
        search_usage = measure_command(root, "search", "store a thing")
        cpu_seconds = {"things.put_thing_7": [], "single": []}
        for _ in range(CALL_COUNT):
            for tool_id, samples in cpu_seconds.items():
                samples.append(measure_command(root, "run", tool_id, "id=1", "name=a").cpu_seconds)
    call_seconds, baseline_seconds = map(median, cpu_seconds.values())
    ratio = call_seconds / baseline_seconds
    return [operation_count, import_usage, search_usage, f"{call_seconds * 1000:.0f} ms", f"{ratio:.2f}x"]


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[250, 500, 1000, 2000])
    parser.add_argument("--yaml", action="store_true")
    options = parser.parse_args()
    with serve_http(NoContentHandler) as url:
        header = ["Operations", "Import", "First search", "One-shot call", "Ratio to a single tool"]
        print_table(header, (measure_import(size, url, options.yaml) for size in options.sizes), left_column_count=0)


if __name__ == "__main__":
    main()
