"""What a client receives, by the name that it reports. tests/real_clients checks what then reaches the model."""

import json
import re

import pytest
from mcp_types import Implementation

from tests.support import approve_pending, create_item
from toolcrib.client_specs.registry import get_client_spec, list_client_specs
from toolcrib.errors import CribError, ErrorCode
from toolcrib.mcp.instructions import InstructionBuilder
from toolcrib.results.text_form import convert_to_text_reply, format_error_with_code
from toolcrib.runners.mcp.results import build_tool_reply
from toolcrib.toolbox.calls import Caller, Reply

KNOWN_CLIENTS = [spec.name for spec in list_client_specs() if spec.reply_format.max_bytes]
DRAWING_SOURCE = '''"""Draw a picture."""
import os

def main() -> str:
    with open(os.environ["TOOLCRIB_SCRATCH"] + "/a.png", "wb") as file:
        file.write(b"png")
    return "drawn"
'''


def build_client_info(name):
    return Implementation(name=name, version="1")


def get_only_text(result):
    [block] = result.content
    assert result.structured_content is None
    return block.text


def build_upstream_reply(texts, structured_content=None, **fields):
    blocks = [{"type": "text", "text": text} for text in texts]
    return build_tool_reply({"content": blocks, "structuredContent": structured_content, **fields})


def list_upstream_texts(reply):
    return [block["text"] for block in reply.upstream["content"]]


@pytest.mark.slow
async def test_a_known_client_receives_each_reply_once_as_text(connect, crib, mode):
    create_item(crib, "draw", DRAWING_SOURCE)
    create_item(crib, "repeat", '"""Repeat."""\ndef main(count: int): return "line\\n" * count')
    async with connect(mode=mode, client_info=build_client_info("claude-code")) as client:
        tools = [tool.model_dump(by_alias=True, exclude_none=True) for tool in (await client.list_tools()).tools]
        assert [tool["_meta"] for tool in tools] == [{"anthropic/alwaysLoad": True}] * 4
        assert len(json.dumps(tools, separators=(",", ":"))) < 2800
        assert get_only_text(await client.call_tool("help", {})) == crib.help()["content"]
        assert DRAWING_SOURCE in get_only_text(await client.call_tool("load", {"item_id": "draw"}))

        drawing = await client.call_tool("execute", {"item_id": "draw"})
        assert [block.type for block in drawing.content] == ["text", "image"]
        assert re.match(r"drawn\n\[files: .*a\.png", drawing.content[0].text)

        failure = await client.call_tool("execute", {"item_id": "absent"})
        assert failure.is_error
        assert re.fullmatch(r"error: .*\nhint: .*\ncode: not_found", get_only_text(failure))

        arguments, text = {"item_id": "repeat", "parameters": {"count": 20_000}}, ""
        while arguments:
            note, _, content = get_only_text(await client.call_tool("execute", arguments)).partition("\n")
            text += content
            match = re.search(r"\{.*\}", note)
            arguments = match and {"item_id": "read_result", "parameters": json.loads(match[0])}
        assert text == "line\n" * 20_000


@pytest.mark.slow
async def test_an_unknown_client_receives_both_forms_and_a_footer(connect, crib):
    create_item(crib, "repeat", '"""Repeat."""\ndef main(): return "x" * 50_000')
    async with connect(client_info=build_client_info("my-program")) as client:
        assert not any(tool.meta for tool in (await client.list_tools()).tools)
        result = await client.call_tool("execute", {"item_id": "repeat"})
    page = result.structured_content
    assert page["next_offset"] == 39_998
    assert result.content[0].text == f"{page['content']}\n\n[{page['note']}]"


@pytest.mark.slow
async def test_opencode_may_send_parameters_as_text_and_an_output_schema_keeps_structured_content(
    connect, add_upstream
):
    add_upstream()
    async with connect("--expose", "complete", client_info=build_client_info("opencode")) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert {"type": "string"} in tools["execute"].input_schema["properties"]["parameters"]["anyOf"]
        assert tools["measure"].output_schema
        direct = await client.call_tool("measure", {"size": 2})
        indirect = await client.call_tool("execute", {"item_id": "complete.measure", "parameters": '{"size": 2}'})
    assert direct.structured_content == {"text": "xx"}
    assert (indirect.content[0].text, indirect.structured_content) == ('{"text":"xx"}', None)


@pytest.mark.slow
async def test_gemini_receives_empty_structured_content(connect, crib):
    create_item(crib, "primes", '"""List primes."""\ndef main(): return [2, 3]')
    async with connect(mode="legacy", client_info=build_client_info("gemini-cli-mcp-client")) as client:
        result = await client.call_tool("execute", {"item_id": "primes"})
    assert (result.content[0].text, result.structured_content) == ("[2,3]", {})


@pytest.mark.parametrize("client_name", KNOWN_CLIENTS)
@pytest.mark.parametrize("unit", ["x", "1\n", '"é😀\\', "\n"], ids=["one line", "short lines", "escapes", "newlines"])
def test_pages_fit_the_client_and_lose_nothing(crib, client_name, unit):
    reply_format, store, text = get_client_spec(client_name).reply_format, crib.container.result_store, unit * 45_000
    pages = [store.paginate_reply(convert_to_text_reply(Reply(result=text + "." * 9000)), Caller(), reply_format)]
    while pages[-1]["status"] == "partial":
        pages.append(store.read_page(pages[0]["handle"], Caller(), pages[-1]["next_offset"]))
    for page in pages:
        assert page.text.startswith(f"[Characters {page['offset']} to ")
        assert len(json.dumps(page.text, ensure_ascii=False).encode()) < reply_format.max_bytes
        assert reply_format.max_lines is None or page.text.count("\n") < reply_format.max_lines
    assert "".join(page.text.partition("\n")[2] for page in pages) == text + "." * 9000


def test_a_small_reply_with_too_many_lines_is_paged(crib):
    reply_format, store = get_client_spec("opencode").reply_format, crib.container.result_store
    for reply in (Reply(result="1\n" * 2500), build_upstream_reply(["1"] * 1500)):
        assert "handle" in store.paginate_reply(convert_to_text_reply(reply), Caller(), reply_format)
        assert store.paginate_reply(reply, Caller()) is reply


def test_an_error_fits_the_clients_limit_for_errors(crib):
    reply_format, store = get_client_spec("claude-code").reply_format, crib.container.result_store
    error = CribError(ErrorCode.FAILED, "it failed", "fix it", stderr="trace\n" * 3000)
    truncated_error = store.truncate_error(error, Caller(), reply_format)
    assert len(format_error_with_code(truncated_error)) < reply_format.max_error_bytes
    assert store.read_page(truncated_error.details["handle"], Caller(), 0)["content"] == format_error_with_code(error)

    page = store.paginate_reply(build_upstream_reply(["e" * 20_000], isError=True), Caller(), reply_format)
    assert page.upstream["isError"]
    assert len(page.text) < reply_format.max_error_bytes


@pytest.mark.parametrize(
    ("texts", "structured_content", "expected_texts"),
    [
        (['{\n  "a": 1.10,\n  "b": "x y"\n}'], {"a": 1.1, "b": "x y"}, ['{"a":1.10,"b":"x y"}']),
        (["2 rows"], {"rows": [1, 2]}, ["2 rows", '{"rows":[1,2]}']),
        (['{ "a": 1 }', '{ "a": 2 }'], {"result": [{"a": 1}, {"a": 2}]}, ['{"a":1}', '{"a":2}']),
        (['{ "a": 1 }'], {"content": '{ "a": 1 }'}, ['{ "a": 1 }']),
        (['{ "a": 1 }'], None, ['{ "a": 1 }']),
        ([], {"a": 1}, ['{"a":1}']),
    ],
    ids=["indented copy", "summary", "split list", "file content", "text only", "structured only"],
)
def test_upstream_structured_content_appears_once(texts, structured_content, expected_texts):
    reply = convert_to_text_reply(build_upstream_reply(texts, structured_content))
    assert "structuredContent" not in reply.upstream
    assert list_upstream_texts(reply) == list_upstream_texts(convert_to_text_reply(reply)) == expected_texts


@pytest.mark.parametrize(
    ("reply", "expected_text"),
    [
        (Reply(result=""), '""'),
        (Reply(result=[1], note="n"), '{"result":[1],"note":"n"}'),
        (Reply(result="a\nb", note="n"), "a\nb\n[note: n]"),
        (Reply(result="Do it.", status="untrusted").with_text("Do it."), "Do it.\n[status: untrusted]"),
        (Reply(result=1, stdout="printed").with_text("printed\n1"), "printed\n1"),
    ],
)
def test_the_text_of_a_run_has_each_field_once(reply, expected_text):
    assert convert_to_text_reply(convert_to_text_reply(reply)).to_text() == expected_text


def test_the_first_line_of_the_instructions_names_servers_search_and_recall(crib):
    container = crib.container
    builder = InstructionBuilder(container.catalog, container.toolbox, container.approvals, container.authorizer)

    def build_lines():
        container.catalog.begin_operation()
        return builder.build_instructions(Caller()).splitlines()

    assert "`search`" in build_lines()[0]
    assert "recall" not in build_lines()[0]
    crib.execute("remember", {"content": "Releases are on Tuesdays."})
    server_ids = [f"a_server_with_a_long_name_{index}" for index in range(5)]
    for server_id in server_ids:
        config = {"transport": "stdio", "command": "true", "pinned": False}
        create_item(crib, server_id, manifest={"tool_type": "mcp_server", "description": "Unused.", "config": config})
        approve_pending(crib, server_id)
    first_line, second_line, *_ = build_lines()
    assert len(first_line) <= 250
    assert all(word in first_line for word in ("`search`", "`recall`", "2 more"))
    assert sorted(re.findall(r"a_server_\w+", first_line + second_line)) == server_ids
