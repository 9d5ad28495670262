"""Reads and writes Markdown that starts with YAML between two `---` lines.

The YAML modules are imported on first use, because ruamel is slow to import and running a script does not need it.
"""

import re
from typing import TYPE_CHECKING, NamedTuple

from toolcrib.errors import ValidationProblem, build_invalid_item_error
from toolcrib.json_types import JsonObject

if TYPE_CHECKING:
    from toolcrib.items.parsing.yaml_document import YamlDocument

_FRONT_MATTER = re.compile(r"\s*?^---[ \t]*\n(?P<yaml>(?:.*\n)*?)(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.MULTILINE)
# Matches `---` followed by a `key:` line. Without a key, `---` is a horizontal rule.
_FRONT_MATTER_START_REGEX = r"\s*---[ \t]*\n[\w-]+:"


class MarkdownParts(NamedTuple):
    # Its `text` and `data` are empty if there is no front matter.
    front_matter: YamlDocument
    body: str


def read_front_matter(text: str, item_id: str, file: str) -> MarkdownParts:
    """Split `text` into its front matter and its body. `item_id` and `file` are used in errors."""
    from toolcrib.items.parsing.yaml_document import YamlDocument, read_yaml

    if match := _FRONT_MATTER.match(text):
        first_line = text.count("\n", 0, match.start("yaml")) + 1
        return MarkdownParts(read_yaml(match["yaml"], item_id, file, first_line), text[match.end() :])
    if re.match(_FRONT_MATTER_START_REGEX, text):
        problem = ValidationProblem(file, 1, "the front matter is not closed by a `---` line")
        raise build_invalid_item_error(item_id, [problem])
    return MarkdownParts(YamlDocument({}, ""), text)


def render_front_matter(yaml: str, changes: JsonObject, body: str) -> str:
    """Return the document that has the front matter `yaml`, with `changes` applied, and then `body`."""
    from toolcrib.items.parsing.yaml_editing import edit_yaml

    edited_yaml = edit_yaml(yaml, changes) if changes else yaml
    if not edited_yaml:
        return body.removeprefix("\n") if yaml else body
    return f"---\n{edited_yaml}---\n{body if yaml else add_body_separator(body)}"


def add_body_separator(body: str) -> str:
    """Start `body` with the blank line that Prettier requires after front matter."""
    return f"\n{body}" if body and not body.startswith("\n") else body
