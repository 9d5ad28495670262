"""Replaces each value in a server's `config` that might be a secret with a `${NAME}` variable.

There are two passes over each value. The first extracts recognized secrets, whose variables start with
`SECRET_VARIABLE_PREFIX` and which are always masked. The second extracts whatever else is not known to be safe, into
variables that start with `IMPORTED_VALUE_PREFIX` and whose values the approving user sees.
"""

import re
from collections.abc import Collection
from itertools import count, pairwise
from typing import NamedTuple

from toolcrib.clients.safe_values import (
    LONG_OPTION_REGEX,
    OPTION_PATTERN,
    find_safe_argument_indexes,
    get_safe_prefix,
    is_safe_value,
)
from toolcrib.json_types import JsonObject
from toolcrib.secrets.classifier import find_secrets_in_value, is_secret_name, is_secret_value
from toolcrib.secrets.masking import IMPORTED_VALUE_PREFIX
from toolcrib.secrets.store import SecretStore

SECRET_VARIABLE_PREFIX = "MCP_"

# Matches `${NAME}`, the escaped `$${NAME}` and `{env:NAME}`.
_VARIABLE = re.compile(r"(\$?\$\{[^}]*\}|\{env:[^}]*\})")
# Matches `${LEVEL:-info}`.
_VARIABLE_WITH_DEFAULT = re.compile(r"(?<!\$)\$\{(?P<name>[\w:]+):-(?P<default>[^}]*)\}")
# Matches `Accept: text/html` or `X-Toolsets: issues, repos`. The value of any other header is treated as a secret.
_NON_SECRET_HEADER = re.compile(r"(?i:accept|content-type|user-agent): .*|[^:]*: [a-z_, -]*")
# The argument after each of these options starts with a key, as in `-e NAME=value` and `-H "Name: value"`.
_KEY_REGEX_BY_OPTION = {
    **dict.fromkeys(("-e", "--env"), r"[A-Z][A-Z\d_]*="),
    **dict.fromkeys(("-H", "--header"), r"[\w-]+: ?"),
}
# Splits `token=abc` or `Authorization: abc`, but not `https://host`, into the key with its separator and the value.
_KEY_AND_VALUE = re.compile(r"(-{0,2}[A-Za-z][\w.-]*(?:=|: ?(?!//)))(.+)", re.DOTALL)
# Splits `me:hunter2`, but not the numeric `1000:1000` of `docker --user`.
_USER_AND_PASSWORD = re.compile(r"([^:]+:)(.*\D.*)")
# The kinds of `SecretMatch` that are left to the second pass, because they might be code or a package name that the
# approving user must see: a random-looking word, the password in `scott/tiger@host`, and "the password is x".
_SECOND_PASS_KINDS = ("opaque value", "login password", "statement")
# Captures the key at the end of `...?apiKey=` or `{"Authorization": "Bearer `.
_ASSIGNMENT_START = re.compile(r'([\w.-]{1,100})(?:=|": *"(?:\w+ )?)\Z')
_SHELL_SYNTAX = re.compile(r"\$\(|[`|]")


class ExtractedConfig(NamedTuple):
    config: JsonObject
    # The extracted values, by the name of the variable that replaces each in `config`.
    values: dict[str, str]


def extract_config_values(
    config: JsonObject, server_name: str, secrets: SecretStore, replaceable_names: Collection[str] = ()
) -> ExtractedConfig:
    """Return `config` without any possible secret, and the values to store. This function stores nothing.

    Variable names include `server_name`. A name that has another value in `secrets` is used only if it is in
    `replaceable_names`.
    """
    extractor = _ValueExtractor(server_name, secrets, replaceable_names)
    return ExtractedConfig(extractor.rewrite_config(config), extractor.values)


class _ValueExtractor:
    def __init__(self, server_name: str, secrets: SecretStore, replaceable_names: Collection[str]) -> None:
        self._server_name = server_name
        self._secrets = secrets
        self._replaceable_names = replaceable_names
        self.values: dict[str, str] = {}

    def rewrite_config(self, config: JsonObject) -> JsonObject:
        rewritten = dict(config)
        if "env" in config:
            rewritten["env"] = {name: self._rewrite_value(name, value) for name, value in config["env"].items()}
        if "headers" in config:
            rewritten["headers"] = {
                name: self._rewrite_value(name, value, is_secret=not _NON_SECRET_HEADER.fullmatch(f"{name}: {value}"))
                for name, value in config["headers"].items()
            }
        for key in ("url", "command", "cwd"):
            # The plain path of a program or directory is not a secret.
            if isinstance(text := config.get(key), str) and not re.fullmatch(r"[\w./-]+", text):
                rewritten[key] = self._extract_unsafe_parts(key, self._extract_embedded_secrets(key, text))
        if args := config.get("args"):
            safe_indexes = find_safe_argument_indexes(config.get("command", ""), args)
            rewritten["args"] = [
                argument if index in safe_indexes else self._rewrite_argument(previous, argument)
                for index, (previous, argument) in enumerate(pairwise(["", *args]))
            ]
        return rewritten

    def _rewrite_value(self, name: str, value: str, *, is_secret: bool = False) -> str:
        return self._extract_unsafe_parts(name, self._extract_secrets(name, value, is_secret=is_secret))

    def _rewrite_argument(self, previous: str, argument: str) -> str:
        if key := re.match(_KEY_REGEX_BY_OPTION.get(previous, rf"{LONG_OPTION_REGEX}="), argument):
            return key[0] + self._rewrite_value(key[0].strip("=: "), argument[key.end() :])
        # The name becomes part of the item, so the previous argument supplies it only if it is an option.
        name = previous if OPTION_PATTERN.fullmatch(previous) else "argument"
        if previous.startswith("-") and "=" not in previous and is_secret_name(previous):
            return self._rewrite_value(name, argument, is_secret=True)
        if previous in ("--user", "-u") and (match := _USER_AND_PASSWORD.fullmatch(argument)):
            argument = match[1] + self._extract_secrets(name, match[2], is_secret=True)
        elif match := _KEY_AND_VALUE.fullmatch(argument):
            is_secret = is_secret_name(match[1].rstrip("=: "))
            argument = match[1] + self._extract_secrets(name, match[2], is_secret=is_secret)
        else:
            argument = self._extract_secrets(name, argument, is_secret=False)
        return self._extract_unsafe_parts(name, argument)

    def _extract_secrets(self, name: str, value: str, *, is_secret: bool) -> str:
        """Run the first pass. With `is_secret`, `value` is classified as if `name` were a secret's name."""
        if not _VARIABLE.search(value):
            for match in find_secrets_in_value("secret" if is_secret else name, value):
                # This kind means that the name marks the whole value as secret, except a prefix such as `Bearer `.
                # `match.end` would exclude trailing whitespace, which must stay part of the stored value.
                if match.kind == "named value":
                    return value[: match.start] + self._add_variable(SECRET_VARIABLE_PREFIX, name, value[match.start :])
        return self._extract_embedded_secrets(name, value)

    def _extract_embedded_secrets(self, name: str, text: str) -> str:
        """Replace each credential inside `text`, such as the password of a URL, with a variable."""
        variable_spans = [match.span() for match in _VARIABLE.finditer(text)]
        rewritten = ""
        position = 0
        for start, end, kind in find_secrets_in_value("", text):
            overlaps_variable = any(start < span_end and span_start < end for span_start, span_end in variable_spans)
            if kind in _SECOND_PASS_KINDS or overlaps_variable or _SHELL_SYNTAX.search(text, start, end):
                continue
            # The variable is named after the secret's role: `scheme://user:SECRET@host`, or `key=SECRET`.
            name_suffix = name
            if kind == "URL password":
                name_suffix = "password"
            elif kind == "assignment" and (assignment := _ASSIGNMENT_START.search(text, 0, start)):
                name_suffix = assignment[1]
            rewritten += text[position:start] + self._add_variable(SECRET_VARIABLE_PREFIX, name_suffix, text[start:end])
            position = end
        return rewritten + text[position:]

    def _extract_unsafe_parts(self, name: str, text: str) -> str:
        """Run the second pass: replace each literal part of `text` that is not known to be safe with a variable."""
        text = _VARIABLE_WITH_DEFAULT.sub(_drop_unsafe_default, text)
        if is_safe_value(name, text):
            return text
        # The parts at even indexes are literal text, and those between them are variables.
        parts = _VARIABLE.split(text)
        for index in range(0, len(parts), 2):
            safe_prefix = get_safe_prefix(parts[index], follows_variable=index > 0)
            if remainder := parts[index].removeprefix(safe_prefix):
                parts[index] = safe_prefix + self._add_variable(IMPORTED_VALUE_PREFIX, name, remainder)
        return "".join(parts)

    def _add_variable(self, prefix: str, name_suffix: str, value: str) -> str:
        """Record `value` under a name that has no other value, and return the reference to it."""
        base_name = re.sub(r"[^A-Z0-9]+", "_", f"{prefix}{self._server_name} {name_suffix}".upper()).strip("_")
        candidates = (base_name if number == 1 else f"{base_name}_{number}" for number in count(1))
        name = next(candidate for candidate in candidates if self._get_current_value(candidate) in (None, value))
        self.values[name] = value
        return f"${{{name}}}"

    def _get_current_value(self, name: str) -> str | None:
        if name in self.values:
            return self.values[name]
        return None if name in self._replaceable_names else self._secrets.find_secret(name).value


def _drop_unsafe_default(variable: re.Match[str]) -> str:
    """Reduce `${NAME:-default}` to `${NAME}` if the default is unsafe, because a default cannot contain a variable."""
    name, default = variable["name"], variable["default"]
    is_allowlisted = is_safe_value(name, default) or get_safe_prefix(default, follows_variable=False) == default
    if not default or (is_allowlisted and not is_secret_value(name, default)):
        return variable[0]
    return f"${{{name}}}"
