"""Semantic versions and version ranges."""

import operator
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import truncate_text
from toolcrib.items.manifests.fields import normalize_version

LATEST = "latest"
# Matches `1.2.3` and `1.2.3-rc.1+build5`. The groups are the three numbers and the pre-release.
_VERSION_PATTERN = re.compile(
    r"(\d{1,18})\.(\d{1,18})\.(\d{1,18})(?:-([0-9A-Za-z.-]{1,64}))?(?:\+[0-9A-Za-z.-]{1,64})?", re.ASCII
)
# An operator, one to three numbers, and then either wildcards or a pre-release or build suffix. Matches `^1.2`, `1.x`
# and `>=v2.0.0-rc.1`.
_CLAUSE_PATTERN = re.compile(r"(\^|~|[<>]=?|==?)?v?(\d{1,18}(?:\.\d{1,18}){0,2})((?:\.[xX*]){1,2}|[-+]\S+)?", re.ASCII)
_SPACE_AFTER_OPERATOR = re.compile(r"(?<=[<>=^~])\s+")
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class SemanticVersion(NamedTuple):
    """Tuple order is the precedence of Semantic Versioning."""

    # Major, minor and patch. An upper bound may have fewer, and then sorts before every version that starts with them.
    numbers: tuple[int, ...]
    is_stable: bool = False
    # A numeric label is `(0, number, "")` and any other is `(1, 0, text)`, so numbers sort first and by value.
    prerelease_labels: tuple[tuple[int, int, str], ...] = ()


class _VersionBound(NamedTuple):
    compare: Callable[[SemanticVersion, SemanticVersion], bool]
    limit: SemanticVersion


def parse_version(text: str) -> SemanticVersion:
    """Raise `invalid` unless `text` has three numbers. Build metadata is ignored."""
    match = _VERSION_PATTERN.fullmatch(text)
    if match is None:
        message = f"{truncate_text(text)!r} is not a version"
        raise CribError(ErrorCode.INVALID, message, "use three numbers, such as 1.2.0")
    major, minor, patch, prerelease = match.groups()
    numbers = (int(major), int(minor), int(patch))
    if prerelease is None:
        return SemanticVersion(numbers, is_stable=True)
    labels = tuple((0, int(label), "") if label.isdigit() else (1, 0, label) for label in prerelease.split("."))
    return SemanticVersion(numbers, is_stable=False, prerelease_labels=labels)


def matches_version_range(version: str, version_range: str | None) -> bool:
    """Return True if `version` is in `version_range`.

    A pre-release such as 1.2.0-rc.2 matches only if the range itself names a pre-release of 1.2.0.
    """
    clauses = _SPACE_AFTER_OPERATOR.sub("", version_range or "").replace(",", " ").split()
    bounds = [bound for clause in clauses if clause not in ("*", LATEST) for bound in _parse_clause(clause)]
    if not _VERSION_PATTERN.fullmatch(version):
        return False
    parsed = parse_version(version)
    is_named_prerelease = any(limit.numbers == parsed.numbers and limit.prerelease_labels for _, limit in bounds)
    return (parsed.is_stable or is_named_prerelease) and all(compare(parsed, limit) for compare, limit in bounds)


def select_latest_version(versions: Iterable[str]) -> str | None:
    """Return the highest of `versions`. It is a pre-release only if all are."""
    return max(versions, key=lambda version: (parse_version(version).is_stable, parse_version(version)), default=None)


def _parse_clause(clause: str) -> list[_VersionBound]:
    """Return the bounds of one clause of a range. For example, `^1.2` gives `>= 1.2.0` and `< 2`."""
    match = _CLAUSE_PATTERN.fullmatch(clause)
    if match is None:
        hint = "give one such as 1.2.0, ^1.2, ~1.2.3, 1.x or '>=1.2, <2'"
        raise CribError(ErrorCode.INVALID, f"{truncate_text(clause)!r} is not a version or a range", hint)
    symbol, numbers_text, suffix = match.groups(default="")
    has_wildcard = suffix.startswith(".")
    minimum = parse_version(normalize_version(numbers_text if has_wildcard else numbers_text + suffix))
    if symbol in _COMPARISONS:
        return [_VersionBound(_COMPARISONS[symbol], minimum)]
    if not has_wildcard and symbol not in ("^", "~"):
        return [_VersionBound(operator.eq, minimum)]
    written_numbers = minimum.numbers[: numbers_text.count(".") + 1]
    *prefix, last_number = _get_fixed_numbers(symbol, written_numbers)
    return [
        _VersionBound(operator.ge, minimum),
        _VersionBound(operator.lt, SemanticVersion((*prefix, last_number + 1))),
    ]


def _get_fixed_numbers(symbol: str, numbers: tuple[int, ...]) -> tuple[int, ...]:
    """Return the leading numbers that a match must share: for `^` up to the first nonzero, else major and minor."""
    if symbol != "^":
        return numbers[:2]
    for index, number in enumerate(numbers):
        if number != 0:
            return numbers[: index + 1]
    return numbers
