"""The swarm's personas, tasks and events."""

import asyncio
from importlib.util import find_spec

from starlette.responses import Response

from toolcrib.errors import CribError, require_extra
from toolcrib.json_types import JsonObject
from toolcrib.swarm.service import SwarmService
from toolcrib.swarm.terminal_text import format_event_detail
from toolcrib.web.rendering import render_template
from toolcrib.web.routing import DASHBOARD_CALLER, RequestContext, Router, build_change_response

router = Router()
_TASK_PAGE_SIZE = 10
_INITIAL_EVENT_COUNT = 40
_EVENT_PAGE_SIZE = 200


@router.get("/swarm")
async def show_swarm(context: RequestContext) -> Response:
    swarm = await _get_swarm(context)
    after = max(0, await swarm.get_last_event_number() - _INITIAL_EVENT_COUNT)
    events = await _list_feed_events(swarm, after)
    board_variables = await _load_board_variables(context)
    return render_template("swarm.html", events=events, extra_error=_check_swarm_extra(), **board_variables)


@router.get("/swarm/board")
async def show_board(context: RequestContext) -> Response:
    return render_template("swarm_board.html", **await _load_board_variables(context))


@router.get("/swarm/events")
async def list_new_events(context: RequestContext) -> Response:
    events = await _list_feed_events(await _get_swarm(context), context.get_position("after"))
    return render_template("event_rows.html", events=events)


@router.get("/swarm/tasks/{id}")
async def show_task(context: RequestContext) -> Response:
    swarm = await _get_swarm(context)
    return render_template("task.html", task=await swarm.describe_task(DASHBOARD_CALLER, context.get_text("id")))


@router.post("/swarm/post")
async def post_task(context: RequestContext) -> Response:
    arguments = {name: context.get_text(name) for name in ("text", "assign_to", "workspace")}
    task = await context.call_builtin_tool("post_task", **arguments)
    return build_change_response(f"Posted a task for {task['assigned_to']}", f"/swarm/tasks/{task['id']}")


@router.post("/swarm/cancel")
async def cancel_task(context: RequestContext) -> Response:
    await context.call_builtin_tool("cancel_task", task_id=context.get_text("id"))
    return build_change_response("Cancelled the task")


async def _get_swarm(context: RequestContext) -> SwarmService:
    # The first access connects to the database, which blocks.
    return await asyncio.to_thread(lambda: context.container.swarm)


async def _load_board_variables(context: RequestContext) -> dict[str, object]:
    swarm = await _get_swarm(context)
    before = context.get_position("before")
    tasks = await swarm.list_tasks(DASHBOARD_CALLER, state=None, limit=_TASK_PAGE_SIZE, before=before or None)
    return await swarm.list_personas(DASHBOARD_CALLER) | {"tasks": tasks, "before": before}


async def _list_feed_events(swarm: SwarmService, after: int) -> list[JsonObject]:
    """Return the events whose number exceeds `after`, newest first, each with a one-line `detail`."""
    page = await swarm.list_events(DASHBOARD_CALLER, after, limit=_EVENT_PAGE_SIZE)
    return [event | {"detail": format_event_detail(event)} for event in reversed(page["items"])]


def _check_swarm_extra() -> CribError | None:
    """Return the error that a worker would raise if the `swarm` extra is not installed."""
    try:
        with require_extra("swarm"):
            for module_name in ("dbos", "pydantic_ai"):
                # Importing them would take seconds.
                if find_spec(module_name) is None:
                    raise ModuleNotFoundError(name=module_name)
    except CribError as error:
        return error
    return None
