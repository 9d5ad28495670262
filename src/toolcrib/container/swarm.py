"""Wires the swarm."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from toolcrib.container.agents import AgentContainer
from toolcrib.container.base import singleton
from toolcrib.errors import require_extra
from toolcrib.json_types import JsonObject
from toolcrib.swarm.tools import register_claim_tools, register_task_tools, register_workspace_tools
from toolcrib.toolbox.calls import Caller

if TYPE_CHECKING:
    from toolcrib.swarm.assignment import AssignmentService
    from toolcrib.swarm.board import TaskBoard
    from toolcrib.swarm.board_store import BoardStore
    from toolcrib.swarm.claims import ClaimService
    from toolcrib.swarm.database import SwarmDatabase
    from toolcrib.swarm.fit_scoring import FitScorer
    from toolcrib.swarm.inline_runner import InlineTaskRunner
    from toolcrib.swarm.persona_scope import PersonaAuthorizer
    from toolcrib.swarm.personas import PersonaCatalog
    from toolcrib.swarm.posting import TaskPoster
    from toolcrib.swarm.service import SwarmService
    from toolcrib.swarm.task_waiter import TaskWaiter
    from toolcrib.swarm.toolkit import ToolkitService
    from toolcrib.swarm.web_search import WebSearchClient
    from toolcrib.swarm.worker import SwarmWorker
    from toolcrib.swarm.worker_table import WorkerTable
    from toolcrib.swarm.workspace import WorkspaceService
    from toolcrib.swarm.workspace_commands import WorkspaceCommandRunner
    from toolcrib.swarm.workspace_files import WorkspaceFiles


class SwarmContainer(AgentContainer):
    @singleton
    def swarm_database(self) -> SwarmDatabase:
        from toolcrib.swarm.database import SwarmDatabase

        return SwarmDatabase(self.settings)

    @singleton
    def board_store(self) -> BoardStore:
        from toolcrib.swarm.board_store import BoardStore

        return BoardStore(self.settings, self.swarm_database, self.project_directory)

    @singleton
    def task_board(self) -> TaskBoard:
        from toolcrib.swarm.board import TaskBoard

        return TaskBoard(self.board_store, self.project_directory)

    @singleton
    def worker_table(self) -> WorkerTable:
        from toolcrib.swarm.worker_table import WorkerTable

        return WorkerTable(self.board_store)

    @singleton
    def personas(self) -> PersonaCatalog:
        from toolcrib.swarm.personas import PersonaCatalog

        return PersonaCatalog(self.settings.home, self.project, self.project_key, self.approvals)

    @singleton
    def workspaces(self) -> WorkspaceService:
        from toolcrib.swarm.workspace import WorkspaceService

        return WorkspaceService(self.settings, self.project, self.project_key, self.approvals)

    @singleton
    def persona_authorizer(self) -> PersonaAuthorizer:
        from toolcrib.swarm.persona_scope import PersonaAuthorizer

        return PersonaAuthorizer(self.agents, self.personas, self.workspaces)

    @singleton
    def persona_toolkit(self) -> ToolkitService:
        from toolcrib.swarm.toolkit import ToolkitService

        return ToolkitService(self.settings, self.toolbox, self.resolver, lambda: self.search_service)

    @singleton
    def fit_scorer(self) -> FitScorer:
        from toolcrib.swarm.fit_scoring import FitScorer

        return FitScorer(self.settings)

    @singleton
    def task_poster(self) -> TaskPoster:
        from toolcrib.swarm.posting import TaskPoster
        from toolcrib.swarm.pruning import TaskPruner

        return TaskPoster(
            self.task_board,
            self.personas,
            self.persona_authorizer,
            self.persona_toolkit,
            self.workspaces,
            TaskPruner(self.settings, self.board_store, self.workspaces, self.project_table),
            get_fit_scorer=lambda: self.fit_scorer,
        )

    @singleton
    def swarm(self) -> SwarmService:
        from toolcrib.swarm.service import SwarmService

        return SwarmService(
            self.settings, self.task_board, self.worker_table, self.task_poster, self.personas, self.workspaces
        )

    @singleton
    def task_assignments(self) -> AssignmentService:
        from toolcrib.swarm.assignment import AssignmentService

        return AssignmentService(
            self.task_board,
            self.personas,
            self.persona_authorizer,
            self.persona_toolkit,
            self.workspaces,
            self.catalog,
            self.pipeline,
        )

    @singleton
    def task_claims(self) -> ClaimService:
        from toolcrib.swarm.claims import ClaimService

        return ClaimService(
            self.settings, self.task_board, self.personas, self.persona_authorizer, self.task_assignments
        )

    @singleton
    def inline_task_runner(self) -> InlineTaskRunner:
        from toolcrib.swarm.inline_runner import InlineTaskRunner

        return InlineTaskRunner(self.settings, self.task_board, self.task_poster, self.task_assignments)

    @singleton
    def task_waiter(self) -> TaskWaiter:
        from toolcrib.swarm.task_waiter import TaskWaiter

        return TaskWaiter(self.task_board, self.worker_table)

    @singleton
    def workspace_command_runner(self) -> WorkspaceCommandRunner:
        from toolcrib.swarm.workspace_commands import WorkspaceCommandRunner

        return WorkspaceCommandRunner(self.settings, self.project)

    @singleton
    def web_search_client(self) -> WebSearchClient:
        from toolcrib.swarm.web_search import WebSearchClient

        return WebSearchClient(self.settings)

    def open_workspace_files(self, caller: Caller) -> WorkspaceFiles:
        from toolcrib.swarm.workspace import get_caller_workspace
        from toolcrib.swarm.workspace_files import WorkspaceFiles

        return WorkspaceFiles(self.settings, self.project, get_caller_workspace(caller))

    def create_swarm_worker(
        self, report_status: Callable[[str], None], *, concurrency: int = 1, only_task_id: str | None = None
    ) -> SwarmWorker:
        from toolcrib.swarm.config import build_no_model_error, get_swarm_settings

        # Installing the extra would not help a user who has no model, so that error comes first.
        if not get_swarm_settings(self.settings).model:
            raise build_no_model_error(self.settings)
        with require_extra("swarm"):
            from toolcrib.swarm.worker import SwarmWorker

        return SwarmWorker(
            self.settings,
            self.swarm_database,
            self.task_board,
            self.worker_table,
            self.persona_authorizer,
            self.task_assignments,
            report_status=report_status,
            concurrency=concurrency,
            only_task_id=only_task_id,
        )

    def register_swarm_tools(self) -> None:
        register_task_tools(self.toolbox, lambda: self.swarm)
        register_claim_tools(self.toolbox, lambda: self.task_claims)
        register_workspace_tools(
            self.toolbox,
            open_files=self.open_workspace_files,
            get_command_runner=lambda: self.workspace_command_runner,
            get_web_search=lambda: self.web_search_client,
            get_toolkit=lambda: self.persona_toolkit,
        )

    def request_persona_approvals(self) -> None:
        if self._has_persona_directory():
            self.personas.load_custom_roster()

    def check_swarm_health(self) -> JsonObject:
        from toolcrib.swarm.config import get_swarm_settings

        problems = self.personas.load_custom_roster().list_problems() if self._has_persona_directory() else []
        return {"model": get_swarm_settings(self.settings).model or "none", "problems": problems}

    def _has_persona_directory(self) -> bool:
        """Most projects have none, and then the persona modules need not be imported."""
        return any(os.path.isdir(root / "agents") for root in (self.project / ".ai", self.settings.home))
