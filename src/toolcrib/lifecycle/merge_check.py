"""The merge conflict check before signing, which may also consult a language's syntax checker and git's index."""

import os
import subprocess

from toolcrib.items.models import ItemBundle, ItemLocation
from toolcrib.items.parsing.conflicts import (
    build_conflict_error,
    build_conflict_problem,
    check_conflicts,
    find_marker_lines,
)
from toolcrib.items.parsing.syntax_check import find_syntax_errors

_GIT_TIMEOUT_SECONDS = 20


def check_merge_resolved(bundle: ItemBundle, location: ItemLocation | None) -> None:
    """Raise `invalid` for a merge conflict, including one inside a code fence, a string literal or a data file."""
    check_conflicts(bundle)
    problems = []
    for file_name, data in bundle.files.items():
        # `check_conflicts` takes these markers for a quotation. They are a conflict if the script or git says so.
        marker_lines = find_marker_lines(data)
        if marker_lines and (_has_script_error(bundle, file_name) or _is_unmerged(bundle, location, file_name)):
            problems.append(build_conflict_problem(file_name, marker_lines[0]))
    if problems:
        raise build_conflict_error(bundle.id, problems, bundle.item_type)


def _has_script_error(bundle: ItemBundle, name: str) -> bool:
    return name.endswith((".sh", ".bash", ".js", ".mjs", ".cjs")) and bool(find_syntax_errors(bundle, name))


def _is_unmerged(bundle: ItemBundle, location: ItemLocation | None, file_name: str) -> bool:
    """Return False outside a repository, or if git is not installed."""
    if location is None:
        return False
    directory, file = os.path.split(os.path.join(location.path, file_name) if bundle.is_directory else location.path)
    # `core.fsmonitor` would run a command that the repository's configuration names.
    command = ["git", "-c", "core.fsmonitor=false", "--literal-pathspecs", "ls-files", "--unmerged", "--", file]
    try:
        return bool(
            subprocess.run(command, cwd=directory, input=b"", capture_output=True, timeout=_GIT_TIMEOUT_SECONDS).stdout
        )
    except OSError, subprocess.SubprocessError:
        return False
