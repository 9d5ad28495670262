"""Turns `read` and `write` permissions into path grants, with the paths that stay protected inside them."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from toolcrib.client_specs.registry import list_protected_paths
from toolcrib.items.tool_manifest import PermissionKind
from toolcrib.runners.sandbox.supervisor.path_policy import PathPolicy, is_within
from toolcrib.runners.sandbox.supervisor.plan_types import CredentialGlobs, PathGrant
from toolcrib.secrets.classifier import CREDENTIAL_FILE_EXCEPTIONS, CREDENTIAL_FILE_PATTERNS, is_credential_file
from toolcrib.settings import Settings
from toolcrib.trust.permissions import ResolvedPermission

CREDENTIAL_GLOBS = CredentialGlobs(patterns=CREDENTIAL_FILE_PATTERNS, exceptions=CREDENTIAL_FILE_EXCEPTIONS)
# Writing one of these would run code outside the sandbox, the next time that git or Toolcrib reads it.
_READ_ONLY_NAMES = (
    ".git/hooks",
    ".git/config",
    ".git/config.worktree",
    ".git/commondir",
    ".git/modules",
    ".git/worktrees",
    ".ai",
)


def list_private_paths(settings: Settings) -> list[str]:
    """Return Toolcrib's own files, which no grant opens, even one that names them."""
    return _add_real_paths(str(settings.home / name) for name in (settings.config_file.name, ".state", ".cache"))


def build_path_grants(permissions: Iterable[ResolvedPermission], settings: Settings, project: Path) -> list[PathGrant]:
    return [
        _build_path_grant(permission, settings, project)
        for permission in permissions
        if permission.kind in (PermissionKind.READ, PermissionKind.WRITE)
    ]


def build_path_policy(permissions: Iterable[ResolvedPermission], settings: Settings, project: Path) -> PathPolicy:
    """Return the policy that a sandbox with `permissions` would apply."""
    return PathPolicy(build_path_grants(permissions, settings, project), [], CREDENTIAL_GLOBS)


def _build_path_grant(permission: ResolvedPermission, settings: Settings, project: Path) -> PathGrant:
    root = permission.target
    is_writable = permission.kind == PermissionKind.WRITE
    base_directories = {root, os.path.realpath(project), os.path.realpath(os.path.expanduser("~"))}
    linked_credentials = _add_real_paths(
        path for directory in (*base_directories, str(settings.home)) for path in _find_linked_credentials(directory)
    )
    read_only_paths = []
    if is_writable:
        # With a grant on `x/.git` itself, `.git/hooks` is found only relative to the parent directory `x`.
        configuration_paths = _list_configuration_paths({*base_directories, os.path.dirname(root)})
        read_only_paths = _add_real_paths([*configuration_paths, str(settings.home)])
    return PathGrant(
        root=root,
        is_writable=is_writable,
        denied_paths=[*_filter_beneath(linked_credentials, root), *list_private_paths(settings)],
        read_only_paths=_filter_beneath(read_only_paths, root),
    )


def _filter_beneath(paths: list[str], root: str) -> list[str]:
    return [path for path in paths if path != root and is_within(path, root)]


def _list_configuration_paths(directories: set[str]) -> set[str]:
    """Return git's and the MCP clients' configuration paths, for the user and for each of `directories`."""
    client_paths = list_protected_paths()
    names = (*_READ_ONLY_NAMES, *client_paths.project_paths)
    return {*client_paths.user_paths, *(os.path.join(directory, name) for directory in directories for name in names)}


def _find_linked_credentials(directory: str) -> Iterator[str]:
    """Yield the credential files in `directory` that are behind a symlink, whose targets may have any name."""
    for link in (entry for entry in _list_entries(directory) if entry.is_symlink()):
        if not os.path.isdir(link):
            if is_credential_file(link.path):
                yield link.path
            continue
        # The link is a directory, such as `.ssh`, so expand the patterns that start with its name.
        for pattern in CREDENTIAL_FILE_PATTERNS:
            if pattern.startswith(f"{link.name}/"):
                yield from filter(is_credential_file, map(str, Path(directory).glob(pattern)))


def _add_real_paths(paths: Iterable[str]) -> list[str]:
    """Return each of `paths` both as it is and with its symlinks resolved."""
    return sorted({form for path in paths for form in (path, os.path.realpath(path))})


def _list_entries(directory: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(directory))
    except OSError:
        return []


def list_executable_paths(grant: PathGrant) -> list[str]:
    """Return the directories and programs that exist under `grant` now and contain no denied path.

    The supervisor can open files for a command, but only a Landlock rule can let it execute one.
    """
    root, denied_paths = grant["root"], grant["denied_paths"]
    if os.path.isdir(root):
        # `chmod +x` does not change the directory's modification time, so a listing is cached for at most a second.
        cache_version = (os.stat(root).st_mtime_ns, int(time.monotonic()))
        return _list_executable_children(root, tuple(denied_paths), cache_version)
    return list(subtract_paths(root, denied_paths)) if os.access(root, os.X_OK) else []


@lru_cache(maxsize=64)
def _list_executable_children(root: str, denied_paths: tuple[str, ...], cache_version: tuple[int, int]) -> list[str]:
    """Cache `_find_executable_children`. `cache_version` is only a part of the cache key."""
    return list(_find_executable_children(root, denied_paths))


def _find_executable_children(directory: str, denied_paths: Sequence[str]) -> Iterator[str]:
    if any(is_within(directory, path) for path in denied_paths):
        return
    for entry in _list_entries(directory):
        if entry.is_dir(follow_symlinks=False):
            yield from subtract_paths(entry.path, denied_paths)
        elif entry.is_file(follow_symlinks=False) and os.access(entry.path, os.X_OK) and entry.path not in denied_paths:
            yield entry.path


def subtract_paths(path: str, denied_paths: Sequence[str]) -> Iterator[str]:
    """Yield `path`, or if it overlaps one of `denied_paths`, the directories and programs in it that do not."""
    if any(is_within(denied, path) or is_within(path, denied) for denied in denied_paths):
        yield from _find_executable_children(path, denied_paths)
    else:
        yield path
