"""The directory in which a task's tools work: a scratch directory, or one for which the user has given a grant."""

import hashlib
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from toolcrib.errors import CribError, ErrorCode
from toolcrib.items.tool_manifest import PermissionKind
from toolcrib.settings import Settings
from toolcrib.swarm.config import get_swarm_settings
from toolcrib.toolbox.calls import Caller
from toolcrib.trust.approvals import ApprovalStore
from toolcrib.trust.decisions import ApprovalKind, ApprovalRequest, format_permission_binding
from toolcrib.trust.permissions import ResolvedPermission

# Stored approvals depend on the form of their subject, so these must not change.
_SUBJECT_HASH_LENGTH = 6
_SUBJECT_NAME_LENGTH = 30
_SUBJECT_FALLBACK_NAME = "folder"


@dataclass(frozen=True)
class Workspace:
    # Symbolic links are resolved.
    root: Path
    is_writable: bool
    # Empty for a scratch directory. In a granted directory, `.env` files, git hooks and `.ai/` stay protected.
    permissions: tuple[ResolvedPermission, ...] = ()


@dataclass(frozen=True)
class PersonaCaller(Caller):
    """A persona that calls a tool for a task."""

    # None while the task is only being planned.
    workspace: Workspace | None = None


def get_caller_workspace(caller: Caller) -> Workspace:
    if not isinstance(caller, PersonaCaller) or caller.workspace is None:
        raise CribError(ErrorCode.DENIED, "this tool works only in a task's workspace", "post a task, or claim one")
    return caller.workspace


class WorkspaceService:
    """Resolves and opens workspaces.

    In each method, `directory` is a value of `Task.workspace`: a path, or empty for a scratch directory.
    """

    def __init__(self, settings: Settings, project: Path, project_key: str, approvals: ApprovalStore) -> None:
        self._settings = settings
        self._project = project
        self._project_key = project_key
        self._approvals = approvals

    def normalize_directory(self, user_path: str) -> str:
        """Return `user_path` relative to the project if it is inside it, so that it is valid on other machines."""
        if "\0" in user_path:
            raise CribError(ErrorCode.INVALID, "`workspace` contains a NUL character", "name a directory that exists")
        path = self._resolve_directory(os.path.expanduser(user_path))
        return str(path.relative_to(self._project) if path.is_relative_to(self._project) else path)

    def get_workspace_path(self, task_id: str, directory: str) -> Path:
        """Return the path of a task's workspace on this machine."""
        return self._resolve_directory(directory) if directory else self._get_scratch_path(task_id)

    def open_scratch_workspace(self, task_id: str, *, is_writable: bool) -> Workspace:
        root = self._get_scratch_path(task_id)
        try:
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            message = f"cannot create the workspace {root}: {error.strerror}"
            hint = f"check `workspaces` under [swarm] in {self._settings.config_file}"
            raise CribError(ErrorCode.UNAVAILABLE, message, hint) from error
        return Workspace(root, is_writable)

    def open_granted_workspace(self, directory: str, agent_ids: Sequence[str], *, is_writable: bool) -> Workspace:
        """Raise unless the user has granted `directory` to the tasks of each agent or, with none, of the owner."""
        root = self._resolve_directory(directory)
        if not os.path.isdir(root):
            hint = "name a directory that exists, or omit `workspace` to get a scratch directory"
            raise CribError(ErrorCode.NOT_FOUND, f"the workspace {root} is not a directory", hint)
        kind = PermissionKind.WRITE if is_writable else PermissionKind.READ
        permission = ResolvedPermission(kind, directory, str(root))
        # The empty id stands for the owner.
        grantee_ids = dict.fromkeys(agent_ids or [""])
        self._approvals.require_approval(*(self._build_grant_request(permission, agent_id) for agent_id in grantee_ids))
        return Workspace(root, is_writable, (permission,))

    def remove_empty_scratch_directory(self, task_id: str) -> None:
        with suppress(OSError):
            self._get_scratch_path(task_id).rmdir()

    def _resolve_directory(self, directory: str) -> Path:
        return Path(os.path.realpath(self._project / directory))

    def _get_scratch_path(self, task_id: str) -> Path:
        parent_directory = os.path.expanduser(get_swarm_settings(self._settings).workspaces or "workspaces")
        return Path(os.path.realpath(self._settings.home / parent_directory)) / task_id

    def _build_grant_request(self, permission: ResolvedPermission, agent_id: str) -> ApprovalRequest:
        binding = format_permission_binding(permission, self._project, Path.home().resolve(), user_wide=False)
        # Each pair of directory and agent has its own subject, so that it is approved and revoked separately.
        # The binding's `read` or `write` prefix is removed, so both kinds of access share one subject.
        identity = f"{binding.removeprefix(permission.kind)}\0{agent_id}"
        identity_hash = hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:_SUBJECT_HASH_LENGTH]
        slug = re.sub(r"[^A-Za-z0-9]+", "-", os.path.basename(permission.name)).strip("-")[:_SUBJECT_NAME_LENGTH]
        covered_tasks = f"the tasks of the agent {agent_id}" if agent_id else "your tasks"
        return ApprovalRequest(
            kind=ApprovalKind.WORKSPACE,
            subject=f"workspace-{slug or _SUBJECT_FALLBACK_NAME}-{identity_hash}",
            space=self._project_key,
            bindings=(binding, f"for {agent_id}"),
            descriptions=(f"let the personas that work on {covered_tasks} {permission}",),
            label="workspace",
        )
