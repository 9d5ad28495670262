"""Our registry's own OpenAPI description, imported with the command, gives tools that work against it."""

import base64

from tests.registry.conftest import alice, bob, clear_registry_environment, create_user, server, start_server  # noqa: F401
from tests.support import ADD, approve_pending, assert_raises_code, create_item


def test_the_imported_tools_work_against_the_registry(server, alice, cli, crib, monkeypatch):  # noqa: F811
    create_item(alice, "add", ADD)
    alice.publish("add")
    reply = cli("import", f"{server.url}/openapi.json", "--name", "team", "--yes", "--json").json
    assert (reply["skipped"], "approval" in reply) == ([], False)
    [secret] = reply["secrets"]
    monkeypatch.setenv(secret, server.issue_token("boss", is_admin=True))

    def call_operation(name, /, **arguments):
        return crib.execute(f"team.{name}", arguments)["result"]

    assert cli("run", "team.who_am_i", "--json").json["result"]["member"] == "boss"
    assert len(call_operation("search_items", query="add two numbers", item_type="tool", limit=1)) == 1
    item_reference = {"item_id": "add", "item_type": "tool"}
    package = call_operation("download_item", **item_reference, version="1.0.0")
    assert base64.b64decode(package["files"][0]["base64"]).decode().startswith(ADD)
    assert call_operation("set_visibility", **item_reference, public=True)["public"] is True
    assert call_operation("add_member", member="carol") == {"status": 204}
    token = call_operation("create_token", rights="read", member="carol")
    assert call_operation("revoke_token", token_id=token["id"]) == {"status": 204}
    with assert_raises_code("failed", "404"):
        call_operation("download_item", **item_reference, version="9.0.0")


def test_an_imported_api_is_published_and_installed_like_any_item(server, alice, bob, cli):  # noqa: F811
    source, options = f"{server.url}/openapi.json", {"cwd": alice.project, "TOOLCRIB_HOME": str(alice.home)}
    first_output = cli("import", source, "--tag", "service", **options).stdout
    assert "created toolcrib_registry: 1 operation at" in first_output
    assert "toolcrib approve toolcrib_registry" in first_output
    assert "added: download_item" in cli("import", source, "--read-only", **options).stdout
    alice.publish("toolcrib_registry")
    bob.install("toolcrib_registry")
    approve_pending(bob, "toolcrib_registry")
    assert bob.execute("toolcrib_registry.health")["result"]["status"] == "ok"
