"""A malformed JSON array is refused, on the command line and in the dashboard's form."""

import json

import pytest

from tests.support import create_item

ECHO = '"""Return the names."""\ndef main(names: list[str] | None = None): return names'


@pytest.mark.parametrize("text", ['["x","y"', "[x,y", "[x,y]", "['x', 'y']", ' ["x",]', '"x","y"]', '["x"] y'])
def test_the_command_line_refuses_a_malformed_array(crib, cli, text):
    create_item(crib, "echo", ECHO)
    error = cli("run", "echo", f"names={text}", "--json", check=False).json
    assert error.get("code") == "invalid"
    assert """names='["x", "y"]'""" in error["hint"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [('["x","y"]', ["x", "y"]), ("x", ["x"]), ("[draft] title", ["[draft] title"]), ("null", None)],
)
def test_the_command_line_accepts_an_array_or_one_element(crib, cli, text, expected):
    create_item(crib, "echo", ECHO)
    assert json.loads(cli("run", "echo", f"names={text}").stdout) == expected


def test_the_form_refuses_a_malformed_array(crib, ui):
    create_item(crib, "echo", ECHO)
    assert "names is not a valid JSON array" in ui.post("/run/tool/echo", **{"argument.names": '["x","y"'}).text
    assert crib.container.run_log.list_recent_runs(tool="echo") == []
