"""Converts a registry's matches to documents that the local search ranks.

The registry is not trusted for an item's status: that is derived here from the signature line.
"""

import base64
from contextlib import suppress
from functools import cache

import msgspec
import numpy as np

from toolcrib.errors import CribError, ErrorCode
from toolcrib.items.models import ID_PATTERN
from toolcrib.items.tool_manifest import ToolType
from toolcrib.registry.schemas import Match, Registry
from toolcrib.search.document import ExternalDocument, SearchDocument, Vectors
from toolcrib.search.embedder import Embedder, get_embedder
from toolcrib.search.payload import ItemPayload, NotePassage
from toolcrib.search.replies import ItemSummary
from toolcrib.search.vectors import dequantize_vectors
from toolcrib.settings import Settings
from toolcrib.trust.signatures import SignatureState, read_signature


class _MatchDetails(msgspec.Struct):
    """The fields of `Match.hit` that a reply may show. Any others are dropped."""

    description: str
    tool_type: str = ""
    layer: str = ""
    parameters: dict[str, str] | None = None
    heading: str = ""
    passage: str = ""


def fetch_candidates(
    settings: Settings, registry: Registry, query: str, item_type: str | None, limit: int
) -> list[ExternalDocument]:
    embedder = get_embedder(settings)
    model_fingerprint, dimension_count = "", 0
    # Without a model, the candidates are ranked by their words only.
    with suppress(CribError):
        if embedder and embedder.ensure_ready():
            dimension_count = _get_dimension_count(embedder, embedder.get_fingerprint())
            model_fingerprint = embedder.get_fingerprint()
    matches = registry.search_items(query, item_type, limit, model_fingerprint)
    try:
        return [
            ExternalDocument(_build_document(match, index), _decode_vectors(match, dimension_count))
            for index, match in enumerate(matches)
            if _is_eligible(match, query)
        ]
    except ValueError as error:
        message = f"{registry.url} sent malformed search results"
        raise CribError(ErrorCode.UNAVAILABLE, message, "tell its administrator") from error


@cache
def _get_dimension_count(embedder: Embedder, model_fingerprint: str) -> int:
    """Return the length of the model's vectors. `model_fingerprint` is only part of the cache key."""
    return int(embedder.embed_texts(["size"]).shape[1])


def _is_eligible(match: Match, query: str) -> bool:
    """Return True if `match` may be shown. As in the local search, a runtime is shown only if `query` asks for one."""
    if not ID_PATTERN.fullmatch(match.id):
        return False
    return match.group != ToolType.RUNTIME or ToolType.RUNTIME in query.lower() or query.strip() == match.id


def _build_document(match: Match, index: int) -> SearchDocument:
    details = msgspec.convert(match.hit, _MatchDetails)
    summary = ItemSummary(
        id=match.id,
        item_type=match.item_type,
        description=details.description,
        source="registry",
        version=match.version,
        tool_type=details.tool_type or None,
        layer=details.layer or None,
        parameters=details.parameters,
    )
    signature = read_signature(match.signature)
    payload = ItemPayload(
        summary=summary,
        owner=f"registry:{match.item_type}",
        signature_state=SignatureState.SIGNED if signature else SignatureState.MODIFIED,
        signature=signature,
        passage=NotePassage(text=details.passage, heading=details.heading) if details.passage else None,
    )
    key = f"{payload.owner}#{match.id}#{index}"
    return SearchDocument(key, match.id, match.text, match.detail, tuple(match.phrases), match.group, payload=payload)


def _decode_vectors(match: Match, dimension_count: int) -> Vectors | None:
    data = base64.b64decode(match.vectors)
    if not data or not dimension_count:
        return None
    return dequantize_vectors(np.frombuffer(data, np.int8).reshape(-1, dimension_count))
