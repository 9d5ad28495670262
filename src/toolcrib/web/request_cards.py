"""The data that the template macro `request_card` displays for one approval request."""

from typing import NamedTuple

from toolcrib.execution.approval_service import ApprovalService
from toolcrib.operations.approval_choices import ApprovalChoice, list_options
from toolcrib.operations.approval_text import describe_option, summarize_files
from toolcrib.trust.approvals import ApprovalChanges
from toolcrib.trust.decisions import ApprovalKind, ApprovalRequest

_BUTTON_LABELS = {
    ApprovalChoice.THIS_VERSION: "Approve",
    ApprovalChoice.LATER_EDITS: "Approve later edits too",
    ApprovalChoice.BASELINE: "Add to the project baseline",
    ApprovalChoice.THIS_CALL: "Approve",
    ApprovalChoice.THIS_CONNECTION: "For this connection",
    ApprovalChoice.ALWAYS_FOR_TOOL: "Always for this tool",
    ApprovalChoice.ALWAYS_FOR_SERVER: "Always for this server",
}


class ChoiceButton(NamedTuple):
    choice: ApprovalChoice
    label: str
    # What the button approves beyond the request, or an empty string.
    effect: str


class RequestCard(NamedTuple):
    request: ApprovalRequest
    changes: ApprovalChanges
    file_summary: list[str]
    buttons: list[ChoiceButton]


def build_request_card(service: ApprovalService, request: ApprovalRequest) -> RequestCard:
    changes = service.get_changes(request)
    file_summary = summarize_files(request, changes) if request.kind == ApprovalKind.GRANT else []
    buttons = [
        ChoiceButton(option.choice, _BUTTON_LABELS[option.choice], describe_option(option))
        for option in list_options(service, [request])
    ]
    return RequestCard(request, changes, file_summary, buttons)
