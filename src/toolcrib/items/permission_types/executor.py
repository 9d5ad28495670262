"""The `executor` permission: a custom runtime. Its target is the runtime's digest."""

from toolcrib.items.permission_types.spec import PermissionSpec

SPEC = PermissionSpec(
    description_template="be run by {name} (version {target:.12})",
)
