"""Validates and builds a project's baseline: the permissions of every tool written in it. It does no I/O."""

import re
from collections.abc import Iterable

from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import truncate_text
from toolcrib.items.permission_types.spec import get_permission_spec
from toolcrib.items.tool_manifest import PermissionKind
from toolcrib.json_types import JsonObject
from toolcrib.trust.decisions import ApprovalKind, ApprovalRequest

BASELINE_SUBJECT = "baseline"
BASELINE_PERMISSION_KINDS = (PermissionKind.READ, PermissionKind.WRITE, PermissionKind.RUN)
_FORMAT_HINT = 'pass an object such as {"read": ["."], "run": ["git", "rg"]}'


def validate_baseline(permissions: object) -> JsonObject:
    """Return `permissions`, or raise `invalid` unless it maps `read`, `write` or `run` to lists of names."""
    if not isinstance(permissions, dict):
        raise CribError(ErrorCode.INVALID, "a baseline must be a JSON object", _FORMAT_HINT)
    for kind, names in permissions.items():
        if kind not in BASELINE_PERMISSION_KINDS:
            message = f"a baseline holds only `read`, `write` and `run`, not `{truncate_text(str(kind))}`"
            raise CribError(ErrorCode.INVALID, message, "approve a tool that needs it with `toolcrib approve ID`")
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise CribError(ErrorCode.INVALID, f"the baseline's `{kind}` must be a list of strings", _FORMAT_HINT)
        spec = get_permission_spec(PermissionKind(kind))
        for name in names:
            if not (re.fullmatch(spec.name_pattern or "", name) and name.isprintable()):
                message = f"the baseline's `{kind}`: {truncate_text(name)!r} must be {spec.name_requirement}"
                raise CribError(ErrorCode.INVALID, message, _FORMAT_HINT)
    if not any(permissions.values()):
        hint = f"{_FORMAT_HINT}, or remove the baseline with `toolcrib approve --revoke {BASELINE_SUBJECT}`"
        raise CribError(ErrorCode.INVALID, "the baseline is empty", hint)
    return permissions


def build_baseline(project_key: str, bindings: Iterable[str], descriptions: Iterable[str]) -> ApprovalRequest:
    return ApprovalRequest(
        ApprovalKind.BASELINE,
        BASELINE_SUBJECT,
        project_key,
        bindings=tuple(dict.fromkeys(bindings)),
        descriptions=tuple(dict.fromkeys(descriptions)),
    )
