"""Which paths count as narrower, under a grant for later edits and under the baseline."""

import os

import pytest

from tests.support import READER, approve_pending, assert_raises_code, create_item, update_item, write_file


@pytest.fixture(params=["edits", "baseline"])
def grant_permissions(request, crib):
    """A function that approves permissions for `reader`, and returns a predicate for the permissions they cover."""

    def approve_permissions(permissions):
        service = crib.container.approval_service
        create_item(crib, "reader", READER, permissions=permissions)
        if request.param == "edits":
            approve_pending(crib, edits=True)
        else:
            crib.run_coroutine(service.approve_requests([service.build_baseline_request(permissions)]))
        return lambda **requested: "approval" not in update_item(crib, "reader", permissions=requested)

    return approve_permissions


def test_narrower_path_needs_no_approval(crib, project, grant_permissions):
    write_file(project / "data/raw/a.txt", "first")
    is_covered = grant_permissions({"read": ["data"], "write": ["out"]})
    assert is_covered(read=["out/log.txt"], write=["out/charts"])
    assert is_covered(read=[str(project / "data/raw")])
    assert not is_covered(write=["data/raw"])
    for path in (".", "data/..", "database"):
        assert not is_covered(read=[path]), path
    assert is_covered(read=["data/raw/a.txt"])
    assert crib.execute("reader", {"name": "data/raw/a.txt"}) == {"result": "first"}


def test_path_that_the_wider_grant_keeps_closed_is_not_narrower(project, tmp_path, grant_permissions):
    write_file(project / ".env", "TOKEN=1")
    (project / ".netrc").symlink_to(write_file(project / "config/login.txt", "password"))
    (project / "outside").symlink_to(write_file(tmp_path / "private/a.txt", "private").parent)
    os.mkfifo(project / "control")
    is_covered = grant_permissions({"write": ["."]})
    for path in (".env", "service/.env", "config/login.txt", "outside"):
        assert not is_covered(read=[path]), path
    for path in (".env", ".git", ".git/hooks", ".git/hooks/pre-commit", ".ai/tools", ".mcp.json", "control"):
        assert not is_covered(write=[path]), path
    assert is_covered(read=[".git/hooks", "config"], write=["src"])


def test_path_stops_being_narrower_when_a_credential_file_links_to_it(crib, project, grant_permissions):
    login_file = write_file(project / "config/login.txt", "password")
    assert grant_permissions({"read": ["."]})(read=["config/login.txt"])
    (project / ".env").symlink_to(login_file)
    with assert_raises_code("approval_required"):
        crib.execute("reader", {"name": "config/login.txt"})


def test_grant_for_one_version_covers_no_narrower_edit(crib):
    create_item(crib, "reader", READER, permissions={"read": ["."]})
    approve_pending(crib)
    assert "approval" in update_item(crib, "reader", permissions={"read": ["data"]})
