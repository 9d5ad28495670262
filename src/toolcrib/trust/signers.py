"""The user's signing key, and the trust status that follows from an item's signer."""

import os
import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Literal

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import truncate_text
from toolcrib.items.models import Item
from toolcrib.settings import Settings
from toolcrib.storage.files import acquire_file_lock, write_atomically
from toolcrib.trust import sshsig
from toolcrib.trust.approvals import ApprovalStore
from toolcrib.trust.decisions import USER_WIDE, ApprovalKind, ApprovalRequest
from toolcrib.trust.signatures import ItemSignature, TrustStatus, read_signature, verify_bundle


def build_signer_request(fingerprint: str, name: str = "") -> ApprovalRequest:
    """Return the request to trust the key with `fingerprint`. `name` is the user's label for its owner."""
    description = f"run tools signed by {name or 'this key'}, in the sandbox; their permissions still need grants"
    return ApprovalRequest(
        ApprovalKind.SIGNER, fingerprint, USER_WIDE, descriptions=(description,), label=name, is_promptable=False
    )


def resolve_signer_fingerprint(signer: Item | str) -> str:
    """Return the fingerprint for a signed item, a public key, the path of a public key, or a fingerprint."""
    if isinstance(signer, Item):
        state, signature = verify_bundle(signer.bundle, signer.signature_line)
        if signature is None:
            message = f"{signer.id} is {state}, so it has no signer"
            raise CribError(ErrorCode(state), message, "ask its author to sign it")
        return signature.signer
    # A fingerprint as `ssh-keygen -l` prints it: a SHA-256 digest in unpadded base64.
    if re.fullmatch(r"SHA256:[A-Za-z0-9+/]{43}", signer):
        return signer
    text = Path(signer).read_text("utf-8-sig", "replace") if os.path.isfile(signer) else signer
    # A public key as it appears in a `.pub` file.
    if public_key := re.search(r"ssh-ed25519 [A-Za-z0-9+/]{68}", text):
        return sshsig.compute_fingerprint(public_key[0])
    message = f"{truncate_text(signer)} is not a fingerprint, an Ed25519 key or an item"
    hint = "give what `toolcrib trust` prints on their machine, or the id of an item that they signed"
    raise CribError(ErrorCode.INVALID, message, hint)


class SignerTrust:
    """Holds the user's signing key, and decides whether the signer of an item is trusted.

    `get_registry_verdict` returns True to trust a signature, an error to reject it, or None for no verdict.
    """

    def __init__(
        self,
        settings: Settings,
        approvals: ApprovalStore,
        get_registry_verdict: Callable[[ItemSignature], Literal[True] | CribError | None],
    ) -> None:
        self._private_key_file = settings.state_directory / "signing_key"
        self._public_key_file = self._private_key_file.with_suffix(".pub")
        self._approvals = approvals
        self._get_registry_verdict = get_registry_verdict

    @cached_property
    def private_key(self) -> Ed25519PrivateKey:
        """The user's key, which is generated on first use."""
        # This module is slow to import, and only signing needs it.
        from cryptography.hazmat.primitives import serialization

        with acquire_file_lock(self._private_key_file.with_suffix(".lock")):
            if not self._private_key_file.exists():
                new_key = Ed25519PrivateKey.generate()
                key_data = new_key.private_bytes(
                    serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
                )
                write_atomically(self._private_key_file, key_data, 0o600)
                self._write_public_key(new_key)
        try:
            key = serialization.load_ssh_private_key(self._private_key_file.read_bytes(), None)
        except ValueError, TypeError:
            key = None
        if not isinstance(key, Ed25519PrivateKey):
            message = f"{self._private_key_file} is not an Ed25519 key without a passphrase"
            hint = "restore it from a backup, or remove it and signing_key.pub to get a new one"
            raise CribError(ErrorCode.INVALID, message, hint)
        return key

    @cached_property
    def public_key(self) -> str:
        """The public key in OpenSSH format. It has its own file, because loading the private key is slow."""
        is_file_current = (
            self._public_key_file.exists()
            and self._private_key_file.exists()
            and self._public_key_file.stat().st_mtime >= self._private_key_file.stat().st_mtime
        )
        if not is_file_current:
            self._write_public_key(self.private_key)
        # The algorithm and the key, without any comment.
        return " ".join(self._public_key_file.read_text().split()[:2])

    def get_item_status(self, item: Item) -> TrustStatus:
        if item.space == "builtin":
            return TrustStatus.VERIFIED
        return self.get_trust_status(*verify_bundle(item.root.bundle, item.root.signature_line))

    def has_foreign_signature(self, item: Item) -> bool:
        """Return True if `item` is signed with any key but the user's."""
        signature = read_signature(item.root.signature_line)
        return signature is not None and signature.public_key != self.public_key

    def get_trust_status(self, state: str, signature: ItemSignature | None) -> TrustStatus:
        """Return the status for a result of `verify_bundle`. Without a `signature`, the status is `state` itself."""
        if signature is None:
            return TrustStatus(state)
        verdict = self._get_registry_verdict(signature)
        if isinstance(verdict, CribError):
            return TrustStatus(verdict.code)
        is_own_key = signature.public_key == self.public_key
        if is_own_key or verdict or self._approvals.is_approved(build_signer_request(signature.signer)):
            return TrustStatus.VERIFIED
        return TrustStatus.UNTRUSTED

    def list_trusted_signers(self) -> dict[str, str]:
        """Return the user's label for each signer that they trust, by fingerprint."""
        records = self._approvals.list_records([USER_WIDE], approved=True, kind=ApprovalKind.SIGNER)
        return {record.request.subject: record.request.label for record in records}

    def get_block_error(self, item: Item) -> CribError | None:
        """Return the error with which the registry rejects the signature of `item`, if it does."""
        signature = read_signature(item.root.signature_line)
        verdict = self._get_registry_verdict(signature) if signature else None
        return verdict if isinstance(verdict, CribError) else None

    def require_unblocked(self, item: Item) -> None:
        """Raise `blocked` if the registry has blocked this version. It applies to directives and notes too."""
        error = self.get_block_error(item)
        if error and error.code == ErrorCode.BLOCKED:
            raise error

    def require_verified(self, item: Item) -> None:
        """Unless `item` is verified, raise an error whose code is its status."""
        status = self.get_item_status(item)
        if status == TrustStatus.VERIFIED:
            return
        root = item.root
        if status == TrustStatus.UNSIGNED:
            raise CribError(ErrorCode.UNSIGNED, f"{root.id} is not signed ({root.path})", _format_signing_hint(root))
        if status == TrustStatus.MODIFIED:
            message = f"{root.id} changed after it was signed ({root.path})"
            raise CribError(ErrorCode.MODIFIED, message, _format_signing_hint(root))
        if error := self.get_block_error(item):
            raise error
        signature = read_signature(root.signature_line)
        signer = signature.signer if signature else ""
        message = f"{root.id} is signed by {signer}, whom you do not trust for it"
        hint = f"if you know the signer, run `toolcrib trust {signer}`"
        raise CribError(ErrorCode.UNTRUSTED, message, hint, signer=signer)

    def _write_public_key(self, key: Ed25519PrivateKey) -> None:
        text = sshsig.format_public_key(key.public_key().public_bytes_raw())
        write_atomically(self._public_key_file, f"{text}\n".encode())


def _format_signing_hint(item: Item) -> str:
    # A skill in a client's directory is never written, so `create` signs a copy of it.
    action = "create" if item.location and item.location.is_client_skill else "update"
    command = f"toolcrib {action} {item.id}"
    mcp_call = f"action `{action}`"
    if item.item_type != "tool":
        command += f" --type {item.item_type}"
        mcp_call += f" and item_type `{item.item_type}`,"
    return f"review it, then run `{command}` (over MCP: {mcp_call} with no parameters)"
