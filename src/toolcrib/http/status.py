"""The HTTP status and headers with which a server reports a `CribError`."""

from http import HTTPStatus

from toolcrib.errors import CribError, ErrorCode

_STATUS_BY_ERROR_CODE = {
    ErrorCode.UNAUTHORIZED: HTTPStatus.UNAUTHORIZED,
    ErrorCode.DENIED: HTTPStatus.FORBIDDEN,
    ErrorCode.UNTRUSTED: HTTPStatus.FORBIDDEN,
    ErrorCode.NOT_FOUND: HTTPStatus.NOT_FOUND,
    ErrorCode.APPROVAL_REQUIRED: HTTPStatus.CONFLICT,
    ErrorCode.EXISTS: HTTPStatus.CONFLICT,
    ErrorCode.BLOCKED: HTTPStatus.GONE,
    ErrorCode.WITHDRAWN: HTTPStatus.GONE,
    ErrorCode.TOO_LARGE: HTTPStatus.CONTENT_TOO_LARGE,
    ErrorCode.LIMIT: HTTPStatus.TOO_MANY_REQUESTS,
    ErrorCode.UNAVAILABLE: HTTPStatus.SERVICE_UNAVAILABLE,
}
_DEFAULT_RETRY_AFTER_SECONDS = 1


class HttpError(CribError):
    """An error whose `status` is more specific than that of its `code`."""

    def __init__(self, status: HTTPStatus, code: ErrorCode, message: str, hint: str) -> None:
        super().__init__(code, message, hint)
        self.status = status


def get_http_status(error: CribError, default: HTTPStatus = HTTPStatus.BAD_REQUEST) -> HTTPStatus:
    """Return the status for `error`, or `default` if its code has none of its own."""
    if isinstance(error, HttpError):
        return error.status
    return _STATUS_BY_ERROR_CODE.get(error.code, default)


def get_error_headers(error: CribError) -> dict[str, str]:
    """Return the headers that belong to the status of `error`."""
    match get_http_status(error):
        case HTTPStatus.UNAUTHORIZED:
            return {"WWW-Authenticate": "Bearer"}
        case HTTPStatus.TOO_MANY_REQUESTS:
            return {"Retry-After": str(error.details.get("retry_after", _DEFAULT_RETRY_AFTER_SECONDS))}
    return {}
