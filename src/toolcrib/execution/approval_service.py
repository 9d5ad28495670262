"""Lists, approves, refuses and revokes approval requests on behalf of the user.

Only an adapter that has the user's answer may call `approve_requests`. No tool call may reach it.
"""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from toolcrib.catalog.catalog import ItemCatalog
from toolcrib.catalog.resolver import ItemResolver
from toolcrib.errors import CribError, ErrorCode
from toolcrib.execution.authorizer import ToolAuthorizer
from toolcrib.execution.runner import RunnerLookup
from toolcrib.formatting import truncate_text
from toolcrib.items.models import Item
from toolcrib.items.tool_manifest import ToolType
from toolcrib.items.tool_types.spec import get_tool_spec
from toolcrib.settings import Settings
from toolcrib.toolbox.calls import Caller
from toolcrib.trust.approvals import ApprovalChanges, ApprovalRecord, ApprovalRequiredError, ApprovalStore
from toolcrib.trust.baseline import build_baseline, validate_baseline
from toolcrib.trust.confirmations import build_lasting_confirmation, list_lasting_scopes
from toolcrib.trust.decisions import (
    SKILL_LABEL,
    ApprovalKind,
    ApprovalRequest,
    ConfirmationScope,
    ConfirmationTarget,
    RuleSettings,
)
from toolcrib.trust.signers import resolve_signer_fingerprint


class ApprovalService:
    def __init__(
        self,
        settings: Settings,
        approvals: ApprovalStore,
        authorizer: ToolAuthorizer,
        catalog: ItemCatalog,
        resolver: ItemResolver,
        get_runner: RunnerLookup,
        request_persona_approvals: Callable[[], object],
    ) -> None:
        self._settings = settings
        self._approvals = approvals
        self._authorizer = authorizer
        self._catalog = catalog
        self._resolver = resolver
        self._get_runner = get_runner
        self._request_persona_approvals = request_persona_approvals
        # This project's key and `USER_WIDE`.
        self._approval_spaces = authorizer.approval_spaces

    def list_records(
        self,
        name: str | None = None,
        *,
        approved: bool | None = None,
        kind: ApprovalKind | None = None,
        offset: int = 0,
        limit: int = -1,
    ) -> list[ApprovalRecord]:
        """Return the records that apply in this project, newest first."""
        self._approvals.close_orphaned_connections()
        return self._approvals.list_records(
            self._approval_spaces, name, approved=approved, kind=kind, offset=offset, limit=limit
        )

    def is_approved(self, request: ApprovalRequest) -> bool:
        return self._approvals.is_approved(request)

    def get_changes(self, request: ApprovalRequest) -> ApprovalChanges:
        return self._approvals.get_changes_since_approval(request)

    def list_requests_to_review(self, names: Sequence[str], *, include_unrequested: bool) -> list[ApprovalRequest]:
        """Return the pending requests for `names`, or all of them if `names` is empty.

        In the second case, `include_unrequested` adds the missing grants that no call has requested yet.
        """
        if names:
            return [request for name in names for request in self.list_pending_requests(name)]
        requests = self.list_pending_requests()
        if include_unrequested:
            requests += self.list_missing_grants()
        return list({request.id: request for request in requests}.values())

    def resolve_signer(self, signer: str) -> str:
        """Return the fingerprint for an item id, a public key, the path of a public key, or a fingerprint."""
        locations = self._catalog.list_locations(signer)
        return resolve_signer_fingerprint(self._catalog.read_item(locations[0]) if locations else signer)

    def list_pending_requests(self, name: str | None = None) -> list[ApprovalRequest]:
        """Return the requests that the user can approve now.

        `name` is a subject or a request id. If it is None, return everything that has been requested.
        """
        self._request_persona_approvals()
        stored_requests = [
            record.request for record in self._approvals.list_records(self._approval_spaces, name, approved=False)
        ]
        # Another process may resolve secrets and programs differently, so its stored request is listed as well as the
        # one that is computed below.
        requests = {request.id: request for request in stored_requests if self._is_current_version(request)}
        if name is None:
            subjects = {request.subject for request in stored_requests if request.kind == ApprovalKind.GRANT}
        else:
            subjects = {name}
        # An unknown tool id is an error, unless `name` is the subject of another kind of request.
        ignores_errors = name is None or bool(requests) or self._has_non_grant_record(name)
        for subject in subjects:
            try:
                for request in self.list_grant_requests(subject):
                    requests.setdefault(request.id, request)
            except CribError:
                if not ignores_errors:
                    raise
        return [request for request in requests.values() if not self._approvals.is_approved(request)]

    def get_pending_request(self, subject: str, request_id: str) -> ApprovalRequest:
        """Return exactly the request that the user saw. Its id changes with the source and with each permission."""
        for name in (request_id, subject):
            with suppress(CribError):
                for request in self.list_pending_requests(name):
                    if request.id == request_id:
                        return request
        message = f"{truncate_text(subject)} has changed or been answered since it was shown"
        raise CribError(ErrorCode.CONFLICT, message, "nothing was approved or refused; reload the page, and look again")

    def list_missing_grants(self) -> list[ApprovalRequest]:
        """Return the grants that the project's verified tools lack, requested or not. Reads every tool and skill."""
        return [request for request in self._list_project_grants() if not self._approvals.is_approved(request)]

    def list_baseline_grants(self) -> list[ApprovalRequest]:
        """Return the grants that the baseline covers. Reads every tool and skill, if there is a baseline."""
        if not self.list_records(approved=True, kind=ApprovalKind.BASELINE):
            return []
        return list(filter(self._approvals.is_covered_by_baseline, self._list_project_grants()))

    def list_grant_requests(self, name: str) -> list[ApprovalRequest]:
        """Return the grants that the tool or the skill `name` needs now, whether or not they are approved."""
        skill = self._find_skill(name)
        tool_ids = sorted(self._resolver.get_child_tools(skill)) if skill else []
        if skill is None or self._catalog.list_locations(name, "tool"):
            tool_ids.insert(0, name)
        return list(dict.fromkeys(filter(None, map(self._authorizer.get_grant_request, tool_ids))))

    def list_subject_approvals(self, approval_id: str) -> list[ApprovalRecord]:
        """Return the approval `approval_id` and those for other versions of its subject."""
        records = self._approvals.list_records(self._approval_spaces, approval_id, approved=True)
        request = next((record.request for record in records if record.request.id == approval_id), None)
        if request is None:
            raise CribError(ErrorCode.NOT_FOUND, "that approval is no longer there", "reload the page")
        records = self._approvals.list_records([request.space], request.subject, approved=True, kind=request.kind)
        return [record for record in records if record.request.subject == request.subject]

    def get_single_version_grant(self, name: str) -> ApprovalRequest | None:
        """Return the grant of the tool or skill `name` if it covers the current version but not later edits."""
        with suppress(CribError):
            for request in filter(self._approvals.is_approved, self.list_grant_requests(name)):
                # No version is empty, so only an approval of later edits covers this request.
                if not self._approvals.is_approved(replace(request, version="")):
                    return request
        return None

    def list_confirmation_scopes(self, request: ApprovalRequest) -> list[ConfirmationScope]:
        """Return the scopes to offer for `request`, narrowest first. Only a confirmation has any."""
        if request.kind != ApprovalKind.ONCE:
            return []
        scopes = list_lasting_scopes(request.target) if request.target else []
        if request.connection_id and not self._approvals.is_connection_open(request.connection_id):
            scopes.remove(ConfirmationScope.CONNECTION)
        return [ConfirmationScope.CALL, *scopes]

    def build_lasting_request(self, request: ApprovalRequest, scope: ConfirmationScope) -> ApprovalRequest:
        """Return what approving `request` with `scope` stores. That is `request` itself unless it offers `scope`."""
        if request.target and scope != ConfirmationScope.CALL and scope in self.list_confirmation_scopes(request):
            return build_lasting_confirmation(request.target, scope)
        return request

    def build_always_request(self, name: str) -> ApprovalRequest:
        """Return the request to confirm all calls of the tool `name`, or of the tools of a server, API or skill."""
        item = self._resolve_tool_or_skill(name)
        if item.tool_type is None or (item.parent is None and get_tool_spec(item).has_child_tools):
            target = ConfirmationTarget(item.id, self._authorizer.get_approval_space(item.space), server_id=item.id)
            return build_lasting_confirmation(target, ConfirmationScope.SERVER)
        return build_lasting_confirmation(self._build_owner_target(item), ConfirmationScope.TOOL)

    def list_tools_that_ask(self, server_id: str) -> list[str]:
        """Return the ids of the tools inside `server_id` whose calls by the owner need a confirmation now."""
        rules = self._settings.get_section("rules", RuleSettings)
        return [
            tool.id
            for tool in self._resolver.get_child_tools(self._resolve_tool_or_skill(server_id)).values()
            if rules.requires_confirmation([tool.id], tool.manifest.destructive)
            and not rules.find_deny_pattern([tool.id])
            and not self._approvals.has_lasting_confirmation(self._build_owner_target(tool))
        ]

    def build_baseline_request(self, permissions: object) -> ApprovalRequest:
        """Return the request to replace the project's baseline with `permissions`, or raise `invalid`."""
        return self._authorizer.build_baseline_request(validate_baseline(permissions))

    def get_baseline_offer(self, *requests: ApprovalRequest) -> ApprovalRequest | None:
        """Return the baseline extended by the permissions of `requests`, or None unless it may cover all of them."""
        if not requests or not all(
            request.baseline_bindings and self._approvals.is_authored_version(request.version) for request in requests
        ):
            return None
        baselines = [record.request for record in self.list_records(approved=True, kind=ApprovalKind.BASELINE)]
        bindings = [binding for baseline in baselines for binding in baseline.bindings]
        bindings += [binding for request in requests for binding in request.baseline_bindings]
        descriptions = [text for request in (*baselines, *requests) for text in request.descriptions]
        return build_baseline(requests[0].space, bindings, descriptions)

    async def approve_requests(
        self,
        requests: Sequence[ApprovalRequest],
        *,
        edits: bool = False,
        scope: ConfirmationScope = ConfirmationScope.CALL,
    ) -> list[ApprovalRecord]:
        """Store the user's approval, and return one record for each of `requests`.

        With `edits`, a grant also covers later versions that request nothing new. `scope` applies to each confirmation
        that offers it.
        """
        requests = [self.build_lasting_request(request, scope) for request in requests]
        # Files may have changed while the user was deciding.
        self._catalog.begin_operation()
        records = [self._approvals.approve_request(request, edits=edits) for request in requests]
        pending = self._approvals.list_records(self._approval_spaces, approved=False)
        self._approvals.remove_records([record for record in pending if self._approvals.is_approved(record.request)])
        if any(request.kind == ApprovalKind.PIN for request in requests):
            self._resolver.invalidate_listings()
        server_ids = dict.fromkeys(request.subject for request in requests if _is_server_grant(request))
        await asyncio.gather(*map(self._notify_runner, server_ids))
        return records

    def refuse_requests(self, requests: Sequence[ApprovalRequest]) -> None:
        """Remove `requests` from the pending ones, so that a later `approve --yes` does not include them."""
        for request in requests:
            # A grant may be pending under the id of an earlier version.
            name = request.subject if request.kind == ApprovalKind.GRANT else request.id
            records = self._approvals.list_records([request.space], name, approved=False, kind=request.kind)
            self._approvals.remove_records(records)

    def revoke_records(self, records: Sequence[ApprovalRecord]) -> None:
        self._approvals.remove_records(records)
        # A server's grant may include `unpinned`, which decides which of its tools are listed.
        if any(record.request.kind == ApprovalKind.PIN or _is_server_grant(record.request) for record in records):
            self._resolver.invalidate_listings()

    def revoke_by_names(self, names: Sequence[str]) -> list[ApprovalRecord]:
        """Remove and return the approved and pending records of `names`. Raise `not_found` if there are none."""
        records = [record for name in names for record in self.list_records(name)]
        if not records:
            message = f"nothing is approved for {' or '.join(names)}" if names else "say what to revoke"
            raise CribError(ErrorCode.NOT_FOUND, message, "`toolcrib approve --list` shows the names")
        self.revoke_records(records)
        return records

    async def _notify_runner(self, server_id: str) -> None:
        """Tell the runner of `server_id` that its grant is approved, so that it lists the server's tools."""
        # The approved request may be another process's and not cover this one. The server is then listed on first use.
        with suppress(ApprovalRequiredError):
            server = self._resolver.resolve_item(server_id)
            await self._get_runner(server).on_approved(self._authorizer.authorize_tool(server))

    def _list_project_grants(self) -> Iterator[ApprovalRequest]:
        item_ids = {
            location.id
            for location in self._catalog.list_locations(space="project")
            if location.item_type != "knowledge" and not location.is_client_skill
        }
        for item_id in sorted(item_ids):
            with suppress(CribError):
                yield from self.list_grant_requests(item_id)

    def _find_skill(self, name: str) -> Item | None:
        has_directive = self._catalog.list_locations(name, "directive")
        return self._resolver.resolve_item(name, "directive") if has_directive else None

    def _resolve_tool_or_skill(self, name: str) -> Item:
        skill = None if self._catalog.list_locations(name, "tool") else self._find_skill(name)
        return skill if skill and self._resolver.get_child_tools(skill) else self._resolver.resolve_tool(name, Caller())

    def _build_owner_target(self, tool: Item) -> ConfirmationTarget:
        executors = self._resolver.resolve_executor_chain(tool).executors
        return self._authorizer.build_confirmation_target(tool, executors, Caller())

    def _has_non_grant_record(self, name: str) -> bool:
        return any(
            record.request.kind != ApprovalKind.GRANT
            for record in self._approvals.list_records(self._approval_spaces, name)
        )

    def _is_current_version(self, request: ApprovalRequest) -> bool:
        if request.kind != ApprovalKind.GRANT:
            return True
        item_type = "directive" if request.label == SKILL_LABEL else "tool"
        try:
            return self._resolver.resolve_item(request.subject, item_type).root.bundle.digest == request.version
        except CribError:
            return False


def _is_server_grant(request: ApprovalRequest) -> bool:
    return request.kind == ApprovalKind.GRANT and request.label == ToolType.MCP_SERVER
