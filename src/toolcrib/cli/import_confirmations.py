"""The last step of `toolcrib import`: names the tools that will ask before each call, and offers to allow them."""

import shlex
from collections.abc import Iterable, Sequence

from toolcrib.cli.output import print_status
from toolcrib.cli.prompts import is_keyword, read_answer
from toolcrib.crib import AsyncCrib
from toolcrib.formatting import format_count
from toolcrib.items.rendering import escape_unprintable

_MAX_LISTED_TOOLS = 30


async def offer_lasting_confirmations(crib: AsyncCrib, server_ids: Iterable[str], *, yes: bool) -> None:
    """Prompt for each server or API in `server_ids` that has such tools. `yes` lists them and allows none."""
    service = crib.container.approval_service
    for server_id in server_ids:
        tool_ids = service.list_tools_that_ask(server_id)
        if not tool_ids:
            continue
        print_status(_describe_tools(server_id, tool_ids))
        allowed_ids = [] if yes else _select_allowed_ids(server_id, tool_ids)
        if allowed_ids:
            await service.approve_requests([service.build_always_request(name) for name in allowed_ids])
            print_status(f"Always allowed. To undo: `{shlex.join(['toolcrib', 'approve', *allowed_ids])} --revoke`")
        else:
            print_status(f"To stop the prompts: `toolcrib approve {shlex.quote(server_id)} --always`")


def _describe_tools(server_id: str, tool_ids: Sequence[str]) -> str:
    names = [tool_id.removeprefix(f"{server_id}.") for tool_id in tool_ids]
    if len(names) > _MAX_LISTED_TOOLS:
        names[_MAX_LISTED_TOOLS:] = [f"and {len(names) - _MAX_LISTED_TOOLS} more"]
    return f"{format_count(len(tool_ids), 'tool')} of {server_id} will ask before each call: {', '.join(names)}"


def _select_allowed_ids(server_id: str, tool_ids: Sequence[str]) -> list[str]:
    answer = read_answer("Allow without asking? [s] always for this server, [t] choose tools, [n] keep asking")
    if is_keyword(answer, "server"):
        return [server_id]
    if not is_keyword(answer, "tool"):
        return []
    return [
        tool_id
        for tool_id in tool_ids
        if is_keyword(read_answer(escape_unprintable(f"Always allow {tool_id}? [y/n]")), "yes")
    ]
