"""`toolcrib approve` and `toolcrib trust`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click
import msgspec

from toolcrib.cli.command import with_crib, yes_option
from toolcrib.cli.prompts import prompt_for_approvals
from toolcrib.crib import AsyncCrib
from toolcrib.errors import CribError, ErrorCode
from toolcrib.items.tool_manifest import ToolType
from toolcrib.operations.approval_choices import select_grants
from toolcrib.operations.approval_text import format_whole_request
from toolcrib.toolbox.calls import Reply
from toolcrib.trust.approvals import ApprovalRecord
from toolcrib.trust.decisions import USER_WIDE, ApprovalKind, ApprovalRequest, ConfirmationScope
from toolcrib.trust.signers import build_signer_request
from toolcrib.trust.sshsig import compute_fingerprint

if TYPE_CHECKING:
    from toolcrib.execution.approval_service import ApprovalService

_list_option = click.option("--list", "list_only", is_flag=True, help="Show what is approved and what waits.")
_revoke_option = click.option("--revoke", is_flag=True, help="Take the approval back, or refuse what waits.")


@click.command()
@click.argument("names", nargs=-1, metavar="[ID]...")
@click.option("--edits", is_flag=True, help="Cover later edits too, while the permissions do not widen.")
@click.option("--always", is_flag=True, help="Stop confirming each call of this tool, or of this server's tools.")
@click.option("--baseline", metavar="JSON", help="Set the `read`, `write` and `run` that this project's own tools get.")
@click.option("--diff", is_flag=True, help="Show each request's whole source or diff, and approve nothing.")
@_list_option
@_revoke_option
@yes_option
@with_crib
async def approve(
    crib: AsyncCrib,
    names: tuple[str, ...],
    edits: bool,
    always: bool,
    baseline: str | None,
    diff: bool,
    list_only: bool,
    revoke: bool,
    yes: bool,
) -> Reply:
    """With no ID, it shows each pending request and, without `--yes`, each grant that the project's tools lack."""
    service = crib.container.approval_service
    if baseline is not None and (names or edits or always or diff or list_only or revoke):
        hint = "pass it alone; `toolcrib approve baseline --list` shows the baseline, and `--revoke` removes it"
        raise CribError(ErrorCode.INVALID, "--baseline takes no ID and no other action", hint)
    if diff and revoke:
        raise CribError(ErrorCode.INVALID, "--diff cannot be combined with --revoke", "pass one of them")
    if list_only:
        return _build_listing_reply([record for name in names or [None] for record in service.list_records(name)])
    if revoke:
        return _build_summary_reply("revoked", service.revoke_by_names(names))
    if baseline is not None:
        requests = [service.build_baseline_request(_decode_baseline(baseline))]
    elif always:
        requests = _list_always_requests(service, names)
    else:
        requests = service.list_requests_to_review(names, include_unrequested=not yes)
    if diff:
        return _build_diff_reply(service, requests)
    records = await prompt_for_approvals(crib, requests, yes=yes, edits=edits)
    if edits:
        # An existing grant for one version can be extended to later edits.
        existing_grants = [request for name in names if (request := service.get_single_version_grant(name))]
        records += await prompt_for_approvals(crib, existing_grants, yes=yes, edits=True)
    reply = _build_summary_reply("approved", records)
    _add_server_states(crib, reply, records)
    if (names or baseline) and len(records) < len(requests):
        reply["ok"] = False
    return reply if requests or records else reply.with_text("Nothing is waiting for approval")


@click.command()
@click.argument("signer", required=False)
@click.option("--name", default="", help="Whose key it is.")
@_list_option
@_revoke_option
@yes_option
@with_crib
async def trust(crib: AsyncCrib, signer: str | None, name: str, list_only: bool, revoke: bool, yes: bool) -> Reply:
    """SIGNER is a fingerprint, a public key or its file, or the id of an item that they signed."""
    service = crib.container.approval_service
    if list_only:
        return _build_listing_reply(service.list_records(kind=ApprovalKind.SIGNER))
    if signer is None:
        public_key = crib.container.signers.public_key
        fingerprint = compute_fingerprint(public_key)
        return Reply(signer=fingerprint, public_key=public_key).with_text(f"You sign as {fingerprint}\n{public_key}")
    fingerprint = service.resolve_signer(signer)
    if revoke:
        return _build_summary_reply("revoked", service.revoke_by_names([fingerprint]))
    if await prompt_for_approvals(crib, [build_signer_request(fingerprint, name)], yes=yes):
        return Reply(status="trusted", signer=fingerprint, ok=True).with_text(f"Trusted {fingerprint}")
    return Reply(status="refused", signer=fingerprint, ok=False).with_text("")


def _decode_baseline(text: str) -> object:
    try:
        return msgspec.json.decode(text)
    except (msgspec.MsgspecError, UnicodeError) as error:
        hint = """write it as '{"read": ["."], "run": ["git"]}'"""
        raise CribError(ErrorCode.INVALID, f"--baseline is not JSON: {error}", hint) from error


def _list_always_requests(service: ApprovalService, names: Sequence[str]) -> list[ApprovalRequest]:
    """Return the requests that let each of `names` run unprompted. A name is a tool, a server or a request's id."""
    if not names:
        raise CribError(ErrorCode.INVALID, "--always needs an ID", "name a tool, a server or a pending request")
    requests: list[ApprovalRequest] = []
    for name in names:
        confirmations = service.list_records(name, approved=False, kind=ApprovalKind.ONCE)
        confirmation = next((record.request for record in confirmations if record.request.id == name), None)
        if confirmation is None:
            lasting_request = service.build_always_request(name)
            requests += [*select_grants(service.list_pending_requests(name)), lasting_request]
        else:
            requests.append(service.build_lasting_request(confirmation, ConfirmationScope.TOOL))
    if not any(request.kind == ApprovalKind.CALLS for request in requests):
        message = f"{' and '.join(names)} can be approved for one call only"
        raise CribError(ErrorCode.INVALID, message, "omit `--always`")
    return list(dict.fromkeys(requests))


def _build_diff_reply(service: ApprovalService, requests: Sequence[ApprovalRequest]) -> Reply:
    texts = {request.id: format_whole_request(request, service.get_changes(request)) for request in requests}
    return Reply(requests=texts).with_text("\n\n".join(texts.values()) or "Nothing is waiting for approval")


def _add_server_states(crib: AsyncCrib, reply: Reply, records: list[ApprovalRecord]) -> None:
    """Add the state of each approved MCP server to `reply`, so that the user sees whether it started."""
    server_ids = {record.request.subject for record in records if record.request.label == ToolType.MCP_SERVER}
    if not server_ids:
        return
    from toolcrib.cli.importing import format_server_table

    statuses = [status for status in crib.container.server_status.list_server_statuses() if status.id in server_ids]
    reply["servers"] = [status.to_dict() for status in statuses]
    reply.with_text(f"{reply.text}\n{format_server_table(statuses)}")


def _build_summary_reply(status: str, records: list[ApprovalRecord]) -> Reply:
    subjects = ", ".join(dict.fromkeys(record.request.subject for record in records))
    reply = Reply(status=status, approvals=[record.to_dict() for record in dict.fromkeys(records)])
    return reply.with_text(f"{status.title()} {subjects or 'nothing'}")


def _build_listing_reply(records: list[ApprovalRecord]) -> Reply:
    lines = []
    for record in records:
        request = record.request
        scope = "every project" if request.space == USER_WIDE else "this project"
        lines.append(f"{request.subject} ({request.kind} {request.id}; {_describe_state(record)}; {scope})")
        lines += [f"  - {description}" for description in request.descriptions]
    reply = Reply(approvals=[record.to_dict() for record in records])
    return reply.with_text("\n".join(lines) or "Nothing is approved or waiting")


def _describe_state(record: ApprovalRecord) -> str:
    if not record.approved:
        return "waiting"
    return "approved, with later edits" if record.edits else "approved"
