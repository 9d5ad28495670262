"""Replaces known secrets by `[secret NAME]`. The classifier decides which values are secrets.

Invariants:
- A value that contains no secret is returned unchanged.
- Valid JSON stays valid, also inside text, and so does base64-encoded text.
- Binary content is never edited: it is passed on or withheld whole.
- A weak secret, which could be an ordinary word or number, is masked only in a credential context, such as after
  `password=`.
"""

import base64
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec

from toolcrib.secrets.binary_content import decode_text, iter_decompressed
from toolcrib.secrets.classifier import may_be_password_option
from toolcrib.secrets.patterns import SecretPattern, compile_patterns, is_credential_context

# The prefix of the variables into which `toolcrib import` moves values that might be secret. In a result, only those
# that the classifier recognizes are masked.
IMPORTED_VALUE_PREFIX = "TOOLCRIB_VALUE_"
# A secret that is shorter than this can occur in base64 data by chance.
_MIN_UNIQUE_LENGTH = 10
_CONTEXT_LENGTH = 120
_JSON_STRING = r'"(?:[^"\\\n]++|\\.)*+"'
_JSON_SCALAR = rf"{_JSON_STRING}|-?\d[\d.eE+-]*+|true|false|null"
# A run of JSON tokens that may be one document. It ends where one document is followed by another.
_JSON_CANDIDATE = (
    rf"\A\s*+{_JSON_STRING}\s*+\Z|[\[{{](?:\s*+(?:{_JSON_SCALAR}|[\[{{,:]|[\]}}](?=\s*+[\]}},])))*+\s*+[\]}}]?"
)
# Matches a run of base64 digits. It may be wrapped, in lines whose length is a multiple of 4 from 60 to 76.
_BASE64_RUN = r"(?a)(?<![\w+/-])(?:(?:[\w+/-]{4}){15,19}+\r?\n(?=[\w+/=-]))*+[\w+/-]++={0,2}"
_KEY_SEPARATOR = re.compile(r"\s*:")
_JSON_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)


class Masker:
    """Masks the secrets among `variables`, and records in `masked_names` those that it found.

    If `is_strict(name)` is True, that variable's whole value is a secret, even where it is an ordinary word.
    """

    def __init__(self, variables: Mapping[str, str], *, is_strict: Callable[[str], bool] = lambda name: False) -> None:
        self._patterns = [
            pattern for name, value in variables.items() for pattern in compile_patterns(name, value, is_strict(name))
        ]
        # The longest goes first, because one secret may contain another.
        self._patterns.sort(key=lambda pattern: -len(pattern.secret))
        self.masked_names: set[str] = set()

    def mask(self, value: Any) -> Any:
        """Return `value` with each secret masked, at any depth."""
        return self._mask_value(value, "") if self._patterns and self._may_contain_secret(value) else value

    def mask_file(self, data: bytes) -> bytes | None:
        """Return the masked content of a file, or None if it is binary and contains a secret."""
        if not self._patterns:
            return data
        if (text := decode_text(data)) is not None:
            return self._mask_text(text, "").encode()
        return None if self._find_binary_secret(data) else data

    def format_note(self) -> str:
        return f"secrets were masked in this reply: {', '.join(sorted(self.masked_names))}"

    def _may_contain_secret(self, value: Any) -> bool:
        """Search the JSON form of `value`, which is much faster than visiting each of its elements."""
        try:
            text = msgspec.json.encode(value).decode()
        except TypeError, ValueError, RecursionError:
            return True
        # The payload of a content block has to be decoded first.
        return (
            '"blob":' in text
            or '"type":"image"' in text
            or '"type":"audio"' in text
            or bool(self._select_patterns(text))
        )

    def _mask_value(self, value: Any, context: str) -> Any:
        """Mask `value`. `context` stands for the text before it, such as `password=` for the value of that key."""
        if isinstance(value, str):
            return self._mask_text(value, context)
        if isinstance(value, dict):
            return self._mask_object(value)
        if isinstance(value, list | tuple):
            return [
                self._mask_value(element, _get_option_context(previous) or context)
                for previous, element in zip((None, *value), value, strict=False)
            ]
        if isinstance(value, msgspec.Raw):
            text = bytes(value).decode()
            masked = self._mask_json(text, context)
            return value if masked == text else msgspec.json.decode(masked)
        if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
            # Output that is parsed as JSON turns a numeric secret into a number.
            with suppress(ValueError):
                return self._mask_number(str(value), context) or value
        return value

    def _mask_object(self, value: dict[Any, Any]) -> dict[Any, Any]:
        """Mask the members of `value`. An MCP content block with a secret in its binary payload becomes a notice."""
        match value:
            case {"type": "image" | "audio" as block_type, "data": str(encoded)}:
                payload_key, replacement = "data", {"type": "text"}
            case {"uri": str(uri), "blob": str(encoded)}:
                block_type, payload_key = "resource", "blob"
                replacement = {"uri": self._mask_text(uri, ""), "mimeType": "text/plain"}
            case _:
                return self._mask_members(value)
        if (data := _decode_base64(encoded)) is None:
            return self._mask_members(value)
        if pattern := self._find_binary_secret(data):
            return replacement | {"text": f"[{block_type} withheld: it contains the secret {pattern.name}]"}
        # The payload has no secret, and is excluded from masking so that a chance match cannot corrupt it.
        return self._mask_members(value | {payload_key: ""}) | {payload_key: encoded}

    def _mask_members(self, value: dict[Any, Any]) -> dict[Any, Any]:
        masked_members = {}
        for key, member in value.items():
            # In `{"name": "password", "value": "root"}`, the member `name` is the context of the member `value`.
            name = value.get("name", key) if key == "value" else key
            masked_key = self._mask_value(key, "")
            masked_members[masked_key] = self._mask_value(member, f"{name}="[-_CONTEXT_LENGTH:])
        return masked_members

    def _mask_number(self, digits: str, context: str) -> str | None:
        """Return the label of the secret that equals `digits`, or None if there is none."""
        for pattern in self._patterns:
            if digits == pattern.secret and (not pattern.needs_context or is_credential_context(pattern, context, "")):
                self.masked_names.add(pattern.name)
                return pattern.label
        return None

    def _mask_text(self, text: str, context: str) -> str:
        if not self._select_patterns(text):
            return text
        parts, position = [], 0
        for start, end in self._find_json_spans(text):
            # `context` directly precedes only the part at position 0.
            parts.append(self._mask_plain_text(text[position:start], "" if position else context))
            parts.append(self._mask_json(text[start:end], (context + text[position:start])[-_CONTEXT_LENGTH:]))
            position = end
        return "".join([*parts, self._mask_plain_text(text[position:], "" if position else context)])

    def _select_patterns(self, text: str) -> list[SecretPattern]:
        """Return the patterns that may match `text`. Substring tests keep the common case, no match, fast."""
        unwrapped = text
        if "\n" in text or "\\" in text:
            # Line breaks and escapes can split a probe, as in wrapped base64.
            unwrapped = text.replace("\\n", "").replace("\\r", "").replace("\n", "").replace("\r", "").replace("\\", "")
        return [
            pattern
            for pattern in self._patterns
            if any(probe in text or (unwrapped is not text and probe in unwrapped) for probe in pattern.probes)
            and (not pattern.is_weak or _may_match_weak_secret(pattern, text, unwrapped))
        ]

    def _find_json_spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Yield the spans of the JSON documents in `text`, except those that are part of a longer secret."""
        secret_spans = [
            match.span()
            for pattern in self._patterns
            if pattern.has_json_syntax
            for match in re.finditer(re.escape(pattern.secret), text)
        ]
        for candidate in re.finditer(_JSON_CANDIDATE, text):
            if length := _measure_json(candidate[0].lstrip()):
                start = candidate.end() - len(candidate[0].lstrip())
                if not any(low < edge < high for low, high in secret_spans for edge in (start, start + length)):
                    yield start, start + length

    def _mask_json(self, document: str, context: str) -> str:
        """Mask each scalar in decoded form, so that no escape sequence is split and all other text is preserved."""
        tracker = _JsonContextTracker(context)

        def mask_scalar(match: re.Match[str]) -> str:
            is_string = match[0].startswith('"')
            scalar = json.loads(match[0]) if is_string else match[0]
            scalar_context = tracker.advance_to_scalar(match, scalar)
            if is_string:
                masked = self._mask_text(scalar, scalar_context)
            else:
                masked = self._mask_number(scalar, scalar_context) or scalar
            return match[0] if masked == scalar else json.dumps(masked, ensure_ascii=match[0].isascii())

        if not self._select_patterns(document):
            return document
        for pattern in self._patterns:
            # Such a secret can span several tokens, as a service account key does. It goes first, because masking one
            # of its members would hide it.
            if pattern.has_json_syntax and not pattern.needs_context and pattern.secret in document:
                self.masked_names.add(pattern.name)
                quoted = f'"{pattern.label}"'
                # The label needs quotes if the secret is a whole JSON value, and none if it is inside a string.
                options = [document.replace(pattern.secret, label) for label in (quoted, pattern.label)]
                document = next((option for option in options if _measure_json(option) == len(option)), quoted)
        return re.sub(_JSON_SCALAR, mask_scalar, document)

    def _mask_plain_text(self, text: str, context: str) -> str:
        if not (patterns := self._select_patterns(text)):
            return text
        text = self._mask_literals(text, context, patterns)
        unwrapped = text.replace("\n", "").replace("\r", "")
        if any(probe in unwrapped for pattern in patterns for probe in pattern.base64_probes):
            text = re.sub(_BASE64_RUN, lambda run: self._mask_base64(run, context, patterns), text)
        return text

    def _mask_literals(self, text: str, context: str, patterns: list[SecretPattern]) -> str:
        parts, position = [], 0
        matches = [(*span, pattern) for pattern in patterns for span in _find_literals(text, context, pattern)]
        for start, end, pattern in sorted(matches, key=lambda match: (match[0], -match[1])):
            if end > position:
                self.masked_names.add(pattern.name)
                parts += [text[position:start], pattern.label]
                position = end
        return "".join([*parts, text[position:]])

    def _mask_base64(self, match: re.Match[str], context: str, patterns: list[SecretPattern]) -> str:
        run, unwrapped = match[0], "".join(match[0].split())
        if not any(probe in unwrapped for pattern in patterns for probe in pattern.base64_probes):
            return run
        if (data := _decode_base64(unwrapped)) and (text := decode_text(data)) is not None:
            before = context + match.string[max(0, match.start() - _CONTEXT_LENGTH) : match.start()]
            # The payload of HTTP basic authentication is `user:password`, like the value of curl's `--user`.
            masked = self._mask_text(text, "--user " if before.endswith("Basic ") else before)
            return run if masked == text else _encode_base64_like(masked.encode(), run)
        # A run may start with other text, such as a URL path, which shifts the alignment of the payload.
        for shift in range(4):
            if (data := _decode_base64(unwrapped[shift:])) and (pattern := self._find_binary_secret(data)):
                return pattern.label
        return run

    def _find_binary_secret(self, data: bytes) -> SecretPattern | None:
        for content in iter_decompressed(data):
            # Dropping NUL bytes exposes the ASCII characters of UTF-16 text.
            for view in (content, content.replace(b"\0", b"")):
                for pattern in self._patterns:
                    if any(os.fsencode(probe) in view for probe in pattern.probes) and _is_in_binary(pattern, view):
                        self.masked_names.add(pattern.name)
                        return pattern
        return None


class _JsonContextTracker:
    """Derives the context of each scalar in JSON text, as `Masker._mask_value` does for decoded data."""

    def __init__(self, context: str) -> None:
        self._context = context
        # For each open array or object, the context that its elements inherit.
        self._inherited_contexts: list[str] = []
        self._previous_scalar = ""
        self._previous_end = 0
        # In `{"name": "password", "value": "root"}`, the member `name` says what `value` is.
        self._last_name_member = "value"

    def advance_to_scalar(self, match: re.Match[str], scalar: str) -> str:
        """Return the context of the next scalar, which is `match` in the text and `scalar` once decoded."""
        document = match.string
        for character in document[self._previous_end : match.start()].strip():
            if character == ":":
                key = self._last_name_member if self._previous_scalar == "value" else self._previous_scalar
                self._context = f"{key}="[-_CONTEXT_LENGTH:]
            elif character == "[":
                self._inherited_contexts.append(self._context)
            elif character == "{":
                self._inherited_contexts.append("")
                self._last_name_member = "value"
            elif character in "]}":
                self._inherited_contexts.pop()
            elif character == ",":
                self._context = _get_option_context(self._previous_scalar) or self._inherited_contexts[-1]
        self._previous_scalar, self._previous_end = scalar, match.end()
        if _KEY_SEPARATOR.match(document, match.end()):
            return ""
        if self._context == "name=":
            self._last_name_member = scalar
        return self._context


def mask_secrets(value: Any, variables: Mapping[str, str], *, masks_imported_values: bool = False) -> Any:
    """Replace each secret among `variables` by `[secret NAME]`, at any depth of `value`.

    `masks_imported_values` treats every imported value as a secret. Use it for a server's diagnostics, which often
    repeat its command line.
    """
    masker = Masker(variables, is_strict=_is_imported_value) if masks_imported_values else Masker(variables)
    return masker.mask(value)


def create_error_masker(variables: Mapping[str, str]) -> Masker:
    """Return a masker for an error, which may repeat a command line. It also masks a plain word imported after `-p`."""
    return Masker(variables, is_strict=lambda name: _is_imported_value(name) and may_be_password_option(name))


def _is_imported_value(name: str) -> bool:
    return name.startswith(IMPORTED_VALUE_PREFIX)


def _may_match_weak_secret(pattern: SecretPattern, text: str, unwrapped: str) -> bool:
    """Return False if a word occurs only at the start of longer words, as `root` does in `root_cause`."""
    if not pattern.secret.isalnum() or not pattern.secret.isascii():
        return True
    return re.search(pattern.regex, text) is not None or any(probe in unwrapped for probe in pattern.base64_probes)


def _is_in_binary(pattern: SecretPattern, data: bytes) -> bool:
    text = os.fsdecode(data)
    if not pattern.needs_context and any(len(probe) > 8 and probe in text for probe in pattern.base64_probes):
        return True
    return any(text[start:end] != pattern.label for start, end in _find_literals(text, "", pattern))


def _find_literals(text: str, context: str, pattern: SecretPattern) -> Iterator[tuple[int, int]]:
    """Yield the span of each form of the secret. Its label counts, so that masking twice changes nothing."""
    for match in re.finditer(pattern.regex, text):
        start, end = match.span()
        if match[0] == pattern.label:
            yield start, end
            continue
        before = (context + text[max(0, start - _CONTEXT_LENGTH) : start])[-_CONTEXT_LENGTH:]
        after = text[end : end + _CONTEXT_LENGTH]
        if pattern.is_weak:
            is_word = not re.search(r"\w\Z", before) and not re.match(r"\w", after)
            if (is_word and not pattern.needs_context) or is_credential_context(pattern, before, after):
                yield start, end
        elif len(match[0]) >= _MIN_UNIQUE_LENGTH or not _is_inside_base64(before, match[0], after):
            yield start, end


def _is_inside_base64(before: str, literal: str, after: str) -> bool:
    """Return True if `literal` is part of a long run that has the letter distribution of base64, not of a path."""
    alphabet = r"[A-Za-z\d+/]"
    run = "".join(re.findall(rf"\A{alphabet}+", before[::-1]) + re.findall(rf"\A{alphabet}+", after))
    is_dense = len(run) >= 32 and sum(map(str.isupper, run)) * 5 >= len(run)
    return is_dense and re.fullmatch(f"{alphabet}+", literal) is not None


def _get_option_context(previous: Any) -> str:
    """Return the context of the list element after `previous`, as in `["--password", "root"]`."""
    return f"{previous[:_CONTEXT_LENGTH]} " if isinstance(previous, str) and previous.startswith("-") else ""


def _measure_json(text: str) -> int:
    """Return the length of the JSON document that `text` starts with, or 0."""
    try:
        return _JSON_DECODER.raw_decode(text)[1]
    except ValueError, RecursionError:
        return 0


def _decode_base64(encoded: str) -> bytes | None:
    """Decode standard or URL-safe base64, with or without padding and line breaks."""
    digits = "".join(encoded.split()).rstrip("=").replace("-", "+").replace("_", "/")
    # Truncated data may end with one digit of a group, which is invalid until zero digits complete the group.
    for padded in (digits + "=" * (-len(digits) % 4), digits + "AAA"):
        with suppress(ValueError):
            return base64.b64decode(padded, validate=True)
    return None


def _encode_base64_like(data: bytes, original: str) -> str:
    """Encode `data` with the alphabet and line length of `original`."""
    encoded = base64.b64encode(data, b"-_" if re.search("[-_]", original) else None).decode()
    if line_break := re.search(r"\r?\n", original):
        width = line_break.start()
        return line_break[0].join(encoded[start : start + width] for start in range(0, len(encoded), width))
    return encoded
