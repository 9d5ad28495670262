"""The composition root: every service of one project, each created on first use.

Only the adapters and `AsyncCrib` use a container. All other classes take their dependencies as constructor arguments.
"""

from pathlib import Path

from toolcrib.container.base import singleton
from toolcrib.container.clients import ClientContainer
from toolcrib.container.code_mode import CodeModeContainer
from toolcrib.container.dashboard import DashboardContainer
from toolcrib.container.registry import RegistryContainer
from toolcrib.container.sandbox import SandboxContainer
from toolcrib.container.swarm import SwarmContainer
from toolcrib.items.disk import recover_interrupted_write
from toolcrib.json_types import JsonObject
from toolcrib.lifecycle.tools import register_example_tools
from toolcrib.operations.dispatcher import Operations
from toolcrib.settings import Settings
from toolcrib.storage.files import recover_stale_lock, remove_temporary_file


class Container(
    SwarmContainer, RegistryContainer, ClientContainer, DashboardContainer, CodeModeContainer, SandboxContainer
):
    def __init__(self, project: Path, settings: Settings, *, watch: bool) -> None:
        super().__init__(project, settings, watch=watch)
        self._recover_stale_locks()
        self._register_builtin_tools()
        self.finish_interrupted_install()

    @singleton
    def operations(self) -> Operations:
        return Operations(
            self.catalog,
            self.resolver,
            self.pipeline,
            self.directives,
            get_reader=lambda: self.reader,
            get_search_service=lambda: self.search_service,
            get_lifecycle=lambda: self.lifecycle,
            get_registry=lambda: self.registry,
        )

    async def run_health_checks(self) -> JsonObject:
        """Return the sections of `toolcrib doctor`. Any entry in a section's `problems` makes the command fail."""
        return {
            "project": self.project_table.build_report(self.project_directory),
            "items": self.check_items_health(),
            "search": await self.check_search_health(),
            "sandbox": await self.check_sandbox_health(),
            "servers": self.check_servers_health(),
            "clients": await self.client_health_checker.build_report(),
            "registry": await self.check_registry_health(),
            "policy": self.check_policy_health(),
            "swarm": self.check_swarm_health(),
        }

    def _recover_stale_locks(self) -> None:
        """Clean up after a process that was killed while it held a lock."""
        for lock_file in self.settings.state_directory.glob("*.lock"):
            recover_stale_lock(
                lock_file, recover_interrupted_write if lock_file == self.items_lock_file else remove_temporary_file
            )

    def _register_builtin_tools(self) -> None:
        self.register_result_tools()
        register_example_tools(self.toolbox, self.resolver, lambda: self.item_checker)
        self.register_code_mode_tools()
        self.register_agent_tools()
        self.register_swarm_tools()
