"""The `api` tool type: one HTTP request, or the operations of an imported OpenAPI description."""

from collections.abc import Iterator

from toolcrib.items.json_schema import FieldProblem
from toolcrib.items.tool_types.api_auth import HEADER_NAME_PATTERN, parse_credentials
from toolcrib.items.tool_types.api_templates import (
    HTTP_METHODS,
    PLACEHOLDER_PATTERN,
    SERIALIZATION_STYLES,
    TEMPLATE_KEYS,
    find_url_problem,
    iter_template_keys,
    list_placeholders,
    parse_body_template,
)
from toolcrib.items.tool_types.spec import ToolTypeSpec
from toolcrib.json_types import JsonObject
from toolcrib.secrets.classifier import is_secret_name, is_secret_value

# The HTTP client sets these headers.
_RESERVED_HEADERS = ("host", "content-length", "transfer-encoding")

_REQUEST_PROPERTIES: JsonObject = {
    "method": {"enum": list(HTTP_METHODS)},
    "url_template": {"type": "string", "description": "{name} is an argument, and ${NAME} a secret"},
    "query": {"type": "object", "description": "More query parameters"},
    "headers": {"type": "object", "additionalProperties": {"type": ["string", "number", "boolean"]}},
    "body": {"description": "JSON, unless the Content-Type header says otherwise"},
    "styles": {"type": "object", "additionalProperties": {"enum": list(SERIALIZATION_STYLES)}},
    "auth": {"description": "Such as {type: bearer, secret: MY_TOKEN}; the types are bearer, basic and api_key"},
    "timeout": {"type": "number", "exclusiveMinimum": 0},
    "retries": {"type": "integer", "minimum": 0, "maximum": 10},
}
_IMPORTED_API_PROPERTIES: JsonObject = {
    "base_url": {"type": "string", "description": "The base URL of an imported API"},
    "operations": {"type": "string", "description": "The file that contains an imported API's operations"},
    "schemes": {"type": "object", "description": "An imported API's security schemes, each in the form of auth"},
}
_CONFIG_SCHEMA: JsonObject = {
    "if": {"required": ["operations"]},
    "then": {"required": ["base_url"]},
    "else": {"required": ["method", "url_template"]},
    "properties": _REQUEST_PROPERTIES | _IMPORTED_API_PROPERTIES,
}


def _validate_manifest(manifest: JsonObject, argument_schema: JsonObject) -> Iterator[FieldProblem]:
    """Yield the problems that `_CONFIG_SCHEMA` cannot express. `manifest` may violate that schema too."""
    config = manifest["config"]
    for key in sorted(config.keys() - _CONFIG_SCHEMA["properties"].keys()):
        yield FieldProblem(("config", key), f"config.{key} is not known; the keys are {', '.join(_REQUEST_PROPERTIES)}")
    for key in ("url_template", "base_url"):
        if isinstance(config.get(key), str) and (message := find_url_problem(config[key])):
            yield FieldProblem(("config", key), message)
    if "auth" in manifest:
        yield FieldProblem(("auth",), "`auth` belongs under `config`")
    yield from _find_auth_problems(config)
    if isinstance(config.get("headers", {}), dict):
        yield from _find_header_problems(config.get("headers", {}))
        yield from _find_template_key_problems(config)
    parameters = argument_schema.get("properties")
    yield from _find_placeholder_problems(config, parameters if isinstance(parameters, dict) else {})


def _find_auth_problems(config: JsonObject) -> Iterator[FieldProblem]:
    auth_by_path: dict[tuple[str, ...], object] = {("auth",): config.get("auth")}
    if isinstance(config.get("schemes"), dict):
        auth_by_path |= {("schemes", name): auth for name, auth in config["schemes"].items()}
    for path, auth in auth_by_path.items():
        try:
            parse_credentials(auth)
        except ValueError as error:
            yield FieldProblem(("config", *path), f"{'.'.join(path)}: {error}")


def _find_header_problems(headers: JsonObject) -> Iterator[FieldProblem]:
    for name, value in headers.items():
        path = ("config", "headers", name)
        if not HEADER_NAME_PATTERN.fullmatch(name) or name.lower() in _RESERVED_HEADERS:
            yield FieldProblem(path, f"{name!r} is not a header that a tool can set")
        elif name.lower() == "content-type" and list_placeholders(value):
            yield FieldProblem(path, "Content-Type decides how the body is encoded, so it must be fixed")
        elif is_secret_name(name) and is_secret_value(name, str(value)) and not PLACEHOLDER_PATTERN.search(str(value)):
            hint = "put the secret in .env and write ${NAME} for it, or use `auth`"
            yield FieldProblem(path, f"{name} would be committed, published and sent as written; {hint}")


def _find_template_key_problems(config: JsonObject) -> Iterator[FieldProblem]:
    try:
        templates = {"query": config.get("query"), "body": parse_body_template(config)}
        for config_key, template in templates.items():
            for key in filter(PLACEHOLDER_PATTERN.search, iter_template_keys(template)):
                message = f"the key {key} would be sent as written: only values are filled in"
                yield FieldProblem(("config", config_key), message)
    except (ValueError, RecursionError) as error:
        message = f"the body is not JSON ({error}); write it as a mapping, or set a Content-Type"
        yield FieldProblem(("config", "body"), message)


def _find_placeholder_problems(config: JsonObject, parameters: JsonObject) -> Iterator[FieldProblem]:
    for key in TEMPLATE_KEYS:
        for name in list_placeholders(config.get(key)):
            if name not in parameters:
                hint = f"; to send the braces themselves, write {{ {name} }}" if key == "body" else ""
                yield FieldProblem(("config", key), f"the placeholder {{{name}}} is not a parameter{hint}")
        for name in set(list_placeholders(config.get(key), "secret")) & set(parameters):
            hint = f"write {{{name}}} for the parameter, or $${{{name}}} to put a dollar sign before it"
            yield FieldProblem(("config", key), f"${{{name}}} would be a secret; {hint}")
    if "body" in config:
        used_names = list_placeholders([config.get(key) for key in TEMPLATE_KEYS])
        for name in parameters:
            if name not in used_names:
                message = f"the parameter {name} would not be sent: put {{{name}}} in a template"
                yield FieldProblem(("config", "body"), message)


SPEC = ToolTypeSpec(
    config_schema=_CONFIG_SCHEMA,
    validate_manifest=_validate_manifest,
    requires_description=True,
    allowed_executors=("http_client",),
    get_default_executor=lambda item: "http_client",
    runner="toolcrib.runners.http.runner:ApiRunner",
    has_child_tools=True,
)
