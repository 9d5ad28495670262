"""A model response that contains `submit_report` and other tool calls."""

from pathlib import Path

import pytest
from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from tests.swarm.support import call_tool
from toolcrib import ToolExecutor

REPORT = ("submit_report", {"result": "Wrote it."})
WRITE = ("write_file", {"path": "out.txt", "content": "data"})
INVALID_WRITE = ("write_file", {"path": "../out.txt", "content": "data"})


@pytest.fixture
def run_task(crib, project):
    """Return a function that runs a task with scripted responses and returns the outcome, files and model requests."""

    def run_responses(*responses):
        requests = []

        def respond(messages, info):
            requests.append(messages[-1])
            return ModelResponse([ToolCallPart(*call) for call in responses[len(requests) - 1]])

        with ToolExecutor.for_persona("forge", "forge-001", project=project, model=FunctionModel(respond)) as executor:
            outcome = executor.execute_task("Write the file")
        task = call_tool(crib, "show_task", task_id=call_tool(crib, "list_tasks")["items"][0]["id"])
        return outcome, {path.name: path.read_text() for path in Path(task["workspace"]).glob("*")}, requests

    return run_responses


@pytest.mark.parametrize("calls", [[REPORT, WRITE], [WRITE, REPORT], [REPORT, REPORT, WRITE]])
def test_other_calls_run_before_the_report(run_task, calls):
    outcome, files, requests = run_task(calls)
    assert (outcome["success"], outcome["tools_used"]) == (True, ["write_file"])
    assert (files, len(requests)) == ({"out.txt": "data"}, 1)


@pytest.mark.parametrize(
    "calls",
    [
        [REPORT, INVALID_WRITE],
        [INVALID_WRITE, REPORT],
        [REPORT, ("write_file", '{"path": ')],
        [("shell", {"command": "exit 3"}), REPORT],
    ],
)
def test_a_success_report_is_rejected_if_another_call_in_the_response_failed(run_task, calls):
    outcome, files, requests = run_task(calls, [WRITE, REPORT])
    assert (outcome["success"], files) == (True, {"out.txt": "data"})
    results = requests[1].parts
    assert [result.tool_name for result in results] == [name for name, _ in calls]
    assert "the report was not accepted" in results[calls.index(REPORT)].content


def test_a_call_over_the_limit_is_not_dropped_by_a_report(run_task):
    _, files, _ = run_task([REPORT, *[("list_files", {})] * 16, WRITE], [WRITE, REPORT])
    assert files == {"out.txt": "data"}


def test_a_failure_report_is_accepted_after_a_failed_call(run_task):
    outcome, _, _ = run_task([("submit_report", {"result": "Gave up.", "success": False}), INVALID_WRITE])
    assert (outcome["success"], outcome["result"]) == (False, "Gave up.")
