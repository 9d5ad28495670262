"""Validates the `parameters` of the actions `create`, `update`, `delete` and `publish`."""

import re

from toolcrib.errors import CribError
from toolcrib.items.json_schema import build_object_schema
from toolcrib.items.manifests.fields import normalize_list
from toolcrib.json_types import JsonObject
from toolcrib.toolbox.arguments import validate_arguments

_STRING: JsonObject = {"type": "string"}
_EDIT = build_object_schema({"old": _STRING | {"minLength": 1}, "new": _STRING, "file": _STRING}, ["old", "new"])
_FILE = build_object_schema({"text": _STRING, "base64": _STRING, "executable": {"type": "boolean"}}, [])
ACTION_PARAMETERS_SCHEMA = build_object_schema(
    {
        "content": _STRING,
        "edits": {"type": "array", "items": _EDIT},
        "files": {"type": "object", "additionalProperties": _FILE | {"type": ["string", "object", "null"]}},
        "manifest": {"type": "object"},
        "tool_type": _STRING,
        "executor": _STRING,
        "permissions": {"type": "object"},
        "name": _STRING,
        "description": _STRING,
        "tags": {"type": "array", "items": _STRING},
        "category": _STRING,
        "location": {"enum": ["project", "user"]},
        "version": {"type": ["string", "number"]},
        "source": {"enum": ["local", "registry", "all"]},
        "confirm": {"type": "boolean"},
    },
    [],
)
# Models often pass a script's language as its `tool_type`.
_EXECUTOR_BY_LANGUAGE = {
    "python": "python",
    "bash": "bash",
    "shell": "bash",
    "node": "node",
    "javascript": "node",
    "workflow": "code",
    "code": "code",
}
_EXECUTOR_IN_HEADER = r"(?m)^(#|//)\s*executor\s*="


def validate_action_parameters(action: str, item_id: str, parameters: JsonObject) -> JsonObject:
    """Return `parameters` in the form of `ACTION_PARAMETERS_SCHEMA`, with `version` as a string."""
    parameters = _normalize_parameters(item_id, parameters)
    try:
        parameters = validate_arguments(action, ACTION_PARAMETERS_SCHEMA, parameters)
    except CribError as error:
        field_names = ", ".join(ACTION_PARAMETERS_SCHEMA["properties"])
        error.hint = f"{action} takes {field_names}; any other field goes inside `manifest`"
        raise
    if "version" in parameters:
        parameters["version"] = str(parameters["version"])
    return parameters


def _normalize_parameters(item_id: str, parameters: JsonObject) -> JsonObject:
    """Accept an empty string for an omitted field, YAML text for `manifest`, `a, b` for `tags` and a language."""
    normalized = {key: value for key, value in parameters.items() if value != ""}
    if isinstance(normalized.get("manifest"), str):
        # The YAML library is slow to import.
        from toolcrib.items.parsing.yaml_document import read_yaml

        normalized["manifest"] = read_yaml(normalized["manifest"], item_id, "manifest").data
    if isinstance(normalized.get("tags"), str) and not normalized["tags"].startswith("["):
        normalized["tags"] = normalize_list(normalized["tags"])
    if executor := _EXECUTOR_BY_LANGUAGE.get(str(normalized.get("tool_type"))):
        normalized["tool_type"] = "script"
        if not re.search(_EXECUTOR_IN_HEADER, str(normalized.get("content"))):
            normalized.setdefault("executor", executor)
    return normalized
