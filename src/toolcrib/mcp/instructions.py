"""Builds the instructions that a model receives before its first call. They stay under 2 KB, and read no item.

Codex shows only the first line, up to 250 characters, so that line says what is here and when to search.
"""

from collections import Counter

from toolcrib.catalog.catalog import ItemCatalog
from toolcrib.execution.authorizer import ToolAuthorizer
from toolcrib.items.models import SHARED_LAYERS, ItemLocation
from toolcrib.items.tool_manifest import ToolType
from toolcrib.toolbox.calls import Caller
from toolcrib.toolbox.schema_summary import shorten_text
from toolcrib.toolbox.toolbox import Toolbox
from toolcrib.trust.approvals import ApprovalStore
from toolcrib.trust.decisions import ApprovalKind

_MAX_FIRST_LINE_LENGTH = 250
_MAX_CATEGORY_LIST_BYTES = 300
_MAX_SERVER_LIST_BYTES = 900
_ELLIPSIS_BYTES = len("…".encode())
_SERVERS_TEMPLATE = "Toolcrib has saved tools, skills and the MCP servers {}."
_SEARCH_ADVICE = "`search` it before you write a script or decide that you lack a tool."
_RECALL_ADVICE = "Run `recall` for memories."
_USAGE_TEXT = (
    "Run a hit with `execute`. "
    "If nothing fits, create the tool with `execute` so that it is kept: it runs sandboxed, and `help` shows how. "
    "Only the user can approve permissions."
)


class InstructionBuilder:
    def __init__(
        self, catalog: ItemCatalog, toolbox: Toolbox, approvals: ApprovalStore, authorizer: ToolAuthorizer
    ) -> None:
        self._catalog = catalog
        self._toolbox = toolbox
        self._approvals = approvals
        self._authorizer = authorizer

    def build_instructions(self, caller: Caller) -> str:
        locations = [location for location in self._catalog.list_locations() if location.space != "builtin"]
        if caller.agent:
            locations = [location for location in locations if caller.can_see_item(location.item_type, location.id)]
        item_counts = Counter(location.item_type for location in locations)
        tool_count = item_counts["tool"] + self._count_registered_tools(caller)
        # An agent may read only some memory layers, and a note's layer is unknown without reading the note.
        notes = "notes" if caller.agent else f"{item_counts['knowledge']} notes"
        summary = f"Toolcrib holds {tool_count} tools, {item_counts['directive']} skills and {notes}."
        advice = f"{_SEARCH_ADVICE} {_RECALL_ADVICE}" if _has_memories(locations, caller) else _SEARCH_ADVICE
        if server_ids := self._list_usable_servers(caller):
            lines = [*_describe_servers(server_ids, advice), summary]
        else:
            lines = [f"{summary} {advice}"]
        category_counts = Counter(
            location.category.partition("/")[0]
            for location in locations
            if location.category and location.item_type == "tool"
        )
        if categories := [category for category, _ in category_counts.most_common()]:
            lines.append(f"Tool categories: {_join_names(categories, _MAX_CATEGORY_LIST_BYTES)}.")
        return "\n".join([*lines, _USAGE_TEXT])

    def _count_registered_tools(self, caller: Caller) -> int:
        names = {tool.name for scope in caller.scopes for tool in self._toolbox.list_tools(scope)}
        return sum(1 for name in names if caller.can_use_tool(name))

    def _list_usable_servers(self, caller: Caller) -> list[str]:
        approved_ids = self._approvals.list_approved_subjects(
            self._authorizer.approval_spaces, ApprovalKind.GRANT, ToolType.MCP_SERVER
        )
        return [
            server_id
            for server_id in approved_ids
            if self._catalog.list_locations(server_id, "tool") and caller.can_use_tool(f"{server_id}.*")
        ]


def _has_memories(locations: list[ItemLocation], caller: Caller) -> bool:
    """Return True if `recall` may find something. `remember` stores a shared note in the category of its layer."""
    if not caller.can_use_tool("recall"):
        return False
    # An agent's private layer is not in the catalog.
    return caller.agent is not None or any(
        location.item_type == "knowledge" and location.category.partition("/")[0] in SHARED_LAYERS
        for location in locations
    )


def _describe_servers(server_ids: list[str], advice: str) -> list[str]:
    """Return the first line, with as many of `server_ids` as fit before `advice`, and a line for the others."""
    # Each id takes at least one character, which bounds the number of attempts.
    for listed_count in range(min(len(server_ids), _MAX_FIRST_LINE_LENGTH), -1, -1):
        other_ids = server_ids[listed_count:]
        names = server_ids[:listed_count] + ([f"and {len(other_ids)} more"] if other_ids else [])
        first_line = f"{_SERVERS_TEMPLATE.format(', '.join(names))} {advice}"
        if len(first_line) <= _MAX_FIRST_LINE_LENGTH:
            break
    if not other_ids:
        return [first_line]
    return [first_line, f"The other servers: {_join_names(other_ids, _MAX_SERVER_LIST_BYTES)}."]


def _join_names(names: list[str], max_bytes: int) -> str:
    # `shorten_text` counts characters, so text that is not ASCII is truncated again.
    data = shorten_text(", ".join(names), max_bytes).encode()
    return data[: max_bytes + _ELLIPSIS_BYTES].decode(errors="ignore")
