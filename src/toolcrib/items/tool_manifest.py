"""The typed form of a tool's validated manifest."""

from enum import StrEnum, auto
from typing import Any, Self

import msgspec

from toolcrib.json_types import JsonObject


class ToolType(StrEnum):
    """Each member registers the module of the same name in `toolcrib.items.tool_types`."""

    SCRIPT = auto()
    API = auto()
    MCP_SERVER = auto()
    MCP_TOOL = auto()
    RUNTIME = auto()
    FUNCTION = auto()


class PermissionKind(StrEnum):
    """Each member registers the module of the same name in `toolcrib.items.permission_types`."""

    READ = auto()
    WRITE = auto()
    NETWORK = auto()
    ENV = auto()
    RUN = auto()
    TOOLS = auto()
    UNSANDBOXED = auto()
    COMMAND = auto()
    UNPINNED = auto()
    EXECUTOR = auto()
    VALUE = auto()


class ToolExample(msgspec.Struct, frozen=True):
    arguments: JsonObject = {}
    # If unset, the example passes when the call succeeds.
    result: Any = msgspec.UNSET


class ToolManifest(msgspec.Struct, frozen=True):
    """The manifest fields that only tools have. `Item` has properties for those that all item types share."""

    # None for a directive or a note.
    tool_type: ToolType | None = None
    executor: str = ""
    requires_python: str = ""
    examples: list[ToolExample] = []
    destructive: bool = False
    phrases: list[str] = []
    # True if the manifest has `permissions`, even an empty one.
    declares_permissions: bool = False
    # True if the manifest has `input_schema` or any `parameters`.
    declares_schema: bool = False
    # The source of an imported API, and the security requirements of one of its operations. Neither is validated.
    openapi: Any = None
    security: Any = None

    @classmethod
    def from_metadata(cls, metadata: JsonObject) -> Self:
        """Convert a normalized and validated manifest. Unknown keys are ignored."""
        derived_fields = {
            "declares_permissions": "permissions" in metadata,
            "declares_schema": "input_schema" in metadata or bool(metadata.get("parameters")),
        }
        return msgspec.convert(metadata | derived_fields, cls)
