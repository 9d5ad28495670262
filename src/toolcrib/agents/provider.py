"""Connects the prompts and resources of this package to the MCP server."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from toolcrib.json_types import JsonObject
from toolcrib.toolbox.calls import Caller, ClientCallbacks
from toolcrib.toolbox.providers import PromptResourceProvider

if TYPE_CHECKING:
    from toolcrib.agents.prompts import PromptService
    from toolcrib.agents.resources import ResourceService


class AgentProvider(PromptResourceProvider):
    """Creates each service on a client's first request, which keeps its imports out of server start-up."""

    def __init__(self, get_prompts: Callable[[], PromptService], get_resources: Callable[[], ResourceService]) -> None:
        self._get_prompts = get_prompts
        self._get_resources = get_resources

    async def list_prompts(self, caller: Caller) -> list[JsonObject]:
        return await asyncio.to_thread(self._get_prompts().list_prompts, caller)

    async def get_prompt(
        self, name: str, arguments: JsonObject, caller: Caller, callbacks: ClientCallbacks
    ) -> JsonObject | None:
        return await self._get_prompts().render_prompt(name, arguments, caller, callbacks)

    async def complete(self, params: JsonObject, caller: Caller) -> JsonObject | None:
        prompt_name = params["ref"].get("name", "")
        argument = params["argument"]
        return self._get_prompts().complete_argument(prompt_name, argument["name"], argument["value"], caller)

    async def list_resources(self, caller: Caller) -> list[JsonObject]:
        return self._get_resources().list_resources(caller)

    async def list_resource_templates(self, caller: Caller) -> list[JsonObject]:
        return self._get_resources().list_templates(caller)

    async def read_resource(self, uri: str, caller: Caller, callbacks: ClientCallbacks) -> JsonObject | None:
        return await self._get_resources().read_resource(uri, caller)
