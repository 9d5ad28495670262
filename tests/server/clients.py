"""Client-side helpers for the server tests."""

import asyncio
from contextlib import asynccontextmanager

import anyio
from mcp.shared.subscriptions import event_from_wire
from mcp_types import ElicitResult

from tests.support import call_execute

SLEEPER_SOURCE = '''"""Wait until a file appears, or for ever."""
import os, time

def main(release_file: str, size: int = 4) -> str:
    with open(release_file + ".started", "w") as file:
        file.write("yes")
    while not os.path.exists(release_file):
        time.sleep(0.01)
    return "done" * (size // 4)
'''


class ScriptedUser:
    """An elicitation callback that returns a fixed response, and records the prompts."""

    def __init__(self, action="accept", **content):
        self.action, self.content, self.prompts = action, content, []

    async def __call__(self, context, params):
        self.prompts.append(params)
        return ElicitResult(action=self.action, content=self.content if self.action == "accept" else None)


class NotificationCollector:
    """Collects change notifications in either protocol version. Pass it as the client's `message_handler`."""

    def __init__(self):
        self._events = asyncio.Queue()

    async def __call__(self, message):
        params = message.params.model_dump(mode="json") if getattr(message, "params", None) else None
        if event := event_from_wire(getattr(message, "method", ""), params):
            self._events.put_nowait(event)

    @asynccontextmanager
    async def subscribe(self, client, **subscriptions):
        """Yield a function that waits for the next notification."""
        with anyio.fail_after(60):
            if client.protocol_version < "2026":
                for uri in subscriptions.get("resource_subscriptions", ()):
                    await client.session.subscribe_resource(uri)
                yield self._events.get
            else:
                async with client.listen(**subscriptions) as events:
                    yield lambda: anext(events)


async def list_tool_names(client):
    return [tool.name for tool in (await client.list_tools()).tools]


async def read_all_pages(client, page):
    """Return the full text of a paginated reply."""
    text = page["content"]
    while page["status"] == "partial":
        page = await call_execute(client, "read_result", {"handle": page["handle"], "offset": page["next_offset"]})
        text += page["content"]
    return text


async def wait_until(condition):
    with anyio.fail_after(30):
        while not condition():
            await anyio.sleep(0.01)
