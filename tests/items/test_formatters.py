"""What Toolcrib writes is unchanged by the real ruff and Prettier, so formatting a project breaks no signature."""

import json
import random
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.formatters import run_prettier, run_ruff_format
from tests.registry.samples import read_files
from tests.scripts.test_dependencies import publish  # noqa: F401
from tests.support import assert_raises_code, create_item, update_item, write_file
from toolcrib.items.models import ItemBundle
from toolcrib.trust.signatures import sign_bundle

FUNCTION = '"""Return a number."""\n\n\ndef main():\n    return 1\n'
DEPENDENT = '# /// script\n# dependencies = ["lib"]\n# ///\n' + FUNCTION
MANIFEST = """# A runtime.
tool_type: runtime
version: 1.0.0 # Raise it for each release.
description: "Run a script: strictly."

# Any key is allowed here.
metadata: { owner: me, labels: [a, b] }
tags:
  [
    first-of-several-long-tags,
    second-of-several-long-tags,
    third-of-several-long-tags,
  ]

config:
  command: bash # From PATH.
  env: { A: b }
  args:
    - -eu

name: strict
"""
CLEAN_FILES = {
    "tools/function.py": FUNCTION,
    "tools/crlf.py": FUNCTION.replace("\n", "\r\n"),
    "tools/trailing_class.py": FUNCTION + "\n\nclass Unused:\n    pass\n",
    "tools/guarded.py": FUNCTION + '\n\nif __name__ == "__main__":\n    main()\n',
    "tools/javascript.js": "// Print a number.\nconsole.log(1);\n",
    "tools/strict.yaml": MANIFEST,
    "tools/block_scalar.yml": "tool_type: runtime\nconfig:\n  command: sh\ndescription: |\n  Run a script.\n",
    "tools/directory/tool.yaml": "description: >\n  Return a number.\n",
    "tools/directory/main.py": FUNCTION,
    "directives/list.md": "# Steps\n\n- one\n- two\n",
    "directives/fence.md": "---\ndescription: Build.\n---\n\n```sh\nmake\n```\n",
    "directives/skill/SKILL.md": "---\nname: skill\ndescription: Quote.\n---\n\n> Quoted.\n",
    "knowledge/table.md": "| a   | b   |\n| --- | --- |\n| 1   | 2   |\n",
    "knowledge/only_front_matter.md": "---\ntitle: Empty\n---\n",
}
ITEM_TYPES = {"tools": "tool", "directives": "directive", "knowledge": "knowledge"}
ITEMS = dict.fromkeys((Path(name.split("/")[1]).stem, ITEM_TYPES[name.split("/")[0]]) for name in CLEAN_FILES)


def assert_format_clean(directory):
    before = read_files(directory)
    run_ruff_format(directory)
    run_prettier(directory)
    assert read_files(directory) == before


@pytest.fixture
def signed_items(crib, project):
    for name, text in CLEAN_FILES.items():
        write_file(project / ".ai" / name, text)
    assert_format_clean(project)
    for item_id, item_type in ITEMS:
        create_item(crib, item_id, item_type=item_type)


def test_signing_keeps_every_file_type_format_clean(crib, project, signed_items):
    assert_format_clean(project)
    assert {crib.load(item_id, item_type=item_type)["status"] for item_id, item_type in ITEMS} == {"verified"}


def test_editing_fields_keeps_every_file_type_format_clean(crib, project, signed_items):
    for item_id, item_type in ITEMS:
        update_item(crib, item_id, item_type, description="Note: it's new.", tags=["a", "true"], version="1.10.0")
    update_item(crib, "function", permissions={"read": ["data"]})
    update_item(crib, "strict", manifest={"name": None, "config": {"args": ["-e"], "env": {"B": "1"}}})
    update_item(crib, "fence", "directive", content="Only a body.\n")
    assert_format_clean(project)
    manifest = (project / ".ai/tools/strict.yaml").read_text()
    for preserved in ("# Raise it for each release.", "# From PATH.", "metadata: { owner: me, labels: [a, b] }"):
        assert preserved in manifest
    assert crib.load("fence")["content"] == "Only a body.\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_lock_block_is_format_clean(crib, project, publish, newline):  # noqa: F811
    publish(1)
    path = write_file(project / ".ai/tools/locked.py", DEPENDENT.replace("\n", newline))
    create_item(crib, "locked")
    create_item(crib, "directory", files={"main.py": DEPENDENT})
    update_item(crib, "locked", tags=["a"])
    assert "# /// toolcrib-lock" in path.read_text()
    assert_format_clean(project)
    assert crib.execute("locked") == {"result": 1}


def test_generated_items_are_format_clean(crib, cli, project, tmp_path):
    create_item(crib, "note", "A fact.", "knowledge", tags=["a"], name="Title: quoted")
    create_item(crib, "steps", "- one\n- two\n", "directive", manifest={"inputs": [{"name": "x", "type": "string"}]})
    server = {"transport": "stdio", "command": "server", "args": ["--port", "80", "@scope/name"]}
    create_item(crib, "server", manifest={"tool_type": "mcp_server", "description": "A server.", "config": server})
    crib.execute("remember", {"content": "The build uses make."})
    operation = {"operationId": "list", "parameters": [{"name": "q", "in": "query", "schema": {"type": "string"}}]}
    description = {"openapi": "3.1.0", "info": {"title": "Pets", "version": "1"}, "paths": {"/": {"get": operation}}}
    cli("import", write_file(tmp_path / "pets.json", json.dumps(description)), "--base-url", "http://127.0.0.1:1")
    assert_format_clean(project)
    assert crib.load("pets.list")["status"] == "verified"


def test_random_manifest_edits_are_format_clean_and_lossless(crib, project):
    generator = random.Random(0)
    fragments = ["a", "b c", ": ", " #", "'", '"', "\\", "\n", "1.0", "true", "- ", "*", "é", "{", "long text " * 12]

    def generate_value(depth):
        kind = generator.randrange(6 if depth else 4)
        if kind == 4:
            return [generate_value(depth - 1) for _ in range(generator.randrange(3))]
        if kind == 5:
            return {key: generate_value(depth - 1) for key in generator.sample(["a", "1", "b: c", "$ref"], 2)}
        return "".join(generator.choices(fragments, k=kind)) if kind else generator.choice([1, 1.5, True, ""])

    for index in range(40):
        path = write_file(project / f".ai/tools/runtime{index}.yaml", MANIFEST)
        changes = {key: generate_value(3) for key in ("metadata", "extra")} | {"description": f"A {generate_value(0)}"}
        update_item(crib, path.stem)
        update_item(crib, path.stem, manifest=changes)
        assert YAML(typ="safe").load(path) == YAML(typ="safe").load(MANIFEST) | changes
    assert_format_clean(project)


@pytest.mark.parametrize("ending", ["", "\n", "\n\n\n"])
def test_a_signature_without_a_separator_verifies_before_and_after_formatting(crib, project, ending):
    """Earlier releases wrote the signature line directly below the signed text."""
    bundle = ItemBundle("number", "tool", "number.py", {"number.py": (FUNCTION + ending).encode()})
    line = sign_bundle(bundle, crib.container.signers.private_key)
    path = write_file(project / ".ai/tools/number.py", f"{FUNCTION}{ending}# {line}\n")
    assert crib.execute("number") == {"result": 1}
    assert update_item(crib, "number")["signature"]["hash"] == bundle.digest
    if ending != "\n\n\n":
        write_file(path, f"{FUNCTION}{ending}# {line}\n")
        run_ruff_format(path)
        assert crib.execute("number") == {"result": 1}
    write_file(path, path.read_text().replace("return 1", "return 2"))
    with assert_raises_code("modified"):
        crib.execute("number")


@pytest.mark.parametrize("ending", ["", "\n"])
def test_an_installed_script_with_one_blank_line_before_its_lock_is_still_pinned(
    crib,
    cli,
    project,
    publish,  # noqa: F811
    tmp_path,
    ending,
):
    """Earlier releases wrote one blank line before the lock block."""
    publish(1)
    write_file(tmp_path / "source/.ai/tools/locked.py", DEPENDENT + ending)
    cli("install", tmp_path / "source", "--yes")
    path = project / ".ai/tools/locked.py"
    lock_block = "# /// toolcrib-lock" + path.read_text().partition("# /// toolcrib-lock")[2]
    text = f"{DEPENDENT}{ending}\n{lock_block.partition('# toolcrib:signed')[0].rstrip()}\n"
    line = sign_bundle(
        ItemBundle("locked", "tool", path.name, {path.name: text.encode()}), crib.container.signers.private_key
    )
    write_file(path, f"{text}# {line}\n")
    assert cli("sync", "--locked", "--json").json["installed"] == []
