"""One grant covers all scripts of a skill."""

import pytest

from tests.support import READER, approve_pending, assert_raises_code, create_item, update_item, write_file


def build_script(directory):
    return f'# /// script\n# [tool.toolcrib]\n# permissions = {{ read = ["{directory}"] }}\n# ///\n{READER}'


def run_script(crib, script, directory):
    return crib.execute(f"pack.{script}", {"name": f"{directory}/a.txt"})["result"]


@pytest.fixture
def skill(crib, project):
    """The reply that created the skill `pack`, each of whose scripts reads the directory with its own name."""
    files = {"SKILL.md": "Reads files."}
    for name in ("docs", "data"):
        write_file(project / name / "a.txt", name)
        files[f"scripts/{name}.py"] = build_script(name)
    return create_item(crib, "pack", item_type="directive", files=files)


def test_one_grant_covers_each_script_with_only_its_own_permissions(crib, project, skill):
    service = crib.container.approval_service
    assert skill["approval"] == {
        "command": "toolcrib approve pack",
        "allows": [f"read {project}/data", f"read {project}/docs"],
    }
    with assert_raises_code("approval_required") as caught:
        run_script(crib, "docs", "docs")
    assert list(caught.value.requests) == service.list_pending_requests() == service.list_missing_grants()
    assert len(approve_pending(crib)) == 1
    assert [run_script(crib, name, name) for name in ("docs", "data")] == ["docs", "data"]
    with assert_raises_code("denied"):
        run_script(crib, "docs", "data")
    service.revoke_by_names(["pack.docs"])
    with assert_raises_code("approval_required"):
        run_script(crib, "data", "data")


def test_grant_for_edits_covers_no_new_script_or_wider_path(crib, skill):
    approve_pending(crib, edits=True)
    assert "approval" not in update_item(crib, "pack", "directive", files={"scripts/docs.py": build_script("docs/api")})
    assert "approval" in update_item(crib, "pack", "directive", files={"scripts/new.py": build_script("data")})
    assert "approval" in update_item(crib, "pack", "directive", files={"scripts/docs.py": build_script(".")})
    for script in ("new", "docs"):
        with assert_raises_code("approval_required"):
            run_script(crib, script, "data")
    assert run_script(crib, "data", "data") == "data"


def test_grant_for_one_script_stays_valid(crib, skill):
    container = crib.container
    container.approvals.approve_request(container.authorizer.get_own_grant_request("pack.docs"))
    assert run_script(crib, "docs", "docs") == "docs"
    with assert_raises_code("approval_required"):
        run_script(crib, "data", "data")
    crib.run_coroutine(
        container.approval_service.approve_requests([container.authorizer.get_own_grant_request("pack.data")])
    )
    assert container.approval_service.list_missing_grants() == []


def test_skill_and_tool_with_the_same_id_have_separate_grants(crib, skill):
    approve_pending(crib, edits=True)
    assert "approval" in create_item(crib, "pack", build_script("data"))
    approve_pending(crib)
    crib.execute("pack", {"confirm": True}, action="delete", item_type="directive")
    assert [record.request.label for record in crib.container.approval_service.list_records()] == ["script"]


def test_grants_file_restores_the_grant_of_a_skill(crib, skill, tmp_path):
    approve_pending(crib)
    grants_files, path = crib.container.grants_files, str(tmp_path / "grants.json")
    grants_files.save_approvals(path)
    crib.container.approval_service.revoke_by_names(["pack"])
    assert crib.run_coroutine(grants_files.import_grants(grants_files.read_approvals(path))) == []
    assert run_script(crib, "data", "data") == "data"
