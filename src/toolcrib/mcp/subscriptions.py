"""Handles list requests and subscriptions.

A legacy client is notified on its session about each list that it has read. A modern client names what it subscribes
to in a `subscriptions/listen` request, which stays open.
"""

import anyio
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared.subscriptions import ServerEvent, event_to_notification
from mcp_types import (
    PaginatedRequestParams,
    SubscribeRequestParams,
    SubscriptionFilter,
    SubscriptionsListenRequestParams,
    SubscriptionsListenResult,
    UnsubscribeRequestParams,
)

from toolcrib.json_types import JsonObject
from toolcrib.mcp.client_formats import get_reply_format
from toolcrib.mcp.lists import LIST_KINDS_BY_METHOD, ListKind, ListService, ListSnapshot
from toolcrib.mcp.notifications import ChangeNotifier
from toolcrib.mcp.options import ServerOptions
from toolcrib.mcp.providers import ProviderChain
from toolcrib.mcp.request_context import CallerResolver, RequestContext, get_session_key


class SubscriptionHandlers:
    def __init__(
        self, options: ServerOptions, callers: CallerResolver, lists: ListService, providers: ProviderChain
    ) -> None:
        self._callers = callers
        self._lists = lists
        self._providers = providers
        self._changeable_kinds = {
            kind for method, kind in LIST_KINDS_BY_METHOD.items() if options.serves_method(method)
        }
        if not options.lists_tools_directly:
            self._changeable_kinds.remove(ListKind.TOOLS)
        self._legacy_notifiers_by_session: dict[str | None, ChangeNotifier] = {}

    async def get_list_page(self, context: RequestContext, params: PaginatedRequestParams) -> JsonObject:
        kind = LIST_KINDS_BY_METHOD[context.method]
        caller = self._callers.resolve_caller(context)
        snapshot = await self._lists.get_snapshot(kind, caller, is_first_page=not params.cursor)
        notifier = self._legacy_notifiers_by_session.get(get_session_key(context))
        if notifier and kind in self._changeable_kinds:
            notifier.track_list(snapshot)
        return snapshot.build_page(params.cursor, context.protocol_version, get_reply_format(context))

    async def stream_notifications(
        self, context: RequestContext, params: SubscriptionsListenRequestParams
    ) -> SubscriptionsListenResult:
        """Handle `subscriptions/listen`, until the client cancels it."""
        subscriptions = params.notifications
        self._remove_unsupported_subscriptions(subscriptions)
        notifier = self._create_notifier(context)
        caller = self._callers.resolve_caller(context)
        version = self._lists.poll_version(caller)
        for kind in _list_subscribed_kinds(subscriptions):
            notifier.track_list(ListSnapshot(kind, version, await self._lists.list_entries(kind, caller)))
        for uri in subscriptions.resource_subscriptions or ():
            await notifier.track_resource(uri)
        bus = InMemorySubscriptionBus()
        async with anyio.create_task_group() as task_group:
            task_group.start_soon(notifier.poll_until_cancelled, bus.publish)
            result = await ListenHandler(bus)(context, params)
            task_group.cancel_scope.cancel()
        return result

    async def send_legacy_notifications(self, context: RequestContext) -> None:
        """Notify a legacy client until its connection closes."""

        async def send_event(event: ServerEvent) -> None:
            await context.session.send_notification(event_to_notification(event, {}))

        session_key = get_session_key(context)
        # The client sent `notifications/initialized` again.
        if session_key in self._legacy_notifiers_by_session:
            return
        notifier = self._create_notifier(context)
        self._legacy_notifiers_by_session[session_key] = notifier
        try:
            await notifier.poll_until_cancelled(send_event)
        finally:
            del self._legacy_notifiers_by_session[session_key]

    async def subscribe_resource(self, context: RequestContext, params: SubscribeRequestParams) -> JsonObject:
        if notifier := self._legacy_notifiers_by_session.get(get_session_key(context)):
            await notifier.track_resource(params.uri)
        return {}

    async def unsubscribe_resource(self, context: RequestContext, params: UnsubscribeRequestParams) -> JsonObject:
        if notifier := self._legacy_notifiers_by_session.get(get_session_key(context)):
            notifier.untrack_resource(params.uri)
        return {}

    def _create_notifier(self, context: RequestContext) -> ChangeNotifier:
        return ChangeNotifier(self._lists, self._providers, lambda: self._callers.resolve_caller(context))

    def _remove_unsupported_subscriptions(self, subscriptions: SubscriptionFilter) -> None:
        """Clear the subscriptions that this server never notifies, because the SDK acknowledges all that remain."""
        if ListKind.TOOLS not in self._changeable_kinds:
            subscriptions.tools_list_changed = None
        if ListKind.PROMPTS not in self._changeable_kinds:
            subscriptions.prompts_list_changed = None
        if ListKind.RESOURCES not in self._changeable_kinds:
            subscriptions.resources_list_changed = None
            subscriptions.resource_subscriptions = None


def _list_subscribed_kinds(subscriptions: SubscriptionFilter) -> list[ListKind]:
    is_subscribed_by_kind = {
        ListKind.TOOLS: subscriptions.tools_list_changed,
        ListKind.PROMPTS: subscriptions.prompts_list_changed,
        ListKind.RESOURCES: subscriptions.resources_list_changed,
        ListKind.RESOURCE_TEMPLATES: subscriptions.resources_list_changed,
    }
    return [kind for kind, is_subscribed in is_subscribed_by_kind.items() if is_subscribed]
