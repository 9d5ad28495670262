"""Links a project's skills into the directories where clients look for them."""

import os
from pathlib import Path

from toolcrib.catalog.catalog import ItemCatalog
from toolcrib.errors import CribError, ErrorCode
from toolcrib.items.models import ItemLocation
from toolcrib.trust.signers import SignerTrust

_CLIENT_SKILL_DIRECTORIES = (".claude/skills", ".agents/skills")


class SkillLinker:
    def __init__(self, project: Path, catalog: ItemCatalog, signers: SignerTrust) -> None:
        self._project = project
        self._catalog = catalog
        self._signers = signers

    def remove_stale_links(self) -> None:
        """Remove the links to skills of the project that are deleted or blocked."""
        skill_paths = self._list_skill_paths()
        for directory_name in _CLIENT_SKILL_DIRECTORIES:
            directory = (self._project / directory_name).resolve()
            if not self._is_writable_directory(directory) or not directory.is_dir():
                continue
            for link in filter(Path.is_symlink, directory.iterdir()):
                target = Path(os.path.normpath(directory / link.readlink()))
                if target.is_relative_to(self._project / ".ai/directives") and target not in skill_paths:
                    link.unlink()

    def create_links(self) -> tuple[list[str], list[str]]:
        """Link each skill that has no link yet. Return the paths of the new links, and warnings."""
        skill_paths = self._list_skill_paths()
        created_links, warnings = [], []
        for directory_name in _CLIENT_SKILL_DIRECTORIES:
            directory = (self._project / directory_name).resolve()
            if not self._is_writable_directory(directory):
                warnings.append(f"{directory_name} is a link to {directory}, so no skill was linked there")
                continue
            for skill_path in skill_paths:
                link = directory / skill_path.name
                if not os.path.lexists(link):
                    directory.mkdir(parents=True, exist_ok=True)
                    link.symlink_to(os.path.relpath(skill_path, directory))
                    created_links.append(f"{directory_name}/{skill_path.name}")
                elif link.resolve() != skill_path:
                    warnings.append(f"{directory_name}/{skill_path.name} already exists, and was not replaced")
        return created_links, warnings

    def _is_writable_directory(self, resolved_path: Path) -> bool:
        """Return True if links may be created in `resolved_path`: it is inside the project, and outside `.ai/`.

        A project is untrusted input, so its client directory may be a symbolic link to anywhere.
        """
        return resolved_path.is_relative_to(self._project) and not resolved_path.is_relative_to(self._project / ".ai")

    def _list_skill_paths(self) -> list[Path]:
        return sorted(
            Path(location.path)
            for location in self._catalog.list_locations(item_type="directive", space="project")
            if not location.is_client_skill
            and os.path.isdir(location.path)
            and not os.path.islink(location.path)
            and not self._is_blocked(location)
        )

    def _is_blocked(self, location: ItemLocation) -> bool:
        try:
            error = self._signers.get_block_error(self._catalog.read_item(location, cache=False))
        except CribError:
            return False
        return error is not None and error.code == ErrorCode.BLOCKED
