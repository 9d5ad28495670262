"""Registers page handlers, parses their parameters, and renders their errors."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from toolcrib.container.root import Container
from toolcrib.crib import AsyncCrib
from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import truncate_text
from toolcrib.http.status import get_http_status
from toolcrib.json_types import JsonObject
from toolcrib.storage.errors import translate_storage_errors
from toolcrib.storage.pagination import parse_position
from toolcrib.toolbox.calls import Caller, Reply
from toolcrib.trust.approvals import ApprovalRequiredError
from toolcrib.trust.decisions import ApprovalRequest
from toolcrib.web.rendering import render_template
from toolcrib.web.request_cards import RequestCard, build_request_card

DASHBOARD_CALLER = Caller(is_user=True, interface="ui")


class RequestContext:
    """One request. `fields` has the parameters from its form, query and path, of which the last takes precedence."""

    def __init__(self, request: Request) -> None:
        self._crib: AsyncCrib = request.app.state.crib
        self.container: Container = self._crib.container
        self.fields: dict[str, str] = {**request.query_params, **request.path_params}

    def get_text(self, name: str) -> str:
        return self.fields.get(name, "").strip()

    def get_flag(self, name: str) -> bool:
        return self.get_text(name) != ""

    def get_position(self, name: str) -> int:
        """Return an offset or a row number. The default is 0."""
        return parse_position(self.get_text(name), name)

    def get_choice[Choice: str](self, name: str, choices: Sequence[Choice]) -> Choice:
        """Return one of `choices`. The default is the first."""
        value = self.get_text(name) or choices[0]
        for choice in choices:
            if choice == value:
                return choice
        hint = f"choose among {', '.join(filter(None, choices))}"
        raise CribError(ErrorCode.INVALID, f"`{name}` is {truncate_text(value)!r}", hint)

    async def call_operation(self, name: str, **arguments: Any) -> Reply:
        return await self._crib.call_operation(name, arguments, DASHBOARD_CALLER)

    async def call_builtin_tool(self, tool_id: str, **arguments: Any) -> JsonObject:
        """Call a tool through the pipeline, so that the policy and the log apply. Empty arguments are omitted."""
        parameters = {name: value for name, value in arguments.items() if value}
        reply = await self.call_operation("execute", item_id=tool_id, parameters=parameters)
        result: JsonObject = reply["result"]
        return result

    def build_request_cards(self, requests: Sequence[ApprovalRequest]) -> list[RequestCard]:
        return [build_request_card(self.container.approval_service, request) for request in requests]


type PageHandler = Callable[[RequestContext], Awaitable[Response]]


class Router:
    """Its `get` and `post` decorators add a handler to `routes`."""

    def __init__(self) -> None:
        self.routes: list[Route] = []

    def get(self, path: str) -> Callable[[PageHandler], PageHandler]:
        return self._build_decorator("GET", path)

    def post(self, path: str) -> Callable[[PageHandler], PageHandler]:
        return self._build_decorator("POST", path)

    def _build_decorator(self, method: str, path: str) -> Callable[[PageHandler], PageHandler]:
        def add_route(handler: PageHandler) -> PageHandler:
            async def handle_request(request: Request) -> Response:
                return await _call_handler(handler, request)

            self.routes.append(Route(path, handle_request, methods=[method]))
            return handler

        return add_route


def build_change_response(notice: str, redirect: str | None = None) -> Response:
    """Respond to a form that changed something. The script shows `notice`, then opens `redirect` or reloads."""
    return JSONResponse({"notice": notice, "redirect": redirect})


async def _call_handler(handler: PageHandler, request: Request) -> Response:
    context = RequestContext(request)
    try:
        with translate_storage_errors():
            if request.method == "POST":
                context.fields = _decode_form(await request.body()) | context.fields
            context.container.catalog.begin_operation()
            return await handler(context)
    except CribError as error:
        requests = error.requests if isinstance(error, ApprovalRequiredError) else ()
        response = render_template(
            "error.html",
            error=error,
            request_cards=context.build_request_cards(requests),
            is_full_page=request.method == "GET",
        )
        response.status_code = get_http_status(error)
        return response


def _decode_form(body: bytes) -> dict[str, str]:
    try:
        return msgspec.json.decode(body or b"{}", type=dict[str, str])
    except (msgspec.MsgspecError, UnicodeError) as error:
        hint = "send one JSON object whose values are strings"
        raise CribError(ErrorCode.INVALID, f"the form cannot be read: {error}", hint) from error
