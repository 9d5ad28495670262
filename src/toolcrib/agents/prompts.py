"""MCP prompts: the guides and the agent start-up prompts, which each run a tool, and the user's directives."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from toolcrib.agents.constants import GUIDE_TOOL_BY_PROMPT, STARTUP_TOOL_BY_PROMPT
from toolcrib.catalog.catalog import ItemCatalog
from toolcrib.catalog.resolver import ItemResolver
from toolcrib.errors import CribError
from toolcrib.execution.pipeline import ExecutionPipeline
from toolcrib.items.models import Item
from toolcrib.json_types import JsonObject
from toolcrib.toolbox.calls import Caller, ClientCallbacks
from toolcrib.toolbox.schema_summary import shorten_text
from toolcrib.toolbox.toolbox import RegisteredTool, Toolbox
from toolcrib.trust.signers import SignerTrust

_TOOL_BY_PROMPT = STARTUP_TOOL_BY_PROMPT | GUIDE_TOOL_BY_PROMPT
_MAX_DESCRIPTION_LENGTH = 300
# The limit in the MCP specification.
_MAX_COMPLETION_VALUES = 100


class PromptService:
    """Lists, renders and completes prompts, in MCP's wire format.

    A method returns None if this service has no prompt of that name for `caller`.
    """

    def __init__(
        self,
        catalog: ItemCatalog,
        resolver: ItemResolver,
        toolbox: Toolbox,
        signers: SignerTrust,
        pipeline: ExecutionPipeline,
        render_directive: Callable[[Item, JsonObject], str],
    ) -> None:
        self._catalog = catalog
        self._resolver = resolver
        self._toolbox = toolbox
        self._signers = signers
        self._pipeline = pipeline
        self._render_directive = render_directive

    def list_prompts(self, caller: Caller) -> list[JsonObject]:
        prompts = [_describe_prompt(name, tool) for name in _TOOL_BY_PROMPT if (tool := self._find_tool(name, caller))]
        return prompts + [_describe_prompt(item.id, item) for item in self._iter_directives(caller)]

    async def render_prompt(
        self, name: str, arguments: JsonObject, caller: Caller, callbacks: ClientCallbacks
    ) -> JsonObject | None:
        source = self._find_source(name, caller)
        if source is None:
            return None
        # A client sends an empty string for each form field that was left blank.
        arguments = {key: value for key, value in arguments.items() if value != ""}
        if isinstance(source, RegisteredTool):
            reply = await self._pipeline.call_tool(source.name, arguments, caller, callbacks, parent=None)
            text = reply.to_text()
        else:
            self._signers.require_unblocked(source)
            text = self._render_directive(source, arguments)
        message = {"role": "user", "content": {"type": "text", "text": text}}
        return {"description": source.description, "messages": [message]}

    def complete_argument(self, name: str, argument_name: str, prefix: str, caller: Caller) -> JsonObject | None:
        """Return the `enum` values of a prompt's argument that start with `prefix`."""
        source = self._find_source(name, caller)
        if source is None:
            return None
        choices = map(str, source.schema["properties"].get(argument_name, {}).get("enum", []))
        values = [choice for choice in choices if choice.startswith(prefix)]
        return {"completion": {"values": values[:_MAX_COMPLETION_VALUES]}}

    def _find_source(self, name: str, caller: Caller) -> RegisteredTool | Item | None:
        """Return the tool or the directive that produces the prompt `name`."""
        if name in _TOOL_BY_PROMPT:
            return self._find_tool(name, caller)
        locations = self._catalog.list_locations(name, "directive")
        if any(location.space != "builtin" for location in locations) and caller.can_see_item("directive", name):
            return self._resolver.resolve_visible_item(name, "directive", None, caller)
        return None

    def _find_tool(self, prompt_name: str, caller: Caller) -> RegisteredTool | None:
        tool_name = _TOOL_BY_PROMPT[prompt_name]
        return self._toolbox.find_tool(caller.scopes, tool_name) if caller.can_use_tool(tool_name) else None

    def _iter_directives(self, caller: Caller) -> Iterator[Item]:
        locations = self._catalog.list_locations(item_type="directive")
        directive_ids = {location.id for location in locations if location.space != "builtin"}
        for directive_id in sorted(directive_ids - _TOOL_BY_PROMPT.keys()):
            # `search` and `doctor` report a directive that does not load.
            with suppress(CribError):
                item = self._resolver.resolve_item(directive_id, "directive")
                self._signers.require_unblocked(item)
                if caller.can_see_item("directive", directive_id, item.layer):
                    yield item


def _describe_prompt(name: str, source: RegisteredTool | Item) -> JsonObject:
    required_names = source.schema.get("required", ())
    arguments = [
        {"name": key, "description": schema.get("description", ""), "required": key in required_names}
        for key, schema in source.schema["properties"].items()
    ]
    description = shorten_text(source.description, _MAX_DESCRIPTION_LENGTH)
    return {"name": name, "description": description, "arguments": arguments}
