"""Ed25519 signatures in OpenSSH's SSHSIG format, which `ssh-keygen -Y verify` checks."""

import base64
import hashlib
import struct

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

_MAGIC = b"SSHSIG"
_ALGORITHM = b"ssh-ed25519"
_HASH = b"sha512"
_KEY_BYTES, _SIGNATURE_BYTES = 32, 64


def sign_message(key: Ed25519PrivateKey, namespace: str, message: bytes) -> str:
    """Return the signature in base64, as it appears between OpenSSH's BEGIN and END lines."""
    signature = key.sign(_encode_signed_data(namespace, message))
    return base64.b64encode(_encode_envelope(key.public_key().public_bytes_raw(), namespace, signature)).decode()


def verify_message(signature: str, namespace: str, message: bytes) -> str | None:
    """Return the signer's public key as `ssh-ed25519 AAAA...`, or None if `signature` is not valid for `message`."""
    try:
        blob = base64.b64decode(signature, validate=True)
        # The key follows the magic, the version and a length (4 bytes each), the algorithm, and its own length.
        key_offset = len(_MAGIC) + 8 + len(_encode_ssh_strings(_ALGORITHM)) + 4
        key, raw_signature = blob[key_offset : key_offset + _KEY_BYTES], blob[-_SIGNATURE_BYTES:]
        # Every other field is fixed, so a signature has exactly one encoding.
        if base64.b64encode(_encode_envelope(key, namespace, raw_signature)).decode() != signature:
            return None
        Ed25519PublicKey.from_public_bytes(key).verify(raw_signature, _encode_signed_data(namespace, message))
    except ValueError, InvalidSignature:
        return None
    return format_public_key(key)


def format_public_key(key: bytes) -> str:
    return f"ssh-ed25519 {base64.b64encode(_encode_ssh_strings(_ALGORITHM, key)).decode()}"


def compute_fingerprint(public_key: str) -> str:
    """Return the fingerprint that `ssh-keygen -l` prints, which identifies a signer."""
    digest = hashlib.sha256(base64.b64decode(public_key.split()[1])).digest()
    return "SHA256:" + base64.b64encode(digest).decode().rstrip("=")


def _encode_envelope(key: bytes, namespace: str, signature: bytes) -> bytes:
    """Return the SSHSIG blob: magic, version 1, public key, namespace, reserved field, hash name and signature."""
    fields = _encode_ssh_strings(
        _encode_ssh_strings(_ALGORITHM, key), namespace.encode(), b"", _HASH, _encode_ssh_strings(_ALGORITHM, signature)
    )
    return _MAGIC + struct.pack(">I", 1) + fields


def _encode_signed_data(namespace: str, message: bytes) -> bytes:
    return _MAGIC + _encode_ssh_strings(namespace.encode(), b"", _HASH, hashlib.sha512(message).digest())


def _encode_ssh_strings(*parts: bytes) -> bytes:
    return b"".join(struct.pack(">I", len(part)) + part for part in parts)
