"""Decides whether an approval covers a request, and which calls the user's rules deny or confirm. It does no I/O.

A binding is a string that states one thing that is approved, such as `read ./data`. An approval covers a request only
if all of these hold:

- Both have the same kind, subject and space.
- The version is the same, or the user allowed later edits.
- The approval has each binding of the request. A grant for later edits also covers a narrower path. Not every path
  inside a directory is narrower, because naming `.env` opens a file that naming its directory does not.
"""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum, auto
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path

import msgspec

from toolcrib.items.permission_types.env import UNSET_SECRET_NOTE
from toolcrib.items.permission_types.spec import get_permission_spec
from toolcrib.items.tool_manifest import PermissionKind
from toolcrib.settings import SettingsSection
from toolcrib.trust.permissions import ResolvedPermission

# The `space` of an approval that applies in every project.
USER_WIDE = "user"
# The `label` of the grant that covers all scripts of a skill.
SKILL_LABEL = "skill"
_PATH_BINDING_PREFIXES = ("read ", "write ")
_REQUEST_ID_LENGTH = 16
_NO_MATCH = -1

# Takes a granted and a requested path binding of the same kind. Returns True if the second opens nothing more.
type PathComparator = Callable[[str, str], bool]


class ApprovalKind(StrEnum):
    # A tool's permissions.
    GRANT = auto()
    # Trust in another signer's key.
    SIGNER = auto()
    # One call or action, which consumes the approval.
    ONCE = auto()
    # A lasting confirmation: the calls of a tool, or of a server's tools, need no further confirmation.
    CALLS = auto()
    # The permissions that every tool written in a project has without a grant of its own.
    BASELINE = auto()
    # An upstream server's tool definitions.
    PIN = auto()
    # A custom swarm persona.
    PERSONA = auto()
    # A directory that a swarm task works in.
    WORKSPACE = auto()
    # A git URL or a directory that a lock file installs from.
    SOURCE = auto()
    # A team registry's list of members.
    REGISTRY = auto()


class ConfirmationScope(StrEnum):
    """Which calls the user's confirmation covers, narrowest first."""

    CALL = auto()
    # The calls of one tool, on one connection.
    CONNECTION = auto()
    TOOL = auto()
    # The calls of all tools inside one server, API or skill.
    SERVER = auto()


class ConfirmationTarget(msgspec.Struct, frozen=True):
    """The properties of a call to which a lasting confirmation can be bound."""

    # The tool that really runs, which for a renamed upstream tool is the original.
    tool_id: str
    # The approval space of that tool, so that a project's tool cannot use the confirmation of a user's tool.
    space: str
    server_id: str | None = None
    agent_id: str | None = None
    connection_id: str | None = None


class ApprovalRequest(msgspec.Struct, frozen=True):
    """Something that only the user can allow. It is stored as JSON."""

    kind: ApprovalKind
    # The name that `toolcrib approve` takes.
    subject: str
    # A project's key, or `USER_WIDE`.
    space: str
    version: str = ""
    # What the approval is bound to, in the form that is compared and in the form that the user reads.
    bindings: tuple[str, ...] = msgspec.field(default=(), name="rights")
    descriptions: tuple[str, ...] = msgspec.field(default=(), name="allows")
    # The source or the definition, which a prompt shows as a diff from the last approval. An agent never sees it.
    text: str = ""
    # The tool type of a grant's subject, or the name of a signer.
    label: str = ""
    # If False, an MCP client's prompt may not ask for it: only the command line and the dashboard may.
    is_promptable: bool = msgspec.field(default=True, name="promptable")
    # Set for the confirmation of a tool call, which the user may extend to further calls.
    target: ConfirmationTarget | None = None
    # Set for the grant of one script of a skill, which the skill's grant also covers.
    skill_id: str | None = None
    # The bindings that the project's baseline must have to cover this grant. Empty if no baseline may cover it.
    baseline_bindings: tuple[str, ...] = ()

    @property
    def connection_id(self) -> str | None:
        return self.target.connection_id if self.target else None

    @property
    def id(self) -> str:
        identity = [self.kind, self.subject, self.space, self.version, self.bindings]
        if self.connection_id:
            # The same call from two connections is two requests, so that an answer extends to the right connection.
            identity.append(self.connection_id)
        return hashlib.sha256(msgspec.json.encode(identity)).hexdigest()[:_REQUEST_ID_LENGTH]


def approval_covers(
    version: str, bindings: Iterable[str], covers_edits: bool, request: ApprovalRequest, is_narrower: PathComparator
) -> bool:
    """Return True if an approval with the same kind, subject and space as `request` covers it."""
    allows_narrower_paths = covers_edits and request.kind == ApprovalKind.GRANT
    return (covers_edits or version == request.version) and bindings_cover(
        bindings, request.bindings, is_narrower if allows_narrower_paths else None
    )


def bindings_cover(granted: Iterable[str], requested: Iterable[str], is_narrower: PathComparator | None) -> bool:
    """Return True if each of `requested` is in `granted` or, with `is_narrower`, is a narrower path."""
    available = set(granted)
    # Write access to a path includes read access.
    available |= {"read " + binding.removeprefix("write ") for binding in available if binding.startswith("write ")}
    missing = set(requested) - available
    if is_narrower is None or not all(binding.startswith(_PATH_BINDING_PREFIXES) for binding in missing):
        return not missing
    return all(
        any(is_narrower(wider, binding) for wider in available if wider.partition(" ")[0] == binding.partition(" ")[0])
        for binding in missing
    )


@lru_cache(maxsize=1024)
def format_permission_binding(permission: ResolvedPermission, project: Path, home: Path, *, user_wide: bool) -> str:
    """Return the binding for `permission`, such as `read ./data` or `network example.com`.

    A path in `project` is relative, so it also applies in the project's worktrees. `home` is the user's home directory.
    """
    kind, name, target = permission
    if kind == PermissionKind.VALUE:
        return f"{kind} {name} {hashlib.sha256(target.encode(errors='replace')).hexdigest()}"
    is_path = get_permission_spec(kind).is_path
    # A secret or a program of a user-space tool stays absolute, so that no other project can supply it.
    may_be_relative = not name.startswith(("/", "~")) if is_path else not user_wide
    # A grant on "the project" is not meant for a project that contains the whole home directory.
    if may_be_relative and Path(target).is_relative_to(project) and not home.is_relative_to(project):
        bound_target = f"./{Path(target).relative_to(project)}"
    else:
        bound_target = target.removesuffix(UNSET_SECRET_NOTE)
    return f"{kind} {bound_target}" if is_path else f"{kind} {name} {bound_target}".rstrip()


class RuleSettings(SettingsSection, frozen=True):
    """The `[rules]` table. Each entry is a pattern of tool ids."""

    allow: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()

    def find_deny_pattern(self, tool_ids: Iterable[str]) -> str | None:
        return next((pattern for tool_id in tool_ids for pattern in self.deny if _matches_rule(pattern, tool_id)), None)

    def requires_confirmation(self, tool_ids: Sequence[str], is_destructive: bool) -> bool:
        """Return True if the user must confirm each call of a tool.

        The most specific pattern decides, and `ask` wins a tie. If none matches, a destructive tool is confirmed.
        `tool_ids` are the tool's id and its aliases. The last one is the tool that really runs.
        """
        for tool_id in tool_ids:
            ask_specificity = _get_specificity(tool_id, self.ask)
            if ask_specificity != _NO_MATCH and ask_specificity >= _get_specificity(tool_id, self.allow):
                return True
        # An agent can choose the id of a renamed tool, so an `allow` rule for that id does not count here.
        return is_destructive and _get_specificity(tool_ids[-1], self.allow) == _NO_MATCH


def _matches_rule(pattern: str, tool_id: str) -> bool:
    """Return True if `pattern` matches `tool_id`, or names the server, API or skill that contains it."""
    return fnmatchcase(tool_id, pattern) or tool_id.startswith(f"{pattern}.")


def _get_specificity(tool_id: str, patterns: tuple[str, ...]) -> int:
    """Return the length, without `*`, of the longest of `patterns` that matches `tool_id`, or `_NO_MATCH`."""
    lengths = (len(pattern.replace("*", "")) for pattern in patterns if _matches_rule(pattern, tool_id))
    return max(lengths, default=_NO_MATCH)
