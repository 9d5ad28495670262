"""The pending approval requests, and what the user has approved."""

import asyncio
import hashlib
from collections import defaultdict

from starlette.responses import JSONResponse, Response

from toolcrib.operations.approval_choices import apply_option, list_options
from toolcrib.storage.pagination import build_offset_page
from toolcrib.trust.approvals import ApprovalRecord
from toolcrib.trust.decisions import ApprovalRequest
from toolcrib.web.rendering import render_template
from toolcrib.web.routing import RequestContext, Router, build_change_response

router = Router()
_MAX_REQUEST_CARDS = 20
_PAGE_SIZE = 50


@router.get("/approvals")
async def show_approvals(context: RequestContext) -> Response:
    offset = context.get_position("start")
    pending_requests = await _list_pending_requests(context)
    # The approvals are not counted. One extra record shows whether a next page exists.
    records = context.container.approval_service.list_records(approved=True, offset=offset, limit=_PAGE_SIZE + 1)
    page = build_offset_page(records[:_PAGE_SIZE], offset, offset + len(records))
    return render_template(
        "approvals.html",
        request_cards=context.build_request_cards(pending_requests[:_MAX_REQUEST_CARDS]),
        pending_count=len(pending_requests),
        fingerprint=_compute_fingerprint(pending_requests),
        approval_groups=_group_by_subject(page.items),
        page=page,
        page_size=_PAGE_SIZE,
    )


@router.get("/approvals/pending")
async def summarize_pending_requests(context: RequestContext) -> Response:
    """Return the count of pending requests, and a fingerprint that changes with them. Every open page polls this."""
    requests = await _list_pending_requests(context)
    return JSONResponse({"count": len(requests), "fingerprint": _compute_fingerprint(requests)})


@router.post("/approvals/approve")
async def approve_request(context: RequestContext) -> Response:
    request = await _get_displayed_request(context)
    approval_service = context.container.approval_service
    options = {option.choice: option for option in list_options(approval_service, [request])}
    option = options[context.get_choice("choice", list(options))]
    await apply_option(approval_service, [request], option)
    return build_change_response(f"Approved {request.subject}")


@router.post("/approvals/refuse")
async def refuse_request(context: RequestContext) -> Response:
    request = await _get_displayed_request(context)
    context.container.approval_service.refuse_requests([request])
    if request in await _list_pending_requests(context):
        return build_change_response(f"{request.subject} is not approved, and stays pending until its file is removed")
    return build_change_response(f"Refused {request.subject}")


@router.post("/approvals/revoke")
async def revoke_approvals(context: RequestContext) -> Response:
    """Revoke the approvals of all versions, because otherwise restoring an earlier version would let the tool run."""
    approval_service = context.container.approval_service
    records = approval_service.list_subject_approvals(context.get_text("id"))
    approval_service.revoke_records(records)
    return build_change_response(f"Revoked {records[0].request.subject}")


async def _list_pending_requests(context: RequestContext) -> list[ApprovalRequest]:
    return await asyncio.to_thread(context.container.approval_service.list_pending_requests)


async def _get_displayed_request(context: RequestContext) -> ApprovalRequest:
    get_pending_request = context.container.approval_service.get_pending_request
    return await asyncio.to_thread(get_pending_request, context.get_text("subject"), context.get_text("id"))


def _group_by_subject(records: list[ApprovalRecord]) -> list[list[ApprovalRecord]]:
    groups = defaultdict(list)
    for record in records:
        groups[record.request.subject, record.request.kind, record.request.space].append(record)
    return list(groups.values())


def _compute_fingerprint(requests: list[ApprovalRequest]) -> str:
    return hashlib.sha256(" ".join(sorted(request.id for request in requests)).encode()).hexdigest()
