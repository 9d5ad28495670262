"""Decides which paths the grants cover. Every path argument must have its symlinks resolved."""

import os

from .globs import GlobSet

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .plan_types import CredentialGlobs, PathGrant

# Installed packages are published content, and some include test keys or an `.env` file that installers must write.
PACKAGE_DIRECTORIES = ("/node_modules/", "/site-packages/")


def is_within(path: str, directory: str) -> bool:
    """Return True if `path` is `directory` or is beneath it."""
    return path == directory or path.startswith(directory.rstrip("/") + "/")


def is_kernel_path(path: str) -> bool:
    """Return True for a file whose contents depend on who opens it, so the supervisor's privileges must not be used."""
    path += "/"
    return path.startswith(("/proc/", "/sys/", "/dev/")) and not path.startswith("/dev/shm/")


def _build_folded_prefixes(directories: list[str]) -> tuple[str, ...]:
    # Some file systems ignore case.
    return tuple(directory.casefold().rstrip("/") + "/" for directory in directories)


def _is_within_any(path: str, folded_prefixes: tuple[str, ...]) -> bool:
    return (path.casefold() + "/").startswith(folded_prefixes)


def list_protected_paths(grant: PathGrant) -> list[str]:
    """Return the paths that `grant` does not allow to be written."""
    return grant["denied_paths"] + grant["read_only_paths"]


class PathPolicy:
    def __init__(
        self, grants: list[PathGrant], owned_directories: list[str], credential_globs: CredentialGlobs
    ) -> None:
        """Nothing is protected in `owned_directories`, such as the scratch directory."""
        self.grants = grants
        self.granted_roots = {grant["root"] for grant in grants}
        self.owned_directories = owned_directories
        self._write_grants = [grant for grant in grants if grant["is_writable"]]
        self._denied_prefixes_by_grant = [(grant, _build_folded_prefixes(grant["denied_paths"])) for grant in grants]
        self._owned_prefixes = tuple(directory + "/" for directory in owned_directories)
        self._credential_patterns = GlobSet(credential_globs["patterns"])
        self._credential_exceptions = GlobSet(credential_globs["exceptions"])

    def is_credential_file(self, path: str) -> bool:
        """Return True if only a grant on `path` itself opens it. A directory named `.env` is a virtual environment."""
        return (
            self._credential_patterns.matches(path)
            and not self._credential_exceptions.matches(path)
            and not any(directory in path for directory in PACKAGE_DIRECTORIES)
            and not self.is_owned(path)
            and not os.path.isdir(path)
        )

    def is_credential_link(self, link: str, target: str) -> bool:
        """Return True if `link` has a credential file's name, and no grant names the `target` that it resolves to."""
        return target not in self.granted_roots and not self.is_owned(target) and self.is_credential_file(link)

    def is_owned(self, path: str) -> bool:
        """Return True if `path` is beneath one of `owned_directories`."""
        return path.startswith(self._owned_prefixes)

    def can_read(self, path: str) -> bool:
        roots = [
            grant["root"]
            for grant, denied_prefixes in self._denied_prefixes_by_grant
            if is_within(path, grant["root"]) and not _is_within_any(path, denied_prefixes)
        ]
        return bool(roots) and (path in roots or not self.is_credential_file(path))

    def can_write(self, path: str) -> bool:
        return self.is_owned(path) or bool(self._list_write_grants(path))

    def can_replace(self, path: str) -> bool:
        """Return True if `path` and everything beneath it can be written, as renaming or linking a directory needs."""
        if self.is_owned(path):
            return True
        folded_path = path.casefold()
        return any(
            not any(is_within(protected.casefold(), folded_path) for protected in list_protected_paths(grant))
            for grant in self._list_write_grants(path)
        )

    def can_write_file(self, path: str) -> bool:
        """Return True if `path` can be written as a file.

        A file must not take the place of a protected path's parent: one named `.git` would redirect git's hooks.
        """
        return self.can_replace(path) or self.has_exact_write_grant(path)

    def has_exact_write_grant(self, path: str) -> bool:
        return any(grant["root"] == path for grant in self._write_grants) and self.can_write(path)

    def can_create_directory(self, path: str) -> bool:
        # The ancestors of a granted path may be missing too.
        is_grant_ancestor = any(is_within(grant["root"], path) for grant in self._write_grants)
        return is_grant_ancestor or self.is_owned(path) or bool(self._list_write_grants(path, is_directory=True))

    def _list_write_grants(self, path: str, *, is_directory: bool = False) -> list[PathGrant]:
        """Return the grants that allow `path` to be written."""
        if not is_directory and self.is_credential_file(path):
            candidates = [grant for grant in self._write_grants if path == grant["root"]]
        else:
            candidates = [grant for grant in self._write_grants if is_within(path, grant["root"])]
        return [
            grant
            for grant in candidates
            if not _is_within_any(path, _build_folded_prefixes(list_protected_paths(grant)))
        ]
