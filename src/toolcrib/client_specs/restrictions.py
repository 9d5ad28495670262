"""The restrictions that a client puts on a server's tools.

A client's rules match the server's name, which the client no longer sees once Toolcrib serves the server's tools.
So each restriction must carry over to the imported item, or prevent the import.
"""

import re
from collections.abc import Iterator
from enum import StrEnum, auto
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from toolcrib.json_types import JsonObject


class RuleDecision(StrEnum):
    """The values are the keys of `[rules]` in Toolcrib's settings."""

    DENY = auto()
    ASK = auto()


class ToolRestriction(NamedTuple):
    decision: RuleDecision
    # A glob pattern for tool names, without the server's prefix.
    tool_pattern: str = "*"

    @property
    def is_exclusion(self) -> bool:
        """True if it denies one tool by its exact name, which the `exclude` list of an item can express."""
        return self.decision == RuleDecision.DENY and not set(self.tool_pattern) & set("*?[")


# Denies every tool of the server.
SERVER_DISABLED = ToolRestriction(RuleDecision.DENY)


class RuleSubject(NamedTuple):
    """The server that a client's rules are evaluated for."""

    name: str
    # The server's entry in the client's settings.
    entry: JsonObject
    project: Path


def parse_decision(action: object) -> RuleDecision | None:
    """Return the decision for the action of a client's rule, or None if the action does not restrict."""
    # OpenCode disables a tool with the boolean `false`.
    if str(action) in ("deny", "False"):
        return RuleDecision.DENY
    return RuleDecision.ASK if action in ("ask", "ask_user") else None


def convert_tool_rule(
    decision: RuleDecision, pattern: str, prefix_template: str, server_name: str
) -> Iterator[ToolRestriction]:
    """Convert a rule whose `pattern` matches full tool names, which start with `prefix_template.format(server)`."""
    # If the rule also matches Toolcrib's own tool, the client still asks after the import.
    if decision == RuleDecision.ASK and fnmatchcase(prefix_template.format("toolcrib") + "execute", pattern):
        return
    for tool_pattern in strip_server_prefix(pattern, prefix_template, server_name):
        yield ToolRestriction(decision, tool_pattern)


def format_tool_prefix(prefix_template: str, server_name: str) -> str:
    """Return the prefix that a client adds to the names of a server's tools."""
    return prefix_template.format(re.sub(r"[^A-Za-z0-9_-]", "_", server_name))


def strip_server_prefix(pattern: str, prefix_template: str, server_name: str) -> list[str]:
    """Return the rest of `pattern` for each way in which its start can match the prefix of the server's tools.

    For the prefix `mcp__github__`, the pattern `mcp__github__delete_*` gives `["delete_*"]`.
    """
    prefix = format_tool_prefix(prefix_template, server_name)
    # A rule that names only the server, such as `mcp__github`, applies to all of its tools.
    if pattern == prefix.rstrip("_"):
        return ["*"]
    tool_patterns = []
    for end in range(1, len(pattern) + 1):
        head, tail = pattern[:end], pattern[end:]
        if fnmatchcase(prefix, head):
            # A trailing `*` can also match the start of the tool's name.
            tool_patterns.append(f"*{tail}" if head.endswith("*") else tail)
    return [tool_pattern for tool_pattern in tool_patterns if tool_pattern]
