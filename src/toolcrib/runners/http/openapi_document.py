"""Parses an OpenAPI description and resolves its references. A reference is never fetched from the network."""

import codecs
import re
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit
from urllib.request import url2pathname

import msgspec
from referencing import Registry, Resource, Specification
from referencing.exceptions import Unresolvable

from toolcrib.errors import CribError, ErrorCode
from toolcrib.items.models import ItemBundle
from toolcrib.items.parsing.yaml_document import read_yaml
from toolcrib.json_types import JsonObject

MAX_DOCUMENT_BYTES = 32 << 20
_MAX_REFERENCE_CHAIN_LENGTH = 50
# Matches `3`, `3.0.3` and `3.2`, but not `3.10`.
_SUPPORTED_VERSION_PATTERN = re.compile(r"3(\.[012]\b|$)")


class DocumentNode(NamedTuple):
    """A value in a description, with the resolver for references from its file. `data` is None if it is absent."""

    data: Any
    resolver: Any

    @property
    def is_reference(self) -> bool:
        return isinstance(self.get_child("$ref").data, str)

    def get_child(self, key: str) -> DocumentNode:
        return DocumentNode(self.data.get(key) if isinstance(self.data, dict) else None, self.resolver)

    def list_members(self) -> list[tuple[str, DocumentNode]]:
        """Return the keys and values of an object, and nothing for any other value."""
        return [(key, self.get_child(key)) for key in self.data] if isinstance(self.data, dict) else []

    def list_elements(self) -> list[DocumentNode]:
        """Return the elements of an array, and nothing for any other value."""
        return [DocumentNode(element, self.resolver) for element in self.data] if isinstance(self.data, list) else []

    def omit_keys(self, *keys: str) -> Any:
        """Return `data` without `keys`, for a pydantic model that is too strict about fields that it need not read."""
        if not isinstance(self.data, dict):
            return self.data
        return {key: value for key, value in self.data.items() if key not in keys}

    def dereference(self) -> DocumentNode:
        """Return the node at the end of the chain of references, which may be this one. Raises `ValueError`."""
        node = self
        for _ in range(_MAX_REFERENCE_CHAIN_LENGTH):
            if not node.is_reference:
                return node
            node = node.get_reference_target()
        raise ValueError(f"the reference {self.data['$ref']} is circular")

    def get_reference_target(self) -> DocumentNode:
        """Follow this node's `$ref` one step. Raises `ValueError`."""
        reference = self.data["$ref"]
        try:
            resolved = self.resolver.lookup(reference)
        except (Unresolvable, TypeError) as error:
            message = f"the reference {reference} cannot be followed"
            if not reference.startswith("#"):
                message += "; only files in the description's own directory are read"
            raise ValueError(message) from error
        return DocumentNode(resolved.contents, resolved.resolver)


def read_document_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_DOCUMENT_BYTES + 1)
    except OSError as error:
        raise CribError(ErrorCode.NOT_FOUND, f"cannot read {path}: {error.strerror}", "pass a file or a URL") from error
    if len(data) > MAX_DOCUMENT_BYTES:
        message = f"{path} is over the limit of {MAX_DOCUMENT_BYTES >> 20} MB"
        raise CribError(ErrorCode.LIMIT, message, "import it in parts")
    return data


def parse_document(data: bytes, name: str, path: Path | None) -> DocumentNode:
    """Return the root of a description. If it was read from `path`, it may reference files under that directory."""
    if data.lstrip().startswith(b"<"):
        hint = "pass the description itself, which is often at /openapi.json"
        raise CribError(ErrorCode.INVALID, f"{name} is a web page, not an OpenAPI description", hint)
    try:
        document = _decode_json_or_yaml(data, name)
    except CribError as error:
        error.hint = "correct the description, which is JSON or YAML"
        raise
    _require_supported_version(document, name)

    @cache
    def retrieve_resource(uri: str) -> Resource[Any]:
        file = Path(url2pathname(urlsplit(uri).path)).resolve()
        if not (path and uri.startswith("file:///") and file.is_relative_to(path.parent) and file.is_file()):
            raise LookupError(uri)
        return Specification.OPAQUE.create_resource(_decode_json_or_yaml(read_document_file(file), file.name))

    base_uri = path.as_uri() if path else "https://description.invalid/"
    registry: Registry[Any] = Registry(retrieve=retrieve_resource)  # type: ignore[call-arg]
    registry = registry.with_resource(base_uri, Specification.OPAQUE.create_resource(document))
    return DocumentNode(document, registry.resolver(base_uri))


def _require_supported_version(document: JsonObject, name: str) -> None:
    if _SUPPORTED_VERSION_PATTERN.match(str(document.get("openapi", ""))):
        return
    expected = "an OpenAPI 3.0, 3.1 or 3.2 description"
    if "swagger" in document:
        hint = "convert it first, for example with swagger2openapi"
        raise CribError(ErrorCode.INVALID, f"{name} is Swagger 2.0, not {expected}", hint)
    raise CribError(ErrorCode.INVALID, f"{name} is not {expected}", "check the file or URL")


def _decode_json_or_yaml(data: bytes, name: str) -> JsonObject:
    # A one-file bundle decodes `data` with the same rules and errors as the file of an item.
    text = ItemBundle(name, "tool", name, {name: data}).read_text()
    if not data.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{"):
        return read_yaml(text, name, name).data
    try:
        return msgspec.json.decode(text, type=dict)
    except msgspec.DecodeError, RecursionError:
        # The YAML parser accepts a trailing comma, and reports the line of any other error.
        return read_yaml(text, name, name).data
