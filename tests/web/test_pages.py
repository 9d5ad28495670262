"""The pages over plain HTTP, with every type of item and with invalid input."""

import html
import re

from tests.support import ADD, READER, approve_pending, assert_raises_code, create_item, update_item, write_file
from tests.swarm.support import call_tool
from tests.upstream.support import ScriptedServer, build_tool_definition, wait_until
from toolcrib.toolbox.calls import Caller
from toolcrib.trust.signers import build_signer_request


def extract_item_links(response):
    return [html.unescape(link) for link in re.findall(r'href="(/items[^"]*)"', response.text)]


def test_every_link_from_the_catalog_leads_to_a_page(crib, project, ui):
    create_item(crib, "add", ADD)
    create_item(crib, "add", ADD.replace("a + b", "a - b"), location="user")
    create_item(crib, "parts", READER, files={"lib/util.py": "X = 1\n"})
    create_item(
        crib,
        "weather",
        manifest={
            "tool_type": "api",
            "description": "W.",
            "config": {"method": "GET", "url_template": "https://w.example/"},
        },
    )
    create_item(crib, "steps", "---\nname: steps\ndescription: Steps.\n---\nDo it.\n", "directive")
    create_item(crib, "note", "---\ntitle: A note\n---\nSee [[steps]] and [[nothing]].\n", "knowledge")
    write_file(project / ".ai/tools/unsigned.py", "\ufeff" + ADD.replace("\n", "\r\n"))
    write_file(
        project / ".ai/tools/binary/tool.yaml", "tool_type: script\ndescription: B.\nconfig: {entrypoint: b.py}\n"
    )
    write_file(project / ".ai/tools/binary/b.py", READER)
    write_file(project / ".ai/tools/binary/ spaced .txt", "")
    write_file(project / ".ai/tools/binary/logo.png", b"\x89PNG\xff")
    loose_schema = {
        "type": "object",
        "properties": {"a": True, "b": {"anyOf": [{"const": 1}, {"type": "null"}]}, "c": {"$ref": "#"}},
    }
    write_file(project / ".ai/directives/skill/SKILL.md", "---\nname: skill\ndescription: A skill.\n---\nRun it.\n")
    write_file(project / ".ai/directives/skill/scripts/add.py", ADD)
    ScriptedServer(crib, tools=[build_tool_definition("a/b c?", inputSchema=loose_schema)])

    list_paths = ["/", "/?q=does+a+thing", *(f"/?tab=builtin&start={start}" for start in (0, 30, 60))]
    unvisited_links, responses_by_link = [link for path in list_paths for link in extract_item_links(ui.get(path))], {}
    while unvisited_links:
        if (link := unvisited_links.pop()) not in responses_by_link:
            responses_by_link[link] = ui.get(link)
            unvisited_links += extract_item_links(responses_by_link[link])
    assert {link: response.text for link, response in responses_by_link.items() if response.status_code != 200} == {}
    assert "Shadowed" in responses_by_link["/items/tool/add?source=user"].text
    assert "is not signed" in responses_by_link["/items/tool/unsigned?source=project"].text
    assert "not text" in responses_by_link["/items/tool/binary?source=project&file=logo.png"].text
    assert any(link.startswith("/items/tool/srv.") for link in responses_by_link)
    assert "/items/tool/skill.add" in responses_by_link
    assert "Do it." in ui.post("/run/directive/steps").text


def test_an_item_shows_its_retained_and_published_versions(crib, ui):
    first = create_item(crib, "add", ADD)["signature"]["hash"]
    crib.execute("add", action="publish")
    second = update_item(crib, "add", edits=[{"old": "a + b", "new": "b + a"}])["signature"]["hash"]
    assert re.search(f"{second[:12]}.*current.*{first[:12]}", ui.get("/items/tool/add").text, re.DOTALL)
    assert re.search("1.0.0.*published", ui.get("/releases/tool/add").text)


def test_invalid_files_are_reported_on_their_pages(project, ui):
    write_file(project / ".ai/tools/broken.yaml", "tool_type: [")
    write_file(project / ".ai/tools/caf\udce9.py", ADD)
    write_file(project / ".ai/agents/odd.yaml", "tools: 3")
    write_file(project / ".ai/policy/rules.md", "- [P-001] One.\n- [P-001] Two.\n")
    expected_text_by_path = {
        "/": "broken.yaml",
        "/items/tool/broken": "broken.yaml",
        "/swarm": "odd",
        "/policy": "rules.md",
    }
    for path, cause in expected_text_by_path.items():
        assert cause in ui.get(path).text, path
    assert {ui.get(path).status_code for path in ("/approvals", "/activity", "/memory", "/?q=caf")} == {200}


def test_invalid_input_is_rejected_with_a_hint(crib, ui):
    create_item(crib, "add", ADD)
    crib.execute("add", action="publish")
    paths = """/nowhere /?start=-1 /?tab=odd /items/odd/add /items/tool/nothing /items/tool/%00
        /items/tool/add?file=../x /items/tool/add?source=registry
        /activity?before=99999999999999999999 /activity?order_by=1;DROP /swarm/tasks/nothing
        /swarm/events?after=99999999999 /policy?start=%C2%B2
        /memory?layer_filter=odd /memory?layer_filter=agent:nobody"""
    forms = "/approvals/approve /approvals/refuse /approvals/revoke /trust /swarm/post /swarm/cancel /memory/forget"
    responses = [*map(ui.get, paths.split()), *map(ui.post, forms.split()), ui.post("/memory/supersede")]
    responses += [ui.post("/run/tool/add", json=text) for text in ("[1]", '{"a": ' + "[" * 100_000)]
    responses += [ui.post("/run/tool/add", json='{"a": 5}', **{"argument.a": "1"})]
    responses += [ui.request("POST", "/ui/run/tool/add", content=b"\xff")]
    assert [
        response.url for response in responses if not (400 <= response.status_code < 500 and "Next:" in response.text)
    ] == []
    assert ui.request("POST", "/ui/run/tool/add", content=b" " * (4 * 2**20 + 1)).status_code == 413


def test_revoking_needs_an_approvals_own_id(crib, cli, ui):
    create_item(crib, "reader", READER, permissions={"read": ["."]})
    [approval] = cli("approve", "reader", "--yes", "--json").json["approvals"]
    assert [ui.post("/approvals/revoke", id=name).status_code for name in ("", "reader", approval["id"])] == [
        404,
        404,
        200,
    ]


def test_all_approved_versions_of_a_tool_share_one_row_and_one_revocation(crib, project, ui):
    create_item(crib, "reader", READER, permissions={"read": ["Data", "data"]})
    approve_pending(crib, edits=True)
    update_item(crib, "reader", permissions={"read": ["other"]})
    approve_pending(crib)
    page_html = ui.get("/approvals").text
    assert re.findall(r"read [^<]*/(\w+)", page_html) == ["other", "Data", "data"]
    [row] = re.findall(r'name="id" value="(\w+)"', page_html)
    ui.post("/approvals/revoke", id=row)
    update_item(crib, "reader", permissions={"read": ["data"]})
    with assert_raises_code("approval_required"):
        crib.execute("reader", {"name": "data"})


def test_revoking_a_pin_removes_the_servers_tools_from_the_listing(crib, ui):
    ScriptedServer(crib)
    lister = crib.container.create_tool_lister(["srv"])
    assert list(lister.list_tools(Caller())) == ["act"]
    [pin] = crib.container.approvals.list_records(crib.container.authorizer.approval_spaces, kind="pin")
    ui.post("/approvals/revoke", id=pin.request.id)
    assert lister.list_tools(Caller()) == {}


def test_a_result_includes_stdout_and_output_files(crib, ui):
    code = 'import os\ndef main():\n    print("3 rows")\n    open(os.environ["TOOLCRIB_SCRATCH"] + "/out.csv", "w")'
    create_item(crib, "export", code, description="Export.")
    page_html = ui.post("/run/tool/export").text
    assert "3 rows" in page_html
    assert "out.csv" in page_html


def test_superseding_keeps_tags_and_is_not_offered_for_an_ingested_file(crib, project, ui):
    write_file(project / "guide.md", "# Guide\nDeploy with care.\n")
    call_tool(crib, "ingest_markdown", path="guide.md")
    assert "Supersede" not in ui.get("/memory").text
    call_tool(crib, "remember", content="Staging listens on 5432.", layer="global", tags=['o"ps'])
    form = ui.get("/memory?q=staging").text.partition("/memory/supersede")[2].partition("</form>")[0]
    fields = {name: html.unescape(value) for name, value in re.findall(r'name="(\w+)" value="([^"]*)"', form)}
    ui.post("/memory/supersede", content="Staging listens on 5433.", **fields)
    memory = call_tool(crib, "recall", query="staging")["items"][0]
    assert (memory["content"], memory["tags"]) == ("Staging listens on 5433.", ['o"ps'])


def test_an_offset_past_the_end_is_distinguished_from_an_empty_list(ui):
    for path in ("/?tab=builtin&start=900", "/memory?start=20"):
        assert "The list ends before this page" in ui.get(path).text


def test_the_context_saving_excludes_denied_tools(crib, configure, ui):
    def wait_for_summary(expected_text):
        wait_until(lambda: expected_text in ui.get("/activity/summary").text)

    for name in ("add", "plus"):
        create_item(crib, name, ADD)
    wait_for_summary("for 2 tools")
    configure('[rules]\ndeny = ["plus"]')
    wait_for_summary("for 1 tool<")


def test_approvals_are_paginated(crib, ui):
    for number in range(60):
        crib.container.approvals.approve_request(build_signer_request(f"key{number}"))
    pages = [re.findall(r"Revoke (key\d+)", ui.get(f"/approvals?start={start}").text) for start in (0, 50)]
    assert pages[0] + pages[1] == [f"key{number}" for number in reversed(range(60))]
    assert "/approvals?start=50" in ui.get("/approvals").text


def test_refusing_clears_a_request_that_was_made_before_an_edit(crib, project, ui):
    create_item(crib, "reader", READER, permissions={"read": ["."]})
    file = project / ".ai/tools/reader.py"
    old_content = file.read_bytes()
    update_item(crib, "reader", edits=[{"old": ".read()", "new": ".read(5)"}])
    file.write_bytes(old_content)
    [request] = crib.container.approval_service.list_pending_requests()
    assert ui.post("/approvals/refuse", id=request.id, subject="reader").json()["notice"] == "Refused reader"
    assert crib.container.approval_service.list_pending_requests() == []


def test_the_swarm_page_reports_a_missing_extra(unstarted_ui, tmp_path, monkeypatch):
    write_file(
        tmp_path / "site/sitecustomize.py", "import sys\nsys.modules['dbos'] = sys.modules['pydantic_ai'] = None\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    ui = unstarted_ui.start()
    assert 'pip install ".[swarm]"' in html.unescape(ui.get("/swarm").text)
    assert ui.post("/swarm/post", text="Write an essay").status_code == 200
