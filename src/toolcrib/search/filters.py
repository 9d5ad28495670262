"""Decides which hits a search returns. A filter is created for one query, and sees the hits in rank order."""

import re
from collections.abc import Set

from toolcrib.catalog.catalog import ItemCatalog
from toolcrib.search.document import HitPredicate, SearchHit, SearchResults
from toolcrib.toolbox.calls import Caller
from toolcrib.toolbox.toolbox import Toolbox

# A guide with a lower score does not count as a good match.
_MIN_GOOD_GUIDE_SCORE = 0.7
_GUIDE_KEYWORD = re.compile(r"guide|checklist|toolcrib", re.IGNORECASE)
# A word with an underscore or a hyphen, such as `final_checklist`.
_COMPOUND_ID = re.compile(r"\w+[_-][\w-]+")


class VisibilityFilter:
    """Accepts a hit that exists, is not shadowed, is in the scope of `caller` and passes `extra_condition`."""

    def __init__(
        self,
        catalog: ItemCatalog,
        toolbox: Toolbox,
        caller: Caller,
        extra_condition: HitPredicate | None,
        *,
        one_hit_per_item: bool,
    ) -> None:
        self._catalog = catalog
        self._toolbox = toolbox
        self._caller = caller
        self._extra_condition = extra_condition
        self._one_hit_per_item = one_hit_per_item
        # The key of each item's first hit, by owner and id. A deeper ranking presents that hit again, and it must pass.
        self._best_key_by_item: dict[tuple[str, str], str] = {}

    def accept_hit(self, hit: SearchHit) -> bool:
        if not self._is_visible(hit):
            return False
        if self._extra_condition and not self._extra_condition(hit):
            return False
        if not self._one_hit_per_item:
            return True
        owner = hit.payload.owner if hit.payload else ""
        return self._best_key_by_item.setdefault((owner, hit.name), hit.key) == hit.key

    def _is_visible(self, hit: SearchHit) -> bool:
        caller = self._caller
        if hit.payload is None:
            return caller.can_use_tool(hit.name) and self._toolbox.find_tool(caller.scopes, hit.name) is not None
        summary = hit.payload.summary
        if not caller.can_see_item(summary.item_type, hit.name, summary.layer):
            return False
        if summary.source == "registry":
            return True
        location = self._catalog.get_location_by_path(hit.payload.owner)
        # The first location of an id shadows the others.
        return location is not None and self._catalog.list_locations(location.id, location.item_type)[:1] == [location]


class GuideFilter:
    """Accepts at most one built-in guide, and ranks it last.

    The guides are about Markdown, directories and duplicates, as users' tools are, and would displace those tools.
    """

    def __init__(self, guide_ids: Set[str]) -> None:
        self._guide_ids = guide_ids
        self._best_guide_key: str | None = None

    def accept_hit(self, hit: SearchHit) -> bool:
        if hit.name not in self._guide_ids or not is_builtin_hit(hit):
            return True
        if self._best_guide_key is None:
            self._best_guide_key = hit.key
        return hit.key == self._best_guide_key

    def demote_guide(self, results: SearchResults, limit: int) -> SearchResults:
        """Move the accepted guide to the end of `results`, and keep the first `limit` hits."""
        hits = sorted(results.hits, key=lambda hit: hit.key == self._best_guide_key)[:limit]
        # A guide with a low score is not a good match, or it would suppress the note that no tool fits the query.
        eligible_keys = {
            hit.key for hit in hits if hit.key != self._best_guide_key or hit.score >= _MIN_GOOD_GUIDE_SCORE
        }
        return SearchResults(hits, results.search_type, results.good_match_keys & eligible_keys)


def is_guide_request(query: str, guide_ids: Set[str]) -> bool:
    """Return True if `query` asks for guides in general or names one of `guide_ids`."""
    return bool(_GUIDE_KEYWORD.search(query)) or not guide_ids.isdisjoint(_COMPOUND_ID.findall(query))


def is_builtin_hit(hit: SearchHit) -> bool:
    return hit.payload is None or hit.payload.summary.source == "builtin"
