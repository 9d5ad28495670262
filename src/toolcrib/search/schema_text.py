"""Extracts the searchable text of a JSON Schema."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from toolcrib.json_types import JsonObject

# An imported API's operation carries many shared definitions, which describe other operations more than itself.
_MAX_PARAMETERS = 100
_MAX_DEPTH = 8
_MAX_ENUM_VALUES = 20


def describe_schema(schema: JsonObject) -> str:
    """Return the names, descriptions and enum values in `schema`, with one parameter on each line."""
    return "\n".join(islice(_iter_parameter_lines(schema, "", _MAX_DEPTH), _MAX_PARAMETERS))


def _iter_parameter_lines(schema: Any, name: str, remaining_depth: int) -> Iterator[str]:
    if not isinstance(schema, dict) or remaining_depth == 0:
        return
    enum_values = [value for value in _get_keyword(schema, "enum", list)[:_MAX_ENUM_VALUES] if isinstance(value, str)]
    description = f"{_get_keyword(schema, 'description', str)} {', '.join(enum_values)}".strip()
    if line := ": ".join(filter(None, (name, description))):
        yield line
    for property_name, subschema in _get_keyword(schema, "properties", dict).items():
        yield from _iter_parameter_lines(subschema, property_name, remaining_depth - 1)
    unnamed_subschemas = [schema.get("items")]
    for keyword in ("anyOf", "oneOf", "allOf"):
        unnamed_subschemas += _get_keyword(schema, keyword, list)
    for keyword in ("$defs", "definitions"):
        unnamed_subschemas += _get_keyword(schema, keyword, dict).values()
    for subschema in unnamed_subschemas:
        yield from _iter_parameter_lines(subschema, "", remaining_depth - 1)


def _get_keyword(schema: JsonObject, keyword: str, expected_type: type) -> Any:
    """Return the value of `keyword`, or an empty one if its type is wrong. An upstream server may send any JSON."""
    value = schema.get(keyword)
    return value if isinstance(value, expected_type) else expected_type()
