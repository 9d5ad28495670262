"""Lists and restores the earlier versions of an item."""

from dataclasses import dataclass
from itertools import product

from toolcrib.catalog.history import MAX_VERSIONS_PER_ITEM, RETENTION_DAYS, HistoryEntry
from toolcrib.catalog.item_store import ItemStore, StoredItem
from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import format_timestamp, truncate_text
from toolcrib.items.models import ITEM_TYPES, validate_id
from toolcrib.items.rendering import escape_unprintable, render_bundle, render_diff
from toolcrib.items.signature_line import detach_signature
from toolcrib.json_types import JsonObject
from toolcrib.lifecycle.replies import ChangeReply

_MAX_DIFF_LINES = 400
_MAX_EXCERPT_LENGTH = 60
_SHORT_DIGEST_LENGTH = 12


@dataclass(frozen=True)
class ItemHistory:
    item_id: str
    item_type: str
    space: str
    # None if the item is deleted.
    current: StoredItem | None
    # The versions that differ from `current`, most recently replaced first.
    earlier_versions: list[HistoryEntry]

    def select_version(self, steps: int, digest: str | None) -> HistoryEntry:
        """Return the version with `digest`, or else number `steps`, counted from 1. Raise `not_found`."""
        self._require_versions()
        if digest is None:
            matches, selector = self.earlier_versions[steps - 1 : steps], f"at step {steps}"
        else:
            matches = [version for version in self.earlier_versions if version.digest == digest]
            selector = f"with the digest {truncate_text(digest, _SHORT_DIGEST_LENGTH)}"
        if matches:
            return matches[0]
        command = f"toolcrib restore {self.item_id} --type {self.item_type} --location {self.space} --list"
        message = f"{self.item_id} has no earlier version {selector}; it has {len(self.earlier_versions)}"
        raise CribError(ErrorCode.NOT_FOUND, message, f"`{command}` lists them")

    def describe_versions(self) -> JsonObject:
        """Return the reply of `restore --list`. Raise `not_found` if there is nothing to list."""
        self._require_versions()
        current_text = render_bundle(detach_signature(self.current.bundle)[0]) if self.current else ""
        versions = [
            _describe_version(version, steps, current_text) for steps, version in enumerate(self.earlier_versions, 1)
        ]
        return {"id": self.item_id, "item_type": self.item_type, "location": self.space, "versions": versions}

    def _require_versions(self) -> None:
        if not self.earlier_versions:
            retention = f"the last {MAX_VERSIONS_PER_ITEM} versions are kept for {RETENTION_DAYS} days"
            hint = f"check `--type` and `--location`; {retention}"
            raise CribError(ErrorCode.NOT_FOUND, f"there is no earlier version of {self.item_id}", hint)


class VersionService:
    def __init__(self, item_store: ItemStore) -> None:
        self._item_store = item_store

    def load_history(self, item_id: str, item_type: str | None = None, space: str | None = None) -> ItemHistory:
        """If several items match, return the history of the one that changed last."""
        item_types = [item_type] if item_type else ITEM_TYPES
        spaces = [space] if space else ["user", self._item_store.default_space]
        histories = {
            key: self._item_store.list_versions(validate_id(item_id), *key) for key in product(item_types, spaces)
        }
        item_type, space = max(histories, key=lambda key: histories[key][0].time if histories[key] else 0)
        location = self._item_store.find_writable_location(item_id, item_type, space)
        current = self._item_store.read_stored_item(location) if location else None
        current_digest = detach_signature(current.bundle)[0].digest if current else None
        earlier_versions = [version for version in histories[item_type, space] if version.digest != current_digest]
        return ItemHistory(item_id, item_type, space, current, earlier_versions)

    def restore_item(
        self,
        item_id: str,
        item_type: str | None = None,
        space: str | None = None,
        *,
        steps: int = 1,
        digest: str | None = None,
    ) -> ChangeReply:
        """Restore the version with `digest`, or else the one `steps` back, with its original signature."""
        history = self.load_history(item_id, item_type, space)
        version = history.select_version(steps, digest)
        current_location = history.current.location if history.current else None
        category = current_location.category if current_location else version.category
        location = self._item_store.build_location(version.bundle, history.space, category, current_location)
        self._item_store.write_item(version.bundle, location, history.current)
        return ChangeReply(
            status="restored", id=item_id, path=location.path, location=history.space, digest=version.digest
        )


def _describe_version(version: HistoryEntry, steps: int, current_text: str) -> JsonObject:
    """`diff` is the change that restoring `version` would make, and `summary` is its size and first added line."""
    diff_lines = render_diff(current_text, render_bundle(detach_signature(version.bundle)[0])).split("\n")
    added_lines = [line[1:].strip() for line in diff_lines if line.startswith("+")]
    removed_count = sum(line.startswith("-") for line in diff_lines)
    # A line that starts with `===` is a file name.
    excerpt = next((line for line in added_lines if line and not line.startswith("=== ")), "")
    summary = f"+{len(added_lines)} -{removed_count}  {escape_unprintable(truncate_text(excerpt, _MAX_EXCERPT_LENGTH))}"
    if (omitted_count := len(diff_lines) - _MAX_DIFF_LINES) > 0:
        diff_lines[_MAX_DIFF_LINES:] = [f"... and {omitted_count} more lines"]
    return {
        "steps": steps,
        "digest": version.digest,
        "time": format_timestamp(version.time),
        "summary": summary.rstrip(),
        "diff": "\n".join(diff_lines),
    }
