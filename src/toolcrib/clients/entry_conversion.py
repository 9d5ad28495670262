"""Converts a server entry in a client's settings to the `config` of an `mcp_server` item."""

import os
import re
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from dotenv import dotenv_values

from toolcrib.client_specs.json_values import coerce_list, coerce_object
from toolcrib.clients.entries import ServerEntry
from toolcrib.clients.entry_keys import ENVIRONMENT_KEYS, HEADER_KEYS, INCLUDED_TOOLS_KEYS, URL_KEYS
from toolcrib.items.tool_types.mcp_config import get_url_host
from toolcrib.json_types import JsonObject

_PROJECT_VARIABLE = "${workspaceFolder}"
_MILLISECONDS_PER_SECOND = 1000


class InvalidEntryError(ValueError):
    """An entry cannot be converted. The message gives the reason."""


def convert_entry(entry: ServerEntry, project: Path) -> JsonObject:
    """Return the `config` for `entry`, which may still contain literal secrets. Raise `ValueError` if it is invalid."""
    if not isinstance(entry.value, dict):
        raise InvalidEntryError("it is not an object")
    if url := _get_first_value(entry.value, URL_KEYS):
        config = _build_remote_config(entry.value, url)
    else:
        config = _build_stdio_config(entry, project)
    config = _convert_variables(entry, config)
    config["timeout"] = _get_timeout(entry)
    config["exclude"] = [restriction.tool_pattern for restriction in entry.restrictions if restriction.is_exclusion]
    config = {key: value for key, value in config.items() if value}
    # An empty `include` is kept, because it enables no tool.
    if (included_tools := _get_included_tools(entry.value)) is not None:
        config["include"] = included_tools
    return config


def _get_included_tools(fields: JsonObject) -> list[str] | None:
    """Return the names of the only enabled tools, or None if all are enabled."""
    for key in INCLUDED_TOOLS_KEYS:
        tools = fields.get(key)
        # Codex's `tools` is a table of options for each tool.
        if tools in (None, ["*"]) or (key == "tools" and coerce_object(tools)):
            continue
        if tools == {}:
            return None
        # A name may be followed by a list in parentheses, as in `search(query)`.
        return [signature.partition("(")[0] for signature in _convert_string_list(tools, key)]
    return None


def _get_timeout(entry: ServerEntry) -> Any:
    """Return the timeout in seconds, or None."""
    if seconds := entry.value.get("tool_timeout_sec"):
        return seconds
    milliseconds = entry.value.get("timeout") if entry.client.has_millisecond_timeout else None
    # A value under one second is a number of seconds that was copied from another client's settings.
    if isinstance(milliseconds, int | float) and milliseconds >= _MILLISECONDS_PER_SECOND:
        return milliseconds / _MILLISECONDS_PER_SECOND
    return None


def _build_remote_config(fields: JsonObject, url: Any) -> JsonObject:
    # A URL that contains a variable cannot be checked until it is expanded.
    if not isinstance(url, str) or not (get_url_host(url) or re.search(r"[${]", url)):
        raise InvalidEntryError("its URL does not start with http:// or https:// and a host")
    headers = _convert_string_table(_get_first_value(fields, HEADER_KEYS), "headers")
    for name, variable in _convert_string_table(fields.get("env_http_headers"), "headers").items():
        headers[name] = f"${{{variable}}}"
    if token_variable := fields.get("bearer_token_env_var"):
        headers["Authorization"] = f"Bearer ${{{token_variable}}}"
    is_sse = "sse" in (fields.get("type"), fields.get("transport"))
    config: JsonObject = {"transport": "sse" if is_sse else "http", "url": url, "headers": headers}
    oauth_fields = fields | coerce_object(fields.get("auth")) | coerce_object(fields.get("oauth"))
    scope_values = _convert_string_list(coerce_list(oauth_fields.get("scopes") or oauth_fields.get("scope")), "scopes")
    if scopes := " ".join(scope_values).split():
        config["oauth"] = {"scopes": scopes}
    return config


def _build_stdio_config(entry: ServerEntry, project: Path) -> JsonObject:
    command, *args = _parse_command_line(entry.value)
    environment = _build_environment(entry, project)
    args = [entry.client.convert_argument(_escape_own_variables(argument, environment)) for argument in args]
    cwd = entry.value.get("cwd")
    if entry.space == "user":
        # A server in the user space never starts in a project, so paths relative to the project are made explicit.
        if not os.path.isabs(str(cwd)):
            args = [re.sub(r"^\.(?=/|$)", _PROJECT_VARIABLE, argument) for argument in args]
        if cwd in (os.curdir, _PROJECT_VARIABLE):
            cwd = None
    elif entry.subdirectory != os.curdir and not str(cwd).startswith(("/", "~", "$")):
        cwd = os.path.normpath(f"{entry.subdirectory}/{cwd or ''}")
    return {"transport": "stdio", "command": command, "args": args, "env": environment, "cwd": cwd}


def _parse_command_line(fields: JsonObject) -> list[str]:
    command = fields.get("command")
    args = _convert_string_list(fields.get("args") or [], "args")
    command_words = _convert_string_list(coerce_list(command), "command")
    if not command_words or not command_words[0].strip():
        raise InvalidEntryError("it has neither a command nor a URL")
    if isinstance(command, str) and not args and _is_command_line(command):
        return shlex.split(command)
    return command_words + args


def _is_command_line(command: str) -> bool:
    """Return True if `command` includes arguments, as Cursor allows, and False if it is a path with spaces."""
    if os.path.exists(os.path.expanduser(command)):
        return False
    first_word = command.split()[0]
    is_path = first_word.startswith(("/", "~", "$"))
    return not is_path or " -" in command or os.path.isfile(os.path.expanduser(first_word))


def _escape_own_variables(argument: str, environment: dict[str, str]) -> str:
    """Escape the variables that the server expands from its own `environment`, as in `mcp-remote --header A:${B}`."""
    for name, value in environment.items():
        # The value refers to the variable of the same name, as `${B}`, `$B` and `{env:B}` do.
        is_inherited = re.search(rf"[{{$:]{re.escape(name)}\b", value)
        if not is_inherited:
            argument = argument.replace(f"${{{name}}}", f"$${{{name}}}")
    return argument


def _build_environment(entry: ServerEntry, project: Path) -> dict[str, str]:
    # An element of `env_vars` is a name, or an object that has a `name`.
    inherited_names = [coerce_object(name).get("name", name) for name in coerce_list(entry.value.get("env_vars"))]
    # `${NAME:-}` has an empty default, so an unset variable is not an error.
    environment = {name: f"${{{name}:-}}" for name in _convert_string_list(inherited_names, "env_vars")}
    if env_file := entry.value.get("envFile"):
        environment |= _read_env_file(entry, str(env_file), project)
    environment |= _convert_string_table(_get_first_value(entry.value, ENVIRONMENT_KEYS), "env")
    return entry.client.convert_environment(environment)


def _read_env_file(entry: ServerEntry, env_file: str, project: Path) -> dict[str, str]:
    expanded_path = os.path.expanduser(_convert_variables(entry, env_file).replace(_PROJECT_VARIABLE, str(project)))
    path = (project / entry.subdirectory / expanded_path).resolve()
    if not path.is_file() or (entry.space == "project" and not path.is_relative_to(project)):
        raise InvalidEntryError(f"its envFile {env_file} is missing, or outside the project")
    values = dotenv_values(path, interpolate=False, encoding="utf-8-sig")
    if path == project / ".env":
        # Toolcrib reads this file each time the server starts, so its values are referenced instead of copied.
        return {name: f"${{{name}}}" for name in values}
    return {name: value or "" for name, value in values.items()}


def _convert_variables(entry: ServerEntry, value: Any) -> Any:
    """Replace the variables that only a client can expand, at any depth of `value`."""
    if isinstance(value, dict):
        return {key: _convert_variables(entry, child) for key, child in value.items()}
    if isinstance(value, list):
        return [_convert_variables(entry, child) for child in value]
    if not isinstance(value, str):
        return value
    if "\0" in value:
        raise InvalidEntryError("it contains a NUL character, which cannot be passed to a server")
    if "{file:" in value:
        raise InvalidEntryError("it takes a value from a {file:...}; put that in ~/.ai/.env and write {env:NAME}")
    value = value.replace("${userHome}", str(Path.home())).replace("${pathSeparator}", "/").replace("${/}", "/")
    if entry.subdirectory != os.curdir and entry.space == "project":
        value = value.replace(_PROJECT_VARIABLE, f"{_PROJECT_VARIABLE}/{entry.subdirectory}")
    return entry.client.convert_string(value)


def _get_first_value(fields: JsonObject, keys: Iterable[str]) -> Any:
    """Return the first non-empty value under one of `keys`, or None."""
    return next((fields[key] for key in keys if fields.get(key)), None)


def _convert_string_list(values: Any, field_name: str) -> list[str]:
    if not isinstance(values, list) or not all(isinstance(value, str | int | float) for value in values):
        raise InvalidEntryError(f"its {field_name} is not a list of strings")
    return [str(value).lower() if isinstance(value, bool) else str(value) for value in values]


def _convert_string_table(table: Any, field_name: str) -> dict[str, str]:
    if not table:
        return {}
    if not isinstance(table, dict):
        raise InvalidEntryError(f"its {field_name} is not an object")
    values = {name: value for name, value in table.items() if value is not None}
    return dict(zip(values, _convert_string_list(list(values.values()), field_name), strict=True))
