"""Decides which personas may bid: the built-in ones, and those in `agents/` that the user has approved."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import truncate_text
from toolcrib.items.spaces import BUILTIN_DIRECTORY
from toolcrib.swarm.persona_files import DEFAULT_AGENT_SUFFIX, Persona, list_persona_files, read_persona
from toolcrib.trust.approvals import ApprovalStore
from toolcrib.trust.decisions import USER_WIDE, ApprovalKind, ApprovalRequest


class PendingPersona(NamedTuple):
    persona: Persona
    request: ApprovalRequest


@dataclass
class PersonaRoster:
    """The current state of a project's persona files, by persona id."""

    active: dict[str, Persona] = field(default_factory=dict)
    pending: dict[str, PendingPersona] = field(default_factory=dict)
    invalid: dict[str, CribError] = field(default_factory=dict)
    # The ids whose file was approved, and has since been edited or become invalid. A user's or built-in persona with
    # the same id does not become active in its place, because it may have more tools.
    suspended_ids: set[str] = field(default_factory=set)

    def list_problems(self) -> list[str]:
        return [error.message for error in self.invalid.values()]


class PersonaCatalog:
    """Loads personas. It reads the files on each call, so an edit or a revoked approval takes effect immediately."""

    def __init__(self, home: Path, project: Path, project_key: str, approvals: ApprovalStore) -> None:
        self._user_space_directory = home
        self._project_space_directory = project / ".ai"
        self._project_key = project_key
        self._approvals = approvals

    def load_roster(self) -> PersonaRoster:
        """Return all personas. Once approved, a project's persona shadows the user's, which shadows a built-in one."""
        roster = self.load_custom_roster()
        builtin_personas = {
            path.stem: read_persona(path, "builtin", BUILTIN_DIRECTORY)
            for path in list_persona_files(BUILTIN_DIRECTORY)
        }
        personas = builtin_personas | roster.active
        roster.active = {
            persona_id: personas[persona_id] for persona_id in sorted(personas.keys() - roster.suspended_ids)
        }
        return roster

    def load_custom_roster(self) -> PersonaRoster:
        """Return the personas of the user and the project, and request approval for each that lacks it."""
        roster = PersonaRoster()
        self._load_space(roster, "user", self._user_space_directory, USER_WIDE)
        if self._project_space_directory.resolve() != self._user_space_directory:
            self._load_space(roster, "project", self._project_space_directory, self._project_key)
        return roster

    def get_persona(self, name: str) -> Persona:
        """Return the active persona whose id or default agent id is `name`, or raise the reason that there is none."""
        roster = self.load_roster()
        is_persona_id = name in roster.active or name in roster.pending or name in roster.invalid
        persona_id = name if is_persona_id else name.removesuffix(DEFAULT_AGENT_SUFFIX)
        if persona_id in roster.active:
            return roster.active[persona_id]
        # For a pending persona, this raises `approval_required`.
        if persona_id in roster.pending:
            self._approvals.require_approval(roster.pending[persona_id].request)
        if persona_id in roster.invalid:
            raise roster.invalid[persona_id]
        hint = f"name one of {', '.join(roster.active)}, or add a file to .ai/agents/"
        raise CribError(ErrorCode.NOT_FOUND, f"there is no persona named {truncate_text(persona_id)!r}", hint)

    def _load_space(self, roster: PersonaRoster, space: str, space_directory: Path, approval_space: str) -> None:
        for path in list_persona_files(space_directory):
            try:
                persona = read_persona(path, space, space_directory)
            except CribError as error:
                roster.invalid[path.stem] = error
                self._suspend_if_approved_before(roster, path.stem, approval_space)
                continue
            request = _build_approval_request(persona, approval_space)
            if self._approvals.is_approved(request):
                roster.active[persona.id] = persona
                roster.suspended_ids.discard(persona.id)
            else:
                self._approvals.add_pending_request(request)
                roster.pending[persona.id] = PendingPersona(persona, request)
                self._suspend_if_approved_before(roster, persona.id, approval_space)

    def _suspend_if_approved_before(self, roster: PersonaRoster, persona_id: str, approval_space: str) -> None:
        if self._approvals.list_records(
            [approval_space], persona_id, approved=True, kind=ApprovalKind.PERSONA, limit=1
        ):
            roster.suspended_ids.add(persona_id)


def _build_approval_request(persona: Persona, approval_space: str) -> ApprovalRequest:
    tool_descriptions = [f"call the tools {pattern}" for pattern in persona.tool_patterns]
    return ApprovalRequest(
        kind=ApprovalKind.PERSONA,
        subject=persona.id,
        space=approval_space,
        version=hashlib.sha256(persona.source_text.encode()).hexdigest(),
        bindings=tuple(f"tools {pattern}" for pattern in persona.tool_patterns),
        descriptions=("bid for tasks and carry them out", *tool_descriptions),
        text=persona.source_text,
        label="persona",
    )
