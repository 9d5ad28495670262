"""Renders every error of the registry's server in the form of `Failure`."""

import json
import logging
from http import HTTPStatus

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import truncate_text
from toolcrib.http.status import HttpError, get_error_headers, get_http_status
from toolcrib.registry.server.limits import SizeLimits
from toolcrib.registry.store.members import MEMBER_NAME_HINT

HANDLED_EXCEPTIONS = (CribError, HTTPException, RequestValidationError)
_MAX_REPORTED_PROBLEMS = 10
_OPENAPI_HINT = "/openapi.json describes each operation"
# Users type these parameters, so an error gives a description and a hint instead of the regular expression.
_PARAMETER_DESCRIPTIONS = {
    "member": ("a member's name", MEMBER_NAME_HINT),
    "token_id": ("a token's id", "`toolcrib registry token list` shows them"),
    "reason": ("a reason", "give one line of up to 500 characters"),
    "version": ("an exact version", "give one such as 1.2.0"),
}


def render_error(request: Request, error: CribError) -> Response:
    if error.code == ErrorCode.UNAVAILABLE:
        # The database's location and its message are only for the administrator.
        logging.getLogger("toolcrib").error("%s", error.message)
        hint = "try again, or tell its administrator"
        error = CribError(ErrorCode.UNAVAILABLE, "the registry cannot use its database", hint)
    status = get_http_status(error, default=HTTPStatus.UNPROCESSABLE_CONTENT)
    return Response(json.dumps(error.to_dict()), status, get_error_headers(error), "application/json")


async def handle_exception(request: Request, exception: Exception) -> Response:
    """Return the response for one of `HANDLED_EXCEPTIONS`."""
    if isinstance(exception, RequestValidationError):
        return render_error(request, _translate_validation_error(exception))
    if isinstance(exception, HTTPException):
        response = render_error(request, _translate_http_exception(exception, request.app.state.size_limits))
        response.headers.update(exception.headers or {})
        return response
    assert isinstance(exception, CribError)
    return render_error(request, exception)


def _translate_validation_error(exception: RequestValidationError) -> CribError:
    problems = exception.errors()[:_MAX_REPORTED_PROBLEMS]
    if problems and problems[0]["type"] == "string_pattern_mismatch":
        parameter_name, value = problems[0]["loc"][-1], str(problems[0]["input"])
        if parameter_name in _PARAMETER_DESCRIPTIONS:
            description, hint = _PARAMETER_DESCRIPTIONS[parameter_name]
            return CribError(ErrorCode.INVALID, f"{truncate_text(value)!r} is not {description}", hint)
    messages = [f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in problems]
    return CribError(ErrorCode.INVALID, "; ".join(messages), _OPENAPI_HINT)


def _translate_http_exception(exception: HTTPException, size_limits: SizeLimits) -> CribError:
    status = HTTPStatus(exception.status_code)
    if status == HTTPStatus.CONTENT_TOO_LARGE:
        return size_limits.build_too_large_error()
    code = ErrorCode.NOT_FOUND if status == HTTPStatus.NOT_FOUND else ErrorCode.INVALID
    return HttpError(status, code, exception.detail, _OPENAPI_HINT)
