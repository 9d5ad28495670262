"""Verifies items as they are on disk, for `toolcrib check`, `toolcrib doctor` and the `run_examples` tool."""

import asyncio
from collections.abc import Sequence

from toolcrib.catalog.catalog import ItemCatalog
from toolcrib.catalog.resolver import ItemResolver
from toolcrib.errors import CribError
from toolcrib.execution.authorizer import ToolAuthorizer
from toolcrib.execution.pipeline import ExecutionPipeline
from toolcrib.items.models import ItemLocation
from toolcrib.json_types import JsonObject
from toolcrib.lifecycle.examples import run_examples
from toolcrib.lifecycle.validation import ItemValidator
from toolcrib.toolbox.calls import CallContext, Caller
from toolcrib.trust.signatures import TrustStatus
from toolcrib.trust.signers import SignerTrust


class ItemChecker:
    def __init__(
        self,
        catalog: ItemCatalog,
        resolver: ItemResolver,
        validator: ItemValidator,
        signers: SignerTrust,
        authorizer: ToolAuthorizer,
        pipeline: ExecutionPipeline,
    ) -> None:
        self._catalog = catalog
        self._resolver = resolver
        self._validator = validator
        self._signers = signers
        self._authorizer = authorizer
        self._pipeline = pipeline

    def list_load_failures(self) -> list[str]:
        """Return a message for each item that cannot be used as it is written."""
        failures = []
        for location in self._catalog.list_locations():
            try:
                self._require_unique_id(location)
                item = self._catalog.read_item(location, cache=False)
                if item.item_type == "tool":
                    self._resolver.resolve_executor_chain(item)
                    if location.space != "builtin" and self._resolver.is_reserved_id(item.id):
                        failures.append(f"{location.path}: {item.id} is the id of a built-in; rename it")
            except CribError as error:
                failures.append(f"{location.path}: {error.message}")
        return failures

    async def check_items(self, item_ids: Sequence[str], caller: Caller) -> list[JsonObject]:
        """Check every item with one of `item_ids`, or every item of the project if there are none."""
        locations = [] if item_ids else self._catalog.list_locations(space="project")
        for item_id in item_ids:
            if not (matches := self._catalog.list_locations(item_id)):
                raise self._resolver.build_not_found_error(item_id, None, caller)
            locations += matches
        return [await self.check_item(location, caller) for location in sorted(locations)]

    async def check_item(self, location: ItemLocation, caller: Caller, parent: CallContext | None = None) -> JsonObject:
        """Validate an item, verify its signature and run its examples. Only a tool must be signed."""
        report: JsonObject = {"id": location.id, "item_type": location.item_type, "path": location.path}
        try:
            self._require_unique_id(location)
            bundle = self._catalog.read_bundle(location)
            item = await asyncio.to_thread(self._validator.validate_bundle, bundle, location)
            if item.item_type == "tool":
                self._authorizer.verify_executor_chain(item)
            elif self._signers.get_item_status(item) == TrustStatus.MODIFIED:
                self._signers.require_verified(item)
            self._signers.require_unblocked(item)
            example_count = await run_examples(self._pipeline, item, caller, parent)
        except CribError as error:
            return report | {"ok": False, **error.to_dict()}
        return report | {"ok": True, "examples": example_count, "warnings": [str(warning) for warning in item.warnings]}

    def _require_unique_id(self, location: ItemLocation) -> None:
        self._catalog.locate_item(location.id, location.item_type, location.space)
