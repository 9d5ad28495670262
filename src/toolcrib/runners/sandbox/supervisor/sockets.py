"""Performs `connect` and `bind` on a new socket, which then replaces the caller's socket."""

import errno
import os
import socket
import stat
from collections.abc import Callable
from functools import partial

from . import PROXY_ADDRESS, kernel, landlock
from .caller_paths import AT_FDCWD, translate_path
from .denial_monitor import DenialMonitor
from .hosts import LOOPBACK_ADDRESSES, HostNotGrantedError, format_host_grant, normalize_host
from .notification import SeccompNotification, build_access_error, to_signed_int
from .path_policy import PathPolicy
from .relay import CONNECT_TIMEOUT_SECONDS, NetworkRelay, report_network_error, serve_in_thread

_DNS_PORT = 53
_MAX_SOCKADDR_BYTES = 128
# Fields of `struct sockaddr_un`, `sockaddr_in` and `sockaddr_in6`.
_FAMILY_FIELD = slice(0, 2)
_PATH_FIELD = slice(2, None)
_PORT_FIELD = slice(2, 4)
_IPV4_FIELD = slice(4, 8)
_IPV6_FIELD = slice(8, 24)
# A server that binds the wildcard address gets the loopback address.
_LOOPBACK_BY_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::ffff:127.0.0.1"}


class SocketHandler:
    """Checks the address of a `connect` or `bind` against the grants, and performs the call.

    Each `_connect_*` method returns the error number for the caller, which is 0 on success.
    """

    def __init__(self, policy: PathPolicy, relay: NetworkRelay, monitor: DenialMonitor) -> None:
        self._monitor = monitor
        self._policy = policy
        self._relay = relay
        self._allowlist = relay.allowlist
        self._listening_addresses: set[tuple[str, int]] = set()

    def handle_syscall(self, notification: SeccompNotification, syscall: str) -> None:
        """Handle one `connect` or `bind`. Run it on a new thread, which it may block or confine."""
        caller_descriptor, sockaddr_pointer, sockaddr_size = notification.arguments[:3]
        caller_descriptor = to_signed_int(caller_descriptor)
        flags = notification.read_octal_field(f"fdinfo/{caller_descriptor}", "flags")
        sockaddr = notification.read_memory(sockaddr_pointer, min(to_signed_int(sockaddr_size), _MAX_SOCKADDR_BYTES))
        family = int.from_bytes(sockaddr[_FAMILY_FIELD], "little")
        if family not in (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6):
            raise build_access_error()
        with socket.socket(family) as new_socket:
            new_socket.setblocking(not flags & os.O_NONBLOCK)
            error_number = 0
            if family == socket.AF_UNIX:
                path = _parse_unix_path(sockaddr)
                if syscall == "bind":
                    self._bind_unix(notification.pid, new_socket, path)
                else:
                    error_number = self._connect_unix(notification.pid, new_socket, path)
            else:
                new_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                host, port = _parse_tcp_address(family, sockaddr)
                if syscall == "bind":
                    self._bind_tcp(new_socket, host, port)
                else:
                    error_number = self._connect_tcp(new_socket, host, port)
            notification.replace_descriptor(caller_descriptor, new_socket.fileno(), flags)
        notification.send_result(error_number)

    def _connect_tcp(self, new_socket: socket.socket, host: str, port: int) -> int:
        address = normalize_host(host)
        # The relay answers DNS queries, unless a grant names this server's port 53.
        if port == _DNS_PORT and port not in self._allowlist.get_ports(address):
            return _connect_to_relay(new_socket, self._relay.serve_dns)
        if (address, port) == PROXY_ADDRESS:
            return _connect_to_relay(new_socket, self._relay.serve_proxy)
        try:
            names = self._relay.list_granted_names(address, port)
        except HostNotGrantedError as error:
            report_network_error(error)
            raise build_access_error() from error
        is_port_granted = any(port in self._allowlist.get_ports(name) for name in names)
        if is_port_granted or (address, port) in self._listening_addresses:
            return new_socket.connect_ex((host, port))
        # A client tries a host's next address only if this call fails, so connect to the server first.
        server = socket.create_connection((address, port), CONNECT_TIMEOUT_SECONDS)
        serve = partial(self._relay.serve_web_connection, server=server, host=names[0], port=port)
        return _connect_to_relay(new_socket, serve)

    def _bind_tcp(self, new_socket: socket.socket, host: str, port: int) -> None:
        """Bind and listen. A grant on the loopback address also lets a command serve there, as test suites do."""
        host = _LOOPBACK_BY_WILDCARD.get(host, host)
        address = normalize_host(host)
        if address not in LOOPBACK_ADDRESSES:
            raise build_access_error()
        if not self._allowlist.is_granted(address, port):
            # Libraries bind an IPv6 socket only to learn whether the machine has IPv6.
            if new_socket.family == socket.AF_INET:
                missing_grant = format_host_grant("localhost", port or None)
                report_network_error(f"{missing_grant} is not granted: listening needs it")
            raise build_access_error()
        new_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        new_socket.bind((host, port))
        new_socket.listen(socket.SOMAXCONN)
        self._listening_addresses.add((address, new_socket.getsockname()[1]))

    def _connect_unix(self, caller_pid: int, new_socket: socket.socket, path: str) -> int:
        """Connect to a socket that is in an owned directory, or that a `write` grant names exactly."""
        descriptor = os.open(translate_path(caller_pid, AT_FDCWD, path), os.O_PATH)
        try:
            real_path = kernel.get_descriptor_path(descriptor)
            is_allowed = self._policy.has_exact_write_grant(real_path) or self._policy.is_owned(real_path)
            if not is_allowed:
                self._monitor.report_denial("write", real_path)
            if not (is_allowed and stat.S_ISSOCK(os.fstat(descriptor).st_mode)):
                raise build_access_error()
            return new_socket.connect_ex(f"/proc/self/fd/{descriptor}")
        finally:
            os.close(descriptor)

    def _bind_unix(self, caller_pid: int, new_socket: socket.socket, path: str) -> None:
        path = os.path.join(os.readlink(f"/proc/{caller_pid}/cwd"), path)
        # A socket reports the path that it was bound to, so that must not be a /proc/self/fd path. Instead of pinning
        # the directory, Landlock confines this thread to the owned directories.
        kernel.prctl(kernel.PR_SET_NO_NEW_PRIVS, 1)
        landlock.restrict_thread([("write", directory) for directory in self._policy.owned_directories], abi=1)
        os.fchmod(new_socket.fileno(), 0o700)
        new_socket.bind(path)
        new_socket.listen(socket.SOMAXCONN)


def _parse_unix_path(sockaddr: bytes) -> str:
    path = os.fsdecode(sockaddr[_PATH_FIELD].partition(b"\0")[0])
    if not path:
        # An abstract socket has no path that a grant could cover.
        raise build_access_error()
    return path


def _parse_tcp_address(family: int, sockaddr: bytes) -> tuple[str, int]:
    packed_address = sockaddr[_IPV4_FIELD if family == socket.AF_INET else _IPV6_FIELD]
    return socket.inet_ntop(family, packed_address), int.from_bytes(sockaddr[_PORT_FIELD])


def _connect_to_relay(new_socket: socket.socket, serve: Callable[[socket.socket], None]) -> int:
    """Connect `new_socket` to `serve` through a temporary loopback port that accepts no other peer."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        host, port = listener.getsockname()
        error_number = new_socket.connect_ex((host if new_socket.family == socket.AF_INET else f"::ffff:{host}", port))
        if error_number not in (0, errno.EINPROGRESS):
            return error_number
        client, peer_address = listener.accept()
    if peer_address != (host, new_socket.getsockname()[1]):
        client.close()
        raise build_access_error()
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    serve_in_thread(serve, client)
    return error_number
