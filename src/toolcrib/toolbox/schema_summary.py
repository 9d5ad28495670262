"""Reads a JSON Schema, and summarises it in just enough text for a model to make a call.

`root_schema` is the document in which local references are resolved. A branch is one alternative of an `anyOf` or a
`oneOf`, or the schema itself if it has none.
"""

from typing import Any, NamedTuple

from toolcrib.items.json_schema import resolve_local_ref
from toolcrib.json_types import JsonObject
from toolcrib.toolbox.calls import to_json

# An object counts as one level, and an array as `_ARRAY_DEPTH`.
_MAX_FORMAT_DEPTH = 3
_ARRAY_DEPTH = 0.5
# References can be cyclic.
_MAX_BRANCH_DEPTH = 8
_MAX_CHOICES = 20
_MAX_DESCRIPTION_LENGTH = 70
_MAX_DEFAULT_LENGTH = 40
# `shorten_text` collapses whitespace in only this multiple of the output length, which bounds its cost.
_SCAN_LENGTH_FACTOR = 4
_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


class SchemaProperty(NamedTuple):
    name: str
    schema: JsonObject
    is_required: bool


def list_branches(schema: Any, root_schema: JsonObject, depth: int = 0) -> list[JsonObject]:
    """Return the alternatives that `schema` allows, with local references resolved."""
    if not isinstance(schema, dict) or depth > _MAX_BRANCH_DEPTH:
        return [{}]
    if "type" in schema or "properties" in schema:
        return [schema]
    if str(schema.get("$ref")).startswith("#"):
        return list_branches(resolve_local_ref(schema, root_schema), root_schema, depth + 1)
    members = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf", [])[:1]
    if not members:
        return [schema]
    return [branch for member in members for branch in list_branches(member, root_schema, depth + 1)]


def get_json_types(schema: Any, root_schema: JsonObject) -> set[str]:
    """Return the JSON types that `schema` allows, or an empty set if it allows any."""
    if isinstance(schema, dict) and isinstance(schema.get("type"), str):
        return {schema["type"]}
    json_types: set[str] = set()
    for branch in list_branches(schema, root_schema):
        if declared_type := branch.get("type"):
            json_types.update([declared_type] if isinstance(declared_type, str) else declared_type)
        elif choices := get_choices(branch):
            json_types.update(_JSON_TYPES.get(type(choice), "null") for choice in choices)
        else:
            return set()
    return json_types


def get_choices(schema: JsonObject) -> list[Any]:
    """Return the values of `const` or `enum`, or an empty list."""
    if "const" in schema:
        return [schema["const"]]
    choices = schema.get("enum")
    return choices if isinstance(choices, list) else []


def list_properties(schema: JsonObject, root_schema: JsonObject) -> list[SchemaProperty]:
    """Return the properties of the first branch of `schema`."""
    branch = list_branches(schema, root_schema)[0]
    properties = branch.get("properties")
    if not isinstance(properties, dict):
        return []
    required_names = branch["required"] if isinstance(branch.get("required"), list) else []
    return [
        SchemaProperty(name, subschema if isinstance(subschema, dict) else {}, name in required_names)
        for name, subschema in properties.items()
    ]


def describe_parameters(schema: JsonObject) -> dict[str, str]:
    """Return each parameter's type, whether it is required, its default and the start of its description."""
    summaries = {}
    for name, subschema, is_required in list_properties(schema, schema):
        summary = format_type(subschema, schema, 1)
        if is_required:
            summary += ", required"
        if subschema.get("default") is not None:
            summary += f", default {shorten_text(to_json(subschema['default']), _MAX_DEFAULT_LENGTH)}"
        if description := shorten_text(str(subschema.get("description") or ""), _MAX_DESCRIPTION_LENGTH):
            summary += f": {description}"
        summaries[name] = summary
    return summaries


def format_signature(tool_id: str, schema: JsonObject) -> str:
    """Return a signature such as `resize(path: string, width?: integer)`."""
    return f"{tool_id}({_format_properties(schema, schema, 0)})"


def format_type(schema: Any, root_schema: JsonObject, depth: float) -> str:
    """Return a type such as `[string]|integer`. `null` is omitted unless it is the only type."""
    branches = list_branches(schema, root_schema)
    branch_types = dict.fromkeys(_format_branch(branch, root_schema, depth) for branch in branches)
    return "|".join(branch_type for branch_type in branch_types if branch_type != "null") or "null"


def shorten_text(text: str, limit: int) -> str:
    """Return `text` on one line. If it exceeds `limit` characters, cut it at a word and append an ellipsis."""
    text = " ".join(text[: _SCAN_LENGTH_FACTOR * limit].split())
    return text if len(text) <= limit else text[:limit].rsplit(" ", 1)[0] + "…"


def _format_properties(schema: JsonObject, root_schema: JsonObject, depth: float) -> str:
    fields = []
    for name, subschema, is_required in list_properties(schema, root_schema):
        label = name if is_required else f"{name}?"
        fields.append(f"{label}: {format_type(subschema, root_schema, depth + 1)}")
    return ", ".join(fields)


def _format_branch(schema: JsonObject, root_schema: JsonObject, depth: float) -> str:
    if choices := get_choices(schema):
        choice_list = "|".join(map(to_json, choices[:_MAX_CHOICES]))
        return f"{choice_list}|…" if len(choices) > _MAX_CHOICES else choice_list
    if schema.get("properties") and depth < _MAX_FORMAT_DEPTH:
        return f"{{{_format_properties(schema, root_schema, depth)}}}"
    if schema.get("items") and depth <= _MAX_FORMAT_DEPTH:
        return f"[{format_type(schema['items'], root_schema, depth + _ARRAY_DEPTH)}]"
    json_types = get_json_types(schema, root_schema)
    if not json_types:
        return "any"
    if json_types != {"null"}:
        json_types.discard("null")
    if json_types == {"string"}:
        return str(schema.get("format") or "string")
    return "|".join(sorted(json_types))
