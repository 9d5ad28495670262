"""Creates and verifies the signature line of a bundle. It does no I/O.

The signed message is the start of the line itself: the format version, the id, the digest and the time. The digest
covers the id, the item type and every file, so any change to those makes the item `modified`. A valid signature does
not mean that its signer is trusted: `SignerTrust` decides that.
"""

import re
from enum import StrEnum, auto
from functools import lru_cache
from typing import NamedTuple

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from toolcrib.formatting import format_timestamp
from toolcrib.items.models import ItemBundle
from toolcrib.json_types import JsonObject
from toolcrib.trust import sshsig

NAMESPACE = "toolcrib"
_SIGNATURE_LINE = re.compile(
    r"(?P<message>toolcrib:signed:v1 id=\S+ sha256=(?P<hash>\w{64}) time=(?P<time>\S+)) sig=(?P<signature>\S+)"
)


class SignatureState(StrEnum):
    """Whether a signature line matches its bundle, regardless of who signed it."""

    SIGNED = auto()
    UNSIGNED = auto()
    MODIFIED = auto()


class TrustStatus(StrEnum):
    """The `status` of an item in a reply. Only a verified tool runs."""

    VERIFIED = auto()
    UNSIGNED = auto()
    MODIFIED = auto()
    UNTRUSTED = auto()
    BLOCKED = auto()
    # The item does not parse.
    INVALID = auto()


class ItemSignature(NamedTuple):
    hash: str
    timestamp: str
    # The fingerprint of `public_key`.
    signer: str
    public_key: str

    def to_dict(self) -> JsonObject:
        return {"hash": self.hash, "timestamp": self.timestamp, "signer": self.signer}


class Verification(NamedTuple):
    state: SignatureState
    # None unless `state` is `SIGNED`.
    signature: ItemSignature | None


def sign_bundle(bundle: ItemBundle, key: Ed25519PrivateKey) -> str:
    """Return the text of the signature line for `bundle`."""
    message = f"toolcrib:signed:v1 id={bundle.id} sha256={bundle.digest} time={format_timestamp()}"
    return f"{message} sig={sshsig.sign_message(key, NAMESPACE, message.encode())}"


@lru_cache(maxsize=1024)
def read_signature(line: str | None) -> ItemSignature | None:
    """Return the fields of `line` if it is correctly signed. Its digest is not compared with any bundle."""
    match = _SIGNATURE_LINE.fullmatch(line or "")
    if match is None:
        return None
    public_key = sshsig.verify_message(match["signature"], NAMESPACE, match["message"].encode())
    if public_key is None:
        return None
    return ItemSignature(match["hash"], match["time"], sshsig.compute_fingerprint(public_key), public_key)


def verify_bundle(bundle: ItemBundle, line: str | None) -> Verification:
    if line is None:
        return Verification(SignatureState.UNSIGNED, None)
    signature = read_signature(line)
    if signature and signature.hash == bundle.digest:
        return Verification(SignatureState.SIGNED, signature)
    return Verification(SignatureState.MODIFIED, None)
