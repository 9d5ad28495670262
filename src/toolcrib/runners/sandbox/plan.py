"""Turns permissions into the plan that the supervisor enforces."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from toolcrib.errors import CribError, ErrorCode
from toolcrib.items.permission_types.run import find_program
from toolcrib.items.tool_manifest import PermissionKind
from toolcrib.runners.sandbox.grants import (
    CREDENTIAL_GLOBS,
    build_path_grants,
    list_executable_paths,
    list_private_paths,
    subtract_paths,
)
from toolcrib.runners.sandbox.supervisor.path_policy import is_kernel_path, is_within
from toolcrib.runners.sandbox.supervisor.plan_types import Confinement, PathGrant, PathRule, SandboxPlan
from toolcrib.runners.sandbox.system import (
    build_path_variable,
    build_system_rules,
    find_required_paths,
    find_time_zone_files,
)
from toolcrib.settings import Settings
from toolcrib.trust.permissions import ResolvedPermission

_CERTIFICATE_VARIABLES = (
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
)
_LOCALE = "C.UTF-8" if sys.platform == "linux" else "en_US.UTF-8"


@dataclass(frozen=True)
class Sandbox:
    """What a command may do. With the `unsandboxed` permission, it has the user's own permissions and variables."""

    settings: Settings
    project: Path
    # These must already be granted. The values of `env` permissions are not looked up here: put them in `env`.
    permissions: Sequence[ResolvedPermission] = ()
    # Variables to add to the few that every sandbox has.
    env: Mapping[str, str] = field(default_factory=dict)
    # Paths that Toolcrib itself provides, such as a snapshot or a task's workspace. Nothing in them is protected.
    readable_paths: Sequence[Path] = ()
    writable_paths: Sequence[Path] = ()
    # Programs that need no `run` permission, besides the command itself and the standard shell utilities.
    programs: Sequence[str] = ()
    # Directories to put at the front of PATH. That alone does not make anything in them executable.
    extra_path_directories: Sequence[str] = ()
    # The limits on the memory of one process, and on the total size of the files that one call writes.
    memory_mb: int | None = None
    file_mb: int | None = None
    # Tests lower this to behave as on an older kernel.
    max_landlock_abi: int = 99

    @property
    def is_confined(self) -> bool:
        return not self._get_permissions(PermissionKind.UNSANDBOXED)

    def build_plan(
        self, command: Sequence[str], cwd: Path | None = None, descriptors: Sequence[int] = ()
    ) -> SandboxPlan:
        """Return the plan for `command` and create its private directories, which the supervisor removes."""
        plan = build_unconfined_plan(command, cwd or self.project, os.environ)
        granted_programs = [
            require_program(permission.target or permission.name)
            for permission in self._get_permissions(PermissionKind.RUN)
        ]
        scratch_directory = self._create_private_directory()
        if self.is_confined:
            executable = plan["command"][0]
            programs = [*granted_programs, *self.programs]
            temporary_directory = plan["temporary_directory"] = self._create_private_directory()
            private_directories = [temporary_directory, scratch_directory]
            plan["confinement"] = self._build_confinement([executable, *programs], private_directories)
            plan["env"] = self._build_environment(build_path_variable(executable, programs), temporary_directory)
        env = plan["env"]
        env |= {"TOOLCRIB_SCRATCH": scratch_directory, **self.env}
        env["PATH"] = os.pathsep.join([*self.extra_path_directories, env.get("PATH", os.defpath)])
        plan["resource_limits"] = self._build_resource_limits()
        plan["file_mb"] = self.file_mb
        plan["scratch_directory"] = scratch_directory
        plan["descriptors"] = list(descriptors)
        return plan

    def _create_private_directory(self) -> str:
        # The name is short, because the path of a Unix socket in the directory must fit in 108 bytes.
        private_directory = self.settings.cache_directory.resolve() / "run" / os.urandom(4).hex()
        # `mkdir` applies the mode only to the last component.
        for directory in (self.settings.cache_directory, private_directory.parent, private_directory):
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        return str(private_directory)

    def list_pinned_paths(self, plan: SandboxPlan) -> list[str]:
        """Return the paths whose current inodes a sandbox started from `plan` depends on.

        A Landlock rule refers to an inode, so a running sandbox is stale once this list changes or a path is replaced.
        """
        paths = [plan["cwd"], *map(str, self.readable_paths), *self.programs]
        paths += [permission.target for permission in self._get_permissions(PermissionKind.RUN)]
        if plan["scratch_directory"]:
            paths.append(plan["scratch_directory"])
        if confinement := plan["confinement"]:
            for grant in confinement["grants"]:
                paths += list_executable_paths(grant)
                # If `.env` becomes a symlink, its target must be added to the grant's `denied_paths`.
                paths.append(os.path.join(grant["root"], ".env"))
        return paths

    def _get_permissions(self, kind: PermissionKind) -> list[ResolvedPermission]:
        return [permission for permission in self.permissions if permission.kind == kind]

    def _build_resource_limits(self) -> dict[str, int]:
        limits = {"RLIMIT_CORE": 0}
        if self.memory_mb and sys.platform == "linux":
            limits["RLIMIT_DATA"] = self.memory_mb << 20
        if self.file_mb:
            limits["RLIMIT_FSIZE"] = self.file_mb << 20
        return limits

    def _get_certificate_variables(self) -> dict[str, str]:
        if not self._get_permissions(PermissionKind.NETWORK):
            return {}
        return {name: os.environ[name] for name in _CERTIFICATE_VARIABLES if os.environ.get(name)}

    def _build_environment(self, path_variable: str, temporary_directory: str) -> dict[str, str]:
        variables = {"PATH": path_variable, "HOME": temporary_directory, "TMPDIR": temporary_directory, "LANG": _LOCALE}
        time_zone_variables = {name: os.environ[name] for name in ("TZ", "TZDIR") if name in os.environ}
        return variables | time_zone_variables | self._get_certificate_variables()

    def _build_confinement(self, programs: list[str], private_directories: list[str]) -> Confinement:
        hosts = [permission.name for permission in self._get_permissions(PermissionKind.NETWORK)]
        grants = build_path_grants(self.permissions, self.settings, self.project)
        owned_directories = [*private_directories, *(os.path.realpath(path) for path in self.writable_paths)]
        rules = self._build_program_rules(programs) + _build_grant_rules(grants)
        rules += [("run", str(path)) for path in self.readable_paths]
        rules += [("read", path) for path in (*self._get_certificate_variables().values(), *find_time_zone_files())]
        rules += [("write", directory) for directory in owned_directories]
        return Confinement(
            rules=rules,
            grants=grants,
            credential_globs=CREDENTIAL_GLOBS,
            owned_directories=owned_directories,
            hosts=hosts,
            proxies=_read_proxy_variables() if hosts else {},
            max_landlock_abi=self.max_landlock_abi,
        )

    def _build_program_rules(self, programs: list[str]) -> list[PathRule]:
        """Return the rules for the system's files and for the installations of `programs`."""
        required_paths = {path for program in programs for path in find_required_paths(program, str(self.project))}
        unfiltered_rules = build_system_rules()
        unfiltered_rules += [("run", path) for path in required_paths]
        private_paths = list_private_paths(self.settings)
        user_directories = [os.path.realpath(self.project), os.path.realpath(os.path.expanduser("~"))]
        rules: list[PathRule] = []
        for access, path in unfiltered_rules:
            # The project or the home directory may be inside a system directory, such as /usr/share.
            nested = [directory for directory in user_directories if directory != path and is_within(directory, path)]
            rules += [(access, part) for part in subtract_paths(path, private_paths + nested)]
        return rules


def _build_grant_rules(grants: list[PathGrant]) -> list[PathRule]:
    """Return the rules for what the supervisor cannot do for a command: execute a file, or open a kernel file."""
    rules: list[PathRule] = [("granted", path) for grant in grants for path in list_executable_paths(grant)]
    for grant in grants:
        if is_kernel_path(grant["root"]):
            rules.append(("write" if grant["is_writable"] else "read", grant["root"]))
    return rules


def build_unconfined_plan(command: Sequence[str], cwd: Path | None, env: Mapping[str, str]) -> SandboxPlan:
    """Return a plan with no restrictions, under which the supervisor only manages the process tree."""
    return SandboxPlan(
        command=[require_program(command[0]), *map(str, command[1:])],
        cwd=str(cwd or Path.cwd()),
        env=dict(env),
        confinement=None,
        resource_limits={},
        file_mb=None,
        scratch_directory=None,
        temporary_directory=None,
        descriptors=[],
        denial_descriptor=None,
    )


def require_program(program: str) -> str:
    """Return the path of `program` on the user's `PATH`. Raise `CribError` if it is missing."""
    if path := find_program(program):
        return path
    hint = "install it, or add its directory to the PATH that Toolcrib is started with"
    raise CribError(ErrorCode.NOT_FOUND, f"the program {program} is not on PATH", hint, program=program)


def _read_proxy_variables() -> dict[str, str]:
    proxies = {}
    for scheme in ("http", "https", "no"):
        if value := os.environ.get(f"{scheme}_proxy") or os.environ.get(f"{scheme.upper()}_PROXY"):
            proxies[scheme] = value
    return proxies
