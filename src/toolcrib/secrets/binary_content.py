"""Tells text from binary content, and decompresses binary content so that it can be searched for secrets."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module

# These bound the work that a decompression bomb can cause.
_MAX_DECOMPRESSED_BYTES, _MAX_ARCHIVE_DEPTH = 128 << 20, 3
_ZIP_MAGIC = b"PK\x03\x04"
_CODEC_MODULES = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ": "lzma", b"\x28\xb5\x2f\xfd": "compression.zstd"}
# These formats store byte offsets or lengths, so an edit corrupts a file even if it is all ASCII.
_OFFSET_FORMAT_MAGIC = (b"%PDF-", b"!<arch>")


def decode_text(data: bytes) -> str | None:
    """Return `data` as UTF-8 text that is safe to edit, or None if it is binary."""
    # These control characters do not occur in text or terminal output.
    if data.startswith(_OFFSET_FORMAT_MAGIC) or re.search(rb"[\x00-\x06\x10-\x1a]", data):
        return None
    try:
        return data.decode()
    except UnicodeDecodeError:
        return None


def iter_decompressed(data: bytes) -> Iterator[bytes]:
    """Yield `data`, then the content of each zip member or compressed stream in it, recursively."""
    yield data
    remaining_bytes, pending = _MAX_DECOMPRESSED_BYTES, [(data, 1)]
    while pending:
        container, depth = pending.pop()
        for stream in _open_streams(container):
            content = b""
            # Each codec has its own exception types for corrupt input, which is searched only in its raw form.
            with suppress(Exception), stream:
                content = stream.read(remaining_bytes)
            yield content
            remaining_bytes -= len(content)
            if remaining_bytes <= 0:
                return
            if depth < _MAX_ARCHIVE_DEPTH:
                pending.append((content, depth + 1))


def _open_streams(data: bytes) -> Iterator[io.BufferedIOBase]:
    with suppress(Exception):
        if data.startswith(_ZIP_MAGIC):
            archive = import_module("zipfile").ZipFile(io.BytesIO(data))
            for member in archive.infolist():
                # An encrypted member cannot be opened, but the members after it can.
                with suppress(Exception):
                    yield archive.open(member)
        for magic, module_name in _CODEC_MODULES.items():
            if data.startswith(magic):
                yield import_module(module_name).open(io.BytesIO(data))
