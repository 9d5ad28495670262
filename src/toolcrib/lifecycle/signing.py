"""The steps that turn a bundle into a signed item on disk. The write comes last, so a failure changes nothing."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from toolcrib.catalog.item_store import ItemStore, StoredItem
from toolcrib.catalog.resolver import ItemResolver
from toolcrib.errors import CribError, ErrorCode
from toolcrib.execution.authorizer import ToolAuthorizer
from toolcrib.execution.pipeline import ExecutionPipeline
from toolcrib.execution.runner import RunnerLookup
from toolcrib.items.dependency_lock import read_dependency_lock
from toolcrib.items.models import SHARED_LAYERS, Item, ItemBundle, ItemLocation
from toolcrib.items.parsing.parser import parse_item
from toolcrib.items.rendering import render_bundle
from toolcrib.items.signature_line import attach_signature, detach_signature, ensure_final_newline
from toolcrib.items.skills import has_skill_scripts, parse_skill_scripts
from toolcrib.items.tool_types.spec import is_runnable_tool, list_tool_aliases
from toolcrib.lifecycle.examples import run_examples
from toolcrib.lifecycle.memory_secrets import MemorySecretChecker
from toolcrib.lifecycle.replies import ChangeReply, PendingApproval
from toolcrib.lifecycle.validation import ItemValidator
from toolcrib.toolbox.calls import Caller
from toolcrib.trust.approvals import ApprovalStore, format_approve_command
from toolcrib.trust.decisions import ApprovalRequest
from toolcrib.trust.signatures import TrustStatus, read_signature, sign_bundle, verify_bundle
from toolcrib.trust.signers import SignerTrust


class ItemSigningService:
    """`sign_and_write` runs every step. The installer runs the steps that apply to items that others signed."""

    def __init__(
        self,
        item_store: ItemStore,
        resolver: ItemResolver,
        validator: ItemValidator,
        signers: SignerTrust,
        approvals: ApprovalStore,
        authorizer: ToolAuthorizer,
        pipeline: ExecutionPipeline,
        get_runner: RunnerLookup,
        memory_secret_checker: MemorySecretChecker,
    ) -> None:
        self._item_store = item_store
        self._resolver = resolver
        self._validator = validator
        self._signers = signers
        self._approvals = approvals
        self._authorizer = authorizer
        self._pipeline = pipeline
        self._get_runner = get_runner
        self._memory_secret_checker = memory_secret_checker

    async def sign_and_write(
        self,
        action: str,
        bundle: ItemBundle,
        location: ItemLocation,
        previous: StoredItem | None,
        caller: Caller,
        *,
        is_authored: bool,
    ) -> ChangeReply:
        """Validate, test, sign and write `bundle`, replacing `previous`. `action` is `create` or `update`.

        `is_authored` says that the content was written here, and not installed or copied, so a baseline may cover it.
        """
        item = await asyncio.to_thread(self._validator.validate_bundle, ensure_final_newline(bundle), location)
        self.authorize_write(action, item, location.space, caller)
        item = await self.lock_dependencies(item, previous)
        examples_note = await self.run_draft_examples(item, caller)
        signature_line = self._get_signature_line(item.bundle, previous)
        if is_authored and location.space == "project" and (item.item_type == "tool" or has_skill_scripts(item.bundle)):
            self._approvals.record_authored_version(item.bundle.digest)
        self._item_store.write_item(attach_signature(item.bundle, signature_line), location, previous)
        signature = read_signature(signature_line)
        assert signature is not None
        return ChangeReply(
            status=f"{action}d",
            id=item.id,
            path=location.path,
            location=location.space,
            category=location.category,
            signature=signature.to_dict(),
            warnings=[str(warning) for warning in item.warnings],
            examples=examples_note,
            approval=self.request_missing_approvals(item),
        )

    def authorize_write(self, action: str, item: Item, space: str, caller: Caller) -> None:
        """Raise unless `caller` may write `item` to `space`. A user-space directive needs the user's confirmation."""
        caller.check_action(action, item.item_type, item.id, item.layer)
        if item.item_type == "knowledge" and item.layer not in (None, *SHARED_LAYERS):
            hint = "a private memory is written with the tool `remember`, which keeps it out of the project"
            raise CribError(ErrorCode.INVALID, f"a note's layer is global or learned, not {item.layer}", hint)
        for alias in list_tool_aliases(item):
            if not caller.can_use_tool(alias):
                raise caller.build_denied_error(f"use {alias}")
        if item.item_type == "directive" and space == "user" and not caller.is_user:
            description = "be written to the user space, where it instructs agents in every project"
            text, digest = render_bundle(item.bundle), item.bundle.digest
            self._approvals.require_approval(
                self._authorizer.build_confirmation_request(item.id, description, text, digest)
            )
        self._memory_secret_checker.check_item(item, space)

    async def lock_dependencies(self, item: Item, previous: StoredItem | None = None) -> Item:
        """Return `item` with what its runner fixes at signing. The versions locked in `previous` are preferred."""
        tool = _find_lock_owner(item)
        if tool is None:
            return item
        previous_tool = None
        with suppress(CribError):
            if previous and read_dependency_lock(previous.bundle):
                previous_tool = _find_lock_owner(parse_item(previous.bundle, previous.location))
        bundle = await self._get_runner(tool).prepare_bundle(tool, previous_tool)
        if bundle is item.bundle:
            return item
        return replace(parse_item(ensure_final_newline(bundle), item.location), warnings=item.warnings)

    async def run_draft_examples(self, item: Item, caller: Caller) -> str | None:
        """Run the examples of a tool that has no permissions, and so no side effects. Return a note for the reply."""
        if not item.manifest.examples:
            return None
        if self._get_grant_request(item):
            return f"not run, as the tool has permissions; `toolcrib check {item.id}` runs them"
        return f"{await run_examples(self._pipeline, item, caller, parent=None)} passed"

    def request_missing_approvals(self, item: Item) -> PendingApproval | None:
        """Add a pending request if the tool `item`, or a script of the skill `item`, lacks its grant."""
        tools = parse_skill_scripts(item)[0] if item.item_type == "directive" else [item]
        for tool in filter(is_runnable_tool, tools):
            own_request = self._get_grant_request(tool)
            if own_request and not self._approvals.is_approved(own_request):
                request = self._authorizer.extend_to_skill(tool, own_request)
                self._approvals.add_pending_request(request)
                return PendingApproval(format_approve_command([request]), list(dict.fromkeys(request.descriptions)))
        return None

    def _get_grant_request(self, tool: Item) -> ApprovalRequest | None:
        _, request = self._authorizer.resolve_permissions(tool, self._resolver.resolve_executor_chain(tool).executors)
        return request

    def _get_signature_line(self, bundle: ItemBundle, previous: StoredItem | None) -> str:
        """Reuse the previous signature if it still verifies `bundle`, so that an unchanged item is not rewritten."""
        previous_line = detach_signature(previous.bundle)[1] if previous else None
        if (
            previous_line
            and self._signers.get_trust_status(*verify_bundle(bundle, previous_line)) == TrustStatus.VERIFIED
        ):
            return previous_line
        return sign_bundle(bundle, self._signers.private_key)


def _find_lock_owner(item: Item) -> Item | None:
    """Return the tool whose dependencies the lock of `item` is for: `item` itself, or a script of a skill."""
    if item.item_type == "tool":
        return item
    return next((script for script in parse_skill_scripts(item)[0] if script.dependencies), None)
