"""Decides whether a registry's roster accepts a signature or rejects it. It does no I/O.

A roster is the registry's signed list of its members' keys and of the versions that it blocks.

- A block applies to a digest, so the same bytes stay blocked if they are signed again.
- A former member's key is valid only for the digests that were already published with it, because its owner can put
  any time in a signature.
"""

from typing import Literal

import msgspec

from toolcrib.errors import CribError, ErrorCode
from toolcrib.registry.schemas import ROSTER_NAMESPACE, Roster, SignedRoster
from toolcrib.trust import sshsig
from toolcrib.trust.decisions import USER_WIDE, ApprovalKind, ApprovalRequest
from toolcrib.trust.signatures import ItemSignature

# True accepts a signature, an error rejects it, and None means that its signer is unknown.
type RosterVerdict = Literal[True] | CribError | None


class CachedRoster(msgspec.Struct, frozen=True):
    """A roster with a valid signature. `signer` is the fingerprint of the key that made it."""

    url: str
    signer: str
    roster: Roster

    @property
    def trust_request(self) -> ApprovalRequest:
        """The request to trust this registry's key, and so every roster that it signs."""
        description = (
            f"run tools signed by its members, in the sandbox; permissions still need grants (key {self.signer})"
        )
        return ApprovalRequest(
            ApprovalKind.REGISTRY, self.url, USER_WIDE, self.signer, descriptions=(description,), is_promptable=False
        )

    def get_block_error(self, signature: ItemSignature) -> CribError | None:
        block = self.roster.blocked.get(signature.hash)
        return build_blocked_error(*block) if block else None

    def get_signer_verdict(self, signature: ItemSignature) -> RosterVerdict:
        if signature.signer in self.roster.members:
            return True
        published_digests = self.roster.former.get(signature.signer)
        if published_digests is None:
            return None
        if signature.hash in published_digests:
            return True
        message = f"this is signed by {signature.signer}, who has left {self.url}, and was not published before then"
        return CribError(ErrorCode.UNTRUSTED, message, "have a member review it and sign it with `toolcrib update`")


def build_blocked_error(item_id: str, version: str, reason: str) -> CribError:
    message = f"{item_id} {version} was blocked by the registry's administrator: {reason}"
    hint = f"take another version with `toolcrib install {item_id}`, or delete it"
    return CribError(ErrorCode.BLOCKED, message, hint)


def verify_roster(url: str, signed_roster: SignedRoster) -> CachedRoster:
    """Verify the signature and decode the roster. Whether its key is trusted is not checked here."""
    public_key = sshsig.verify_message(signed_roster.signature, ROSTER_NAMESPACE, signed_roster.roster.encode())
    if public_key is None:
        message = f"the member list of {url} has an invalid signature"
        raise CribError(ErrorCode.UNTRUSTED, message, "tell its administrator")
    try:
        roster = msgspec.json.decode(signed_roster.roster, type=Roster)
    except msgspec.DecodeError as error:
        message = f"the member list of {url} cannot be read"
        raise CribError(ErrorCode.UNSUPPORTED, message, "upgrade Toolcrib") from error
    return CachedRoster(url, sshsig.compute_fingerprint(public_key), roster)
