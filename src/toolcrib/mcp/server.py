"""Assembles one low-level SDK server for the legacy and the modern protocol. It advertises only what it serves."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

import mcp_types as types
from mcp.server.context import CallNext
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.request_state import RequestStateBoundary, RequestStateSecurity
from pydantic import BaseModel

from toolcrib.catalog.catalog import ItemCatalog
from toolcrib.crib import AsyncCrib
from toolcrib.errors import CribError
from toolcrib.mcp.call_runner import CallRunner
from toolcrib.mcp.instructions import InstructionBuilder
from toolcrib.mcp.lists import LIST_KINDS_BY_METHOD, ListService
from toolcrib.mcp.log_forwarding import LogLevels
from toolcrib.mcp.options import ServerOptions
from toolcrib.mcp.providers import OutputFileProvider, ProviderChain
from toolcrib.mcp.replies import add_modern_fields, build_protocol_error, extract_upstream_error
from toolcrib.mcp.request_context import CallerResolver, ConnectionTracker, RequestContext, get_http_client_name
from toolcrib.mcp.resources import ResourceHandlers
from toolcrib.mcp.skills import SKILLS_EXTENSION, SkillProvider
from toolcrib.mcp.subscriptions import SubscriptionHandlers
from toolcrib.mcp.tools import ToolHandlers
from toolcrib.results.quotas import ClientQuota
from toolcrib.results.result_store import ResultStore
from toolcrib.toolbox.operations import OPERATIONS
from toolcrib.version import VERSION

RequestHandler = Callable[[RequestContext, Any], Awaitable[Any]]

_SERVER_NAME = "toolcrib"
# How long a modern client has to answer an `input_required` result.
_REQUEST_STATE_TTL_SECONDS = 3600
_INDEXING_DELAY_SECONDS = 0.25


def create_server(crib: AsyncCrib, options: ServerOptions) -> CribServer:
    """Wire the request handlers to the services of `crib`. A lambda keeps a slow import out of start-up."""
    container = crib.container
    catalog = container.catalog
    result_store = container.result_store
    connections = ConnectionTracker(lambda connection_id: container.approvals.close_connection(connection_id))
    callers = CallerResolver(options.agent, lambda agent_id: container.agents.build_caller(agent_id), connections)
    log_levels = LogLevels()
    call_runner = CallRunner(result_store, log_levels, lambda: container.approval_service)

    tool_lister = None
    if options.lists_tools_directly:
        tool_lister = container.create_tool_lister(options.expose_patterns, options.listed_scope, OPERATIONS)
    tools = ToolHandlers(crib, catalog, result_store, callers, call_runner, tool_lister)

    skills = SkillProvider(catalog, container.signers)
    output_files = OutputFileProvider(container.settings)
    # The upstream provider is last, so that no upstream server can shadow a prompt or a resource.
    providers = ProviderChain(lambda: (skills, output_files, container.agent_provider, container.upstream_provider))
    lists = ListService(catalog, container.resolver, container.toolbox, tools, providers)

    return CribServer(
        options,
        catalog,
        result_store,
        callers,
        connections,
        tools,
        ResourceHandlers(options, callers, call_runner, providers, skills),
        SubscriptionHandlers(options, callers, lists, providers),
        log_levels,
        InstructionBuilder(catalog, container.toolbox, container.approvals, container.authorizer),
        sync_search_index=lambda: container.search_service.sync_index(),
    )


class CribServer(Server[Any]):
    def __init__(
        self,
        options: ServerOptions,
        catalog: ItemCatalog,
        result_store: ResultStore,
        callers: CallerResolver,
        connections: ConnectionTracker,
        tools: ToolHandlers,
        resources: ResourceHandlers,
        subscriptions: SubscriptionHandlers,
        log_levels: LogLevels,
        instruction_builder: InstructionBuilder,
        sync_search_index: Callable[[], object],
    ) -> None:
        super().__init__(_SERVER_NAME, version=VERSION, get_tool_input_schema=tools.get_input_schema)
        self._options = options
        self._catalog = catalog
        self._result_store = result_store
        self._callers = callers
        self._connections = connections
        self._subscriptions = subscriptions
        self._log_levels = log_levels
        self._instruction_builder = instruction_builder
        self._sync_search_index = sync_search_index
        self._request_quota = ClientQuota()
        self._indexing_timer: asyncio.TimerHandle | None = None

        self._register_handlers(tools, resources)
        if options.serves_method("skills/list"):
            self.extensions[SKILLS_EXTENSION] = {"directoryRead": True}
        state_security = RequestStateSecurity.ephemeral(ttl=_REQUEST_STATE_TTL_SECONDS)
        self.middleware = [
            self._request_middleware,
            RequestStateBoundary(state_security, default_audience=_SERVER_NAME),
        ]

    def get_capabilities(self, notification_options: Any = None, *args: Any, **kwargs: Any) -> types.ServerCapabilities:
        tools_can_change = self._options.lists_tools_directly
        notifications = NotificationOptions(
            prompts_changed=True, resources_changed=True, tools_changed=tools_can_change
        )
        capabilities = super().get_capabilities(notifications, *args, **kwargs)
        # For a modern client, the SDK ignores `notifications` and declares that every list can change.
        capabilities.tools = types.ToolsCapability(list_changed=tools_can_change)
        return capabilities

    async def aclose(self) -> None:
        """Cancel the calls that are still running, before the container closes their runners."""
        if self._indexing_timer:
            self._indexing_timer.cancel()
        await self._result_store.aclose()

    def _register_handlers(self, tools: ToolHandlers, resources: ResourceHandlers) -> None:
        subscriptions = self._subscriptions
        handlers: dict[str, tuple[type[BaseModel], RequestHandler]] = {
            **dict.fromkeys(LIST_KINDS_BY_METHOD, (types.PaginatedRequestParams, subscriptions.get_list_page)),
            "prompts/get": (types.GetPromptRequestParams, resources.get_prompt),
            "resources/read": (types.ReadResourceRequestParams, resources.read_resource),
            "resources/subscribe": (types.SubscribeRequestParams, subscriptions.subscribe_resource),
            "resources/unsubscribe": (types.UnsubscribeRequestParams, subscriptions.unsubscribe_resource),
            "resources/directory/read": (types.ReadResourceRequestParams, resources.read_directory),
            "skills/list": (types.PaginatedRequestParams, resources.list_skills),
            "skills/get": (types.ReadResourceRequestParams, resources.get_skill),
            "completion/complete": (types.CompleteRequestParams, resources.complete_argument),
            "subscriptions/listen": (types.SubscriptionsListenRequestParams, subscriptions.stream_notifications),
            "logging/setLevel": (types.SetLevelRequestParams, self._log_levels.set_level),
        }
        for method, (params_model, handler) in handlers.items():
            if self._options.serves_method(method):
                self.add_request_handler(method, params_model, partial(self._run_handler, handler))
        # `call_tool` bypasses `_run_handler`, because it updates the catalog and adds the modern fields itself.
        self.add_request_handler("tools/call", types.CallToolRequestParams, tools.call_tool)
        self.add_notification_handler("notifications/initialized", types.NotificationParams, self._serve_legacy_session)

    async def _run_handler(self, handler: RequestHandler, context: RequestContext, params: BaseModel) -> Any:
        self._catalog.begin_operation()
        result = await handler(context, params)
        return add_modern_fields(result, context) if isinstance(result, dict) else result

    async def _request_middleware(self, ctx: RequestContext, call_next: CallNext) -> Any:
        """Apply the request quota, add the instructions to the handshake, and translate `CribError`."""
        # A notification has no id, and uses no quota.
        if ctx.request_id is None:
            return await call_next(ctx)
        client_name = None if ctx.request is None else get_http_client_name(ctx.request.scope)
        try:
            # The transports count requests too, but a legacy client's request outlasts its HTTP connection.
            with self._request_quota.add_reservation(client_name):
                result: Any = await call_next(ctx)
            if ctx.method in ("initialize", "server/discover"):
                caller = self._callers.resolve_caller(ctx)
                self._catalog.begin_operation()
                result["instructions"] = self._instruction_builder.build_instructions(caller)
        except CribError as error:
            raise extract_upstream_error(error, ctx.protocol_version) or build_protocol_error(error) from error
        if self._indexing_timer is None:
            # The first request starts indexing. The delay keeps that thread from competing with the first listing for
            # the interpreter lock.
            thread = threading.Thread(target=self._index_items, name="toolcrib-index", daemon=True)
            self._indexing_timer = asyncio.get_running_loop().call_later(_INDEXING_DELAY_SECONDS, thread.start)
        return result

    def _index_items(self) -> None:
        """Index the items before the first search, without loading a model. That search reports any failure."""
        with suppress(Exception):
            self._sync_search_index()

    async def _serve_legacy_session(self, context: RequestContext, params: object) -> None:
        """Send change notifications from the end of the handshake until the connection closes."""
        try:
            with self._connections.track_session(context):
                await self._subscriptions.send_legacy_notifications(context)
        finally:
            self._log_levels.remove_session(context)
