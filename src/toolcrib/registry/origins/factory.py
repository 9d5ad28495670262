"""Creates the origins of one operation, and parses the source argument of `toolcrib install`."""

import os
from pathlib import Path

from toolcrib.catalog.item_store import ItemStore
from toolcrib.catalog.resolver import ItemResolver
from toolcrib.errors import CribError, ErrorCode
from toolcrib.items.models import ID_PATTERN
from toolcrib.registry.connection import RegistryConnection
from toolcrib.registry.git import is_git_url
from toolcrib.registry.origins.directory import DirectoryOrigin, DirectorySource
from toolcrib.registry.origins.registry import RegistryOrigin
from toolcrib.registry.origins.space import SpaceOrigin
from toolcrib.toolbox.calls import Caller
from toolcrib.trust.approvals import ApprovalStore
from toolcrib.trust.signers import SignerTrust


class OriginFactory:
    def __init__(
        self,
        project: Path,
        project_key: str,
        resolver: ItemResolver,
        item_store: ItemStore,
        approvals: ApprovalStore,
        signers: SignerTrust,
        connection: RegistryConnection,
    ) -> None:
        self._project = project
        self._project_key = project_key
        self._resolver = resolver
        self._item_store = item_store
        self._approvals = approvals
        self._signers = signers
        self._connection = connection

    def create_registry_origin(self) -> RegistryOrigin:
        return RegistryOrigin(self._connection, self._signers)

    def create_space_origin(self, space: str, caller: Caller) -> SpaceOrigin:
        return SpaceOrigin(self._resolver, self._item_store, space, caller)

    def create_directory_origin(self, source: DirectorySource) -> DirectoryOrigin:
        return DirectoryOrigin(self._approvals, self._project, self._project_key, source)


def parse_directory_source(source: str) -> DirectorySource | None:
    """Parse a path, or a git URL with an optional `#REF`. Return None for a registry's `ID` or `ID@VERSION`."""
    if not source.strip():
        raise CribError(ErrorCode.INVALID, "the source to install is empty", "give an id, a directory or a git URL")
    url, _, ref = source.removeprefix("git+").partition("#")
    if is_git_url(url):
        return DirectorySource("git", url, ref)
    # A bare name always means the registry, so a directory in a cloned project cannot take its place.
    if ID_PATTERN.fullmatch(source.partition("@")[0]) and "/" not in source:
        return None
    is_bare_repository = url.endswith(".git") and os.path.isfile(f"{url}/HEAD")
    if is_bare_repository:
        return DirectorySource("git", f"file://{os.path.abspath(url)}", ref)
    return DirectorySource("folder", os.path.abspath(os.path.expanduser(source)))
