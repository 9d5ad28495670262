"""Stores the files that a tool leaves in its scratch directory, and serves them later."""

import base64
import contextlib
import mimetypes
import os
import stat
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import truncate_text
from toolcrib.json_types import JsonObject
from toolcrib.runners.script import cache
from toolcrib.runners.script.config import RunSettings
from toolcrib.secrets.masking import Masker
from toolcrib.settings import Settings
from toolcrib.toolbox.calls import Reply

_CACHE_SECTION = "outputs"
_MAX_FILES_PER_CALL = 100
_MAX_STORED_CALLS = 500
_MAX_QUOTED_URI_LENGTH = 300
# The image types that clients accept, and their total size in one reply. Other files are only linked.
_INLINE_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_MAX_INLINE_IMAGE_BYTES = 3 << 20


def attach_output_files(reply: Reply, source_directory: str, settings: Settings, secrets: Mapping[str, str]) -> None:
    """Copy the files in `source_directory` to the cache and add them to `reply`.

    Secrets in a text file are masked, and a binary file that contains one is withheld.
    """
    max_bytes = settings.get_section("run", RunSettings).kept_files_mb << 20
    section = cache.create_section(settings.cache_directory, _CACHE_SECTION)
    with contextlib.ExitStack() as locks:
        store_file = partial(_store_file, section / os.urandom(16).hex(), locks)
        _add_files_to_reply(reply, source_directory, store_file, max_bytes, secrets)
        if "files" in reply:
            _evict_old_outputs(section, max_bytes)


def _add_files_to_reply(
    reply: Reply,
    source_directory: str,
    store_file: Callable[[str, bytes], JsonObject],
    max_bytes: int,
    secrets: Mapping[str, str],
) -> None:
    remaining_bytes = max_bytes
    remaining_image_bytes = _MAX_INLINE_IMAGE_BYTES
    links: list[JsonObject] = []
    blocks: list[JsonObject] = []
    dropped_names: list[str] = []
    notes = [reply["note"]] if "note" in reply else []
    for name, descriptor, size in _open_output_files(source_directory):
        if size > remaining_bytes or len(links) >= _MAX_FILES_PER_CALL:
            dropped_names.append(name)
            continue
        masker = Masker(secrets)
        data = masker.mask_file(os.pread(descriptor, size, 0))
        name = masker.mask(name)
        if masker.masked_names:
            action = "withheld" if data is None else "masked"
            notes.append(f"{name} was {action}: it contains the secret {', '.join(sorted(masker.masked_names))}")
        if data is None:
            continue
        link = store_file(name, data)
        links.append(link)
        remaining_bytes -= size
        if link["mimeType"] in _INLINE_IMAGE_TYPES and 0 < size <= remaining_image_bytes:
            remaining_image_bytes -= size
            blocks.append({"type": "image", "mimeType": link["mimeType"], "data": base64.b64encode(data).decode()})
        blocks.append({"type": "resource_link", **{key: value for key, value in link.items() if key != "path"}})
    if links:
        reply["files"] = links
        reply.blocks = blocks
    if dropped_names:
        notes.append(
            f"{len(dropped_names)} files, such as {dropped_names[0]}, were dropped: a call returns at most "
            f"{_MAX_FILES_PER_CALL} files and {max_bytes >> 20} MB; use a `write` permission"
        )
    if notes:
        reply["note"] = ". ".join(notes)


def _open_output_files(root: str) -> Iterator[tuple[str, int, int]]:
    """Yield the relative path, a descriptor and the size of each regular file under `root`.

    Hidden files are skipped, because they are programs' caches. No symlink is followed, even one created meanwhile.
    """
    for parent, directory_names, file_names, parent_descriptor in os.fwalk(root):
        directory_names[:] = sorted(
            name for name in directory_names if not name.startswith(".") and name != "__pycache__"
        )
        for name in sorted(name for name in file_names if not name.startswith(".")):
            try:
                descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent_descriptor)
            except OSError:
                continue
            try:
                if stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
                    relative_path = os.fsencode(os.path.relpath(os.path.join(parent, name), root))
                    yield relative_path.decode(errors="replace"), descriptor, status.st_size
            finally:
                os.close(descriptor)


def _store_file(directory: Path, locks: contextlib.ExitStack, name: str, data: bytes) -> JsonObject:
    """Write `data` to `directory/name` and return its entry for a reply's `files`."""
    while not cache.lock_entry(directory, locks):
        directory.mkdir(parents=True)
    file = directory / name
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(data)
    mime_type = _guess_mime_type(name)
    return {"name": name, "uri": file.as_uri(), "path": str(file), "mimeType": mime_type, "size": len(data)}


def _guess_mime_type(name: str) -> str:
    # `guess_type` takes a URL, and the slash keeps a name such as `data:x` from being parsed as one.
    mime_type, compression = mimetypes.guess_type("/" + name)
    return mime_type if mime_type and not compression else "application/octet-stream"


def _evict_old_outputs(section: Path, max_bytes: int) -> None:
    """Evict the oldest calls' files beyond `max_bytes` or `_MAX_STORED_CALLS`. The newest call's files always stay."""
    directories = cache.list_entries_newest_first(section)
    total_bytes = 0
    for index, directory in enumerate(directories):
        paths = (f"{parent}/{name}" for parent, _, names in os.walk(directory) for name in names)
        try:
            total_bytes += sum(os.lstat(path).st_size for path in paths)
        except FileNotFoundError:
            continue
        if index > 0 and (total_bytes > max_bytes or index >= _MAX_STORED_CALLS):
            cache.evict_entries(directories[index:])
            return


def read_output_file(settings: Settings, uri: str) -> tuple[bytes, str]:
    """Return the contents and the media type of a file that a call returned as `uri`. No other file is served."""
    with contextlib.suppress(OSError, ValueError):
        uri_parts = urlsplit(uri)
        file = Path(url2pathname(uri_parts.path)).resolve()
        if uri_parts.scheme == "file" and file.is_relative_to(settings.cache_directory.resolve() / _CACHE_SECTION):
            return file.read_bytes(), _guess_mime_type(file.name)
    message = f"{truncate_text(uri, _MAX_QUOTED_URI_LENGTH)} is not a file that a tool returned"
    hint = "use a link from a recent run, or run the tool again: old files are dropped"
    raise CribError(ErrorCode.NOT_FOUND, message, hint)
