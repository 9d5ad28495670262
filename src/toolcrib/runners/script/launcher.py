"""Starts a worker for a tool: prepares its snapshot, its virtual environment and its sandbox."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Mapping
from importlib.machinery import SourceFileLoader
from pathlib import Path
from weakref import WeakValueDictionary

from toolcrib.execution.runner import AuthorizedTool
from toolcrib.items.models import Item
from toolcrib.items.parsing.python_source import parse_python_source
from toolcrib.items.tool_manifest import PermissionKind
from toolcrib.runners.sandbox.launcher import require_backend
from toolcrib.runners.sandbox.plan import Sandbox
from toolcrib.runners.sandbox.system import get_base_python
from toolcrib.runners.script import cache, runtimes
from toolcrib.runners.script.config import RunSettings, get_script_config
from toolcrib.runners.script.preload import find_preloadable_libraries
from toolcrib.runners.script.runtimes import ENTRYPOINT_PLACEHOLDER, INSIDE_DIRECTORY, substitute_entrypoint
from toolcrib.runners.script.toolcrib_inside.messages import PreloadPlan, WorkerSetup
from toolcrib.runners.script.worker import Worker
from toolcrib.settings import Settings

# Forking after a library has been imported is unsafe on macOS, so there each call gets a new worker.
CAN_REUSE_WORKERS = sys.platform == "linux"
# These allocators' background threads would otherwise rule out forking.
_ALLOCATOR_VARIABLES = dict.fromkeys(("JE_ARROW_MALLOC_CONF", "_RJEM_MALLOC_CONF"), "background_thread:false")


class WorkerLauncher:
    def __init__(self, settings: Settings, project: Path) -> None:
        self._settings = settings
        self._project = project
        self._install_locks: WeakValueDictionary[Path, asyncio.Lock] = WeakValueDictionary()
        for module_file in INSIDE_DIRECTORY.glob("*.py"):
            # This writes the cached bytecode, which a sandbox can read but not write.
            SourceFileLoader(module_file.stem, str(module_file)).get_code(module_file.stem)

    async def start_worker(
        self, tool: AuthorizedTool, secrets: Mapping[str, str], limits: RunSettings, preload: bool
    ) -> Worker:
        """Start a worker. With `preload`, it imports the tool's libraries before it forks."""
        if not tool.get_permissions(PermissionKind.UNSANDBOXED):
            await require_backend(self._settings)
        item = tool.item
        # The worker holds these locks until it terminates, so that its cache entries are not evicted.
        with contextlib.ExitStack() as cache_locks:
            python, environment = await self._prepare_python(tool, limits, cache_locks)
            snapshot = self._prepare_snapshot(tool, limits, cache_locks)
            argv, programs = runtimes.build_command(item, tool.executors, self._project, python)
            setup = self._build_setup(tool, snapshot / item.bundle.id, preload and CAN_REUSE_WORKERS)
            if not _runs_in_forked_python(tool):
                # The worker is then a plain Python process, and each of its children executes the script's command.
                setup["command"] = substitute_entrypoint(argv, [setup["entrypoint"]])
                argv = [get_base_python(), *runtimes.PYTHON_FLAGS, "-S", ENTRYPOINT_PLACEHOLDER]
            variables = dict(secrets)
            if item.dependencies:
                programs.append(os.path.realpath(python))
                variables = _ALLOCATOR_VARIABLES | variables
            bin_directories = [str(environment / "bin")] if environment else []
            if runtimes.uses_builtin_runtime(tool.executors, "project"):
                bin_directories += runtimes.list_project_bin_directories(self._project)
            sandbox = Sandbox(
                self._settings,
                self._project,
                tool.permissions,
                env=variables,
                readable_paths=[path for path in (INSIDE_DIRECTORY, environment, snapshot) if path],
                programs=programs,
                extra_path_directories=bin_directories,
                memory_mb=limits.memory_mb,
                file_mb=limits.file_mb,
            )

            def build_command(descriptors: list[int]) -> list[str]:
                return substitute_entrypoint(argv, [str(INSIDE_DIRECTORY / "boot.py"), *map(str, descriptors)])

            worker = Worker(build_command, sandbox, limits)
            worker.exit_stack.push(cache_locks.pop_all())
        worker.send_message(setup)
        return worker

    def _build_setup(self, tool: AuthorizedTool, root: Path, preload: bool) -> WorkerSetup:
        item = tool.item
        entrypoint = get_script_config(item).entrypoint
        source = parse_python_source(item.bundle.read_text(entrypoint), item.id) if item.calls_main else None
        # A single-file script has no modules of its own, and its name must not shadow a library.
        sys_path_prefix = [str((root / entrypoint).parent)] if item.bundle.is_directory else []
        sys_path_suffix = [str(root)]
        if runtimes.uses_builtin_runtime(tool.executors, "project"):
            sys_path_suffix.append(str(self._project))
        preload_plan = PreloadPlan(modules=[], packages=None)
        if preload:
            # The project's packages can change at any time, so each call imports them again.
            include_third_party = runtimes.uses_managed_python(item, tool.executors)
            preload_plan = find_preloadable_libraries(item, include_third_party)
        return WorkerSetup(
            command=None,
            root=str(root),
            entrypoint=str(root / entrypoint),
            calls_main=item.calls_main,
            annotations=source.annotations if source else {},
            field_defaults=source.field_defaults if source else {},
            sys_path_prefix=sys_path_prefix,
            sys_path_suffix=sys_path_suffix,
            tool_modules=_list_tool_modules(item, entrypoint),
            preload=preload_plan,
        )

    def _prepare_snapshot(self, tool: AuthorizedTool, limits: RunSettings, cache_locks: contextlib.ExitStack) -> Path:
        """Return the locked cache directory that has a copy of the tool's verified files."""
        bundle = tool.item.bundle
        entrypoint = get_script_config(tool.item).entrypoint
        uses_project = runtimes.uses_builtin_runtime(tool.executors, "project")
        node_modules = str(self._project / "node_modules") if uses_project else None
        cache_key = (bundle.digest, sorted(bundle.executable_files), entrypoint, node_modules)
        snapshots = cache.create_section(self._settings.cache_directory, "snapshots")
        directory = snapshots / cache.build_entry_name(cache_key)
        if not cache.lock_entry(directory, cache_locks):
            # Repeat if another process evicts the new entry before it is locked.
            while not cache.lock_entry(directory, cache_locks):
                cache.write_snapshot(directory, bundle, entrypoint, node_modules)
            cache.evict_entries(cache.list_entries_newest_first(snapshots)[limits.snapshots :])
        return directory

    async def _prepare_python(
        self, tool: AuthorizedTool, limits: RunSettings, cache_locks: contextlib.ExitStack
    ) -> tuple[str, Path | None]:
        """Return the interpreter for the `python` runtime, and its virtual environment if it has one."""
        item = tool.item
        has_requirements = item.dependencies or item.manifest.requires_python
        if not (has_requirements and runtimes.uses_managed_python(item, tool.executors)):
            return get_base_python(), None
        from toolcrib.runners.script import dependencies, dependency_commands

        python = await dependencies.find_interpreter(item)
        if not item.dependencies:
            return python, None
        environments = cache.create_section(self._settings.cache_directory, "environments")
        directory = environments / dependencies.get_environment_name(item, python)
        async with self._install_locks.setdefault(directory, asyncio.Lock()):
            if not cache.lock_entry(directory, cache_locks):
                while not cache.lock_entry(directory, cache_locks):
                    await dependencies.build_environment(item, python, directory)
                surplus = cache.list_entries_newest_first(environments)[limits.environments :]
                await asyncio.to_thread(cache.evict_entries, surplus)
        dependency_commands.install_commands(directory)
        return str(directory / "bin/python"), directory


def _runs_in_forked_python(tool: AuthorizedTool) -> bool:
    """Return True if the script runs in the worker's forked child. Otherwise the child calls `exec`."""
    has_only_builtin_runtimes = all(runtime.space == "builtin" for runtime in tool.executors)
    return tool.item.calls_main or (runtimes.is_python_script(tool.item) and has_only_builtin_runtimes)


def _list_tool_modules(item: Item, entrypoint: str) -> list[str]:
    """Return the names under which the script can import the bundle's Python files."""
    if not item.bundle.is_directory:
        return []
    prefix = os.path.dirname(entrypoint) + "/"
    paths = (name.removesuffix(".py").removesuffix("/__init__") for name in item.bundle.files if name.endswith(".py"))
    return [path.removeprefix(prefix).replace("/", ".") for path in paths]
