"""Checks a call's path arguments, and converts its arguments into a request for a worker."""

import json
import os
import re
from collections.abc import Iterator
from typing import Any

from toolcrib.errors import CribError, ErrorCode
from toolcrib.execution.runner import AuthorizedTool, MissingPermissionsError
from toolcrib.items.models import Item
from toolcrib.items.tool_manifest import PermissionKind
from toolcrib.json_types import JsonObject
from toolcrib.runners.script.denials import DenialExplainer
from toolcrib.runners.script.toolcrib_inside.messages import CallRequest
from toolcrib.toolbox.boolean_flags import get_boolean_argv, get_flag, get_variable_name, is_boolean_flag
from toolcrib.trust.permissions import ResolvedPermission

# Linux accepts 128 KB in one argument, and usually 2 MB in total. Each value is passed twice: in `argv` and in `env`.
_MAX_ARGUMENT_BYTES = 128_000
_MAX_TOTAL_BYTES = 2 * 800_000
_OUTPUT_PARAMETER = re.compile(r"(?:^|_)(?:out|dest|target|save)|^to$")
_BOOLEAN_SPELLINGS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


def check_path_arguments(arguments: JsonObject, denials: DenialExplainer) -> None:
    """Raise for a path argument that the tool cannot read. The sandbox would deny it later and less clearly."""
    tool, project = denials.tool, denials.project
    path_arguments = [
        (name, path)
        for name, schema in tool.item.schema.get("properties", {}).items()
        if _accepts_paths(schema)
        for path in _flatten_strings(arguments.get(name))
    ]
    if not path_arguments or tool.get_permissions(PermissionKind.UNSANDBOXED):
        return
    policy = denials.build_path_policy()
    missing: dict[ResolvedPermission, CribError] = {}
    for name, path in path_arguments:
        if "\0" in path:
            raise CribError(ErrorCode.INVALID, f"{name} holds a NUL character", "pass a path")
        if path.startswith("~/") and not (project / "~").exists():
            hint = f"pass {os.path.expanduser(path)}"
            raise CribError(ErrorCode.INVALID, f"{name} is {path}, and `~` is not expanded", hint)
        real_path = os.path.realpath(project / path)
        if not policy.can_read(real_path):
            # With None, the error suggests `write` if the path does not exist.
            is_write = None if _may_be_output_path(tool, name) else False
            error = denials.build_path_error(real_path, f"{name} is {path}", is_write)
            exists = os.path.exists(real_path)
            # No permission opens Toolcrib's own files (the error then has no `add`), and a missing input is a typo.
            if "add" not in error.details or not (exists or is_write is None):
                raise error
            is_output = not exists or _OUTPUT_PARAMETER.search(name)
            kind = PermissionKind.WRITE if is_output else PermissionKind.READ
            missing[ResolvedPermission(kind, path, real_path)] = error
    if missing:
        raise MissingPermissionsError.from_denial(next(iter(missing.values())), tuple(missing))


def _accepts_paths(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return False
    subschemas = [schema.get("items"), *schema.get("anyOf", ()), *schema.get("oneOf", ())]
    return schema.get("format") == "path" or any(map(_accepts_paths, subschemas))


def _may_be_output_path(tool: AuthorizedTool, parameter_name: str) -> bool:
    """Return True if a missing path may be a file to write, and not a misspelt file to read."""
    return bool(tool.get_permissions(PermissionKind.WRITE) or re.search(r"out|dest|target|save|^to$", parameter_name))


def _flatten_strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for element in value:
            yield from _flatten_strings(element)


def build_call_request(item: Item, arguments: JsonObject) -> CallRequest:
    """Return `arguments` for a Python `main`, and otherwise their form as `argv` and `env`."""
    if item.calls_main:
        return {"arguments": arguments}
    values = {name: value for name, value in arguments.items() if value is not None}
    env = {get_variable_name(name): _format_value(value) for name, value in values.items()}
    # A list named `args` becomes the positional arguments, and every other value becomes an option.
    positional_values = values.pop("args") if isinstance(values.get("args"), list) else []
    argv = [word for name, value in values.items() for word in _build_option(item, name, value)]
    argv += map(_format_value, positional_values)
    _check_exec_limits([*argv, *env.values()])
    return {"argv": argv, "env": env}


def _build_option(item: Item, name: str, value: Any) -> tuple[str, ...]:
    """Return the words for one argument. A boolean becomes the flag, if any, that the program declares for it."""
    if isinstance(value, bool):
        return get_boolean_argv(item, name, value)
    # An undeclared parameter arrives from the command line as a string, and `--delete false` would set the flag.
    text = _format_value(value)
    if (boolean := _BOOLEAN_SPELLINGS.get(text.lower())) is not None and is_boolean_flag(item, name):
        return get_boolean_argv(item, name, boolean)
    return get_flag(name), text


def _format_value(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _check_exec_limits(strings: list[str]) -> None:
    hint = "pass the path of a file that holds it, or give the tool a Python `main`"
    if any("\0" in string for string in strings):
        raise CribError(ErrorCode.INVALID, "an argument holds a NUL character, which a program cannot be given", hint)
    sizes = [len(string.encode(errors="replace")) for string in strings]
    if max(sizes, default=0) > _MAX_ARGUMENT_BYTES or sum(sizes) > _MAX_TOTAL_BYTES:
        raise CribError(ErrorCode.INVALID, "a program takes at most 128 KB in one argument, and 800 KB in all", hint)
