"""The answers that an approval prompt offers. The client's prompt, the terminal and the dashboard share them.

Only an adapter that has the user's answer may call `apply_option`.
"""

from collections.abc import Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

from toolcrib.trust.approvals import ApprovalRecord
from toolcrib.trust.decisions import ApprovalKind, ApprovalRequest, ConfirmationScope

if TYPE_CHECKING:
    from toolcrib.execution.approval_service import ApprovalService


class ApprovalChoice(StrEnum):
    """Each value is the label that the user selects."""

    THIS_VERSION = "this version"
    LATER_EDITS = "later edits too"
    BASELINE = "add to the project baseline"
    THIS_CALL = "this call"
    THIS_CONNECTION = "this connection"
    ALWAYS_FOR_TOOL = "always for this tool"
    ALWAYS_FOR_SERVER = "always for this server"


class ApprovalOption(NamedTuple):
    choice: ApprovalChoice
    # What the choice approves beyond the requests themselves. A prompt must show these.
    lasting_requests: tuple[ApprovalRequest, ...] = ()


# Narrowest first.
_SCOPE_BY_CHOICE = {
    ApprovalChoice.THIS_CALL: ConfirmationScope.CALL,
    ApprovalChoice.THIS_CONNECTION: ConfirmationScope.CONNECTION,
    ApprovalChoice.ALWAYS_FOR_TOOL: ConfirmationScope.TOOL,
    ApprovalChoice.ALWAYS_FOR_SERVER: ConfirmationScope.SERVER,
}


def list_options(service: ApprovalService, requests: Sequence[ApprovalRequest]) -> list[ApprovalOption]:
    """Return the options of one prompt for all of `requests`. The first approves exactly what was requested."""
    if grants := select_grants(requests):
        options = [ApprovalOption(ApprovalChoice.THIS_VERSION), ApprovalOption(ApprovalChoice.LATER_EDITS)]
        if baseline := service.get_baseline_offer(*grants):
            options.append(ApprovalOption(ApprovalChoice.BASELINE, (baseline,)))
        return options
    options = [ApprovalOption(ApprovalChoice.THIS_CALL)]
    scopes_by_request = {request: service.list_confirmation_scopes(request) for request in requests}
    for choice, scope in _SCOPE_BY_CHOICE.items():
        lasting_requests = [
            service.build_lasting_request(request, scope)
            for request, scopes in scopes_by_request.items()
            if scope != ConfirmationScope.CALL and scope in scopes
        ]
        if lasting_requests:
            options.append(ApprovalOption(choice, tuple(dict.fromkeys(lasting_requests))))
    return options


async def apply_option(
    service: ApprovalService, requests: Sequence[ApprovalRequest], option: ApprovalOption
) -> list[ApprovalRecord]:
    """Store the user's selection of `option`, which `list_options` returned for `requests`."""
    if scope := _SCOPE_BY_CHOICE.get(option.choice):
        return await service.approve_requests(requests, scope=scope)
    # "Later edits" refers to a tool's code. It must not unpin a server or extend any other approval.
    other_requests = [request for request in requests if request.kind != ApprovalKind.GRANT]
    records = await service.approve_requests(other_requests) if other_requests else []
    if option.choice == ApprovalChoice.BASELINE:
        return records + await service.approve_requests(option.lasting_requests)
    covers_edits = option.choice == ApprovalChoice.LATER_EDITS
    return records + await service.approve_requests(select_grants(requests), edits=covers_edits)


def select_grants(requests: Sequence[ApprovalRequest]) -> list[ApprovalRequest]:
    return [request for request in requests if request.kind == ApprovalKind.GRANT]
