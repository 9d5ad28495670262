"""The entry point to the connections, which tool calls, forwarded requests and logins share."""

from weakref import WeakKeyDictionary

from toolcrib.execution.runner import AuthorizedTool
from toolcrib.items.models import Item
from toolcrib.runners.mcp.connector import UpstreamConnection
from toolcrib.runners.mcp.launch import LaunchResolver, ServerLaunch
from toolcrib.runners.mcp.listing import ServerListing
from toolcrib.runners.mcp.pool import ConnectionAction, ConnectionPool
from toolcrib.storage.cache import LruCache
from toolcrib.toolbox.calls import CallContext, Reply

_MAX_RESOURCE_LINKS = 10_000


class UpstreamGateway:
    def __init__(self, launch_resolver: LaunchResolver, pool: ConnectionPool) -> None:
        self._launch_resolver = launch_resolver
        self._pool = pool
        self._launches: WeakKeyDictionary[Item, ServerLaunch] = WeakKeyDictionary()
        # A reply may link to a resource that its server does not list.
        self._server_ids_by_uri: LruCache[str, str] = LruCache(_MAX_RESOURCE_LINKS)

    def get_launch(self, server: Item) -> ServerLaunch:
        """Return the launch of `server`, cached while the server is running and its variables are unchanged."""
        launch = self._launches.get(server)
        if (
            launch is None
            or not self._pool.is_running(launch.key)
            or self._launch_resolver.has_changed_variables(launch)
        ):
            launch = self._launches[server] = self._launch_resolver.resolve_launch(server)
        return launch

    async def run_action[Result](
        self, server: AuthorizedTool, context: CallContext, action: ConnectionAction[Result]
    ) -> Result:
        """Run `action` on the server's connection, and add the connection's secrets to those that `context` masks."""

        async def run_and_collect_secrets(connection: UpstreamConnection) -> Result:
            try:
                return await action(connection)
            finally:
                context.secrets.update(connection.session.peer.secrets)

        return await self._pool.run_action(server, self.get_launch(server.item), run_and_collect_secrets)

    async def refresh_listing(self, server: AuthorizedTool) -> ServerListing:
        """List the server again. If it was not running, start it and then stop it."""
        launch = self.get_launch(server.item)
        was_running = self._pool.is_running(launch.key)

        async def fetch_listing(connection: UpstreamConnection) -> ServerListing:
            if was_running:
                connection.listing_sync.start_refresh()
            return await connection.listing_sync.wait_for_full_listing()

        try:
            return await self._pool.run_action(server, launch, fetch_listing)
        finally:
            if not was_running:
                self._pool.retire_connection(launch.key)

    def record_resource_links(self, server_id: str, reply: Reply) -> None:
        for block in reply.blocks:
            resource = block["resource"] if block["type"] == "resource" else block
            if uri := resource.get("uri"):
                self._server_ids_by_uri.put(str(uri), server_id)

    def find_linking_server(self, uri: str) -> str | None:
        """Return the id of the server whose reply last linked to `uri`."""
        return self._server_ids_by_uri.get(uri)
