"""The two sources of embeddings: a local ONNX model and an OpenAI-compatible endpoint."""

import atexit
import os
import threading
import zlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import batched
from mmap import ACCESS_READ, mmap
from pathlib import Path

import numpy as np

from toolcrib.search.config import SearchSettings
from toolcrib.search.document import Vectors
from toolcrib.search.model_download import download_model_files

_TOKENIZER_FILE = "tokenizer.json"
_MAX_TOKENS = 256
_CHECKSUM_SAMPLE_BYTES = 200
_ONNX_LOG_ERRORS_ONLY = 3
_ENDPOINT_BATCH_SIZE = 32
# A request's timeout is this plus one second for each text.
_ENDPOINT_BASE_TIMEOUT_SECONDS = 4
_MAX_NATIVE_DAEMON_THREADS = 8

_native_call_semaphore = threading.Semaphore(_MAX_NATIVE_DAEMON_THREADS)


@atexit.register
def _wait_for_native_calls() -> None:
    """Wait for running native calls and block new ones, by taking every permit of the semaphore.

    The process aborts if a daemon thread is inside ONNX Runtime when the interpreter exits.
    """
    for _ in range(_MAX_NATIVE_DAEMON_THREADS):
        _native_call_semaphore.acquire()


def _guard_native_call() -> AbstractContextManager[object]:
    return _native_call_semaphore if threading.current_thread().daemon else nullcontext()


class ModelNotDownloadedError(Exception):
    """The model's files are missing from the hub's cache, or do not load. `download_model` may fix that."""


class LocalModel:
    def __init__(self, directory: Path, weights_file_name: str) -> None:
        weights_path = directory / weights_file_name
        with weights_path.open("rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as weights:
            # A sample distinguishes two trainings, and hashing the whole file would slow every start.
            self.revision = str(zlib.crc32(weights[:: len(weights) // _CHECKSUM_SAMPLE_BYTES + 1]))
        # Official ONNX Runtime builds report to Microsoft under a persistent device id. Only this variable stops that.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        with _guard_native_call():
            import onnxruntime
            import tokenizers

            tokenizer = tokenizers.Tokenizer.from_file(str(directory / _TOKENIZER_FILE))
            tokenizer.padding = None
            tokenizer.truncation = tokenizers.Truncation(max_length=_MAX_TOKENS)
            self._tokenizer = tokenizer.compile()
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = 1
            options.log_severity_level = _ONNX_LOG_ERRORS_ONLY
            self._session = onnxruntime.InferenceSession(weights_path, options, providers=["CPUExecutionProvider"])
            self._input_names = [model_input.name for model_input in self._session.get_inputs()]

    def embed_tokens(self, texts: Sequence[str]) -> list[Vectors]:
        """Return a matrix for each text, with a row for each token."""
        # No batching: a quantized model scales by the whole batch, so a vector would depend on the other texts.
        return [self._run_inference(text) for text in texts]

    def _run_inference(self, text: str) -> Vectors:
        with _guard_native_call():
            ids = np.array([self._tokenizer.encode(text).ids], np.int64)
            inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
            hidden_states: Vectors = self._session.run(None, {name: inputs[name] for name in self._input_names})[0][0]
        return np.atleast_2d(hidden_states)


class EndpointModel:
    def __init__(self, config: SearchSettings) -> None:
        import httpx2

        api_key = os.environ.get(config.api_key_env)
        if config.api_key_env and not api_key:
            raise ValueError(f"the environment variable {config.api_key_env} is not set")
        headers = {"Authorization": f"Bearer {api_key.strip()}"} if api_key else {}
        self._client = httpx2.Client(base_url=config.endpoint, headers=headers)
        self._model_name = config.model
        # 0 until the first response.
        self._dimensions = 0

    @property
    def revision(self) -> str:
        """The number of dimensions. Some servers accept any model name and use whichever model they have loaded."""
        if not self._dimensions:
            # Any request sets `_dimensions`.
            self.embed_tokens(["-"])
        return str(self._dimensions)

    def embed_tokens(self, texts: Sequence[str]) -> list[Vectors]:
        """Return a matrix with one row for each text, because an endpoint does not expose token vectors."""
        matrices = [np.array([embedding], np.float32) for embedding in self._request_embeddings(texts)]
        previous_dimensions = self._dimensions
        self._dimensions = matrices[0].size
        if previous_dimensions not in (0, self._dimensions):
            raise ValueError(f"its vectors changed from {previous_dimensions} to {self._dimensions} dimensions")
        return matrices

    def _request_embeddings(self, texts: Sequence[str]) -> Iterator[list[float]]:
        for batch in batched(texts, _ENDPOINT_BATCH_SIZE, strict=False):
            body = {"model": self._model_name, "input": batch}
            response = self._client.post("embeddings", json=body, timeout=_ENDPOINT_BASE_TIMEOUT_SECONDS + len(batch))
            embeddings = {row["index"]: row["embedding"] for row in response.raise_for_status().json()["data"]}
            yield from (embeddings[index] for index in range(len(batch)))


type EmbeddingModel = LocalModel | EndpointModel


def open_model(config: SearchSettings) -> EmbeddingModel:
    """Open the configured model without using the network. A hub model may raise `ModelNotDownloadedError`."""
    if config.endpoint:
        return EndpointModel(config)
    if config.model.startswith(("/", "~")):
        return LocalModel(Path(config.model).expanduser(), config.model_file)
    directory = _get_hub_cache_directory(config)
    try:
        return LocalModel(directory / "snapshots" / (directory / "refs/main").read_text(), config.model_file)
    except Exception as error:
        raise ModelNotDownloadedError(error) from error


def download_model(config: SearchSettings) -> None:
    directory = _get_hub_cache_directory(config)
    lock_path = directory.parent / ".locks" / directory.name / "toolcrib.lock"
    download_model_files(config.model, [_TOKENIZER_FILE, config.model_file], lock_path)


def _get_hub_cache_directory(config: SearchSettings) -> Path:
    from huggingface_hub.constants import HF_HUB_CACHE

    # The cache's layout is documented, and the hub's own lookup imports its whole HTTP client.
    return Path(HF_HUB_CACHE, f"models--{config.model.replace('/', '--')}")
