"""The command that signs the user in to an upstream MCP server."""

import click

from toolcrib.cli.command import with_crib, yes_option
from toolcrib.cli.prompts import run_with_approvals
from toolcrib.crib import AsyncCrib
from toolcrib.execution.runner import AuthorizedTool
from toolcrib.toolbox.calls import Reply


@click.command()
@click.argument("server")
@click.option("--logout", is_flag=True, help="Delete the tokens, and have them revoked.")
@yes_option
@with_crib
async def login(crib: AsyncCrib, server: str, logout: bool, yes: bool) -> Reply:
    """It opens your browser, and prints the address in case there is none."""
    login_service = crib.container.login_service

    async def authorize_server() -> AuthorizedTool:
        # This runs again after each prompt, during which the item may have changed.
        crib.container.catalog.begin_operation()
        return login_service.authorize_server(server)

    authorized_server = await run_with_approvals(crib, authorize_server, yes=yes)
    if logout:
        is_revoked = await login_service.sign_out(authorized_server)
        return Reply(status="signed_out", id=server, revoked=is_revoked).with_text(f"Signed out of {server}")
    tool_count = await login_service.sign_in(authorized_server)
    reply = Reply(status="signed_in", id=server, tools=tool_count)
    return reply.with_text(f"Signed in to {server}: {tool_count} tools")
