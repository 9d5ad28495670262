"""The registry's part of `search`, `load` and `execute`, and `toolcrib install`."""

import asyncio
import os
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from typing import TYPE_CHECKING

import msgspec

from toolcrib.catalog.resolver import ItemResolver
from toolcrib.errors import CribError, ErrorCode
from toolcrib.items.models import Item, validate_id
from toolcrib.json_types import JsonObject
from toolcrib.lifecycle.reader import ItemReader, read_item_file
from toolcrib.lifecycle.replies import ChangeReply, FileContent, ItemDescription
from toolcrib.registry.connection import RegistryConnection
from toolcrib.registry.origins.base import FetchedItem, ItemOrigin
from toolcrib.registry.origins.factory import OriginFactory, parse_directory_source
from toolcrib.registry.origins.registry import list_published_versions
from toolcrib.registry.origins.space import require_matching_version
from toolcrib.registry.replies import CopyReply, InstallReply, WithdrawalReply
from toolcrib.settings import Settings
from toolcrib.toolbox.calls import Caller
from toolcrib.trust.signers import SignerTrust

if TYPE_CHECKING:
    from toolcrib.registry.installer import ItemInstaller
    from toolcrib.registry.publishing import ItemPublisher
    from toolcrib.registry.withdrawal import ItemWithdrawer
    from toolcrib.search.document import ExternalDocument


class RegistryService:
    """Searches, reads, installs, publishes and withdraws items.

    The `get_*` dependencies are slow to import, so each is created only by an operation that needs it.
    """

    def __init__(
        self,
        settings: Settings,
        resolver: ItemResolver,
        reader: ItemReader,
        signers: SignerTrust,
        connection: RegistryConnection,
        origins: OriginFactory,
        get_installer: Callable[[], ItemInstaller],
        get_publisher: Callable[[], ItemPublisher],
        get_withdrawer: Callable[[], ItemWithdrawer],
    ) -> None:
        self._settings = settings
        self._resolver = resolver
        self._reader = reader
        self._signers = signers
        self._connection = connection
        self._origins = origins
        self._get_installer = get_installer
        self._get_publisher = get_publisher
        self._get_withdrawer = get_withdrawer

    async def search_candidates(self, query: str, item_type: str | None, limit: int) -> list[ExternalDocument]:
        # `candidates` imports NumPy, which no other method needs.
        from toolcrib.registry.candidates import fetch_candidates

        return await asyncio.to_thread(
            lambda: fetch_candidates(self._settings, self._connection.get_registry(), query, item_type, limit)
        )

    async def list_versions(self, item_id: str, item_type: str | None = None) -> list[JsonObject]:
        """Return the `Listing` of each published item with `item_id`, as JSON."""
        listings = await asyncio.to_thread(self._origins.create_registry_origin().find_listings, item_id, item_type)
        return [msgspec.to_builtins(listing) for listing in listings]

    async def read_item(
        self,
        item_id: str,
        item_type: str | None,
        version_range: str | None,
        file_name: str | None,
        caller: Caller,
        source: str | None = "registry",
    ) -> ItemDescription | FileContent:
        """Describe a version of an item, or return one of its files. If `source` is None, a local copy is preferred."""
        return await asyncio.to_thread(self._read_item, item_id, item_type, version_range, file_name, caller, source)

    async def copy_item(
        self,
        item_id: str,
        item_type: str | None,
        source: str | None,
        destination: str,
        version_range: str | None,
        caller: Caller,
    ) -> CopyReply:
        """Copy an item and its dependencies. If `source` is None, the other space is preferred to the registry."""
        if "load" not in caller.actions:
            raise caller.build_denied_error(f"load {item_id}")
        other_space = "user" if destination == "project" else "project"
        sources = [source] if source else [other_space, "registry"]
        origin, fetched = await asyncio.to_thread(
            self._fetch_from_first_source, sources, item_id, item_type, version_range, caller
        )
        installer = self._get_installer()
        target = installer.read_target(destination, caller)
        return _build_copy_reply(await installer.install_items(target, origin, [fetched], run_examples=False))

    async def install_items(
        self, source: str, item_type: str | None, space: str, caller: Caller, selection: Sequence[str] = ()
    ) -> InstallReply:
        """Install from `source` and run the examples. Only the user may cause this call.

        Args:
            source: `ID`, `ID@VERSION`, a directory, or a git URL with an optional `#REF`.
            selection: The ids or paths to install from a directory or a repository. Empty means all.
        """
        installer = self._get_installer()
        target = installer.read_target(space, caller)
        if directory_source := parse_directory_source(source):
            with closing(self._origins.create_directory_origin(directory_source)) as directory:
                items, warnings = await asyncio.to_thread(directory.fetch_all_items, selection, target.directory)
                reply = await installer.install_items(target, directory, items, run_examples=True)
            reply.warnings = [*warnings, *reply.warnings]
            return reply
        origin = self._origins.create_registry_origin()
        item_id, _, version_range = source.partition("@")
        try:
            fetched = await asyncio.to_thread(origin.fetch_item, item_id, item_type, version_range or None)
        except CribError as error:
            if os.path.isdir(source):
                error.hint = f"for the directory, write ./{source}"
            raise
        return await installer.install_items(target, origin, [fetched], run_examples=True)

    async def publish_item(self, item_id: str, item_type: str, parameters: JsonObject, caller: Caller) -> ChangeReply:
        return await asyncio.to_thread(self._get_publisher().publish_item, item_id, item_type, parameters, caller)

    async def delete_item(
        self, item_id: str, item_type: str, parameters: JsonObject, caller: Caller
    ) -> WithdrawalReply:
        return await self._get_withdrawer().withdraw_item(item_id, item_type, parameters, caller)

    def _read_item(
        self,
        item_id: str,
        item_type: str | None,
        version_range: str | None,
        file_name: str | None,
        caller: Caller,
        source: str | None,
    ) -> ItemDescription | FileContent:
        if local_item := self._find_local_version(item_id, item_type, version_range, caller, source):
            return self._describe_item(local_item, file_name, caller)
        origin = self._origins.create_registry_origin()
        fetched = self._fetch_visible_item(origin, item_id, item_type, version_range, caller)
        reply = self._describe_item(fetched.item, file_name, caller)
        if isinstance(reply, ItemDescription):
            reply.source = "registry"
            reply.category = fetched.category
            reply.versions = list_published_versions(origin.get_listing(item_id, fetched.item.item_type))
        return reply

    def _find_local_version(
        self, item_id: str, item_type: str | None, version_range: str | None, caller: Caller, source: str | None
    ) -> Item | None:
        """Return the local item in `version_range`, or None if the registry is to be read instead.

        If `source` names a space, raise unless that space has such an item.
        """

        def resolve_in_space(space: str) -> Item:
            item = self._resolver.resolve_visible_item(item_id, item_type, space, caller)
            require_matching_version(item, space, version_range)
            return item

        if source:
            return None if source == "registry" else resolve_in_space(source)
        for space in ("project", "user"):
            with suppress(CribError):
                return resolve_in_space(space)
        return None

    def _describe_item(self, item: Item, file_name: str | None, caller: Caller) -> ItemDescription | FileContent:
        if item.item_type != "tool" and not caller.is_user:
            self._signers.require_unblocked(item)
        return read_item_file(item, file_name) if file_name else self._reader.describe_item(item, caller)

    def _fetch_from_first_source(
        self, sources: list[str], item_id: str, item_type: str | None, version_range: str | None, caller: Caller
    ) -> tuple[ItemOrigin, FetchedItem]:
        *preferred_origins, last_origin = [self._create_origin(source, caller) for source in sources]
        for origin in preferred_origins:
            try:
                return origin, self._fetch_visible_item(origin, item_id, item_type, version_range, caller)
            except CribError as error:
                if error.code != ErrorCode.NOT_FOUND:
                    raise
        return last_origin, self._fetch_visible_item(last_origin, item_id, item_type, version_range, caller)

    def _create_origin(self, source: str, caller: Caller) -> ItemOrigin:
        if source == "registry":
            return self._origins.create_registry_origin()
        return self._origins.create_space_origin(source, caller)

    def _fetch_visible_item(
        self, origin: ItemOrigin, item_id: str, item_type: str | None, version_range: str | None, caller: Caller
    ) -> FetchedItem:
        """Raise `not_found` for an item outside the scope of `caller`, as a local lookup does."""
        # Every scope can see directives, so with that default an item of unknown type passes this first check. The
        # second check has its real type and, for a note, its memory layer.
        if caller.can_see_item(item_type or "directive", validate_id(item_id)):
            fetched = origin.fetch_item(item_id, item_type, version_range)
            if caller.can_see_item(fetched.item.item_type, fetched.item.id, fetched.item.layer):
                return fetched
        raise self._resolver.build_not_found_error(item_id, item_type, caller)


def _build_copy_reply(install_reply: InstallReply) -> CopyReply:
    requested_item, *dependencies = install_reply.items
    reply = CopyReply(**msgspec.structs.asdict(requested_item), dependencies=dependencies)
    reply.status = "loaded"
    reply.warnings = install_reply.warnings
    if dependencies:
        reply.note = "it brought " + ", ".join(f"{item.id} {item.version}" for item in dependencies)
    return reply
