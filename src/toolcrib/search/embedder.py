"""Loads the embedding model on first use and shares it within the process."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import truncate_text
from toolcrib.search.config import SearchSettings, get_search_settings
from toolcrib.search.document import Vectors
from toolcrib.search.embedding_models import EmbeddingModel, ModelNotDownloadedError, download_model, open_model
from toolcrib.settings import Settings

_RETRY_SECONDS = 60
_MAX_TEXT_LENGTH = 2000


class _ModelFailure(NamedTuple):
    monotonic_time: float
    message: str


class Embedder:
    """Turns texts into vectors. After a failure, it reports itself unavailable for `_RETRY_SECONDS`."""

    def __init__(self, config: SearchSettings) -> None:
        self.name = config.model
        self.identity = config.identity
        self._config = config
        self._model: EmbeddingModel | None = None
        self._open_lock = threading.Lock()
        self._download_thread: threading.Thread | None = None
        self._last_failure: _ModelFailure | None = None

    def get_unavailable_reason(self) -> str | None:
        """Return why it cannot embed now, or None if it can. This loads a model from disk, but never downloads."""
        if reason := self._get_wait_reason():
            return reason
        if self._model:
            return None
        try:
            with self._translate_model_errors():
                model = self._open_model_if_downloaded()
        except CribError as error:
            return error.message
        return None if model else f"{self.name} has not been completely downloaded yet"

    def ensure_ready(self, *, wait: bool = False) -> bool:
        """Return True if it can embed. Start downloading a missing model, and with `wait`, wait for that."""
        # Unavailable with no recent failure and no running download means that the model's files are missing.
        if self.get_unavailable_reason() and not self._get_wait_reason():
            thread = threading.Thread(target=self._load_in_background, name="toolcrib-model", daemon=True)
            thread.start()
            self._download_thread = thread
        if wait and self._download_thread:
            self._download_thread.join()
        return self._model is not None and not self._get_wait_reason()

    def load_model(self) -> EmbeddingModel:
        """Return the model, downloading it if necessary. Raise `unavailable` on failure."""
        if self._model:
            return self._model
        with self._translate_model_errors():
            if model := self._open_model_if_downloaded():
                return model
            download_model(self._config)
            return self._open_model()

    def get_fingerprint(self) -> str:
        """Return `identity` plus the model's revision. Vectors are comparable only if this is equal."""
        model = self.load_model()
        with self._translate_model_errors():
            return f"{self.identity} {model.revision}"

    def embed_texts(self, texts: Sequence[str]) -> Vectors:
        """Return a unit vector for each of `texts`, which must not be empty. This may block in `load_model`."""
        return self.embed_with_tokens(texts)[0]

    def embed_with_tokens(self, texts: Sequence[str]) -> tuple[Vectors, list[Vectors]]:
        """Return the result of `embed_texts`, and for each text the contextual vectors of its tokens."""
        model = self.load_model()
        with self._translate_model_errors():
            token_matrices = model.embed_tokens([_sanitize_text(text) for text in texts])
            text_vectors = normalize_rows(np.stack([matrix.mean(axis=0) for matrix in token_matrices]))
        self._last_failure = None
        return text_vectors, [normalize_rows(_strip_boundary_tokens(matrix)) for matrix in token_matrices]

    def _get_wait_reason(self) -> str | None:
        """Return why loading must not be attempted now: a recent failure or a running download."""
        failure = self._last_failure
        if failure and time.monotonic() - failure.monotonic_time < _RETRY_SECONDS:
            return failure.message
        if self._download_thread and self._download_thread.is_alive():
            return f"{self.name} is being downloaded"
        return None

    def _load_in_background(self) -> None:
        # The failure is recorded in `_last_failure`.
        with suppress(CribError):
            self.load_model()

    def _open_model_if_downloaded(self) -> EmbeddingModel | None:
        try:
            return self._open_model()
        except ModelNotDownloadedError:
            return None

    def _open_model(self) -> EmbeddingModel:
        with self._open_lock:
            if self._model is None:
                self._model = open_model(self._config)
            return self._model

    @contextmanager
    def _translate_model_errors(self) -> Iterator[None]:
        try:
            yield
        # The errors of the hub, the tokenizer and ONNX Runtime share no base class below `Exception`.
        except Exception as error:
            cause = str(error).strip().partition("\n")[0]
            message = f"the embedding model {self.name} is not available ({type(error).__name__}: {cause})"
            self._last_failure = _ModelFailure(time.monotonic(), message)
            hint = "check the network and the [search] table of config.toml; keyword search works without a model"
            raise CribError(ErrorCode.UNAVAILABLE, message, hint) from error


_get_shared_embedder = cache(Embedder)


def get_embedder(settings: Settings) -> Embedder | None:
    """Return the embedder that `settings` configure, or None if they turn embeddings off."""
    config = get_search_settings(settings)
    return _get_shared_embedder(config) if config.model else None


def normalize_rows(matrix: NDArray[Any]) -> Vectors:
    """Return a copy of `matrix` whose rows have unit length. A zero row stays zero."""
    vectors = matrix.astype(np.float32)
    vectors /= np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
    return vectors


def _sanitize_text(text: str) -> str:
    """Return `text` in a form that every model accepts: bounded, valid Unicode and not empty."""
    return truncate_text(text, _MAX_TEXT_LENGTH).encode(errors="replace").decode().strip() or "-"


def _strip_boundary_tokens(token_matrix: Vectors) -> Vectors:
    """Remove the rows of the special tokens that mark the start and the end of a text."""
    return token_matrix[1:-1] if len(token_matrix) > 2 else token_matrix
