"""An API whose operations are stored in format 1 still works, and the next import migrates it."""

import json

from tests.support import create_item, write_file


def test_format_1_is_read_and_replaced_by_the_next_import(crib, cli, project, tmp_path):
    operation = {"method": "GET", "path": "/", "description": "List pets.", "input_schema": {"type": "object"}}
    stored = json.dumps({"format": 1, "operations": {"list": operation}, "schemas": {}})
    config = {"base_url": "http://127.0.0.1:1", "operations": "operations.json"}
    manifest = {"tool_type": "api", "description": "Pets.", "config": config, "openapi": {"source": "pets.json"}}
    create_item(crib, "pets", manifest=manifest, files={"operations.json": stored})
    assert crib.load("pets.list")["description"] == "List pets."
    paths = {"/": {"get": {"operationId": "list", "summary": "List all pets."}}}
    description = {"openapi": "3.1.0", "info": {"title": "Pets", "version": "1"}, "paths": paths}
    cli("import", write_file(tmp_path / "pets.json", json.dumps(description)), "--base-url", config["base_url"])
    assert sorted(path.name for path in (project / ".ai/tools/pets").iterdir()) == ["operations.jsonl", "tool.yaml"]
    assert crib.load("pets.list")["description"].startswith("List all pets.")
