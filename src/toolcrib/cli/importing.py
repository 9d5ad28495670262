"""`toolcrib import` and `toolcrib connect`."""

import sys
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from toolcrib.cli.command import get_project_option, with_crib, yes_option
from toolcrib.cli.import_confirmations import offer_lasting_confirmations
from toolcrib.cli.prompts import prompt_for_approvals
from toolcrib.client_specs.registry import CLIENT_NAMES
from toolcrib.crib import AsyncCrib
from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import format_count
from toolcrib.items.rendering import escape_unprintable
from toolcrib.runners.mcp.server_status import ServerStatus
from toolcrib.toolbox.calls import Reply

if TYPE_CHECKING:
    from toolcrib.clients.connection import ClientConnection, ConnectionPlan, ConnectResult
    from toolcrib.clients.duplicates import DuplicateServers
    from toolcrib.clients.entries import ServerEntry
    from toolcrib.clients.importer import ImportProblem


@click.command("import")
@click.argument("source", required=False, metavar="[FILE|URL]")
@click.option(
    "--location", type=click.Choice(["project", "user"]), help="Default: project for a project's file, else user."
)
@click.option("--name", "item_id", metavar="ID", help="OpenAPI: the item's id.")
@click.option("--tag", "tags", multiple=True, help="OpenAPI: only the operations with this tag.")
@click.option("--read-only", is_flag=True, help="OpenAPI: only the operations that change nothing.")
@click.option("--base-url", metavar="URL", help="OpenAPI: overrides the server URL in the description.")
@yes_option
@with_crib
async def import_(crib: AsyncCrib, source: str | None, location: str | None, yes: bool, **api_options: Any) -> Reply:
    """Without FILE, read the settings of every client. Values that may be secrets go to your state directory."""
    # The importers are slow to import, and `--help` does not need them.
    from toolcrib.clients.import_service import OpenApiOptions, is_openapi_source

    service = crib.container.import_service
    prompt = partial(prompt_for_approvals, crib, yes=yes)
    if source and is_openapi_source(source):
        reply = await service.import_api(source, OpenApiOptions(**api_options), crib.caller, prompt, space=location)
        if "approval" not in reply:
            await offer_lasting_confirmations(crib, [reply["id"]], yes=yes)
        return reply
    if any(api_options.values()):
        raise CribError(ErrorCode.INVALID, "these options are for an OpenAPI description", "name one, or omit them")
    file = Path(source) if source else None
    report = await service.import_servers(file, crib.caller, prompt, space=location, is_unattended=yes)
    listed_ids = [server.id for server in report.servers if isinstance(server, ServerStatus) and server.tool_count]
    await offer_lasting_confirmations(crib, listed_ids, yes=yes)
    reply = Reply(servers=[server.to_dict() for server in report.servers])
    if not report.servers:
        return reply.with_text("Found no MCP servers in any client's settings")
    summary = f"Imported {format_count(report.imported_count, 'server')}"
    if report.imported_count:
        summary += ". Next: `toolcrib connect CLIENT`"
    return reply.with_text(f"{format_server_table(report.servers)}\n{summary}")


@click.command()
@click.argument("client", type=click.Choice(CLIENT_NAMES))
@click.option(
    "--scope",
    type=click.Choice(["user", "project"]),
    default="user",
    show_default=True,
    help="Which of the client's settings files to edit.",
)
@click.option("--keep", is_flag=True, help="Leave the imported servers in the client's settings too.")
@click.option(
    "--allow-tools/--no-allow-tools",
    default=None,
    help="Whether the client may call Toolcrib's tools without asking. `--yes` does not answer this.",
)
@click.option("--undo", is_flag=True, help="Revert the changes that `connect` made.")
@yes_option
@with_crib
async def connect(
    crib: AsyncCrib, *, client: str, scope: str, keep: bool, allow_tools: bool | None, undo: bool, yes: bool
) -> Reply:
    """Back up the client's settings first, and offer to remove the servers that you have imported."""
    connection = crib.container.client_connector.get_connection(client, in_project=scope == "project")
    if undo:
        disconnected = connection.undo()
        return Reply(msgspec.to_builtins(disconnected)).with_text(f"Disconnected {client} ({disconnected.path})")
    if allow_tools and scope == "project":
        message = "--allow-tools would allow the tools for everybody who shares the project's file"
        raise CribError(ErrorCode.INVALID, message, "use it with `--scope user`")
    plan = connection.create_plan(keep_servers=keep)
    should_remove = bool(plan.removable_entries) and (yes or _confirm_removal(plan.removable_entries, client))
    can_allow = allow_tools is not False and connection.can_allow_tools()
    should_allow = can_allow and (allow_tools or (not yes and _confirm_allow_rule(client)))
    pinned_project = crib.container.project if get_project_option() else None
    result = connection.connect(plan.removable_entries if should_remove else [], pinned_project)
    lines = _describe_connection(result, plan, was_removal_confirmed=should_remove)
    allow_rule_path = connection.allow_tools() if should_allow else None
    if allow_rule_path:
        lines.append(f"Allowed Toolcrib's tools ({allow_rule_path})")
    elif can_allow:
        lines.append(f"{client} will ask before calls, or refuse them in scripts; `--allow-tools` changes that")
    elif allow_tools and connection.client.allow_rule is None:
        lines.append(f"--allow-tools changes no setting of {client}")
    duplicates = [] if plan.is_toolcrib_disabled else crib.container.duplicate_finder.iter_duplicates(connection.client)
    warnings = _format_duplicate_warnings(duplicates, connection)
    lines += [f"warning: {warning}" for warning in warnings]
    if scope == "user" and not pinned_project and connection.client.user_scope_warning:
        lines.append(connection.client.user_scope_warning)
    if result.backup:
        lines.append(f"Backup: {result.backup}")
    lines.append(f"Restart {client} to use it. To go back: `toolcrib connect {client} --scope {scope} --undo`")
    reply = Reply(msgspec.to_builtins(result), switched_off=plan.is_toolcrib_disabled, warnings=warnings)
    if allow_rule_path:
        reply.update(status="connected", allowed_in=str(allow_rule_path))
    return reply.with_text("\n".join(lines))


def format_server_table(servers: Iterable[ServerStatus | ImportProblem]) -> str:
    rows = [("SERVER", "STATE", "TOOLS", "")]
    for server in servers:
        tool_count, hint = (server.tool_count, server.hint) if isinstance(server, ServerStatus) else (0, None)
        note = "; ".join(" ".join(text.split()) for text in (server.problem, hint) if text)
        rows.append((server.id, server.state, str(tool_count or "-"), note))
    id_width = max(len(server_id) for server_id, _, _, _ in rows)
    state_width = max(len(state) for _, state, _, _ in rows)
    return "\n".join(
        f"{server_id:<{id_width}}  {state:<{state_width}}  {tools:>5}  {note}".rstrip()
        for server_id, state, tools, note in rows
    )


def _confirm_removal(entries: Sequence[ServerEntry], client: str) -> bool:
    question = escape_unprintable(f"Toolcrib now serves {_join_names(entries)}. Remove them from {client}?")
    return sys.stdin.isatty() and click.confirm(question, default=True, err=True)


def _confirm_allow_rule(client: str) -> bool:
    question = (
        f"{client} asks before Toolcrib's calls, and refuses them in scripts. Toolcrib has its own approvals for\n"
        "permissions and destructive tools, but would run any other approved tool without a question.\n"
        f"Let {client} call Toolcrib without asking?"
    )
    return sys.stdin.isatty() and click.confirm(question, default=False, err=True)


def _format_duplicate_warnings(duplicates: Iterable[DuplicateServers], connection: ClientConnection) -> list[str]:
    # Repeating the command would remove nothing more from the file that it has just edited.
    return [servers.format_warning(suggest_connect=servers.path != connection.path) for servers in duplicates]


def _describe_connection(result: ConnectResult, plan: ConnectionPlan, *, was_removal_confirmed: bool) -> list[str]:
    outcome = "Connected" if result.status == "connected" else "Already connected:"
    lines = [f"{outcome} {result.client} ({result.path})"]
    if result.removed:
        lines.append(f"Removed {', '.join(result.removed)}")
    if plan.removable_entries and not was_removal_confirmed:
        lines.append(f"{len(plan.removable_entries)} imported servers are still listed there; `--yes` removes them")
    if plan.shared_entries:
        lines.append(
            f"Left {_join_names(plan.shared_entries)} there: other users import values from them that the items lack"
        )
    if plan.is_toolcrib_disabled:
        lines.append(f"The settings of {result.client} disable Toolcrib, so no server was removed; allow it there")
    return lines


def _join_names(entries: Sequence[ServerEntry]) -> str:
    return ", ".join(entry.name for entry in entries)
