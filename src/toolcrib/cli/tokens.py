"""`toolcrib token`."""

import click
import msgspec

from toolcrib.cli.command import with_crib
from toolcrib.cli.output import print_status
from toolcrib.crib import AsyncCrib
from toolcrib.toolbox.calls import Reply

_MAX_LIFETIME_DAYS = 36_500


@click.group()
def token() -> None:
    """A token is valid only in this project."""


@token.command("create")
@click.argument("name")
@click.option("--agent", metavar="ID", help="Bind the token's client to this agent. Default: the owner's scope.")
@click.option(
    "--days", type=click.FloatRange(0, _MAX_LIFETIME_DAYS, min_open=True), help="Days until it expires. Default: never."
)
@with_crib
async def create_token(crib: AsyncCrib, name: str, agent: str | None, days: float | None) -> Reply:
    """Create a token and print it. It cannot be shown again."""
    if agent is not None:
        # This raises `not_found` for an unknown agent.
        crib.container.agents.get_agent(agent)
    new_token = crib.container.tokens.create_token(name, agent, days)
    print_status(f"created the token {name}; a client sends it as `Authorization: Bearer TOKEN`")
    return Reply(msgspec.to_builtins(new_token)).with_text(new_token.token)


@token.command("list")
@with_crib
async def list_tokens(crib: AsyncCrib) -> Reply:
    """Show each token's name, agent and expiry."""
    records = crib.container.tokens.list_tokens()
    lines = [f"{record.name}\t{record.agent or '(owner)'}\texpires {record.expires or 'never'}" for record in records]
    return Reply(tokens=msgspec.to_builtins(records)).with_text("\n".join(lines))


@token.command("revoke")
@click.argument("name")
@with_crib
async def revoke_token(crib: AsyncCrib, name: str) -> Reply:
    """Revoke a token. Running servers reject it at once."""
    crib.container.tokens.revoke_token(name)
    return Reply(status="revoked", name=name).with_text(f"revoked {name}")
