"""Decides which hosts and addresses the `network` grants cover."""

import socket
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

LOOPBACK_ADDRESSES = ("127.0.0.1", "::1")
HTTP_PORT = 80
HTTPS_PORT = 443
_NAT64_NETWORK = ip_network("64:ff9b::/96")


class HostNotGrantedError(PermissionError):
    """No grant covers a host, or the addresses that it resolves to. The message starts with the missing grant."""


def split_host_port(authority: str) -> tuple[str, int | None]:
    """Parse `host`, `host:port`, `::1` or `[::1]:port`."""
    host, _, port = authority.rpartition(":")
    if host and port.isdigit() and (":" not in host or host.endswith("]")):
        return normalize_host(host), int(port)
    return normalize_host(authority), None


def normalize_host(host: str) -> str:
    host = host.strip("[]").rstrip(".").lower()
    if address := parse_ip_address(host):
        return str(address)
    return host if host.isascii() else host.encode("idna").decode()


def parse_ip_address(host: str) -> IPv4Address | IPv6Address | None:
    """Return None if `host` is a name. An IPv4-mapped address becomes the IPv4 address."""
    try:
        address = ip_address(host)
    except ValueError:
        return None
    if isinstance(address, IPv6Address) and address.ipv4_mapped:
        return address.ipv4_mapped
    return address


def is_public_address(host: str) -> bool:
    address = ip_address(host)
    if address in _NAT64_NETWORK:
        # A NAT64 address reaches the IPv4 address in its last four bytes, which may be private.
        address = IPv4Address(address.packed[-4:])
    return address.is_global and not address.is_multicast


def format_host_grant(host: str, port: int | None) -> str:
    """Return the grant that would cover a connection to `host` and `port`."""
    if port in (None, HTTP_PORT, HTTPS_PORT):
        return host
    return format_authority(host, port)


def format_authority(host: str, port: int | None) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class HostAllowlist:
    """The `network` grants. Each is a host or `*.domain`, with an optional port."""

    def __init__(self, grants: Iterable[str]) -> None:
        self.grants = [split_host_port(grant) for grant in grants]

    def get_ports(self, host: str) -> set[int | None]:
        """Return the ports granted on `host`. None is a grant with no port, which covers HTTP and HTTPS on any port."""
        aliases = {host}
        if host in LOOPBACK_ADDRESSES:
            aliases.add("localhost")
        elif host == "localhost":
            aliases.update(LOOPBACK_ADDRESSES)
        return {
            port
            for pattern, port in self.grants
            if pattern in aliases or (pattern.startswith("*.") and host.endswith(pattern.removeprefix("*")))
        }

    def is_granted(self, host: str, port: int | None) -> bool:
        """Return True if a grant covers `host` on `port`, or on some port if `port` is None."""
        granted_ports = self.get_ports(host)
        if port is None:
            return bool(granted_ports)
        return port in granted_ports or None in granted_ports

    def require_granted(self, host: str, port: int | None) -> None:
        if not self.is_granted(host, port):
            raise HostNotGrantedError(f"{format_host_grant(host, port)} is not granted")

    def resolve_addresses(self, host: str, port: int | None) -> list[str]:
        """Return the addresses of `host` that may be connected to. Raise `HostNotGrantedError` if there is none."""
        host = normalize_host(host)
        self.require_granted(host, port)
        if parse_ip_address(host):
            return [host]
        if host == "localhost" or host.endswith(".localhost"):
            return list(LOOPBACK_ADDRESSES)
        records = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
        addresses = list(dict.fromkeys(normalize_host(str(socket_address[0])) for *_, socket_address in records))
        # The owner of a name can point it into the user's private network.
        allowed = [address for address in addresses if is_public_address(address) or self.is_granted(address, port)]
        if allowed:
            return allowed
        missing_grant = format_host_grant(addresses[0], port or next(iter(self.get_ports(host))))
        raise HostNotGrantedError(f"{missing_grant} is not granted: {host} resolves to that private address")
