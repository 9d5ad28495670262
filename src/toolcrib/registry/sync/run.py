"""The state that the steps of one `toolcrib sync` share."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager

from toolcrib.errors import CribError, ErrorCode
from toolcrib.registry.lock_file import LockEntry
from toolcrib.registry.origins.directory import DirectoryOrigin, DirectorySource
from toolcrib.registry.origins.factory import OriginFactory
from toolcrib.registry.origins.registry import RegistryOrigin
from toolcrib.registry.replies import AvailableUpgrade, InstalledItem, RestoredItem, SyncProblem
from toolcrib.toolbox.calls import Caller
from toolcrib.trust.approvals import ApprovalRequiredError

# The origins that a lock file can name.
type LockedOrigin = RegistryOrigin | DirectoryOrigin


class SyncRun:
    """Collects the results of one sync.

    If `is_strict`, local changes and items that could not be checked for blocks are problems instead of warnings.
    """

    def __init__(self, origins: OriginFactory, caller: Caller, *, is_strict: bool) -> None:
        self._origins = origins
        self.caller = caller
        self.is_strict = is_strict
        self.registry = origins.create_registry_origin()
        self.is_registry_unavailable = False
        self.installed: list[InstalledItem | RestoredItem] = []
        self.upgrades: list[AvailableUpgrade] = []
        self.warnings: list[str] = []
        self.problems: list[SyncProblem] = []

    @contextmanager
    def open_origins(
        self, entries: Iterable[LockEntry], *, at_locked_commit: bool
    ) -> Iterator[dict[LockedOrigin, list[LockEntry]]]:
        """Yield `entries` grouped by origin, so that each repository is fetched once."""
        directories: dict[DirectorySource, DirectoryOrigin] = {}
        entries_by_origin: dict[LockedOrigin, list[LockEntry]] = {}
        with ExitStack() as stack:
            for entry in entries:
                origin: LockedOrigin = self.registry
                if entry.source != "registry":
                    commit = entry.commit if at_locked_commit else ""
                    source = DirectorySource(entry.source, entry.origin, entry.constraint, commit)
                    if source not in directories:
                        directory = self._origins.create_directory_origin(source)
                        directories[source] = stack.enter_context(closing(directory))
                    origin = directories[source]
                entries_by_origin.setdefault(origin, []).append(entry)
            yield entries_by_origin

    @contextmanager
    def record_errors(self, subject: str) -> Iterator[None]:
        """Record an error in the `with` body, so that the other items are synced. A missing approval propagates."""
        try:
            yield
        except ApprovalRequiredError:
            raise
        except CribError as error:
            # The item on disk has local changes, or is a different item with the same id.
            if error.code == ErrorCode.EXISTS:
                self.add_strict_problem(subject, error)
            else:
                self.add_problem(subject, error)

    def add_problem(self, subject: str, error: CribError) -> None:
        self.problems.append(SyncProblem(id=subject, **error.to_dict()))

    def add_strict_problem(self, subject: str, error: CribError) -> None:
        """Record `error` as a problem if the sync is strict, and otherwise as a warning."""
        if self.is_strict:
            self.add_problem(subject, error)
        else:
            self.warnings.append(f"{error.message}; {error.hint}")
