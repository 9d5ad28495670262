"""Converts the grant requests of a skill's scripts into one request for the skill. It does no I/O.

The skill's grant has the union of the scripts' permissions. Each script still runs with only its own.
"""

from collections.abc import Sequence
from itertools import chain

from msgspec.structs import replace

from toolcrib.items.tool_manifest import PermissionKind
from toolcrib.trust.decisions import SKILL_LABEL, ApprovalRequest


def convert_to_skill_request(script: ApprovalRequest) -> ApprovalRequest:
    """Return the part of its skill's grant that the request `script` needs."""
    assert script.skill_id is not None
    # A binding that is not a permission names its script, so a new script or runtime cannot inherit the grant.
    bindings = tuple(
        binding if binding.partition(" ")[0] in PermissionKind else f"{script.subject}: {binding}"
        for binding in script.bindings
    )
    return replace(script, subject=script.skill_id, bindings=bindings, label=SKILL_LABEL, skill_id=None)


def merge_script_requests(scripts: Sequence[ApprovalRequest]) -> ApprovalRequest:
    """Return the one request that covers `scripts`, which must belong to the same skill and not be empty."""
    parts = [convert_to_skill_request(script) for script in scripts]
    baseline_bindings = [part.baseline_bindings for part in parts]
    return replace(
        parts[0],
        bindings=tuple(dict.fromkeys(binding for part in parts for binding in part.bindings)),
        descriptions=tuple(dict.fromkeys(text for part in parts for text in part.descriptions)),
        is_promptable=all(part.is_promptable for part in parts),
        baseline_bindings=tuple(dict.fromkeys(chain(*baseline_bindings))) if all(baseline_bindings) else (),
    )
