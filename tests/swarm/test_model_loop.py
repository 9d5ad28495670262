"""The model loop, with a scripted model and real tools."""

import inspect
import threading
from pathlib import Path

import pytest
from pydantic_ai import exceptions
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.scripted_model import build_scripted_task
from tests.support import ADD, approve_pending, assert_raises_code, create_item, write_file
from tests.swarm.support import call_tool
from toolcrib import ToolExecutor

FIB_SOURCE = "def fib(n):\n    return n if n < 2 else fib(n - 1) + fib(n - 2)\n"
FIB_TEST_SOURCE = "import unittest, fib\nclass T(unittest.TestCase):\n    def test(self): assert fib.fib(10) == 55\n"
RESULT_KEYS = {"success", "result", "tools_used", "persona_id", "agent_id"}
LIST_FILES_CALL = ("list_files", {})


@pytest.fixture
def execute_task(crib, model):
    def execute_script(persona, *calls, text="Do it", **options):
        return ToolExecutor(crib, persona).execute_task(build_scripted_task(text, *calls), **options)

    return execute_script


@pytest.fixture
def granted_directory(crib, cli, project):
    """Return a workspace directory that the user has granted."""
    write_file(project / "work/sales.csv", "amount\n10\n20\n60\n")
    write_file(project / "work/app.py", "import os\npassword = 'hunter2'\n")
    cli("task", "post", "Open it", "--to", "forge", "--workspace", "work", "--yes")
    return project / "work"


def test_forge_writes_code_and_runs_its_test(project, crib, model):
    files = [
        ("write_file", {"path": path, "content": text})
        for path, text in (("fib.py", FIB_SOURCE), ("test_fib.py", FIB_TEST_SOURCE))
    ]
    with ToolExecutor.for_persona("forge", "forge-007", project=project) as forge:
        assert forge.get_capabilities()["model"] == "scripted"
        outcome = forge.execute_task(
            build_scripted_task("Write fib", *files, ("shell", {"command": "python3 -m unittest"}))
        )
    assert (
        outcome.keys() == RESULT_KEYS
        and outcome["success"]
        and "Ran 1 test" in outcome["result"]
        and "OK" in outcome["result"]
    )
    assert (outcome["tools_used"], outcome["persona_id"], outcome["agent_id"]) == (
        ["write_file", "shell"],
        "forge",
        "forge-007",
    )
    details = call_tool(crib, "show_task", task_id=call_tool(crib, "list_tasks")["items"][0]["id"])
    assert Path(details["workspace"], "fib.py").read_text() == FIB_SOURCE
    assert [step["outcome"] for step in details["steps"]] == ["ok"] * 3


def test_each_other_builtin_persona_completes_a_typical_task(execute_task, granted_directory):
    assert "https://docs.example/0" in execute_task("echo", ("web_search", {"query": "Python tutorials"}))["result"]
    mean = "import csv, statistics; print(statistics.mean(int(r['amount']) for r in csv.DictReader(open('sales.csv'))))"
    assert '"30\\n"' in execute_task("seer", ("python", {"code": mean}), workspace=granted_directory)["result"]
    assert (
        "app.py:2:"
        in execute_task("mace", ("shell", {"command": "grep -rn password ."}), workspace=granted_directory)["result"]
    )
    note = ("write_file", {"path": "docs/note.md", "content": "Sales rose."})
    assert execute_task("quill", ("read_file", {"path": "sales.csv"}), note, workspace=granted_directory)["success"]
    backup = ("shell", {"command": "tar czf backup.tgz docs && mkdir again && tar xzf backup.tgz -C again"})
    assert execute_task("helm", backup, workspace=granted_directory)["tools_used"] == ["shell"]
    assert (granted_directory / "again/docs/note.md").read_text() == "Sales rose."


def test_a_call_outside_the_toolkit_is_refused(execute_task, crib, model):
    create_item(crib, "add", ADD)
    outcome = execute_task("quill", ("shell", {"command": "touch x"}), ("add", {"a": 1}), LIST_FILES_CALL)
    replies = [message["content"] for message in model.requests[-1]["messages"] if message["role"] == "tool"]
    assert "may not use shell" in replies[0] and "may not use add" in replies[1] and replies[2] == '{"files":[]}'
    assert outcome["tools_used"] == ["list_files"] and "shell" not in model.requests[0]["tools"]


def test_the_model_gets_suggested_tools_and_can_search_for_others(execute_task, crib, project, model):
    create_item(crib, "sums_add", ADD)
    create_item(crib, "sums_flip", '"""Reverse text."""\ndef main(text: str) -> str:\n    return text[::-1]\n')
    create_item(crib, "other", '"""Reverse text."""\ndef main() -> int:\n    return 1\n')
    write_file(project / ".ai/agents/clerk.yaml", "description: Sums.\ninstructions: Count.\ntools: ['sums_*']\n")
    approve_pending(crib, "clerk")
    search = ("search_toolkit", {"query": "reverse text"})
    # Escape these words, so that the script in the task's text does not match the tools in the search.
    text = build_scripted_task("Add two whole numbers", search, ("sums_flip", {"text": "ab"}))
    for word in ("reverse", "text", "sums", "flip"):
        text = text.replace(word, f"\\u{ord(word[0]):04x}{word[1:]}")
    assert ToolExecutor(crib, "clerk").execute_task(text)["result"] == "ba"
    first, last = set(model.requests[0]["tools"]), set(model.requests[-1]["tools"])
    assert "sums_add" in first and last - first == {"sums_flip"} and "other" not in last


def test_a_memory_appears_in_the_next_tasks_briefing(execute_task, model):
    execute_task("helm", ("remember", {"content": "Staging listens on port 5433", "layer": "learned"}))
    execute_task("forge", text="Connect to staging")
    assert "Staging listens on port 5433" in model.requests[-1]["messages"][1]["content"]


def test_invalid_calls_are_reported_to_the_model(execute_task, model):
    invalid_calls = [("read_file", '{"path": '), ("read_file", {}), ("submit_report", {}), (None, "Done!")]
    outcome = execute_task("quill", *invalid_calls, ("submit_report", {"result": "No data", "success": "false"}))
    assert (outcome["success"], outcome["result"], outcome["tools_used"]) == (False, "No data", [])
    feedback = [request["messages"][-1]["content"] for request in model.requests[1:]]
    assert all("wrong arguments" in text for text in feedback[:3]) and "submit_report" in feedback[3]


def test_a_task_fails_if_the_model_never_submits_a_report(execute_task):
    outcome = execute_task("quill", (None, "Done!"), (None, "Really."))
    assert not outcome["success"] and "Really." in outcome["result"]


@pytest.mark.parametrize(("limit", "expected_request_count"), [("max_steps = 3", 3), ("max_tokens = 150", 2)])
def test_steps_and_tokens_are_limited(execute_task, model, configure, limit, expected_request_count):
    configure(limit)
    outcome = execute_task("quill", *[LIST_FILES_CALL] * 9)
    assert not outcome["success"] and limit in outcome["result"] and len(model.requests) == expected_request_count


@pytest.mark.parametrize("slow_component", ["tool", "model"])
def test_max_seconds_stops_a_slow_tool_or_model(execute_task, model, configure, slow_component):
    configure("max_seconds = 1")
    test_finished = threading.Event()
    model.on_request = lambda request: test_finished.wait() and None if slow_component == "model" else None
    outcome = execute_task("forge", ("shell", {"command": "sleep 600"}))
    test_finished.set()
    assert not outcome["success"] and "max_seconds = 1" in outcome["result"]


def test_with_no_model_the_task_waits(crib):
    outcome = ToolExecutor(crib, "echo").execute_task("Search for Python tutorials")
    assert outcome.keys() > RESULT_KEYS and not outcome["success"] and "no model is configured" in outcome["result"]
    assert outcome["tools_used"] == [] and "web_search" in outcome["tools_suggested"]
    assert call_tool(crib, "show_task", task_id=outcome["task_id"])["state"] == "assigned"
    assert "needs a provider" in ToolExecutor(crib, "echo", model="test").execute_task("Search")["result"]


def test_a_rejected_api_key_is_masked_and_leaves_the_task_waiting(execute_task, crib, model, configure, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-another-server")
    execute_task("quill")
    assert model.requests[0]["key"] == "Bearer none"
    configure('api_key_env = "LOCAL_KEY"')
    monkeypatch.setenv("LOCAL_KEY", "very-secret")
    model.on_request = lambda request: 401
    outcome = execute_task("quill")
    assert "[secret LOCAL_KEY]" in outcome["result"] and "very-secret" not in str(call_tool(crib, "watch_task"))
    assert call_tool(crib, "show_task", task_id=outcome["task_id"])["state"] == "assigned"


def test_an_ollama_model_uses_the_configured_base_url(crib, model):
    assert ToolExecutor(crib, "quill", model="ollama:qwen3:8b").execute_task(
        build_scripted_task("Do it", LIST_FILES_CALL)
    )["success"]


def build_http_error(category, status):
    return exceptions.ModelHTTPError.for_category(category, status_code=status, model_name="m")


@pytest.mark.parametrize(
    ("error", "state"),
    [
        (build_http_error(exceptions.ModelQuotaExceededError, 400), "assigned"),
        (build_http_error(exceptions.ModelServerError, 522), "assigned"),
        (exceptions.ModelConnectionError("m", "refused"), "assigned"),
        (exceptions.ModelAPIError("m", "Expected a JSON response"), "assigned"),
        (build_http_error(exceptions.ModelServerError, 500), "failed"),
        (build_http_error(exceptions.ModelContextWindowExceededError, 429), "failed"),
        (exceptions.ModelContextWindowExceededError("m", "too long"), "failed"),
        (exceptions.ModelInvalidResponseError("m", "no such field"), "failed"),
    ],
)
def test_a_task_waits_only_after_a_retryable_model_error(crib, error, state):
    def raise_error(messages, info):
        raise error

    assert not ToolExecutor(crib, "quill", model=FunctionModel(raise_error)).execute_task("Write")["success"]
    assert [task["state"] for task in call_tool(crib, "list_tasks")["items"]] == [state]


def test_a_model_is_closed_after_a_task_and_can_be_reused(project, model):
    shared_model = OpenAIChatModel("scripted", provider=OpenAIProvider(f"{model.url}/v1", "none"))
    for _ in range(2):
        with ToolExecutor.for_persona("quill", project=project, model=shared_model) as quill:
            assert quill.execute_task(build_scripted_task("Do it"))["success"]
        assert shared_model.client.is_closed()


def test_executor_reports_an_argument_of_the_wrong_type(crib):
    quill = ToolExecutor(crib, "quill")
    for name, invalid_call in (
        ("text", lambda: quill.execute_task(None)),
        ("text", lambda: quill.execute_task(b"Write")),
        ("workspace", lambda: quill.execute_task("Write", ["docs"])),
        ("persona_id", lambda: ToolExecutor(crib, None)),
        ("agent_id", lambda: ToolExecutor(crib, "quill", 7)),
    ):
        with assert_raises_code("invalid", f"`{name}` must be text"):
            invalid_call()
    assert call_tool(crib, "list_tasks")["items"] == []
    assert "the model is a dict" in ToolExecutor(crib, "quill", model={"name": "m"}).execute_task("Write")["result"]


@pytest.mark.parametrize("factory", [ToolExecutor, ToolExecutor.for_persona])
def test_an_executors_signature_can_be_inspected(factory):
    assert "model" in inspect.signature(factory).parameters
