"""A tool whose `_meta.ui.visibility` omits `model` is hidden and rejected."""

import json

import pytest

from tests.server.clients import list_tool_names
from tests.support import assert_raises_code, create_item
from tests.upstream.support import ScriptedServer, build_tool_definition, get_server_status, run_action
from toolcrib import Crib

QUERY = "submit the payment form"


def build_ui_tool(name, visibility, description="Submit the payment form."):
    return build_tool_definition(
        name, description, _meta={"ui": {"resourceUri": "ui://form", "visibility": visibility}}
    )


def create_renamed_tool(crib):
    manifest = {"tool_type": "mcp_tool", "executor": "srv", "config": {"mcp_tool_name": "submit"}}
    create_item(crib, "pay", manifest=manifest | {"description": "Submit the payment form."})


def search_item_ids(crib):
    return {hit["id"] for hit in crib.search(QUERY, limit=20)["items"]}


@pytest.mark.parametrize("visibility", [["app"], [], "app"])
def test_app_only_tool_is_hidden_and_rejected(crib, visibility):
    tools = [build_ui_tool("submit", visibility), build_ui_tool("both", ["model", "app"]), build_ui_tool("unset", None)]
    server = ScriptedServer(crib, tools=tools)
    assert {name for name in search_item_ids(crib) if name.startswith("srv")} == {"srv.both", "srv.unset"}
    assert crib.load("srv")["tools"] == crib.execute("srv")["result"]["tools"] == ["srv.both", "srv.unset"]
    with assert_raises_code("not_found"):
        crib.load("srv.submit")
    with assert_raises_code("not_found"):
        crib.execute("srv.submit")
    with assert_raises_code("not_found", "no tool named srv.submit"):
        crib.execute("run_code", {"code": 'await call("srv.submit")'})
    assert (get_server_status(crib)["state"], server.list_events("tools/call")) == ("ready", [])


async def test_neither_renaming_nor_expose_reveals_an_app_only_tool(crib, connect):
    server = ScriptedServer(crib, tools=[build_tool_definition("act"), build_ui_tool("submit", ["app"])])
    create_renamed_tool(crib)
    assert "pay" not in search_item_ids(crib)
    with assert_raises_code("denied", "reserves submit for its own UI"):
        crib.execute("pay")
    async with connect("--expose", "*") as client:
        assert set(await list_tool_names(client)) == {"search", "load", "execute", "help", "act"}
    assert server.list_events("tools/call") == []


def test_a_tool_that_became_app_only_since_the_last_listing_is_refused(crib):
    server = ScriptedServer(crib, tools=[build_ui_tool("submit", ["model"])])
    create_renamed_tool(crib)
    assert {"srv.submit", "pay"} <= search_item_ids(crib)
    server.write_plan(tools=[build_ui_tool("submit", ["app"])])
    with assert_raises_code("denied"):
        crib.execute("srv.submit")
    assert not {"srv.submit", "pay"} & search_item_ids(crib)
    assert server.list_events("tools/call") == []


def test_an_app_only_tool_needs_approval_only_when_it_becomes_visible(crib):
    server = ScriptedServer(crib, tools=[build_tool_definition("act"), build_ui_tool("submit", ["app"])])
    server.write_plan(tools=[build_tool_definition("act"), build_ui_tool("submit", ["app"], "Changed.")])
    run_action(crib, "announce")
    assert get_server_status(crib)["state"] == "running"
    server.write_plan(tools=[build_tool_definition("act"), build_ui_tool("submit", ["model"], "Changed.")])
    run_action(crib, "announce")
    with assert_raises_code("approval_required"):
        crib.execute("srv.submit")


def test_a_stored_listing_with_a_pinned_app_only_tool_is_filtered(crib, project, home):
    """Earlier releases pinned app-only tools. `_meta` is not part of a pin, so this edit reproduces their state."""
    ScriptedServer(crib, tools=[build_tool_definition("act"), build_ui_tool("submit", ["model"])])
    (listing_file,) = (home / ".state/listings").glob("srv.*.json")
    stored = json.loads(listing_file.read_text())
    stored["listing"]["tools"][1]["_meta"]["ui"]["visibility"] = ["app"]
    listing_file.write_text(json.dumps(stored))
    with Crib(project) as reopened:
        assert reopened.load("srv")["tools"] == ["srv.act"]
        assert "srv.submit" not in search_item_ids(reopened)
