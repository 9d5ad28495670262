"""The registry's HTTP operations.

The OpenAPI description is generated from this module: a function's name is its operation id, its parameter names are
those on the wire, and its docstring describes it.
"""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Depends, Path, Query, Request, Security
from fastapi.security import HTTPBearer

from toolcrib.items.models import ID_PATTERN
from toolcrib.registry.schemas import (
    DEFAULT_TOKEN_DAYS,
    MAX_QUERY_LENGTH,
    MAX_TOKEN_DAYS,
    AccessLevel,
    Failure,
    ItemType,
    Listing,
    Match,
    Member,
    Package,
    Release,
    SignedRoster,
    Token,
)
from toolcrib.registry.server.limits import PUBLISH_PATH
from toolcrib.registry.store.identity import Identity
from toolcrib.registry.store.members import MEMBER_NAME_REGEX
from toolcrib.registry.store.store import RegistryStore
from toolcrib.version import VERSION

HEALTH_PATH = "/health"
ROSTER_PATH = "/v1/roster"
_ITEM_PATH = "/v1/items/{item_id}/{item_type}"
_VERSION_OPTIONS: dict[str, Any] = {
    "pattern": r"^[0-9A-Za-z.+-]{1,200}$",
    "description": "An exact version, such as 1.0.0",
}
# For the operations that also accept a request without a token, and then return only public items.
_ANONYMOUS_OPTIONS: dict[str, Any] = {"tags": ["items"], "openapi_extra": {"security": [{}]}}
_BEARER_SCHEME = HTTPBearer(scheme_name="token", description="A member's token", auto_error=False)


async def _get_store(request: Request) -> RegistryStore:
    store: RegistryStore = request.app.state.store
    return store


async def _get_identity(request: Request, _: Annotated[object, Security(_BEARER_SCHEME)]) -> Identity:
    # The middleware has verified the token. `Security` only adds the scheme to the OpenAPI description.
    identity: Identity = request.state.identity
    return identity


StoreDependency = Annotated[RegistryStore, Depends(_get_store)]
IdentityDependency = Annotated[Identity, Depends(_get_identity)]
ItemId = Annotated[str, Path(pattern=f"^{ID_PATTERN.pattern}$", description="The item's id")]
ExactVersion = Annotated[str, Path(**_VERSION_OPTIONS)]
MemberName = Annotated[str, Path(pattern=MEMBER_NAME_REGEX, description="The member's name")]
TokenDays = Annotated[float, Body(gt=0, le=MAX_TOKEN_DAYS, description="How long the token lasts")]

router = APIRouter(
    responses={status: {"model": Failure, "description": "An error"} for status in ("4XX", "5XX")},
    generate_unique_id_function=lambda route: route.name,
)


@router.get(HEALTH_PATH, tags=["service"])
def health(store: StoreDependency) -> dict[str, str]:
    """Check that the registry is up and can reach its database."""
    store.check_connection()
    return {"status": "ok", "version": VERSION}


@router.get("/v1/search", **_ANONYMOUS_OPTIONS)
def search_items(
    store: StoreDependency,
    identity: IdentityDependency,
    query: Annotated[
        str, Query(min_length=1, max_length=MAX_QUERY_LENGTH, description="What you need, in plain words")
    ],
    item_type: ItemType | None = None,
    limit: Annotated[
        int, Query(ge=1, le=100, description="The number of hits that the client will show. More are returned")
    ] = 5,
    model: Annotated[str, Query(max_length=500, description="Send the vectors too, if this model computed them")] = "",
) -> list[Match]:
    """Find candidates among the published items, by name, meaning and keyword."""
    return store.index.search_items(query, item_type, limit, model, include_private=bool(identity.member))


@router.post(PUBLISH_PATH, status_code=201, tags=["items"])
def publish_item(store: StoreDependency, identity: IdentityDependency, package: Package, request: Request) -> Release:
    """Publish a version of an item, which a member has signed."""
    request.app.state.size_limits.check_package_size(package)
    release = store.items.publish_package(identity, package)
    store.index.vectors.embed_in_background()
    return release


@router.get("/v1/items/{item_id}", **_ANONYMOUS_OPTIONS)
def list_versions(store: StoreDependency, identity: IdentityDependency, item_id: ItemId) -> list[Listing]:
    """List the published versions and the owners of each item that has this id."""
    return store.items.get_listings(identity, item_id)


@router.get(_ITEM_PATH + "/versions/{version}", **_ANONYMOUS_OPTIONS)
def download_item(
    store: StoreDependency,
    identity: IdentityDependency,
    item_id: ItemId,
    item_type: ItemType,
    version: ExactVersion,
    digest: Annotated[str, Query(max_length=64, description="The digest that pins a withdrawn version")] = "",
) -> Package:
    """Download the files of one version of an item."""
    return store.items.download_package(identity, item_id, item_type, version, digest)


@router.delete(_ITEM_PATH, tags=["items"])
def withdraw_item(
    store: StoreDependency,
    identity: IdentityDependency,
    item_id: ItemId,
    item_type: ItemType,
    version: Annotated[str | None, Query(**_VERSION_OPTIONS)] = None,
) -> list[Release]:
    """Withdraw one version, or all, from search and from new installs. Lock files that pin it keep working."""
    return store.items.withdraw_versions(identity, item_id, item_type, version)


@router.put(_ITEM_PATH + "/versions/{version}/block", tags=["administration"])
def block_version(
    store: StoreDependency,
    identity: IdentityDependency,
    item_id: ItemId,
    item_type: ItemType,
    version: ExactVersion,
    reason: Annotated[str, Body(embed=True, pattern=r"^[^\x00-\x1f]{1,500}$")],
) -> Release:
    """Block a harmful version, even where it is installed or locked."""
    return store.items.block_version(identity, item_id, item_type, version, reason)


@router.delete(_ITEM_PATH + "/versions/{version}/block", tags=["administration"])
def unblock_version(
    store: StoreDependency, identity: IdentityDependency, item_id: ItemId, item_type: ItemType, version: ExactVersion
) -> Release:
    """Publish a blocked or withdrawn version again."""
    return store.items.unblock_version(identity, item_id, item_type, version)


@router.put(_ITEM_PATH + "/visibility", tags=["administration"])
def set_visibility(
    store: StoreDependency,
    identity: IdentityDependency,
    item_id: ItemId,
    item_type: ItemType,
    public: Annotated[bool, Body(embed=True)],
) -> Listing:
    """Make an item public, or private to the registry's members."""
    return store.items.set_visibility(identity, item_id, item_type, is_public=public)


@router.put(_ITEM_PATH + "/owners/{member}", tags=["administration"])
def add_owner(
    store: StoreDependency,
    identity: IdentityDependency,
    item_id: ItemId,
    item_type: ItemType,
    member: MemberName,
    sole: Annotated[bool, Query(description="Transfer the name, removing its other owners")] = False,
) -> Listing:
    """Let a member publish under an item's name."""
    return store.items.add_owner(identity, item_id, item_type, member, replace_owners=sole)


@router.delete(_ITEM_PATH + "/owners/{member}", tags=["administration"])
def remove_owner(
    store: StoreDependency, identity: IdentityDependency, item_id: ItemId, item_type: ItemType, member: MemberName
) -> Listing:
    """Stop a member from publishing under an item's name."""
    return store.items.remove_owner(identity, item_id, item_type, member)


@router.get("/v1/me", tags=["members"])
def who_am_i(identity: IdentityDependency) -> dict[str, str]:
    """Show whose token this is, and its rights."""
    identity.require_member()
    return {"member": identity.member, "rights": identity.access_level}


@router.post("/v1/me/keys", tags=["members"])
def add_key(
    store: StoreDependency, identity: IdentityDependency, proof: Annotated[str, Body(embed=True, max_length=1000)]
) -> dict[str, str]:
    """Add a signing key to your own membership. The proof is its signature of your token's SHA-256."""
    return {"signer": store.members.add_key(identity, proof)}


@router.get(ROSTER_PATH, tags=["members"])
def get_roster(store: StoreDependency, identity: IdentityDependency) -> SignedRoster:
    """Get the signed list of members' keys and of blocked versions. An expired token works until it is revoked."""
    return store.members.sign_roster(identity)


@router.get("/v1/members", tags=["members"])
def list_members(store: StoreDependency, identity: IdentityDependency) -> list[Member]:
    """List the registry's members."""
    return store.members.list_members(identity)


@router.put("/v1/members/{member}", status_code=204, tags=["administration"])
def add_member(
    store: StoreDependency, identity: IdentityDependency, member: MemberName, admin: bool | None = None
) -> None:
    """Add a member, or change whether they are an administrator."""
    store.members.add_member(identity, member, is_admin=admin)


@router.delete("/v1/members/{member}", status_code=204, tags=["administration"])
def remove_member(store: StoreDependency, identity: IdentityDependency, member: MemberName) -> None:
    """Remove a member. What they have published keeps working, and what they sign later does not."""
    store.members.remove_member(identity, member)


@router.get("/v1/tokens", tags=["members"])
def list_tokens(store: StoreDependency, identity: IdentityDependency) -> list[Token]:
    """List your tokens or, for an administrator, everyone's."""
    return store.tokens.list_tokens(identity)


@router.post("/v1/tokens", status_code=201, tags=["members"])
def create_token(
    store: StoreDependency,
    identity: IdentityDependency,
    rights: Annotated[AccessLevel, Body()],
    member: Annotated[str | None, Body(pattern=MEMBER_NAME_REGEX, description="By default, yourself")] = None,
    days: TokenDays = DEFAULT_TOKEN_DAYS,
) -> Token:
    """Create a token. Its secret is shown only now."""
    return store.tokens.create_token(identity, member or identity.member, rights, days)


@router.delete("/v1/tokens/{token_id}", status_code=204, tags=["members"])
def revoke_token(
    store: StoreDependency, identity: IdentityDependency, token_id: Annotated[str, Path(pattern=r"^[0-9a-f]{12}$")]
) -> None:
    """Revoke a token."""
    store.tokens.revoke_token(identity, token_id)
