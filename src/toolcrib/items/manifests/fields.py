"""The fields that manifests and front matter share, and their accepted shorthand forms.

Each `normalize_*` function returns a value that it does not recognize unchanged, so that validation reports it.
"""

import re
from typing import Any

from toolcrib.items.json_schema import build_object_schema
from toolcrib.json_types import JsonObject

# Maps each accepted type name to its JSON Schema type.
_JSON_TYPES = {
    **{name: name for name in ("string", "integer", "number", "boolean", "array", "object", "null")},
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
}

VERSION_SCHEMA: JsonObject = {
    "type": "string",
    "pattern": r"^\d+\.\d+\.\d+([-+][0-9A-Za-z.+-]+)?$",
    "description": "Such as 1.0.0",
}
PARAMETERS_SCHEMA: JsonObject = {
    "type": "array",
    "items": {
        "type": "object",
        "required": ["name"],
        "properties": {
            "name": {"type": "string", "minLength": 1},
            "type": {"enum": [*_JSON_TYPES, "path", "any"]},
            "required": {"type": "boolean"},
            "description": {"type": "string"},
        },
    },
}


def normalize_list(value: Any) -> Any:
    """Split a string at its commas, and convert the numbers in a list to strings."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    if isinstance(value, list):
        return [str(part) if type(part) in (int, float) else part for part in value]
    return value


def normalize_version(value: Any) -> str:
    """Expand a short version, such as `1.0` or `v1`, to `1.0.0`."""
    match = re.fullmatch(r"v?(\d+)(?:\.(\d+))?(?:\.(\d+))?([-+].*)?", str(value).strip())
    if match is None:
        return str(value)
    major, minor, patch, suffix = match.groups()
    return f"{major}.{minor or 0}.{patch or 0}{suffix or ''}"


def normalize_boolean(value: Any) -> Any:
    """Convert `yes` and `no`, which are booleans only in YAML 1.1."""
    return value == "yes" if value in ("yes", "no") else value


def normalize_parameters(value: Any) -> Any:
    """Convert a list of names, or a mapping from names to types or definitions, to a list of definitions."""
    if isinstance(value, dict):
        value = [
            {"name": name, **definition} if isinstance(definition, dict) else {"name": name, "type": definition}
            for name, definition in value.items()
        ]
    if not isinstance(value, list):
        return value
    return [_normalize_parameter(parameter) for parameter in value]


def build_parameters_schema(parameters: list[JsonObject]) -> JsonObject:
    """Return the JSON Schema for `parameters`, which must be valid against `PARAMETERS_SCHEMA`."""
    properties = {parameter["name"]: _build_property_schema(parameter) for parameter in parameters}
    required = [parameter["name"] for parameter in parameters if parameter.get("required")]
    return build_object_schema(properties, required)


def _normalize_parameter(parameter: Any) -> Any:
    if isinstance(parameter, str):
        return {"name": parameter}
    if isinstance(parameter, dict) and "required" in parameter:
        return parameter | {"required": normalize_boolean(parameter["required"])}
    return parameter


def _build_property_schema(parameter: JsonObject) -> JsonObject:
    schema = {key: value for key, value in parameter.items() if key not in ("name", "required", "type")}
    type_name = parameter.get("type", "any")
    if type_name == "any":
        return schema
    if type_name == "path":
        return {"type": "string", "format": "path", **schema}
    if _JSON_TYPES[type_name] == "array":
        schema["items"] = _build_items_schema(schema.get("items", {}))
    return {"type": _JSON_TYPES[type_name], **schema}


def _build_items_schema(items: Any) -> Any:
    """Expand a type name or a shorthand definition. One that has `required` is already a JSON Schema."""
    if isinstance(items, str):
        items = {"type": items}
    if isinstance(items, dict) and items.get("type") in (*_JSON_TYPES, "path") and "required" not in items:
        return _build_property_schema(items)
    return items
