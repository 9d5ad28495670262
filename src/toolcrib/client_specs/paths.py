"""The locations of a client's configuration, and the means to resolve them on this machine."""

import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple


class ClientPaths(NamedTuple):
    # The files that list MCP servers, preferred file first. Project paths are relative to the project directory.
    user_files: tuple[Path, ...]
    project_files: tuple[str, ...] = ()
    # Other files and directories that contain permission rules, hooks or plugins.
    user_settings: tuple[Path, ...] = ()
    project_settings: tuple[str, ...] = ()
    # A file that maps lowercase server names to keys, such as `enabled`, that override those of the server's entry.
    overrides_file: Path | None = None


class PathResolver:
    """Resolves a client's base directories. It reads only `variable_names`, so a spec must declare each variable."""

    def __init__(self, variable_names: Iterable[str], environment: Mapping[str, str]) -> None:
        self._values = {name: environment.get(name) for name in variable_names}
        self.home = Path.home()
        self.is_macos = sys.platform == "darwin"

    def resolve_variable(self, name: str, default: Path) -> Path:
        """Return the absolute path in the environment variable `name`, or `default` if it is unset or empty."""
        return Path(self._values[name] or default).absolute()

    def resolve_config_home(self) -> Path:
        return self.resolve_variable("XDG_CONFIG_HOME", self.home / ".config")

    def resolve_application_data(self) -> Path:
        """Return the directory in which desktop applications store their settings."""
        return self.home / "Library/Application Support" if self.is_macos else self.resolve_config_home()
