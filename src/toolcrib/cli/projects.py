"""`toolcrib project`."""

import sys

import click

from toolcrib.cli.command import with_crib, yes_option
from toolcrib.cli.output import print_status
from toolcrib.crib import AsyncCrib
from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import format_timestamp
from toolcrib.toolbox.calls import Reply


@click.group()
def project() -> None:
    """State follows a renamed project by itself. A copy, a clone or a restored backup starts with none."""


@project.command("list")
@with_crib
async def list_projects(crib: AsyncCrib) -> Reply:
    """Show the projects whose directory is no longer where it was last opened."""
    detached = [
        {"id": entry.id, "path": str(entry.path), "created": format_timestamp(entry.created)}
        for entry in crib.container.project_table.list_detached()
    ]
    lines = [f"{entry['id']}\t{entry['path']}\tfirst opened {entry['created']}" for entry in detached]
    return Reply(projects=detached).with_text("\n".join(lines) or "No project is detached")


@project.command("attach")
@click.argument("source", metavar="ID_OR_PATH")
@yes_option
@with_crib
async def attach_project(crib: AsyncCrib, source: str, yes: bool) -> Reply:
    """Give this directory the grants, agents, memories, tokens and history of a detached project."""
    container = crib.container
    detached = container.project_table.find_detached(source)
    if not yes:
        if not sys.stdin.isatty():
            raise CribError(ErrorCode.APPROVAL_REQUIRED, "nobody confirmed", "run this at a terminal, or add `--yes`")
        print_status(
            f"{container.project} will get the grants, secrets, tokens and memories of the project at {detached.path}."
        )
        click.confirm("Attach?", abort=True, err=True)
    container.project_table.attach_state(source, container.project_directory)
    reply = Reply(
        status="attached",
        path=str(container.project),
        source=str(detached.path),
        detached=container.project_directory.id,
    )
    return reply.with_text(
        f"Attached the state of {detached.path} to {container.project}; restart the servers that run here\n"
        f"To undo: toolcrib project attach {container.project_directory.id}"
    )
