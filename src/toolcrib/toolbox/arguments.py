"""Validates a call's arguments against a schema, after decoding the values that a client sent as text."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from typing import Any, Protocol

import msgspec

from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import truncate_text
from toolcrib.items.json_schema import check_nesting_depth, find_schema_violations, get_validator
from toolcrib.items.models import Item
from toolcrib.items.tool_manifest import ToolType
from toolcrib.json_types import JsonObject
from toolcrib.toolbox.calls import to_json
from toolcrib.toolbox.schema_summary import format_signature, get_choices, get_json_types, list_branches

_MAX_REPORTED_PROBLEMS = 20
_MAX_CAUSE_LENGTH = 300
# `str` is omitted, so that text such as `"abc"` keeps its quotes and is never decoded.
_NON_STRING_JSON_TYPES = {
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}
_NUMERIC_TYPES = {"integer", "number"}
# These are raised for an unusable schema, and for a value that is not JSON.
_VALIDATOR_ERRORS = (ValueError, TypeError, RecursionError)
_BOOLEAN_SPELLINGS = {"True": "true", "TRUE": "true", "yes": "true", "False": "false", "FALSE": "false", "no": "false"}
# Matches text that is meant as an array: `["a", "b"]`, or `"a", "b"]` with a missing bracket, but not `[draft] title`.
_ARRAY_SYNTAX = re.compile(r"""^\[(?![^\[\]"',]+\][^\],])|^"[^\[]*"\s*\]$""")


class ToolWithSchema(Protocol):
    """An `Item` or a `RegisteredTool`."""

    @property
    def schema(self) -> JsonObject: ...


def validate_arguments(tool_id: str, schema: JsonObject, arguments: Any, *, defaults: bool = False) -> JsonObject:
    """Return the decoded arguments, or raise `invalid` with every problem. With `defaults`, fill in omitted ones."""
    return validate_decoded_arguments(tool_id, schema, decode_arguments(tool_id, schema, arguments), defaults=defaults)


def decode_arguments(tool_id: str, schema: JsonObject, arguments: Any) -> Any:
    """Return the values that the tool would receive. This is the first step of `validate_arguments`."""
    try:
        # Decoding assumes a valid schema, which this call checks.
        get_validator(schema)
        check_nesting_depth(arguments)
        return decode_value(arguments, schema, schema)
    except _VALIDATOR_ERRORS as error:
        raise _build_validator_error(tool_id, error) from error


def validate_decoded_arguments(
    tool_id: str, schema: JsonObject, arguments: Any, *, defaults: bool = False
) -> JsonObject:
    """Validate the result of `decode_arguments`. This is the second step of `validate_arguments`."""
    problems = []
    try:
        if not get_validator(schema).is_valid(arguments):
            violations = islice(find_schema_violations(schema, arguments), _MAX_REPORTED_PROBLEMS)
            problems = [message for _, message in violations]
    except _VALIDATOR_ERRORS as error:
        raise _build_validator_error(tool_id, error) from error
    if problems:
        message = f"wrong arguments for {tool_id}: {'; '.join(problems)}"
        hint = f"call it as {format_signature(tool_id, schema)}"
        raise CribError(ErrorCode.INVALID, message, hint, problems=problems)
    return get_schema_defaults(schema) | dict(arguments) if defaults else dict(arguments)


def parse_text_arguments(texts_by_name: Mapping[str, list[str]], tool: ToolWithSchema) -> JsonObject:
    """Return the arguments for the text of a command line or a form. The pipeline then decodes the typed values.

    An untyped value that is exact JSON is decoded, except for a program, which would receive it as text again.
    """
    # A program is a script that reads its command line, as opposed to one whose `main` Toolcrib calls.
    is_program = isinstance(tool, Item) and tool.tool_type == ToolType.SCRIPT and not tool.calls_main
    properties = tool.schema.get("properties", {})
    arguments: JsonObject = {}
    for name, texts in texts_by_name.items():
        if name not in properties and name.replace("-", "_") in properties:
            name = name.replace("-", "_")
        expected_types = get_json_types(properties.get(name), tool.schema)
        if not expected_types and is_program and name == "args":
            expected_types = {"array"}
        if texts == ["null"] and "null" in expected_types:
            arguments[name] = None
        elif len(texts) == 1 and "array" in expected_types and "string" not in expected_types:
            arguments[name] = _parse_list(name, texts[0])
        else:
            values = list(texts) if expected_types or is_program else [_parse_exact_json(text) for text in texts]
            arguments[name] = values if len(values) > 1 else values[0]
    return arguments


def get_schema_defaults(schema: JsonObject) -> JsonObject:
    properties = schema.get("properties")
    if not isinstance(properties, dict):
        return {}
    return {
        name: subschema["default"]
        for name, subschema in properties.items()
        if isinstance(subschema, dict) and "default" in subschema
    }


def decode_value(value: Any, schema: Any, root_schema: JsonObject) -> Any:
    """Decode JSON text wherever `schema` expects another type. A string stays a string if `schema` allows one."""
    if isinstance(value, str):
        expected_types = get_json_types(schema, root_schema)
        if not expected_types or "string" in expected_types:
            return value
        value = _decode_text(value, expected_types)
    if isinstance(value, float):
        if not math.isfinite(value):
            raise ValueError(f"{value} is not a JSON number")
        expected_types = get_json_types(schema, root_schema)
        needs_integer = "integer" in expected_types and "number" not in expected_types
        return int(value) if needs_integer and value.is_integer() else value
    if isinstance(value, dict):
        return _decode_object(value, _find_only_branch(schema, root_schema, "object"), root_schema)
    if isinstance(value, list | tuple):
        element_schema = _find_only_branch(schema, root_schema, "array").get("items")
        if not element_schema:
            return list(value)
        return [decode_value(element, element_schema, root_schema) for element in value]
    return value


def _build_validator_error(tool_id: str, error: Exception) -> CribError:
    message = f"the arguments of {tool_id} cannot be checked: {truncate_text(str(error), _MAX_CAUSE_LENGTH)}"
    return CribError(ErrorCode.INVALID, message, "pass plain JSON values, for a tool whose schema is usable")


def _parse_list(name: str, text: str) -> list[Any]:
    """Return `text` as a JSON array or as its only element. Raise `invalid` for a malformed array."""
    if not _ARRAY_SYNTAX.search(text.strip()):
        return [text]
    try:
        return msgspec.json.decode(text, type=list)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        hint = f"""write it as in `{name}='["x", "y"]'`; an element that starts with `[` goes inside such an array"""
        raise CribError(ErrorCode.INVALID, f"{name} is not a valid JSON array: {error}", hint) from error


def _parse_exact_json(text: str) -> Any:
    """Decode `text` if that loses nothing. `007` and `1.10` stay text."""
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        value = msgspec.json.decode(text)
        if isinstance(value, list | dict) or to_json(value) == text:
            return value
    return text


def _decode_text(text: str, expected_types: set[str]) -> Any:
    """Return the JSON value of `text` if it has one of `expected_types`, and otherwise `text`."""
    try:
        value = msgspec.json.decode(_BOOLEAN_SPELLINGS.get(text, text))
    except msgspec.DecodeError, UnicodeError:
        return text
    json_type = _NON_STRING_JSON_TYPES.get(type(value))
    is_expected_number = json_type in _NUMERIC_TYPES and not expected_types.isdisjoint(_NUMERIC_TYPES)
    return value if json_type in expected_types or is_expected_number else text


def _decode_object(value: JsonObject, schema: JsonObject, root_schema: JsonObject) -> JsonObject:
    properties = schema.get("properties", {})
    additional_schema = schema.get("additionalProperties")
    if not properties and not isinstance(additional_schema, dict):
        return value
    decoded_object = {}
    for name, member in value.items():
        # Some clients fill in every optional parameter, with null or an empty string.
        is_optional_blank = member in (None, "") and name not in schema.get("required", ())
        if not is_optional_blank or _accepts_blank(member, properties.get(name), root_schema):
            decoded_object[name] = decode_value(member, properties.get(name, additional_schema), root_schema)
    return decoded_object


def _accepts_blank(blank_value: str | None, schema: Any, root_schema: JsonObject) -> bool:
    json_type = "null" if blank_value is None else "string"
    for branch in list_branches(schema, root_schema):
        choices = get_choices(branch)
        if _allows_type(branch, root_schema, json_type) and (not choices or blank_value in choices):
            return True
    return False


def _find_only_branch(schema: Any, root_schema: JsonObject, json_type: str) -> JsonObject:
    """Return the one branch of `schema` for `json_type`. With several, nothing can be decoded safely, so return {}."""
    if isinstance(schema, dict) and schema.get("type") == json_type:
        return schema
    branches = [branch for branch in list_branches(schema, root_schema) if _allows_type(branch, root_schema, json_type)]
    return branches[0] if len(branches) == 1 else {}


def _allows_type(schema: JsonObject, root_schema: JsonObject, json_type: str) -> bool:
    allowed_types = get_json_types(schema, root_schema)
    return not allowed_types or json_type in allowed_types
