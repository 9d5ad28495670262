"""Searches the items and the registered tools of a project."""

import sqlite3
from collections import deque
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from toolcrib.catalog.catalog import ItemCatalog
from toolcrib.errors import CribError
from toolcrib.items.models import ItemLocation
from toolcrib.search.document import ExternalDocument, HitPredicate, SearchResults
from toolcrib.search.filters import GuideFilter, VisibilityFilter, is_builtin_hit, is_guide_request
from toolcrib.search.hit_formatter import HitFormatter
from toolcrib.search.index import SearchIndex
from toolcrib.search.indexer import ItemIndexer, ProgressCallback
from toolcrib.search.item_documents import GROUPS_BY_ITEM_TYPE, RUNTIME_GROUP
from toolcrib.search.replies import WEAK_RESULTS_NOTE, SearchReply
from toolcrib.toolbox.calls import Caller
from toolcrib.toolbox.toolbox import Toolbox

_MAX_RECENT_SEARCHES = 8
_CREATE_TOOL_NOTE = "If none will do, make a tool: see `help`, topic `writing-tools`."


class _RecentSearch(NamedTuple):
    agent_id: str | None
    query: str
    # The tools whose run would be recorded as a usage of `query`.
    document_key_by_tool: dict[str, str]


class SearchService:
    """The entry point of `search`. Its methods may block for seconds, so call them in a thread."""

    def __init__(
        self,
        index: SearchIndex,
        indexer: ItemIndexer,
        formatter: HitFormatter,
        catalog: ItemCatalog,
        toolbox: Toolbox,
        guide_tool_names: frozenset[str],
    ) -> None:
        self.index = index
        self._indexer = indexer
        self._formatter = formatter
        self._catalog = catalog
        self._toolbox = toolbox
        self._guide_tool_names = guide_tool_names
        self._recent_searches: deque[_RecentSearch] = deque(maxlen=_MAX_RECENT_SEARCHES)

    def search_items(
        self,
        query: str,
        caller: Caller,
        item_type: str | None = None,
        limit: int = 5,
        *,
        include_local: bool = True,
        external_documents: Sequence[ExternalDocument] = (),
    ) -> SearchReply:
        """Return the reply of `search`. `external_documents` come from a registry, and each must have a payload."""
        self.sync_index()
        groups = self._select_groups(query, item_type) if include_local else []
        if is_guide_request(query, self._guide_ids):
            results = self.retrieve_hits(query, caller, groups, limit, external_documents=external_documents)
        else:
            guide_filter = GuideFilter(self._guide_ids)
            results = self.retrieve_hits(
                query,
                caller,
                groups,
                # With only one hit, a guide could not be demoted.
                max(limit, 2),
                accept_hit=guide_filter.accept_hit,
                external_documents=external_documents,
            )
            results = guide_filter.demote_guide(results, limit)
        self._recent_searches.append(_RecentSearch(caller.agent, query, _get_recordable_tools(results)))
        return SearchReply(
            items=[self._formatter.format_hit(hit, caller) for hit in results.hits],
            search_type=results.search_type,
            note=_build_weak_results_note(caller) if results.is_weak else None,
        )

    def retrieve_hits(
        self,
        query: str,
        caller: Caller,
        groups: Collection[str],
        limit: int,
        *,
        accept_hit: HitPredicate | None = None,
        external_documents: Sequence[ExternalDocument] = (),
        one_hit_per_item: bool = True,
    ) -> SearchResults:
        """Return the best hits that `caller` may see and `accept_hit` accepts, as of the last `sync_index`."""
        # A search that finds the index corrupt recreates it empty. In that case, refill it and search once more.
        for is_retry in (False, True):
            if is_retry:
                self.sync_index()
            hit_filter = VisibilityFilter(
                self._catalog, self._toolbox, caller, accept_hit, one_hit_per_item=one_hit_per_item
            )
            results = self.index.search_documents(
                query, limit, groups=groups, accept_hit=hit_filter.accept_hit, external_documents=external_documents
            )
            if not self._indexer.was_index_recreated():
                break
        return results

    def record_successful_run(self, tool_id: str, caller: Caller) -> None:
        """If a recent search by the same agent returned `tool_id`, boost that tool for similar queries."""
        for search in reversed(list(self._recent_searches)):
            if search.agent_id == caller.agent and tool_id in search.document_key_by_tool:
                # The tool has already run, and a full disk here must not lose its result.
                with suppress(OSError, sqlite3.Error, CribError):
                    self.index.record_usage(search.query, search.document_key_by_tool.pop(tool_id))
                return

    def sync_index(self, report_progress: ProgressCallback | None = None) -> None:
        self._indexer.sync_index(report_progress)

    def list_backlinks(self, item_id: str) -> list[tuple[str, ItemLocation]]:
        """Return the link type and the note for each link to `item_id`."""
        self.sync_index()
        return self._indexer.list_backlinks(item_id)

    def close(self) -> None:
        self._indexer.close()
        self.index.close()

    @cached_property
    def _guide_ids(self) -> frozenset[str]:
        builtin_directives = self._catalog.list_locations(None, "directive", "builtin")
        return self._guide_tool_names | {location.id for location in builtin_directives}

    def _select_groups(self, query: str, item_type: str | None) -> list[str]:
        """Return the groups of `item_type`. Include runtimes only if `query` mentions them or is a tool's id."""
        groups = [group for name, names in GROUPS_BY_ITEM_TYPE.items() if item_type in (None, name) for group in names]
        if "tool" in groups and ("runtime" in query.lower() or self._catalog.list_locations(query.strip(), "tool")):
            groups.append(RUNTIME_GROUP)
        return groups


def _get_recordable_tools(results: SearchResults) -> dict[str, str]:
    """Return the document key of each tool in `results`, by id.

    Built-in tools in weak results are excluded. They only fill the list, and are run for unrelated reasons: `remember`
    after a search for "send an email" does not show that it sends email.
    """
    return {
        hit.name: hit.key
        for hit in results.hits
        if hit.group == "tool" and not (results.is_weak and is_builtin_hit(hit))
    }


def _build_weak_results_note(caller: Caller) -> str:
    if "create" in caller.actions:
        return f"{WEAK_RESULTS_NOTE} {_CREATE_TOOL_NOTE}"
    return WEAK_RESULTS_NOTE
