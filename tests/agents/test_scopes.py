"""Agent registration, and the isolation that scopes provide."""

import json
import os

import pytest
from mcp.shared.exceptions import MCPError

from tests.support import ADD, READER, approve_pending, assert_raises_code, call_execute, create_item, write_file
from toolcrib import Crib, CribError
from toolcrib.toolbox.calls import Caller

SECRET = "The vault combination is quince-4711."


@pytest.fixture
def private_memory_id(bind):
    """Return the id of a private memory of the agent `ada`."""
    return bind("ada")("remember", content=SECRET, layer="agent")["id"]


def test_new_agent_has_default_scope_and_reports_its_startup_steps(run):
    report = run("initialize_new_agent")
    assert (report["status"], report["agent_role"]) == ("created", "general")
    assert report["memory_layers"] == report["write_layers"] == ["global", "learned"]
    assert {step["step"]: step["ok"] for step in report["steps"]} == {
        "agent": True,
        "policy": False,
        "memory": True,
        "search": False,
    }
    assert run("initialize_new_agent")["agent_id"] != report["agent_id"]


def test_presets_set_role_and_layers_and_report_lessons(run):
    run("remember", content="Migrations must run before seeding.", layer="learned")
    developer, tester = run("initialize_development_agent"), run("initialize_testing_agent", agent_id="qa")
    assert (developer["agent_role"], developer["memory_layers"]) == ("developer", ["global", "learned", "agent"])
    assert (tester["agent_id"], tester["agent_role"]) == ("qa", "tester")
    assert [lesson["content"] for lesson in tester["lessons"]] == ["Migrations must run before seeding."]


def test_restarting_an_agent_does_not_widen_its_scope(run):
    run("initialize_new_agent", agent_id="r", memory_layers='["global"]', tools="recall, get_*", actions=[])
    for tool in ("initialize_new_agent", "initialize_development_agent"):
        report = run(tool, agent_id="r")
        assert (report["memory_layers"], report["tools"], report["actions"]) == (["global"], ["recall", "get_*"], [])


@pytest.mark.parametrize("arguments", [{"agent_id": "../x"}, {"memory_layers": "global, secret"}, {"actions": "rule"}])
def test_invalid_agent_is_not_registered(run, arguments):
    with assert_raises_code("invalid"):
        run("initialize_new_agent", **arguments)
    assert run("list_agents") == []


def test_agents_and_private_memories_belong_to_one_project(private_memory_id, tmp_path):
    (tmp_path / "other").mkdir()
    with Crib(tmp_path / "other") as other:
        with assert_raises_code("not_found", "no agent named ada"):
            other.container.agents.build_caller("ada")
        other.execute("initialize_development_agent", {"agent_id": "ada"})
        assert other.execute("recall", {"query": "vault", "agent_id": "ada"})["result"]["items"] == []


def test_a_bound_agent_cannot_manage_agents(bind):
    agent = bind("ada", "global")
    for tool in ("initialize_new_agent", "initialize_development_agent", "remove_agent"):
        with assert_raises_code("denied"):
            agent(tool, agent_id="ada")
        with assert_raises_code("not_found"):
            agent.crib.load(tool)
        assert tool not in [hit["id"] for hit in agent.crib.search(tool)["items"]]
    assert agent("get_agent")["memory_layers"] == ["global"]


def test_layer_outside_the_scope_is_invisible(run, bind):
    lesson = run("remember", content="Flaky tests come from the clock.", layer="learned")["id"]
    agent = bind("ada", "global")
    assert agent("recall", query="flaky tests")["items"] == agent.crib.search("flaky tests", "knowledge")["items"] == []
    assert agent("remember", content="Flaky tests come from the clock.")["similar"] == []
    assert "lessons" not in agent("get_agent")
    with assert_raises_code("not_found"):
        agent.crib.load(lesson)
    with assert_raises_code("not_found"):
        agent("forget", id=lesson)
    with assert_raises_code("denied"):
        agent("recall", query="flaky", layers=["learned"])
    with assert_raises_code("denied"):
        agent("ingest_markdown", path=".ai/knowledge/learned")


def test_read_only_layer_rejects_every_kind_of_write(run, bind, project):
    fact = run("remember", content="The sky is blue.", layer="global")["id"]
    write_file(project / "a.md", "Text.\n")
    agent = bind("ada", read_only_layers=["global"])
    attempts = [
        lambda: agent("remember", content="The sky is green.", layer="global"),
        lambda: agent("remember", content="The sky is green.", layer="learned", supersedes=fact),
        lambda: agent("forget", id=fact),
        lambda: agent("ingest_markdown", path="a.md", layer="global"),
        lambda: run("forget", id=fact, agent_id="ada"),
        lambda: create_item(agent.crib, "sky", "---\nlayer: global\n---\nThe sky is green.", "knowledge"),
        lambda: agent.crib.execute(fact, {"confirm": True}, action="delete", item_type="knowledge"),
    ]
    for attempt in attempts:
        with assert_raises_code("denied"):
            attempt()
    assert [item["id"] for item in agent("recall", query="sky")["items"]] == [fact]


def test_tools_outside_the_scope_are_invisible(crib, bind):
    create_item(crib, "add", ADD)
    agent = bind("ada", tools=["recall"])
    assert agent.crib.search("add two whole numbers", "tool")["items"] == []
    for tool in ("add", "remember"):
        with assert_raises_code("denied"):
            agent(tool)


def test_owner_reads_a_private_layer_only_with_agent_id(run, private_memory_id, project):
    assert run("recall", query="vault combination")["items"] == []
    assert [item["id"] for item in run("recall", query="vault combination", agent_id="ada")["items"]] == [
        private_memory_id
    ]
    assert not any(b"quince" in file.read_bytes() for file in project.rglob("*") if file.is_file())
    with assert_raises_code("not_found"):
        run("recall", query="vault", agent_id="nobody")


def test_private_memory_cannot_supersede_a_shared_one(run, bind):
    fact = run("remember", content="The sky is blue.")["id"]
    with assert_raises_code("invalid", "cannot supersede"):
        bind("ada")("remember", content="The sky is green.", layer="agent", supersedes=fact)


def test_reused_agent_id_inherits_no_memories_or_tokens(crib, run, bind, private_memory_id):
    tokens = crib.container.tokens
    token = tokens.create_token("hers", "ada").token
    tokens.create_token("mine")
    with assert_raises_code("invalid", "confirm"):
        run("remove_agent", agent_id="ada")
    assert run("remove_agent", agent_id="ada", confirm=True)["erased"] == 1
    with assert_raises_code("not_found"):
        crib.container.agents.build_caller("ada")
    assert bind("ada")("recall", query="vault")["items"] == []
    assert (tokens.verify_token(token), [record.name for record in tokens.list_tokens()]) == (None, ["mine"])


def test_unregistered_caller_is_limited_by_its_parent_layers(project):
    poster = Caller(agent="ada", write_layers=("learned",))
    with Crib(project, caller=Caller(agent="forge-001", tool_patterns=("re*",), actions=(), parent=poster)) as persona:
        assert persona.execute("remember", {"content": "Pin the compiler."})["result"]["layer"] == "learned"
        assert persona.execute("recall", {"query": "compiler"})["result"]["items"][0]["agent"] == "forge-001"
        with assert_raises_code("denied"):
            persona.execute("remember", {"content": "x", "layer": "global"})


async def test_agent_cannot_reach_another_agents_private_memory(connect, bind, private_memory_id):
    bind("bob")
    async with connect("--agent", "bob") as client:
        replies = [
            await call_execute(client, "recall", {"query": query}) for query in ("vault combination", private_memory_id)
        ]
        replies.append(
            await call_execute(client, "remember", {"content": "The vault combination is long.", "layer": "agent"})
        )
        assert replies[-1]["result"]["similar"] == []
        for tool, arguments in [
            ("recall", {"query": "vault"}),
            ("forget", {"id": private_memory_id}),
            ("get_agent", {}),
        ]:
            assert (await call_execute(client, tool, arguments | {"agent_id": "ada"}))["code"] == "denied"
        assert (await call_execute(client, "forget", {"id": private_memory_id}))["code"] == "not_found"
        assert (await call_execute(client, "remember", {"content": "x", "supersedes": private_memory_id}))[
            "code"
        ] == "not_found"
        assert (await call_execute(client, private_memory_id, item_type="knowledge"))["code"] == "not_found"
        assert (await client.call_tool("load", {"item_id": private_memory_id})).structured_content[
            "code"
        ] == "not_found"
        replies.append((await client.call_tool("search", {"query": "vault combination"})).structured_content)
        replies += [
            (await client.read_resource(resource.uri)).contents[0].text
            for resource in (await client.list_resources()).resources
        ]
        for uri in ("toolcrib://memory?agent_id=ada", "toolcrib://memory/statistics?agent_id=ada"):
            with pytest.raises(MCPError, match="may not act as another agent"):
                await client.read_resource(uri)
        with pytest.raises(MCPError, match="no prompt"):
            await client.get_prompt("agent_startup", {"agent_id": "ada"})
    assert not [word for word in ("quince", private_memory_id, "ada") if word in json.dumps(replies).split('"')]
    assert "quince" not in json.dumps(replies)


def test_code_mode_keeps_the_agents_identity(bind, private_memory_id):
    pytest.importorskip("pydantic_monty")
    with pytest.raises(CribError, match="may not act as another agent"):
        bind("bob")("run_code", code='await call("recall", query="vault", agent_id="ada")')


def test_script_cannot_read_private_memory_even_with_a_home_directory_grant(crib, bind, private_memory_id, home):
    bob = bind("bob")
    create_item(bob.crib, "reader", READER, permissions={"read": ["~"]})
    approve_pending(crib, "reader")
    assert bob("reader", name=str(write_file(home.parent / "plain/a.txt", "open"))) == "open"
    files_with_secret = [file for file in home.rglob("*") if file.is_file() and b"quince" in file.read_bytes()]
    assert files_with_secret
    for file in files_with_secret:
        with assert_raises_code("denied"):
            bob("reader", name=str(file))


def test_private_stores_are_evicted_without_losing_memories(run, monkeypatch):
    monkeypatch.setattr("toolcrib.agents.memory.stores._MAX_OPEN_PRIVATE_STORES", 2)
    open_file_counts = []
    for name in "abcdefgh":
        run("initialize_development_agent", agent_id=name)
        run("remember", content=f"my name is {name}", layer="agent", agent_id=name)
        open_file_counts.append(len(os.listdir("/dev/fd")))
    assert open_file_counts[-1] <= open_file_counts[2]
    assert [item["content"] for item in run("recall", query="my name", agent_id="a")["items"]] == ["my name is a"]
