"""Adds and removes the comment line that ends a signed item's main file. `trust.signatures` verifies its content."""

import re
from typing import NamedTuple

from toolcrib.items.models import ItemBundle, get_line_ending

# Matches a line such as `# toolcrib:signed:v1 id=resize sha256=...`, also as a `//` or an HTML comment.
_SIGNATURE_COMMENT = re.compile(
    rb"^(?:#|//|<!--) (?P<line>toolcrib:signed:v\d+ id=(?P<id>[\w-]+) [ -~]{0,2000}?)(?: -->)?[ \t]{0,200}(?:\r?\n|\Z)",
    re.MULTILINE,
)
# By file suffix. Other files use `#`.
_COMMENT_TEMPLATES = {"md": "<!-- {} -->", "js": "// {}"}
# The separator is the unsigned blank lines that ruff and Prettier require before the signature. By file suffix.
_SEPARATOR_SIZES = {"py": 2, "md": 1, "yaml": 1, "yml": 1}


class DetachedSignature(NamedTuple):
    # The content that was signed.
    bundle: ItemBundle
    # The signature line without its comment markers, or None if there is none.
    line: str | None


def detach_signature(bundle: ItemBundle) -> DetachedSignature:
    """Separate a stored `bundle` into its signed content and its signature line.

    Text that was added below the line stays in the bundle, so that the item counts as modified. Another item's
    signature line that is followed by more text is a quotation, and is ordinary content.
    """
    data = bundle.files[bundle.main_file]
    for match in reversed(list(_SIGNATURE_COMMENT.finditer(data))):
        before, after = data[: match.start()], data[match.end() :]
        line = match["line"].decode()
        if not after.strip():
            return DetachedSignature(_remove_separator(bundle, before, line), line)
        if match["id"].decode() == bundle.id:
            # Appending "misplaced" invalidates the line, so that moving it upward also counts as a modification.
            return DetachedSignature(bundle.with_file(bundle.main_file, before + after), f"{line} misplaced")
    return DetachedSignature(bundle, None)


def ensure_final_newline(bundle: ItemBundle) -> ItemBundle:
    """End the main file with a line break, so that the signature gets its own line. Call it before signing."""
    data = bundle.files[bundle.main_file]
    return bundle if data.endswith(b"\n") else bundle.with_file(bundle.main_file, data + get_line_ending(data))


def attach_signature(bundle: ItemBundle, line: str | None) -> ItemBundle:
    """Return the stored form of `bundle`, in which its main file ends with the signature `line`."""
    if line is None:
        return bundle
    comment = _COMMENT_TEMPLATES.get(_get_suffix(bundle), "# {}").format(line)
    data = bundle.files[bundle.main_file]
    newline = get_line_ending(data)
    separator_size = _get_separator_size(bundle)
    blank_line_count = len(_strip_blank_lines(data, separator_size)) - 1
    separator = newline * (separator_size - blank_line_count) if data.strip() else b""
    return bundle.with_file(bundle.main_file, data + separator + comment.encode() + newline)


def has_matching_digest(bundle: ItemBundle, line: str | None) -> bool:
    """Return True if `line` states the digest of `bundle`. This does not verify the signature."""
    return line is not None and f" sha256={bundle.digest} " in line


def _remove_separator(bundle: ItemBundle, data: bytes, line: str) -> ItemBundle:
    """Return `bundle` with `data`, less the separator, as its main file.

    The signed text may itself end in blank lines, so the digest in `line` decides how many to remove.
    """
    variants = _strip_blank_lines(data, _get_separator_size(bundle))
    candidates = [bundle.with_file(bundle.main_file, variant) for variant in reversed(variants)]
    if len(candidates) == 1:
        return candidates[0]
    return next((candidate for candidate in candidates if has_matching_digest(candidate, line)), candidates[0])


def _strip_blank_lines(data: bytes, max_count: int) -> list[bytes]:
    """Return `data` with 0, 1, ... `max_count` trailing blank lines removed, as far as it has them."""
    variants = [data]
    while len(variants) <= max_count and variants[-1].endswith((b"\n\n", b"\n\r\n")):
        variants.append(variants[-1][:-1].removesuffix(b"\r"))
    return variants


def _get_separator_size(bundle: ItemBundle) -> int:
    return _SEPARATOR_SIZES.get(_get_suffix(bundle), 0)


def _get_suffix(bundle: ItemBundle) -> str:
    return bundle.main_file.rpartition(".")[2]
