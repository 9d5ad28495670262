"""The protocol between Toolcrib and a warm process, which imports this module only for type checking.

It uses three pipes besides stdout and stderr:

- requests: a `WorkerSetup`, then one `CallRequest` for each call. Each is marshalled, after its length as eight
  little-endian bytes.
- results: one line for each call of a Python script, with a marker and a `CallResult` as JSON. The marker is `+` if the
  call left no process running, so the reply need not wait for the child to exit, and otherwise `-`.
- status: an empty line when the next request may be sent. When a child exits, `<exit code>`, followed by ` stray` if it
  left processes running. `threaded` if a preloaded library started threads, after which the warm process exits.
"""

from __future__ import annotations

from typing import Any, TypedDict


class PreloadPlan(TypedDict):
    # The modules to import before the first call.
    modules: list[str]
    # The packages whose modules may be preloaded once a call has imported them. If None, only `modules` ever are.
    packages: list[str] | None


class WorkerSetup(TypedDict):
    # The command that each child executes, or None if the child runs `entrypoint` as Python itself.
    command: list[str] | None
    # The absolute paths of the tool's directory and of the script in it.
    root: str
    entrypoint: str
    calls_main: bool
    # By parameter of `main`: the source text of its annotation, and of a default that is a pydantic `Field`.
    annotations: dict[str, str]
    field_defaults: dict[str, str]
    sys_path_prefix: list[str]
    sys_path_suffix: list[str]
    # The names of the tool's own modules.
    tool_modules: list[str]
    preload: PreloadPlan


class CallRequest(TypedDict, total=False):
    """Has `arguments` if the script has a `main` to call, and otherwise `argv` and `env`."""

    arguments: dict[str, Any]
    argv: list[str]
    env: dict[str, str]


class ExceptionReport(TypedDict, total=False):
    type: str
    message: str
    # The innermost frame in the tool's own files, if there is one.
    file: str
    line: int | None
    source: str | None


class CallResult(TypedDict, total=False):
    """Has exactly one of these keys."""

    result: Any
    exit: int
    error: ExceptionReport
