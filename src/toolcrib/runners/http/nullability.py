"""Makes schemas accept null."""

from typing import Any

from toolcrib.json_types import JsonObject

_COMPOSITE_KEYWORDS = frozenset({"$ref", "allOf", "anyOf", "const"})
_ANNOTATION_KEYWORDS = ("description", "default")


def make_nullable(schema: JsonObject) -> JsonObject:
    """Return a schema that accepts null as well as every value that `schema` accepts."""
    if not schema.keys() & _COMPOSITE_KEYWORDS:
        result = dict(schema)
        if types := schema.get("type"):
            type_names = [types] if isinstance(types, str) else types
            result["type"] = list(dict.fromkeys([*type_names, "null"]))
        if "enum" in schema and None not in schema["enum"]:
            result["enum"] = [*schema["enum"], None]
        return result
    constraints = {key: value for key, value in schema.items() if key not in _ANNOTATION_KEYWORDS}
    if constraints.keys() == {"anyOf"} and {"type": "null"} in schema["anyOf"]:
        return schema
    annotations = {key: schema[key] for key in _ANNOTATION_KEYWORDS if key in schema}
    return {"anyOf": [constraints, {"type": "null"}], **annotations}


def make_fields_nullable(schema: Any) -> Any:
    """Return a copy of `schema` in which every object's fields accept null, at any depth. `$ref` is not followed.

    Many APIs clear a field that is sent as null, and few of their descriptions mark it `nullable`.
    """
    if not isinstance(schema, dict):
        return schema
    result = dict(schema)
    if "properties" in schema:
        result["properties"] = {name: make_field_nullable(field) for name, field in schema["properties"].items()}
    if "additionalProperties" in schema:
        result["additionalProperties"] = make_field_nullable(schema["additionalProperties"])
    if "items" in schema:
        result["items"] = make_fields_nullable(schema["items"])
    for keyword in schema.keys() & {"allOf", "anyOf", "prefixItems"}:
        result[keyword] = [make_fields_nullable(member) for member in schema[keyword]]
    return result


def make_field_nullable(schema: Any) -> Any:
    """Return the schema of one field, accepting null for the field itself and for the fields inside it."""
    return make_nullable(make_fields_nullable(schema)) if isinstance(schema, dict) else schema
