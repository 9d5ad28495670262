"""The rules for which files and directories are items, and for what an item may contain."""

import os
import re

from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import truncate_text
from toolcrib.items.models import ItemBundle, validate_id
from toolcrib.secrets.classifier import DOTENV_FILE_REGEX

# The subdirectories of a space that contain each item type.
DIRECTORY_NAMES = {"tool": ("tools", "scripts"), "directive": ("directives",), "knowledge": ("knowledge",)}
# A directory that contains one of these files is an item, and that file is its main file.
MAIN_FILES = {"tool": ("tool.yaml", "tool.yml"), "directive": ("SKILL.md",), "knowledge": ()}
# The suffixes of single-file items.
FILE_SUFFIXES = {"tool": (".py", ".sh", ".js", ".yaml", ".yml"), "directive": (".md",), "knowledge": (".md",)}

MAX_ITEM_FILES = 2000
MAX_ITEM_BYTES = 64 * 2**20
# The limit for a file that is parsed. Parsing takes hundreds of times the file's size in memory.
MAX_SOURCE_BYTES = 2 * 2**20
_MAX_PATH_BYTES = 255
_MAX_CATEGORY_DEPTH = 8

# Neither kind of file is part of an item. Deleting an item deletes its disposable files, but keeps its private files.
_DISPOSABLE_FILE_PATTERN = re.compile(
    # Caches, editors' backup, swap and lock files, and Toolcrib's temporary files.
    r"__pycache__|\.DS_Store|Thumbs\.db|\.\w+_cache|.*~|\..*\.sw[op]|\.#.*|\..*\.[0-9a-f]{12}\.tmp"
)
PRIVATE_FILE_PATTERN = re.compile(rf"\.git|\.venv|{DOTENV_FILE_REGEX}", re.IGNORECASE)


def is_ignored_name(name: str) -> bool:
    """Return True if a file or directory named `name` is never part of an item."""
    return bool(_DISPOSABLE_FILE_PATTERN.fullmatch(name) or PRIVATE_FILE_PATTERN.fullmatch(name))


def validate_category(category: str) -> str:
    """Return `category`, or raise `invalid` unless it is empty or a relative path of plain directory names."""
    segments = category.split("/") if category else []
    has_valid_names = all(re.fullmatch(r"\w[\w .&+-]{0,99}", name) and not is_ignored_name(name) for name in segments)
    if len(segments) > _MAX_CATEGORY_DEPTH or not has_valid_names:
        message = f"{truncate_text(category)!r} is not a category"
        raise CribError(ErrorCode.INVALID, message, "use directory names, such as `media/images`")
    return category


def validate_item_size(item_id: str, file_count: int, byte_count: int) -> None:
    if file_count > MAX_ITEM_FILES or byte_count > MAX_ITEM_BYTES:
        message = f"{item_id} is over the limit of {MAX_ITEM_FILES} files and {MAX_ITEM_BYTES >> 20} MiB"
        raise CribError(ErrorCode.INVALID, message, "keep large data outside the item")


def validate_source_size(bundle: ItemBundle, name: str) -> None:
    if len(bundle.files[name]) > MAX_SOURCE_BYTES:
        message = f"{name} is over {MAX_SOURCE_BYTES >> 20} MiB"
        raise CribError(ErrorCode.INVALID, message, "split it into smaller files")


def validate_bundle(bundle: ItemBundle) -> None:
    """Raise `invalid` unless `bundle` can be written inside its own location and read back unchanged."""
    validate_id(bundle.id)
    validate_item_size(bundle.id, len(bundle.files), sum(map(len, bundle.files.values())))
    for name in bundle.files:
        _validate_file_name(bundle, name)
    if bundle.main_file not in bundle.files or not _has_valid_main_file(bundle):
        raise CribError(ErrorCode.INVALID, f"{bundle.id} lacks its main file", "see the `writing-tools` help topic")
    validate_source_size(bundle, bundle.main_file)


def _validate_file_name(bundle: ItemBundle, name: str) -> None:
    segments = name.split("/")
    if (
        # A backslash, a control character or a surrogate.
        re.search(r"[\\\x00-\x1f\ud800-\udfff]", name)
        or {"", ".", ".."} & set(segments)
        or len(name.encode()) > _MAX_PATH_BYTES
    ):
        hint = "name files relative to the item's directory, such as `lib/util.py`"
        raise CribError(ErrorCode.INVALID, f"{truncate_text(name)!r} is not a path inside {bundle.id}", hint)
    if any(map(is_ignored_name, segments)):
        hint = "leave it out; secrets are `env` permissions"
        raise CribError(ErrorCode.INVALID, f"{name} cannot be part of an item", hint)
    if any("/".join(segments[:end]) in bundle.files for end in range(1, len(segments))):
        raise CribError(ErrorCode.INVALID, f"a parent directory of {name} is also a file", "rename one of the two")


def _has_valid_main_file(bundle: ItemBundle) -> bool:
    if bundle.is_directory:
        return bundle.main_file in MAIN_FILES.get(bundle.item_type, ())
    stem, suffix = os.path.splitext(bundle.main_file)
    return len(bundle.files) == 1 and stem == bundle.id and suffix in FILE_SUFFIXES.get(bundle.item_type, ())
