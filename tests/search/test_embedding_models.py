"""Local and remote embedding models, and the keyword fallback while no model is available."""

import os
import shutil
import signal
import subprocess
import threading
from contextlib import closing

import pytest

from tests.conftest import TOOLCRIB
from tests.search.support import TOOLS, add_documents, search_names
from tests.support import ADD, assert_raises_code, create_item, write_file
from tests.upstream.support import wait_until
from toolcrib.search import embedder

IMAGE_SIZE_SOURCE = '"""Report the pixel size of an image."""\n\ndef main() -> int:\n    return 1\n'


def wait_for_index_worker():
    for thread in threading.enumerate():
        if thread.name == "toolcrib-index":
            thread.join(60)


def test_new_tool_is_immediately_found_by_embedding(model, crib):
    crib.search("warm up")
    create_item(crib, "dims", IMAGE_SIZE_SOURCE)
    result = crib.search("how big is this picture")
    assert (result["items"][0]["id"], result["search_type"]) == ("dims", "vector_hybrid")


def test_weak_results_have_a_note_on_creating_a_tool(search_type, crib):
    create_item(crib, "add", ADD)
    assert "writing-tools" in crib.search("send an email")["note"]
    assert "note" not in crib.search("add two numbers")


def test_guide_does_not_suppress_the_weak_results_note(model, crib):
    for query in ("read a file", "find duplicate files", "list github issues"):
        assert "note" in crib.search(query)
    assert "note" not in crib.search("connect an mcp server")


def test_search_uses_keywords_during_a_download_that_outlives_the_command(hub, project, cli):
    write_file(project / ".ai/tools/add.py", ADD)
    hub.responses_enabled.clear()
    for _ in range(3):
        result = cli("search", "whole numbers", "--json", HF_HUB_ETAG_TIMEOUT="3600").json
        assert (result["items"][0]["id"], result["search_type"]) == ("add", "keyword")
        wait_until(lambda: hub.requests)
    assert len(hub.requests) == 1
    hub.responses_enabled.set()
    wait_until(lambda: any(hub.cache.glob("*/snapshots/*/onnx/*.onnx")))
    assert cli("search", "whole numbers", "--json").json["search_type"] == "vector_hybrid"


def test_truncated_model_is_downloaded_again_and_then_works_offline(hub, cli):
    cli("index")
    (weights,) = hub.cache.glob("*/snapshots/*/onnx/*.onnx")
    os.truncate(weights, 5_000_000)
    assert cli("index", "--json").json["ready"]
    hub.requests.clear()
    assert cli("search", "remember this", "--json").json["search_type"] == "vector_hybrid"
    assert hub.requests == []


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_index_command_stops_on_a_signal(hub, project, signal_number):
    hub.responses_enabled.clear()
    hub.files.clear()
    with subprocess.Popen([TOOLCRIB, "index"], cwd=project, stderr=subprocess.PIPE) as process:
        wait_until(lambda: hub.requests)
        process.send_signal(signal_number)
        try:
            assert b"Traceback" not in process.communicate(timeout=30)[1]
        finally:
            hub.responses_enabled.set()


def test_huge_hub_timeout_does_not_break_the_download(hub, cli):
    assert cli("index", "--json", HF_HUB_ETAG_TIMEOUT="9999999999").json["ready"]


def test_model_missing_from_the_hub_reports_the_http_status(hub, cli):
    hub.files.clear()
    assert "404" in cli("index", check=False).stderr


def test_search_uses_keywords_offline(embeddings, project, cli, tmp_path):
    write_file(project / ".ai/tools/add.py", ADD)
    result = cli("search", "whole numbers", "--json", HF_HUB_CACHE=str(tmp_path / "hub"), HF_HUB_OFFLINE="1").json
    assert (result["items"][0]["id"], result["search_type"]) == ("add", "keyword")


def test_model_writes_no_telemetry_to_the_home_directory(model, cli, home, monkeypatch):
    for name in ("ORT_DISABLE_TELEMETRY", "XDG_CACHE_HOME", "CI"):
        monkeypatch.delenv(name, raising=False)
    assert cli("search", "remember this", "--json").json["search_type"] == "vector_hybrid"
    assert list(home.parent.iterdir()) == [home]


def test_search_uses_keywords_while_the_backlog_is_embedded(endpoint, index):
    add_documents(
        index,
        {f"t{number}": f"Open locker{number} {'slowly ' * 80}" for number in range(200)}
        | {"garage": "Park a car here"},
    )
    endpoint.responses_enabled.clear()
    result = index.search_documents("locker7")
    assert (result.hits[0].name, result.search_type) == ("t7", "keyword")
    endpoint.responses_enabled.set()
    wait_for_index_worker()
    assert search_names(index, "automobile")[0] == "garage"


def test_short_lived_processes_finish_the_backlog(endpoint, open_index):
    add_documents(open_index(), {f"t{number}": f"Open locker{number} {'slowly ' * 80}" for number in range(300)})
    for expected in ("keyword", "vector_hybrid"):
        with closing(open_index()) as index:
            assert index.search_documents("locker7").search_type == expected


def test_endpoint_model_change_under_one_name_is_detected(endpoint, index, monkeypatch):
    monkeypatch.setattr(embedder, "_RETRY_SECONDS", 0)
    add_documents(index, TOOLS | {"garage": "Park a car here"})
    index.record_usage("ship it", "zip_folder")
    assert search_names(index, "automobile")[0] == "garage"
    endpoint.width = 128
    assert index.search_documents("automobile").search_type == "keyword"
    wait_for_index_worker()
    assert search_names(index, "automobile")[0] == "garage"


def test_endpoint_receives_the_api_key_and_each_text_once(endpoint, index):
    for _ in range(2):
        add_documents(index, TOOLS | {"garage": "Park a car here"})
        assert search_names(index, "automobile")[0] == "garage"
    assert {(path, key, body["model"]) for path, key, body in endpoint.requests} == {
        ("/v1/embeddings", "Bearer sesame", "small")
    }
    assert sum(body["input"].count("garage: Park a car here") for *_, body in endpoint.requests) == 1


def test_failing_endpoint_falls_back_to_keywords_and_reports_why(endpoint, index):
    endpoint.status = 401
    add_documents(index, TOOLS)
    result = index.search_documents("forecast")
    assert (result.hits[0].name, result.search_type) == ("weather", "keyword")
    assert "401" in index.get_status()["problem"]
    with assert_raises_code("unavailable", "401"):
        index.embed_all()


def test_missing_api_key_error_names_the_variable(endpoint, index, monkeypatch):
    monkeypatch.delenv("EMBED_KEY")
    with assert_raises_code("unavailable", "EMBED_KEY is not set"):
        index.embed_all()


def test_changing_the_model_embeds_all_documents_again(endpoint, index, home):
    add_documents(index, TOOLS)
    index.embed_all()
    (home / "config.toml").write_text("")
    assert index.get_status()["embedded"] == 0
    progress = []
    index.embed_all(lambda *counts: progress.append(counts))
    assert progress[-1] == (len(TOOLS), len(TOOLS))
    assert search_names(index, "will it rain")[0] == "weather"


def test_replacing_local_model_weights_invalidates_vectors(model_files, home, tmp_path, cli):
    tokenizer, weights = (file.read_bytes() for file in model_files.values())
    directory = write_file(tmp_path / "my model/tokenizer.json", tokenizer).parent
    write_file(directory / "weights.onnx", weights)
    (home / "config.toml").write_text(f'[search]\nmodel = "{directory}"\nmodel_file = "weights.onnx"\n')
    before = cli("search", "keep a fact for later", "--json").json["items"]
    assert before[0]["id"] == "remember"
    # These bytes are in the table of word vectors.
    write_file(directory / "weights.onnx", weights[:1_000_000] + weights[4_000_000:1_000_000:-1] + weights[4_000_000:])
    after = cli("search", "keep a fact for later", "--json").json
    shutil.rmtree(home / ".cache")
    assert cli("search", "keep a fact for later", "--json").json == after
    assert after["items"] != before


def test_invalid_model_falls_back_to_keywords_and_reports_why(index, home, tmp_path):
    write_file(tmp_path / "tokenizer.json", "{")
    (home / "config.toml").write_text(f'[search]\nmodel = "{tmp_path}"\n')
    add_documents(index, TOOLS)
    assert search_names(index, "forecast") == ["weather"]
    assert f"{tmp_path} is not available" in index.get_status()["problem"]
