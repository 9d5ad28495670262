"""Run several servers on one project, each driven by a real client with a seeded random sequence of calls."""

import asyncio
import os
import random
import sys
from contextlib import AsyncExitStack
from pathlib import Path

from benchmarks.common import create_mcp_client
from toolcrib import Crib
from toolcrib.runners.sandbox.supervisor.process_tree import list_descendants, read_stat_fields

SHARED_SCRIPT = '"""Hold everyone\'s marks."""\ndef main() -> int:\n    return 1\n# end\n'
ADD_TEMPLATE = '"""Add to a number."""\ndef main(a: int) -> int:\n    return a + {}\n'
# The relative frequency of each method of `LoadGenerator`.
DEFAULT_WEIGHTS = {
    "run_tool": 50,
    "search_tool": 20,
    "load_shared_tool": 8,
    "recall_memories": 6,
    "update_tool": 6,
    "store_memory": 4,
    "append_comment": 3,
    "create_and_delete_tool": 3,
}
# Excludes the calls that make the project larger.
STEADY_STATE_WEIGHTS = DEFAULT_WEIGHTS | {"store_memory": 0, "append_comment": 0}
MAX_REPORTED_FAILURES = 20


class LoadGenerator:
    """Drives one client. It has a tool of its own, and edits one tool that all clients share."""

    def __init__(self, client, index, weights):
        self.client = client
        self.tool_id = f"own{index}"
        self.rng = random.Random(index)
        self.weights = weights
        self.increment = 0
        self.comments = []
        self.memory_ids = []
        self.failures = []

    async def call_operation(self, operation, **arguments):
        result = await self.client.call_tool(operation, arguments)
        assert not result.is_error, result.content[0].text
        return result.structured_content

    async def call_execute(self, item_id, action="run", **parameters):
        return await self.call_operation("execute", item_id=item_id, action=action, parameters=parameters)

    async def send_random_calls(self, call_count):
        for method_name in self.rng.choices(list(self.weights), list(self.weights.values()), k=call_count):
            try:
                await getattr(self, method_name)()
            except AssertionError as error:
                # If it were raised here, every client would wrap it in another exception group.
                self.failures.append(f"{self.tool_id}, {method_name}: {error}")

    async def run_tool(self):
        assert await self.call_execute(self.tool_id, a=1) == {"result": 1 + self.increment}

    async def search_tool(self):
        reply = await self.call_operation("search", query=self.tool_id)
        assert reply["items"][0]["id"] == self.tool_id

    async def load_shared_tool(self):
        reply = await self.call_operation("load", item_id="shared")
        assert reply["status"] == "verified"

    async def recall_memories(self):
        await self.call_execute("recall", query="locker")

    async def update_tool(self):
        self.increment += 1
        await self.call_execute(self.tool_id, "update", content=ADD_TEMPLATE.format(self.increment))

    async def store_memory(self):
        content = f"Locker {self.tool_id} {len(self.memory_ids)} is taken."
        reply = await self.call_execute("remember", content=content, layer="learned")
        self.memory_ids.append(reply["result"]["id"])

    async def append_comment(self):
        comment = f"# {self.tool_id} {len(self.comments)}\n"
        self.comments.append(comment)
        await self.call_execute("shared", "update", edits=[{"old": "# end\n", "new": comment + "# end\n"}])

    async def create_and_delete_tool(self):
        await self.call_execute(f"{self.tool_id}_guest", "create", content=ADD_TEMPLATE.format(0))
        await self.call_execute(f"{self.tool_id}_guest", "delete", confirm=True)


def list_child_pids():
    own_pid = str(os.getpid()).encode()
    # Field 1 is the parent's id. A process that has exited has no fields.
    return {pid for pid in list_descendants(os.getpid()) if read_stat_fields(pid)[1:2] == [own_pid]}


def get_anonymous_memory_mb(pid):
    """Return resident memory without file-backed pages, which the kernel can drop and reload at any time."""
    _, resident_pages, file_pages, *_ = map(int, Path(f"/proc/{pid}/statm").read_text().split())
    return round((resident_pages - file_pages) * os.sysconf("SC_PAGE_SIZE") / 1e6)


def measure_max_usage(server_pids):
    return {
        "MB": max(map(get_anonymous_memory_mb, server_pids)),
        "descriptors": max(len(os.listdir(f"/proc/{pid}/fd")) for pid in server_pids),
        "processes": max(len(list_descendants(pid)) for pid in server_pids),
    }


def assert_no_lost_write(generators):
    with Crib() as crib:
        shared_source = crib.load("shared")["content"]
        for generator in generators:
            assert all(comment in shared_source for comment in generator.comments)
            assert all(crib.load(memory_id)["status"] == "verified" for memory_id in generator.memory_ids)


async def run_concurrent_servers(server_count, call_count, round_count=4, weights=DEFAULT_WEIGHTS):
    """Serve the working directory, and return the resource usage after each round.

    Raise `AssertionError` if a call fails or a write is lost.
    """
    with Crib() as crib:
        crib.execute("shared", {"content": SHARED_SCRIPT}, action="create")
    unrelated_pids = list_child_pids()
    calls_per_round = call_count // server_count // round_count + 1
    generators = []
    usage_samples = []
    async with AsyncExitStack() as stack:
        for index in range(server_count):
            client = await stack.enter_async_context(create_mcp_client(sys.executable, "-m", "toolcrib", "serve"))
            generators.append(LoadGenerator(client, index, weights))
        for generator in generators:
            await generator.call_execute(generator.tool_id, "create", content=ADD_TEMPLATE.format(0))
        for _ in range(round_count):
            await asyncio.gather(*(generator.send_random_calls(calls_per_round) for generator in generators))
            usage_samples.append(measure_max_usage(list_child_pids() - unrelated_pids))
    failures = [failure for generator in generators for failure in generator.failures]
    assert not failures, "\n".join(failures[:MAX_REPORTED_FAILURES])
    assert_no_lost_write(generators)
    return usage_samples
