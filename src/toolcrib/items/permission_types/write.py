"""The `write` permission, which includes `read` and takes the same paths."""

from msgspec.structs import replace

from toolcrib.items.json_schema import STRING_LIST_SCHEMA
from toolcrib.items.permission_types import read

SPEC = replace(
    read.SPEC,
    description_template="read and change {target}",
    manifest_schema=STRING_LIST_SCHEMA | {"description": "Files and directories; writing includes reading"},
)
