"""Helpers that operate a dashboard page."""

import json

from playwright.sync_api import expect

from tests.support import READER, create_item, write_file


def open_page(page, name):
    page.get_by_role("navigation", name="Pages").get_by_role("link", name=name).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(name)


def click_button(container, name):
    container.get_by_role("button", name=name, exact=True).click()


def read_result(page):
    return json.loads(page.locator("#result pre").inner_text())


def create_reader_tool(crib, project):
    write_file(project / "data/note.txt", "hello from the file")
    create_item(crib, "reader", READER, permissions={"read": ["data"]})
