import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from tests.support import assert_raises_code
from toolcrib import Toolbox
from toolcrib.toolbox.arguments import validate_arguments
from toolcrib.toolbox.schema_summary import format_signature


def build_schema(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


@pytest.fixture
def toolbox():
    toolbox = Toolbox()
    toolbox.register_tool("zap", "Zap.", build_schema(n={"type": "integer"}), ["chat", "batch"], lambda n: n * 2)
    toolbox.register_tool("report", "End.", build_schema(text={"type": "string"}), ["chat"], None)
    toolbox.register_tool("report", "Count.", build_schema(rows={"type": "integer"}), ["batch"], lambda rows: rows)
    return toolbox


def test_a_scope_lists_in_order_and_has_its_own_schemas(toolbox):
    assert [tool.name for tool in toolbox.list_tools("chat")] == ["zap", "report"]
    assert [list(toolbox.get(scope, "report").schema["properties"]) for scope in ("chat", "batch")] == [
        ["text"],
        ["rows"],
    ]
    assert toolbox.call("batch", "report", {"rows": "3"}) == 3


def test_a_scope_exports_in_each_format(toolbox):
    schema = build_schema(n={"type": "integer"})
    assert [toolbox.definitions("chat", form)[0] for form in ("mcp", "anthropic", "openai")] == [
        {"name": "zap", "description": "Zap.", "inputSchema": schema},
        {"name": "zap", "description": "Zap.", "input_schema": schema},
        {"type": "function", "function": {"name": "zap", "description": "Zap.", "parameters": schema}},
    ]


def test_invalid_calls_raise_the_matching_error_code(toolbox):
    for code, scope, name in [
        ("denied", "other", "zap"),
        ("not_found", "chat", "zip"),
        ("intercepted", "chat", "report"),
    ]:
        with assert_raises_code(code):
            toolbox.call(scope, name, {"text": "x"})
    with assert_raises_code("invalid", "n.* required"):
        toolbox.call("chat", "zap")


def test_a_name_conflict_reports_both_origins_and_registers_nothing(toolbox):
    with assert_raises_code(
        "exists", r"scope batch, zap \(.*test_toolbox.py:\d+\) clashes with zap \(.*test_toolbox.py:\d+\)"
    ):
        toolbox.register_tool("zap", "Again.", {}, ["fresh", "batch"], None)
    assert toolbox.list_tools("fresh") == []


@pytest.mark.parametrize("name", ["github.create_issue", "s" * 60 + ".search", "météo"])
def test_any_name_is_exported_in_a_form_that_clients_accept(name):
    toolbox = Toolbox()
    toolbox.register_tool(name, "One.", {}, "all", lambda: 1)
    listed_name = toolbox.definitions("all", "openai")[0]["function"]["name"]
    assert listed_name.isascii() and len(listed_name) <= 64 and "." not in listed_name
    assert toolbox.call("all", listed_name) == toolbox.call("all", name) == 1


class ImageSize(BaseModel):
    width: int


async def test_the_decorator_derives_everything_from_a_typed_function():
    toolbox = Toolbox()

    @toolbox.tool(scopes=["chat"])
    async def resize(path: Path, size: ImageSize, sharp: bool = False) -> ImageSize:
        """Resize an image.

        Args:
            path: The image.
        """
        return ImageSize(width=size.width + len(path.name))

    tool = toolbox.get("chat", "resize")
    assert (tool.description, tool.schema["properties"]["path"]["description"]) == ("Resize an image.", "The image.")
    assert format_signature(tool.name, tool.schema) == "resize(path: path, size: {width: integer}, sharp?: boolean)"
    assert await toolbox.acall("chat", "resize", {"path": "a/bc", "size": '{"width": "3"}'}) == {"width": 5}


STRATEGIES_BY_TYPE = {
    "integer": st.integers(-(2**63), 2**63),
    "number": st.floats(allow_nan=False, allow_infinity=False),
    "boolean": st.booleans(),
    "array": st.lists(st.text()),
    "object": st.dictionaries(st.text(), st.text()),
}


@settings(derandomize=True, database=None, deadline=None)
@given(st.sampled_from(sorted(STRATEGIES_BY_TYPE)), st.data(), st.booleans())
def test_json_text_is_decoded_unless_the_schema_allows_a_string(json_type, data, by_reference):
    value = data.draw(STRATEGIES_BY_TYPE[json_type])
    expected_schema = {"anyOf": [{"$ref": "#/$defs/value"}, {"type": "null"}]} if by_reference else {"type": json_type}
    schema = build_schema(x=expected_schema, y={"type": [json_type, "string"]}) | {
        "$defs": {"value": {"type": json_type}}
    }
    text = json.dumps(value)
    assert validate_arguments("t", schema, {"x": text, "y": text}) == {"x": value, "y": text}


def test_invalid_blanks_are_omitted_and_an_invalid_choice_is_reported():
    choice = {"anyOf": [{"enum": ["a", "b"]}, {"type": "null"}]}
    schema = {"properties": {"choice": choice, "count": {"type": "integer"}, "text": {"type": "string"}}}
    assert validate_arguments("t", schema, {"choice": "", "count": "", "text": ""}) == {"text": ""}
    with assert_raises_code("invalid", 'choice: "c" is not one of a, b'):
        validate_arguments("t", schema, {"choice": "c"})
