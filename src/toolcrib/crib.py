"""`AsyncCrib`, the entry point of every interface: MCP, the command line, the dashboard and the library."""

import os
from pathlib import Path
from typing import Any, Self

from toolcrib.container.root import Container
from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import truncate_text
from toolcrib.items.spaces import find_project_directory
from toolcrib.json_types import JsonObject
from toolcrib.operations.dispatcher import OperationContext
from toolcrib.settings import Settings, SettingsSection
from toolcrib.storage.errors import translate_storage_errors
from toolcrib.toolbox.arguments import validate_arguments
from toolcrib.toolbox.calls import Caller, ClientCallbacks, Reply, current_call
from toolcrib.toolbox.operations import OPERATIONS

PathLike = str | os.PathLike[str]


class ProjectSettings(SettingsSection, frozen=True):
    # The directories under which `project_path` may name another project.
    roots: tuple[str, ...] = ()


class AsyncCrib:
    """The four operations for one project, on one event loop. Each returns a `Reply` or raises `CribError`."""

    def __init__(
        self,
        project: PathLike | None = None,
        *,
        home: PathLike | None = None,
        caller: Caller | None = None,
        watch: bool = True,
    ) -> None:
        settings = Settings(Path(home) if home else None)
        self.container = Container(find_project_directory(project, settings.home), settings, watch=watch)
        self.caller = caller or Caller(is_user=True)
        # The projects that `project_path` has named.
        self._containers_by_path: dict[Path, Container] = {}
        # It includes those whose directory has since been replaced, because calls may still be running in them.
        self._open_containers = [self.container]

    async def search(
        self, query: str, item_type: str | None = None, source: str = "local", limit: int = 5, **options: Any
    ) -> Reply:
        arguments = {"query": query, "item_type": item_type, "source": source, "limit": limit}
        return await self.call_operation("search", arguments | options)

    async def load(self, item_id: str, item_type: str | None = None, **options: Any) -> Reply:
        """`options` are `source`, `destination`, `version`, `file` and `project_path`."""
        return await self.call_operation("load", {"item_id": item_id, "item_type": item_type, **options})

    async def execute(
        self,
        item_id: str,
        parameters: JsonObject | None = None,
        *,
        action: str = "run",
        item_type: str = "tool",
        **options: Any,
    ) -> Reply:
        arguments = {"item_id": item_id, "parameters": parameters, "action": action, "item_type": item_type}
        return await self.call_operation("execute", arguments | options)

    async def help(self, topic: str | None = None) -> Reply:
        return await self.call_operation("help", {"topic": topic})

    async def call_operation(
        self, name: str, arguments: JsonObject, caller: Caller | None = None, callbacks: ClientCallbacks | None = None
    ) -> Reply:
        """Validate `arguments` as a client sent them, and dispatch to the operation `name`."""
        if name not in OPERATIONS:
            hint = f"call one of: {', '.join(OPERATIONS)}"
            raise CribError(ErrorCode.NOT_FOUND, f"there is no operation named {truncate_text(name)}", hint)
        arguments = validate_arguments(name, OPERATIONS[name].schema, _normalize_arguments(arguments))
        context = OperationContext(caller or self.caller, callbacks, parent=current_call.get(None))
        container = self._select_container(arguments.pop("project_path", None), context.caller)
        with translate_storage_errors():
            container.catalog.begin_operation()
            reply: Reply = await getattr(container.operations, name)(context, **arguments)
        return reply

    async def aclose(self) -> None:
        for container in reversed(self._open_containers):
            await container.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception_info: object) -> None:
        await self.aclose()

    def _select_container(self, project_path: str | None, caller: Caller) -> Container:
        if project_path is None:
            return self.container
        path = (self.container.project / os.path.expanduser(project_path.replace("\0", ""))).resolve()
        if path == self.container.project:
            return self.container
        self._check_project_access(path, caller)
        container = self._containers_by_path.get(path)
        if container is None or not container.project_directory.is_present():
            settings = self.container.settings
            container = Container(find_project_directory(path, settings.home), settings, watch=True)
            self._containers_by_path[path] = container
            self._open_containers.append(container)
        return container

    def _check_project_access(self, path: Path, caller: Caller) -> None:
        """Allow the user any project, an unbound client those under `[projects] roots`, and a bound agent none."""
        settings = self.container.settings
        roots = [Path(root).expanduser() for root in settings.get_section("projects", ProjectSettings).roots]
        is_under_root = any(root.is_absolute() and path.is_relative_to(root.resolve()) for root in roots)
        if caller.agent or not (is_under_root or caller.is_user):
            hint = f"leave `project_path` out, or have the user list it as [projects] roots in {settings.config_file}"
            raise CribError(ErrorCode.DENIED, f"{path} is not this server's project, {self.container.project}", hint)


def _normalize_arguments(arguments: JsonObject) -> JsonObject:
    # A client that fills in every field sends an empty string for an omitted one.
    normalized = {key: value for key, value in arguments.items() if value != "" or key in ("query", "item_id")}
    if normalized.get("item_type") == "script":
        normalized["item_type"] = "tool"
    if isinstance(normalized.get("project_path"), os.PathLike):
        normalized["project_path"] = os.fspath(normalized["project_path"])
    return normalized
