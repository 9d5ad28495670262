"""Wires reading, validating and changing items."""

from abc import abstractmethod
from typing import TYPE_CHECKING

from toolcrib.container.base import singleton
from toolcrib.container.search import SearchContainer
from toolcrib.items.models import ItemLocation
from toolcrib.json_types import JsonObject
from toolcrib.operations.directives import DirectiveService

if TYPE_CHECKING:
    from toolcrib.catalog.history import VersionHistory
    from toolcrib.catalog.item_store import ItemStore
    from toolcrib.lifecycle.checks import ItemChecker
    from toolcrib.lifecycle.memory_secrets import MemorySecretChecker
    from toolcrib.lifecycle.reader import ItemReader
    from toolcrib.lifecycle.service import LifecycleService
    from toolcrib.lifecycle.signing import ItemSigningService
    from toolcrib.lifecycle.validation import ItemValidator
    from toolcrib.lifecycle.versions import VersionService


class LifecycleContainer(SearchContainer):
    @abstractmethod
    def remove_installation_record(self, location: ItemLocation) -> None:
        """Remove a deleted item from the lock file and from the clients' skill directories."""

    @singleton
    def reader(self) -> ItemReader:
        from toolcrib.lifecycle.reader import ItemReader

        return ItemReader(
            self.catalog,
            self.toolbox,
            self.resolver,
            self.signers,
            self.get_runner,
            list_backlinks=lambda note_id: self.search_service.list_backlinks(note_id),
        )

    @singleton
    def directives(self) -> DirectiveService:
        return DirectiveService(self.resolver, self.signers, self.run_log)

    @singleton
    def version_history(self) -> VersionHistory:
        from toolcrib.catalog.history import VersionHistory

        return VersionHistory(self.settings)

    @singleton
    def item_store(self) -> ItemStore:
        from toolcrib.catalog.item_store import ItemStore

        return ItemStore(
            self.settings, self.project_directory, self.catalog, self.version_history, self.items_lock_file
        )

    @singleton
    def version_service(self) -> VersionService:
        from toolcrib.lifecycle.versions import VersionService

        return VersionService(self.item_store)

    @singleton
    def validator(self) -> ItemValidator:
        from toolcrib.lifecycle.validation import ItemValidator

        return ItemValidator(self.catalog, self.resolver)

    @singleton
    def item_checker(self) -> ItemChecker:
        from toolcrib.lifecycle.checks import ItemChecker

        return ItemChecker(self.catalog, self.resolver, self.validator, self.signers, self.authorizer, self.pipeline)

    @singleton
    def memory_secret_checker(self) -> MemorySecretChecker:
        from toolcrib.lifecycle.memory_secrets import MemorySecretChecker

        return MemorySecretChecker(self.project, self.catalog, self.item_store, self.secrets)

    @singleton
    def signing(self) -> ItemSigningService:
        from toolcrib.lifecycle.signing import ItemSigningService

        return ItemSigningService(
            self.item_store,
            self.resolver,
            self.validator,
            self.signers,
            self.approvals,
            self.authorizer,
            self.pipeline,
            self.get_runner,
            self.memory_secret_checker,
        )

    @singleton
    def lifecycle(self) -> LifecycleService:
        from toolcrib.lifecycle.service import LifecycleService

        return LifecycleService(
            self.catalog,
            self.item_store,
            self.resolver,
            self.signers,
            self.approvals,
            self.authorizer,
            self.signing,
            on_item_deleted=self.remove_installation_record,
        )

    def check_items_health(self) -> JsonObject:
        problems = self.item_checker.list_load_failures()
        return {"project": str(self.project), "count": len(self.catalog.list_locations()), "problems": problems}
