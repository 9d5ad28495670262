"""The catalog: every item by id, and search."""

import asyncio

import msgspec
from starlette.responses import Response

from toolcrib.inspection.catalog_browser import BUILTIN_TAB, CATALOG_TABS, CatalogEntry
from toolcrib.items.models import ITEM_TYPES
from toolcrib.search.replies import SearchReply, SearchReplyItem
from toolcrib.web.rendering import render_template
from toolcrib.web.routing import RequestContext, Router

router = Router()
_PAGE_SIZE = 30
_MAX_PREFIX_MATCHES = 5
_MAX_SEARCH_HITS = 20


@router.get("/")
async def show_catalog(context: RequestContext) -> Response:
    tab = context.get_choice("tab", CATALOG_TABS)
    offset = context.get_position("start")
    if query := context.get_text("q"):
        return await _show_search_results(context, tab, query)
    browser = context.container.catalog_browser
    page = await asyncio.to_thread(browser.list_entries, tab, offset, _PAGE_SIZE)
    counts = await asyncio.to_thread(browser.count_items_by_tab)
    return render_template(
        "catalog.html", tab=tab, query="", entries=page.items, counts=counts, page=page, page_size=_PAGE_SIZE
    )


async def _show_search_results(context: RequestContext, tab: str, query: str) -> Response:
    # Search matches whole words, but a user who is still typing has entered only a prefix.
    browser = context.container.catalog_browser
    prefix_matches = await asyncio.to_thread(browser.find_by_prefix, tab, query, _MAX_PREFIX_MATCHES)
    item_type = tab if tab in ITEM_TYPES else None
    reply = await context.call_operation("search", query=query, item_type=item_type, limit=_MAX_SEARCH_HITS)
    results = msgspec.convert(reply, SearchReply)
    listed_keys = {(entry.id, entry.item_type) for entry in prefix_matches}
    hits = [hit for hit in results.items if (hit.id, hit.item_type) not in listed_keys]
    if tab == BUILTIN_TAB:
        hits = [hit for hit in hits if hit.source == "builtin"]
    entries = [*prefix_matches, *map(_convert_hit, hits)]
    # The search adds a note if no item matches well.
    is_weak = results.note is not None and not prefix_matches
    return render_template("catalog.html", tab=tab, query=query, entries=entries, is_weak=is_weak)


def _convert_hit(hit: SearchReplyItem) -> CatalogEntry:
    description = hit.passage or hit.description
    return CatalogEntry(hit.id, hit.item_type, hit.source, description, hit.status, hit.tool_type, hit.shadows)
