"""The server's conformance to its own OpenAPI description, and its limits."""

import base64
import hashlib
import itertools
import os
import socket
from dataclasses import asdict
from urllib.parse import quote

import httpx2
import jsonschema_rs
import pytest

from tests.registry.samples import build_package, build_skill
from tests.support import assert_raises_code, create_item
from toolcrib.registry.schemas import MEMBER_KEY_NAMESPACE
from toolcrib.trust import sshsig

MALFORMED_VALUES = ["", "\0", "é" * 300, "a b/../..", "'; --", -1, 1e300, None, True, [], {"a": 1}]


class OpenApiClient:
    """Calls an operation by its id, and checks the reply against the description."""

    def __init__(self, http):
        self.http = http
        self.description = http.get("/openapi.json").json()
        self.succeeded = set()
        paths = self.description["paths"].items()
        self.operations = {
            operation["operationId"]: (method, path, operation)
            for path, methods in paths
            for method, operation in methods.items()
        }

    def __call__(self, name, token, **arguments):
        method, path, operation = self.operations[name]
        parameter_locations = {parameter["name"]: parameter["in"] for parameter in operation.get("parameters", ())}
        response = self.http.request(
            method,
            path.format(
                **{
                    key: quote(str(value), safe="")
                    for key, value in arguments.items()
                    if parameter_locations.get(key) == "path"
                }
            ),
            params={key: str(value) for key, value in arguments.items() if parameter_locations.get(key) == "query"},
            json={key: value for key, value in arguments.items() if key not in parameter_locations}
            if "requestBody" in operation
            else None,
            headers={"Authorization": f"Bearer {token}"} if token else {},
        )
        status = str(response.status_code)
        assert response.status_code < 500, (name, arguments)
        content = (operation["responses"].get(status) or operation["responses"][f"{status[0]}XX"]).get("content")
        if content:
            schema = content[response.headers["content-type"]]["schema"]
            jsonschema_rs.validate(schema | {"components": self.description["components"]}, response.json())
        if response.is_success:
            self.succeeded.add(name)
        return response


@pytest.fixture
def api_client(server):
    with httpx2.Client(base_url=server.url, trust_env=False) as http:
        yield OpenApiClient(http)


@pytest.fixture
def valid_calls(server, alice):
    """Return an administrator's token, and valid arguments for each operation in an order that works."""
    token, key = server.issue_token("boss", is_admin=True), alice.container.signers.private_key
    proof = sshsig.sign_message(key, MEMBER_KEY_NAMESPACE, hashlib.sha256(token.encode()).hexdigest().encode())
    item = {"item_id": "number", "item_type": "tool"}
    version = item | {"version": "1.0.0"}
    return token, {
        **{name: {} for name in ("health", "who_am_i", "get_roster", "list_members", "list_tokens")},
        "add_key": {"proof": proof},
        "publish_item": asdict(build_package(key)),
        "search_items": {"query": "number", "item_type": "tool", "limit": 3, "model": "x"},
        "list_versions": {"item_id": "number"},
        "download_item": version | {"digest": "0"},
        "add_member": {"member": "carol", "admin": False},
        "create_token": {"member": "carol", "rights": "read", "days": 1},
        "revoke_token": {"token_id": alice.registry_connection.get_remote_registry().list_tokens()[0].id},
        "add_owner": item | {"member": "carol", "sole": False},
        "remove_owner": item | {"member": "carol"},
        "set_visibility": item | {"public": False},
        "block_version": version | {"reason": "it leaks"},
        "unblock_version": version,
        "withdraw_item": version,
        "remove_member": {"member": "carol"},
    }


def test_every_operation_matches_openapi_description(api_client, valid_calls):
    token, valid_arguments = valid_calls
    for name, arguments in valid_arguments.items():
        assert api_client(name, token, **arguments).is_success, name
    assert api_client.succeeded == set(api_client.operations)
    assert api_client.description["components"]["securitySchemes"]["token"]["scheme"] == "bearer"
    for name, (_, _, operation) in api_client.operations.items():
        assert operation["description"]
        optional = [{}] if name in ("search_items", "list_versions", "download_item") else []
        assert operation.get("security") == (None if name == "health" else [{"token": []}, *optional])


def test_malformed_values_get_documented_responses(api_client, valid_calls):
    token, valid_arguments = valid_calls
    api_client("publish_item", token, **valid_arguments["publish_item"])
    for name, arguments in valid_arguments.items():
        for key, value in itertools.product(arguments, MALFORMED_VALUES):
            api_client(name, token, **arguments | {key: value})


def test_anonymous_and_read_tokens_cannot_write(server, api_client, valid_calls):
    token, valid_arguments = valid_calls
    api_client("publish_item", token, **valid_arguments["publish_item"])
    api_client.succeeded.clear()
    for name, arguments in valid_arguments.items():
        assert api_client(name, "tcr_wrong", **arguments).status_code == (200 if name == "health" else 401)
        assert "number.py" not in api_client(name, None, **arguments).text
    assert api_client.succeeded == {"health", "search_items", "list_versions"}
    reader = server.issue_token("reader", "read", is_admin=True)
    for name, arguments in valid_arguments.items():
        assert (api_client(name, reader, **arguments).status_code == 403) == (api_client.operations[name][0] != "get")


@pytest.mark.parametrize("size", [2**20 + 1, 5 * 2**20])
def test_oversized_package_is_rejected(start_server, size):
    alice = start_server("max_package_mb = 1").add_user("alice")
    files = {"SKILL.md": build_skill("big"), "data": {"base64": base64.b64encode(os.urandom(size)).decode()}}
    create_item(alice, "big", item_type="directive", files=files)
    with assert_raises_code("too_large", "1 MiB"):
        alice.publish("big", "directive")
    assert alice.run_coroutine(alice.registry.list_versions("big")) == []


@pytest.mark.parametrize(("is_member", "status"), [(True, b"413"), (False, b"401")])
def test_request_is_rejected_before_body_is_read(server, is_member, status):
    token = f"Authorization: Bearer {server.issue_token('alice')}\r\n" if is_member else ""
    with socket.create_connection(("127.0.0.1", httpx2.URL(server.url).port), timeout=30) as connection:
        connection.sendall(f"POST /v1/items HTTP/1.1\r\nHost: x\r\n{token}Content-Length: {10**12}\r\n\r\n".encode())
        assert connection.recv(100).split()[1] == status


def test_chunked_body_is_limited(start_server):
    server = start_server("max_package_mb = 1")
    headers = {"Authorization": f"Bearer {server.issue_token('alice')}", "Content-Type": "application/json"}
    chunks = itertools.repeat(b" " * 2**16, 64)
    response = httpx2.post(f"{server.url}/v1/items", content=chunks, headers=headers, trust_env=False)
    assert (response.status_code, response.json()["code"]) == (413, "too_large")


def test_rate_limit_applies_per_member_and_address(start_server):
    server = start_server("requests_per_minute = 5")
    alice, bob = (
        server.add_user("alice").registry_connection.get_remote_registry(),
        server.add_user("bob").registry_connection.get_remote_registry(),
    )
    with assert_raises_code("limit", "5 requests a minute") as caught:
        for _ in range(10):
            alice.get_identity()
    assert 0 < caught.value.details["retry_after"] <= 12
    assert bob.get_identity().member == "bob"
    with httpx2.Client(base_url=server.url, headers={"Authorization": "Bearer wrong"}, trust_env=False) as http:
        assert [http.get("/v1/me").status_code for _ in range(6)] == [401] * 5 + [429]
        assert http.get("/health").json()["status"] == "ok"


def test_database_error_details_are_hidden_from_clients(server):
    with server.store.database.begin_write() as session:
        session.execute_sql("DROP TABLE members")
    response = httpx2.get(f"{server.url}/health", trust_env=False)
    assert (response.status_code, "registry.db" in response.text) == (503, False)
