"""Selects the tools of a persona's toolkit that suit a request. Ranking can be slow, so call it in a thread.

A toolkit is the set of tools that a persona's file lists: workspace tools such as `shell`, and tools of the catalog.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec

from toolcrib.catalog.resolver import ItemResolver
from toolcrib.errors import CribError
from toolcrib.formatting import truncate_text
from toolcrib.json_types import JsonObject
from toolcrib.search.document import SearchDocument, SearchHit
from toolcrib.settings import Settings
from toolcrib.swarm.constants import COMMON_TOOLS, WORKSPACE_SCOPE, WORKSPACE_TOOLS
from toolcrib.toolbox.calls import Caller
from toolcrib.toolbox.schema_summary import describe_parameters
from toolcrib.toolbox.toolbox import Toolbox

if TYPE_CHECKING:
    from toolcrib.search.service import SearchService

# Typical requests for each workspace tool, which the ranking matches in addition to its description.
_SEARCH_PHRASES = {
    "web_search": ("Search online", "Research a topic", "Look up the latest news, documentation or advisories"),
    "shell": ("Run the tests or the build", "Scan, audit or check files", "Deploy, configure or back up"),
    "python": ("Calculate or analyse data", "Write and test a function or a script"),
    "read_file": ("Review, summarise or analyse a document, code or data",),
    "write_file": ("Write a function or a script", "Create, draft, edit or fix code, text or configuration"),
    "list_files": ("See what is in the project or folder",),
}
_STANDARD_TOOLS = frozenset([*WORKSPACE_TOOLS, *COMMON_TOOLS])
_MAX_RANKED_TOOLS = 5
_MAX_QUERY_LENGTH = 2000
# A tool that scores less than this fraction of the best score is not suggested.
_MIN_RELATIVE_SCORE = 0.6


class ToolkitEntry(msgspec.Struct, frozen=True):
    """A tool as it is offered to a model. It is stored in workflow steps."""

    id: str
    description: str
    schema: JsonObject

    def to_summary(self) -> JsonObject:
        """Return the tool in the form in which `search` shows it."""
        return {"id": self.id, "description": self.description, "parameters": describe_parameters(self.schema)}


class ToolkitService:
    def __init__(
        self,
        settings: Settings,
        toolbox: Toolbox,
        resolver: ItemResolver,
        get_search_service: Callable[[], SearchService],
    ) -> None:
        self._settings = settings
        self._toolbox = toolbox
        self._resolver = resolver
        self._get_search_service = get_search_service

    def suggest_tools(self, caller: Caller, task_text: str) -> list[str]:
        """Return the ids of the tools that a task probably needs or, if none matches, of all workspace tools."""
        scores = self._score_tools(caller, task_text)
        min_score = _MIN_RELATIVE_SCORE * max(scores.values(), default=0)
        suggested_ids = [tool_id for tool_id, score in scores.items() if score >= min_score]
        return suggested_ids or list_workspace_tools(caller)

    def search_tools(self, caller: Caller, query: str) -> list[ToolkitEntry]:
        return self.load_entries(caller, self._score_tools(caller, truncate_text(query, _MAX_QUERY_LENGTH)))

    def load_entries(self, caller: Caller, tool_ids: Iterable[str]) -> list[ToolkitEntry]:
        """Return an entry for each of `tool_ids`, omitting those that `caller` lacks or that fail to load."""
        entries = []
        for tool_id in dict.fromkeys(tool_ids):
            with suppress(CribError):
                tool = self._resolver.resolve_tool(tool_id, caller)
                entries.append(ToolkitEntry(tool_id, tool.description, {"type": "object", **tool.schema}))
        return entries

    def _score_tools(self, caller: Caller, query: str) -> dict[str, float]:
        """Return the scores of the toolkit's best tools by id, highest first."""
        hits = self._search_workspace_tools(caller, query)
        # The catalog is searched only if the toolkit names more than the standard tools.
        if not _STANDARD_TOOLS.issuperset(caller.tool_patterns):
            hits += self._search_catalog_tools(caller, query)
        hits.sort(key=lambda hit: -hit.score)
        return {hit.name: hit.score for hit in hits[:_MAX_RANKED_TOOLS]}

    def _search_workspace_tools(self, caller: Caller, query: str) -> list[SearchHit]:
        # Ranking imports NumPy, which listing or showing tasks does not need.
        from toolcrib.search.ranking import rank_documents

        tools = [self._toolbox.get(WORKSPACE_SCOPE, name) for name in list_workspace_tools(caller)]
        if not tools:
            return []
        documents = [
            SearchDocument(tool.name, tool.name, tool.description, phrases=_SEARCH_PHRASES[tool.name]) for tool in tools
        ]
        return list(rank_documents(self._settings, query, documents, _MAX_RANKED_TOOLS).hits)

    def _search_catalog_tools(self, caller: Caller, query: str) -> list[SearchHit]:
        search_service = self._get_search_service()
        search_service.sync_index()
        results = search_service.retrieve_hits(
            query, caller, ["tool"], _MAX_RANKED_TOOLS, accept_hit=lambda hit: hit.name not in _STANDARD_TOOLS
        )
        return results.hits


def list_workspace_tools(caller: Caller) -> list[str]:
    return [name for name in WORKSPACE_TOOLS if caller.can_use_tool(name)]
