"""Renders request templates. Each value is encoded for its position in one pass, so it can only be data."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, unquote

from toolcrib.errors import CribError, ErrorCode
from toolcrib.items.tool_types.api_templates import PLACEHOLDER_PATTERN, list_placeholders
from toolcrib.json_types import JsonObject
from toolcrib.toolbox.calls import stringify_value, to_json

# The value of a template whose argument was omitted. Its key or list element is then omitted too.
_OMITTED: Any = object()
# A separating comma is not encoded, so that a server can tell it from a comma inside a value.
_SEPARATORS_BY_STYLE = {"comma": ",", "space": "%20", "pipe": "%7C"}

type _Encoder = Callable[[str], str]


def percent_encode(text: str) -> str:
    return quote(text, safe="")


@dataclass(frozen=True)
class TemplateRenderer:
    arguments: JsonObject
    secrets: Mapping[str, str] = field(default_factory=dict)
    # The serialization style of each argument that does not use the default for its position.
    styles: Mapping[str, str] = field(default_factory=dict)

    def render_url(self, template: str, query: JsonObject) -> str:
        base_template, _, query_template = template.partition("#")[0].partition("?")
        pairs = [*self.render_query_string(query_template), *self.render_fields(query)]
        url = "/".join(self._render_path_segment(segment) for segment in base_template.split("/"))
        return f"{url}?{'&'.join(pairs)}" if pairs else url

    def render_query_string(self, template: str) -> Iterator[str]:
        """Yield the encoded pairs of a template such as `a={a}&b=fixed`, whose literal text is already encoded."""
        for pair_template in filter(None, template.split("&")):
            key, _, value_template = pair_template.partition("=")
            if _get_sole_placeholder(value_template) and not list_placeholders(key):
                yield from self.render_fields({unquote(key): value_template})
            elif self.can_render(pair_template):
                yield self.render_text(pair_template, percent_encode)

    def render_fields(self, fields: JsonObject) -> Iterator[str]:
        """Yield the encoded pairs of a query or a form. A list repeats its key; only a style lets a value add keys."""
        for key, template in fields.items():
            yield from serialize_field(key, self.render_value(template), self.get_style(template))

    def render_header(self, name: str, template: str) -> str | None:
        """Return the header's value, or None if its arguments were omitted."""
        if name.lower() == "cookie":
            cookie_templates = [cookie.strip() for cookie in template.split(";")]
            cookies = [
                self.render_text(cookie, _encode_cookie_value) for cookie in cookie_templates if self.can_render(cookie)
            ]
            return "; ".join(cookies) or None
        return self.render_text(template).strip(" \t") if self.can_render(template) else None

    def render_value(self, template: Any) -> Any:
        """Return a JSON value. A string that is exactly one placeholder takes its argument's type."""
        if isinstance(template, dict):
            members = {key: self.render_value(member) for key, member in template.items()}
            return {key: member for key, member in members.items() if member is not _OMITTED}
        if isinstance(template, list):
            return [element for element in map(self.render_value, template) if element is not _OMITTED]
        if name := _get_sole_placeholder(template):
            return self.arguments.get(name, _OMITTED)
        if not isinstance(template, str):
            return template
        return self.render_text(template) if self.can_render(template) else _OMITTED

    def render_text(self, template: str, encode: _Encoder = str) -> str:
        return PLACEHOLDER_PATTERN.sub(lambda match: self._render_placeholder(match, encode), template)

    def can_render(self, template: str) -> bool:
        """Return True if `template` has all its arguments. Raise if it has only some, so that none is dropped."""
        names = list_placeholders(template)
        missing_names = [name for name in names if self.arguments.get(name) is None]
        if missing_names and len(missing_names) < len(names):
            raise _build_missing_argument_error(missing_names[0])
        return not missing_names

    def get_style(self, template: Any) -> str:
        name = _get_sole_placeholder(template)
        return self.styles.get(name, "") if name else ""

    def _render_path_segment(self, template: str) -> str:
        segment = self.render_text(template, percent_encode)
        names = list_placeholders(template)
        # The HTTP client would resolve `.` or `..` to another path. So would a server that first decodes `%2F` and
        # `%5C`, the slash and the backslash.
        has_dot_segment = not {".", ".."}.isdisjoint(re.split("/|%2F|%5C", segment))
        if names and (has_dot_segment or "" in segment.split("/")):
            message = f"{names[0]} would change the path: it cannot be empty, `.` or `..`, or contain such a segment"
            raise CribError(ErrorCode.INVALID, message, "pass the plain name or id")
        return segment

    def _render_placeholder(self, match: re.Match[str], encode: _Encoder) -> str:
        if match["dollar"]:
            return "$"
        name = match["name"]
        value = self.arguments.get(name) if name else self.secrets[match["secret"]]
        if value is None:
            raise _build_missing_argument_error(name)
        # `{+name}` keeps its slashes. So does a secret, because the secret of a webhook is a path.
        if match["path"] or not name:
            return "/".join(map(encode, stringify_value(value).split("/")))
        return _serialize_inline(name, value, self.styles.get(name, ""), encode)


def serialize_field(key: str, value: Any, style: str) -> Iterator[str]:
    """Yield the encoded `key=value` pairs of one query or form field.

    `style` is `json`, a separator (`comma`, `space` or `pipe`), `deep` (`key[a]=1`), `pairs` (`a=1`, without `key`), or
    empty, which repeats `key` for each element of a list.
    """
    if value is None or value is _OMITTED:
        return
    if style == "json":
        yield _format_pair(key, [to_json(value)])
    elif style in _SEPARATORS_BY_STYLE:
        if elements := _flatten_value(value):
            yield _format_pair(key, elements, _SEPARATORS_BY_STYLE[style])
    elif style == "deep" and isinstance(value, dict | list):
        members = value.items() if isinstance(value, dict) else enumerate(value)
        for subscript, member in members:
            yield from serialize_field(f"{key}[{subscript}]", member, style)
    elif style == "pairs" and isinstance(value, dict):
        for member_key, member in value.items():
            yield from serialize_field(member_key, member, "")
    else:
        for element in value if isinstance(value, list) else [value]:
            if element is not None:
                yield _format_pair(key, [element])


def _serialize_inline(name: str, value: Any, style: str, encode: _Encoder) -> str:
    """Return `value` as the text of one placeholder in a path, a header or a longer string."""
    if style == "json":
        return encode(to_json(value))
    if style == "pairs" and isinstance(value, dict):
        return ",".join(f"{encode(key)}={encode(stringify_value(member))}" for key, member in value.items())
    prefix = {"label": ".", "matrix": f";{name}="}.get(style, "")
    return prefix + ",".join(encode(stringify_value(element)) for element in _flatten_value(value))


def _flatten_value(value: Any) -> list[Any]:
    """Return an object's keys and values alternately, a list's elements, or a scalar alone."""
    if isinstance(value, dict):
        return [part for pair in value.items() for part in pair]
    return value if isinstance(value, list) else [value]


def _format_pair(key: str, elements: list[Any], separator: str = "") -> str:
    return f"{percent_encode(key)}={separator.join(percent_encode(stringify_value(element)) for element in elements)}"


def _get_sole_placeholder(template: Any) -> str | None:
    """Return the argument's name if `template` consists of exactly one argument placeholder."""
    if isinstance(template, str) and (match := PLACEHOLDER_PATTERN.fullmatch(template)):
        return match["name"]
    return None


def _encode_cookie_value(text: str) -> str:
    return quote(text, safe="!#$&'()*+-./:<=>?@[]^_`{|}~")


def _build_missing_argument_error(name: str) -> CribError:
    return CribError(ErrorCode.INVALID, f"the request cannot be made without {name}", f"pass {name} too")
