"""Registers the built-in tools that take a handle."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from toolcrib.toolbox.calls import OWNER_SCOPE, CallContext, Caller, Reply
from toolcrib.toolbox.toolbox import Toolbox

if TYPE_CHECKING:
    from toolcrib.results.result_store import ResultStore

HANDLE_TOOL_NAMES = ("wait_for_call", "cancel_call", "read_result")


def register_handle_tools(toolbox: Toolbox, get_result_store: Callable[[], ResultStore]) -> None:
    @toolbox.tool(read_only=True, takes_context=True)
    async def wait_for_call(context: CallContext, handle: str) -> Reply:
        """Go on waiting for a Toolcrib call that answered `running` with a handle."""
        return await get_result_store().wait_for_job(handle, context.caller, context.callbacks)

    @toolbox.tool(takes_context=True)
    async def cancel_call(context: CallContext, handle: str) -> Reply:
        """Stop a Toolcrib call that answered `running` with a handle."""
        return (await get_result_store().cancel_job(handle, context.caller)).to_reply()

    @toolbox.tool(read_only=True, takes_context=True)
    async def read_result(context: CallContext, handle: str, offset: int = 0) -> Reply:
        """Give the next page of a Toolcrib reply that answered `partial` with a handle.

        Args:
            offset: The `next_offset` of the page before.
        """
        return get_result_store().read_page(handle, context.caller, offset)


def allow_handle_tools(caller: Caller) -> Caller:
    """Return `caller` with only the handle tools. Every caller may follow up its own calls, whatever its scope."""
    return replace(caller, scopes=(OWNER_SCOPE,), tool_patterns=HANDLE_TOOL_NAMES, parent=None)
