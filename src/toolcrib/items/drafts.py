"""Builds an item's bundle from the parameters of `create` and `update`. This module does no I/O."""

import base64
import re
from dataclasses import replace
from typing import Any

from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import truncate_text
from toolcrib.items.dependency_lock import LOCK_FILE, replace_dependency_lock
from toolcrib.items.languages import LANGUAGES, detect_language
from toolcrib.items.layout import MAIN_FILES
from toolcrib.items.models import ItemBundle
from toolcrib.items.parsing.documents import ID_KEYS
from toolcrib.items.parsing.front_matter import add_body_separator, read_front_matter, render_front_matter
from toolcrib.items.parsing.script_header import edit_script_header, read_script_header
from toolcrib.items.parsing.tools import find_default_entrypoint, has_manifest_file
from toolcrib.items.parsing.yaml_document import read_yaml
from toolcrib.items.parsing.yaml_editing import edit_yaml
from toolcrib.items.signature_line import detach_signature
from toolcrib.json_types import JsonObject

# The parameters that supply an item's content.
BODY_KEYS = ("content", "files", "manifest")
# The parameters that each set one field of the manifest or front matter.
_FIELD_KEYS = ("tool_type", "executor", "permissions", "name", "description", "tags", "version")
# The parameters that change an item's files.
CHANGE_KEYS = (*BODY_KEYS, "edits", *_FIELD_KEYS)
# If new `content` has a `[tool.toolcrib]` table, the table replaces these fields, and any that it omits are removed.
_TABLE_OWNED_KEYS = ("permissions", "examples", "parameters", "input_schema")
# Matches a line such as `tool_type: api`, which shows that `content` is a YAML manifest and not a script.
_MANIFEST_LINE = re.compile(r"^tool_(type|id): *['\"]?[\w-]+['\"]? *(#.*)?\r?$", re.MULTILINE)
_MAX_QUOTED_EDIT_LENGTH = 80


def build_new_bundle(item_id: str, item_type: str, parameters: JsonObject, suffix: str = "") -> ItemBundle:
    """Return the simplest bundle that fits `parameters`. `suffix` is the file suffix of the executor that they name."""
    if item_type == "tool":
        empty_bundle = _build_empty_tool(item_id, parameters, suffix)
    elif item_type == "directive" and parameters.get("files"):
        empty_bundle = ItemBundle(item_id, item_type, "SKILL.md", {"SKILL.md": b""}, is_directory=True)
    else:
        empty_bundle = _build_empty_file(item_id, item_type, ".md")
    bundle = apply_changes(empty_bundle, parameters)
    if item_type == "tool" and not has_manifest_file(bundle):
        return bundle
    id_key = ID_KEYS[item_type]
    has_id = id_key in read_raw_fields(bundle)
    is_verbatim_manifest = item_type == "tool" and bundle.main_file in parameters.get("files", {})
    return bundle if has_id or is_verbatim_manifest else _set_fields(bundle, {id_key: item_id})


def apply_changes(old: ItemBundle, parameters: JsonObject) -> ItemBundle:
    """Return `old` with the changes in `parameters`. All other text is preserved."""
    bundle = _set_files(old, parameters.get("files", {}))
    fields = _collect_fields(old, parameters)
    if "content" in parameters:
        bundle = _set_content(bundle, parameters["content"], fields)
    for edit in parameters.get("edits", ()):
        bundle = _apply_edit(bundle, edit)
    # Content that was loaded and sent back still ends with its old signature line.
    return _set_fields(detach_signature(bundle).bundle, fields)


def replaces_all_files(old: ItemBundle, parameters: JsonObject) -> bool:
    """Return True if `parameters` leave no content of `old`."""
    replaced_names = {*parameters.get("files", {}), LOCK_FILE}
    if (content := parameters.get("content")) is not None:
        # `content` may be only the entry point of a tool directory, or only the body of a document.
        replaces_main_file = not old.is_directory if old.item_type == "tool" else content.lstrip().startswith("---")
        if replaces_main_file:
            replaced_names.add(old.main_file)
    return old.files.keys() <= replaced_names


def clear_bundle(old: ItemBundle) -> ItemBundle:
    """Return `old` with an empty main file and no other files."""
    return replace(old, files={old.main_file: b""})


def read_raw_fields(bundle: ItemBundle) -> JsonObject:
    """Return the manifest or front matter of `bundle`, neither normalized nor validated."""
    if bundle.item_type != "tool":
        return read_front_matter(bundle.read_text(), bundle.id, bundle.main_file).front_matter.data
    if has_manifest_file(bundle):
        return read_yaml(bundle.read_text(), bundle.id, bundle.main_file).data
    return read_script_header(bundle.read_text(), bundle.id, bundle.main_file).manifest


def find_entrypoint(bundle: ItemBundle, fields: JsonObject) -> str | None:
    """Return the script that `content` replaces, which may not exist yet. `fields` override the manifest."""
    if not has_manifest_file(bundle):
        return bundle.main_file
    for config in (fields.get("config"), read_raw_fields(bundle).get("config")):
        if isinstance(config, dict) and config.get("entrypoint"):
            return str(config["entrypoint"]).removeprefix("./") or None
    return find_default_entrypoint(bundle)


def get_copy_overrides(bundle: ItemBundle, copy_id: str) -> JsonObject:
    """Return the fields that a copy of `bundle` must set to be valid under `copy_id`."""
    id_key = ID_KEYS[bundle.item_type]
    overrides: JsonObject = {id_key: copy_id} if id_key in read_raw_fields(bundle) else {}
    if bundle.is_directory and bundle.item_type == "tool":
        # The default entry point may be named after the id.
        entrypoint = find_entrypoint(bundle, {})
        if entrypoint and entrypoint.startswith(f"{bundle.id}."):
            overrides["config"] = {"entrypoint": entrypoint}
    return overrides


def _build_empty_file(item_id: str, item_type: str, suffix: str) -> ItemBundle:
    return ItemBundle(item_id, item_type, item_id + suffix, {item_id + suffix: b""})


def _build_empty_tool(item_id: str, parameters: JsonObject, executor_suffix: str) -> ItemBundle:
    """Choose a manifest file, a script file or a directory."""
    content = parameters.get("content", "")
    files = parameters.get("files", {})
    fields = parameters.get("manifest", {}) | parameters
    tool_type = fields.get("tool_type", "script")
    if not files and (tool_type != "script" or _is_manifest_text(content)):
        return _build_empty_file(item_id, "tool", ".yaml")
    suffix = _choose_script_suffix(content, fields.get("executor"), executor_suffix)
    if not files and "manifest" not in parameters and suffix in LANGUAGES.values():
        return _build_empty_file(item_id, "tool", suffix)
    main_file = next((name for name in MAIN_FILES["tool"] if name in files), MAIN_FILES["tool"][0])
    manifest: JsonObject = {"tool_id": item_id, "tool_type": tool_type}
    if content and not _is_manifest_text(content):
        manifest["config"] = {"entrypoint": f"main{suffix}"}
    return ItemBundle(item_id, "tool", main_file, {main_file: edit_yaml("", manifest).encode()}, is_directory=True)


def _choose_script_suffix(content: str, executor: object, executor_suffix: str) -> str:
    # The executors `project` and `code` have no file suffix of their own.
    if executor_suffix and executor not in (None, "project", "code"):
        return executor_suffix
    return LANGUAGES[detect_language("", content.lstrip("\ufeff"), executor) or "python"]


def _is_manifest_text(content: str) -> bool:
    return _MANIFEST_LINE.search(content) is not None


def _collect_fields(bundle: ItemBundle, parameters: JsonObject) -> JsonObject:
    """Return the manifest or front matter fields that `parameters` set."""
    fields: JsonObject = dict(parameters.get("manifest", {}))
    fields |= {key: parameters[key] for key in _FIELD_KEYS if key in parameters}
    if bundle.item_type == "knowledge" and "name" in fields:
        fields["title"] = fields.pop("name")
    if bundle.item_type == "tool" and fields.get("name") == bundle.id:
        del fields["name"]
    return fields


def _set_fields(bundle: ItemBundle, fields: JsonObject) -> ItemBundle:
    if not fields:
        return bundle
    if bundle.item_type != "tool":
        front_matter, body = read_front_matter(bundle.read_text(), bundle.id, bundle.main_file)
        return bundle.with_text(bundle.main_file, render_front_matter(front_matter.text, fields, body))
    if has_manifest_file(bundle):
        document = read_yaml(bundle.read_text(), bundle.id, bundle.main_file)
        return bundle.with_text(bundle.main_file, edit_yaml(document.text, fields))
    return _set_header_fields(bundle, fields)


def _set_header_fields(bundle: ItemBundle, fields: JsonObject) -> ItemBundle:
    """Set `fields` in the header of a single-file script. A field is not added if it only states the default."""
    existing_fields = read_raw_fields(bundle)
    defaults: JsonObject = {
        "tool_id": bundle.id,
        "tool_type": "script",
        "executor": detect_language(bundle.main_file, ""),
        "permissions": {},
    }
    changes = {
        key: value
        for key, value in fields.items()
        if key in existing_fields or key not in defaults or value != defaults[key]
    }
    if not changes:
        return bundle
    if changes.get("tool_type", "script") != "script":
        raise CribError(ErrorCode.INVALID, f"{bundle.id} is a script", "create a tool of another type under a new id")
    try:
        text = edit_script_header(bundle.read_text(), changes, bundle.main_file)
    except (TypeError, ValueError) as error:
        hint = "TOML has no null: omit such values, or create the tool with `manifest`, which makes a directory"
        raise CribError(ErrorCode.INVALID, f"{bundle.main_file} cannot hold these fields: {error}", hint) from error
    return bundle.with_text(bundle.main_file, text)


def _set_content(old: ItemBundle, content: str, fields: JsonObject) -> ItemBundle:
    content = content.replace("\r\n", "\n").removeprefix("\ufeff")
    if old.item_type != "tool":
        return old.with_text(old.main_file, _merge_document(old, content))
    if not has_manifest_file(old):
        return _set_script_content(old, content)
    is_script_directory = old.is_directory and read_raw_fields(old).get("tool_type", "script") == "script"
    if is_script_directory and not _is_manifest_text(content):
        return old.with_text(find_entrypoint(old, fields) or "main.py", content)
    return old.with_text(old.main_file, content)


def _merge_document(old: ItemBundle, content: str) -> str:
    """Return `content` with the front matter fields of `old` that it does not set."""
    front_matter, body = read_front_matter(content, old.id, old.main_file)
    try:
        old_front_matter = read_front_matter(old.read_text(), old.id, old.main_file).front_matter
    except CribError:
        # An update must be able to replace front matter that does not parse.
        return content
    if not front_matter.text:
        if old_front_matter.text:
            body = add_body_separator(body)
        return render_front_matter(old_front_matter.text, {}, body)
    kept_fields = {key: value for key, value in old_front_matter.data.items() if key not in front_matter.data}
    return render_front_matter(front_matter.text, kept_fields, body) if kept_fields else content


def _set_script_content(old: ItemBundle, content: str) -> ItemBundle:
    """Replace the text of a single-file script, and keep the old header fields that `content` does not set."""
    new = replace_dependency_lock(detach_signature(old.with_text(old.main_file, content)).bundle, None)
    header = read_script_header(new.read_text(), old.id, old.main_file)
    try:
        old_fields = read_raw_fields(old)
    except CribError:
        # An update must be able to replace a header that does not parse.
        return new
    replaced_keys = set(header.manifest)
    if header.table is not None:
        replaced_keys.update(_TABLE_OWNED_KEYS)
    return _set_header_fields(new, {key: value for key, value in old_fields.items() if key not in replaced_keys})


def _set_files(bundle: ItemBundle, changes: dict[str, Any]) -> ItemBundle:
    """Apply the `files` parameter, in which None removes a file."""
    if not bundle.is_directory and changes.keys() - {bundle.main_file}:
        hint = "to give a tool or a directive more files, delete it and create it again with `files`"
        raise CribError(ErrorCode.INVALID, f"{bundle.id} is a single file", hint)
    files = dict(bundle.files)
    executable_files = set(bundle.executable_files)
    for name, change in changes.items():
        if change is None:
            if name == bundle.main_file or name not in files:
                hint = "it is the main file, or it does not exist"
                raise CribError(ErrorCode.INVALID, f"{name} cannot be removed", hint)
            del files[name]
            continue
        file_spec = {"text": change} if isinstance(change, str) else change
        is_new = name not in files
        files[name] = _decode_file(name, file_spec)
        is_executable_by_default = name in executable_files or (is_new and files[name].startswith(b"#!"))
        if file_spec.get("executable", is_executable_by_default):
            executable_files.add(name)
        else:
            executable_files.discard(name)
    return replace(bundle, files=files, executable_files=frozenset(executable_files & files.keys()))


def _decode_file(name: str, file_spec: JsonObject) -> bytes:
    try:
        if "base64" in file_spec:
            return base64.b64decode(file_spec["base64"], validate=True)
        text: str = file_spec["text"]
        return text.encode()
    except (ValueError, KeyError) as error:
        hint = 'give text, or {"base64": "..."}'
        raise CribError(ErrorCode.INVALID, f"files[{name!r}] cannot be read", hint) from error


def _apply_edit(bundle: ItemBundle, edit: JsonObject) -> ItemBundle:
    """Replace `edit["old"]`, which must occur exactly once in `edit["file"]` or else in the whole bundle."""
    old_text = edit["old"].replace("\r\n", "\n")
    matching_names = [
        name
        for name, data in bundle.files.items()
        if name != LOCK_FILE and edit.get("file", name) == name and old_text.encode() in data.replace(b"\r\n", b"\n")
    ]
    match_count = sum(bundle.read_text(name).count(old_text) for name in matching_names)
    if match_count != 1:
        quoted_text = truncate_text(old_text, _MAX_QUOTED_EDIT_LENGTH)
        message = f"{quoted_text!r} occurs {match_count} times in {bundle.id}, and must occur once"
        hint = "include more of the lines around it" if match_count else "`load` the item and copy the text exactly"
        raise CribError(ErrorCode.INVALID, message, hint)
    name = matching_names[0]
    return bundle.with_text(name, bundle.read_text(name).replace(old_text, edit["new"]))
