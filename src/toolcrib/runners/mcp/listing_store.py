"""Stores each server's last listing and last failure in the user's state directory."""

import hashlib
from pathlib import Path
from typing import Any

import msgspec

from toolcrib.catalog.resolver import ItemResolver
from toolcrib.errors import CribError, ErrorCode
from toolcrib.execution.authorizer import ToolAuthorizer
from toolcrib.items.models import Item
from toolcrib.json_types import JsonObject
from toolcrib.runners.mcp.listing import ServerListing, get_tool_description
from toolcrib.runners.mcp.pins import DefinitionPins
from toolcrib.settings import Settings
from toolcrib.storage.files import acquire_file_lock, write_atomically

_FORMAT_VERSION = 1
_SPACE_HASH_LENGTH = 16


class StoredProblem(msgspec.Struct):
    """A `CribError` in its stored form."""

    message: str = msgspec.field(name="error")
    code: str
    hint: str
    details: JsonObject = {}


class CachedServerState(msgspec.Struct):
    """The contents of a server's file."""

    format: int = _FORMAT_VERSION
    # None until the server has started once.
    listing: ServerListing | None = None
    # The last approved description of each tool, by which search finds the tool while a new one is pending.
    approved_descriptions: dict[str, str] = msgspec.field(default={}, name="descriptions")
    # The digest of the manifest with which the server last negotiated the legacy protocol.
    legacy_digest: str = msgspec.field(default="", name="legacy")
    # Why the server last failed to start or failed a health check.
    problem: StoredProblem | None = None


class ListingStore:
    def __init__(
        self, settings: Settings, resolver: ItemResolver, authorizer: ToolAuthorizer, pins: DefinitionPins
    ) -> None:
        self._directory = settings.state_directory / "listings"
        self._resolver = resolver
        self._authorizer = authorizer
        self._pins = pins

    def read_state(self, server: Item) -> CachedServerState:
        path = self._get_file_path(server)
        try:
            state = msgspec.json.decode(path.read_bytes(), type=CachedServerState)
        except FileNotFoundError, msgspec.DecodeError:
            # Nothing is lost: the next start lists the server again, and its pins are in the approval store.
            return CachedServerState()
        if state.format > _FORMAT_VERSION:
            raise CribError(ErrorCode.UNSUPPORTED, f"{path} was written by a newer Toolcrib", "upgrade Toolcrib")
        return state

    def read_listing(self, server: Item) -> ServerListing:
        """Return the last listing, which is empty if `server` has never started."""
        return self.read_state(server).listing or ServerListing()

    def record_listing(self, server: Item, listing: ServerListing, *, is_legacy: bool) -> None:
        """Store `listing`. A server's first listing is approved automatically, and any later change needs approval."""
        state = self.read_state(server)
        if state.listing is None:
            self._pins.pin_first_listing(server, listing)
        approved_names = self._pins.get_approved_tool_names(server, listing)
        descriptions = {}
        for tool in listing.model_tools:
            name = tool["name"]
            if name in approved_names:
                descriptions[name] = get_tool_description(tool)
            else:
                descriptions[name] = state.approved_descriptions.get(name, "")
        self._pins.update_pending_request(server, listing, approved_names)
        self._update_state(
            server,
            listing=listing,
            approved_descriptions=descriptions,
            legacy_digest=server.bundle.digest if is_legacy else "",
            problem=None,
        )

    def record_problem(self, server: Item, error: CribError) -> None:
        self._update_state(server, problem=StoredProblem(error.message, str(error.code), error.hint, error.details))

    def clear_problem(self, server: Item) -> None:
        self._update_state(server, problem=None)

    def _update_state(self, server: Item, **changes: Any) -> None:
        with acquire_file_lock(self._directory / ".lock"):
            old_state = self.read_state(server)
            new_state = msgspec.structs.replace(old_state, **changes)
            if new_state != old_state:
                write_atomically(self._get_file_path(server), msgspec.json.encode(new_state), 0o600)
        if new_state.listing != old_state.listing:
            self._resolver.invalidate_listings()

    def _get_file_path(self, server: Item) -> Path:
        approval_space = self._authorizer.get_approval_space(server.space)
        space_hash = hashlib.sha256(approval_space.encode()).hexdigest()[:_SPACE_HASH_LENGTH]
        return self._directory / f"{server.id}.{space_hash}.json"
