"""Decides whether a path permission opens nothing beyond a granted one, according to the sandbox's own path policy."""

import os
import stat
from functools import lru_cache
from pathlib import Path

from toolcrib.items.tool_manifest import PermissionKind
from toolcrib.runners.sandbox.grants import CREDENTIAL_GLOBS, build_path_grants
from toolcrib.runners.sandbox.supervisor.path_policy import PathPolicy, is_within
from toolcrib.settings import Settings
from toolcrib.trust.permissions import ResolvedPermission

# The sandbox opens these only for a permission that names a path in them.
_KERNEL_DIRECTORIES = ("/proc", "/sys", "/dev")


class PathContainment:
    def __init__(self, settings: Settings, project: Path) -> None:
        self._settings = settings
        self._project = project
        home_directory = Path.home().resolve()
        # A grant on "the project" is not meant for a project that contains the whole home directory.
        self._allows_relative_paths = not home_directory.is_relative_to(project)
        # A symlink in one of these can make its target a protected path.
        self._link_directories = (str(project), str(project / ".git"), str(home_directory), str(settings.home))
        self._compare_cached_paths = lru_cache(maxsize=256)(self._compare_paths)

    def is_narrower(self, granted_binding: str, requested_binding: str) -> bool:
        """Compare two `read` bindings or two `write` bindings."""
        granted_path, requested_path = self._resolve_binding(granted_binding), self._resolve_binding(requested_binding)
        if not (granted_path and requested_path and is_within(requested_path, granted_path)):
            return False
        # Building a policy lists directories, which is too slow for every call.
        cache_version = tuple(map(_get_modification_time, (granted_path, *self._link_directories)))
        kind = PermissionKind(requested_binding.partition(" ")[0])
        file_type = _get_file_type(requested_path)
        return self._compare_cached_paths(kind, granted_path, requested_path, file_type, cache_version)

    def _resolve_binding(self, binding: str) -> str | None:
        path = binding.partition(" ")[2]
        if not path.startswith("./"):
            return path
        return os.path.normpath(f"{self._project}/{path}") if self._allows_relative_paths else None

    def _compare_paths(
        self,
        kind: PermissionKind,
        granted_path: str,
        requested_path: str,
        file_type: int | None,
        cache_version: tuple[int | None, ...],
    ) -> bool:
        """`cache_version` is only a part of the cache key."""
        # Naming a socket allows connecting to it, which a grant on its directory does not.
        if file_type not in (None, stat.S_IFREG, stat.S_IFDIR):
            return False
        if any(is_within(requested_path, directory) for directory in _KERNEL_DIRECTORIES):
            return False
        permissions = [ResolvedPermission(kind, path, path) for path in (granted_path, requested_path)]
        granted, requested = build_path_grants(permissions, self._settings, self._project)
        policy = PathPolicy([granted], [], CREDENTIAL_GLOBS)
        if kind == PermissionKind.WRITE:
            # This also fails for the parent of a protected path, such as `.git`, which naming would make replaceable.
            return policy.can_replace(requested_path)
        closed_paths = {path for path in granted["denied_paths"] if is_within(path, requested_path)}
        return policy.can_read(requested_path) and closed_paths.issubset(requested["denied_paths"])


def _get_modification_time(path: str) -> int | None:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return None


def _get_file_type(path: str) -> int | None:
    try:
        return stat.S_IFMT(os.stat(path).st_mode)
    except OSError:
        return None
