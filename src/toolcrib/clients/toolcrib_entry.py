"""Builds and updates the entry that makes a client start Toolcrib."""

import os
import sys
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from toolcrib.client_specs.json_values import SettingsChange
from toolcrib.client_specs.spec import ClientSpec
from toolcrib.clients.entries import get_command_line
from toolcrib.errors import CribError, ErrorCode
from toolcrib.json_types import JsonObject


def build_toolcrib_entry(
    client: ClientSpec, user_space_directory: Path, pinned_project: Path | None, *, in_project: bool
) -> JsonObject:
    """Return a new entry. With `in_project` it is for a shared file, and so has no path of this machine."""
    if in_project:
        command_line = build_project_command_line(client)
    else:
        command_line = [*get_program_command(), *_build_serve_arguments(client, pinned_project)]
    environment = {}
    if "TOOLCRIB_HOME" in os.environ and not in_project:
        environment["TOOLCRIB_HOME"] = str(user_space_directory)
    if client.is_desktop_app:
        environment["PATH"] = os.environ.get("PATH", os.defpath)
    entry = client.entry_defaults | _build_command_fields(client, command_line)
    if environment:
        entry[client.environment_key] = environment
    return entry


def build_project_command_line(client: ClientSpec) -> list[str]:
    """Return the command line of an entry in a project's file."""
    return ["toolcrib", *_build_serve_arguments(client, None)]


def list_entry_updates(client: ClientSpec, entry: JsonObject, pinned_project: Path | None) -> list[SettingsChange]:
    """Return the changes that point an existing `entry` at a moved program and at `pinned_project`. Flags are kept."""
    old_command_line = get_command_line(entry)
    if "serve" not in old_command_line:
        if pinned_project:
            message = f"{client.name} starts Toolcrib with a custom command"
            raise CribError(ErrorCode.INVALID, message, "add `--project` to that command")
        return []
    command_line = old_command_line
    if os.path.isabs(command_line[0]) and not os.path.exists(command_line[0]):
        command_line = [*get_program_command(), *command_line[command_line.index("serve") :]]
    if pinned_project:
        command_line = [*_remove_project_option(command_line), "--project", str(pinned_project)]
    if command_line == old_command_line:
        return []
    return [SettingsChange((key,), value) for key, value in _build_command_fields(client, command_line).items()]


def _build_serve_arguments(client: ClientSpec, pinned_project: Path | None) -> list[str]:
    project = _choose_project_argument(client, pinned_project)
    return ["serve", "--project", project] if project else ["serve"]


def _choose_project_argument(client: ClientSpec, pinned_project: Path | None) -> str | None:
    if pinned_project:
        return str(pinned_project)
    # A desktop app has no project, so its working directory is arbitrary.
    return str(Path.home()) if client.is_desktop_app else client.project_placeholder


def _remove_project_option(command_line: Sequence[str]) -> list[str]:
    """Remove `--project PATH` and `--project=PATH`."""
    return [
        argument
        for previous, argument in pairwise(["", *command_line])
        if previous != "--project" and argument.partition("=")[0] != "--project"
    ]


def get_program_command() -> list[str]:
    script = Path(sys.executable).with_name("toolcrib")
    # `-P` prevents a project's modules from shadowing Toolcrib's.
    return [str(script)] if script.exists() else [sys.executable, "-P", "-m", "toolcrib"]


def _build_command_fields(client: ClientSpec, command_line: Sequence[str]) -> JsonObject:
    if client.has_command_list:
        return {"command": list(command_line)}
    return {"command": command_line[0], "args": list(command_line[1:])}
