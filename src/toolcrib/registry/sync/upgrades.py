"""Installs newer versions of the project's locked items, and finds those in directories and repositories."""

import asyncio
from collections.abc import Sequence

from toolcrib.errors import CribError, ErrorCode
from toolcrib.registry.install_checks import InstallChecker, InstallTarget
from toolcrib.registry.installer import ItemInstaller
from toolcrib.registry.lock_file import LockEntry, LockFile
from toolcrib.registry.origins.base import FetchedItem
from toolcrib.registry.origins.directory import DirectoryOrigin
from toolcrib.registry.origins.registry import RegistryOrigin, find_latest_version
from toolcrib.registry.replies import AvailableUpgrade
from toolcrib.registry.sync.run import LockedOrigin, SyncRun
from toolcrib.registry.versions import parse_version
from toolcrib.trust.approvals import ApprovalStore

_SHORT_COMMIT_LENGTH = 12


class LockedItemUpgrader:
    def __init__(
        self, lock_file: LockFile, approvals: ApprovalStore, checker: InstallChecker, installer: ItemInstaller
    ) -> None:
        self._lock_file = lock_file
        self._approvals = approvals
        self._checker = checker
        self._installer = installer

    async def upgrade_items(self, run: SyncRun, item_ids: Sequence[str]) -> None:
        """Upgrade `item_ids`, or all items if it is empty, within the range or git ref that each was installed with."""
        entries = list(self._lock_file.read_entries().values())
        if unknown_ids := set(item_ids) - {entry.id for entry in entries}:
            message = f"{min(unknown_ids)} is not in the lock file"
            raise CribError(ErrorCode.NOT_FOUND, message, "`toolcrib install` adds it")
        if item_ids:
            entries = [entry for entry in entries if entry.id in item_ids]
        with run.open_origins(entries, at_locked_commit=False) as entries_by_origin:
            for origin, origin_entries in entries_by_origin.items():
                if isinstance(origin, DirectoryOrigin):
                    self._approvals.require_approval(origin.build_fetch_request())
                # The previous origin's install has changed the lock file.
                target = self._installer.read_target("project", run.caller)
                fetched_items = await asyncio.to_thread(self._fetch_upgrades, run, target, origin, origin_entries)
                with run.record_errors(", ".join(fetched.item.id for fetched in fetched_items)):
                    reply = await self._installer.install_items(target, origin, fetched_items, run_examples=True)
                    run.installed += reply.items
                    run.warnings += reply.warnings

    def report_directory_upgrades(self, run: SyncRun) -> None:
        """Add the upgrades in the directories and repositories that the user has already approved. This blocks."""
        # An entry whose ref is a commit has no upgrade.
        entries = [
            entry
            for entry in self._lock_file.read_entries().values()
            if not entry.commit or entry.constraint != entry.commit
        ]
        with run.open_origins(entries, at_locked_commit=False) as entries_by_origin:
            for origin, origin_entries in entries_by_origin.items():
                if isinstance(origin, DirectoryOrigin) and self._approvals.is_approved(origin.build_fetch_request()):
                    try:
                        run.upgrades += _list_directory_upgrades(origin, origin_entries)
                    except CribError as error:
                        run.warnings.append(f"{origin.name} was not checked for upgrades: {error.message}")

    def _fetch_upgrades(
        self, run: SyncRun, target: InstallTarget, origin: LockedOrigin, entries: list[LockEntry]
    ) -> list[FetchedItem]:
        fetched_items = []
        for entry in entries:
            with run.record_errors(entry.id):
                if isinstance(origin, RegistryOrigin) and not _has_registry_upgrade(origin, entry):
                    continue
                fetched = origin.fetch_item(entry.id, entry.item_type, entry.constraint or None)
                if fetched.lock_entry and fetched.lock_entry.digest != entry.digest:
                    self._checker.require_installable(target, origin, fetched)
                    fetched_items.append(fetched)
        return fetched_items


def _has_registry_upgrade(registry: RegistryOrigin, entry: LockEntry) -> bool:
    # This raises if the registry lacks the locked content, because the same id may then be an unrelated item.
    release = registry.get_locked_release(entry)
    version = find_latest_version(registry.get_listing(entry.id, entry.item_type), entry.constraint)
    if version is None:
        return False
    return parse_version(version) > parse_version(release.version) or release.state == "blocked"


def _list_directory_upgrades(origin: DirectoryOrigin, entries: list[LockEntry]) -> list[AvailableUpgrade]:
    upgrades = []
    for entry in entries:
        latest_entry = origin.find_latest_entry(entry)
        if latest_entry and latest_entry.digest != entry.digest:
            latest = f"{latest_entry.version} at {latest_entry.commit[:_SHORT_COMMIT_LENGTH] or origin.name}"
            upgrades.append(AvailableUpgrade(entry.id, entry.item_type, entry.version, latest, in_range=True))
    return upgrades
