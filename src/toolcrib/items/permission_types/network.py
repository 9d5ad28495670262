"""The `network` permission: connections to a host."""

from toolcrib.items.json_schema import STRING_LIST_SCHEMA
from toolcrib.items.permission_types.spec import PermissionSpec

SPEC = PermissionSpec(
    description_template="connect to {name}",
    manifest_schema=STRING_LIST_SCHEMA | {"description": "Hosts; with a port, plain TCP too"},
    # Matches `example.com`, `*.example.com:8443` and `[::1]:5432`.
    name_pattern=r"((\*\.)?[\w.-]+|\[[0-9a-fA-F:.]+\])(:\d{1,5})?",
    name_requirement="a host or host:port, with no scheme or path",
    normalize_name=str.lower,
)
