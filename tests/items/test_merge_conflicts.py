"""Conflicts from a real `git merge` are reported with the next step. Quoted conflict markers are ordinary text."""

import re
import shlex

import pytest

from tests.registry.samples import build_skill, commit_files, read_files, run_git
from tests.support import assert_raises_code, create_item, update_item, write_file
from toolcrib.items.models import ItemBundle
from toolcrib.trust.signatures import sign_bundle

CONFLICT = "<<<<<<< HEAD\nours\n=======\ntheirs\n>>>>>>> topic\n"
PADDING = "\n\n# 1\n# 2\n# 3\n# 4\n# 5\n"
PYTHON = '"""Return a word."""\n\ndef main():\n    return "VALUE"\n'
# Each case is an item type and its files. Both branches replace VALUE.
CASES = {
    "python": ("tool", {"tools/it.py": PYTHON}),
    "docstring": ("tool", {"tools/it.py": '"""Return 1.\n\nVALUE\n"""\n\ndef main():\n    return 1\n'}),
    "script_block": ("tool", {"tools/it.py": '# /// script\n# tags = ["VALUE"]\n# ///\n"""One."""\ndef main(): 1\n'}),
    "bash": ("tool", {"tools/it.sh": "#!/usr/bin/env bash\n# Print a word.\necho VALUE\n"}),
    "node": ("tool", {"tools/it.js": '// Print a word.\nconsole.log("VALUE");\n'}),
    "yaml": ("tool", {"tools/it.yaml": "tool_type: runtime\nconfig: {command: sh}\ndescription: VALUE\n"}),
    "module": (
        "tool",
        {"tools/it/tool.yaml": "description: One.\n", "tools/it/main.py": "def main(): 1\n", "tools/it/x.py": PYTHON},
    ),
    "directive": ("directive", {"directives/it.md": "Say VALUE.\n"}),
    "front_matter": ("directive", {"directives/it.md": "---\ndescription: VALUE\n---\nSay it.\n"}),
    "code_fence": ("directive", {"directives/it.md": "Run:\n\n```\nVALUE\n```\n"}),
    "skill_data": ("directive", {"directives/it/SKILL.md": build_skill("it"), "directives/it/data.csv": "VALUE\n"}),
    "knowledge": ("knowledge", {"knowledge/it.md": "It is VALUE.\r\n"}),
}


def merge_branches(project, apply_change, style="merge"):
    """Call `apply_change` with each branch's name on that branch, then merge with a conflict."""
    commit_files(project, {})
    run_git(project, "branch", "theirs")
    for branch in ("theirs", "main"):
        run_git(project, "checkout", branch)
        apply_change(branch)
        commit_files(project, {})
    assert b"CONFLICT" in run_git(project, "-c", f"merge.conflictStyle={style}", "merge", "theirs", check=False).stdout


def resolve_conflicts(project):
    for name, data in read_files(project / ".ai").items():
        write_file(project / ".ai" / name, re.sub(rb"(?ms)^<{7} [^\n]*\n|^[=|]{7}.*?^>{7}[^\n]*\n", b"", data))
    run_git(project, "add", "-A")


@pytest.mark.parametrize("is_signed", [True, False], ids=["signed", "unsigned"])
@pytest.mark.parametrize("case", CASES)
def test_merge_conflict_is_reported_and_never_signed(crib, project, case, is_signed):
    item_type, files = CASES[case]

    def write_version(value):
        for name, text in files.items():
            write_file(project / ".ai" / name, text.replace("VALUE", value))
        if is_signed:
            update_item(crib, "it", item_type)

    write_version("base")
    merge_branches(project, write_version, "diff3" if is_signed else "merge")
    before = read_files(project / ".ai")
    attempts = [lambda: update_item(crib, "it", item_type), lambda: create_item(crib, "it", item_type=item_type)]
    if is_signed:
        attempts += [
            lambda: crib.execute("it", item_type=item_type),
            lambda: update_item(crib, "it", item_type, tags=["a"]),
        ]
    for attempt in attempts:
        with assert_raises_code("invalid", r":\d+: unresolved merge conflict") as caught:
            attempt()
        assert "toolcrib update it" in caught.value.hint
    assert read_files(project / ".ai") == before
    resolve_conflicts(project)
    update_item(crib, "it", item_type)
    assert crib.load("it", item_type=item_type)["status"] == "verified"


def test_a_conflict_on_only_the_signature_line_is_resolved_by_the_named_command(crib, cli, project):
    source = (
        f'"""Add."""\ntheirs_count = 0{PADDING}main_count = 0{PADDING}def main(): return theirs_count + main_count\n'
    )
    path = write_file(project / ".ai/tools/it.py", source)
    create_item(crib, "it")
    merge_branches(
        project, lambda name: update_item(crib, "it", edits=[{"old": f"{name}_count = 0", "new": f"{name}_count = 1"}])
    )
    marker_line = path.read_text().splitlines().index("<<<<<<< HEAD") + 1
    error = cli("run", "it", check=False).stderr
    assert f"it.py:{marker_line}: unresolved merge conflict" in error
    assert "syntax error" not in error
    assert "merge conflict" in cli("doctor", check=False).stdout
    # "Accept both changes" in an editor keeps both signature lines.
    write_file(path, re.sub(r"(?m)^[<=>]{7}.*\n", "", path.read_text()))
    cli(*shlex.split(re.search(r"`toolcrib (.*?)`", error)[1]))
    assert crib.execute("it") == {"result": 2}
    assert path.read_text().count("toolcrib:signed") == 1


def test_conflict_in_the_lock_file_is_reported(cli, project, tmp_path):
    def install_version(branch):
        write_file(tmp_path / "source/it/SKILL.md", build_skill("it", branch))
        cli("install", tmp_path / "source/it", "--yes")

    install_version("base")
    merge_branches(project, install_version)
    for command in (["sync"], ["install", tmp_path / "source/it", "--yes"]):
        error = cli(*command, check=False).stderr
        assert re.search(r"toolcrib.lock:\d+: unresolved merge conflict\n.*`toolcrib sync`", error)
    resolve_conflicts(project)
    assert cli("sync", "--locked", "--json").json["ok"]


@pytest.mark.parametrize(
    ("item_type", "content"),
    [
        ("directive", CONFLICT),
        ("directive", "Partly resolved.\n\n>>>>>>> topic\n"),
        ("knowledge", f"---\n{CONFLICT}---\nText.\n"),
        ("tool", f"tool_type: runtime\n{CONFLICT}"),
        ("tool", f"# /// script\n{CONFLICT}# ///\n{PYTHON}"),
        ("tool", f"#!/usr/bin/env bash\n# Print.\n{CONFLICT}"),
    ],
)
def test_content_with_conflict_markers_is_refused(crib, project, item_type, content):
    with assert_raises_code("invalid", "unresolved merge conflict"):
        create_item(crib, "it", content, item_type)
    assert read_files(project) == {}


def test_quoted_markers_are_ordinary_text(crib, project):
    commit_files(project, {"README": "A repository with no merge in progress.\n"})
    document = (
        f"Title\n=======\n\n```diff\n{CONFLICT}```\n\n~~~~\n```\n{CONFLICT}~~~~\n\n    <<<<<<< HEAD\n\n"
        "<<<<<<< SEARCH\nold\n=======\nnew\n>>>>>>> REPLACE\n"
    )
    create_item(crib, "guide", document, "directive", files={"example.txt": CONFLICT})
    update_item(crib, "guide", "directive", tags=["git"])
    assert crib.load("guide")["content"] == document
    create_item(crib, "python_sample", f'"""Return a sample."""\ndef main():\n    return """\\\n{CONFLICT}"""\n')
    create_item(crib, "bash_sample", f"#!/usr/bin/env bash\n# Print a sample.\ncat <<'END'\n{CONFLICT}END\n")
    assert crib.execute("python_sample")["result"] == CONFLICT
    assert crib.execute("bash_sample")["result"] == CONFLICT.rstrip()


def test_a_note_that_an_earlier_release_signed_with_markers_still_verifies(crib, project):
    line = sign_bundle(
        ItemBundle("it", "knowledge", "it.md", {"it.md": CONFLICT.encode()}), crib.container.signers.private_key
    )
    write_file(project / ".ai/knowledge/it.md", f"{CONFLICT}<!-- {line} -->\n")
    assert crib.load("it")["status"] == "verified"
