"""Lists and calls tools: the four operations, and the tools that are listed directly.

The operations are `search`, `load`, `execute` and `help`. A tool that is listed directly has its own entry in
`tools/list`, and a call of it is converted to `execute`.
"""

import asyncio
import logging
import math
from dataclasses import dataclass

from mcp_types import CallToolRequestParams

from toolcrib.catalog.catalog import ItemCatalog
from toolcrib.client_specs.reply_format import ReplyFormat
from toolcrib.crib import AsyncCrib
from toolcrib.errors import CribError, ErrorCode
from toolcrib.execution.tool_listing import ListedTool, ToolLister
from toolcrib.formatting import truncate_text
from toolcrib.json_types import JsonObject
from toolcrib.mcp.call_runner import CallRunner
from toolcrib.mcp.client_formats import get_reply_format
from toolcrib.mcp.replies import add_modern_fields, build_error_result, build_tool_result, extract_upstream_error
from toolcrib.mcp.request_context import CallerResolver, RequestContext
from toolcrib.results.result_store import ResultStore
from toolcrib.results.text_form import convert_to_text_reply
from toolcrib.results.tools import HANDLE_TOOL_NAMES, allow_handle_tools
from toolcrib.toolbox.calls import Caller, ClientCallbacks, Reply
from toolcrib.toolbox.operations import OPERATIONS
from toolcrib.toolbox.toolbox import get_listed_name


@dataclass(slots=True)
class _OperationCall:
    """One call of an operation, which runs as a job."""

    crib: AsyncCrib
    result_store: ResultStore
    name: str
    arguments: JsonObject
    caller: Caller
    # True for `wait_for_call`, `cancel_call` and `read_result`, which have their own timeout and pagination and use no
    # quota.
    is_follow_up: bool
    reply_format: ReplyFormat
    # True for a directly listed tool that has one. Every client rejects its result without `structuredContent`.
    has_output_schema: bool

    @property
    def is_text_only(self) -> bool:
        return self.reply_format.is_text_only and not self.has_output_schema

    async def run_operation(self, callbacks: ClientCallbacks) -> Reply:
        reply = await self.crib.call_operation(self.name, self.arguments, self.caller, callbacks)
        if self.is_text_only:
            reply = convert_to_text_reply(reply)
        # A program that reads a search's `structuredContent` bounds its size with `limit`, and expects no pages.
        if self.is_follow_up or (self.name == "search" and not self.is_text_only):
            return reply
        return self.result_store.paginate_reply(
            reply, self.caller, self.reply_format, has_output_schema=self.has_output_schema
        )


class ToolHandlers:
    """Handles `tools/list` and `tools/call`. Without a `tool_lister`, only the four operations are listed."""

    def __init__(
        self,
        crib: AsyncCrib,
        catalog: ItemCatalog,
        result_store: ResultStore,
        callers: CallerResolver,
        call_runner: CallRunner,
        tool_lister: ToolLister | None,
    ) -> None:
        self._crib = crib
        self._catalog = catalog
        self._result_store = result_store
        self._callers = callers
        self._call_runner = call_runner
        self._tool_lister = tool_lister
        self._operation_definitions = [operation.get_definition() for operation in OPERATIONS.values()]
        # The last listing of each agent, which determines what the names in its calls mean.
        self._listings_by_agent: dict[str | None, dict[str, ListedTool]] = {}

    async def list_definitions(self, caller: Caller) -> list[JsonObject]:
        listing = await self._update_listing(caller)
        return [*self._operation_definitions, *(tool.definition for tool in listing.values())]

    def get_input_schema(self, name: str) -> JsonObject | None:
        """Return a schema for the SDK's check of HTTP headers, which would otherwise list all tools for each call."""
        for listing in self._listings_by_agent.values():
            if name in listing:
                schema: JsonObject = listing[name].definition["inputSchema"]
                return schema
        return None

    async def call_tool(self, context: RequestContext, params: CallToolRequestParams) -> JsonObject:
        """Handle `tools/call`. A failure is returned as a tool result, which the model can read."""
        reply_format = get_reply_format(context)
        try:
            caller = self._callers.resolve_caller(context)
        except CribError as error:
            return add_modern_fields(build_error_result(error, reply_format), context)
        name, arguments = params.name, params.arguments or {}
        listed_tool = None
        has_output_schema = is_upstream_result = False
        try:
            if name not in OPERATIONS:
                listed_tool = await self._find_listed_tool(name, caller)
                name, arguments = "execute", {"item_id": listed_tool.id, "parameters": arguments}
                has_output_schema = "outputSchema" in listed_tool.definition
            call = self._build_call(name, arguments, caller, reply_format, has_output_schema=has_output_schema)
            timeout = math.inf if call.is_follow_up else self._result_store.reply_settings.wait_seconds
            reply = await self._call_runner.run_call(
                context, call.caller, call.run_operation, timeout, uses_quota=not call.is_follow_up
            )
            if not isinstance(reply, Reply):
                # This is an `input_required` result, which is already in wire form.
                return dict(reply)
            result = build_tool_result(reply, context.protocol_version)
            if call.is_text_only:
                result.pop("structuredContent", None)
                if reply_format.requires_structured_content:
                    result["structuredContent"] = {}
            is_upstream_result = reply.upstream is not None
        except CribError as error:
            if listed_tool and (upstream_error := extract_upstream_error(error, context.protocol_version)):
                raise upstream_error from error
            result = build_error_result(self._result_store.truncate_error(error, caller, reply_format), reply_format)
        except Exception as error:
            # As a protocol error, it would reach the model without its cause, or not at all.
            logging.getLogger("toolcrib").exception("%s raised", name)
            message = f"{name} failed: {type(error).__name__}: {error}"
            hint = "ask the user to run `toolcrib doctor`"
            result = build_error_result(CribError(ErrorCode.FAILED, message, hint), reply_format)
        if has_output_schema and not is_upstream_result:
            # Toolcrib's own reply does not match that schema, so clients accept it only as an unstructured error.
            result = {"content": result["content"], "isError": True}
        return add_modern_fields(result, context)

    def _build_call(
        self, name: str, arguments: JsonObject, caller: Caller, reply_format: ReplyFormat, *, has_output_schema: bool
    ) -> _OperationCall:
        is_follow_up = name == "execute" and _is_handle_tool_call(arguments)
        if is_follow_up:
            caller = allow_handle_tools(caller)
            # The result store of the server's own project has the handles of every project.
            arguments = arguments | {"project_path": ""}
        return _OperationCall(
            self._crib, self._result_store, name, arguments, caller, is_follow_up, reply_format, has_output_schema
        )

    async def _update_listing(self, caller: Caller) -> dict[str, ListedTool]:
        if self._tool_lister is None:
            return {}
        self._catalog.begin_operation()
        listing = await asyncio.to_thread(self._tool_lister.list_tools, caller)
        self._listings_by_agent[caller.agent] = listing
        return listing

    async def _find_listed_tool(self, name: str, caller: Caller) -> ListedTool:
        listing = self._listings_by_agent.get(caller.agent, {})
        if name not in listing:
            listing = await self._update_listing(caller)
        if name in listing:
            return listing[name]
        # A client may still use the full id under which a tool was listed while its short name was ambiguous.
        for tool in listing.values():
            if name in (tool.id, get_listed_name(tool.id)):
                return tool
        hint = "find tools with `search`, and run them with `execute`"
        raise CribError(ErrorCode.NOT_FOUND, f"this server lists no tool named {truncate_text(name)}", hint)


def _is_handle_tool_call(execute_arguments: JsonObject) -> bool:
    return (
        execute_arguments.get("item_id") in HANDLE_TOOL_NAMES
        and execute_arguments.get("item_type") not in ("directive", "knowledge")
        and execute_arguments.get("action") in (None, "", "run")
    )
