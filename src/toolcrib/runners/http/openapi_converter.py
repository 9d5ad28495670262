"""Converts an OpenAPI description to the operations and security schemes of one item. It writes nothing."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import urljoin

from openapi_pydantic.v3.v3_1 import Operation, SecurityScheme, Server
from pydantic import ValidationError

from toolcrib.formatting import truncate_text
from toolcrib.items.manifests.fields import normalize_list
from toolcrib.items.tool_types import api
from toolcrib.items.tool_types.api_auth import HEADER_NAME_PATTERN, parse_credentials
from toolcrib.items.tool_types.api_templates import HTTP_METHODS, find_url_problem
from toolcrib.json_types import JsonObject
from toolcrib.runners.http.openapi_document import DocumentNode
from toolcrib.runners.http.openapi_inputs import InputBuilder
from toolcrib.runners.http.openapi_schemas import SchemaConverter
from toolcrib.runners.http.operations import ApiOperation

_READ_ONLY_METHODS = ("GET", "HEAD", "OPTIONS", "QUERY")
_PATH_ITEM_METHODS = (*HTTP_METHODS, "QUERY", "TRACE")
_UNSUPPORTED_METHODS = {"TRACE": "it would echo the credentials", "CONNECT": "it would open a tunnel"}
# The fields of an operation that are read without the pydantic model, or not at all.
_UNMODELED_FIELDS = ("parameters", "requestBody", "responses", "callbacks", "externalDocs", "servers", "tags")
_SECRET_SUFFIXES = {"bearer": "TOKEN", "basic": "LOGIN", "api_key": "API_KEY"}
_MAX_DESCRIPTION_LENGTH = 2000
_MAX_SLUG_LENGTH = 100


@dataclass(frozen=True)
class ConvertedApi:
    operations: dict[str, ApiOperation]
    # The shared schemas and the security schemes that the operations use, by name.
    definitions: JsonObject
    schemes: JsonObject
    # The tags of all operations, including those that were filtered out.
    tags: set[str]
    # One line for each operation that could not be converted, and for each unresolvable reference in a schema.
    skipped: list[str]
    reference_errors: list[str]


class _OperationEntry(NamedTuple):
    method: str
    path: str
    node: DocumentNode
    # The enclosing path item, whose parameters, servers and summary apply to each of its operations.
    path_item: DocumentNode


class OpenApiConverter:
    """Converts one description, once."""

    def __init__(self, root: DocumentNode, api_id: str, document_url: str | None) -> None:
        """An operation's own servers are resolved against `document_url`. If it is None, they are ignored."""
        self._root = root
        self._api_id = api_id
        self._document_url = document_url
        self._schema_converter = SchemaConverter()
        self._operations: dict[str, ApiOperation] = {}
        self._schemes: JsonObject = {}
        self._skipped: list[str] = []

    def convert_operations(self, tags: Collection[str], *, read_only: bool) -> ConvertedApi:
        """Convert the operations that have one of `tags`, or all of them if it is empty."""
        entries = list(self._iter_entries())
        # Names are assigned before filtering, so that a name means the same operation under every filter.
        name_counts = Counter(_derive_operation_name(entry) for entry in entries)
        selected_tags = {tag.casefold() for tag in tags}
        for entry in entries:
            if selected_tags and selected_tags.isdisjoint(tag.casefold() for tag in _list_tags(entry.node)):
                continue
            if read_only and entry.method not in _READ_ONLY_METHODS:
                continue
            name = _derive_operation_name(entry)
            if name_counts[name] > 1:
                name = slugify(f"{name} {entry.method} {entry.path}")
            self._add_operation(name, entry)
        return ConvertedApi(
            operations=self._operations,
            definitions=self._schema_converter.definitions,
            schemes=self._schemes,
            tags={tag for entry in entries for tag in _list_tags(entry.node)},
            skipped=self._skipped,
            reference_errors=list(self._schema_converter.reference_errors),
        )

    def _iter_entries(self) -> Iterator[_OperationEntry]:
        for path, path_node in self._root.get_child("paths").list_members():
            try:
                path_item = path_node.dereference()
            except ValueError as error:
                self._skipped.append(f"{path}: {error}")
                continue
            # An `x-` key is a specification extension, not a path.
            if path.startswith("x-"):
                continue
            absolute_path = path if path.startswith("/") else f"/{path}"
            for method, node in _list_path_operations(path_item):
                yield _OperationEntry(method, absolute_path, node, path_item)

    def _add_operation(self, name: str, entry: _OperationEntry) -> None:
        while name in self._operations:
            name += "_"
        try:
            self._operations[name] = self._convert_operation(entry._replace(node=entry.node.dereference()))
        except ValidationError as error:
            first_error = error.errors()[0]
            field_path = ".".join(map(str, first_error["loc"])) or error.title
            self._skipped.append(f"{entry.method} {entry.path}: {field_path}: {first_error['msg']}")
        except (ValueError, RecursionError) as error:
            self._skipped.append(f"{entry.method} {entry.path}: {error}")

    def _convert_operation(self, entry: _OperationEntry) -> ApiOperation:
        _check_method(entry.method)
        model = Operation.model_validate(entry.node.omit_keys(*_UNMODELED_FIELDS))
        parameters = _list_parameters(entry)
        security = self._convert_security(model.security)
        input_builder = InputBuilder(self._schema_converter, entry.path)
        for parameter in parameters:
            if not self._is_credential_parameter(parameter, security):
                input_builder.add_parameter(parameter)
        path_template = input_builder.build_path_template()
        input_builder.add_body(entry.node.get_child("requestBody").dereference())
        input_schema = input_builder.build_input_schema()

        # Validate the operation as a single-request tool. The host is a dummy, because only the templates matter.
        config = input_builder.request_config | {"url_template": f"https://api.invalid{path_template}"}
        for problem in api.SPEC.validate_manifest({"config": config}, input_schema):
            raise ValueError(problem.message)
        return ApiOperation(
            method=entry.method,
            path=path_template,
            description=_build_description(model, entry.path_item) or f"{entry.method} {entry.path}",
            input_schema=input_schema,
            base_url=self._find_base_url(entry),
            request=input_builder.request_config,
            security=security,
            tags=_list_tags(entry.node),
        )

    def _find_base_url(self, entry: _OperationEntry) -> str | None:
        if self._document_url is None:
            return None
        return find_server_url(entry.node, self._document_url) or find_server_url(entry.path_item, self._document_url)

    def _convert_security(self, requirements: list[dict[str, list[str]]] | None) -> list[list[str]]:
        """Return the alternative sets of scheme names whose schemes are all supported.

        The empty set, which means no authentication, comes last. If `requirements` is None, the default of the
        description applies.
        """
        if requirements is None:
            default_requirements = self._root.get_child("security").list_elements()
            alternatives = [[name for name, _ in node.list_members()] for node in default_requirements]
        else:
            alternatives = [list(requirement) for requirement in requirements]
        supported = [names for names in alternatives if all(map(self._register_scheme, names))]
        return sorted(supported, key=lambda names: not names)

    def _register_scheme(self, name: str) -> bool:
        """Add the security scheme `name` with a secret of its own. Return False if it is missing or unsupported."""
        if name in self._schemes:
            return True
        node = self._root.get_child("components").get_child("securitySchemes").get_child(name).dereference()
        auth = _convert_security_scheme(node) if node.data else None
        if auth is None:
            return False
        secret_name = f"{self._api_id}_{_SECRET_SUFFIXES[auth['type']]}"
        used_names = {scheme["secret"] for scheme in self._schemes.values()}
        while _format_variable_name(secret_name) in used_names:
            secret_name += f"_{slugify(name)}"
        auth["secret"] = _format_variable_name(secret_name)
        # This raises `ValueError` for an invalid scheme, which skips the operation.
        parse_credentials(auth)
        self._schemes[name] = auth
        return True

    def _is_credential_parameter(self, parameter: DocumentNode, security: list[list[str]]) -> bool:
        """Return True if `parameter` is also an API key, whose value comes from a secret and not from the caller."""
        credentials = parse_credentials([self._schemes[name] for names in security for name in names])
        location = parameter.get_child("in").data
        parameter_name = str(parameter.get_child("name").data).lower()
        return any(
            credential.location == location and credential.name.lower() == parameter_name for credential in credentials
        )


def slugify(text: str) -> str:
    unaccented_text = "".join(char for char in unicodedata.normalize("NFKD", text) if not unicodedata.combining(char))
    return re.sub(r"[^A-Za-z0-9_-]+", "_", unaccented_text).strip("_-")[:_MAX_SLUG_LENGTH]


def find_server_url(node: DocumentNode, document_url: str) -> str | None:
    """Return the first of the `servers` of `node`, resolved against `document_url`, if it is a usable absolute URL."""
    servers = node.get_child("servers").list_elements()
    if not servers:
        return None
    server = Server.model_validate(servers[0].omit_keys("variables"))
    variables = servers[0].get_child("variables").list_members()
    defaults = {name: str(variable.get_child("default").data) for name, variable in variables}
    # Each variable, such as `{region}` in `https://{region}.example.com`, takes its default.
    url = urljoin(document_url, re.sub(r"\{([^{}]+)\}", lambda match: defaults.get(match[1], match[0]), server.url))
    # A remaining placeholder would be read as an argument, or as a secret that the description chose.
    if "{" in url or find_url_problem(url):
        return None
    return url.rstrip("/")


def _list_path_operations(path_item: DocumentNode) -> list[tuple[str, DocumentNode]]:
    """Return each operation with its method. The keys of `additionalOperations` are case-sensitive."""
    standard = [(key.upper(), node) for key, node in path_item.list_members() if key.upper() in _PATH_ITEM_METHODS]
    return standard + path_item.get_child("additionalOperations").list_members()


def _list_parameters(entry: _OperationEntry) -> list[DocumentNode]:
    """Return the parameters of the path item and of the operation, which overrides one of the same name."""
    parameters = {}
    for owner in (entry.path_item, entry.node):
        for element in owner.get_child("parameters").list_elements():
            parameter = element.dereference()
            parameters[str(parameter.get_child("in").data), str(parameter.get_child("name").data)] = parameter
    return list(parameters.values())


def _check_method(method: str) -> None:
    if method in _UNSUPPORTED_METHODS:
        raise ValueError(f"this method is not sent, because {_UNSUPPORTED_METHODS[method]}")
    # The HTTP client converts a method to upper case, which would make it a different method.
    if not HEADER_NAME_PATTERN.fullmatch(method) or method != method.upper():
        raise ValueError("a method must be an HTTP token in upper case")


def _list_tags(node: DocumentNode) -> list[str]:
    tags = normalize_list(node.get_child("tags").data)
    return [str(tag) for tag in tags] if isinstance(tags, list) else []


def _derive_operation_name(entry: _OperationEntry) -> str:
    """Return the `operationId` without the suffix that FastAPI appends, or else the method and the path."""
    method = entry.method.lower()
    # For `GET /items/{id}` it is `_items__id__get`.
    fastapi_suffix = re.sub(r"\W", "_", f"{entry.path}_{method}")
    operation_id = str(entry.node.get_child("operationId").data or "")
    return slugify(operation_id.removesuffix(fastapi_suffix)) or slugify(f"{method} {entry.path}")


def _build_description(model: Operation, path_item: DocumentNode) -> str:
    summary = (model.summary or "").strip()
    details = (model.description or "").strip()
    # Many descriptions begin by repeating the summary.
    if details and details.lower().startswith(summary.lower().rstrip(".")):
        summary = ""
    sentences = [text for text in (summary, details) if text]
    if not sentences:
        sentences.append(str(path_item.get_child("summary").data or ""))
    if model.deprecated:
        sentences.insert(0, "Deprecated")
    leading_sentences = [f"{sentence.rstrip('.')}." for sentence in sentences[:-1]]
    return truncate_text(" ".join([*leading_sentences, sentences[-1]]).strip(), _MAX_DESCRIPTION_LENGTH)


def _convert_security_scheme(node: DocumentNode) -> JsonObject | None:
    """Return the scheme as an `auth` without its secret, or None if its type is not supported."""
    scheme = SecurityScheme.model_validate(node.omit_keys("flows"))
    scheme_type = (scheme.scheme or "").lower() if scheme.type == "http" else scheme.type
    if scheme_type == "apiKey":
        return {"type": "api_key", "in": scheme.security_scheme_in, "name": scheme.name}
    if scheme_type in ("bearer", "oauth2", "openIdConnect"):
        return {"type": "bearer"}
    if scheme_type == "basic":
        return {"type": "basic"}
    return None


def _format_variable_name(name: str) -> str:
    """Return `name` as an environment variable: `1-pass_TOKEN` becomes `API_1_PASS_TOKEN`."""
    return re.sub(r"^(?=\d)", "API_", name.upper().replace("-", "_"))
