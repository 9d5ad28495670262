"""Reads items from a local directory, or from a temporary checkout of a git repository."""

import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, cast

from msgspec.structs import replace

from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import truncate_text
from toolcrib.items.disk import read_bundle
from toolcrib.items.models import Item, ItemBundle, ItemLocation
from toolcrib.items.parsing.parser import parse_item
from toolcrib.items.rendering import render_bundle
from toolcrib.items.signature_line import detach_signature, ensure_final_newline
from toolcrib.registry.git import check_out_repository, find_checkout_root, is_git_url, remove_url_credentials
from toolcrib.registry.lock_file import ItemKey, LockEntry, compute_content_digest
from toolcrib.registry.origins.base import FetchedItem, ItemOrigin
from toolcrib.registry.origins.discovery import discover_items
from toolcrib.registry.packages import parse_signed_item
from toolcrib.registry.schemas import ItemType
from toolcrib.registry.secret_scan import reject_private_files
from toolcrib.trust.approvals import ApprovalStore
from toolcrib.trust.decisions import ApprovalKind, ApprovalRequest

_MAX_VERSION_LENGTH = 100
_MAX_IDS_IN_HINT = 50


class DirectorySource(NamedTuple):
    # The value of `source` in the lock file.
    kind: Literal["git", "folder"]
    # A git URL, or a path that is absolute or relative to the project.
    location: str
    # An empty `ref` is the default branch. A `commit` takes precedence over it.
    ref: str = ""
    commit: str = ""


class DirectoryOrigin(ItemOrigin):
    """One directory or repository. Nothing is read until one is requested. The caller must call `close`.

    The user's approvals of kind `source` record which content came from here.
    """

    def __init__(self, approvals: ApprovalStore, project: Path, project_key: str, source: DirectorySource) -> None:
        self._approvals = approvals
        self._project_key = project_key
        self._source = source
        # Set to the fetched commit when the repository is checked out.
        self._commit = source.commit
        self._temporary_directory = tempfile.TemporaryDirectory(prefix="toolcrib-")
        self._local_path = (project / source.location).resolve()
        if source.kind == "git":
            self.name = remove_url_credentials(source.location)
        else:
            self.name = _format_portable_path(self._local_path, project)

    def fetch_all_items(self, selection: Sequence[str], space_directory: Path) -> tuple[list[FetchedItem], list[str]]:
        """Return the items to install into `space_directory`, and a warning for each one that is skipped.

        `selection` has ids or paths. If it is empty, every usable item is returned.
        """
        locations = [location for name in selection for location in self._find_locations(name, None)]
        # An item that is already in the space would lose its real origin in the lock file.
        locations = [
            location
            for location in locations or self._locations
            if not Path(location.path).is_relative_to(space_directory)
        ]
        copies_by_key: defaultdict[ItemKey, list[FetchedItem]] = defaultdict(list)
        warnings = []
        for location in locations:
            try:
                copies_by_key[location.id, location.item_type].append(self._read_item(location))
            except CribError as error:
                if selection or len(locations) == 1:
                    raise
                warnings.append(f"skipped {self._get_relative_path(location)}: {error.message}")
        fetched_items = []
        for copies in copies_by_key.values():
            if _count_distinct_digests(copies) == 1:
                fetched_items.append(copies[0])
            elif copies:
                paths = " and ".join(copy.source_path for copy in copies)
                warnings.append(f"skipped {paths}, which differ and have one id; choose with `--only PATH`")
        if not fetched_items:
            message = "\n  ".join([f"{self.name} holds nothing to install", *warnings])
            hint = "an item is a directory with SKILL.md or tool.yaml, or a file under .ai/"
            raise CribError(ErrorCode.NOT_FOUND, message, hint)
        return fetched_items, warnings

    def fetch_item(self, item_id: str, item_type: str | None, version_range: str | None = None) -> FetchedItem:
        """Return the item, or raise. A directory has only one version of it, so `version_range` is ignored."""
        copies = [self._read_item(location) for location in self._find_locations(item_id, item_type)]
        if _count_distinct_digests(copies) > 1:
            message = f"{self.name} holds several items named {item_id}"
            raise CribError(ErrorCode.INVALID, message, "install with `--only PATH`")
        return copies[0]

    def fetch_locked_item(self, entry: LockEntry) -> FetchedItem:
        """Return the item with the content that `entry` pins, or raise `modified`."""
        for location in self._find_locations(entry.id, entry.item_type):
            fetched = self._read_item(location)
            assert fetched.lock_entry is not None
            if fetched.lock_entry.digest == entry.digest or entry.matches_bundle(fetched.item.bundle):
                return fetched
        hint = "review what changed there, then take it with `toolcrib sync --upgrade`"
        raise CribError(ErrorCode.MODIFIED, f"{entry.id} in {self.name} is not what the lock file pins", hint)

    def find_latest_entry(self, entry: LockEntry) -> LockEntry | None:
        """Return the entry that an upgrade of `entry` would write. Raise only if the whole origin is unreadable."""
        if any((location.id, location.item_type) == entry.key for location in self._locations):
            with suppress(CribError):
                return self.fetch_item(entry.id, entry.item_type).lock_entry
        return None

    def has_supplied(self, unsigned_bundle: ItemBundle) -> bool:
        return self._approvals.is_approved(self._build_request([compute_content_digest(unsigned_bundle)]))

    def is_source_of(self, installed_bundle: ItemBundle, entry: LockEntry | None) -> bool:
        copies = []
        for location in self._find_locations(installed_bundle.id, installed_bundle.item_type):
            with suppress(CribError):
                copies.append(self._read_item(location))
        # The lock file records no path inside a source, so it cannot tell several items with one id apart.
        if _count_distinct_digests(copies) > 1:
            return False
        if entry and entry.source == self._source.kind and _is_same_origin(entry.origin, self.name):
            return True
        return self.has_supplied(installed_bundle)

    def describe_source(self, fetched: FetchedItem) -> str:
        return self.name if fetched.source_path == "." else f"{self.name} ({fetched.source_path})"

    def build_fetch_request(self) -> ApprovalRequest:
        """Return the request to read this origin because a lock file names it. An earlier install from it covers it."""
        return self._build_request([], "be read or fetched, as the project's lock file asks")

    def build_adoption_request(self, items: list[Item]) -> ApprovalRequest:
        description = f"supply {_join_ids(items)}; these are unsigned, and will be signed as your own"
        text = "\n".join(f"##### {item.id}\n{render_bundle(item.bundle)}" for item in items)
        bindings = []
        for item in items:
            bindings += [compute_content_digest(item.bundle), f"sign {item.bundle.digest}"]
        return self._build_request(bindings, description, text)

    def record_supplied_items(self, items: list[Item]) -> None:
        digests = [compute_content_digest(item.bundle) for item in items]
        request = self._build_request(digests, f"supply {_join_ids(items)}")
        if items and not self._approvals.is_approved(request):
            self._approvals.approve_request(request)

    def close(self) -> None:
        self._temporary_directory.cleanup()

    def _build_request(self, bindings: list[str], description: str = "", text: str = "") -> ApprovalRequest:
        """Return a `source` request for this origin, with the binding `fetch` and `bindings`.

        `fetch` permits reading the origin. A bare digest records that this content came from here. `sign <digest>`
        permits signing that unsigned content with the user's key.
        """
        request = ApprovalRequest(
            ApprovalKind.SOURCE,
            self.name,
            self._project_key,
            bindings=("fetch", *sorted(bindings)),
            descriptions=(description,),
            text=text,
            is_promptable=False,
        )
        if self._approvals.is_approved(request):
            return request
        # A new approval includes the earlier ones, because a fresh clone requests the items of all installs at once.
        records = self._approvals.list_records([self._project_key], self.name, approved=True, kind=ApprovalKind.SOURCE)
        earlier_bindings = {binding for record in records for binding in record.request.bindings}
        return replace(request, bindings=tuple(sorted(earlier_bindings.union(request.bindings))))

    @cached_property
    def _root(self) -> Path:
        if self._source.kind == "git":
            # If the whole repository is one item, its id is the directory's name, so use the repository's name.
            root = Path(self._temporary_directory.name).resolve() / _get_repository_name(self._source.location)
            self._commit = check_out_repository(self._source.location, self._commit or self._source.ref, root)
            return root
        if not self._local_path.is_dir():
            hint = "a git URL starts with https:// or git@, and `toolcrib create ID FILE` takes a single file"
            raise CribError(ErrorCode.NOT_FOUND, f"{self._local_path} is not a directory", hint)
        return self._local_path

    @cached_property
    def _locations(self) -> list[ItemLocation]:
        return discover_items(self._root)

    def _find_locations(self, id_or_path: str, item_type: str | None) -> list[ItemLocation]:
        """Return at least one location, or raise `not_found`."""
        candidates = [location for location in self._locations if item_type in (None, location.item_type)]
        name = os.path.normpath(id_or_path)
        if matches := [location for location in candidates if name in (location.id, self._get_relative_path(location))]:
            return matches
        available_ids = sorted({location.id for location in candidates})[:_MAX_IDS_IN_HINT]
        hint = f"it has: {', '.join(available_ids) or 'nothing'}"
        raise CribError(ErrorCode.NOT_FOUND, f"{self.name} has no {item_type or 'item'} named {id_or_path}", hint)

    def _read_item(self, location: ItemLocation) -> FetchedItem:
        relative_path = self._get_relative_path(location)
        if not Path(location.path).resolve().is_relative_to(self._root) or os.path.islink(location.path):
            raise CribError(ErrorCode.INVALID, f"{relative_path} is a link", "put the item itself there")
        bundle = read_bundle(location.path, location.item_type)
        if self._source.kind == "folder":
            reject_private_files(bundle, location.path)
        is_unsigned = detach_signature(bundle).line is None
        if is_unsigned:
            bundle = ensure_final_newline(bundle)
            item = parse_item(bundle)
        else:
            item, _ = parse_signed_item(bundle)
        entry = LockEntry(
            id=item.id,
            item_type=cast("ItemType", item.item_type),
            version=truncate_text(item.version, _MAX_VERSION_LENGTH),
            digest=compute_content_digest(item.bundle) if is_unsigned else item.bundle.digest,
            source=self._source.kind,
            origin=self.name.removeprefix("./"),
            constraint=self._source.ref,
            commit=self._commit,
            is_adopted=is_unsigned,
        )
        return FetchedItem(item, bundle, location.category, entry, relative_path)

    def _get_relative_path(self, location: ItemLocation) -> str:
        return os.path.relpath(location.path, self._root)


def _count_distinct_digests(copies: Iterable[FetchedItem]) -> int:
    return len({copy.item.bundle.digest for copy in copies})


def _join_ids(items: Iterable[Item]) -> str:
    return ", ".join(item.id for item in items)


def _is_same_origin(first: str, second: str) -> bool:
    return _normalize_origin(first) == _normalize_origin(second)


def _normalize_origin(origin: str) -> str:
    """Map the HTTPS and SSH URLs of one repository, with or without `.git`, to one string."""
    if not is_git_url(origin):
        return origin.removeprefix("./")
    # Remove the scheme and the user: `https://host/team/repo` and `git@host:team/repo` both give `host/team/repo`.
    address = re.sub(r"^(?:\w+://)?(?:[^/@]*@)?", "", origin)
    if "://" not in origin:
        address = address.replace(":", "/", 1)
    return address.rstrip("/").removesuffix(".git")


def _get_repository_name(url: str) -> str:
    last_segment = url.rstrip("/").replace(":", "/").rpartition("/")[2]
    return truncate_text(last_segment.removesuffix(".git").strip(".")) or "repository"


def _format_portable_path(path: Path, project: Path) -> str:
    """Make a path inside the checkout relative, so that the lock file and the grants file work in every clone."""
    if not path.is_relative_to(find_checkout_root(project)):
        return str(path)
    relative_path = os.path.relpath(path, project)
    return relative_path if relative_path.partition("/")[0] in (".", "..") else f"./{relative_path}"
