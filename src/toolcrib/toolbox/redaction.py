"""Produces the excerpts of arguments and results that the run log stores, without secrets."""

import re
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec

from toolcrib.secrets.classifier import find_secrets, is_secret_name, may_contain_secret_name
from toolcrib.secrets.masking import Masker

_EXCERPT_LENGTH = 500
# A truncated secret is not recognisable, so the search continues past the excerpt, to the end of a word.
_MIN_SEARCH_LENGTH = 580
_MAX_SEARCH_LENGTH = 3000
_CONTAINER_TYPES = (dict, list, tuple)
_MAX_SECRET_ARGUMENTS = 100
# Matches `"name":"value"` unless it is already masked. The closing quote is optional, as the text may be truncated.
_JSON_STRING_MEMBER = r'"([^"\\]{1,100}+)":"(?!\[secret)(?:[^"\\]++|\\.)++"?'


def find_secret_arguments(arguments: Any) -> dict[str, str]:
    """Return each scalar, at any depth of `arguments`, that is under a key such as `password`, by a unique name."""
    names_by_value: dict[str, str] = {}
    pending: list[tuple[str | None, Any]] = [(None, [arguments])]
    # A library caller can pass a structure that contains itself.
    visited: set[tuple[int, str | None]] = set()
    while pending:
        parent_name, container = pending.pop()
        if (id(container), parent_name) in visited:
            continue
        visited.add((id(container), parent_name))
        for key, value in container.items() if isinstance(container, dict) else enumerate(container):
            name = key if isinstance(key, str) and is_secret_name(key) else parent_name
            if isinstance(value, _CONTAINER_TYPES):
                pending.append((name, value))
            elif name and isinstance(value, str | int | float | Decimal) and not isinstance(value, bool):
                # `str` raises ValueError for an integer with too many digits.
                with suppress(ValueError):
                    names_by_value.setdefault(str(value), name)
    secrets: dict[str, str] = {}
    for secret, name in names_by_value.items():
        secrets[f"{name} {len(secrets) + 1}" if name in secrets else name] = secret
    return secrets


def format_excerpt(value: Any, secret_arguments: Mapping[str, str]) -> str:
    """Return the start of `value` as text, without `secret_arguments` or any secret that the classifier recognises."""
    # Masking takes time proportional to the number of secrets times the size of `value`.
    if len(secret_arguments) > _MAX_SECRET_ARGUMENTS:
        return f"(not logged: more than {_MAX_SECRET_ARGUMENTS} secret arguments)"
    try:
        if secret_arguments:
            value = Masker(secret_arguments, is_strict=lambda name: True).mask(value)
        text = value if isinstance(value, str) else _encode_masked_prefix(value)
    except TypeError, ValueError, RecursionError:
        return "(not JSON)"
    if isinstance(value, int | float | None) and len(text) <= _EXCERPT_LENGTH:
        # The classifier recognises a secret by its name or format, and a bare number has neither.
        return text
    excerpt = text[:_EXCERPT_LENGTH]
    for match in reversed(find_secrets(_get_search_window(text))):
        if match.start < _EXCERPT_LENGTH:
            excerpt = f"{excerpt[: match.start]}[secret]{excerpt[match.end :]}"
    if max(len(text), len(excerpt)) > _EXCERPT_LENGTH:
        return excerpt[:_EXCERPT_LENGTH] + "…"
    return excerpt


def _get_search_window(text: str) -> str:
    if len(text) <= _MIN_SEARCH_LENGTH:
        return text
    word_end = re.search(r'[\s"]', text[_MIN_SEARCH_LENGTH:_MAX_SEARCH_LENGTH])
    return text[: _MIN_SEARCH_LENGTH + word_end.end()] if word_end else text[:_MAX_SEARCH_LENGTH]


def _encode_masked_prefix(value: Any) -> str:
    """Return the start of the JSON for `value`, with the string under each secret name masked."""
    text = msgspec.json.encode(value)[:_MAX_SEARCH_LENGTH].decode(errors="ignore")
    if '":"' not in text or not may_contain_secret_name(text):
        return text
    return re.sub(_JSON_STRING_MEMBER, _mask_member, text)


def _mask_member(member: re.Match[str]) -> str:
    name = member[1]
    return f'"{name}":"[secret]"' if is_secret_name(name) else member[0]
