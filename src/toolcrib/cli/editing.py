"""`toolcrib create`, `update`, `delete` and `restore`."""

import sys
from collections.abc import Callable
from typing import Any

import click

from toolcrib.cli.command import type_option, with_crib, yes_option
from toolcrib.cli.prompts import run_with_approvals
from toolcrib.crib import AsyncCrib
from toolcrib.json_types import JsonObject
from toolcrib.lifecycle.local_files import (
    add_file_removals,
    decode_content,
    infer_type_and_executor,
    read_path_parameters,
)
from toolcrib.operations.reply_text import build_change_reply
from toolcrib.toolbox.calls import Reply

_SHORT_DIGEST_LENGTH = 12

_location_option = click.option("--location", type=click.Choice(["project", "user"]), help="The space.")


def _add_item_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the arguments and options that `create` and `update` share."""
    options = [
        click.argument("item_id", metavar="ID"),
        click.argument("path", required=False, type=click.Path(exists=True, allow_dash=True)),
        type_option,
        _location_option,
        click.option("--content", help="The item's text, instead of PATH."),
        click.option("--manifest", metavar="YAML", help="Manifest fields, as YAML or JSON."),
        click.option("--description"),
        click.option("--permissions", metavar="JSON", help="""Such as '{"read": ["data"]}'."""),
        click.option("--executor", help="The runtime that runs it."),
        click.option("--tags", metavar="A,B"),
        click.option("--category", help="The subdirectory that it goes in."),
        click.option("--version"),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.command()
@_add_item_options
@with_crib
async def create(crib: AsyncCrib, item_id: str, path: str | None, item_type: str | None, **options: Any) -> Reply:
    """PATH is a file, a directory, or - for standard input. Without it, a file already under .ai/ is signed."""
    resolver = crib.container.resolver
    parameters = _read_path(item_id, path) | _omit_unset(options)
    if path:
        item_type, parameters = infer_type_and_executor(resolver, path, item_type, parameters)
    item_type = item_type or resolver.infer_item_type(item_id)
    return await crib.execute(item_id, parameters, action="create", item_type=item_type)


@click.command()
@_add_item_options
@click.option("--edit", "edits", nargs=2, multiple=True, metavar="OLD NEW", help="Replace text that occurs once.")
@with_crib
async def update(
    crib: AsyncCrib, item_id: str, path: str | None, item_type: str | None, edits: list[tuple[str, str]], **options: Any
) -> Reply:
    """Omitted fields stay as they are. With no change, it signs the item as it is on disk and shows the diff."""
    parameters = _read_path(item_id, path) | _omit_unset(options)
    if edits:
        parameters["edits"] = [{"old": old_text, "new": new_text} for old_text, new_text in edits]
    item_type = item_type or crib.container.resolver.infer_item_type(item_id)
    parameters = add_file_removals(crib.container.item_store, item_id, item_type, parameters)
    return await crib.execute(item_id, parameters, action="update", item_type=item_type)


@click.command()
@click.argument("item_id", metavar="ID")
@type_option
@_location_option
@click.option("--source", type=click.Choice(["local", "registry", "all"]), help="Default: only the local copy.")
@click.option("--version", help="The version to withdraw from the registry.")
@click.option("--confirm", is_flag=True, help="Really delete it.")
@yes_option
@with_crib
async def delete(
    crib: AsyncCrib, item_id: str, item_type: str | None, confirm: bool, yes: bool, **options: Any
) -> Reply:
    parameters = _omit_unset(options) | {"confirm": confirm or yes}
    resolved_type = item_type or crib.container.resolver.infer_item_type(item_id)
    return await run_with_approvals(
        crib, lambda: crib.execute(item_id, parameters, action="delete", item_type=resolved_type), yes=yes
    )


@click.command()
@click.argument("item_id", metavar="ID")
@type_option
@_location_option
@click.option("--list", "list_only", is_flag=True, help="List the kept versions, and change nothing.")
@click.option("--steps", type=click.IntRange(min=1), metavar="N", help="Restore number N of --list. Default: 1.")
@with_crib
async def restore(
    crib: AsyncCrib, item_id: str, item_type: str | None, location: str | None, list_only: bool, steps: int | None
) -> Reply:
    """The last 20 versions are kept for 30 days. The replaced version becomes step 1, so restoring twice undoes it."""
    if list_only and steps:
        raise click.UsageError("--list does not go with --steps")
    if item_type == "script":
        item_type = "tool"
    if list_only:
        listing = crib.container.version_service.load_history(item_id, item_type, location).describe_versions()
        return Reply(listing).with_text(_format_versions(listing))
    return build_change_reply(
        crib.container.version_service.restore_item(item_id, item_type, location, steps=steps or 1)
    )


def _format_versions(listing: JsonObject) -> str:
    lines = [f"Earlier versions of the {listing['item_type']} {listing['id']} in the {listing['location']} space:"]
    for version in listing["versions"]:
        short_digest = version["digest"][:_SHORT_DIGEST_LENGTH]
        lines.append(f"{version['steps']:>3}  {version['time']}  {short_digest}  {version['summary']}")
    return "\n".join(lines)


def _omit_unset(options: JsonObject) -> JsonObject:
    return {name: value for name, value in options.items() if value is not None}


def _read_path(item_id: str, path: str | None) -> JsonObject:
    if path is None:
        return {}
    if path == "-":
        return decode_content(item_id, path, sys.stdin.buffer.read())
    return read_path_parameters(item_id, path)
