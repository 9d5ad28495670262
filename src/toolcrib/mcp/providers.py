"""Combines the prompts, resources and completions of every `PromptResourceProvider`."""

import logging
from collections.abc import Awaitable, Callable, Sequence

from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import truncate_text
from toolcrib.json_types import JsonObject
from toolcrib.mcp.replies import build_resource_result, strip_server_info
from toolcrib.settings import Settings
from toolcrib.toolbox.calls import Caller, ClientCallbacks
from toolcrib.toolbox.providers import PromptResourceProvider


class ProviderChain:
    """Queries the providers in order. If two have the same name or URI, the first one wins.

    `get_providers` is called on first use, because some providers are slow to import.
    """

    def __init__(self, get_providers: Callable[[], Sequence[PromptResourceProvider]]) -> None:
        self._get_providers = get_providers

    async def list_prompts(self, caller: Caller) -> list[JsonObject]:
        return await self._merge_lists(lambda provider: provider.list_prompts(caller), "name", "prompts")

    async def list_resources(self, caller: Caller) -> list[JsonObject]:
        return await self._merge_lists(lambda provider: provider.list_resources(caller), "uri", "resources")

    async def list_resource_templates(self, caller: Caller) -> list[JsonObject]:
        return await self._merge_lists(
            lambda provider: provider.list_resource_templates(caller), "uriTemplate", "resource templates"
        )

    async def get_prompt(
        self, name: str, arguments: JsonObject, caller: Caller, callbacks: ClientCallbacks
    ) -> JsonObject:
        for provider in self._get_providers():
            if result := await provider.get_prompt(name, arguments, caller, callbacks):
                return strip_server_info(result)
        raise CribError(ErrorCode.NOT_FOUND, f"there is no prompt named {truncate_text(name)}", "list the prompts")

    async def read_resource(self, uri: str, caller: Caller, callbacks: ClientCallbacks) -> JsonObject:
        for provider in self._get_providers():
            if result := await provider.read_resource(uri, caller, callbacks):
                return strip_server_info(result)
        message = f"there is no resource {truncate_text(uri)}"
        raise CribError(ErrorCode.NOT_FOUND, message, "list the resources", uri=uri)

    async def complete_argument(self, params: JsonObject, caller: Caller) -> JsonObject:
        for provider in self._get_providers():
            if result := await provider.complete(params, caller):
                return strip_server_info(result)
        return {"completion": {"values": []}}

    async def _merge_lists(
        self,
        list_entries: Callable[[PromptResourceProvider], Awaitable[list[JsonObject]]],
        key_field: str,
        description: str,
    ) -> list[JsonObject]:
        """Return the first entry for each value of `key_field`. A provider that fails is skipped."""
        entries_by_key: dict[str, JsonObject] = {}
        for provider in self._get_providers():
            try:
                for entry in await list_entries(provider):
                    entries_by_key.setdefault(entry[key_field], entry)
            except CribError as error:
                logging.getLogger("toolcrib").warning("some %s are not listed: %s", description, error)
        return list(entries_by_key.values())


class OutputFileProvider(PromptResourceProvider):
    """Serves the files that runs return as links. They are never listed, so only a run's caller knows a link."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    async def read_resource(self, uri: str, caller: Caller, callbacks: ClientCallbacks) -> JsonObject | None:
        if not uri.startswith(self._settings.cache_directory.as_uri() + "/"):
            return None
        # The script runner stays out of the server's start-up.
        from toolcrib.runners.script.output_files import read_output_file

        return build_resource_result(uri, *read_output_file(self._settings, uri))
