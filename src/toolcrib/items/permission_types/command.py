"""The `command` permission: starting an MCP server. Its name is the command line, and its target the program."""

from toolcrib.items.permission_types.spec import PermissionSpec

SPEC = PermissionSpec(
    description_template="start `{name}` ({target})",
)
