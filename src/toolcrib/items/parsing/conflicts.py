"""Detects unresolved merge conflicts in an item's files, and distinguishes them from quoted conflict markers."""

import os
import re
from collections.abc import Iterable, Iterator

from toolcrib.errors import CribError, ErrorCode, ValidationProblem
from toolcrib.items.models import ItemBundle

# Matches `<<<<<<<`, `<<<<<<< HEAD` or `>>>>>>> main`. One marker suffices, as a conflict may be partly resolved.
# A longer marker (git's `conflict-marker-size`) needs a label, which distinguishes it from a decorative line.
# `<<<<<<< SEARCH` and `>>>>>>> REPLACE` do not match, because prompts use them as an edit format.
_MARKER = re.compile(rb"^(?:<{7}|(?:<{7,}|>{7,}) (?!(?:SEARCH|REPLACE)\s*$)[^<>\r\n]+)\r?$", re.MULTILINE)
# Matches from an opening marker to its closing marker.
_HUNK = re.compile(rb"^<{7,}[ \r\n](?:(?!^<{7}).)*?^>{7}", re.MULTILINE | re.DOTALL)
# In these formats, a marker at the start of a line is never valid.
_STRUCTURED_SUFFIXES = (".yaml", ".yml", ".json", ".jsonl", ".lock")


def find_marker_lines(data: bytes) -> list[int]:
    """Return the 1-based numbers of the lines that open or close a conflict. Binary data has none."""
    if not (b"<<<<<<<" in data or b">>>>>>>" in data) or b"\0" in data:
        return []
    return [number for number, line in enumerate(data.splitlines(), 1) if _MARKER.match(line)]


def find_conflicts(stored: ItemBundle) -> Iterator[ValidationProblem]:
    """Yield the first conflict of each file, except markers that may be quotations. This does not run git."""
    for name, data in stored.files.items():
        if lines := find_marker_lines(data):
            signature_line = _find_signature_conflict(data, stored.id) if name == stored.main_file else None
            if line := next(iter(_exclude_quoted_lines(name, data, lines)), signature_line):
                yield build_conflict_problem(name, line)


def check_conflicts(stored: ItemBundle) -> None:
    """Raise `invalid` if `find_conflicts` finds any."""
    if problems := list(find_conflicts(stored)):
        raise build_conflict_error(stored.id, problems, stored.item_type)


def build_conflict_problem(file: str, line: int) -> ValidationProblem:
    return ValidationProblem(file, line, "unresolved merge conflict")


def build_conflict_error(
    item_id: str, problems: Iterable[ValidationProblem], item_type: str | None = None
) -> CribError:
    """Return the `invalid` error. Without `item_type`, the text may not be stored, so the hint names no command."""
    problems = list(problems)
    message = f"{item_id} is not valid:" + "".join(f"\n  {problem}" for problem in problems)
    hint = "resolve the merge conflict and delete its marker lines, then try again"
    if item_type:
        command = f"toolcrib update {item_id}"
        if item_type != "tool":
            command += f" --type {item_type}"
        hint = (
            "resolve the merge conflict (keep either signature line) and `git add` the file, then sign the result "
            f"with `{command}`, or repeat `create`; to quote markers, use a code fence or indent them"
        )
    return CribError(ErrorCode.INVALID, message, hint, problems=[problem._asdict() for problem in problems])


def _find_signature_conflict(data: bytes, item_id: str) -> int | None:
    """Return the first line of a hunk that contains the item's own signature, which cannot be a quotation."""
    signature = re.compile(rb"toolcrib:signed:v\d+ id=%s sha256=\w{64} " % re.escape(item_id.encode()))
    hunk = next((hunk for hunk in _HUNK.finditer(data) if signature.search(hunk[0])), None)
    return data.count(b"\n", 0, hunk.start()) + 1 if hunk else None


def _exclude_quoted_lines(name: str, data: bytes, lines: list[int]) -> list[int]:
    """Return the marker `lines` that the file's format does not allow as literal text."""
    suffix = os.path.splitext(name)[1]
    # The parsers are imported only for a file that contains a marker, which is rare.
    if suffix == ".md":
        from markdown_it import MarkdownIt

        tokens = MarkdownIt().parse(data.decode("utf-8-sig", "replace"))
        fences = [range(token.map[0] + 1, token.map[1] + 1) for token in tokens if token.type == "fence" and token.map]
        return [line for line in lines if not any(line in fence for fence in fences)]
    if suffix == ".py":
        from toolcrib.items.parsing.syntax_check import find_python_syntax_errors

        # Removing markers that are inside string literals does not change the syntax errors.
        source_lines = data.splitlines()
        cleaned_lines = [b"" if number in lines else line for number, line in enumerate(source_lines, 1)]
        errors = find_python_syntax_errors(b"\n".join(source_lines).decode("utf-8-sig", "replace"), name)
        cleaned_errors = find_python_syntax_errors(b"\n".join(cleaned_lines).decode("utf-8-sig", "replace"), name)
        return lines if errors and errors != cleaned_errors else []
    return lines if suffix in _STRUCTURED_SUFFIXES or os.path.basename(name) == "requirements.txt" else []
