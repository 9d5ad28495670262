"""Creating, updating, moving and deleting items."""

import os
import re
from itertools import product
from pathlib import Path

import pytest

from tests.support import ADD, READER, assert_raises_code, create_item, update_item, write_file
from toolcrib import Crib
from toolcrib.errors import CribError
from toolcrib.items.rendering import escape_unprintable
from toolcrib.toolbox.calls import Caller

MANIFEST = """\
# A comment.
tool_id: shout   # the id
owner: platform
description: Write a text in capitals.
parameters:
  - {name: text, type: string, required: true}
config:
  entrypoint: run.sh
"""
SHOUT = '#!/usr/bin/env bash\necho "${ARG_TEXT^^}"\n'


def read_tree(directory):
    return {str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_signing_appends_one_signature_line(crib):
    text = Path(create_item(crib, "add", ADD)["path"]).read_text()
    assert text.startswith(ADD)
    assert text.removeprefix(ADD + "\n\n").count("\n") == 1


def test_create_without_content_signs_the_existing_file(crib, project):
    path = write_file(project / ".ai/scripts/math/add.py", ADD)
    created = create_item(crib, "add")
    assert (created["path"], created["category"]) == (str(path), "math")
    assert crib.execute("add", {"a": 1}) == {"result": 2}
    with assert_raises_code("exists"):
        create_item(crib, "add")
    with assert_raises_code("invalid", "nothing to create"):
        create_item(crib, "absent")


def test_create_replaces_the_signature_of_a_copied_file(crib):
    path = Path(create_item(crib, "add", ADD)["path"])
    write_file(path.with_name("plus.py"), path.read_bytes())
    with assert_raises_code("modified"):
        crib.execute("plus", {"a": 1})
    create_item(crib, "plus")
    assert path.with_name("plus.py").read_text().count("toolcrib:signed") == 1


def test_update_keeps_comments_order_unknown_keys_and_private_files(crib):
    directory = Path(create_item(crib, "shout", files={"tool.yaml": MANIFEST, "run.sh": SHOUT, "old.txt": "x"})["path"])
    write_file(directory / ".env", "KEY=1")
    update_item(crib, "shout", description="Shout.", files={"old.txt": None, "data/a.bin": {"base64": "AAE="}})
    assert (directory / "tool.yaml").read_text().startswith(MANIFEST.replace("Write a text in capitals.", "Shout."))
    assert sorted(read_tree(directory)) == [".env", "data/a.bin", "run.sh", "tool.yaml"]
    assert os.access(directory / "run.sh", os.X_OK)
    update_item(crib, "shout", content=SHOUT.replace("^^", ",,"))
    assert crib.execute("shout", {"text": "Hi"}) == {"result": "hi"}
    crib.execute("shout", {"confirm": True}, action="delete")
    assert sorted(read_tree(directory)) == [".env"]


def test_content_update_keeps_the_manifest_fields_of_a_single_file_script(crib):
    create_item(crib, "reader", READER, description="Show a file.", tags="io, files", permissions={"read": ["a"]})
    update_item(crib, "reader", content=READER.replace("read()", "readline()"))
    loaded = crib.load("reader")
    assert (loaded["description"], loaded["permissions"]) == ("Show a file.", {"read": ["a"]})
    assert loaded["content"].startswith('"""Read a file."""')
    assert "approval" not in update_item(crib, "reader", permissions={})


def test_update_signs_a_manual_edit_and_returns_its_diff(crib):
    path = Path(create_item(crib, "add", ADD)["path"])
    write_file(path, path.read_text().replace("a + b", "a * b") + "# a note below the signature\n")
    changes = update_item(crib, "add")["changes"]
    assert "-    return a + b\n+    return a * b\n+\n+\n+# a note below" in changes
    assert crib.execute("add", {"a": 3, "b": 4}) == {"result": 12}
    signed = path.read_bytes()
    assert update_item(crib, "add")["changes"] == "nothing changed"
    assert path.read_bytes() == signed


def test_content_update_does_not_sign_a_tampered_header(crib):
    path = Path(create_item(crib, "reader", READER, permissions={"read": ["a"]})["path"])
    write_file(path, path.read_text().replace('["a"]', '["~"]'))
    update_item(crib, "reader", content=READER)
    assert crib.load("reader")["permissions"] == {"read": ["a"]}


@pytest.mark.parametrize(
    "change",
    [
        {"content": "def main(:"},
        {"edits": [{"old": "absent", "new": ""}]},
        {"edits": [{"old": "int", "new": "float"}]},
        {"manifest": {"examples": [{"arguments": {"a": 1}, "result": 3}]}},
        {"executor": "absent"},
        {"category": "../../x"},
        {"files": {"more.py": ""}},
        {"contents": ADD},
    ],
)
def test_failed_update_changes_no_file(crib, project, change):
    create_item(crib, "add", ADD)
    before = read_tree(project)
    with assert_raises_code("invalid"):
        update_item(crib, "add", **change)
    assert read_tree(project) == before


def test_examples_run_before_signing_unless_the_tool_has_permissions(crib, project):
    examples = {"examples": [{"arguments": {"a": 1}, "result": 2}, {"arguments": {"a": 2}, "result": 9}]}
    with assert_raises_code("invalid", "example 2 .* expected 9, got 3"):
        create_item(crib, "add", ADD, manifest=examples)
    assert not read_tree(project)
    assert "not run" in create_item(crib, "add", ADD, manifest=examples, permissions={"read": ["."]})["examples"]
    assert crib.execute("run_examples", {"tool_id": "add"})["result"]["code"] == "approval_required"


@pytest.mark.parametrize(
    ("item_id", "parameters"),
    [
        ("hel*", {}),
        ("../add", {}),
        ("a" * 129, {}),
        ("python", {}),
        ("run_examples", {}),
        ("add", {"category": "../../x"}),
        ("add", {"category": "/tmp/x"}),
        ("add", {"files": {"../out.py": "x"}}),
        ("add", {"files": {"/tmp/out.py": "x"}}),
        ("add", {"files": {".env": "x"}}),
    ],
)
def test_create_rejects_invalid_ids_and_escaping_paths(crib, project, item_id, parameters):
    with assert_raises_code("invalid"):
        create_item(crib, item_id, ADD, **parameters)
    assert not read_tree(project)


@pytest.mark.parametrize("link", [".ai", ".ai/tools", ".ai/tools/media"])
def test_symlink_out_of_the_project_is_neither_read_nor_written(tmp_path, link):
    outside = write_file(tmp_path / "outside/tools/media/private.py", ADD).parents[2]
    (path := tmp_path / "clone" / link).parent.mkdir(parents=True)
    path.symlink_to(outside / link.removeprefix(".ai").lstrip("/"))
    with Crib(tmp_path / "clone") as crib:
        with assert_raises_code("invalid"):
            create_item(crib, "add", ADD, category="media")
        with assert_raises_code("not_found"):
            crib.load("private")
    assert list(read_tree(outside)) == ["tools/media/private.py"]


def test_directory_item_and_category_cannot_share_a_path(crib):
    create_item(crib, "add", ADD, category="math")
    with assert_raises_code("exists"):
        create_item(crib, "math", files={"main.py": ADD})
    create_item(crib, "pack", files={"main.py": ADD})
    with assert_raises_code("invalid", "not a category"):
        create_item(crib, "inner", ADD, category="pack")


def test_category_update_moves_the_item(crib, project):
    create_item(crib, "add", ADD)
    update_item(crib, "add", category="math/basic")
    assert list(read_tree(project)) == [".ai/tools/math/basic/add.py"]
    assert crib.execute("add", {"a": 1}) == {"result": 2}


def test_delete_removes_the_shadowing_item_and_restore_recovers_it(crib, cli):
    create_item(crib, "add", ADD, location="user")
    create_item(crib, "add", ADD.replace("a + b", "0"))
    update_item(crib, "add", content=ADD.replace("a + b", "7"))
    assert crib.execute("add", {"confirm": True}, action="delete")["location"] == "project"
    assert crib.execute("add", {"a": 1}) == {"result": 2}
    for expected in (7, 0):
        cli("restore", "add")
        assert crib.execute("add", {"a": 1}) == {"result": expected}


def test_runtime_item_adds_a_language(crib, cli, tmp_path):
    runtime = {"tool_type": "runtime", "config": {"command": "awk", "args": ["-f"], "extensions": [".awk"]}}
    create_item(crib, "awk", manifest=runtime)
    created = create_item(crib, "hello", '# Say hello.\nBEGIN { print "hello"; exit }\n', executor="awk")
    assert (Path(created["path"]) / "main.awk").exists()
    assert crib.load("hello")["executors"] == ["awk", "subprocess"]
    assert crib.execute("hello") == {"result": "hello"}
    update_item(crib, "hello", manifest={"executor": None})
    assert crib.execute("hello") == {"result": "hello"}
    cli("create", "bye", write_file(tmp_path / "bye.awk", '# Say goodbye.\nBEGIN { print "bye"; exit }\n'))
    assert crib.execute("bye") == {"result": "bye"}


def test_content_update_keeps_dependencies_and_the_destructive_flag(crib):
    header = '# /// script\n# dependencies = ["six"]\n# [tool.toolcrib]\n# destructive = true\n# ///\n'
    create_item(crib, "add", header + ADD)
    for content in (ADD, "# /// script\n# [tool.toolcrib]\n# timeout = 5\n# ///\n" + ADD):
        update_item(crib, "add", content=content)
        item = crib.container.resolver.resolve_item("add")
        assert (item.dependencies, item.metadata["destructive"]) == (["six"], True)
        assert "six==" in Path(item.location.path).read_text()


@pytest.mark.parametrize(
    ("item_id", "item_type", "parameters"),
    [
        ("tool", "tool", {"manifest": {"tool_type": "runtime", "config": {"command": "x"}}}),
        ("SKILL", "directive", {"content": "Text."}),
        ("README", "knowledge", {"content": "Text."}),
        ("note", "knowledge", {"content": "Text.", "category": "node_modules"}),
    ],
)
def test_create_rejects_a_path_that_the_catalog_ignores(crib, item_id, item_type, parameters):
    with assert_raises_code("invalid", "would not be read"):
        create_item(crib, item_id, item_type=item_type, **parameters)


def test_language_as_tool_type_selects_its_runtime(crib):
    create_item(crib, "hello", '// Say hello.\nconsole.log("hello")\n', tool_type="javascript")
    assert crib.load("hello")["executors"] == ["node", "subprocess"]


def test_script_that_calls_main_runs_once(crib):
    create_item(crib, "once", '"""Print a hash."""\ndef main():\n    print("1234e56")\nmain()\n')
    assert crib.execute("once") == {"result": "1234e56"}


def test_load_shows_code_embedded_in_a_lock_block(crib, project):
    write_file(project / ".ai/tools/add.py", ADD + "\n# /// toolcrib-lock\n# a\rHIDDEN = 2\n# ///\n")
    assert "HIDDEN" in crib.load("add")["content"]


def test_create_rejects_a_path_that_differs_only_in_case(crib):
    create_item(crib, "add", ADD)
    with assert_raises_code("exists", "only in case"):
        create_item(crib, "Add", ADD)
    create_item(crib, "Add", READER, category="other")
    assert [crib.load(name)["category"] for name in ("add", "Add")] == ["", "other"]
    crib.execute("Add", {"confirm": True}, action="delete")
    assert crib.execute("add", {"a": 1})["result"] == 2
    with assert_raises_code("not_found"):
        crib.execute("ADD")


@pytest.mark.parametrize(("separator", "escaped"), [("\x0c", r"\x0c"), ("\u2028", r"\u2028")])
def test_diff_shows_a_newline_replaced_by_another_separator(crib, separator, escaped):
    path = Path(create_item(crib, "add", ADD + "# Check.\nassert main\n")["path"])
    write_file(path, path.read_text().replace("Check.\n", "Check." + separator))
    assert f"+# Check.{escaped}assert main" in escape_unprintable(update_item(crib, "add")["changes"])


def test_create_reports_a_top_level_call_of_main(crib):
    with assert_raises_code("invalid", "add.py:5: this call would run `main` a second time"):
        create_item(crib, "add", ADD + "print(main(1))\n")


def test_misspelled_id_suggests_only_items_visible_to_the_caller(crib, project):
    create_item(crib, "add_numbers", ADD)
    create_item(crib, "release-plan", "---\nlayer: global\n---\nShip it.", "knowledge")
    for misspelled_id, suggested_id in (
        ("add-numbers", "add_numbers"),
        ("addNumbers", "add_numbers"),
        ("remembr", "remember"),
    ):
        with assert_raises_code("not_found") as caught:
            crib.execute(misspelled_id)
        assert caught.value.hint.startswith(f"did you mean {suggested_id}?")
    with assert_raises_code("not_found") as caught:
        crib.load("release_plan")
    assert "release-plan" in caught.value.hint
    with Crib(project, caller=Caller(tool_patterns=("add-*",), read_layers=("learned",))) as restricted_crib:
        for operation, misspelled_id in product(
            (restricted_crib.execute, restricted_crib.load), ("add-numbers", "release_plan", "release-plan")
        ):
            with pytest.raises(CribError) as caught:
                operation(misspelled_id)
            assert not re.search("did you mean|it is a", caught.value.hint)
