"""The JSON in which the swarm's built-in tools report tasks and personas. Every key is a released interface."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from toolcrib.json_types import JsonObject
from toolcrib.swarm.assignment import Briefing
from toolcrib.swarm.auction import PersonaStats
from toolcrib.swarm.persona_files import Persona
from toolcrib.swarm.task import EventType, Task, TaskEvent, format_board_time

_CLAIM_INSTRUCTIONS = "Call its tools with `call_task_tool`, and end with `complete_task`. Each call renews the claim."


def summarize_task(task: Task) -> JsonObject:
    return {
        "id": task.id,
        "number": task.number,
        "state": task.state.value,
        "text": task.text,
        "assigned_to": task.persona_id,
        "agent_id": task.agent_id,
        "posted": format_board_time(task.posted_at),
        "posted_by": task.posted_by or None,
        "worker": task.worker or None,
        "heartbeat": format_board_time(task.heartbeat_at),
    }


def build_post_reply(task: Task, workspace_path: Path) -> JsonObject:
    header = {"id": task.id, "state": task.state.value, "assigned_to": task.persona_id, "agent_id": task.agent_id}
    return header | _describe_plan(task, workspace_path)


def build_details_reply(task: Task, workspace_path: Path, events: Sequence[TaskEvent]) -> JsonObject:
    progress = {"steps": _list_steps(events), "result": msgspec.to_builtins(task.result)}
    return summarize_task(task) | _describe_plan(task, workspace_path) | progress


def build_claim_reply(task: Task, briefing: Briefing) -> JsonObject:
    return {
        "claim": task.lease_token,
        "id": task.id,
        "text": task.text,
        "persona_id": task.persona_id,
        "agent_id": task.agent_id,
        "instructions": briefing.instructions,
        "memories": briefing.memories,
        "tools": [tool.to_summary() for tool in briefing.tools],
        "expires_in": round(task.expires_at - task.heartbeat_at),
        "next": _CLAIM_INSTRUCTIONS,
    }


def build_completion_reply(task: Task) -> JsonObject:
    assert task.result is not None
    return {"id": task.id, "state": task.state.value} | task.result.to_dict()


def describe_active_persona(
    persona: Persona, running_tasks: Sequence[Task], stats: PersonaStats, worker_heartbeat_at: float
) -> JsonObject:
    """Return the persona's entry in the reply of `list_personas`.

    `running_tasks` are those of all personas, oldest first. An idle persona's heartbeat is `worker_heartbeat_at`.
    """
    own_tasks = [task for task in running_tasks if task.persona_id == persona.id]
    return {
        "persona_id": persona.id,
        "agent_id": persona.default_agent_id,
        "description": persona.description,
        "tools": list(persona.tool_patterns),
        "source": persona.space,
        "state": "working" if own_tasks else "idle",
        "current_task": own_tasks[0].id if own_tasks else None,
        "tasks": [task.id for task in own_tasks],
        "heartbeat": format_board_time(max((task.heartbeat_at for task in own_tasks), default=worker_heartbeat_at)),
        "record": msgspec.to_builtins(stats),
    }


def describe_pending_persona(persona: Persona) -> JsonObject:
    return describe_active_persona(persona, [], PersonaStats(), 0) | {"state": "awaiting_approval"}


def _describe_plan(task: Task, workspace_path: Path) -> JsonObject:
    bids = msgspec.to_builtins(task.bids)
    return {"bids": bids, "tools_suggested": task.tools_suggested, "workspace": str(workspace_path)}


def _list_steps(events: Sequence[TaskEvent]) -> list[JsonObject]:
    """Merge each `tool_called` event with its `tool_returned` event, if there is one yet."""
    steps_by_number: dict[int, JsonObject] = {}
    for event in events:
        if event.type == EventType.TOOL_CALLED:
            steps_by_number[event.number] = {
                "number": event.number,
                "time": format_board_time(event.time),
                "tool": event.data["tool"],
                "arguments": event.data["arguments"],
            }
        elif event.type == EventType.TOOL_RETURNED:
            steps_by_number[event.data["call"]] |= {"outcome": event.data["outcome"], "result": event.data["result"]}
    return list(steps_by_number.values())
