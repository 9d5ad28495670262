"""The registry's wire format. The names, fields and docstrings of its classes appear in the OpenAPI description."""

from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

ItemType = Literal["tool", "directive", "knowledge"]
ReleaseState = Literal["published", "withdrawn", "blocked"]
AccessLevel = Literal["read", "publish"]

MAX_QUERY_LENGTH = 2000
DEFAULT_TOKEN_DAYS = 90
MAX_TOKEN_DAYS = 3650
# SSHSIG namespaces, so that a signature made for one purpose is invalid for another.
ROSTER_NAMESPACE = "toolcrib-roster"
MEMBER_KEY_NAMESPACE = "toolcrib-member-key"


@dataclass(frozen=True)
class File:
    """One file. `path` is relative to the item."""

    path: str
    base64: str
    executable: bool = False


@dataclass(frozen=True)
class Package:
    """The files of one version of an item. `main` ends in the signature line, and `folder` is true for a directory."""

    id: str
    item_type: ItemType
    main: str
    files: list[File]
    folder: bool = False
    category: str = ""


@dataclass(frozen=True)
class Release:
    """A published version. `digest` is what its signature covers, and `signer` is a key's fingerprint."""

    version: str
    digest: str
    signer: str
    publisher: str
    time: str
    state: ReleaseState
    reason: str


@dataclass(frozen=True)
class Listing:
    """An item with its versions, newest first."""

    id: str
    item_type: ItemType
    public: bool
    owners: list[str]
    versions: list[Release]


@dataclass(frozen=True)
class Match:
    """An item, or a passage of one, that is a candidate for a query. `vectors` is base64 of rows of signed bytes."""

    id: str
    item_type: ItemType
    version: str
    # `text`, `detail`, `phrases` and `group` are the fields of a `SearchDocument`.
    text: str
    detail: str
    phrases: list[str]
    group: str
    # What a search reply shows about the item, such as its description and parameters.
    hit: dict[str, Any]
    signature: str
    vectors: str = ""


@dataclass(frozen=True)
class Member:
    """A user or a machine that may use the registry, with the fingerprints of its signing keys."""

    name: str
    admin: bool
    keys: list[str]


@dataclass(frozen=True)
class Token:
    """An access token. `secret` is returned only when the token is created."""

    id: str
    member: str
    rights: AccessLevel
    expires: str
    secret: str = ""


@dataclass(frozen=True)
class Roster:
    """The signers that a registry vouches for and the versions that it blocks, at the time `issued`."""

    issued: float
    # Member names by key fingerprint.
    members: dict[str, str]
    # The digests published with each key of a former member. A signature's own time could be backdated.
    former: dict[str, list[str]]
    # The id, the version and the reason, by digest.
    blocked: dict[str, tuple[str, str, str]]
    format: Literal[1] = 1


@dataclass(frozen=True)
class SignedRoster:
    """The members' keys and the blocked versions as JSON text, with the registry's SSHSIG signature of that text."""

    roster: str
    signature: str


@dataclass(frozen=True)
class Failure:
    """An error: its cause, a code for programs, and a hint with the next step."""

    error: str
    code: str
    hint: str
    details: dict[str, Any] = field(default_factory=dict)


class Registry(Protocol):
    """The operations that the embedded registry and a team's server have in common. Every method may block."""

    # Empty for the embedded registry.
    url: str

    def describe_audience(self) -> str:
        """Return who else would see a change, or an empty string if nobody would."""

    def search_items(self, query: str, item_type: str | None, limit: int, model: str) -> list[Match]:
        """Return unranked candidates. They include vectors if `model` is the fingerprint of the registry's model."""

    def get_listings(self, item_id: str) -> list[Listing]:
        """Return one listing for each item type that has `item_id`."""

    def download_package(self, item_id: str, item_type: str, version: str, digest: str) -> Package:
        """Return the files of `version`. A withdrawn version requires its `digest`."""

    def publish_package(self, package: Package) -> Release: ...

    def withdraw_versions(self, item_id: str, item_type: str, version: str | None) -> list[Release]:
        """Withdraw `version`, or all versions if it is None, and return them newest first."""

    def close(self) -> None: ...
