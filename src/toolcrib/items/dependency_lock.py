"""Stores a script's locked dependencies: in a trailing comment block of a single file, or in a file of a directory.

The block starts with `# /// toolcrib-lock`, has lines such as `# idna==3.10`, and ends with `# ///`.
"""

import re
from dataclasses import replace

from toolcrib.items.models import ItemBundle, get_line_ending

LOCK_FILE = "requirements.lock"

# The user does not review a lock, so its lines must not contain anything that ends a comment or a string.
_SAFE_LINE_REGEX = rb"# (?!.*'')[\w #.'<>=!~()*,;:+\t-]+\r?\n"
_OPENING_REGEX = rb"^(?:[ \t]*\r?\n){0,2}# /// toolcrib-lock[ \t]*\r?\n"
_CLOSING_REGEX = rb"# ///[ \t]*(?:\r?\n|\Z)"
_VALID_BLOCK = re.compile(_OPENING_REGEX + rb"((?:" + _SAFE_LINE_REGEX + rb")*)" + _CLOSING_REGEX, re.MULTILINE)
_ANY_BLOCK = re.compile(_OPENING_REGEX + rb"(?:#(?! ///).*\n)*" + _CLOSING_REGEX, re.MULTILINE)


def read_dependency_lock(bundle: ItemBundle) -> str | None:
    """Return the pinned requirements in pip's format, or None if `bundle` has no valid lock."""
    if bundle.is_directory:
        return bundle.read_text(LOCK_FILE) if LOCK_FILE in bundle.files else None
    if not bundle.main_file.endswith(".py"):
        return None
    block = _VALID_BLOCK.search(bundle.files[bundle.main_file])
    if block is None:
        return None
    return "".join(f"{line.removeprefix('# ').rstrip()}\n" for line in block[1].decode().splitlines())


def strip_lock_for_display(bundle: ItemBundle) -> ItemBundle:
    """Return `bundle` without its lock, which is long. A block that contains anything but pins stays visible."""
    if bundle.is_directory:
        return replace_dependency_lock(bundle, None)
    if read_dependency_lock(bundle) is None:
        return bundle
    return bundle.with_file(bundle.main_file, _VALID_BLOCK.sub(b"", bundle.files[bundle.main_file]))


def replace_dependency_lock(bundle: ItemBundle, lock: str | None) -> ItemBundle:
    """Return `bundle` with `lock`, or without any lock if `lock` is None."""
    if bundle.is_directory:
        files = {name: data for name, data in bundle.files.items() if name != LOCK_FILE}
        if lock:
            files[LOCK_FILE] = lock.encode()
        return replace(bundle, files=files)
    if not bundle.main_file.endswith(".py"):
        return bundle
    source = _ANY_BLOCK.sub(b"", bundle.files[bundle.main_file])
    if lock:
        comment_lines = "".join(f"# {line}\n" for line in lock.splitlines())
        # ruff requires two blank lines after a function or class, and consistent line endings.
        newline = get_line_ending(source)
        block = f"\n\n\n# /// toolcrib-lock\n{comment_lines}# ///\n".encode().replace(b"\n", newline)
        source = source.removesuffix(newline if source.endswith(newline) else b"\n") + block
    return bundle.with_file(bundle.main_file, source)
