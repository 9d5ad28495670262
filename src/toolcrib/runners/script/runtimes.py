"""Turns a script's chain of runtimes into the command that runs it and the permissions that this needs.

The built-in runtime `python` uses an interpreter that Toolcrib chooses. The built-in runtime `project` uses the
project's own virtual environment or `node_modules`.
"""

import os
from pathlib import Path
from typing import NamedTuple

from toolcrib.errors import CribError, ErrorCode
from toolcrib.items.languages import get_script_language
from toolcrib.items.models import Item
from toolcrib.items.permission_types.run import find_program
from toolcrib.items.tool_manifest import PermissionKind
from toolcrib.runners.sandbox.plan import require_program
from toolcrib.runners.sandbox.system import find_required_paths, is_system_path, parse_shebang_programs
from toolcrib.runners.script.config import get_runtime_config, get_script_config
from toolcrib.trust.permissions import ResolvedPermission

ENTRYPOINT_PLACEHOLDER = "{entrypoint}"
INSIDE_DIRECTORY = Path(__file__).resolve().with_name("toolcrib_inside")
PYTHON_FLAGS = ("-I", "-B", "-X", "utf8")
_VIRTUAL_ENVIRONMENT_NAMES = (".venv", "venv")
_JAVASCRIPT_EXTENSIONS = (".js", ".mjs", ".cjs", ".ts", ".mts", ".cts")


class ScriptCommand(NamedTuple):
    # Has `ENTRYPOINT_PLACEHOLDER` in the position of the script.
    argv: list[str]
    # The programs that the sandbox must be able to execute.
    programs: list[str]


def uses_builtin_runtime(executors: tuple[Item, ...], runtime_id: str) -> bool:
    return any(runtime.space == "builtin" and runtime.id == runtime_id for runtime in executors)


def is_python_script(item: Item) -> bool:
    return item.calls_main or get_script_language(item) == "python"


def is_javascript(item: Item) -> bool:
    return get_script_config(item).entrypoint.endswith(_JAVASCRIPT_EXTENSIONS)


def uses_managed_python(item: Item, executors: tuple[Item, ...]) -> bool:
    """Return True if Toolcrib chooses the interpreter and installs the dependencies."""
    return uses_builtin_runtime(executors, "python") if executors else is_python_script(item)


def check_dependencies_supported(item: Item, executors: tuple[Item, ...]) -> None:
    if item.dependencies and not uses_managed_python(item, executors):
        message = f"{item.id} has dependencies, which only the `python` runtime installs"
        hint = "remove `dependencies`; with `executor: project`, a script uses the packages that the project has"
        raise CribError(ErrorCode.INVALID, message, hint)


def list_implied_permissions(item: Item, executors: tuple[Item, ...], project: Path) -> list[ResolvedPermission]:
    """Return the permissions that running `item` needs besides its declared ones."""
    permissions = _list_project_permissions(item, project) if uses_builtin_runtime(executors, "project") else []
    if executors:
        program_names = [get_runtime_config(runtime).command for runtime in executors if runtime.space != "builtin"]
    else:
        program_names = _list_shebang_programs(item)
    for name in program_names:
        # A program brings its installation into the sandbox, so any program outside the system needs a grant.
        if (path := find_program(name)) and not all(map(is_system_path, find_required_paths(path, str(project)))):
            permissions.append(ResolvedPermission(PermissionKind.RUN, name, path))
    return permissions


def _list_shebang_programs(item: Item) -> list[str]:
    """Return the programs that run a script that has no runtime."""
    if is_python_script(item):
        return []
    return parse_shebang_programs(item.bundle.files[get_script_config(item).entrypoint])


def _list_project_permissions(item: Item, project: Path) -> list[ResolvedPermission]:
    """Return permissions for the project's environment. It is untrusted, so the user must see its symlinks' targets."""
    permissions: list[ResolvedPermission] = []
    if (python := _find_project_python(project)) and not is_javascript(item):
        environment = python.parents[1]
        permissions += [
            ResolvedPermission(PermissionKind.READ, environment.name, os.path.realpath(environment)),
            ResolvedPermission(PermissionKind.RUN, str(python.relative_to(project)), os.path.realpath(python)),
        ]
    node_modules = project / "node_modules"
    if node_modules.is_dir() and not is_python_script(item):
        permissions.append(ResolvedPermission(PermissionKind.READ, node_modules.name, os.path.realpath(node_modules)))
    return permissions


def _find_project_python(project: Path) -> Path | None:
    candidates = (project / name / "bin/python" for name in _VIRTUAL_ENVIRONMENT_NAMES)
    return next(filter(Path.exists, candidates), None)


def list_project_bin_directories(project: Path) -> list[str]:
    """Return the directories that hold the commands of the project's environment."""
    node_bin_directory = str(project / "node_modules/.bin")
    python = _find_project_python(project)
    return [str(python.parent), node_bin_directory] if python else [node_bin_directory]


def substitute_entrypoint(argv: list[str], replacement: list[str]) -> list[str]:
    """Return `argv` with `replacement` in place of the first `ENTRYPOINT_PLACEHOLDER`, or at the end if it has none."""
    index = argv.index(ENTRYPOINT_PLACEHOLDER) if ENTRYPOINT_PLACEHOLDER in argv else len(argv)
    return [*argv[:index], *replacement, *argv[index + 1 :]]


def build_command(item: Item, executors: tuple[Item, ...], project: Path, python: str) -> ScriptCommand:
    """Return the command that runs `item`. Each runtime wraps the command of the one before it."""
    if not executors:
        return _build_command_without_runtime(item, python)
    argv = [ENTRYPOINT_PLACEHOLDER]
    programs = []
    for runtime in executors:
        program, arguments = _get_runtime_command(item, runtime, project, python)
        # Only the outermost program must be on the user's PATH. A wrapper may find the others elsewhere.
        path = require_program(program) if runtime is executors[-1] else find_program(program)
        if path:
            programs.append(path)
        if os.path.basename(program) == "node":
            arguments = ["--require", str(INSIDE_DIRECTORY / "blocking.cjs"), *arguments]
        argv = [path or program, *substitute_entrypoint(arguments, argv)]
    uses_node_modules = uses_builtin_runtime(executors, "project") and (project / "node_modules").is_dir()
    if uses_node_modules and (node := find_program("node")):
        programs.append(node)
    return ScriptCommand(argv, programs)


def _build_command_without_runtime(item: Item, python: str) -> ScriptCommand:
    if is_python_script(item):
        return ScriptCommand([python, *PYTHON_FLAGS, *_get_site_flags(item), ENTRYPOINT_PLACEHOLDER], [python])
    programs = [path for name in _list_shebang_programs(item) if (path := find_program(name))]
    return ScriptCommand([ENTRYPOINT_PLACEHOLDER], programs)


def _get_site_flags(item: Item) -> list[str]:
    # Without -S, a script with no dependencies would see every package that the user has installed.
    return [] if item.dependencies else ["-S"]


def _get_runtime_command(item: Item, runtime: Item, project: Path, python: str) -> tuple[str, list[str]]:
    """Return the program and the arguments with which `runtime` runs `item`."""
    config = get_runtime_config(runtime)
    if uses_builtin_runtime((runtime,), "python"):
        return python, [*config.args, *_get_site_flags(item)]
    if not uses_builtin_runtime((runtime,), "project"):
        return config.command, config.args
    if not is_python_script(item):
        return ("node" if is_javascript(item) else "bash"), []
    if project_python := _find_project_python(project):
        return str(project_python), config.args
    message = f"{item.id} uses the project's virtual environment, and {project} has none"
    hint = "create one with `python -m venv .venv`, and install the project in it"
    raise CribError(ErrorCode.NOT_FOUND, message, hint)
