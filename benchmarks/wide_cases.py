"""The features that `wide` times. Each is an endless iterator of requests, whose preparation is not timed."""

import json
import random
import shutil
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from itertools import count, repeat
from pathlib import Path
from pydoc_data.topics import topics
from typing import NamedTuple

from benchmarks.common import EXAMPLES_DIRECTORY, MINIMAL_SERVER, TOOLCRIB, run_command, serve_http, write_file
from benchmarks.openapi import build_openapi_document
from toolcrib import Crib

# Python's reference manual provides real prose on every machine.
WORDS = [word for text in topics.values() for word in text.split() if word.isalpha()]
CASES = {}
_id_counter = count()
_rng = random.Random(0)


class Request(NamedTuple):
    """One request, both as command-line arguments and as an operation's name and arguments."""

    command_arguments: list
    operation: tuple[str, dict] | None = None
    stdin: str = ""
    # Overrides the command's project.
    project: Path | None = None


class ProjectFixture(NamedTuple):
    crib: Crib
    stack: AsyncExitStack

    @property
    def project(self):
        return self.crib.container.project

    def create_tool(self, *, approve=False, **parameters):
        """Create a tool and return its id."""
        tool_id = generate_id()
        self.crib.execute(tool_id, parameters, action="create")
        if approve:
            service = self.crib.container.approval_service
            self.crib.run_coroutine(service.approve_requests(service.list_pending_requests(tool_id)))
        return tool_id

    def publish_tool(self, file_count):
        """Publish a new tool, delete it from the project, and return its id."""
        tool_id = self.create_tool(**generate_package(file_count))
        self.crib.execute(tool_id, action="publish")
        self.crib.execute(tool_id, {"confirm": True}, action="delete")
        return tool_id


class Case(NamedTuple):
    generate_requests: Callable
    title: str
    sizes: tuple[int, int]
    unit: str
    is_command_only: bool


def register_case(name, title, sizes, unit, *, is_command_only=False):
    """Return a decorator that adds a function to `CASES`. `name` selects it in `--only`."""

    def decorate_function(function):
        CASES[name] = Case(function, title, sizes, unit, is_command_only)
        return function

    return decorate_function


def generate_id():
    return f"item{next(_id_counter)}"


def generate_text(word_count):
    start = _rng.randrange(len(WORDS) - word_count)
    return " ".join(WORDS[start : start + word_count])


def generate_script(line_count):
    function_count = line_count // 4 - 1
    functions = "".join(f"def step{index}(value):\n    return value + {index}\n\n\n" for index in range(function_count))
    return f'"""{generate_text(10)}."""\n\n{functions}def main(a: int = 0) -> int:\n    return step1(a)\n'


def generate_package(file_count):
    main_script = generate_script(20)
    modules = {f"part{index}.py": generate_script(100) for index in range(file_count - 1)}
    return {"content": main_script, "files": modules}


def generate_records(record_count):
    return [
        {"number": index, "title": f"Problem {index} on saving", "open": index % 2 == 0}
        for index in range(record_count)
    ]


def build_action_request(action, tool_id, command_arguments, parameters, stdin=""):
    operation = ("execute", {"item_id": tool_id, "action": action, "parameters": parameters})
    return Request([action, tool_id, *command_arguments], operation, stdin)


def build_run_request(tool_id, **parameters):
    operation = ("execute", {"item_id": tool_id, "parameters": parameters})
    return Request(["run", tool_id, "--parameters", "-"], operation, json.dumps(parameters))


def build_import_request(fixture, document):
    """Return a request to import into an empty project, so that the imported items do not slow later cases."""
    path = write_file(fixture.project.with_name(generate_id()) / "imported.json", json.dumps(document))
    return Request(["import", path, "--yes", "--location", "project"], project=path.parent)


@register_case("create", "Create a script", (20, 2000), "lines")
def generate_creations(fixture, size):
    while True:
        source = generate_script(size)
        yield build_action_request("create", generate_id(), ["-"], {"content": source}, stdin=source)


@register_case("update", "Update a script", (20, 2000), "lines")
def generate_updates(fixture, size):
    tool_id = fixture.create_tool(content=generate_script(size))
    for number in count():
        old = f"a: int = {number}"
        new = f"a: int = {number + 1}"
        yield build_action_request("update", tool_id, ["--edit", old, new], {"edits": [{"old": old, "new": new}]})


@register_case("first_call", "A script's first call", (20, 2000), "lines")
def generate_first_calls(fixture, size):
    while True:
        yield build_run_request(fixture.create_tool(content=generate_script(size)), a=1)


@register_case("later_call", "A warm call that takes and returns records", (10, 10_000), "records")
def generate_warm_calls(fixture, size):
    source = '"""Reverse rows."""\ndef main(rows: list[dict]) -> list[dict]:\n    return rows[::-1]\n'
    return repeat(build_run_request(fixture.create_tool(content=source), rows=generate_records(size)))


@register_case("heavy", "A tool with pandas and Matplotlib", (100, 100_000), "rows")
def generate_pandas_calls(fixture, size):
    csv_name = f"data/{size}.csv"
    write_file(fixture.project / csv_name, "region,units\n" + "".join(f"r{row % 7},{row}\n" for row in range(size)))
    source = (EXAMPLES_DIRECTORY / ".ai/tools/data/chart_csv.py").read_text()
    tool_id = fixture.create_tool(content=source, approve=True)
    return repeat(build_run_request(tool_id, file=csv_name, by="region", total="units", chart=False))


@register_case("bash", "A bash tool", (10, 10_000), "output lines")
def generate_bash_calls(fixture, size):
    tool_id = fixture.create_tool(content='#!/bin/bash\n# Count lines.\nseq -f "line %g" "$ARG_TO"\n')
    return repeat(build_run_request(tool_id, to=size))


@register_case("api", "An API call", (10, 10_000), "records")
def generate_api_calls(fixture, size):
    body = json.dumps(generate_records(size)).encode()

    class RecordsHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    config = {"method": "GET", "url_template": fixture.stack.enter_context(serve_http(RecordsHandler))}
    manifest = {"tool_type": "api", "description": "List the records.", "config": config}
    return repeat(build_run_request(fixture.create_tool(manifest=manifest, approve=True)))


@register_case("publish", "Publish", (2, 100), "files")
def generate_publications(fixture, size):
    while True:
        yield build_action_request("publish", fixture.create_tool(**generate_package(size)), [], {})


@register_case("install", "Install", (2, 100), "files")
def generate_installations(fixture, size):
    while True:
        tool_id = fixture.publish_tool(file_count=size)
        operation = ("load", {"item_id": tool_id, "source": "registry", "destination": "project"})
        yield Request(["install", tool_id], operation)


@register_case("sync", "Sync a new clone", (2, 100), "items", is_command_only=True)
def generate_syncs(fixture, size):
    clone = fixture.project.with_name(generate_id())
    (clone / ".ai").mkdir(parents=True)
    with Crib(clone) as crib:
        for _ in range(size):
            crib.load(fixture.publish_tool(file_count=1), source="registry", destination="project")
    while True:
        shutil.rmtree(clone / ".ai/tools")
        yield Request(["sync"], project=clone)


@register_case("import_api", "Import an OpenAPI description", (10, 1000), "operations", is_command_only=True)
def generate_api_imports(fixture, size):
    while True:
        yield build_import_request(fixture, build_openapi_document(size, "https://things.example"))


@register_case("import_servers", "Import and start MCP servers", (1, 10), "servers", is_command_only=True)
def generate_server_imports(fixture, size):
    script = write_file(fixture.project.with_name("bare.py"), MINIMAL_SERVER)
    entry = {"command": sys.executable, "args": [str(script)]}
    while True:
        yield build_import_request(fixture, {"mcpServers": {generate_id(): entry for _ in range(size)}})


@register_case("search", "Search", (6, 200), "words")
def generate_searches(fixture, size):
    run_command(TOOLCRIB, "index", "--project", fixture.project)
    while True:
        query = generate_text(size)
        yield Request(["search", query], ("search", {"query": query}))


@register_case("post", "Post a task", (15, 1000), "words")
def generate_task_posts(fixture, size):
    while True:
        text = generate_text(size)
        yield Request(["task", "post", text], build_run_request("post_task", text=text).operation)


@register_case("remember", "Remember", (15, 300), "words")
def generate_remember_calls(fixture, size):
    while True:
        yield build_run_request("remember", content=generate_text(size))


@register_case("recall", "Recall", (6, 200), "words")
def generate_recall_calls(fixture, size):
    while True:
        yield build_run_request("recall", query=generate_text(size))


@register_case("ingest", "Ingest Markdown", (2, 100), "files")
def generate_ingestions(fixture, size):
    while True:
        directory_name = generate_id()
        for index in range(size):
            sections = "".join(f"## {generate_text(3)}\n\n{generate_text(80)}.\n\n" for _ in range(4))
            write_file(fixture.project / directory_name / f"page{index}.md", f"# {generate_text(3)}\n\n{sections}")
        yield build_run_request("ingest_markdown", path=directory_name)
