"""Runs `run_code` and saved workflows. A program's calls never exceed the scope of its caller."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING

from msgspec import structs

from toolcrib.catalog.resolver import ItemResolver
from toolcrib.errors import CribError, ErrorCode, require_extra
from toolcrib.execution.authorizer import ToolAuthorizer
from toolcrib.execution.pipeline import ExecutionPipeline
from toolcrib.execution.runner import AuthorizedTool, ToolRunner
from toolcrib.items.models import Item, ItemBundle
from toolcrib.items.tool_manifest import PermissionKind
from toolcrib.json_types import JsonObject
from toolcrib.runners.code.config import CodeSettings
from toolcrib.runners.code.program import Program, parse_snippet, parse_workflow
from toolcrib.runners.code.run import CodeRun
from toolcrib.runners.code.run_manager import RunManager
from toolcrib.runners.script.config import RunSettings
from toolcrib.settings import Settings
from toolcrib.toolbox.calls import CallContext, Caller, Reply, matches_any_pattern
from toolcrib.trust.approvals import ApprovalRequiredError, ApprovalStore
from toolcrib.trust.decisions import ApprovalRequest

if TYPE_CHECKING:
    from toolcrib.runners.code.interpreter import MontyInterpreter
    from toolcrib.search.service import SearchService


class CodeRunner(ToolRunner):
    """Runs programs in Monty, a sandboxed Python interpreter. A workflow is a program that is saved as a tool.

    Monty is an optional dependency, so the modules that use it are imported only to run or sign a program.
    """

    def __init__(
        self,
        settings: Settings,
        resolver: ItemResolver,
        authorizer: ToolAuthorizer,
        approvals: ApprovalStore,
        pipeline: ExecutionPipeline,
        get_search_service: Callable[[], SearchService],
    ) -> None:
        self._settings = settings
        self._resolver = resolver
        self._authorizer = authorizer
        self._approvals = approvals
        self._pipeline = pipeline
        self._get_search_service = get_search_service
        self._interpreter: MontyInterpreter | None = None
        self._runs = RunManager()

    def is_call_suspended(self, context: CallContext) -> bool:
        return self._runs.is_suspended(context)

    async def run_code(self, code: str, context: CallContext) -> Reply:
        caller = _build_program_caller(context.caller)
        return await self._run_program(parse_snippet(code), "", {}, context, caller, self._get_limits())

    async def run_tool(self, tool: AuthorizedTool, context: CallContext) -> Reply:
        workflow = tool.item
        caller = replace(
            _build_program_caller(context.caller),
            tool_patterns=tuple(permission.name for permission in tool.get_permissions(PermissionKind.TOOLS)),
            workflow_id=workflow.id,
        )
        limits = self._get_limits()
        if "timeout" in workflow.config:
            max_timeout = self._settings.get_section("run", RunSettings).max_timeout
            limits = structs.replace(limits, timeout=min(workflow.config["timeout"], max_timeout))
        program = _parse_workflow_item(workflow)
        # The grants are requested together and before any side effect, so that the user answers only once.
        requests_by_id = {
            request.id: request
            for tool_id in program.required_tool_ids
            for request in self._list_approval_requests(tool_id, caller)
        }
        self._approvals.require_approval(*requests_by_id.values())
        return await self._run_program(program, workflow.bundle.digest, context.arguments, context, caller, limits)

    async def prepare_bundle(self, item: Item, previous: Item | None) -> ItemBundle:
        program = _parse_workflow_item(item)
        _validate_manifest(item, program)
        await self._get_interpreter().validate_program(program, self._get_limits())
        return item.bundle

    async def aclose(self) -> None:
        await self._runs.aclose()
        if self._interpreter:
            await self._interpreter.aclose()

    async def _run_program(
        self,
        program: Program,
        version: str,
        arguments: JsonObject,
        context: CallContext,
        caller: Caller,
        limits: CodeSettings,
    ) -> Reply:
        interpreter = self._get_interpreter()
        # This import needs Monty, so it follows `_get_interpreter`, which reports a missing extra.
        from toolcrib.runners.code.host import HostFunctions

        async def run_program(run: CodeRun) -> Reply:
            host = HostFunctions(self._pipeline, self._get_search_service, run, context, caller, limits)
            return await interpreter.run_program(program, arguments, run, host, limits, context.depth)

        return await self._runs.execute_run(context, version, run_program, limits.suspend_seconds)

    def _list_approval_requests(self, tool_id: str, caller: Caller) -> Sequence[ApprovalRequest]:
        try:
            self._resolver.resolve_tool(tool_id, caller)
            request = self._authorizer.get_grant_request(tool_id)
        except ApprovalRequiredError as error:
            return error.requests
        except CribError:
            # The call itself will raise this error, with its line number.
            return []
        return [request] if request else []

    def _get_limits(self) -> CodeSettings:
        return self._settings.get_section("code", CodeSettings)

    def _get_interpreter(self) -> MontyInterpreter:
        if self._interpreter is None:
            with require_extra("code"):
                from toolcrib.runners.code.interpreter import MontyInterpreter

            self._interpreter = MontyInterpreter()
        return self._interpreter


def _build_program_caller(caller: Caller) -> Caller:
    return replace(caller, is_user=False, interface="code", parent=caller)


@lru_cache(maxsize=64)
def _parse_workflow_item(workflow: Item) -> Program:
    return parse_workflow(workflow.id, workflow.bundle.read_text(workflow.config["entrypoint"]))


def _validate_manifest(workflow: Item, program: Program) -> None:
    """Raise `invalid` unless the manifest requests only tools, including each that `program` calls by a literal id."""
    unsupported_keys = [
        f"`permissions.{kind}`"
        for kind, value in workflow.permissions.items()
        if value and kind != PermissionKind.TOOLS
    ]
    if workflow.dependencies:
        unsupported_keys.append("`dependencies`")
    if unsupported_keys:
        message = f"{workflow.id} is a workflow, which cannot use {', '.join(unsupported_keys)}"
        hint = "put that part in a script or an api tool, and list it in `permissions.tools`"
        raise CribError(ErrorCode.INVALID, message, hint)
    patterns = workflow.permissions.get(PermissionKind.TOOLS, [])
    if unlisted_ids := [tool_id for tool_id in program.called_tool_ids if not matches_any_pattern(tool_id, patterns)]:
        message = f"{workflow.id} calls {', '.join(unlisted_ids)}, which its `permissions.tools` does not list"
        quoted_patterns = ", ".join(f'"{pattern}"' for pattern in (*patterns, *unlisted_ids))
        raise CribError(ErrorCode.INVALID, message, f'pass `permissions: {{"tools": [{quoted_patterns}]}}`')
