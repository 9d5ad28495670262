"""Reads and edits a script's PEP 723 block, and reads its opening comment. Comments start with `#` or `//`."""

import re
import tomllib
from dataclasses import dataclass

import msgspec

from toolcrib.errors import CribError, ValidationProblem, build_invalid_item_error
from toolcrib.items.json_schema import FieldPath
from toolcrib.items.parsing.conflicts import build_conflict_error, build_conflict_problem, find_marker_lines
from toolcrib.json_types import JsonObject

# A script block is a `# /// script` line, TOML in comment lines, and a `# ///` line.
_OPENING_REGEX = r"^(?P<marker>#|//)[ \t]*///[ \t]*script[ \t]*"
_BODY_REGEX = r"(?P<body>(?:(?:(?P=marker)(?![ \t]*///).*|[ \t]*)\n)*)"
_CLOSING_REGEX = r"(?P=marker)[ \t]*///[ \t]*(?:\n|\Z)"
_SCRIPT_BLOCK = re.compile(rf"{_OPENING_REGEX}\n{_BODY_REGEX}{_CLOSING_REGEX}", re.MULTILINE)
# Matches a block of any type, such as `# /// toolcrib-lock`.
_ANY_BLOCK = re.compile(r"^(#|//) /// [\w-]+[ \t]*\n(?:\1(?! ///).*\n)*\1 ///[ \t]*$", re.MULTILINE)
# The keys of `[tool.uv]` that take packages from another index.
_UV_SOURCE_KEYS = ("sources", "index", "index-url", "extra-index-url", "find-links")
# The manifest keys that PEP 723 defines, and that so belong outside `[tool.toolcrib]`.
_STANDARD_KEYS = ("dependencies", "requires_python")

# Matches `set -eu` or `"use strict";` as the first statement, which the opening comment may follow.
_PREAMBLE_REGEX = r"(?m)\A(#!.*\n)?\s*(?:set -.*|['\"]use strict['\"];?)$"
_LEADING_COMMENTS_REGEX = r"(?:\s*(?:(?:#|//).*|/\*[\s\S]*?\*/))*"
_COMMENT_MARKER_REGEX = r"^\s*(?:#+|//+|/\*+|\*+(?!/))|\*+/\s*$"
# Matches a comment's text if it is not a description: a shebang, an encoding, a linter directive or a license.
_PRAGMA = re.compile(r"!|.*coding[:=]|(shellcheck|ruff:|mypy:|pylint:|type:|eslint|@ts-|SPDX-|Copyright|@param)")


@dataclass(frozen=True)
class ScriptHeader:
    # The block's top-level keys, merged with `table`.
    manifest: JsonObject
    # The `[tool.toolcrib]` table, or None if the script has none.
    table: JsonObject | None
    source: str
    first_line: int = 1

    def find_line(self, path: FieldPath) -> int:
        """Return the line that sets the first key of `path`, else the first line of the block."""
        key = str(path[0]) if path else "///"
        match = re.search(rf"^(#|//)\s*(\[+tool\.toolcrib\.)?{re.escape(key)}\b", self.source, re.MULTILINE)
        return _get_line_number(self.source, match.start()) if match else self.first_line


def read_script_header(source: str, item_id: str, file: str) -> ScriptHeader:
    """Parse the `/// script` block of `source`, if it has one. `item_id` and `file` are used in errors."""

    def build_error(offset: int, message: str, line_delta: int = 0) -> CribError:
        # A merge conflict is the likely cause of any error, so it is reported instead.
        if marker_lines := find_marker_lines(source.encode(errors="replace")):
            return build_conflict_error(item_id, [build_conflict_problem(file, marker_lines[0])])
        line_number = _get_line_number(source, offset) + line_delta
        return build_invalid_item_error(item_id, [ValidationProblem(file, line_number, message)])

    openings = list(re.finditer(_OPENING_REGEX + "$", source, re.MULTILINE))
    if not openings:
        return ScriptHeader({}, None, source)
    if len(openings) > 1:
        message = "a script has one `/// script` block; move this one's keys into the first"
        raise build_error(openings[1].start(), message)
    start = openings[0].start()
    block = _SCRIPT_BLOCK.match(source, start)
    if block is None:
        message = f"this block is not closed by `{openings[0]['marker']} ///`, or one of its lines is not a comment"
        raise build_error(start, message)
    try:
        data = _parse_toml(_extract_toml(block))
        tool_tables = data.pop("tool", {})
        table = tool_tables.get("toolcrib")
        source_keys = [key for key in _UV_SOURCE_KEYS if key in tool_tables.get("uv", {})]
    except (tomllib.TOMLDecodeError, AttributeError, TypeError, RecursionError) as error:
        position = re.search(r" \(at line (\d+).*", str(error))
        cause = str(error).removesuffix(position[0]) if position else str(error)
        line_delta = int(position[1]) if position else 0
        raise build_error(start, f"the script block is not valid TOML: {cause}", line_delta) from error
    if source_keys:
        # Ignoring the key would install whichever package has the same name on the default index.
        raise build_error(start, f"remove `tool.uv.{source_keys[0]}`: dependencies come only from the user's own index")
    # A manifest key above the `[tool.toolcrib]` line is unambiguous, so it is accepted there too.
    top_level_fields = {key.replace("-", "_"): value for key, value in data.items()}
    return ScriptHeader(top_level_fields | (table or {}), table, source, _get_line_number(source, start))


def edit_script_header(source: str, changes: JsonObject, file: str) -> str:
    """Set manifest keys in the block. A new block is appended, so that the script's line numbers do not change."""
    # Only writing needs these modules, which are slow to import.
    import tomlkit

    from toolcrib.items.parsing.yaml_editing import merge_changes

    block = _SCRIPT_BLOCK.search(source)
    document = tomlkit.parse(_extract_toml(block) if block else "")
    top_level_keys = [key for key in changes if key in _STANDARD_KEYS or key in document]
    merge_changes(document, {key.replace("requires_", "requires-"): changes[key] for key in top_level_keys})
    if table_changes := {key: value for key, value in changes.items() if key not in top_level_keys}:
        tool_tables = document.setdefault("tool", tomlkit.table(is_super_table=True))
        merge_changes(tool_tables.setdefault("toolcrib", tomlkit.table()), table_changes)
    marker = "//" if file.endswith(".js") else "#"
    lines = ["/// script", *tomlkit.dumps(document).strip("\n").split("\n"), "///"]
    new_block = "".join(f"{marker} {line}".rstrip() + "\n" for line in lines)
    if block:
        return source[: block.start()] + new_block + source[block.end() :]
    # ruff requires two blank lines after a function or class, and Prettier allows at most one.
    separator = "\n\n\n" if file.endswith(".py") else "\n\n"
    return source.rstrip() + separator + new_block


def extract_opening_comment(source: str) -> str:
    """Return the first paragraph of the comments at the start of `source`, without shebang, pragmas and blocks."""
    source = _ANY_BLOCK.sub("", _SCRIPT_BLOCK.sub("", source))
    source = re.sub(_PREAMBLE_REGEX, "", source)
    comments = re.match(_LEADING_COMMENTS_REGEX, source)
    assert comments is not None, "the pattern also matches the empty string"
    paragraph: list[str] = []
    for line in comments[0].split("\n"):
        text = re.sub(_COMMENT_MARKER_REGEX, "", line).strip()
        if re.search(r"\w", text) and not _PRAGMA.match(text):
            paragraph += text.split()
        elif paragraph:
            break
    return " ".join(paragraph)


def _parse_toml(text: str) -> JsonObject:
    """Parse `text` into JSON values. As in YAML, dates and the tool's version are strings."""
    data: JsonObject = msgspec.to_builtins(tomllib.loads(text))
    table = data.get("tool", {}).get("toolcrib") or {}
    if isinstance(table.get("version"), float):
        # Parsing again keeps the digits: `version = 1.10` must not become "1.1".
        table["version"] = tomllib.loads(text, parse_float=str)["tool"]["toolcrib"]["version"]
    return data


def _extract_toml(block: re.Match[str]) -> str:
    lines = block["body"].split("\n")[:-1]
    return "".join(line[len(block["marker"]) :].removeprefix(" ") + "\n" for line in lines)


def _get_line_number(source: str, offset: int) -> int:
    return source.count("\n", 0, offset) + 1
