"""`toolcrib registry`: serving a team's registry, joining it and administering it."""

import asyncio
import sys
from dataclasses import asdict

import click

from toolcrib.cli.command import type_option, with_crib, yes_option
from toolcrib.cli.output import print_status
from toolcrib.cli.prompts import run_with_approvals
from toolcrib.crib import AsyncCrib
from toolcrib.registry.account import TOKEN_VARIABLE, URL_VARIABLE
from toolcrib.registry.schemas import DEFAULT_TOKEN_DAYS, MAX_TOKEN_DAYS, Listing, Member, Release, Token
from toolcrib.toolbox.calls import Reply

_SHORT_DIGEST_LENGTH = 12
_EXISTING_FILE = click.Path(exists=True, dir_okay=False)
_database_option = click.option(
    "--database",
    envvar="TOOLCRIB_REGISTRY_DATABASE",
    show_envvar=True,
    metavar="URL",
    help="A PostgreSQL URL or a SQLite file. Default: your embedded registry.",
)
_days_option = click.option(
    "--days",
    type=click.IntRange(1, MAX_TOKEN_DAYS),
    default=DEFAULT_TOKEN_DAYS,
    show_default=True,
    help="How long the token lasts.",
)
_access_level_option = click.option(
    "--rights", "access_level", type=click.Choice(["read", "publish"]), default="publish", show_default=True
)
_item_argument = click.argument("item_id", metavar="ID")


@click.group()
def registry() -> None:
    """With no set-up, you have an embedded registry of your own."""


@registry.command("init")
@_database_option
@click.option("--admin", default="admin", show_default=True, help="The administrator's name.")
@_days_option
@with_crib
async def initialize_database(crib: AsyncCrib, database: str | None, admin: str, days: int) -> Reply:
    """Set the database up, and print a token for an administrator. Run it again if theirs is lost."""
    # SQLAlchemy is slow to import, and the client commands do not need it.
    from toolcrib.registry.store.store import initialize_registry

    result = initialize_registry(crib.container.settings, database, admin, days)
    print_status(f"The registry signs with {result.roster_signer}")
    return _report_new_token(result.admin_token)


@registry.command("serve")
@_database_option
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", type=click.IntRange(0, 65535), default=8750, show_default=True, help="0 takes any free one.")
@click.option(
    "--tls", nargs=2, type=_EXISTING_FILE, metavar="CERTIFICATE KEY", help="Serve HTTPS with these PEM files."
)
@with_crib
async def run_server(crib: AsyncCrib, database: str | None, host: str, port: int, tls: tuple[str, str] | None) -> None:
    """Serve the registry over HTTP. Several processes may share one database."""
    # FastAPI is slow to import, and the client commands do not need it.
    from toolcrib.registry.server.app import serve_registry

    def report_start(url: str, has_tokens: bool) -> None:
        print_status(f"Serving {url}")
        if not has_tokens:
            print_status("Nobody has a token yet: `toolcrib registry init` prints one")

    await serve_registry(crib.container.settings, database, host, port, tls, report_start)


@registry.command("login")
@click.argument("url", envvar=URL_VARIABLE)
@click.option("--token", envvar=TOKEN_VARIABLE, show_envvar=True, help="Default: asked for, or read from stdin.")
@yes_option
@with_crib
async def log_in(crib: AsyncCrib, url: str, token: str | None, yes: bool) -> Reply:
    """Use a team's registry, add your key to it, and trust its list of members."""
    secret = token or _read_token()
    connection = crib.container.registry_connection
    reply = await run_with_approvals(crib, lambda: asyncio.to_thread(connection.log_in, url, secret), yes=yes)
    return Reply(reply.to_dict()).with_text(
        f"Logged in to {reply.url} as {reply.member}, with {reply.access_level} rights\n"
        f"Trusted the members that {reply.registry_key} lists"
    )


@registry.command("logout")
@with_crib
async def log_out(crib: AsyncCrib) -> Reply:
    """Remove the token, stop trusting the members, and go back to the embedded registry."""
    url = crib.container.registry_connection.log_out()
    return Reply(status="logged out", url=url).with_text(f"Logged out of {url}")


@registry.command("versions")
@_item_argument
@type_option
@with_crib
async def list_versions(crib: AsyncCrib, item_id: str, item_type: str | None) -> Reply:
    """List an item's published versions and its owners."""
    return _build_listing_reply(crib.container.registry_administration.get_listing(item_id, _resolve_type(item_type)))


@registry.command("visibility")
@_item_argument
@click.argument("visibility", type=click.Choice(["public", "private"]))
@type_option
@with_crib
async def set_visibility(crib: AsyncCrib, item_id: str, visibility: str, item_type: str | None) -> Reply:
    """Let anyone who can reach the registry read all of an item's versions, or only its members."""
    administration = crib.container.registry_administration
    listing = administration.set_visibility(item_id, _resolve_type(item_type), is_public=visibility == "public")
    return _build_listing_reply(listing)


@registry.command("block")
@_item_argument
@click.argument("version")
@click.option("--reason", required=True, help="Shown to everyone who has it.")
@type_option
@with_crib
async def block_version(crib: AsyncCrib, item_id: str, version: str, reason: str, item_type: str | None) -> Reply:
    """Stop a harmful version, even where it is installed or locked."""
    release = crib.container.registry_administration.block_version(item_id, _resolve_type(item_type), version, reason)
    return _build_release_reply(item_id, release)


@registry.command("unblock")
@_item_argument
@click.argument("version")
@type_option
@with_crib
async def unblock_version(crib: AsyncCrib, item_id: str, version: str, item_type: str | None) -> Reply:
    """Publish a blocked or withdrawn version again."""
    release = crib.container.registry_administration.unblock_version(item_id, _resolve_type(item_type), version)
    return _build_release_reply(item_id, release)


@registry.command("owner")
@click.argument("action", type=click.Choice(["add", "remove", "transfer"]))
@_item_argument
@click.argument("member")
@type_option
@with_crib
async def change_owners(crib: AsyncCrib, action: str, item_id: str, member: str, item_type: str | None) -> Reply:
    """Change who may publish under a name. `transfer` replaces all owners, and needs an administrator."""
    administration = crib.container.registry_administration
    item_type = _resolve_type(item_type)
    if action == "remove":
        listing = administration.remove_owner(item_id, item_type, member)
    else:
        listing = administration.add_owner(item_id, item_type, member, replace_owners=action == "transfer")
    return _build_listing_reply(listing)


@registry.group("member")
def member_commands() -> None:
    """Add, remove and list members."""


@member_commands.command("add")
@click.argument("name")
@click.option("--admin/--no-admin", "is_admin", default=None, help="Make them an administrator, or no longer one.")
@_access_level_option
@_days_option
@with_crib
async def add_member(crib: AsyncCrib, name: str, is_admin: bool | None, access_level: str, days: int) -> Reply:
    """Add a member, and print a token for them."""
    return _report_new_token(crib.container.registry_administration.add_member(name, is_admin, access_level, days))


@member_commands.command("remove")
@click.argument("name")
@with_crib
async def remove_member(crib: AsyncCrib, name: str) -> Reply:
    """Revoke their tokens. What they have published keeps working, and what they sign later does not."""
    crib.container.registry_administration.remove_member(name)
    return Reply(status="removed", member=name).with_text(f"Removed {name}")


@member_commands.command("list")
@with_crib
async def list_members(crib: AsyncCrib) -> Reply:
    """Show the members and their keys."""
    members = crib.container.registry_administration.list_members()
    return Reply(members=[asdict(member) for member in members]).with_text("\n".join(map(_format_member, members)))


@registry.group("token")
def token_commands() -> None:
    """Create, revoke and list tokens."""


@token_commands.command("create")
@click.argument("member", required=False)
@_access_level_option
@_days_option
@with_crib
async def create_token(crib: AsyncCrib, member: str | None, access_level: str, days: int) -> Reply:
    """Print a new token for yourself or, if you are an administrator, for MEMBER."""
    return _report_new_token(crib.container.registry_administration.create_token(member, access_level, days))


@token_commands.command("revoke")
@click.argument("token_id", metavar="ID")
@with_crib
async def revoke_token(crib: AsyncCrib, token_id: str) -> Reply:
    """Revoke a token immediately."""
    crib.container.registry_administration.revoke_token(token_id)
    return Reply(status="revoked", id=token_id).with_text(f"Revoked {token_id}")


@token_commands.command("list")
@with_crib
async def list_tokens(crib: AsyncCrib) -> Reply:
    """Show your tokens or, if you are an administrator, everyone's."""
    tokens = crib.container.registry_administration.list_tokens()
    return Reply(tokens=[asdict(token) for token in tokens]).with_text("\n".join(map(_format_token, tokens)))


def _read_token() -> str:
    if sys.stdin.isatty():
        return str(click.prompt("Token", hide_input=True, err=True))
    return sys.stdin.readline()


def _resolve_type(item_type: str | None) -> str | None:
    """`--type script` is an alias of `--type tool`."""
    return "tool" if item_type == "script" else item_type


def _report_new_token(token: Token) -> Reply:
    """Print the token's description to stderr, so that stdout has only its secret."""
    print_status(f"Made the token {_format_token(token)}. It is shown only now.")
    return Reply(asdict(token)).with_text(token.secret)


def _build_listing_reply(listing: Listing) -> Reply:
    visibility = "public" if listing.public else "private"
    heading = f"{listing.id} [{listing.item_type}, {visibility}] owned by {', '.join(listing.owners)}"
    return Reply(asdict(listing)).with_text("\n  ".join([heading, *map(_format_release, listing.versions)]))


def _build_release_reply(item_id: str, release: Release) -> Reply:
    return Reply(asdict(release), id=item_id).with_text(f"{item_id} {_format_release(release)}")


def _format_release(release: Release) -> str:
    short_digest = release.digest[:_SHORT_DIGEST_LENGTH]
    columns = [release.version, release.state, release.time, release.publisher, short_digest, release.reason]
    return "  ".join(columns).rstrip()


def _format_member(member: Member) -> str:
    name = f"{member.name} (administrator)" if member.admin else member.name
    return " ".join([name, *member.keys])


def _format_token(token: Token) -> str:
    return f"{token.id}  {token.member}  {token.rights}  until {token.expires}"
