import sys

import pytest

from tests.support import assert_raises_code, write_file
from tests.upstream.http_servers import AuthorizationServer, HttpMcpServer
from tests.upstream.support import add_server, get_server_status
from toolcrib import Crib


@pytest.fixture
def http_server(request):
    with HttpMcpServer(getattr(request, "param", "modern")).serve_in_background() as server:
        yield server


@pytest.fixture
def login(cli, tmp_path):
    """Return a function that runs `toolcrib login` with a browser that follows redirects."""
    code = "import sys, urllib.request as r; r.build_opener(r.ProxyHandler({})).open(sys.argv[1])"
    browser = write_file(tmp_path / "browser", f"#!{sys.executable}\n{code}\n")
    browser.chmod(0o755)
    return lambda *flags, **options: cli("login", "srv", *flags, BROWSER=str(browser), **options)


@pytest.mark.parametrize("http_server", ["modern", "legacy", "sse"], indirect=True)
def test_login_authorizes_calls_and_an_expired_token_is_refreshed(crib, http_server, login):
    auth_server = AuthorizationServer(http_server)
    add_server(crib, "srv", http_server.config)
    assert (get_server_status(crib)["state"], crib.container.approval_service.list_pending_requests("srv")) == (
        "needs_login",
        [],
    )
    assert "toolcrib login srv" in get_server_status(crib)["hint"]
    assert login().stdout == "Signed in to srv: 4 tools\n"
    assert get_server_status(crib)["state"] == "ready"
    assert crib.execute("srv.whoami")["result"]["authorization"] == "Bearer [secret srv token]"
    auth_server.access.clear()
    assert crib.execute("srv.whoami")["result"]["authorization"] == "Bearer [secret srv token]"
    assert [grant_type for grant_type, _ in auth_server.grants] == ["authorization_code", "refresh_token"]


def test_revoked_token_or_missing_scope_requires_a_new_login(crib, http_server, login):
    auth_server = AuthorizationServer(http_server)
    add_server(crib, "srv", http_server.config)
    login()
    crib.execute("srv.whoami")
    auth_server.required_scope = "write"
    with assert_raises_code("needs_login", "more scopes"):
        crib.execute("srv.whoami")
    login()
    assert crib.execute("srv.whoami")["result"]
    auth_server.access.clear()
    auth_server.refresh.clear()
    with assert_raises_code("needs_login"):
        crib.execute("srv.whoami")
    assert get_server_status(crib)["state"] == "needs_login"
    login()
    assert crib.execute("srv.whoami")["result"]


def test_logout_revokes_the_tokens(crib, http_server, login):
    auth_server = AuthorizationServer(http_server)
    add_server(crib, "srv", http_server.config)
    login()
    assert login("--logout", "--json").json["revoked"]
    assert (auth_server.refresh, get_server_status(crib)["state"]) == ({}, "needs_login")
    with assert_raises_code("needs_login"):
        crib.execute("srv.whoami")
    login()
    assert crib.execute("srv.whoami")["result"]


def test_logout_in_another_process_applies_to_an_open_connection(crib, http_server, login):
    AuthorizationServer(http_server)
    add_server(crib, "srv", http_server.config)
    login()
    crib.execute("srv.whoami")
    login("--logout")
    with assert_raises_code("needs_login"):
        crib.execute("srv.whoami")


def test_a_project_does_not_inherit_the_users_login(crib, http_server, login, tmp_path):
    AuthorizationServer(http_server)
    add_server(crib, "srv", http_server.config, location="user")
    login()
    (tmp_path / "clone").mkdir()
    with Crib(tmp_path / "clone") as other_crib:
        assert other_crib.execute("srv.whoami")["result"]
        add_server(other_crib, "srv", http_server.config)
        assert get_server_status(other_crib)["state"] == "needs_login"


def test_pre_registered_client_logs_in_without_dynamic_registration(crib, http_server, login):
    auth_server = AuthorizationServer(http_server, supports_registration=False)
    add_server(crib, "srv", http_server.config)
    assert "does not let Toolcrib register itself" in login(check=False).stderr
    crib.execute("srv", {"confirm": True}, action="delete")
    add_server(crib, "srv", http_server.config | {"oauth": {"issuer": http_server.origin, "client_id": "by-hand"}})
    login()
    assert auth_server.grants == [("authorization_code", "by-hand")]


def test_login_is_rejected_for_a_stdio_server(crib, login):
    add_server(crib, "srv", {"transport": "stdio", "command": "true"})
    assert "srv takes no login" in login(check=False).stderr
