"""The published JSON Schema of a tool manifest. It derives from the tool type specs and the permission specs."""

from toolcrib.items.json_schema import STRING_LIST_SCHEMA, build_object_schema, get_validator
from toolcrib.items.manifests.fields import PARAMETERS_SCHEMA, VERSION_SCHEMA, build_parameters_schema
from toolcrib.items.permission_types.spec import get_declarable_permissions
from toolcrib.items.tool_manifest import ToolType
from toolcrib.items.tool_types.spec import get_tool_type_spec
from toolcrib.json_types import JsonObject

# The specs of the types that a manifest may declare, by type name.
DECLARABLE_TOOL_TYPES = {
    str(tool_type): spec for tool_type in ToolType if (spec := get_tool_type_spec(tool_type)).config_schema is not None
}

_PERMISSIONS_SCHEMA: JsonObject = {
    "type": "object",
    "properties": {str(kind): spec.manifest_schema for kind, spec in get_declarable_permissions().items()},
    "additionalProperties": False,
}
_EXAMPLE_SCHEMA: JsonObject = {
    "type": "object",
    "properties": {"arguments": {"type": "object"}, "result": {}, "description": {"type": "string"}},
    "additionalProperties": False,
}

MANIFEST_SCHEMA: JsonObject = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "title": "Toolcrib tool manifest",
    "type": "object",
    "required": ["tool_type"],
    "properties": {
        "tool_id": {"type": "string", "description": "Equals the file's stem or the directory's name"},
        "tool_type": {"enum": list(DECLARABLE_TOOL_TYPES)},
        "version": VERSION_SCHEMA,
        "description": {"type": "string", "description": "What the tool does; search finds it by this"},
        "executor": {"type": "string", "description": "The tool or primitive that runs this one"},
        "config": {"type": "object"},
        "parameters": PARAMETERS_SCHEMA,
        "input_schema": {"type": "object", "description": "Any JSON Schema, instead of parameters"},
        "permissions": _PERMISSIONS_SCHEMA,
        "dependencies": STRING_LIST_SCHEMA | {"description": "Python packages, by name and version"},
        "requires_python": {"type": "string"},
        "examples": {"type": "array", "items": _EXAMPLE_SCHEMA, "description": "Test cases stored with the tool"},
        "destructive": {"type": "boolean", "description": "The user confirms each call"},
        "tags": STRING_LIST_SCHEMA,
        "phrases": STRING_LIST_SCHEMA | {"description": "Search queries that should find this tool"},
    },
    "allOf": [
        {
            "if": {"required": ["tool_type"], "properties": {"tool_type": {"const": type_name}}},
            "then": {"properties": {"config": spec.config_schema}},
        }
        for type_name, spec in DECLARABLE_TOOL_TYPES.items()
    ],
}


def get_declared_schema(manifest: JsonObject) -> JsonObject | None:
    """Return the argument schema from `input_schema` or `parameters`, or None if `manifest` has no usable one."""
    if isinstance(manifest.get("input_schema"), dict):
        return {"type": "object", **manifest["input_schema"]}
    if manifest.get("parameters") and get_validator(PARAMETERS_SCHEMA).is_valid(manifest["parameters"]):
        return build_parameters_schema(manifest["parameters"])
    return None


def build_permissive_schema() -> JsonObject:
    """Return an argument schema that accepts any object."""
    return build_object_schema({}, [], allow_additional=True)
