"""The forms in which a known secret can occur in text, and the contexts that make a weak one a credential."""

import base64
import json
import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, quote_plus

from toolcrib.secrets.classifier import extract_secrets, is_secret_name

# A word, a short number or a very short string: ordinary results contain these too.
_WEAK_SECRET = r"(?s)[A-Za-z][a-z]{0,11}|[A-Z]{1,12}|\d{1,8}|.{1,3}"
_MAX_LABEL_NAME_LENGTH = 100
# Each `*_CONTEXT` pattern ends where the secret starts.
# Matches `password=`, `"token": "` or `--password `, and captures the name.
_NAME_CONTEXT = (
    r"""(?i)(?<![\w.-])(?:([\w.-]++)(?:[\\"'`]*+\s*+(?:=>|[=:>]|%3D)\s*+| is | (?=["'`]))|(--[\w-]++) ++)"""
    r"""[\\"'`]*+(?:(?:Bearer|Basic|Token) )?\Z"""
)
# Matches `-p`, `--user alice:`, SQL's `IDENTIFIED BY ` or `Bearer `.
_COMMAND_CONTEXT = (
    r"""(?:(?<![\w-])(?:(?<!mkdir )-p ?|(?:-u|--user)[ =][\w.-]++:)|(?i:identified by )|Bearer )["']?\Z"""
)
# The magic numbers of zip and gzip in base64. Such data must be decompressed before a secret is visible in it.
_BASE64_ARCHIVE_PREFIXES = ("UEsDB", "H4sI")
# Matches `alice:` or `alice/`, as in `alice:secret@host`.
_USERINFO_CONTEXT = r"(?:\w(?<!mailto)|//)[:/]\Z"


class Credential(str):
    """A value that is a secret because of how it is used, whatever its name and shape, such as an API's `auth`."""

    __slots__ = ()


class SecretPattern(NamedTuple):
    """The data for finding one secret in text."""

    name: str
    secret: str
    # The replacement text, `[secret NAME]`.
    label: str
    # Matches the label, and the secret as it is, URL-encoded or escaped.
    regex: str
    # Substrings for a fast test: text that has none of them contains neither the label nor any form of the secret.
    probes: tuple[str, ...]
    # Base64 data that encodes the secret contains one of these.
    base64_probes: tuple[str, ...]
    # True if the secret matches `_WEAK_SECRET`.
    is_weak: bool
    # True if the secret is masked only where `is_credential_context` is True.
    needs_context: bool
    # True if the secret contains JSON punctuation, and so may span several JSON tokens.
    has_json_syntax: bool


@lru_cache(maxsize=1024, typed=True)
def compile_patterns(name: str, value: str, strict: bool) -> tuple[SecretPattern, ...]:
    """Return a pattern for each secret in the variable `name`. With `strict`, all of `value` is a secret too."""
    stripped = value.strip()
    secrets = extract_secrets(name, value)
    if stripped and (strict or isinstance(value, Credential)):
        secrets = [stripped, *secrets]
    return tuple(_compile_pattern(name, secret, strict) for secret in dict.fromkeys(secrets) if secret)


def is_credential_context(pattern: SecretPattern, before: str, after: str) -> bool:
    """Return True if the text `before` and `after` an occurrence of the secret presents it as a credential."""
    if re.match(r"[-.]?\w", after):
        return False
    if after.startswith("@") and re.search(_USERINFO_CONTEXT, before):
        return True
    if match := re.search(_NAME_CONTEXT, before):
        name = match[1] or match[2]
        if name == pattern.name or is_secret_name(name):
            return True
    return re.search(_COMMAND_CONTEXT, before) is not None


def _compile_pattern(name: str, secret: str, strict: bool) -> SecretPattern:
    # The label must need no escaping in JSON, XML or CSV.
    name = re.sub(r"[^\w .-]", "_", name[:_MAX_LABEL_NAME_LENGTH])
    label, data = f"[secret {name}]", secret.encode(errors="surrogatepass")
    forms = {secret, json.dumps(secret)[1:-1], repr(secret)[1:-1], quote(data, safe=""), quote(data), quote_plus(data)}
    # No escaping scheme changes letters and digits, so their longest run occurs in every form.
    fragment = max(re.findall(r"[A-Za-z\d]+", secret, re.ASCII), key=len, default="")
    base64_probes = (*_build_base64_probes(data), *_BASE64_ARCHIVE_PREFIXES)
    is_weak = re.fullmatch(_WEAK_SECRET, secret) is not None
    alternatives = "|".join(map(re.escape, sorted(forms, key=len, reverse=True)))
    # A weak secret must end at a word boundary.
    boundary = r"(?!\w)" if is_weak else ""
    return SecretPattern(
        name=name,
        secret=secret,
        label=label,
        regex=rf"{re.escape(label)}|(?:{alternatives}){boundary}",
        probes=(label, *([fragment] if fragment else [*forms, "\\"]), *base64_probes),
        base64_probes=base64_probes,
        is_weak=is_weak,
        needs_context=is_weak and (not strict or len(secret) < 4),
        has_json_syntax=re.search(r'["\[\]{},]', secret) is not None,
    )


def _build_base64_probes(data: bytes) -> tuple[str, ...]:
    """Return the base64 digits that depend only on `data`, for each of its 3 alignments and in both alphabets."""
    probes = {
        encode(bytes(offset) + data).decode()[(offset * 4 + 2) // 3 : (offset + len(data)) * 4 // 3]
        for offset in range(3)
        for encode in (base64.b64encode, base64.urlsafe_b64encode)
    }
    return tuple(probe for probe in probes if len(probe) >= 4)
