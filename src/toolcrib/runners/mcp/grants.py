"""Checks a server's authorization outside a call. Unlike the pipeline, it stores no pending approval request."""

import os

from toolcrib.catalog.catalog import ItemCatalog
from toolcrib.execution.authorizer import ToolAuthorizer
from toolcrib.items.models import Item
from toolcrib.trust.approvals import ApprovalStore
from toolcrib.trust.decisions import ApprovalRequest
from toolcrib.trust.signatures import TrustStatus
from toolcrib.trust.signers import SignerTrust

_REVOCATION_REASONS = {
    TrustStatus.UNTRUSTED: "its signer is no longer trusted",
    TrustStatus.BLOCKED: "the registry has blocked its version",
}


class ServerGrantChecker:
    def __init__(
        self, catalog: ItemCatalog, signers: SignerTrust, approvals: ApprovalStore, authorizer: ToolAuthorizer
    ) -> None:
        self._catalog = catalog
        self._signers = signers
        self._approvals = approvals
        self._authorizer = authorizer

    def is_granted(self, server: Item) -> bool:
        """Return True if `server` has the grant that it needs. Raise if a signature does not verify."""
        request = self.get_grant_request(server, self._authorizer.verify_executor_chain(server))
        return request is None or self._approvals.is_approved(request)

    def get_grant_request(self, server: Item, executors: tuple[Item, ...]) -> ApprovalRequest | None:
        _, request = self._authorizer.resolve_permissions(server, executors)
        return request

    def find_revocation_reason(self, server: Item, grant_request: ApprovalRequest | None) -> str | None:
        """Return why a server that was started under `grant_request` must stop, or None if it may keep running."""
        if self._is_deleted(server):
            return "its item was deleted"
        if grant_request and not self._approvals.is_approved(grant_request):
            return "its grant was revoked"
        return _REVOCATION_REASONS.get(self._signers.get_item_status(server))

    def _is_deleted(self, server: Item) -> bool:
        if server.location is None or os.path.exists(server.location.path):
            return False
        # The item may have moved to another category.
        self._catalog.begin_operation()
        return not self._catalog.list_locations(server.id, "tool", server.space)
