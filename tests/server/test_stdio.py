"""The server on its standard streams, with clients that are faulty or disconnect."""

import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from mcp.shared.exceptions import MCPError

from tests.conftest import TOOLCRIB
from tests.server.clients import SLEEPER_SOURCE, wait_until
from tests.support import ADD, approve_pending, call_execute, create_item, write_file
from toolcrib.mcp.stdio import MAX_MESSAGE_BYTES

NOISY_SOURCE = '''"""Print, and read standard input."""
import sys
print('{"jsonrpc": "2.0", "id": 2, "result": {}}')

def main() -> str:
    return "read:" + sys.stdin.read()
'''
FILES_SOURCE = '''"""Leave two files."""
import os, pathlib

def main() -> int:
    scratch = pathlib.Path(os.environ["TOOLCRIB_SCRATCH"])
    (scratch / "a é.txt").write_text("text")
    (scratch / "b.bin").write_bytes(bytes([0, 255]))
    return 2
'''


def encode_request(request_id, method, **params):
    return json.dumps({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}).encode() + b"\n"


def encode_handshake(version="2025-11-25"):
    client = {"name": "test", "version": "1"}
    initialize_request = encode_request(0, "initialize", protocolVersion=version, capabilities={}, clientInfo=client)
    return initialize_request + b'{"jsonrpc": "2.0", "method": "notifications/initialized"}\n'


def encode_execute_request(request_id, item_id, **parameters):
    return encode_request(
        request_id, "tools/call", name="execute", arguments={"item_id": item_id, "parameters": parameters}
    )


@contextmanager
def start_raw_server(project, **handshake_options):
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([TOOLCRIB, "serve"], cwd=project, **streams) as server:

        def send_data(data):
            server.stdin.write(data)
            server.stdin.flush()

        def send_request(data):
            send_data(data)
            return json.loads(server.stdout.readline())

        server.send, server.request = send_data, send_request
        send_request(encode_handshake(**handshake_options))
        try:
            yield server
        finally:
            server.kill()


def test_the_listing_is_small_and_uses_only_portable_schema_features(project):
    with start_raw_server(project) as server:
        server.send(encode_request(1, "tools/list"))
        listing = server.stdout.readline()
    assert len(listing) <= 2500
    tools = {tool["name"]: tool for tool in json.loads(listing)["result"]["tools"]}
    assert tools["execute"]["inputSchema"]["properties"]["parameters"]["additionalProperties"] is True
    assert b"anyOf" not in listing
    assert listing.count(b'"array"') == listing.count(b'"items"')
    assert [name for name, tool in tools.items() if "annotations" in tool] == ["search", "help"]


async def test_directly_listed_tools_use_only_portable_schema_features(connect, crib):
    def find_array_schemas(schema):
        children = schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ()
        own_schemas = [schema] if isinstance(schema, dict) and schema.get("type") == "array" else []
        return own_schemas + [array_schema for child in children for array_schema in find_array_schemas(child)]

    create_item(crib, "lists", '"""Lists."""\n\ndef main(a: list, b: list[list] | None = None):\n    return a\n')
    async with connect("--tools-only", "--expose", "?*") as client:
        schemas = {tool.name: tool.input_schema for tool in (await client.list_tools()).tools}
    assert {"lists", "remember", "wait_for_call"} < schemas.keys()
    assert [name for name, schema in schemas.items() if schema.keys() & {"anyOf", "oneOf", "allOf"}] == []
    assert [
        name
        for name, schema in schemas.items()
        if not all("items" in array_schema for array_schema in find_array_schemas(schema))
    ] == []


async def test_a_deeply_nested_result_is_sent_as_text(connect, crib, mode):
    create_item(crib, "deep", '"""Nest."""\nimport json\n\ndef main():\n    return json.loads("[" * 300 + "]" * 300)\n')
    async with connect(mode=mode) as client:
        reply = await client.call_tool("execute", {"item_id": "deep"})
    assert ([block.text for block in reply.content], reply.is_error) == (["[" * 300 + "]" * 300], False)


async def test_arguments_sent_as_text_are_decoded_and_a_scripts_streams_are_its_own(connect, crib, mode):
    create_item(
        crib, "echo", '"""Echo."""\n\ndef main(n: int, names: list[str], word: str):\n    return [n, names, word]\n'
    )
    create_item(crib, "noisy", NOISY_SOURCE)
    async with connect(mode=mode) as client:
        parameters_json = json.dumps({"n": "8", "names": '["a"]', "word": "8"})
        assert await call_execute(client, "echo", parameters_json) == {"result": [8, ["a"], "8"]}
        assert (await call_execute(client, "noisy"))["result"] == "read:"


async def test_only_the_output_files_of_a_run_are_readable_as_resources(connect, crib, home, mode):
    create_item(crib, "files", FILES_SOURCE)
    async with connect(mode=mode) as client:
        _, text, binary = (await client.call_tool("execute", {"item_id": "files"})).content
        assert (await client.read_resource(text.uri)).contents[0].text == "text"
        assert (await client.read_resource(binary.uri)).contents[0].blob == "AP8="
        for uri in ((home / "config.toml").as_uri(), text.uri + "/../../../../config.toml"):
            with pytest.raises(MCPError, match=r"no resource|not a file that a tool returned"):
                await client.read_resource(uri)


def test_a_client_from_before_resource_links_gets_them_as_text(project, crib):
    create_item(crib, "files", FILES_SOURCE)
    with start_raw_server(project, version="2025-03-26") as server:
        content = server.request(encode_execute_request(1, "files"))["result"]["content"]
    assert [block["type"] for block in content] == ["text"] * 3
    assert "b.bin" in content[2]["text"]


def test_a_malformed_message_does_not_affect_later_messages(project, crib):
    create_item(crib, "add", ADD)
    create_item(crib, "odd", '"""Half a character."""\n\ndef main() -> str:\n    return "\\ud800"\n')
    huge = b"x" * (MAX_MESSAGE_BYTES + 1)
    invalid_messages = [
        encode_execute_request(1, "add", a=1)[:-20] + b"\n",
        b'{"jsonrpc": "2.0", "id": 1, "method": 5}\n',
        encode_request(1, "tools/call", name=7),
        encode_request(1, "no/such"),
        encode_execute_request(1, "add", a="\ud800"),
        b'{"jsonrpc": "2.0", "id": 1, "method": "ping", "params": ' + b"[" * 100_000 + b"\n",
        b'{"jsonrpc": "2.0", "id": 1, "method": "ping", "params": {"id": 9, "a": "' + huge + b'"}}\n',
        b'{"method": "ping", "params": {"id": 9, "a": "' + huge + b'", "id": 8}, "jsonrpc": "2.0", "id": 1}\n',
    ]
    with start_raw_server(project) as server:
        for message in invalid_messages:
            reply = server.request(message)
            assert (reply["id"], "error" in reply) == (1, True)
        server.send(b'\n\xff\xfe\0\n[]\nnull\nhello\n{"jsonrpc": "2.0", "id": 77, "result": {}}\n')
        server.send(b'{"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": []}}\n')
        assert server.request(encode_request(2, "tools/call", name="execute", arguments={"item_id": ["a"]}))["result"][
            "isError"
        ]
        assert "result" in server.request(encode_execute_request(3, "odd"))
        windows_message = b"\xef\xbb\xbf" + encode_execute_request(4, "add", a=1).replace(b"\n", b"\r\n")
        assert server.request(windows_message)["result"]["structuredContent"] == {"result": 2}


def test_requests_from_a_file_are_answered_before_the_server_exits(project, tmp_path):
    requests = write_file(
        tmp_path / "requests",
        encode_handshake() + encode_request(1, "tools/list") + encode_request(2, "ping") + b'{"jsonrpc": "2.',
    )
    with requests.open() as source:
        process = subprocess.run([TOOLCRIB, "serve"], cwd=project, stdin=source, capture_output=True, timeout=30)
    assert (process.returncode, process.stderr) == (0, b"")
    assert sorted(reply["id"] for reply in map(json.loads, process.stdout.splitlines()) if "result" in reply) == [
        0,
        1,
        2,
    ]


@pytest.mark.parametrize("disconnect_kind", ["input ends", "output closes", "terminated"])
async def test_the_server_cancels_its_calls_and_exits_when_the_client_disconnects(project, crib, disconnect_kind):
    (project / "signals").mkdir()
    create_item(crib, "sleeper", SLEEPER_SOURCE, permissions={"write": ["signals"]})
    approve_pending(crib, "sleeper")
    with start_raw_server(project) as server:
        server.send(encode_execute_request(1, "sleeper", release_file="signals/never"))
        await wait_until((project / "signals/never.started").exists)
        {"input ends": server.stdin.close, "output closes": server.stdout.close, "terminated": server.terminate}[
            disconnect_kind
        ]()
        if disconnect_kind == "output closes":
            server.send(encode_request(2, "ping"))
        server.wait(10)
        assert server.stderr.read() == b""
    assert [run.outcome for run in crib.container.run_log.list_recent_runs()] == ["cancelled"]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
async def test_items_are_indexed_before_the_first_search_and_no_model_is_loaded(project, crib, embeddings):
    create_item(crib, "add", ADD)
    with start_raw_server(project) as server:
        await wait_until(
            lambda: any(path.endswith("add.py") for path in crib.container.search_service.index.get_owner_versions())
        )
        memory_maps = Path(f"/proc/{server.pid}/maps").read_text()
    assert "onnxruntime" not in memory_maps
    assert "numpy" not in memory_maps
