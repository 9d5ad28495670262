"""The `help` operation. Its topics are the built-in directives in the category `help`."""

from contextlib import suppress

from toolcrib.catalog.catalog import ItemCatalog
from toolcrib.catalog.resolver import ItemResolver
from toolcrib.errors import CribError
from toolcrib.formatting import truncate_text
from toolcrib.items.models import Item
from toolcrib.toolbox.calls import Caller
from toolcrib.toolbox.schema_summary import describe_parameters, format_signature

_OVERVIEW = "overview"
_TOPIC_BY_SYNONYM = {
    **dict.fromkeys(("api", "openapi", "http"), "apis"),
    **dict.fromkeys(("code", "workflow", "workflows"), "code-mode"),
    **dict.fromkeys(("create", "update", "delete", "tool", "tools", "script", "scripts", "writing"), "writing-tools"),
    **dict.fromkeys(("dependencies", "packages"), "writing-tools"),
    **dict.fromkeys(("directive", "directives", "knowledge", "note", "notes"), "skills"),
    **dict.fromkeys(("search", "load", "execute", "run", "help"), _OVERVIEW),
    **dict.fromkeys(("sandbox", "approve", "approvals", "grants", "trust", "secret", "secrets"), "permissions"),
}


def get_help(catalog: ItemCatalog, resolver: ItemResolver, topic: str | None, caller: Caller) -> tuple[str, str]:
    """Return the name and the text of `topic`, which may be a help page, a tool id or a synonym of a page."""
    locations = catalog.list_locations(item_type="directive", space="builtin")
    pages = {location.id: catalog.read_item(location) for location in locations if location.category == "help"}
    topic_list = "\n".join(
        f"- `{name}`: {page.description}" for name, page in sorted(pages.items()) if name != _OVERVIEW
    )
    page_name = (topic or _OVERVIEW).strip().lower().replace(" ", "-").replace("_", "-")
    if topic and page_name not in pages:
        with suppress(CribError):
            return topic, _format_tool_usage(topic, resolver.resolve_tool(topic, caller))
        partial_matches = (name for name in pages if page_name in name or name in page_name)
        page_name = _TOPIC_BY_SYNONYM.get(page_name) or next(partial_matches, "")
    if not page_name:
        return _OVERVIEW, f"There is no topic or tool {truncate_text(repr(topic))}. The topics are:\n{topic_list}"
    text = pages[page_name].body.strip()
    if page_name == _OVERVIEW:
        text += f"\n\nTopics:\n{topic_list}"
    return page_name, text


def _format_tool_usage(tool_id: str, tool: Item) -> str:
    parameter_lines = [f"  {name}: {summary}" for name, summary in describe_parameters(tool.schema).items()]
    return "\n".join([format_signature(tool_id, tool.schema), tool.description, *parameter_lines])
