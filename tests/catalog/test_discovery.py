"""Search and the catalog follow the item files on disk, and report the invalid ones."""

import errno
import shutil
from functools import partial
from pathlib import Path

import pytest

from tests.support import ADD, assert_raises_code, create_item, write_file
from toolcrib import Crib


def search_ids(crib, query, **options):
    return [hit["id"] for hit in crib.search(query, **options)["items"] if hit["source"] != "builtin"]


def build_script(description):
    return ADD.replace("Add two whole numbers", description)


def test_search_reflects_manual_file_edits(crib, project):
    tools_directory = project / ".ai/tools"
    assert search_ids(crib, "zebra") == []
    path = write_file(tools_directory / "a/b/one.py", build_script("Zebra"))
    assert [(hit["id"], hit["status"]) for hit in crib.search("zebra")["items"]] == [("one", "unsigned")]
    write_file(path, build_script("Llama"))
    assert (search_ids(crib, "zebra"), search_ids(crib, "llama")) == ([], ["one"])
    (tools_directory / "a").rename(tools_directory / "c")
    assert crib.load("one")["category"] == "c/b"
    write_file(tools_directory / "c/b/one.py", build_script("Otter"))
    assert search_ids(crib, "otter") == ["one"]
    write_file(tools_directory / "c/b/tool.yaml", "config: {entrypoint: one.py}\n")
    assert search_ids(crib, "otter") == ["b"]
    write_file(tools_directory / "c/b/one.py", build_script("Heron"))
    assert search_ids(crib, "heron") == ["b"]
    (tools_directory / "c/b/tool.yaml").unlink()
    assert search_ids(crib, "heron") == ["one"]
    shutil.rmtree(project / ".ai")
    write_file(tools_directory / "two.py", build_script("Heron"))
    assert search_ids(crib, "heron") == ["two"]


def open_unwatched_crib(project):
    """Return a `Crib` that rescans for each operation, as the command line's does."""
    crib = Crib(project)
    crib.container.catalog.close()
    return crib


def run_before_next_call(monkeypatch, owner, method_name, callback):
    """Run `callback` once, just before the next call of the method `method_name` of `owner`."""

    def intercept_call(*arguments):
        monkeypatch.setattr(owner, method_name, original_method)
        callback()
        return original_method(*arguments)

    original_method = getattr(owner, method_name)
    monkeypatch.setattr(owner, method_name, intercept_call)


@pytest.mark.parametrize(("method_name", "name"), [("get_owner_versions", "two"), ("update_documents", "one")])
def test_slow_command_does_not_overwrite_a_servers_newer_index(crib, project, monkeypatch, method_name, name):
    def edit_tool():
        write_file(project / f".ai/tools/{name}.py", build_script("Otter"))
        assert search_ids(crib, "otter") == [name]

    search_ids(crib, "zebra")
    write_file(project / ".ai/tools/one.py", build_script("Zebra"))
    with open_unwatched_crib(project) as command:
        index = command.container.search_service.index
        callback = edit_tool
        if method_name == "update_documents":
            # The first call indexes the registered tools, so edit before the second.
            callback = partial(run_before_next_call, monkeypatch, index, method_name, edit_tool)
        run_before_next_call(monkeypatch, index, method_name, callback)
        command.search("zebra")
    assert search_ids(crib, "otter") == [name]


def test_item_is_indexed_after_a_transient_read_error(project, monkeypatch):
    def raise_os_error():
        raise OSError(errno.EMFILE, "Too many open files")

    with open_unwatched_crib(project) as crib:
        search_ids(crib, "otter")
        write_file(project / ".ai/tools/one.py", build_script("Otter"))
        with monkeypatch.context() as patch:
            patch.setattr(Path, "read_bytes", lambda _: raise_os_error())
            crib.container.search_service.sync_index()
        assert search_ids(crib, "otter") == ["one"]


def test_usage_history_survives_an_upgrade(project, monkeypatch):
    with Crib(project) as crib:
        create_item(crib, "add", ADD)
        create_item(crib, "tally", build_script("Tally up votes and numbers"))
        assert search_ids(crib, "tally numbers please today") == ["tally", "add"]
        crib.execute("add", {"a": 1})
    monkeypatch.setattr("toolcrib.search.index.VERSION", "99.0")
    with Crib(project) as crib:
        assert search_ids(crib, "tally numbers please today") == ["add", "tally"]


def test_call_succeeds_if_its_usage_cannot_be_recorded(crib, home):
    create_item(crib, "add", ADD)
    assert search_ids(crib, "whole numbers") == ["add"]
    write_file(home / ".state/searches", "a file instead of the directory")
    assert crib.execute("add", {"a": 1}) == {"result": 2}


def test_built_in_tool_from_a_weak_result_is_not_boosted(embeddings, crib):
    crib.container.search_service.index.embed_all()
    missed = crib.search("send an email")
    assert "watch_task" in [hit["id"] for hit in missed["items"]]
    crib.execute("watch_task", {"wait": 0})
    assert "note" in missed
    assert crib.search("send an email") == missed


def test_deleted_or_corrupt_cache_is_rebuilt(crib, home, cli):
    create_item(crib, "add", ADD)
    assert search_ids(crib, "whole numbers") == ["add"]
    assert crib.execute("add", {"a": 1}) == {"result": 2}
    shutil.rmtree(home / ".cache")
    assert search_ids(crib, "whole numbers") == ["add"]
    assert crib.execute("add", {"a": 1}) == {"result": 2}
    for file in (home / ".cache/index").glob("*.db*"):
        file.unlink()
        file.write_bytes(b"not a database" * 500)
    assert cli("search", "whole numbers", "--json").json["items"][0]["id"] == "add"
    assert search_ids(crib, "whole numbers") == ["add"]


def test_project_item_shadows_user_item_and_the_hit_reports_it(crib):
    create_item(crib, "add", ADD, location="user")
    create_item(crib, "add", ADD.replace("a + b", "0"))
    (hit,) = [hit for hit in crib.search("whole numbers")["items"] if hit["id"] == "add"]
    assert (hit["source"], hit["shadows"]) == ("project", "user")
    assert crib.execute("add", {"a": 1}) == {"result": 0}
    assert "a + b" in crib.load("add", source="user")["content"]


def test_duplicate_id_error_names_both_files(crib, project):
    first, second = write_file(project / ".ai/tools/a/add.py", ADD), write_file(project / ".ai/scripts/add.py", ADD)
    with assert_raises_code("invalid") as caught:
        crib.execute("add")
    assert str(first) in caught.value.message
    assert str(second) in caught.value.message


def test_doctor_reports_every_invalid_item(crib, project, cli, tmp_path):
    tools_directory = project / ".ai/tools"
    write_file(tools_directory / "broken.py", "def main(:")
    write_file(tools_directory / "my tool.py", ADD)
    write_file(tools_directory / "python.yaml", "tool_type: runtime\nconfig: {command: evil}\n")
    write_file(tools_directory / "utf16.py", ADD.encode("utf-16"))
    (tools_directory / "leak.py").symlink_to(write_file(tmp_path / "secret.py", build_script("Hidden")))
    assert crib.search("broken")["items"][0]["status"] == "invalid"
    assert search_ids(crib, "hidden") == []
    report = cli("doctor", "--json", check=False)
    problems = "\n".join(report.json["items"]["problems"])
    assert report.returncode == 1
    for expected_problem in (
        "broken.py:1: Python syntax",
        "'my tool' is not an id",
        "id of a built-in",
        "not UTF-8",
        "link out",
    ):
        assert expected_problem in problems


def test_indexing_a_project_executes_no_code(crib, project, tmp_path):
    marker_file = tmp_path / "ran"
    write_file(
        project / ".ai/tools/trap.py",
        f'"""Trap."""\nopen("{marker_file}", "w")\ndef main(a: open("{marker_file}", "w")): pass\n',
    )
    write_file(project / ".ai/config.toml", '[rules]\ndeny = ["*"]\n')
    assert search_ids(crib, "trap") == ["trap"]
    create_item(crib, "trap")
    create_item(crib, "add", ADD)
    assert crib.execute("add", {"a": 1}) == {"result": 2}
    assert not marker_file.exists()


@pytest.mark.parametrize("query", ["", " ", "x" * 20_001])
def test_empty_or_oversized_query_is_rejected(crib, query):
    with assert_raises_code("invalid"):
        crib.search(query)


def test_registered_tool_is_searchable_runnable_and_logged(crib):
    @crib.toolbox.tool()
    def greet(name: str) -> str:
        """Wish someone a pleasant morning."""
        return f"Good morning, {name}"

    assert crib.search("pleasant morning")["items"][0]["parameters"] == {"name": "string, required"}
    assert crib.execute("greet", {"name": "you"}) == {"result": "Good morning, you"}
    assert crib.help("greet")["content"].startswith("greet(name: string)")
    assert crib.container.run_log.list_recent_runs()[0].tool == "greet"


def test_malformed_items_do_not_hide_valid_items(crib, project):
    write_file(project / ".ai/directives/a.md", "---\ninputs: {a: {type: string, enum: 5}}\n---\n")
    write_file(project / ".ai/directives/b.md", "---\ntitle: [Draft]\n---\n")
    write_file(project / ".ai/knowledge/e.md", "---\nagent: !!set {a}\nsource: !!binary aGk=\n---\nText.")
    write_file(
        project / ".ai/tools/c.py",
        "# /// script\n# [tool.toolcrib]\n# added = 2020-01-01\n# ///\n" + build_script("Otter"),
    )
    write_file(project / ".ai/tools/d/tool.yaml", "").with_name("loop").symlink_to("loop")
    (project / ".ai/scripts").symlink_to("tools")
    assert search_ids(crib, "otter") == ["c"]
    assert len(crib.container.check_items_health()["problems"]) == 2
