"""Publishes a local item to the registry."""

from msgspec.structs import replace

from toolcrib.catalog.item_store import ItemStore, StoredItem
from toolcrib.catalog.resolver import ItemResolver
from toolcrib.errors import CribError, ErrorCode
from toolcrib.items.drafts import CHANGE_KEYS, apply_changes
from toolcrib.items.manifests.fields import normalize_version
from toolcrib.items.models import Item, ItemBundle, ItemLocation, validate_id
from toolcrib.items.parsing.parser import parse_item
from toolcrib.items.signature_line import attach_signature, ensure_final_newline
from toolcrib.json_types import JsonObject
from toolcrib.lifecycle.replies import ChangeReply
from toolcrib.lifecycle.validation import ItemValidator
from toolcrib.registry.confirmation import ChangeConfirmer
from toolcrib.registry.connection import RegistryConnection
from toolcrib.registry.dependencies import DependencyResolver
from toolcrib.registry.lock_file import LockFiles
from toolcrib.registry.origins.factory import OriginFactory
from toolcrib.registry.packages import pack_bundle
from toolcrib.registry.secret_scan import reject_embedded_secrets, reject_private_files
from toolcrib.registry.versions import matches_version_range, parse_version
from toolcrib.toolbox.calls import Caller
from toolcrib.trust.approvals import ApprovalStore
from toolcrib.trust.signatures import sign_bundle
from toolcrib.trust.signers import SignerTrust


class ItemPublisher:
    def __init__(
        self,
        resolver: ItemResolver,
        item_store: ItemStore,
        validator: ItemValidator,
        signers: SignerTrust,
        lock_files: LockFiles,
        connection: RegistryConnection,
        origins: OriginFactory,
        dependency_resolver: DependencyResolver,
        confirmer: ChangeConfirmer,
        approvals: ApprovalStore,
    ) -> None:
        self._resolver = resolver
        self._item_store = item_store
        self._validator = validator
        self._signers = signers
        self._lock_files = lock_files
        self._connection = connection
        self._origins = origins
        self._dependency_resolver = dependency_resolver
        self._confirmer = confirmer
        self._approvals = approvals

    def publish_item(self, item_id: str, item_type: str, parameters: JsonObject, caller: Caller) -> ChangeReply:
        """Publish an item, with a new `version` if `parameters` has one. This blocks.

        The registry is written first, so the local item is unchanged if the registry rejects it.
        """
        local, item = self._read_publishable_item(item_id, item_type, parameters, caller)
        version = normalize_version(parameters.get("version", item.version))
        # This is called only to raise for an invalid version.
        parse_version(version)
        bundle = local.bundle if version == item.version else self._sign_with_version(item, version)
        item = self._validator.validate_bundle(bundle, local.location)
        if audience := self._connection.get_registry().describe_audience():
            action = f"be published to {audience} as {item.version}"
            self._confirmer.require_confirmation(caller, item_id, action, item.bundle)
        try:
            self._upload_bundle(bundle, local.location.category)
        except CribError as error:
            # An earlier attempt was interrupted after the registry had stored this content.
            if error.code == ErrorCode.EXISTS and error.details.get("digest") == item.bundle.digest:
                warnings = self._update_local_copy(local, bundle, item)
                error.hint = "; ".join(["it has identical content, so there is nothing more to publish", *warnings])
            raise
        warnings = self._update_local_copy(local, bundle, item)
        for dependency_id in self._list_unpublished_dependencies(item):
            warnings.append(f"{item.id} needs {dependency_id}, which is not in the registry: publish that too")
        return ChangeReply(status="published", id=item_id, version=item.version, warnings=warnings)

    def _read_publishable_item(
        self, item_id: str, item_type: str, parameters: JsonObject, caller: Caller
    ) -> tuple[StoredItem, Item]:
        caller.check_action("publish", item_type, validate_id(item_id))
        location = self._resolver.resolve_visible_item(item_id, item_type, parameters.get("location"), caller).location
        if location is None or location.space == "builtin":
            raise CribError(ErrorCode.DENIED, f"{item_id} is built in", "everyone already has it")
        local = self._item_store.read_stored_item(location)
        item = parse_item(local.bundle, location)
        caller.check_action("publish", item_type, item_id, item.layer)
        self._signers.require_verified(item)
        reject_private_files(local.bundle, location.path)
        reject_embedded_secrets(local.bundle)
        _reject_field_changes(item, location, parameters)
        return local, item

    def _sign_with_version(self, item: Item, version: str) -> ItemBundle:
        if item.location and item.location.is_client_skill:
            message = f"{item.id} is in a client's own directory, so its version cannot be changed"
            hint = f"run `toolcrib create {item.id} --type directive` for a copy that can be changed"
            raise CribError(ErrorCode.DENIED, message, hint)
        bundle = ensure_final_newline(apply_changes(item.bundle, {"version": version}))
        # Only the version number changes, so the baseline keeps covering an item that was written in this project.
        if self._approvals.is_authored_version(item.bundle.digest):
            self._approvals.record_authored_version(bundle.digest)
        return attach_signature(bundle, sign_bundle(bundle, self._signers.private_key))

    def _upload_bundle(self, bundle: ItemBundle, category: str) -> None:
        registry = self._connection.get_registry()
        if registry.url:
            # An account from the environment variables has never logged in, so the registry may not know its key.
            self._connection.get_remote_registry().add_key(self._signers.private_key)
        registry.publish_package(pack_bundle(bundle, category))

    def _update_local_copy(self, local: StoredItem, published_bundle: ItemBundle, item: Item) -> list[str]:
        """Write the version to disk and to the lock file. The upload has succeeded, so return failures as warnings."""
        try:
            if published_bundle is not local.bundle:
                self._item_store.write_item(published_bundle, local.location, local)
        except CribError as error:
            return [f"the new version was not written into the local copy: {error.message}"]
        try:
            self._update_lock_entry(local.location, item)
        except (CribError, OSError) as error:
            return [f"the new version was not written into the lock file: {error}"]
        return []

    def _update_lock_entry(self, location: ItemLocation, item: Item) -> None:
        """Pin `item` if it was installed from this registry, or else the next `sync` would restore the old version."""
        lock_file = self._lock_files[location.space]
        entry = lock_file.read_entries().get((location.id, location.item_type))
        if entry is None or entry.source != "registry":
            return
        # `entry.origin` is not compared, because another user may reach the same registry by another URL.
        if self._origins.create_registry_origin().find_locked_release(entry):
            constraint = entry.constraint if matches_version_range(item.version, entry.constraint) else ""
            new_entry = replace(entry, version=item.version, digest=item.bundle.digest, constraint=constraint)
            lock_file.update_entries({entry.key: new_entry})

    def _list_unpublished_dependencies(self, item: Item) -> list[str]:
        origin = self._origins.create_registry_origin()
        try:
            return [
                dependency.id
                for dependency in self._dependency_resolver.list_dependencies(item)
                if not any(origin.find_listings(dependency.id, item_type) for item_type in dependency.item_types)
            ]
        except CribError:
            # The item is already published, and the result only adds warnings.
            return []


def _reject_field_changes(item: Item, location: ItemLocation, parameters: JsonObject) -> None:
    """Raise `invalid` if `parameters` would change any field but `version`.

    Empty and unchanged values are accepted, because models repeat what they passed to `create`, and some clients fill
    in every field.
    """
    current_values = {**item.metadata, "name": item.id, "description": item.description, "category": location.category}
    changed_keys = {key for key, value in parameters.items() if value and value != current_values.get(key)}
    if rejected_keys := sorted(changed_keys & ({*CHANGE_KEYS, "category"} - {"version"})):
        raise CribError(ErrorCode.INVALID, f"publish does not change {', '.join(rejected_keys)}", "use `update` first")
