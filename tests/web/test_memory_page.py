"""Forgetting and superseding on the dashboard's Memory page."""

from playwright.sync_api import expect

from tests.support import write_file


def test_forgetting_a_file_with_several_passages_is_explicit(project, page, ui):
    path = write_file(project / ".ai/knowledge/ops.md", "---\nlayer: global\n---\n# A\n\nOne.\n\n# B\n\nTwo.\n")
    assert "all_passages" in ui.post("/memory/forget", id="ops").text
    page.get_by_role("link", name="Memory").click()
    page.locator("main").get_by_role("button", name="Forget all 2 passages").click()
    expect(page.get_by_role("dialog")).to_contain_text("and the rest of ops")
    page.get_by_role("dialog").get_by_role("button", name="Forget").click()
    expect(page.get_by_text("Nothing is remembered yet")).to_be_visible()
    assert not path.exists()


def test_superseding_keeps_the_source(crib, page):
    crib.execute("remember", {"content": "Staging uses 5432.", "source": "ADR 4"})
    page.get_by_role("link", name="Memory").click()
    page.get_by_role("button", name="Supersede").click()
    page.get_by_label("What is true now?").fill("Staging uses 5433.")
    page.get_by_role("button", name="Save in its place").click()
    expect(page.locator(".memory > .text")).to_have_text(["Staging uses 5433."])
    expect(page.locator(".memory")).to_contain_text("from ADR 4")
