"""The parts of DNS, HTTP and TLS that the relay needs to learn which host a client asks for."""

import re
import socket
import struct
from typing import NamedTuple

from .hosts import normalize_host, split_host_port

DNS_TYPE_A = 1
DNS_TYPE_AAAA = 28
DNS_NO_ERROR = 0
DNS_SERVER_FAILURE = 2
DNS_NO_SUCH_NAME = 3
_DNS_HEADER_BYTES = 12
_DNS_CLASS_INTERNET = 1
# A response, with recursion desired and available.
_DNS_RESPONSE_FLAGS = 0x8180
# A compression pointer to the name in the question section.
_DNS_QUESTION_NAME_POINTER = 0xC000 | _DNS_HEADER_BYTES

TLS_HANDSHAKE_TYPE = b"\x16"
_TLS_RECORD_HEADER_BYTES = 5
# The record header, the handshake header, the version and the random value come first.
_TLS_SESSION_ID_OFFSET = 43
_TLS_SERVER_NAME_EXTENSION = 0

_MAX_HTTP_HEAD_BYTES = 65536
# What the first bytes of a request or a response look like, even if incomplete: `GET `, `HTTP/1` or `GE`.
_HTTP_START = re.compile(rb"[A-Z/]+($|[ \d])")
# A request line such as `GET /a HTTP/1.1`, then the headers up to `Host`, whose value is group 1.
_HOST_HEADER = re.compile(rb"[A-Z]+ [/*]\S* HTTP/1\.[01]\r\n(?:[^\r\n]+\r\n)*?(?i:host):[ \t]*(\S+)[ \t]*\r\n")


class DnsQuery(NamedTuple):
    transaction_id: bytes
    name: str
    record_type: int
    question_section: bytes


def parse_dns_query(message: bytes) -> DnsQuery:
    labels = []
    offset = _DNS_HEADER_BYTES
    while length := message[offset]:
        labels.append(message[offset + 1 : offset + 1 + length].decode("ascii"))
        offset += 1 + length
    # The name's terminating byte is followed by two bytes each for the type and the class.
    record_type = int.from_bytes(message[offset + 1 : offset + 3])
    return DnsQuery(message[:2], ".".join(labels), record_type, message[_DNS_HEADER_BYTES : offset + 5])


def build_dns_response(query: DnsQuery, response_code: int, packed_addresses: list[bytes]) -> bytes:
    """Return a response with one record for each address. Their time to live is 0."""
    header = struct.pack("!5H", _DNS_RESPONSE_FLAGS | response_code, 1, len(packed_addresses), 0, 0)
    records = b"".join(
        struct.pack("!HHHIH", _DNS_QUESTION_NAME_POINTER, query.record_type, _DNS_CLASS_INTERNET, 0, len(address))
        + address
        for address in packed_addresses
    )
    return query.transaction_id + header + query.question_section + records


def read_http_head(peer: socket.socket) -> bytes:
    """Read until the end of the HTTP headers, or until the data cannot be HTTP."""
    data = b""
    while b"\r\n\r\n" not in data and len(data) < _MAX_HTTP_HEAD_BYTES and (chunk := peer.recv(_MAX_HTTP_HEAD_BYTES)):
        data += chunk
        first_line, newline, _ = data.partition(b"\n")
        if not _HTTP_START.match(data) or (newline and b"HTTP/1." not in first_line):
            break
    return data


def parse_host_header(head: bytes) -> str | None:
    """Return the host, without its port, that an HTTP request asks for."""
    match = _HOST_HEADER.match(head)
    return split_host_port(match[1].decode())[0] if match else None


def read_tls_record(peer: socket.socket) -> bytes:
    header = peer.recv(_TLS_RECORD_HEADER_BYTES, socket.MSG_WAITALL)
    # The header is the content type, two bytes of version and two of length.
    return header + peer.recv(int.from_bytes(header[3:]), socket.MSG_WAITALL)


def parse_tls_server_name(client_hello: bytes) -> str | None:
    offset = _TLS_SESSION_ID_OFFSET
    # Skip the session id, the cipher suites and the compression methods, each of which starts with its length.
    for length_bytes in (1, 2, 1):
        offset += length_bytes + int.from_bytes(client_hello[offset : offset + length_bytes])
    # Skip the total length of the extensions.
    offset += 2
    while offset + 4 <= len(client_hello):
        extension_type, length = struct.unpack_from("!HH", client_hello, offset)
        offset += 4
        if extension_type == _TLS_SERVER_NAME_EXTENSION:
            # The list's length, the name's type and the name's length take five bytes.
            return normalize_host(client_hello[offset + 5 : offset + length].decode())
        offset += length
    return None
