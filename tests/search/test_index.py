"""The index file: updates, concurrent access, deletion and corruption."""

import os
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.search.support import TOOLS, add_documents, build_payload, search_names
from toolcrib.search.document import SearchDocument
from toolcrib.search.index import SearchIndex
from toolcrib.search.index_store import OwnerUpdate
from toolcrib.search.usage_log import MAX_USAGE_RECORDS

WRITER_SCRIPT = """
import sys
from tests.search.support import add_documents, search_names
from toolcrib.search.index import SearchIndex
from toolcrib.settings import Settings
index = SearchIndex(Settings(), Settings().cache_directory / "index" / "test.db")
for number in range(30):
    add_documents(index, {f"{sys.argv[1]}{number}": f"Open locker{sys.argv[1]}{number}."})
    assert search_names(index, f"locker{sys.argv[1]}{number}")[0] == f"{sys.argv[1]}{number}"
"""


@pytest.fixture
def index_path(settings):
    return settings.cache_directory / "index" / "test.db"


def test_another_reader_sees_each_update(index, open_index, search_type):
    reader = open_index()
    add_documents(index, TOOLS)
    assert search_names(reader, "forecast")[0] == "weather"
    add_documents(index, {"weather": "Tide tables for a harbour."})
    assert search_names(reader, "tide")[0] == "weather"
    index.update_documents({"weather": None})
    assert "weather" not in search_names(reader, "tide", 100)
    assert set(reader.get_owner_versions()) == set(TOOLS) - {"weather"}


def test_repeated_updates_leave_one_document(index):
    for number in range(300):
        add_documents(index, {"only": f"Edition number{number}."})
        assert search_names(index, f"edition number{number}") == ["only"]
    assert search_names(index, "number7") == []


def test_groups_are_searched_and_listed_separately(index):
    payload = build_payload("Stored.")
    index.update_documents(
        {
            "a": OwnerUpdate(
                "1", [SearchDocument(group, group, "Same text.", group=group, payload=payload) for group in "xyz"]
            )
        }
    )
    assert search_names(index, "same text", groups=["y", "unknown"]) == ["y"]
    assert search_names(index, "same text", groups=[]) == []
    assert [(hit.key, hit.group, hit.payload) for hit in index.list_hits("xz")] == [
        (group, group, payload) for group in "xz"
    ]


def test_owner_and_text_may_be_invalid_unicode(index, search_type):
    add_documents(index, {"caf\udce9": "Order coffee \udce9."})
    assert index.get_owner_versions() == {"caf\udce9": "1"}
    assert search_names(index, "coffee") == ["caf\udce9"]


def test_payload_may_be_invalid_unicode(index):
    payload = build_payload("caf\udce9")
    add_documents(index, {"order": "Order coffee."}, payload=payload)
    assert [hit.payload for hit in index.search_documents("coffee").hits] == [payload]


def test_processes_write_and_search_concurrently(index, search_type, pytestconfig):
    writers = [
        subprocess.Popen([sys.executable, "-c", WRITER_SCRIPT, name], cwd=pytestconfig.rootpath) for name in "abc"
    ]
    assert [writer.wait(120) for writer in writers] == [0, 0, 0]
    assert len(search_names(index, "open", 1000)) == 90


def test_threads_write_and_search_concurrently(index, search_type):
    def write_and_search(number):
        add_documents(index, {f"t{number}": f"Open locker{number}."})
        return search_names(index, f"locker{number}")[0]

    with ThreadPoolExecutor(6) as executor:
        assert list(executor.map(write_and_search, range(60))) == [f"t{number}" for number in range(60)]


def test_deleted_index_is_recreated_for_all_readers_and_keeps_the_usage_log(index, open_index, index_path):
    other_index = open_index()
    add_documents(index, TOOLS)
    index.record_usage("ship it", "zip_folder")
    assert search_names(other_index, "forecast") == ["weather"]
    old_generation = other_index.get_generation()
    index_path.unlink()
    assert index.get_owner_versions() == {}
    add_documents(index, {"zip_folder": TOOLS["zip_folder"]})
    assert other_index.get_generation() != old_generation
    assert (search_names(other_index, "forecast"), search_names(other_index, "ship it")) == ([], ["zip_folder"])


def test_creating_an_index_deletes_those_idle_for_a_month(settings, index, index_path):
    for name in ("idle", "opened"):
        with closing(SearchIndex(settings, index_path.with_stem(name))) as other_index:
            add_documents(other_index, TOOLS)
    for path in index_path.parent.iterdir():
        os.utime(path, (old_time := time.time() - 31 * 86_400, old_time))
    with closing(SearchIndex(settings, index_path.with_stem("opened"))) as recent_index:
        recent_index.get_owner_versions()
    add_documents(index, TOOLS)
    assert {path.stem for path in index_path.parent.iterdir()} == {"opened", "test"}


def test_repeated_usage_does_not_evict_other_records(index):
    add_documents(index, TOOLS)
    index.record_usage("ship it", "zip_folder")
    for _ in range(MAX_USAGE_RECORDS):
        index.record_usage("forecast", "weather")
        index.search_documents("")
    assert search_names(index, "ship it") == ["zip_folder"]


def test_corruption_of_any_page_is_detected_or_harmless(index, open_index, index_path):
    body = " ".join(f"word{number}" for number in range(1500))
    documents = [
        SearchDocument(name, name, text, body, payload=build_payload(body)) for name, text in list(TOOLS.items())[:2]
    ]
    index.update_documents({"all": OwnerUpdate("1", documents)})
    expected = index.search_documents("forecast word3 word700 word1499").hits
    index.close()
    intact_bytes = index_path.read_bytes()
    for start in range(0, len(intact_bytes), 4096):
        index_path.write_bytes(
            intact_bytes[:start] + random.Random(start).randbytes(4096) + intact_bytes[start + 4096 :]
        )
        corrupt_index = open_index()
        if corrupt_index.search_documents("forecast word3 word700 word1499").hits != expected:
            assert corrupt_index.get_owner_versions() == {}
        corrupt_index.close()


def test_updating_imports_neither_numpy_nor_a_model(embeddings, pytestconfig):
    script = WRITER_SCRIPT.partition("    assert")[0] + "assert not {'numpy', 'onnxruntime'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", script, "a"], cwd=pytestconfig.rootpath).returncode == 0
