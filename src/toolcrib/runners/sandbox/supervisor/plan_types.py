"""The plan that Toolcrib sends to a supervisor.

These are `TypedDict`s because `marshal` carries them. The supervisor imports this module only for type checking.
"""

from typing import Literal, TypedDict

# `granted` is `run` for a path under a grant, which a tool could have replaced with a symlink since the approval.
type Access = Literal["read", "run", "granted", "write"]
# The access that the kernel allows to everything beneath a path.
type PathRule = tuple[Access, str]


class PathGrant(TypedDict):
    """A `read` or `write` grant. All paths are absolute."""

    root: str
    is_writable: bool
    # The paths under `root` that can be neither read nor written.
    denied_paths: list[str]
    read_only_paths: list[str]


class CredentialGlobs(TypedDict):
    """The classifier's globs for credential files."""

    patterns: tuple[str, ...]
    exceptions: tuple[str, ...]


class Confinement(TypedDict):
    rules: list[PathRule]
    grants: list[PathGrant]
    credential_globs: CredentialGlobs
    # Directories in which nothing is protected. The first is the temporary directory.
    owned_directories: list[str]
    # The `network` grants.
    hosts: list[str]
    # The user's proxy URLs by scheme, and the hosts that bypass them under `no`.
    proxies: dict[str, str]
    max_landlock_abi: int


class SandboxPlan(TypedDict):
    command: list[str]
    cwd: str
    env: dict[str, str]
    # None if the command runs with the user's own permissions.
    confinement: Confinement | None
    # Values by their name in the `resource` module, such as `RLIMIT_CORE`.
    resource_limits: dict[str, int]
    file_mb: int | None
    scratch_directory: str | None
    # The value of `HOME` and `TMPDIR`. None if the command is not confined.
    temporary_directory: str | None
    # The descriptors that the command inherits besides its standard streams.
    descriptors: list[int]
    # The pipe on which the supervisor reports denials, on Linux. The command does not inherit it.
    denial_descriptor: int | None
