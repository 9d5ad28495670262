"""Run the official MCP conformance suite and the Inspector's command line against `toolcrib serve`.

    python -m benchmarks.conformance [--node DIR] [--cache DIR]

Both need Node 26, on PATH or in the directory that `--node` names. For example,
`micromamba create -p DIR -c conda-forge nodejs=26` installs it in DIR/bin. The two packages are installed once, from
your npm registry. The suite runs against an empty project, where only the scenarios that need no fixtures count, and
with `--expose '*'` in front of tests/server/complete_server.py.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from ruamel.yaml import YAML

from benchmarks.common import (
    ADD_SCRIPT,
    REPOSITORY_ROOT,
    TOOLCRIB,
    create_parser,
    enter_temporary_project,
    print_table,
    run_command,
)

NPM_PACKAGES = ["@modelcontextprotocol/conformance@0.2.0-alpha.12", "@modelcontextprotocol/inspector@2.19.0"]
MIN_NODE_VERSION = 26
PROTOCOL_REVISIONS = ("2026-07-28", "2025-11-25")
COMPLETE_SERVER = REPOSITORY_ROOT / "tests/server/complete_server.py"
# Matches the scenarios that call a tool, prompt or resource that the suite defines.
FIXTURE_SCENARIO_PATTERN = re.compile(
    r"tools-call-|prompts-get-|resources-(read|templates-read)|elicitation-|server-stateless"
    r"|input-required-result-(?!unsupported-methods|validate-input)"
)


@contextmanager
def start_http_server(*flags):
    """Run `toolcrib serve --http` with `flags`, and yield its URL."""
    command = [TOOLCRIB, "serve", "--http", "--port", "0", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = server.stderr.readline().split()[-1]
            threading.Thread(target=sys.stderr.writelines, args=[server.stderr], daemon=True).start()
            yield url
        finally:
            server.terminate()


def run_suite(node_modules, url, revision):
    """Return the messages of the failed checks, for each scenario that `revision` requires."""
    suite = node_modules / "@modelcontextprotocol/conformance"
    errors_by_scenario = {}
    with tempfile.TemporaryDirectory() as output_directory:
        flags = ["--url", url, "--requirements", revision, "-o", output_directory]
        run_command("node", suite / "dist/index.js", "server", *flags, check=False)
        for scenario in YAML(typ="safe").load(suite / f"requirements/{revision}.yaml")["server"]:
            [checks_file] = Path(output_directory).glob(f"server-{scenario}-20*/checks.json")
            failed_checks = [check for check in json.loads(checks_file.read_text()) if check["status"] == "FAILURE"]
            errors_by_scenario[scenario] = [check.get("errorMessage", "") for check in failed_checks]
    return errors_by_scenario


def report_results(title, protocol, errors_by_scenario):
    """Print each scenario's errors to standard error, and return the table's row."""
    failed_scenarios = [scenario for scenario, errors in errors_by_scenario.items() if errors]
    for scenario in failed_scenarios:
        print(f"{scenario}: {errors_by_scenario[scenario]}", file=sys.stderr)
    total = len(errors_by_scenario)
    return [title, protocol, f"{total - len(failed_scenarios)} of {total}", ", ".join(failed_scenarios)]


def check_empty_project(node_modules):
    with start_http_server("--no-token") as url:
        for revision in PROTOCOL_REVISIONS:
            errors_by_scenario = {
                scenario: errors
                for scenario, errors in run_suite(node_modules, url, revision).items()
                if not FIXTURE_SCENARIO_PATTERN.match(scenario)
            }
            yield report_results("Empty project", revision, errors_by_scenario)


def check_exposed_upstream(node_modules):
    config = {"transport": "stdio", "command": sys.executable, "args": [str(COMPLETE_SERVER)], "pinned": False}
    manifest = {"tool_id": "complete", "tool_type": "mcp_server", "description": "Fixtures.", "config": config}
    Path(".ai/tools/complete.yaml").write_text(json.dumps(manifest, indent=2))
    run_command(TOOLCRIB, "create", "complete")
    run_command(TOOLCRIB, "approve", "complete", "--yes")
    with start_http_server("--no-token", "--expose", "*") as url:
        for revision in PROTOCOL_REVISIONS:
            errors_by_scenario = run_suite(node_modules, url, revision)
            yield report_results("`--expose '*'`, a complete upstream", revision, errors_by_scenario)


def check_inspector(node_modules):
    Path(".ai/tools/add.py").write_text(ADD_SCRIPT)
    run_command(TOOLCRIB, "create", "add")
    token = run_command(TOOLCRIB, "token", "create", "inspector").strip()
    call_flags = ["--tool-name", "execute", "--tool-arg", "item_id=add", "--tool-arg", 'parameters={"a":2,"b":3}']
    with start_http_server() as url:
        targets = {
            "stdio": [TOOLCRIB, "serve", "-e", f"TOOLCRIB_HOME={os.environ['TOOLCRIB_HOME']}"],
            "HTTP": [url, "--header", f"Authorization: Bearer {token}"],
        }
        for transport, target in targets.items():
            command = [node_modules / ".bin/mcp-inspector", "--cli", *target, "--method"]
            tool_names = [tool["name"] for tool in json.loads(run_command(*command, "tools/list"))["tools"]]
            reply = json.loads(run_command(*command, "tools/call", *call_flags))["structuredContent"]
            errors = {"list": [], "call": []}
            if tool_names != ["search", "load", "execute", "help"]:
                errors["list"].append(f"unexpected tools {tool_names}")
            if reply != {"result": 5}:
                errors["call"].append(f"unexpected reply {reply}")
            yield report_results("Inspector: list, call", transport, errors)


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--node", type=Path, help="the directory that contains node and npm")
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache/toolcrib-conformance")
    options = parser.parse_args()
    if options.node:
        os.environ["PATH"] = f"{options.node.resolve()}{os.pathsep}{os.environ['PATH']}"
    node_version = int(run_command("node", "--version").removeprefix("v").partition(".")[0])
    if node_version < MIN_NODE_VERSION:
        sys.exit(f"Node {MIN_NODE_VERSION} or later is required, but `node` is version {node_version}; see --help")
    node_modules = options.cache.resolve() / "node_modules"
    if not (node_modules / ".bin/mcp-inspector").exists():
        run_command("npm", "install", "--no-audit", "--no-fund", "--prefix", options.cache, *NPM_PACKAGES)
    with enter_temporary_project() as root:
        os.environ["HOME"] = str(root)
        rows = chain(
            check_empty_project(node_modules), check_exposed_upstream(node_modules), check_inspector(node_modules)
        )
        print_table(["Server", "Protocol", "Passed", "Failed"], rows, left_column_count=4)


if __name__ == "__main__":
    main()
