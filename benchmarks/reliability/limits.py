"""Submit input that exceeds each documented limit or is pathologically slow, with memory and CPU time limited."""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.common import REPOSITORY_ROOT
from toolcrib import Crib, CribError

MAX_MEMORY_MB = 1500
MAX_CPU_SECONDS = 20
SCRIPT = '"""Echo."""\ndef main(x=None):\n    return 1\n'
MIB = 2**20


class Rejection(NamedTuple):
    code: str
    message: str
    seconds: float


def create_item(crib, content=None, item_type="tool", **parameters):
    return crib.execute("t", {"content": content, **parameters}, action="create", item_type=item_type)


def run_with_argument(crib, schema, value):
    create_item(crib, SCRIPT, manifest={"input_schema": {"properties": {"x": schema}}})
    return crib.execute("t", {"x": value})


def build_nested_value(depth, key=None):
    value = []
    for _ in range(depth):
        value = {key: value} if key else [value]
    return value


def build_exponential_yaml():
    """Return YAML with 30 levels of anchors, each of which has nine aliases of the previous level."""
    lines = ["a0: &a0 [x]\n"]
    for level in range(1, 31):
        aliases = f"*a{level - 1}," * 9
        lines.append(f"a{level}: &a{level} [{aliases}]\n")
    return "".join(lines)


def build_exponential_schema():
    """Return a schema with 30 levels of definitions, each of which has nine references to the next level."""
    definitions = {f"d{level}": {"anyOf": [{"$ref": f"#/$defs/d{level + 1}"}] * 9} for level in range(30)}
    definitions["d30"] = {"type": "integer"}
    return {"properties": {"x": {"$ref": "#/$defs/d0"}}, "$defs": definitions}


def load_sparse_file(crib):
    path = crib.container.project / ".ai/tools/t.py"
    path.parent.mkdir(parents=True)
    with path.open("wb") as file:
        file.truncate(50 * 2**30)
    crib.load("t")


def run_with_exponential_schema(crib):
    create_item(crib, SCRIPT, manifest={"input_schema": build_exponential_schema()})
    crib.execute("t", {"x": "no"})


def run_with_unbounded_output(crib):
    create_item(crib, "#!/bin/sh\n# Talk.\nwhile :; do seq 100000; done\n")
    crib.execute("t")


CASES = {
    "a file of 50 GiB": load_sparse_file,
    "an item of 2,001 files": lambda crib: create_item(crib, SCRIPT, files={f"f{n}": "" for n in range(2001)}),
    "an item of 65 MiB": lambda crib: create_item(crib, SCRIPT, files={"data": "x" * 65 * MIB}),
    "YAML nested 100,000 deep": lambda crib: create_item(crib, "tool_type: api\na: " + "[a," * 100_000),
    "YAML of 8 MiB": lambda crib: create_item(
        crib, "tool_type: api\n" + "".join(f"k{n}: [a]\n" for n in range(600_000))
    ),
    "YAML aliases that expand exponentially": lambda crib: create_item(
        crib, "tool_type: api\n" + build_exponential_yaml()
    ),
    "Python nested 100,000 deep": lambda crib: create_item(crib, SCRIPT + "x = " + "-" * 100_000 + "1"),
    "a script of 7 MiB": lambda crib: create_item(crib, SCRIPT + "x=[1]\n" * (7 * MIB // 6)),
    "100,000 unclosed script blocks": lambda crib: create_item(crib, SCRIPT + "# /// script\n" * 100_000),
    "100,000 unclosed other blocks": lambda crib: create_item(crib, "# /// a\n" * 100_000),
    "a signature line of spaces": lambda crib: create_item(crib, "# toolcrib:signed:v1 id=t " + " " * MIB + "\x7f"),
    "a comment of white space": lambda crib: create_item(crib, "#!/bin/sh\n" + " \n" * MIB + "x"),
    "front matter that never closes": lambda crib: create_item(
        crib, "\n" * MIB + "---\na: 1\n" + "b\n" * MIB, "knowledge"
    ),
    "arguments nested 100,000 deep": lambda crib: run_with_argument(crib, {}, build_nested_value(100_000)),
    "a manifest nested 100,000 deep": lambda crib: create_item(
        crib, SCRIPT, manifest={"a": build_nested_value(100_000, "a")}
    ),
    "a pattern that backtracks": lambda crib: run_with_argument(crib, {"pattern": "^(?=a)(a+)+$"}, "a" * 5000 + "b"),
    "a pattern that compiles to an oversized program": lambda crib: run_with_argument(
        crib, {"pattern": "((a{1000}){1000}){1000}"}, "a"
    ),
    "references that expand exponentially": run_with_exponential_schema,
    "a query of 1 MiB": lambda crib: crib.search("word " * MIB),
    "unbounded output": run_with_unbounded_output,
}


def run_case_with_limits(case_name):
    """Run the case on the working directory's project in a resource-limited process, and return its `Rejection`."""
    set_limits = f"ulimit -d {MAX_MEMORY_MB * 1024} -t {MAX_CPU_SECONDS}"
    arguments = f"{case_name!r}, {str(Path.cwd())!r}"
    code = f"from benchmarks.reliability.limits import print_rejection; print_rejection({arguments})"
    command = ["bash", "-c", f'{set_limits}; exec "$@"', "-", sys.executable, "-c", code]
    process = subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, text=True)
    assert process.returncode == 0, f"{case_name}: status {process.returncode} {process.stderr[-600:]}"
    assert process.stdout, f"{case_name}: the input was accepted"
    return Rejection(*json.loads(process.stdout))


def print_rejection(case_name, project):
    with Crib(project) as crib:
        start_time = time.perf_counter()
        try:
            CASES[case_name](crib)
        except CribError as error:
            print(json.dumps([error.code, error.message[-200:], time.perf_counter() - start_time]))
