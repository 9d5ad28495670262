"""The four operations for one project. Each method takes the validated arguments of its MCP tool."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

import msgspec

from toolcrib.catalog.catalog import ItemCatalog
from toolcrib.catalog.resolver import ItemResolver
from toolcrib.errors import CribError, ErrorCode
from toolcrib.execution.pipeline import ExecutionPipeline
from toolcrib.json_types import JsonObject
from toolcrib.operations.action_parameters import validate_action_parameters
from toolcrib.operations.directives import DirectiveService
from toolcrib.operations.help import get_help
from toolcrib.operations.reply_text import build_change_reply, format_fields, format_search_reply
from toolcrib.toolbox.calls import CallContext, Caller, ClientCallbacks, Reply

if TYPE_CHECKING:
    from toolcrib.lifecycle.reader import ItemReader
    from toolcrib.lifecycle.replies import ChangeReply
    from toolcrib.lifecycle.service import LifecycleService
    from toolcrib.registry.service import RegistryService
    from toolcrib.search.service import SearchService

MAX_QUERY_LENGTH = 20_000


class OperationContext(msgspec.Struct, frozen=True):
    caller: Caller
    callbacks: ClientCallbacks | None
    # The tool call whose handler invoked this operation, if any.
    parent: CallContext | None


class Operations:
    """The `get_*` dependencies are slow to import, so each is created only by an operation that needs it."""

    def __init__(
        self,
        catalog: ItemCatalog,
        resolver: ItemResolver,
        pipeline: ExecutionPipeline,
        directives: DirectiveService,
        get_reader: Callable[[], ItemReader],
        get_search_service: Callable[[], SearchService],
        get_lifecycle: Callable[[], LifecycleService],
        get_registry: Callable[[], RegistryService],
    ) -> None:
        self._catalog = catalog
        self._resolver = resolver
        self._pipeline = pipeline
        self._get_reader = get_reader
        self._directives = directives
        self._get_search_service = get_search_service
        self._get_lifecycle = get_lifecycle
        self._get_registry = get_registry
        self._has_searched = False

    async def search(
        self, context: OperationContext, query: str, item_type: str | None = None, source: str = "local", limit: int = 5
    ) -> Reply:
        if not query.strip() or len(query) > MAX_QUERY_LENGTH:
            hint = "say in a sentence what you need"
            raise CribError(ErrorCode.INVALID, f"a query has 1 to {MAX_QUERY_LENGTH} characters", hint)
        registry_candidates, registry_note = [], ""
        if source != "local":
            try:
                registry_candidates = await self._get_registry().search_candidates(query, item_type, limit)
            except CribError as error:
                if source == "registry":
                    raise
                registry_note = f"The registry was not searched: {error.message}."
        self._has_searched = True
        results = await asyncio.to_thread(
            self._get_search_service().search_items,
            query,
            context.caller,
            item_type,
            limit,
            include_local=source != "registry",
            external_documents=registry_candidates,
        )
        if registry_note:
            results = msgspec.structs.replace(results, note=f"{registry_note} {results.note or ''}".strip())
        return Reply(results.to_dict()).with_text(format_search_reply(results))

    async def load(
        self,
        context: OperationContext,
        item_id: str,
        item_type: str | None = None,
        source: str | None = None,
        destination: str | None = None,
        version: str | None = None,
        file: str | None = None,
    ) -> Reply:
        caller = context.caller
        if destination:
            change = await self._get_registry().copy_item(item_id, item_type, source, destination, version, caller)
            return build_change_reply(change)
        if source == "registry" or version:
            description = await self._get_registry().read_item(item_id, item_type, version, file, caller, source)
        else:
            description = await self._get_reader().load_item(item_id, item_type, source, file, caller)
        fields = description.to_dict()
        return Reply(fields).with_text(format_fields(fields))

    async def execute(
        self,
        context: OperationContext,
        item_id: str,
        item_type: str = "tool",
        action: str = "run",
        parameters: JsonObject | None = None,
    ) -> Reply:
        caller, parameters = context.caller, parameters or {}
        if action != "run":
            return build_change_reply(await self._change_item(action, item_id, item_type, parameters, caller))
        if item_type != "tool":
            return self._directives.run_item(item_id, item_type, parameters, caller)
        reply = await self._pipeline.call_tool(item_id, parameters, caller, context.callbacks, parent=context.parent)
        if self._has_searched:
            self._get_search_service().record_successful_run(item_id, caller)
        return reply

    async def help(self, context: OperationContext, topic: str | None = None) -> Reply:
        topic_name, text = get_help(self._catalog, self._resolver, topic, context.caller)
        return Reply(topic=topic_name, content=text).with_text(text)

    async def _change_item(
        self, action: str, item_id: str, item_type: str, parameters: JsonObject, caller: Caller
    ) -> ChangeReply:
        parameters = validate_action_parameters(action, item_id, parameters)
        if action == "create":
            return await self._get_lifecycle().create_item(item_id, item_type, parameters, caller)
        if action == "update":
            return await self._get_lifecycle().update_item(item_id, item_type, parameters, caller)
        if action == "publish":
            return await self._get_registry().publish_item(item_id, item_type, parameters, caller)
        if parameters.get("source", "local") == "local":
            return self._get_lifecycle().delete_item(item_id, item_type, parameters, caller)
        return await self._get_registry().delete_item(item_id, item_type, parameters, caller)
