"""The only way to run a tool: scope, policy, signature, grant, argument validation, confirmation, run and log."""

import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec

from toolcrib.catalog.catalog import ItemCatalog
from toolcrib.catalog.resolver import ItemResolver
from toolcrib.errors import CribError, ErrorCode
from toolcrib.execution.authorizer import ToolAuthorizer
from toolcrib.execution.confirmation import CallConfirmer
from toolcrib.execution.reply_masking import mask_error, mask_forwarded_result, mask_reply
from toolcrib.execution.run_log import RunLog
from toolcrib.execution.runner import AuthorizedTool, MissingPermissionsError, RunnerLookup
from toolcrib.items.models import Item
from toolcrib.items.tool_types.spec import get_tool_spec
from toolcrib.json_types import JsonObject
from toolcrib.secrets.masking import mask_secrets
from toolcrib.secrets.store import SecretStore
from toolcrib.settings import Settings
from toolcrib.toolbox.arguments import decode_arguments, get_schema_defaults, validate_decoded_arguments
from toolcrib.toolbox.calls import CallContext, Caller, ClientCallbacks, Reply
from toolcrib.toolbox.redaction import find_secret_arguments
from toolcrib.trust.decisions import RuleSettings

MAX_CALL_DEPTH = 8
_SUCCESS = "ok"


class _CallOutcome(msgspec.Struct):
    """What the run log records. A call that neither returns nor raises an `Exception` was cancelled."""

    code: str = ErrorCode.CANCELLED
    # The result, or the error's message.
    detail: Any = ""


class ExecutionPipeline:
    def __init__(
        self,
        settings: Settings,
        catalog: ItemCatalog,
        resolver: ItemResolver,
        authorizer: ToolAuthorizer,
        confirmer: CallConfirmer,
        secrets: SecretStore,
        run_log: RunLog,
        get_runner: RunnerLookup,
        check_project_policy: Callable[[CallContext, Sequence[str]], None],
        is_call_suspended: Callable[[CallContext], bool],
    ) -> None:
        self._settings = settings
        self._catalog = catalog
        self._resolver = resolver
        self._authorizer = authorizer
        self._confirmer = confirmer
        self._secrets = secrets
        self._run_log = run_log
        self._get_runner = get_runner
        self._check_project_policy = check_project_policy
        self._is_call_suspended = is_call_suspended

    async def call_tool(
        self,
        tool_id: str,
        arguments: JsonObject,
        caller: Caller,
        callbacks: ClientCallbacks | None = None,
        *,
        parent: CallContext | None,
        draft: Item | None = None,
    ) -> Reply:
        """Run a tool and return its reply with secrets masked. Every failure is raised as `CribError`.

        Args:
            parent: The running call that makes this one, or None for a top-level call.
            draft: A tool that is about to be signed, which is run instead of the one on disk.
        """
        context = CallContext(tool_id, arguments, caller, callbacks or ClientCallbacks())
        if parent:
            context.depth = parent.depth + 1
            context.secret_arguments = parent.secret_arguments
            context.code_call_counter = parent.code_call_counter
        with self._track_call(context, parent) as outcome:
            tool = self._authorize_call(context, draft)
            reply = mask_reply(await self._get_runner(tool.item).run_tool(tool, context), context)
            outcome.code = ErrorCode.FAILED if reply.is_upstream_error else _SUCCESS
            outcome.detail = reply.get("result")
            return reply

    async def forward_request(self, context: CallContext, send: Callable[[], Awaitable[JsonObject]]) -> JsonObject:
        """Run `send`, an upstream request that is not a tool call, with the masking and logging of a tool call."""
        with self._track_call(context, parent=None) as outcome:
            result = mask_forwarded_result(await send(), context)
            outcome.code = _SUCCESS
            return result

    def check_policy(self, context: CallContext, tool_ids: Sequence[str]) -> RuleSettings:
        """Raise `denied` if a `deny` rule or the project's policy covers any of `tool_ids`. Return the user's rules."""
        rules = self._settings.get_section("rules", RuleSettings)
        if pattern := rules.find_deny_pattern(tool_ids):
            message = f"{context.tool_id} is denied by the rule {pattern!r}"
            hint = f"only the user can change [rules] in {self._settings.config_file}"
            raise CribError(ErrorCode.DENIED, message, hint)
        self._check_project_policy(context, tool_ids)
        return rules

    @contextmanager
    def _track_call(self, context: CallContext, parent: CallContext | None) -> Iterator[_CallOutcome]:
        """Raise any failure as a masked `CribError`, and log the call however it ends."""
        # The log shows the arguments as they were sent, before they are decoded.
        logged_arguments = context.arguments
        context.secret_arguments.update(find_secret_arguments(logged_arguments).items())
        outcome = _CallOutcome()
        start_time = time.perf_counter()
        try:
            yield outcome
        except Exception as error:
            masked_error = mask_error(error, context)
            outcome.code, outcome.detail = masked_error.code, masked_error.message
            if "secrets" in masked_error.details:
                # The call was refused because its arguments contain a stored secret, which the log must not keep.
                for name, value in self._secrets.list_variables():
                    logged_arguments = mask_secrets(logged_arguments, {name: value})
            # The original exception may contain a secret.
            cause = None if context.secrets or masked_error is error else error
            raise masked_error from cause
        finally:
            if parent:
                parent.secrets.update(context.secrets)
            self._run_log.record_run(
                context,
                mask_secrets(logged_arguments, context.secrets),
                outcome.code,
                outcome.detail,
                time.perf_counter() - start_time,
                [{name: value} for name, value in context.secret_arguments],
            )

    def _authorize_call(self, context: CallContext, draft: Item | None) -> AuthorizedTool:
        """Run every step that precedes the tool, and store the validated arguments and the secrets in `context`."""
        if context.depth > MAX_CALL_DEPTH:
            message = f"{context.tool_id} was called from more than {MAX_CALL_DEPTH} nested calls"
            raise CribError(ErrorCode.LIMIT, message, "look for a tool that calls itself")
        if draft is None:
            # A workflow or a swarm task makes many calls in one operation, and each must see the current files.
            self._catalog.begin_operation()

        # Scope.
        item = draft or self._resolver.resolve_tool(context.tool_id, context.caller)
        spec = get_tool_spec(item)
        context.tool_id = item.id
        tool_ids = [item.id, *spec.list_aliases(item)]

        # Policy, which must see the values that the tool will receive.
        context.arguments = decode_arguments(item.id, item.schema, context.arguments)
        context.defaults = get_schema_defaults(item.schema) | item.config.get("defaults", {})
        rules = self.check_policy(context, tool_ids)
        if not spec.is_runnable:
            hint = "name it as the `executor` of a script, and run that"
            raise CribError(ErrorCode.INVALID, f"{item.id} is a {item.tool_type}", hint)

        # Signature and grant.
        tool = self._authorizer.authorize_tool(item, is_draft=draft is not None)
        context.secrets.update(self._authorizer.get_granted_secrets(tool))

        # Argument validation.
        context.arguments = validate_decoded_arguments(
            item.id, item.schema, context.arguments, defaults=spec.applies_schema_defaults
        )
        denial = None
        try:
            self._get_runner(item).check_arguments(tool, context)
        except MissingPermissionsError as error:
            # The examples of a draft run without the user, so they get no further permissions.
            if draft:
                raise
            denial = error

        # Confirmation. A draft without permissions has no side effects to confirm.
        can_have_effects = draft is None or bool(tool.permissions)
        needs_confirmation = can_have_effects and rules.requires_confirmation(tool_ids, item.manifest.destructive)
        # A suspended call was confirmed when its run started, and repeating it only resumes that run.
        if (needs_confirmation or denial) and not self._is_call_suspended(context):
            return self._confirmer.confirm_call(tool, context, needs_confirmation=needs_confirmation, denial=denial)
        return tool
