"""The commands that share items: `publish`, `install` and `sync`."""

import click

from toolcrib.cli.command import type_option, with_crib, yes_option
from toolcrib.cli.prompts import run_with_approvals
from toolcrib.crib import AsyncCrib
from toolcrib.operations.reply_text import format_change_reply
from toolcrib.registry.replies import SyncReply
from toolcrib.toolbox.calls import Reply

_SPACE_CHOICE = click.Choice(["project", "user"])


@click.command()
@click.argument("item_id", metavar="ID")
@type_option
@click.option("--version", help="Write this version into the item, and sign it.")
@click.option("--location", type=_SPACE_CHOICE, help="The space that holds it.")
@with_crib
async def publish(crib: AsyncCrib, item_id: str, item_type: str | None, **options: str | None) -> Reply:
    """It stays private to the registry's members until `toolcrib registry visibility ID public`."""
    parameters = {name: value for name, value in options.items() if value}
    item_type = item_type or crib.container.resolver.infer_item_type(item_id)
    return await crib.execute(item_id, parameters, action="publish", item_type=item_type)


@click.command()
@click.argument("source")
@type_option
@click.option("--version", help="A version or a range, instead of ID@VERSION.")
@click.option("--only", multiple=True, metavar="ID|PATH", help="Install only this item of a directory or repository.")
@click.option("--location", type=_SPACE_CHOICE, default="project", show_default=True)
@yes_option
@with_crib
async def install(
    crib: AsyncCrib,
    source: str,
    item_type: str | None,
    version: str | None,
    only: tuple[str, ...],
    location: str,
    yes: bool,
) -> Reply:
    """SOURCE is ID, ID@VERSION, ./DIRECTORY, or a git URL with an optional #REF.

    It asks before it trusts a signer or signs unsigned items as yours. It grants no permission.
    """
    is_path_or_url = "/" in source or source.startswith(".")
    if (version and is_path_or_url) or (only and not is_path_or_url):
        raise click.UsageError("--version goes with a registry's id, and --only with a directory or a git URL")
    if version:
        source = f"{source}@{version}"
    if item_type == "script":
        item_type = "tool"
    reply = await run_with_approvals(
        crib, lambda: crib.container.registry.install_items(source, item_type, location, crib.caller, only), yes=yes
    )
    lines = [format_change_reply(item.to_dict()) for item in reply.items] + _format_warnings(reply.warnings)
    return Reply(reply.to_dict()).with_text("\n".join(lines))


@click.command()
@click.argument("item_ids", nargs=-1, metavar="[ID]...")
@click.option("--locked", is_flag=True, help="Fail unless the project is exactly as locked and nothing is blocked.")
@click.option("--upgrade", is_flag=True, help="Install newer versions of each ID, or of all items.")
@click.option("--link-skills", is_flag=True, help="Link skills into .claude/skills and .agents/skills.")
@click.option("--grants", metavar="FILE", help="Import the approvals in this file, as CI must.")
@click.option("--save-grants", metavar="FILE", help="Only write this project's approvals to a file.")
@yes_option
@with_crib
async def sync(
    crib: AsyncCrib,
    item_ids: tuple[str, ...],
    locked: bool,
    upgrade: bool,
    link_skills: bool,
    grants: str | None,
    save_grants: str | None,
    yes: bool,
) -> Reply:
    """It installs what is missing, keeps local changes, and reports upgrades."""
    if (locked and upgrade) or (item_ids and not upgrade):
        raise click.UsageError("an ID goes with --upgrade, and --upgrade does not go with --locked")
    if save_grants:
        saved = crib.container.grants_files.save_approvals(save_grants)
        return Reply(saved.to_dict()).with_text(f"Saved {saved.approval_count} approvals to {saved.path}")

    async def sync_project() -> SyncReply:
        upgrade_ids = item_ids if upgrade else None
        return await crib.container.sync_service.sync_project(
            crib.caller, locked=locked, upgrade_ids=upgrade_ids, grants_path=grants, link_skills=link_skills
        )

    reply = await run_with_approvals(crib, sync_project, yes=yes)
    return Reply(reply.to_dict()).with_text(_format_sync_reply(reply))


def _format_sync_reply(reply: SyncReply) -> str:
    item_lines = []
    for item in reply.installed:
        item_lines += format_change_reply({"status": "installed", **item.to_dict()}).splitlines()
    # Many items may await one approval, which is then shown once, after the last of them.
    lines = [
        line
        for index, line in enumerate(item_lines)
        if not (line.startswith("awaits") and line in item_lines[index + 1 :])
    ]
    lines += [f"linked {link}" for link in reply.created_links]
    for upgrade in reply.upgrades:
        command = "toolcrib sync --upgrade" if upgrade.in_range else "toolcrib install"
        lines.append(f"{upgrade.id} {upgrade.version} can be upgraded to {upgrade.latest}: `{command} {upgrade.id}`")
    lines += _format_warnings(reply.warnings)
    lines += [f"error: {problem.error}\n  hint: {problem.hint}" for problem in reply.problems]
    counts = f"{len(reply.installed)} installed, {len(reply.problems)} failed"
    lines.append(f"Synced {reply.locked_count} locked items: {counts}")
    return "\n".join(lines)


def _format_warnings(warnings: list[str]) -> list[str]:
    return [f"warning: {warning}" for warning in warnings]
