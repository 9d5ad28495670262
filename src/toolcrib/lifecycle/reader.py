"""Builds the description of an item that `load` returns."""

import asyncio
import base64
from collections.abc import Callable
from contextlib import suppress

from toolcrib.catalog.catalog import ItemCatalog
from toolcrib.catalog.resolver import ItemResolver
from toolcrib.errors import CribError, ErrorCode
from toolcrib.execution.runner import RunnerLookup
from toolcrib.formatting import truncate_text
from toolcrib.items.dependency_lock import strip_lock_for_display
from toolcrib.items.links import list_links
from toolcrib.items.models import Item, ItemLocation
from toolcrib.items.tool_manifest import ToolType
from toolcrib.lifecycle.replies import DocumentDescription, FileContent, ItemDescription, NoteLink, ToolDescription
from toolcrib.toolbox.calls import Caller
from toolcrib.toolbox.toolbox import RegisteredTool, Toolbox
from toolcrib.trust.signatures import TrustStatus, read_signature
from toolcrib.trust.signers import SignerTrust

_MAX_LISTED_FILES = 50
# Front matter keys that have a field of their own in the description.
_PROMOTED_KEYS = ("description", "version", "links")


class ItemReader:
    """`list_backlinks` takes a note's id and returns each link to it as the link's type and the linking note."""

    def __init__(
        self,
        catalog: ItemCatalog,
        toolbox: Toolbox,
        resolver: ItemResolver,
        signers: SignerTrust,
        get_runner: RunnerLookup,
        list_backlinks: Callable[[str], list[tuple[str, ItemLocation]]],
    ) -> None:
        self._catalog = catalog
        self._toolbox = toolbox
        self._resolver = resolver
        self._signers = signers
        self._get_runner = get_runner
        self._list_backlinks = list_backlinks

    async def load_item(
        self, item_id: str, item_type: str | None, space: str | None, file_name: str | None, caller: Caller
    ) -> ItemDescription | FileContent:
        """Return the description of a registered tool or a local item, or one file of the item."""
        registered_tool = self._toolbox.find_tool(caller.scopes, item_id)
        if registered_tool and item_type in (None, "tool") and caller.can_use_tool(item_id):
            return _describe_registered_tool(registered_tool)
        item = self._resolver.resolve_visible_item(item_id, item_type, space, caller)
        if item.item_type != "tool" and not caller.is_user:
            self._signers.require_unblocked(item)
        if file_name:
            return read_item_file(item, file_name)
        return await asyncio.to_thread(self.describe_item, item, caller)

    def describe_item(self, item: Item, caller: Caller) -> ItemDescription:
        """Omit whatever `caller` may not see. A note's backlinks may wait for the search index, so use a thread."""
        description_type = ToolDescription if item.item_type == "tool" else DocumentDescription
        description = description_type(
            id=item.id,
            item_type=item.item_type,
            source=item.space,
            version=item.version,
            description=item.description,
            status=self._signers.get_item_status(item),
        )
        if location := item.root.location:
            description.path = location.path
            description.category = location.category
        if signature := read_signature(item.root.signature_line):
            description.signature = signature.to_dict()
        if isinstance(description, ToolDescription):
            self._add_tool_fields(description, item, caller)
        else:
            self._add_document_fields(description, item, caller)
        return description

    def _add_tool_fields(self, description: ToolDescription, item: Item, caller: Caller) -> None:
        description.tool_type = item.tool_type
        description.permissions = item.permissions
        # The executors of a tool in the registry may not be installed.
        with suppress(CribError):
            chain = self._resolver.resolve_executor_chain(item)
            description.executors = [*(executor.id for executor in chain.executors), chain.primitive]
            item = self._resolver.inherit_upstream_schema(item)
            runner = self._get_runner(item)
            description.instructions = runner.get_instructions(item)
            description.warnings = runner.list_warnings(item)
        description.input_schema = item.schema
        description.tools = self._list_usable_child_ids(item, caller)
        if item.parent and item.tool_type != ToolType.SCRIPT:
            # An API operation or an upstream tool has no source file of its own.
            return
        bundle = item.bundle if item.bundle.is_directory else strip_lock_for_display(item.bundle)
        source_file = item.config.get("entrypoint", bundle.main_file)
        if source_file != bundle.main_file and not item.parent:
            description.manifest = bundle.read_text()
        description.files = [name for name in bundle.files if name not in (source_file, bundle.main_file)]
        description.content = bundle.files[source_file].decode("utf-8-sig", "replace")

    def _add_document_fields(self, description: DocumentDescription, item: Item, caller: Caller) -> None:
        description.metadata = {key: value for key, value in item.metadata.items() if key not in _PROMOTED_KEYS}
        if item.item_type == "knowledge":
            description.links = self._list_visible_links(item, caller)
            description.backlinks = self._list_visible_backlinks(item, caller)
        description.files = [name for name in item.bundle.files if name != item.bundle.main_file]
        description.tools = self._list_usable_child_ids(item, caller)
        description.warnings = [str(warning) for warning in item.warnings]
        description.content = item.body

    def _list_usable_child_ids(self, item: Item, caller: Caller) -> list[str]:
        return [tool_id for tool_id in self._resolver.get_child_tools(item) if caller.can_use_tool(tool_id)]

    def _list_visible_links(self, note: Item, caller: Caller) -> list[NoteLink]:
        """A target that `caller` may not read is reported as missing."""
        links = []
        for link_type, target_id in list_links(note):
            is_visible = any(self._is_visible(location, caller) for location in self._catalog.list_locations(target_id))
            links.append(NoteLink(link_type, target_id, missing=not is_visible))
        return links

    def _list_visible_backlinks(self, note: Item, caller: Caller) -> list[NoteLink]:
        backlinks = {
            (location.id, link_type)
            for link_type, location in self._list_backlinks(note.id)
            if self._is_visible(location, caller)
        }
        return [NoteLink(link_type, source_id) for source_id, link_type in sorted(backlinks)]

    def _is_visible(self, location: ItemLocation, caller: Caller) -> bool:
        try:
            return caller.can_see_item(location.item_type, location.id, self._catalog.read_item(location).layer)
        except CribError:
            return False


def _describe_registered_tool(tool: RegisteredTool) -> ToolDescription:
    return ToolDescription(
        id=tool.name,
        item_type="tool",
        source="builtin",
        description=tool.description,
        status=TrustStatus.VERIFIED,
        input_schema=tool.schema,
    )


def read_item_file(item: Item, file_name: str) -> FileContent:
    """Return one file of `item`. `file_name` is only a key of the bundle, and never reaches the file system."""
    data = item.bundle.files.get(file_name.removeprefix("./"))
    if data is None:
        hint = f"it has: {', '.join(list(item.bundle.files)[:_MAX_LISTED_FILES])}"
        raise CribError(ErrorCode.NOT_FOUND, f"{item.id} has no file {truncate_text(file_name)}", hint)
    try:
        return FileContent(item.id, file_name, content=data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        return FileContent(item.id, file_name, base64=base64.b64encode(data).decode())
