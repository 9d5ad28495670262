"""An install never replaces an item with a different one that only has the same id."""

import re
import shlex

import pytest

from tests.registry.samples import build_skill, commit_files, read_files
from tests.support import create_item, write_file
from toolcrib import Crib


@pytest.fixture
def create_source(project, tmp_path):
    """Put a skill `ui` in a source. Return the command that installs it, and the source's name in messages."""

    def create(kind, name):
        text = build_skill("ui", f"From {name}.")
        if kind == "directory":
            write_file(project / name / "ui/SKILL.md", text)
            return ["install", f"./{name}/ui", "--yes"], f"./{name}/ui"
        if kind == "subdirectory":
            write_file(project / "kit" / name / "ui/SKILL.md", text)
            return ["install", "./kit", "--only", f"{name}/ui", "--yes"], "./kit"
        if kind == "git":
            url = commit_files(tmp_path / name, {"skills/ui/SKILL.md": text})
            return ["install", url, "--yes"], url
        (tmp_path / name / ".ai").mkdir(parents=True)
        with Crib(tmp_path / name) as author:
            location = "user" if kind == "user" else "project"
            create_item(author, "ui", item_type="directive", files={"SKILL.md": text}, location=location)
            if kind == "user":
                return ["show", "ui", "--source", "user", "--destination", "project"], "the user space"
            author.execute("ui", action="publish", item_type="directive")
            return ["install", "ui", "--yes"], "the embedded registry"

    return create


def run_hinted_commands(cli, error):
    commands = re.findall(r"`toolcrib (.*?)`", error)
    assert [command.split()[0] for command in commands] == ["create", "delete"]
    for command in commands:
        cli(*shlex.split(command))


@pytest.mark.parametrize(
    ("first_kind", "second_kind"),
    [
        ("directory", "directory"),
        ("subdirectory", "subdirectory"),
        ("git", "git"),
        ("directory", "registry"),
        ("registry", "git"),
        ("git", "user"),
    ],
)
def test_another_source_is_refused_and_the_hint_keeps_both(crib, cli, project, create_source, first_kind, second_kind):
    first_command, first_name = create_source(first_kind, "first")
    cli(*first_command)
    second_command, second_name = create_source(second_kind, "second")
    before = read_files(project / ".ai")
    result = cli(*second_command, check=False)
    assert result.returncode == 1
    assert f"ui is installed from {first_name}, and {second_name}" in result.stderr
    assert read_files(project / ".ai") == before
    run_hinted_commands(cli, result.stderr)
    cli(*second_command)
    for item_id, expected in (("ui-1", "From first.\n"), ("ui", "From second.\n")):
        loaded = crib.load(item_id)
        assert (loaded["content"], loaded["status"]) == (expected, "verified")
    assert cli("sync", "--json").json["ok"]


@pytest.mark.parametrize(
    "files",
    [
        {"tools/ui.py": '"""Name it."""\ndef main(): return "VALUE"\n'},
        {"tools/ui.sh": "#!/usr/bin/env bash\n# Name it.\necho VALUE\n"},
        {
            "tools/ui/tool.yaml": "tool_id: ui\ndescription: Name it.\n",
            "tools/ui/ui.py": 'def main(): return "VALUE"\n',
            "tools/ui/helper.py": "",
        },
        {"directives/ui.md": "---\nname: ui\n---\nVALUE\n"},
        {"knowledge/ui.md": "---\nzettel_id: ui\n---\nVALUE\n"},
    ],
    ids=lambda files: next(iter(files)),
)
def test_the_hint_keeps_both_for_every_item_form(crib, cli, tmp_path, files):
    for source in ("first", "second"):
        for name, text in files.items():
            write_file(tmp_path / source / ".ai" / name, text.replace("VALUE", source))
    cli("install", tmp_path / "first", "--yes")
    run_hinted_commands(cli, cli("install", tmp_path / "second", "--yes", check=False).stderr)
    cli("install", tmp_path / "second", "--yes")
    item_type = next(iter(files)).partition("/")[0].removesuffix("s")
    outputs = [cli("run", item_id, "--type", item_type).stdout.strip() for item_id in ("ui-1", "ui")]
    assert outputs == ["first", "second"]


@pytest.mark.parametrize("kind", ["directory", "git"])
def test_a_newer_version_from_the_same_source_still_replaces(crib, cli, project, tmp_path, create_source, kind):
    command, name = create_source(kind, "first")
    cli(*command)
    if kind == "git":
        commit_files(tmp_path / "first", {"skills/ui/SKILL.md": build_skill("ui", "Newer.")})
    else:
        write_file(project / "first/ui/SKILL.md", build_skill("ui", "Newer."))
    cli("install", f"{name}/", "--yes")
    assert crib.load("ui")["content"] == "Newer.\n"
