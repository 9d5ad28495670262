"""The `run` permission: starting a program. Its target is the program's path, or empty if it is not found."""

import os
import shutil

from toolcrib.items.json_schema import STRING_LIST_SCHEMA
from toolcrib.items.permission_types.spec import PermissionSpec


def find_program(name: str) -> str:
    """Return the path of `name`, or an empty string. Relative paths are ignored, as a project could supply them."""
    name = os.path.expanduser(name)
    if os.sep in name and not os.path.isabs(name):
        return ""
    directories = [directory for directory in os.get_exec_path() if os.path.isabs(directory)]
    return shutil.which(name, path=os.pathsep.join(directories)) or ""


SPEC = PermissionSpec(
    description_template="run the program {target}",
    manifest_schema=STRING_LIST_SCHEMA | {"description": "Programs on the user's PATH"},
    name_pattern=r"[^\x00-\x1f]+",
    name_requirement="a program's name",
    resolve_target=lambda name, project, secrets: find_program(name),
)
