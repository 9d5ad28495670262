"""The project's baseline: which tools it covers, and which it never does."""

import shutil
from pathlib import Path

import pytest

from tests.support import READER, assert_raises_code, create_item, update_item, write_file
from toolcrib import Crib
from toolcrib.toolbox.calls import Caller
from toolcrib.trust.decisions import ApprovalKind

READ_DATA = {"read": ["data"]}
UNSIGNED_READER = f'# /// script\n# [tool.toolcrib]\n# permissions = {{ read = ["data"] }}\n# ///\n{READER}'


def approve_baseline(crib, permissions):
    service = crib.container.approval_service
    crib.run_coroutine(service.approve_requests([service.build_baseline_request(permissions)]))


def run_reader(crib, tool_id="reader"):
    return crib.execute(tool_id, {"name": "data/a.txt"})["result"]


def require_grant(crib, tool_id="reader"):
    """Assert that the tool needs a grant, and return its request."""
    with assert_raises_code("approval_required") as caught:
        run_reader(crib, tool_id)
    return caught.value.requests[0]


@pytest.fixture
def agent(crib, project):
    """A caller that is not the user, in a project with a baseline."""
    write_file(project / "data/a.txt", "first")
    approve_baseline(crib, {"read": ["."], "run": ["git"]})
    with Crib(project, caller=Caller(interface="mcp")) as agent_crib:
        yield agent_crib


def test_baseline_covers_new_tools_and_their_edits_until_it_is_revoked(crib, agent):
    assert "approval" not in create_item(agent, "reader", READER, permissions={"read": ["data"], "run": ["git"]})
    assert run_reader(agent) == "first"
    assert "approval" not in update_item(agent, "reader", edits=[{"old": ".read()", "new": ".read().upper()"}])
    assert run_reader(agent) == "FIRST"
    (record,) = crib.container.approval_service.revoke_by_names(["baseline"])
    assert record.request.kind == ApprovalKind.BASELINE
    require_grant(agent)


def test_new_baseline_replaces_the_old_one(crib, agent):
    create_item(agent, "reader", READER, permissions=READ_DATA)
    approve_baseline(crib, {"read": ["src"]})
    require_grant(agent)


@pytest.mark.parametrize("extra", [{"network": ["localhost:1"]}, {"env": ["KEY"]}, {"unsandboxed": True}])
def test_baseline_never_covers_other_permission_kinds(crib, agent, extra):
    create_item(agent, "reader", READER, permissions=READ_DATA | extra)
    assert crib.container.approval_service.get_baseline_offer(require_grant(agent)) is None


def test_offer_extends_the_baseline_by_the_permissions_of_a_tool(crib, agent, project):
    service = crib.container.approval_service
    create_item(agent, "reader", READER, permissions={"write": ["data"]})
    offer = service.get_baseline_offer(require_grant(agent))
    assert offer.descriptions == (
        f"read {project}",
        f"run the program {shutil.which('git')}",
        f"read and change {project}/data",
    )
    crib.run_coroutine(service.approve_requests([offer]))
    assert run_reader(agent) == "first"
    assert [record.request for record in service.list_records()] == [offer]


def test_baseline_never_covers_a_user_tool_or_its_copy(crib, agent):
    create_item(agent, "reader", READER, permissions=READ_DATA, location="user")
    require_grant(agent)
    crib.load("reader", source="user", destination="project")
    assert require_grant(agent).space == crib.container.project_key
    for editor in (agent, crib):
        update_item(editor, "reader", edits=[{"old": ".read()", "new": ".read().strip()"}])
        assert crib.container.approval_service.get_baseline_offer(require_grant(agent)) is None


def test_baseline_never_covers_a_tool_from_another_project(agent, project, tmp_path):
    (tmp_path / "other/.ai").mkdir(parents=True)
    with Crib(tmp_path / "other") as other:
        path = Path(create_item(other, "reader", UNSIGNED_READER)["path"])
    write_file(project / ".ai/tools/reader.py", path.read_text())
    require_grant(agent)
    create_item(agent, "pasted", path.read_text())
    require_grant(agent, "pasted")


def test_only_the_user_can_claim_text_that_is_already_on_disk(crib, agent, project):
    for tool_id, signer in (("cloned", agent), ("reader", crib)):
        path = write_file(project / f".ai/tools/{tool_id}.py", UNSIGNED_READER)
        create_item(signer, tool_id)
    require_grant(agent, "cloned")
    path.write_text(path.read_text().replace(".read()", ".read().upper()"))
    update_item(crib, "reader")
    assert run_reader(agent) == "FIRST"
    path.write_text(path.read_text().replace(".upper()", ".title()"))
    update_item(agent, "reader")
    require_grant(agent)


def test_deleting_a_tool_named_baseline_keeps_the_baseline(crib, agent):
    create_item(agent, "baseline", READER, permissions=READ_DATA)
    agent.execute("baseline", {"confirm": True}, action="delete")
    assert crib.container.approval_service.list_records(approved=True, kind=ApprovalKind.BASELINE)


def test_grants_file_has_a_grant_for_each_covered_tool_instead_of_the_baseline(crib, agent, tmp_path):
    create_item(agent, "reader", READER, permissions=READ_DATA)
    grants_files, path = crib.container.grants_files, str(tmp_path / "grants.json")
    grants_files.save_approvals(path)
    saved_approvals = grants_files.read_approvals(path)
    assert [saved.kind for saved in saved_approvals] == [ApprovalKind.GRANT, ApprovalKind.SIGNER]
    crib.container.approval_service.revoke_by_names(["baseline"])
    assert crib.run_coroutine(grants_files.import_grants(saved_approvals)) == []
    assert run_reader(agent) == "first"


def test_invalid_baseline_is_rejected(crib):
    for permissions, message in (
        (["."], "must be a JSON object"),
        ({"read": ["."], "network": ["localhost:1"]}, "only `read`, `write` and `run`, not `network`"),
        ({"read": "."}, "list of strings"),
        ({"read": ["*.py"]}, "not a pattern"),
        ({"read": []}, "is empty"),
    ):
        with assert_raises_code("invalid", message):
            approve_baseline(crib, permissions)
