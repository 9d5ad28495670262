"""Selects and reads the Markdown files that may be ingested. No other code turns a path into a memory."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import truncate_text
from toolcrib.items.layout import is_ignored_name
from toolcrib.items.models import ItemBundle

MARKDOWN_SUFFIXES = (".md", ".markdown", ".mdx")
_MAX_FILE_MIB = 1
_MAX_FILE_BYTES = _MAX_FILE_MIB * 2**20
_MAX_FILES = 5000
# `.ai` holds layers that the caller may have no permission to read.
_EXCLUDED_NAMES = (".ai", "node_modules")


class MarkdownSources:
    """The Markdown files of one project. It caches the ignore files, so create one for each ingestion."""

    def __init__(self, project: Path, toolcrib_home: Path) -> None:
        if Path.home().resolve().is_relative_to(project):
            message = f"{project} contains your whole home directory, so nothing is ingested from it"
            hint = "start Toolcrib in a project's own directory, or with `--project DIR`"
            raise CribError(ErrorCode.DENIED, message, hint)
        self._project = project
        self._toolcrib_home = toolcrib_home
        self._repository_root = next(
            (directory for directory in (project, *project.parents) if (directory / ".git").exists()), project
        )
        self._ignore_spec_by_directory: dict[Path, GitIgnoreSpec] = {}

    def resolve_path(self, requested_path: str | Path) -> Path:
        """Return the real path, which need not exist. Raise `denied` if it is outside the project."""
        # `realpath` raises for a NUL character. With a substitute, the path is reported as missing.
        expanded_path = os.path.expanduser(str(requested_path).replace("\0", "?"))
        path = Path(os.path.realpath(self._project / expanded_path))
        if not path.is_relative_to(self._project):
            message = f"{truncate_text(str(requested_path))} leads out of the project {self._project}"
            hint = "give a path inside it, such as `docs`; copy other files in first"
            raise CribError(ErrorCode.DENIED, message, hint)
        return path

    def get_source_name(self, path: Path) -> str:
        """Return `path` relative to the project, as valid Unicode."""
        return path.relative_to(self._project).as_posix().encode(errors="backslashreplace").decode()

    def find_exclusion_reason(self, path: Path) -> str | None:
        """Return why `path` or a directory above it in the project is excluded, or None if none is."""
        for ancestor in (*reversed(path.parents), path):
            if self._project in ancestor.parents and (reason := self._find_direct_exclusion_reason(ancestor)):
                return reason
        return None

    def list_files(self, path: Path, failures: dict[str, str]) -> list[Path]:
        """Return the Markdown files at or under `path`. Add a directory that cannot be listed to `failures`."""
        if self.find_exclusion_reason(path) or not path.exists():
            return []
        candidates: Iterable[Path] = self._walk_directory(path, failures) if path.is_dir() else [path]
        files: list[Path] = []
        for file in candidates:
            if file.suffix.lower() in MARKDOWN_SUFFIXES and not self._find_direct_exclusion_reason(file):
                files.append(file)
            if len(files) > _MAX_FILES:
                message = f"{self.get_source_name(path)} holds more than {_MAX_FILES} Markdown files"
                raise CribError(ErrorCode.LIMIT, message, "ingest one of its subdirectories at a time")
        # A symlink to another of these files, as CLAUDE.md often is, would only duplicate it.
        regular_paths = {str(file) for file in files if not file.is_symlink()}
        return sorted(
            file for file in files if str(file) in regular_paths or os.path.realpath(file) not in regular_paths
        )

    def read_file(self, file: Path) -> str:
        """Return the text of `file`. A symlink is followed only to a file that could itself be ingested."""
        target = self.resolve_path(file)
        if target.suffix.lower() not in MARKDOWN_SUFFIXES or self.find_exclusion_reason(target) or not target.is_file():
            message = "this is not a plain Markdown file that may be ingested"
            raise CribError(ErrorCode.DENIED, message, "replace it with a regular Markdown file")
        with target.open("rb") as stream:
            data = stream.read(_MAX_FILE_BYTES + 1)
        if len(data) > _MAX_FILE_BYTES:
            raise CribError(ErrorCode.LIMIT, f"this file is over {_MAX_FILE_MIB} MiB", "split it")
        name = self.get_source_name(file)
        # The bundle is only a way to decode the bytes as an item's file is decoded.
        text = ItemBundle(name, "knowledge", name, {name: data}).read_text()
        if "\0" in text:
            raise CribError(ErrorCode.INVALID, "this is not UTF-8 text; save it as UTF-8", "save it as UTF-8")
        return text

    def _walk_directory(self, root: Path, failures: dict[str, str]) -> Iterator[Path]:
        def record_failure(error: OSError) -> None:
            failures[self.get_source_name(Path(error.filename))] = str(error.strerror)

        for directory, subdirectory_names, file_names in os.walk(root, onerror=record_failure):
            subdirectory_names[:] = [
                name for name in subdirectory_names if not self._find_direct_exclusion_reason(Path(directory, name))
            ]
            yield from (Path(directory, name) for name in file_names)

    def _find_direct_exclusion_reason(self, path: Path) -> str | None:
        """Return why `path` itself is excluded, regardless of whether a directory above it is."""
        if path.name.lower() in _EXCLUDED_NAMES or is_ignored_name(path.name) or path == self._toolcrib_home:
            return f"{path.name} is never ingested"
        trailing_slash = "/" if os.path.isdir(path) else ""
        # As in git, the nearest ignore file with a matching pattern decides.
        for directory in path.parents:
            if not directory.is_relative_to(self._repository_root):
                break
            relative_path = path.relative_to(directory).as_posix() + trailing_slash
            # `include` is True for an ignore pattern, False for a `!` pattern, and None if no pattern matches.
            is_ignored = self._get_ignore_spec(directory).check_file(relative_path).include
            if is_ignored is not None:
                return f"git ignores {self.get_source_name(path)}" if is_ignored else None
        return None

    def _get_ignore_spec(self, directory: Path) -> GitIgnoreSpec:
        if directory not in self._ignore_spec_by_directory:
            files = [directory / ".gitignore"]
            if directory == self._repository_root:
                config_home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
                files = [config_home / "git/ignore", directory / ".git/info/exclude", *files]
            texts = [file.read_text("utf-8-sig", "replace") for file in files if os.path.isfile(file)]
            patterns = [line for text in texts for line in text.splitlines() if _is_valid_pattern(line)]
            self._ignore_spec_by_directory[directory] = GitIgnoreSpec.from_lines(patterns)
        return self._ignore_spec_by_directory[directory]


def _is_valid_pattern(line: str) -> bool:
    """Return False for a line that git skips, but for which `pathspec` would reject the whole file."""
    try:
        GitIgnoreSpec.from_lines([line])
    except ValueError:
        return False
    return True
