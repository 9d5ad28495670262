"""Renders items as text for the user to review and compare."""

import hashlib
import re
import sys

from toolcrib.items.dependency_lock import read_dependency_lock, strip_lock_for_display
from toolcrib.items.models import ItemBundle

_MAX_RENDERED_FILE_BYTES = 200_000
# Matches `idna==3.10` at the start of a line.
_PINNED_VERSION_REGEX = r"(?m)^[\w.-]+==[^\s;\\]+"
# Control characters except tab and LF, and Unicode's bidirectional, zero-width and tag characters.
_UNPRINTABLE_REGEX = (
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff\U000e0000-\U000e007f]"
)


def render_bundle(bundle: ItemBundle) -> str:
    """Return each file under a heading. A large or binary file is reduced to its hash, and a lock to its versions."""
    files = strip_lock_for_display(bundle).files
    names = sorted(files, key=lambda name: (name != bundle.main_file, name))
    sections = [f"=== {name}\n{_render_file(files[name])}" for name in names]
    if pinned_versions := re.findall(_PINNED_VERSION_REGEX, read_dependency_lock(bundle) or ""):
        sections += ["=== locked dependencies", *pinned_versions]
    return "\n".join(sections)


def render_diff(before: str, after: str, limit: int = sys.maxsize) -> str:
    """Return a unified diff without file headers. The lines after `limit` are replaced with their count."""
    from difflib import unified_diff

    # `splitlines` would also split at characters such as U+2028, which do not end a comment, and so hide them.
    lines = list(unified_diff(before.split("\n"), after.split("\n"), n=2, lineterm=""))[2:]
    if len(lines) > limit:
        lines[limit:] = [f"... and {len(lines) - limit} more lines"]
    return "\n".join(lines)


def escape_unprintable(text: str) -> str:
    """Escape the characters that control a terminal, or that a model can read while the user cannot see them."""
    return re.sub(_UNPRINTABLE_REGEX, lambda match: ascii(match[0])[1:-1], text)


def _render_file(data: bytes) -> str:
    if len(data) > _MAX_RENDERED_FILE_BYTES or b"\0" in data:
        return f"({len(data)} bytes, sha256 {hashlib.sha256(data).hexdigest()})"
    return data.decode("utf-8-sig", "replace").replace("\r\n", "\n").rstrip("\n")
