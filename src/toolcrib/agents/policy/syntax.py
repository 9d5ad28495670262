"""The syntax of one line of a policy: a rule's id, its severity and a denial."""

import re
from difflib import get_close_matches
from typing import get_args

from toolcrib.agents.constants import Severity
from toolcrib.agents.policy.rules import Denial

SEVERITIES = get_args(Severity)

# `[F-101]`, with any kind of dash. `[F-101](#anchor)` is a link to a rule, and does not match.
RULE_ID = re.compile(r"\[ ?(?P<kind>[A-Za-z]) ?[-\u2010-\u2015] ?(?P<number>\d+) ?\\?\](?!\(#)")
# Only list, heading, table and emphasis markers may precede the id at the start of a rule.
RULE_START = re.compile(rf"(?:\[[xX]\]|[\W\d_]){{0,80}}?{RULE_ID.pattern}[*_`]*[\s:.|\u2013\u2014-]*")
# `severity: high` (group 1) or `(high)` (group 2).
SEVERITY_FIELD = re.compile(
    rf"[(\[]?[*_]{{0,2}}severity[*_]{{0,2}} ?[:=][*_`\s]*([^\W_]+)[*_`]*[)\]]?|\(({'|'.join(SEVERITIES)})\)",
    re.IGNORECASE,
)
# `deny:`, `denies:` or `**deny:**`. The group `parenthesis` is non-empty for `(deny:`.
DENY_KEYWORD = re.compile(
    r"(?P<parenthesis>\(?)[*_]{0,2}(?<![^\W_])den(?:y|ies)[*_]{0,2} ?:(?:\*\*|__)?", re.IGNORECASE
)

# The word before a colon at the start of a line, such as `dney` in `- **dney**: run_sql`.
_FIELD_NAME = re.compile(r"[\W_]*([A-Za-z]+)[*_]* ?:")
# `- deny run_sql` or `deny = run_sql where ...`, but not a sentence such as "Deny all requests".
_DENY_WITHOUT_COLON = re.compile(r"[\W_]*deny[ =]+(?:`|\S+$|\S+ where )", re.IGNORECASE)
_MIN_DENY_SIMILARITY = 0.75
# `query = *drop*`, up to the next `and NAME =` or the end. The pattern is a code span, quoted or bare.
_CONDITION = re.compile(
    r"`?(?P<argument>[\w*-]+)`? ?= ?"
    r"(?:`(?P<code>[^`]+)`\.?|[\"“'](?P<quoted>[^`]+?)[\"”']\.?|(?P<bare>[^`=\s][^`]*?))"
    r"(?: and (?=\S+ ?=)|$)"
)
_TOOL_PATTERN = re.compile(r"[A-Za-z0-9_.*?-]+")
# A code span, or an escape such as `\*`, whose character is group 1.
_CODE_SPAN_OR_ESCAPE = re.compile(r"`[^`]*`|\\([*_\[\]<])")


def format_rule_id(match: re.Match[str]) -> str:
    """Return the canonical id for a match of `RULE_ID` or `RULE_START`."""
    return f"{match['kind'].upper()}-{match['number']}"


def parse_denial(clause: str) -> Denial:
    """Parse the text after `deny:`. Raise `ValueError` unless all of it is valid."""
    # Markdown editors escape punctuation outside code spans.
    clause = _CODE_SPAN_OR_ESCAPE.sub(lambda match: match[1] or match[0], clause)
    if re.fullmatch(r"`[^`]*`", clause):
        clause = clause[1:-1]
    tool_list, *where_clauses = re.split(r" where\b ?", clause, maxsplit=1, flags=re.IGNORECASE)
    tools = tuple(sorted({name.strip(" `\"'") for name in tool_list.rstrip(".,").split(",")}))
    is_valid = all(_TOOL_PATTERN.fullmatch(name) for name in tools)
    matches: list[re.Match[str]] = []
    if where_clauses:
        matches = list(_CONDITION.finditer(where_clauses[0]))
        # `finditer` skips what it cannot match, so check that the matches cover the whole text.
        is_valid = is_valid and bool(matches) and "".join(match[0] for match in matches) == where_clauses[0]
    if not is_valid:
        raise ValueError("write a denial on one line, as `deny: TOOL, TOOL` or `deny: TOOL where ARGUMENT = PATTERN`")
    conditions = tuple((match["argument"], match["code"] or match["quoted"] or match["bare"]) for match in matches)
    return Denial(tools, conditions)


def is_misspelled_denial(line: str) -> bool:
    """Return True if `line`, which has no `deny:`, was probably meant as a denial."""
    match = _FIELD_NAME.match(line)
    field_name = match[1].lower() if match else ""
    return bool(
        field_name in ("denied", "denial")
        or get_close_matches(field_name, ["deny"], cutoff=_MIN_DENY_SIMILARITY)
        or _DENY_WITHOUT_COLON.match(line)
    )
