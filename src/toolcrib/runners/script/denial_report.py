"""Combines everything that the sandbox denied in one call into one list and one permissions update."""

import os
import re
from collections import Counter
from collections.abc import Iterator

from toolcrib.errors import CribError, ErrorCode
from toolcrib.items.permission_types.run import find_program
from toolcrib.items.tool_manifest import PermissionKind
from toolcrib.json_types import JsonObject
from toolcrib.runners.sandbox.grants import build_path_policy
from toolcrib.runners.sandbox.supervisor.path_policy import PathPolicy, is_within
from toolcrib.runners.script.denial_log import Denial
from toolcrib.runners.script.denials import DenialExplainer, PermissionNames
from toolcrib.runners.script.harmless_probes import is_harmless_probe
from toolcrib.runners.script.runtimes import uses_builtin_runtime
from toolcrib.runners.script.worker import CallOutcome
from toolcrib.trust.permissions import ResolvedPermission

# The supervisor writes this to the call's own stderr, which a subprocess's redirection does not affect.
_DENIED_HOST = re.compile(rb"toolcrib sandbox: network ([!-~]{1,300}) is not granted")
_PATH_KINDS = (PermissionKind.READ, PermissionKind.WRITE)
_VERBS = {
    PermissionKind.READ: "read",
    PermissionKind.WRITE: "write",
    PermissionKind.RUN: "run",
    PermissionKind.NETWORK: "connect to",
}
# For each kind, how many names a reply lists, and how many an update adds.
_MAX_LISTED_NAMES = 10
_MAX_ADDED_NAMES = 50
# An update names a directory instead of more than this many of its entries.
_MAX_SIBLING_PATHS = 3


class DenialReport:
    """The denials of one call, without harmless probes. It is false if there are none."""

    def __init__(self, explainer: DenialExplainer, outcome: CallOutcome) -> None:
        self._explainer = explainer
        self._project = os.path.realpath(explainer.project)
        self._denials: list[Denial] = []
        if not explainer.tool.get_permissions(PermissionKind.UNSANDBOXED):
            hosts = (Denial(PermissionKind.NETWORK, host.decode()) for host in _DENIED_HOST.findall(outcome.stderr))
            denials = filter(self._is_relevant, dict.fromkeys([*outcome.denials, *hosts]))
            self._denials = list(dict.fromkeys(map(self._normalize_denial, denials)))

    def __bool__(self) -> bool:
        return bool(self._denials)

    def extend_error(self, error: CribError) -> None:
        """Add the denials to `error`. Its code stays, because a denial need not be the cause of the failure."""
        suggested: PermissionNames = error.details.get("add", {})
        additions = self._build_additions(suggested)
        error.details["denied"] = self._list_denied_names()
        if error.code == ErrorCode.DENIED and additions == suggested:
            return
        error.message += f". In all, {self._describe_denials()}"
        if additions:
            error.details |= {"permissions": self._explainer.tool.item.permissions, "add": additions}
            update_hint = self._format_update_hint(additions)
            error.hint = update_hint if suggested else f"{error.hint}. If a denial is the cause: {update_hint}"

    def build_reply_fields(self, suspected_denial: CribError | None) -> JsonObject:
        """Return the `note`, `denied` and `add` of a call that succeeded. `suspected_denial` comes from its stderr."""
        additions = self._build_additions(suspected_denial.details.get("add", {}) if suspected_denial else {})
        note = f"{self._describe_denials()}. It went on, so the result may be incomplete"
        fields: JsonObject = {"denied": self._list_denied_names()}
        if additions:
            return fields | {"add": additions, "note": f"{note}: {self._format_update_hint(additions)}"}
        return fields | {"note": f"{note}: {suspected_denial.hint}" if suspected_denial else note}

    def _is_relevant(self, denial: Denial) -> bool:
        kind, target = denial
        if kind == PermissionKind.RUN and os.sep not in target and not find_program(target):
            # The program would be missing outside the sandbox too.
            return False
        if denial == (PermissionKind.READ, self._project):
            # This runtime has the project on `sys.path`, so each import of an optional module lists it.
            return not uses_builtin_runtime(self._explainer.tool.executors, "project")
        return not is_harmless_probe(denial, self._project)

    def _normalize_denial(self, denial: Denial) -> Denial:
        """Replace a program's path by its name, if that finds the same file on the user's PATH."""
        name = os.path.basename(denial.target)
        path = find_program(name) if denial.kind == PermissionKind.RUN else ""
        is_same_file = path and os.path.realpath(path) == os.path.realpath(denial.target)
        return denial._replace(target=name) if is_same_file else denial

    def _group_names(self, denials: list[Denial]) -> PermissionNames:
        """Return the targets of `denials` by kind, as a manifest declares them."""
        names: PermissionNames = {}
        for kind, target in denials:
            name = self._explainer.format_declared_path(target) if os.path.isabs(target) else target
            # A path need not be UTF-8, and a reply must be.
            names.setdefault(str(kind), []).append(os.fsencode(name).decode(errors="replace"))
        return names

    def _list_denied_names(self) -> PermissionNames:
        return {kind: names[:_MAX_LISTED_NAMES] for kind, names in self._group_names(self._denials).items()}

    def _describe_denials(self) -> str:
        phrases = []
        for kind, names in self._group_names(self._denials).items():
            omitted_count = len(names) - _MAX_LISTED_NAMES
            suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
            phrases.append(f"{_VERBS[PermissionKind(kind)]} {', '.join(names[:_MAX_LISTED_NAMES])}{suffix}")
        return f"the sandbox did not let {self._explainer.tool.item.id} {'; '.join(phrases)}"

    def _format_update_hint(self, additions: PermissionNames) -> str:
        hint = self._explainer.format_update_hint(additions)
        policy = self._explainer.build_path_policy()
        credentials = [
            self._explainer.format_declared_path(target)
            for kind, target in self._denials
            if kind in _PATH_KINDS and policy.is_credential_file(target)
        ]
        if credentials:
            hint += f". Omit the credential files unless it needs them: {', '.join(credentials[:_MAX_LISTED_NAMES])}"
        return hint

    def _build_additions(self, suggested: PermissionNames) -> PermissionNames:
        """Return the names to add, so that the permissions cover the denials and also `suggested`."""
        denials = [*self._denials, *self._parse_suggestions(suggested)]
        additions = self._select_path_grants(self._list_path_denials(denials))
        for kind, target in denials:
            is_project_program = kind == PermissionKind.RUN and is_within(target, self._project)
            if kind not in _PATH_KINDS and not is_project_program:
                additions.append(Denial(kind, target))
        names_by_kind = self._group_names(list(dict.fromkeys(additions)))
        return {kind: names[:_MAX_ADDED_NAMES] for kind, names in names_by_kind.items()}

    def _parse_suggestions(self, suggested: PermissionNames) -> Iterator[Denial]:
        """Yield the suggestions that were inferred from stderr, except where the supervisor's report is exact."""
        reported_targets = {denial.target for denial in self._denials}
        for kind, names in suggested.items():
            for name in names:
                is_path = kind in _PATH_KINDS
                target = os.path.realpath(os.path.join(self._project, os.path.expanduser(name))) if is_path else name
                if target not in reported_targets:
                    yield Denial(PermissionKind(kind), target)

    def _list_path_denials(self, denials: list[Denial]) -> list[Denial]:
        """Return the denials that a `read` or `write` grant resolves. `read` makes a project's program executable."""
        return [
            Denial(kind if kind in _PATH_KINDS else PermissionKind.READ, target)
            for kind, target in denials
            if kind in _PATH_KINDS or (kind == PermissionKind.RUN and is_within(target, self._project))
        ]

    def _select_path_grants(self, denials: list[Denial]) -> list[Denial]:
        """Return few grants that cover `denials`. A path that no grant opens, as Toolcrib's state, is omitted."""
        sibling_counts = Counter(Denial(kind, os.path.dirname(target)) for kind, target in denials)
        # Outside the project, a directory could expose much more than the tool has asked for.
        directories = [
            directory
            for directory, count in sibling_counts.items()
            if count > _MAX_SIBLING_PATHS and is_within(directory.target, self._project)
        ]
        # `write` includes `read`, and a directory includes its entries, so those go first.
        candidates = sorted(
            {*directories, *denials}, key=lambda grant: (grant.kind != PermissionKind.WRITE, grant.target)
        )
        grants: list[Denial] = []
        policies = [self._explainer.build_path_policy()]
        for candidate in candidates:
            if len(grants) == _MAX_ADDED_NAMES or any(_is_covered(candidate, policy) for policy in policies):
                continue
            permission = ResolvedPermission(candidate.kind, candidate.target, candidate.target)
            policy = build_path_policy([permission], self._explainer.settings, self._explainer.project)
            if _is_covered(candidate, policy):
                grants.append(candidate)
                policies.append(policy)
        return grants


def _is_covered(denial: Denial, policy: PathPolicy) -> bool:
    is_allowed = policy.can_write_file if denial.kind == PermissionKind.WRITE else policy.can_read
    return is_allowed(denial.target)
