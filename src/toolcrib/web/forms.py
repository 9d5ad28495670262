"""Builds a form from a tool's schema, and converts the submitted form to arguments."""

import json
from enum import StrEnum, auto
from typing import Any, NamedTuple

import msgspec

from toolcrib.errors import CribError, ErrorCode
from toolcrib.items.models import Item
from toolcrib.json_types import JsonObject
from toolcrib.toolbox.arguments import parse_text_arguments
from toolcrib.toolbox.calls import to_json
from toolcrib.toolbox.schema_summary import format_type, get_choices, get_json_types, list_branches, list_properties

_TEXT_INPUT_PREFIX = "argument."
# A choice is submitted as JSON, because HTML neither preserves every character nor distinguishes 1 from "1".
_CHOICE_INPUT_PREFIX = "choice."
# The control for "further arguments", which takes any arguments as one JSON object.
_JSON_INPUT_NAME = "json"


class ControlType(StrEnum):
    SELECT = auto()
    NUMBER = auto()
    JSON = auto()
    TEXT = auto()


class FormField(NamedTuple):
    parameter_name: str
    # The `name` attribute of the HTML control.
    input_name: str
    control: ControlType
    type_label: str
    is_required: bool
    description: str
    default_label: str
    # The label of each choice, by the value that it submits.
    choice_labels: dict[str, str]


def build_form_fields(schema: JsonObject) -> list[FormField]:
    return [
        _build_field(name, property_schema, is_required, schema)
        for name, property_schema, is_required in list_properties(schema, schema)
    ]


def parse_form_arguments(form: dict[str, str], item: Item) -> JsonObject:
    """Return the arguments that `form` contains for `item`. A blank field is omitted."""
    texts = _get_filled_inputs(form, _TEXT_INPUT_PREFIX)
    arguments = parse_text_arguments({name: [text] for name, text in texts.items()}, item)
    for name, text in _get_filled_inputs(form, _CHOICE_INPUT_PREFIX).items():
        arguments[name] = _decode_input(text, Any, name)
    json_text = form.get(_JSON_INPUT_NAME, "").strip() or "{}"
    json_arguments: JsonObject = _decode_input(json_text, JsonObject, "the further arguments")
    if duplicate_names := sorted(arguments.keys() & json_arguments.keys()):
        message = f"{', '.join(duplicate_names)} is given both in its field and in the further arguments"
        raise CribError(ErrorCode.INVALID, message, "clear one of them")
    return arguments | json_arguments


def _get_filled_inputs(form: dict[str, str], prefix: str) -> dict[str, str]:
    return {name.removeprefix(prefix): text for name, text in form.items() if name.startswith(prefix) and text}


def _decode_input(text: str, expected_type: Any, input_label: str) -> Any:
    try:
        return msgspec.json.decode(text, type=expected_type)
    except (msgspec.MsgspecError, RecursionError) as error:
        message = f"{input_label} cannot be read: {error}"
        raise CribError(ErrorCode.INVALID, message, 'write JSON, as in `{"n": 2}`') from error


def _build_field(name: str, schema: JsonObject, is_required: bool, root_schema: JsonObject) -> FormField:
    json_types = get_json_types(schema, root_schema) - {"null"}
    choices = _list_choices(schema, root_schema)
    if not choices and json_types == {"boolean"}:
        choices = [True, False]
    prefix = _CHOICE_INPUT_PREFIX if choices else _TEXT_INPUT_PREFIX
    return FormField(
        parameter_name=name,
        input_name=prefix + name,
        control=ControlType.SELECT if choices else _select_input_control(json_types),
        type_label=format_type(schema, root_schema, 1),
        is_required=is_required,
        description=str(schema.get("description") or ""),
        default_label=_format_label(schema.get("default"), choices),
        choice_labels={json.dumps(choice): _format_label(choice, choices) for choice in choices if choice is not None},
    )


def _list_choices(schema: JsonObject, root_schema: JsonObject) -> list[Any]:
    """Return the allowed values, or an empty list if any non-null branch of `schema` is not an enumeration."""
    branches = [branch for branch in list_branches(schema, root_schema) if branch.get("type") != "null"]
    choice_lists = [get_choices(branch) for branch in branches]
    if not all(choice_lists):
        return []
    return [choice for choice_list in choice_lists for choice in choice_list]


def _select_input_control(json_types: set[str]) -> ControlType:
    if json_types and json_types <= {"array", "object"}:
        return ControlType.JSON
    if json_types and json_types <= {"integer", "number"}:
        return ControlType.NUMBER
    return ControlType.TEXT


def _format_label(value: Any, choices: list[Any]) -> str:
    """Omit a string's quotes, unless it would then be invisible or look like a choice of another type."""
    if value is None:
        return ""
    is_plain_string = isinstance(value, str) and value != "" and value.isprintable() and value.strip() == value
    if is_plain_string and all(isinstance(choice, str | None) for choice in choices):
        return str(value)
    return to_json(value)
