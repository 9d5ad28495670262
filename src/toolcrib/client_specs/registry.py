"""The list of supported MCP clients. Each client's module is imported on first use."""

import os
from collections.abc import Mapping
from functools import lru_cache
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from toolcrib.client_specs.spec import ClientSpec

# Each name registers the module of the same name in this package, with `_` for `-`.
CLIENT_NAMES: tuple[str, ...] = (
    "claude-code",
    "claude-desktop",
    "cursor",
    "vscode",
    "codex",
    "gemini",
    "windsurf",
    "opencode",
)


class ProtectedPaths(NamedTuple):
    """The clients' configuration paths. Code that can write one of them can make a client run any command."""

    # Relative to a project directory.
    project_paths: frozenset[str]
    user_paths: frozenset[str]


def get_client_spec(name: str) -> ClientSpec:
    spec: ClientSpec = import_module(f"toolcrib.client_specs.{name.replace('-', '_')}").SPEC
    return spec


@lru_cache(maxsize=1)
def list_client_specs() -> tuple[ClientSpec, ...]:
    return tuple(map(get_client_spec, CLIENT_NAMES))


@lru_cache(maxsize=1)
def list_relocating_variables() -> tuple[str, ...]:
    """Return the names of the environment variables that move the configuration of any client."""
    return tuple(dict.fromkeys(name for spec in list_client_specs() for name in spec.relocating_variables))


def list_protected_paths() -> ProtectedPaths:
    """Return the paths that the sandbox keeps read-only."""
    return _compute_protected_paths(os.path.expanduser("~"), tuple(map(os.environ.get, list_relocating_variables())))


@lru_cache(maxsize=1)
def _compute_protected_paths(home: str, variable_values: tuple[str | None, ...]) -> ProtectedPaths:
    """Collect the paths of every client. `home` and `variable_values` are unused, except as the cache key."""
    # A client that is started without the relocating variables reads the default paths.
    environments: list[Mapping[str, str]] = [os.environ, {}]
    all_paths = [spec.get_paths(environment) for spec in list_client_specs() for environment in environments]
    return ProtectedPaths(
        frozenset(name for paths in all_paths for name in (*paths.project_files, *paths.project_settings)),
        frozenset(str(path) for paths in all_paths for path in (*paths.user_files, *paths.user_settings)),
    )
