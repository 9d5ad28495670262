"""The interface through which a feature serves prompts and resources to MCP clients."""

from toolcrib.json_types import JsonObject
from toolcrib.toolbox.calls import Caller, ClientCallbacks


class PromptResourceProvider:
    """Results are in MCP's wire form. A method returns None for a name or URI that belongs to another provider.

    Each method returns only what is in the caller's scope, and may raise `CribError`.
    """

    async def list_prompts(self, caller: Caller) -> list[JsonObject]:
        return []

    async def get_prompt(
        self, name: str, arguments: JsonObject, caller: Caller, callbacks: ClientCallbacks
    ) -> JsonObject | None:
        """Return `{"description": ..., "messages": [...]}`."""
        return None

    async def list_resources(self, caller: Caller) -> list[JsonObject]:
        return []

    async def list_resource_templates(self, caller: Caller) -> list[JsonObject]:
        return []

    async def read_resource(self, uri: str, caller: Caller, callbacks: ClientCallbacks) -> JsonObject | None:
        """Return `{"contents": [...]}`."""
        return None

    async def complete(self, params: JsonObject, caller: Caller) -> JsonObject | None:
        """Return `{"completion": {"values": [...]}}` for the `params` of `completion/complete`."""
        return None
