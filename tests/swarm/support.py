"""Helpers that call the swarm's built-in tools."""

import time

EVENT_TIMEOUT_SECONDS = 90


def call_tool(crib, tool_id, caller=None, /, **arguments):
    operation = crib.aio.call_operation("execute", {"item_id": tool_id, "parameters": arguments}, caller)
    return crib.run_coroutine(operation)["result"]


def post_task(crib, text="Do it", caller=None, **arguments):
    return call_tool(crib, "post_task", caller, text=text, **arguments)


def register_agent_caller(crib, agent_id, **scope):
    agents = crib.container.agents
    agents.register_agent(agent_id, **scope)
    return agents.build_caller(agent_id)


def iter_events(crib, task_id=None, wait_seconds=0):
    """Yield every stored event, and then the new ones that occur within `wait_seconds`."""
    after = 0
    deadline = time.monotonic() + wait_seconds
    while True:
        page = call_tool(crib, "watch_task", task_id=task_id, after=after, wait=min(wait_seconds, 1))
        yield from page["items"]
        after = page["last"]
        if not page["items"] and time.monotonic() >= deadline:
            return


def wait_for_event(crib, event_type, task_id=None):
    events = iter_events(crib, task_id, EVENT_TIMEOUT_SECONDS)
    event = next((event for event in events if event["type"] == event_type), None)
    assert event, f"no {event_type} among {list(iter_events(crib, task_id))}"
    return event


class ClaimedTask:
    """Posts a task to a persona and claims it. Calling the instance calls one of the persona's tools."""

    def __init__(self, crib, persona, poster=None, claimer=None, **post_arguments):
        self.crib = crib
        self.claimer = claimer
        self.post_reply = post_task(crib, "Do the job", poster, assign_to=persona, **post_arguments)
        self.id = self.post_reply["id"]
        self.briefing = call_tool(crib, "claim_task", claimer, task_id=self.id)

    def __call__(self, tool_id, /, **arguments):
        claim = self.briefing["claim"]
        return call_tool(self.crib, "call_task_tool", self.claimer, claim=claim, tool=tool_id, arguments=arguments)

    def complete(self, success=True):
        claim = self.briefing["claim"]
        return call_tool(self.crib, "complete_task", self.claimer, claim=claim, result="ok", success=success)
