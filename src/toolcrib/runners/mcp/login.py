"""Signs the user in to and out of a remote server."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from mcp.client import oauth

from toolcrib.catalog.resolver import ItemResolver
from toolcrib.errors import CribError, ErrorCode
from toolcrib.execution.authorizer import ToolAuthorizer
from toolcrib.execution.runner import AuthorizedTool
from toolcrib.items.models import Item
from toolcrib.items.tool_manifest import ToolType
from toolcrib.runners.mcp.config import get_server_config
from toolcrib.runners.mcp.gateway import UpstreamGateway
from toolcrib.runners.mcp.launch import ServerLaunch
from toolcrib.runners.mcp.listing_store import ListingStore
from toolcrib.runners.mcp.oauth import create_user_auth, translate_oauth_errors
from toolcrib.runners.mcp.pool import ConnectionPool
from toolcrib.settings import Settings


class LoginService:
    def __init__(
        self,
        settings: Settings,
        resolver: ItemResolver,
        authorizer: ToolAuthorizer,
        gateway: UpstreamGateway,
        pool: ConnectionPool,
        listing_store: ListingStore,
    ) -> None:
        self._settings = settings
        self._resolver = resolver
        self._authorizer = authorizer
        self._gateway = gateway
        self._pool = pool
        self._listing_store = listing_store

    def authorize_server(self, server_id: str) -> AuthorizedTool:
        return self._authorizer.authorize_tool(self._resolver.resolve_item(server_id))

    async def sign_in(self, server: AuthorizedTool, open_url: Callable[[str], Awaitable[object]] | None = None) -> int:
        """Wait for the user to authorize Toolcrib in a browser, then list the server and return its tool count."""
        launch, auth = self._require_auth(server.item)
        # The last rejection says where the metadata is and which scopes are missing.
        problem = self._listing_store.read_state(server.item).problem
        challenge = None
        if problem and (challenge_params := problem.details.get("challenge")):
            challenge = oauth.Challenge(server_url=auth.server_url, params=challenge_params)
        with translate_oauth_errors(launch.server_id):
            await oauth.authorize_in_browser(auth, challenge, open_url=open_url)
        self._pool.retire_connection(launch.key)
        await self._gateway.refresh_listing(server)
        return len(self._resolver.get_child_tools(server.item))

    async def sign_out(self, server: AuthorizedTool) -> bool:
        """Delete the tokens. Return True if the authorization server also revoked them."""
        launch, auth = self._require_auth(server.item)
        with translate_oauth_errors(launch.server_id):
            is_revoked = await auth.delete_tokens()
        # This listing is expected to fail. The stored failure holds the OAuth challenge for the next login.
        with suppress(CribError):
            await self._gateway.refresh_listing(server)
        return is_revoked

    def _require_auth(self, server: Item) -> tuple[ServerLaunch, oauth.UserAuth]:
        if server.tool_type == ToolType.MCP_SERVER and get_server_config(server).url:
            launch = self._gateway.get_launch(server)
            if launch.start_error:
                raise launch.start_error
            if auth := create_user_auth(self._settings, launch):
                return launch, auth
        hint = "a login is for an `http` or `sse` server that has no Authorization header in its manifest"
        raise CribError(ErrorCode.INVALID, f"{server.id} takes no login", hint)
