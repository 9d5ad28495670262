"""The text of an approval prompt: the permissions, a file summary, and an excerpt that fits on a screen."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from toolcrib.formatting import format_count
from toolcrib.items.rendering import escape_unprintable, render_diff
from toolcrib.operations.approval_choices import ApprovalOption
from toolcrib.trust.approvals import ApprovalChanges, format_approve_command
from toolcrib.trust.decisions import USER_WIDE, ApprovalKind, ApprovalRequest

# The sandbox enforces a grant's permissions whatever the source says. For other kinds, the text is what is approved.
_GRANT_EXCERPT_ROWS = 12
_OTHER_EXCERPT_ROWS = 30
_MIN_EXCERPT_ROWS = 8
_ROW_WIDTH = 120
_MAX_SUMMARY_FILES = 6
# `render_bundle` starts each file with this prefix and its name.
_HEADING_PREFIX = "=== "
_IMPORTED_VALUES_HEADING = "values that the import set aside"


def format_permissions(request: ApprovalRequest, changes: ApprovalChanges) -> str:
    """Return everything that `request` allows, without its source. The list is never truncated."""
    scope = "every project" if request.space == USER_WIDE else changes.project
    subject = "the tools that you or your agents write" if request.kind == ApprovalKind.BASELINE else request.subject
    lines = [f"Allow {subject}, in {scope}, to:"]
    for description in request.descriptions:
        is_new = description in changes.added and not changes.is_first
        lines.append(f"  - {_join_lines(description)}{' (new)' if is_new else ''}")
    return escape_unprintable("\n".join(lines))


def format_prompt(request: ApprovalRequest, changes: ApprovalChanges, request_count: int = 1) -> str:
    """Return the prompt for `request`, which shares one screen with `request_count - 1` others."""
    lines: list[str] = []
    max_rows = _GRANT_EXCERPT_ROWS if request.kind == ApprovalKind.GRANT else _OTHER_EXCERPT_ROWS
    max_rows = max(max_rows // request_count, _MIN_EXCERPT_ROWS)
    if request.kind == ApprovalKind.GRANT:
        if summary := summarize_files(request, changes):
            lines += ["Files:", *(f"  {line}" for line in summary)]
        # These values precede the source and are part of the server's command, so they do not count towards the limit.
        max_rows += sum(map(_count_rows, _split_files(request.text).get(_IMPORTED_VALUES_HEADING, ())))
    text_lines = _get_review_text(request, changes).splitlines()
    excerpt = list(_take_rows(text_lines, max_rows))
    lines += _quote_lines(request, changes, excerpt)
    if excerpt != text_lines:
        command = f"{format_approve_command([request])} --diff"
        lines.append(f"  ... truncated; `{command}` shows all {format_count(len(text_lines), 'line')}")
    return "\n".join([format_permissions(request, changes), *map(escape_unprintable, lines)])


def format_whole_request(request: ApprovalRequest, changes: ApprovalChanges) -> str:
    """Return the permissions of `request`, and all of its source, diff or arguments."""
    lines = _quote_lines(request, changes, _get_review_text(request, changes).splitlines())
    return "\n".join([format_permissions(request, changes), *map(escape_unprintable, lines)])


def describe_option(option: ApprovalOption) -> str:
    """Return what `option` approves beyond the request, or an empty string."""
    return escape_unprintable("; ".join(map(_describe_lasting_request, option.lasting_requests)))


def summarize_files(request: ApprovalRequest, changes: ApprovalChanges) -> list[str]:
    """Return a line for each file of a grant that differs from its last approval, up to `_MAX_SUMMARY_FILES`."""
    previous_files, files = _split_files(changes.previous_text), _split_files(request.text)
    lines = []
    for name in files | previous_files:
        if name not in files:
            lines.append(f"{name} (deleted)")
        elif name not in previous_files:
            lines.append(f"{name} ({'' if changes.is_first else 'new, '}{format_count(len(files[name]), 'line')})")
        elif files[name] != previous_files[name]:
            diff = render_diff("\n".join(previous_files[name]), "\n".join(files[name]))
            counts = Counter(line[:1] for line in diff.split("\n"))
            lines.append(f"{name} (+{counts['+']} -{counts['-']})")
    if len(lines) > _MAX_SUMMARY_FILES + 1:
        lines[_MAX_SUMMARY_FILES:] = [f"and {len(lines) - _MAX_SUMMARY_FILES} more files"]
    return lines


def _describe_lasting_request(request: ApprovalRequest) -> str:
    descriptions = ", ".join(map(_join_lines, request.descriptions))
    if request.kind == ApprovalKind.BASELINE:
        return f"every tool that you or your agents write in this project may {descriptions}"
    return f"{request.subject} may {descriptions} ({'every' if request.space == USER_WIDE else 'this'} project)"


def _get_review_text(request: ApprovalRequest, changes: ApprovalChanges) -> str:
    return request.text if changes.is_first else changes.diff


def _quote_lines(request: ApprovalRequest, changes: ApprovalChanges, lines: Sequence[str]) -> list[str]:
    quoted_lines = [f"  | {line}" for line in lines]
    if not lines or request.kind == ApprovalKind.ONCE:
        return quoted_lines
    return ["Its source:" if changes.is_first else "Changed since your last approval:", *quoted_lines]


def _take_rows(lines: Sequence[str], max_rows: int) -> Iterator[str]:
    """Yield the part of `lines` that fills `max_rows` when long lines wrap."""
    for line in lines:
        if max_rows <= 0:
            return
        yield line[: max_rows * _ROW_WIDTH]
        max_rows -= _count_rows(line)


def _count_rows(line: str) -> int:
    return len(line) // _ROW_WIDTH + 1


def _split_files(text: str) -> dict[str, list[str]]:
    """Return the lines of each file in the `text` of a grant, by name."""
    files: dict[str, list[str]] = defaultdict(list)
    file_lines: list[str] = []
    for line in text.split("\n"):
        if line.startswith(_HEADING_PREFIX):
            file_lines = files[line.removeprefix(_HEADING_PREFIX)[:_ROW_WIDTH]]
        else:
            file_lines.append(line)
    return dict(files)


def _join_lines(text: str) -> str:
    return " ".join(text.splitlines())
