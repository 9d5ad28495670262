"""A standalone index, and local mocks of the model hub and of an embedding endpoint."""

import json
import threading
import zlib
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import try_to_load_from_cache

from toolcrib.search.config import SearchSettings
from toolcrib.search.index import SearchIndex
from toolcrib.settings import Settings


@pytest.fixture
def settings(home):
    return Settings(home)


@pytest.fixture
def open_index(settings):
    """Return a function that opens the same index file again, as another process would."""
    indexes = []

    def open_new_index():
        indexes.append(SearchIndex(settings, settings.cache_directory / "index" / "test.db"))
        return indexes[-1]

    yield open_new_index
    for index in indexes:
        index.close()


@pytest.fixture
def index(open_index):
    return open_index()


@pytest.fixture(params=["keyword", "vector_hybrid"])
def search_type(request):
    """Run a test without the model and with it."""
    if request.param == "vector_hybrid":
        request.getfixturevalue("model")
    return request.param


@pytest.fixture
def model(embeddings, index):
    """Download and load the default model."""
    index.embed_all()


class _HubHandler(BaseHTTPRequestHandler):
    """Serves the default model's files, each only while `responses_enabled` is set."""

    def do_HEAD(self):
        self.server.requests.append(self.path)
        self.server.responses_enabled.wait()
        data = self.server.files.get(self.path.partition("/main/")[2], b"")
        self.send_response(200 if data else 404)
        headers = {"X-Repo-Commit": "a" * 40, "ETag": f'"{zlib.crc32(data):040}"', "Content-Length": len(data)}
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        return data

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


class _EmbeddingsHandler(BaseHTTPRequestHandler):
    """Texts that share a word are similar, and "automobile" is the same word as "car"."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers["Authorization"], body))
        if len(body["input"]) > 1:
            self.server.responses_enabled.wait()
        rows = [{"index": index, "embedding": self.embed_text(text)} for index, text in enumerate(body["input"])]
        self.send_response(self.server.status)
        self.end_headers()
        self.wfile.write(json.dumps({"data": rows[::-1]}).encode())

    def embed_text(self, text):
        nonzero_indices = {
            0 if word in ("car", "automobile") else 1 + zlib.crc32(word.encode()) % 99 for word in text.split()
        }
        return [float(index in nonzero_indices) for index in range(self.server.width)]

    def log_message(self, *_):
        pass


@contextmanager
def _run_server(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.url, server.requests, server.responses_enabled = (
            f"http://127.0.0.1:{server.server_port}",
            [],
            threading.Event(),
        )
        server.responses_enabled.set()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.responses_enabled.set()
        server.shutdown()


@pytest.fixture
def model_files(model):
    default_settings = SearchSettings()
    return {
        name: Path(try_to_load_from_cache(default_settings.model, name))
        for name in ("tokenizer.json", default_settings.model_file)
    }


@pytest.fixture
def hub(model_files, monkeypatch, tmp_path):
    """Point subprocesses at a mock hub and an empty hub cache."""
    with _run_server(_HubHandler) as server:
        server.files, server.cache = {name: file.read_bytes() for name, file in model_files.items()}, tmp_path / "hub"
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_HUB_CACHE", str(server.cache))
        yield server


@pytest.fixture
def endpoint(home, monkeypatch):
    with _run_server(_EmbeddingsHandler) as server:
        server.status, server.width = 200, 100
        config_text = f'[search]\nmodel = "small"\nendpoint = "{server.url}/v1"\napi_key_env = "EMBED_KEY"\n'
        (home / "config.toml").write_text(config_text)
        monkeypatch.setenv("EMBED_KEY", "sesame")
        yield server
