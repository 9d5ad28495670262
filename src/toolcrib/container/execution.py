"""Wires what every tool call needs: the catalog, trust, the pipeline and the runners."""

import inspect
from abc import ABC, abstractmethod
from annotationlib import Format
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Literal

from toolcrib.catalog.catalog import ItemCatalog
from toolcrib.catalog.resolver import ItemResolver
from toolcrib.container.base import BaseContainer, singleton
from toolcrib.errors import CribError
from toolcrib.execution.authorizer import ToolAuthorizer
from toolcrib.execution.confirmation import CallConfirmer
from toolcrib.execution.pipeline import ExecutionPipeline
from toolcrib.execution.run_log import RunLog
from toolcrib.execution.runner import ToolRunner
from toolcrib.items.models import Item
from toolcrib.items.spaces import find_main_worktree
from toolcrib.items.tool_types.spec import get_tool_spec
from toolcrib.secrets.store import SecretStore
from toolcrib.settings import Settings
from toolcrib.storage.errors import translate_storage_errors
from toolcrib.toolbox.calls import CallContext
from toolcrib.toolbox.toolbox import Toolbox
from toolcrib.trust.approvals import ApprovalStore
from toolcrib.trust.projects import ProjectTable
from toolcrib.trust.signatures import ItemSignature
from toolcrib.trust.signers import SignerTrust

if TYPE_CHECKING:
    from toolcrib.execution.approval_service import ApprovalService
    from toolcrib.runners.path_containment import PathContainment


class ExecutionContainer(BaseContainer, ABC):
    """The abstract methods are callbacks into features, which the container of each feature implements."""

    def __init__(self, project: Path, settings: Settings, *, watch: bool) -> None:
        """With `watch`, the catalog follows file changes instead of rescanning for each operation."""
        super().__init__(project, settings)
        self._watch = watch
        # The directory's identity is read now, so that a later move is detected.
        with translate_storage_errors():
            self.project_directory = self.project_table.resolve_directory(project)
            # It differs from `project_directory` if the project is a git worktree.
            self.main_project_directory = self.project_directory
            if (main_path := find_main_worktree(project)) != project:
                self.main_project_directory = self.project_table.resolve_directory(main_path)
        # Keys of stored state, which survive a move. Git worktrees share `project_key`, but not `directory_key`.
        self.project_key = self.main_project_directory.key
        self.directory_key = self.project_directory.key
        self.items_lock_file = settings.state_directory / "items.lock"

    @abstractmethod
    def check_project_policy(self, context: CallContext, tool_ids: Sequence[str]) -> None:
        """Raise if the project's policy denies the call."""

    @abstractmethod
    def get_registry_verdict(self, signature: ItemSignature) -> Literal[True] | CribError | None:
        """Return True if the team's registry vouches for `signature`, an error if it rejects it, and otherwise None."""

    @abstractmethod
    def request_persona_approvals(self) -> None:
        """Add a pending request for each persona file that is not approved."""

    @abstractmethod
    def is_call_suspended(self, context: CallContext) -> bool:
        """Return True if the call would resume a suspended code mode run."""

    @singleton
    def project_table(self) -> ProjectTable:
        return ProjectTable(self.settings)

    @singleton
    def catalog(self) -> ItemCatalog:
        return ItemCatalog(
            self.project,
            self.settings.home,
            watch=self._watch,
            check_project=self.project_directory.require_present,
        )

    @singleton
    def toolbox(self) -> Toolbox:
        return Toolbox()

    @singleton
    def secrets(self) -> SecretStore:
        return SecretStore(self.settings, self.project)

    @singleton
    def approvals(self) -> ApprovalStore:
        return ApprovalStore(
            self.settings,
            self.main_project_directory,
            is_narrower_path=lambda granted, requested: self.path_containment.is_narrower(granted, requested),
        )

    @singleton
    def path_containment(self) -> PathContainment:
        from toolcrib.runners.path_containment import PathContainment

        return PathContainment(self.settings, self.project_directory.path)

    @singleton
    def signers(self) -> SignerTrust:
        return SignerTrust(self.settings, self.approvals, self.get_registry_verdict)

    @singleton
    def run_log(self) -> RunLog:
        return RunLog(self.settings, self.directory_key)

    @singleton
    def resolver(self) -> ItemResolver:
        return ItemResolver(self.settings, self.catalog, self.toolbox, self.get_runner)

    @singleton
    def authorizer(self) -> ToolAuthorizer:
        return ToolAuthorizer(
            self.project_directory,
            self.project_key,
            self.resolver,
            self.signers,
            self.approvals,
            self.secrets,
            self.get_runner,
        )

    @singleton
    def approval_service(self) -> ApprovalService:
        from toolcrib.execution.approval_service import ApprovalService

        return ApprovalService(
            self.settings,
            self.approvals,
            self.authorizer,
            self.catalog,
            self.resolver,
            self.get_runner,
            self.request_persona_approvals,
        )

    @singleton
    def pipeline(self) -> ExecutionPipeline:
        return ExecutionPipeline(
            self.settings,
            self.catalog,
            self.resolver,
            self.authorizer,
            CallConfirmer(self.authorizer, self.approvals),
            self.secrets,
            self.run_log,
            self.get_runner,
            self.check_project_policy,
            self.is_call_suspended,
        )

    def get_runner(self, tool: Item) -> ToolRunner:
        spec = get_tool_spec(tool)
        return self.get_runner_by_path(spec.runner_by_executor.get(tool.manifest.executor, spec.runner))

    def get_runner_by_path(self, import_path: str) -> ToolRunner:
        """Return the one instance of the runner class `module:Class`.

        Each constructor parameter receives the container's attribute of the same name, so a new tool type needs no
        wiring here.
        """
        runner: ToolRunner | None = vars(self).get(import_path)
        if runner is not None:
            return runner
        runner_class: type[ToolRunner] = resolve_name(import_path)
        dependencies = {name: getattr(self, name) for name in _list_constructor_parameters(runner_class)}
        return self.cache_service(import_path, runner_class(**dependencies))


def _list_constructor_parameters(runner_class: type[ToolRunner]) -> list[str]:
    # An annotation may name a class that is imported only for type checking.
    return list(inspect.signature(runner_class, annotation_format=Format.FORWARDREF).parameters)
