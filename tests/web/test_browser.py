"""The dashboard's workflows, in Chromium."""

import json
import subprocess
import threading

from playwright.sync_api import expect

from benchmarks.scripted_model import ScriptedModelServer, build_scripted_task
from tests.conftest import TOOLCRIB
from tests.support import ADD, READER, assert_raises_code, create_item, update_item, write_file
from tests.swarm.support import ClaimedTask, call_tool, iter_events, post_task
from tests.upstream.support import ScriptedServer, build_tool_definition
from tests.web.support import click_button, create_reader_tool, open_page, read_result
from toolcrib import Crib
from toolcrib.toolbox.calls import CallContext, Caller
from toolcrib.toolbox.operations import OPERATIONS

MARKUP = "<img src=x onerror=alert(1)><b id=planted>\"'</b>"
ECHO_SOURCE = '''"""Give back what it is given."""
from typing import Literal

def main(text: str, loose, n: int = 3, on: bool = True, way: Literal["up", "down"] = "up", more: list[int] = []):
    return [text, loose, n, on, way, more]
'''


def list_row_numbers(page):
    return page.locator("[data-number]").evaluate_all("rows => rows.map(row => +row.dataset.number)")


def test_a_tool_can_be_found_approved_and_run_by_keyboard(crib, project, page):
    create_reader_tool(crib, project)
    create_item(crib, "add", ADD)
    keyboard = page.keyboard

    def tab_to(locator):
        expect(locator).to_be_visible()
        for _ in range(30):
            keyboard.press("Tab")
            if locator.evaluate("element => element === document.activeElement"):
                return
        raise AssertionError(f"the keyboard does not reach {locator}")

    keyboard.type("/reade")
    expect(page.locator(".hit b").first).to_have_text("reader")
    keyboard.press("ArrowDown")
    keyboard.press("Enter")
    request = page.get_by_role("region", name="Request of reader")
    expect(request).to_contain_text(f"read {project}/data")
    tab_to(request.get_by_role("button", name="Approve", exact=True))
    keyboard.press("Enter")
    expect(request).to_be_hidden()
    tab_to(page.get_by_label("name", exact=True))
    keyboard.type("data/note.txt\n")
    expect(page.locator("#result pre")).to_have_text("hello from the file")
    expect(page.locator("#item-runs")).to_contain_text("ui")
    expect(page.locator(".properties")).to_contain_text("python → subprocess")
    page.go_back()
    expect(page.get_by_role("searchbox")).to_have_value("reade")


def test_a_run_without_a_grant_prompts_and_then_continues(crib, project, page, ui):
    create_reader_tool(crib, project)
    page.goto(f"{ui.origin}/items/tool/reader")
    page.get_by_label("name", exact=True).fill("data/note.txt")
    click_button(page, "Run")
    click_button(page.locator("#result"), "Approve later edits too")
    expect(page.locator("#result > pre")).to_have_text("hello from the file")
    update_item(crib, "reader", edits=[{"old": ".read()", "new": ".read(5)"}])
    assert crib.execute("reader", {"name": "data/note.txt"})["result"] == "hello"


def test_a_call_that_needs_confirmation_prompts_each_time(crib, configure, page, ui):
    create_item(crib, "add", ADD)
    configure('[rules]\nask = ["add"]')
    page.goto(f"{ui.origin}/items/tool/add")
    page.get_by_label("a", exact=True).fill("41")
    click_button(page, "Run")
    expect(page.get_by_role("region", name="Request of add")).to_contain_text('"a": 41')
    click_button(page, "Approve")
    expect(page.locator("#result > pre")).to_have_text("42")
    click_button(page, "Run")
    click_button(page, "Refuse")
    expect(page.locator("#result")).to_be_empty()
    assert [run.outcome for run in crib.container.run_log.list_recent_runs()] == [
        "approval_required",
        "ok",
        "approval_required",
    ]


def test_the_form_follows_the_schema(crib, page, ui):
    create_item(crib, "echo", ECHO_SOURCE)
    page.goto(f"{ui.origin}/items/tool/echo")
    click_button(page, "Run")
    expect(page.get_by_role("alert")).to_contain_text("wrong arguments for echo")
    for name, text in {"text": "007\né", "loose": "2", "more": "[1, 2]"}.items():
        page.get_by_label(name, exact=True).fill(text)
    page.get_by_label("on", exact=True).select_option("false")
    page.get_by_label("way").select_option("down")
    click_button(page, "Run")
    assert read_result(page) == ["007\né", 2, 3, False, "down", [1, 2]]


def test_approvals_page_shows_the_diff_and_approves_only_the_displayed_version(crib, project, page):
    open_page(page, "Approvals")
    create_reader_tool(crib, project)
    request = page.get_by_role("region", name="Request of reader")
    expect(request).to_be_visible()
    expect(page.locator("#pending-count")).to_have_text("1")

    update_item(crib, "reader", permissions={"read": ["data", "private"]})
    expect(page.locator("#list-changed")).to_be_visible()
    expect(request).not_to_contain_text("private")
    click_button(request, "Approve")
    expect(page.get_by_role("alert")).to_contain_text("has changed")
    assert crib.container.approvals.list_records(crib.container.authorizer.approval_spaces, approved=True) == []

    page.locator("#list-changed").click()
    expect(request).to_contain_text("private")
    click_button(request, "Approve")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    update_item(crib, "reader", permissions={"network": ["example.com"]}, edits=[{"old": ".read()", "new": ".read(5)"}])
    expect(request.get_by_role("listitem")).to_have_text("connect to example.com new")
    expect(request.locator("ins").first).to_contain_text(".read(5)")
    click_button(request, "Refuse")
    expect(request).to_be_hidden()
    click_button(page, "Revoke reader")
    expect(page.get_by_text("You have approved nothing yet")).to_be_visible()
    assert crib.container.approvals.list_records(crib.container.authorizer.approval_spaces) == []


def test_a_signer_can_be_trusted_and_revoked(crib, project, tmp_path, page, ui):
    with Crib(project, home=tmp_path / "their home") as other_crib:
        signer = create_item(other_crib, "add", ADD)["signature"]["signer"]
    assert ui.post("/trust", id="add", type="tool", signer="SHA256:" + "A" * 43).status_code == 400
    page.goto(f"{ui.origin}/items/tool/add")
    expect(page.get_by_role("region", name="Untrusted signer")).to_contain_text(signer)
    page.get_by_label("Whose key is it?").fill("the build machine")
    click_button(page, "Trust this signer")
    expect(page.locator(".properties")).to_contain_text("the build machine")
    assert crib.execute("add", {"a": 1})["result"] == 2
    open_page(page, "Approvals")
    click_button(page, f"Revoke {signer}")
    expect(page.get_by_text("You have approved nothing yet")).to_be_visible()
    with assert_raises_code("untrusted"):
        crib.execute("add", {"a": 1})


def test_the_task_page_updates_until_a_worker_completes_it(configure, project, page):
    unblock = threading.Event()
    with ScriptedModelServer() as model:
        configure(model.settings)
        model.on_request = lambda request: request["turn"] == 1 and unblock.wait(200) and None
        worker = subprocess.Popen([TOOLCRIB, "worker"], cwd=project)
        try:
            open_page(page, "Swarm")
            text = build_scripted_task(
                "Write a blog post, an article or an essay", ("write_file", {"path": "a", "content": "b"})
            )
            page.get_by_label("Describe a task").fill(text)
            click_button(page, "Post task")
            expect(page.get_by_role("region", name="Bids").get_by_role("listitem")).to_have_count(6)
            expect(page.get_by_role("region", name="Steps")).to_contain_text("write_file")
            open_page(page, "Swarm")
            working_agent = page.get_by_role("list", name="Agents").get_by_role("listitem").filter(has_text="working")
            expect(working_agent.locator("time")).to_be_visible()
            working_agent.get_by_role("link").click()
            expect(page.locator("#state")).to_have_text("running")
            unblock.set()
            expect(page.locator("#state")).to_have_text("completed")
            expect(page.get_by_role("region", name="Result")).to_be_visible()
        finally:
            unblock.set()
            worker.kill()
            worker.wait()


def test_a_task_with_a_workspace_prompts_for_a_grant_and_can_be_cancelled(project, page):
    (project / "docs").mkdir()
    open_page(page, "Swarm")
    page.get_by_label("Describe a task").fill("Tidy the docs")
    page.get_by_label("Persona").select_option("quill")
    page.get_by_label("Directory to work in").fill("docs")
    click_button(page, "Post task")
    click_button(page, "Approve")
    expect(page.locator(".properties")).to_contain_text(str(project / "docs"))
    click_button(page, "Cancel task")
    click_button(page.get_by_role("dialog"), "Cancel task")
    expect(page.locator("#state")).to_have_text("cancelled")


def test_open_feeds_resume_after_a_restart_with_nothing_lost_or_repeated(crib, page, context, ui):
    def generate_activity(runs):
        ClaimedTask(crib, "quill").complete()
        for _ in range(runs):
            crib.container.run_log.record_run(CallContext("add", {}, Caller()), {}, "ok", "", 0)

    open_page(page, "Swarm")
    # This page reads the token from the browser's storage, and not from the link.
    activity = context.new_page()
    activity.goto(f"{ui.origin}/activity?tool=add")
    generate_activity(3)
    expect(activity.locator("[data-number]")).to_have_count(3)
    expect(page.locator("[data-feed]")).to_contain_text("Task completed")
    for runs in (450, 1):
        ui.stop()
        expect(page.locator("#offline")).to_be_visible()
        generate_activity(runs)
        ui.start()
        generate_activity(2)
        expect(page.locator("#offline")).to_be_hidden()

    event_numbers, run_ids = (
        [event["number"] for event in iter_events(crib)],
        [run.id for run in crib.container.run_log.list_recent_runs(999, tool="add")],
    )
    expect(page.locator(f"[data-number='{event_numbers[-1]}']")).to_be_visible()
    expect(activity.locator(f"[data-number='{run_ids[0]}']")).to_be_visible()
    assert (list_row_numbers(page), list_row_numbers(activity)) == (event_numbers[::-1], run_ids)
    page.reload()
    expect(page.get_by_role("region", name="Tasks").get_by_role("listitem")).to_have_count(5)


def test_activity_page_shows_totals_and_filters_and_paginates_runs(crib, page):
    def record_runs(count, name, outcome="ok", agent=None):
        for _ in range(count):
            crib.container.run_log.record_run(CallContext(name, {}, Caller(agent=agent)), {}, outcome, "", 0.01)

    definitions = [build_tool_definition(f"t{n}", "Does a thing. " * 50) for n in range(40)]
    ScriptedServer(crib, tools=definitions)
    open_page(page, "Activity")
    expect(page.get_by_role("region", name="MCP servers")).to_contain_text("ready")
    expect(page.locator("#context")).to_contain_text("for 40 tools")
    default_listing = [operation.get_definition() for operation in OPERATIONS.values()]
    sizes = [len(json.dumps(listing, separators=",:")) for listing in (default_listing, definitions)]
    assert abs(float(page.locator("#context b").inner_text()[:-1]) - 100 * (1 - sizes[0] / sizes[1])) < 0.5

    record_runs(520, "often")
    record_runs(2, "seldom", "failed", "tester")
    record_runs(1, "seldom")
    expect(page.get_by_role("region", name="By tool").locator("tbody tr").last).to_have_text(
        "seldom 3 2 30.0 ms", use_inner_text=True
    )
    expect(page.locator("[data-number]").last).to_have_attribute("data-number", "24")
    page.get_by_role("link", name="Older").click()
    expect(page.locator("[data-number]")).to_have_count(23)
    page.get_by_label("Tool id").fill("seldom")
    expect(page.locator("[data-number]")).to_have_count(3)
    page.get_by_label("Errors only").check()
    expect(page.locator("[data-number]")).to_have_count(2)
    page.get_by_label("Agent id").fill("nobody")
    expect(page.get_by_text("No run matches")).to_be_visible()


def test_memories_can_be_listed_searched_superseded_and_forgotten(crib, project, page):
    write_file(
        project / ".ai/policy/rules.md", "- [F-101] No passwords.\n  - deny: remember where content = `*password*`\n"
    )
    call_tool(crib, "initialize_development_agent", agent_id="dev")
    call_tool(crib, "remember", content="Staging listens on port 5432.", layer="global")
    call_tool(crib, "remember", content="Freeze the clock in checkout tests.", layer="learned")
    call_tool(crib, "remember", content="Review the tax module next.", layer="agent", agent_id="dev")
    open_page(page, "Memory")
    memory_texts = page.locator(".memory > .text")
    expect(memory_texts).to_have_text(["Freeze the clock in checkout tests.", "Staging listens on port 5432."])
    page.get_by_role("searchbox").fill("staging port")
    expect(memory_texts).to_have_count(1)
    click_button(page, "Supersede")
    page.keyboard.type("The password is hunter2.")
    click_button(page, "Save in its place")
    expect(page.get_by_role("alert")).to_contain_text("F-101")
    page.get_by_label("What is true now?").fill("Staging listens on port 5433.")
    click_button(page, "Save in its place")
    expect(memory_texts).to_have_text(["Staging listens on port 5433."])

    page.get_by_role("searchbox").fill("")
    page.get_by_label("Layer").select_option("Private to dev")
    expect(memory_texts).to_have_text(["Review the tax module next."])
    for button_name in ("Go back", "Forget"):
        assert call_tool(crib, "recall", query="tax module", layers=["agent"], agent_id="dev")["items"]
        click_button(page.locator("main"), "Forget")
        click_button(page.get_by_role("dialog"), button_name)
    expect(page.get_by_text("Nothing is remembered yet")).to_be_visible()
    open_page(page, "Policy")
    expect(page.get_by_role("region", name="Rules")).to_contain_text("No passwords.")
    expect(page.get_by_role("region", name="Violations").get_by_role("listitem")).to_contain_text("F-101")


def test_untrusted_content_is_escaped_and_fits_a_narrow_viewport(crib, project, page, ui):
    hostile_text = f"{MARKUP} {'wide' * 60}"
    schema = {"type": "object", "properties": {MARKUP: {"enum": [hostile_text], "description": hostile_text}}}
    create_item(
        crib,
        "odd",
        f"# {hostile_text}\u202e\ndef main():\n    return {hostile_text!r}\n",
        description=hostile_text,
        tags=[MARKUP],
    )
    create_item(crib, "asks", f"# {hostile_text}\n{READER}", permissions={"read": [MARKUP]})
    ScriptedServer(crib, tools=[build_tool_definition("act", hostile_text, inputSchema=schema)])
    write_file(project / ".ai/policy/rules.md", f"- [P-001] {hostile_text}\n")
    call_tool(crib, "log_policy_violation", rule_id="P-001", context=hostile_text)
    call_tool(crib, "remember", content=hostile_text, layer="global", tags=[MARKUP], source=hostile_text)
    task = post_task(crib, hostile_text)["id"]
    call_tool(crib, "complete_task", claim=call_tool(crib, "claim_task")["claim"], result=hostile_text)
    with assert_raises_code("invalid"):
        crib.execute(MARKUP)

    page.set_viewport_size({"width": 360, "height": 700})
    paths = "/ /?q=onerror /items/tool/srv.act /approvals /activity /swarm /memory /policy /items/tool/odd"
    for path in [f"/swarm/tasks/{task}", *paths.split()]:
        page.goto(ui.origin + path)
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert page.locator("#planted, main img").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
    expect(page.locator("pre").first).to_contain_text("\\u202e")
    click_button(page, "Run")
    expect(page.locator("#result pre")).to_have_text(hostile_text)


def test_permissions_keep_whitespace_and_prose_keeps_its_direction(crib, page):
    create_item(crib, "reader", READER, description="ملف CSV", permissions={"read": ["two  spaces"]})
    open_page(page, "Approvals")
    assert "two  spaces" in page.locator(".permissions").inner_text()
    open_page(page, "Catalog")
    expect(page.get_by_text("ملف CSV")).to_have_css("unicode-bidi", "plaintext")


def test_an_image_from_a_tool_is_displayed(crib, page, ui):
    gif = b"GIF89a\1\0\1\0\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\1\0\1\0\0\2\2D\1\0;"
    code = f'"""Draw."""\nimport os\ndef main(): open(os.environ["TOOLCRIB_SCRATCH"] + "/a.gif", "wb").write({gif!r})'
    create_item(crib, "draw", code)
    page.goto(f"{ui.origin}/items/tool/draw")
    click_button(page, "Run")
    expect(page.locator("#result img")).to_have_js_property("naturalWidth", 1)
