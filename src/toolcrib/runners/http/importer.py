"""Creates or updates one `api` item from an OpenAPI description."""

import asyncio
import re
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, NamedTuple

from toolcrib.catalog.catalog import ItemCatalog
from toolcrib.catalog.item_store import ItemStore, build_exists_error
from toolcrib.catalog.resolver import ItemResolver
from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import truncate_text
from toolcrib.items.models import Item, validate_id
from toolcrib.items.tool_manifest import ToolType
from toolcrib.items.tool_types.api_templates import find_url_problem, list_placeholders, list_secret_names
from toolcrib.json_types import JsonObject
from toolcrib.lifecycle.replies import ChangeReply
from toolcrib.lifecycle.service import LifecycleService
from toolcrib.runners.http.hosts import format_url_host_grant
from toolcrib.runners.http.import_result import MAX_LISTED_ENTRIES, ApiImportResult, format_name_list
from toolcrib.runners.http.operations import (
    OPERATIONS_FILE_NAME,
    OperationCatalog,
    encode_operations_file,
    is_imported_api,
)
from toolcrib.runners.http.secret_binding import bind_secret_to_origins, require_known_origins
from toolcrib.secrets.store import SecretStore
from toolcrib.toolbox.calls import Caller

if TYPE_CHECKING:
    from toolcrib.runners.http.openapi_converter import ConvertedApi
    from toolcrib.runners.http.openapi_document import DocumentNode

# Matches `openapi: 3` at the start of a YAML line, after any byte order mark, and `{"swagger": "2` in JSON.
_VERSION_KEY_PATTERN = re.compile(
    rb"""(?:^(?:\xef\xbb\xbf)?|[{,]\s*)["']?(?:openapi|swagger)["']?\s*:\s*["']?\d""", re.MULTILINE
)
_MAX_SUMMARY_LENGTH = 500
_MAX_LISTED_TAGS = 100


class _ImportProvenance(NamedTuple):
    """The manifest's `openapi` key, which identifies the description that the item was imported from."""

    source: Any
    # The base URL in the description, which the user may have overridden in `config`.
    server: Any


def is_openapi_document(data: bytes) -> bool:
    """Return True if `data` looks like OpenAPI, or like Swagger 2.0, for which the import explains the conversion."""
    return _VERSION_KEY_PATTERN.search(data) is not None


class ApiImporter:
    def __init__(
        self,
        catalog: ItemCatalog,
        resolver: ItemResolver,
        item_store: ItemStore,
        lifecycle: LifecycleService,
        secrets: SecretStore,
    ) -> None:
        self._catalog = catalog
        self._resolver = resolver
        self._item_store = item_store
        self._lifecycle = lifecycle
        self._secrets = secrets

    async def import_openapi(
        self,
        source: str,
        caller: Caller,
        *,
        item_id: str | None = None,
        tags: Collection[str] = (),
        read_only: bool = False,
        base_url: str | None = None,
        location: str = "project",
    ) -> ApiImportResult:
        """Import the description at the path or URL `source`. `item_id` defaults to the description's title."""
        # The OpenAPI models are slow to import, and `toolcrib import` of a client's settings does not need them.
        from toolcrib.runners.http.openapi_converter import OpenApiConverter
        from toolcrib.runners.http.openapi_source import load_document

        document = await load_document(source)
        api_id = validate_id(item_id or document.derive_item_id())
        provenance = _ImportProvenance(document.name, document.find_base_url())
        previous = self._find_previous_import(api_id, location)
        if previous and item_id is None:
            _require_same_provenance(previous, provenance)
        selected_url = _select_base_url(base_url, provenance.server, previous)

        # An overridden base URL also overrides the servers of single operations.
        converter = OpenApiConverter(document.root, api_id, document.url if selected_url == provenance.server else None)
        converted = await asyncio.to_thread(converter.convert_operations, tags, read_only=read_only)
        _require_operations(converted, document.name, tags)
        operation_urls = {operation.base_url for operation in converted.operations.values() if operation.base_url}
        if previous:
            # A base URL that the user passes explicitly is trusted.
            require_known_origins(previous, operation_urls if base_url else operation_urls | {selected_url})

        manifest = _build_manifest(document.root, converted, selected_url, operation_urls, previous)
        manifest["openapi"] = provenance._asdict()
        parameters = {"manifest": manifest, "files": _build_file_changes(converted, previous), "location": location}
        write_item = self._lifecycle.update_item if previous else self._lifecycle.create_item
        change = await write_item(api_id, "tool", parameters, caller)
        return self._build_result(change, location, converted, previous)

    def _find_previous_import(self, api_id: str, space: str) -> Item | None:
        """Return the imported API with `api_id`, if any. Raise `exists` if another kind of tool has that id."""
        # The files may have changed during the download.
        self._catalog.begin_operation()
        location = self._item_store.find_writable_location(api_id, "tool", space)
        if location is None:
            return None
        item = self._catalog.read_item(location)
        if not is_imported_api(item) or not isinstance(item.manifest.openapi, dict):
            error = build_exists_error(location)
            error.hint = "import it under another id, with `--name`"
            raise error
        return item

    def _build_result(
        self, change: ChangeReply, space: str, converted: ConvertedApi, previous: Item | None
    ) -> ApiImportResult:
        api = self._resolver.resolve_item(change.id, space=space)
        operations = OperationCatalog(api)
        previous_names: set[str] = set()
        changed_names: list[str] = []
        if previous:
            previous_operations = OperationCatalog(previous)
            previous_names = set(previous_operations.names)
            changed_names = operations.list_changed_operations(previous_operations)
        reference_warnings = [f"{error}, so any value is accepted there" for error in converted.reference_errors]
        return ApiImportResult(
            change=change,
            location=change.location or space,
            base_url=api.config["base_url"],
            operation_count=len(operations.names),
            added=sorted(operations.names - previous_names),
            removed=sorted(previous_names - operations.names),
            changed=changed_names,
            skipped=converted.skipped,
            warnings=[*change.warnings, *reference_warnings],
            secrets={name: self._secrets.find_secret(name).value is not None for name in list_secret_names(api.config)},
        )


def _get_provenance(api: Item) -> _ImportProvenance:
    return _ImportProvenance(api.manifest.openapi.get("source"), api.manifest.openapi.get("server"))


def _require_same_provenance(previous: Item, provenance: _ImportProvenance) -> None:
    """Raise `exists` unless `previous` has the same source or server, because two APIs can share a title."""
    previous_provenance = _get_provenance(previous)
    is_same_server = provenance.server and previous_provenance.server == provenance.server
    if previous_provenance.source == provenance.source or is_same_server:
        return
    message = f"{previous.id} was imported from another description, {previous_provenance.source}"
    raise CribError(ErrorCode.EXISTS, message, f"pass `--name {previous.id}` to replace it, or another id to keep both")


def _select_base_url(requested_url: str | None, described_url: str, previous: Item | None) -> str:
    """Return `requested_url`, else a base URL that the user chose for `previous`, else `described_url`."""
    url = requested_url or described_url
    if previous and not requested_url:
        previous_url: str = previous.config["base_url"]
        if previous_url != _get_provenance(previous).server or not described_url:
            url = previous_url
    hint = "pass the API's address, such as `--base-url https://api.example.com/v1`"
    if not url:
        message = "the description has no absolute URL, so it is not known on which host the API is"
        raise CribError(ErrorCode.INVALID, message, hint)
    problem = find_url_problem(url)
    if not problem and ("?" in url or "#" in url or list_placeholders(url)):
        problem = "it cannot have a query, a fragment or a placeholder"
    if problem:
        raise CribError(ErrorCode.INVALID, f"the base URL is not usable: {problem}", hint)
    return url.rstrip("/")


def _require_operations(converted: ConvertedApi, document_name: str, requested_tags: Collection[str]) -> None:
    """Raise `invalid` if a requested tag does not exist or no operation was converted."""
    known_tags = {tag.casefold() for tag in converted.tags}
    if unknown_tags := [tag for tag in requested_tags if tag.casefold() not in known_tags]:
        hint = "it has no tags, so omit `--tag`"
        if known_tags:
            hint = f"its tags are: {format_name_list(sorted(converted.tags), _MAX_LISTED_TAGS)}"
        raise CribError(ErrorCode.INVALID, f"{document_name} has no tag {unknown_tags[0]}", hint)
    if not converted.operations:
        message = "\n  ".join([f"{document_name} has no operation to import", *converted.skipped[:MAX_LISTED_ENTRIES]])
        raise CribError(ErrorCode.INVALID, message, "check its `paths`, or use fewer filters")


def _build_manifest(
    root: DocumentNode, converted: ConvertedApi, base_url: str, operation_urls: set[str], previous: Item | None
) -> JsonObject:
    """Return the fields that an import sets. The user's own settings and secret names are kept."""
    info = root.get_child("info")
    title = info.get_child("title").data or "An API"
    first_paragraph, _, _ = str(info.get_child("description").data or "").strip().partition("\n\n")
    description = f"{title}. {truncate_text(first_paragraph, _MAX_SUMMARY_LENGTH)}"
    previous_schemes = previous.config.get("schemes", {}) if previous else {}
    schemes = {
        name: previous_schemes.get(name, bind_secret_to_origins(auth, {base_url, *operation_urls}))
        for name, auth in converted.schemes.items()
    }
    manifest: JsonObject = {
        "tool_type": str(ToolType.API),
        "description": " ".join(description.split()),
        "config": {"base_url": base_url, "operations": OPERATIONS_FILE_NAME, "schemes": schemes},
    }
    if other_hosts := set(map(format_url_host_grant, operation_urls)) - {format_url_host_grant(base_url)}:
        permissions = previous.permissions if previous else {}
        manifest["permissions"] = permissions | {"network": sorted({*permissions.get("network", ()), *other_hosts})}
    return manifest


def _build_file_changes(converted: ConvertedApi, previous: Item | None) -> dict[str, str | None]:
    """Return the `files` parameter, in which None deletes a previous operations file that has another name."""
    files: dict[str, str | None] = {}
    if previous and previous.config["operations"] in previous.bundle.files:
        files[previous.config["operations"]] = None
    files[OPERATIONS_FILE_NAME] = encode_operations_file(converted.operations, converted.definitions).decode()
    return files
