"""The definition of a permission kind: its manifest syntax, what it resolves to and its text in a prompt.

A permission's name is what was requested, such as `git` in `run: [git]`. Its target is what that name refers to on
this machine, such as `/usr/bin/git`.
"""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path

import msgspec

from toolcrib.items.tool_manifest import PermissionKind
from toolcrib.json_types import JsonObject
from toolcrib.secrets.store import SecretStore


class PermissionSpec(msgspec.Struct, frozen=True, kw_only=True):
    # Completes "Allow TOOL to ...". It may use `{name}` and `{target}`.
    description_template: str
    # The JSON Schema of its value under `permissions`. None means that only a runner can request it.
    manifest_schema: JsonObject | None = None
    # Each declared name must match `name_pattern`. `name_requirement` completes "NAME must be ..." in the error.
    name_pattern: str | None = None
    name_requirement: str = ""
    # True if its names are paths, which a grant stores relative to the project.
    is_path: bool = False
    normalize_name: Callable[[str], str] = lambda name: name
    # Takes a name, the project directory and the secrets, and returns what the name refers to on this machine now.
    resolve_target: Callable[[str, Path, SecretStore], str] = lambda name, project, secrets: ""


@cache
def get_permission_spec(kind: PermissionKind) -> PermissionSpec:
    spec: PermissionSpec = import_module(f"toolcrib.items.permission_types.{kind}").SPEC
    return spec


@cache
def get_declarable_permissions() -> dict[PermissionKind, PermissionSpec]:
    """Return the kinds that a manifest may declare, in the order in which a prompt lists them."""
    return {kind: spec for kind in PermissionKind if (spec := get_permission_spec(kind)).manifest_schema is not None}
