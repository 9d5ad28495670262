"""Superseding or forgetting a memory loses nothing else and leaves one current version."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.conftest import TOOLCRIB
from tests.support import assert_raises_code, write_file
from toolcrib import Crib, CribError
from toolcrib.agents.memory.stores import SharedNoteStore

SECTIONS = "# Ports\n\nStaging uses 5432.\n\n# Backups\n\nBackups run nightly.\n\n# Releases\n\nReleases are weekly.\n"


def recall_contents(run, query):
    return sorted(item["content"] for item in run("recall", query=query, limit=20)["items"])


@pytest.fixture(params=["file", "user file", "ingested", "private ingested", "remembered", "private remembered"])
def run_with_sections(request, bind, project, home):
    """Return `run` for an agent that can recall one memory with three sections."""
    run, layer = bind("dev"), "agent" if "private" in request.param else "global"
    if "ingested" in request.param:
        write_file(project / "ops.md", SECTIONS)
        run("ingest_markdown", path="ops.md", layer=layer)
    elif "remembered" in request.param:
        run("remember", content=SECTIONS, layer=layer)
    else:
        space = home if "user" in request.param else project / ".ai"
        write_file(space / "knowledge/ops.md", f"---\nlayer: global\n---\n{SECTIONS}")
    return run


def test_one_passage_does_not_remove_the_other_sections(run_with_sections):
    run = run_with_sections
    [passage] = run("recall", query="staging", limit=1)["items"]
    with assert_raises_code("invalid", "3 passages") as caught:
        run("forget", id=passage["id"])
    assert "all_passages" in caught.value.hint
    with assert_raises_code("invalid", "3 passages|the whole of ops.md"):
        run("remember", content="Staging uses 5433.", layer=passage["layer"], supersedes=passage["id"])
    assert "Backups run nightly." in "".join(recall_contents(run, "backups"))
    assert recall_contents(run, "5433") == []
    assert run("forget", id=passage["id"], all_passages=True)["status"] == "forgotten"
    assert recall_contents(run, "backups") == []


def test_all_passages_supersedes_a_whole_file(run, project):
    write_file(project / ".ai/knowledge/ops.md", f"---\nlayer: global\n---\n{SECTIONS}")
    assert run("recall", query="staging")["items"][0]["passages"] == 3
    run("remember", content="Staging and backups are gone.", supersedes="ops", all_passages=True)
    assert recall_contents(run, "staging backups releases") == ["Staging and backups are gone."]


def test_a_long_memory_without_sections_is_one_fact(run):
    memory_id = run("remember", content="Staging is slow. " * 200)["id"]
    assert run("forget", id=memory_id)["status"] == "forgotten"


@pytest.mark.parametrize("layer", ["global", "agent"])
def test_superseding_twice_is_a_conflict_that_names_the_current_memory(bind, layer):
    run = bind("dev")
    first_id = run("remember", content="Staging uses 5432.", layer=layer)["id"]
    second_id = run("remember", content="Staging uses 5433.", layer=layer, supersedes=first_id)["id"]
    with assert_raises_code("conflict", second_id):
        run("remember", content="Staging uses 5434.", layer=layer, supersedes=first_id)
    retry = run("remember", content="Staging uses 5433.", layer=layer, supersedes=first_id)
    assert (retry["id"], retry["status"]) == (second_id, "duplicate")
    third_id = run("remember", content="Staging uses 5435.", layer=layer, supersedes=second_id)["id"]
    with assert_raises_code("conflict", third_id):
        run("remember", content="Staging uses 5434.", layer=layer, supersedes=first_id)
    assert recall_contents(run, "staging") == ["Staging uses 5435."]
    run("forget", id=third_id)
    run("remember", content="Staging uses 5434.", layer=layer, supersedes=first_id)
    assert recall_contents(run, "staging") == ["Staging uses 5434."]


@pytest.mark.parametrize("layer", ["global", "agent"])
def test_one_of_several_concurrent_calls_supersedes(bind, layer):
    run = bind("dev")
    old_id = run("remember", content="Staging uses 5432.", layer=layer)["id"]

    def supersede_with_port(port):
        try:
            return run("remember", content=f"Staging uses {port}.", layer=layer, supersedes=old_id)["status"]
        except CribError as error:
            return error.code

    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(supersede_with_port, range(6000, 6006))) == ["conflict"] * 5 + ["created"]
    assert len(recall_contents(run, "staging")) == 1


def test_one_of_several_concurrent_processes_supersedes(run, project):
    old_id = run("remember", content="Staging uses 5432.")["id"]
    command = [TOOLCRIB, "run", "--json", "remember", f"supersedes={old_id}"]
    processes = [
        subprocess.Popen([*command, f"content=Staging uses {port}."], cwd=project, stdout=subprocess.PIPE)
        for port in range(6000, 6003)
    ]
    replies = [json.loads(process.communicate()[0]) for process in processes]
    assert sorted(reply.get("code", "ok") for reply in replies) == ["conflict", "conflict", "ok"]
    assert len(recall_contents(run, "staging")) == 1


@pytest.mark.parametrize("has_project_duplicate", [False, True])
def test_the_replacement_of_a_user_space_memory_reaches_other_projects(run, home, tmp_path, has_project_duplicate):
    write_file(home / "knowledge/editor.md", "---\nlayer: global\n---\nMy editor is Vim.\n")
    if has_project_duplicate:
        run("remember", content="My editor is Helix.", layer="global")
    run("remember", content="My editor is Helix.", layer="global", supersedes="editor")
    (tmp_path / "other/.ai").mkdir(parents=True)
    with Crib(tmp_path / "other") as other_crib:
        items = other_crib.execute("recall", {"query": "editor"})["result"]["items"]
    assert [item["content"] for item in items] == ["My editor is Helix."]


def test_the_replacement_of_a_project_memory_stays_in_the_project(run, home, project):
    write_file(home / "knowledge/editor.md", "---\nlayer: global\n---\nThe editor is Helix.\n")
    old_id = run("remember", content="The editor is Vim.", layer="global")["id"]
    new_id = run("remember", content="The editor is Helix.", layer="global", supersedes=old_id)["id"]
    assert (project / f".ai/knowledge/global/{new_id}.md").is_file()


def test_the_replacement_of_a_private_memory_is_private_by_default(bind, project):
    run = bind("dev")
    old_id = run("remember", content="Ana prefers mornings.", layer="agent")["id"]
    assert run("remember", content="Ana prefers evenings.", supersedes=old_id)["layer"] == "agent"
    assert list(project.rglob("*.md")) == []


def test_a_failed_supersede_leaves_only_the_old_memory(run, monkeypatch):
    old_id = run("remember", content="Staging uses 5432.")["id"]
    write_note = SharedNoteStore.write_note

    async def fail_updates(self, *arguments, is_new, **options):
        if not is_new:
            raise CribError("failed", "the disk is full", "free some space")
        await write_note(self, *arguments, is_new=is_new, **options)

    monkeypatch.setattr(SharedNoteStore, "write_note", fail_updates)
    with assert_raises_code("failed", "disk is full"):
        run("remember", content="Staging uses 5433.", supersedes=old_id)
    assert recall_contents(run, "staging") == ["Staging uses 5432."]
