"""Validates a normalized tool manifest. All problems are reported together, so no check assumes that another passed."""

import re
from collections.abc import Iterator

from toolcrib.items.json_schema import FieldProblem, find_schema_error, find_schema_violations
from toolcrib.items.manifests.schema import DECLARABLE_TOOL_TYPES, MANIFEST_SCHEMA
from toolcrib.items.permission_types.spec import get_declarable_permissions
from toolcrib.json_types import JsonObject

_MIN_KEY_SIMILARITY = 0.85


def find_manifest_problems(manifest: JsonObject, argument_schema: JsonObject, item_id: str) -> Iterator[FieldProblem]:
    yield from find_schema_violations(MANIFEST_SCHEMA, manifest)
    if manifest.get("tool_id", item_id) != item_id:
        yield FieldProblem(("tool_id",), f"tool_id is {manifest['tool_id']}, but the file is named {item_id}")
    spec = DECLARABLE_TOOL_TYPES.get(str(manifest.get("tool_type")))
    if spec and spec.requires_description and not str(manifest.get("description", "")).strip():
        yield FieldProblem((), "there is no description: add a docstring, an opening comment or `description`")
    if manifest.get("parameters") and "input_schema" in manifest:
        yield FieldProblem(("input_schema",), "give `parameters` or `input_schema`, not both")
    if spec and isinstance(manifest["config"], dict):
        yield from spec.validate_manifest(manifest, argument_schema)
    if isinstance(manifest.get("permissions"), dict):
        yield from _find_permission_problems(manifest)
    if "input_schema" in manifest or "parameters" in manifest:
        yield from _find_argument_schema_problems(manifest, argument_schema)


def find_misspelled_keys(manifest: JsonObject) -> Iterator[FieldProblem]:
    """Yield a warning for each unknown key that resembles a known key. Other unknown keys are allowed."""
    known_keys = MANIFEST_SCHEMA["properties"].keys()
    for key in manifest.keys() - known_keys:
        from difflib import get_close_matches

        for suggestion in get_close_matches(key, known_keys, 1, _MIN_KEY_SIMILARITY):
            yield FieldProblem((key,), f"`{key}` is not used; did you mean `{suggestion}`?")


def _find_permission_problems(manifest: JsonObject) -> Iterator[FieldProblem]:
    permissions = manifest["permissions"]
    for kind, spec in get_declarable_permissions().items():
        names = permissions.get(kind)
        if not spec.name_pattern or not isinstance(names, list):
            continue
        for index, name in enumerate(names):
            # An unprintable character could disguise what the user is asked to approve.
            if isinstance(name, str) and not (re.fullmatch(spec.name_pattern, name) and name.isprintable()):
                message = f"permissions.{kind}: {name!r} must be {spec.name_requirement}"
                yield FieldProblem(("permissions", str(kind), index), message)
    if permissions.get("tools") and manifest.get("executor") != "code":
        yield FieldProblem(("permissions", "tools"), "only a script whose executor is `code` can call tools")


def _find_argument_schema_problems(manifest: JsonObject, argument_schema: JsonObject) -> Iterator[FieldProblem]:
    key = "input_schema" if "input_schema" in manifest else "parameters"
    if schema_error := find_schema_error(argument_schema):
        yield FieldProblem((key,), f"{key} is {schema_error}")
    parameters = manifest.get("parameters")
    if not isinstance(parameters, list):
        return
    names = [parameter.get("name") for parameter in parameters if isinstance(parameter, dict)]
    for index, name in enumerate(names):
        if name in names[:index]:
            yield FieldProblem(("parameters", index), f"the parameter {name} is declared twice")
