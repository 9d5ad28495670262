"""A hung server is restarted, and a busy one is not."""

import asyncio

import pytest

from tests.server.clients import wait_until as wait_until_async
from tests.support import assert_raises_code
from tests.upstream.support import (
    ScriptedServer,
    get_server_status,
    inspect_server,
    is_process_alive,
    run_action,
    wait_until,
)


@pytest.fixture
def short_health_timeout(configure):
    configure("[gateway]\nhealth_timeout = 0.5")


def start_blocking_call(crib, release_file):
    """The server reads no input until `release_file` exists."""
    return asyncio.create_task(crib.aio.execute("srv.act", {"do": "block", "until": str(release_file)}))


async def cancel_task(task):
    task.cancel()
    await asyncio.wait([task])


def test_a_hung_server_is_restarted_and_no_call_is_repeated(crib, tmp_path):
    server = ScriptedServer(crib, config={"timeout": 1})
    first_pid = inspect_server(crib)["pid"]
    with assert_raises_code("timeout"):
        run_action(crib, "block", until=str(tmp_path / "never"))

    async def call_concurrently():
        calls = (crib.aio.execute("srv.act", {"do": "look"}) for _ in range(3))
        return await asyncio.gather(*calls, return_exceptions=True)

    replies = crib.run_coroutine(call_concurrently())
    assert [reply for reply in replies if isinstance(reply, Exception)] == []
    assert len({reply["result"]["pid"] for reply in replies}) == 1
    assert not is_process_alive(first_pid)
    assert (len(server.list_events("blocked")), len(server.list_events("tools/call"))) == (1, 5)
    assert get_server_status(crib)["state"] == "running"


def test_doctor_reports_a_server_that_hangs_after_a_cancelled_call(crib, cli, tmp_path):
    server = ScriptedServer(crib)

    async def start_and_cancel():
        call = start_blocking_call(crib, tmp_path / "never")
        await wait_until_async(lambda: server.list_events("blocked"))
        await cancel_task(call)

    crib.run_coroutine(start_and_cancel())
    wait_until(lambda: get_server_status(crib)["state"] == "unresponsive")
    report = cli("doctor", "--json", check=False).json["servers"]
    assert report["states"]["srv"].startswith("unresponsive")
    assert "health check" in report["problems"][0]
    inspect_server(crib)
    assert get_server_status(crib)["state"] == "running"


@pytest.mark.usefixtures("short_health_timeout")
def test_a_server_that_is_busy_with_an_awaited_call_is_not_stopped(crib, tmp_path):
    server = ScriptedServer(crib)
    pid, release_file = inspect_server(crib)["pid"], tmp_path / "release"

    async def cancel_queued_call():
        awaited_call = start_blocking_call(crib, release_file)
        await wait_until_async(lambda: server.list_events("blocked"))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(crib.aio.execute("srv.act"), 0.5)
        later_call = asyncio.create_task(crib.aio.execute("srv.act", {"do": "look"}))
        await wait_until_async(lambda: get_server_status(crib)["state"] == "unresponsive")
        # Several health timeouts pass while the first call is still awaited.
        assert not (await asyncio.wait([awaited_call, later_call], timeout=1.5))[0]
        release_file.touch()
        return await awaited_call, await later_call

    first_reply, later_reply = crib.run_coroutine(cancel_queued_call())
    assert "block" in first_reply["result"]
    assert later_reply["result"]["pid"] == pid
    wait_until(lambda: get_server_status(crib)["state"] == "running")


@pytest.mark.usefixtures("short_health_timeout")
def test_a_server_that_recovers_before_the_next_call_keeps_its_process(crib, tmp_path):
    ScriptedServer(crib, config={"timeout": 1})
    pid = inspect_server(crib)["pid"]
    with assert_raises_code("timeout"):
        run_action(crib, "block", until=str(tmp_path / "release"))
    wait_until(lambda: get_server_status(crib)["state"] == "unresponsive")
    (tmp_path / "release").touch()
    wait_until(lambda: get_server_status(crib)["state"] == "running")
    assert inspect_server(crib)["pid"] == pid


def test_a_hung_server_is_stopped_when_idle_despite_keep_alive(crib, configure, tmp_path):
    configure("[gateway]\nhealth_timeout = 0.2\nidle_seconds = 0.5")
    ScriptedServer(crib, config={"timeout": 1, "keep_alive": True})
    pid = inspect_server(crib)["pid"]
    with assert_raises_code("timeout"):
        run_action(crib, "block", until=str(tmp_path / "never"))
    wait_until(lambda: not is_process_alive(pid))
