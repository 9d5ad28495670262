"""`serve --expose`."""

import re

from mcp.shared.subscriptions import ToolsListChanged

from tests.server.clients import NotificationCollector, list_tool_names
from tests.support import ADD, READER, create_item, update_item, write_file
from toolcrib import Crib
from toolcrib.toolbox.calls import Caller
from toolcrib.trust.signers import build_signer_request


def get_exposed_ids(crib, *patterns):
    crib.container.catalog.invalidate()
    tool_lister = crib.container.create_tool_lister(patterns, reserved_names=["search"])
    return {name: tool.id for name, tool in tool_lister.list_tools(Caller()).items()}


def test_patterns_select_verified_tools_that_no_rule_denies(crib, project, configure):
    for name in ("add", "add_more", "sum", "banned"):
        create_item(crib, name, ADD)
    write_file(project / ".ai/tools/add_unsigned.py", ADD)
    write_file(project / ".ai/tools/add_broken.py", "def main(:")
    configure('[rules]\ndeny = ["banned"]')
    assert list(get_exposed_ids(crib, "*")) == ["add", "add_more", "sum"]
    assert list(get_exposed_ids(crib, "add*", "recall")) == ["add", "add_more", "recall"]
    assert list(get_exposed_ids(crib, "add")) == ["add"]


def test_a_tool_is_no_longer_listed_once_its_signer_is_not_trusted(crib, project, tmp_path):
    with Crib(project, home=tmp_path / "colleague") as colleague:
        signer = create_item(colleague, "add", ADD)["signature"]["signer"]
    signer_record = crib.container.approvals.approve_request(build_signer_request(signer))
    crib.container.catalog.invalidate()
    tool_lister = crib.container.create_tool_lister(["*"])
    assert list(tool_lister.list_tools(Caller())) == ["add"]
    crib.container.approvals.remove_records([signer_record])
    assert tool_lister.list_tools(Caller()) == {}


def test_a_tool_has_its_own_name_unless_that_is_ambiguous(crib, add_upstream):
    long_name = "s" * 60
    add_upstream("one")
    assert get_exposed_ids(crib, "one.h*", "*.search") == {"hang": "one.hang", "one__search": "one.search"}
    assert get_exposed_ids(crib, "one") == get_exposed_ids(crib, "one.*") != {}
    add_upstream(long_name)
    for name in ("hang", "one__search", "search"):
        create_item(crib, name, ADD)
    names = {tool: name for name, tool in get_exposed_ids(crib, "*hang", "*search").items()}
    assert len(names) == 7
    assert (names["hang"], names["one.hang"]) == ("hang", "one__hang")
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) and name != "search" for name in names.values())


async def test_a_listed_tool_runs_through_the_pipeline(connect, crib, project, mode):
    create_item(crib, "add", ADD)
    create_item(crib, "reader", READER, permissions={"read": ["."]})
    async with connect("--expose", "add, none", "--expose", "read*er", mode=mode) as client:
        add, _ = (await client.list_tools()).tools[4:]
        assert (add.description, add.input_schema["required"]) == ("Add two whole numbers.", ["a"])

        async def call_tool(tool, **arguments):
            return (await client.call_tool(tool, arguments)).structured_content

        assert await call_tool("add", a="8") == {"result": 9}
        assert (await call_tool("add"))["code"] == "invalid"
        assert (await call_tool("reader", name="x"))["code"] == "approval_required"
        assert (await call_tool("python"))["code"] == "not_found"
        file = project / ".ai/tools/add.py"
        file.write_text(file.read_text().replace("a + b", "a - b"))
        assert (await call_tool("add", a=8))["code"] == "modified"
    assert [run.outcome for run in crib.container.run_log.list_recent_runs(tool="add")] == [
        "modified",
        "invalid",
        "ok",
    ]


async def test_changes_by_another_process_send_notifications(connect, crib, mode):
    collector = NotificationCollector()
    async with connect("--expose", "add*", mode=mode, message_handler=collector) as client:
        assert client.server_capabilities.tools.list_changed
        assert len(await list_tool_names(client)) == 4
        async with collector.subscribe(client, tools_list_changed=True) as next_notification:
            create_item(crib, "add", ADD)
            assert await next_notification() == ToolsListChanged()
            update_item(crib, "add", edits=[{"old": "whole", "new": "small"}])
            assert await next_notification() == ToolsListChanged()
            assert (await client.list_tools()).tools[4].description == "Add two small numbers."
            crib.execute("add", {"confirm": True}, action="delete")
            assert await next_notification() == ToolsListChanged()
            assert len(await list_tool_names(client)) == 4
