"""Runs the tools of upstream MCP servers."""

from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

from toolcrib.catalog.resolver import ItemResolver
from toolcrib.errors import CribError, ErrorCode
from toolcrib.execution.authorizer import ToolAuthorizer
from toolcrib.execution.runner import AuthorizedTool, ToolRunner
from toolcrib.formatting import truncate_text
from toolcrib.items.models import Item, ToolListing
from toolcrib.items.tool_manifest import ToolType
from toolcrib.json_types import JsonObject
from toolcrib.runners.mcp.child_tools import (
    build_child_tool,
    build_pending_child_tool,
    format_child_id,
    inherit_from_child_tool,
)
from toolcrib.runners.mcp.config import get_server_config, get_tool_config
from toolcrib.runners.mcp.connector import UpstreamConnection
from toolcrib.runners.mcp.gateway import UpstreamGateway
from toolcrib.runners.mcp.listing import ServerListing, is_app_only, is_destructive, is_read_only
from toolcrib.runners.mcp.listing_store import ListingStore
from toolcrib.runners.mcp.pins import DefinitionPins
from toolcrib.runners.mcp.protocol import HEADER_MISMATCH, UpstreamError
from toolcrib.runners.mcp.results import build_tool_reply
from toolcrib.settings import Settings
from toolcrib.toolbox.calls import CallContext, Reply
from toolcrib.trust.permissions import ResolvedPermission

_MAX_CACHED_RENAMED_TOOLS = 256


class UpstreamRunner(ToolRunner):
    """Runs an `mcp_tool` on its server. Running an `mcp_server` itself lists its tools again."""

    def __init__(
        self,
        settings: Settings,
        resolver: ItemResolver,
        authorizer: ToolAuthorizer,
        upstream_gateway: UpstreamGateway,
        listing_store: ListingStore,
        definition_pins: DefinitionPins,
    ) -> None:
        self._settings = settings
        self._resolver = resolver
        self._authorizer = authorizer
        self._gateway = upstream_gateway
        self._listing_store = listing_store
        self._pins = definition_pins
        self._inherit_from_child_tool = lru_cache(maxsize=_MAX_CACHED_RENAMED_TOOLS)(inherit_from_child_tool)

    async def run_tool(self, tool: AuthorizedTool, context: CallContext) -> Any:
        if tool.item.tool_type == ToolType.MCP_SERVER:
            await self._gateway.refresh_listing(tool)
            child_ids = self._resolver.get_child_tools(tool.item)
            return {"tools": [child_id for child_id in child_ids if context.caller.can_use_tool(child_id)]}
        # The first executor of an `mcp_tool` is its server, whose permissions it shares.
        server = AuthorizedTool(tool.executors[0], tool.executors[1:], tool.permissions)
        return await self._gateway.run_action(
            server, context, lambda connection: self._call_tool(connection, server.item, tool.item, context)
        )

    def get_implied_permissions(self, item: Item, executors: tuple[Item, ...]) -> list[ResolvedPermission]:
        return self._gateway.get_launch(item).permissions

    def list_child_tools(self, item: Item) -> list[Item]:
        state = self._listing_store.read_state(item)
        listing = state.listing or ServerListing()
        approved_names = self._pins.get_approved_tool_names(item, listing)
        config = get_server_config(item)
        children = []
        for definition in listing.model_tools:
            name = definition["name"]
            if not config.includes_tool(name):
                continue
            if name in approved_names:
                children.append(build_child_tool(item, definition))
            else:
                children.append(build_pending_child_tool(item, name, state.approved_descriptions.get(name, "")))
        return children

    def get_child_tool(self, item: Item, tool_id: str) -> Item:
        if child := self._resolver.get_child_tools(item).get(tool_id):
            return child
        # A server's tools are unknown until it is approved, so a missing grant is the more useful error.
        self._authorizer.authorize_tool(item)
        hint = f"run {item.id} itself: that starts it, and lists its tools or says why it cannot"
        raise CribError(ErrorCode.NOT_FOUND, f"{item.id} has listed no tool named {truncate_text(tool_id)}", hint)

    def inherit_schema(self, item: Item, executors: tuple[Item, ...]) -> Item:
        server = executors[0]
        upstream_name = get_tool_config(item).upstream_name
        if child := self._resolver.get_child_tools(server).get(format_child_id(server.id, upstream_name)):
            return self._inherit_from_child_tool(item, child)
        definition = self._listing_store.read_listing(server).find_tool(upstream_name)
        if definition and is_app_only(definition):
            # An app-only definition is never approved, so none of its text may be shown.
            return replace(item, listing=ToolListing({}, is_app_only=True))
        return item

    def list_warnings(self, item: Item) -> list[str]:
        if item.listing and item.listing.is_app_only:
            return [f"it cannot run: {get_tool_config(item).upstream_name} is reserved for its server's own UI"]
        return []

    def get_instructions(self, item: Item) -> str | None:
        if item.tool_type != ToolType.MCP_SERVER:
            return None
        listing = self._listing_store.read_listing(item)
        if not listing.instructions:
            return None
        if self._pins.has_pending_instructions(item, listing):
            return f"(They wait for `toolcrib approve {item.id}`.)"
        return listing.instructions

    async def on_approved(self, tool: AuthorizedTool) -> None:
        # A failure to start does not undo the grant. It is stored as the server's state.
        with suppress(CribError):
            self._pins.pin_first_listing(tool.item, await self._gateway.refresh_listing(tool))
        # The grant may have unpinned the server.
        self._resolver.invalidate_listings()

    async def _call_tool(self, connection: UpstreamConnection, server: Item, tool: Item, context: CallContext) -> Reply:
        try:
            reply = await self._send_tool_call(connection, server, tool, context)
        except UpstreamError as error:
            if error.rpc_code != HEADER_MISMATCH:
                raise
            # The call did not run, and its headers came from a schema that may have changed since.
            connection.listing_sync.start_refresh()
            reply = await self._send_tool_call(connection, server, tool, context)
        self._gateway.record_resource_links(server.id, reply)
        if reply.blocks and context.caller.is_user:
            # This imports the script runner's file handling, which most calls do not need.
            from toolcrib.runners.mcp.attachments import attach_blocks

            attach_blocks(reply, self._settings, context.secrets | connection.session.peer.secrets)
        # The tool has run, so its result is returned even if the listing that it changed cannot be fetched.
        with suppress(CribError, TimeoutError):
            await connection.listing_sync.wait_for_tools()
        return reply

    async def _send_tool_call(
        self, connection: UpstreamConnection, server: Item, tool: Item, context: CallContext
    ) -> Reply:
        config = get_tool_config(tool)
        listing = await connection.listing_sync.wait_for_recent_tools()
        definition = self._require_definition(server, tool, config.upstream_name, listing)
        if not is_read_only(definition):
            connection.session.has_mutating_calls = True
        params = {"name": config.upstream_name, "arguments": config.defaults | context.arguments}
        result = await connection.session.send_caller_request("tools/call", params, context.callbacks, context.caller)
        return build_tool_reply(result)

    def _require_definition(self, server: Item, tool: Item, upstream_name: str, listing: ServerListing) -> JsonObject:
        """Return the approved definition of `tool`. `listing` may be newer than the one that the pipeline checked."""
        definition = listing.find_tool(upstream_name)
        if definition is None:
            message = f"{server.id} has no tool named {upstream_name}"
            raise CribError(ErrorCode.NOT_FOUND, message, "use `search` to find its tools")
        if is_app_only(definition):
            message = f"{server.id} reserves {upstream_name} for its own UI: `_meta.ui.visibility` omits `model`"
            raise CribError(ErrorCode.DENIED, message, "use `search` to find another tool")
        self._pins.require_approved_definition(server, listing, definition)
        if is_destructive(definition) and not tool.manifest.destructive:
            message = f"{server.id} says that {upstream_name} is destructive, and this call was not checked as such"
            raise CribError(ErrorCode.CONFLICT, message, f"run {tool.id} again")
        return definition
