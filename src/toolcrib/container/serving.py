"""Wires what a long-running server keeps between requests."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from toolcrib.container.base import singleton
from toolcrib.container.lifecycle import LifecycleContainer
from toolcrib.results.tools import register_handle_tools

if TYPE_CHECKING:
    from toolcrib.execution.tool_listing import ToolLister
    from toolcrib.http.tokens import TokenStore
    from toolcrib.results.result_store import ResultStore


class ServingContainer(LifecycleContainer):
    @singleton
    def result_store(self) -> ResultStore:
        from toolcrib.results.result_store import ResultStore

        return ResultStore(self.settings)

    @singleton
    def tokens(self) -> TokenStore:
        from toolcrib.http.tokens import TokenStore

        return TokenStore(self.settings, self.project_key)

    def create_tool_lister(
        self, patterns: Sequence[str], scope: str | None = None, reserved_names: Collection[str] = ()
    ) -> ToolLister:
        from toolcrib.execution.tool_listing import ToolLister

        return ToolLister(
            self.settings, self.catalog, self.resolver, self.signers, self.toolbox, patterns, scope, reserved_names
        )

    def register_result_tools(self) -> None:
        register_handle_tools(self.toolbox, lambda: self.result_store)
