"""Runs `api` tools, and lists the operations of an imported API."""

from functools import lru_cache
from typing import TYPE_CHECKING, Any

from toolcrib.errors import CribError, ErrorCode
from toolcrib.execution.runner import AuthorizedTool, ToolRunner
from toolcrib.items.models import Item, ItemBundle
from toolcrib.items.tool_manifest import PermissionKind
from toolcrib.items.tool_types.api_templates import list_secret_names
from toolcrib.runners.http.hosts import format_url_host_grant
from toolcrib.runners.http.operations import OperationCatalog, is_imported_api
from toolcrib.secrets.store import SecretStore
from toolcrib.settings import Settings
from toolcrib.toolbox.calls import CallContext
from toolcrib.trust.permissions import ResolvedPermission, build_secret_permission

if TYPE_CHECKING:
    from toolcrib.runners.http.transport import AllowlistTransport

_MAX_CACHED_APIS = 16
_MAX_CACHED_TOOLS = 256

_get_operation_catalog = lru_cache(maxsize=_MAX_CACHED_APIS)(OperationCatalog)


class ApiRunner(ToolRunner):
    def __init__(self, settings: Settings, secrets: SecretStore) -> None:
        self._settings = settings
        self._secrets = secrets
        self._transport: AllowlistTransport | None = None

    async def run_tool(self, tool: AuthorizedTool, context: CallContext) -> Any:
        # The HTTP client is slow to import, and loading or indexing a tool does not need it.
        from toolcrib.runners.http.api_call import call_api
        from toolcrib.runners.http.transport import AllowlistTransport

        if is_imported_api(tool.item):
            hint = f"call one of its tools, {tool.item.id}.<operation>; `search` finds them and `load` lists them"
            raise CribError(ErrorCode.INVALID, f"{tool.item.id} is a whole API", hint)
        if self._transport is None:
            self._transport = AllowlistTransport()
        return await call_api(self._transport, self._settings, tool, context)

    def get_implied_permissions(self, item: Item, executors: tuple[Item, ...]) -> list[ResolvedPermission]:
        host, secret_names = _get_host_and_secret_names(item)
        secret_permissions = [build_secret_permission(name, self._secrets.find_secret(name)) for name in secret_names]
        return [ResolvedPermission(PermissionKind.NETWORK, host), *secret_permissions]

    async def prepare_bundle(self, item: Item, previous: Item | None) -> ItemBundle:
        if is_imported_api(item):
            # This raises for a malformed operations file, which must not be signed.
            _get_operation_catalog(item)
        return item.bundle

    def list_child_tools(self, item: Item) -> list[Item]:
        if not is_imported_api(item):
            return []
        operations = _get_operation_catalog(item)
        return [operations.get_tool(name) for name in operations.names]

    def get_child_tool(self, item: Item, tool_id: str) -> Item | None:
        if not is_imported_api(item):
            return None
        operations = _get_operation_catalog(item)
        _, _, name = tool_id.partition(".")
        return operations.get_tool(name) if name in operations.names else None

    async def aclose(self) -> None:
        if self._transport:
            await self._transport.aclose()


@lru_cache(maxsize=_MAX_CACHED_TOOLS)
def _get_host_and_secret_names(item: Item) -> tuple[str, list[str]]:
    url = item.config["base_url"] if is_imported_api(item) else item.config["url_template"]
    return format_url_host_grant(url), list_secret_names(item.config)
