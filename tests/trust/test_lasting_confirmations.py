"""Confirmations for a connection, a tool or a server, and the approval of a path argument for one call."""

import pytest

from tests.support import ADD, approve_pending, assert_raises_code, create_item, write_file
from tests.upstream.support import ScriptedServer, build_tool_definition
from toolcrib import Crib
from toolcrib.toolbox.calls import Caller
from toolcrib.trust.decisions import ApprovalKind, ConfirmationScope

PATH_READER = '''"""Read a file."""
from pathlib import Path

def main(source: Path) -> str:
    return source.read_text()
'''
PATH_WRITER = '''"""Write a file."""
from pathlib import Path

def main(output: Path) -> int:
    return output.write_text("new")
'''


def require_confirmation(crib, tool_id, arguments=None):
    """Assert that the call needs exactly one confirmation, and return its request."""
    with assert_raises_code("approval_required") as caught:
        crib.execute(tool_id, arguments or {"a": 1})
    (request,) = caught.value.requests
    assert request.kind == ApprovalKind.ONCE
    return request


def approve_request(crib, request, scope=ConfirmationScope.CALL):
    (record,) = crib.run_coroutine(crib.container.approval_service.approve_requests([request], scope=scope))
    return record


def create_destructive_tool(crib, tool_id="add", **parameters):
    create_item(crib, tool_id, ADD, manifest={"destructive": True}, **parameters)


def test_tool_confirmation_lasts_until_it_is_revoked(crib):
    service = crib.container.approval_service
    create_destructive_tool(crib)
    create_destructive_tool(crib, "other")
    request = require_confirmation(crib, "add")
    assert service.list_confirmation_scopes(request) == ["call", "tool"]
    record = approve_request(crib, request, ConfirmationScope.TOOL)
    assert [listed.request for listed in service.list_records()] == [record.request]
    assert [crib.execute("add", {"a": a})["result"] for a in (1, 1, 5)] == [2, 2, 6]
    require_confirmation(crib, "other")
    service.revoke_by_names(["add"])
    require_confirmation(crib, "add")


def test_deny_rule_overrides_a_lasting_confirmation(crib, configure):
    create_destructive_tool(crib)
    approve_request(crib, crib.container.approval_service.build_always_request("add"))
    assert crib.execute("add", {"a": 1}) == {"result": 2}
    configure('[rules]\ndeny = ["add"]')
    with assert_raises_code("denied"):
        crib.execute("add", {"a": 1})


def test_tool_confirmation_serves_no_other_agent_or_tool_of_that_name(crib, project):
    create_destructive_tool(crib, location="user")
    approve_request(crib, require_confirmation(crib, "add"), ConfirmationScope.TOOL)
    with Crib(project, caller=Caller(agent="ada")) as agent_crib:
        require_confirmation(agent_crib, "add")
    create_destructive_tool(crib, location="project")
    approve_request(crib, require_confirmation(crib, "add"), ConfirmationScope.TOOL)
    crib.execute("add", {"confirm": True, "location": "project"}, action="delete")
    create_destructive_tool(crib, location="project")
    require_confirmation(crib, "add")


@pytest.mark.slow
def test_server_confirmation_covers_its_tools_under_any_name(crib):
    service = crib.container.approval_service
    tools = [build_tool_definition(name, annotations={"destructiveHint": True}) for name in ("drop", "wipe")]
    ScriptedServer(crib, tools=tools)
    create_item(
        crib, "tidy", manifest={"tool_type": "mcp_tool", "executor": "srv", "config": {"mcp_tool_name": "wipe"}}
    )
    assert service.list_tools_that_ask("srv") == ["srv.drop", "srv.wipe"]
    assert (
        approve_request(crib, require_confirmation(crib, "tidy"), ConfirmationScope.TOOL).request.subject == "srv.wipe"
    )
    assert service.list_tools_that_ask("srv") == ["srv.drop"]
    record = approve_request(crib, require_confirmation(crib, "srv.drop"), ConfirmationScope.SERVER)
    assert record.request == service.build_always_request("srv")
    for tool_id in ("srv.drop", "srv.wipe", "tidy"):
        assert crib.execute(tool_id)["result"]
    service.revoke_by_names(["srv"])
    assert service.list_records(kind=ApprovalKind.CALLS) == []


def test_connection_confirmation_serves_only_its_connection_while_it_is_open(crib, project):
    service = crib.container.approval_service
    create_destructive_tool(crib)
    with (
        Crib(project, caller=Caller(connection_id="first")) as first,
        Crib(project, caller=Caller(connection_id="second")) as second,
    ):
        require_confirmation(second, "add")
        request = require_confirmation(first, "add")
        approve_request(crib, service.get_pending_request("add", request.id), ConfirmationScope.CONNECTION)
        assert [first.execute("add", {"a": a})["result"] for a in (1, 2)] == [2, 3]
        require_confirmation(second, "add")
        require_confirmation(crib, "add")
        crib.container.approvals.close_connection("first")
        assert service.list_records(approved=True) == []
        assert service.list_confirmation_scopes(request) == ["call", "tool"]
        # The confirmation of one call is not bound to a connection.
        approve_request(crib, request)
        assert second.execute("add", {"a": 1}) == {"result": 2}
        require_confirmation(second, "add")


def test_path_argument_is_approved_for_one_call(crib, project):
    write_file(project / "a.txt", "first")
    write_file(project / "b.txt", "second")
    create_item(crib, "show", PATH_READER)
    request = require_confirmation(crib, "show", {"source": "a.txt"})
    assert request.descriptions == (f"read {project}/a.txt, for this call only",)
    # The request offers no lasting scope, so this approves one call.
    approve_request(crib, request, ConfirmationScope.TOOL)
    approve_request(crib, crib.container.approval_service.build_always_request("show"))
    require_confirmation(crib, "show", {"source": "b.txt"})
    assert crib.execute("show", {"source": "a.txt"}) == {"result": "first"}
    require_confirmation(crib, "show", {"source": "a.txt"})


def test_path_approval_is_bound_to_the_symlink_target(crib, project, home):
    link = project / "link"
    link.symlink_to(write_file(project / "a.txt", "first"))
    create_item(crib, "show", PATH_READER)
    approve_request(crib, require_confirmation(crib, "show", {"source": "link"}))
    link.unlink()
    link.symlink_to(write_file(project / "b.txt", "second"))
    require_confirmation(crib, "show", {"source": "link"})
    with assert_raises_code("denied"):
        crib.execute("show", {"source": str(home / "config.toml")})


def test_destructive_call_requests_its_confirmation_and_its_path_together(crib, project):
    create_item(crib, "save", PATH_WRITER, manifest={"destructive": True})
    with assert_raises_code("approval_required", "run once.*read and change"):
        crib.execute("save", {"output": "report.txt"})
    assert len(approve_pending(crib)) == 2
    assert crib.execute("save", {"output": "report.txt"}) == {"result": 3}
    assert (project / "report.txt").read_text() == "new"
