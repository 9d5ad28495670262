"""Withdraws an item's versions from the registry, for the action `delete` with the source `registry` or `all`.

A withdrawn version is hidden from search and from new installs, but a lock file that pins it still works.
"""

import asyncio

from msgspec.structs import asdict

from toolcrib.catalog.item_store import ItemStore
from toolcrib.errors import CribError, ErrorCode
from toolcrib.items.manifests.fields import normalize_version
from toolcrib.items.models import validate_id
from toolcrib.json_types import JsonObject
from toolcrib.lifecycle.replies import ChangeReply
from toolcrib.lifecycle.service import LifecycleService
from toolcrib.registry.confirmation import ChangeConfirmer
from toolcrib.registry.connection import RegistryConnection
from toolcrib.registry.origins.factory import OriginFactory
from toolcrib.registry.origins.registry import find_latest_version
from toolcrib.registry.replies import WithdrawalReply
from toolcrib.toolbox.calls import Caller


class ItemWithdrawer:
    def __init__(
        self,
        item_store: ItemStore,
        lifecycle: LifecycleService,
        connection: RegistryConnection,
        origins: OriginFactory,
        confirmer: ChangeConfirmer,
    ) -> None:
        self._item_store = item_store
        self._lifecycle = lifecycle
        self._connection = connection
        self._origins = origins
        self._confirmer = confirmer

    async def withdraw_item(
        self, item_id: str, item_type: str, parameters: JsonObject, caller: Caller
    ) -> WithdrawalReply:
        """Withdraw one `version` or all. With the source `all`, also delete the local item."""
        caller.check_action("delete", item_type, validate_id(item_id))
        deletes_local_item = (
            parameters["source"] == "all"
            and self._item_store.find_writable_location(item_id, item_type, parameters.get("location")) is not None
        )
        try:
            versions = await asyncio.to_thread(self._withdraw_versions, item_id, item_type, parameters, caller)
        except CribError as error:
            was_never_published = error.code == ErrorCode.NOT_FOUND and "version" not in parameters
            if not (deletes_local_item and was_never_published):
                raise
            versions = []
        if deletes_local_item:
            reply = self._lifecycle.delete_item(item_id, item_type, parameters, caller)
        else:
            reply = ChangeReply(status="deleted", id=item_id)
        versions_text = ", ".join(versions) or "nothing"
        reply.note = f"withdrew {versions_text} from the registry; lock files that pin a version keep working"
        return WithdrawalReply(**asdict(reply), withdrawn_versions=versions)

    def _withdraw_versions(self, item_id: str, item_type: str, parameters: JsonObject, caller: Caller) -> list[str]:
        origin = self._origins.create_registry_origin()
        registry = self._connection.get_registry()
        listing = origin.get_listing(item_id, item_type)
        if item_type == "knowledge" and find_latest_version(listing):
            # The caller's scope depends on the note's memory layer, which only its content shows.
            caller.check_action("delete", item_type, item_id, origin.fetch_item(item_id, item_type).item.layer)
        version = normalize_version(parameters["version"]) if "version" in parameters else None
        versions_text = version or f"all versions ({', '.join(release.version for release in listing.versions)})"
        if not parameters.get("confirm"):
            message = f"withdrawing {versions_text} of {item_id} from the registry needs `confirm`"
            hint = "repeat the call with `confirm: true` (on the command line, `--confirm`); `version` names just one"
            raise CribError(ErrorCode.INVALID, message, hint)
        if audience := registry.describe_audience():
            action = f"have {versions_text} of this {item_type} withdrawn from {audience}"
            self._confirmer.require_confirmation(caller, item_id, action)
        return [release.version for release in registry.withdraw_versions(item_id, item_type, version)]
