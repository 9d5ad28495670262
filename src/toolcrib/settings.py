"""The user space and its settings file. No setting ever comes from a project."""

import os
import tomllib
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from toolcrib.errors import CribError, ErrorCode

SECTION_NAMES = ("code", "gateway", "projects", "registry", "replies", "rules", "run", "search", "swarm")


class SettingsSection(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A table of `config.toml`. Each feature declares its own subclass, with a default for every key."""


class Settings:
    """Locates the user space, `home`, and reads its `config.toml`."""

    def __init__(self, home: Path | None = None) -> None:
        self.home = (home or Path(os.environ.get("TOOLCRIB_HOME") or "~/.ai")).expanduser().resolve()
        self.config_file = self.home / "config.toml"
        self._cache_directory = self.home / ".cache"
        self._cache_gitignore = str(self._cache_directory / ".gitignore")
        # Of `config_file` when `_sections` were parsed. None if the file does not exist.
        self._stat_fingerprint: tuple[int, int] | None = None
        self._sections: dict[str, Any] = {}

    @cached_property
    def state_directory(self) -> Path:
        """The directory of keys, approvals, tokens, logs and databases."""
        # A command that never uses the cache must still keep an existing one out of git.
        _write_gitignore(self._cache_directory)
        return _create_private_directory(self.home / ".state")

    @property
    def cache_directory(self) -> Path:
        """The directory of the index, snapshots and environments. The user may delete it at any time."""
        return self.ensure_cache()

    def ensure_cache(self) -> Path:
        """Return the cache directory, after creating it and its `.gitignore` if they are missing."""
        if not os.access(self._cache_gitignore, os.F_OK):
            _create_private_directory(self._cache_directory)
        return self._cache_directory

    def get_section[Section: SettingsSection](self, name: str, section_type: type[Section]) -> Section:
        """Return the current content of the table `name`. It costs one `stat` while the file is unchanged."""
        try:
            file_status = os.stat(self.config_file)
            stat_fingerprint = (file_status.st_ctime_ns, file_status.st_size)
        except FileNotFoundError:
            stat_fingerprint = None
        if stat_fingerprint != self._stat_fingerprint:
            self._stat_fingerprint, self._sections = stat_fingerprint, {}
        if name not in self._sections:
            tables = self._read_tables() if stat_fingerprint else {}
            try:
                self._sections[name] = msgspec.convert(tables.get(name, {}), section_type)
            except msgspec.ValidationError as error:
                raise self._build_config_error(f"[{name}]: {error}") from error
        section: Section = self._sections[name]
        return section

    def _read_tables(self) -> dict[str, Any]:
        try:
            tables = tomllib.loads(self.config_file.read_text("utf-8-sig"))
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise self._build_config_error(str(error)) from error
        # A misspelled [rules] would otherwise disable its denials silently.
        if unknown_names := sorted(set(tables) - set(SECTION_NAMES)):
            cause = f"{', '.join(unknown_names)} is not one of the tables {', '.join(SECTION_NAMES)}"
            raise self._build_config_error(cause)
        return tables

    def _build_config_error(self, cause: str) -> CribError:
        return CribError(ErrorCode.INVALID, f"{self.config_file}: {cause}", "correct that file, which is TOML in UTF-8")


def _create_private_directory(directory: Path) -> Path:
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    _write_gitignore(directory)
    return directory


def _write_gitignore(directory: Path) -> None:
    """Keep `directory`, if it exists, out of a git repository that holds the user space."""
    file = directory / ".gitignore"
    # A write that fails or is interrupted is repeated at the next start.
    with suppress(OSError):
        if not (file.exists() and file.stat().st_size):
            file.write_text("*\n")
