"""Registers the built-in tools for tasks, and the workspace tools that only a persona can call."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

from toolcrib.json_types import JsonObject
from toolcrib.swarm.constants import WORKSPACE_SCOPE
from toolcrib.toolbox.calls import CallContext, Caller, Reply
from toolcrib.toolbox.toolbox import Toolbox

if TYPE_CHECKING:
    from toolcrib.swarm.claims import ClaimService
    from toolcrib.swarm.service import SwarmService
    from toolcrib.swarm.toolkit import ToolkitService
    from toolcrib.swarm.web_search import WebSearchClient
    from toolcrib.swarm.workspace_commands import WorkspaceCommandRunner
    from toolcrib.swarm.workspace_files import WorkspaceFiles

# The values of `TaskState`, spelled out so that the schema of `list_tasks` has an inline `enum`.
TaskStateName = Literal["bidding", "assigned", "running", "completed", "failed", "cancelled"]
# This is below the timeout that MCP clients apply to a call.
_MAX_WAIT_SECONDS = 45


def register_task_tools(toolbox: Toolbox, get_swarm: Callable[[], SwarmService]) -> None:
    @toolbox.tool(takes_context=True)
    async def post_task(
        context: CallContext, text: str, assign_to: str | None = None, workspace: str | None = None
    ) -> JsonObject:
        """Post a task to the Toolcrib swarm, whose specialist personas bid for it.

        Args:
            assign_to: A persona, to skip the auction.
            workspace: A folder to work in, which the user must approve. Default: an empty scratch folder.
        """
        return await get_swarm().post_task(context.caller, text, assign_to, workspace)

    @toolbox.tool(read_only=True, takes_context=True)
    async def list_tasks(
        context: CallContext, state: TaskStateName | None = None, limit: int = 20, before: int | None = None
    ) -> JsonObject:
        """List the Toolcrib swarm's tasks, newest first.

        Args:
            before: The `next_before` of the last page.
        """
        return await get_swarm().list_tasks(context.caller, state=state, limit=limit, before=before)

    @toolbox.tool(read_only=True, takes_context=True)
    async def show_task(context: CallContext, task_id: str) -> JsonObject:
        """Show a Toolcrib swarm task with its bids, steps and result."""
        return await get_swarm().describe_task(context.caller, task_id)

    @toolbox.tool(read_only=True, takes_context=True)
    async def watch_task(
        context: CallContext, task_id: str | None = None, after: int = 0, wait: float = 20
    ) -> JsonObject:
        """Follow the events of one Toolcrib swarm task, or of all.

        Args:
            after: The `last` of the previous reply.
            wait: Seconds to wait if there is nothing new, up to 45.
        """
        return await get_swarm().list_events(context.caller, after, task_id, wait_seconds=min(wait, _MAX_WAIT_SECONDS))

    @toolbox.tool(takes_context=True)
    async def cancel_task(context: CallContext, task_id: str) -> JsonObject:
        """Cancel a Toolcrib swarm task."""
        return await get_swarm().cancel_task(context.caller, task_id)

    @toolbox.tool(read_only=True, takes_context=True)
    async def list_personas(context: CallContext) -> JsonObject:
        """The Toolcrib swarm's personas and workers, with each one's current task and heartbeat."""
        return await get_swarm().list_personas(context.caller)


def register_claim_tools(toolbox: Toolbox, get_claims: Callable[[], ClaimService]) -> None:
    @toolbox.tool(takes_context=True)
    async def claim_task(context: CallContext, task_id: str | None = None, persona: str | None = None) -> JsonObject:
        """Claim a waiting Toolcrib swarm task, to carry it out yourself as its persona.

        Args:
            task_id: Default: the oldest that waits.
            persona: Take only a task of this persona.
        """
        return await get_claims().claim_task(context, task_id or None, persona or None)

    @toolbox.tool(takes_context=True)
    async def call_task_tool(
        context: CallContext, claim: str, tool: str, arguments: dict[str, Any] | None = None
    ) -> Reply:
        """Call a persona's tool for the Toolcrib swarm task that you claimed.

        Args:
            claim: As `claim_task` gave it.
        """
        return await get_claims().call_task_tool(context, claim, tool, arguments or {})

    @toolbox.tool(takes_context=True)
    async def complete_task(context: CallContext, claim: str, result: str, success: bool = True) -> JsonObject:
        """Report the result of the Toolcrib swarm task that you claimed, and end it.

        Args:
            claim: As `claim_task` gave it.
        """
        return await get_claims().complete_task(context, claim, success, result)


def register_workspace_tools(
    toolbox: Toolbox,
    *,
    open_files: Callable[[Caller], WorkspaceFiles],
    get_command_runner: Callable[[], WorkspaceCommandRunner],
    get_web_search: Callable[[], WebSearchClient],
    get_toolkit: Callable[[], ToolkitService],
) -> None:
    @toolbox.tool(WORKSPACE_SCOPE, read_only=True, takes_context=True)
    async def read_file(context: CallContext, path: str, offset: int = 0) -> JsonObject:
        """Read a text file in the workspace.

        Args:
            offset: For a long file, the `next_offset` of the last reply.
        """
        return await asyncio.to_thread(open_files(context.caller).read_file, path, offset)

    @toolbox.tool(WORKSPACE_SCOPE, takes_context=True)
    async def write_file(context: CallContext, path: str, content: str) -> JsonObject:
        """Create or replace a text file in the workspace, making its folders."""
        return await asyncio.to_thread(open_files(context.caller).write_file, path, content)

    @toolbox.tool(WORKSPACE_SCOPE, read_only=True, takes_context=True)
    async def list_files(context: CallContext, path: str = ".", pattern: str = "*") -> JsonObject:
        """List the files in a folder of the workspace, and in its subfolders.

        Args:
            pattern: Such as `*.py`.
        """
        return await asyncio.to_thread(open_files(context.caller).list_files, path, pattern)

    @toolbox.tool(WORKSPACE_SCOPE, takes_context=True)
    async def shell(context: CallContext, command: str, timeout: float = 120) -> JsonObject:
        """Run a bash command in the workspace, with the usual utilities and `python3`, and no network."""
        return await get_command_runner().run_shell(context.caller, command, timeout)

    @toolbox.tool(WORKSPACE_SCOPE, takes_context=True)
    async def python(context: CallContext, code: str, timeout: float = 120) -> JsonObject:
        """Run Python code in the workspace, with the standard library and no network. Print what you want to see."""
        return await get_command_runner().run_python(context.caller, code, timeout)

    @toolbox.tool(WORKSPACE_SCOPE, read_only=True)
    async def web_search(query: str, limit: int = 5) -> JsonObject:
        """Search the web. Gives each page's title, address and a snippet."""
        return await get_web_search().search_web(query, limit)

    @toolbox.tool(WORKSPACE_SCOPE, read_only=True, takes_context=True)
    async def search_toolkit(context: CallContext, query: str) -> JsonObject:
        """Find more tools in your toolkit, by what you need. You can then call them."""
        entries = await asyncio.to_thread(get_toolkit().search_tools, context.caller, query)
        return {"tools": [entry.to_summary() for entry in entries]}
