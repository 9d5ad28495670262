"""The text, id and labels of a memory. In every layer, a memory is a note: an item of the type `knowledge`."""

import hashlib
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count

from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import format_timestamp, truncate_text
from toolcrib.items.models import Item
from toolcrib.items.parsing.front_matter import read_front_matter, render_front_matter
from toolcrib.items.passages import split_passages
from toolcrib.json_types import JsonObject
from toolcrib.toolbox.calls import to_json

# The id of a note from `remember` or from `ingest_markdown` is its prefix and a digest.
REMEMBERED_ID_PREFIX = "mem-"
INGESTED_ID_PREFIX = "doc-"
ID_DIGEST_LENGTH = 12
MAX_CONTENT_LENGTH = 8000
_MAX_TAGS = 50
_MAX_LABEL_LENGTH = 1000
_ISO_DATE_LENGTH = len("2026-03-14")

# Words that suggest a layer, as in "remind me to rebase" and "the build failed because of the cache".
_KEYWORDS_BY_LAYER = {
    "agent": r"\b(note to self|remind me|todo|my (plan|task|next|notes?|progress)|i am|i'm|i will|i'll|i need to)\b",
    "learned": r"\b(lesson|learn(ed|t)|turn(s|ed) out|fail(s|ed|ing)?|fix(es|ed)?|bug|broke|breaks?|crash\w*|flaky"
    r"|because|caused?|workaround|avoid|instead|mistake|gotcha|next time)\b",
}


@dataclass(frozen=True, kw_only=True)
class MemoryDraft:
    """A validated memory that is not stored yet."""

    content: str
    layer: str
    tags: list[str]
    source: str | None
    date: str | None
    agent_id: str | None

    def iter_candidate_ids(self) -> Iterator[str]:
        """Yield the ids to try, in order. They derive from the content, so concurrent repeats collide on one id."""
        for attempt in count():
            digest = compute_digest(self.layer, self.content, self.source, self.date, attempt)
            yield REMEMBERED_ID_PREFIX + digest[:ID_DIGEST_LENGTH]

    def is_duplicate_of(self, note: Item) -> bool:
        """Return True if `note` is current and has the same content. Another source or date makes another memory."""
        labels = {"layer": self.layer, "source": self.source, "date": self.date}
        if any(value is not None and value != note.metadata.get(name) for name, value in labels.items()):
            return False
        if note.metadata.get("superseded_by"):
            return False
        return compute_digest(note.body.strip()) == compute_digest(self.content)

    def render_text(self, note_id: str) -> str:
        fields = {
            "layer": self.layer,
            "tags": self.tags,
            "source": self.source,
            "date": self.date,
            "agent": self.agent_id,
        }
        return render_new_note(note_id, self.content, fields)


def normalize_content(content: str) -> str:
    """Return `content` without a BOM, CRLF line endings or surrounding space. Raise `invalid` for a bad length."""
    content = content.removeprefix("\ufeff").replace("\r\n", "\n").strip()
    if not 0 < len(content) <= MAX_CONTENT_LENGTH:
        message = f"a memory has 1 to {MAX_CONTENT_LENGTH} characters, and this has {len(content)}"
        hint = "remember one fact at a time; use `ingest_markdown` for a long document"
        raise CribError(ErrorCode.INVALID, message, hint)
    return content


def build_draft(
    content: str, layer: str, tags: Sequence[str], source: str | None, date: str | None, agent_id: str | None
) -> MemoryDraft:
    """Validate and normalize the labels of a memory."""
    unique_tags = [tag for tag in dict.fromkeys(map(str.strip, tags)) if tag]
    if len(unique_tags) > _MAX_TAGS or any(len(label) > _MAX_LABEL_LENGTH for label in (*unique_tags, source or "")):
        message = f"a memory has up to {_MAX_TAGS} tags, and a tag or a source up to {_MAX_LABEL_LENGTH} characters"
        raise CribError(ErrorCode.INVALID, message, "put the rest in `content`")
    return MemoryDraft(
        content=content,
        layer=layer,
        tags=unique_tags,
        source=source or None,
        date=_normalize_date(date) if date else None,
        agent_id=agent_id,
    )


def suggest_layer(content: str, writable_layers: Sequence[str]) -> str:
    """Return the private layer for a reminder, `learned` for a lesson and otherwise `global`, if it is writable."""
    matching_layers = [
        layer for layer, keywords in _KEYWORDS_BY_LAYER.items() if re.search(keywords, content, re.IGNORECASE)
    ]
    preferred_layers = (*matching_layers, "global", *writable_layers)
    return next((layer for layer in preferred_layers if layer in writable_layers), "global")


def compute_digest(*values: object) -> str:
    return hashlib.sha256(unicodedata.normalize("NFC", to_json(values)).encode()).hexdigest()


def render_new_note(note_id: str, body: str, fields: JsonObject) -> str:
    """Return the text of a note with the non-empty `fields`. They come first, so `body` cannot supply front matter."""
    now = datetime.now(UTC)
    metadata = {
        # The front matter key that holds a note's id.
        "zettel_id": note_id,
        **fields,
        "date": fields.get("date") or format_timestamp(now.timestamp()),
        # Microseconds order the notes that are written within one second.
        "created": now.isoformat(timespec="microseconds").replace("+00:00", "Z"),
    }
    return render_front_matter("", {name: value for name, value in metadata.items() if value}, f"{body}\n")


def render_updated_note(note: Item, fields: JsonObject) -> str:
    """Return the text of `note` with `fields` set in its front matter."""
    front_matter, body = read_front_matter(note.bundle.read_text(), note.id, note.bundle.main_file)
    return render_front_matter(front_matter.text, fields, body)


def require_single_passage(note: Item, action: str) -> None:
    """Refuse `action` on a note with several passages: they share its id, so the caller may have seen only one."""
    passages = split_passages(note.body)
    part_count = len(passages)
    if note.id.startswith(REMEMBERED_ID_PREFIX):
        # A long text from `remember` is split only for the index. It is one fact unless it has several sections.
        part_count = len({passage.heading for passage in passages})
    if part_count <= 1:
        return
    if note.id.startswith(INGESTED_ID_PREFIX):
        alternative = f"edit {note.metadata.get('source')} and run `ingest_markdown` again"
    elif note.location:
        alternative = f"edit {note.location.path} with the action `update`"
    else:
        alternative = "supersede it with the whole corrected text"
    message = f"{note.id} has {len(passages)} passages, and to {action} it would remove all of them from `recall`"
    hint = f"to change one passage, {alternative}; to {action} all of them, pass `all_passages: true`"
    raise CribError(ErrorCode.INVALID, message, hint)


def _normalize_date(text: str) -> str:
    """Return an ISO 8601 date or time in a form that sorts chronologically as text."""
    try:
        parsed = datetime.fromisoformat(text.strip())
        if parsed.tzinfo:
            return parsed.astimezone(UTC).isoformat().replace("+00:00", "Z")
    except (ValueError, OverflowError) as error:
        hint = "write it as 2026-03-14 or 2026-03-14T09:30:00Z"
        raise CribError(ErrorCode.INVALID, f"{truncate_text(text)!r} is not an ISO 8601 date", hint) from error
    has_time = len(text.strip()) > _ISO_DATE_LENGTH
    return parsed.isoformat() if has_time else parsed.date().isoformat()
