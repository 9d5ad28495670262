"""Serves upstream prompts, resources and completions to MCP clients."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from toolcrib.json_types import JsonObject
from toolcrib.toolbox.calls import Caller, ClientCallbacks
from toolcrib.toolbox.providers import PromptResourceProvider

if TYPE_CHECKING:
    from toolcrib.runners.mcp.forwarding import RequestForwarder


class UpstreamProvider(PromptResourceProvider):
    def __init__(self, get_forwarder: Callable[[], RequestForwarder]) -> None:
        """`get_forwarder` keeps the upstream client out of start-up until the first request."""
        self._get_forwarder = get_forwarder

    async def list_prompts(self, caller: Caller) -> list[JsonObject]:
        return self._get_forwarder().build_routing_table(caller).list_prompts()

    async def list_resources(self, caller: Caller) -> list[JsonObject]:
        return self._get_forwarder().build_routing_table(caller).list_resources()

    async def list_resource_templates(self, caller: Caller) -> list[JsonObject]:
        return self._get_forwarder().build_routing_table(caller).list_resource_templates()

    async def get_prompt(
        self, name: str, arguments: JsonObject, caller: Caller, callbacks: ClientCallbacks
    ) -> JsonObject | None:
        forwarder = self._get_forwarder()
        route = forwarder.build_routing_table(caller).find_prompt_route(name)
        if route is None:
            return None
        params = {"name": route.upstream_name, "arguments": arguments}
        return await forwarder.forward_request(route.server.item, "prompts/get", params, caller, callbacks)

    async def read_resource(self, uri: str, caller: Caller, callbacks: ClientCallbacks) -> JsonObject | None:
        forwarder = self._get_forwarder()
        route = forwarder.build_routing_table(caller).find_resource_route(uri)
        if route is None:
            return None
        params = {"uri": route.upstream_name}
        return await forwarder.forward_request(route.server.item, "resources/read", params, caller, callbacks)

    async def complete(self, params: JsonObject, caller: Caller) -> JsonObject | None:
        forwarder = self._get_forwarder()
        routing_table = forwarder.build_routing_table(caller)
        reference = params.get("ref") or {}
        if reference.get("type") == "ref/prompt":
            id_field = "name"
            route = routing_table.find_prompt_route(str(reference.get(id_field)))
        else:
            id_field = "uri"
            route = routing_table.find_resource_route(str(reference.get(id_field)))
        if route is None:
            return None
        if not route.server.listing.supports_completion:
            return {"completion": {"values": []}}
        upstream_params = {key: params[key] for key in ("argument", "context") if params.get(key)}
        upstream_params["ref"] = reference | {id_field: route.upstream_name}
        return await forwarder.forward_request(
            route.server.item, "completion/complete", upstream_params, caller, ClientCallbacks()
        )
