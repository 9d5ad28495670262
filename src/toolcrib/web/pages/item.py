"""One item's page, and its forms to run the item, restore a version and trust its signer."""

import asyncio
import time

import msgspec
from starlette.responses import Response

from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import truncate_text
from toolcrib.inspection.item_inspector import ItemInspection
from toolcrib.items.models import ID_PATTERN, ITEM_TYPES
from toolcrib.lifecycle.replies import FileContent, NoteLink, ToolDescription
from toolcrib.toolbox.calls import Reply
from toolcrib.web.forms import build_form_fields, parse_form_arguments
from toolcrib.web.rendering import build_item_url, build_url, render_template
from toolcrib.web.routing import DASHBOARD_CALLER, RequestContext, Router, build_change_response

router = Router()
# The empty string selects the space that takes precedence.
_SPACE_CHOICES = ("", "project", "user")
_DISPLAYED_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_RECENT_RUN_COUNT = 8
_SHORT_DIGEST_LENGTH = 12


class _LoadReply(ToolDescription, kw_only=True):
    """The fields that the page reads from the reply of `load`, for any type of item."""

    links: list[NoteLink] | None = None
    backlinks: list[NoteLink] | None = None


@router.get("/items/{type}/{id:path}")
async def show_item(context: RequestContext) -> Response:
    container = context.container
    item_id = context.get_text("id")
    item_type = context.get_choice("type", ITEM_TYPES)
    space = context.get_choice("source", _SPACE_CHOICES)
    load_arguments = {"item_id": item_id, "item_type": item_type, "source": space}
    try:
        loaded = msgspec.convert(await context.call_operation("load", **load_arguments), _LoadReply)
    except CribError as error:
        # A deleted or invalid item can still be restored.
        if error.code in (ErrorCode.NOT_FOUND, ErrorCode.INVALID) and ID_PATTERN.fullmatch(item_id):
            history = container.version_service.load_history(item_id, item_type, space or None)
            if history.earlier_versions:
                return await asyncio.to_thread(render_template, "item_history.html", history=history, error=error)
        raise
    file = None
    if file_name := context.fields.get("file"):
        file = msgspec.convert(await context.call_operation("load", **load_arguments, file=file_name), FileContent)
    item = None
    inspection = ItemInspection()
    # A built-in function has no files, and so no version.
    if loaded.version is not None:
        item = container.resolver.resolve_visible_item(item_id, item_type, space or None, DASHBOARD_CALLER)
        inspection = await asyncio.to_thread(container.item_inspector.inspect_item, item)
    schema = loaded.input_schema or (item.schema if item else {})
    return render_template(
        "item.html",
        loaded=loaded,
        item=item,
        file=file,
        inspection=inspection,
        request_cards=context.build_request_cards(inspection.pending_requests),
        fields=build_form_fields(schema),
        runs=container.run_log.list_recent_runs(_RECENT_RUN_COUNT, tool=item_id) if item_type == "tool" else [],
    )


@router.get("/runs/{id:path}")
async def list_recent_runs(context: RequestContext) -> Response:
    tool_id = context.get_text("id")
    runs = context.container.run_log.list_recent_runs(_RECENT_RUN_COUNT, tool=tool_id)
    return render_template("item_runs.html", tool_id=tool_id, runs=runs)


@router.get("/history/{type}/{id}")
async def show_history(context: RequestContext) -> Response:
    item_type = context.get_choice("type", ITEM_TYPES)
    space = context.get_choice("source", _SPACE_CHOICES)
    history = context.container.version_service.load_history(context.get_text("id"), item_type, space or None)
    return await asyncio.to_thread(render_template, "item_history.html", history=history, error=None)


@router.post("/restore")
async def restore_version(context: RequestContext) -> Response:
    """Restore the version with the form's digest. Its index in the history may have changed since it was shown."""
    item_id = context.get_text("id")
    item_type = context.get_choice("type", ITEM_TYPES)
    space = context.get_choice("source", _SPACE_CHOICES)
    digest = context.get_text("digest")
    reply = context.container.version_service.restore_item(item_id, item_type, space or None, digest=digest)
    notice = f"Restored {item_id} to {truncate_text(digest, _SHORT_DIGEST_LENGTH)}"
    return build_change_response(notice, build_url(build_item_url(item_id, item_type), source=reply.location))


@router.get("/releases/{type}/{id}")
async def list_releases(context: RequestContext) -> Response:
    """Return the item's published versions. The page fetches them separately, because the registry may be slow."""
    try:
        item_type = context.get_choice("type", ITEM_TYPES)
        listings = await context.container.registry.list_versions(context.get_text("id"), item_type)
    except CribError as error:
        return render_template("releases.html", releases=[], error=error)
    releases = [release for listing in listings for release in listing["versions"]]
    return render_template("releases.html", releases=releases, error=None)


@router.post("/run/{type}/{id:path}")
async def run_item(context: RequestContext) -> Response:
    resolver = context.container.resolver
    item_id = context.get_text("id")
    item_type = context.get_choice("type", ITEM_TYPES)
    start_time = time.perf_counter()
    if item_type == "tool":
        item = resolver.resolve_tool(item_id, DASHBOARD_CALLER)
    else:
        item = resolver.resolve_visible_item(item_id, item_type, None, DASHBOARD_CALLER)
    arguments = parse_form_arguments(context.fields, item)
    reply = await context.call_operation("execute", item_id=item_id, item_type=item_type, parameters=arguments)
    return _render_result(reply, time.perf_counter() - start_time)


@router.post("/trust")
async def trust_signer(context: RequestContext) -> Response:
    container = context.container
    item_type = context.get_choice("type", ITEM_TYPES)
    space = context.get_text("source") or None
    item = container.resolver.resolve_visible_item(context.get_text("id"), item_type, space, DASHBOARD_CALLER)
    request = container.item_inspector.build_trust_request(item, context.get_text("signer"), context.get_text("name"))
    await container.approval_service.approve_requests([request])
    return build_change_response(f"Trusted {request.label or request.subject}")


def _render_result(reply: Reply, duration_seconds: float) -> Response:
    if "result" in reply:
        # The other fields are the tool's output, the files that it created, and notes.
        sections = {name: value for name, value in reply.restore_number_literals().items() if name != "ok"}
    else:
        sections = {"result": reply}
    images = [
        block for block in reply.blocks if block["type"] == "image" and block["mimeType"] in _DISPLAYED_IMAGE_TYPES
    ]
    state = "failed" if reply.get("ok") is False else "ok"
    return render_template(
        "result.html", state=state, duration_ms=duration_seconds * 1000, sections=sections, images=images
    )
