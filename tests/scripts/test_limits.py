"""The limits on time, memory, output and processes."""

import asyncio
import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.conftest import TOOLCRIB
from tests.sandbox.processes import START_DAEMON, has_exited, list_processes_in
from tests.support import ADD, assert_raises_code, create_item
from toolcrib import AsyncCrib
from toolcrib.toolbox.calls import Caller

HANG = "#!/bin/bash\n# Hang.\nsetsid sleep 600 &\necho $! > /dev/tcp/127.0.0.1/{port}\nwait"
WARM_PID = "import os\ndef main(): return os.getppid()"


def test_timeout_kills_process_tree_and_next_call_succeeds(create_tool, project):
    call = create_tool(
        f"def main(hang: bool):\n    return exec({START_DAEMON + 'signal.pause()'!r}) if hang else 1", timeout=0.5
    )
    with assert_raises_code("timeout", "after 0.5 s") as caught:
        call(hang=True)
    assert has_exited(int(caught.value.details["stdout"]))
    assert list_processes_in(project) == []
    assert call(hang=False) == {"result": 1}


def test_background_processes_are_killed_before_call_returns(create_tool):
    call = create_tool("#!/bin/bash\nsetsid sleep 600 &\necho $!")
    assert all(has_exited(call()["result"]) for _ in range(2))
    call = create_tool("import subprocess\ndef main(): return subprocess.Popen(['sleep', '600']).pid", "python_tool")
    assert all(has_exited(call()["result"]) for _ in range(2))


async def test_cancellation_kills_process_tree(project):
    pid_future = asyncio.get_running_loop().create_future()

    async def on_connect(reader, writer):
        pid_future.set_result(int(await reader.read()))
        writer.close()

    async with AsyncCrib(project) as crib, await asyncio.start_server(on_connect, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        await create_item(crib, "hang", HANG.format(port=port), permissions={"network": [f"localhost:{port}"]})
        await crib.container.approval_service.approve_requests(crib.container.approval_service.list_pending_requests())
        call = asyncio.create_task(crib.execute("hang"))
        pid = await pid_future
        while not call.done():
            call.cancel()
            await asyncio.sleep(0)
        assert call.cancelled()
        assert has_exited(pid, timeout=30)


@pytest.mark.parametrize(
    ("limit", "body"),
    [
        ("memory_mb = 100", "bytearray(200 << 20)"),
        ("memory_mb = 100", "os.fork(); os.fork(); data = b'.' * (50 << 20); signal.pause()"),
        ("output_mb = 1", "while True: print('.' * 1000)"),
        ("output_mb = 1", "return '.' * (2 << 20)"),
        ("file_mb = 1", "open(os.environ['TMPDIR'] + '/a', 'wb').write(b'.' * (2 << 20))"),
        ("processes = 6", "os.fork(); os.fork(); os.fork(); signal.pause()"),
    ],
)
def test_call_over_limit_is_stopped_and_names_setting(create_tool, configure, limit, body):
    configure(f"[run]\n{limit}")
    with assert_raises_code("failed") as caught:
        create_tool(f"import os, signal\ndef main():\n    {body}")()
    assert f"`{limit.split()[0]}` under [run]" in caught.value.hint


def test_concurrent_calls_have_private_scratch_directories(create_tool, project):
    (project / "met").mkdir()
    code = """
        import os, time
        def main(name: str):
            scratch = os.environ["TOOLCRIB_SCRATCH"]
            os.symlink(scratch, f"met/{name}")
            while len(os.listdir("met")) < 4:
                time.sleep(0.01)
            readable = []
            for other in os.listdir("met"):
                try:
                    readable.append([other, os.listdir(f"met/{other}")])
                except OSError:
                    pass
            return readable
    """
    call = create_tool(code, permissions={"write": ["met"]}, timeout=60)
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda name: call(name=name)["result"], "abcd")) == [[[name, []]] for name in "abcd"]


async def test_burst_completes_within_concurrency_limit(project, configure):
    configure("[run]\nconcurrent = 3")
    async with AsyncCrib(project) as crib:
        await create_item(crib, "add", ADD)
        replies = await asyncio.gather(*(crib.execute("add", {"a": index}) for index in range(200)))
        assert [reply["result"] for reply in replies] == list(range(1, 201))
        assert len(list_processes_in(project)) <= 2 * 3
    assert list_processes_in(project) == []


async def test_caller_does_not_wait_behind_another_callers_burst(project, configure):
    configure("[run]\nconcurrent = 1")
    async with AsyncCrib(project) as crib:
        await create_item(crib, "add", ADD)
        finished_interfaces = []

        async def execute_as(interface):
            await crib.call_operation(
                "execute", {"item_id": "add", "parameters": {"a": 1}}, Caller(interface=interface)
            )
            finished_interfaces.append(interface)

        await asyncio.gather(*map(execute_as, ["busy"] * 5 + ["other"]))
    assert finished_interfaces.index("other") == 1


def test_warm_processes_are_bounded(create_tool, configure):
    configure("[run]\nwarm = 2")
    pids = [create_tool(WARM_PID, f"tool{index}")()["result"] for index in range(3)]
    assert has_exited(pids[0], timeout=30)
    assert not has_exited(pids[1])


def test_each_call_gets_new_worker_where_forking_is_unsafe(create_tool, project, monkeypatch):
    for module in ("launcher", "runner"):
        monkeypatch.setattr(f"toolcrib.runners.script.{module}.CAN_REUSE_WORKERS", False)
    call = create_tool(WARM_PID)
    assert call() != call()
    assert list_processes_in(project) == []


def test_idle_worker_is_terminated(create_tool, configure):
    configure("[run]\nidle_seconds = 0.1")
    assert has_exited(create_tool(WARM_PID)()["result"], timeout=30)


def test_killed_worker_is_replaced(create_tool):
    call = create_tool(WARM_PID)
    for _ in range(20):
        os.kill(pid := call()["result"], 9)
        assert has_exited(pid, timeout=30)


def test_no_descriptor_is_leaked(create_tool, configure):
    configure("[run]\nwarm = 0")
    call = create_tool("def main(): pass")
    call()
    descriptor_count = len(os.listdir("/proc/self/fd"))
    for _ in range(5):
        call()
    assert len(os.listdir("/proc/self/fd")) <= descriptor_count


def test_no_process_survives_killed_cli_command(create_tool, project):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        create_tool(HANG.format(port=port), permissions={"network": [f"localhost:{port}"]})
        with subprocess.Popen([TOOLCRIB, "run", "tool"], cwd=project) as command, server.accept()[0] as peer:
            pid = int(peer.recv(100))
            command.kill()
    assert has_exited(pid, timeout=30)
