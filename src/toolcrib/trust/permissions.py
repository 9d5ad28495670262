"""Resolves a manifest's `permissions` to what they mean on this machine now."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from toolcrib.items.permission_types.env import describe_secret_source
from toolcrib.items.permission_types.spec import get_declarable_permissions, get_permission_spec
from toolcrib.items.tool_manifest import PermissionKind
from toolcrib.json_types import JsonObject
from toolcrib.secrets.store import ResolvedSecret, SecretStore


class ResolvedPermission(NamedTuple):
    """A permission with its `name` as declared, and the `target` that the name refers to now.

    The module of each kind in `toolcrib.items.permission_types` says what its target is.
    """

    kind: PermissionKind
    name: str
    target: str = ""

    def __str__(self) -> str:
        """Return the description that an approval prompt shows."""
        template = get_permission_spec(self.kind).description_template
        return template.format(name=self.name, target=self.target or self.name)


def resolve_permissions(permissions: JsonObject, project: Path, secrets: SecretStore) -> Iterator[ResolvedPermission]:
    if not permissions:
        return
    for kind, spec in get_declarable_permissions().items():
        declared = permissions.get(kind)
        if declared is True:
            yield ResolvedPermission(kind, "true")
        elif declared:
            for name in declared:
                yield ResolvedPermission(kind, spec.normalize_name(name), spec.resolve_target(name, project, secrets))


def build_secret_permission(name: str, secret: ResolvedSecret) -> ResolvedPermission:
    return ResolvedPermission(PermissionKind.ENV, name, describe_secret_source(secret))
