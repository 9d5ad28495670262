"""Builds the lasting confirmations that can cover a tool call. It does no I/O."""

from toolcrib.trust.decisions import ApprovalKind, ApprovalRequest, ConfirmationScope, ConfirmationTarget

_DESCRIPTIONS = {
    ConfirmationScope.CONNECTION: "run with any arguments and no confirmation, until this connection closes",
    ConfirmationScope.TOOL: "always run with any arguments and no confirmation",
    ConfirmationScope.SERVER: "always run each of its tools with any arguments and no confirmation",
}


def list_lasting_scopes(target: ConfirmationTarget) -> list[ConfirmationScope]:
    """Return the scopes beyond one call that apply to `target`, narrowest first."""
    scopes = [ConfirmationScope.CONNECTION] if target.connection_id else []
    scopes.append(ConfirmationScope.TOOL)
    if target.server_id:
        scopes.append(ConfirmationScope.SERVER)
    return scopes


def build_lasting_confirmation(target: ConfirmationTarget, scope: ConfirmationScope) -> ApprovalRequest:
    """Return the request for `scope`, one of `list_lasting_scopes`. Its version is the id of its connection, if any."""
    subject = target.server_id if scope == ConfirmationScope.SERVER else target.tool_id
    version = target.connection_id if scope == ConfirmationScope.CONNECTION else ""
    if subject is None or version is None or scope == ConfirmationScope.CALL:
        raise ValueError(f"scope={scope} is not a lasting scope of {target.tool_id}")
    description = _DESCRIPTIONS[scope]
    if target.agent_id:
        description += f", for {target.agent_id}"
    # The owner has an `agent` binding too, so that no two callers share a confirmation.
    bindings = (f"scope {scope}", f"agent {target.agent_id or ''}")
    return ApprovalRequest(ApprovalKind.CALLS, subject, target.space, version, bindings, (description,), label=scope)
