"""A call that needs approval suspends its run, and the same call resumes it without repeating anything."""

import asyncio
import time
from dataclasses import replace

import pytest

from tests.support import approve_pending, assert_raises_code, update_item
from toolcrib import Crib, CribError
from toolcrib.runners.code.run import MAX_SESSIONS_PER_DEPTH
from toolcrib.toolbox.calls import Caller

ONE_WRITE = "await call('echo', step=1)\nawait call('write', n=1)"


@pytest.fixture
def written(crib, configure):
    """Register the tool `write`, which needs confirmation, and return the list of the values that it received."""
    values = []

    @crib.toolbox.tool()
    async def write(n: int) -> int:
        """Store a value."""
        values.append(n)
        return n

    configure('[rules]\nask = ["write", "guarded"]')
    return values


def run_with_approvals(crib, tool_id, arguments=None):
    """Repeat a call and approve what it requests until it succeeds. Return its result and the number of approvals."""
    approval_count = 0
    for _ in range(30):
        try:
            return crib.execute(tool_id, arguments)["result"], approval_count
        except CribError as error:
            if error.code != "approval_required":
                raise
            approval_count += len(approve_pending(crib))
    pytest.fail(f"{tool_id} did not finish")


def suspend_run(crib, code):
    with assert_raises_code("approval_required", "write needs approval") as caught:
        crib.execute("run_code", {"code": code})
    return caught.value


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("[await call('write', n=n) for n in range(4)]", [0, 1, 2, 3]),
        ("await asyncio.gather(*[call('write', n=n) for n in range(4)], return_exceptions=True)", [0, 1, 2, 3]),
        ("await asyncio.gather(call('write', n=7), call('write', n=7))", [7, 7]),
        ("unawaited = call('write', n=5)\n[5]", [5]),
    ],
)
def test_each_call_needs_one_approval_and_happens_once(crib, written, code, expected):
    assert run_with_approvals(crib, "run_code", {"code": code}) == (expected, len(expected))
    assert sorted(written) == expected


def test_repeating_the_call_approves_nothing(crib, written, echo_calls):
    errors = [suspend_run(crib, ONE_WRITE) for _ in range(3)]
    assert [error.has_progressed for error in errors] == [True, False, False]
    assert 'It made 1 call: echo {"step":1} (completed)' in errors[-1].hint
    assert (written, echo_calls) == ([], [{"step": 1}])
    assert not crib.container.approval_service.list_records(approved=True)


def test_nested_workflows_resume_and_the_outer_call_is_confirmed_once(crib, written, echo_calls, save_workflow):
    save_workflow("inner", "async def main(n: int):\n    await call('echo')\n    return await call('write', n=n)", "*")
    outer = "async def main():\n    return await asyncio.gather(*[call('inner', n=n) for n in range(10)])"
    save_workflow("guarded", outer, "*")
    assert run_with_approvals(crib, "guarded") == (list(range(10)), 11)
    assert (sorted(written), len(echo_calls)) == (list(range(10)), 10)


def test_timeout_is_paused_only_while_suspended(crib, written, run_code, configure, monkeypatch):
    # Monty's own deadline for a request must not include the suspension either.
    monkeypatch.setattr("toolcrib.runners.code.worker_pool._REQUEST_TIMEOUT_SECONDS", 2)
    # The first run starts a worker, which must not count against the short timeout.
    run_code("1")
    configure("[code]\ntimeout = 2")
    code = "await call('write', n=1)\nawait asyncio.sleep(60)"
    suspend_run(crib, code)
    time.sleep(2.1)
    approve_pending(crib)
    with assert_raises_code("timeout", "not finished after 2 s"):
        run_code(code)
    assert written == [1]


def test_call_in_progress_finishes_during_the_suspension(crib, written, echo_calls):
    released = asyncio.Event()
    crib.toolbox.register_tool("slow", "Wait for the test.", {}, "owner", released.wait)
    code = "async def chain():\n    await call('slow')\n    return await call('echo')\n"
    code += "await asyncio.gather(chain(), call('write', n=1))"
    suspend_run(crib, code)

    async def release_call():
        released.set()
        await asyncio.sleep(0.2)

    crib.run_coroutine(release_call())
    assert echo_calls == []
    assert run_with_approvals(crib, "run_code", {"code": code}) == ([{}, 1], 1)
    assert echo_calls == [{}]


def test_expired_run_lists_its_calls(crib, written, echo_calls, run_code, configure):
    configure("[code]\nsuspend_seconds = 0.01")
    suspend_run(crib, ONE_WRITE)
    crib.run_coroutine(asyncio.sleep(0.05))
    with assert_raises_code("timeout", "expired after 0.01 s") as caught:
        run_code(ONE_WRITE)
    assert caught.value.details["calls"] == [{"tool": "echo", "arguments": '{"step":1}', "status": "completed"}]
    assert 'echo {"step":1} (completed)' in caught.value.hint
    assert (written, len(echo_calls)) == ([], 1)
    suspend_run(crib, ONE_WRITE)
    assert len(echo_calls) == 2


def test_oldest_run_expires_at_the_limit(crib, written, echo_calls, run_code):
    programs = [f"await call('echo')\nawait call('write', n={n})" for n in range(MAX_SESSIONS_PER_DEPTH + 1)]
    for code in programs:
        suspend_run(crib, code)
    assert run_code("1 + 1") == 2
    approve_pending(crib)
    with assert_raises_code("limit", "more than 8 programs"):
        run_code(programs[0])
    assert [run_code(code) for code in programs[1:]] == written == list(range(1, len(programs)))
    assert len(echo_calls) == len(programs)


def test_run_resumes_only_for_the_same_caller_and_scope(crib, written, echo_calls):
    def execute_as(caller):
        arguments = {"item_id": "run_code", "parameters": {"code": ONE_WRITE}}
        return crib.run_coroutine(crib.aio.call_operation("execute", arguments, caller))

    alice, bob = Caller(interface="http:alice"), Caller(interface="http:bob")
    for caller in (alice, bob, alice):
        with assert_raises_code("approval_required"):
            execute_as(caller)
    assert len(echo_calls) == 2
    approve_pending(crib)
    with assert_raises_code("conflict", "scope changed"):
        execute_as(replace(alice, denied_tools=("write",)))
    assert written == []
    assert execute_as(bob) == {"result": 1}


def test_edited_workflow_does_not_resume(crib, written, save_workflow):
    save_workflow("flow", "async def main():\n    return await call('write', n=1)", ["write"])
    with assert_raises_code("approval_required"):
        crib.execute("flow")
    update_item(crib, "flow", content="async def main():\n    return await call('write', n=2)")
    with assert_raises_code("conflict", "changed while its run was suspended"):
        run_with_approvals(crib, "flow")
    assert written == []


def test_deny_rule_applies_to_a_resumed_call(crib, written, echo_calls, run_code, configure):
    suspend_run(crib, ONE_WRITE)
    approve_pending(crib)
    configure('deny = ["write"]')
    with assert_raises_code("denied", "line 2: write is denied"):
        run_code(ONE_WRITE)
    assert written == []


def test_closing_ends_suspended_runs(project, configure):
    configure('[rules]\nask = ["write"]')
    with Crib(project) as crib:
        crib.toolbox.register_tool("write", "Do nothing.", {}, "owner", dict)
        suspend_run(crib, "await call('write')")
        [run] = crib.container.code_runner._runs._runs_by_id.values()
    assert run.task.cancelled()
