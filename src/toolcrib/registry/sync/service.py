"""Runs the steps of `toolcrib sync` in order."""

import asyncio
from collections.abc import Sequence

from toolcrib.errors import CribError, ErrorCode
from toolcrib.registry.grants_file import GrantsFileService
from toolcrib.registry.lock_file import LockFile
from toolcrib.registry.origins.factory import OriginFactory
from toolcrib.registry.replies import SyncReply
from toolcrib.registry.skill_links import SkillLinker
from toolcrib.registry.sync.restore import LockedItemRestorer
from toolcrib.registry.sync.run import SyncRun
from toolcrib.registry.sync.upgrades import LockedItemUpgrader
from toolcrib.toolbox.calls import Caller


class SyncService:
    def __init__(
        self,
        lock_file: LockFile,
        origins: OriginFactory,
        restorer: LockedItemRestorer,
        upgrader: LockedItemUpgrader,
        grants_files: GrantsFileService,
        skill_linker: SkillLinker,
    ) -> None:
        self._lock_file = lock_file
        self._origins = origins
        self._restorer = restorer
        self._upgrader = upgrader
        self._grants_files = grants_files
        self._skill_linker = skill_linker

    async def sync_project(
        self,
        caller: Caller,
        *,
        locked: bool = False,
        upgrade_ids: Sequence[str] | None = None,
        grants_path: str | None = None,
        link_skills: bool = False,
    ) -> SyncReply:
        """Make the project match its lock file. Only the user may cause this call.

        Args:
            locked: Report a problem unless every item is exactly as locked and was checked for blocks.
            upgrade_ids: The items to upgrade first. An empty sequence means all, and None means no upgrade.
            grants_path: A grants file whose approvals are imported.
            link_skills: Link the project's skills into the clients' skill directories.
        """
        run = SyncRun(self._origins, caller, is_strict=locked)
        saved_approvals = self._grants_files.read_approvals(grants_path) if grants_path else []
        self._grants_files.import_trust(saved_approvals)
        if upgrade_ids is not None:
            await self._upgrader.upgrade_items(run, upgrade_ids)
        if locked:
            self._require_lock_file()
        restored_entries = await self._restorer.restore_items(run)
        # The grants come before the report, which would otherwise list them as missing.
        run.warnings += await self._grants_files.import_grants(saved_approvals)
        self._restorer.report_restored_items(run, restored_entries)
        if not locked and upgrade_ids is None:
            await asyncio.to_thread(self._upgrader.report_directory_upgrades, run)

        self._skill_linker.remove_stale_links()
        created_links: list[str] = []
        if link_skills:
            created_links, link_warnings = self._skill_linker.create_links()
            run.warnings += link_warnings
        return SyncReply(
            ok=not run.problems,
            locked_count=len(self._lock_file.read_entries()),
            created_links=created_links,
            installed=run.installed,
            upgrades=run.upgrades,
            warnings=list(dict.fromkeys(run.warnings)),
            problems=run.problems,
        )

    def _require_lock_file(self) -> None:
        if not self._lock_file.path.exists():
            hint = "commit the one that `toolcrib install` writes; if nothing is installed, leave out `--locked`"
            raise CribError(ErrorCode.NOT_FOUND, f"there is no {self._lock_file.path}", hint)
