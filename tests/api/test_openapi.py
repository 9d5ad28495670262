"""Importing OpenAPI descriptions."""

import json
import shutil

import pytest

from benchmarks.openapi import build_openapi_document
from tests.api.servers import serve_asgi_app
from tests.api.shop_app import app
from tests.support import ADD, approve_pending, assert_raises_code, create_item, update_item, write_file
from toolcrib import Crib
from toolcrib.runners.http.importer import is_openapi_document

PETS = """openapi: 3.0
info: {title: Pets, version: 1.0}
servers:
  - url: http://127.0.0.1:{port}/v1
    variables: {port: {default: PORT}}
paths:
  /pets:
    parameters:
      - $ref: '#/components/parameters/Limit'
    get:
      operationId: pets/list
      summary: List the pets of the café
      tags: pets
      parameters:
        - {name: ids, in: query, explode: false, schema: {type: array, items: {type: integer}}}
        - {name: 'page[size]', in: query, schema: {type: integer, required: true}}
        - {name: filter, in: query, style: deepObject, schema: {type: object}}
        - {name: at, in: query, schema: {type: object}}
        - {name: where, in: query, content: {application/json: {schema: {type: object}}}}
      responses: {200: {description: ok}}
    post:
      tags: [pets]
      requestBody: {required: true, content: {application/json: {schema: {$ref: '#/components/schemas/Dog'}}}}
  /toys/{id}:
    delete: {tags: [toys]}
components:
  parameters:
    Limit: {name: limit, in: query, schema: {type: integer, minimum: 0, exclusiveMinimum: true}}
  schemas:
    Pet:
      type: object
      required: [id, name]
      properties:
        id: {type: integer, readOnly: true}
        name: {type: string, pattern: '^[(a-z'}
        born: {type: string, nullable: true, example: 2020-01-01}
        friend: {$ref: '#/components/schemas/Friend'}
    Friend: {properties: {of: {$ref: '#/components/schemas/Pet'}, toy: {$ref: '#/components/schemas/Toy'}}}
    Toy: {type: string, maxLength: 5}
    Dog:
      allOf: [{$ref: '#/components/schemas/Pet'}, {properties: {barks: {type: boolean}}}]
"""


@pytest.fixture(scope="module")
def shop_url():
    with serve_asgi_app(app) as url:
        yield f"{url}/openapi.json"


@pytest.fixture
def call_shop(import_api, crib, shop_url):
    import_api(shop_url)
    return lambda name, /, **arguments: crib.execute(f"cafe_shop.{name}", arguments)["result"]


@pytest.fixture
def write_pets(tmp_path, server):
    """Return a function that writes `PETS` after applying `(old, new)` replacements."""

    def write_description(*replacements):
        text = PETS.replace("PORT", str(server.port))
        for old, new in replacements:
            assert old in text
            text = text.replace(old, new)
        return write_file(tmp_path / "my specs" / "pets.yaml", text)

    return write_description


def test_path_query_header_and_cookie_parameters_reach_fastapi(call_shop):
    arguments = {"name": "a b?é", "x-trace-id": "t1", "size": [1, 2], "fresh": True, "basket": "b1"}
    assert call_shop("get_item", **arguments) == {
        "name": "a b?é",
        "trace": "t1",
        "size": [1, 2],
        "fresh": True,
        "basket": "b1",
    }
    with assert_raises_code("failed", "404 Not Found.*no such item"):
        call_shop("get_item", **arguments | {"name": "nothing"})
    with assert_raises_code("invalid", "x-trace-id"):
        call_shop("get_item", name="a")


def test_json_form_and_multipart_bodies_reach_fastapi(call_shop):
    part = {"name": "cart", "weight": 2, "parts": [{"name": "wheel", "weight": 1, "parts": []}]}
    assert call_shop("place_order", id=1, id_body=2, part=part) == {
        "path": 1,
        "order": {"id": 2, "part": part, "speed": "slow"},
    }
    with assert_raises_code("invalid", "part.parts.0.weight"):
        call_shop("place_order", id=1, id_body=2, part={"name": "cart", "parts": [{"name": "wheel", "weight": 0}]})
    assert call_shop("set_prices", body=[1, 2.5]) == 3.5
    assert call_shop("give_feedback", text="a&b=é", stars=[4, 5]) == {"text": "a&b=é", "stars": [4, 5]}
    photo = {"filename": "a.png", "base64": "AP8="}
    assert call_shop("add_photo", photo=photo, caption="é") == {"name": "a.png", "bytes": [0, 255], "caption": "é"}


def test_patch_sends_only_the_passed_arguments(call_shop):
    assert call_shop("change_order", id=1, note=None) == {"note": None}


def test_security_schemes_use_their_secrets(call_shop, import_api, shop_url, monkeypatch):
    names = {name.rpartition("_")[0]: name for name in import_api(shop_url)["secrets"]}
    with assert_raises_code("missing_secret", names["CAFE_SHOP_TOKEN"]):
        call_shop("whoami")
    monkeypatch.setenv(names["CAFE_SHOP_TOKEN"], "abcdef")
    assert call_shop("whoami") == "fedcba"
    monkeypatch.setenv(names["CAFE_SHOP_API_KEY"], "123456")
    assert call_shop("till") == {"user": None, "key": "654321"}
    monkeypatch.setenv(names["CAFE_SHOP_LOGIN"], "me:password")
    assert call_shop("till") == {"user": "me", "key": None}


def test_operations_are_found_and_share_one_grant(call_shop, crib):
    hit = crib.search("look up a thing on the shelves")["items"][0]
    assert (hit["id"], hit["status"]) == ("cafe_shop.get_item", "verified")
    assert hit["parameters"]["name"] == "string, required"
    assert [
        record.request.subject
        for record in crib.container.approvals.list_records(crib.container.authorizer.approval_spaces)
    ] == ["cafe_shop"]
    with assert_raises_code("invalid", "whole API"):
        crib.execute("cafe_shop")
    with assert_raises_code("not_found"):
        call_shop("fly")


def test_openapi_3_0_with_common_errors_is_imported(import_api, write_pets, crib, server):
    reply = import_api(write_pets())
    assert (reply["added"], reply["skipped"]) == (["delete_toys_id", "pets_list", "post_pets"], [])
    arguments = {
        "limit": 1,
        "ids": [1, 2],
        "page_size": 3,
        "filter": {"a": {"b": 4}},
        "at": {"x": 5},
        "where": {"y": 6},
    }
    assert crib.execute("pets.pets_list", arguments)["result"]["path"] == (
        "/v1/pets?limit=1&ids=1,2&page%5Bsize%5D=3&filter%5Ba%5D%5Bb%5D=4&x=5&where=%7B%22y%22%3A6%7D"
    )
    with assert_raises_code("invalid", "limit"):
        crib.execute("pets.pets_list", {"limit": 0})
    dog = {"name": "Rex", "born": None, "friend": {"of": {"name": "Tom"}}, "barks": True}
    assert json.loads(crib.execute("pets.post_pets", dog)["result"]["body"]) == dog
    assert crib.execute("pets.delete_toys_id", {"id": "7"})["result"]["path"] == "/v1/toys/7"


def test_referenced_read_only_property_is_not_required(import_api, write_pets, crib):
    shared = ("    Toy:", "    Id: {type: integer, readOnly: true}\n    Toy:")
    required_beside = ("{properties: {barks:", "{required: [id], properties: {barks:")
    import_api(
        write_pets(("{type: integer, readOnly: true}", "{$ref: '#/components/schemas/Id'}"), shared, required_beside)
    )
    assert crib.execute("pets.post_pets", {"name": "Rex"})["result"]["body"] == '{"name":"Rex"}'


def test_a_dollar_sign_in_a_path_is_text(import_api, write_pets, crib):
    import_api(write_pets(("/toys/{id}", "/toys/${id}")))
    assert crib.execute("pets.delete_toys_id", {"id": "7"})["result"]["path"] == "/v1/toys/$7"


def test_bom_and_crlf_produce_the_same_operations(import_api, write_pets):
    file = write_pets()
    import_api(file)
    write_file(file, b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert is_openapi_document(file.read_bytes())
    assert "no operation changed" in import_api(file).text


def test_tag_and_read_only_options_filter_operations(import_api, write_pets):
    assert import_api(write_pets(), tags=["Toys"])["added"] == ["delete_toys_id"]
    reply = import_api(write_pets(), read_only=True)
    assert (reply["added"], reply["removed"]) == (["pets_list"], ["delete_toys_id"])
    with assert_raises_code("invalid", "no tag cats") as caught:
        import_api(write_pets(), tags=["cats"])
    assert "pets, toys" in caught.value.hint


def test_second_import_reports_changes_and_keeps_user_settings(import_api, write_pets, crib, server, monkeypatch):
    monkeypatch.setenv("MY_KEY", "s3cr3t")
    import_api(write_pets(), base_url=f"{server.url}/staging")
    update_item(crib, "pets", manifest={"config": {"auth": "bearer:MY_KEY"}})
    reply = import_api(write_pets(("maxLength: 5", "maxLength: 6"), ("/toys/", "/balls/")))
    assert reply.text.splitlines()[1:4] == ["added: delete_balls_id", "removed: delete_toys_id", "changed: post_pets"]
    assert reply["approval"]["command"] == "toolcrib approve pets"
    assert "approval" not in import_api(write_pets(("maxLength: 5", "maxLength: 6"), ("/toys/", "/balls/")))
    crib.execute("pets.pets_list")
    assert (server.seen[0].path, server.seen[0].headers["Authorization"]) == ("/staging/pets", "Bearer s3cr3t")


def test_import_never_replaces_an_unrelated_item(import_api, write_pets, crib, tmp_path):
    create_item(crib, "add", ADD)
    with assert_raises_code("exists"):
        import_api(write_pets(), item_id="add")
    import_api(write_pets())
    with assert_raises_code("exists", "another description"):
        import_api(write_file(tmp_path / "other.yaml", write_pets(("/v1", "/other")).read_bytes()))


def test_imported_item_is_self_contained_and_fully_signed(import_api, write_pets, project, tmp_path):
    import_api(file := write_pets())
    file.unlink()
    clone = shutil.copytree(project, tmp_path / "clone")
    with Crib(clone) as cloned_crib:
        approve_pending(cloned_crib, "pets")
        assert cloned_crib.execute("pets.pets_list")["result"]["path"] == "/v1/pets"
        stored = clone / ".ai/tools/pets/operations.jsonl"
        write_file(stored, stored.read_text().replace('"GET"', '"DELETE"'))
        with assert_raises_code("modified"):
            cloned_crib.execute("pets.pets_list")


def test_references_are_limited_to_the_description_directory(import_api, write_pets, crib, server, tmp_path):
    write_file(tmp_path / "my specs" / "parts" / "toy.yaml", "Toy: {$ref: '#/Name'}\nName: {enum: [ball]}")
    write_file(tmp_path / "outside.json", '{"description": "private"}')
    outside = f"{{$ref: ../outside.json}}\n        far: {{$ref: '{server.url}/x.json'}}"
    replacements = [
        ("{type: string, maxLength: 5}", "{$ref: 'parts/toy.yaml#/Toy'}"),
        ("{type: integer, readOnly: true}", outside),
    ]
    reply = import_api(write_pets(*replacements))
    assert len(reply["warnings"]) == 2
    assert server.seen == []
    assert "private" not in json.dumps(crib.load("pets.post_pets"))
    with assert_raises_code("invalid", "ball"):
        crib.execute("pets.post_pets", {"id": 1, "name": "Rex", "friend": {"toy": "bone"}})


def test_invalid_operation_is_skipped_and_the_others_are_imported(import_api, write_pets):
    loop = ("Toy: {type: string, maxLength: 5}", "Toy: {$ref: '#/components/schemas/Toy'}")
    reply = import_api(write_pets(("{tags: [toys]}", "{parameters: [{name: a, in: body}]}"), loop))
    assert reply["added"] == ["pets_list", "post_pets"]
    assert "skipped DELETE /toys/{id}: in: " in reply.text
    assert "is circular" in reply.text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"swagger": "2.0"}', "Swagger 2.0"),
        ('{"openapi": "3.1.0",\n"paths": [}', "spec:2"),
        ('{"openapi": "3.1.0", "paths": {"/": {"get": {}}}}', "which host"),
        ("openapi: 3.1.0\nservers: [{url: 'https://api.example'}]", "no operation"),
        ("openapi: 3.1.0\nservers: [{url: 'https://api.example/${ANY_SECRET}'}]", "no absolute URL"),
        ("openapi: 3.1.0\nservers: [{url: 'https://api.example/{tenant}'}]", "no absolute URL"),
        ("<!DOCTYPE html><script>show({openapi: 3})</script>", "a web page"),
    ],
)
def test_unusable_description_is_rejected_with_its_cause(import_api, tmp_path, project, text, cause):
    assert is_openapi_document(text.encode())
    with assert_raises_code("invalid", cause):
        import_api(write_file(tmp_path / "spec", text))
    assert not list((project / ".ai").rglob("*.yaml"))


def test_a_clients_settings_are_not_a_description():
    assert not is_openapi_document(b'{"mcpServers": {"openapi": {"command": "openapi-mcp"}}}')


def test_storage_is_linear_in_operations_with_recursive_schemas(import_api, crib, server, tmp_path, project):
    sizes = {}
    for count in (250, 1000):
        import_api(
            write_file(tmp_path / "big.json", json.dumps(build_openapi_document(count, server.url))),
            item_id=f"big{count}",
        )
        stored = (project / f".ai/tools/big{count}/operations.jsonl").stat().st_size
        sizes[count] = (stored / count, len(json.dumps(crib.load(f"big{count}.put_thing_7")["input_schema"])))
    assert all(large < 1.3 * small for small, large in zip(sizes[250], sizes[1000], strict=True))
    thing = {"name": "a", "next": {"name": "b", "children": [{"name": "c"}]}}
    assert json.loads(crib.execute("big1000.put_thing_999", {"id": 1, **thing})["result"]["body"]) == thing
    with assert_raises_code("invalid", "next.children.0"):
        crib.execute("big1000.put_thing_999", {"id": 1, "name": "a", "next": {"name": "b", "children": [{}]}})
