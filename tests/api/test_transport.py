"""Retries, redirects, address checks and the conversion of responses."""

import gzip
import socket
import ssl
import subprocess
import time
from email.utils import formatdate

import pytest

from tests.api.servers import HANG_UP, STALL, run_scripted_server
from tests.support import assert_raises_code, require_program

BEARER = {"type": "bearer", "secret": "TOKEN"}


@pytest.fixture
def other_server():
    with run_scripted_server() as api_server:
        yield api_server


@pytest.fixture
def resolve_test_hosts_to_loopback(monkeypatch):
    """Resolve every host name under .test to 127.0.0.1."""
    real_getaddrinfo = socket.getaddrinfo
    monkeypatch.setattr(
        socket,
        "getaddrinfo",
        lambda host, *args, **kwargs: real_getaddrinfo(
            "127.0.0.1" if str(host).endswith(".test") else host, *args, **kwargs
        ),
    )
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.mark.parametrize("failure", [(503, {}, b""), (429, {"Retry-After": "0"}, b""), HANG_UP])
def test_only_an_idempotent_call_is_repeated(create_api_tool, server, failure):
    server.replies.append(failure)
    assert create_api_tool("/", "a", "PUT")(a=1)["body"] == '{"a":1}'
    server.replies.append(failure)
    with assert_raises_code("failed"):
        create_api_tool("/", "a", "POST")(a=1)
    assert [request.method for request in server.seen] == ["PUT", "PUT", "POST"]


def test_retries_stop_at_the_configured_count(create_api_tool, server):
    server.replies.extend([(502, {}, b"no gateway")] * 5)
    with assert_raises_code("failed", "502 Bad Gateway: no gateway"):
        create_api_tool("/", retries=1)()
    assert len(server.seen) == 2


def test_retry_waits_for_retry_after(create_api_tool, server):
    call = create_api_tool("/")
    server.replies.append((429, {"Retry-After": "1"}, b""))
    start_time = time.monotonic()
    call()
    assert time.monotonic() - start_time >= 1


@pytest.mark.parametrize("format_retry_after", [lambda: "3600", lambda: formatdate(time.time() + 3600, usegmt=True)])
def test_retry_after_beyond_the_timeout_fails_immediately(create_api_tool, server, format_retry_after):
    server.replies.append((429, {"Retry-After": format_retry_after()}, b""))
    with assert_raises_code("failed", "429") as caught:
        create_api_tool("/")()
    assert 3500 < caught.value.details["retry_after"] <= 3600
    assert len(server.seen) == 1


def test_a_timeout_says_that_a_write_may_have_happened(create_api_tool, server):
    server.replies.append(STALL)
    with assert_raises_code("timeout") as caught:
        create_api_tool("/", method="POST", timeout=0.3)()
    assert "may have taken effect" in caught.value.hint


def test_connection_failure_names_the_host(create_api_tool):
    with socket.socket() as closed_socket, assert_raises_code("failed", "cannot connect to 127.0.0.1"):
        closed_socket.bind(("127.0.0.1", 0))
        create_api_tool(f"http://127.0.0.1:{closed_socket.getsockname()[1]}/")()


def test_size_limit_counts_decompressed_bytes(create_api_tool, server, configure):
    configure("[run]\noutput_mb = 1")
    call = create_api_tool("/")
    server.replies.extend((200, {"Content-Encoding": "gzip"}, gzip.compress(b"a" * size)) for size in (9, 20 << 20))
    assert call() == "a" * 9
    with assert_raises_code("limit", "1 MB"):
        call()


def test_same_origin_redirect_keeps_the_credentials(create_api_tool, server, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cr3t")
    server.replies.extend([(307, {"Location": "/b"}, b""), (303, {"Location": "/c"}, b"")])
    create_api_tool("/a", "a", "POST", auth=BEARER)(a=1)
    assert [
        (request.method, request.path, request.body, request.headers["Authorization"]) for request in server.seen
    ] == [
        ("POST", "/a", b'{"a":1}', "Bearer s3cr3t"),
        ("POST", "/b", b'{"a":1}', "Bearer s3cr3t"),
        ("GET", "/c", b"", "Bearer s3cr3t"),
    ]


def test_a_redirect_cannot_leave_the_granted_hosts(create_api_tool, server, other_server, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cr3t")
    server.replies.extend([(307, {"Location": other_server.url}, b"")] * 3)
    with assert_raises_code("denied", f"127.0.0.1:{other_server.port}, which is not granted"):
        create_api_tool("/")()
    permissions = {"network": [f"127.0.0.1:{other_server.port}"]}
    with assert_raises_code("denied", "not sent on"):
        create_api_tool("/", method="POST", permissions=permissions, body={"key": "${TOKEN}"})()
    assert other_server.seen == []
    create_api_tool("/", permissions=permissions, auth=BEARER, headers={"X-Key": "${TOKEN}"})()
    assert "s3cr3t" not in str(other_server.seen[0].headers)


def test_permanent_redirect_of_a_post_and_a_redirect_loop_fail(create_api_tool, server):
    server.replies.append((301, {"Location": "/new"}, b""))
    with assert_raises_code("failed", "nothing was done"):
        create_api_tool("/old", method="POST")()
    server.replies.extend([(302, {"Location": "/"}, b"")] * 20)
    with assert_raises_code("failed", "more than 10 times"):
        create_api_tool("/")()


def test_a_granted_name_does_not_reach_a_private_address(create_api_tool, server, resolve_test_hosts_to_loopback):
    with assert_raises_code("denied", "private address"):
        create_api_tool(f"http://api.test:{server.port}/")()
    assert server.seen == []
    call = create_api_tool(f"http://api.test:{server.port}/", permissions={"network": [f"127.0.0.1:{server.port}"]})
    assert call()["headers"]["Host"] == f"api.test:{server.port}"


def test_a_certificate_is_checked_for_each_name(create_api_tool, resolve_test_hosts_to_loopback, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    subject_options = ["-subj", "/CN=api.test", "-addext", "subjectAltName=DNS:api.test"]
    openssl_arguments = ["req", "-x509", "-newkey", "ed25519", "-nodes", *subject_options]
    subprocess.run([require_program("openssl"), *openssl_arguments, "-keyout", key, "-out", certificate], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with run_scripted_server(tls) as server:
        permissions = {"network": [f"127.0.0.1:{server.port}"]}
        call = create_api_tool(f"https://api.test:{server.port}/a", permissions=permissions)
        assert call()["path"] == "/a"
        with assert_raises_code("failed", "certificate"):
            create_api_tool(f"https://other.test:{server.port}/", permissions=permissions)()
        server.replies.append((302, {"Location": f"http://api.test:{server.port}/"}, b""))
        with assert_raises_code("denied", "not sent on"):
            call()


def test_the_users_proxy_is_used(create_api_tool, server, resolve_test_hosts_to_loopback, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url)
    assert create_api_tool(f"http://api.test:{server.port}/a")()["path"] == f"http://api.test:{server.port}/a"


def test_a_connection_is_kept_and_a_cookie_is_not(create_api_tool, server):
    server.replies.append((200, {"Set-Cookie": "session=1"}, b"ok"))
    create_api_tool("/")()
    assert "Cookie" not in create_api_tool("/")()["headers"]
    assert server.seen[0].peer == server.seen[1].peer


def test_text_empty_paged_and_binary_responses_are_converted(create_api_tool, server, crib):
    call = create_api_tool("/")
    server.replies.append((200, {"Content-Type": "text/plain; charset=latin-1"}, b"caf\xe9"))
    assert call() == "café"
    server.replies.append((201, {"Location": "/items/7"}, b""))
    assert call() == {"status": 201, "headers": {"location": "/items/7"}}
    server.replies.append((200, {"Link": '</?page=2>; rel="next"'}, [1]))
    assert crib.execute("api_0") == {"result": [1], "next": "/?page=2"}
    server.replies.append((200, {"Content-Type": "image/png"}, b"\x89PNG\0"))
    reply = crib.execute("api_0")
    assert [block["type"] for block in reply.blocks] == ["image", "resource_link"]
    with open(reply["files"][0]["path"], "rb") as file:
        assert file.read() == b"\x89PNG\0"


def test_authentication_failure_names_the_secret_and_masks_its_value(create_api_tool, server, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cr3t" * 10)
    server.replies.append((401, {}, b"." * 1480 + b"s3cr3t" * 10))
    with assert_raises_code("failed", "401") as caught:
        create_api_tool("/", auth=BEARER)()
    assert "TOKEN" in caught.value.hint
    assert "s3cr3t" not in str(caught.value.to_dict())


def test_host_is_resolved_once_for_the_same_permissions(
    create_api_tool, server, resolve_test_hosts_to_loopback, monkeypatch
):
    resolved_hosts, real_getaddrinfo = [], socket.getaddrinfo
    monkeypatch.setattr(
        socket,
        "getaddrinfo",
        lambda host, *args, **kwargs: resolved_hosts.append(host) or real_getaddrinfo(host, *args, **kwargs),
    )
    call = create_api_tool(
        url := f"http://api.test:{server.port}/", permissions={"network": [f"127.0.0.1:{server.port}"]}
    )
    assert call()["path"] == call()["path"]
    assert resolved_hosts.count("api.test") == 1
    with assert_raises_code("denied", "private address"):
        create_api_tool(url)()
