"""Parses a rulebook from Markdown. Text that looks like a denial either becomes one or is an error."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from unicodedata import normalize

from toolcrib.agents.policy.ambiguity import find_ambiguous_denials
from toolcrib.agents.policy.rules import RULE_KINDS, Denial, Rule, Rulebook
from toolcrib.agents.policy.syntax import (
    DENY_KEYWORD,
    RULE_ID,
    RULE_START,
    SEVERITIES,
    SEVERITY_FIELD,
    format_rule_id,
    is_misspelled_denial,
    parse_denial,
)
from toolcrib.errors import CribError, ErrorCode, ValidationProblem
from toolcrib.items.models import ItemBundle
from toolcrib.items.parsing.front_matter import read_front_matter

_MAX_LINE_LENGTH = 5000
_MAX_LISTED_PROBLEMS = 20
_TAB_WIDTH = 4
# Every line is indented further than this, so all lines under a heading continue its rule.
_HEADING_INDENT = -1
# Group 1 is a run of three or more backticks or tildes. Backticks that close on the same line are a code span.
_CODE_FENCE = re.compile(r"[\s>]*(`{3,}(?!.*`)|~{3,})")
# Group 1 is empty if the comment is never closed.
_HTML_COMMENT = re.compile(r"(?ms)^[ \t]*<!--.*?(-->|\Z)")
# `ESC[1;31m`, which text copied from a terminal can contain.
_ANSI_COLOR_CODE = re.compile(r"\x1b\[[\d;]*m")
_HEADING = re.compile(r"\s*#+ ")
_DENY_IN_CODE_BLOCK = re.compile(r"[\s*-]*deny: *\S")
_ALPHANUMERIC = re.compile(r"[^\W_]")
_LIST_MARKER = re.compile(r"^[-*+] ")


def parse_rulebook(files: Mapping[str, bytes]) -> Rulebook:
    """Parse `files`, which maps each file's name to its content. Raise `invalid` with every problem."""
    parser = _RulebookParser()
    skipped_names = sorted(name for name in files if not name.lower().endswith((".md", ".markdown")))
    for name in sorted(files.keys() - skipped_names):
        try:
            # The bundle is only a way to decode the bytes as an item's file is decoded.
            parser.parse_file(name, ItemBundle("policy", "policy", name, files).read_text())
        except CribError as error:
            parser.problems += [ValidationProblem(**problem) for problem in error.details["problems"]]
    if parser.problems:
        raise build_invalid_policy_error(parser.problems)
    warnings = [
        str(warning) for rule_id, warning in parser.undefined_id_warnings.items() if rule_id not in parser.builders
    ]
    warnings += [f"{name} is not read, as its name does not end in .md" for name in skipped_names]
    rules = [builder.build_rule() for builder in parser.builders.values()]
    return Rulebook.from_rules(rules, "+".join(sorted(parser.declared_versions)), warnings)


def build_invalid_policy_error(problems: list[ValidationProblem]) -> CribError:
    listing = "".join(f"\n  {problem}" for problem in problems[:_MAX_LISTED_PROBLEMS])
    hint = "the user must correct the file; no tool runs until then, because it is not known what the policy denies"
    details = [problem._asdict() for problem in problems]
    return CribError(ErrorCode.INVALID, f"the policy is not valid:{listing}", hint, problems=details)


@dataclass
class _RuleBuilder:
    id: str
    file_name: str
    line_number: int
    # Lines that are indented further continue the rule's text.
    indent: int
    severity: str
    text_lines: list[str] = field(default_factory=list)
    denials: list[Denial] = field(default_factory=list)

    def build_rule(self) -> Rule:
        text = " ".join(normalize("NFC", " ".join(self.text_lines)).split()).strip("| ")
        return Rule(self.id, self.severity, text, tuple(sorted(set(self.denials), key=str)))


class _RulebookParser:
    """Accumulates the rules and problems of several files."""

    def __init__(self) -> None:
        self.builders: dict[str, _RuleBuilder] = {}
        self.declared_versions: set[str] = set()
        self.problems: list[ValidationProblem] = []
        # For each id in the text, the warning that applies if no rule has that id.
        self.undefined_id_warnings: dict[str, ValidationProblem] = {}

    def parse_file(self, file_name: str, text: str) -> None:
        text = _ANSI_COLOR_CODE.sub("", text).replace("\r", "\n").replace("\xa0", " ")
        front_matter, body = read_front_matter(text, "policy", file_name)
        if version := front_matter.data.get("version"):
            self.declared_versions.add(str(version))
        first_line_number = text.count("\n", 0, len(text) - len(body)) + 1
        lines = list(self._iter_content_lines(file_name, body, first_line_number))
        for line_number, message in find_ambiguous_denials(lines):
            self._add_problem(file_name, line_number, message)
        self._parse_rules(file_name, lines)

    def _parse_rules(self, file_name: str, lines: list[tuple[int, str]]) -> None:
        builder: _RuleBuilder | None = None
        last_text_line_number = 0
        for line_number, line in lines:
            indent = len(line) - len(line.lstrip())
            is_heading = bool(_HEADING.match(line))
            is_table_row = line.lstrip().startswith("|")
            rule_start = RULE_START.match(line)
            if rule_start and rule_start["kind"].upper() in RULE_KINDS:
                rule_indent = _HEADING_INDENT if is_heading else indent
                builder = self._start_rule(format_rule_id(rule_start), file_name, line_number, rule_indent)
                line = line[rule_start.end() :]
                is_rule_text = True
            else:
                # A heading, or an id of an unknown kind, ends the current rule.
                if is_heading or rule_start:
                    builder = None
                # As in Markdown, a line that directly follows a paragraph continues it even without indentation.
                is_continuation = last_text_line_number == line_number - 1 and line[0].isalnum()
                is_rule_text = builder is not None and (indent > builder.indent or is_continuation)
            if is_table_row:
                # In a table, a literal `|` is escaped even in a code span.
                line = line.replace("\\|", "|")
            try:
                remainder = _extract_fields(builder, " ".join(line.split()))
            except ValueError as error:
                self._add_problem(file_name, line_number, str(error))
                continue
            if builder and is_rule_text and _ALPHANUMERIC.search(remainder):
                builder.text_lines.append(_LIST_MARKER.sub("", remainder))
                last_text_line_number = line_number

    def _start_rule(self, rule_id: str, file_name: str, line_number: int, indent: int) -> _RuleBuilder:
        builder = _RuleBuilder(rule_id, file_name, line_number, indent, RULE_KINDS[rule_id[0]].default_severity)
        first = self.builders.setdefault(rule_id, builder)
        if first is not builder:
            message = f"{rule_id} is already the id at {first.file_name}:{first.line_number}"
            self._add_problem(file_name, line_number, message)
        return builder

    def _iter_content_lines(self, file_name: str, body: str, first_line_number: int) -> Iterator[tuple[int, str]]:
        """Yield the numbered lines that are not blank, not in a code block and not in a comment."""
        lines = _HTML_COMMENT.sub(_blank_closed_comment, body).expandtabs(_TAB_WIDTH).split("\n")
        # Empty outside a code block.
        open_fence = ""
        fence_line_number = 0
        # A code block that contains a rule's id is an example, in which a `deny:` is not a mistake.
        is_example = False
        for line_number, line in enumerate(lines, first_line_number):
            fence = _CODE_FENCE.match(line)
            # Any fence opens a block, but only one of the same kind and at least the same length closes it.
            if fence and fence[1].startswith(open_fence):
                open_fence = "" if open_fence else fence[1]
                fence_line_number = line_number
                is_example = False
            elif len(line) > _MAX_LINE_LENGTH or "\0" in line:
                message = f"a line must be UTF-8 text of up to {_MAX_LINE_LENGTH} characters"
                self._add_problem(file_name, line_number, message)
                return
            elif open_fence:
                is_example = is_example or bool(RULE_START.match(line))
                if not is_example and _DENY_IN_CODE_BLOCK.match(line):
                    self._add_problem(file_name, line_number, "a `deny:` in a code block has no effect; move it out")
            elif line.strip():
                self._record_rule_ids(file_name, line_number, line)
                yield line_number, line
        if open_fence:
            message = "this code block is never closed, and hides the rules below"
            self._add_problem(file_name, fence_line_number, message)

    def _record_rule_ids(self, file_name: str, line_number: int, line: str) -> None:
        for rule_id in map(format_rule_id, RULE_ID.finditer(line)):
            message = f"{rule_id} is not a rule: a rule's line starts with its id, of the kind P, F, R or S"
            self.undefined_id_warnings.setdefault(rule_id, ValidationProblem(file_name, line_number, message))

    def _add_problem(self, file_name: str, line_number: int, message: str) -> None:
        self.problems.append(ValidationProblem(file_name, line_number, message))


def _blank_closed_comment(comment: re.Match[str]) -> str:
    """Return only the newlines of `comment`, so that line numbers stay. An unclosed comment must not hide rules."""
    return "\n" * comment[0].count("\n") if comment[1] else comment[0]


def _extract_fields(builder: _RuleBuilder | None, line: str) -> str:
    """Move the severity and the denial in `line` to `builder`, and return the rest. Raise `ValueError` if invalid."""
    if builder and (severity := SEVERITY_FIELD.search(line)):
        builder.severity = (severity[1] or severity[2]).lower()
        if builder.severity not in SEVERITIES:
            raise ValueError(f"{builder.severity} is not a severity; choose among {', '.join(SEVERITIES)}")
        line = (line[: severity.start()] + line[severity.end() :]).strip()
    if keyword := DENY_KEYWORD.search(line):
        if builder is None:
            raise ValueError("this `deny:` belongs to no rule; put it under a line that starts with an id like [F-101]")
        clause = line[keyword.end() :].strip(" |")
        if keyword["parenthesis"]:
            # The denial is written as `(deny: TOOL)`, so drop the closing parenthesis.
            clause = re.sub(r"\)\.?$", "", clause)
        builder.denials.append(parse_denial(clause))
        return line[: keyword.start()]
    if builder and is_misspelled_denial(line):
        raise ValueError("this looks like a denial, which is written `deny: TOOL`")
    return line
