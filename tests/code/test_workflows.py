"""Code that is saved as a tool."""

import pytest

from tests.support import ADD, approve_pending, assert_raises_code, create_item
from toolcrib import Crib
from toolcrib.toolbox.calls import Caller

DOUBLE = '''"""Double each of some numbers."""
from __future__ import annotations
import asyncio

async def main(numbers: list[int], plus: int = 0) -> list[int]:
    return await asyncio.gather(*[call("add", a=n, b=n + plus) for n in numbers])
'''
RELAY = "async def main(tool: str, arguments: dict = {}):\n    return await call(tool, arguments)\n"


def test_workflow_is_searched_approved_and_validated_like_any_tool(crib):
    create_item(crib, "add", ADD)
    reply = create_item(crib, "double_all", DOUBLE, executor="code", permissions={"tools": ["add"]})
    assert reply["approval"]["allows"] == ["call the tools add"]
    assert crib.search("double numbers")["items"][0]["parameters"]["numbers"] == "[integer], required"
    with assert_raises_code("approval_required"):
        crib.execute("double_all", {"numbers": [1]})
    approve_pending(crib, "double_all")
    assert crib.execute("double_all", {"numbers": [1, 2], "plus": "1"}) == {"result": [3, 5]}
    with assert_raises_code("invalid", "numbers"):
        crib.execute("double_all")


@pytest.mark.parametrize(
    "test_call",
    [
        "await main(n=1)",
        "got = await main(\n    1)\nprint(got)",
        "if __name__ == '__main__':\n    asyncio.run(main(1))",
    ],
)
def test_workflow_omits_test_call_of_main(run_code, save_workflow, crib, echo_calls, test_call):
    code = f"STEP = 10\nasync def main(n: int):\n    return await call('echo', n=n * STEP)\n{test_call}\n"
    run_code(code)
    save_workflow("saved", code, ["echo"])
    assert crib.execute("saved", {"n": 2}) == {"result": {"n": 20}}
    assert echo_calls == [{"n": 10}, {"n": 20}]


def test_workflow_without_calls_needs_no_grant_and_runs_examples(crib):
    manifest = {"executor": "code", "examples": [{"arguments": {"a": 1}, "result": 2}]}
    assert create_item(crib, "add", ADD, manifest=manifest)["examples"] == "1 passed"
    assert crib.execute("add", {"a": 2}) == {"result": 3}


def test_workflow_calls_only_listed_tools(crib, save_workflow, echo_calls):
    create_item(crib, "add", ADD)
    save_workflow("relay", RELAY, ["add", "run_code"])
    assert crib.execute("relay", {"tool": "add", "arguments": {"a": 1}}) == {"result": 2}
    for arguments in ({"tool": "echo"}, {"tool": "run_code", "arguments": {"code": "await call('echo')"}}):
        with assert_raises_code("denied", "echo is not in `permissions.tools` of the workflow relay"):
            crib.execute("relay", arguments)
    assert echo_calls == []


def test_workflow_never_exceeds_caller_scope(crib, save_workflow, project):
    create_item(crib, "add", ADD)
    save_workflow("relay", RELAY, ["*"])
    save_workflow("outer", RELAY, ["relay"])
    add_call = {"tool": "add", "arguments": {"a": 1}}
    with (
        Crib(project, caller=Caller(tool_patterns=("relay",))) as restricted_crib,
        assert_raises_code("denied", "may not use add"),
    ):
        restricted_crib.execute("relay", add_call)
    with assert_raises_code("denied", "of the workflow outer"):
        crib.execute("outer", {"tool": "relay", "arguments": add_call})


@pytest.mark.parametrize("step", ["call('again')", "asyncio.gather(*[call('again') for _ in range(30)])"])
def test_recursive_workflow_is_stopped(crib, save_workflow, step):
    save_workflow("again", f"async def main():\n    return await {step}\n", ["again"])
    with assert_raises_code(
        "limit", r"^again, line 2: (again was called from more than 8 nested|the code made more than 1000)"
    ):
        crib.execute("again")


def test_concurrent_nested_workflows_do_not_deadlock(crib, save_workflow, run_code):
    save_workflow("inner", "def main(n: int):\n    return n\n")
    save_workflow("outer", "async def main(n: int):\n    return await call('inner', n=n)\n", ["inner"])
    assert run_code("sum(await asyncio.gather(*[call('outer', n=n) for n in range(40)]))") == 780


def test_grants_for_unconditional_calls_are_requested_first(crib, save_workflow, echo_calls):
    create_item(crib, "add", ADD, permissions={"read": ["."]})
    save_workflow("sure", "async def main():\n    await call('echo')\n    await call('add', a=1)", ["*"])
    with assert_raises_code("approval_required", "add needs"):
        crib.execute("sure")
    assert echo_calls == []
    source = (
        "async def main():\n    await call('echo')\n    try: return await call('add', a=1)\n    except ToolError: 0"
    )
    save_workflow("maybe", source, ["*"])
    with assert_raises_code("approval_required", "add needs"):
        crib.execute("maybe")
    assert echo_calls == [{}]
    approve_pending(crib, "add")
    assert crib.execute("maybe") == {"result": 2}
    assert echo_calls == [{}]


def test_workflow_timeout_overrides_default(crib, save_workflow):
    save_workflow("slow", "async def main():\n    await asyncio.sleep(60)\n", manifest={"config": {"timeout": 0.2}})
    with assert_raises_code("timeout", "0.2 s"):
        crib.execute("slow")


@pytest.mark.parametrize(
    ("code", "overrides", "cause"),
    [
        ("await call('echo')", {}, "no `main`"),
        ("async def main():\n    await call('echo')", {}, "calls echo, which its `permissions.tools` does not list"),
        ("def main():\n    yield 1", {}, "line 2: .*yield"),
        ("def main(): pass", {"permissions": {"network": ["api.example"]}}, "cannot use `permissions.network`"),
    ],
)
def test_invalid_workflow_is_not_saved(save_workflow, code, overrides, cause):
    with assert_raises_code("invalid", cause):
        save_workflow("broken", code, **overrides)


def test_definition_after_test_call_is_kept(crib, save_workflow):
    save_workflow(
        "scaled", "def main(n: int = 1):\n    return n * FACTOR\n\ntried = main()\nmore = tried + 1\nFACTOR = 3\nmore"
    )
    assert crib.execute("scaled", {"n": 2}) == {"result": 6}


def test_unsupported_import_is_rejected_on_save(save_workflow):
    with assert_raises_code("invalid", "line 2: ModuleNotFoundError"):
        save_workflow("fetch", "import json; import re\nimport requests\n\ndef main():\n    return 1\n")
