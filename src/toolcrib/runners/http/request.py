"""Builds one HTTP request from a tool's `config`, its arguments and its secrets. It does no I/O."""

import base64
import html
import mimetypes
import re
from collections.abc import Iterator, MutableMapping
from typing import Any, NamedTuple
from urllib.parse import unquote

import httpx2

from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import truncate_text
from toolcrib.items.models import Item
from toolcrib.items.tool_types.api_auth import ApiCredential, parse_credentials
from toolcrib.items.tool_types.api_templates import (
    TEMPLATE_KEYS,
    get_content_type,
    list_placeholders,
    parse_body_template,
)
from toolcrib.json_types import JsonObject
from toolcrib.runners.http.media_types import (
    BINARY_MEDIA_TYPE,
    FORM_MEDIA_TYPE,
    JSON_MEDIA_TYPE,
    MULTIPART_MEDIA_TYPE,
    is_json_media_type,
)
from toolcrib.runners.http.templates import TemplateRenderer, percent_encode, serialize_field
from toolcrib.toolbox.calls import stringify_value, to_json
from toolcrib.version import VERSION

# These are also the only headers that follow a redirect to another origin.
DEFAULT_HEADERS = {
    "User-Agent": f"toolcrib/{VERSION}",
    "Accept": "application/json, */*;q=0.8",
    "Accept-Encoding": "gzip, deflate",
}
_METHODS_WITH_BODY = ("POST", "PUT", "PATCH")
# Every control character except the tab.
_HEADER_CONTROL_PATTERN = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


class _BodyPart(NamedTuple):
    """A multipart field or a file, in the tuple form that httpx2 takes."""

    file_name: str | None
    content: bytes
    media_type: str | None


def build_request(tool: Item, arguments: JsonObject, secrets: MutableMapping[str, str]) -> httpx2.Request:
    """Return the request. Each encoded form of a secret is added to `secrets`, so that it is masked too."""
    _reject_unknown_arguments(tool, arguments)
    config = _add_unreferenced_parameters(tool)
    credentials = _select_credentials(tool, secrets)
    renderer = TemplateRenderer(arguments, secrets, config.get("styles", {}))
    headers = httpx2.Headers(DEFAULT_HEADERS, encoding="utf-8")
    for name, template in config.get("headers", {}).items():
        if (value := renderer.render_header(name, stringify_value(template))) is not None:
            _set_header(headers, name, value)
    url = httpx2.URL(renderer.render_url(config["url_template"], config.get("query", {})))
    for credential in credentials:
        url = _apply_credential(credential, url, headers, secrets)
    body_options = _build_body_options(config, renderer, headers)
    return httpx2.Request(config["method"], url, headers=headers, **body_options)


def format_basic_secret_name(credential: ApiCredential) -> str:
    """Return the name under which the base64 form of a basic credential is masked."""
    return f"{credential.secret} login"


def _reject_unknown_arguments(tool: Item, arguments: JsonObject) -> None:
    parameters = tool.schema.get("properties", {})
    for name in arguments:
        if name not in parameters:
            hint = f"its parameters are: {', '.join(parameters) or 'none'}"
            raise CribError(ErrorCode.INVALID, f"{tool.id} has no parameter {truncate_text(name)}", hint)


def _add_unreferenced_parameters(tool: Item) -> JsonObject:
    """Return the config with each parameter that no template names added to the body or, without one, the query."""
    config = tool.config
    referenced_names = set(list_placeholders([config.get(key) for key in TEMPLATE_KEYS]))
    fields = {name: f"{{{name}}}" for name in tool.schema.get("properties", {}) if name not in referenced_names}
    if not fields:
        return config
    key = "body" if config["method"] in _METHODS_WITH_BODY else "query"
    return config | {key: fields | config.get(key, {})}


def _select_credentials(tool: Item, secrets: MutableMapping[str, str]) -> list[ApiCredential]:
    """Return the credentials to send, or raise `missing_secret`.

    They are those of `config.auth` and, for an imported operation, of the first `security` alternative whose secrets
    are all set.
    """
    config = tool.config
    template_secret_names = list_placeholders([config.get(key) for key in TEMPLATE_KEYS], "secret")
    unmet_requirements = []
    for alternative in tool.manifest.security or [[]]:
        credentials = parse_credentials([config.get("auth"), *alternative])
        credential_secret_names = [name for credential in credentials for name in credential.secret_names]
        missing_names = [name for name in (*template_secret_names, *credential_secret_names) if not secrets.get(name)]
        if not missing_names:
            return credentials
        unmet_requirements.append(" and ".join(dict.fromkeys(missing_names)))
    message = f"{tool.id} needs the secret {', or '.join(dict.fromkeys(unmet_requirements))}, which is not set"
    hint = "ask the user to put it in the environment, or in the project's .env"
    raise CribError(ErrorCode.MISSING_SECRET, message, hint)


def _apply_credential(
    credential: ApiCredential, url: httpx2.URL, headers: httpx2.Headers, secrets: MutableMapping[str, str]
) -> httpx2.URL:
    """Add `credential` to `headers` or to the query, and return the resulting URL."""
    value = credential.prefix + _encode_credential(credential, secrets)
    if credential.location == "query":
        # The other pairs keep their encoding, but none of them may replace the credential.
        pairs = [
            pair
            for pair in url.query.decode().split("&")
            if pair and unquote(pair.partition("=")[0]) != credential.name
        ]
        pairs.append(f"{percent_encode(credential.name)}={percent_encode(value)}")
        return url.copy_with(query="&".join(pairs).encode())
    if credential.location == "cookie":
        _set_header(headers, "Cookie", "; ".join([f"{credential.name}={value}", *headers.get_list("Cookie")]))
    else:
        _set_header(headers, credential.name, value)
    return url


def _encode_credential(credential: ApiCredential, secrets: MutableMapping[str, str]) -> str:
    """Return the value to send, and store it in `secrets` so that it is masked in that form."""
    secret = secrets[credential.secret]
    if not credential.is_basic:
        # A file or a paste often leaves a line break after a token.
        token = secrets[credential.secret] = secret.strip()
        return token
    user = secrets[credential.user_secret] if credential.user_secret else credential.user
    if user is not None:
        user_and_password = f"{user}:{secret}"
    elif ":" in secret:
        user_and_password = secret
    else:
        user_and_password = f"{secret}:"
    encoded = secrets[format_basic_secret_name(credential)] = base64.b64encode(user_and_password.encode()).decode()
    return encoded


def _set_header(headers: httpx2.Headers, name: str, value: str) -> None:
    if _HEADER_CONTROL_PATTERN.search(value):
        message = f"the header {name} cannot hold a line break or a control character"
        raise CribError(ErrorCode.INVALID, message, "pass a value that is one line")
    headers[name] = value


def _build_body_options(config: JsonObject, renderer: TemplateRenderer, headers: httpx2.Headers) -> dict[str, Any]:
    """Return the body's keyword arguments for `httpx2.Request`, and set the matching `Content-Type` in `headers`."""
    template = parse_body_template(config)
    if template is None:
        return {}
    if isinstance(template, str) and not renderer.can_render(template):
        headers.pop("Content-Type", None)
        return {}
    media_type = get_content_type(config)
    value = renderer.render_value(template)
    if renderer.get_style(template) == "file":
        return {"content": _parse_file_argument("body", value).content}
    if media_type == MULTIPART_MEDIA_TYPE and isinstance(value, dict):
        # The HTTP client sets this header, with the boundary that it chooses.
        del headers["Content-Type"]
        return {"files": list(_build_multipart_fields(template, value, renderer))}
    if media_type == FORM_MEDIA_TYPE and (isinstance(value, dict) or isinstance(template, str)):
        return {"content": _encode_form(template, value, renderer)}
    if not isinstance(value, str) or is_json_media_type(media_type):
        headers.setdefault("Content-Type", JSON_MEDIA_TYPE)
        return {"content": to_json(value)}
    headers.setdefault("Content-Type", "text/plain; charset=utf-8")
    # Arguments inside markup are escaped. A template without markup passes the whole document unchanged.
    is_markup = media_type.endswith(("xml", "html")) and "<" in template
    return {"content": renderer.render_text(template, html.escape) if is_markup else value}


def _encode_form(template: Any, value: Any, renderer: TemplateRenderer) -> str:
    if isinstance(template, dict):
        return "&".join(renderer.render_fields(template))
    if isinstance(value, dict):
        # The template is one placeholder, and its argument holds the fields.
        return "&".join(serialize_field("", value, "pairs"))
    if "=" in template:
        return "&".join(renderer.render_query_string(template))
    return renderer.render_text(template, percent_encode)


def _build_multipart_fields(
    template: Any, fields: JsonObject, renderer: TemplateRenderer
) -> Iterator[tuple[str, _BodyPart]]:
    for key, value in fields.items():
        is_file = isinstance(template, dict) and renderer.get_style(template[key]) == "file"
        for element in value if isinstance(value, list) else [value]:
            if element is None:
                continue
            if is_file:
                yield key, _parse_file_argument(key, element)
            else:
                media_type = JSON_MEDIA_TYPE if isinstance(element, dict | list) else None
                yield key, _BodyPart(None, stringify_value(element).encode(), media_type)


def _parse_file_argument(key: str, argument: Any) -> _BodyPart:
    """Return the file that `argument` contains. No path is ever read."""
    fields = argument if isinstance(argument, dict) else {"text": stringify_value(argument)}
    try:
        content = base64.b64decode(fields["base64"], validate=True) if "base64" in fields else fields["text"].encode()
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        hint = 'pass {"filename": "a.txt", "text": "..."}, or "base64" instead of "text"'
        raise CribError(ErrorCode.INVALID, f"{key} is not a file's content", hint) from error
    file_name = str(fields.get("filename", key))
    media_type = str(fields.get("content_type") or mimetypes.guess_type(file_name)[0] or BINARY_MEDIA_TYPE)
    if not media_type.isprintable():
        raise CribError(ErrorCode.INVALID, f"the content_type of {key} is not one line", "pass one such as image/png")
    return _BodyPart(file_name, content, media_type)
