"""Names the host of a URL as a `network` permission does."""

from urllib.parse import urlsplit

from toolcrib.runners.sandbox.supervisor.hosts import format_host_grant, normalize_host

_DEFAULT_PORTS = (None, 80, 443)


def format_url_host_grant(url: str) -> str:
    """Return the value of the `network` permission that allows a request to `url`."""
    parts = urlsplit(url)
    host = normalize_host(parts.hostname or "")
    is_ipv6 = ":" in host
    if is_ipv6 and parts.port in _DEFAULT_PORTS:
        return f"[{host}]"
    return format_host_grant(host, parts.port)
