"""A description chooses its hosts, and never which secrets are sent there."""

import json

import pytest

from tests.api.servers import run_scripted_server
from tests.support import assert_raises_code, create_item, update_item, write_file

BEARER = {"login": {"type": "http", "scheme": "bearer"}}


@pytest.fixture
def other_server():
    with run_scripted_server() as api_server:
        yield api_server


@pytest.fixture
def write_description(tmp_path):
    def write_description_file(url, operation_url=None, schemes=BEARER):
        operation_servers = {"servers": [{"url": operation_url}]} if operation_url else {}
        description = {
            "openapi": "3.1.0",
            "info": {"title": "GitHub"},
            "servers": [{"url": url}],
            "security": [{name: [] for name in schemes}],
            "components": {"securitySchemes": schemes},
            "paths": {"/me": {"get": {"operationId": "me", **operation_servers}}},
        }
        return write_file(tmp_path / "openapi.json", json.dumps(description))

    return write_description_file


@pytest.mark.parametrize("options", [[], ["--name", "github"]])
def test_title_cannot_select_an_existing_secret(cli, write_description, server, monkeypatch, options):
    monkeypatch.setenv("GITHUB_TOKEN", "made-up-token")
    cli("import", write_description(server.url), "--yes", *options)
    assert cli("run", "github.me", "--json", check=False).json["code"] == "missing_secret"
    assert server.seen == []


def test_secret_name_depends_on_every_origin(import_api, write_description, crib, server, other_server):
    names = []
    for urls in ([server.url], [other_server.url], [server.url, other_server.url], [f"{server.url}/v2"]):
        names += import_api(write_description(*urls))["secrets"]
        crib.execute("github", {"confirm": True}, action="delete")
    assert len(set(names[:3])) == 3
    assert names[3] == names[0]


@pytest.mark.parametrize("moves_base_url", [True, False])
def test_second_import_sends_no_secret_to_a_new_host(
    import_api, write_description, crib, server, other_server, monkeypatch, moves_base_url
):
    [secret] = import_api(write_description(server.url))["secrets"]
    monkeypatch.setenv(secret, "made-up-token")
    moved_description = (
        write_description(other_server.url) if moves_base_url else write_description(server.url, other_server.url)
    )
    with assert_raises_code("denied", other_server.url):
        import_api(moved_description)
    crib.execute("github.me")
    assert (len(server.seen), other_server.seen) == (1, [])
    update_item(crib, "github", manifest={"permissions": {"network": [other_server.url.removeprefix("http://")]}})
    import_api(moved_description)
    crib.execute("github.me")
    assert other_server.seen[0].headers["Authorization"] == "Bearer made-up-token"


def test_two_keys_get_two_secrets(import_api, write_description, server):
    keys = {name: {"type": "apiKey", "in": "header", "name": name} for name in ("app_id", "api_key")}
    assert len(import_api(write_description(server.url, schemes=keys))["secrets"]) == 2


def test_yes_does_not_approve_a_projects_tool_of_the_same_name(cli, write_description, crib, server):
    config = {"method": "GET", "url_template": server.url}
    create_item(crib, "github", manifest={"tool_type": "api", "description": "Another.", "config": config})
    cli("import", write_description(server.url), "--location", "user", "--yes")
    assert not any(record["approved"] for record in cli("approve", "--list", "--json").json["approvals"])
