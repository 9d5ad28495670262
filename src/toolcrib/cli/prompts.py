"""Asks the user at the terminal to approve requests."""

import sys
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING

import click

from toolcrib.cli.output import print_status
from toolcrib.crib import AsyncCrib
from toolcrib.errors import CribError, ErrorCode
from toolcrib.execution.suspension import cancel_suspended_call, has_call_progressed
from toolcrib.operations.approval_choices import ApprovalChoice, ApprovalOption, apply_option, list_options
from toolcrib.operations.approval_text import describe_option, format_permissions, format_prompt, format_whole_request
from toolcrib.trust.approvals import ApprovalRecord, ApprovalRequiredError
from toolcrib.trust.decisions import ApprovalKind, ApprovalRequest

if TYPE_CHECKING:
    from toolcrib.execution.approval_service import ApprovalService

# The user types a keyword or its first letter.
_KEYWORD_BY_CHOICE = {
    ApprovalChoice.THIS_VERSION: "yes",
    ApprovalChoice.LATER_EDITS: "edits",
    ApprovalChoice.BASELINE: "baseline",
    ApprovalChoice.THIS_CALL: "yes",
    ApprovalChoice.THIS_CONNECTION: "connection",
    ApprovalChoice.ALWAYS_FOR_TOOL: "tool",
    ApprovalChoice.ALWAYS_FOR_SERVER: "server",
}


async def prompt_for_approvals(
    crib: AsyncCrib, requests: Sequence[ApprovalRequest], *, yes: bool, edits: bool = False
) -> list[ApprovalRecord]:
    """Show each request. Return, for each one that the user approved, the record that covers it.

    `yes` and `edits` are the command's flags: approve without asking, and let a grant cover later edits of its tool.
    """
    service = crib.container.approval_service
    lasting_records: list[ApprovalRecord] = []
    requests_by_edits: dict[bool, list[ApprovalRequest]] = {False: [], True: []}
    for request in dict.fromkeys(requests):
        if lasting_records and service.is_approved(request):
            lasting_records.append(lasting_records[-1])
        elif yes:
            # A tool's source is omitted, but the arguments of a one-time confirmation are still shown.
            format_request = format_whole_request if request.kind == ApprovalKind.ONCE else format_permissions
            print_status(format_request(request, service.get_changes(request)))
            requests_by_edits[edits].append(request)
        elif (option := _select_option(service, request, edits)) is None:
            service.refuse_requests([request])
        elif option.lasting_requests:
            # This is stored at once, because it may cover the remaining requests or change what they offer.
            lasting_records += await apply_option(service, [request], option)
        else:
            requests_by_edits[edits or option.choice == ApprovalChoice.LATER_EDITS].append(request)
    # Requests are approved in batches, so that their servers start concurrently.
    records = await service.approve_requests(requests_by_edits[False])
    return lasting_records + records + await service.approve_requests(requests_by_edits[True], edits=True)


async def run_with_approvals[Result](
    crib: AsyncCrib, operation: Callable[[], Awaitable[Result]], *, yes: bool = False
) -> Result:
    """Run `operation`. At a terminal or with `yes`, prompt for each approval that it lacks, and retry."""
    prompted_ids: set[str] = set()
    while True:
        try:
            return await operation()
        except ApprovalRequiredError as error:
            if has_call_progressed(error):
                prompted_ids.clear()
            request_ids = {request.id for request in error.requests}
            can_prompt = (yes or sys.stdin.isatty()) and not request_ids <= prompted_ids
            prompted_ids |= request_ids
            if not can_prompt or len(await prompt_for_approvals(crib, error.requests, yes=yes)) < len(request_ids):
                # The process is about to exit, so a suspended call cannot be resumed.
                raise await cancel_suspended_call(error, error) from None


def read_answer(question: str) -> str | None:
    """Return the user's answer in lower case, or None at the end of a piped stdin."""
    try:
        return str(click.prompt(question, default="n", show_default=False, err=True)).strip().lower()
    except click.Abort:
        if sys.stdin.isatty():
            raise
        return None


def is_keyword(answer: str | None, keyword: str) -> bool:
    return answer in (keyword, keyword[0])


def _select_option(service: ApprovalService, request: ApprovalRequest, covers_edits: bool) -> ApprovalOption | None:
    """Prompt for `request`, and return the selected option, or None if the user refuses."""
    options = list_options(service, [request])
    if covers_edits:
        # The command's flag has already selected the extent.
        options = options[:1]
    changes = service.get_changes(request)
    print_status(format_prompt(request, changes))
    for option in options:
        if option.lasting_requests:
            print_status(f"[{_KEYWORD_BY_CHOICE[option.choice][0]}] {describe_option(option)}")
    question = _format_question(options, has_text=bool(request.text))
    while is_keyword(answer := read_answer(question), "diff"):
        print_status(format_whole_request(request, changes))
    if answer is None:
        hint = "run this at a terminal, or add `--yes`"
        raise CribError(ErrorCode.APPROVAL_REQUIRED, f"nobody answered for {request.subject}", hint)
    return next((option for option in options if is_keyword(answer, _KEYWORD_BY_CHOICE[option.choice])), None)


def _format_question(options: Sequence[ApprovalOption], *, has_text: bool) -> str:
    labels = [f"[{_KEYWORD_BY_CHOICE[option.choice][0]}] {option.choice}" for option in options]
    if len(options) == 1:
        labels = ["[y] yes"]
    if has_text:
        labels.append("[d] show all")
    return f"Approve? {', '.join(labels)}, [n] no"
