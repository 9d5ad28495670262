"""What the index stores with each document of an item, so that a search reads no item file.

Increase `index_store.FORMAT_VERSION` after changing these structs.
"""

from typing import Any

import msgspec

from toolcrib.search.replies import ItemSummary
from toolcrib.trust.signatures import ItemSignature, SignatureState


class NoteMetadata(msgspec.Struct, frozen=True, omit_defaults=True):
    """Values from a note's front matter. Users edit it, so each value may have any JSON type."""

    source: Any = None
    date: Any = ""
    created: Any = ""
    tags: Any = None
    agent: Any = None
    # True if the front matter has the content digest that `ingest_markdown` writes.
    is_ingested: bool = False

    @property
    def sort_key(self) -> tuple[str, str]:
        """Orders notes from oldest to newest."""
        date, created = str(self.date), str(self.created)
        # `created` refines a `date` that it starts with. Otherwise a date without a time would sort before every
        # other note of that day.
        if created.startswith(date.removesuffix("Z")):
            return created, created
        return date, created


class NotePassage(msgspec.Struct, frozen=True, omit_defaults=True):
    text: str
    heading: str
    # The number of passages in the whole note.
    passage_count: int = 1
    metadata: NoteMetadata = NoteMetadata()


class ItemPayload(msgspec.Struct, frozen=True, omit_defaults=True):
    summary: ItemSummary
    # What the document was built from, usually the item's path.
    owner: str
    # The result of `verify_bundle`, or None for an item that does not load. Trust can change while the item does not,
    # so the trust status is computed for each hit.
    signature_state: SignatureState | None
    signature: ItemSignature | None = None
    # Set if the document is a passage of a note.
    passage: NotePassage | None = None
