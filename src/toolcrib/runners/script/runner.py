"""Runs `script` tools. Each call is a new process, forked from a warm process inside the tool's sandbox."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from functools import cached_property, partial
from pathlib import Path

from toolcrib.catalog.resolver import ItemResolver
from toolcrib.execution.runner import AuthorizedTool, ToolRunner
from toolcrib.items.dependency_lock import read_dependency_lock
from toolcrib.items.models import Item, ItemBundle
from toolcrib.items.tool_manifest import PermissionKind
from toolcrib.runners.script import runtimes
from toolcrib.runners.script.arguments import build_call_request, check_path_arguments
from toolcrib.runners.script.config import RunSettings, get_script_config
from toolcrib.runners.script.denials import DenialExplainer
from toolcrib.runners.script.launcher import CAN_REUSE_WORKERS, WorkerLauncher
from toolcrib.runners.script.pool import WorkerPool
from toolcrib.runners.script.progress import StderrProgress
from toolcrib.runners.script.replies import build_reply
from toolcrib.runners.script.toolcrib_inside.messages import CallRequest
from toolcrib.runners.script.worker import CallOutcome, Worker
from toolcrib.settings import Settings
from toolcrib.toolbox.calls import CallContext, Reply
from toolcrib.trust.permissions import ResolvedPermission

# Importing a tool's libraries does not count against its `timeout`, which may be shorter than the imports take.
_MIN_START_TIMEOUT_SECONDS = 60


class ScriptRunner(ToolRunner):
    def __init__(self, settings: Settings, project: Path, resolver: ItemResolver) -> None:
        self._settings = settings
        self._project = project
        self._resolver = resolver
        self._pool = WorkerPool()
        # The digests of tools whose libraries start threads, and so cannot be imported before a fork.
        self._threaded_tool_digests: set[str] = set()

    @cached_property
    def _launcher(self) -> WorkerLauncher:
        # Creating it reads files, and a runner is also created only to load or index a tool.
        return WorkerLauncher(self._settings, self._project)

    def get_implied_permissions(self, item: Item, executors: tuple[Item, ...]) -> list[ResolvedPermission]:
        return runtimes.list_implied_permissions(item, executors, self._project)

    async def prepare_bundle(self, item: Item, previous: Item | None) -> ItemBundle:
        if not (item.dependencies or item.manifest.requires_python) and read_dependency_lock(item.bundle) is None:
            return item.bundle
        from toolcrib.runners.script.dependencies import lock_dependencies

        runtimes.check_dependencies_supported(item, self._resolver.resolve_executor_chain(item).executors)
        return await lock_dependencies(item, previous)

    def check_arguments(self, tool: AuthorizedTool, context: CallContext) -> None:
        check_path_arguments(context.arguments, DenialExplainer(tool, self._settings, self._project))

    async def run_tool(self, tool: AuthorizedTool, context: CallContext) -> Reply:
        limits = self._settings.get_section("run", RunSettings)
        denials = DenialExplainer(tool, self._settings, self._project)
        request = build_call_request(tool.item, context.arguments)
        async with self._pool.get_caller_semaphore((context.caller.agent, context.caller.interface), limits):
            return await self._run_request(tool, context, request, limits, denials)

    async def _run_request(
        self,
        tool: AuthorizedTool,
        context: CallContext,
        request: CallRequest,
        limits: RunSettings,
        denials: DenialExplainer,
    ) -> Reply:
        """Run `request` on a worker. Retry on another worker only if none of the tool's code has run."""
        digest = tool.item.bundle.digest
        timeout = min(get_script_config(tool.item).timeout or limits.timeout, limits.max_timeout)
        while True:
            preload = digest not in self._threaded_tool_digests
            async with self._use_worker(tool, context, limits, preload) as worker:
                was_warm = worker.has_been_called
                start_failure = await worker.wait_until_ready(max(timeout, _MIN_START_TIMEOUT_SECONDS))
                outcome = start_failure or await _run_with_progress(worker, request, timeout, context)
                if start_failure and worker.has_library_threads and preload:
                    # Retry with a worker that does not preload.
                    self._threaded_tool_digests.add(digest)
                    continue
                if was_warm and (start_failure or worker.has_missed_call()):
                    # The process died while it was idle.
                    continue
                reply = build_reply(outcome, denials, context.secrets, timeout)
                await self._attach_scratch_files(reply, worker.scratch_directory, context)
                return reply

    @contextlib.asynccontextmanager
    async def _use_worker(
        self, tool: AuthorizedTool, context: CallContext, limits: RunSettings, preload: bool
    ) -> AsyncIterator[Worker]:
        item = tool.item
        secret_names = [permission.name for permission in tool.get_permissions(PermissionKind.ENV)]
        secrets = {name: context.secrets[name] for name in secret_names if name in context.secrets}
        key = (
            limits,
            preload,
            get_script_config(item).entrypoint,
            item.bundle.executable_files,
            tool.permissions,
            item.bundle.digest,
            *[executor.bundle.digest for executor in tool.executors],
            *secrets.items(),
        )
        start_worker = partial(self._launcher.start_worker, tool, secrets, limits, preload)
        worker = await self._pool.acquire_worker(key, limits, start_worker)
        try:
            yield worker
        except asyncio.CancelledError:
            worker.terminate()
            raise
        finally:
            if not CAN_REUSE_WORKERS:
                worker.is_reusable = False
            was_terminated = worker.is_terminated
            self._pool.release_worker(key, worker, limits)
            # No process of a call remains when it returns. Only a cancelled call must not wait for that.
            if not (worker.is_reusable or was_terminated):
                await worker.terminate_and_wait()

    async def _attach_scratch_files(self, reply: Reply, scratch_directory: str, context: CallContext) -> None:
        with contextlib.suppress(FileNotFoundError):
            if os.listdir(scratch_directory):
                # This import is slow, and most calls leave no file.
                from toolcrib.runners.script.output_files import attach_output_files

                await asyncio.to_thread(attach_output_files, reply, scratch_directory, self._settings, context.secrets)

    async def aclose(self) -> None:
        await self._pool.aclose()


async def _run_with_progress(worker: Worker, request: CallRequest, timeout: float, context: CallContext) -> CallOutcome:
    progress = StderrProgress(context)
    try:
        outcome = await worker.run_call(request, timeout, progress.add_output)
        await progress.flush_messages()
        return outcome
    finally:
        progress.cancel_messages()
