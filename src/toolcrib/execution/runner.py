"""The interface that the pipeline, the resolver and the lifecycle use to work with each type of tool."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

import msgspec

from toolcrib.errors import CribError
from toolcrib.items.models import Item, ItemBundle
from toolcrib.items.tool_manifest import PermissionKind
from toolcrib.toolbox.calls import CallContext
from toolcrib.trust.permissions import ResolvedPermission


class AuthorizedTool(msgspec.Struct, frozen=True):
    """A tool whose signature is verified, with the permissions that the user has granted it."""

    item: Item
    # Nearest first, without the primitive that ends the chain.
    executors: tuple[Item, ...]
    # The declared permissions, including those of its executors, and those that its runner implies.
    permissions: tuple[ResolvedPermission, ...]

    def get_permissions(self, *kinds: PermissionKind) -> list[ResolvedPermission]:
        return [permission for permission in self.permissions if permission.kind in kinds]


class MissingPermissionsError(CribError):
    """The arguments of a call need `permissions` that the tool lacks. The user can approve them for that call."""

    permissions: tuple[ResolvedPermission, ...] = ()

    @classmethod
    def from_denial(cls, denial: CribError, permissions: tuple[ResolvedPermission, ...]) -> Self:
        error = cls(denial.code, denial.message, denial.hint, **denial.details)
        error.permissions = permissions
        return error


class ToolRunner(ABC):
    """Runs one or more tool types. One instance serves a project, on one event loop.

    The container passes each constructor parameter from its attribute of the same name. The module is imported
    whenever a tool of its type is loaded or indexed, so keep its imports light. A runner that holds processes or
    connections defines `aclose`.
    """

    @abstractmethod
    async def run_tool(self, tool: AuthorizedTool, context: CallContext) -> Any:
        """Return a JSON value or a `Reply`, or raise `CribError`. `context.arguments` are already validated."""

    def get_implied_permissions(self, item: Item, executors: tuple[Item, ...]) -> list[ResolvedPermission]:
        """Return what needs a grant besides the declared `permissions`, such as an API's host. Runs on every call."""
        return []

    def check_arguments(self, tool: AuthorizedTool, context: CallContext) -> None:
        """Raise `MissingPermissionsError` or another `CribError` if `tool` cannot use the validated arguments."""
        return

    async def prepare_bundle(self, item: Item, previous: Item | None) -> ItemBundle:
        """Return the bundle to sign, with whatever is fixed at signing, such as locked dependencies."""
        return item.bundle

    def list_child_tools(self, item: Item) -> list[Item]:
        """Return the tools inside `item`, each with the id `<item>.<tool>`, without running anything.

        If they can change while the item's files do not, call `ItemResolver.invalidate_listings` when they do.
        """
        return []

    def get_child_tool(self, item: Item, tool_id: str) -> Item | None:
        """Return the one of `list_child_tools` that has `tool_id`."""
        return next((child for child in self.list_child_tools(item) if child.id == tool_id), None)

    def inherit_schema(self, item: Item, executors: tuple[Item, ...]) -> Item:
        """Return `item` with the schema and description of the executor's tool that it stands for."""
        return item

    def get_instructions(self, item: Item) -> str | None:
        """Return usage instructions for `load` to show, without running anything."""
        return None

    def list_warnings(self, item: Item) -> list[str]:
        """Return warnings for `load` to show, without running anything."""
        return []

    async def on_approved(self, tool: AuthorizedTool) -> None:
        """Handle the user's approval of a tool whose type has `depends_on_listing`."""
        return


type RunnerLookup = Callable[[Item], ToolRunner]
