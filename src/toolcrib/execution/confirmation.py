"""The confirmation step of the pipeline. Nothing here creates an approval."""

import hashlib

import msgspec
from msgspec.structs import replace

from toolcrib.execution.authorizer import ToolAuthorizer
from toolcrib.execution.runner import AuthorizedTool, MissingPermissionsError
from toolcrib.secrets.masking import mask_secrets
from toolcrib.toolbox.calls import CallContext
from toolcrib.trust.approvals import ApprovalRequiredError, ApprovalStore
from toolcrib.trust.decisions import ApprovalRequest


class CallConfirmer:
    def __init__(self, authorizer: ToolAuthorizer, approvals: ApprovalStore) -> None:
        self._authorizer = authorizer
        self._approvals = approvals

    def confirm_call(
        self,
        tool: AuthorizedTool,
        context: CallContext,
        *,
        needs_confirmation: bool,
        denial: MissingPermissionsError | None,
    ) -> AuthorizedTool:
        """Return `tool` with the permissions that `denial` lists, or raise `approval_required`.

        The confirmation and the permissions are requested together, so that neither is consumed without the other.
        """
        requests = []
        if needs_confirmation:
            request = self._build_request(tool, context, "run once, with these arguments")
            target = self._authorizer.build_confirmation_target(tool.item, tool.executors, context.caller)
            requests.append(replace(request, target=target))
        if denial:
            # This request has no target, so no lasting confirmation covers it.
            action = f"{' and '.join(map(str, denial.permissions))}, for this call only"
            requests.append(self._build_request(tool, context, action))
        try:
            self._approvals.require_approval(*requests)
        except ApprovalRequiredError as error:
            if denial and requests[-1] in error.requests:
                error.hint += f". For every call: {denial.hint}"
                error.details |= denial.details
            raise
        return replace(tool, permissions=(*tool.permissions, *denial.permissions)) if denial else tool

    def _build_request(self, tool: AuthorizedTool, context: CallContext, action: str) -> ApprovalRequest:
        """Return a request that is bound to `action`, the tool's version, the agent and the arguments."""
        agent_id = context.caller.agent
        exact_call = msgspec.json.encode(
            [action, tool.item.root.bundle.digest, agent_id, context.arguments], order="sorted"
        )
        arguments_json = msgspec.json.encode(mask_secrets(context.arguments, context.secrets))
        description = mask_secrets(f"{action}, for {agent_id}" if agent_id else action, context.secrets)
        return self._authorizer.build_confirmation_request(
            context.tool_id,
            description,
            msgspec.json.format(arguments_json).decode(),
            hashlib.sha256(exact_call).hexdigest(),
        )
