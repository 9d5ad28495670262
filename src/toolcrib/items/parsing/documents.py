"""Parses the Markdown item types: directives and knowledge notes."""

import re
from collections.abc import Callable
from typing import Any

from toolcrib.errors import ValidationProblem, build_invalid_item_error
from toolcrib.formatting import truncate_text
from toolcrib.items.json_schema import STRING_LIST_SCHEMA, FieldPath, find_schema_error, find_schema_violations
from toolcrib.items.links import LINKS_SCHEMA, normalize_links
from toolcrib.items.manifests.fields import (
    PARAMETERS_SCHEMA,
    build_parameters_schema,
    normalize_list,
    normalize_parameters,
    normalize_version,
)
from toolcrib.items.models import DEFAULT_VERSION, Item, ItemBundle
from toolcrib.items.parsing.front_matter import read_front_matter
from toolcrib.json_types import JsonObject

# The manifest or front matter key that contains the id, by item type.
ID_KEYS = {"tool": "tool_id", "directive": "name", "knowledge": "zettel_id"}

_TEXT: JsonObject = {"type": "string"}
_FRONT_MATTER_SCHEMAS: dict[str, JsonObject] = {
    "directive": {"properties": {"description": _TEXT, "tags": STRING_LIST_SCHEMA, "inputs": PARAMETERS_SCHEMA}},
    "knowledge": {
        "properties": {
            "description": _TEXT,
            "title": _TEXT,
            "tags": STRING_LIST_SCHEMA,
            "links": LINKS_SCHEMA,
            "layer": _TEXT,
        }
    },
}
_NORMALIZERS: dict[str, dict[str, Callable[[Any], Any]]] = {
    "directive": {"tags": normalize_list, "inputs": normalize_parameters},
    "knowledge": {"tags": normalize_list, "links": normalize_links},
}


def parse_document(bundle: ItemBundle) -> Item:
    """Parse a directive or a note. Raise `invalid` with the problems in its front matter."""
    front_matter, body = read_front_matter(bundle.read_text(), bundle.id, bundle.main_file)
    if front_matter.text:
        # The blank line after front matter is formatting, not content.
        body = body.removeprefix("\n")
    metadata = _normalize_front_matter(front_matter.data, bundle.item_type)

    def locate_problem(path: FieldPath, message: str) -> ValidationProblem:
        return ValidationProblem(bundle.main_file, front_matter.find_line(path), message)

    violations = find_schema_violations(_FRONT_MATTER_SCHEMAS[bundle.item_type], metadata)
    problems = [locate_problem(*violation) for violation in violations]
    warnings = []
    id_key = ID_KEYS[bundle.item_type]
    if metadata.get(id_key, bundle.id) != bundle.id:
        mismatch = locate_problem([id_key], f"{id_key} is {metadata[id_key]}, but the id is {bundle.id}")
        # A skill may have been written for another client, so its `name` need not equal its directory's name.
        if bundle.is_directory:
            warnings.append(mismatch)
        else:
            problems.append(mismatch)
    if problems:
        raise build_invalid_item_error(bundle.id, problems)

    schema = build_parameters_schema(metadata.get("inputs", [])) if bundle.item_type == "directive" else {}
    if metadata.get("inputs") and (schema_error := find_schema_error(schema)):
        raise build_invalid_item_error(bundle.id, [locate_problem(["inputs"], f"inputs are {schema_error}")])
    description = _choose_description(metadata, body, bundle.id)
    return Item(bundle.id, bundle.item_type, bundle, metadata, description, schema, body, warnings=tuple(warnings))


def _normalize_front_matter(raw_fields: JsonObject, item_type: str) -> JsonObject:
    fields = {key: value for key, value in raw_fields.items() if value is not None}
    # The Agent Skills format has the version under `metadata`.
    skill_metadata = fields["metadata"] if isinstance(fields.get("metadata"), dict) else {}
    fields["version"] = normalize_version(fields.get("version", skill_metadata.get("version", DEFAULT_VERSION)))
    for key, normalize_value in _NORMALIZERS[item_type].items():
        if key in fields:
            fields[key] = normalize_value(fields[key])
    return fields


def _choose_description(metadata: JsonObject, body: str, item_id: str) -> str:
    if description := metadata.get("description") or metadata.get("title"):
        return str(description).strip()
    first_line = re.search(r"\w.*", body)
    return truncate_text(first_line[0]).strip() if first_line else item_id
