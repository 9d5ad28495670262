"""Reports what `load` omits about an item: why it cannot be used, its grant, its signer's name and its versions."""

from dataclasses import dataclass, field

from toolcrib.catalog.catalog import ItemCatalog
from toolcrib.catalog.history import HistoryEntry
from toolcrib.catalog.item_store import ItemStore
from toolcrib.errors import CribError, ErrorCode
from toolcrib.execution.approval_service import ApprovalService
from toolcrib.execution.authorizer import ToolAuthorizer
from toolcrib.formatting import truncate_text
from toolcrib.items.models import Item
from toolcrib.trust.decisions import ApprovalRequest
from toolcrib.trust.signers import SignerTrust, build_signer_request
from toolcrib.trust.sshsig import compute_fingerprint

_MAX_SIGNER_NAME_LENGTH = 100


@dataclass(frozen=True)
class ItemInspection:
    """An item's trust state and history. The defaults describe a built-in function, which has no files."""

    # True if agents get another item with the same id.
    is_shadowed: bool = False
    # Why the signature of the item, or of one of its executors, is not accepted.
    verification_error: CribError | None = None
    # The grant that a verified tool needs, if it needs one.
    grant: ApprovalRequest | None = None
    is_granted: bool = False
    pending_requests: list[ApprovalRequest] = field(default_factory=list)
    # By fingerprint.
    signer_names: dict[str, str] = field(default_factory=dict)
    versions: list[HistoryEntry] = field(default_factory=list)

    @property
    def untrusted_signer(self) -> str | None:
        """The fingerprint that the user would have to trust to resolve `verification_error`."""
        return _get_untrusted_signer(self.verification_error)


class ItemInspector:
    def __init__(
        self,
        catalog: ItemCatalog,
        item_store: ItemStore,
        signers: SignerTrust,
        authorizer: ToolAuthorizer,
        approval_service: ApprovalService,
    ) -> None:
        self._catalog = catalog
        self._item_store = item_store
        self._signers = signers
        self._authorizer = authorizer
        self._approval_service = approval_service

    def inspect_item(self, item: Item) -> ItemInspection:
        # For a child tool, `root` is the item that contains it. Of the locations with one id, the first takes
        # precedence.
        root = item.root
        verification_error = self._find_verification_error(item)
        is_shadowed = self._catalog.list_locations(root.id, root.item_type)[:1] != [root.location]
        grant = None
        pending_requests = []
        if item.item_type == "tool" and not is_shadowed and verification_error is None:
            grant = self._authorizer.get_grant_request(item.id)
            pending_requests = self._approval_service.list_pending_requests(item.id)
        versions = []
        if root.space != "builtin":
            versions = self._item_store.list_versions(root.id, root.item_type, root.space)
        return ItemInspection(
            is_shadowed=is_shadowed,
            verification_error=verification_error,
            grant=grant,
            is_granted=grant is not None and self._approval_service.is_approved(grant),
            pending_requests=pending_requests,
            signer_names=self._signers.list_trusted_signers() | {compute_fingerprint(self._signers.public_key): "you"},
            versions=versions,
        )

    def build_trust_request(self, item: Item, displayed_signer: str, signer_name: str) -> ApprovalRequest:
        """Return a request to trust `displayed_signer`. Raise `conflict` unless `item` still depends on that signer."""
        if _get_untrusted_signer(self._find_verification_error(item)) != displayed_signer:
            message = f"{item.id} has changed since it was shown"
            raise CribError(ErrorCode.CONFLICT, message, "reload the page, and review it again")
        return build_signer_request(displayed_signer, truncate_text(signer_name, _MAX_SIGNER_NAME_LENGTH))

    def _find_verification_error(self, item: Item) -> CribError | None:
        try:
            if item.item_type == "tool":
                self._authorizer.verify_executor_chain(item)
            else:
                self._signers.require_verified(item)
        except CribError as error:
            # A directive or a note needs no signature.
            if item.item_type == "tool" or error.code != ErrorCode.UNSIGNED:
                return error
        return None


def _get_untrusted_signer(verification_error: CribError | None) -> str | None:
    return verification_error.details.get("signer") if verification_error else None
