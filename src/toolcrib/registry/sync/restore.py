"""Installs the items that the project's lock file pins and the project lacks. It never changes the lock file."""

import asyncio
from contextlib import suppress
from typing import NamedTuple

from toolcrib.catalog.item_store import StoredItem
from toolcrib.catalog.resolver import ItemResolver
from toolcrib.errors import CribError, ErrorCode
from toolcrib.items.parsing.parser import parse_item
from toolcrib.items.signature_line import detach_signature
from toolcrib.registry.account import TOKEN_VARIABLE, URL_VARIABLE
from toolcrib.registry.install_checks import InstallChecker, InstallTarget
from toolcrib.registry.installer import ItemInstaller
from toolcrib.registry.journal import ItemChange, ItemState
from toolcrib.registry.lock_file import LockEntry
from toolcrib.registry.origins.base import FetchedItem
from toolcrib.registry.origins.directory import DirectoryOrigin
from toolcrib.registry.origins.registry import find_latest_version
from toolcrib.registry.replies import AvailableUpgrade, RestoredItem
from toolcrib.registry.roster import build_blocked_error
from toolcrib.registry.schemas import Release
from toolcrib.registry.sync.run import LockedOrigin, SyncRun
from toolcrib.registry.versions import parse_version
from toolcrib.trust.approvals import ApprovalStore
from toolcrib.trust.signatures import verify_bundle
from toolcrib.trust.signers import SignerTrust


class RestoredEntry(NamedTuple):
    entry: LockEntry
    origin: LockedOrigin


class LockedItemRestorer:
    def __init__(
        self,
        resolver: ItemResolver,
        signers: SignerTrust,
        approvals: ApprovalStore,
        checker: InstallChecker,
        installer: ItemInstaller,
    ) -> None:
        self._resolver = resolver
        self._signers = signers
        self._approvals = approvals
        self._checker = checker
        self._installer = installer

    async def restore_items(self, run: SyncRun) -> list[RestoredEntry]:
        """Install the missing items of all origins in one transaction, and return them."""
        target = self._installer.read_target("project", run.caller)
        await asyncio.to_thread(_check_registry_entries, run, list(target.lock_entries.values()))
        failed_ids = {problem.id for problem in run.problems}
        entries = [entry for entry in target.lock_entries.values() if entry.id not in failed_ids]
        changes: list[ItemChange] = []
        restored_entries = []
        with run.open_origins(entries, at_locked_commit=True) as entries_by_origin:
            for origin, origin_entries in entries_by_origin.items():
                fetched_items = await asyncio.to_thread(self._fetch_missing_items, run, target, origin, origin_entries)
                with run.record_errors(origin.name):
                    changes += await self._installer.plan_changes(target, origin, fetched_items, require_trust=False)
                    restored_entries += [
                        RestoredEntry(target.lock_entries[fetched.key], origin) for fetched in fetched_items
                    ]
        await self._installer.apply_changes(target, [_keep_lock_entry(change) for change in changes])
        return restored_entries

    def report_restored_items(self, run: SyncRun, restored_entries: list[RestoredEntry]) -> None:
        """Add each item to `run.installed`, with any approval that it still needs."""
        for entry, origin in restored_entries:
            restored_item = RestoredItem(entry.id, entry.item_type, entry.version)
            # The lock file may lack the item's executor, which running the tool will report.
            with suppress(CribError):
                item = self._resolver.resolve_visible_item(entry.id, entry.item_type, "project", run.caller)
                restored_item.approval = self._installer.request_missing_approvals(origin, item)
            run.installed.append(restored_item)

    def _fetch_missing_items(
        self, run: SyncRun, target: InstallTarget, origin: LockedOrigin, entries: list[LockEntry]
    ) -> list[FetchedItem]:
        fetched_items = []
        for entry in entries:
            with run.record_errors(entry.id):
                existing = self._checker.find_existing_item(target, entry.key)
                if existing and _is_intact(existing, entry):
                    self._check_intact_item(run, entry, existing)
                else:
                    fetched_items.append(self._fetch_locked_item(run, target, origin, entry, existing))
        return fetched_items

    def _check_intact_item(self, run: SyncRun, entry: LockEntry, existing: StoredItem) -> None:
        """Check an item that is installed exactly as locked.

        Raise if it is blocked, or if its signer has left the team. Report it if it came from a team's registry and the
        user's registry does not list it, because a block on it would then go unnoticed.
        """
        if error := self._signers.get_block_error(parse_item(existing.bundle)):
            if error.code == ErrorCode.BLOCKED:
                raise error
            # The error for a former member names the signer, but not the item.
            raise CribError(error.code, f"{entry.id}: {error.message}", error.hint)
        is_from_team_registry = entry.source == "registry" and bool(entry.origin)
        if is_from_team_registry and not run.is_registry_unavailable and not run.registry.find_locked_release(entry):
            run.add_strict_problem(entry.id, _build_unchecked_error(entry))

    def _fetch_locked_item(
        self, run: SyncRun, target: InstallTarget, origin: LockedOrigin, entry: LockEntry, existing: StoredItem | None
    ) -> FetchedItem:
        if origin is run.registry and run.is_registry_unavailable:
            message = f"{entry.id} {entry.version} could not be fetched"
            raise CribError(ErrorCode.UNAVAILABLE, message, "restore access to the registry first")
        if existing:
            self._checker.require_unmodified(target, origin, existing)
        if isinstance(origin, DirectoryOrigin):
            self._approvals.require_approval(origin.build_fetch_request())
        fetched = origin.fetch_locked_item(entry)
        self._checker.require_installable(target, origin, fetched)
        return fetched


def _check_registry_entries(run: SyncRun, entries: list[LockEntry]) -> None:
    """Report the blocks, withdrawals and upgrades of the entries that came from the registry."""
    try:
        # This refreshes the cached list of members and blocks, which the project's own items may need too.
        run.registry.fetch_roster()
        for entry in entries:
            if entry.source == "registry" and (release := run.registry.find_locked_release(entry)):
                _report_release(run, entry, release)
    except CribError as error:
        run.is_registry_unavailable = True
        run.add_strict_problem(run.registry.name, error)


def _report_release(run: SyncRun, entry: LockEntry, release: Release) -> None:
    if release.state == "blocked":
        run.add_problem(entry.id, build_blocked_error(entry.id, release.version, release.reason))
    elif release.state == "withdrawn":
        run.warnings.append(f"{entry.id} {release.version} was withdrawn; the lock file keeps it working")
    listing = run.registry.get_listing(entry.id, entry.item_type)
    latest_version = find_latest_version(listing)
    if latest_version and parse_version(latest_version) > parse_version(release.version):
        in_range = find_latest_version(listing, entry.constraint) == latest_version
        run.upgrades.append(AvailableUpgrade(entry.id, entry.item_type, entry.version, latest_version, in_range))


def _is_intact(existing: StoredItem, entry: LockEntry) -> bool:
    """Return True if `existing` has the pinned content, and a signature that matches it."""
    unsigned_bundle, signature_line = detach_signature(existing.bundle)
    if not entry.matches_bundle(unsigned_bundle):
        return False
    return verify_bundle(unsigned_bundle, signature_line).signature is not None


def _keep_lock_entry(change: ItemChange) -> ItemChange:
    """Return `change` without its change to the lock file."""
    return ItemChange(change.id, change.item_type, change.before, ItemState(change.after.package, change.before.entry))


def _build_unchecked_error(entry: LockEntry) -> CribError:
    message = f"{entry.id} {entry.version} was not checked for blocks, as your registry does not show it"
    hint = (
        f"it was locked from {entry.origin}; run `toolcrib registry login`, or set {URL_VARIABLE} and {TOKEN_VARIABLE}"
    )
    return CribError(ErrorCode.NOT_FOUND, message, hint)
