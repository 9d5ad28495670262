"""Scores how well a task suits each persona, with a kernel ridge regression on the personas' descriptions and examples.

Unlike a nearest-neighbour search, it learns which words distinguish the personas: "write" counts for little, because
most of them write, and "poem" for much. It has a unique solution, so the same personas always get the same scores.
"""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from toolcrib.errors import CribError
from toolcrib.search.embedder import Embedder, get_embedder
from toolcrib.search.tokenizer import extract_terms
from toolcrib.search.vectors import VectorCache, dequantize_vectors
from toolcrib.settings import Settings
from toolcrib.swarm.auction import PersonaFit
from toolcrib.swarm.persona_files import Persona

type Vectors = NDArray[np.float32]
type Scores = NDArray[np.float64]

# The weight of keyword similarity in the kernel. Embedding similarity has the weight 1.
_KEYWORD_WEIGHT = 0.5
# A persona with fewer texts than this has a scarcity above 1: this count divided by its own. Its scores are multiplied
# by its scarcity to the power of `_SCARCITY_EXPONENT`.
_SUFFICIENT_TEXT_COUNT = 140
_SCARCITY_EXPONENT = 0.35
_NGRAM_LENGTH = 4
_SCORE_DECIMALS = 4


class _TrainingText(NamedTuple):
    text: str
    persona_id: str


class _WeightedPostings(NamedTuple):
    # One entry for each pair of a feature and a training text that has it.
    text_indices: NDArray[np.intp]
    squared_weights: Scores
    # The Euclidean norm of the weights of all the features.
    norm: float


class FitScorer:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # The regression is reused until the personas or the embedder change.
        self._get_regression = lru_cache(maxsize=1)(self._train_regression)

    def score_personas(self, task_text: str, personas: Sequence[Persona]) -> dict[str, PersonaFit]:
        """Return the fit of each persona by id. Without a working embedding model, only keywords count."""
        embedder = get_embedder(self._settings)
        # Search continues with keywords while the model downloads. An auction waits, because it is held only once.
        if embedder and embedder.ensure_ready(wait=True):
            with suppress(CribError):
                regression = self._get_regression(tuple(personas), embedder)
                return regression.predict_fits(task_text, embedder.embed_texts([task_text]))
        return self._get_regression(tuple(personas), None).predict_fits(task_text, None)

    def _train_regression(self, personas: tuple[Persona, ...], embedder: Embedder | None) -> _RidgeRegression:
        samples = [
            _TrainingText(text, persona.id) for persona in personas for text in (persona.description, *persona.examples)
        ]
        if embedder is None:
            return _RidgeRegression(samples, None)
        with closing(VectorCache(self._settings, embedder)) as cache:
            vectors = dequantize_vectors(np.stack(cache.get_text_vectors([sample.text for sample in samples])))
        return _RidgeRegression(samples, vectors)


class _RidgeRegression:
    def __init__(self, samples: Sequence[_TrainingText], vectors: Vectors | None) -> None:
        self._texts = [sample.text for sample in samples]
        self._vectors = vectors
        self._persona_ids = sorted({sample.persona_id for sample in samples})
        # One-hot labels, with a row for each text and a column for each persona.
        self._labels = np.array(
            [[sample.persona_id == persona_id for persona_id in self._persona_ids] for sample in samples]
        )
        feature_lists = [_extract_features(text) for text in self._texts]
        self._keyword_index = _KeywordIndex(feature_lists)
        scarcity = np.maximum(1, _SUFFICIENT_TEXT_COUNT / self._labels.sum(axis=0))
        # A persona with few texts is regularised less, or the other personas' many texts would dominate it.
        regularization = np.diag(self._labels @ (1 / scarcity))
        targets = self._labels * scarcity**_SCARCITY_EXPONENT
        self._weights = np.linalg.solve(self._compute_kernel(feature_lists, vectors) + regularization, targets)

    def predict_fits(self, text: str, text_vectors: Vectors | None) -> dict[str, PersonaFit]:
        """Return the fit of `text` by persona id. `text_vectors` has one row, the embedding of `text`."""
        similarities = self._compute_kernel([_extract_features(text)], text_vectors)[0]
        method = "keywords" if text_vectors is None else "meaning and keywords"
        raw_scores = similarities @ self._weights
        fits = {}
        for persona_id, raw_score, is_own_text in zip(self._persona_ids, raw_scores, self._labels.T, strict=True):
            score = round(float(raw_score), _SCORE_DECIMALS)
            if score > 0:
                nearest_text = self._texts[np.where(is_own_text, similarities, -1).argmax()]
                fits[persona_id] = PersonaFit(score, f'nearest by {method} to "{nearest_text}"')
            else:
                fits[persona_id] = PersonaFit(0, f"no match by {method}")
        return fits

    def _compute_kernel(self, feature_lists: Sequence[list[str]], vectors: Vectors | None) -> Scores:
        """Return the similarities, with a row for each input text and a column for each training text."""
        keyword_similarities = np.stack([self._keyword_index.compute_cosines(features) for features in feature_lists])
        if vectors is None or self._vectors is None:
            return keyword_similarities
        # Squaring makes one close example outweigh many weakly similar ones.
        embedding_similarities = (vectors @ self._vectors.T).clip(0) ** 2
        return np.asarray(_KEYWORD_WEIGHT * keyword_similarities + embedding_similarities)


class _KeywordIndex:
    """An inverted index of the training texts' features, weighted by inverse document frequency."""

    def __init__(self, feature_lists: Sequence[list[str]]) -> None:
        text_indices_by_feature = defaultdict(list)
        for text_index, features in enumerate(feature_lists):
            for feature in features:
                text_indices_by_feature[feature].append(text_index)
        self._text_count = len(feature_lists)
        self._postings = {feature: np.array(indices) for feature, indices in text_indices_by_feature.items()}
        self._norms = np.array([self._collect_postings(features).norm for features in feature_lists])

    def compute_cosines(self, features: list[str]) -> Scores:
        """Return the cosine similarity of `features` to each training text."""
        postings = self._collect_postings(features)
        dot_products = np.bincount(postings.text_indices, postings.squared_weights, self._text_count)
        return np.asarray(dot_products / (self._norms * postings.norm))

    def _collect_postings(self, features: list[str]) -> _WeightedPostings:
        no_postings = np.empty(0, np.intp)
        posting_lists = [self._postings.get(feature, no_postings) for feature in features]
        frequencies = np.array([len(posting_list) for posting_list in posting_lists])
        squared_weights = np.log1p(self._text_count / (frequencies + 1)) ** 2
        norm = math.sqrt(squared_weights.sum())
        return _WeightedPostings(np.concatenate(posting_lists), squared_weights.repeat(frequencies), norm)


def _extract_features(text: str) -> list[str]:
    """Return the distinct features of `text`. A prefix character keeps the kinds of feature apart."""
    words = re.findall(r"\w+", text.casefold())
    stems = [f"={stem}" for stem in extract_terms(text)]
    ngrams = [f"#{ngram}" for word in words for ngram in _list_character_ngrams(word)]
    # The first words usually say which kind of work is requested.
    leading_phrases = [f"^{' '.join(words[:word_count])}" for word_count in (1, 2)]
    return list(dict.fromkeys([*stems, *words, *ngrams, *leading_phrases]))


def _list_character_ngrams(word: str) -> list[str]:
    padded_word = f" {word} "
    return [padded_word[start : start + _NGRAM_LENGTH] for start in range(len(padded_word) - _NGRAM_LENGTH + 1)]
