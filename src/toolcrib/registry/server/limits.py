"""The limits on the size of a request."""

from starlette.datastructures import Headers
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from toolcrib.errors import CribError, ErrorCode
from toolcrib.http.auth import ErrorRenderer
from toolcrib.registry.schemas import Package

PUBLISH_PATH = "/v1/items"
_MAX_OTHER_BODY_BYTES = 64 * 2**10
# The allowance for the file names and the JSON syntax of a package.
_PACKAGE_OVERHEAD_BYTES = 2**20


class SizeLimits:
    def __init__(self, max_package_mb: int) -> None:
        self._max_package_mb = max_package_mb
        self._max_package_bytes = max_package_mb * 2**20

    def get_max_body_bytes(self, path: str) -> int:
        if path != PUBLISH_PATH:
            return _MAX_OTHER_BODY_BYTES
        # Base64 encodes three bytes as four.
        return self._max_package_bytes * 4 // 3 + _PACKAGE_OVERHEAD_BYTES

    def check_package_size(self, package: Package) -> None:
        decoded_bytes = sum(len(file.base64) for file in package.files) * 3 // 4
        if decoded_bytes > self._max_package_bytes:
            raise self.build_too_large_error()

    def build_too_large_error(self) -> CribError:
        message = (
            f"this is over the registry's limit of {self._max_package_mb} MiB for a package, "
            f"and {_MAX_OTHER_BODY_BYTES // 2**10} KiB otherwise"
        )
        return CribError(ErrorCode.TOO_LARGE, message, "keep large data outside the item")


class BodyLimitMiddleware:
    """Rejects a body by its declared length without reading it, and stops reading one that exceeds the limit."""

    def __init__(self, app: ASGIApp, limits: SizeLimits, render_error: ErrorRenderer) -> None:
        self._app = app
        self._limits = limits
        self._render_error = render_error

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler = self._app
        if scope["type"] == "http":
            max_bytes = self._limits.get_max_body_bytes(scope["path"])
            if int(Headers(scope=scope).get("content-length", 0)) > max_bytes:
                handler = self._render_error(Request(scope), self._limits.build_too_large_error())
            else:
                handler = RequestBodyLimitMiddleware(self._app, max_bytes)
        await handler(scope, receive, send)
