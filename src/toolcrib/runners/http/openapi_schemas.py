"""Converts OpenAPI schemas to JSON Schema for requests. A shared schema is converted once, and stays a reference."""

import re
from contextlib import suppress
from functools import lru_cache
from itertools import islice

import jsonschema_rs

from toolcrib.formatting import truncate_text
from toolcrib.json_types import JsonObject
from toolcrib.runners.http.nullability import make_nullable
from toolcrib.runners.http.openapi_document import DocumentNode
from toolcrib.runners.http.operations import DEFINITION_PREFIX

# Omitting a keyword, such as `not` or `if`, can only accept more values, and the server validates them again.
_COPIED_KEYWORDS = frozenset(
    """type description enum const default format required minimum maximum exclusiveMinimum exclusiveMaximum minLength
    maxLength pattern minItems maxItems uniqueItems minProperties maxProperties""".split()  # noqa: SIM905
)
# `oneOf` becomes `anyOf`, because alternatives often overlap and only a discriminator tells them apart.
_LIST_KEYWORDS = {"allOf": "allOf", "anyOf": "anyOf", "oneOf": "anyOf", "prefixItems": "prefixItems"}
_MAX_DESCRIPTION_LENGTH = 1000
_MAX_FLATTEN_DEPTH = 8
_MAX_EXPANDED_PARTS = 20
_MAX_CACHED_PATTERNS = 1024


class SchemaConverter:
    def __init__(self) -> None:
        self.definitions: JsonObject = {}
        # An ordered set of the errors of unresolvable references. Each of those schemas accepts any value.
        self.reference_errors: dict[str, None] = {}
        # Keyed by the `id()` of the target, because different `$ref` strings can refer to one schema.
        self._names_by_object_id: dict[int, str] = {}
        self._pending_definitions: list[tuple[str, DocumentNode]] = []

    def convert_schema(self, node: DocumentNode) -> JsonObject:
        """Return the converted schema, and add every schema that it references to `definitions`."""
        schema = self._convert_node(node)
        # A work list keeps a long chain of references from exceeding the recursion limit.
        while self._pending_definitions:
            name, target = self._pending_definitions.pop()
            self.definitions[name] = self._convert_node(target)
        return schema

    def flatten_schema(self, schema: JsonObject, depth: int = 0) -> JsonObject:
        """Return a converted `schema` with its top-level `$ref` and `allOf` merged into it."""
        parts = list(schema.get("allOf", ()))
        if "$ref" in schema:
            parts.insert(0, self.definitions[schema["$ref"].removeprefix(DEFINITION_PREFIX)])
        if not parts or depth > _MAX_FLATTEN_DEPTH:
            return schema
        merged_schema: JsonObject = {}
        for part in parts:
            merged_schema = _merge_schemas(merged_schema, self.flatten_schema(part, depth + 1))
        own_keywords = {key: value for key, value in schema.items() if key not in ("$ref", "allOf")}
        return _merge_schemas(merged_schema, own_keywords)

    def _convert_node(self, node: DocumentNode) -> JsonObject:
        if not isinstance(node.data, dict):
            return {}
        schema = {key: value for key, value in node.data.items() if key in _COPIED_KEYWORDS}
        schema = _remove_invalid_keywords(_normalize_keywords(schema))
        # This is OpenAPI 3.1's way to declare a file.
        if "contentMediaType" in node.data and "contentEncoding" not in node.data:
            schema.setdefault("format", "binary")
        if node.is_reference:
            schema |= self._convert_reference(node)
        for keyword, converted_keyword in _LIST_KEYWORDS.items():
            if members := node.get_child(keyword).list_elements():
                schema[converted_keyword] = [self._convert_node(member) for member in members]
        items = node.get_child("items")
        if isinstance(items.data, dict) or schema.get("type") == "array":
            schema["items"] = self._convert_node(items)
        self._add_object_keywords(node, schema)
        return make_nullable(schema) if node.get_child("nullable").data is True else schema

    def _add_object_keywords(self, node: DocumentNode, schema: JsonObject) -> None:
        """Add the properties of `node` to `schema`, except the read-only ones, which the server sets."""
        properties = node.get_child("properties").list_members()
        read_only_names: set[str] = set()
        if properties or schema.keys() & {"required", "allOf"}:
            read_only_names = _find_read_only_properties(node)
        if properties:
            schema["properties"] = {
                name: self._convert_node(member) for name, member in properties if name not in read_only_names
            }
        for part in (schema, *schema.get("allOf", ())):
            if "required" in part:
                part["required"] = [name for name in part["required"] if name not in read_only_names]
        additional = node.get_child("additionalProperties")
        # `patternProperties` is not copied, so `additionalProperties` would wrongly apply to the fields it matches.
        if additional.data is not None and "patternProperties" not in node.data:
            is_flag = isinstance(additional.data, bool)
            schema["additionalProperties"] = additional.data if is_flag else self._convert_node(additional)

    def _convert_reference(self, node: DocumentNode) -> JsonObject:
        try:
            # This detects a cycle or a broken link later in the chain.
            node.dereference()
            target = node.get_reference_target()
        except ValueError as error:
            self.reference_errors[str(error)] = None
            return {}
        name = self._names_by_object_id.get(id(target.data))
        if name is None:
            name = re.sub(r"[^A-Za-z0-9_.-]+", "_", node.data["$ref"].rpartition("/")[2]) or "schema"
            if name in self.definitions:
                name = f"{name}_{len(self.definitions)}"
            self._names_by_object_id[id(target.data)] = name
            # Reserve the name until `convert_schema` converts the target.
            self.definitions[name] = {}
            self._pending_definitions.append((name, target))
        return {"$ref": DEFINITION_PREFIX + name}


def _merge_schemas(base: JsonObject, override: JsonObject) -> JsonObject:
    """Return `base` updated with `override`, with the properties and required names of both."""
    merged_schema = base | override
    properties = dict(base.get("properties", {}))
    for name, property_schema in override.get("properties", {}).items():
        properties[name] = properties.get(name, {}) | property_schema
    if properties:
        merged_schema["properties"] = properties
    if required := list(dict.fromkeys([*base.get("required", ()), *override.get("required", ())])):
        merged_schema["required"] = required
    return merged_schema


def _find_read_only_properties(node: DocumentNode) -> set[str]:
    return {
        name
        for part in _list_schema_parts(node)
        for name, member in part.get_child("properties").list_members()
        if _is_read_only(member)
    }


def _is_read_only(node: DocumentNode) -> bool:
    return any(part.get_child("readOnly").data is True for part in _list_schema_parts(node))


def _list_schema_parts(node: DocumentNode) -> list[DocumentNode]:
    """Return `node` and the nearest schemas that it includes through `$ref` and `allOf`."""
    parts = [node]
    # `parts` grows during the loop, which makes this a bounded breadth-first search.
    for part in islice(parts, _MAX_EXPANDED_PARTS):
        parts += part.get_child("allOf").list_elements()
        if part.is_reference:
            with suppress(ValueError):
                parts.append(part.get_reference_target())
    return parts


def _normalize_keywords(schema: JsonObject) -> JsonObject:
    """Convert the exclusive flags of OpenAPI 3.0 to the bounds of JSON Schema, and truncate the description."""
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if schema.get(flag) is True and bound in schema:
            schema[flag] = schema.pop(bound)
    if isinstance(schema.get("description"), str):
        schema["description"] = truncate_text(schema["description"].strip(), _MAX_DESCRIPTION_LENGTH)
    return schema


def _remove_invalid_keywords(schema: JsonObject) -> JsonObject:
    """Remove the errors that real descriptions have, such as `required: true` or a pattern in another dialect."""
    if "pattern" in schema and not _is_valid_pattern(str(schema["pattern"])):
        del schema["pattern"]
    if jsonschema_rs.meta.is_valid(schema):
        return schema
    return {key: value for key, value in schema.items() if jsonschema_rs.meta.is_valid({key: value})}


@lru_cache(maxsize=_MAX_CACHED_PATTERNS)
def _is_valid_pattern(pattern: str) -> bool:
    try:
        jsonschema_rs.validator_for({"pattern": pattern})
    except ValueError:
        return False
    return True
