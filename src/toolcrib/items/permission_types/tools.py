"""The `tools` permission: the tools that a workflow, which is a script with the executor `code`, may call."""

from toolcrib.items.json_schema import STRING_LIST_SCHEMA
from toolcrib.items.permission_types.spec import PermissionSpec

SPEC = PermissionSpec(
    description_template="call the tools {name}",
    manifest_schema=STRING_LIST_SCHEMA | {"description": "Patterns of the tools that code may call"},
    name_pattern=r"[^\s\x00-\x1f]+",
    name_requirement="a tool's id or a pattern",
)
