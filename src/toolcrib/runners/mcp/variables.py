"""Expands the variables in a server's `config`."""

import os
import re
from pathlib import Path
from typing import Any

from toolcrib.items.tool_types.mcp_config import VARIABLE_PATTERN, parse_variable
from toolcrib.secrets.store import ResolvedSecret, SecretStore
from toolcrib.toolbox.calls import stringify_value

_PROJECT_VARIABLES = ("workspaceFolder", "workspaceRoot", "CLAUDE_PROJECT_DIR", "TOOLCRIB_PROJECT", "PWD")
# Every server inherits these, so they are not secrets, and masking them would corrupt each path in a reply.
NON_SECRET_VARIABLES = ("HOME", "LOGNAME", "PATH", "SHELL", "TMPDIR", "USER")


class VariableExpander:
    """Expands values, and records which variables they use."""

    def __init__(self, secrets: SecretStore, project: Path) -> None:
        self._secrets = secrets
        self._project = project
        self.used_secrets: dict[str, ResolvedSecret] = {}
        # Variables with no value and no default. They stay unexpanded, so the server must not be started.
        self.unset_names: list[str] = []
        self.uses_project_path = False

    def expand(self, value: Any) -> Any:
        """Return `value` with each scalar as an expanded string. A variable's value is never expanded again."""
        if isinstance(value, dict):
            return {key: self.expand(member) for key, member in value.items()}
        if isinstance(value, list):
            return [self.expand(element) for element in value]
        return VARIABLE_PATTERN.sub(self._expand_reference, stringify_value(value))

    def _expand_reference(self, match: re.Match[str]) -> str:
        variable = parse_variable(match[0])
        if variable is None:
            # In a validated config, this can only be the escape `$${`.
            return "${"
        value = self._look_up_variable(variable.name)
        if variable.default is not None:
            return value or variable.default
        if value is None:
            self.unset_names.append(variable.name)
            return match[0]
        return value

    def _look_up_variable(self, name: str) -> str | None:
        if name in _PROJECT_VARIABLES:
            self.uses_project_path = True
            return str(self._project)
        if name == "workspaceFolderBasename":
            return self._project.name
        if name in ("pathSeparator", "/"):
            return os.sep
        if name == "userHome":
            return os.path.expanduser("~")
        if name in NON_SECRET_VARIABLES:
            return os.environ.get(name)
        secret = self.used_secrets[name] = self._secrets.find_secret(name)
        return secret.value
