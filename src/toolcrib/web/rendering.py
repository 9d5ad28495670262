"""The template environment and its filters. Every value is escaped, so that it is displayed as text."""

from typing import Any
from urllib.parse import quote, urlencode

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexers import get_lexer_by_name
from starlette.responses import HTMLResponse

from toolcrib.formatting import format_timestamp, truncate_text
from toolcrib.items.rendering import escape_unprintable
from toolcrib.toolbox.calls import to_json
from toolcrib.toolbox.schema_summary import shorten_text
from toolcrib.trust.decisions import SKILL_LABEL, USER_WIDE
from toolcrib.version import VERSION

_MAX_DISPLAYED_LENGTH = 200_000
# A lexer's running time can be far worse than linear.
_MAX_HIGHLIGHTED_LENGTH = 20_000
_LEXER_BY_EXTENSION = {"py": "python", "sh": "bash", "js": "javascript", "yaml": "yaml", "yml": "yaml", "json": "json"}
# Any other state has the CSS class `bad`.
_STATES_BY_CSS_CLASS = {
    "good": ("ok", "verified", "ready", "completed", "published", "approved"),
    "busy": ("running", "working", "assigned", "bidding"),
    "plain": ("idle", "cancelled", "withdrawn", "low", "medium", "unlisted"),
    "warn": ("approval_required", "needs_approval", "awaiting_approval", "changed", "unsigned", "untrusted", "high"),
}
_MILLISECONDS_BY_UNIT = {"h": 3_600_000, "min": 60_000, "s": 1000}
_MAX_FRACTIONAL_MILLISECONDS = 100


def render_template(name: str, /, **variables: Any) -> HTMLResponse:
    # A file name need not be UTF-8.
    return HTMLResponse(_environment.get_template(name).render(variables).encode(errors="backslashreplace"))


def build_item_url(item_id: str, item_type: str = "tool") -> str:
    return f"/items/{item_type}/{quote(item_id, safe='', errors='replace')}"


def build_url(path: str, **parameters: Any) -> str:
    """Return `path` with a query of the non-empty `parameters`."""
    query = urlencode({name: value for name, value in parameters.items() if value})
    return f"{path}?{query}" if query else path


def _finalize_value(value: Any) -> Any:
    """Escape control and bidirectional characters in each rendered value. They could disguise a tool's source."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return escape_unprintable(value.replace("\r\n", "\n"))
    return "" if value is None else value


def _highlight_code(text: str, file_name: str) -> str:
    omitted_count = len(text) - _MAX_DISPLAYED_LENGTH
    if omitted_count > 0:
        return f"{truncate_text(text, _MAX_DISPLAYED_LENGTH)}\n… and {omitted_count:,} more characters"
    lexer_name = _LEXER_BY_EXTENSION.get(file_name.rpartition(".")[2])
    if lexer_name is None or len(text) > _MAX_HIGHLIGHTED_LENGTH:
        return text
    return Markup(highlight(_finalize_value(text), get_lexer_by_name(lexer_name), HtmlFormatter(nowrap=True)))


def _format_json(value: Any) -> str:
    """Return a string unchanged, and any other `value` as indented JSON."""
    if isinstance(value, str):
        return value
    try:
        return msgspec.json.format(to_json(value))
    except UnicodeError:
        return ascii(value)


def _format_backticks(text: str) -> Markup:
    """Wrap each span between backticks in `<code>`. If a backtick is unpaired, wrap none."""
    text = _finalize_value(text)
    if text.count("`") % 2 == 1:
        return Markup.escape(text)
    code_template = Markup("<code>{}</code>")
    spans = [code_template.format(span) if index % 2 == 1 else span for index, span in enumerate(text.split("`"))]
    return Markup("").join(spans)


def _format_duration(milliseconds: float) -> str:
    for unit, unit_milliseconds in _MILLISECONDS_BY_UNIT.items():
        if milliseconds >= unit_milliseconds:
            return f"{milliseconds / unit_milliseconds:,.1f} {unit}"
    return f"{milliseconds:.1f} ms" if milliseconds < _MAX_FRACTIONAL_MILLISECONDS else f"{milliseconds:.0f} ms"


def _format_number(number: int) -> str:
    return f"{number:,}"


def _format_count(count: int, noun: str) -> str:
    """Return `count` with its `noun`. Unlike `formatting.format_count`, this separates thousands."""
    return f"{count} {noun}" if count == 1 else f"{count:,} {noun}s"


def _get_state_class(state: str) -> str:
    return next((css_class for css_class, states in _STATES_BY_CSS_CLASS.items() if state in states), "bad")


_environment = Environment(
    loader=PackageLoader("toolcrib.web"),
    autoescape=True,
    auto_reload=False,
    finalize=_finalize_value,
    trim_blocks=True,
    lstrip_blocks=True,
    # No type checker reads the templates, so a renamed attribute must fail instead of rendering as nothing.
    undefined=StrictUndefined,
)
_environment.globals.update(
    build_url=build_url, build_item_url=build_item_url, VERSION=VERSION, USER_WIDE=USER_WIDE, SKILL_LABEL=SKILL_LABEL
)
_environment.filters.update(
    format_backticks=_format_backticks,
    format_count=_format_count,
    format_duration=_format_duration,
    format_json=_format_json,
    format_number=_format_number,
    format_timestamp=format_timestamp,
    get_state_class=_get_state_class,
    highlight_code=_highlight_code,
    shorten_text=shorten_text,
)
