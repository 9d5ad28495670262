"""Creates, updates and deletes items of every type."""

from collections.abc import Callable
from contextlib import suppress

from toolcrib.catalog.catalog import ItemCatalog
from toolcrib.catalog.item_store import ItemStore, StoredItem, build_exists_error
from toolcrib.catalog.resolver import ItemResolver
from toolcrib.errors import CribError, ErrorCode
from toolcrib.execution.authorizer import ToolAuthorizer
from toolcrib.items import drafts
from toolcrib.items.models import ID_PATTERN, Item, ItemBundle, ItemLocation, validate_id
from toolcrib.items.parsing.conflicts import check_conflicts
from toolcrib.items.parsing.documents import ID_KEYS
from toolcrib.items.rendering import render_bundle, render_diff
from toolcrib.items.signature_line import detach_signature
from toolcrib.items.skills import has_skill_scripts
from toolcrib.json_types import JsonObject
from toolcrib.lifecycle.replies import ChangeReply
from toolcrib.lifecycle.signing import ItemSigningService
from toolcrib.toolbox.calls import Caller, to_json
from toolcrib.trust.approvals import ApprovalStore
from toolcrib.trust.decisions import SKILL_LABEL, ApprovalKind, ApprovalRequest
from toolcrib.trust.signatures import SignatureState, TrustStatus, read_signature, verify_bundle
from toolcrib.trust.signers import SignerTrust

_MAX_UPDATE_ATTEMPTS = 20
_MAX_DIFF_LINES = 400
_SIGNATURE_PREFIX = "toolcrib:signed:"


class LifecycleService:
    """Every `parameters` argument has passed `validate_action_parameters`."""

    def __init__(
        self,
        catalog: ItemCatalog,
        item_store: ItemStore,
        resolver: ItemResolver,
        signers: SignerTrust,
        approvals: ApprovalStore,
        authorizer: ToolAuthorizer,
        signing: ItemSigningService,
        on_item_deleted: Callable[[ItemLocation], None],
    ) -> None:
        self._catalog = catalog
        self._item_store = item_store
        self._resolver = resolver
        self._signers = signers
        self._approvals = approvals
        self._authorizer = authorizer
        self._signing = signing
        self._on_item_deleted = on_item_deleted

    async def create_item(self, item_id: str, item_type: str, parameters: JsonObject, caller: Caller) -> ChangeReply:
        """Create an item from `parameters`. If they have no content, sign the files that are already on disk."""
        self._check_action("create", item_id, item_type, caller)
        if not any(key in parameters for key in drafts.BODY_KEYS):
            return await self._sign_existing_files(item_id, item_type, parameters, caller)
        space = parameters.get("location", self._item_store.default_space)
        if existing_location := self._item_store.find_writable_location(item_id, item_type, space):
            raise build_exists_error(existing_location)
        bundle = drafts.build_new_bundle(item_id, item_type, parameters, self._get_executor_suffix(parameters))
        location = self._item_store.build_location(bundle, space, parameters.get("category", ""))
        # Content that has a signature line was copied from another item.
        is_authored = _SIGNATURE_PREFIX not in to_json(parameters)
        return await self._signing.sign_and_write("create", bundle, location, None, caller, is_authored=is_authored)

    async def update_item(self, item_id: str, item_type: str, parameters: JsonObject, caller: Caller) -> ChangeReply:
        """Apply `parameters` to an item. If they change nothing, sign the manual edits on disk."""
        # Another writer may commit while the examples run. The change is then applied to the new version.
        for _ in range(_MAX_UPDATE_ATTEMPTS - 1):
            try:
                return await self._try_update(item_id, item_type, parameters, caller)
            except CribError as error:
                if error.code != ErrorCode.CONFLICT:
                    raise
        return await self._try_update(item_id, item_type, parameters, caller)

    def delete_item(self, item_id: str, item_type: str, parameters: JsonObject, caller: Caller) -> ChangeReply:
        location = self._locate_for_action("delete", item_id, item_type, parameters.get("location"), caller)
        if not parameters.get("confirm"):
            hint = "repeat the call with `confirm: true` (on the command line, `--confirm`)"
            raise CribError(ErrorCode.INVALID, f"deleting {location.path} needs `confirm`", hint, path=location.path)
        self._item_store.remove_item(location)
        self._on_item_deleted(location)
        self._remove_approvals(location)
        return ChangeReply(status="deleted", id=item_id, path=location.path, location=location.space)

    def _check_action(self, action: str, item_id: str, item_type: str, caller: Caller) -> None:
        parent_id, _, child_name = item_id.partition(".")
        if ID_PATTERN.fullmatch(child_name) and self._catalog.list_locations(parent_id):
            hint = f"{action} {parent_id} itself; a skill has the `item_type` directive"
            raise CribError(ErrorCode.INVALID, f"{item_id} is a tool inside the item {parent_id}", hint)
        caller.check_action(action, item_type, validate_id(item_id))

    def _locate_for_action(
        self, action: str, item_id: str, item_type: str, space: str | None, caller: Caller
    ) -> ItemLocation:
        """Return the location of an existing, writable item on which `caller` may perform `action`."""
        self._check_action(action, item_id, item_type, caller)
        if location := self._item_store.find_writable_location(item_id, item_type, space):
            # An unrestricted caller skips the read, and so can repair or delete a note that does not parse.
            is_restricted = caller != Caller(interface=caller.interface, is_user=caller.is_user)
            if item_type == "knowledge" and is_restricted:
                caller.check_action(action, item_type, item_id, self._catalog.read_item(location).layer)
            return location
        is_reserved = item_type == "tool" and self._resolver.is_reserved_id(item_id)
        if is_reserved or self._catalog.list_locations(item_id, item_type, space):
            message = f"{item_id} is built in or is in a client's own directory, so it is not changed here"
            raise CribError(ErrorCode.DENIED, message, "for a skill, `create` with no parameters makes a writable copy")
        raise self._resolver.build_not_found_error(item_id, item_type, caller)

    async def _sign_existing_files(
        self, item_id: str, item_type: str, parameters: JsonObject, caller: Caller
    ) -> ChangeReply:
        """Sign an unsigned item where it is, or copy a skill from a client's directory and sign the copy."""
        client_skills = [skill for skill in self._catalog.list_locations(item_id, item_type) if skill.is_client_skill]
        source = self._catalog.locate_item(item_id, item_type, parameters.get("location"))
        if source is None and client_skills:
            source = client_skills[0]
        if source is None or source.space == "builtin":
            hint = "give `content`, `files` or `manifest`, or the `item_type` of an item that is already on disk"
            raise CribError(ErrorCode.INVALID, f"there is nothing to create {item_id} from", hint)
        stored_item = self._item_store.read_stored_item(source)
        check_conflicts(stored_item.bundle)
        unsigned_bundle, signature_line = detach_signature(stored_item.bundle)
        bundle = drafts.apply_changes(unsigned_bundle, parameters)
        category = parameters.get("category", source.category)
        if source.is_client_skill:
            location = self._item_store.build_location(bundle, parameters.get("location", source.space), category)
            return await self._signing.sign_and_write("create", bundle, location, None, caller, is_authored=False)
        # A file that was copied from another item has a signature line with that item's id, and counts as unsigned.
        if signature_line and f" id={item_id} " in signature_line:
            raise build_exists_error(source)
        self._locate_for_action("create", item_id, item_type, source.space, caller)
        location = self._item_store.build_location(bundle, source.space, category, source)
        is_authored = self._is_authored_change(stored_item, parameters, caller)
        return await self._signing.sign_and_write(
            "create", bundle, location, stored_item, caller, is_authored=is_authored
        )

    async def _try_update(self, item_id: str, item_type: str, parameters: JsonObject, caller: Caller) -> ChangeReply:
        current_location = self._locate_for_action("update", item_id, item_type, parameters.get("location"), caller)
        stored_item = self._item_store.read_stored_item(current_location)
        current_bundle, signature_line = detach_signature(stored_item.bundle)
        if not _may_resolve_conflict(current_bundle, signature_line, parameters):
            check_conflicts(stored_item.bundle)
        is_edit = any(key in parameters for key in (*drafts.CHANGE_KEYS, "category"))
        base_bundle = self._select_edit_base(stored_item, parameters) if is_edit else current_bundle
        bundle = drafts.apply_changes(base_bundle, parameters)
        _reject_rename(current_bundle, bundle, parameters)
        category = parameters.get("category", current_location.category)
        location = self._item_store.build_location(bundle, current_location.space, category, current_location)
        manual_changes = None if is_edit else self._describe_manual_edit(stored_item)
        is_authored = self._is_authored_change(stored_item, parameters, caller)
        reply = await self._signing.sign_and_write(
            "update", bundle, location, stored_item, caller, is_authored=is_authored
        )
        reply.changes = manual_changes
        return reply

    def _is_authored_change(self, stored_item: StoredItem, parameters: JsonObject, caller: Caller) -> bool:
        """Return True if `stored_item`, with `parameters` applied, counts as written in this project."""
        bundle, signature_line = detach_signature(stored_item.bundle)
        # Unsigned text on disk may have come with a clone or a merge, so only the user can claim it.
        if signature_line is None:
            return caller.is_user
        signature = read_signature(signature_line.removesuffix(" misplaced"))
        if signature is None or not self._approvals.is_authored_version(signature.hash):
            return False
        return signature.hash == bundle.digest or caller.is_user or drafts.replaces_all_files(bundle, parameters)

    def _select_edit_base(self, stored_item: StoredItem, parameters: JsonObject) -> ItemBundle:
        """Return the bundle to apply an edit to. The new signature must not cover code that nobody has reviewed."""
        location = stored_item.location
        bundle, signature_line = detach_signature(stored_item.bundle)
        status = self._signers.get_trust_status(*verify_bundle(bundle, signature_line))
        is_plain_text = (
            status != TrustStatus.MODIFIED and location.item_type != "tool" and not has_skill_scripts(bundle)
        )
        if status == TrustStatus.VERIFIED or is_plain_text:
            return bundle
        if not drafts.replaces_all_files(bundle, parameters):
            item = Item(
                location.id, location.item_type, bundle, {}, "", signature_line=signature_line, location=location
            )
            self._signers.require_verified(item)
        return self._find_signed_version(location, signature_line) or drafts.clear_bundle(bundle)

    def _find_signed_version(self, location: ItemLocation, signature_line: str | None) -> ItemBundle | None:
        """Return the version that `signature_line` signs, if the history has it and its signer is trusted."""
        signature = read_signature((signature_line or "").removesuffix(" misplaced"))
        if (
            signature is None
            or self._signers.get_trust_status(SignatureState.SIGNED, signature) != TrustStatus.VERIFIED
        ):
            return None
        versions = self._item_store.list_versions(location.id, location.item_type, location.space)
        return next(
            (detach_signature(version.bundle)[0] for version in versions if version.digest == signature.hash), None
        )

    def _describe_manual_edit(self, stored_item: StoredItem) -> str:
        bundle, signature_line = detach_signature(stored_item.bundle)
        state, _ = verify_bundle(bundle, signature_line)
        if state != SignatureState.MODIFIED:
            return "nothing changed" if state == SignatureState.SIGNED else "it had no signature"
        signed_bundle = self._find_signed_version(stored_item.location, signature_line)
        if signed_bundle is None:
            return "it changed after it was signed; this machine has no copy of the signed version to compare"
        diff = render_diff(render_bundle(signed_bundle), render_bundle(bundle), _MAX_DIFF_LINES)
        return diff or "only its signature line or spacing changed"

    def _remove_approvals(self, location: ItemLocation) -> None:
        """Remove the approvals of a deleted item, so that a later item with its id inherits no grant for edits."""
        records = self._approvals.list_records([self._authorizer.get_approval_space(location.space)], location.id)
        self._approvals.remove_records([record for record in records if _belongs_to_item(record.request, location)])

    def _get_executor_suffix(self, parameters: JsonObject) -> str:
        """Return the first file extension of the runtime that `parameters` name, or an empty string."""
        executor_id = (parameters.get("manifest", {}) | parameters).get("executor")
        with suppress(CribError):
            if extensions := self._resolver.resolve_item(str(executor_id)).config.get("extensions"):
                return "." + str(extensions[0]).lstrip(".")
        return ""


def _belongs_to_item(request: ApprovalRequest, location: ItemLocation) -> bool:
    """Return True if `request`, which is listed under the item's id, is not for something else with that name."""
    if location.item_type == "knowledge" or request.kind == ApprovalKind.BASELINE:
        return False
    if request.kind == ApprovalKind.CALLS:
        return True
    is_for_skill = request.label == SKILL_LABEL or request.subject != location.id
    return is_for_skill == (location.item_type == "directive")


def _may_resolve_conflict(bundle: ItemBundle, signature_line: str | None, parameters: JsonObject) -> bool:
    """Return True if `parameters` may replace the conflicted text. Validation checks the new text for conflicts."""
    if signature_line:
        return drafts.replaces_all_files(bundle, parameters)
    return any(key in parameters for key in (*drafts.BODY_KEYS, "edits"))


def _reject_rename(old_bundle: ItemBundle, new_bundle: ItemBundle, parameters: JsonObject) -> None:
    """Raise `rename_detected` if the id that `new_bundle` declares differs from the item's id."""
    item_id, id_key = new_bundle.id, ID_KEYS[new_bundle.item_type]
    declared_id = drafts.read_raw_fields(new_bundle).get(id_key, item_id)
    # A tool's `name` with a space is a title, and one without is meant as an id.
    if new_bundle.item_type == "tool" and declared_id == item_id and " " not in parameters.get("name", " "):
        declared_id = parameters["name"]
    if declared_id == item_id:
        return
    with suppress(CribError):
        # A skill's `name` may already have differed from its directory name.
        is_skill = new_bundle.item_type == "directive" and new_bundle.is_directory
        if is_skill and drafts.read_raw_fields(old_bundle).get(id_key) == declared_id:
            return
    steps = [f"create {declared_id} with the new content", f"delete {item_id} with confirm"]
    message = f"the {id_key} inside is {declared_id}, but this is {item_id}; an update never renames"
    hint = f"to rename it: {', then '.join(steps)}"
    raise CribError(ErrorCode.RENAME_DETECTED, message, hint, steps=steps, new_id=declared_id)
