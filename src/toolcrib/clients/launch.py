"""Determines the process that a client starts for Toolcrib's entry, and whether `doctor` may start it too.

A project is untrusted input. No command, argument or variable comes from a project's file, no program comes from
its directory, and only Toolcrib itself is started there.
"""

import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from toolcrib.clients.entries import ServerEntry, get_command_line
from toolcrib.clients.entry_conversion import convert_entry
from toolcrib.clients.toolcrib_entry import build_project_command_line, get_program_command
from toolcrib.items.tool_types.mcp_config import VARIABLE_PATTERN, parse_variable

_DESKTOP_VARIABLES = ("HOME", "LOGNAME", "SHELL", "TMPDIR", "USER")


class EntryLaunch(NamedTuple):
    command_line: list[str]
    environment: dict[str, str]
    working_directory: Path


class LaunchSkippedError(Exception):
    """The entry may work, but must not be started. The message gives the reason."""


def build_entry_launch(entry: ServerEntry, project: Path) -> EntryLaunch:
    """Raise `LaunchSkippedError` if `entry` must not be started, and `ValueError` if a client could not start it."""
    if isinstance(entry.value, dict) and "command" not in entry.value:
        raise LaunchSkippedError("it has no command")
    if _is_project_file(entry, project):
        return _build_project_launch(entry, project)
    return _build_user_launch(entry, project)


def _is_project_file(entry: ServerEntry, project: Path) -> bool:
    # A variable such as CODEX_HOME can put the user's file in the project.
    return entry.file not in entry.client.list_settings_files() or _is_in_project(entry.file, project)


def _is_in_project(path: Path, project: Path) -> bool:
    """Return True if `path` is in `project`, unless the project is the home directory or contains it."""
    return path.parent.resolve().is_relative_to(project) and not Path.home().resolve().is_relative_to(project)


def _build_project_launch(entry: ServerEntry, project: Path) -> EntryLaunch:
    command_line = build_project_command_line(entry.client)
    if get_command_line(entry.value) != command_line:
        raise LaunchSkippedError("a project's file names its command")
    environment = _get_inherited_environment(entry)
    return EntryLaunch([_find_program(command_line[0], environment, project), "serve"], environment, project)


def _build_user_launch(entry: ServerEntry, project: Path) -> EntryLaunch:
    home = Path.home()
    config = convert_entry(replace(entry, space="user"), home)
    if config["transport"] != "stdio":
        raise LaunchSkippedError("it has a URL")
    # A launcher, such as `uv run` or `python -m`, runs code from its working directory.
    directory = project if os.path.basename(config["command"]) == "toolcrib" else home
    variables = {**os.environ, "workspaceFolder": str(directory)}
    entry_environment = {name: _expand_variables(value, variables) for name, value in config.get("env", {}).items()}
    environment = _get_inherited_environment(entry) | {
        name: value for name, value in entry_environment.items() if value
    }
    command, *arguments = (_expand_variables(word, variables) for word in [config["command"], *config.get("args", ())])
    program = _find_program(command, environment, project)
    return EntryLaunch(
        [program, *arguments], environment, directory / _expand_variables(config.get("cwd", ""), variables)
    )


def _get_inherited_environment(entry: ServerEntry) -> dict[str, str]:
    names = _DESKTOP_VARIABLES if entry.client.is_desktop_app else entry.client.inherited_variables
    return {"PATH": os.defpath} | {name: value for name, value in os.environ.items() if names is None or name in names}


def _find_program(command: str, environment: Mapping[str, str], project: Path) -> str:
    if "/" in command and not os.path.isabs(command):
        raise LaunchSkippedError(f"{command} depends on the working directory")
    found = shutil.which(command, path=environment["PATH"])
    if found is None:
        raise ValueError(f"{command} is not an executable file" if "/" in command else f"{command} is not on PATH")
    program = Path(found).absolute()
    # The user chose an absolute path, and is already running this installation of Toolcrib.
    if program.name == command and _is_in_project(program, project) and [str(program)] != get_program_command():
        raise LaunchSkippedError(f"{program} is in the project")
    return str(program)


def _expand_variables(text: str, variables: Mapping[str, str]) -> str:
    """Expand `text` as a client does. Unlike Toolcrib's own expansion, this reads no `.env` file of the project."""

    def expand_reference(match: re.Match[str]) -> str:
        variable = parse_variable(match[0])
        if variable is None:
            return match[0].replace("$${", "${")
        return variables.get(variable.name) or variable.default or ""

    return VARIABLE_PATTERN.sub(expand_reference, text)
