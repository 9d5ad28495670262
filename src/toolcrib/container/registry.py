"""Wires publishing, installing, syncing and the connection to the registry."""

import asyncio
import hashlib
import os
from pathlib import Path
from typing import TYPE_CHECKING

from toolcrib.container.base import singleton
from toolcrib.container.lifecycle import LifecycleContainer
from toolcrib.items.models import ItemLocation
from toolcrib.json_types import JsonObject
from toolcrib.trust.signatures import ItemSignature

if TYPE_CHECKING:
    from toolcrib.registry.administration import RegistryAdministration
    from toolcrib.registry.confirmation import ChangeConfirmer
    from toolcrib.registry.connection import RegistryConnection
    from toolcrib.registry.dependencies import DependencyResolver
    from toolcrib.registry.grants_file import GrantsFileService
    from toolcrib.registry.install_checks import InstallChecker
    from toolcrib.registry.installer import ItemInstaller
    from toolcrib.registry.journal import InstallJournal
    from toolcrib.registry.lock_file import LockFiles
    from toolcrib.registry.origins.factory import OriginFactory
    from toolcrib.registry.publishing import ItemPublisher
    from toolcrib.registry.roster import RosterVerdict
    from toolcrib.registry.service import RegistryService
    from toolcrib.registry.skill_links import SkillLinker
    from toolcrib.registry.sync.service import SyncService
    from toolcrib.registry.withdrawal import ItemWithdrawer

_JOURNAL_KEY_LENGTH = 16


class RegistryContainer(LifecycleContainer):
    @singleton
    def registry(self) -> RegistryService:
        from toolcrib.registry.service import RegistryService

        return RegistryService(
            self.settings,
            self.resolver,
            self.reader,
            self.signers,
            self.registry_connection,
            self.item_origins,
            get_installer=lambda: self.installer,
            get_publisher=lambda: self.publisher,
            get_withdrawer=lambda: self.withdrawer,
        )

    @singleton
    def registry_connection(self) -> RegistryConnection:
        from toolcrib.registry.connection import RegistryConnection
        from toolcrib.registry.roster_cache import RosterCache

        roster_cache = RosterCache(Path(self._roster_cache_path))
        return RegistryConnection(self.settings, self.approvals, self.signers, roster_cache)

    @singleton
    def registry_administration(self) -> RegistryAdministration:
        from toolcrib.registry.administration import RegistryAdministration

        return RegistryAdministration(self.registry_connection, self.item_origins)

    @singleton
    def item_origins(self) -> OriginFactory:
        from toolcrib.registry.origins.factory import OriginFactory

        return OriginFactory(
            self.project,
            self.project_key,
            self.resolver,
            self.item_store,
            self.approvals,
            self.signers,
            self.registry_connection,
        )

    @singleton
    def lock_files(self) -> LockFiles:
        from toolcrib.registry.lock_file import LockFile

        return {
            "project": LockFile(self.project / ".ai", self.settings.state_directory),
            "user": LockFile(self.settings.home, self.settings.state_directory),
        }

    @singleton
    def dependency_resolver(self) -> DependencyResolver:
        from toolcrib.registry.dependencies import DependencyResolver

        return DependencyResolver(self.resolver, self.item_store)

    @singleton
    def install_checker(self) -> InstallChecker:
        from toolcrib.registry.install_checks import InstallChecker

        return InstallChecker(self.catalog, self.resolver, self.item_store, self.signers)

    @singleton
    def install_journal(self) -> InstallJournal:
        from toolcrib.registry.journal import InstallJournal

        return InstallJournal(self._get_journal_path(), self.catalog, self.item_store, self.lock_files)

    @singleton
    def installer(self) -> ItemInstaller:
        from toolcrib.registry.installer import ItemInstaller

        return ItemInstaller(
            self.catalog,
            self.lock_files,
            self.dependency_resolver,
            self.install_checker,
            self.install_journal,
            self.validator,
            self.signing,
            self.signers,
            self.approvals,
        )

    @singleton
    def change_confirmer(self) -> ChangeConfirmer:
        from toolcrib.registry.confirmation import ChangeConfirmer

        return ChangeConfirmer(self.approvals, self.authorizer)

    @singleton
    def publisher(self) -> ItemPublisher:
        from toolcrib.registry.publishing import ItemPublisher

        return ItemPublisher(
            self.resolver,
            self.item_store,
            self.validator,
            self.signers,
            self.lock_files,
            self.registry_connection,
            self.item_origins,
            self.dependency_resolver,
            self.change_confirmer,
            self.approvals,
        )

    @singleton
    def withdrawer(self) -> ItemWithdrawer:
        from toolcrib.registry.withdrawal import ItemWithdrawer

        return ItemWithdrawer(
            self.item_store, self.lifecycle, self.registry_connection, self.item_origins, self.change_confirmer
        )

    @singleton
    def grants_files(self) -> GrantsFileService:
        from toolcrib.registry.grants_file import GrantsFileService

        return GrantsFileService(
            self.settings,
            self.project,
            self.project_key,
            self.catalog,
            self.secrets,
            self.signers,
            self.approvals,
            self.authorizer,
            self.approval_service,
        )

    @singleton
    def skill_linker(self) -> SkillLinker:
        from toolcrib.registry.skill_links import SkillLinker

        return SkillLinker(self.project, self.catalog, self.signers)

    @singleton
    def sync_service(self) -> SyncService:
        from toolcrib.registry.sync.restore import LockedItemRestorer
        from toolcrib.registry.sync.service import SyncService
        from toolcrib.registry.sync.upgrades import LockedItemUpgrader

        lock_file = self.lock_files["project"]
        restorer = LockedItemRestorer(self.resolver, self.signers, self.approvals, self.install_checker, self.installer)
        upgrader = LockedItemUpgrader(lock_file, self.approvals, self.install_checker, self.installer)
        return SyncService(lock_file, self.item_origins, restorer, upgrader, self.grants_files, self.skill_linker)

    def get_registry_verdict(self, signature: ItemSignature) -> RosterVerdict:
        # Every tool call comes here, so a user who never joined a registry pays only for this system call.
        if not os.access(self._roster_cache_path, os.F_OK):
            return None
        return self.registry_connection.get_signature_verdict(signature)

    def remove_installation_record(self, location: ItemLocation) -> None:
        self.lock_files[location.space].remove_deleted_item(location.id, location.item_type)
        if location.item_type == "directive":
            self.skill_linker.remove_stale_links()

    def finish_interrupted_install(self) -> None:
        if self._get_journal_path().exists():
            self.install_journal.finish_interrupted_changes()

    async def check_registry_health(self) -> JsonObject:
        from toolcrib.registry.health import build_health_report

        return await asyncio.to_thread(build_health_report, self.settings, self.registry_connection, self.approvals)

    @singleton
    def _roster_cache_path(self) -> str:
        return str(self.settings.state_directory / "rosters.json")

    def _get_journal_path(self) -> Path:
        journal_key = hashlib.sha256(os.fsencode(self.directory_key)).hexdigest()[:_JOURNAL_KEY_LENGTH]
        return self.settings.state_directory / f"installing-{journal_key}.json"
