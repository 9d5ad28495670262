"""The replies of `load` and of the actions that change an item. Field order is the order of the text form."""

from typing import Any

import msgspec

from toolcrib.json_types import JsonObject


class ReplyFields(msgspec.Struct, kw_only=True, omit_defaults=True):
    """A field that has its default value is omitted from the reply."""

    def to_dict(self) -> JsonObject:
        fields: JsonObject = msgspec.to_builtins(self)
        return fields


class PendingApproval(ReplyFields):
    """The command that approves a tool, and the permissions that it would grant."""

    command: str
    allows: list[str]


class ChangeReply(ReplyFields, kw_only=True):
    status: str
    id: str
    version: str | None = None
    path: str | None = None
    location: str | None = None
    category: str | None = None
    digest: str | None = None
    signature: JsonObject | None = None
    warnings: list[str] = []
    examples: str | None = None
    approval: PendingApproval | None = None
    # The diff of a manual edit that `update` signed.
    changes: str | None = None
    note: str | None = None


class NoteLink(ReplyFields):
    type: str
    id: str
    missing: bool = False


class ItemDescription(ReplyFields, kw_only=True):
    id: str
    item_type: str
    source: str
    version: str | None = None
    description: str
    status: str
    path: str | None = None
    category: str | None = None
    signature: JsonObject | None = None
    # The published versions of an item that is read from the registry.
    versions: list[str] | None = None


class ToolDescription(ItemDescription, kw_only=True):
    tool_type: str | None = None
    permissions: JsonObject | None = None
    executors: list[str] | None = None
    instructions: str | None = None
    warnings: list[str] = []
    input_schema: JsonObject | None = None
    tools: list[str] = []
    manifest: str | None = None
    files: list[str] = []
    content: str | None = None


class DocumentDescription(ItemDescription, kw_only=True):
    """Describes a directive or a note."""

    metadata: dict[str, Any] | None = None
    links: list[NoteLink] | None = None
    backlinks: list[NoteLink] | None = None
    files: list[str] = []
    tools: list[str] = []
    warnings: list[str] = []
    content: str | None = None


class FileContent(ReplyFields):
    """One file of an item: `content` if it is UTF-8 text, else `base64`."""

    id: str
    file: str
    content: str | None = None
    base64: str | None = None
