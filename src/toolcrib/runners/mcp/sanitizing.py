"""Removes malformed fields and secrets from what a server lists or returns."""

from typing import Any

from toolcrib.items.json_schema import find_schema_violations
from toolcrib.json_types import JsonObject
from toolcrib.secrets.masking import mask_secrets

_PROSE_KEYS = ("description", "title", "default", "examples")
_STRING: JsonObject = {"type": "string"}
_BOOLEAN: JsonObject = {"type": "boolean"}


def _build_object_schema(*required: str, **properties: JsonObject) -> JsonObject:
    return {"type": "object", "properties": properties, "required": list(required)}


def _build_array_schema(items: JsonObject) -> JsonObject:
    return {"type": "array", "items": items}


_ICON_SCHEMA = _build_object_schema(
    "src", src=_STRING, mimeType=_STRING, sizes=_build_array_schema(_STRING), theme={"enum": ["light", "dark"]}
)
_PROMPT_ARGUMENT_SCHEMA = _build_object_schema(
    "name", name=_STRING, title=_STRING, description=_STRING, required=_BOOLEAN
)
_ANNOTATIONS_SCHEMA = _build_object_schema(
    **dict.fromkeys(("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"), _BOOLEAN),
    **dict.fromkeys(("title", "lastModified"), _STRING),
    audience=_build_array_schema({"enum": ["user", "assistant"]}),
    priority={"type": "number", "minimum": 0, "maximum": 1},
)
# The fields that MCP defines for tools, prompts, resources, templates, content blocks and results.
_ENTRY_SCHEMA = _build_object_schema(
    **dict.fromkeys(("name", "title", "description", "mimeType"), _STRING),
    _meta=_build_object_schema(),
    size={"type": "integer"},
    ttlMs={"type": "integer", "minimum": 0},
    inputSchema=_build_object_schema(type={"const": "object"}),
    outputSchema=_build_object_schema(properties={"type": "object"}, required=_build_array_schema(_STRING)),
    icons=_build_array_schema(_ICON_SCHEMA),
    arguments=_build_array_schema(_PROMPT_ARGUMENT_SCHEMA),
    execution=_build_object_schema(taskSupport={"enum": ["forbidden", "optional", "required"]}),
    annotations=_ANNOTATIONS_SCHEMA,
)


def sanitize_entry(entry: JsonObject, default_name: str, secrets: dict[str, str], *, is_tool: bool) -> JsonObject:
    """Return a listed `entry` in a form that is safe to store and to list to a client.

    A client rejects a whole list for one malformed field, and our list also holds the entries of other servers.
    """
    sanitized_entry = remove_malformed_fields(_mask_prose(entry, secrets))
    if is_tool:
        sanitized_entry["inputSchema"] = {"type": "object", **sanitized_entry.get("inputSchema", {})}
    return {"name": default_name, **sanitized_entry}


def remove_malformed_fields(entry: JsonObject) -> JsonObject:
    """Return a copy of `entry` without the fields that violate the protocol."""
    valid_entry = dict(entry)
    for path, _ in find_schema_violations(_ENTRY_SCHEMA, entry):
        if path[0] == "annotations" and len(path) > 1:
            # Removing all annotations for one malformed hint would also remove `destructiveHint`.
            annotations = valid_entry["annotations"]
            valid_entry["annotations"] = {key: hint for key, hint in annotations.items() if key != path[1]}
        else:
            valid_entry.pop(str(path[0]), None)
    return valid_entry


def _mask_prose(value: Any, secrets: dict[str, str]) -> Any:
    """Mask only prose fields: a name or an enum value that happens to equal a secret must still work."""
    if not secrets or not isinstance(value, dict | list):
        return value
    if isinstance(value, list):
        return [_mask_prose(element, secrets) for element in value]
    masked_object = {}
    for key, member in value.items():
        is_prose = key in _PROSE_KEYS and not isinstance(member, dict)
        masked_object[key] = mask_secrets(member, secrets) if is_prose else _mask_prose(member, secrets)
    return masked_object
