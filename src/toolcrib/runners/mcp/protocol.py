"""Protocol constants, and the errors of a request to an upstream server."""

from toolcrib.errors import CribError

# The modern protocol has no handshake or session. The legacy version is the last one that has them.
MODERN_VERSION = "2026-07-28"
LEGACY_VERSION = "2025-11-25"

# JSON-RPC error codes.
METHOD_NOT_FOUND = -32601
HEADER_MISMATCH = -32020

REPORT_UPSTREAM_HINT = "report this to the server's maintainers"


class UpstreamError(CribError):
    """The server's JSON-RPC error, in `details["rpc"]`, or its HTTP error status, in `details["status"]`."""

    @property
    def rpc_code(self) -> object:
        return self.details.get("rpc", {}).get("code")


class RequestNotSentError(CribError):
    """The server did not accept the request, so it is safe to send it again on a new connection."""
