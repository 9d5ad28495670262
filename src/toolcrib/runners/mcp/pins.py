"""Tracks which of a server's definitions the user has approved.

A server has one approval of kind `pin`. It holds one binding for each tool, which is the hash of its definition, and
one for the server's instructions.
"""

import hashlib
from collections.abc import Iterator
from typing import Any

import msgspec

from toolcrib.execution.authorizer import ToolAuthorizer
from toolcrib.formatting import format_count
from toolcrib.items.models import Item
from toolcrib.json_types import JsonObject
from toolcrib.runners.mcp.config import get_server_config
from toolcrib.runners.mcp.listing import ServerListing
from toolcrib.trust.approvals import ApprovalRecord, ApprovalStore
from toolcrib.trust.decisions import ApprovalKind, ApprovalRequest

# A model is not shown these fields, and servers put build numbers and expiring links in them.
_UNPINNED_FIELDS = ("_meta", "icons")
# The binding of a grant for a server with `pinned: false`.
_UNPINNED_BINDING = "unpinned true"
_HASH_LENGTH = 32


class DefinitionPins:
    def __init__(self, approvals: ApprovalStore, authorizer: ToolAuthorizer) -> None:
        self._approvals = approvals
        self._authorizer = authorizer

    def pin_first_listing(self, server: Item, listing: ServerListing) -> None:
        """Approve `listing` if `server` has no pin.

        Call it only right after the user has approved the server's grant, or for the server's first listing.
        """
        if get_server_config(server).pinned and not self._list_records(server, ApprovalKind.PIN, approved=True):
            self._approvals.remove_records(self._list_records(server, ApprovalKind.PIN, approved=False))
            self._approvals.approve_request(self._build_request(server, listing, set()))

    def get_approved_tool_names(self, server: Item, listing: ServerListing) -> set[str]:
        """Return the names of the tools whose definitions in `listing` may be shown and used."""
        bindings = self._get_pinned_bindings(server)
        return {
            tool["name"] for tool in listing.model_tools if bindings is None or _format_tool_binding(tool) in bindings
        }

    def has_pending_instructions(self, server: Item, listing: ServerListing) -> bool:
        bindings = self._get_pinned_bindings(server)
        return bindings is not None and not bindings.issuperset(_list_instruction_bindings(listing))

    def require_approved_definition(self, server: Item, listing: ServerListing, definition: JsonObject) -> None:
        """Raise `approval_required` unless `definition` is pinned. The grant of `server` must already be checked.

        The error contains no text of the definition.
        """
        if not get_server_config(server).pinned:
            return
        approval_space = self._authorizer.get_approval_space(server.space)
        request = ApprovalRequest(
            ApprovalKind.PIN, server.id, approval_space, bindings=(_format_tool_binding(definition),)
        )
        # Only this definition is checked, but the user is asked to approve the whole listing.
        if not self._approvals.is_approved(request):
            approved_names = self.get_approved_tool_names(server, listing)
            self._approvals.require_approval(self._build_request(server, listing, approved_names))

    def update_pending_request(self, server: Item, listing: ServerListing, approved_names: set[str]) -> None:
        """Replace the pending request of `server` by one for the unapproved parts of `listing`, if it has any."""
        pending_records = self._list_records(server, ApprovalKind.PIN, approved=False)
        if len(approved_names) >= len(listing.model_tools) and not self.has_pending_instructions(server, listing):
            self._approvals.remove_records(pending_records)
            return
        request = self._build_request(server, listing, approved_names)
        self._approvals.remove_records([record for record in pending_records if record.request.id != request.id])
        self._approvals.add_pending_request(request)

    def _get_pinned_bindings(self, server: Item) -> set[str] | None:
        """Return the approved bindings, or None if `server` may change its definitions without approval."""
        if not get_server_config(server).pinned and self._has_unpinned_grant(server):
            return None
        records = self._list_records(server, ApprovalKind.PIN, approved=True)
        return {binding for record in records for binding in record.request.bindings}

    def _has_unpinned_grant(self, server: Item) -> bool:
        """Return True if the user has granted `pinned: false`, which anyone can write in a manifest."""
        records = self._list_records(server, ApprovalKind.GRANT, approved=True)
        return any(_UNPINNED_BINDING in record.request.bindings for record in records)

    def _build_request(self, server: Item, listing: ServerListing, approved_names: set[str]) -> ApprovalRequest:
        tools = sorted(listing.model_tools, key=lambda tool: str(tool["name"]))
        pending_count = len(tools) - len(approved_names)
        has_pending_instructions = self.has_pending_instructions(server, listing)
        descriptions = []
        if pending_count or not has_pending_instructions:
            noun = "new or changed tool definition" if approved_names else "tool definition"
            descriptions.append(f"offer {format_count(pending_count, noun)}")
        if has_pending_instructions:
            descriptions.append("give agents its instructions")
        lines = [line for tool in tools for line in _format_diff_lines(tool["name"], _get_pinned_fields(tool))]
        if listing.instructions:
            lines += _format_diff_lines("(instructions)", listing.instructions)
        return ApprovalRequest(
            kind=ApprovalKind.PIN,
            subject=server.id,
            space=self._authorizer.get_approval_space(server.space),
            bindings=(*map(_format_tool_binding, tools), *_list_instruction_bindings(listing)),
            descriptions=tuple(descriptions),
            text="\n".join(lines),
            label="definitions",
            # A client's prompt shows only the start of a diff, and the harmful part may be at its end.
            is_promptable=False,
        )

    def _list_records(self, server: Item, kind: ApprovalKind, *, approved: bool) -> list[ApprovalRecord]:
        approval_space = self._authorizer.get_approval_space(server.space)
        records = self._approvals.list_records([approval_space], server.id, approved=approved)
        return [record for record in records if record.request.kind == kind]


def _get_pinned_fields(definition: JsonObject) -> JsonObject:
    return {key: value for key, value in definition.items() if key not in _UNPINNED_FIELDS}


def _format_tool_binding(definition: JsonObject) -> str:
    return f"tool {_hash_value(_get_pinned_fields(definition))}"


def _list_instruction_bindings(listing: ServerListing) -> list[str]:
    return [f"instructions {_hash_value(listing.instructions)}"] if listing.instructions else []


def _hash_value(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:_HASH_LENGTH]


def _format_diff_lines(path: str, value: Any) -> Iterator[str]:
    """Yield each scalar in `value` after its full path, so that a changed line is readable without context."""
    if isinstance(value, dict) and value:
        for key in sorted(value):
            yield from _format_diff_lines(f"{path}.{key}", value[key])
    elif isinstance(value, list) and value:
        for index, element in enumerate(value):
            yield from _format_diff_lines(f"{path}[{index}]", element)
    elif isinstance(value, str):
        for line in value.split("\n"):
            # A model reads tag characters and zero-width characters, which the user would not see.
            yield "".join(char if char.isprintable() else ascii(char)[1:-1] for char in f"{path}: {line}")
    else:
        yield from _format_diff_lines(path, msgspec.json.encode(value).decode())
