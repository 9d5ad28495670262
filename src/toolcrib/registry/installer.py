"""Installs fetched items into a space. Every check and every approval precedes the first write.

An item that its origin has not signed is adopted: once the user approves, it is signed with their own key.
"""

import asyncio
from dataclasses import replace

from toolcrib.catalog.catalog import ItemCatalog
from toolcrib.errors import CribError
from toolcrib.items.models import Item
from toolcrib.items.signature_line import attach_signature, detach_signature
from toolcrib.items.skills import parse_skill_scripts
from toolcrib.lifecycle.replies import PendingApproval
from toolcrib.lifecycle.signing import ItemSigningService
from toolcrib.lifecycle.validation import ItemValidator
from toolcrib.registry.dependencies import DependencyResolver
from toolcrib.registry.install_checks import InstallChecker, InstallTarget
from toolcrib.registry.journal import InstallJournal, ItemChange, ItemState
from toolcrib.registry.lock_file import LockFiles
from toolcrib.registry.origins.base import FetchedItem, ItemOrigin
from toolcrib.registry.packages import pack_bundle
from toolcrib.registry.replies import InstalledItem, InstallReply
from toolcrib.toolbox.calls import Caller
from toolcrib.trust.approvals import ApprovalStore, format_approve_command
from toolcrib.trust.decisions import ApprovalRequest
from toolcrib.trust.signatures import TrustStatus, sign_bundle, verify_bundle
from toolcrib.trust.signers import SignerTrust


class ItemInstaller:
    """Plans, writes and verifies the changes of an install.

    `install_items` runs every step. `sync` calls `plan_changes` for each origin, and then `apply_changes` once.
    """

    def __init__(
        self,
        catalog: ItemCatalog,
        lock_files: LockFiles,
        dependency_resolver: DependencyResolver,
        checker: InstallChecker,
        journal: InstallJournal,
        validator: ItemValidator,
        signing: ItemSigningService,
        signers: SignerTrust,
        approvals: ApprovalStore,
    ) -> None:
        self._catalog = catalog
        self._lock_files = lock_files
        self._dependency_resolver = dependency_resolver
        self._checker = checker
        self._journal = journal
        self._validator = validator
        self._signing = signing
        self._signers = signers
        self._approvals = approvals

    def read_target(self, space: str, caller: Caller) -> InstallTarget:
        """Begin an operation on `space`, with its lock file and its items as they are now."""
        self._catalog.begin_operation()
        lock_file = self._lock_files[space]
        return InstallTarget(space, lock_file.path.parent, lock_file.read_entries(), caller)

    async def install_items(
        self, target: InstallTarget, origin: ItemOrigin, requested_items: list[FetchedItem], *, run_examples: bool
    ) -> InstallReply:
        """Install `requested_items` and their dependencies, or change nothing.

        With `run_examples`, the user must first trust each signer, and a failed example reverts the install.
        """
        fetched_items, warnings = await asyncio.to_thread(
            self._dependency_resolver.fetch_dependencies, origin, requested_items, target.space
        )
        changes = await self.plan_changes(target, origin, fetched_items, require_trust=run_examples)
        # Each dependency is written before the item that needs it.
        changes_in_write_order = changes[::-1]
        await self.apply_changes(target, changes_in_write_order)
        installed_items = []
        try:
            for change in changes:
                installed_item, item_warnings = await self._verify_change(target, origin, change, run_examples)
                installed_items.append(installed_item)
                warnings += item_warnings
        except CribError:
            await asyncio.to_thread(self._journal.revert_changes, target.space, changes_in_write_order)
            raise
        return InstallReply("installed", installed_items, warnings)

    async def plan_changes(
        self, target: InstallTarget, origin: ItemOrigin, fetched_items: list[FetchedItem], *, require_trust: bool
    ) -> list[ItemChange]:
        """Run every check, sign the unsigned items, and return one change for each of `fetched_items`."""
        for fetched in fetched_items:
            target.caller.check_action("load", fetched.item.item_type, fetched.item.id)
            await asyncio.to_thread(self._checker.require_installable, target, origin, fetched)
        new_items = [fetched for fetched in fetched_items if not self._is_installed(target, fetched)]

        requests = []
        if unsigned_items := [fetched.item for fetched in new_items if fetched.needs_adoption]:
            requests.append(origin.build_adoption_request(unsigned_items))
        if require_trust:
            trust_requests = (self._get_trust_request(origin, fetched.item) for fetched in fetched_items)
            requests += [request for request in trust_requests if request]
        self._approvals.require_approval(*dict.fromkeys(requests))
        for fetched in new_items:
            self._signing.authorize_write("load", fetched.item, target.space, target.caller)
        # The record is stored as an approval, which an agent must not create.
        if target.caller.is_user:
            origin.record_supplied_items([fetched.item for fetched in fetched_items])

        new_keys = {fetched.key for fetched in new_items}
        return [await self._build_change(target, fetched, is_new=fetched.key in new_keys) for fetched in fetched_items]

    async def apply_changes(self, target: InstallTarget, changes: list[ItemChange]) -> None:
        if effective_changes := [change for change in changes if change.before != change.after]:
            await asyncio.to_thread(self._journal.apply_changes, target.space, effective_changes)

    def request_missing_approvals(self, origin: ItemOrigin, item: Item) -> PendingApproval | None:
        """Request trust in the signer of `item` or, if the signer is trusted, the item's missing grants."""
        if request := self._get_trust_request(origin, item):
            self._approvals.add_pending_request(request)
            return PendingApproval(format_approve_command([request]), list(request.descriptions))
        return self._signing.request_missing_approvals(item)

    def _is_installed(self, target: InstallTarget, fetched: FetchedItem) -> bool:
        """Return True if the space has the same content, with a signature that needs no replacement."""
        existing = self._checker.find_existing_item(target, fetched.key)
        if existing is None:
            return False
        unsigned_bundle, signature_line = detach_signature(existing.bundle)
        if not fetched.has_same_content(unsigned_bundle):
            return False
        if fetched.needs_adoption:
            status = self._signers.get_trust_status(*verify_bundle(unsigned_bundle, signature_line))
            return status == TrustStatus.VERIFIED
        return signature_line == fetched.item.signature_line

    def _get_trust_request(self, origin: ItemOrigin, item: Item) -> ApprovalRequest | None:
        """Return a request only if `item` has code to run and its signer is not trusted."""
        has_code = item.item_type == "tool" or (item.item_type == "directive" and parse_skill_scripts(item).tools)
        if has_code and self._signers.get_item_status(item) == TrustStatus.UNTRUSTED:
            return origin.build_trust_request(item)
        return None

    async def _build_change(self, target: InstallTarget, fetched: FetchedItem, *, is_new: bool) -> ItemChange:
        if is_new and fetched.needs_adoption:
            fetched = await self._adopt_item(target, fetched)
        existing = self._checker.find_existing_item(target, fetched.key)
        old_package = pack_bundle(existing.bundle, existing.location.category) if existing else None
        before = ItemState(old_package, target.lock_entries.get(fetched.key))
        if is_new:
            after = ItemState(pack_bundle(fetched.stored_bundle, fetched.category), fetched.lock_entry)
        else:
            after = ItemState(before.package, fetched.lock_entry or before.entry)
        return ItemChange(*fetched.key, before, after)

    async def _adopt_item(self, target: InstallTarget, fetched: FetchedItem) -> FetchedItem:
        """Lock the dependencies of an unsigned item, and sign it with the user's key."""
        existing = self._checker.find_existing_item(target, fetched.key)
        bundle = (await self._signing.lock_dependencies(fetched.item, existing)).bundle
        return replace(fetched, stored_bundle=attach_signature(bundle, sign_bundle(bundle, self._signers.private_key)))

    async def _verify_change(
        self, target: InstallTarget, origin: ItemOrigin, change: ItemChange, run_examples: bool
    ) -> tuple[InstalledItem, list[str]]:
        """Validate the item on disk, now that its executors are there too. Return its reply and its warnings."""
        stored_item = self._checker.find_existing_item(target, (change.id, change.item_type))
        assert stored_item is not None
        location = stored_item.location
        item = await asyncio.to_thread(self._validator.validate_bundle, stored_item.bundle, location)
        examples_note = None
        if run_examples and item.item_type == "tool" and self._signers.get_item_status(item) == TrustStatus.VERIFIED:
            examples_note = await self._signing.run_draft_examples(item, target.caller)
        installed_item = InstalledItem(
            status="unchanged" if change.before.package == change.after.package else "installed",
            id=item.id,
            item_type=item.item_type,
            version=item.version,
            path=location.path,
            location=target.space,
            category=location.category,
            digest=item.bundle.digest,
            examples=examples_note,
            approval=self.request_missing_approvals(origin, item),
        )
        return installed_item, [f"{item.id}: {warning}" for warning in item.warnings]
