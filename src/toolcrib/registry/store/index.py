"""Indexes the latest published version of each item, and finds candidates for a query. The client ranks them.

A document is a searchable unit: an item, or one passage of a note. A term is the hash of a word's stem, and a posting
is a row of `terms`: one term's weight in one document. A section is the part of the index for one item type and
visibility. In SQL, `item` is the id of a row of `items`, and `name` is the item's own id.
"""

import base64
import itertools
import math
import re
from array import array
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import msgspec

from toolcrib.errors import CribError, ErrorCode
from toolcrib.items.models import ID_PATTERN, Item
from toolcrib.registry.schemas import Match
from toolcrib.registry.store.database import RegistryDatabase, Row, SqlSession
from toolcrib.registry.store.sections import get_section, list_searchable_sections
from toolcrib.search.document import SearchDocument
from toolcrib.search.item_documents import build_item_documents
from toolcrib.search.tokenizer import encode_term_weights, extract_terms
from toolcrib.settings import Settings

if TYPE_CHECKING:
    from toolcrib.registry.store.vectors import VectorTable

_MIN_CANDIDATE_COUNT = 20
_CANDIDATES_PER_HIT = 2
# Many documents may be passages of one note, so this many are read for each candidate.
_DOCUMENTS_PER_CANDIDATE = 4
_MAX_DOCUMENTS_PER_ITEM = 2
# Only a term's postings of highest weight are read, so the cost of a common word does not grow with the catalog.
_MAX_POSTINGS_PER_TERM = 200
_MAX_QUERY_TERMS = 32
_MAX_QUERY_IDS = 200
_IS_TERM_OF_ITEM = "document IN (SELECT id FROM documents WHERE item = :item)"


class RegistryIndex:
    def __init__(self, settings: Settings, database: RegistryDatabase) -> None:
        self._settings = settings
        self._database = database

    @cached_property
    def vectors(self) -> VectorTable:
        # `vectors` imports NumPy, which publishing to the embedded registry does not need.
        from toolcrib.registry.store.vectors import VectorTable

        return VectorTable(self._settings, self._database)

    def search_items(
        self, query: str, item_type: str | None, limit: int, model: str, *, include_private: bool
    ) -> list[Match]:
        """Return the matches by id, by vector and by term. They include their vectors if `model` computed them."""
        candidate_count = max(_MIN_CANDIDATE_COUNT, _CANDIDATES_PER_HIT * limit)
        document_count = _DOCUMENTS_PER_CANDIDATE * candidate_count
        with self._database.begin_read() as session:
            sections = list_searchable_sections(session, item_type, include_private=include_private)
        vector_ranking: list[int] = []
        if sections:
            # Without a working model, the ids and the terms still find candidates.
            with suppress(CribError):
                vector_ranking = self.vectors.find_nearest_documents(query, sections, document_count)
        with self._database.begin_read() as session:
            document_ids = _find_documents_by_id(session, query, sections)
            for ranking in (vector_ranking, _rank_documents_by_terms(session, query, sections, document_count)):
                document_ids += _limit_documents_per_item(session, ranking)[:candidate_count]
            rows = session.execute_sql("SELECT id, body, vectors FROM documents WHERE id IN :ids", ids=document_ids)
            include_vectors = bool(model) and session.get_setting("model") == model
        matches_by_id = {row.id: _decode_match(row, include_vectors) for row in rows}
        return [matches_by_id[row_id] for row_id in dict.fromkeys(document_ids) if row_id in matches_by_id]


def replace_item_documents(session: SqlSession, item_row: Row, item: Item | None) -> None:
    """Index `item` as the searchable version of `item_row`. None removes the row from the index."""
    session.execute_sql(f"DELETE FROM terms WHERE {_IS_TERM_OF_ITEM}", item=item_row.id)
    session.execute_sql("DELETE FROM documents WHERE item = :item", item=item_row.id)
    if item is None:
        return
    section = get_section(item_row.item_type, item_row.public)
    for document, body in _encode_documents(item):
        statement = "INSERT INTO documents (item, section, body) VALUES (:item, :section, :body) RETURNING id"
        [document_id] = session.fetch_column(statement, item=item_row.id, section=section, body=body)
        postings = [
            {"term": term, "section": section, "weight": weight, "document": document_id}
            for term, weight in get_term_weights(document).items()
        ]
        session.execute_many("INSERT INTO terms VALUES (:term, :section, :weight, :document)", postings)


def update_item_section(session: SqlSession, item_row: Row) -> None:
    """Move the documents of `item_row` to the section for its current visibility."""
    parameters = {"section": get_section(item_row.item_type, item_row.public), "item": item_row.id}
    session.execute_sql(f"UPDATE terms SET section = :section WHERE {_IS_TERM_OF_ITEM}", **parameters)
    session.execute_sql("UPDATE documents SET section = :section WHERE item = :item", **parameters)


def get_term_weights(document: SearchDocument) -> dict[int, int]:
    """Return the weight of each single-word term. The registry looks up no other terms."""
    terms_and_weights = array("I", encode_term_weights(document))
    word_terms = set(extract_terms("\n".join([document.name, document.text, document.detail, *document.phrases])))
    pairs = itertools.batched(terms_and_weights, 2, strict=True)
    return {term: weight for term, weight in pairs if term in word_terms}


def _encode_documents(item: Item) -> list[tuple[SearchDocument, str]]:
    """Return each document of `item` with its stored form, which decodes as a `Match`."""
    try:
        return [(document, _encode_match(item, document)) for document in build_item_documents(item, "")]
    except UnicodeEncodeError as error:
        raise CribError(ErrorCode.INVALID, f"the description of {item.id} is not Unicode text", "retype it") from error


def _encode_match(item: Item, document: SearchDocument) -> str:
    assert document.payload is not None
    passage = document.payload.passage
    hit = msgspec.to_builtins(document.payload.summary) | {
        "source": "registry",
        "heading": passage.heading if passage else "",
        "passage": passage.text if passage else "",
    }
    fields = {
        "id": item.id,
        "item_type": item.item_type,
        "version": item.version,
        "signature": item.signature_line,
        "text": document.text,
        "detail": document.detail,
        "phrases": document.phrases,
        "group": document.group,
        "hit": hit,
    }
    return msgspec.json.encode(fields).decode()


def _decode_match(row: Row, include_vectors: bool) -> Match:
    match = msgspec.json.decode(row.body, type=Match)
    if include_vectors and row.vectors:
        return replace(match, vectors=base64.b64encode(row.vectors).decode())
    return match


def _find_documents_by_id(session: SqlSession, query: str, sections: list[int]) -> list[int]:
    """Return the first document of each item whose id is in `query`. `parent.child` names the item `parent`."""
    item_ids = ID_PATTERN.findall(re.sub(r"\.\S+", "", query))[:_MAX_QUERY_IDS]
    statement = (
        "SELECT min(id) FROM documents "
        "WHERE item IN (SELECT id FROM items WHERE name IN :names) AND section IN :sections GROUP BY item"
    )
    return session.fetch_column(statement, names=item_ids, sections=sections)


def _rank_documents_by_terms(session: SqlSession, query: str, sections: list[int], limit: int) -> list[int]:
    terms = list(dict.fromkeys(extract_terms(query)))[:_MAX_QUERY_TERMS]
    subqueries = [
        f"SELECT * FROM (SELECT term, weight, document FROM terms WHERE term = {term:d} AND section = {section:d} "
        f"ORDER BY weight DESC LIMIT {_MAX_POSTINGS_PER_TERM}) AS postings"
        for term, section in itertools.product(terms, sections)
    ]
    if not subqueries:
        return []
    postings = session.execute_sql(" UNION ALL ".join(subqueries))
    # An inverse document frequency, estimated from the postings that were read.
    posting_counts = Counter(term for term, _, _ in postings)
    term_rarity = {term: math.log(1 + 4 * _MAX_POSTINGS_PER_TERM / count) for term, count in posting_counts.items()}
    scores: defaultdict[int, float] = defaultdict(float)
    for term, weight, document_id in postings:
        scores[document_id] += weight * term_rarity[term]
    return sorted(scores, key=scores.__getitem__, reverse=True)[:limit]


def _limit_documents_per_item(session: SqlSession, ranking: list[int]) -> list[int]:
    """Return `ranking` with only the best documents of each item, and without any that were deleted meanwhile."""
    rows = session.execute_sql("SELECT id, item FROM documents WHERE id IN :ids", ids=ranking)
    items_by_document = {row.id: row.item for row in rows}
    document_counts: Counter[int] = Counter()
    selected_ids = []
    for document_id in ranking:
        item_row_id = items_by_document.get(document_id)
        if item_row_id is not None and document_counts[item_row_id] < _MAX_DOCUMENTS_PER_ITEM:
            document_counts[item_row_id] += 1
            selected_ids.append(document_id)
    return selected_ids
