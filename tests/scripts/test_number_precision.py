"""Numbers in a script's result keep their digits on every interface."""

import json

import pytest

PRINTED = '{"wei":1.234567890123456789,"v":1.10}'
DECODED = {"wei": "1.234567890123456789", "v": 1.1}
ECHO = '#!/bin/bash\necho "$ARG_TEXT"'


@pytest.mark.parametrize(
    ("literal", "expected"),
    [
        ("1.10", 1.1),
        ("-0.000000000000000000000", -0.0),
        ("1.500000000000000000000", 1.5),
        ("2.5E+3", 2500.0),
        ("0.30000000000000004", 0.1 + 0.2),
        ("0.10000000000000001", 0.1),
        ("123456789012345678901234567890", 123456789012345678901234567890),
        ("1.234567890123456789", "1.234567890123456789"),
        ("9007199254740993.0", "9007199254740993.0"),
        ("1e400", "1e400"),
        ("1e-400", "1e-400"),
    ],
)
def test_the_library_returns_a_float_if_one_holds_the_value(create_tool, literal, expected):
    reply = create_tool(ECHO)(text=f"[{literal}]")
    assert reply == {"result": [expected]}
    assert type(reply["result"][0]) is type(expected)
    assert reply.to_text() == f"[{literal}]"


def test_the_command_line_prints_the_original_digits(create_tool, cli):
    create_tool(ECHO)
    assert cli("run", "tool", f"text={PRINTED}").stdout == f"{PRINTED}\n"
    assert cli("run", "tool", f"text={PRINTED}", "--json").stdout == f'{{"result":{PRINTED}}}\n'


async def test_mcp_text_and_structured_content_keep_the_digits(create_tool, connect, mode):
    create_tool(ECHO)
    async with connect(mode=mode) as client:
        result = await client.call_tool("execute", {"item_id": "tool", "parameters": {"text": PRINTED}})
    assert (result.content[0].text, result.structured_content) == (PRINTED, {"result": DECODED})


def test_a_granted_secret_neither_changes_digits_nor_bypasses_masking(create_tool, monkeypatch):
    secret = "hunter2-hunter2"
    monkeypatch.setenv("API_TOKEN", secret)
    call = create_tool(ECHO, permissions={"env": ["API_TOKEN"]})
    assert call(text=PRINTED).to_text() == PRINTED
    text = call(text=f'[1.234567890123456789, "{secret}"]').to_text()
    assert secret not in text
    assert "1.234567890123456789" in text


def test_a_note_reports_non_finite_numbers(create_tool):
    reply = create_tool("def main(): return [float('nan'), None, -float('inf'), 'NaN \\\" NaN', float('nan')]")()
    assert reply["result"] == [None, None, None, 'NaN " NaN', None]
    assert "2 NaN, 1 -Infinity" in reply.get("note", "")
    assert json.loads(reply.to_text()) == reply
    assert "1 NaN" in create_tool("def main(): return float('nan')", "scalar")()["note"]
    assert "1 Infinity" in create_tool(ECHO, "program")(text='{"a": Infinity}')["note"]


def test_the_word_nan_needs_no_note(create_tool):
    assert create_tool("def main(): return ['NaN', None]")() == {"result": ["NaN", None]}
    assert create_tool(ECHO, "program")(text="NaN values: 3") == {"result": "NaN values: 3"}


def test_code_mode_keeps_digits_and_notes(create_tool, crib):
    create_tool(ECHO)
    assert crib.execute("run_code", {"code": f"await call('tool', text={PRINTED!r})"}) == {"result": DECODED}
    reply = crib.execute("run_code", {"code": "await call('tool', text='[NaN]')"})
    assert reply["result"] == [None]
    assert reply["note"].startswith("tool: JSON has no NaN")
