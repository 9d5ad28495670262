"""The dashboard's buttons for lasting confirmations and the baseline."""

import pytest
from playwright.sync_api import expect

from tests.support import READER, assert_raises_code, create_item
from tests.upstream.support import ScriptedServer, build_tool_definition
from tests.web.support import click_button, create_reader_tool, open_page


@pytest.mark.slow
def test_lasting_choices_are_offered_listed_and_revocable(crib, project, page, ui):
    ScriptedServer(crib, tools=[build_tool_definition("drop", annotations={"destructiveHint": True})])
    create_reader_tool(crib, project)
    with assert_raises_code("approval_required") as caught:
        crib.execute("srv.drop", {"table": "a"})
    request_id = caught.value.requests[0].id
    response = ui.post("/approvals/approve", id=request_id, subject="srv.drop", choice="later edits too")
    assert "choose among this call" in response.text

    open_page(page, "Approvals")
    confirmation = page.get_by_role("region", name="Request of srv.drop")
    expect(confirmation.get_by_role("button")).to_have_text(
        ["Approve", "Always for this tool", "Always for this server", "Refuse"]
    )
    click_button(confirmation, "Always for this tool")
    expect(confirmation).to_be_hidden()
    click_button(page.get_by_role("region", name="Request of reader"), "Add to the project baseline")
    expect(page.get_by_role("button", name="Revoke baseline")).to_be_visible()
    create_item(crib, "second_reader", READER, permissions={"read": ["data"]})
    assert crib.execute("second_reader", {"name": "data/note.txt"})["result"] == "hello from the file"
    assert crib.execute("srv.drop", {"table": "b"})["result"]

    click_button(page, "Revoke srv.drop")
    expect(page.get_by_role("button", name="Revoke srv.drop")).to_be_hidden()
    with assert_raises_code("approval_required"):
        crib.execute("srv.drop", {"table": "c"})
