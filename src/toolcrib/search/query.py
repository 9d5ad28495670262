"""Parses a query into clauses, terms, vectors and the ids that it may contain."""

import math
import re
from itertools import batched

import numpy as np

from toolcrib.formatting import truncate_text
from toolcrib.search.document import Vectors
from toolcrib.search.embedder import Embedder
from toolcrib.search.tokenizer import build_bigram_terms, extract_terms, get_name_term

_MAX_QUERY_LENGTH = 20_000
_MAX_CLAUSES = 16
_MIN_CLAUSE_TERMS = 2
# The escapes are the full-width forms of `.`, `?`, `!` and `;`.
_SENTENCE_END = r"(?<=[.?!;])\s|[\n\u3002\uff1f\uff01\uff1b]"
_CLAUSE_SEPARATOR = re.compile(
    rf"{_SENTENCE_END}|\s(?:then|and also|as well as|after that|and finally)\b|, and\s", re.IGNORECASE
)
# An optional opening backtick, and a word that may contain dots and hyphens.
_POSSIBLE_NAME = re.compile(r"(`?)(\w+(?:[.\-]+\w+)*)")
# What distinguishes `read_file`, `github.search` or `readFile` from an ordinary word.
_IDENTIFIER_SYNTAX = re.compile(r"[_.\-]|[a-z][A-Z]")
_LETTER = re.compile(r"[^\W\d_]")
_NON_LATIN_LETTER = re.compile(r"[^\W\d\x00-\u036f\u1e00-\u1eff]")


class ParsedQuery:
    """Part 0 of a query is its whole text. If it has several clauses, each is a further part."""

    def __init__(self, text: str, embedder: Embedder | None) -> None:
        self.text = truncate_text(text.strip(), _MAX_QUERY_LENGTH)
        self.parts = [self.text, *_split_clauses(self.text)]
        self.terms_by_part = [extract_terms(part) for part in self.parts]
        self.bigrams_by_part = [build_bigram_terms(terms) for terms in self.terms_by_part]
        # A column with the number of distinct terms in each part, and at least 1.
        self.term_counts = np.array([[max(len(set(terms)), 1)] for terms in self.terms_by_part])
        self.non_latin_fraction = len(_NON_LATIN_LETTER.findall(self.text)) / max(len(_LETTER.findall(self.text)), 1)

        # For each word, the term that a document with that name has.
        self.name_terms: set[int] = set()
        # The subset for words that can only be ids: those in backticks or with identifier syntax.
        self.identifier_terms: set[int] = set()
        for backtick, word in _POSSIBLE_NAME.findall(self.text):
            # A stop word has no terms, and counts as a name only in backticks.
            if backtick or extract_terms(word):
                self.name_terms.add(get_name_term(word))
                if backtick or _IDENTIFIER_SYNTAX.search(word):
                    self.identifier_terms.add(get_name_term(word))

        # A row for each part, or None in a keyword-only search.
        self.vectors: Vectors | None = None
        self.token_vectors_by_part: list[Vectors] = []
        if embedder:
            self.vectors, self.token_vectors_by_part = embedder.embed_with_tokens(self.parts)

        # The result of `UsageBooster.compute_boosts`, if the search uses a usage log.
        self.usage_boosts: dict[int, float] = {}


def _split_clauses(text: str) -> list[str]:
    """Return the clauses of `text`, joining neighbours to stay within `_MAX_CLAUSES`. Return [] if it has only one."""
    clauses = [
        clause.strip() for clause in _CLAUSE_SEPARATOR.split(text) if len(extract_terms(clause)) >= _MIN_CLAUSE_TERMS
    ]
    if len(clauses) < 2:
        return []
    batch_size = math.ceil(len(clauses) / _MAX_CLAUSES)
    return [" ".join(batch) for batch in batched(clauses, batch_size, strict=False)]
