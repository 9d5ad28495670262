from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support import ADD, approve_pending, assert_raises_code, call_execute, create_item, write_file
from tests.swarm.support import ClaimedTask, call_tool, iter_events, post_task, register_agent_caller, wait_for_event
from toolcrib import CribError


@pytest.fixture
def unrestricted_persona(crib, project):
    write_file(project / ".ai/agents/any.yaml", "description: Anything.\ninstructions: Do it.\ntools: ['*']\n")
    approve_pending(crib, "any")
    create_item(crib, "add", ADD)


@pytest.mark.anyio
async def test_an_mcp_client_claims_runs_and_completes_a_task(connect):
    async with connect() as client:
        posted = (await call_execute(client, "post_task", {"text": "Write a fibonacci function"}))["result"]
        assert posted["state"] == "assigned" and "claim_task" in posted["note"]
        claimed = (await call_execute(client, "claim_task"))["result"]
        assert claimed["id"] == posted["id"] and "write_file" in [tool["id"] for tool in claimed["tools"]]
        claim = {"claim": claimed["claim"]}
        write_call = {"tool": "write_file", "arguments": '{"path": "fib.py", "content": "pass"}'}
        assert "code" not in await call_execute(client, "call_task_tool", claim | write_call)
        denied_call = {"tool": "web_search", "arguments": {"query": "x"}}
        assert (await call_execute(client, "call_task_tool", claim | denied_call))["code"] == "denied"
        completion = (await call_execute(client, "complete_task", claim | {"result": "Written"}))["result"]
        assert (completion["state"], completion["tools_used"], completion["agent_id"]) == (
            "completed",
            ["write_file"],
            "forge-001",
        )
        assert (await call_execute(client, "complete_task", claim | {"result": "Again"}))["code"] == "claim_lost"
    assert Path(posted["workspace"], "fib.py").read_text() == "pass"


def test_an_abandoned_claim_expires(crib, database, configure):
    configure("claim_seconds = 1")
    task = post_task(crib, "Odd text: \0 '; --", assign_to="quill")
    expired_claim = call_tool(crib, "claim_task")["claim"]
    assert wait_for_event(crib, "task_released", task["id"])["reason"] == "the claim expired"
    assert call_tool(crib, "claim_task")["text"] == "Odd text: \0 '; --"
    with assert_raises_code("claim_lost"):
        call_tool(crib, "complete_task", claim=expired_claim, result="late")


def test_concurrent_claims_never_lease_the_same_task(crib, database):
    ci = register_agent_caller(crib, "ci")
    ids = [post_task(crib, "Do it", ci, assign_to="quill")["id"] for _ in range(3)]

    def try_claim(_):
        with suppress(CribError):
            return call_tool(crib, "claim_task", ci)["id"]

    with ThreadPoolExecutor(6) as pool:
        assert sorted(filter(None, pool.map(try_claim, range(6)))) == sorted(ids)


def test_cancelling_stops_a_running_command(crib):
    forge = ClaimedTask(crib, "forge")
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(forge, "shell", command="sleep 600", timeout=600)
        wait_for_event(crib, "tool_called")
        agent = next(agent for agent in call_tool(crib, "list_personas")["agents"] if agent["persona_id"] == "forge")
        assert (agent["state"], agent["current_task"]) == ("working", forge.id) and agent["heartbeat"]
        call_tool(crib, "cancel_task", task_id=forge.id)
        with assert_raises_code("claim_lost", "cancelled"):
            running.result(60)
    assert list(iter_events(crib))[-1]["type"] == "task_cancelled"


def test_an_agent_sees_only_its_own_tasks(crib):
    ci, other = register_agent_caller(crib, "c_"), register_agent_caller(crib, "cd")
    other_task, own_task_id = ClaimedTask(crib, "forge", other, other), post_task(crib, "Write a poem", ci)["id"]
    assert [task["id"] for task in call_tool(crib, "list_tasks", ci)["items"]] == [own_task_id]
    assert {event["task_id"] for event in call_tool(crib, "watch_task", ci)["items"]} == {own_task_id}
    assert not any(agent["tasks"] for agent in call_tool(crib, "list_personas", ci)["agents"])
    for tool in ("show_task", "cancel_task", "claim_task", "watch_task"):
        with assert_raises_code("not_found"):
            call_tool(crib, tool, ci, task_id=other_task.id)
    with assert_raises_code("not_found"):
        call_tool(crib, "complete_task", ci, claim=other_task.briefing["claim"], result="mine")
    with assert_raises_code("denied", "another caller's claim"):
        call_tool(
            crib,
            "complete_task",
            register_agent_caller(crib, "forge-001"),
            claim=other_task.briefing["claim"],
            result="mine",
        )


def test_an_agent_gains_no_tool_by_posting_or_claiming(crib, unrestricted_persona):
    assert ClaimedTask(crib, "any")("add", a=1) == 2
    poster, claimer = (
        register_agent_caller(crib, "ci", tools=["*_task*"]),
        register_agent_caller(crib, "any-001", tools=["*_task*"]),
    )
    claimed = ClaimedTask(crib, "any", claimer=claimer)
    register_agent_caller(crib, "any-001", tools=["*"])
    for task in (ClaimedTask(crib, "any", poster), claimed):
        assert task("list_files") == {"files": []}
        assert "add" not in [tool["id"] for tool in task("search_toolkit", query="add two numbers")["tools"]]
        for tool in ("add", "web_search", "remember", "initialize_new_agent"):
            with assert_raises_code("denied"):
                task(tool)


def test_a_nested_task_inherits_the_original_posters_scope(crib, unrestricted_persona):
    nested_task = ClaimedTask(crib, "any", register_agent_caller(crib, "ci", tools=["*_task*"]))(
        "post_task", text="Add", assign_to="any"
    )
    claim = call_tool(crib, "claim_task", task_id=nested_task["id"])["claim"]
    with assert_raises_code("denied"):
        call_tool(crib, "call_task_tool", claim=claim, tool="add", arguments={"a": 1})


def test_restricting_an_agent_restricts_the_tasks_that_it_posted(crib, unrestricted_persona):
    task = ClaimedTask(crib, "any", register_agent_caller(crib, "ci"))
    assert task("add", a=1) == 2
    register_agent_caller(crib, "ci", tools=["post_task"])
    with assert_raises_code("denied"):
        task("add", a=1)


def test_a_personas_private_memory_is_hidden_in_another_agents_task(crib):
    ClaimedTask(crib, "forge")("remember", content="Do the job with the zebra trick", layer="agent")
    assert ClaimedTask(crib, "forge").briefing["memories"] == ["Do the job with the zebra trick"]
    task = ClaimedTask(crib, "forge", register_agent_caller(crib, "ci", layers=["global", "learned", "agent"]))
    assert task.briefing["memories"] == task("recall", query="zebra")["items"] == []


def test_deny_rules_apply_to_personas(crib, configure):
    configure('[rules]\ndeny = ["shell"]')
    forge = ClaimedTask(crib, "forge")
    with assert_raises_code("denied", "rule"):
        forge("shell", command="true")
    assert forge.complete()["tools_used"] == []
    assert [(run.agent, run.via) for run in crib.container.run_log.list_recent_runs(tool="shell")] == [
        ("forge-001", "swarm")
    ]


def test_list_tasks_is_paginated(crib):
    ids = [post_task(crib, assign_to="echo")["id"] for _ in range(3)]
    first_page = call_tool(crib, "list_tasks", limit=2)
    second_page = call_tool(crib, "list_tasks", limit=2, before=first_page["next_before"])
    assert [task["id"] for task in first_page["items"] + second_page["items"]] == ids[::-1] and second_page[
        "next_before"
    ] is None


def test_tasks_of_a_removed_agent_cannot_run_or_be_claimed(crib):
    ci = register_agent_caller(crib, "ci")
    running, waiting = ClaimedTask(crib, "forge", ci), post_task(crib, "Do it", ci)
    call_tool(crib, "remove_agent", agent_id="ci", confirm=True)
    with assert_raises_code("not_found", "no agent named ci"):
        running("list_files")
    with assert_raises_code("not_found", "no agent named ci"):
        call_tool(crib, "claim_task", task_id=waiting["id"])


def test_claiming_for_an_unknown_persona_reports_its_name(crib):
    with assert_raises_code("not_found", "no persona named 'froge'"):
        call_tool(crib, "claim_task", persona="froge")


def test_a_lone_surrogate_in_a_result_is_replaced(crib, cli):
    task = ClaimedTask(crib, "quill")
    call_tool(crib, "complete_task", claim=task.briefing["claim"], result="half \ud83d")
    assert cli("task", "show", task.id, "--json").json["result"]["result"] == "half ?"
