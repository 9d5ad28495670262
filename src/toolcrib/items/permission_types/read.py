"""The `read` permission: a file or a directory. Its target is the path with links resolved."""

import os

from toolcrib.items.json_schema import STRING_LIST_SCHEMA
from toolcrib.items.permission_types.spec import PermissionSpec

SPEC = PermissionSpec(
    description_template="read {target}",
    manifest_schema=STRING_LIST_SCHEMA | {"description": "Files and directories, relative to the project"},
    name_pattern=r"[^*\x00-\x1f]+",
    name_requirement="a file or a directory, not a pattern",
    is_path=True,
    resolve_target=lambda name, project, secrets: os.path.realpath(project / os.path.expanduser(name)),
)
