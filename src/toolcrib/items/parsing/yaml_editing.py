"""Edits YAML in place. Unchanged entries keep their exact text, and changed ones are written in Prettier's style."""

import io
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.emitter import RoundTripEmitter
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from toolcrib.json_types import JsonObject


class _Style(NamedTuple):
    indent: int = 2
    indents_sequences: bool = True


class _Emitter(RoundTripEmitter):
    """Prefers double quotes, unless they would need an escape that single quotes avoid."""

    def choose_scalar_style(self) -> Any:
        style, value = super().choose_scalar_style(), self.event.value
        if style not in ("'", '"'):
            return style
        prefers_single = '"' in value or (self.event.style == "'" and "'" not in value)
        return "'" if prefers_single and self.analysis.allow_single_quoted and not self.analysis.multiline else '"'


class _SequenceIndentingEmitter(_Emitter):
    """Indents a sequence under its key. ruamel's own `offset` option would also pad the dashes of nested sequences."""

    def increase_indent(self, flow: bool = False, sequence: bool | None = None, indentless: bool = False) -> None:
        super().increase_indent(flow, sequence, indentless=False)


def edit_yaml(text: str, changes: JsonObject) -> str:
    """Set keys, and remove those set to None. Comments, order, quoting and indentation are preserved."""
    root = YAML(typ="safe").compose(text)
    if root is None:
        comments = text.rstrip() + "\n" if text.strip() else ""
        return comments + _rewrite_mapping("", changes, _Style())
    style = _detect_style(root)
    rewritten = _rewrite_mapping(text, changes, style)
    # Anchors, merge keys and document markers tie entries together, so that the whole document may need rewriting.
    with suppress(YAMLError, ValueError, TypeError, AttributeError):
        spliced = _splice_entries(text, changes, style)
        if _load_yaml(spliced) == _load_yaml(rewritten):
            return spliced
    return rewritten


def merge_changes(table: Any, changes: JsonObject) -> None:
    """Apply `changes` to a manifest in place. `config` is merged key by key, and any other value is replaced."""
    for key, value in changes.items():
        if value is None:
            table.pop(key, None)
        elif key == "config" and isinstance(value, dict) and isinstance(table.get(key), dict):
            merge_changes(table[key], value)
        elif table.get(key) != value:
            table[key] = value


def _splice_entries(text: str, changes: JsonObject, style: _Style) -> str:
    """Replace only the lines of the changed entries of a block mapping, which may be indented as a whole."""
    root = YAML(typ="safe").compose(text)
    if not _is_block(root, MappingNode):
        raise ValueError("text is not a block mapping")
    lines = [line + "\n" for line in text.removesuffix("\n").split("\n")]
    column = root.value[0][0].start_mark.column
    starts = [key.start_mark.line for key, _ in root.value]
    added = {key: value for key, value in changes.items() if all(key != node.value for node, _ in root.value)}
    lines.append(_indent_lines(_rewrite_mapping("", added, style), column))
    ends = [*starts[1:], len(lines) - 1]
    # Entries are edited from last to first, so that the line numbers of the remaining ones stay valid.
    for (key, value), start, end in reversed(list(zip(root.value, starts, ends, strict=True))):
        if key.value not in changes:
            continue
        # Blank lines and comments before the next key belong to that key.
        while not lines[end - 1].strip() or lines[end - 1][: column + 1].lstrip().startswith("#"):
            end -= 1
        change = changes[key.value]
        is_nested = key.value == "config" and isinstance(change, dict) and _is_block(value, MappingNode)
        if is_nested and (body := _splice_entries("".join(lines[start + 1 : end]), change, style)):
            lines[start + 1 : end] = [body]
            continue
        entry = "".join(line.removeprefix(" " * column) for line in lines[start:end])
        lines[start:end] = [_indent_lines(_rewrite_mapping(entry, {key.value: change}, style), column)]
        if change is None:
            _collapse_blank_lines(lines, start)
    return "".join(lines)


def _collapse_blank_lines(lines: list[str], removed_index: int) -> None:
    """Remove a blank line next to the entry at `removed_index` if it is now repeated, first or last in `lines`."""
    if removed_index > 0 and lines[removed_index - 1].strip():
        return
    if removed_index + 1 < len(lines) and lines[removed_index + 1] == "\n":
        lines[removed_index + 1] = ""
    elif removed_index > 0 and not any(lines[removed_index:]):
        lines[removed_index - 1] = ""


def _rewrite_mapping(text: str, changes: JsonObject, style: _Style) -> str:
    """Apply `changes` by a round trip through ruamel. Return `text` itself if they change no value."""
    data = _load_yaml(text)
    merge_changes(data, changes)
    if not data:
        return ""
    if data == _load_yaml(text):
        return text
    _use_block_style(data)
    yaml, output = YAML(), io.StringIO()
    yaml.Emitter = _SequenceIndentingEmitter if style.indents_sequences else _Emitter
    yaml.width = sys.maxsize
    yaml.indent(mapping=style.indent, sequence=2, offset=0)
    yaml.dump(data, output)
    return output.getvalue()


def _load_yaml(text: str) -> Any:
    yaml = YAML()
    yaml.preserve_quotes = True
    return yaml.load(text) or {}


def _use_block_style(value: Any) -> None:
    """Set block style at any depth of `value`. Prettier's layout of a flow collection would depend on its width."""
    if isinstance(value, CommentedMap | CommentedSeq) and value:
        value.fa.set_block_style()
        for child in value.values() if isinstance(value, CommentedMap) else value:
            _use_block_style(child)


def _detect_style(root: Node) -> _Style:
    nested = list(_measure_indents(root))
    indent = next((width for _, width in nested if width > 0), 2)
    indents_sequences = next((width > 0 for node, width in nested if isinstance(node, SequenceNode)), True)
    return _Style(indent, indents_sequences)


def _measure_indents(mapping: Node) -> Iterator[tuple[Node, int]]:
    """Yield each block collection under a key, with its indentation relative to that key. Aliases are skipped."""
    for key, value in mapping.value if _is_block(mapping, MappingNode) else ():
        if _is_block(value, MappingNode | SequenceNode) and value.start_mark.line > key.start_mark.line:
            yield value, value.start_mark.column - key.start_mark.column
            yield from _measure_indents(value)


def _is_block(node: Node | None, node_type: Any) -> bool:
    return isinstance(node, node_type) and not node.flow_style


def _indent_lines(text: str, column: int) -> str:
    return "".join(f"{' ' * column if line else ''}{line}\n" for line in text.split("\n")[:-1])
