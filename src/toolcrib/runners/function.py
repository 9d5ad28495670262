"""Runs `function` tools: the built-in tools, and those that a program registers in `crib.toolbox`."""

from typing import Any

from toolcrib.execution.runner import AuthorizedTool, ToolRunner
from toolcrib.toolbox.calls import CallContext, current_call
from toolcrib.toolbox.toolbox import Toolbox


class FunctionRunner(ToolRunner):
    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox = toolbox

    async def run_tool(self, tool: AuthorizedTool, context: CallContext) -> Any:
        registered_tool = self._toolbox.find_tool(context.caller.scopes, tool.item.id)
        assert registered_tool is not None
        token = current_call.set(context)
        try:
            return await registered_tool.invoke(context.arguments, context)
        finally:
            current_call.reset(token)
