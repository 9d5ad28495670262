"""Finds the items in a directory tree, which may be one item, contain an `.ai/` directory, or hold many skills."""

import os
from collections.abc import Iterator
from pathlib import Path

from toolcrib.errors import CribError, ErrorCode
from toolcrib.items.layout import DIRECTORY_NAMES, is_ignored_name
from toolcrib.items.models import ItemLocation
from toolcrib.items.spaces import ItemDirectory, find_main_file

_MAX_DIRECTORIES = 50_000


def discover_items(root: Path) -> list[ItemLocation]:
    """Return the sorted locations of the items under `root`. They have no space."""
    # Inside an `.ai` directory, the type and the category of an item depend on the directories above `root`.
    locations = [
        location
        for parent in root.parents
        if parent.name == ".ai"
        for location in _walk_tree(parent)
        if Path(location.path).is_relative_to(root)
    ]
    return sorted(locations or _walk_tree(root))


def _walk_tree(root: Path) -> Iterator[ItemLocation]:
    for directory_count, (directory, subdirectories, _) in enumerate(os.walk(root)):
        if directory_count > _MAX_DIRECTORIES:
            message = f"{root} has over {_MAX_DIRECTORIES} directories"
            raise CribError(ErrorCode.INVALID, message, "name the one that holds the items")
        name = os.path.basename(directory)
        if name == ".ai":
            yield from _walk_space(directory, root)
            subdirectories.clear()
        elif item_type := _detect_item_type(directory):
            yield ItemLocation(name, item_type, "", "", directory)
            subdirectories.clear()
        else:
            subdirectories[:] = [
                child for child in subdirectories if not is_ignored_name(child) and child != "node_modules"
            ]


def _walk_space(space_directory: str, root: Path) -> Iterator[ItemLocation]:
    for item_type, directory_names in DIRECTORY_NAMES.items():
        for directory_name in directory_names:
            item_directory = ItemDirectory("", item_type, f"{space_directory}/{directory_name}", str(root))
            yield from item_directory.walk_items(item_directory.path, on_directory=lambda directory: None)


def _detect_item_type(directory: str) -> str | None:
    return next((item_type for item_type in DIRECTORY_NAMES if find_main_file(directory, item_type)), None)
