"""Converts between bundles and packages, and verifies what the client or the server receives.

A package is the wire form of a bundle, with each file in base64.
"""

import base64
from typing import cast

from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import truncate_text
from toolcrib.items.layout import validate_category, validate_item_size
from toolcrib.items.models import Item, ItemBundle
from toolcrib.items.parsing.parser import parse_item
from toolcrib.registry.schemas import File, ItemType, Package
from toolcrib.trust.signatures import ItemSignature, SignatureState, verify_bundle


def pack_bundle(bundle: ItemBundle, category: str) -> Package:
    """Return the package for `bundle`, which includes its signature line."""
    files = [
        File(path, base64.b64encode(content).decode(), path in bundle.executable_files)
        for path, content in bundle.files.items()
    ]
    item_type = cast("ItemType", bundle.item_type)
    return Package(bundle.id, item_type, bundle.main_file, files, bundle.is_directory, category)


def unpack_bundle(package: Package) -> ItemBundle:
    """Return the bundle in `package`. Its paths are not validated until it is parsed."""
    # Only the number of files is checked here, before any is decoded.
    validate_item_size(truncate_text(package.id), len(package.files), 0)
    validate_category(package.category)
    try:
        files = {file.path: base64.b64decode(file.base64, validate=True) for file in package.files}
    except ValueError as error:
        message = "a file of the package is not base64"
        raise CribError(ErrorCode.INVALID, message, "send it with `toolcrib publish`") from error
    executable_files = frozenset(file.path for file in package.files if file.executable)
    return ItemBundle(package.id, package.item_type, package.main, files, package.folder, executable_files)


def parse_signed_item(bundle: ItemBundle) -> tuple[Item, ItemSignature]:
    """Raise unless `bundle` is a valid item that matches its signature. Trust in the signer is not checked."""
    item = parse_item(bundle)
    state, signature = verify_bundle(item.bundle, item.signature_line)
    if signature is None:
        cause = "is not signed" if state == SignatureState.UNSIGNED else "changed after it was signed"
        hint = f"have its author review it and run `toolcrib update {item.id}`"
        raise CribError(ErrorCode(state), f"{item.id} {cause}", hint)
    return item, signature
