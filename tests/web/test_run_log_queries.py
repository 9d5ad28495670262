"""The run log's filters and totals, compared with the same queries on a plain list."""

import random
from collections import Counter
from itertools import product

import pytest

from toolcrib.execution import run_log as log_module
from toolcrib.execution.run_log import RunLog
from toolcrib.settings import Settings
from toolcrib.toolbox.calls import CallContext, Caller


@pytest.fixture
def logs(home):
    run_logs = [RunLog(Settings(home), name) for name in ("/here", "/elsewhere")]
    yield run_logs
    for log in run_logs:
        log.close()


def record_random_runs(logs, count, tools="abc"):
    """Record `count` random runs, and return `(project, tool, agent, outcome)` for each."""
    choose = random.Random(count).choice
    runs = [
        (choose([0, 0, 1]), choose(tools), choose([None, "x", "y"]), choose(["ok", "denied"])) for _ in range(count)
    ]
    for project, tool, agent, outcome in runs:
        logs[project].record_run(CallContext(tool, {}, Caller(agent=agent)), {}, outcome, "", 0.002)
    return runs


def test_every_filter_combination_paginates_in_both_directions(logs):
    runs = record_random_runs(logs, 300)
    for tool, agent, failed in product([None, "a"], [None, "x"], [False, True]):
        filters = {"tool": tool, "agent": agent, "failed": failed}
        expected_ids = [
            number
            for number, run in enumerate(runs, 1)
            if run[0] == 0 and tool in (None, run[1]) and agent in (None, run[2]) and not (failed and run[3] == "ok")
        ]
        newest_first_ids, oldest_first_ids = [], []
        while page := logs[0].list_recent_runs(7, before=newest_first_ids[-1] if newest_first_ids else None, **filters):
            newest_first_ids += [run.id for run in page]
        while page := logs[0].list_runs_after(oldest_first_ids[-1] if oldest_first_ids else 0, 7, **filters):
            oldest_first_ids += [run.id for run in page]
        assert oldest_first_ids == newest_first_ids[::-1] == expected_ids != []


def test_totals_count_only_the_retained_runs(logs, monkeypatch):
    monkeypatch.setattr(log_module, "MAX_STORED_RUNS", 1500)
    runs = record_random_runs(logs, 40, tools="z") + record_random_runs(logs, 2345)
    retained_runs = [run for run in runs[-1500:] if run[0] == 0]
    calls, errors = Counter(run[1] for run in retained_runs), Counter(run[1] for run in retained_runs if run[3] != "ok")

    totals = logs[0].get_totals_by_tool(10)
    assert {row.tool: (row.calls, row.errors) for row in totals} == {
        tool: (calls[tool], errors[tool]) for tool in "abc"
    }
    assert [row.ms for row in totals] == pytest.approx(sorted((2 * count for count in calls.values()), reverse=True))
    assert logs[0].get_totals_by_tool(1, "errors")[0].errors == max(errors.values())
    hours = logs[0].get_totals_by_hour(24)
    assert len(hours) == 24
    assert sum(hour.calls for hour in hours) == len(retained_runs) == len(logs[0].list_recent_runs(5000))
