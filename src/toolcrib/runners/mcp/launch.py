"""Resolves a server's manifest to the process or URL that it stands for on this machine, and its permissions."""

import os
import shlex
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from toolcrib.errors import CribError, ErrorCode
from toolcrib.execution.authorizer import ToolAuthorizer
from toolcrib.items.models import Item
from toolcrib.items.tool_manifest import PermissionKind
from toolcrib.items.tool_types.mcp_config import get_expandable_config, get_url_host
from toolcrib.runners.mcp.config import ServerConfig, TransportType, get_server_config
from toolcrib.runners.mcp.variables import VariableExpander
from toolcrib.secrets.masking import IMPORTED_VALUE_PREFIX
from toolcrib.secrets.store import ResolvedSecret, SecretStore
from toolcrib.settings import Settings
from toolcrib.trust.permissions import ResolvedPermission, build_secret_permission

# An approval space (a project's key or `USER_WIDE`) and a server id.
type ServerKey = tuple[str, str]


@dataclass
class ServerLaunch:
    """Everything that starting a server depends on. A connection is reused only for an equal launch."""

    server_id: str
    approval_space: str
    # With its variables expanded. For stdio, `command` and `cwd` are absolute paths.
    config: ServerConfig = field(repr=False)
    # The `PATH` of a stdio server.
    search_path: str = field(default="", repr=False)
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    is_sandboxed: bool = False
    permissions: list[ResolvedPermission] = field(default_factory=list, repr=False)
    # Why the server cannot start. It is not raised at resolution, so that the server can still be approved.
    start_error: CribError | None = field(default=None, compare=False)
    # The variables that this launch was resolved from.
    variables: dict[str, ResolvedSecret] = field(default_factory=dict, repr=False, compare=False)

    @property
    def key(self) -> ServerKey:
        return self.approval_space, self.server_id


class LaunchResolver:
    def __init__(self, settings: Settings, project: Path, secrets: SecretStore, authorizer: ToolAuthorizer) -> None:
        self._settings = settings
        self._project = project
        self._secrets = secrets
        self._authorizer = authorizer

    def resolve_launch(self, server: Item) -> ServerLaunch:
        expander = VariableExpander(self._secrets, self._project)
        expanded_config = server.config | expander.expand(get_expandable_config(server.config))
        launch = ServerLaunch(
            server.id,
            self._authorizer.get_approval_space(server.space),
            msgspec.convert(expanded_config, ServerConfig),
            variables=expander.used_secrets | {"PATH": self._secrets.find_secret("PATH")},
        )
        if expander.unset_names:
            launch.start_error = self._build_unset_variables_error(server, expander.unset_names)

        if launch.config.transport == TransportType.STDIO:
            self._resolve_process(server, launch)
            launch.permissions.append(self._build_command_permission(server, launch, expander.uses_project_path))
            expanded_config |= {"command": launch.config.command, "cwd": launch.config.cwd}
        else:
            launch.permissions.append(_build_network_permission(launch))

        values = {name: secret.value for name, secret in expander.used_secrets.items() if secret.value is not None}
        launch.permissions += [build_secret_permission(name, secret) for name, secret in expander.used_secrets.items()]
        launch.permissions += [
            ResolvedPermission(PermissionKind.VALUE, name, value)
            for name, value in values.items()
            if name.startswith(IMPORTED_VALUE_PREFIX)
        ]
        if not launch.config.pinned:
            launch.permissions.append(ResolvedPermission(PermissionKind.UNPINNED, "true"))
        launch.secrets = values | self._secrets.find_credentials(expanded_config, expander.used_secrets)
        return launch

    def has_changed_variables(self, launch: ServerLaunch) -> bool:
        return any(self._secrets.find_secret(name) != secret for name, secret in launch.variables.items())

    def _build_unset_variables_error(self, server: Item, unset_names: list[str]) -> CribError:
        names = ", ".join(dict.fromkeys(unset_names))
        dotenv_file = self._settings.home / ".env"
        hint = f"set it in the environment or in {dotenv_file}, then run `toolcrib approve {server.id}`"
        return CribError(ErrorCode.MISSING_SECRET, f"{server.id} needs {names}, which is not set", hint)

    def _resolve_process(self, server: Item, launch: ServerLaunch) -> None:
        """Set the sandbox flag, search path, working directory and program of a stdio server in `launch`."""
        launch.is_sandboxed = server.manifest.declares_permissions and not server.permissions.get("unsandboxed")
        # A project that contains the whole home directory is the user's own, not a clone.
        project_contains_home = _is_inside(os.path.expanduser("~"), self._project)
        # The open project must not supply the program of a user-space server.
        distrusts_project = server.space != "project" and not project_contains_home

        inherited_path = launch.config.env.get("PATH") or os.environ.get("PATH", os.defpath)
        directories = [directory for directory in inherited_path.split(os.pathsep) if directory.startswith("/")]
        if distrusts_project:
            directories = [directory for directory in directories if not _is_inside(directory, self._project)]
        launch.search_path = os.pathsep.join(directories)

        working_directory = self._resolve_working_directory(server, launch)
        program_name = os.path.expanduser(launch.config.command)
        program = _find_program(program_name, working_directory, launch.search_path)
        launch.config = msgspec.structs.replace(launch.config, command=program, cwd=working_directory)
        if not program and launch.start_error is None:
            launch.start_error = _build_program_not_found_error(server, program_name)
        if distrusts_project and (error := self._find_project_relative_path_error(server)):
            launch.start_error = error

    def _resolve_working_directory(self, server: Item, launch: ServerLaunch) -> str:
        if server.space == "project":
            base_directory = self._project
        elif launch.is_sandboxed:
            base_directory = Path("/")
        else:
            base_directory = get_server_directory(self._settings, server.id)
        if not launch.config.cwd:
            return str(base_directory)
        return os.path.realpath(base_directory / os.path.expanduser(launch.config.cwd))

    def _find_project_relative_path_error(self, server: Item) -> CribError | None:
        """Return an error if the `cwd` or `command` of a user-space server depends on which project is open.

        A literal path inside one particular project is allowed.
        """
        config = get_server_config(server)
        for key, path in (("cwd", config.cwd), ("command", config.command)):
            expander = VariableExpander(self._secrets, self._project)
            expander.expand(path)
            if expander.uses_project_path or (key == "cwd" and path == "."):
                message = f"{server.id} is a user-space server, so its `{key}` cannot be in whichever project is open"
                hint = "pass ${workspaceFolder} in `args` instead, or move the server into that project's space"
                return CribError(ErrorCode.DENIED, message, hint)
        return None

    def _build_command_permission(
        self, server: Item, launch: ServerLaunch, uses_project_path: bool
    ) -> ResolvedPermission:
        """Return the permission to run the command of a stdio server.

        Stored grants are bound to its text, so changing a word of it revokes them.
        """
        program, working_directory = launch.config.command, launch.config.cwd
        if server.space == "project":
            # A project's grant also applies in its worktrees, so it must not contain the project's path.
            program = self._abbreviate_project_path(program)
            working_directory = self._abbreviate_project_path(working_directory)
        clauses = [f"the program {program or 'is not installed'}", f"started in {working_directory}"]
        if uses_project_path and server.space != "project":
            # Any argument may name code to run, so each project needs its own grant.
            clauses.append(f"working on {self._project}")
        clauses.append("in the sandbox" if launch.is_sandboxed else "outside the sandbox, with all of your rights")
        command_line = _format_command_line(get_server_config(server))
        return ResolvedPermission(PermissionKind.COMMAND, command_line, ", ".join(clauses))

    def _abbreviate_project_path(self, path: str) -> str:
        return f"{path}/".replace(_format_directory_prefix(self._project), "the project/").removesuffix("/")


def get_server_directory(settings: Settings, server_id: str) -> Path:
    """Return a user-space server's default working directory, where `npx`, `uvx` and `python -m` look for code."""
    return settings.home / "servers" / server_id


def _build_network_permission(launch: ServerLaunch) -> ResolvedPermission:
    if host := get_url_host(launch.config.url):
        return ResolvedPermission(PermissionKind.NETWORK, host)
    if launch.start_error:
        raise launch.start_error
    hint = "after its variables are expanded, `url` must start with http:// or https:// and a host"
    raise CribError(ErrorCode.INVALID, f"the URL of {launch.server_id} has no usable host", hint)


def _find_program(name: str, working_directory: str, search_path: str) -> str:
    """Return the absolute path of the program `name`, or an empty string if it is not installed."""
    if "/" in name:
        name = os.path.join(working_directory, name)
    path = shutil.which(name, path=search_path)
    return os.path.normpath(path) if path else ""


def _build_program_not_found_error(server: Item, name: str) -> CribError:
    remedy = "`command` is the program alone, and `args` the rest" if " " in name else "install it or give its path"
    message = f"{server.id} needs the program {name}, which was not found"
    return CribError(ErrorCode.NOT_FOUND, message, f"{remedy}; then run `toolcrib approve {server.id}`")


def _format_command_line(unexpanded_config: ServerConfig) -> str:
    """Return the command line as written, which contains no secret's value."""
    assignments = [f"{name}={shlex.quote(value)}" for name, value in unexpanded_config.env.items()]
    command_line = " ".join([*assignments, shlex.join([unexpanded_config.command, *unexpanded_config.args])])
    return command_line if command_line.isprintable() else ascii(command_line)


def _is_inside(path: str, directory: Path) -> bool:
    return f"{path}/".startswith(_format_directory_prefix(directory))


def _format_directory_prefix(directory: Path) -> str:
    return str(directory).rstrip("/") + "/"
