"""Wires search."""

import asyncio
from abc import abstractmethod
from typing import TYPE_CHECKING

from toolcrib.container.base import singleton
from toolcrib.container.execution import ExecutionContainer
from toolcrib.json_types import JsonObject

if TYPE_CHECKING:
    from toolcrib.search.service import SearchService


class SearchContainer(ExecutionContainer):
    @property
    @abstractmethod
    def guide_tool_names(self) -> frozenset[str]:
        """The built-in tools that only explain Toolcrib, which search ranks last."""

    @singleton
    def search_service(self) -> SearchService:
        from toolcrib.search.hit_formatter import HitFormatter
        from toolcrib.search.index import SearchIndex, get_project_index_path
        from toolcrib.search.indexer import ItemIndexer
        from toolcrib.search.service import SearchService

        index = SearchIndex(self.settings, get_project_index_path(self.settings, self.directory_key))
        indexer = ItemIndexer(index, self.catalog, self.resolver, self.toolbox, self.project, self.project_directory)
        formatter = HitFormatter(self.catalog, self.toolbox, self.signers)
        return SearchService(index, indexer, formatter, self.catalog, self.toolbox, self.guide_tool_names)

    async def check_search_health(self) -> JsonObject:
        await asyncio.to_thread(self.search_service.sync_index)
        return self.search_service.index.get_status()
