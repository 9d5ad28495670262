"""`toolcrib task` and `toolcrib worker`."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress

import click

from toolcrib.cli.command import with_crib, with_watching_crib, yes_option
from toolcrib.cli.output import print_reply, print_status
from toolcrib.cli.prompts import run_with_approvals
from toolcrib.crib import AsyncCrib
from toolcrib.errors import CribError
from toolcrib.json_types import JsonObject
from toolcrib.swarm.task import EventType, TaskState, format_waiting_reason
from toolcrib.swarm.terminal_text import format_event, format_persona_list, format_task, format_task_list
from toolcrib.toolbox.calls import Reply


@click.group()
def task() -> None:
    pass


@task.command("post")
@click.argument("words", nargs=-1, required=True, metavar="TEXT")
@click.option("--assign", "--to", "assign_to", metavar="PERSONA", help="Skip the auction.")
@click.option("--workspace", metavar="DIR", help="Work in this directory. Default: an empty scratch directory.")
@click.option("--wait", is_flag=True, help="Wait for the result. If no worker is running, run the task here.")
@yes_option
@with_crib
async def post_task(
    crib: AsyncCrib, words: tuple[str, ...], assign_to: str | None, workspace: str | None, wait: bool, yes: bool
) -> Reply:
    """Post a task, and hold its auction."""
    if workspace:
        workspace = os.path.abspath(os.path.expanduser(workspace))
    arguments = {"text": " ".join(words), "assign_to": assign_to, "workspace": workspace}
    reply = await run_with_approvals(crib, lambda: _call_builtin(crib, "post_task", arguments, format_task), yes=yes)
    if not wait:
        return reply
    note = {}
    try:
        await _wait_and_print_events(crib, reply["id"])
    except CribError as error:
        note = {"note": format_waiting_reason(error)}
    details = await crib.container.swarm.describe_task(crib.caller, reply["id"]) | note
    return Reply(details, ok=details["state"] == TaskState.COMPLETED).with_text(format_task(details))


@task.command("list")
@click.option("--state", type=click.Choice([state.value for state in TaskState]), help="Only tasks in this state.")
@click.option("--limit", default=20, show_default=True)
@click.option("--before", type=int, metavar="NUMBER", help="Continue from an earlier page.")
@with_crib
async def list_tasks(crib: AsyncCrib, **arguments: object) -> Reply:
    """List tasks, newest first."""
    return await _call_builtin(crib, "list_tasks", arguments, format_task_list)


@task.command("show")
@click.argument("task_id", metavar="ID")
@with_crib
async def show_task(crib: AsyncCrib, task_id: str) -> Reply:
    """Show a task's bids, steps and result."""
    return await _call_builtin(crib, "show_task", {"task_id": task_id}, format_task)


@task.command("watch")
@click.argument("task_id", metavar="[ID]", required=False)
@click.option("--after", type=int, metavar="NUMBER", help="Start after this event. Default: a task's first, else now.")
@with_crib
async def watch_events(crib: AsyncCrib, task_id: str | None, after: int | None) -> None:
    """Print events as they occur, until that task ends."""
    swarm = crib.container.swarm
    if after is None:
        after = 0 if task_id else await swarm.get_last_event_number()
    async for event in swarm.stream_events(crib.caller, after, task_id):
        print_reply(Reply(event).with_text(format_event(event)))


@task.command("cancel")
@click.argument("task_id", metavar="ID")
@with_crib
async def cancel_task(crib: AsyncCrib, task_id: str) -> Reply:
    """Cancel a task, and stop what it is running."""
    return await _call_builtin(crib, "cancel_task", {"task_id": task_id}, lambda result: f"Cancelled {result['id']}")


@task.command("agents")
@with_crib
async def list_personas(crib: AsyncCrib) -> Reply:
    """Show each persona's current task, heartbeat and record."""
    return await _call_builtin(crib, "list_personas", {}, format_persona_list)


@click.command()
@click.option("--concurrency", type=click.IntRange(1), default=4, show_default=True, help="Tasks to run at once.")
@with_watching_crib
async def worker(crib: AsyncCrib, concurrency: int) -> None:
    """It needs `model` under [swarm] in the settings. When stopped, it releases its unfinished tasks."""
    swarm_worker = crib.container.create_swarm_worker(print_status, concurrency=concurrency)
    print_status(f"Worker {swarm_worker.id} is taking the tasks of {crib.container.project}")
    await swarm_worker.run_until_stopped()


async def _call_builtin(
    crib: AsyncCrib, tool_id: str, arguments: JsonObject, format_result: Callable[[JsonObject], str]
) -> Reply:
    result = (await crib.execute(tool_id, arguments))["result"]
    return Reply(result).with_text(format_result(result))


async def _wait_and_print_events(crib: AsyncCrib, task_id: str) -> None:
    async def print_events() -> None:
        with suppress(CribError):
            async for event in crib.container.swarm.stream_events(crib.caller, 0, task_id):
                if event["type"] != EventType.BID_SUBMITTED:
                    print_status(format_event(event))

    async def run_local_worker() -> None:
        await crib.container.create_swarm_worker(print_status, only_task_id=task_id).run_until_stopped()

    printer = asyncio.create_task(print_events())
    try:
        await crib.container.task_waiter.wait_until_ended(task_id, run_local_worker)
        await printer
    finally:
        printer.cancel()
