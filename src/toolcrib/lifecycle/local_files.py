"""Turns a local file or directory into the parameters of `create` or `update`."""

import base64
import os
from pathlib import Path

from toolcrib.catalog.item_store import ItemStore
from toolcrib.catalog.resolver import ItemResolver
from toolcrib.errors import CribError, ErrorCode
from toolcrib.items.dependency_lock import LOCK_FILE
from toolcrib.items.disk import read_files
from toolcrib.items.languages import detect_language
from toolcrib.items.models import ItemBundle
from toolcrib.json_types import JsonObject


def decode_content(item_id: str, file_name: str, data: bytes) -> JsonObject:
    """Return the parameters for an item whose main file is `data`. Raise `invalid` unless it is UTF-8."""
    return {"content": ItemBundle(item_id, "", file_name, {file_name: data}).read_text()}


def read_path_parameters(item_id: str, path: str) -> JsonObject:
    """Return `content` if `path` is a file, and `files` if it is a directory."""
    if not os.path.isdir(path):
        return decode_content(item_id, path, Path(path).read_bytes())
    files, executable_files = read_files(path)
    return {
        "files": {
            name: {"base64": base64.b64encode(data).decode(), "executable": name in executable_files}
            for name, data in files.items()
        }
    }


def infer_type_and_executor(
    resolver: ItemResolver, path: str, item_type: str | None, parameters: JsonObject
) -> tuple[str, JsonObject]:
    """Return the item type and the parameters with which to create an item from `path`."""
    if "content" in parameters:
        if language := detect_language(path, ""):
            parameters = parameters | {"tool_type": language}
        elif item_type in (None, "tool", "script") and (runtime_id := resolver.find_runtime_for_file(path)):
            parameters = {"executor": runtime_id} | parameters
    if item_type:
        return item_type, parameters
    if "SKILL.md" in parameters.get("files", ()):
        return "directive", parameters
    if path.endswith(".md"):
        raise CribError(ErrorCode.INVALID, f"{path} could be a directive or knowledge", "say which with `--type`")
    return "tool", parameters


def add_file_removals(item_store: ItemStore, item_id: str, item_type: str, parameters: JsonObject) -> JsonObject:
    """Return `parameters` that also remove each stored file that is not in `files`, as a directory is a whole item."""
    if "files" not in parameters:
        return parameters
    location = item_store.find_writable_location(item_id, item_type, parameters.get("location"))
    if location is None:
        return parameters
    bundle = item_store.read_stored_item(location).bundle
    removals = dict.fromkeys(set(bundle.files) - {bundle.main_file, LOCK_FILE})
    return parameters | {"files": removals | parameters["files"]}
