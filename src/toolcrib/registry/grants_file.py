"""Saves the user's approvals for one project to a file, and imports them on a machine without a user, such as CI.

An approval has one binding for each thing that it permits, as `format_permission_binding` writes it: for example `env
API_KEY <source>`, `run git /usr/bin/git` or `value NAME <digest>`. The last is for an imported value, which is a
setting that `toolcrib import` moved out of an item. The checkout is the git work tree that contains the project.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from toolcrib.catalog.catalog import ItemCatalog
from toolcrib.errors import CribError, ErrorCode
from toolcrib.execution.approval_service import ApprovalService
from toolcrib.execution.authorizer import ToolAuthorizer
from toolcrib.registry.git import find_checkout_root
from toolcrib.registry.replies import SavedGrantsReply
from toolcrib.secrets.store import ENVIRONMENT_SOURCE, SecretStore
from toolcrib.settings import Settings
from toolcrib.storage.files import write_atomically
from toolcrib.trust.approvals import ApprovalStore
from toolcrib.trust.decisions import USER_WIDE, ApprovalKind, ApprovalRequest, PathComparator, approval_covers
from toolcrib.trust.signatures import read_signature
from toolcrib.trust.signers import SignerTrust, build_signer_request
from toolcrib.trust.sshsig import compute_fingerprint

_MAX_FILE_LENGTH = 8 * 2**20


class SavedApproval(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    kind: ApprovalKind
    subject: str
    space: Literal["project", "user"]
    version: str = ""
    bindings: tuple[str, ...] = msgspec.field(default=(), name="rights")
    descriptions: tuple[str, ...] = msgspec.field(default=(), name="allows")
    covers_edits: bool = msgspec.field(default=False, name="edits")


class _GrantsDocument(msgspec.Struct, forbid_unknown_fields=True):
    # Format 1 has a SHA-256 digest in each `value` binding. Format 2 has only the name.
    format: Literal[1, 2]
    approvals: list[SavedApproval]


class GrantsFileService:
    """Writes and imports grants files. Importing one grants permissions, so only the user may name the file."""

    def __init__(
        self,
        settings: Settings,
        project: Path,
        project_key: str,
        catalog: ItemCatalog,
        secrets: SecretStore,
        signers: SignerTrust,
        approvals: ApprovalStore,
        authorizer: ToolAuthorizer,
        approval_service: ApprovalService,
    ) -> None:
        self._settings = settings
        self._project = project
        self._project_key = project_key
        self._catalog = catalog
        self._secrets = secrets
        self._signers = signers
        self._approvals = approvals
        self._authorizer = authorizer
        self._approval_service = approval_service

    def save_approvals(self, path_text: str) -> SavedGrantsReply:
        """Write the project's approvals, the trusted registries, and the trusted signers of the project's items."""
        path = self._resolve_path(path_text)
        self._catalog.begin_operation()
        project_signers = self._list_project_signers()
        saved_approvals = [
            _build_saved_approval(record.request, covers_edits=record.edits)
            for record in self._approvals.list_records(self._authorizer.approval_spaces, approved=True)
            if _is_exportable(record.request, project_signers)
        ]
        # The other machine cannot tell which tools were written in this project, so each gets a grant of its own.
        saved_approvals += [
            _build_saved_approval(request, covers_edits=False)
            for request in self._approval_service.list_baseline_grants()
        ]
        # The user's own key has no approval here, but needs one on the other machine.
        own_fingerprint = compute_fingerprint(self._signers.public_key)
        if own_fingerprint in project_signers:
            request = build_signer_request(own_fingerprint, "the maker of the grants file")
            saved_approvals.append(_build_saved_approval(request, covers_edits=False))
        document_json = msgspec.json.encode(_GrantsDocument(format=2, approvals=saved_approvals))
        write_atomically(path, msgspec.json.format(document_json) + b"\n", 0o600)
        return SavedGrantsReply("saved", str(path), len(saved_approvals))

    def read_approvals(self, path_text: str) -> list[SavedApproval]:
        path = self._resolve_path(path_text)
        try:
            with path.open(encoding="utf-8-sig") as file:
                return msgspec.json.decode(file.read(_MAX_FILE_LENGTH), type=_GrantsDocument).approvals
        except (OSError, ValueError) as error:
            hint = "create it with `toolcrib sync --save-grants FILE`"
            raise CribError(ErrorCode.INVALID, f"{path} is not a grants file: {error}", hint) from error

    def import_trust(self, saved_approvals: Iterable[SavedApproval]) -> None:
        """Approve all but the grants, which `import_grants` checks after their tools are installed."""
        for saved in saved_approvals:
            if saved.kind == ApprovalKind.GRANT or not _is_portable(saved.kind, saved.version):
                continue
            space = USER_WIDE if saved.space == "user" else self._project_key
            request = ApprovalRequest(
                saved.kind, saved.subject, space, saved.version, saved.bindings, saved.descriptions
            )
            self._approvals.approve_request(request, edits=saved.covers_edits)

    async def import_grants(self, saved_approvals: Iterable[SavedApproval]) -> list[str]:
        """Approve each tool that a saved grant covers as it is now. Return a warning for each other installed tool."""
        grants_by_tool: defaultdict[str, list[SavedApproval]] = defaultdict(list)
        for saved in saved_approvals:
            if saved.kind == ApprovalKind.GRANT:
                grants_by_tool[saved.subject].append(saved)
        warnings = []
        for tool_id, grants in grants_by_tool.items():
            try:
                for request in self._list_grant_requests(tool_id):
                    await self._import_grant(request, grants)
            except CribError as error:
                if error.code != ErrorCode.NOT_FOUND:
                    warnings.append(f"{tool_id} was not granted: {error.message}")
        return warnings

    def _resolve_path(self, path_text: str) -> Path:
        """Raise `denied` for a path in the checkout, where whoever can change a tool could also approve it."""
        path = Path(os.path.abspath(os.path.expanduser(path_text)))
        checkout = find_checkout_root(self._project)
        if path.resolve().is_relative_to(checkout) or path.parent.resolve().is_relative_to(checkout):
            hint = "keep it outside, such as in a secret of your CI service"
            raise CribError(ErrorCode.DENIED, f"the grants file {path} is inside the checkout", hint)
        return path

    def _list_grant_requests(self, subject: str) -> list[ApprovalRequest]:
        # A file may have a grant for one script of a skill, which does not cover the skill's other scripts.
        if "." in subject:
            request = self._authorizer.get_own_grant_request(subject)
            return [request] if request else []
        return self._approval_service.list_grant_requests(subject)

    async def _import_grant(self, request: ApprovalRequest, grants: list[SavedApproval]) -> None:
        if self._approvals.is_approved(request):
            return
        is_narrower = self._approvals.is_narrower_path
        covering_grants = [saved for saved in grants if _covers_request(saved, request, is_narrower)]
        if not covering_grants:
            message = "it or its permissions changed after the grants file was saved"
            raise CribError(ErrorCode.APPROVAL_REQUIRED, message, "approve it, and save the file again")
        # An imported value may be code. If the file has no digest of it, it must come from outside the checkout. One
        # covering grant is enough, so use the one with the fewest such problems.
        untrusted_names = min((self._find_untrusted_values(saved, request) for saved in covering_grants), key=len)
        if untrusted_names:
            message = f"set {', '.join(untrusted_names)} in the environment or in {self._settings.home / '.env'}"
            raise CribError(ErrorCode.APPROVAL_REQUIRED, message, "then run `toolcrib sync --grants FILE` again")
        await self._approval_service.approve_requests([request])

    def _find_untrusted_values(self, saved: SavedApproval, request: ApprovalRequest) -> list[str]:
        """Return the imported values that `saved` has no digest for and that the checkout could have supplied.

        That includes stored values, because `toolcrib import` may have read them from a file in the checkout.
        """
        trusted_sources = [ENVIRONMENT_SOURCE]
        user_env_file = (self._settings.home / ".env").resolve()
        if not user_env_file.is_relative_to(find_checkout_root(self._project)):
            trusted_sources.append(str(user_env_file))
        names = [
            binding.split()[1]
            for binding in request.bindings
            if binding.startswith("value ") and binding not in saved.bindings
        ]
        return [name for name in names if self._secrets.find_secret(name).source not in trusted_sources]

    def _list_project_signers(self) -> set[str]:
        fingerprints = set()
        for location in self._catalog.list_locations(space="project"):
            with suppress(CribError):
                if signature := read_signature(self._catalog.read_item(location, cache=False).signature_line):
                    fingerprints.add(signature.signer)
        return fingerprints


def _is_exportable(request: ApprovalRequest, project_signers: set[str]) -> bool:
    """Return True for a project's lasting approval, a trusted registry, or a trusted signer of the project's items."""
    if request.space != USER_WIDE:
        return _is_portable(request.kind, request.version)
    if request.kind == ApprovalKind.SIGNER:
        return request.subject in project_signers
    return request.kind == ApprovalKind.REGISTRY


def _is_portable(kind: ApprovalKind, version: str) -> bool:
    """Return False for the approval of one call, of one connection (its `version`), or of a baseline."""
    return kind not in (ApprovalKind.ONCE, ApprovalKind.BASELINE) and not (kind == ApprovalKind.CALLS and version)


def _build_saved_approval(request: ApprovalRequest, *, covers_edits: bool) -> SavedApproval:
    return SavedApproval(
        kind=request.kind,
        subject=request.subject,
        space="user" if request.space == USER_WIDE else "project",
        version=request.version,
        bindings=tuple(map(_remove_value_digest, request.bindings)),
        descriptions=request.descriptions,
        covers_edits=covers_edits,
    )


def _covers_request(saved: SavedApproval, request: ApprovalRequest, is_narrower: PathComparator) -> bool:
    """Return True if `saved` permits all that `request` asks for, ignoring the differences between machines.

    A `value` binding matches by its digest if `saved` has one, and otherwise by its name.
    """
    requested_bindings = [
        binding if binding in saved.bindings else _remove_value_digest(binding) for binding in request.bindings
    ]
    portable_request = replace(request, bindings=tuple(map(_remove_machine_details, requested_bindings)))
    saved_bindings = map(_remove_machine_details, saved.bindings)
    return approval_covers(saved.version, saved_bindings, saved.covers_edits, portable_request, is_narrower)


def _remove_value_digest(binding: str) -> str:
    """Shorten `value NAME <digest>` to `value NAME`.

    An imported value may be a weak password, which its digest would expose to offline guessing, salted or not.
    """
    return re.sub(r"^(value \w+) .*", r"\1", binding)


def _remove_machine_details(binding: str) -> str:
    """Remove a secret's source and a program's absolute path, which differ on each machine. Paths and hosts stay."""
    # `env API_KEY <source>` becomes `env API_KEY`, and `run git /usr/bin/git` becomes `run git`.
    return re.sub(r"^(env \w+) .*|^(run [^\s/]+)( /.*)?$", r"\1\2", binding)
