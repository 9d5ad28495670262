"""The steps of `toolcrib import`: create the items, ask the user for their grants, and report their state."""

from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from toolcrib.catalog.catalog import ItemCatalog
from toolcrib.clients.importer import ImportProblem, ImportProblemState, ServerImporter
from toolcrib.errors import CribError, ErrorCode
from toolcrib.execution.approval_service import ApprovalService
from toolcrib.runners.http.importer import ApiImporter, is_openapi_document
from toolcrib.runners.http.openapi_document import MAX_DOCUMENT_BYTES
from toolcrib.runners.mcp.server_status import ServerStatus
from toolcrib.toolbox.calls import Caller, Reply
from toolcrib.trust.approvals import ApprovalRecord
from toolcrib.trust.decisions import ApprovalKind, ApprovalRequest

# Asks the user about each request, and returns the approvals that they gave.
type ApprovalPrompt = Callable[[Sequence[ApprovalRequest]], Awaitable[list[ApprovalRecord]]]


class OpenApiOptions(NamedTuple):
    item_id: str | None = None
    tags: Sequence[str] = ()
    read_only: bool = False
    base_url: str | None = None


class ServerImportReport(NamedTuple):
    imported_count: int
    servers: list[ServerStatus | ImportProblem]


def is_openapi_source(source: str) -> bool:
    """Return True for a URL or an OpenAPI file, and False for any other file. Raise `not_found` for neither."""
    if source.startswith(("http://", "https://")):
        return True
    if not Path(source).is_file():
        hint = "name a client's settings, or an OpenAPI file or URL"
        raise CribError(ErrorCode.NOT_FOUND, f"{source} is not a file", hint)
    # Each importer rejects a file that is too large for it.
    with open(source, "rb") as file:
        return is_openapi_document(file.read(MAX_DOCUMENT_BYTES))


class ImportService:
    def __init__(
        self,
        catalog: ItemCatalog,
        approval_service: ApprovalService,
        server_importer: ServerImporter,
        api_importer: ApiImporter,
        list_server_statuses: Callable[[], list[ServerStatus]],
        default_space: str,
    ) -> None:
        self._catalog = catalog
        self._approval_service = approval_service
        self._server_importer = server_importer
        self._api_importer = api_importer
        self._list_server_statuses = list_server_statuses
        self._default_space = default_space

    async def import_api(
        self, source: str, options: OpenApiOptions, caller: Caller, prompt: ApprovalPrompt, *, space: str | None
    ) -> Reply:
        """Import the OpenAPI description in the file or at the URL `source`."""
        result = await self._api_importer.import_openapi(
            source, caller, location=space or self._default_space, **options._asdict()
        )
        if self._is_shadowed(result.item_id, result.location):
            return result.to_reply()
        return result.to_reply(is_approved=await self._request_grants([result.item_id], prompt))

    async def import_servers(
        self, file: Path | None, caller: Caller, prompt: ApprovalPrompt, *, space: str | None, is_unattended: bool
    ) -> ServerImportReport:
        """Import the servers in `file` or, if it is None, in the settings of every client."""
        if file:
            result = await self._server_importer.import_file(file, caller, space=space)
        else:
            result = await self._server_importer.import_discovered_files(
                caller, space=space, is_unattended=is_unattended
            )
        visible_ids = []
        for server_id, server_space in result.spaces_by_id.items():
            if self._is_shadowed(server_id, server_space):
                reason = "this project has another tool of that name; approve yours from another directory"
                result.problems.append(ImportProblem(server_id, ImportProblemState.SHADOWED, reason))
            else:
                visible_ids.append(server_id)
        await self._request_grants(visible_ids, prompt)
        # Items may have changed while the user was answering.
        self._catalog.begin_operation()
        statuses = [status for status in self._list_server_statuses() if status.id in visible_ids]
        return ServerImportReport(len(result.spaces_by_id), [*statuses, *result.problems])

    def _is_shadowed(self, tool_id: str, space: str) -> bool:
        """Return True if `tool_id` resolves to a tool in another space, which would be approved by mistake."""
        return self._catalog.list_locations(tool_id, "tool")[0].space != space

    async def _request_grants(self, tool_ids: list[str], prompt: ApprovalPrompt) -> bool:
        """Return True if all the tools have their grants. If nobody can answer, the requests stay pending."""
        requests = [
            request
            for tool_id in tool_ids
            for request in self._approval_service.list_pending_requests(tool_id)
            if request.kind == ApprovalKind.GRANT
        ]
        try:
            return len(await prompt(requests)) == len(requests)
        except CribError as error:
            if error.code != ErrorCode.APPROVAL_REQUIRED:
                raise
            return False
