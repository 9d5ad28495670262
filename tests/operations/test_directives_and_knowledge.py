"""Directives, skills and knowledge notes, through the library."""

from pathlib import Path

import pytest

from tests.support import ADD, READER, approve_pending, assert_raises_code, create_item, update_item, write_file
from toolcrib import Crib
from toolcrib.toolbox.calls import Caller

RELEASE = """\
---
name: release  # stays
description: Cut a release.
inputs:
  - {name: version, type: string, required: true}
  - {name: branch, type: string, default: main}
---
Tag {version} on {{ branch }}. Leave {this} and ${HOME} alone.
"""
SKILL = "---\nname: tables\ndescription: Tidy spreadsheets.\n---\nSee reference.md.\n"


def test_directive_validates_and_substitutes_its_inputs(crib, cli):
    create_item(crib, "release", RELEASE, "directive")
    rendered = "Tag {branch} on main. Leave {this} and ${HOME} alone.\n"
    assert crib.execute("release", {"version": "{branch}"}, item_type="directive") == {"result": rendered}
    assert cli("run", "release", "version=1.10").stdout.startswith("Tag 1.10 on main.")
    with assert_raises_code("invalid", "version"):
        crib.execute("release", item_type="directive")


def test_directive_update_preserves_unchanged_parts(crib):
    path = Path(create_item(crib, "release", RELEASE, "directive")["path"])
    update_item(crib, "release", "directive", description="Ship it.")
    update_item(crib, "release", "directive", content="Just tag.\n")
    front_matter = RELEASE.rpartition("---")[0].replace("Cut a release.", "Ship it.")
    assert path.read_text().startswith(front_matter + "---\n\nJust tag.\n\n<!-- toolcrib:signed")
    with assert_raises_code("rename_detected"):
        update_item(crib, "release", "directive", name="ship")


@pytest.mark.parametrize("directory", [".claude/skills", ".agents/skills"])
@pytest.mark.parametrize("space", ["project", "user"])
def test_skills_load_from_client_directories(crib, project, home, directory, space):
    skill = (project if space == "project" else home.parent) / directory / "tables"
    write_file(skill / "SKILL.md", "\ufeff" + SKILL)
    write_file(skill / "reference.md", "Columns.")
    write_file(skill / "scripts/add.py", ADD)
    hit = crib.search("tidy spreadsheets")["items"][0]
    assert (hit["id"], hit["item_type"], hit["source"], hit["status"]) == ("tables", "directive", space, "unsigned")
    loaded = crib.load("tables")
    assert (loaded["content"], loaded["files"]) == ("See reference.md.\n", ["reference.md", "scripts/add.py"])
    assert crib.load("tables", file="reference.md")["content"] == "Columns."
    with assert_raises_code("not_found"):
        crib.load("tables", file="../../../.ai/config.toml")
    with assert_raises_code("unsigned"):
        crib.execute("tables.add", {"a": 1})
    with assert_raises_code("denied"):
        update_item(crib, "tables", "directive", description="Mine.")
    create_item(crib, "tables", item_type="directive")
    assert crib.execute("tables.add", {"a": 1}) == {"result": 2}
    assert (skill / "SKILL.md").read_text() == "\ufeff" + SKILL


def test_skill_scripts_are_sandboxed_and_require_grants(crib, project):
    write_file(project / "data.txt", "rows")
    files = {"SKILL.md": SKILL, "scripts/show.py": READER, "scripts/hi.sh": "echo hi", "scripts/bad.py": "def ("}
    created = create_item(crib, "tables", item_type="directive", files=files)
    assert "scripts/bad.py:1" in created["warnings"][0]
    assert crib.load("tables")["tools"] == ["tables.hi", "tables.show"]
    assert crib.search("read a file", "tool")["items"][0]["id"] == "tables.show"
    assert crib.execute("tables.hi") == {"result": "hi"}
    with pytest.raises(Exception, match="sandbox"):
        crib.execute("tables.show", {"name": "data.txt"})
    update_item(crib, "tables", "directive", permissions={"read": ["data.txt"]})
    with assert_raises_code("approval_required"):
        crib.execute("tables.show", {"name": "data.txt"})
    approve_pending(crib, "tables.show")
    assert crib.execute("tables.show", {"name": "data.txt"}) == {"result": "rows"}
    write_file(Path(created["path"]) / "scripts/hi.sh", "echo changed")
    with assert_raises_code("modified"):
        crib.execute("tables.hi")


def test_skill_scripts_get_their_dependencies(crib):
    script = '# /// script\n# dependencies = ["six"]\n# ///\nimport six\nprint(six.PY3)\n'
    create_item(
        crib, "tables", item_type="directive", files={"SKILL.md": SKILL, "scripts/a.py": script, "scripts/b.py": ADD}
    )
    assert crib.execute("tables.a") == {"result": "True"}
    assert crib.execute("tables.b", {"a": 1}) == {"result": 2}


def test_skill_uses_its_directory_name_and_warns_on_a_mismatch(crib, project):
    write_file(project / ".ai/directives/sheets/SKILL.md", SKILL)
    assert "name is tables" in crib.load("sheets")["warnings"][0]
    assert update_item(crib, "sheets", "directive")["status"] == "updated"


def test_agent_needs_approval_to_create_a_user_directive(project, home, crib):
    with Crib(project, caller=Caller()) as agent:
        with assert_raises_code("approval_required", "user space"):
            create_item(agent, "release", RELEASE, "directive", location="user")
        approve_pending(crib, "release")
        with assert_raises_code("approval_required"):
            create_item(agent, "release", RELEASE + "And more.", "directive", location="user")
        assert create_item(agent, "release", RELEASE, "directive", location="user")["location"] == "user"


@pytest.mark.parametrize(
    "links",
    [
        "[{type: extends, target: base}]",
        "{extends: base}",
        "[{extends: [base]}]",
        "[{to: base, relationship: extends}]",
        "{extends: [[base]]}",
    ],
)
def test_load_returns_links_and_backlinks(crib, project, links):
    create_item(crib, "base", "The ground.", "knowledge")
    body = "See [[other|that note]], not `[[code]]`.\n\n```\n[[fenced]]\n```\n"
    path = write_file(project / ".ai/knowledge/upper.md", f"---\nlinks: {links}\n---\n{body}")
    outgoing_links = [{"type": "extends", "id": "base"}, {"type": "references", "id": "other", "missing": True}]
    assert crib.load("upper")["links"] == outgoing_links
    assert crib.load("base")["backlinks"] == [{"type": "extends", "id": "upper"}]
    path.unlink()
    assert crib.load("base")["backlinks"] == []


def test_unknown_link_type_is_reported_with_its_line(crib):
    with assert_raises_code("invalid", r"note.md:2: .*\"likes\""):
        create_item(crib, "note", "---\nlinks: {likes: base}\n---\nText.", "knowledge")


def test_hit_in_a_long_note_includes_the_matching_passage(crib):
    filler = "Routine words about nothing much. " * 60
    note = f"# Runbook\n\n{filler}\n\n## Backups\n\nSnapshots go to the glacier vault.\n\n## Rest\n\n{filler} vault"
    create_item(crib, "runbook", note, "knowledge")
    (hit,) = crib.search("glacier vault", "knowledge")["items"]
    assert (hit["heading"], hit["passage"]) == ("Runbook > Backups", "Snapshots go to the glacier vault.")


def test_content_update_preserves_front_matter(crib, project):
    write_file(project / ".ai/directives/tables/SKILL.md", SKILL.replace("---\nSee", "license: MIT\n---\nSee"))
    for content in ("A body.", "---\ndescription: New.\n---\nAnother."):
        update_item(crib, "tables", "directive", content=content)
        assert crib.load("tables")["metadata"] == {"name": "tables", "license": "MIT"}
    update_item(crib, "tables", "directive", content="", tags=["a"])
    path = project / ".ai/directives/tables/SKILL.md"
    write_file(path, path.read_text().replace("MIT", "0BSD"))
    with assert_raises_code("modified"):
        update_item(crib, "tables", "directive", content="A third.")
    assert crib.execute("tables", item_type="directive") == {"result": "Another.\n", "status": "modified"}


def test_skill_is_approved_by_its_id_and_deletion_removes_its_grants(crib):
    parameters = {"files": {"SKILL.md": SKILL, "scripts/show.py": READER}, "permissions": {"read": ["."]}}
    for _ in range(2):
        reply = create_item(crib, "tables", item_type="directive", **parameters)
        assert reply["approval"]["command"] == "toolcrib approve tables"
        assert len(approve_pending(crib, "tables", edits=True)) == 1
        crib.execute("tables", {"confirm": True}, action="delete", item_type="directive")
