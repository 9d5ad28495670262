"""Builds the errors for what the sandbox denies. Each names the resource and the permission to add."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toolcrib.errors import CribError, ErrorCode
from toolcrib.execution.runner import AuthorizedTool
from toolcrib.items.tool_manifest import PermissionKind
from toolcrib.json_types import JsonObject
from toolcrib.runners.sandbox.grants import build_path_policy, list_private_paths
from toolcrib.runners.sandbox.supervisor.path_policy import PathPolicy, is_within
from toolcrib.settings import Settings

# Names by permission kind, as in a manifest's `permissions`.
type PermissionNames = dict[str, list[str]]

# The key of the denied resource in an error's `details`, if it is not `path`.
_DETAIL_KEYS = {PermissionKind.NETWORK: "host", PermissionKind.RUN: "program"}


@dataclass(frozen=True)
class DenialExplainer:
    """Builds `denied` errors for one tool, with hints that are based on its current permissions."""

    tool: AuthorizedTool
    settings: Settings
    project: Path

    def build_path_policy(self) -> PathPolicy:
        return build_path_policy(self.tool.permissions, self.settings, self.project)

    def build_path_error(self, real_path: str, cause: str, is_write: bool | None = None) -> CribError:
        """Return the error for a denied path.

        It suggests `write` if `is_write` is true, if the path is already readable, or if `is_write` is None and the
        path does not exist. Otherwise it suggests `read`.
        """
        if any(is_within(real_path, private_path) for private_path in list_private_paths(self.settings)):
            hint = "a tool's own files are read-only, and Toolcrib's state is closed to it; write to $TOOLCRIB_SCRATCH"
            return self._build_error(cause, hint, path=real_path)
        policy = self.build_path_policy()
        # A writable path was denied, so this is a program that was created after the sandbox's rules were built.
        if policy.can_write(real_path) and os.access(real_path, os.X_OK):
            hint = "a program in a granted directory can be started from the next call on; or else build it in $TMPDIR"
            return self._build_error(cause, hint, path=real_path)
        if is_write is None:
            is_write = not os.path.exists(real_path)
        kind = PermissionKind.WRITE if is_write or policy.can_read(real_path) else PermissionKind.READ
        declared_path = self.format_declared_path(real_path)
        error = self.build_permission_error(f"it may not {kind} {real_path}: {cause}", kind, declared_path)
        related_permissions = self.tool.get_permissions(PermissionKind.WRITE, kind)
        is_temporary_file = is_within(real_path, "/tmp") and not is_within(real_path, os.path.realpath(self.project))
        if any(is_within(real_path, permission.target) for permission in related_permissions):
            error.hint = f"a grant on a directory leaves this path out unless it is named: {error.hint}"
        elif kind == PermissionKind.WRITE and is_temporary_file:
            error.hint = f"temporary files go in $TMPDIR, which needs no permission. Otherwise, {error.hint}"
        return error

    def build_permission_error(self, cause: str, kind: PermissionKind, name: str) -> CribError:
        """Return the error for a call that lacked the permission of `kind` on `name`."""
        details = {
            _DETAIL_KEYS.get(kind, "path"): name,
            "permissions": self.tool.item.permissions,
            "add": {str(kind): [name]},
        }
        return self._build_error(cause, self.format_permission_hint(kind, name), **details)

    def format_permission_hint(self, kind: PermissionKind, name: str) -> str:
        """Return a hint that shows the tool's `permissions` with `name` added under `kind`."""
        return self.format_update_hint({str(kind): [name]})

    def format_update_hint(self, additions: PermissionNames) -> str:
        """Return a hint that shows the tool's `permissions` with all of `additions`."""
        current = self.tool.item.permissions
        extended = {kind: [*current.get(kind, ()), *names] for kind, names in additions.items()}
        suggested = _format_inline_table(current | extended)
        summary = f"its permissions are {_format_inline_table(current)}" if current else "it has no permissions"
        return f"{summary}; if it needs this, update it to `permissions = {suggested}`, which the user must approve"

    def _build_error(self, cause: str, hint: str, /, **details: Any) -> CribError:
        return CribError(ErrorCode.DENIED, f"the sandbox stopped {self.tool.item.id}: {cause}", hint, **details)

    def format_declared_path(self, real_path: str) -> str:
        """Return `real_path` as a manifest would declare it: relative to the project or to `~` where possible."""
        project = os.path.realpath(self.project)
        if is_within(real_path, project):
            return os.path.relpath(real_path, project)
        home_directory = os.path.expanduser("~")
        if home_directory != "/" and is_within(real_path, home_directory):
            return "~" + real_path.removeprefix(home_directory)
        return real_path


def _format_inline_table(permissions: JsonObject) -> str:
    pairs = (f"{kind} = {json.dumps(names, ensure_ascii=False)}" for kind, names in permissions.items())
    return f"{{ {', '.join(pairs)} }}"
