"""Converts the accepted shorthand forms of a tool manifest to the canonical form."""

import re
from collections.abc import Callable
from typing import Any

from toolcrib.items.manifests.fields import normalize_boolean, normalize_list, normalize_parameters, normalize_version
from toolcrib.items.models import DEFAULT_VERSION
from toolcrib.items.permission_types.spec import get_declarable_permissions
from toolcrib.json_types import JsonObject

# These keys of `config` are also accepted at the top level.
_TOP_LEVEL_CONFIG_KEYS = ("timeout", "entrypoint")
# Matches a number of seconds, such as `30`, `30s` or `1.5 s`.
_DURATION_PATTERN = re.compile(r"(\d+(\.\d+)?) ?s?")
_EXAMPLE_KEY_ALIASES = {
    **dict.fromkeys(("parameters", "args", "input"), "arguments"),
    **dict.fromkeys(("expect", "expected", "output"), "result"),
    "name": "description",
}


def normalize_manifest(raw_manifest: JsonObject) -> JsonObject:
    """Return the canonical form of `raw_manifest`. An unrecognized value is kept, so that validation reports it."""
    manifest = _drop_null_values(raw_manifest)
    manifest["version"] = normalize_version(manifest.get("version", DEFAULT_VERSION))
    if isinstance(manifest.setdefault("config", {}), dict):
        top_level_config = {key: manifest.pop(key) for key in _TOP_LEVEL_CONFIG_KEYS if key in manifest}
        manifest["config"] = _normalize_config(_drop_null_values(manifest["config"]) | top_level_config)
    # A JSON Schema under `parameters` is accepted as `input_schema`.
    if isinstance(manifest.get("parameters"), dict) and manifest["parameters"].get("type") == "object":
        manifest.setdefault("input_schema", manifest.pop("parameters"))
    for key, normalize_value in _NORMALIZERS.items():
        if key in manifest:
            manifest[key] = normalize_value(manifest[key])
    return manifest


def _normalize_config(config: JsonObject) -> JsonObject:
    if isinstance(config.get("timeout"), str) and (duration := _DURATION_PATTERN.fullmatch(config["timeout"])):
        config["timeout"] = float(duration[1])
    if isinstance(config.get("method"), str):
        config["method"] = config["method"].upper()
    return config


def _normalize_permissions(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    permissions = _drop_null_values(value)
    for kind, spec in get_declarable_permissions().items():
        if kind in permissions and spec.name_pattern:
            # A path may contain a comma, so it is never split.
            normalize_names = _wrap_string if spec.is_path else normalize_list
            permissions[kind] = normalize_names(permissions[kind])
    return permissions


def _normalize_examples(value: Any) -> Any:
    return [_normalize_example(example) for example in value] if isinstance(value, list) else value


def _normalize_example(example: Any) -> Any:
    if not isinstance(example, dict):
        return example
    return {_EXAMPLE_KEY_ALIASES.get(key, key): value for key, value in example.items()}


def _wrap_string(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _drop_null_values(mapping: JsonObject) -> JsonObject:
    return {key: value for key, value in mapping.items() if value is not None}


_NORMALIZERS: dict[str, Callable[[Any], Any]] = {
    "tags": normalize_list,
    "phrases": _wrap_string,
    "dependencies": _wrap_string,
    "parameters": normalize_parameters,
    "permissions": _normalize_permissions,
    "examples": _normalize_examples,
    "destructive": normalize_boolean,
}
