"""Wires code mode."""

from typing import TYPE_CHECKING, cast

from toolcrib.container.search import SearchContainer
from toolcrib.runners.code.tools import register_code_tools
from toolcrib.toolbox.calls import CallContext

if TYPE_CHECKING:
    from toolcrib.runners.code.runner import CodeRunner
    from toolcrib.search.service import SearchService


class CodeModeContainer(SearchContainer):
    @property
    def code_runner(self) -> CodeRunner:
        """The same instance that runs saved workflows, so that `run_code` shares its workers and limits."""
        return cast("CodeRunner", self.get_runner_by_path("toolcrib.runners.code.runner:CodeRunner"))

    def get_search_service(self) -> SearchService:
        """`CodeRunner` takes this method, so that a program that does not search imports no search code."""
        return self.search_service

    def is_call_suspended(self, context: CallContext) -> bool:
        return self.code_runner.is_call_suspended(context)

    def register_code_mode_tools(self) -> None:
        register_code_tools(self.toolbox, lambda: self.code_runner)
