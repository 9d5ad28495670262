"""Parses a tool from its manifest file, from its script's own source, or from both."""

import os
import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from toolcrib.errors import ValidationProblem, build_invalid_item_error
from toolcrib.items.json_schema import FieldPath, FieldProblem
from toolcrib.items.languages import LANGUAGE_BY_SUFFIX, detect_language
from toolcrib.items.layout import validate_source_size
from toolcrib.items.manifests.normalization import normalize_manifest
from toolcrib.items.manifests.schema import build_permissive_schema, get_declared_schema
from toolcrib.items.manifests.validation import find_manifest_problems, find_misspelled_keys
from toolcrib.items.models import Item, ItemBundle
from toolcrib.items.parsing.python_source import parse_python_source
from toolcrib.items.parsing.script_header import extract_opening_comment, read_script_header
from toolcrib.json_types import JsonObject

_SCHEMA_KEYS = ("input_schema", "parameters")
_REQUIREMENTS_FILES = ("requirements.txt", "scripts/requirements.txt")
# Matches the start of a line that suggests JavaScript or a shell script.
_OTHER_LANGUAGE_REGEX = r"(?m)^(//|const |let |function |echo )"


@dataclass
class _ScriptAnalysis:
    """What the source of a script's entry point declares."""

    manifest: JsonObject = field(default_factory=dict)
    # The schema of the parameters of `main`, if Toolcrib calls it.
    main_schema: JsonObject | None = None
    problems: list[ValidationProblem] = field(default_factory=list)


def has_manifest_file(bundle: ItemBundle) -> bool:
    return bundle.main_file.endswith((".yaml", ".yml"))


def parse_tool(bundle: ItemBundle) -> Item:
    """Parse a tool. Raise `invalid` with every problem that can be found without resolving other items."""
    if has_manifest_file(bundle):
        # ruamel is slow to import, and a single-file script does not need it.
        from toolcrib.items.parsing.yaml_document import read_yaml

        document = read_yaml(bundle.read_text(), bundle.id, bundle.main_file)
        defaults = {"tool_type": "script"} if bundle.is_directory else {}
        return build_tool(bundle.id, bundle, defaults | document.data, document.find_line)
    header = read_script_header(bundle.read_text(), bundle.id, bundle.main_file)
    raw_manifest = header.manifest | {"tool_type": "script", "entrypoint": bundle.main_file}
    return build_tool(bundle.id, bundle, raw_manifest, header.find_line)


def build_tool(
    tool_id: str,
    bundle: ItemBundle,
    raw_manifest: JsonObject,
    find_line: Callable[[FieldPath], int | None] = lambda path: None,
    *,
    inherited: JsonObject | None = None,
) -> Item:
    """Normalize and validate `raw_manifest`. `find_line` returns the line of one of its keys in the main file.

    For a script of a skill, `inherited` has the defaults for the fields that the script does not declare. Such a
    script was not written for Toolcrib, so it needs neither a shebang nor a `main`.
    """

    def locate_problems(problems: Iterable[FieldProblem]) -> list[ValidationProblem]:
        return [ValidationProblem(bundle.main_file, find_line(path), message) for path, message in problems]

    manifest = normalize_manifest(raw_manifest)
    script = _ScriptAnalysis()
    if manifest.get("tool_type") == "script" and isinstance(manifest["config"], dict):
        # `os.curdir` stands for no entry point, because it is never the name of a file.
        entrypoint = manifest["config"].get("entrypoint") or find_default_entrypoint(bundle) or os.curdir
        entrypoint = os.path.normpath(str(entrypoint))
        if entrypoint in bundle.files:
            manifest["config"]["entrypoint"] = entrypoint
            script = _analyze_script(bundle, entrypoint, manifest.get("executor"), is_strict=inherited is None)
        else:
            script.problems = locate_problems([_describe_missing_entrypoint(bundle, entrypoint)])
        manifest = _merge_script_manifest(manifest, script.manifest, inherited or {})
    schema = get_declared_schema(manifest) or script.main_schema or build_permissive_schema()
    if problems := script.problems + locate_problems(find_manifest_problems(manifest, schema, tool_id)):
        raise build_invalid_item_error(tool_id, problems)
    return Item(
        id=tool_id,
        item_type="tool",
        bundle=bundle,
        metadata={"tool_id": tool_id, **manifest},
        description=manifest.get("description", "").strip(),
        schema=schema,
        calls_main=script.main_schema is not None,
        warnings=tuple(locate_problems(find_misspelled_keys(manifest))),
    )


def find_default_entrypoint(bundle: ItemBundle) -> str | None:
    """Return the file `main.*` or `<id>.*`, else the only script in `bundle`. Return None if that is ambiguous."""
    conventional_names = [
        name for name in bundle.files if os.path.splitext(name)[0] in ("main", bundle.id) and name != bundle.main_file
    ]
    candidates = conventional_names or list(bundle.files)
    scripts = [name for name in candidates if os.path.splitext(name)[1] in LANGUAGE_BY_SUFFIX]
    if len(scripts) == 1:
        return scripts[0]
    return conventional_names[0] if len(conventional_names) == 1 else None


def _describe_missing_entrypoint(bundle: ItemBundle, entrypoint: str) -> FieldProblem:
    if entrypoint == os.curdir:
        message = "`config.entrypoint` must name a file"
    else:
        message = f"the entry point {entrypoint} does not exist"
    if not bundle.is_directory:
        message += "; a script with a manifest is a directory that contains tool.yaml"
    return FieldProblem(("config", "entrypoint"), message)


def _merge_script_manifest(manifest: JsonObject, script_manifest: JsonObject, inherited: JsonObject) -> JsonObject:
    """Merge the fields. `manifest` overrides `script_manifest`, which overrides `inherited`."""
    defaults = normalize_manifest(inherited | {key: value for key, value in script_manifest.items() if value != ""})
    if any(key in manifest for key in _SCHEMA_KEYS):
        defaults = {key: value for key, value in defaults.items() if key not in _SCHEMA_KEYS}
    merged = defaults | manifest | {"config": defaults["config"] | manifest["config"]}
    if isinstance(merged.get("permissions"), dict) and merged["permissions"].get("tools"):
        # Only code mode, which is the executor `code`, can call tools.
        merged.setdefault("executor", "code")
    return merged


def _analyze_script(bundle: ItemBundle, entrypoint: str, executor: object, *, is_strict: bool) -> _ScriptAnalysis:
    """Return what `entrypoint` declares. With `is_strict`, having neither a shebang nor a `main` is a problem."""
    is_binary = b"\0" in bundle.files[entrypoint] and entrypoint != bundle.main_file
    source = "" if is_binary else bundle.read_text(entrypoint)
    script = _ScriptAnalysis({"description": extract_opening_comment(source)})
    language = detect_language(entrypoint, source, executor)
    if language == "python":
        validate_source_size(bundle, entrypoint)
        _analyze_python(script, source, entrypoint, is_strict=is_strict and executor in (None, "python", "project"))
        if requirements_file := next((name for name in _REQUIREMENTS_FILES if name in bundle.files), None):
            script.manifest["dependencies"] = _parse_requirements(bundle.read_text(requirements_file))
    elif language == "bash" and is_strict and not source.startswith("#!"):
        script.problems.append(ValidationProblem(entrypoint, 1, "a bash script starts with `#!/usr/bin/env bash`"))
    if entrypoint != bundle.main_file:
        script.manifest |= read_script_header(source, bundle.id, entrypoint).manifest
    return script


def _analyze_python(script: _ScriptAnalysis, source: str, entrypoint: str, *, is_strict: bool) -> None:
    """Add the description, the schema and the problems of a Python script to `script`."""
    try:
        module = parse_python_source(source, entrypoint)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        script.problems.append(_describe_syntax_error(error, source, entrypoint))
        # The docstring cannot be read, so a missing description must not be reported as a second problem.
        script.manifest["description"] = entrypoint
        return
    script.main_schema = module.schema
    if module.description:
        script.manifest["description"] = module.description
    if is_strict and module.unguarded_call_line:
        message = 'this call would run `main` a second time; remove it, or put it under `if __name__ == "__main__":`'
        script.problems.append(ValidationProblem(entrypoint, module.unguarded_call_line, message))
    if is_strict and not module.has_main and not source.startswith("#!"):
        message = "define `main(...)`, or start with `#!/usr/bin/env python3`"
        script.problems.append(ValidationProblem(entrypoint, 1, message))


def _describe_syntax_error(error: Exception, source: str, entrypoint: str) -> ValidationProblem:
    cause = getattr(error, "msg", "it is nested too deeply")
    message = f"Python syntax error: {cause} (read as Python 3.{sys.version_info.minor})"
    if re.search(_OTHER_LANGUAGE_REGEX, source):
        message += "; for another language, add a shebang or name the `executor`, such as node or bash"
    return ValidationProblem(entrypoint, getattr(error, "lineno", None), message)


def _parse_requirements(text: str) -> list[str]:
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.splitlines())
    return [line for line in lines if line]
