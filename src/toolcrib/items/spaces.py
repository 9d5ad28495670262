"""Finds the project directory, and the directories in which each space stores its items."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from toolcrib.errors import CribError, ErrorCode
from toolcrib.items.layout import DIRECTORY_NAMES, FILE_SUFFIXES, MAIN_FILES, is_ignored_name
from toolcrib.items.models import ItemBundle, ItemLocation

BUILTIN_DIRECTORY = Path(__file__).parent.parent / "builtin"
_README_FILE = "README.md"
_CLIENT_SKILL_DIRECTORIES = (".agents/skills", ".claude/skills")

type DirectoryCallback = Callable[[str], None]


def find_project_directory(explicit_path: str | os.PathLike[str] | None, user_space_directory: Path) -> Path:
    """Return `explicit_path`, else the nearest ancestor with `.ai/` or `.git`, else the working directory."""
    if explicit_path is not None:
        project = Path(explicit_path).expanduser().resolve()
        if not project.is_dir():
            raise CribError(ErrorCode.NOT_FOUND, f"the project {project} is not a directory", "name one that exists")
        return project
    working_directory = Path.cwd().resolve()
    user_space_directories = (user_space_directory, (Path.home() / ".ai").resolve())
    for directory in (working_directory, *working_directory.parents):
        space_directory = directory / ".ai"
        has_project_space = space_directory.is_dir() and space_directory.resolve() not in user_space_directories
        if (directory / ".git").exists() or has_project_space:
            return directory
    return working_directory


def find_main_worktree(project: Path) -> Path:
    """If `project` is in a linked git worktree, return its counterpart in the main worktree. Else return `project`."""
    root = next((directory for directory in (project, *project.parents) if (directory / ".git").exists()), project)
    try:
        # In a linked worktree, `.git` is a file that contains `gitdir: <repository>/worktrees/<name>`.
        git_directory = (root / (root / ".git").read_text().removeprefix("gitdir:").strip()).resolve()
        # Any directory can point to a repository. Only the repository's backlink proves that it is a worktree.
        has_backlink = (git_directory / (git_directory / "gitdir").read_text().strip()).resolve() == root / ".git"
    except OSError, ValueError:
        return project
    if not has_backlink or git_directory.parent.name != "worktrees" or git_directory.is_relative_to(root):
        return project
    repository = git_directory.parent.parent
    main_root = repository.parent if repository.name == ".git" else repository
    return main_root / project.relative_to(root)


@dataclass(frozen=True)
class ItemDirectory:
    """A directory that contains the items of one type in one space. Its subdirectories are categories."""

    space: str
    item_type: str
    path: str
    # No symlink may point outside the directory `boundary`.
    # `boundary` is None for the clients' skill directories in the user's home.
    boundary: str | None
    # True for a client's own skill directory, such as `.claude/skills`.
    is_client_directory: bool = False

    def walk_items(self, path: str, on_directory: DirectoryCallback) -> Iterator[ItemLocation]:
        """Yield the items at or under `path` without reading them. Call `on_directory` before listing a directory."""
        if path != self.path:
            name = os.path.basename(path)
            if os.path.lexists(path) and not _is_excluded(name):
                category = self._get_category(os.path.dirname(path))
                yield from self._walk_entry(path, name, category, os.path.isdir(path), on_directory)
        elif not self.contains_path(path):
            # Reading this location reports the symlink, so that its items do not disappear silently.
            if os.path.exists(path):
                yield self._build_location(os.path.basename(path), "", path)
        elif not self._is_alias():
            yield from self._walk_directory(path, on_directory)

    def contains_path(self, path: str) -> bool:
        """Return True if `path` is inside `boundary` after symlinks are resolved."""
        return self.boundary is None or Path(os.path.realpath(path)).is_relative_to(self.boundary)

    def _walk_directory(self, directory: str, on_directory: DirectoryCallback) -> Iterator[ItemLocation]:
        on_directory(directory)
        category = self._get_category(directory)
        try:
            with os.scandir(directory) as listing:
                entries = [(entry.path, entry.name, entry.is_dir()) for entry in listing]
        except FileNotFoundError, NotADirectoryError:
            return
        except OSError:
            # Reading this location reports the error, so that its items do not disappear silently.
            yield self._build_location(os.path.basename(directory), category, directory)
            return
        for path, name, is_directory in entries:
            if not _is_excluded(name, is_directory):
                yield from self._walk_entry(path, name, category, is_directory, on_directory)

    def _walk_entry(
        self, path: str, name: str, category: str, is_directory: bool, on_directory: DirectoryCallback
    ) -> Iterator[ItemLocation]:
        if not is_directory:
            stem, dot, suffix = name.rpartition(".")
            if dot + suffix in FILE_SUFFIXES[self.item_type] and name != _README_FILE and not self.is_client_directory:
                yield ItemLocation(stem, self.item_type, self.space, category, path)
            return
        if self.is_client_directory and self._is_synced_skill(path):
            return
        on_directory(path)
        # A symlinked directory is never walked as a category, because it could form a cycle or leave `boundary`.
        # It counts as an item instead, so that reading it reports an error if it is not one.
        if find_main_file(path, self.item_type) or os.path.islink(path):
            yield self._build_location(name, category, path)
        else:
            yield from self._walk_directory(path, on_directory)

    def _build_location(self, item_id: str, category: str, path: str) -> ItemLocation:
        return ItemLocation(item_id, self.item_type, self.space, category, path, self.is_client_directory)

    def _is_synced_skill(self, path: str) -> bool:
        """Return True if `path` is a symlink to a directive of this space, as `toolcrib sync` creates."""
        if not os.path.islink(path):
            return False
        return Path(os.path.realpath(path)).is_relative_to(Path(self.path).parents[1] / ".ai/directives")

    def _is_alias(self) -> bool:
        """Return True if this directory is a symlink to a sibling of the same item type, as `scripts` to `tools`."""
        siblings = (os.path.join(os.path.dirname(self.path), name) for name in DIRECTORY_NAMES[self.item_type])
        return os.path.islink(self.path) and os.path.realpath(self.path) in siblings

    def _get_category(self, directory: str) -> str:
        return directory[len(self.path) + 1 :]


def find_main_file(directory: str, item_type: str) -> str | None:
    return next((name for name in MAIN_FILES[item_type] if os.path.lexists(f"{directory}/{name}")), None)


def is_discoverable(category: str, bundle: ItemBundle) -> bool:
    """Return True if `walk_items` would find `bundle` in `category`, and not mistake the category for an item."""
    directory_names = [name for name in category.split("/") if name]
    if bundle.is_directory:
        directory_names.append(bundle.entry_name)
    reserved_names = (_README_FILE, *MAIN_FILES[bundle.item_type])
    return not any(map(_is_excluded, directory_names)) and bundle.entry_name not in reserved_names


def list_item_directories(project: Path, user_space_directory: Path) -> list[ItemDirectory]:
    """Return the item directories of the project, user and built-in spaces, in that order."""
    directories = []
    if (project / ".ai").resolve() != user_space_directory:
        directories += _list_space_directories("project", project / ".ai", boundary=project / ".ai")
    if project != Path.home().resolve():
        directories += _list_client_skill_directories("project", project, boundary=str(project))
    directories += _list_space_directories("user", user_space_directory)
    directories += _list_client_skill_directories("user", Path.home(), boundary=None)
    return directories + _list_space_directories("builtin", BUILTIN_DIRECTORY)


def _list_space_directories(space: str, root: Path, boundary: Path | None = None) -> list[ItemDirectory]:
    # A user may symlink a whole item directory, for example into their dotfiles. A project may not.
    return [
        ItemDirectory(space, item_type, str(root / name), str(boundary or os.path.realpath(root / name)))
        for item_type, names in DIRECTORY_NAMES.items()
        for name in names
    ]


def _list_client_skill_directories(space: str, root: Path, boundary: str | None) -> list[ItemDirectory]:
    return [
        ItemDirectory(space, "directive", str(root / name), boundary, is_client_directory=True)
        for name in _CLIENT_SKILL_DIRECTORIES
    ]


def _is_excluded(name: str, is_directory: bool = True) -> bool:
    return name[0] == "." or (is_directory and (name == "node_modules" or is_ignored_name(name)))
