"""Double clicks, slow responses, the back button, and data that changes while it is displayed."""

import signal

from playwright.sync_api import expect

from tests.support import ADD, READER, approve_pending, create_item, update_item, write_file
from tests.swarm.support import ClaimedTask, call_tool
from tests.web.support import click_button, create_reader_tool, open_page, read_result


class DelayedRequest:
    """Delays the page's next request to `path` until `release` is called."""

    def __init__(self, page, path):
        self.page = page
        self.path = path
        self.routes = []
        page.route(f"**/ui{path}", lambda route: self.routes.append(route), times=1)

    def release(self):
        with self.page.expect_response(f"**/ui{self.path}"):
            self.routes[0].continue_()


def list_run_outcomes(crib):
    return [(run.tool, run.outcome) for run in reversed(crib.container.run_log.list_recent_runs())]


def wait_for_polls(page):
    """Wait for two polls, by which time the page has sent every earlier request."""
    for _ in range(2):
        with page.expect_response("**/ui/approvals/pending"):
            pass


def double_click(page, button, wait_between_clicks):
    """Double-click at human speed: the response to the first click arrives before the second click."""
    button.click()
    wait_between_clicks()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)


def test_a_double_click_or_a_held_key_acts_once(crib, page, ui):
    for name in ("first", "second"):
        create_item(crib, name, ADD.replace("a: int", "a: int = 1"), permissions={"read": ["."]})
        approve_pending(crib, name)
    page.goto(f"{ui.origin}/items/tool/first")
    wait_for_result = expect(page.locator("#result pre")).to_be_visible
    double_click(page, page.get_by_role("button", name="Run"), wait_for_result)
    with page.expect_response("**/ui/run/**"):
        page.keyboard.down("Enter")
    expect(page.locator("#result")).to_have_attribute("aria-busy", "false")
    page.keyboard.down("Enter")
    wait_for_polls(page)
    page.keyboard.up("Enter")
    assert list_run_outcomes(crib) == [("first", "ok")] * 2

    open_page(page, "Approvals")
    revoke = page.get_by_role("button", name="Revoke second")
    double_click(page, revoke, expect(revoke).to_be_hidden)
    wait_for_polls(page)
    assert crib.execute("first")["result"] == 2


def test_an_approval_repeats_exactly_the_blocked_call(crib, project, page, ui):
    create_reader_tool(crib, project)
    create_item(crib, "add", ADD.replace("a: int", "a: int = 1"))
    page.goto(f"{ui.origin}/items/tool/reader")
    page.get_by_label("name", exact=True).fill("data/note.txt")
    click_button(page, "Run")
    expect(page.locator("#result .request")).to_be_visible()
    page.get_by_label("name", exact=True).fill("half typed")
    approval = DelayedRequest(page, "/approvals/approve")
    click_button(page.locator("#result"), "Approve")
    open_page(page, "Catalog")
    page.get_by_role("link", name="Add two").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("add")
    approval.release()
    expect(page.locator("#toasts")).to_contain_text("see Activity")
    assert list_run_outcomes(crib) == [("reader", "approval_required"), ("reader", "ok")]
    expect(page.locator("#result")).to_be_empty()


def test_a_request_that_changes_while_another_is_answered_is_marked_unread(crib, page):
    names = ("answered", "changed", "same")
    for name in names:
        create_item(crib, name, READER, permissions={"read": ["data"]})
    open_page(page, "Approvals")
    answered, changed, same = (page.get_by_role("region", name=f"Request of {name}") for name in names)
    update_item(crib, "changed", edits=[{"old": ".read()", "new": ".read(5)"}])
    click_button(answered, "Approve")
    expect(changed.get_by_text("Read this one again")).to_be_visible()
    expect(same.get_by_text("Read this one again")).to_be_hidden()


def test_drafts_and_results_stay_with_their_tool_and_parameter(crib, page, ui):
    echo = '"""Echo."""\ndef main(a: str = "", b: str = ""):\n    return [a, b]\n'
    create_item(crib, "one", echo, files={"more.py": "MORE = 1\n"})
    create_item(crib, "two", echo)
    page.goto(f"{ui.origin}/items/tool/one")
    page.get_by_label("a", exact=True).fill("for a")
    call = DelayedRequest(page, "/run/tool/one")
    click_button(page, "Run")
    update_item(crib, "one", edits=[{"old": 'a: str = "", b: str = ""', "new": 'b: str = "", a: str = ""'}])
    page.get_by_role("link", name="more.py").click()
    expect(page.get_by_text("MORE = 1")).to_be_visible()
    assert [page.get_by_label(name, exact=True).input_value() for name in "ab"] == ["for a", ""]
    call.release()
    assert read_result(page) == ["for a", ""]

    open_page(page, "Catalog")
    page.get_by_role("link", name="two").click()
    expect(page.get_by_label("a", exact=True)).to_have_value("")
    page.evaluate("history.go(-2)")
    expect(page.get_by_label("a", exact=True)).to_have_value("for a")


def test_a_memory_draft_survives_a_change_to_the_list(crib, configure, page):
    for content in ("Staging listens on port 5432.", "Freeze the clock in tests."):
        call_tool(crib, "remember", content=content, layer="global", tags=["ops"])
    configure('[rules]\nask = ["forget"]')
    open_page(page, "Memory")
    staging, clock = (page.locator(".memory").filter(has_text=word) for word in ("Staging", "clock"))
    click_button(staging, "Supersede")
    page.keyboard.type("Staging listens on port 5433.")
    click_button(clock, "Forget")
    click_button(page.get_by_role("dialog"), "Forget")
    click_button(clock, "Approve")
    expect(clock).to_be_hidden()
    click_button(staging, "Save in its place")
    expect(page.locator(".memory > .text")).to_have_text(["Staging listens on port 5433."])


def test_the_back_button_restores_the_scroll_position(page, ui):
    page.goto(f"{ui.origin}/?tab=builtin")
    last = page.locator(".hit").last
    last.click()
    expect(page.get_by_role("heading", name="About")).to_be_visible()
    page.go_back()
    expect(last).to_be_in_viewport()


def test_an_expanded_step_keeps_its_scroll_position_on_update(crib, page, ui):
    task = ClaimedTask(crib, "quill")
    task("write_file", path="a", content="word " * 5000)
    page.set_viewport_size({"width": 400, "height": 700})
    page.goto(f"{ui.origin}/swarm/tasks/{task.id}")
    page.locator("summary").click()
    arguments = page.locator("details pre").first
    arguments.evaluate("element => element.scrollTop = 100")
    task("list_files")
    expect(page.get_by_role("region", name="Steps")).to_contain_text("list_files")
    assert arguments.evaluate("element => element.scrollTop") == 100


def test_a_failed_poll_shows_a_banner_until_polling_recovers(crib, home, page, ui):
    open_page(page, "Activity")
    settings = (home / "config.toml").read_text()
    write_file(home / "config.toml", "[rules")
    write_file(crib.container.project / ".ai/tools/unsigned.py", ADD)
    expect(page.get_by_role("alert")).to_contain_text("config.toml")
    write_file(home / "config.toml", settings)
    expect(page.get_by_role("alert")).to_be_hidden()

    ui.process.send_signal(signal.SIGSTOP)
    try:
        expect(page.locator("#offline")).to_be_visible()
    finally:
        ui.process.send_signal(signal.SIGCONT)
    expect(page.locator("#offline")).to_be_hidden()


def test_each_choice_is_submitted_with_its_exact_value_and_type(crib, page, ui):
    choices = ["\n", "\r\n", "\x1f", "", "1", 1]
    code = f'"""Echo."""\nfrom typing import Literal\ndef main(end: Literal{choices!r}):\n    return [end]\n'
    create_item(crib, "echo", code)
    page.goto(f"{ui.origin}/items/tool/echo")
    expect(page.locator("option")).to_have_text(["", '"\\n"', '"\\r\\n"', '"\\u001f"', '""', '"1"', "1"])
    for index, choice in enumerate(choices, 1):
        page.get_by_label("end").select_option(index=index)
        with page.expect_response("**/ui/run/**"):
            click_button(page, "Run")
        expect(page.locator("#result")).not_to_have_attribute("aria-busy", "true")
        assert read_result(page) == [choice]
