"""A grant on a host covers only that host. Every server is on loopback, and no name is looked up outside."""

import asyncio
import json
import os
import resource
import select
import socket
import ssl
import struct
import subprocess
from http.server import BaseHTTPRequestHandler

import pytest

from tests.sandbox.conftest import newest_landlock_only
from tests.sandbox.servers import run_web_server
from tests.support import require_program
from toolcrib.errors import CribError
from toolcrib.runners.sandbox import start
from toolcrib.runners.sandbox.network import resolve_host
from toolcrib.runners.sandbox.supervisor.hosts import HostNotGrantedError
from toolcrib.runners.sandbox.supervisor.relay import NetworkRelay
from toolcrib.trust.permissions import ResolvedPermission

CLIENTS = {
    "curl": ["curl", "-sSf"],
    "node": ["node", "-e", "fetch(process.argv[1]).then(r => r.text()).then(console.log)"],
}
FETCH = "__import__('urllib.request').request.urlopen({!r}).read()"


@pytest.fixture(autouse=True)
def clear_proxy_variables(monkeypatch):
    for scheme in ("http", "https", "no"):
        monkeypatch.delenv(f"{scheme}_proxy", raising=False)
        monkeypatch.delenv(f"{scheme.upper()}_PROXY", raising=False)


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tls")
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -subj /CN=test"
    subject_names = "subjectAltName=DNS:api.localhost,DNS:api.example"
    subprocess.run(
        ["openssl", *request.split(), "-addext", subject_names], cwd=directory, check=True, capture_output=True
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(directory / "cert", directory / "key")
    return directory / "cert", context


@pytest.fixture
def https_server(certificate, monkeypatch):
    for name in ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"):
        monkeypatch.setenv(name, str(certificate[0]))
    with run_web_server(certificate[1]) as server:
        yield server


@pytest.fixture
def dns_records(monkeypatch):
    """Replace the resolver with a table of addresses by host."""
    records = {}
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *_, **__: [(0, 0, 0, "", (a, 0)) for a in records[host]])
    return records


async def test_port_grant_allows_only_that_port(sandbox):
    with run_web_server() as granted_server, run_web_server() as other_server:
        urls = [
            f"http://{host}:{server.port}/"
            for server in (granted_server, other_server)
            for host in ("localhost", "127.0.0.1")
        ]
        attempts = [FETCH.format(url) for url in [*urls, f"https://localhost:{other_server.port}/"]]
        assert await sandbox.filter_allowed(attempts, network=[f"localhost:{granted_server.port}"]) == attempts[:2]
    assert other_server.seen == []
    assert f"localhost:{other_server.port} is not granted" in sandbox.stderr


async def test_host_grant_allows_http_and_no_other_protocol(sandbox):
    with run_web_server() as web_server, socket.create_server(("127.0.0.1", 0)) as tcp_server:
        code = f"""
            def send_request(address, request):
                peer = socket.create_connection(address)
                peer.sendall(request)
                return peer.recv(12).decode()
            print(send_request({tcp_server.getsockname()}, b"FLUSHALL\\r\\n"), end="|")
            for host in (b"localhost", b"elsewhere.example"):
                request = b"GET / HTTP/1.1\\r\\nHost: %s\\r\\n\\r\\n" % host
                print(send_request(("localhost", {web_server.port}), request), end="|")
        """
        assert await sandbox.run_python(code, network=["localhost"]) == "|HTTP/1.0 200||"
        with tcp_server.accept()[0] as peer:
            assert peer.recv(100) == b""
    assert web_server.seen == ["/"]


async def test_server_first_protocol_needs_port_grant(sandbox):
    with socket.create_server(("127.0.0.1", 0)) as server:
        process = await sandbox.start_python(
            f"print(socket.create_connection({server.getsockname()}).recv(9))", network=["localhost"]
        )
        with (await asyncio.to_thread(server.accept))[0] as peer:
            peer.sendall(b"220 ready")
            output, stderr = await process.communicate()
        assert output == b"b''\n"
        assert f":{server.getsockname()[1]} is not granted" in stderr.decode()


async def test_ipv4_address_is_resolved_first(sandbox):
    code = 'print(socket.getaddrinfo("api.localhost", 80)[0][4][0])'
    assert await sandbox.run_python(code, network=["api.localhost"]) == "127.0.0.1"


@pytest.mark.parametrize("client", CLIENTS)
async def test_https_clients_reach_granted_host(sandbox, https_server, client):
    require_program(client)
    granted_sandbox = sandbox.with_permissions(network=["api.localhost"])
    process = await start([*CLIENTS[client], f"https://api.localhost:{https_server.port}/hello"], granted_sandbox)
    output, stderr = await process.communicate()
    assert process.returncode == 0, stderr
    assert json.loads(output)["path"] == "/hello"


async def test_tls_server_name_must_be_granted(sandbox, https_server):
    handshake_code = (
        "__import__('ssl').create_default_context().wrap_socket(socket.create_connection({}), server_hostname={!r})"
    )
    attempts = [
        handshake_code.format(("localhost", https_server.port), name) for name in ("api.localhost", "api.example")
    ]
    assert await sandbox.filter_allowed(attempts, network=["localhost", "*.localhost"]) == attempts[:1]
    assert "api.example" in sandbox.stderr


async def test_ungranted_name_is_not_resolved(sandbox):
    assert await sandbox.filter_allowed(["socket.getaddrinfo('leak.invalid', 443)"], network=["api.localhost"]) == []
    assert "network leak.invalid is not granted" in sandbox.stderr


async def test_user_proxy_is_used_without_exposing_its_password(sandbox, https_server, monkeypatch):
    class ProxyHandler(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            self.server.seen.append((self.path, self.headers["Proxy-Authorization"]))
            with socket.create_connection(("127.0.0.1", https_server.port)) as server:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                opposite_socket = {server: self.connection, self.connection: server}
                while data := (source := select.select(opposite_socket, [], [])[0][0]).recv(4096):
                    opposite_socket[source].sendall(data)

    with run_web_server(handler=ProxyHandler) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:hunter2@127.0.0.1:{proxy.port}")
        code = f"print({FETCH.format('https://api.example/via')}, os.environ)"
        output = await sandbox.run_python(code, network=["api.example"])
    assert "/via" in output
    assert "hunter2" not in output
    assert proxy.seen == [("api.example:443", "Basic bWU6aHVudGVyMg==")]


async def test_loopback_grant_allows_listening(sandbox):
    code = """
        import asyncio
        async def main():
            server = await asyncio.start_server(lambda _, out: out.write(b"served\\n"), "127.0.0.1", 0)
            reader, _ = await asyncio.open_connection(*server.sockets[0].getsockname())
            print((await reader.readline()).decode().strip(), socket.create_server(("", 0)).getsockname()[0])
        asyncio.run(main())
    """
    assert await sandbox.run_python(code, network=["localhost"]) == "served 127.0.0.1"


@newest_landlock_only
async def test_denied_bind_reports_missing_grant(sandbox):
    assert await sandbox.filter_allowed(["socket.socket(socket.AF_INET6).bind(('::1', 0))"]) == []
    assert sandbox.stderr == ""
    assert await sandbox.filter_allowed(["socket.create_server(('', 0))"]) == []
    assert "network localhost is not granted" in sandbox.stderr


@newest_landlock_only
async def test_descriptor_limit_does_not_apply_to_supervisor(sandbox):
    code = """
        address = ("127.0.0.1", int(input()))
        connections = [socket.create_connection(address) for _ in range(60)]
        print("dropped:", len(__import__("select").select(connections, [], [], 0)[0]))
    """
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + 70, limits[1]))
    try:
        process = await sandbox.start_python(code, network=["localhost"])
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert await process.communicate(b"%d\n" % server.getsockname()[1]) == (b"dropped: 0\n", b"")
    process.end()


@newest_landlock_only
async def test_granted_name_resolves_with_empty_environment(sandbox):
    lookup = "import socket; print(socket.gethostbyname('api.localhost'))"
    code = f"subprocess.run([sys.executable, '-ISc', {lookup!r}], env={{}})"
    assert await sandbox.run_python(code, network=["api.localhost"]) == "127.0.0.1"


@newest_landlock_only
@pytest.mark.parametrize(
    ("scheme", "cause"), [("http", "answered CONNECT with 501"), ("https", "only an http:// proxy")]
)
async def test_unusable_proxy_is_reported(sandbox, monkeypatch, scheme, cause):
    with run_web_server() as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"{scheme}://me:hunter2@127.0.0.1:{proxy.port}")
        assert await sandbox.filter_allowed([FETCH.format("https://api.example/")], network=["api.example"]) == []
    assert cause in sandbox.stderr


async def test_unix_socket_needs_exact_write_grant(sandbox):
    attempts = ["socket.socket(socket.AF_UNIX).connect('db')"]
    with socket.create_server(str(sandbox.project / "db"), family=socket.AF_UNIX):
        assert await sandbox.filter_allowed(attempts, write=["."]) == []
        assert await sandbox.filter_allowed(attempts, read=["db"], write=["."]) == []
        assert await sandbox.filter_allowed(attempts, write=["db"]) == attempts


@pytest.mark.parametrize("address", ["127.0.0.1", "10.1.2.3", "100.64.0.1", "fe80::1", "::ffff:10.0.0.1", "0.0.0.0"])
async def test_name_that_resolves_to_private_address_is_denied(dns_records, address):
    dns_records["api.example"] = [address]
    with pytest.raises(CribError, match="resolves to that private address") as caught:
        await resolve_host("api.example", 443, [ResolvedPermission("network", "api.example")])
    assert caught.value.code == "denied"


async def test_private_address_is_allowed_by_its_own_grant(dns_records):
    dns_records["db.example"] = ["10.1.2.3", "10.9.9.9"]
    permissions = [ResolvedPermission("network", "db.example:5432"), ResolvedPermission("network", "10.1.2.3:5432")]
    assert await resolve_host("DB.example.", 5432, permissions) == ["10.1.2.3"]
    with pytest.raises(CribError, match=r"db\.example:22 is not granted"):
        await resolve_host("db.example", 22, permissions)


def test_address_is_allowed_only_under_granted_name_and_port(dns_records):
    dns_records["db.example"] = ["93.184.216.34"]
    relay = NetworkRelay(["db.example:5432", "*.cdn.example"], {})
    assert relay.list_granted_names("93.184.216.34", 5432) == ["db.example"]
    for address, port in (("93.184.216.34", 22), ("93.184.216.35", 5432)):
        with pytest.raises(HostNotGrantedError):
            relay.list_granted_names(address, port)
    assert [bool(relay.allowlist.get_ports(host)) for host in ("a.cdn.example", "cdn.example", "acdn.example")] == [
        1,
        0,
        0,
    ]


@newest_landlock_only
async def test_connection_reset_is_not_reported_as_end_of_stream(sandbox):
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"""
            client = socket.create_connection({server.getsockname()})
            client.sendall(b"GET / HTTP/1.0\\r\\nHost: localhost\\r\\n\\r\\n")
            print(client.recv(100), flush=True)
            print(succeeds(lambda: client.recv(100)))
        """
        process = await sandbox.start_python(code, network=["localhost"])
        with server.accept()[0] as peer:
            peer.recv(100)
            peer.sendall(b"partial")
            assert await process.stdout.readline() == b"b'partial'\n"
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        assert (await process.communicate())[0] == b"False\n"
