"""Asks the user for missing approvals through the client's elicitation prompt."""

import secrets
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from toolcrib.errors import CribError, ErrorCode
from toolcrib.execution.suspension import cancel_suspended_call, has_call_progressed
from toolcrib.json_types import JsonObject
from toolcrib.operations.approval_choices import (
    ApprovalChoice,
    ApprovalOption,
    apply_option,
    list_options,
    select_grants,
)
from toolcrib.operations.approval_text import describe_option, format_prompt
from toolcrib.results.jobs import JobFunction
from toolcrib.toolbox.calls import ClientCallbacks
from toolcrib.trust.approvals import ApprovalRequiredError, format_approve_command
from toolcrib.trust.decisions import ApprovalRequest

if TYPE_CHECKING:
    from toolcrib.execution.approval_service import ApprovalService

_MAX_PROMPTS_WITHOUT_PROGRESS = 5
_PROMPT_KEY_BYTES = 8
_CHOICE_FIELD_NAME = "approve"


class ApprovalPrompter:
    """Runs one call, and repeats it after the user has given the approvals that it requires.

    Use it only on a stdio connection that is not bound to an agent: only there is the client known to have a user.
    """

    def __init__(self, function: JobFunction, get_approval_service: Callable[[], ApprovalService]) -> None:
        self._function = function
        self._get_approval_service = get_approval_service

    async def run_with_prompts(self, callbacks: ClientCallbacks) -> Any:
        prompt_count = 0
        while True:
            try:
                return await self._function(callbacks)
            except ApprovalRequiredError as error:
                prompt_count = 1 if has_call_progressed(error) else prompt_count + 1
                if prompt_count > _MAX_PROMPTS_WITHOUT_PROGRESS:
                    raise
                option = await self._prompt_user(error, callbacks)
                if option is None:
                    raise
                await apply_option(self._get_approval_service(), error.requests, option)

    async def _prompt_user(self, error: ApprovalRequiredError, callbacks: ClientCallbacks) -> ApprovalOption | None:
        """Return the user's choice, or None if no prompt is possible or it was dismissed. Raise `denied` on decline."""
        requests = error.requests
        if callbacks.request_input is None or not all(request.is_promptable for request in requests):
            return None
        options = list_options(self._get_approval_service(), requests)
        # The key is unpredictable, so a response counts only if this exact prompt was sent.
        key = f"approval-{secrets.token_hex(_PROMPT_KEY_BYTES)}"
        try:
            elicitation = {"method": "elicitation/create", "params": self._build_form(requests, options)}
            response = (await callbacks.request_input({key: elicitation}))[key]
        except CribError:
            # The client does not support elicitation, or did not answer.
            return None
        if response.get("action") == "decline":
            self._get_approval_service().refuse_requests(requests)
            raise await cancel_suspended_call(error, _build_declined_error(requests, options))
        if response.get("action") != "accept":
            return None
        if len(options) == 1:
            # The form is empty, so `request_input` reports `accept` only for an explicit confirmation.
            return options[0]
        selected_value = (response.get("content") or {}).get(_CHOICE_FIELD_NAME)
        return next((option for option in options if option.choice == selected_value), None)

    def _build_form(self, requests: Sequence[ApprovalRequest], options: Sequence[ApprovalOption]) -> JsonObject:
        service = self._get_approval_service()
        paragraphs = [format_prompt(request, service.get_changes(request), len(requests)) for request in requests]
        if effects := [
            f'"{option.choice}": {describe_option(option)}' for option in options if option.lasting_requests
        ]:
            paragraphs.append("\n".join(effects))
        fields = {_CHOICE_FIELD_NAME: _build_choice_field(requests, options)} if len(options) > 1 else {}
        schema = {"type": "object", "properties": fields, "required": list(fields)}
        return {"mode": "form", "message": "\n\n".join(paragraphs), "requestedSchema": schema}


def _build_choice_field(requests: Sequence[ApprovalRequest], options: Sequence[ApprovalOption]) -> JsonObject:
    """Return a field without a default, which a client could submit by itself."""
    if select_grants(requests):
        description = "Later edits are covered only while the permissions do not widen."
    else:
        description = "`toolcrib approve --list` shows lasting approvals, and `--revoke` removes one."
    choices = [option.choice.value for option in options]
    return {"type": "string", "title": "Approve", "enum": choices, "description": description}


def _build_declined_error(requests: Sequence[ApprovalRequest], options: Sequence[ApprovalOption]) -> CribError:
    subjects = " and ".join(dict.fromkeys(request.subject for request in requests))
    # Some clients decline without showing the prompt, and their response is the same as the user's.
    if grants := select_grants(requests):
        alternative = f"run `{format_approve_command(grants)}`"
    else:
        alternative = "make the call with the `toolcrib` command"
        for option in options:
            if option.choice == ApprovalChoice.ALWAYS_FOR_TOOL:
                alternative += f", or run `{format_approve_command(option.lasting_requests)} --always`"
    hint = f"do not try again unless the user asks; if the client showed no prompt, the user can {alternative}"
    return CribError(ErrorCode.DENIED, f"the user or their client declined to approve {subjects}", hint)
