"""A number in `structuredContent` keeps its digits, even if no float holds it."""

import json

import pytest
from starlette.responses import Response

from tests.upstream.http_servers import HttpMcpServer
from tests.upstream.support import ScriptedServer, add_server, run_action

STRUCTURED_JSON = '{"wei":1.234567890123456789,"sum":0.30000000000000004}'
RESULT_JSON = f'{{"structuredContent": {STRUCTURED_JSON}}}'
EXPECTED_RESULT = {"wei": "1.234567890123456789", "sum": 0.30000000000000004}


def test_library_and_command_line_keep_the_digits_from_a_stdio_server(crib, cli):
    ScriptedServer(crib)
    assert run_action(crib, "raw_reply", json=RESULT_JSON)["result"] == EXPECTED_RESULT
    parameters_json = json.dumps({"do": "raw_reply", "json": RESULT_JSON})
    assert cli("run", "srv.act", "--parameters", parameters_json).stdout == f"{STRUCTURED_JSON}\n"


async def test_mcp_client_gets_a_number_that_matches_the_output_schema_and_exact_text(crib, connect):
    ScriptedServer(crib)
    async with connect("--expose", "*") as client:
        result = await client.call_tool("act", {"do": "raw_reply", "json": RESULT_JSON})
    assert result.structured_content == json.loads(STRUCTURED_JSON)
    assert result.content[0].text == STRUCTURED_JSON


@pytest.mark.parametrize(
    ("media_type", "body_template"), [("application/json", "{}"), ("text/event-stream", "data: {}\r\n\r\n")]
)
def test_library_keeps_the_digits_from_a_remote_server(crib, media_type, body_template):
    async def respond_to_tool_call(request):
        if request.headers.get("mcp-method") != "tools/call":
            return None
        message = f'{{"jsonrpc": "2.0", "id": {(await request.json())["id"]}, "result": {RESULT_JSON}}}'
        return Response(body_template.format(message), media_type=media_type)

    with HttpMcpServer("modern").serve_in_background() as http_server:
        http_server.interceptor = respond_to_tool_call
        add_server(crib, "srv", http_server.config)
        assert crib.execute("srv.whoami")["result"] == EXPECTED_RESULT
