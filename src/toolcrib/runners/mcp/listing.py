"""What a server lists: its tools, prompts, resources and instructions."""

import msgspec

from toolcrib.json_types import JsonObject


class ServerListing(msgspec.Struct):
    """Each entry is in wire form. The listing is stored as JSON."""

    tools: list[JsonObject] = []
    prompts: list[JsonObject] = []
    resources: list[JsonObject] = []
    templates: list[JsonObject] = []
    supports_completion: bool = msgspec.field(default=False, name="completes")
    instructions: str = ""

    @property
    def model_tools(self) -> list[JsonObject]:
        """The tools that may be listed, pinned and called. `tools` also holds the app-only ones."""
        return [tool for tool in self.tools if not is_app_only(tool)]

    def find_tool(self, name: str) -> JsonObject | None:
        return next((tool for tool in self.tools if tool["name"] == name), None)


def is_app_only(definition: JsonObject) -> bool:
    """Return True if `_meta.ui.visibility` omits `model`. MCP Apps reserves such a tool for the server's own UI."""
    match definition:
        case {"_meta": {"ui": {"visibility": list(audiences)}}}:
            return "model" not in audiences
        case {"_meta": {"ui": {"visibility": str(audience)}}}:
            return audience != "model"
    return False


def is_read_only(definition: JsonObject) -> bool:
    return definition.get("annotations", {}).get("readOnlyHint") is True


def is_destructive(definition: JsonObject) -> bool:
    return definition.get("annotations", {}).get("destructiveHint") is True and not is_read_only(definition)


def get_tool_description(definition: JsonObject) -> str:
    return str(definition.get("description") or definition.get("title") or "").strip()
