"""Sends requests to granted hosts only: address checks, redirects, retries and the limit on a response's size."""

import asyncio
import random
import ssl
import time
from collections.abc import Sequence
from contextlib import aclosing, suppress
from email.utils import mktime_tz, parsedate_tz
from functools import cached_property
from http import HTTPStatus
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

import httpx2
from cachetools import TTLCache

from toolcrib.errors import CribError, ErrorCode
from toolcrib.items.tool_manifest import PermissionKind
from toolcrib.runners.http.request import DEFAULT_HEADERS
from toolcrib.runners.sandbox.network import resolve_host
from toolcrib.runners.sandbox.supervisor.hosts import HostAllowlist, HostNotGrantedError
from toolcrib.trust.permissions import ResolvedPermission

_IDEMPOTENT_METHODS = ("GET", "HEAD", "OPTIONS", "QUERY", "PUT", "DELETE")
_RETRYABLE_STATUSES = (
    HTTPStatus.REQUEST_TIMEOUT,
    HTTPStatus.TOO_MANY_REQUESTS,
    HTTPStatus.BAD_GATEWAY,
    HTTPStatus.SERVICE_UNAVAILABLE,
    HTTPStatus.GATEWAY_TIMEOUT,
)
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
_MAX_REDIRECTS = 10
_CONNECT_TIMEOUT_SECONDS = 10
_INITIAL_RETRY_DELAY_SECONDS = 0.25
_RETRY_JITTER_RANGE = (0.75, 1.25)
_MAX_RETRY_AFTER_SECONDS = 10**9
_ADDRESS_TTL_SECONDS = 30
_MAX_CACHED_HOSTS = 1024
# Connections are unlimited, because a queued request could be the cancellation that would free the others.
_POOL_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=20)

type _Permissions = Sequence[ResolvedPermission]


class AllowlistTransport:
    """An HTTP transport that connects only to the hosts that `network` permissions grant.

    It reuses connections between calls, but no cookie passes from one call to the next.
    """

    def __init__(self) -> None:
        # The key has the host name, although a pool connects by address, because TLS verifies one name only.
        self._pools: dict[tuple[str, str, str | None], httpx2.AsyncHTTPTransport] = {}
        self._last_addresses: dict[str, str] = {}
        # The key has the permissions, because they decide which of a host's addresses may be used.
        self._resolved_addresses: TTLCache[tuple[str, int, _Permissions], list[str]] = TTLCache(
            _MAX_CACHED_HOSTS, _ADDRESS_TTL_SECONDS
        )

    async def send_request(
        self, request: httpx2.Request, permissions: _Permissions, *, deadline: float, retries: int, max_bytes: int
    ) -> httpx2.Response:
        """Return the final response with its body read, after any redirects and retries.

        `deadline` is a time on the event loop's clock. It is not enforced: it only skips a retry that would start late.
        """
        request.read()
        retry_count = retries if request.method in _IDEMPOTENT_METHODS else 0
        for attempt in range(retry_count):
            delay = _INITIAL_RETRY_DELAY_SECONDS * 2**attempt * random.uniform(*_RETRY_JITTER_RANGE)
            with suppress(httpx2.ReadError, httpx2.WriteError, httpx2.RemoteProtocolError):
                response = await self._follow_redirects(request, permissions, max_bytes)
                delay = max(delay, parse_retry_after(response) or 0)
                is_too_late = asyncio.get_running_loop().time() + delay >= deadline
                if response.status_code not in _RETRYABLE_STATUSES or is_too_late:
                    return response
            await asyncio.sleep(delay)
        return await self._follow_redirects(request, permissions, max_bytes)

    async def open_stream(self, request: httpx2.Request, permissions: _Permissions) -> httpx2.Response:
        """Send `request` to a checked address. The response's body is unread, and no redirect is followed."""
        url = request.url
        request.extensions["timeout"] = {"connect": _CONNECT_TIMEOUT_SECONDS}
        if proxy := _find_proxy(url):
            _require_granted_host(url, permissions, "the request goes")
            return await self._get_pool(url, proxy).handle_async_request(request)
        host = url.raw_host.decode()
        addresses = await self._resolve_addresses(host, _get_port(url), permissions)
        # The address that last worked is tried first, and only the last one's failure is raised.
        addresses = sorted(addresses, key=lambda address: address != self._last_addresses.get(host))
        for address in addresses[:-1]:
            with suppress(httpx2.ConnectError, httpx2.ConnectTimeout):
                return await self._send_to_address(request, host, address)
        return await self._send_to_address(request, host, addresses[-1])

    async def aclose(self) -> None:
        for pool in self._pools.values():
            await pool.aclose()

    async def _follow_redirects(
        self, request: httpx2.Request, permissions: _Permissions, max_bytes: int
    ) -> httpx2.Response:
        for _ in range(_MAX_REDIRECTS + 1):
            async with aclosing(await self.open_stream(request, permissions)) as response:
                if not response.has_redirect_location:
                    return await read_limited_response(response, request, max_bytes)
            request = _build_redirect_request(request, response, permissions)
        message = f"{request.url.host} redirected more than {_MAX_REDIRECTS} times"
        raise CribError(ErrorCode.FAILED, message, "check the URL")

    async def _resolve_addresses(self, host: str, port: int, permissions: _Permissions) -> list[str]:
        key = (host, port, tuple(permissions))
        addresses = self._resolved_addresses.get(key)
        if addresses is None:
            addresses = self._resolved_addresses[key] = await resolve_host(host, port, permissions)
        return addresses

    async def _send_to_address(self, request: httpx2.Request, host: str, address: str) -> httpx2.Response:
        # Connect to the checked `address`, so that a second DNS lookup cannot return another. TLS still verifies
        # `host`.
        pinned_request = httpx2.Request(
            request.method,
            request.url.copy_with(host=address),
            headers=request.headers,
            stream=request.stream,
            extensions={**request.extensions, "sni_hostname": host},
        )
        response = await self._get_pool(request.url, None).handle_async_request(pinned_request)
        self._last_addresses[host] = address
        return response

    def _get_pool(self, url: httpx2.URL, proxy: str | None) -> httpx2.AsyncHTTPTransport:
        key = (url.scheme, url.host, proxy)
        if key not in self._pools:
            # Loading the trusted certificates takes longer than a whole plain HTTP request.
            ssl_context = self._ssl_context if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            self._pools[key] = httpx2.AsyncHTTPTransport(verify=ssl_context, proxy=proxy, limits=_POOL_LIMITS)
        return self._pools[key]

    @cached_property
    def _ssl_context(self) -> ssl.SSLContext:
        return httpx2.create_ssl_context()


def parse_retry_after(response: httpx2.Response) -> float | None:
    """Return the `Retry-After` header in seconds from now, whether it holds seconds or a date."""
    header = response.headers.get("Retry-After", "")
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(header):
            return max(mktime_tz(date) - time.time(), 0)
        return min(max(0, float(header)), _MAX_RETRY_AFTER_SECONDS)
    return None


async def read_limited_response(response: httpx2.Response, request: httpx2.Request, max_bytes: int) -> httpx2.Response:
    """Return `response` with its body read. Raise `limit` if the decompressed body exceeds `max_bytes`."""
    response.request = request
    content = bytearray()
    async for chunk in response.aiter_bytes():
        content += chunk
        if len(content) > max_bytes:
            message = f"the reply from {request.url.host} is over the limit of {max_bytes >> 20} MB"
            raise CribError(ErrorCode.LIMIT, message, "ask for less, such as one page of it")
    headers = [(name, value) for name, value in response.headers.raw if name.lower() != b"content-encoding"]
    return httpx2.Response(response.status_code, headers=headers, content=bytes(content), request=request)


def _build_redirect_request(
    request: httpx2.Request, response: httpx2.Response, permissions: _Permissions
) -> httpx2.Request:
    """Return the request that follows the redirect. Another origin receives neither the body nor the headers."""
    old_url = request.url
    new_url = old_url.join(response.headers["Location"]).copy_with(userinfo=b"")
    status = response.status_code
    _require_granted_host(new_url, permissions, f"{old_url.host} answered {status}, with a redirect")
    is_same_origin = _is_same_origin_or_upgrade(old_url, new_url)
    changes_to_get = _changes_method_to_get(request.method, status)
    content = b"" if changes_to_get else request.content
    if new_url.scheme not in (old_url.scheme, "https") or (content and not is_same_origin):
        new_origin = f"{new_url.scheme}://{new_url.netloc.decode()}"
        message = f"{old_url.host} redirected to {new_origin}, where the request is not sent on"
        raise CribError(ErrorCode.DENIED, message, "if that is the right address, put it in the tool's URL")
    if status == HTTPStatus.MOVED_PERMANENTLY and changes_to_get:
        # Following with a GET would report success for an action that never ran.
        message = f"{old_url.path} has moved to {new_url.copy_with(query=None)}, and nothing was done"
        raise CribError(ErrorCode.FAILED, message, "put the new address in the tool's URL", status=status)
    method = "GET" if changes_to_get else request.method
    if not is_same_origin:
        return httpx2.Request(method, new_url, headers=DEFAULT_HEADERS, content=content)
    dropped_headers = [b"host", b"content-length"]
    if changes_to_get:
        dropped_headers.append(b"content-type")
    headers = [(name, value) for name, value in request.headers.raw if name.lower() not in dropped_headers]
    return httpx2.Request(method, new_url, headers=headers, content=content)


def _is_same_origin_or_upgrade(old_url: httpx2.URL, new_url: httpx2.URL) -> bool:
    """Return True for the same origin, or a change from HTTP to HTTPS on the same host with default ports."""
    if old_url.scheme == "http" and old_url.host == new_url.host and old_url.port is None and new_url.port is None:
        return True
    return old_url.scheme == new_url.scheme and old_url.netloc == new_url.netloc


def _changes_method_to_get(method: str, status: int) -> bool:
    if status == HTTPStatus.SEE_OTHER:
        return method != "HEAD"
    return status in (HTTPStatus.MOVED_PERMANENTLY, HTTPStatus.FOUND) and method == "POST"


def _require_granted_host(url: httpx2.URL, permissions: _Permissions, message_prefix: str) -> None:
    allowlist = HostAllowlist(
        permission.name for permission in permissions if permission.kind == PermissionKind.NETWORK
    )
    try:
        allowlist.require_granted(url.raw_host.decode(), _get_port(url))
    except HostNotGrantedError as error:
        authority = url.netloc.decode()
        message = f"{message_prefix} to {authority or url.scheme}, which is not granted"
        hint = f'if that is intended, add "{authority}" to the `network` permission of the tool'
        raise CribError(ErrorCode.DENIED, message, hint) from error


def _get_port(url: httpx2.URL) -> int:
    if url.port:
        return url.port
    return 443 if url.scheme == "https" else 80


def _find_proxy(url: httpx2.URL) -> str | None:
    if url.host in _LOOPBACK_HOSTS:
        return None
    proxies = getproxies_environment()
    proxy: str | None = proxies.get(url.scheme, proxies.get("all"))
    if not proxy or proxy_bypass_environment(url.host, proxies):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
