"""Reads the settings that `pip install` would use, through the public `pip config` command."""

import ast
import os
import sys
from collections import defaultdict
from dataclasses import dataclass

from toolcrib.errors import CribError, ErrorCode
from toolcrib.runners.script.commands import run_command

PUBLIC_INDEX_URL = "https://pypi.org/simple"
_HINT = "correct pip's settings, which `pip config debug` lists"
# A later section overrides an earlier one. `:env:` has the PIP_* variables.
_SECTIONS = ("global", "install", ":env:")
_OPTIONS = (
    "index-url",
    "pypi-url",
    "extra-index-url",
    "no-index",
    "find-links",
    "trusted-host",
    "cert",
    "client-cert",
    "proxy",
)
# The user's settings also apply to `pip config`. These would suppress its output, add to it, or limit it to one file.
_OVERRIDES = dict.fromkeys(("PIP_QUIET", "PIP_VERBOSE", "PIP_ISOLATED", "PIP_USER", "PIP_GLOBAL", "PIP_SITE"), "0")
_TRUE_VALUES = ("y", "yes", "t", "true", "on", "1")
_FALSE_VALUES = ("n", "no", "f", "false", "off", "0")


@dataclass(frozen=True)
class PipSettings:
    index_url: str
    extra_index_urls: list[str]
    no_index: bool
    find_links: list[str]
    trusted_hosts: list[str]
    # Each of these is empty if it is not set.
    cert: str
    client_cert: str
    proxy: str


async def read_pip_settings(error_prefix: str) -> PipSettings:
    """Return pip's settings. If they are invalid, raise a `CribError` whose message starts with `error_prefix`."""
    options = await _read_options(error_prefix)
    no_index = options.get("no-index", "0").lower()
    if no_index not in (*_TRUE_VALUES, *_FALSE_VALUES):
        raise CribError(ErrorCode.FAILED, f"{error_prefix}: pip's `no-index` is {no_index!r}, not a boolean", _HINT)
    return PipSettings(
        index_url=options.get("index-url", PUBLIC_INDEX_URL),
        extra_index_urls=options.get("extra-index-url", "").split(),
        no_index=no_index in _TRUE_VALUES,
        find_links=[os.path.expanduser(link) for link in options.get("find-links", "").split()],
        trusted_hosts=options.get("trusted-host", "").split(),
        cert=os.path.expanduser(options.get("cert", "")),
        client_cert=os.path.expanduser(options.get("client-cert", "")),
        proxy=options.get("proxy", ""),
    )


async def _read_options(error_prefix: str) -> dict[str, str]:
    """Return the effective value of each of `_OPTIONS` that is set."""
    literals_by_key: dict[str, set[str]] = defaultdict(set)
    for line in (await _run_pip_config(["list"], error_prefix)).splitlines():
        # A line is a key and a Python literal: `global.index-url='https://example.com/simple'`.
        key, _, literal = line.partition("=")
        literals_by_key[key].add(literal)
    options = {}
    for section in _SECTIONS:
        for option in _OPTIONS:
            key = f"{section}.{option}"
            if not (literals := literals_by_key.get(key)):
                continue
            if len(literals) == 1:
                value = ast.literal_eval(literals.pop())
            else:
                # Several files disagree, and `list` orders them by name, not by precedence.
                value = (await _run_pip_config(["get", key], error_prefix)).strip()
            # pip ignores an empty value, and `pypi-url` is its old name for `index-url`.
            if value:
                options["index-url" if option == "pypi-url" else option] = value
    return options


async def _run_pip_config(arguments: list[str], error_prefix: str) -> str:
    command = [sys.executable, "-I", "-m", "pip", "--no-color", "config", *arguments]
    return await run_command(command, env=os.environ | _OVERRIDES, error_prefix=error_prefix, hint=_HINT)
