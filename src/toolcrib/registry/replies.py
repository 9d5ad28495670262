"""The replies of installing, syncing, withdrawing and logging in."""

import msgspec

from toolcrib.json_types import JsonObject
from toolcrib.lifecycle.replies import ChangeReply, PendingApproval, ReplyFields


class InstalledItem(ChangeReply, kw_only=True):
    """One item of an install. Its `status` is `installed` or `unchanged`."""

    item_type: str


class CopyReply(InstalledItem, kw_only=True):
    """The reply of `load` with a `destination`."""

    dependencies: list[InstalledItem] = msgspec.field(default_factory=list, name="brought")


class WithdrawalReply(ChangeReply, kw_only=True):
    withdrawn_versions: list[str] = msgspec.field(name="withdrawn")


class InstallReply(ReplyFields):
    status: str
    # The requested items, and then their dependencies.
    items: list[InstalledItem]
    warnings: list[str]


class RestoredItem(ReplyFields):
    """An item that `sync` installed as the lock file pins it."""

    id: str
    item_type: str
    version: str
    approval: PendingApproval | None = None


class AvailableUpgrade(ReplyFields):
    id: str
    item_type: str
    version: str
    latest: str
    # True if `sync --upgrade` would install `latest`.
    in_range: bool


class SyncProblem(ReplyFields):
    """The fields of a `CribError`. `id` names the item or the origin that failed."""

    id: str
    error: str
    code: str
    hint: str
    details: JsonObject


class SyncReply(ReplyFields, kw_only=True):
    ok: bool
    locked_count: int = msgspec.field(name="locked")
    created_links: list[str] = msgspec.field(name="linked")
    installed: list[InstalledItem | RestoredItem]
    upgrades: list[AvailableUpgrade]
    warnings: list[str]
    problems: list[SyncProblem]


class SavedGrantsReply(ReplyFields):
    status: str
    path: str
    approval_count: int = msgspec.field(name="approvals")


class LoginReply(ReplyFields):
    status: str
    url: str
    member: str
    access_level: str = msgspec.field(name="rights")
    # The fingerprint of the key that signs the roster.
    registry_key: str
