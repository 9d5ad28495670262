"""The sandbox's DNS server and HTTP proxy, and the check that a connection speaks HTTP or TLS to a granted host."""

import contextlib
import os
import selectors
import socket
import struct
import threading
from base64 import b64encode
from collections.abc import Callable
from ipaddress import ip_address
from urllib.parse import unquote, urlsplit

from . import protocols
from .hosts import (
    HTTP_PORT,
    HTTPS_PORT,
    LOOPBACK_ADDRESSES,
    HostAllowlist,
    HostNotGrantedError,
    format_authority,
    format_host_grant,
    is_public_address,
    normalize_host,
    parse_ip_address,
)

CONNECT_TIMEOUT_SECONDS = 15
_COPY_CHUNK_BYTES = 1 << 16
_IPV4_BYTES = 4
_IPV6_BYTES = 16


def report_network_error(reason: HostNotGrantedError | str) -> None:
    """Write `reason` to the command's stderr, because the command itself sees only an error number."""
    with contextlib.suppress(OSError):
        os.write(2, f"toolcrib sandbox: network {reason}\n".encode(errors="replace"))


def serve_in_thread(serve: Callable[[socket.socket], None], client: socket.socket) -> None:
    """Call `serve(client)` on a new thread, and then close `client`."""

    def serve_and_close() -> None:
        with client:
            try:
                serve(client)
            except HostNotGrantedError as error:
                report_network_error(error)
            except OSError, ValueError, IndexError, struct.error:
                return

    threading.Thread(target=serve_and_close, daemon=True).start()


class NetworkRelay:
    def __init__(self, host_grants: list[str], proxies: dict[str, str]) -> None:
        """`proxies` has the user's proxy URLs by scheme, and the hosts that bypass them under `no`."""
        self.allowlist = HostAllowlist(host_grants)
        self._proxies = proxies
        # Pairs of an address and a granted name that resolved to it.
        self._resolutions: set[tuple[str, str]] = set()

    def list_granted_names(self, address: str, port: int) -> list[str]:
        """Return the granted hosts under which `address` may be reached on `port`. Raise if there is none."""
        if self.allowlist.is_granted(address, port):
            return [address]
        if not self._list_resolved_names(address):
            # The command may have found the address in /etc/hosts.
            for name in {name for name, _ in self.allowlist.grants if "*" not in name}:
                with contextlib.suppress(OSError):
                    self._resolve_name(name)
        names = self._list_resolved_names(address)
        # A private address needs its own grant, which was checked first.
        names = [name for name in names if is_public_address(address) or name.endswith(".localhost")]
        names = [name for name in names if self.allowlist.is_granted(name, port)]
        if not names:
            host = "localhost" if address in LOOPBACK_ADDRESSES else address
            raise HostNotGrantedError(f"{format_host_grant(host, port)} is not granted")
        return names

    def _list_resolved_names(self, address: str) -> list[str]:
        # Other threads add to the set, so iterate over a copy.
        return [name for resolved_address, name in tuple(self._resolutions) if resolved_address == address]

    def _resolve_name(self, name: str) -> list[str]:
        addresses = self.allowlist.resolve_addresses(name, None)
        self._resolutions.update((address, name) for address in addresses)
        return addresses

    def serve_dns(self, client: socket.socket) -> None:
        """Serve DNS over TCP, for granted names only: a query for any other name could exfiltrate data."""
        with client.makefile("rb") as stream:
            while length := stream.read(2):
                response = self._answer_dns_query(protocols.parse_dns_query(stream.read(int.from_bytes(length))))
                client.sendall(len(response).to_bytes(2) + response)

    def _answer_dns_query(self, query: protocols.DnsQuery) -> bytes:
        try:
            addresses = [ip_address(address).packed for address in self._resolve_name(normalize_host(query.name))]
        except HostNotGrantedError as error:
            # A resolver asks for both A and AAAA records, and one report is enough.
            if query.record_type == protocols.DNS_TYPE_A:
                report_network_error(error)
            return protocols.build_dns_response(query, protocols.DNS_NO_SUCH_NAME, [])
        except OSError:
            return protocols.build_dns_response(query, protocols.DNS_SERVER_FAILURE, [])
        sizes_by_type = {protocols.DNS_TYPE_A: _IPV4_BYTES}
        # In the sandbox the C library cannot probe routes, so it would prefer IPv6 even on a machine without it.
        if len(addresses[0]) == _IPV6_BYTES:
            sizes_by_type[protocols.DNS_TYPE_AAAA] = _IPV6_BYTES
        addresses = [address for address in addresses if len(address) == sizes_by_type.get(query.record_type)]
        return protocols.build_dns_response(query, protocols.DNS_NO_ERROR, addresses)

    def serve_web_connection(self, client: socket.socket, server: socket.socket, host: str, port: int) -> None:
        """Forward a connection if its first message asks for a granted host. Many hosts can share one address."""
        with server:
            _forward_connection(client, server, self._read_checked_request(client, server, host, port))

    def serve_proxy(self, client: socket.socket) -> None:
        """Serve one HTTP proxy request, for programs with their own resolver and for users behind a proxy."""
        method, target, remainder = protocols.read_http_head(client).split(b" ", 2)
        is_tunnel = method == b"CONNECT"
        url = urlsplit(f"https://{target.decode()}" if is_tunnel else target.decode())
        host = normalize_host(url.hostname or "")
        port = url.port or (HTTPS_PORT if is_tunnel else HTTP_PORT)
        try:
            server = self._connect_to_server(url.scheme, host, port)
        except HostNotGrantedError as error:
            _send_proxy_error(client, 403, str(error))
            return
        except OSError as error:
            _send_proxy_error(client, 502, f"{host}:{port} failed: {error}")
            return
        with server:
            if is_tunnel:
                client.sendall(b"HTTP/1.1 200 Connected\r\n\r\n")
                # A grant that names the port covers any protocol.
                is_port_granted = port in self.allowlist.get_ports(host)
                request = b"" if is_port_granted else self._read_checked_request(client, server, host, port)
            else:
                # Rewrite `GET http://host/path` as `GET /path`. The server must then close the connection, because a
                # further request on it would not be checked.
                path = url._replace(scheme="", netloc="").geturl() or "/"
                remainder = remainder.replace(b"\r\n", b"\r\nConnection: close\r\n", 1)
                request = b" ".join([method, path.encode(), remainder])
                self.allowlist.require_granted(protocols.parse_host_header(request) or host, port)
            _forward_connection(client, server, request)

    def _read_checked_request(self, client: socket.socket, server: socket.socket, host: str, port: int) -> bytes:
        """Return the client's first message. Raise unless it is HTTP or TLS and asks for a granted host."""
        with selectors.DefaultSelector() as selector:
            for peer in (client, server):
                selector.register(peer, selectors.EVENT_READ, peer)
            first_sender: socket.socket = selector.select()[0][0].data
        if not (first_byte := first_sender.recv(1, socket.MSG_PEEK)):
            raise ConnectionResetError
        if first_sender is server:
            # In HTTP and TLS the client sends first, unlike in SMTP or SSH.
            raise _build_protocol_error(host, port)
        if first_byte == protocols.TLS_HANDSHAKE_TYPE:
            request = protocols.read_tls_record(client)
            # A client sends no server name when it connects to an IP address.
            requested_host = protocols.parse_tls_server_name(request) or (host if parse_ip_address(host) else None)
        else:
            request = protocols.read_http_head(client)
            requested_host = protocols.parse_host_header(request)
        if requested_host is None:
            raise _build_protocol_error(host, port)
        self.allowlist.require_granted(requested_host, port)
        return request

    def _connect_to_server(self, scheme: str, host: str, port: int) -> socket.socket:
        self.allowlist.require_granted(host, port)
        if proxy_url := self._get_proxy_url(scheme, host):
            return _open_proxy_tunnel(proxy_url, host, port)
        *first_addresses, last_address = self.allowlist.resolve_addresses(host, port)
        for address in first_addresses:
            with contextlib.suppress(OSError):
                return socket.create_connection((address, port), CONNECT_TIMEOUT_SECONDS)
        return socket.create_connection((last_address, port), CONNECT_TIMEOUT_SECONDS)

    def _get_proxy_url(self, scheme: str, host: str) -> str | None:
        if scheme not in self._proxies or host in ("localhost", *LOOPBACK_ADDRESSES):
            return None
        from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

        return None if proxy_bypass_environment(host, self._proxies) else self._proxies[scheme]


def _build_protocol_error(host: str, port: int) -> HostNotGrantedError:
    missing_grant = format_host_grant(host, port)
    return HostNotGrantedError(f"{missing_grant} is not granted: without a port, a grant covers only HTTP and HTTPS")


def _send_proxy_error(client: socket.socket, status_code: int, reason: str) -> None:
    report_network_error(reason)
    client.sendall(f"HTTP/1.1 {status_code} {reason}\r\n\r\n".encode("ascii", "replace"))


def _open_proxy_tunnel(proxy_url: str, host: str, port: int) -> socket.socket:
    """Connect through the user's proxy, whose password the command never sees."""
    url = urlsplit(proxy_url if "://" in proxy_url else f"http://{proxy_url}")
    if url.scheme != "http":
        raise OSError(f"a sandbox can use only an http:// proxy, and yours is {url.scheme}://")
    authority = format_authority(host, port)
    lines = [f"CONNECT {authority} HTTP/1.1", f"Host: {authority}"]
    if url.username:
        credentials = b64encode(unquote(f"{url.username}:{url.password or ''}").encode())
        lines.append(f"Proxy-Authorization: Basic {credentials.decode()}")
    server = socket.create_connection((url.hostname, url.port or HTTP_PORT), CONNECT_TIMEOUT_SECONDS)
    server.sendall("\r\n".join([*lines, "", ""]).encode())
    response_words = protocols.read_http_head(server).split()
    status_code = response_words[1] if len(response_words) > 1 else b""
    if status_code != b"200":
        server.close()
        raise OSError(f"your proxy answered CONNECT with {status_code[:3].decode(errors='replace') or 'nothing'}")
    return server


def _forward_connection(client: socket.socket, server: socket.socket, initial_data: bytes) -> None:
    """Send `initial_data` to `server`, then copy in both directions until both have ended."""
    server.settimeout(None)
    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server.sendall(initial_data)
    upload_thread = threading.Thread(target=_copy_stream, args=(client, server), daemon=True)
    upload_thread.start()
    _copy_stream(server, client)
    upload_thread.join()


def _copy_stream(source: socket.socket, sink: socket.socket) -> None:
    try:
        while data := source.recv(_COPY_CHUNK_BYTES):
            try:
                sink.sendall(data)
            except OSError:
                break
    except OSError:
        # An orderly shutdown would make a truncated stream look complete. With no linger time, closing `sink` resets
        # the connection; SHUT_RD ends the copy in the other direction, so that it does get closed.
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            sink.shutdown(socket.SHUT_RD)
        return
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
