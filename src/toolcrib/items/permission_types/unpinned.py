"""The `unpinned` permission: an MCP server may change its tool definitions without a new approval."""

from toolcrib.items.permission_types.spec import PermissionSpec

SPEC = PermissionSpec(
    description_template="change its tools and their descriptions without asking you again",
)
