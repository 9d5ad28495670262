"""The one entry point that turns a bundle of any type, from any source, into a validated item."""

from dataclasses import replace

import msgspec

from toolcrib.items.layout import validate_bundle
from toolcrib.items.models import Item, ItemBundle, ItemLocation
from toolcrib.items.parsing.conflicts import check_conflicts, find_conflicts
from toolcrib.items.parsing.documents import parse_document
from toolcrib.items.parsing.tools import build_tool, parse_tool
from toolcrib.items.signature_line import detach_signature, has_matching_digest


def parse_item(stored: ItemBundle, location: ItemLocation | None = None) -> Item:
    """Parse a bundle in its stored form, which includes any signature line. Raise `invalid` for any problem."""
    validate_bundle(stored)
    bundle, signature_line = detach_signature(stored)
    # Conflict markers in content that was signed with them are intentional.
    if any(find_conflicts(stored)) and not has_matching_digest(bundle, signature_line):
        check_conflicts(stored)
    if bundle.item_type != "tool":
        item = parse_document(bundle)
    elif location and location.space == "builtin":
        # The built-in runtimes are written in YAML's JSON subset, so that running a script imports no YAML parser.
        item = build_tool(bundle.id, bundle, msgspec.json.decode(bundle.files[bundle.main_file]))
    else:
        item = parse_tool(bundle)
    return replace(item, signature_line=signature_line, location=location)
