"""The request templates in the `config` of an `api` tool. Both validation and the HTTP runner read them."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal
from urllib.parse import urlsplit

from toolcrib.items.tool_types.api_auth import parse_credentials
from toolcrib.json_types import JsonObject

PLACEHOLDER_NAME_REGEX = r"[A-Za-z_][\w.-]*"
# `${NAME}` is a secret and `$$` before a brace is a dollar sign. `{name}`, `{{name}}` and `{+name}` are arguments.
PLACEHOLDER_PATTERN = re.compile(
    rf"\$(?P<dollar>\$)(?=\{{)|\$\{{(?:env:)?(?P<secret>[A-Za-z_]\w*)\}}"
    rf"|\{{(?P<double_brace>\{{)?(?P<path>\+)?(?P<name>{PLACEHOLDER_NAME_REGEX})\}}(?(double_brace)\}})"
)
HTTP_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
SERIALIZATION_STYLES = ("comma", "space", "pipe", "deep", "json", "label", "matrix", "pairs", "file")
# The keys of `config` whose values may contain placeholders.
TEMPLATE_KEYS = ("url_template", "query", "headers", "body")

_JSON_STRING_OR_PLACEHOLDER_REGEX = rf'"(?:[^"\\]|\\.)*"|(?P<unquoted>{PLACEHOLDER_PATTERN.pattern})'
# Matches `{"`, `["`, `[{` or `[[`. A placeholder such as `{name}` does not match.
_JSON_START_REGEX = r'\s*(\{\s*"|\[\s*["{\[])'


def find_url_problem(template: str) -> str | None:
    """Return the reason why `template` is not a valid URL template, or None if it is."""
    if not _has_fixed_origin(template) or not template.isprintable() or template != template.strip():
        return "the URL must start with http:// or https:// and a fixed host"
    url = urlsplit(template)
    if "@" in url.netloc:
        return "a login does not belong in the URL; use `auth`"
    if re.search(r"[{}]", PLACEHOLDER_PATTERN.sub("", f"{url.path}?{url.query}")):
        return "a placeholder is a name in braces, such as {city}; write any other brace as %7B or %7D"
    return None


def list_placeholders(template: Any, kind: Literal["name", "secret"] = "name") -> list[str]:
    """Return the argument names at any depth of `template` or, if `kind` is `secret`, the secret names."""
    if isinstance(template, str):
        return [match[kind] for match in PLACEHOLDER_PATTERN.finditer(template) if match[kind]]
    return [name for child in _get_children(template) for name in list_placeholders(child, kind)]


def iter_template_keys(template: Any) -> Iterator[str]:
    """Yield the object keys at any depth of `template`."""
    if isinstance(template, dict):
        yield from map(str, template)
    for child in _get_children(template):
        yield from iter_template_keys(child)


def list_secret_names(config: JsonObject) -> list[str]:
    """Return the name of each secret that the credentials or the templates of `config` use."""
    credentials = parse_credentials([config.get("auth"), *config.get("schemes", {}).values()])
    names = [name for credential in credentials for name in credential.secret_names]
    names += list_placeholders([config.get(key) for key in (*TEMPLATE_KEYS, "base_url")], "secret")
    return list(dict.fromkeys(names))


def get_content_type(config: JsonObject) -> str:
    """Return the lowercase media type in the Content-Type header of `config`, or "" if it has none."""
    for name, value in config.get("headers", {}).items():
        if name.lower() == "content-type":
            media_type, _, _ = str(value).partition(";")
            return media_type.strip().lower()
    return ""


def parse_body_template(config: JsonObject) -> Any:
    """Return the body template. JSON text is parsed, so that no argument can change the body's structure.

    Raise `ValueError` or `RecursionError` if that text does not parse.
    """
    body = config.get("body")
    if not isinstance(body, str) or PLACEHOLDER_PATTERN.fullmatch(body):
        return body
    if content_type := get_content_type(config):
        is_json = content_type.endswith(("/json", "+json"))
    else:
        is_json = re.match(_JSON_START_REGEX, body) is not None
    if not is_json:
        return body
    return json.loads(re.sub(_JSON_STRING_OR_PLACEHOLDER_REGEX, _quote_placeholder, body))


def _quote_placeholder(match: re.Match[str]) -> str:
    return f'"{match[0]}"' if match["unquoted"] else match[0]


def _has_fixed_origin(template: str) -> bool:
    try:
        url = urlsplit(template)
        has_fixed_host = re.fullmatch(r"[\w.:-]+", url.hostname or "") is not None
        # Reading `port` raises `ValueError` if the port is not a number, such as a placeholder.
        return url.scheme in ("http", "https") and has_fixed_host and url.port != 0
    except ValueError:
        return False


def _get_children(template: Any) -> Iterable[Any]:
    if isinstance(template, dict):
        return template.values()
    return template if isinstance(template, list) else ()
