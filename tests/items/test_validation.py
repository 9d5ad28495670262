import re

import pytest

from tests.support import ADD, assert_raises_code, create_item, require_program, write_file

API = "tool_type: api\ndescription: A call.\n"
SERVER = "tool_type: mcp_server\nconfig: {transport: stdio, command: serve}\n"


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({"content": '"""Doc."""\n\ndef main(:\n'}, ["thing.py:3: Python syntax error"]),
        ({"content": '"""Doc."""\nlazy import json\n'}, ["thing.py:2: Python syntax error", "read as Python 3.14"]),
        ({"content": '"""Doc."""\ndef main(): pass\nreturn 1\n'}, ["thing.py:3: .*outside function"]),
        ({"content": "print(1)\n"}, ["no description", "define `main"]),
        ({"content": "# Doc.\necho hi\n", "executor": "bash"}, ["thing.sh:1: .*#!/usr/bin/env bash"]),
        ({"content": "#!/bin/bash\nif true; then\necho )\n"}, ["thing.sh:3: syntax error", "no description"]),
        ({"content": "# /// script\n# a = = 1\n# ///\n" + ADD}, ["thing.py:2: .*TOML"]),
        ({"content": "# /// script\n# dependencies = []\n" + ADD}, ["thing.py:1: .*not closed"]),
        ({"content": ADD, "permissions": {"reed": ["."], "network": ["https://a.example/x"]}}, ["reed", "no scheme"]),
        (
            {"files": {"tool.yaml": "tool_id: other\nexecutor: absent\nversion: x\nconfig:\n  entrypoint: run.py\n"}},
            ["tool.yaml:1: tool_id is other", ":3: version", ":5: the entry point run.py", "executor absent", "descr"],
        ),
        (
            {"content": API + "config:\n  method: FETCH\n  url_template: https://a.example/{city}\n  auth: {type: x}"},
            [r"thing.yaml:4: .*method", r":5: .*\{city\}", ":6: .*auth"],
        ),
        ({"content": API + "config: {method: GET, url_template: 'ftp://a.example'}"}, ["http"]),
        ({"content": "tool_type: mcp_server\nconfig: {transport: stdio}\n"}, [":2: .*command"]),
        ({"content": "tool_type: mcp_server\nconfig: {transport: http}\n"}, [":2: .*url"]),
        ({"content": "tool_type: mcp_tool\n"}, ["mcp_tool_name", "mcp_server"]),
        ({"content": "tool_type: mcp_tool\nexecutor: bash\nconfig: {mcp_tool_name: x}\n"}, [":2: bash cannot run"]),
        ({"content": "tool_type: runtime\n"}, ["command"]),
        ({"content": "tool_type: runtime\nexecutor: thing\nconfig: {command: x}\n"}, ["cycle"]),
        ({"content": "tool_type: gadget\n"}, [":1: tool_type"]),
        ({"content": ADD, "manifest": {"input_schema": {"$ref": "https://a.example/s.json"}}}, ["never fetched"]),
    ],
)
def test_every_problem_is_reported_at_once(crib, parameters, expected):
    with assert_raises_code("invalid") as caught:
        create_item(crib, "thing", **parameters)
    for pattern in expected:
        assert re.search(pattern, caught.value.message), caught.value.message


def test_javascript_is_checked_by_node(crib):
    require_program("node")
    with assert_raises_code("invalid", "thing.js:3: "):
        create_item(crib, "thing", "#!/usr/bin/env node\n// Doc.\nlet = = 1\n")


def test_each_tool_type_accepts_a_valid_manifest(crib):
    call = {"method": "get", "url_template": "https://a.example/{city}"}
    create_item(crib, "api", API, manifest={"config": call, "parameters": {"city": "string"}})
    create_item(crib, "server", SERVER)
    create_item(crib, "alias", "tool_type: mcp_tool\nexecutor: server\nconfig: {mcp_tool_name: x}\n")
    create_item(crib, "plain", files={"run": "#!/bin/bash\n# Say yes.\necho yes\n"}, manifest={"entrypoint": "run"})
    chains = [crib.load(name)["executors"] for name in ("api", "alias", "plain")]
    assert chains == [["http_client"], ["server", "subprocess"], ["bash", "subprocess"]]


def test_executor_cycle_is_reported(crib, project):
    write_file(project / ".ai/tools/one.yaml", "tool_type: runtime\nexecutor: two\nconfig: {command: x}\n")
    with assert_raises_code("invalid", "cycle: two -> one -> two"):
        create_item(crib, "two", "tool_type: runtime\nexecutor: one\nconfig: {command: x}\n")


def test_shellcheck_findings_and_misspelled_keys_are_warnings(crib):
    require_program("shellcheck")
    created = create_item(crib, "loose", "#!/bin/bash\n# Doc.\ncd $1\n", manifest={"permisions": {}})
    assert [
        re.search(r"SC2164|did you mean `permissions`", warning) is not None for warning in created["warnings"]
    ] == [True] * 2
