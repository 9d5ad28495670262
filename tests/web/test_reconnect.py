"""The key with which a page reconnects to a later run of the dashboard expires."""

import hmac
import sqlite3
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.support import write_file

# Shifts the server's wall clock by the number of seconds in a file.
SITE_CUSTOMIZE = """
import pathlib, time
get_real_time = time.time
time.time = lambda: get_real_time() + float(pathlib.Path(__file__).with_name("offset").read_text() or 0)
"""


@pytest.fixture
def set_clock_offset(tmp_path, monkeypatch):
    directory = write_file(tmp_path / "clock/sitecustomize.py", SITE_CUSTOMIZE).parent
    offset_path = write_file(directory / "offset", "0")
    monkeypatch.setenv("PYTHONPATH", str(directory))
    return lambda seconds: offset_path.write_text(str(seconds))


def get_key(dashboard):
    return dashboard.post("/session").json()["key"]


def request_with_key(dashboard, key, path="/ui/session"):
    """Derive a credential from `key`, as an open page does, and return the status code of a request with it."""
    run_id = dashboard.request("POST", path, {"Authorization": ""}).headers["Toolcrib-Run"]
    credential = hmac.digest(key.encode(), f"token {run_id}".encode(), "sha256").hex()
    return dashboard.request("POST", path, {"Authorization": f"Bearer {credential}"}).status_code


@pytest.mark.parametrize("offset_seconds", [3600, -3600])
def test_a_key_expires_while_the_server_is_stopped(set_clock_offset, unstarted_ui, offset_seconds):
    key = get_key(unstarted_ui.start())
    unstarted_ui.stop()
    set_clock_offset(offset_seconds)
    assert request_with_key(unstarted_ui.start(), key) == 401


def test_later_runs_do_not_extend_a_key(set_clock_offset, unstarted_ui):
    key = get_key(unstarted_ui.start())
    for _ in range(2):
        unstarted_ui.stop()
        assert request_with_key(unstarted_ui.start(), key) == 200
    set_clock_offset(601)
    assert request_with_key(unstarted_ui, key) == 401
    assert unstarted_ui.get("/").status_code == 200


def test_a_key_opens_only_a_session_and_only_for_its_project(ui, tmp_path):
    key = get_key(ui)
    ui.stop()
    assert request_with_key(ui.start(), key, "/ui/memory/forget") == 401
    ui.stop()
    (tmp_path / "other").mkdir()
    assert request_with_key(ui.start(project=tmp_path / "other"), key) == 401


def test_an_open_page_gets_the_key_of_each_run(set_clock_offset, page, ui):
    for offset_seconds, link_name in ((400, "Policy"), (800, "Memory")):
        ui.stop()
        set_clock_offset(offset_seconds)
        ui.start()
        page.get_by_role("link", name=link_name).click()
        expect(page.get_by_role("heading", level=1)).to_have_text(link_name)
    ui.stop()
    set_clock_offset(3600)
    ui.start()
    expect(page.locator("#offline")).to_contain_text("open the new link")
    page.get_by_role("link", name="Policy").click()
    expect(page.locator("#offline")).to_be_visible()
    page.goto(ui.link)
    expect(page.get_by_role("heading", level=1)).to_have_text("Catalog")


def test_the_permanent_secret_of_format_1_is_deleted(unstarted_ui, home):
    (home / ".state").mkdir(exist_ok=True)
    with closing(sqlite3.connect(home / ".state/dashboard.db")) as database:
        database.executescript(
            """CREATE TABLE secret (id INTEGER PRIMARY KEY CHECK (id = 1), value TEXT NOT NULL);
            INSERT INTO secret VALUES (1, 'old'); PRAGMA user_version = 1"""
        )
    unstarted_ui.start()
    scope = f"127.0.0.1:{unstarted_ui.port} {unstarted_ui.project.as_uri()}"
    old_key = hmac.digest(b"old", scope.encode(), "sha256").hex()
    assert (request_with_key(unstarted_ui, old_key), unstarted_ui.get("/").status_code) == (401, 200)
