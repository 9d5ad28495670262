"""Asks the user to confirm an agent's change to a registry that other users can see."""

import hashlib

from toolcrib.execution.authorizer import ToolAuthorizer
from toolcrib.items.models import ItemBundle
from toolcrib.items.rendering import render_bundle
from toolcrib.toolbox.calls import Caller
from toolcrib.trust.approvals import ApprovalStore


class ChangeConfirmer:
    def __init__(self, approvals: ApprovalStore, authorizer: ToolAuthorizer) -> None:
        self._approvals = approvals
        self._authorizer = authorizer

    def require_confirmation(self, caller: Caller, item_id: str, action: str, bundle: ItemBundle | None = None) -> None:
        """Raise `approval_required` unless `caller` is the user, or the user confirmed `action` for `bundle`."""
        if caller.is_user:
            return
        digest = bundle.digest if bundle else None
        fingerprint = hashlib.sha256(f"{action} {digest}".encode()).hexdigest()
        text = render_bundle(bundle) if bundle else ""
        request = self._authorizer.build_confirmation_request(item_id, action, text, fingerprint)
        self._approvals.require_approval(request)
