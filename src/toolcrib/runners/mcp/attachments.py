"""Saves an upstream's images, audio and resources as files, because the CLI and the library show no MCP blocks."""

import base64
import mimetypes
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from toolcrib.json_types import JsonObject
from toolcrib.runners.script.output_files import attach_output_files
from toolcrib.settings import Settings
from toolcrib.toolbox.calls import Reply


def attach_blocks(reply: Reply, settings: Settings, secrets: Mapping[str, str]) -> None:
    """Add `files`, which are stored like a script's output files, and `links` to `reply`."""
    blocks = reply.blocks
    file_blocks = [block for block in blocks if block["type"] != "resource_link"]
    with TemporaryDirectory() as directory:
        for number, block in enumerate(file_blocks, 1):
            content = block["resource"] if block["type"] == "resource" else block
            file_name = f"{block['type']}-{number}{_guess_extension(content)}"
            Path(directory, file_name).write_bytes(_decode_content(content))
        attach_output_files(reply, directory, settings, secrets)
    # `attach_output_files` replaces the blocks.
    reply.blocks = blocks
    if links := [{"name": block["name"], "uri": block["uri"]} for block in blocks if block["type"] == "resource_link"]:
        reply["links"] = links


def _guess_extension(content: JsonObject) -> str:
    media_type = str(content.get("mimeType")).partition(";")[0]
    if extension := mimetypes.guess_extension(media_type, strict=False):
        return extension
    # Python knows some types only by their older names, such as audio/x-wav.
    if extension := mimetypes.guess_extension(media_type.replace("/", "/x-")):
        return extension
    return ".txt" if "text" in content else ".bin"


def _decode_content(content: JsonObject) -> bytes:
    """Return the bytes of a block's base64 `data` or `blob`, or else of its `text`."""
    encoded = content.get("data", content.get("blob"))
    try:
        # Some servers omit the base64 padding, and excess padding is ignored.
        return base64.b64decode(f"{encoded}==") if isinstance(encoded, str) else str(content["text"]).encode()
    except ValueError:
        # The tool has already run, so invalid base64 is kept as it was sent.
        return str(encoded).encode()
