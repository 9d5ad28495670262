"""Divides the search index into numbered sections: a private and a public one for each item type.

Each section is searched separately, so the size of one does not slow a search of another.
"""

from toolcrib.items.models import ITEM_TYPES
from toolcrib.registry.store.database import SqlSession

SECTIONS = range(2 * len(ITEM_TYPES))


def get_section(item_type: str, is_public: bool) -> int:
    return 2 * ITEM_TYPES.index(item_type) + int(is_public)


def list_searchable_sections(session: SqlSession, item_type: str | None, *, include_private: bool) -> list[int]:
    """Return the sections for `item_type`, or for all types if it is None, that are not empty."""
    item_types = [item_type] if item_type else ITEM_TYPES
    visibilities = (True, False) if include_private else (True,)
    sections = [get_section(name, is_public) for name in item_types for is_public in visibilities]
    # Each subquery returns its own section only if that has a document. Asking for the minimum of a column makes
    # PostgreSQL use its index.
    subqueries = [f"(SELECT min(section) FROM documents WHERE section >= {section})" for section in sections]
    [occupied_sections] = session.execute_sql(f"SELECT {', '.join(subqueries)}")
    return sorted(set(sections) & set(occupied_sections))
