"""The functions `call` and `search`, which are a program's only access to anything outside the Monty interpreter."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from toolcrib.errors import CribError, ErrorCode
from toolcrib.execution.pipeline import ExecutionPipeline
from toolcrib.formatting import truncate_text
from toolcrib.json_types import JsonObject
from toolcrib.runners.code.config import CodeSettings
from toolcrib.runners.code.prelude import NUMBERED_FUNCTION_PREFIX
from toolcrib.runners.code.run import CodeRun
from toolcrib.runners.code.values import convert_to_json
from toolcrib.toolbox.arguments import validate_arguments
from toolcrib.toolbox.calls import CallContext, Caller, ClientCallbacks, Reply, matches_any_pattern
from toolcrib.toolbox.json_numbers import decode_json
from toolcrib.toolbox.operations import OPERATIONS

if TYPE_CHECKING:
    from toolcrib.search.service import SearchService

_DEFAULT_SEARCH_LIMIT = 5
_MAX_SEARCH_ARGUMENTS_MB = 1


class FailedCall(NamedTuple):
    # None unless the program tracks which calls it awaits.
    call_number: int | None
    error: CribError


class HostFunctions:
    """Serves the calls of one program in `run`, inside `async with host.serve_calls()`.

    `context` is the call that runs the program, and `caller` has the scope of the program's own calls.
    """

    def __init__(
        self,
        pipeline: ExecutionPipeline,
        get_search_service: Callable[[], SearchService],
        run: CodeRun,
        context: CallContext,
        caller: Caller,
        limits: CodeSettings,
    ) -> None:
        self._pipeline = pipeline
        self._get_search_service = get_search_service
        self._run = run
        self._context = context
        self._caller = caller
        self._limits = limits
        # Nested calls inherit the counter, so `limits.calls` covers the workflows that this program calls.
        if context.code_call_counter is None:
            context.code_call_counter = itertools.count(1)
        self._call_counter = context.code_call_counter
        self._call_slots = asyncio.Semaphore(limits.concurrent)
        self._running_tasks: set[asyncio.Task[Any]] = set()
        self._completed_call_count = 0
        # The program gets only each call's result, so these are reported in the reply of the run.
        self._notes_by_tool: dict[str, str] = {}
        self._next_page_by_tool: dict[str, str | None] = {}
        # Monty preserves only the type and the text of an exception.
        self.errors_by_text: dict[str, CribError] = {}
        self.failed_calls: list[FailedCall] = []
        self.functions: dict[str, Callable[..., Awaitable[Any]]] = {}
        for name, handler in (("call", self._call_tool), ("search", self._search_items)):
            self.functions[name] = partial(self._start_call, handler, None)
            self.functions[NUMBERED_FUNCTION_PREFIX + name] = partial(self._start_call, handler)

    @asynccontextmanager
    async def serve_calls(self) -> AsyncIterator[None]:
        """Wait for the running calls if the block succeeds, and otherwise cancel them. No call outlives the block."""
        try:
            yield
            await asyncio.gather(*self._running_tasks, return_exceptions=True)
        finally:
            for task in self._running_tasks:
                task.cancel()
            await asyncio.gather(*self._running_tasks, return_exceptions=True)

    def format_note(self) -> str:
        """Return each called tool's last `note`, and name each tool whose last result has a further page."""
        notes = [f"{tool_id}: {note}" for tool_id, note in self._notes_by_tool.items()]
        notes += [f"{tool_id} has a further page: {link}" for tool_id, link in self._next_page_by_tool.items() if link]
        return ". ".join(notes)

    def _start_call(
        self, handler: Callable[..., Awaitable[Any]], call_number: int | None, /, *args: Any, **kwargs: Any
    ) -> Awaitable[Any]:
        # The task starts here. If this method were `async`, Monty might not start it before the program has ended.
        task = asyncio.create_task(self._run_call(call_number, partial(handler, *args, **kwargs)))
        self._running_tasks.add(task)
        task.add_done_callback(self._running_tasks.discard)
        # With no timeout, `wait_for` only wraps the task in a coroutine for Monty to await.
        return asyncio.wait_for(task, None)

    async def _run_call(self, call_number: int | None, handler: Callable[[], Awaitable[Any]]) -> Any:
        try:
            if next(self._call_counter) > self._limits.calls:
                raise build_call_limit_error(self._limits)
            async with self._call_slots:
                return await handler()
        except CribError as error:
            error_text = f"{error.code}: {error.message}"
            self.errors_by_text[error_text] = error
            self.failed_calls.append(FailedCall(call_number, error))
            # In a program, `ToolError` is an alias of `RuntimeError`.
            raise RuntimeError(error_text) from None

    async def _call_tool(self, tool_id: Any = None, arguments: Any = None, /, *args: Any, **kwargs: Any) -> Any:
        if args or not isinstance(tool_id, str) or not isinstance(arguments, dict | None):
            hint = 'write call("tool_id", name=value), or call("tool_id", {"name": value})'
            raise CribError(ErrorCode.INVALID, "`call` takes a tool's id, and its arguments by name", hint)
        description = f"the call of {truncate_text(tool_id)}"
        json_arguments = convert_to_json((arguments or {}) | kwargs, description, self._limits.result_mb)
        self._require_listed_tool(tool_id)
        send = partial(self._send_call, tool_id, json_arguments)
        reply = await self._run.make_call(tool_id, json_arguments, send)
        self._completed_call_count += 1
        if "result" in reply:
            self._next_page_by_tool[tool_id] = reply.get("next")
            if "note" in reply:
                self._notes_by_tool[tool_id] = reply["note"]
        await self._context.report_progress(self._completed_call_count, None, tool_id)
        return _extract_result(tool_id, reply)

    async def _send_call(self, tool_id: str, arguments: JsonObject, callbacks: ClientCallbacks) -> Reply:
        # A run that is resumed on another connection must not use the confirmations of the first one.
        caller = replace(self._caller, connection_id=self._run.context.caller.connection_id)
        return await self._pipeline.call_tool(tool_id, arguments, caller, callbacks, parent=self._context)

    async def _search_items(
        self, query: Any, item_type: Any = "tool", limit: Any = _DEFAULT_SEARCH_LIMIT
    ) -> list[JsonObject]:
        arguments = {"query": query, "item_type": item_type, "limit": limit}
        arguments = convert_to_json(arguments, "the search", _MAX_SEARCH_ARGUMENTS_MB)
        arguments = validate_arguments("search", OPERATIONS["search"].schema, arguments)
        reply = await asyncio.to_thread(
            self._get_search_service().search_items,
            arguments["query"],
            self._caller,
            arguments.get("item_type"),
            arguments.get("limit", _DEFAULT_SEARCH_LIMIT),
        )
        return [item.to_dict() for item in reply.items]

    def _require_listed_tool(self, tool_id: str) -> None:
        """Raise `denied` as the pipeline would, but name the workflow whose `permissions.tools` lacks `tool_id`."""
        caller: Caller | None = self._caller
        while caller:
            workflow_id = caller.workflow_id
            if workflow_id and not matches_any_pattern(tool_id, caller.tool_patterns):
                message = f"{truncate_text(tool_id)} is not in `permissions.tools` of the workflow {workflow_id}"
                raise CribError(ErrorCode.DENIED, message, f"if the call is intended, update {workflow_id} to list it")
            caller = caller.parent


def build_call_limit_error(limits: CodeSettings) -> CribError:
    message = f"the code made more than {limits.calls} calls"
    return CribError(ErrorCode.LIMIT, message, "look for an endless loop, or do the work in parts")


def _extract_result(tool_id: str, reply: Reply) -> Any:
    """Return the result in `reply`. An upstream tool's result is unwrapped and parsed, to match that of a script."""
    result = reply.get("result", dict(reply))
    if not reply.upstream:
        return result
    if reply.is_upstream_error:
        raise CribError(ErrorCode.FAILED, f"{tool_id} failed: {reply.to_text()}", "check the arguments")
    # An MCP tool's structured result must be an object, so servers wrap any other value in this way.
    if isinstance(result, dict) and result.keys() == {"result"}:
        return result["result"]
    if isinstance(result, str) and result.startswith(("{", "[")):
        with suppress(msgspec.DecodeError, RecursionError):
            return decode_json(result)
    return result
