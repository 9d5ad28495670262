"""`run_code`: what code can do, what it cannot reach, and what stops it."""

import asyncio
import sys

import pytest

from tests.support import ADD, READER, approve_pending, assert_raises_code, call_execute, create_item, write_file
from toolcrib import Crib
from toolcrib.toolbox.calls import Caller


async def test_run_code_is_searchable_and_returns_result_and_stdout(connect, crib):
    create_item(crib, "add", ADD)
    code = """
        hit = (await search("add two whole numbers"))[0]
        sums = await asyncio.gather(*[call(hit["id"], a=n, b=n) for n in range(20)])
        print("calls:", len(sums))
        max(sums)
    """
    async with connect() as client:
        result = await client.call_tool("search", {"query": "call many tools in one step"})
        assert "run_code" in [hit["id"] for hit in result.structured_content["items"]]
        assert await call_execute(client, "run_code", {"code": code}) == {"result": 38, "stdout": "calls: 20"}


def test_gathered_calls_run_concurrently(crib, run_code):
    barrier = asyncio.Barrier(10)

    @crib.toolbox.tool()
    async def meet() -> int:
        """Wait for the others."""
        return await barrier.wait()

    assert run_code("sorted(await asyncio.gather(*[call('meet') for _ in range(10)]))") == list(range(10))


def test_arguments_and_results_are_json(run_code, echo_calls):
    assert run_code("await call('echo', {'x-y': (1, 2)}, tool_id='t')") == {"x-y": [1, 2], "tool_id": "t"}
    code = """
        import dataclasses, datetime
        @dataclasses.dataclass
        class Point:
            x: int
        [Point(1), {10, 9}, {1: b"a"}, datetime.date(2020, 1, 2), float("inf"), True, 10**30]
    """
    assert run_code(code) == [{"x": 1}, [9, 10], {"1": "YQ=="}, "2020-01-02", "inf", True, 10**30]


def test_tool_error_can_be_caught(run_code, echo_calls):
    assert run_code("try:\n    await call('nope')\nexcept ToolError as error:\n    said = str(error)\nsaid") == (
        "not_found: there is no tool named nope"
    )
    code = "é = await asyncio.gather(call('nope'), call('echo', a=1), return_exceptions=True)\n"
    assert run_code(code + "[isinstance(é[0], ToolError), é[1]]") == [True, {"a": 1}]


@pytest.mark.parametrize(
    ("failing_line", "code", "cause"),
    [
        ("await call('add', a='x')", "invalid", "wrong arguments for add"),
        ("await asyncio.gather(call('add', a=1), call('nope'))", "not_found", "no tool named nope"),
        ("(await asyncio.gather(call('nope'), return_exceptions=True))[1]", "failed", "IndexError"),
        ("{}['a']", "failed", "KeyError"),
        ("call('add', a=1)['b']", "failed", "coroutine"),
        ("import socket", "failed", "No module named 'socket'"),
    ],
)
def test_uncaught_error_names_its_line(crib, run_code, failing_line, code, cause):
    create_item(crib, "add", ADD)
    with assert_raises_code(code, f"run_code, line 2: .*{cause}") as caught:
        run_code(f"print('so far')\r\n{failing_line}\r\n1")
    assert (caught.value.details["source"], caught.value.details["stdout"]) == (failing_line, "so far")


@pytest.mark.parametrize(
    ("invalid_line", "code"), [("x = (", "invalid"), ("del x", "failed"), ("call('echo')", "invalid")]
)
def test_bad_syntax_runs_nothing(run_code, echo_calls, invalid_line, code):
    with assert_raises_code(code, "line 2"):
        run_code(f"await call('echo')\n{invalid_line}")
    assert echo_calls == []


@pytest.mark.parametrize(
    "code",
    [
        "[call('echo')]",
        "result = asyncio.gather(call('echo'))",
        "result = asyncio.create_task(call('echo'))",
        "async def send(): await call('echo')\nasyncio.create_task(send())\nprint('sent')",
        "async def send(): await call('echo')\nsend()\nprint('sent')",
        "async def send(): await call('echo')\nasyncio.gather(send(), send())\nprint('sent')",
    ],
)
def test_missing_await_is_rejected(run_code, echo_calls, code):
    with assert_raises_code("invalid", "never awaited"):
        run_code(code)


def test_call_started_just_before_end_is_completed(run_code, echo_calls):
    assert [run_code("started = call('echo')\n1") for _ in range(30)] == [1] * 30
    assert len(echo_calls) == 30


def test_code_has_no_files_environment_or_network(run_code, project, monkeypatch):
    monkeypatch.setenv("PRIVATE", "1")
    file = write_file(project / "private.txt", "private")
    for attempt in (
        f"open({str(file)!r}).read()",
        f"open({str(file)!r}, 'w').write('x')",
        f"import os\nos.listdir({str(project)!r})",
        "import os\nos.environ['PRIVATE']",
        "import os\nos.getenv('PRIVATE')",
        "import socket",
        "import subprocess",
        "import urllib.request",
    ):
        with assert_raises_code("failed", "PermissionError|not supported|No module"):
            run_code(attempt)
    assert file.read_text() == "private"


def test_code_stays_in_its_callers_scope(crib, project):
    create_item(crib, "add", ADD)
    create_item(crib, "add_more", ADD)
    with Crib(project, caller=Caller(tool_patterns=("run_code", "add"))) as restricted_crib:
        code = "[hit['id'] for hit in await search('add two whole numbers')]"
        assert "add_more" not in (result := restricted_crib.execute("run_code", {"code": code})["result"])
        assert "add" in result
        for code in ("await call('add_more', a=1)", """await call('run_code', code="await call('add_more', a=1)")"""):
            with assert_raises_code("denied", "add_more"):
                restricted_crib.execute("run_code", {"code": code})


def test_code_needs_each_tools_grant_and_obeys_the_rules(crib, run_code, project, configure):
    write_file(project / "a.txt", "text")
    create_item(crib, "reader", READER, permissions={"read": ["a.txt"]})
    with assert_raises_code("approval_required", "reader needs") as caught:
        run_code("await call('reader', name='a.txt')")
    assert caught.value.details["command"] == "toolcrib approve reader"
    approve_pending(crib, "reader")
    assert run_code("await call('reader', name='a.txt')") == "text"
    configure('[rules]\ndeny = ["reader"]')
    with assert_raises_code("denied", "rule"):
        run_code("await call('reader', name='a.txt')")


def test_code_never_sees_a_secret(crib, run_code, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cr3t")
    create_item(
        crib, "show", '"""Show."""\nimport os\ndef main(): return os.environ["TOKEN"]', permissions={"env": ["TOKEN"]}
    )
    approve_pending(crib, "show")
    assert run_code("(await call('show'))[::-1]") == "[secret TOKEN]"[::-1]


@pytest.mark.parametrize(
    ("program", "code", "cause"),
    [
        ("while True: pass", "timeout", "computed for more than 0.5 s"),
        ("while True:\n    try:\n        while True: pass\n    except BaseException: pass", "timeout", "computed"),
        ("kept = []\nwhile True: kept.append('a' * 10**6 + str(len(kept)))", "limit", "more than 16 MB of memory"),
        ("'a' * 10**10", "limit", "memory"),
        ("def f(): f()\nf()", "failed", "RecursionError"),
        ("while True: await call('echo')", "limit", "line 1: the code made more than 20 calls"),
        ("while True:\n    try: await call('echo')\n    except Exception: pass", "limit", "more than 20 calls"),
        ("x = [1]\nfor _ in range(60): x = [x, x]\nx", "limit", "the result is over 1 MB"),
        ("x = [1]\nfor _ in range(60): x = [x, x]\nawait call('echo', x=x)", "limit", "over 1 MB"),
        ("#" * 300_000, "limit", "characters long"),
    ],
    ids=lambda value: value[:30],
)
def test_exceeding_a_limit_stops_program(run_code, echo_calls, configure, program, code, cause):
    configure("[code]\ncompute_seconds = 0.5\nmemory_mb = 16\ncalls = 20\nresult_mb = 1")
    with assert_raises_code(code, cause):
        run_code(program)
    assert len(echo_calls) <= 20
    assert run_code("1 + 1") == 2


def test_waiting_does_not_count_as_compute_time(run_code, configure, crib):
    configure("[code]\ncompute_seconds = 0.1")
    crib.toolbox.register_tool("slow", "Take a while.", {}, "owner", lambda: asyncio.sleep(0.3, "done"))
    assert run_code("await call('slow')") == "done"


def test_timeout_cancels_running_calls(crib, run_code, configure):
    configure("[code]\ntimeout = 1")
    cancelled = []

    @crib.toolbox.tool()
    async def forever() -> None:
        """Never end."""
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.append(True)

    with assert_raises_code("timeout", "not finished after 1 s"):
        run_code("await asyncio.gather(call('forever'), call('forever'))")
    assert cancelled == [True, True]


def test_printing_is_bounded(crib):
    reply = crib.execute("run_code", {"code": "for _ in range(1000): print('a' * 999)\n7"})
    assert reply["result"] == 7
    assert reply["stdout"].endswith("[900000 more characters were printed]")


def test_idle_workers_stop_and_restart_on_demand(run_code, crib, monkeypatch):
    monkeypatch.setattr("toolcrib.runners.code.worker_pool._IDLE_TIMEOUT_SECONDS", 0)
    assert [run_code("result = 1 + 1") for _ in range(20)] == [2] * 20
    workers = crib.container.code_runner._interpreter._workers
    crib.run_coroutine(asyncio.wait([workers._idle_task]))
    assert workers._monty is None


def test_runs_share_nothing(run_code):
    run_code("kept = 1")
    with assert_raises_code("failed", "NameError"):
        run_code("kept")


def test_help_lists_the_modules_that_monty_has(crib, run_code):
    module_list = crib.help("code-mode")["content"].partition("Modules: ")[2].partition(".")[0]
    modules = module_list.replace(",", " ").split()
    assert len(modules) > 15
    assert run_code(f"import {', '.join(modules)}\n1") == 1


def test_missing_extra_is_named(run_code, monkeypatch):
    monkeypatch.setitem(sys.modules, "pydantic_monty", None)
    monkeypatch.delitem(sys.modules, "toolcrib.runners.code.interpreter", raising=False)
    with assert_raises_code("missing_extra", "`code` extra"):
        run_code("1")


def test_failure_of_unawaited_call_is_reported(run_code, echo_calls):
    with assert_raises_code("not_found", "never awaited failed") as caught:
        run_code('[call(name) for name in ("echo", "absent")]\nprint("sent")')
    assert caught.value.details["stdout"] == "sent"
    assert (
        run_code('try:\n    await asyncio.gather(call("absent"), call("absent"))\nexcept ToolError:\n    pass\n1') == 1
    )


@pytest.mark.parametrize(
    "catching_source",
    [
        'try:\n    await call("absent")\nexcept ToolError:\n    pass',
        'await asyncio.gather(call("absent"), call("echo"), return_exceptions=True)',
    ],
)
@pytest.mark.parametrize(
    ("unawaited_source", "code"),
    [
        ('kept = call("absent")', "not_found"),
        ('[call(name) for name in ("echo", "absent")]', "not_found"),
        ('kept = asyncio.gather(call("absent"), return_exceptions=True)', "not_found"),
        ('kept = call("echo", 1, 2)', "invalid"),
    ],
)
def test_catching_one_failure_hides_no_other(run_code, echo_calls, catching_source, unawaited_source, code):
    assert run_code(f"{catching_source}\n1") == 1
    for program in (
        f"{catching_source}\n{unawaited_source}\n1",
        f"{unawaited_source}\n{catching_source}\n1",
        f"{unawaited_source}\n1",
    ):
        with assert_raises_code(code, "never awaited failed"):
            run_code(program)


@pytest.mark.parametrize("code", ["```python\n1 + 1\n```", "result: int = 2"])
def test_markdown_fence_and_result_assignment_are_accepted(run_code, code):
    assert run_code(code) == 2


@pytest.mark.parametrize(
    ("code", "hint"),
    [
        ("await echo(a=1)", "await call("),
        ("from toolcrib import call", "needs no import"),
        ("import os\nos.getenv('HOME')", "no files, environment"),
        ("asyncio.wait_for", "what it lacks"),
        ("ToolError('x').code", "only its text"),
    ],
)
def test_common_mistake_gets_specific_hint(run_code, code, hint):
    with assert_raises_code("failed") as caught:
        run_code(code)
    assert hint in caught.value.hint


def test_null_result_is_explained(crib):
    assert "last expression" in crib.execute("run_code", {"code": "for n in [1]:\n    result = n"}).to_text()
