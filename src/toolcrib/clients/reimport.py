"""Matches a client's entry against the item that was imported from it.

The positions of the item's variables depend on how values were classified at the time of that import. So comparing
the item with a new import would report a difference whenever the classifier has changed. Instead, each string of the
item is a template, such as `Bearer ${MCP_GITHUB_TOKEN}`, that the entry's string must match.
"""

import re
from collections.abc import Callable
from typing import Any

from toolcrib.clients.secret_extraction import SECRET_VARIABLE_PREFIX, ExtractedConfig
from toolcrib.json_types import JsonObject
from toolcrib.secrets.masking import IMPORTED_VALUE_PREFIX
from toolcrib.secrets.store import SecretStore

# Matches `${MCP_GITHUB_TOKEN}` and `${TOOLCRIB_VALUE_GITHUB_URL}`, and captures the name.
_IMPORTED_VARIABLE = re.compile(rf"\$\{{((?:{SECRET_VARIABLE_PREFIX}|{IMPORTED_VALUE_PREFIX})\w+)\}}")
# One word with no shell syntax and no leading dash, such as `abc123-XYZ`.
_PLAIN_TOKEN_REGEX = r"\w[\w.+=/-]*"


def match_existing_config(
    existing_config: JsonObject, imported: ExtractedConfig, secrets: SecretStore, *, allow_rotation: bool
) -> dict[str, str] | None:
    """Return the variable values that make `existing_config` equivalent to `imported`, or None if there are none.

    A stored value must be unchanged. With `allow_rotation`, a secret may be replaced by another recognized secret.
    """
    if imported.config == existing_config:
        return imported.values
    secret_regexes = [
        re.escape(value) for name, value in imported.values.items() if not name.startswith(IMPORTED_VALUE_PREFIX)
    ]
    matched_values: dict[str, str] = {}

    def build_value_regex(name: str) -> str:
        """Return the regular expression for the values that the variable `name` may take."""
        stored_value = secrets.find_secret(name).value
        if name.startswith(IMPORTED_VALUE_PREFIX):
            return ".+?" if stored_value is None else re.escape(stored_value)
        # The approving user never sees a secret, so it must not be able to carry code or an option.
        if stored_value is None:
            return "|".join([*secret_regexes, _PLAIN_TOKEN_REGEX])
        if allow_rotation:
            return "|".join([re.escape(stored_value), *secret_regexes])
        return re.escape(stored_value)

    def match_string(template: str, text: str) -> bool:
        """Match the entry's `text` against the item's `template`, and add its variables to `matched_values`."""
        if template == text and imported.values.keys().isdisjoint(_IMPORTED_VARIABLE.findall(text)):
            return True
        expanded_text = _IMPORTED_VARIABLE.sub(lambda match: imported.values.get(match[1], match[0]), text)
        # The parts at even indexes are literal text, and those between them are variable names.
        parts = _IMPORTED_VARIABLE.split(template)
        regex = "".join(
            f"({build_value_regex(part)})" if index % 2 else re.escape(part) for index, part in enumerate(parts)
        )
        match = re.fullmatch(regex, expanded_text, re.DOTALL)
        if match is None:
            return False
        captured_values = zip(parts[1::2], match.groups(), strict=True)
        # A variable that occurs several times must have one value.
        return all(matched_values.setdefault(name, value) == value for name, value in captured_values)

    return matched_values if _match_structure(existing_config, imported.config, match_string) else None


def _match_structure(left: Any, right: Any, match_string: Callable[[str, str], bool]) -> bool:
    """Compare two JSON values, using `match_string` for strings."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(
            _match_structure(left[key], right[key], match_string) for key in left
        )
    if isinstance(left, list) and isinstance(right, list):
        pairs = zip(left, right, strict=False)
        return len(left) == len(right) and all(_match_structure(*pair, match_string) for pair in pairs)
    if isinstance(left, str) and isinstance(right, str):
        return match_string(left, right)
    return bool(left == right)
