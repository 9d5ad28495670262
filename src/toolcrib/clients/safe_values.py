"""An allowlist of the values in a server's `config` that are not secrets. Any other value might be one."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from zoneinfo import available_timezones

LONG_OPTION_REGEX = r"--[a-z][\w.-]*"
# Matches `-y`, `--` and `--log-level`.
OPTION_PATTERN = re.compile(rf"-[A-Za-z]{{1,3}}|--|{LONG_OPTION_REGEX}")

_COMMON_VALUE = re.compile(
    r"|\d{1,3}|true|false|yes|no|on|off|none|auto|all|latest|stdio|sse|https?|json|utf-?8|localhost|127\.0\.0\.1"
    r"|run|exec|dlx|x|tool|start|serve|server|mcp|trace|debug|info|warn|warning|error|development|production",
    re.IGNORECASE,
)
# Matches `en_GB.UTF-8` and `pt-BR`.
_LOCALE = re.compile(r"[a-z]{2}[_-][A-Z]{2}(\.(UTF-8|utf8))?|C\.UTF-8")
# Matches `us-east-1` and `europe-west2`.
_CLOUD_REGION = re.compile(
    r"(us|us-gov|eu|ap|sa|ca|cn|me|af|il|mx|europe|asia|africa|australia|(north|south)america)"
    r"-(north|south|east|west|central){1,2}-?\d{1,2}"
)
_NUMERIC_SETTING_NAME = re.compile(r"port$|timeout|limit|max|size", re.IGNORECASE)
_FILE_NAME = re.compile(r"[\w./-]+\.(py|[cm]?js|ts|rb|php|sh|jar|dll|json|toml|ya?ml|env|db|sqlite3?)")
# Matches `~/notes`, `./data`, `${HOME}/bin` and `/srv/data`.
_PATH = re.compile(
    r"(~|\.\.?|\$\{(workspaceFolder|CLAUDE_PROJECT_DIR|HOME|PATH|PWD)\}|(?P<root_directory>/[\w.-]+))(/[\w./@+-]*)?"
)

_HOST_REGEX = r"(?:[\w.-]+|\[[\d:a-f]+\])(?::\d+)?"
_COMMON_URL_PATH_REGEX = r"(?:/(?:mcp|sse|api|v\d+|http|stream|rpc))*"
# Each prefix ends with the text or with a delimiter, so that what follows cannot extend its host or path segment.
_URL_PREFIX_REGEX = rf"(?:(?:github|gitlab)\.com/[\w.-]+/[\w.@-]+|{_HOST_REGEX}{_COMMON_URL_PATH_REGEX})(?:[/?]|\Z)"
# Matches `Bearer `, `https://example.com/mcp/`, and `postgres://user:` at the end of the text.
_SAFE_PREFIX = re.compile(rf"(?:Bearer|Basic|Token) +|[a-z+]+://(?:(?:[\w.-]*:)?\Z|{_URL_PREFIX_REGEX})")
# Matches `@example.com:5432/` after a password, and `&key=` or `/mcp` at the end of the text.
_SAFE_PREFIX_AFTER_VARIABLE = re.compile(
    rf"@{_URL_PREFIX_REGEX}|[?&][\w-]+=\Z|{_COMMON_URL_PATH_REGEX}(?:[^\w]{{0,3}}\Z)"
)

# A launcher is a program that runs a package or an image.
_LAUNCHER_NAME = re.compile(r"(p?np|bun|uv|pip)x|p?npm|yarn|bun|deno|uv|docker|podman|python[\d.]*")
_LAUNCHER_SUBCOMMANDS = ("run", "exec", "dlx", "x", "tool")
_LAUNCHER_FLAGS = ("-y", "--yes", "-q", "--quiet", "-i", "-t", "-it", "--interactive", "--rm", "--init", "-m", "--")
_PACKAGE_OPTIONS = ("--from", "--with", "--package")
_ENV_OPTIONS = ("-e", "--env")
_VALUE_OPTIONS = (*_ENV_OPTIONS, "--env-file", "-v", "--mount", "-p", "--name", "--network", "--directory", "--python")
# Matches `@scope/server@1.2`, `server[cli]>=1.0` and `ghcr.io/owner/image:latest`.
_PACKAGE_NAME = re.compile(r"[@\w][\w./@=<>,\[\]-]*(:[\w.-]+(@sha256:\w+)?|(?<=@sha256):\w+)?", re.ASCII)


def is_safe_value(name: str, value: str) -> bool:
    """Return True if `value`, which belongs to the variable, header or option `name`, is not a secret."""
    if _COMMON_VALUE.fullmatch(value) or _FILE_NAME.fullmatch(value):
        return True
    if _LOCALE.fullmatch(value) or _CLOUD_REGION.fullmatch(value) or _is_time_zone(value):
        return True
    if value.isdigit() and _NUMERIC_SETTING_NAME.search(name):
        return True
    # One path, or a list of paths as in PATH or a volume mount.
    return all(map(_is_path, value.split(":")))


def get_safe_prefix(text: str, *, follows_variable: bool) -> str:
    """Return the start of `text` that is not a secret, such as the scheme and host of a URL. It may be empty."""
    pattern = _SAFE_PREFIX_AFTER_VARIABLE if follows_variable else _SAFE_PREFIX
    match = pattern.match(text)
    return match[0] if match else ""


def find_safe_argument_indexes(command: str, args: Sequence[str]) -> set[int]:
    """Return the indexes in `args` of option names, and of the package or image that `command` runs."""
    indexes = {index for index, argument in enumerate(args) if OPTION_PATTERN.fullmatch(argument)}
    if _LAUNCHER_NAME.fullmatch(os.path.basename(command)):
        indexes.update(index for index in _find_launcher_operands(args) if _PACKAGE_NAME.fullmatch(args[index]))
    return indexes


def _find_launcher_operands(args: Sequence[str]) -> Iterator[int]:
    """Yield the indexes of a launcher's own operands, up to the program or an unknown option that may take a value."""
    for index, (previous, argument) in enumerate(pairwise(["", *args])):
        if previous in _VALUE_OPTIONS:
            # `-e NAME` names a variable, and contains no value.
            if previous in _ENV_OPTIONS and re.fullmatch(r"[A-Z][A-Z\d_]*", argument):
                yield index
        elif previous in _PACKAGE_OPTIONS or argument in _LAUNCHER_SUBCOMMANDS:
            yield index
        elif not argument.startswith("-"):
            yield index
            return
        elif argument not in (*_LAUNCHER_FLAGS, *_PACKAGE_OPTIONS, *_VALUE_OPTIONS) and "=" not in argument:
            return


def _is_time_zone(text: str) -> bool:
    # A zone without an area, such as `Jamaica`, is also a plausible password.
    return text in ("UTC", "GMT") or ("/" in text and text[0].isupper() and text in _load_time_zones())


@cache
def _load_time_zones() -> set[str]:
    return available_timezones()


def _is_path(text: str) -> bool:
    """Return True for a path. An API key can start with a slash too, so a path's top-level directory must exist."""
    if match := _PATH.fullmatch(text):
        return not match["root_directory"] or os.path.isdir(match["root_directory"])
    return text.startswith(("/", "~/")) and os.path.exists(os.path.expanduser(text))
