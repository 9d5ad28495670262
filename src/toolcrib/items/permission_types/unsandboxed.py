"""The `unsandboxed` permission: running outside the sandbox."""

from toolcrib.items.permission_types.spec import PermissionSpec

SPEC = PermissionSpec(
    description_template="run outside the sandbox, with all of your rights",
    manifest_schema={"type": "boolean"},
)
