"""The `mcp_tool` tool type: one tool of an upstream server, as listed or under another name."""

from collections.abc import Iterator

from toolcrib.items.json_schema import FieldProblem
from toolcrib.items.models import Item
from toolcrib.items.tool_manifest import ToolType
from toolcrib.items.tool_types.spec import ToolTypeSpec
from toolcrib.json_types import JsonObject

_CONFIG_SCHEMA: JsonObject = {
    "required": ["mcp_tool_name"],
    "properties": {"mcp_tool_name": {"type": "string", "minLength": 1}, "defaults": {"type": "object"}},
}


def _validate_manifest(manifest: JsonObject, argument_schema: JsonObject) -> Iterator[FieldProblem]:
    if not manifest.get("executor"):
        yield FieldProblem((), "`executor` must name the mcp_server that offers this tool")


def _list_aliases(item: Item) -> list[str]:
    """Return the id of the upstream tool that `item` renames."""
    if item.parent:
        return []
    return [f"{item.manifest.executor}.{item.config['mcp_tool_name']}"]


SPEC = ToolTypeSpec(
    config_schema=_CONFIG_SCHEMA,
    validate_manifest=_validate_manifest,
    allowed_executors=(ToolType.MCP_SERVER,),
    get_default_executor=lambda item: item.manifest.executor,
    runner="toolcrib.runners.mcp.runner:UpstreamRunner",
    depends_on_listing=True,
    is_executor_proxy=True,
    applies_schema_defaults=False,
    list_aliases=_list_aliases,
)
