"""Sets or removes one member of a JSON text that may have comments and trailing commas. All other text is preserved."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyjson5

from toolcrib.toolbox.calls import replace_lone_surrogates

# Matches a comment or, in group 1, a string, a punctuation mark or a bare word.
_TOKEN_OR_COMMENT = re.compile(
    r"""//[^\n]*|/\*.*?\*/|("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[{}\[\]:,]|[^\s{}\[\]:,/]+)""", re.DOTALL
)
_TRAILING_COMMENT = re.compile(r"[ \t]*//[^\r\n]*")
_MAX_NESTING_DEPTH = 100
# Only this many characters before a removed member are searched for its indentation, as the file may be large.
_MAX_INDENT_LENGTH = 200

# `token[0]` is the token's text.
type _Token = re.Match[str]


class _JsonMember(NamedTuple):
    name: str
    # Token indexes.
    name_index: int
    value_start_index: int
    value_end_index: int


class _JsonObjectSpan(NamedTuple):
    members: list[_JsonMember]
    # The token indexes of its braces.
    opening_index: int
    closing_index: int


def decode_jsonc(text: str) -> Any:
    return pyjson5.decode(replace_lone_surrogates(text.encode()).decode(), maxdepth=_MAX_NESTING_DEPTH)


def set_member(text: str, key_path: Sequence[str], value: Any) -> str:
    """Return `text`, which must parse, with `value` at `key_path`. None removes it. Missing parents are created."""
    tokens = [token for token in _TOKEN_OR_COMMENT.finditer(text) if token[1]]
    parent = _parse_object(tokens, 0)
    for depth, name in enumerate(key_path):
        # If a name occurs twice, the last member is the effective one.
        member = next((member for member in reversed(parent.members) if member.name == name), None)
        remaining_keys = key_path[depth + 1 :]
        if member and remaining_keys and tokens[member.value_start_index][0] == "{":
            parent = _parse_object(tokens, member.value_start_index)
            continue
        if value is None:
            return _remove_member(text, tokens, member) if member and not remaining_keys else text
        for key in reversed(remaining_keys):
            value = {key: value}
        if member is None:
            return _insert_member(text, tokens, parent, name, value)
        return _replace_value(text, tokens, member, value)
    return text


def _parse_object(tokens: list[_Token], opening_index: int) -> _JsonObjectSpan:
    members = []
    index = opening_index + 1
    while tokens[index][0] != "}":
        key = tokens[index][0]
        # The value follows the key and the colon.
        value_start_index = index + 2
        value_end_index = _find_value_end(tokens, value_start_index)
        name = decode_jsonc(key) if key.startswith(('"', "'")) else key
        members.append(_JsonMember(name, index, value_start_index, value_end_index))
        index = value_end_index + 1
        if tokens[index][0] == ",":
            index += 1
    return _JsonObjectSpan(members, opening_index, index)


def _find_value_end(tokens: list[_Token], index: int) -> int:
    """Return the index of the last token of the value that starts at `index`."""
    depth = 0
    while True:
        if tokens[index][0] in ("{", "["):
            depth += 1
        elif tokens[index][0] in ("}", "]"):
            depth -= 1
        if depth == 0:
            return index
        index += 1


def _replace_value(text: str, tokens: list[_Token], member: _JsonMember, value: Any) -> str:
    indent = _get_line_indent(text, tokens[member.name_index].start())
    start, end = tokens[member.value_start_index].start(), tokens[member.value_end_index].end()
    return text[:start] + _format_value(text, value, indent) + text[end:]


def _insert_member(text: str, tokens: list[_Token], parent: _JsonObjectSpan, name: str, value: Any) -> str:
    """Insert the member first in `parent`, so that no other member's comma changes."""
    opening, closing = tokens[parent.opening_index], tokens[parent.closing_index]
    newline = _detect_newline(text)
    parent_indent = _get_line_indent(text, opening.start())
    indent = parent_indent + _detect_indent_step(text)
    # A comment on the line of the opening brace stays on that line.
    comment = _TRAILING_COMMENT.match(text, opening.end())
    offset = comment.end() if comment else opening.end()
    if parent.members:
        first_member_offset = tokens[parent.members[0].name_index].start()
        if "\n" in text[opening.end() : first_member_offset]:
            indent = _get_line_indent(text, first_member_offset)
        terminator = ","
    else:
        terminator = "" if "\n" in text[offset : closing.start()] else newline + parent_indent
    member = f"{json.dumps(name, ensure_ascii=False)}: {_format_value(text, value, indent)}"
    return text[:offset] + newline + indent + member + terminator + text[offset:]


def _remove_member(text: str, tokens: list[_Token], member: _JsonMember) -> str:
    start, end = tokens[member.name_index].start(), tokens[member.value_end_index].end()
    previous_token, next_token = tokens[member.name_index - 1], tokens[member.value_end_index + 1]
    head, tail = text[:start], text[end:]
    if next_token[0] == ",":
        tail = text[end : next_token.start()] + text[next_token.end() :]
    elif previous_token[0] == ",":
        head = text[: previous_token.start()] + text[previous_token.end() : start]
    # The member's line is removed too if nothing else is on it.
    line_start = re.search(r"\r?\n[ \t]*\Z", head[-_MAX_INDENT_LENGTH:])
    if line_start and re.match(r"[ \t]*\r?\n", tail):
        head = head.removesuffix(line_start[0])
    return head + tail


def _format_value(text: str, value: Any, indent: str) -> str:
    """Serialize `value` in the style of `text`, for a member whose line has `indent`."""
    serialized = json.dumps(value, indent=_detect_indent_step(text), ensure_ascii=False)
    return serialized.replace("\n", _detect_newline(text) + indent)


def _get_line_indent(text: str, offset: int) -> str:
    line = text[text.rfind("\n", 0, offset) + 1 : offset]
    return line.removesuffix(line.lstrip(" \t"))


def _detect_indent_step(text: str) -> str:
    match = re.search(r'\n([ \t]+)"', text)
    return match[1] if match else "  "


def _detect_newline(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"
