"""The keys of a server entry. Users copy entries between clients, so every client's keys are accepted in any file."""

import re

from toolcrib.client_specs.registry import list_client_specs
from toolcrib.json_types import JsonObject

_CLIENT_KEYS = [spec.entry_keys for spec in list_client_specs()]

# Synonyms, preferred key first.
URL_KEYS = (*(key for keys in _CLIENT_KEYS for key in keys.url), "url")
HEADER_KEYS = ("headers", *(key for keys in _CLIENT_KEYS for key in keys.headers))
ENVIRONMENT_KEYS = ("env", *(key for keys in _CLIENT_KEYS for key in keys.environment))
INCLUDED_TOOLS_KEYS = (*(key for keys in _CLIENT_KEYS for key in keys.included_tools), "tools")
EXCLUDED_TOOLS_KEYS = tuple(key for keys in _CLIENT_KEYS for key in keys.excluded_tools)

# The keys that `entry_conversion` and `rules` read.
_SUPPORTED_KEYS = {
    *(*URL_KEYS, *HEADER_KEYS, *ENVIRONMENT_KEYS, *INCLUDED_TOOLS_KEYS, *EXCLUDED_TOOLS_KEYS),
    *("type", "transport", "enabled", "disabled", "default_tools_approval_mode", "timeout", "tool_timeout_sec"),
    *("command", "args", "cwd", "env_vars", "envFile"),
    *("env_http_headers", "bearer_token_env_var", "oauth", "auth", "scopes"),
}
# Dropping one of these keys does not let a server do more.
_IGNORED_KEY = re.compile(
    "|".join(
        [
            r"[_/$#].*|name|id|title|description|comment|note|icon|version|registry",
            r"transportType|autoApprove|alwaysAllow|sandbox",
            *(pattern for keys in _CLIENT_KEYS for pattern in keys.ignored),
        ]
    )
)


def find_unsupported_key(entry: JsonObject) -> str | None:
    """Return a key of `entry` that is neither supported nor known to be harmless, and so might be a restriction."""
    for key, value in entry.items():
        if key not in _SUPPORTED_KEYS and not _IGNORED_KEY.fullmatch(key) and (key, value) != ("sandboxEnabled", False):
            return key
    return None
