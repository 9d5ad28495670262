"""Compares start-up, a warm call and search with another installation of Toolcrib, side by side.

    python -m benchmarks.regression --baseline PATH/TO/toolcrib [--rounds N] [--tools N]

Each installation gets its own project and user space with the same tools. They alternate in every round, so both see
the same load. The client writes JSON-RPC directly, so that its own cost hides little of the difference.
"""

import json
import os
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import cycle, product
from pathlib import Path
from statistics import median

from benchmarks.common import ADD_SCRIPT, TOOLCRIB, create_parser, print_table

VERBS = ("convert", "validate", "summarize", "archive", "compare", "translate", "export", "merge")
NOUNS = ("invoice", "photo", "calendar", "spreadsheet", "ticket", "contract", "playlist", "recipe", "backup", "email")
CALLS_PER_ROUND = 40


class Installation:
    def __init__(self, command, directory, tool_count):
        self.command = command
        self.project = directory / "project"
        self.environment = os.environ | {"TOOLCRIB_HOME": str(directory / "home")}
        # Without cached bytecode, start-up takes twice as long.
        self.environment.pop("PYTHONDONTWRITEBYTECODE", None)
        tools_directory = self.project / ".ai/tools"
        tools_directory.mkdir(parents=True)
        for number, (verb, noun) in zip(range(tool_count), cycle(product(VERBS, NOUNS)), strict=False):
            source = f'"""{verb.title()} the {noun} of team {number}."""\ndef main(path: str):\n    return path\n'
            (tools_directory / f"{verb}_{noun}_{number}.py").write_text(source)
        self.run_command("create", "add", "--content", ADD_SCRIPT)
        self.run_command("index")

    def run_command(self, *arguments):
        subprocess.run(
            [self.command, *arguments], cwd=self.project, env=self.environment, check=True, capture_output=True
        )

    @contextmanager
    def start_server(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([self.command, "serve"], cwd=self.project, env=self.environment, **pipes) as server:
            client_info = {"name": "benchmark", "version": "1"}
            send_request(server, "initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=client_info)
            server.stdin.write(b'{"jsonrpc": "2.0", "method": "notifications/initialized"}\n')
            yield server


def send_request(server, method, **params):
    server.stdin.write(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode() + b"\n")
    server.stdin.flush()
    result = json.loads(server.stdout.readline())["result"]
    assert not result.get("isError"), result


def measure_seconds(function, *arguments, **keywords):
    start_time = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - start_time


def measure_first_listing(installation):
    start_time = time.perf_counter()
    with installation.start_server() as server:
        send_request(server, "tools/list")
        return time.perf_counter() - start_time


def measure_calls(server, name, argument_sets):
    """Return the median duration of one call for each of `argument_sets`."""
    return median(
        measure_seconds(send_request, server, "tools/call", name=name, arguments=arguments)
        for arguments in argument_sets
    )


def measure_searches(server, round_number):
    # Every query is new, so that no cache answers it.
    queries = [f"I need to {verb} my {noun} from week {round_number}" for verb, noun in product(VERBS, NOUNS)]
    return measure_calls(server, "search", [{"query": query} for query in queries[:CALLS_PER_ROUND]])


def build_measurements(installation, server):
    """Return, by label, a function that takes the round's number and returns a duration in seconds."""
    add_calls = [{"item_id": "add", "parameters": {"a": 2, "b": 3}}] * CALLS_PER_ROUND
    return {
        "`serve`, to the first tool listing": lambda _: measure_first_listing(installation),
        "`toolcrib run`": lambda _: measure_seconds(installation.run_command, "run", "add", "a=2", "b=3"),
        "`toolcrib --help`": lambda _: measure_seconds(installation.run_command, "--help"),
        "A warm call over MCP": lambda _: measure_calls(server, "execute", add_calls),
        "A search over MCP": partial(measure_searches, server),
    }


def compare_contenders(label, contenders, round_count):
    """Return the table row of the measurement `label`."""
    # The first round only warms the caches.
    _, *rounds = [[contender[label](number) for contender in contenders] for number in range(round_count + 1)]
    milliseconds = [f"{1000 * median(durations):.2f}" for durations in zip(*rounds, strict=True)]
    ratio = median(current / baseline for baseline, current in rounds)
    return [label, *milliseconds, f"{ratio:.2f}x"]


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--baseline", required=True, type=os.path.abspath, help="the other `toolcrib` command")
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--tools", type=int, default=1000)
    options = parser.parse_args()
    with ExitStack() as stack:
        contenders = []
        for command in (options.baseline, TOOLCRIB):
            installation = Installation(
                command, Path(stack.enter_context(tempfile.TemporaryDirectory())), options.tools
            )
            contenders.append(build_measurements(installation, stack.enter_context(installation.start_server())))
        heading = ["Work", "Baseline (ms)", "This installation (ms)", "Median ratio"]
        print_table(heading, (compare_contenders(label, contenders, options.rounds) for label in contenders[0]))


if __name__ == "__main__":
    main()
