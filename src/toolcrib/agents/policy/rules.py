"""A rulebook, and which calls it denies. This module does no I/O.

`Denial`, `Rule` and `Rulebook` are stored as JSON, and the policy hash covers that JSON, so their fields are fixed.
"""

import hashlib
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple
from unicodedata import normalize

import msgspec

from toolcrib.json_types import JsonObject
from toolcrib.toolbox.calls import matches_any_pattern, stringify_value

_SHORT_HASH_LENGTH = 12


class RuleKind(NamedTuple):
    name: str
    default_severity: str


# By the first letter of a rule's id, in the order of a rulebook.
RULE_KINDS = {
    "P": RuleKind("principle", "medium"),
    "F": RuleKind("forbidden", "critical"),
    "R": RuleKind("requirement", "high"),
    "S": RuleKind("style", "low"),
}


class Denial(msgspec.Struct, frozen=True):
    """Denies a call of any of `tools` whose arguments satisfy every condition in `where`."""

    tools: tuple[str, ...]
    # Pairs of an argument name and a pattern for its value.
    where: tuple[tuple[str, str], ...] = ()

    def matches_call(self, tool_ids: Sequence[str], arguments: JsonObject) -> bool:
        # The id of a server, an API or a skill also covers the tools inside it.
        patterns = [pattern.casefold() + suffix for pattern in self.tools for suffix in ("", ".*")]
        if not any(matches_any_pattern(tool_id.casefold(), patterns) for tool_id in tool_ids):
            return False
        return all(_has_matching_argument(arguments, name, pattern) for name, pattern in self.where)

    def __str__(self) -> str:
        text = ", ".join(self.tools)
        if self.where:
            text += " where " + " and ".join(f"{name} = `{pattern}`" for name, pattern in self.where)
        return text


class RuleDescription(msgspec.Struct, omit_defaults=True):
    """A rule as a reply shows it."""

    id: str
    kind: str
    severity: str
    text: str
    deny: list[str] = []


class Rule(msgspec.Struct, frozen=True):
    id: str
    severity: str
    text: str
    denials: tuple[Denial, ...] = ()

    def to_description(self) -> RuleDescription:
        denials = [str(denial) for denial in self.denials]
        return RuleDescription(self.id, RULE_KINDS[self.id[0]].name, self.severity, self.text, denials)


class Rulebook(msgspec.Struct, frozen=True):
    version: str
    # The SHA-256 of the rules. It does not cover their order, their files or the prose around them.
    hash: str
    rules: tuple[Rule, ...]
    warnings: tuple[str, ...] = ()

    @classmethod
    def from_rules(cls, rules: Sequence[Rule], version: str = "", warnings: Sequence[str] = ()) -> Rulebook:
        """Sort and hash `rules`. If `version` is empty, the start of the hash is the version."""
        sorted_rules = tuple(sorted(rules, key=_get_rule_sort_key))
        digest = hashlib.sha256(msgspec.json.encode(sorted_rules)).hexdigest()
        if not version:
            version = digest[:_SHORT_HASH_LENGTH] if rules else "none"
        return cls(version, digest, sorted_rules, tuple(warnings))

    def matches_hash(self, hash_prefix: str) -> bool:
        """Return True if `hash_prefix` is the whole hash or at least its first 12 digits."""
        digits = hash_prefix.strip().lower().removeprefix("sha256:")
        return len(digits) >= _SHORT_HASH_LENGTH and self.hash.startswith(digits)

    def find_denial(self, tool_ids: Sequence[str], arguments: JsonObject) -> tuple[Rule, Denial] | None:
        """Return the first denial that matches the call, with its rule."""
        for rule in self.rules:
            for denial in rule.denials:
                if denial.matches_call(tool_ids, arguments):
                    return rule, denial
        return None


def _get_rule_sort_key(rule: Rule) -> tuple[int, int, str]:
    # The length puts F-9 before F-10.
    return list(RULE_KINDS).index(rule.id[0]), len(rule.id), rule.id


def _has_matching_argument(arguments: JsonObject, name_pattern: str, value_pattern: str) -> bool:
    values = _iter_argument_values(arguments, _normalize_argument_name(name_pattern))
    return any(fnmatchcase(_normalize_value(value), _normalize_value(value_pattern)) for value in values)


def _iter_argument_values(value: Any, name_pattern: str, is_inside_match: bool = False) -> Iterator[str]:
    """Yield as text every scalar, at any depth, under a key that matches `name_pattern`.

    A list also yields its elements joined by spaces, as in a command line.
    """
    if isinstance(value, dict):
        for key, member in value.items():
            is_match = is_inside_match or fnmatchcase(_normalize_argument_name(str(key)), name_pattern)
            yield from _iter_argument_values(member, name_pattern, is_match)
    elif isinstance(value, list | tuple):
        texts = [text for element in value for text in _iter_argument_values(element, name_pattern, is_inside_match)]
        if texts:
            yield from texts
            yield " ".join(texts)
    elif is_inside_match:
        yield stringify_value(value)


def _normalize_argument_name(name: str) -> str:
    # A program receives `dry_run` and `dry-run` as the same flag.
    return name.casefold().replace("-", "_")


def _normalize_value(text: str) -> str:
    return " ".join(normalize("NFKC", text).casefold().split())
