"""Converts an OpenAPI operation's parameters and body to one flat input schema and the templates that send it."""

import re
from typing import Any

from openapi_pydantic.v3.v3_1 import Parameter

from toolcrib.items.json_schema import build_object_schema
from toolcrib.items.tool_types.api_auth import HEADER_NAME_PATTERN
from toolcrib.items.tool_types.api_templates import PLACEHOLDER_NAME_REGEX
from toolcrib.json_types import JsonObject
from toolcrib.runners.http.media_types import (
    BINARY_MEDIA_TYPE,
    FORM_MEDIA_TYPE,
    JSON_MEDIA_TYPE,
    MULTIPART_MEDIA_TYPE,
    is_json_media_type,
    parse_media_type,
)
from toolcrib.runners.http.openapi_document import DocumentNode
from toolcrib.runners.http.openapi_schemas import SchemaConverter
from toolcrib.toolbox.calls import to_json
from toolcrib.toolbox.schema_summary import list_branches

# OpenAPI ignores the first three as parameters, and the HTTP client sets the others.
_IGNORED_HEADERS = ("accept", "content-type", "authorization", "host", "content-length", "transfer-encoding")
# These map an OpenAPI style to a style of `TemplateRenderer`. `_FIXED_STYLES` applies regardless of `explode`, and
# `_DELIMITED_STYLES` only if `explode` is false.
_FIXED_STYLES = {"deepObject": "deep", "label": "label", "matrix": "matrix"}
_DELIMITED_STYLES = {"form": "comma", "spaceDelimited": "space", "pipeDelimited": "pipe"}
# Substrings of a media type, the most preferred first.
_MEDIA_TYPE_PREFERENCE = (JSON_MEDIA_TYPE, "json", FORM_MEDIA_TYPE, MULTIPART_MEDIA_TYPE)
_STRING_SCHEMA: JsonObject = {"type": "string"}
_FILE_FIELDS = dict.fromkeys(("filename", "text", "base64", "content_type"), _STRING_SCHEMA)
_FILE_SCHEMA = build_object_schema(_FILE_FIELDS, []) | {
    "description": "A file: its filename, and its content as text or base64"
}


class InputBuilder:
    """Collects one operation's parameters and body into an input schema and `request_config`.

    Its methods raise `ValueError` for an operation that cannot become a tool.
    """

    def __init__(self, schema_converter: SchemaConverter, path: str) -> None:
        self._schema_converter = schema_converter
        self._path = path
        self._properties: JsonObject = {}
        self._required_names: list[str] = []
        # The argument for each path parameter.
        self._path_arguments: dict[str, str] = {}
        # The `query`, `headers`, `body` and `styles` of the tool's `config`.
        self.request_config: JsonObject = {}

    def build_input_schema(self) -> JsonObject:
        return build_object_schema(self._properties, self._required_names)

    def build_path_template(self) -> str:
        """Return the path with our placeholders. A parameter that the description omits becomes a required string."""

        def convert_placeholder(match: re.Match[str]) -> str:
            name = match[1].strip("+*")
            if name not in self._path_arguments:
                self._path_arguments[name] = self._add_argument(name, "path", _STRING_SCHEMA, is_required=True)
            # `{+name}`, `{name+}` and `{name*}` each stand for several path segments.
            keeps_slashes = name != match[1]
            return f"{{+{self._path_arguments[name]}}}" if keeps_slashes else f"{{{self._path_arguments[name]}}}"

        # A dollar sign before a placeholder would turn it into a secret.
        return re.sub(r"\{([^{}]+)\}", convert_placeholder, self._path).replace("${", "$${")

    def add_parameter(self, node: DocumentNode) -> None:
        parameter = Parameter.model_validate(node.omit_keys("schema", "content", "examples"))
        name = parameter.name
        location = parameter.param_in.value
        if location == "header" and name.lower() in _IGNORED_HEADERS:
            return
        if location in ("header", "cookie") and not HEADER_NAME_PATTERN.fullmatch(name):
            raise ValueError(f"{name!r} cannot be the name of a {location}")
        # Skip a path parameter that has no placeholder, such as `{id}` or `{+id}`, in the path.
        if location == "path" and not re.search(rf"\{{\+?{re.escape(name)}[+*]?\}}", self._path):
            return

        # A parameter has either a schema, or a schema under one media type.
        media_type, schema_owner = "", node
        if content := node.get_child("content").list_members():
            media_type, media_node = content[0]
            schema_owner = media_node.dereference()
        schema = self._schema_converter.convert_schema(schema_owner.get_child("schema"))
        if parameter.description:
            schema["description"] = parameter.description.strip()

        argument = self._add_argument(name, location, schema, is_required=parameter.required or location == "path")
        if "json" in media_type:
            self._set_style(argument, "json")
        else:
            self._set_style(argument, self._convert_style(parameter.style, parameter.explode, location, schema))
        self._add_parameter_template(name, location, argument)

    def add_body(self, node: DocumentNode) -> None:
        content = node.get_child("content").list_members()
        if not content:
            return
        content_type, media_node = min(content, key=lambda member: _rank_media_type(member[0]))
        media_node = media_node.dereference()
        media_type = parse_media_type(content_type)
        is_required = node.get_child("required").data is True
        schema = self._schema_converter.convert_schema(media_node.get_child("schema"))
        flat_schema = self._schema_converter.flatten_schema(schema)
        # A range such as `*/*` cannot be sent as a `Content-Type`.
        if "*" in media_type:
            content_type = media_type = BINARY_MEDIA_TYPE if self._is_file_schema(flat_schema) else JSON_MEDIA_TYPE
        self.request_config.setdefault("headers", {})["Content-Type"] = content_type

        is_json = is_json_media_type(media_type)
        if is_json or media_type in (FORM_MEDIA_TYPE, MULTIPART_MEDIA_TYPE):
            if _can_inline_fields(flat_schema, is_required=is_required, is_json=is_json):
                self._add_body_fields(flat_schema, media_type, media_node.get_child("encoding"))
            else:
                self._add_body_argument(schema, is_required=is_required)
        elif not media_type.startswith("text/") and (not flat_schema or self._is_file_schema(flat_schema)):
            self._add_body_argument(_FILE_SCHEMA, is_required=is_required, style="file")
        else:
            text_schema = _STRING_SCHEMA | {"description": f"The whole body, as {media_type}"}
            self._add_body_argument(text_schema, is_required=is_required)

    def _add_parameter_template(self, name: str, location: str, argument: str) -> None:
        placeholder = f"{{{argument}}}"
        if location == "path":
            self._path_arguments[name] = argument
        elif location == "query":
            self.request_config.setdefault("query", {})[name] = placeholder
        elif location == "cookie":
            headers = self.request_config.setdefault("headers", {})
            cookie = f"{name}={placeholder}"
            headers["Cookie"] = f"{headers['Cookie']}; {cookie}" if "Cookie" in headers else cookie
        else:
            self.request_config.setdefault("headers", {})[name] = placeholder

    def _add_body_argument(self, schema: JsonObject, *, is_required: bool, style: str = "") -> None:
        argument = self._add_argument("body", "body", schema, is_required=is_required)
        self._set_style(argument, style)
        self.request_config["body"] = f"{{{argument}}}"

    def _add_body_fields(self, body_schema: JsonObject, media_type: str, encodings: DocumentNode) -> None:
        body_template = self.request_config["body"] = {}
        for name, field_schema in body_schema["properties"].items():
            style, schema = "", field_schema
            if media_type == FORM_MEDIA_TYPE:
                encoding = encodings.get_child(name)
                explode = encoding.get_child("explode").data
                style = self._convert_style(encoding.get_child("style").data, explode, "query", field_schema)
            elif media_type == MULTIPART_MEDIA_TYPE and self._is_file_schema(field_schema):
                style, schema = "file", _FILE_SCHEMA
            elif media_type == MULTIPART_MEDIA_TYPE and self._is_file_array_schema(field_schema):
                style, schema = "file", {"type": "array", "items": _FILE_SCHEMA}
            argument = self._add_argument(name, "body", schema, is_required=name in body_schema.get("required", ()))
            self._set_style(argument, style)
            body_template[name] = f"{{{argument}}}"

    def _add_argument(self, name: str, location: str, schema: JsonObject, *, is_required: bool) -> str:
        """Return the argument's name, which is `name` unless that is taken or is not valid in a placeholder."""
        argument = name
        if not re.fullmatch(PLACEHOLDER_NAME_REGEX, argument):
            argument = re.sub(r"\W+", "_", argument).strip("_")
        if not re.fullmatch(PLACEHOLDER_NAME_REGEX, argument):
            argument = f"{location}_{argument}"
        while argument in self._properties:
            argument += f"_{location}"
        schema = dict(schema)
        # The pipeline would apply a default, and an update would then overwrite a field that the caller omitted.
        if (default := schema.pop("default", None)) is not None:
            schema["description"] = f"Default {to_json(default)}. {schema.get('description', '')}".strip()
        self._properties[argument] = schema
        if is_required:
            self._required_names.append(argument)
        return argument

    def _set_style(self, argument: str, style: str) -> None:
        if style:
            self.request_config.setdefault("styles", {})[argument] = style

    def _convert_style(self, style: Any, explode: Any, location: str, schema: JsonObject) -> str:
        """Return our style for OpenAPI's `style` and `explode`, or an empty string for the default of `location`."""
        default_style = "form" if location == "query" else "simple"
        style = str(style or default_style)
        if style in _FIXED_STYLES:
            return _FIXED_STYLES[style]
        if explode is None:
            explode = style == "form"
        if not explode:
            return _DELIMITED_STYLES.get(style, "") if location == "query" else ""
        branches = self._list_branches(schema)
        is_object = any(branch.get("type") == "object" or "properties" in branch for branch in branches)
        return "pairs" if is_object else ""

    def _is_file_schema(self, schema: Any) -> bool:
        return any(branch.get("format") == "binary" for branch in self._list_branches(schema))

    def _is_file_array_schema(self, schema: Any) -> bool:
        return any(self._is_file_schema(branch.get("items")) for branch in self._list_branches(schema))

    def _list_branches(self, schema: Any) -> list[JsonObject]:
        return list_branches(schema, {"$defs": self._schema_converter.definitions})


def _rank_media_type(content_type: str) -> int:
    """Return a lower number for a more preferred media type."""
    ranks = (rank for rank, substring in enumerate(_MEDIA_TYPE_PREFERENCE) if substring in content_type.lower())
    return next(ranks, len(_MEDIA_TYPE_PREFERENCE))


def _can_inline_fields(body_schema: JsonObject, *, is_required: bool, is_json: bool) -> bool:
    """Return True if the body's fields can be the tool's own arguments without excluding any valid body."""
    if not body_schema.get("properties") or body_schema.get("type", "object") != "object" or "anyOf" in body_schema:
        return False
    required_names = set(body_schema.get("required", ()))
    allows_other_fields = body_schema.get("additionalProperties", False) is not False
    if allows_other_fields or not required_names <= body_schema["properties"].keys():
        return False
    # Required arguments would make it impossible to omit an optional JSON body.
    return is_required or not is_json or not required_names
