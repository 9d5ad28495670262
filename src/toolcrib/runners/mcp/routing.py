"""Maps the names of upstream prompts and resources to their servers.

Each keeps its own name or URI, unless another server or Toolcrib uses the same one. It is then qualified as
`<server>.<prompt>` or `toolcrib://servers/<server>/<uri>`.
"""

import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import truncate_text
from toolcrib.items.models import Item
from toolcrib.json_types import JsonObject
from toolcrib.runners.mcp.listing import ServerListing

_RESERVED_URI_SCHEME = "toolcrib:"
# `toolcrib://servers/docs/file:///a.md` has the server id `docs` and the upstream URI `file:///a.md`.
_QUALIFIED_URI_PATTERN = re.compile(r"toolcrib://servers/([^/]+)/(.+)", re.DOTALL)

# Takes a server id and a name or URI.
type _Qualifier = Callable[[str, str], str]


class ListedServer(NamedTuple):
    item: Item
    listing: ServerListing


class UpstreamRoute(NamedTuple):
    server: ListedServer
    # The prompt name or resource URI that the server itself uses.
    upstream_name: str


class RoutingTable:
    """The routes of one request, over the servers that its caller may use."""

    def __init__(
        self,
        servers: dict[str, ListedServer],
        is_directive_id: Callable[[str], bool],
        find_linking_server: Callable[[str], str | None],
    ) -> None:
        self._servers = servers
        self._is_directive_id = is_directive_id
        self._find_linking_server = find_linking_server

    def list_prompts(self) -> list[JsonObject]:
        return self._list_entries(lambda listing: listing.prompts, "name", self._is_directive_id, _qualify_prompt_name)

    def list_resources(self) -> list[JsonObject]:
        return self._list_entries(lambda listing: listing.resources, "uri", _is_reserved_uri, _qualify_uri)

    def list_resource_templates(self) -> list[JsonObject]:
        return self._list_entries(lambda listing: listing.templates, "uriTemplate", _is_reserved_uri, _qualify_uri)

    def find_prompt_route(self, name: str) -> UpstreamRoute | None:
        server_id, _, upstream_name = name.partition(".")
        if server_id in self._list_prompt_servers(upstream_name):
            return UpstreamRoute(self._servers[server_id], upstream_name)
        if self._is_directive_id(name):
            return None
        return self._select_route(self._list_prompt_servers(name), name, _qualify_prompt_name)

    def find_resource_route(self, uri: str) -> UpstreamRoute | None:
        if match := _QUALIFIED_URI_PATTERN.fullmatch(uri):
            server = self._servers.get(match[1])
            return UpstreamRoute(server, match[2]) if server else None
        if _is_reserved_uri(uri):
            return None
        server_ids = self._list_resource_servers(uri)
        # The server whose reply linked to `uri` wins a tie, and also serves a URI that no server lists.
        linking_id = self._find_linking_server(uri)
        if linking_id in self._servers and (linking_id in server_ids or not server_ids):
            return UpstreamRoute(self._servers[linking_id], uri)
        return self._select_route(server_ids, uri, _qualify_uri)

    def _list_entries(
        self,
        get_entries: Callable[[ServerListing], list[JsonObject]],
        id_field: str,
        is_reserved: Callable[[str], bool],
        qualify: _Qualifier,
    ) -> list[JsonObject]:
        """Return the entries of every server, with `id_field` qualified where it is ambiguous or reserved."""
        counts = Counter(entry[id_field] for server in self._servers.values() for entry in get_entries(server.listing))
        entries = []
        for server_id, server in self._servers.items():
            for entry in get_entries(server.listing):
                entry_id = entry[id_field]
                if counts[entry_id] > 1 or is_reserved(entry_id):
                    entries.append(entry | {id_field: qualify(server_id, entry_id)})
                else:
                    entries.append(entry)
        return entries

    def _list_prompt_servers(self, name: str) -> list[str]:
        return self._filter_servers(lambda listing: any(prompt["name"] == name for prompt in listing.prompts))

    def _list_resource_servers(self, uri: str) -> list[str]:
        """Return the servers that list `uri`, or if there are none, those with a template that matches it."""
        if server_ids := self._filter_servers(lambda listing: any(entry["uri"] == uri for entry in listing.resources)):
            return server_ids
        return self._filter_servers(
            lambda listing: any(_matches_template(entry["uriTemplate"], uri) for entry in listing.templates)
        )

    def _filter_servers(self, predicate: Callable[[ServerListing], bool]) -> list[str]:
        return [server_id for server_id, server in self._servers.items() if predicate(server.listing)]

    def _select_route(self, server_ids: list[str], name: str, qualify: _Qualifier) -> UpstreamRoute | None:
        """Return the route to the only server in `server_ids`. Raise `invalid` if there are several."""
        if len(server_ids) > 1:
            hint = "ask for " + " or ".join(qualify(server_id, name) for server_id in server_ids)
            raise CribError(ErrorCode.INVALID, f"{' and '.join(server_ids)} each offer {truncate_text(name)}", hint)
        return UpstreamRoute(self._servers[server_ids[0]], name) if server_ids else None


def _is_reserved_uri(uri: str) -> bool:
    return uri.startswith(_RESERVED_URI_SCHEME)


def _qualify_prompt_name(server_id: str, name: str) -> str:
    return f"{server_id}.{name}"


def _qualify_uri(server_id: str, uri: str) -> str:
    return f"toolcrib://servers/{server_id}/{uri}"


def _matches_template(template: str, uri: str) -> bool:
    # The MCP SDK is slow to import.
    from mcp.shared.uri_template import InvalidUriTemplate, UriTemplate

    if template == uri:
        return True
    # Servers often accept slashes in the last variable, so `file:///{path}` is also tried as `file:///{+path}`.
    lenient_template = re.sub(r"\{(\w+)\}$", r"{+\1}", template)
    try:
        return any(UriTemplate.parse(form).match(uri) is not None for form in (template, lenient_template))
    except InvalidUriTemplate:
        # An invalid template matches by the literal text before its first variable.
        return uri.startswith(template.partition("{")[0] or template)
