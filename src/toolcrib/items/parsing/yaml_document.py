"""Parses hand-written YAML into JSON values with line numbers, and repairs mistakes whose meaning is unambiguous."""

import json
import re
from dataclasses import dataclass

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from toolcrib.errors import ValidationProblem, build_invalid_item_error
from toolcrib.items.json_schema import MAX_NESTING_DEPTH, FieldPath
from toolcrib.items.layout import MAX_SOURCE_BYTES
from toolcrib.items.parsing.conflicts import build_conflict_error, build_conflict_problem, find_marker_lines
from toolcrib.json_types import JsonObject

# The number of nodes that aliases may add to a document.
MAX_ALIASED_NODES = 100_000
# The C parser has no recursion limit, so nesting is estimated from the text first. The estimates also count
# brackets in strings, so their limits are higher than the exact one.
_MAX_CONSECUTIVE_OPENINGS = 2 * MAX_NESTING_DEPTH
_MAX_BRACKET_DEPTH = 20 * MAX_NESTING_DEPTH
# Matches a long run of tokens that each open a collection, such as `[[[` or `- - - `.
_TOO_MANY_OPENINGS = re.compile(rf"(?:[\[{{]\s*|[-?] +){{{_MAX_CONSECUTIVE_OPENINGS}}}")

# These keys have string values: `version: 1.10` is not the number 1.1, nor `tool_id: 007` the number 7.
_STRING_KEYS = {"version", "tool_id", "zettel_id", "name", "title", "description"}
_STRING_TAG = "tag:yaml.org,2002:str"
_NO_BREAK_SPACE = "\xa0"
# The indentation, dashes and key that precede a value.
_LINE_PREFIX = re.compile(r"^[ \t\xa0-]*(?:[\w.-]{1,100}:|-)[ \xa0]*", re.MULTILINE)
# Matches an entry such as `description: Use when: it fails`, with its continuation lines.
_PROSE_ENTRY = re.compile(
    r"^(?P<key>(?P<indent> *)(?:description|title|name|summary|argument-hint): +)"
    r"(?P<value>[^\s|>].*(?:\n(?P=indent) +\S.*)*)",
    re.MULTILINE,
)


class _JsonConstructor(SafeConstructor):
    """Constructs a string for each YAML type that JSON lacks."""


for _type_name in ("timestamp", "binary", "value"):
    _JsonConstructor.add_constructor(f"tag:yaml.org,2002:{_type_name}", SafeConstructor.construct_yaml_str)


@dataclass(frozen=True)
class YamlDocument:
    data: JsonObject
    # The source of `data`, after any repairs.
    text: str
    root: Node | None = None
    # The line of its file at which `text` starts.
    first_line: int = 1

    def find_line(self, path: FieldPath) -> int:
        """Return the line of the value at `path` or, if there is none, of its nearest ancestor."""
        node = self.root
        line_offset = 0
        for segment in path:
            if isinstance(node, MappingNode) and (entry := _find_entry(node, segment)):
                key_node, node = entry
                line_offset = key_node.start_mark.line
            elif isinstance(node, SequenceNode) and isinstance(segment, int) and segment < len(node.value):
                node = node.value[segment]
                line_offset = node.start_mark.line
            else:
                break
        return self.first_line + line_offset


def read_yaml(text: str, item_id: str, file: str, first_line: int = 1) -> YamlDocument:
    """Parse `text`, which must be a mapping or empty. Raise `invalid` with `file` and the line of the error."""
    if _NO_BREAK_SPACE in text:
        # Text from a web page is indented with no-break spaces, which YAML would read as part of a key.
        text = _LINE_PREFIX.sub(lambda match: match[0].replace(_NO_BREAK_SPACE, " "), text)
    try:
        try:
            return _parse_mapping(text, first_line)
        except YAMLError:
            return _parse_mapping(_repair_text(text), first_line)
    except (YAMLError, ValueError, TypeError) as error:
        if marker_lines := find_marker_lines(text.encode(errors="replace")):
            conflict = build_conflict_problem(file, first_line + marker_lines[0] - 1)
            raise build_conflict_error(item_id, [conflict]) from error
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or str(error).partition("\n")[0]
        problem = ValidationProblem(file, first_line + (mark.line if mark else 0), f"cannot be read as YAML: {cause}")
        raise build_invalid_item_error(item_id, [problem]) from error


def _find_entry(mapping: MappingNode, key: str | int) -> tuple[Node, Node] | None:
    return next(((key_node, value_node) for key_node, value_node in mapping.value if key_node.value == key), None)


def _parse_mapping(text: str, first_line: int) -> YamlDocument:
    if len(text) > MAX_SOURCE_BYTES:
        raise ValueError(f"it is over {MAX_SOURCE_BYTES >> 20} MiB")
    if _TOO_MANY_OPENINGS.search(text) or _measure_bracket_depth(text) > _MAX_BRACKET_DEPTH:
        raise ValueError(f"it is nested more than {MAX_NESTING_DEPTH} deep")
    yaml = YAML(typ="safe")
    yaml.Constructor = _JsonConstructor
    root = yaml.compose(text)
    if root is None:
        return YamlDocument({}, text, None, first_line)
    if not isinstance(root, MappingNode):
        raise ValueError("expected `key: value` lines")
    _tag_string_values(root)
    _validate_and_tag_keys(root, MAX_ALIASED_NODES + len(text))
    return YamlDocument(yaml.constructor.construct_document(root), text, root, first_line)


def _measure_bracket_depth(text: str) -> int:
    depth = max_depth = 0
    for bracket in re.findall(r"[\[\]{}]", text):
        depth = depth + 1 if bracket in "[{" else max(depth - 1, 0)
        max_depth = max(max_depth, depth)
    return max_depth


def _tag_string_values(root: MappingNode) -> None:
    for key, value in root.value:
        if isinstance(value, ScalarNode) and isinstance(key, ScalarNode) and key.value in _STRING_KEYS and value.value:
            value.tag = _STRING_TAG


def _validate_and_tag_keys(root: MappingNode, max_node_count: int) -> None:
    """Tag every key as a string. Raise `ValueError` if the tree, with aliases expanded, is too large or too deep."""
    pending: list[tuple[Node, int]] = [(root, 0)]
    node_count = 0
    while pending:
        node, depth = pending.pop()
        node_count += 1
        if node_count > max_node_count or depth > MAX_NESTING_DEPTH:
            raise ValueError(f"it is nested more than {MAX_NESTING_DEPTH} deep, or its aliases expand too far")
        if isinstance(node, SequenceNode):
            pending += [(child, depth + 1) for child in node.value]
        elif isinstance(node, MappingNode):
            for key, value in node.value:
                if not isinstance(key, ScalarNode):
                    raise ValueError("a key is not text; quote values that start with `{`")
                # `<<` is YAML's merge key, which needs its own tag.
                if key.value != "<<":
                    key.tag = _STRING_TAG
                pending.append((value, depth + 1))


def _repair_text(text: str) -> str:
    """Indent with spaces instead of tabs, and quote prose that contains YAML syntax. Line numbers are preserved."""
    text = re.sub(r"(?m)^[ \t]+", lambda match: match[0].replace("\t", "  "), text)
    return _PROSE_ENTRY.sub(_quote_invalid_value, text)


def _quote_invalid_value(entry: re.Match[str]) -> str:
    try:
        YAML(typ="safe").compose(entry[0])
    except YAMLError:
        quoted_value = json.dumps(" ".join(entry["value"].split()), ensure_ascii=False)
        return entry["key"] + quoted_value + "\n" * entry[0].count("\n")
    return entry[0]
