"""The operations of an imported API, as its signed file stores them. Each is decoded when it is first needed."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

import msgspec

from toolcrib.errors import ValidationProblem, build_invalid_item_error
from toolcrib.items.models import Item
from toolcrib.items.tool_types.api_templates import get_content_type, list_placeholders
from toolcrib.json_types import JsonObject
from toolcrib.runners.http.media_types import is_json_media_type
from toolcrib.runners.http.nullability import make_field_nullable, make_fields_nullable

# It is JSON Lines, because a formatter would rewrite a `.json` file and so invalidate the signature.
OPERATIONS_FILE_NAME = "operations.jsonl"
DEFINITION_PREFIX = "#/$defs/"
_FILE_HEADER = b'{"format":2}\n'
# Captures `Pet` in `"$ref": "#/$defs/Pet"`, so that references are found without decoding the JSON.
_REFERENCE_PATTERN = re.compile(rb'"\$ref":\s*"#/\$defs/([\w.-]+)"')
# In a large API most schemas reference most others. An operation includes only the nearest, to bound its size.
_MAX_DEFINITIONS = 60
_MAX_DEFINITION_BYTES = 100_000
_OMITTED_DEFINITION: JsonObject = {"description": "Checked by the server alone"}
_INHERITED_CONFIG_KEYS = ("auth", "timeout", "retries")
_INHERITED_MANIFEST_KEYS = ("tool_type", "version", "destructive")


class ApiOperation(msgspec.Struct, omit_defaults=True):
    method: str
    path: str
    description: str
    input_schema: JsonObject
    # Set if the operation or its path declares its own `servers`.
    base_url: str | None = None
    # The rest of the operation's `config`: query, headers, body and styles.
    request: JsonObject = {}
    # Each alternative lists the names of the security schemes that it needs together.
    security: list[list[str]] = []
    tags: list[str] = []


class _OperationsFile(msgspec.Struct):
    """The JSON object of format 1, which format 2 is also decoded into."""

    format: Literal[1]
    operations: dict[str, msgspec.Raw]
    schemas: dict[str, msgspec.Raw]


class _FileRecord(msgspec.Struct, array_like=True):
    """One line of format 2."""

    section: Literal["operations", "schemas"]
    name: str
    value: msgspec.Raw


class _SchemaDefinition(NamedTuple):
    schema: Any
    references: list[str]


def is_imported_api(item: Item) -> bool:
    return "operations" in item.config


def encode_operations_file(operations: dict[str, ApiOperation], schemas: JsonObject) -> bytes:
    """Return one line for each operation and schema, so that a diff shows which ones changed."""
    sections: dict[str, JsonObject] = {"operations": operations, "schemas": schemas}
    records = [(section, name, entries[name]) for section, entries in sections.items() for name in sorted(entries)]
    return _FILE_HEADER + msgspec.json.Encoder().encode_lines(records)


class OperationCatalog:
    """The operations of one imported API, which it provides as child tools."""

    def __init__(self, api: Item) -> None:
        self._api = api
        self._file_name = api.config["operations"]
        with self._translate_decode_errors():
            self._file = _decode_operations_file(api.bundle.files.get(self._file_name, b""))
        self._tools: dict[str, Item] = {}
        self._definitions: dict[str, _SchemaDefinition] = {}
        self.names = self._file.operations.keys()

    def get_tool(self, name: str) -> Item:
        if name not in self._tools:
            self._tools[name] = self._build_tool(name, self._file.operations[name])
        return self._tools[name]

    def list_changed_operations(self, previous: OperationCatalog) -> list[str]:
        """Return the operations in both catalogs that differ, directly or in a schema that they reference."""
        changed_schemas = self._find_changed_schemas(previous)
        return [
            name
            for name, encoded in self._file.operations.items()
            if name in previous.names
            and (encoded != previous._file.operations[name] or changed_schemas.intersection(_list_references(encoded)))
        ]

    def _find_changed_schemas(self, previous: OperationCatalog) -> set[str]:
        """Return the schemas that differ from `previous`, and every schema that transitively references one."""
        referrers: dict[str, set[str]] = {}
        for name, encoded in self._file.schemas.items():
            for reference in _list_references(encoded):
                referrers.setdefault(reference, set()).add(name)
        changed_names = {
            name for name, encoded in self._file.schemas.items() if encoded != previous._file.schemas.get(name)
        }
        pending_names = list(changed_names)
        while pending_names:
            new_names = referrers.get(pending_names.pop(), set()) - changed_names
            pending_names += new_names
            changed_names |= new_names
        return changed_names

    def _build_tool(self, name: str, encoded: msgspec.Raw) -> Item:
        api = self._api
        with self._translate_decode_errors():
            operation = msgspec.json.decode(encoded, type=ApiOperation)
        tool_id = f"{api.id}.{name}"
        schemes = api.config.get("schemes", {})
        metadata = {key: api.metadata[key] for key in _INHERITED_MANIFEST_KEYS if key in api.metadata} | {
            "tool_id": tool_id,
            "config": _build_tool_config(api.config, operation),
            "tags": operation.tags,
            "security": [[schemes.get(scheme) for scheme in alternative] for alternative in operation.security],
        }
        schema = _build_input_schema(operation)
        if definitions := self._collect_nearest_definitions(_list_references(encoded)):
            schema = schema | {"$defs": definitions}
        return Item(tool_id, "tool", api.bundle, metadata, operation.description, schema, parent=api)

    def _collect_nearest_definitions(self, references: Iterable[str]) -> JsonObject:
        """Follow `references` breadth first. A schema beyond the count or size limit accepts any value."""
        definitions: JsonObject = {}
        pending_names = deque(references)
        included_count = 0
        remaining_bytes = _MAX_DEFINITION_BYTES
        while pending_names:
            name = pending_names.popleft()
            if name in definitions:
                continue
            encoded = self._file.schemas.get(name)
            if encoded is None or included_count >= _MAX_DEFINITIONS or len(encoded) > remaining_bytes:
                definitions[name] = _OMITTED_DEFINITION
                continue
            definition = self._get_definition(name, encoded)
            definitions[name] = definition.schema
            pending_names += definition.references
            included_count += 1
            remaining_bytes -= len(encoded)
        return definitions

    def _get_definition(self, name: str, encoded: msgspec.Raw) -> _SchemaDefinition:
        if name not in self._definitions:
            with self._translate_decode_errors():
                schema = msgspec.json.decode(encoded)
            self._definitions[name] = _SchemaDefinition(make_fields_nullable(schema), _list_references(encoded))
        return self._definitions[name]

    @contextmanager
    def _translate_decode_errors(self) -> Iterator[None]:
        try:
            yield
        except (msgspec.DecodeError, RecursionError) as error:
            cause = f"this is not a file of operations ({error}); import the API again"
            raise build_invalid_item_error(self._api.id, [ValidationProblem(self._file_name, None, cause)]) from error


def _decode_operations_file(data: bytes) -> _OperationsFile:
    """Decode format 2, or format 1, which is a single JSON object."""
    header, _, lines = data.partition(b"\n")
    if header.strip() != _FILE_HEADER.strip():
        return msgspec.json.decode(data, type=_OperationsFile)
    operations_file = _OperationsFile(format=1, operations={}, schemas={})
    for record in msgspec.json.Decoder(_FileRecord).decode_lines(lines):
        getattr(operations_file, record.section)[record.name] = record.value
    return operations_file


def _build_tool_config(api_config: JsonObject, operation: ApiOperation) -> JsonObject:
    """Return the `config` of a single-request tool, in which the operation's values override the API's."""
    config = {key: api_config[key] for key in _INHERITED_CONFIG_KEYS if key in api_config} | operation.request
    for key in ("query", "headers"):
        config[key] = api_config.get(key, {}) | config.get(key, {})
    base_url = operation.base_url or api_config["base_url"]
    return config | {"method": operation.method, "url_template": base_url.rstrip("/") + operation.path}


def _build_input_schema(operation: ApiOperation) -> JsonObject:
    """Return the stored schema with the fields of a JSON body nullable. Other encodings cannot represent null."""
    if not is_json_media_type(get_content_type(operation.request)):
        return operation.input_schema
    template = operation.request.get("body")
    properties = operation.input_schema.get("properties", {})
    # With an object template, each argument is a field. Otherwise one argument is the whole body, which stays non-null.
    convert = make_field_nullable if isinstance(template, dict) else make_fields_nullable
    body_properties = {name: convert(properties[name]) for name in list_placeholders(template) if name in properties}
    return operation.input_schema | {"properties": properties | body_properties}


def _list_references(encoded: msgspec.Raw) -> list[str]:
    return [name.decode() for name in dict.fromkeys(_REFERENCE_PATTERN.findall(encoded))]
