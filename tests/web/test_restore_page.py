"""Restoring a version in the dashboard."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.lifecycle.test_restore import three_versions  # noqa: F401
from tests.support import update_item


@pytest.mark.usefixtures("three_versions")
@pytest.mark.parametrize("state", ["valid", "invalid", "deleted"])
def test_the_dashboard_restores_any_retained_version(crib, ui, page, state):
    if state == "invalid":
        Path(crib.load("word")["path"]).write_text("def main(:\n")
    if state == "deleted":
        crib.execute("word", {"confirm": True}, action="delete")
    assert "restore" in ui.get("/items/tool/word").text
    page.goto(f"{ui.origin}/items/tool/word")
    if state == "valid":
        page.get_by_role("link", name="Compare and restore").click()
    card = page.get_by_role("region").filter(has=page.locator("ins", has_text="good"))
    expect(card).to_be_visible()
    if state == "valid":
        # A newer version changes the step numbers, but not the version that a button restores.
        update_item(crib, "word", edits=[{"old": "bad2", "new": "bad3"}])
    card.get_by_role("button", name="Restore").click()
    expect(page.get_by_role("heading", name="Try it")).to_be_visible()
    assert crib.execute("word") == {"result": "good"}


@pytest.mark.usefixtures("three_versions")
def test_an_unknown_digest_restores_nothing(crib, ui):
    for digest in ("", "0" * 64):
        response = ui.post("/restore", id="word", type="tool", source="project", digest=digest)
        assert (response.status_code, "no earlier version" in response.text) == (404, True)
    assert crib.execute("word") == {"result": "bad2"}
