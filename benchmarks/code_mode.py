"""Compare one `run_code` call with separate calls, for a task that reduces 20 results to one answer.

    python -m benchmarks.code_mode [--rounds N] [--delays 0 0.02]

The task is to find the most discussed open issue in 20 repositories, through a real client over stdio. The byte counts
are of the text that a model would read and of the arguments that it would write. Times exclude model inference, which
favors the separate calls. The strategies are interleaved, so that they share any background load.
"""

import asyncio
import json
from functools import partial
from statistics import median

from benchmarks.common import (
    TOOLCRIB,
    create_mcp_client,
    create_parser,
    enter_temporary_project,
    measure_duration,
    measure_interleaved,
    print_table,
)

REPOSITORIES = [f"repo-{number}" for number in range(20)]
# These two are the measured inputs: a change to their text changes the byte counts.
LIST_ISSUES_SCRIPT = '''"""List a repository's issues."""
import random, time

def main(repo: str) -> list[dict]:
    time.sleep(DELAY)
    pick = random.Random(repo)
    return [
        {"repo": repo, "number": number, "title": f"Problem {pick.randrange(10**6)} on saving",
         "state": pick.choice(["open", "closed"]), "comments": pick.randrange(1000)}
        for number in range(10)
    ]
'''
SOLUTION_CODE = f"""lists = await asyncio.gather(*[call("list_issues", repo=repo) for repo in {REPOSITORIES}])
max((it for issues in lists for it in issues if it["state"] == "open"), key=lambda it: it["comments"])"""


class CountingClient:
    """Runs tools through an MCP client, and counts the bytes that a model would read and write."""

    def __init__(self, client):
        self._client = client
        self.bytes_read = 0
        self.bytes_written = 0

    async def run_tool(self, tool_id, **parameters):
        arguments = {"item_id": tool_id, "parameters": parameters}
        reply = await self._client.call_tool("execute", arguments)
        assert not reply.is_error, reply.content
        self.bytes_read += sum(len(block.text.encode()) for block in reply.content)
        self.bytes_written += len(json.dumps(arguments))
        return reply.structured_content["result"]


def find_most_discussed(issue_lists):
    open_issues = (issue for issues in issue_lists for issue in issues if issue["state"] == "open")
    return max(open_issues, key=lambda issue: issue["comments"])


async def solve_sequentially(client):
    return find_most_discussed([await client.run_tool("list_issues", repo=repo) for repo in REPOSITORIES])


async def solve_concurrently(client):
    calls = [client.run_tool("list_issues", repo=repo) for repo in REPOSITORIES]
    return find_most_discussed(await asyncio.gather(*calls))


async def solve_with_code(client):
    return await client.run_tool("run_code", code=SOLUTION_CODE)


BASELINE = "20 sequential calls"
STRATEGIES = {
    BASELINE: solve_sequentially,
    "20 concurrent calls": solve_concurrently,
    "One `run_code`": solve_with_code,
}


async def compare_strategies(client, round_count):
    """Return one table row for each strategy."""
    counters = {}
    answers = []

    async def run_strategy(name):
        counters[name] = CountingClient(client)
        answers.append(await STRATEGIES[name](counters[name]))

    variants = {name: partial(run_strategy, name) for name in STRATEGIES}
    first_ms = {name: await measure_duration(variant) for name, variant in variants.items()}
    durations = await measure_interleaved(variants, round_count)
    assert all(answer == answers[0] for answer in answers)
    rows = []
    for name, counter in counters.items():
        median_ms = median(durations[name])
        read_ratio = counter.bytes_read / counters[BASELINE].bytes_read
        time_ratio = median_ms / median(durations[BASELINE])
        timings = [f"{first_ms[name]:.0f} ms", f"{median_ms:.1f} ms"]
        ratios = f"{read_ratio:.3f}x read, {time_ratio:.2f}x time"
        rows.append([name, counter.bytes_read, counter.bytes_written, *timings, ratios])
    return rows


async def print_comparison(round_count, delay_seconds):
    async with create_mcp_client(TOOLCRIB, "serve") as client:
        parameters = {"content": LIST_ISSUES_SCRIPT.replace("DELAY", str(delay_seconds))}
        await client.call_tool("execute", {"item_id": "list_issues", "action": "create", "parameters": parameters})
        rows = await compare_strategies(client, round_count)
    title = f"A tool that waits {delay_seconds * 1000:g} ms"
    print_table([title, "Bytes read", "Bytes written", "First time", "Median", "Ratio to the first row"], rows)


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--delays", type=float, nargs="+", default=[0, 0.02], help="seconds that the tool sleeps")
    options = parser.parse_args()
    for delay_seconds in options.delays:
        with enter_temporary_project():
            asyncio.run(print_comparison(options.rounds, delay_seconds))


if __name__ == "__main__":
    main()
