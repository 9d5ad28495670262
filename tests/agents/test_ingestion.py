"""`ingest_markdown`."""

import os

import pytest

from tests.support import assert_raises_code, write_file
from toolcrib import Crib

CODE_BLOCK = "```sh\n# not a heading\n" + "\n".join(f"rollback step {number}\n" for number in range(80)) + "```"
MANUAL = f"""# Manual

## Deploys

Deploys leave from the main branch, once the whole suite has passed twice.

## Undoing

{CODE_BLOCK}

## Backups

Backups of the main database run at night.
"""


def recall_locations(run, query, **arguments):
    return [(item["source"], item.get("heading")) for item in run("recall", query=query, **arguments)["items"]]


def get_outcome_counts(report):
    return [report[key] for key in ("added", "updated", "unchanged", "removed")]


def test_recalled_passage_names_its_file_and_heading(run, project):
    write_file(project / "docs/my manual é.md", "\ufeff" + MANUAL.replace("\n", "\r\n"))
    report = run("ingest_markdown", path="docs")
    assert (get_outcome_counts(report), report["passages"], report["failed"]) == ([1, 0, 0, 0], 3, [])
    assert set(recall_locations(run, "main", limit=2)) == {
        ("docs/my manual é.md", f"Manual > {heading}") for heading in ("Deploys", "Backups")
    }
    assert run("recall", query="rollback")["items"][0]["content"] == CODE_BLOCK


@pytest.mark.parametrize("layer", ["learned", "agent"])
def test_reingesting_removes_stale_passages(bind, project, layer):
    run = bind("ada")
    manual, other = (
        write_file(project / "docs/manual.md", MANUAL),
        write_file(project / "docs/sub/zoo.md", "Zebras graze."),
    )
    write_file(project / "docs2/kept.md", "Lions sleep.")
    assert get_outcome_counts(run("ingest_markdown", path=".", layer=layer)) == [3, 0, 0, 0]
    manual.write_bytes(MANUAL.replace("\n", "\r\n").encode())
    assert get_outcome_counts(run("ingest_markdown", path="docs", layer=layer)) == [0, 0, 2, 0]
    manual.write_text(MANUAL.replace("at night", "hourly"))
    other.unlink()
    assert get_outcome_counts(run("ingest_markdown", path="docs", layer=layer)) == [0, 1, 0, 1]
    assert [bool(recall_locations(run, word)) for word in ("night", "zebras", "hourly", "lions")] == [
        False,
        False,
        True,
        True,
    ]
    manual.unlink()
    assert get_outcome_counts(run("ingest_markdown", path=str(manual), layer=layer)) == [0, 0, 0, 1]
    write_file(project / ".gitignore", "docs2/\n")
    assert get_outcome_counts(run("ingest_markdown", path=".", layer=layer)) == [0, 0, 0, 1]


def test_unreadable_file_loses_its_old_passages(run, project):
    file = write_file(project / "a.md", "---\nZebras graze.\n\n---\n")
    (project / "same.md").symlink_to(file)
    assert get_outcome_counts(run("ingest_markdown", path=".")) == [1, 0, 0, 0]
    assert [source for source, _ in recall_locations(run, "zebras")] == ["a.md"]
    file.write_bytes(b"\xff")
    assert (get_outcome_counts(run("ingest_markdown", path=".")), recall_locations(run, "zebras")) == ([0, 0, 0, 1], [])


def test_file_keeps_its_layer_unless_another_is_requested(run, project):
    file = write_file(project / "a.md", "Zebras graze.")
    run("ingest_markdown", path="a.md", layer="learned")
    file.write_text("Zebras run.")
    run("ingest_markdown", path="a.md")
    assert [(entry["layer"], entry["content"]) for entry in run("recall", query="zebras")["items"]] == [
        ("learned", "Zebras run.")
    ]
    run("ingest_markdown", path="a.md", layer="global")
    assert [file.parent.name for file in project.glob(".ai/knowledge/*/*.md")] == ["global"]


def test_dry_run_reports_the_same_and_changes_nothing(run, project):
    deleted_file = write_file(project / "gone.md", "Zebras graze.")
    run("ingest_markdown", path=".")
    deleted_file.unlink()
    write_file(project / "manual.md", MANUAL)
    write_file(project / "more.md", MANUAL.replace("twice", "once"))
    dry_run_report = run("ingest_markdown", path=".", dry_run=True)
    assert (recall_locations(run, "zebras"), recall_locations(run, "backups")) == ([("gone.md", None)], [])
    assert dry_run_report | {"status": "ingested"} == run("ingest_markdown", path=".")


def test_near_duplicates_are_reported_and_stored(run, project):
    write_file(project / "a.md", MANUAL)
    run("ingest_markdown", path="a.md")
    write_file(project / "b.md", "# Copy\n\nDeploys leave from the main branch, once the whole suite has passed.\n")
    [duplicate] = run("ingest_markdown", path=".")["near_duplicates"]
    assert (duplicate["file"], duplicate["like"]["source"], duplicate["like"]["heading"]) == (
        "b.md",
        "a.md",
        "Manual > Deploys",
    )
    assert {source for source, _ in recall_locations(run, "deploys suite")} == {"a.md", "b.md"}


def test_gitignore_is_respected_at_every_level(run, project):
    write_file(project / ".gitignore", "\ufeffbuild/\r\n*.private.md\r\n!\r\n")
    write_file(project / "docs/.gitignore", "/draft.md\n!shared.private.md\n")
    write_file(project / ".git/info/exclude", "mine.md\n")
    excluded_names = [
        "build/a.md",
        "a.private.md",
        "docs/draft.md",
        "mine.md",
        "node_modules/x/a.md",
        ".venv/a.md",
        ".env.md",
    ]
    ingested_names = ["docs/shared.private.md", "docs/old/draft.md", ".github/CONTRIBUTING.MD"]
    for name in (*excluded_names, *ingested_names, ".ai/policy/a.md", "a.txt"):
        write_file(project / name, "Zebras graze.")
    run("ingest_markdown", path=".")
    assert sorted(source for source, _ in recall_locations(run, "zebras", limit=20)) == sorted(ingested_names)
    for name in excluded_names:
        with assert_raises_code("denied", "excluded"):
            run("ingest_markdown", path=name)


def test_paths_outside_the_project_and_secret_files_are_not_read(run, project, tmp_path):
    outside = write_file(tmp_path / "outside/notes.md", "Zebras graze.")
    write_file(project / ".gitignore", "private.md\n")
    targets = [outside, *(write_file(project / name, "Zebras graze.") for name in (".env", "key.pem", "private.md"))]
    for number, target in enumerate(targets):
        (project / f"link{number}.md").symlink_to(target)
    (project / "directory").symlink_to(outside.parent)
    for path in (
        str(outside),
        "../outside",
        "~",
        "link0.md",
        "link1.md",
        "link3.md",
        "directory",
        "directory/notes.md",
    ):
        with assert_raises_code("denied"):
            run("ingest_markdown", path=path)
    with assert_raises_code("invalid", "not Markdown"):
        run("ingest_markdown", path="link2.md")
    with assert_raises_code("not_found"):
        run("ingest_markdown", path="missing")
    assert [entry["file"] for entry in run("ingest_markdown", path=".")["failed"]] == [
        f"link{number}.md" for number in range(4)
    ]
    assert recall_locations(run, "zebras") == []


def test_project_containing_the_home_directory_is_not_ingested(home):
    write_file(home.parent / "diary.md", "Zebras graze.")
    with Crib(home.parent) as crib, assert_raises_code("denied", "home directory"):
        crib.execute("ingest_markdown", {"path": "diary.md"})


def test_failed_files_are_reported_and_the_rest_are_ingested(run, project):
    write_file(
        project / "good.md",
        "---\ntitle: Savanna\ntags: wild, dry\nlayer: learned\nsuperseded_by: x\n---\nZebras graze.",
    )
    write_file(project / "latin.md", "Não".encode("cp1252"))
    write_file(project / "wide.md", "Text".encode("utf-16-le"))
    write_file(project / "huge.md", "x " * 2**20)
    write_file(project / "empty.md", "")
    os.mkfifo(project / "pipe.md")
    failed = {entry["file"]: entry["error"] for entry in run("ingest_markdown", path=".")["failed"]}
    assert list(failed) == ["huge.md", "latin.md", "pipe.md", "wide.md"]
    assert "UTF-8" in failed["latin.md"] and "1 MiB" in failed["huge.md"]
    [item] = run("recall", query="savanna")["items"]
    assert (item["layer"], item["tags"], item["content"]) == ("global", ["wild", "dry"], "Zebras graze.")


async def test_progress_is_reported_to_the_client(connect, project):
    steps = []

    async def record_progress(done, total, message):
        steps.append((done, total, message))

    for name in ("a.md", "b.md"):
        write_file(project / name, name)
    async with connect() as client:
        arguments = {"item_id": "ingest_markdown", "parameters": {"path": "."}}
        await client.call_tool("execute", arguments, progress_callback=record_progress)
    assert steps == [(1, 2, "a.md"), (2, 2, "b.md")]


def test_one_memory_cannot_supersede_a_whole_document(run, project):
    write_file(project / "manual.md", MANUAL)
    run("ingest_markdown", path="manual.md")
    reply = run("remember", content="Backups of the main database run at noon.")
    assert "hint" not in reply
    with assert_raises_code("invalid", "the whole of manual.md"):
        run("remember", content="Backups of the main database run at noon.", supersedes=reply["similar"][0]["id"])
    assert recall_locations(run, "deploys")[0] == ("manual.md", "Manual > Deploys")
