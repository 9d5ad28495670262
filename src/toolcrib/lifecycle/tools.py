"""Registers the built-in tool `run_examples`."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from toolcrib.catalog.resolver import ItemResolver
from toolcrib.json_types import JsonObject
from toolcrib.toolbox.calls import CallContext
from toolcrib.toolbox.toolbox import Toolbox

if TYPE_CHECKING:
    from toolcrib.lifecycle.checks import ItemChecker


def register_example_tools(toolbox: Toolbox, resolver: ItemResolver, get_checker: Callable[[], ItemChecker]) -> None:
    @toolbox.tool(takes_context=True)
    async def run_examples(context: CallContext, tool_id: str) -> JsonObject:
        """Validate a Toolcrib tool and run the examples in its manifest."""
        location = resolver.resolve_visible_item(tool_id, "tool", None, context.caller).root.location
        assert location is not None
        return await get_checker().check_item(location, context.caller, context)
