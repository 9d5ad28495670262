"""`remember`, `recall` and `forget`."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

from tests.support import assert_raises_code, write_file
from toolcrib import Crib
from toolcrib.agents.memory.replies import LayerStatistics
from toolcrib.toolbox.calls import Caller

WRITER_SCRIPT = """
import sys
from toolcrib import Crib
from toolcrib.agents.memory.replies import LayerStatistics

with Crib(sys.argv[1]) as crib:
    for number in range(int(sys.argv[3])):
        for layer in ("learned", "agent"):
            for content in (f"{sys.argv[2]} found fact {number}", f"everyone found fact {number}"):
                reply = crib.execute("remember", {"content": content, "layer": layer, "agent_id": "dev"})["result"]
                print(reply["id"], reply["status"], flush=True)
"""


def get_contents(reply):
    return [item["content"] for item in reply["items"]]


def list_stored_ids(crib):
    # Another process may have written memories.
    crib.container.catalog.invalidate()
    page = crib.run_coroutine(crib.container.memory.list_memories(Caller(), limit=500, agent_id="dev"))
    return {entry.id for entry in page.items}


def start_writer(project, name, count):
    return subprocess.Popen(
        [sys.executable, "-c", WRITER_SCRIPT, project, name, str(count)], stdout=subprocess.PIPE, text=True
    )


def test_shared_memory_is_a_signed_knowledge_item(crib, run, project):
    memory = run("remember", content="Invoices are numbered by year.", layer="global", tags=["billing"], source="ADR 4")
    assert (memory["status"], memory["similar"]) == ("created", [])
    assert "numbered by year" in (project / f".ai/knowledge/global/{memory['id']}.md").read_text()
    [item] = run("recall", query="how are invoices numbered")["items"]
    assert item.items() >= {"id": memory["id"], "layer": "global", "tags": ["billing"], "source": "ADR 4"}.items()
    [hit] = crib.search("invoices numbered", "knowledge")["items"]
    assert (hit["id"], hit["status"]) == (memory["id"], "verified")
    assert run("forget", id=memory["id"])["status"] == "forgotten"
    assert run("recall", query="invoices")["items"] == []
    with assert_raises_code("not_found"):
        run("forget", id=memory["id"])


@pytest.mark.parametrize("with_model", [False, True])
@pytest.mark.parametrize("layer", ["global", "agent"])
def test_similar_memory_is_stored_reported_and_ranked_first(request, bind, with_model, layer):
    if with_model:
        request.getfixturevalue("embeddings")
    run = bind("dev")
    run.crib.container.search_service.index.embed_all()
    old = run("remember", content="staging listens on 5432", layer=layer)
    new = run("remember", content="staging listens on 5433", layer=layer)
    assert (new["status"], [item["id"] for item in new["similar"]]) == ("created", [old["id"]])
    result = run("recall", query="which port does staging listen on")
    assert result["search_type"] == ("vector_hybrid" if with_model else "keyword")
    assert get_contents(result) == ["staging listens on 5433", "staging listens on 5432"]
    assert get_contents(run("recall", query="staging", limit=1)) == ["staging listens on 5433"]


def test_paraphrase_is_similar_but_another_subject_is_not_promoted(embeddings, crib, run):
    crib.container.search_service.index.embed_all()
    first = run("remember", content="The staging database listens on port 5432.")
    run("remember", content="The production database listens on port 6432.")
    assert get_contents(run("recall", query="staging database port"))[0].endswith("5432.")
    newest = run("remember", content="Staging's database is now reached on port 5433.")
    assert first["id"] in [item["id"] for item in newest["similar"]]
    assert get_contents(run("recall", query="staging database port"))[0].endswith("5433.")
    assert run("remember", content="Releases are cut on Tuesdays.")["similar"] == []


@pytest.mark.parametrize(
    ("older", "newer", "query", "is_replaced"),
    [
        (
            "The API rate limit is 100 calls a minute.",
            "The API limit is 500 calls a minute.",
            "the API rate limit",
            True,
        ),
        ("Use Python 3.11 for the backend.", "The backend requires Python 3.12.", "which Python should I use", True),
        ("worker 1 stored fact 7", "worker 1 stored fact 8", "worker 1 stored fact 7", False),
        ("the red queue holds failed jobs", "the blue queue holds failed jobs", "what does the red queue hold", False),
    ],
)
def test_newer_memory_ranks_first_unless_the_query_selects_the_older(
    embeddings, crib, run, older, newer, query, is_replaced
):
    crib.container.search_service.index.embed_all()
    run("remember", content=older)
    assert run("remember", content=newer)["similar"]
    assert get_contents(run("recall", query=query)) == ([newer, older] if is_replaced else [older, newer])


def test_date_argument_determines_recency(run):
    run("remember", content="staging listens on 5433", date="2025-06-01T01:00:00+02:00")
    run("remember", content="staging listens on 5432", date="2025-05-31")
    result = run("recall", query="staging")["items"]
    assert [item["date"] for item in result] == ["2025-05-31T23:00:00Z", "2025-05-31"]
    with assert_raises_code("invalid", "ISO 8601"):
        run("remember", content="x", date="01/02/2025")


@pytest.mark.parametrize("layer", ["learned", "agent"])
def test_only_an_exact_repeat_is_a_duplicate(bind, layer):
    run = bind("dev")
    first = run("remember", content="Le café ferme à midi.\nVraiment.", layer=layer)
    repeat = run("remember", content=" Le cafe\u0301 ferme à midi.\r\nVraiment.\n", layer=layer, tags=["lunch"])
    assert (repeat["id"], repeat["status"]) == (first["id"], "duplicate")
    assert [item["tags"] for item in run("recall", query="café")["items"]] == [["lunch"]]
    for change in (
        {"source": "Ana"},
        {"date": "2020-01-01"},
        {"layer": "global"},
        {"content": "le café ferme à midi."},
    ):
        assert (
            run("remember", **{"content": "Le café ferme à midi.\nVraiment.", "layer": layer} | change)["id"]
            != first["id"]
        )
    assert len(run("recall", query="café")["items"]) == 5


@pytest.mark.parametrize("layer", ["global", "agent"])
def test_superseded_memory_is_hidden_and_its_content_can_be_stored_again(bind, layer):
    run = bind("dev")
    old = run("remember", content="staging listens on 5432", layer=layer)
    new = run("remember", content="staging listens on 5433", layer=layer)
    repeat = run("remember", content="staging listens on 5433", layer=layer, supersedes=old["id"])
    assert (repeat["id"], repeat["superseded"], repeat["similar"]) == (new["id"], old["id"], [])
    assert get_contents(run("recall", query="staging")) == ["staging listens on 5433"]
    restored = run("remember", content="staging listens on 5432", layer=layer, supersedes=new["id"])
    assert (restored["status"], get_contents(run("recall", query="staging"))) == (
        "created",
        ["staging listens on 5432"],
    )
    assert run("remember", content="staging listens on 5432", layer=layer)["id"] == restored["id"]


def test_superseded_memory_can_still_be_loaded(crib, run):
    old = run("remember", content="We deploy on Mondays.")
    new = run("remember", content="We deploy daily.", supersedes=old["id"])
    loaded = crib.load(old["id"])
    assert (loaded["content"].strip(), loaded["metadata"]["superseded_by"]) == ("We deploy on Mondays.", new["id"])
    with assert_raises_code("not_found"):
        run("remember", content="We never deploy.", supersedes="mem-000000000000")
    assert get_contents(run("recall", query="deploy")) == ["We deploy daily."]


def test_manual_file_edits_are_reflected(run, project):
    write_file(
        project / ".ai/knowledge/ops/backups.md", "\ufeff---\r\nlayer: learned\r\n---\r\nBackups run at night.\r\n"
    )
    assert run("remember", content="Backups run at night.", layer="learned")["id"] == "backups"
    memory = run("remember", content="Logs are kept a week.", layer="global")
    file = project / f".ai/knowledge/global/{memory['id']}.md"
    file.write_text(file.read_text().replace("a week", "a month"))
    assert get_contents(run("recall", query="logs")) == ["Logs are kept a month."]
    assert (
        run("remember", content="Logs are kept a week.", layer="global", supersedes=memory["id"])["status"] == "created"
    )
    assert get_contents(run("recall", query="logs")) == ["Logs are kept a week."]


@pytest.mark.parametrize(
    "content",
    [
        "---\nlayer: learned\nsuperseded_by: x\n---\nzebra",
        "# Heading\n\nzebra\n\n## Another\n\n```sh\n# no heading\n```",
        "zebra " + "and many more words. " * 200 + "End",
        "zebra: {a} [b] 'c' \"d\" \\ 斑马 🦓",
    ],
)
@pytest.mark.parametrize("layer", ["global", "agent"])
def test_recall_returns_the_whole_content_once(bind, content, layer):
    run = bind("dev")
    run("remember", content=content, layer=layer, source="no: yes\n---\n", tags=["1.0", "a, b"])
    [item] = run("recall", query="zebra")["items"]
    assert (item["content"], item["layer"], item["tags"]) == (content, layer, ["1.0", "a, b"])


@pytest.mark.parametrize("layer", ["global", "agent"])
def test_query_is_plain_text_in_any_script(bind, layer):
    run = bind("dev")
    content_by_query = {
        "multi-agent": "Multi-agent builds are slow.",
        "what's new": "See what's new on Fridays.",
        "zebra AND quince NOT zebra": "The zebra sleeps.",
        'c++ "x': "The parser is in C++.",
        "数据库": "我们的数据库每晚备份。",
        "сервер": "Сервер перезапускается ночью.",
        "ฐานข้อมูล": "สำรองฐานข้อมูลทุกคืน",
    }
    for content in content_by_query.values():
        run("remember", content=content, layer=layer)
    assert {query: get_contents(run("recall", query=query)) for query in content_by_query} == {
        query: [content] for query, content in content_by_query.items()
    }
    assert "Nothing" in run("recall", query="a AND")["note"]


def test_recall_reports_weak_results_and_ranks_named_memories_first(embeddings, crib, run):
    crib.container.search_service.index.embed_all()
    facts = ("Invoices are numbered by year.", "Releases are cut on Tuesdays.", "The cat is grey.", "Tea is at four.")
    ids = [run("remember", content=fact)["id"] for fact in facts]
    assert "Nothing fits well" in run("recall", query="send an email")["note"]
    assert "note" not in run("recall", query="when are releases cut")
    assert {item["id"] for item in run("recall", query=f"invoices {' '.join(ids[1:])}", limit=3)["items"]} == {*ids[1:]}


def test_suggested_layer_is_writable(run, bind):
    agent, reader = bind("dev"), bind("student", read_only_layers="global")
    assert run("remember", content="The API lives under /v2.")["suggested_layer"] == "global"
    assert run("remember", content="The build failed because of a stale cache.")["layer"] == "learned"
    assert agent("remember", content="Note to self: finish the parser.")["layer"] == "agent"
    assert reader("remember", content="The API speaks JSON.")["layer"] == "learned"


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("remember", {"content": " \n"}),
        ("remember", {"content": "x" * 8001}),
        ("remember", {"content": "x", "layer": "secret"}),
        ("remember", {"content": "x", "layer": "agent"}),
        ("remember", {"content": "x", "tags": ["t"] * 2 + [str(number) for number in range(100)]}),
        ("remember", {"content": "x", "source": "s" * 2000}),
        ("recall", {"query": ""}),
        ("recall", {"query": "x", "limit": 0}),
        ("recall", {"query": "x", "layers": ["agent"]}),
        ("forget", {"id": "../x"}),
    ],
)
def test_invalid_arguments_are_rejected_and_write_nothing(run, project, tool, arguments):
    with assert_raises_code("invalid"):
        run(tool, **arguments)
    assert not list(project.rglob("*.md"))


def test_forget_ignores_a_note_without_a_layer(run, project):
    note = write_file(project / ".ai/knowledge/design.md", "A design.\n")
    with assert_raises_code("not_found"):
        run("forget", id="design")
    assert note.exists()


def test_listing_is_paginated_newest_first(crib, run):
    ids = [
        run("remember", content=f"fact {number}", layer=("global", "learned")[number % 2])["id"] for number in range(5)
    ]
    memory = crib.container.memory
    pages = [crib.run_coroutine(memory.list_memories(Caller(), None, offset, 2)) for offset in (0, 2, 4)]
    assert [entry.id for page in pages for entry in page.items] == ids[::-1]
    assert [(page.total, page.next_position) for page in pages] == [(5, 2), (5, 4), (5, None)]
    assert crib.run_coroutine(memory.get_statistics(Caller())).layers["learned"] == LayerStatistics(
        memories=2, passages=2
    )
    run("forget", id=ids[4])
    assert crib.run_coroutine(memory.list_memories(Caller(), None, 0, 2)).items[0].id == ids[3]
    run("initialize_development_agent", agent_id="dev")
    assert run("remember", content="mine", layer="agent", agent_id="dev")["id"] in list_stored_ids(crib)


def test_memories_survive_sigkill_and_a_deleted_index(crib, run, project, home):
    run("initialize_development_agent", agent_id="dev")
    with start_writer(project, "victim", 1000) as process:
        acknowledged_ids = {process.stdout.readline().split()[0] for _ in range(22)}
        os.kill(process.pid, signal.SIGKILL)
    assert acknowledged_ids <= (ids_before := list_stored_ids(crib))
    shutil.rmtree(home / ".cache")
    with Crib(project) as restarted:
        assert list_stored_ids(restarted) == ids_before
    shutil.rmtree(home / ".cache")
    result = run("recall", query="victim fact 3", agent_id="dev", limit=2)["items"]
    assert {(item["content"], item["layer"]) for item in result} == {
        ("victim found fact 3", layer) for layer in ("learned", "agent")
    }


def test_concurrent_processes_lose_no_memory(crib, run, project):
    run("initialize_development_agent", agent_id="dev")
    processes = [start_writer(project, name, 8) for name in ("ada", "bob", "cy", "dee")]
    replies = [line.split() for process in processes for line in process.communicate()[0].splitlines()]
    created = [memory_id for memory_id, status in replies if status == "created"]
    assert (len(replies), len(created)) == (4 * 8 * 4, (4 + 1) * 8 * 2)
    assert list_stored_ids(crib) == set(created) == {memory_id for memory_id, _ in replies}


def test_listing_shows_each_note_once_and_reads_only_its_page(crib, run, project, home, monkeypatch):
    note = "---\nlayer: global\ndate: 2020-01-{day:02}\n---\n{text}\n"
    for day in range(1, 21):
        write_file(project / f".ai/knowledge/note-{day}.md", note.format(day=day, text="Ours.\n# More\nOf ours."))
    write_file(home / "knowledge/note-20.md", note.format(day=30, text="Shadowed."))
    crib.container.catalog.invalidate()
    memory = crib.container.memory
    assert crib.run_coroutine(memory.get_statistics(Caller())).layers["global"] == LayerStatistics(
        memories=20, passages=40
    )
    newest = run("remember", content="New.", layer="learned")["id"]
    monkeypatch.setattr(crib.container.search_service.index, "list_hits", None)
    page = crib.run_coroutine(memory.list_memories(Caller(), None, 0, 2))
    assert [(entry.id, entry.content) for entry in page.items] == [(newest, "New."), ("note-20", "Ours.")]
    assert page.total == 21
