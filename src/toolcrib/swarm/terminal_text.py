"""Formats the swarm's replies for a terminal."""

from toolcrib.json_types import JsonObject
from toolcrib.swarm.task import EventType
from toolcrib.toolbox.schema_summary import shorten_text

_STEP_LINE_WIDTH = 120
_TASK_TEXT_WIDTH = 70
_DETAIL_WIDTH = 100
_DETAIL_TEMPLATES = {
    EventType.TASK_POSTED: "{text}",
    EventType.BID_SUBMITTED: "{persona_id} bids {bid:.2f}",
    EventType.TASK_ASSIGNED: "to {agent_id}",
    EventType.TASK_STARTED: "on {worker}",
    EventType.TOOL_CALLED: "{tool} {arguments}",
    EventType.TOOL_RETURNED: "{tool} {outcome}: {result}",
    EventType.TASK_RELEASED: "{reason}",
    EventType.TASK_COMPLETED: "{result}",
    EventType.TASK_FAILED: "{result}",
    EventType.TASK_CANCELLED: "{result}",
}


def format_task(task: JsonObject) -> str:
    """Format the reply of `post_task` or `show_task`."""
    lines = [f"{task['id']} {task['state']} ({task['assigned_to']})"]
    if "text" in task:
        lines.append(task["text"])
    lines += [f"  {bid['persona_id']:<8} {bid['bid']:6.2f}  {bid['reason']}" for bid in task["bids"]]
    lines += [f"workspace: {task['workspace']}", f"tools suggested: {', '.join(task['tools_suggested'])}"]
    for step_number, step in enumerate(task.get("steps", ()), 1):
        line = f"step {step_number}: {step['tool']} ({step.get('outcome', 'unfinished')}) {step['arguments']}"
        lines.append(shorten_text(line, _STEP_LINE_WIDTH))
    if result := task.get("result"):
        lines += [f"tools used: {', '.join(result['tools_used']) or 'none'}", "", result["result"]]
    if "note" in task:
        lines.append(task["note"])
    return "\n".join(lines)


def format_task_list(page: JsonObject) -> str:
    """Format the reply of `list_tasks`."""
    lines = [
        f"{task['id']}  {task['state']:<9}  {task['assigned_to']:<6}  {shorten_text(task['text'], _TASK_TEXT_WIDTH)}"
        for task in page["items"]
    ]
    if page["next_before"]:
        lines.append(f"For older tasks, add --before {page['next_before']}")
    return "\n".join(lines) if lines else "No tasks"


def format_event_detail(event: JsonObject) -> str:
    return shorten_text(_DETAIL_TEMPLATES[event["type"]].format_map(event), _DETAIL_WIDTH)


def format_event(event: JsonObject) -> str:
    return f"{event['number']:>4} {event['task_id']} {event['type']:<14} {format_event_detail(event)}"


def format_persona_list(reply: JsonObject) -> str:
    """Format the reply of `list_personas`."""
    lines = []
    for agent in reply["agents"]:
        state = " ".join([agent["state"].replace("_", " "), *agent["tasks"]])
        task_counts = ", ".join(f"{count} {name}" for name, count in agent["record"].items())
        lines.append(f"{agent['agent_id']:<10} {state}; heartbeat {agent['heartbeat'] or 'none'}; {task_counts}")
        lines.append(f"  {shorten_text(agent['description'], _DETAIL_WIDTH)} [{', '.join(agent['tools'])}]")
    lines += [f"worker {worker['id']}; heartbeat {worker['heartbeat']}" for worker in reply["workers"]]
    lines += [f"problem: {problem}" for problem in reply["problems"]]
    return "\n".join(lines)
