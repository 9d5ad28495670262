import asyncio
import shutil
import subprocess
import sys

from tests.support import approve_pending, assert_raises_code, update_item
from tests.upstream.support import (
    ScriptedServer,
    build_tool_definition,
    get_server_status,
    inspect_server,
    is_process_alive,
    run_action,
    wait_until,
)

READ_ONLY_TOOLS = [build_tool_definition("act", annotations={"readOnlyHint": True})]


def test_approval_lists_once_and_nothing_else_starts_a_server(crib, cli, home):
    server = ScriptedServer(crib, item={"approved": False})
    with assert_raises_code("approval_required", "outside the sandbox, with all of your rights"):
        crib.execute("srv.act")
    assert (get_server_status(crib)["state"], server.list_events()) == ("needs_approval", [])
    cli("approve", "srv", "--yes")
    shutil.rmtree(home / ".cache", ignore_errors=True)
    assert cli("search", "does a thing", "--json").json["items"][0]["id"] == "srv.act"
    assert crib.load("srv.act")["description"] == "Does a thing."
    assert (len(server.list_events("start")), server.list_events()[-1]) == (1, "end")


def test_a_call_over_stdio_imports_no_sdk(crib, project):
    ScriptedServer(crib)
    code = "import sys, toolcrib; toolcrib.Crib().execute('srv.act'); print({'mcp', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=project, text=True) == "set()\n"


def test_concurrent_calls_share_one_process(crib):
    ScriptedServer(crib)

    async def call_concurrently():
        return await asyncio.gather(*(crib.aio.execute("srv.act", {"do": "look"}) for _ in range(20)))

    assert len({reply["result"]["pid"] for reply in crib.run_coroutine(call_concurrently())}) == 1


def test_a_crash_is_reported_and_the_call_is_not_repeated(crib):
    server = ScriptedServer(crib)
    first_pid = inspect_server(crib)["pid"]
    with assert_raises_code("failed", "srv exited with status 1; it last wrote:\nfatal: no reason"):
        run_action(crib, "crash")
    assert len(server.list_events("tools/call")) == 2
    assert inspect_server(crib)["pid"] != first_pid


def test_an_idle_server_stops_unless_it_holds_state(crib, configure):
    ScriptedServer(crib, "browser", tools=READ_ONLY_TOOLS)
    ScriptedServer(crib, "kept", config={"keep_alive": True}, tools=READ_ONLY_TOOLS)
    ScriptedServer(crib, tools=READ_ONLY_TOOLS)
    configure("[gateway]\nidle_seconds = 0.2")
    child_pid, keep_alive_pid = int(run_action(crib, "spawn", "browser")["result"]), inspect_server(crib, "kept")["pid"]
    stateless_pid = inspect_server(crib)["pid"]
    wait_until(lambda: not is_process_alive(stateless_pid))
    assert inspect_server(crib)["pid"] != stateless_pid
    assert is_process_alive(child_pid)
    assert inspect_server(crib, "kept")["pid"] == keep_alive_pid
    crib.close()
    assert not is_process_alive(child_pid)
    assert not is_process_alive(keep_alive_pid)


def test_idle_server_keeps_running_after_a_mutating_call_unless_keep_alive_is_false(crib, configure):
    ScriptedServer(crib)
    ScriptedServer(crib, "stoppable", config={"keep_alive": False})
    configure("[gateway]\nidle_seconds = 0.2")
    pid = inspect_server(crib)["pid"]
    stoppable_pid = inspect_server(crib, "stoppable")["pid"]
    # The second server's exit shows that the first one's idle timeout has also passed.
    wait_until(lambda: not is_process_alive(stoppable_pid))
    assert inspect_server(crib)["pid"] == pid


def test_timed_out_call_is_cancelled_and_the_server_keeps_running(crib):
    server = ScriptedServer(crib, config={"timeout": 1})
    pid = inspect_server(crib)["pid"]
    with assert_raises_code("timeout", "did not answer in 1 s"):
        run_action(crib, "hang")
    assert inspect_server(crib)["pid"] == pid
    assert server.list_events("notifications/cancelled")


def test_changed_manifest_or_secret_restarts_the_server(crib, monkeypatch):
    monkeypatch.setenv("KEY", "first-value")
    server = ScriptedServer(crib, args=["${KEY}"])
    first_pid = inspect_server(crib)["pid"]
    monkeypatch.setenv("KEY", "second-value")
    assert inspect_server(crib)["pid"] != first_pid
    wait_until(lambda: not is_process_alive(first_pid))
    update_item(crib, "srv", manifest={"config": server.config | {"env": {"MODE": "fast"}}})
    approve_pending(crib, "srv")
    assert inspect_server(crib)["env"]["MODE"] == "fast"


def test_missing_program_keeps_the_grant_and_is_reported_in_the_status(crib):
    ScriptedServer(crib, config={"command": "no-such-program --flag"})
    assert crib.container.approval_service.list_pending_requests("srv") == []
    assert get_server_status(crib)["state"] == "failed"
    assert "no-such-program" in get_server_status(crib)["problem"]
    assert "`args`" in get_server_status(crib)["hint"]
