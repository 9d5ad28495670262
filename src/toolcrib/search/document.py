"""The input and output types of the index. Importing this module does not import NumPy."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

from toolcrib.search.payload import ItemPayload

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

# A matrix whose rows have unit length.
type Vectors = NDArray[np.float32]
type SearchType = Literal["vector_hybrid", "keyword"]

# The id of a note from `remember` or `ingest_markdown`, such as `mem-0123456789ab`.
_GENERATED_NAME = re.compile(r"(mem|doc)-[0-9a-f]{12}")


@dataclass(frozen=True)
class SearchDocument:
    """The unit of retrieval: a tool, a directive, or one passage of a note."""

    # Unique in an index. The usage log refers to a document by its key.
    key: str
    # The item's id. A query that contains it ranks the document first.
    name: str
    # A description or a passage.
    text: str
    # Parameters, tags or a body. It has less weight than `text`.
    detail: str = ""
    # Example queries that should find the document.
    phrases: tuple[str, ...] = ()
    # A search can be limited to some groups.
    group: str = ""
    # A source and a sortable position in it. A document's score rises with those of its neighbours in the source.
    sequence: tuple[str, str] | None = None
    # None if the document does not come from an item, as for a registered tool.
    payload: ItemPayload | None = None
    # Its order in the listing of its group. None excludes it from that listing.
    sort_key: str | None = None

    @property
    def searchable_name(self) -> str:
        """The name, or an empty string if it is generated and so has no meaning."""
        return "" if _GENERATED_NAME.fullmatch(self.name) else self.name


class ExternalDocument(NamedTuple):
    """A document that is not in the index, with its result from `embed_documents` if that is available."""

    document: SearchDocument
    vectors: Vectors | None = None


@dataclass(frozen=True)
class SearchHit:
    key: str
    name: str
    group: str
    # From 0 to 1.
    score: float
    payload: ItemPayload | None


type HitPredicate = Callable[[SearchHit], bool]


@dataclass(frozen=True)
class SearchResults:
    hits: list[SearchHit]
    search_type: SearchType
    # The keys of the hits that probably answer the query, as opposed to merely being the nearest.
    good_match_keys: frozenset[str]

    @property
    def is_weak(self) -> bool:
        return not self.good_match_keys
