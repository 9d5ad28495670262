"""The activity page: the run log and its totals, the upstream servers, and the size of the tool definitions."""

import asyncio
from typing import TypedDict, get_args

from starlette.responses import Response

from toolcrib.execution.run_log import TotalsColumn
from toolcrib.inspection.listing_size import measure_default_listing
from toolcrib.storage.pagination import build_keyset_page
from toolcrib.web.rendering import render_template
from toolcrib.web.routing import DASHBOARD_CALLER, RequestContext, Router

router = Router()
_PAGE_SIZE = 30
# This must match `MAX_FEED_ROWS` in static/regions.js.
_MAX_FEED_ROWS = 500
_CHART_HOUR_COUNT = 24
_TOP_TOOL_COUNT = 6


class _RunFilters(TypedDict):
    """The filters of the run log. They are both query parameters and keyword arguments of `RunLog`."""

    tool: str
    agent: str
    failed: bool


@router.get("/activity")
async def show_activity(context: RequestContext) -> Response:
    filters = _get_run_filters(context)
    before = context.get_position("before")
    runs = context.container.run_log.list_recent_runs(_PAGE_SIZE + 1, before=before, **filters)
    page = build_keyset_page(runs, _PAGE_SIZE, lambda run: run.id)
    summary = await _load_summary_variables(context)
    return render_template(
        "activity.html", runs=page.items, next_before=page.next_position, filters=filters, before=before, **summary
    )


@router.get("/activity/summary")
async def show_summary(context: RequestContext) -> Response:
    return render_template("activity_summary.html", **await _load_summary_variables(context))


@router.get("/activity/runs")
async def list_new_runs(context: RequestContext) -> Response:
    """Return the runs since `after`, newest first, for the feed: the table that the page extends as it polls."""
    run_log = context.container.run_log
    filters = _get_run_filters(context)
    runs = run_log.list_runs_after(context.get_position("after"), _MAX_FEED_ROWS, **filters)[::-1]
    if len(runs) == _MAX_FEED_ROWS:
        # The feed is further behind than the number of rows that it keeps, so it needs only the newest.
        runs = run_log.list_recent_runs(_MAX_FEED_ROWS, **filters)
    return render_template("run_rows.html", runs=runs)


def _get_run_filters(context: RequestContext) -> _RunFilters:
    return _RunFilters(
        tool=context.get_text("tool"), agent=context.get_text("agent"), failed=context.get_flag("failed")
    )


async def _load_summary_variables(context: RequestContext) -> dict[str, object]:
    container = context.container
    order_by = context.get_choice("order_by", get_args(TotalsColumn))

    def read_totals_and_servers() -> dict[str, object]:
        return {
            "hours": container.run_log.get_totals_by_hour(_CHART_HOUR_COUNT),
            "tools": container.run_log.get_totals_by_tool(_TOP_TOOL_COUNT, order_by),
            "servers": container.server_status.list_server_statuses(),
        }

    return await asyncio.to_thread(read_totals_and_servers) | {
        "order_by": order_by,
        "default_listing": measure_default_listing(),
        "full_listing": await container.full_listing_meter.get_latest_size(DASHBOARD_CALLER),
    }
