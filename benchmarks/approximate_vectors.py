"""Embed a large catalog for timing benchmarks, without the minutes that the model would need."""

import re
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np

from toolcrib.search.embedder import Embedder, normalize_rows


def split_words(text):
    """Return the words of `text`, or one placeholder if it has none."""
    return re.findall(r"[^\W\d_]+", text.lower()) or ["-"]


@contextmanager
def use_approximate_vectors():
    """Within this context, embed each text as the mean of its words' vectors. The model embeds each word once.

    The cost of a search does not depend on the vectors' values, and later queries are embedded normally. The vectors
    remain in the user space's cache, so never use this for texts on which quality is measured.
    """
    embed_exactly = Embedder.embed_texts
    word_vectors = {}

    def embed_approximately(embedder, texts):
        word_lists = [split_words(text) for text in texts]
        new_words = sorted({word for words in word_lists for word in words if word not in word_vectors})
        if new_words:
            word_vectors.update(zip(new_words, embed_exactly(embedder, new_words), strict=True))
        means = [np.mean([word_vectors[word] for word in words], axis=0) for words in word_lists]
        return normalize_rows(np.stack(means))

    with patch.object(Embedder, "embed_texts", embed_approximately):
        yield
