"""The signature and grant steps of the pipeline. Nothing here creates an approval."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from toolcrib.catalog.resolver import ItemResolver
from toolcrib.errors import CribError
from toolcrib.execution.runner import AuthorizedTool, RunnerLookup
from toolcrib.items.models import Item
from toolcrib.items.permission_types.spec import get_permission_spec
from toolcrib.items.rendering import render_bundle
from toolcrib.items.tool_manifest import PermissionKind, ToolType
from toolcrib.items.tool_types.spec import get_tool_spec, is_runnable_tool, list_tool_aliases
from toolcrib.json_types import JsonObject
from toolcrib.secrets.store import SecretStore
from toolcrib.toolbox.calls import Caller
from toolcrib.trust.approvals import ApprovalStore
from toolcrib.trust.baseline import BASELINE_PERMISSION_KINDS, build_baseline
from toolcrib.trust.decisions import (
    USER_WIDE,
    ApprovalKind,
    ApprovalRequest,
    ConfirmationTarget,
    format_permission_binding,
)
from toolcrib.trust.permissions import ResolvedPermission, resolve_permissions
from toolcrib.trust.projects import ProjectDirectory, replace_paths
from toolcrib.trust.signers import SignerTrust
from toolcrib.trust.skill_grants import merge_script_requests


class ToolAuthorizer:
    def __init__(
        self,
        project_directory: ProjectDirectory,
        project_key: str,
        resolver: ItemResolver,
        signers: SignerTrust,
        approvals: ApprovalStore,
        secrets: SecretStore,
        get_runner: RunnerLookup,
    ) -> None:
        self._project_directory = project_directory
        self._project_key = project_key
        self._resolver = resolver
        self._signers = signers
        self._approvals = approvals
        self._secrets = secrets
        self._get_runner = get_runner
        self._home_directory = Path.home().resolve()
        # An approval is stored under an approval space: the key of one project, or `USER_WIDE`. These two apply in this
        # project.
        self.approval_spaces = (project_key, USER_WIDE)
        # The catalog returns the same object for an unchanged item, so items are valid cache keys.
        self._get_cached_grant_request = lru_cache(maxsize=64)(self._build_grant_request)

    def authorize_tool(self, item: Item, *, is_draft: bool = False) -> AuthorizedTool:
        """Verify the signatures of `item` and its executors, then raise `approval_required` unless it has its grant."""
        tool, request = self.resolve_permissions(item, self.verify_executor_chain(item, is_draft=is_draft))
        if request and not self._approvals.is_approved(request):
            self._approvals.require_approval(self.extend_to_skill(item, request))
        return tool

    def verify_executor_chain(self, item: Item, *, is_draft: bool = False) -> tuple[Item, ...]:
        """Return the executors of `item` after verifying every signature. A draft is not signed yet."""
        if not is_draft:
            self._signers.require_verified(item)
        executors = self._resolver.resolve_executor_chain(item).executors
        for executor in executors:
            self._signers.require_verified(executor)
        return executors

    def resolve_permissions(
        self, item: Item, executors: tuple[Item, ...]
    ) -> tuple[AuthorizedTool, ApprovalRequest | None]:
        """Return `item` with its permissions resolved, and the grant that they need. No approval is checked."""
        grantee, grantee_executors = _get_grantee(item, executors)
        # Each script requests its runtime's permissions, so that a new script cannot inherit an existing grant.
        declared = [
            permission
            for tool in (grantee, *grantee_executors)
            for permission in resolve_permissions(tool.permissions, self._project_directory.path, self._secrets)
        ]
        implied = self._get_runner(grantee).get_implied_permissions(grantee, grantee_executors)
        permissions = tuple(dict.fromkeys([*declared, *implied]))
        request = self._get_cached_grant_request(grantee, grantee_executors, permissions) if permissions else None
        return AuthorizedTool(item, executors, permissions), request

    def extend_to_skill(self, tool: Item, request: ApprovalRequest) -> ApprovalRequest:
        """If `tool` is a script of a skill, return the skill's request. Otherwise return `request`, the tool's own."""
        if request.skill_id is None:
            return request
        script_requests = []
        for script in filter(is_runnable_tool, self._resolver.get_child_tools(tool.root).values()):
            # A script whose runtime is missing cannot run, and must not block the others.
            with suppress(CribError):
                executors = self._resolver.resolve_executor_chain(script).executors
                if script_request := self.resolve_permissions(script, executors)[1]:
                    script_requests.append(script_request)
        return merge_script_requests(script_requests or [request])

    def get_grant_request(self, tool_id: str) -> ApprovalRequest | None:
        """Return the grant that the verified tool `tool_id` needs now, whether or not it is approved.

        For a script of a skill that is the skill's grant, unless only the script is approved.
        """
        request = self.get_own_grant_request(tool_id)
        if request is None or request.skill_id is None:
            return request
        skill_request = self.extend_to_skill(self._resolver.resolve_item(tool_id), request)
        is_approved_alone = self._approvals.is_approved(request) and not self._approvals.is_approved(skill_request)
        return request if is_approved_alone else skill_request

    def get_own_grant_request(self, tool_id: str) -> ApprovalRequest | None:
        """Return the grant that the verified tool `tool_id` needs, without the other scripts of its skill."""
        if self._resolver.is_registered_only(tool_id):
            return None
        item = self._resolver.resolve_item(tool_id)
        if not get_tool_spec(item).is_runnable:
            return None
        _, request = self.resolve_permissions(item, self.verify_executor_chain(item))
        return request

    def build_confirmation_request(self, subject: str, action: str, text: str, fingerprint: str) -> ApprovalRequest:
        """Return a request to perform `action` once. `fingerprint` must change whenever `action` or `text` does."""
        return ApprovalRequest(
            ApprovalKind.ONCE, subject, self._project_key, fingerprint, descriptions=(action,), text=text
        )

    def build_confirmation_target(self, item: Item, executors: tuple[Item, ...], caller: Caller) -> ConfirmationTarget:
        """Return what a lasting confirmation of the calls of `item` by `caller` can be bound to."""
        server = executors[0] if get_tool_spec(item).is_executor_proxy else item.parent
        return ConfirmationTarget(
            # An agent can choose the id of a renamed tool, so the original id is used.
            tool_id=[item.id, *list_tool_aliases(item)][-1],
            space=self.get_approval_space((server or item).space),
            server_id=server.id if server else None,
            agent_id=caller.agent,
            connection_id=caller.connection_id,
        )

    def build_baseline_request(self, declared: JsonObject) -> ApprovalRequest:
        """Return the request for a baseline with the `declared` permissions, which are already validated."""
        permissions = list(resolve_permissions(declared, self._project_directory.path, self._secrets))
        bindings = [self._format_binding(permission, is_user_wide=False) for permission in permissions]
        return build_baseline(self._project_key, bindings, map(str, permissions))

    def get_approval_space(self, space: str) -> str:
        """Return the key under which approvals are stored for items in `space`."""
        return self._project_key if space == "project" else USER_WIDE

    def get_granted_secrets(self, tool: AuthorizedTool) -> dict[str, str]:
        """Return the values of the `env` permissions of `tool` by name, omitting those that are not set."""
        names = [permission.name for permission in tool.get_permissions(PermissionKind.ENV)]
        return {name: value for name in names if (value := self._secrets.find_secret(name).value) is not None}

    def _build_grant_request(
        self, grantee: Item, executors: tuple[Item, ...], permissions: tuple[ResolvedPermission, ...]
    ) -> ApprovalRequest:
        approval_space = self.get_approval_space(grantee.space)
        is_user_wide = approval_space == USER_WIDE
        # The grant is bound to the digest of each custom executor, so editing an executor requires approval again.
        executor_permissions = [
            ResolvedPermission(PermissionKind.EXECUTOR, executor.id, executor.bundle.digest)
            for executor in executors
            if executor.space != "builtin"
        ]
        bindings, descriptions, imported_values = [], [], ""
        for permission in (*permissions, *executor_permissions):
            binding = self._format_binding(permission, is_user_wide=is_user_wide)
            bindings.append(binding)
            if permission.kind == PermissionKind.VALUE:
                # An imported value may be a password, so it goes in `text`, which an agent never sees.
                imported_values += f"{permission.name}={permission.target!r}\n"
            else:
                descriptions.append(_describe_permission(permission, binding, is_user_wide=is_user_wide))
        # The store checks the last condition: that this version was written in this project.
        allows_baseline = (
            not is_user_wide
            and grantee.tool_type == ToolType.SCRIPT
            and not executor_permissions
            and all(permission.kind in BASELINE_PERMISSION_KINDS for permission in permissions)
            and not self._signers.has_foreign_signature(grantee)
        )
        baseline_bindings = tuple(bindings) if allows_baseline else ()
        if not grantee.manifest.destructive:
            # Removing `destructive` removes the confirmations, so it needs approval as a new permission does.
            bindings.append("calls unconfirmed")
        # A later edit cannot change the tool type or the executors under the same grant.
        bindings.append(" ".join(["chain", str(grantee.tool_type), *(executor.id for executor in executors)]))
        text = render_bundle(grantee.root.bundle)
        if imported_values:
            text = f"=== values that the import set aside\n{imported_values}{text}"
        return ApprovalRequest(
            kind=ApprovalKind.GRANT,
            subject=grantee.id,
            space=approval_space,
            version=grantee.root.bundle.digest,
            bindings=tuple(bindings),
            descriptions=tuple(descriptions),
            text=text,
            label=str(grantee.tool_type),
            is_promptable=not _runs_unsandboxed(grantee, permissions),
            skill_id=grantee.parent.id if grantee.parent else None,
            baseline_bindings=baseline_bindings,
        )

    def _format_binding(self, permission: ResolvedPermission, *, is_user_wide: bool) -> str:
        project = self._project_directory.path
        binding = format_permission_binding(permission, project, self._home_directory, user_wide=is_user_wide)
        if (
            not is_user_wide
            or get_permission_spec(permission.kind).is_path
            or self._home_directory.is_relative_to(project)
        ):
            return binding
        # If a user-space tool takes a secret or a program from this project, the binding has the project's key in place
        # of its path, so that another directory at that path does not inherit the grant.
        return replace_paths(binding, {str(project): self._project_directory.key})


def _get_grantee(item: Item, executors: tuple[Item, ...]) -> tuple[Item, tuple[Item, ...]]:
    """Return the tool whose grant covers `item`, and its executors. A server or an API covers the tools inside it."""
    if get_tool_spec(item).is_executor_proxy:
        return executors[0], executors[1:]
    if item.parent and item.parent.item_type == "tool":
        return item.parent, executors
    return item, executors


def _runs_unsandboxed(grantee: Item, permissions: tuple[ResolvedPermission, ...]) -> bool:
    kinds = {permission.kind for permission in permissions}
    # A stdio server has the `command` permission, and is sandboxed only if it declares `permissions`.
    return PermissionKind.UNSANDBOXED in kinds or (PermissionKind.COMMAND in kinds and not grantee.permissions)


def _describe_permission(permission: ResolvedPermission, binding: str, *, is_user_wide: bool) -> str:
    """Describe `permission` for the user. A relative path of a user-space tool applies in every project."""
    bound_path = binding.partition(" ")[2]
    if not (is_user_wide and get_permission_spec(permission.kind).is_path and bound_path.startswith("./")):
        return str(permission)
    target = "whichever project it is called from"
    # `./.` is the binding of the project directory itself.
    if bound_path != "./.":
        target = f"{bound_path.removeprefix('./')} in {target}"
    return str(permission._replace(target=target))
