"""The policy step of the execution pipeline."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from toolcrib.agents.constants import GUIDE_TOOL_BY_PROMPT, POLICY_DIRECTORY
from toolcrib.toolbox.calls import CallContext

if TYPE_CHECKING:
    from toolcrib.agents.policy.service import PolicyService


class PolicyEnforcer:
    """Checks each call against the policy. With no policy, that costs one `lstat` and no import of `PolicyService`."""

    def __init__(self, project: Path, get_policy: Callable[[], PolicyService]) -> None:
        self._policy_directory = f"{project}/{POLICY_DIRECTORY}"
        self._get_policy = get_policy

    def check_call(self, context: CallContext, tool_ids: Sequence[str]) -> None:
        """Raise `denied` if a rule denies the call under any of `tool_ids`, or `invalid` if the policy is invalid."""
        # The guides explain what to do about a denial or an invalid policy, so they stay readable.
        if os.path.lexists(self._policy_directory) and context.tool_id not in GUIDE_TOOL_BY_PROMPT.values():
            self._get_policy().enforce_rules(context, tool_ids)
