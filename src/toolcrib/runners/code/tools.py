"""Registers the built-in tool `run_code`."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from toolcrib.toolbox.calls import OWNER_SCOPE, CallContext, Reply
from toolcrib.toolbox.toolbox import Toolbox

if TYPE_CHECKING:
    from toolcrib.runners.code.runner import CodeRunner

_DESCRIPTION = (
    'Run Python that calls many tools in one step: `await call("tool_id", name=value)`, with loops and '
    "asyncio.gather. Only its last expression and prints come back. Use it to chain, batch, combine or filter tool "
    "calls, or to calculate. See `help code-mode`."
)
_CODE_SCHEMA = {"type": "string", "description": "Python, with top-level await; no files or network"}
_INPUT_SCHEMA = {"properties": {"code": _CODE_SCHEMA}, "required": ["code"], "additionalProperties": False}


def register_code_tools(toolbox: Toolbox, get_runner: Callable[[], CodeRunner]) -> None:
    async def run_code(context: CallContext, code: str) -> Reply:
        return await get_runner().run_code(code, context)

    toolbox.register_tool("run_code", _DESCRIPTION, _INPUT_SCHEMA, OWNER_SCOPE, run_code, takes_context=True)
