"""Fixtures that start `toolcrib ui` and Chromium."""

import json
import subprocess

import httpx2
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.conftest import TOOLCRIB
from tests.support import require_program

CHROMIUM_FLAGS = """--disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync"""
TIMEOUT_MS = 60_000
expect.set_options(timeout=TIMEOUT_MS)


class Dashboard:
    def __init__(self, project, log):
        self.project = project
        self.log = log
        self.port = 0
        self.process = None
        self.client = httpx2.Client(trust_env=False, timeout=60)

    def start(self, *flags, project=None):
        """Start the server, on the port of its previous run if there was one."""
        argv = [TOOLCRIB, "ui", "--json", "--port", str(self.port), *(flags or ["--no-open"])]
        with self.log.open("a") as log_file:
            directory = project or self.project
            self.process = subprocess.Popen(argv, cwd=directory, stdout=subprocess.PIPE, stderr=log_file, text=True)
        self.link = json.loads(self.process.stdout.readline())["url"]
        self.origin, _, self.token = self.link.partition("/#token=")
        self.port = int(self.origin.rpartition(":")[2])
        return self

    def stop(self):
        if self.process and self.process.returncode is None:
            self.process.kill()
            self.process.communicate()

    def request(self, method, path, headers=None, **options):
        headers = {"Authorization": f"Bearer {self.token}"} | (headers or {})
        return self.client.request(method, self.origin + path, headers=headers, **options)

    def get(self, path):
        return self.request("GET", f"/ui{path}")

    def post(self, path, **form):
        return self.request("POST", f"/ui{path}", json=form)


@pytest.fixture
def unstarted_ui(project, tmp_path):
    dashboard = Dashboard(project, tmp_path / "ui.log")
    yield dashboard
    dashboard.client.close()
    dashboard.stop()
    assert "Traceback" not in dashboard.log.read_text(), dashboard.log.read_text()


@pytest.fixture
def ui(unstarted_ui):
    return unstarted_ui.start()


# Playwright keeps an event loop running in this thread, so it must not outlast the module.
@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=require_program("chromium"), args=CHROMIUM_FLAGS.split())


@pytest.fixture
def context(browser):
    with browser.new_context() as browser_context:
        browser_context.set_default_timeout(TIMEOUT_MS)
        yield browser_context


@pytest.fixture
def page(context, ui):
    """Open the catalog by the dashboard's link. A script error or a CSP violation fails the test."""
    page = context.new_page()
    page_errors = []

    def record_console_error(message):
        if message.type == "error" and "Failed to load" not in message.text:
            page_errors.append(message.text)

    page.on("pageerror", lambda error: page_errors.append(error))
    page.on("console", record_console_error)
    page.goto(ui.link)
    expect(page.get_by_role("heading", name="Catalog")).to_be_visible()
    yield page
    assert page_errors == []
