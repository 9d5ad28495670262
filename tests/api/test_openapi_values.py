"""Nulls, numbers and methods pass through an imported API unchanged."""

import json

import pytest

from tests.support import approve_pending, assert_raises_code, create_item, write_file

SETTINGS = {"type": "object", "properties": {"color": {"type": "string"}}}
FIELDS = {
    "lock": {"type": "boolean"},
    "title": {"type": "string"},
    "state": {"type": "string", "enum": ["open"]},
    "settings": {"$ref": "#/components/schemas/Settings"},
    "history": {"type": "array", "items": SETTINGS},
    "labels": {"type": "object", "additionalProperties": {"type": "string"}},
}
BODY = {"content": {"application/json": {"schema": {"type": "object", "properties": FIELDS}}}}
PAGE = {"name": "page", "in": "query", "schema": {"type": "integer"}}
UPDATE = {"patch": {"operationId": "update", "parameters": [PAGE], "requestBody": BODY}}


@pytest.fixture
def import_path_item(import_api, server, tmp_path):
    def import_document(path_item, **options):
        document = {
            "openapi": "3.2.0",
            "info": {"title": "Issues", "version": "1"},
            "servers": [{"url": server.url}],
            "paths": {"/issue": path_item},
            "components": {"schemas": {"Settings": SETTINGS}},
        }
        return import_api(write_file(tmp_path / "issues.json", json.dumps(document)), **options)

    return import_document


@pytest.mark.parametrize(
    "arguments",
    [
        {"lock": None},
        dict.fromkeys(FIELDS),
        {"settings": {"color": None}, "history": [{"color": None}], "labels": {"old": None}},
    ],
)
def test_null_body_fields_are_sent(import_path_item, crib, server, arguments):
    import_path_item(UPDATE)
    crib.execute("issues.update", arguments | {"page": None})
    assert (server.seen[-1].path, json.loads(server.seen[-1].body)) == ("/issue", arguments)


def test_the_command_line_sends_null_and_other_values_are_still_validated(import_path_item, crib, cli, server):
    import_path_item(UPDATE)
    cli("run", "issues.update", "lock=null", "title=null", "history=null")
    assert json.loads(server.seen[-1].body) == {"lock": None, "title": None, "history": None}
    with assert_raises_code("invalid", "settings.color"):
        crib.execute("issues.update", {"settings": {"color": 5}})


def test_null_is_sent_for_a_stored_schema_that_is_not_nullable(crib, server):
    operations = """{"format":1,"operations":{
"update":{"method":"PATCH","path":"/issue","description":"PATCH /issue",
"input_schema":{"type":"object","properties":{"lock":{"type":"boolean"}},"additionalProperties":false},
"request":{"headers":{"Content-Type":"application/json"},"body":{"lock":"{lock}"}}}
},"schemas":{}}"""
    config = {"base_url": server.url, "operations": "operations.json"}
    manifest = {"tool_type": "api", "description": "Issues.", "config": config}
    create_item(crib, "issues", manifest=manifest, files={"operations.json": operations})
    approve_pending(crib)
    crib.execute("issues.update", {"lock": None})
    assert server.seen[-1].body == b'{"lock":null}'


def test_query_and_additional_operations_are_imported_or_skipped(import_path_item, crib, server):
    additional = {"COPY": {"operationId": "copy"}, "CONNECT": {}, "Link": {}}
    query = {"operationId": "find", "requestBody": BODY}
    path_item = UPDATE | {"query": query, "trace": {}, "additionalOperations": additional}
    assert import_path_item(path_item, read_only=True)["added"] == ["find"]
    reply = import_path_item(path_item)
    assert sorted(reply["added"]) == ["copy", "update"]
    assert [line.partition(":")[0] for line in reply["skipped"]] == ["TRACE /issue", "CONNECT /issue", "Link /issue"]
    crib.execute("issues.find", {"title": "a"})
    crib.execute("issues.copy")
    assert [(request.method, request.body) for request in server.seen] == [("QUERY", b'{"title":"a"}'), ("COPY", b"")]


def test_a_response_keeps_its_digits(import_path_item, crib, cli, server):
    import_path_item({"get": {"operationId": "read"}})
    body = '{"wei":1.234567890123456789,"v":1.10}'
    server.replies.extend([(200, {"Content-Type": "application/json"}, body.encode())] * 2)
    assert crib.execute("issues.read") == {"result": {"wei": "1.234567890123456789", "v": 1.1}}
    assert cli("run", "issues.read").stdout == f"{body}\n"


def test_code_mode_reports_a_page_that_was_not_fetched(import_path_item, crib, server):
    import_path_item({"get": {"operationId": "read", "parameters": [PAGE]}})
    first_page = (200, {"Link": f'<{server.url}/issue?page=2>; rel="next"'}, [1])
    server.replies.extend([first_page, first_page, (200, {}, [2])])
    assert "/issue?page=2" in crib.execute("run_code", {"code": "await call('issues.read')"}).get("note", "")
    code = "await call('issues.read') + await call('issues.read', page=2)"
    assert crib.execute("run_code", {"code": code}) == {"result": [1, 2]}
